//! One socket's readiness and one timer, on mio.

use std::future::poll_fn;
use std::io::{self, IoSlice, Read, Write};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_io::{AsyncRead, AsyncWrite};
use mio::event::Source;
use mio::net::TcpStream;
use mio::{Interest, Token};

use crate::engine::sync::atomic::AtomicBool;
use crate::engine::sync::atomic::Ordering::SeqCst;
use crate::engine::sync::{Mutex, lock, now};
#[cfg(shuttle)]
use crate::model::mio;
use crate::{BoxFuture, Socket};

const SOCKET: Token = Token(0);
const INTERRUPT: Token = Token(1);

/// The socket and the timer wake nobody: whoever waits in the [`Poller`] runs the driver next.
pub(super) struct Reactor {
    registry: mio::Registry,
    waker: mio::Waker,
    readable: AtomicBool,
    writable: AtomicBool,
    /// The peer has hung up, which brings no further event after a short read.
    hung_up: AtomicBool,
    /// The earliest deadline that the driver's last turn waited for.
    deadline: Mutex<Option<Instant>>,
    /// The driver has something to do.
    notified: AtomicBool,
    sleeping: AtomicBool,
}

pub(super) struct Poller {
    poll: mio::Poll,
    events: mio::Events,
}

impl Reactor {
    pub(super) fn new() -> io::Result<(Arc<Self>, Poller)> {
        let poll = mio::Poll::new()?;
        let reactor = Self {
            registry: poll.registry().try_clone()?,
            waker: mio::Waker::new(poll.registry(), INTERRUPT)?,
            readable: true.into(),
            writable: true.into(),
            hung_up: false.into(),
            deadline: Mutex::new(None),
            notified: true.into(),
            sleeping: false.into(),
        };
        Ok((reactor.into(), Poller { poll, events: mio::Events::with_capacity(4) }))
    }

    /// Ends the poller's wait, if it is in one.
    pub(super) fn interrupt(&self) {
        if self.sleeping.swap(false, SeqCst) {
            // It fails only if a wake-up is pending already.
            let _ = self.waker.wake();
        }
    }

    pub(super) fn notify(&self) {
        self.notified.store(true, SeqCst);
    }

    pub(super) fn is_notified(&self) -> bool {
        self.notified.load(SeqCst)
    }

    pub(super) fn begin_turn(&self) {
        self.notified.store(false, SeqCst);
        *lock(&self.deadline) = None;
    }

    pub(super) fn register<S: Source>(
        self: &Arc<Self>,
        mut socket: S,
    ) -> io::Result<Registered<S>> {
        self.registry.register(&mut socket, SOCKET, Interest::READABLE | Interest::WRITABLE)?;
        // What is known of an earlier socket says nothing of this one.
        self.readable.store(true, SeqCst);
        self.writable.store(true, SeqCst);
        Ok(Registered { socket, reactor: self.clone() })
    }
}

impl Poller {
    /// Waits for the socket, the timer or an interrupt. If `is_urgent`, it only looks.
    pub(super) fn wait(&mut self, reactor: &Reactor, is_urgent: impl Fn() -> bool) {
        reactor.sleeping.store(true, SeqCst);
        let deadline = *lock(&reactor.deadline);
        let timeout = match is_urgent() {
            true => Some(Duration::ZERO),
            false => deadline.map(|deadline| deadline.saturating_duration_since(now())),
        };
        // A signal is the only way for it to fail, and that is a spurious wake-up.
        let _ = self.poll.poll(&mut self.events, timeout);
        reactor.sleeping.store(false, SeqCst);
        for event in self.events.iter().filter(|event| event.token() == SOCKET) {
            let hung_up = event.is_read_closed() || event.is_write_closed() || event.is_error();
            reactor.hung_up.fetch_or(hung_up, SeqCst);
            reactor.readable.fetch_or(event.is_readable() || hung_up, SeqCst);
            reactor.writable.fetch_or(event.is_writable() || hung_up, SeqCst);
        }
        let is_due = deadline.is_some_and(|deadline| deadline <= now());
        if is_due || self.events.iter().any(|event| event.token() == SOCKET) {
            reactor.notify();
        }
    }
}

impl Reactor {
    pub(super) fn sleep_until(self: &Arc<Self>, deadline: Instant) -> BoxFuture<()> {
        let reactor = self.clone();
        Box::pin(poll_fn(move |_| {
            if now() >= deadline {
                return Poll::Ready(());
            }
            let mut earliest = lock(&reactor.deadline);
            *earliest = Some(earliest.map_or(deadline, |other| other.min(deadline)));
            Poll::Pending
        }))
    }

    pub(super) fn connect(
        self: &Arc<Self>,
        address: SocketAddr,
    ) -> BoxFuture<io::Result<Box<dyn Socket>>> {
        let reactor = self.clone();
        Box::pin(async move {
            let stream = reactor.register(TcpStream::connect(address)?)?;
            let socket = &stream.socket;
            let connected = poll_fn(|_| match (socket.take_error()?, socket.peer_addr()) {
                (Some(error), _) => Poll::Ready(Err(error)),
                (None, Err(error)) if error.kind() == io::ErrorKind::NotConnected => Poll::Pending,
                (None, peer) => Poll::Ready(peer),
            });
            connected.await?;
            reactor.hung_up.store(false, SeqCst);
            Ok(Box::new(stream) as _)
        })
    }
}

pub(super) struct Registered<S> {
    socket: S,
    reactor: Arc<Reactor>,
}

/// Tries a system call unless it is known that it would block.
fn attempt<T>(ready: &AtomicBool, call: impl FnOnce() -> io::Result<T>) -> Poll<io::Result<T>> {
    // Cleared before the call, since a leader may report an event while a caller writes.
    if !ready.swap(false, SeqCst) {
        return Poll::Pending;
    }
    match call() {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
        result => {
            ready.store(true, SeqCst);
            Poll::Ready(result)
        }
    }
}

impl<S: Read + Unpin> AsyncRead for Registered<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let Self { socket, reactor } = self.get_mut();
        let read = attempt(&reactor.readable, || socket.read(buffer));
        // On epoll and kqueue a short read has drained the socket, which saves a call to learn so.
        let is_short = matches!(read, Poll::Ready(Ok(count)) if count < buffer.len());
        if is_short
            && cfg!(any(target_os = "linux", target_os = "macos"))
            && !reactor.hung_up.load(SeqCst)
        {
            reactor.readable.store(false, SeqCst);
        }
        read
    }
}

impl<S: Write + Unpin> AsyncWrite for Registered<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Self { socket, reactor } = self.get_mut();
        attempt(&reactor.writable, || socket.write(bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { socket, reactor } = self.get_mut();
        attempt(&reactor.writable, || socket.write_vectored(slices))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// The socket is dropped right after this.
    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl Socket for Registered<TcpStream> {
    fn system(&self) -> socket2::SockRef<'_> {
        (&self.socket).into()
    }
}
