//! Relays each client to an upstream broker, under that client's own credentials and virtual host.
//!
//! `cargo run --example proxy 127.0.0.1:5673 amqp://localhost`
//!
//! The broker sees every client come from the proxy's address, so a rule such as "guest only from
//! localhost" no longer keeps anybody out.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use amqp_sansio::{
    ChannelId, Client, ClientConfig, Connection, Error, Fault, Instant, Limits, ReplyCode, Role,
    Server, ServerConfig, Table, Uri, client, server,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, sleep_until, timeout};

type Result<T = (), E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

/// One side is not read while the other has this much unwritten.
const BACKLOG: usize = 256 << 10;
/// For the broker to answer TCP, and again AMQP. Both fit in the client's 10 s handshake.
const PATIENCE: Duration = Duration::from_secs(4);

static ORIGIN: LazyLock<tokio::time::Instant> = LazyLock::new(tokio::time::Instant::now);

fn now() -> Instant {
    ORIGIN.elapsed().into()
}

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
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let serving = serve(socket, upstream.clone());
        tokio::spawn(async move { serving.await.inspect_err(|e| eprintln!("{peer}: {e}")) });
    }
}

async fn serve(socket: TcpStream, mut uri: Uri) -> Result {
    // Larger bodies pass through in pieces, so a message of any size takes little memory.
    let limits = Limits::new().stream_bodies_over(BACKLOG);
    // A client's close is answered only once the broker has answered it.
    let config = ServerConfig::new().defer_closes(true).limits(limits);
    let mut down = Leg::new(socket, Server::new(&config, now())?)?;

    uri.config = uri.config.limits(limits).handshake_timeout(PATIENCE);
    if greet(&mut down, &mut uri.config).await {
        match dial(&uri).await {
            Ok(up) => relay(&mut down, up).await,
            Err(error) => hang_up(&mut down.core, "cannot reach the broker", &error),
        }
    }
    while !down.core.is_finished() {
        down.step(true).await;
        down.events(|_, _| {});
    }
    down.core.failure().map_or(Ok(()), |error| Err(error.clone().into()))
}

/// Learns who the client is. Any login is let by: the broker judges it, with the virtual host.
async fn greet(down: &mut Leg<server::ServerRole>, config: &mut ClientConfig) -> bool {
    let mut is_known = false;
    while !is_known && !down.core.is_finished() {
        down.step(true).await;
        down.events(|server, event| match event {
            server::Event::Login(login) => {
                let Some(given) = login.credentials() else {
                    return drop(server.refuse_login("malformed credentials", now()));
                };
                config.username = given.username.into_owned();
                config.password = given.password.into_owned();
                config.properties = Table::from(server.peer_properties()).into_owned();
                let _ = server.accept_login();
            }
            server::Event::VirtualHost(name) => {
                (config.virtual_host, is_known) = (name.into_owned(), true)
            }
            _ => {}
        });
    }
    is_known
}

async fn dial(uri: &Uri) -> Result<Leg<client::ClientRole>> {
    let socket = timeout(PATIENCE, TcpStream::connect((uri.host.as_str(), uri.port))).await??;
    Leg::new(socket, Client::new(&uri.config, now())?)
}

/// Passes everything on until the upstream connection has ended.
async fn relay(down: &mut Leg<server::ServerRole>, mut up: Leg<client::ClientRole>) {
    const CONNECTION: ChannelId = ChannelId::CONNECTION;
    let mut upward = HashMap::from([(CONNECTION, CONNECTION)]);
    let mut downward = upward.clone();
    while !up.core.is_finished() {
        let (read_down, read_up) = (up.core.buffered() < BACKLOG, down.core.buffered() < BACKLOG);
        tokio::select! { () = down.step(read_down) => {}, () = up.step(read_up) => {} }
        let now = now();

        down.events(|server, event| {
            if let server::Event::ChannelOpened(channel) = event {
                let opened = up.core.open_channel().map(|opened| {
                    upward.insert(channel, opened);
                    downward.insert(opened, channel);
                });
                check(opened, server);
            } else if let Some((channel, command)) = event.into_command()
                && let Some(&channel) = upward.get(&channel)
            {
                check(up.core.relay(channel, &command, now), server);
            }
        });
        if let Some(error) = down.core.failure() {
            hang_up(&mut up.core, "lost the client", error);
        }

        up.events(|_, event| {
            let is_last = matches!(event, client::Event::ChannelClosed { .. });
            if let client::Event::Opened = event {
                check(down.core.accept_virtual_host(), &mut down.core);
            } else if let Some((channel, command)) = event.into_command() {
                check(down.core.relay(downward[&channel], &command, now), &mut down.core);
                if is_last && let Some(channel) = downward.remove(&channel) {
                    upward.remove(&channel);
                }
            }
        });
        match up.core.failure() {
            Some(Error::ConnectionClosed(reason)) => {
                let _ = down.core.relay(CONNECTION, &reason.to_command(CONNECTION), now);
            }
            Some(error) => hang_up(&mut down.core, "lost the broker", error),
            None => {}
        }
    }
}

/// A command for something that is closing is moot. Any other that fails cannot just be skipped.
fn check(relayed: Result<(), Error>, server: &mut Server) {
    let fault = match relayed {
        Err(Error::Misuse(Fault::ChannelNotOpen(_))) => return,
        Err(Error::Misuse(fault) | Error::TryLater(fault)) => fault,
        Err(Error::Full(limit)) => Fault::Exceeded(limit),
        _ => return,
    };
    server.close_with(fault.code(), format!("cannot relay: {fault}"), now());
}

fn hang_up(core: &mut Connection<impl Role>, what: &str, why: &dyn std::fmt::Display) {
    core.close_with(ReplyCode::CONNECTION_FORCED, format!("{what}: {why}"), now());
}

/// A socket and its state machine. Failures stay in the core, so calls here ignore theirs.
struct Leg<R: Role> {
    socket: TcpStream,
    core: Connection<R>,
    input: Vec<u8>,
}

impl<R: Role> Leg<R> {
    fn new(socket: TcpStream, core: Connection<R>) -> Result<Self> {
        socket.set_nodelay(true)?;
        Ok(Self { socket, core, input: Vec::with_capacity(128 << 10) })
    }

    /// One read, one write or one timeout, whichever comes first. Cancel-safe.
    async fn step(&mut self, may_read: bool) {
        let Self { socket, core, input } = self;
        let (mut reader, mut writer) = socket.split();
        core.pause_input(!may_read, now());
        let deadline = core.deadline().map(|at| *ORIGIN + (at - Instant::ZERO));
        let (may_read, unwritten) = (may_read && !core.is_finished(), core.output().len());
        tokio::select! {
            read = reader.read_buf(input), if may_read => if !matches!(read, Ok(1..)) {
                let _ = core.handle_eof();
            },
            written = writer.write(core.output()), if unwritten > 0 => match written {
                Ok(count) => core.advance_output(count),
                // The peer may have said why it went, so read to the end.
                Err(_) if may_read => core.advance_output(unwritten),
                Err(_) => drop(core.handle_eof()),
            },
            () = sleep_until(deadline.unwrap_or(*ORIGIN)), if deadline.is_some() => {
                let _ = core.handle_timeout(now());
            }
            else => std::future::pending().await,
        }
    }

    fn events(&mut self, mut handle: impl FnMut(&mut Connection<R>, R::Event<'_>)) {
        let (mut input, now) = (&self.input[..], now());
        while let Ok(Some(event)) = self.core.receive(&mut input, now) {
            handle(&mut self.core, event);
        }
        self.input.clear();
    }
}
