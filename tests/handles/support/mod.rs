//! Time limits, options, a scripted peer, and certificates.

mod authority;
mod peer;

use std::net::TcpListener;
use std::sync::mpsc::{RecvTimeoutError, channel};

pub use std::pin::pin;
pub use std::time::Duration;

pub use amqp_sansio::wire::{ContentHeader, Frame, Payload, ProtocolHeader};
pub use amqp_sansio::{Error as CoreError, Fault, Stage};
pub use amqp_sansio_adapters::method::*;
pub use amqp_sansio_adapters::server::Event;
pub use amqp_sansio_adapters::tokio::{Compat, Tokio, accept_stream, connect, connect_stream};
pub use amqp_sansio_adapters::{
    Bytes, Channel, ChannelId, Confirmation, Connection, ConnectionEvent, Consumer, ConsumerEnd,
    Content, Delivery, Error, Options, Properties, ReplyCode, Result, ServerConfig,
    ServerConnection, ServerOptions, Verdict, blocking,
};
pub use futures_lite::future::poll_once;
pub use tokio::io::duplex;
pub use tokio::time::{Instant, sleep};
pub use tokio::{join, spawn};

pub use self::{authority::*, peer::*};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
/// What a pipe in memory holds before its writer has to wait.
pub const PIPE: usize = 16 * KIB;

/// Every test's options start here.
pub fn options_for(uri: &str) -> Options {
    Options::new(uri).unwrap().recovery(amqp_sansio_adapters::Policy::off())
}

/// With no heartbeats, since a scripted peer sends none.
pub fn options() -> Options {
    options_for("amqp://127.0.0.1").heartbeat(Duration::ZERO)
}

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Runs a test on a thread of its own, so that a hang or a spin fails it.
pub fn bounded(test: impl FnOnce() + Send + 'static) {
    let (running, ended) = channel::<()>();
    let thread = std::thread::spawn(move || {
        let _running = running;
        test();
    });
    assert_ne!(ended.recv_timeout(secs(50)), Err(RecvTimeoutError::Timeout), "the test hangs");
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// A channel, once the peer has opened it.
pub async fn opened(opening: impl Future<Output = Result<Channel>>) -> Result<Channel> {
    let channel = opening.await?;
    channel.opened().await.map(|()| channel)
}

pub fn runtime(is_paused: bool) -> tokio::runtime::Runtime {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().start_paused(is_paused).build().unwrap()
}

/// On a clock that moves only when every task waits, so times are exact and cost nothing.
pub fn paused(test: impl AsyncFnOnce() + Send + 'static) {
    let limited = async || tokio::time::timeout(secs(7200), test()).await.expect("the test hangs");
    bounded(|| runtime(true).block_on(limited()));
}

/// For sockets and helper threads, which a paused clock would not wait for.
pub fn in_real_time(test: impl AsyncFnOnce() + Send + 'static) {
    bounded(|| runtime(false).block_on(test()));
}

/// On a paused clock, lets every other task run until it waits.
pub async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

/// Whether the future still waits after everything else has had its turn.
pub async fn waits(future: &mut (impl Future + Unpin)) -> bool {
    tokio::time::timeout(Duration::from_millis(5), future).await.is_err()
}

/// Also gives the whole seconds that it took, which tell a wake-up from a deadline.
pub async fn timed<T>(future: impl Future<Output = T>) -> (T, u64) {
    let start = Instant::now();
    (future.await, start.elapsed().as_secs())
}

/// A listener on loopback, and its address.
pub fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

/// A body that tells which one it is.
pub fn numbered(number: usize, size: usize) -> Vec<u8> {
    let mut body = vec![number as u8; size];
    body[..8].copy_from_slice(&(number as u64).to_be_bytes());
    body
}

pub async fn admit(server: &ServerConnection) -> Result<()> {
    server.authenticate(|_| true).await?;
    server.accept_virtual_host()
}

#[track_caller]
pub fn assert_code<T>(result: Result<T>, code: u16) {
    let error = result.err().expect("it succeeded");
    assert_eq!(error.code(), Some(ReplyCode(code)), "{error}");
}

#[track_caller]
pub fn assert_says<T>(result: Result<T>, text: &str) {
    let error = result.err().expect("it succeeded").to_string();
    assert!(error.contains(text), "{error}");
}

/// Matches `$value` against a pattern, and gives what follows the arrow.
macro_rules! must_be {
    ($value:expr, $pattern:pat $(if $guard:expr)? $(=> $result:expr)?) => {
        match $value {
            $pattern $(if $guard)? => { $($result)? }
            other => panic!("expected {}, got {other:?}", stringify!($pattern)),
        }
    };
}

pub(crate) use must_be;
