//! A `Runtime`, a stream and an executor of the application's own.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use amqp_sansio_adapters::smol::AsyncIo;
use amqp_sansio_adapters::socket2::SockRef;
use amqp_sansio_adapters::{BoxFuture, Channel, Connection, Driver, Runtime, Socket};
use futures_lite::future::or;
use futures_lite::{AsyncRead, AsyncWrite};
use smol::Unblock;

use crate::support::*;

scenarios! {
    a_clock_may_call_a_handle: runtime_calls_a_handle(Part::Clock);
    a_timer_may_call_a_handle: runtime_calls_a_handle(Part::Timer);
    a_dialler_may_call_a_handle: runtime_calls_a_handle(Part::Dialler);
    a_stream_may_call_a_handle: stream_calls_a_handle();
    the_drivers_waker_may_call_a_handle_when_it_is_woken: waker_calls_a_handle(WakerUse::Wake);
    the_drivers_waker_may_call_a_handle_when_it_is_cloned: waker_calls_a_handle(WakerUse::Clone);
    the_drivers_waker_may_call_a_handle_when_it_is_dropped: waker_calls_a_handle(WakerUse::Drop);
    blocking_sockets_do_not_hang_an_exit:
        leaves_with_blocking_sockets(Leave::Exit), expect_a_quick_end;
    blocking_sockets_do_not_hang_a_return:
        leaves_with_blocking_sockets(Leave::Return), expect_a_quick_end;
    the_exit_does_not_call_a_runtime: exits_with_a_watched_runtime(), expect_a_quick_end;
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Clock,
    Timer,
    Dialler,
}

/// Runs its hook whenever one of these parts is used.
struct HookedRuntime(Vec<Part>, Hook);

impl HookedRuntime {
    fn note(&self, part: Part) {
        if self.0.contains(&part) {
            self.1.run();
        }
    }
}

impl Runtime for HookedRuntime {
    fn now(&self) -> Instant {
        self.note(Part::Clock);
        Instant::now()
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<()> {
        self.note(Part::Timer);
        AsyncIo.sleep_until(deadline)
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<io::Result<Box<dyn Socket>>> {
        self.note(Part::Dialler);
        AsyncIo.connect(address)
    }
}

/// Waits in calls that have deadlines, and lets one of them pass.
async fn make_calls(connection: &Connection) {
    let channel = connection.open_channel().await.unwrap();
    channel.publish("", "jobs", "a job").await.unwrap().await.unwrap();
    let mut consumer = channel.consume("idle").await.unwrap();
    consumer.recv_timeout(WORK).await.unwrap_err();
}

/// Makes calls before and after an outage, with a hook that calls a handle.
async fn outlast_a_cut(peer: &Peer, connection: Connection, hook: &Hook) {
    let handle = connection.clone();
    hook.arm(move || handle.is_open());
    make_calls(&connection).await;
    peer.cut();
    block_until("the client has reconnected", || peer.heard().opened == 2);
    make_calls(&connection).await;
    connection.close().await.unwrap();
    assert!(hook.has_run());
}

async fn runtime_calls_a_handle(part: Part) {
    let (peer, hook) = (Peer::start(), Hook::default());
    let runtime = HookedRuntime(vec![part], hook.clone());
    let (connection, driver) = Connection::dial(runtime, peer.options()).unwrap();
    smol::spawn(driver).detach();
    outlast_a_cut(&peer, connection, &hook).await;
}

async fn waker_calls_a_handle(when: WakerUse) {
    let (peer, hook) = (Peer::start(), Hook::default());
    let (connection, driver) = Connection::dial(AsyncIo, peer.options()).unwrap();
    let in_waker = hook.clone();
    smol::spawn(async move { with_hooked_waker(when, &in_waker, driver).await }).detach();
    outlast_a_cut(&peer, connection, &hook).await;
}

struct HookedStream(smol::net::TcpStream, Hook);

impl HookedStream {
    fn inner(self: Pin<&mut Self>) -> Pin<&mut smol::net::TcpStream> {
        self.1.run();
        Pin::new(&mut self.get_mut().0)
    }
}

impl AsyncRead for HookedStream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.inner().poll_read(cx, buffer)
    }
}

impl AsyncWrite for HookedStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.inner().poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner().poll_flush(cx)
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner().poll_close(cx)
    }
}

impl Drop for HookedStream {
    fn drop(&mut self) {
        self.1.run();
    }
}

async fn stream_calls_a_handle() {
    let (peer, hook) = (Peer::start(), Hook::default());
    let socket = smol::net::TcpStream::connect(peer.address).await.unwrap();
    let stream = HookedStream(socket, hook.clone());
    let (connection, driver) = Connection::over(AsyncIo, stream, peer.options()).unwrap();
    let handle = connection.clone();
    hook.arm(move || handle.is_open());
    let driver = smol::spawn(driver);
    make_calls(&connection).await;
    connection.close().await.unwrap();
    driver.await;
    assert!(hook.has_run());
}

/// Like a runtime on io_uring, it leaves its sockets in blocking mode and waits somewhere else.
struct Completions;

struct BlockingSocket {
    socket: TcpStream,
    reader: Unblock<TcpStream>,
    writer: Unblock<TcpStream>,
}

impl Runtime for Completions {
    fn sleep_until(&self, deadline: Instant) -> BoxFuture<()> {
        AsyncIo.sleep_until(deadline)
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<io::Result<Box<dyn Socket>>> {
        Box::pin(smol::unblock(move || {
            let socket = TcpStream::connect(address)?;
            let half = || socket.try_clone().map(|half| Unblock::with_capacity(64 << 10, half));
            Ok(Box::new(BlockingSocket { reader: half()?, writer: half()?, socket }) as _)
        }))
    }
}

impl AsyncRead for BlockingSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.reader).poll_read(cx, buffer)
    }
}

impl AsyncWrite for BlockingSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.writer).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(cx))?;
        Poll::Ready(self.socket.shutdown(std::net::Shutdown::Write))
    }
}

impl Socket for BlockingSocket {
    fn system(&self) -> SockRef<'_> {
        (&self.socket).into()
    }
}

#[derive(PartialEq)]
enum Leave {
    Exit,
    /// The driver is dropped first, as it is with its executor.
    Return,
}

/// Runs the driver as a single-threaded executor would, up to a publish that is not yet written.
async fn publish_last(runtime: impl Runtime) -> (Channel, Driver) {
    let options = Options::new(&url(0)).unwrap().close_timeout(Duration::from_secs(100));
    let (connection, mut driver) = Connection::dial(runtime, options).unwrap();
    let calls = async {
        let channel = connection.open_channel().await.unwrap();
        checkpoint().await;
        channel.publish("", "jobs", vec![0; HUGE]).await.unwrap();
        channel
    };
    let driving = async {
        (&mut driver).await;
        panic!("the connection has ended");
    };
    (or(calls, driving).await, driver)
}

async fn leaves_with_blocking_sockets(leave: Leave) {
    let _running = publish_last(Completions).await;
    if leave == Leave::Exit {
        std::process::exit(0);
    }
}

async fn exits_with_a_watched_runtime() {
    let hook = Hook::default();
    let parts = vec![Part::Clock, Part::Timer, Part::Dialler];
    let _running = publish_last(HookedRuntime(parts, hook.clone())).await;
    hook.arm(|| println!("the exit called the runtime"));
    std::process::exit(0);
}

/// These runtimes have not asked for a part in the exit, so a stalled peer is not waited for.
fn expect_a_quick_end(launcher: Launcher) {
    let peer = Peer::start();
    let mut process = launcher.start(&[peer.url()]);
    process.await_checkpoint();
    peer.set(|peer| peer.is_stalled = true);
    process.resume();
    assert_eq!(process.finish_within(PATIENCE).output_after_checkpoint(), "");
}
