//! A server on the core and plain threads, so that it shares no executor, lock or logger with the
//! handles under test. It takes any login, confirms every publish, and records what it hears.
//!
//! It sends heartbeats but never gives up on a client: it notes the longest silence instead.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use amqp_sansio::method::BasicDeliver;
use amqp_sansio::server::Event;
use amqp_sansio::{Method, ReplyCode, Server, ServerConfig, Verdict};
use amqp_sansio_adapters::server::tls_config_from_files;
use amqp_sansio_adapters::socket2::{Domain, Socket, Type};
use amqp_sansio_adapters::{Options, rustls};

use crate::authority::Authority;

/// Declaring this queue closes the channel.
pub const REFUSED: &str = "refused";
/// A login with this response is challenged.
pub const CHALLENGE_ME: &str = "challenge me";
/// The size of a slow peer's socket buffer and of its reads, so that the client feels the pace.
const SLOW_BUFFER: usize = 32 << 10;
const READ_SIZE: usize = 128 << 10;
/// How much of each body is kept.
const KEPT: usize = 512;

/// How the peer behaves. It can be changed at any time.
#[derive(Clone, Copy, Default)]
pub struct Behaviour {
    /// How many messages a new consumer gets at once.
    pub backlog: usize,
    /// How long input takes to arrive.
    pub latency: Duration,
    /// The most bytes that are read in a second.
    read_rate: Option<u32>,
    /// Input is left unread. Heartbeats are still sent.
    pub is_stalled: bool,
    /// New connections are hung up on.
    pub is_down: bool,
}

/// What the peer has heard, from all its connections.
#[derive(Clone, Debug, Default)]
pub struct Heard {
    pub bytes: usize,
    /// Connections that finished the handshake.
    pub opened: usize,
    /// Connections that ended with a close.
    pub closed: usize,
    /// Connections that ended in any other way.
    pub lost: usize,
    pub publishes: usize,
    pub acks: usize,
    pub longest_silence: Duration,
}

#[derive(Default)]
struct State {
    behaviour: Behaviour,
    heard: Heard,
    bodies: Vec<String>,
    sockets: Vec<TcpStream>,
    is_gone: bool,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Peer {
    pub address: SocketAddr,
    authority: Option<Authority>,
    shared: Shared,
}

impl Peer {
    pub fn start() -> Self {
        Self::listen(None, None)
    }

    /// A peer that reads so many bytes in a second.
    pub fn slow(read_rate: u32) -> Self {
        Self::listen(None, Some(read_rate))
    }

    pub fn with_tls() -> Self {
        Self::listen(Some(Authority::new()), None)
    }

    fn listen(authority: Option<Authority>, read_rate: Option<u32>) -> Self {
        let tls = authority.as_ref().map(|authority| {
            let [chain, key] = ["server.pem", "server.key"].map(|file| authority.path(file));
            Arc::new(tls_config_from_files(&chain, &key, None).unwrap())
        });
        let listener = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        if read_rate.is_some() {
            listener.set_recv_buffer_size(SLOW_BUFFER).unwrap();
        }
        listener.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        listener.listen(128).unwrap();
        let address = listener.local_addr().unwrap().as_socket().unwrap();
        let peer = Self { address, authority, shared: Shared::default() };
        peer.set(|peer| peer.read_rate = read_rate);
        let shared = peer.shared.clone();
        std::thread::spawn(move || {
            while let Ok((socket, _)) = listener.accept() {
                let mut state = shared.lock();
                if state.is_gone {
                    break;
                }
                if !state.behaviour.is_down {
                    let socket = TcpStream::from(socket);
                    state.sockets.push(socket.try_clone().unwrap());
                    let (shared, tls) = (shared.clone(), tls.clone());
                    std::thread::spawn(move || serve(&socket, tls, shared));
                }
            }
        });
        peer
    }

    pub fn url(&self) -> String {
        match &self.authority {
            Some(authority) => authority.uri(&self.address.to_string()),
            None => format!("amqp://{}", self.address),
        }
    }

    pub fn options(&self) -> Options {
        Options::new(&self.url()).unwrap()
    }

    pub fn set(&self, change: impl FnOnce(&mut Behaviour)) {
        change(&mut self.shared.lock().behaviour);
    }

    pub fn heard(&self) -> Heard {
        self.shared.lock().heard.clone()
    }

    /// How many of the published bodies hold `text` near their start.
    pub fn bodies_with(&self, text: &str) -> usize {
        self.shared.lock().bodies.iter().filter(|body| body.contains(text)).count()
    }

    /// Ends the connections that there are now, with no close.
    pub fn cut(&self) {
        for socket in self.shared.lock().sockets.drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.shared.lock().is_gone = true;
        self.cut();
        // This wakes the thread that accepts.
        let _ = TcpStream::connect(self.address);
    }
}

fn serve(mut socket: &TcpStream, tls: Option<Arc<rustls::ServerConfig>>, shared: Shared) {
    let config = ServerConfig::new().handshake_timeout(Duration::from_secs(60));
    let server = Server::new(&config, amqp_sansio::Instant::ZERO).unwrap();
    let mut session = Session { server, socket, shared, began: Instant::now() };
    let outcome = match tls {
        Some(config) => {
            let mut tls = rustls::ServerConnection::new(config).unwrap();
            session.run(&mut rustls::Stream::new(&mut tls, &mut socket))
        }
        None => session.run(&mut socket),
    };
    let _ = socket.shutdown(Shutdown::Both);
    let heard = &mut session.shared.lock().heard;
    match outcome {
        Ok(()) => heard.closed += 1,
        Err(_) => heard.lost += 1,
    }
}

type Outcome = Result<(), Box<dyn std::error::Error>>;

struct Session<'a> {
    server: Server,
    socket: &'a TcpStream,
    shared: Shared,
    began: Instant,
}

impl Session<'_> {
    fn now(&self) -> amqp_sansio::Instant {
        self.began.elapsed().into()
    }

    fn run(&mut self, stream: &mut (impl Read + Write)) -> Outcome {
        self.socket.set_nodelay(true)?;
        let is_slow = self.shared.lock().behaviour.read_rate.is_some();
        let mut buffer = vec![0; if is_slow { SLOW_BUFFER } else { READ_SIZE }];
        let mut last_input = Instant::now();
        while !self.server.is_finished() {
            let wait = self.server.deadline().map(|deadline| deadline - self.now());
            self.socket.set_read_timeout(wait.map(|wait| wait.max(Duration::from_millis(1))))?;
            let count = match stream.read(&mut buffer) {
                Ok(0) => return Ok(self.server.handle_eof()?),
                Ok(count) => count,
                Err(error) => match error.kind() {
                    ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted => 0,
                    _ => return Ok(self.server.handle_eof()?),
                },
            };
            let mut state = self.shared.lock();
            state.heard.bytes += count;
            state.heard.longest_silence = state.heard.longest_silence.max(last_input.elapsed());
            drop(state);
            if count > 0 {
                last_input = Instant::now();
                self.hold_back(count, stream)?;
                self.receive(&buffer[..count])?;
            }
            self.send(stream)?;
        }
        Ok(())
    }

    /// Delays `count` bytes of input as the behaviour says.
    fn hold_back(&mut self, count: usize, stream: &mut impl Write) -> Outcome {
        loop {
            let state = self.shared.lock();
            let Behaviour { is_stalled, latency, read_rate, .. } = state.behaviour;
            if state.is_gone {
                return Err("the peer is gone".into());
            }
            drop(state);
            if !is_stalled {
                let pace = read_rate.map(|rate| Duration::from_secs(count as u64) / rate);
                sleep(latency + pace.unwrap_or_default());
                return Ok(());
            }
            self.send(stream)?;
            sleep(Duration::from_millis(20));
        }
    }

    fn send(&mut self, stream: &mut impl Write) -> Outcome {
        let now = self.now();
        self.server.pause_input(true, now);
        self.server.handle_timeout(now)?;
        while let output @ [_, ..] = self.server.output() {
            let count = output.len();
            stream.write_all(output)?;
            self.server.advance_output(count);
        }
        Ok(stream.flush()?)
    }

    fn receive(&mut self, mut input: &[u8]) -> Outcome {
        let now = self.now();
        while let Some(event) = self.server.receive(&mut input, now)? {
            self.answer(event)?;
        }
        Ok(())
    }

    fn answer(&mut self, event: Event<'_>) -> Outcome {
        let now = self.now();
        let (server, mut state) = (&mut self.server, self.shared.lock());
        match event {
            Event::Login(login) if login.response.expose() == CHALLENGE_ME.as_bytes() => {
                server.challenge("who is there?")?;
            }
            Event::Login(_) | Event::ChallengeResponse(_) => server.accept_login()?,
            Event::VirtualHost(_) => {
                server.accept_virtual_host()?;
                state.heard.opened += 1;
            }
            Event::Request { id, method: Method::QueueDeclare(declare) }
                if declare.queue == REFUSED =>
            {
                server.refuse(id, ReplyCode::ACCESS_REFUSED, "not this queue", now)?;
            }
            Event::Request { id, method } => {
                server.accept(id)?;
                if let Method::BasicConsume(consume) = method {
                    for _ in 0..state.behaviour.backlog {
                        let deliver = BasicDeliver::new(&consume.consumer_tag, "", "jobs");
                        server.deliver(id.channel(), deliver, [0; 100])?;
                    }
                }
            }
            Event::Publish(publish) => {
                let body = publish.body();
                state.heard.publishes += 1;
                state.bodies.push(String::from_utf8_lossy(&body[..body.len().min(KEPT)]).into());
                if publish.mandatory && publish.routing_key() == "nowhere" {
                    server.return_message(&publish)?;
                }
                if let Some(id) = publish.id {
                    server.confirm(id)?;
                }
            }
            Event::Settled(settlement) if settlement.verdict == Verdict::Ack => {
                state.heard.acks += settlement.tags().count();
            }
            _ => {}
        }
        Ok(())
    }
}
