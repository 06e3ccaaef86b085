//! Relays each client to an upstream broker, under that client's own credentials and virtual host.
//!
//! `cargo run --example proxy 127.0.0.1:5673 amqp://localhost`

use std::collections::HashMap;
use std::error::Error;
use std::io::ErrorKind;
use std::time::Duration;

use amqp_sansio::{
    ChannelId, Client, Connection, Instant, ReplyCode, Role, Server, ServerConfig, Table, Uri,
    client, server,
};
use tokio::io::Interest;
use tokio::net::{TcpListener, TcpStream};

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// One side is not read while the other has this much unwritten.
const BACKLOG: usize = 256 << 10;

#[tokio::main]
async fn main() -> Result {
    let [_, address, upstream] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: proxy LISTEN_ADDR UPSTREAM_URL".into());
    };
    let upstream: Uri = upstream.parse().map_err(|error| format!("{error}"))?;
    if upstream.tls.is_some() {
        return Err("this example has no TLS; use an amqp:// URL".into());
    }
    let listener = TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    loop {
        let Ok((socket, peer)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let serving = serve(socket, upstream.clone());
        tokio::spawn(
            async move { serving.await.inspect_err(|error| eprintln!("{peer}: {error}")) },
        );
    }
}

async fn serve(socket: TcpStream, mut uri: Uri) -> Result {
    // A client's close is answered only once the broker has answered it.
    let server = Server::new(&ServerConfig::new().defer_closes(true), Instant::ZERO)?;
    let mut down = Leg::new(socket, server, std::time::Instant::now())?;
    let mut buffer = vec![0; 128 << 10];

    // The broker will judge the credentials, once the virtual host is known too.
    let mut has_virtual_host = false;
    while !has_virtual_host {
        let mut input = down.read(&mut buffer, true);
        while let Ok(Some(event)) = down.core.receive(&mut input, down.now()) {
            match event {
                server::Event::Login(login) => match login.credentials() {
                    Some(given) => {
                        uri.config =
                            uri.config.credentials(given.username, given.password.expose());
                        down.core.accept_login()?;
                    }
                    None => down.core.refuse_login("malformed credentials", down.now())?,
                },
                server::Event::VirtualHost(name) => {
                    (uri.config.virtual_host, has_virtual_host) = (name.into_owned(), true)
                }
                _ => {}
            }
        }
        if !down.write() {
            return down.outcome();
        }
        if !has_virtual_host {
            down.wait(true).await;
        }
    }
    uri.config.properties = Table::from(down.core.peer_properties()).into_owned();

    let dialling = tokio::time::timeout(
        Duration::from_secs(5),
        TcpStream::connect((uri.host.as_str(), uri.port)),
    );
    match dialling.await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        Ok(socket) => {
            let up = Leg::new(socket, Client::new(&uri.config, down.now())?, down.origin)?;
            relay(&mut down, up, &mut buffer).await;
        }
        Err(error) => down.core.close_with(
            ReplyCode::CONNECTION_FORCED,
            format!("cannot reach the broker: {error}"),
            down.now(),
        ),
    }
    while down.write() {
        down.wait(true).await;
        let mut input = down.read(&mut buffer, true);
        while let Ok(Some(_)) = down.core.receive(&mut input, down.now()) {}
    }
    down.outcome()
}

/// Passes everything on until the upstream connection has ended.
async fn relay(
    down: &mut Leg<server::ServerRole>,
    mut up: Leg<client::ClientRole>,
    buffer: &mut [u8],
) {
    let mut upward = HashMap::from([(ChannelId::CONNECTION, ChannelId::CONNECTION)]);
    let mut downward = upward.clone();
    loop {
        // An upstream that has just finished gets one more round, to pass its last events on.
        let is_last_round = !up.write();
        down.write();
        let (read_down, read_up) = (up.core.buffered() < BACKLOG, down.core.buffered() < BACKLOG);
        if !is_last_round {
            tokio::select! { () = down.wait(read_down) => {}, () = up.wait(read_up) => {} }
        }
        let now = down.now();

        let mut input = up.read(buffer, read_up);
        while let Ok(Some(event)) = up.core.receive(&mut input, now) {
            let closed = if let client::Event::ChannelClosed { channel, .. } = event {
                Some(channel)
            } else {
                None
            };
            if event == client::Event::Opened {
                let _ = down.core.accept_virtual_host();
            } else if let Some((channel, command)) = event.into_command() {
                let relayed = down.core.relay(downward[&channel], &command, now);
                give_up_on(relayed, &mut down.core, now);
            }
            closed.and_then(|channel| upward.remove(&downward.remove(&channel)?));
        }
        match up.core.failure().map(|error| (error.close_reason(), error)) {
            Some((Some(reason), _)) => drop(down.core.relay(
                ChannelId::CONNECTION,
                &reason.to_command(ChannelId::CONNECTION),
                now,
            )),
            Some((None, error)) => down.core.close_with(
                ReplyCode::CONNECTION_FORCED,
                format!("upstream: {error}"),
                now,
            ),
            None => {}
        }

        let mut input = down.read(buffer, read_down);
        while let Ok(Some(event)) = down.core.receive(&mut input, now) {
            let relayed = if let server::Event::ChannelOpened(channel) = event {
                up.core.open_channel().map(|opened| {
                    drop((upward.insert(channel, opened), downward.insert(opened, channel)))
                })
            } else {
                let command = event
                    .into_command()
                    .and_then(|(channel, command)| Some((*upward.get(&channel)?, command)));
                command.map_or(Ok(()), |(channel, command)| up.core.relay(channel, &command, now))
            };
            give_up_on(relayed, &mut down.core, now);
        }
        if down.core.failure().is_some() {
            up.core.close(now);
        }
        if is_last_round {
            return;
        }
    }
}

/// A command for something that is closing is moot. Any other that fails cannot just be skipped.
fn give_up_on(
    relayed: std::result::Result<(), amqp_sansio::Error>,
    server: &mut Server,
    now: Instant,
) {
    use amqp_sansio::{Error, Fault};
    match relayed {
        Err(Error::Misuse(Fault::ChannelNotOpen(_))) => {}
        Err(error @ (Error::Misuse(_) | Error::Full(_))) => {
            server.close_with(ReplyCode::INTERNAL_ERROR, format!("cannot relay: {error}"), now)
        }
        _ => {}
    }
}

/// A socket and its state machine.
struct Leg<R: Role> {
    socket: TcpStream,
    core: Connection<R>,
    origin: std::time::Instant,
}

impl<R: Role> Leg<R> {
    fn new(socket: TcpStream, core: Connection<R>, origin: std::time::Instant) -> Result<Self> {
        socket.set_nodelay(true)?;
        Ok(Self { socket, core, origin })
    }

    fn now(&self) -> Instant {
        self.origin.elapsed().into()
    }

    /// Waits for the socket or the deadline.
    async fn wait(&self, may_read: bool) {
        let sleep = self.core.deadline().map_or(Duration::MAX, |at| at - self.now());
        tokio::select! {
            _ = self.socket.ready(Interest::READABLE), if may_read && !self.core.is_finished() => {}
            _ = self.socket.ready(Interest::WRITABLE), if self.core.has_output() => {}
            () = tokio::time::sleep(sleep) => {}
        }
    }

    fn read<'a>(&mut self, buffer: &'a mut [u8], may_read: bool) -> &'a [u8] {
        self.core.pause_input(!may_read, self.now());
        let read =
            if may_read { self.socket.try_read(buffer) } else { Err(ErrorKind::WouldBlock.into()) };
        match read {
            Ok(read @ 1..) => return &buffer[..read],
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // Failures stay in the core, which gives them again.
            _ => drop(self.core.handle_eof()),
        }
        &[]
    }

    /// Tells whether the connection goes on.
    fn write(&mut self) -> bool {
        let _ = self.core.handle_timeout(self.now());
        while self.core.has_output()
            && let Ok(written) = self.socket.try_write(self.core.output())
        {
            self.core.advance_output(written);
        }
        !self.core.is_finished()
    }

    fn outcome(&self) -> Result {
        self.core.failure().map_or(Ok(()), |error| Err(error.clone().into()))
    }
}
