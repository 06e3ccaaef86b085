//! One end of a connection, and the events that the other end causes on it.
//!
//! The bytes go through a pair of Unix sockets, since direct writes and the exit need a descriptor.
//! Unlike TCP on loopback, those have no timers, so a schedule always goes the same way.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

use futures_io::{AsyncRead, AsyncWrite};

use super::preempt;

/// What has changed since the poller last looked. As with an edge trigger, each is told once.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Edges {
    pub(super) readable: bool,
    pub(super) writable: bool,
    pub(super) closed: bool,
}

impl Edges {
    pub(super) const READABLE: Self = Self { readable: true, writable: false, closed: false };
    const WRITABLE: Self = Self { readable: false, writable: true, closed: false };
}

#[derive(Default)]
pub(super) struct Readiness(Mutex<Pending>);

#[derive(Default)]
struct Pending {
    edges: Edges,
    /// As with TCP, room is an event only after a write has found none.
    is_full: bool,
    reader: Option<Waker>,
    /// Whoever has read last, be it waiting or not.
    owner: Option<Waker>,
    writer: Option<Waker>,
    poller: Option<Waker>,
}

impl Readiness {
    fn pending(&self) -> MutexGuard<'_, Pending> {
        self.0.lock().unwrap()
    }

    pub(super) fn raise(&self, edges: Edges) {
        let mut pending = self.pending();
        pending.edges.readable |= edges.readable;
        pending.edges.writable |= edges.writable;
        pending.edges.closed |= edges.closed;
        let reader = pending.reader.take_if(|_| edges.readable);
        let writer = pending.writer.take_if(|_| edges.writable);
        let poller = pending.poller.take();
        drop(pending);
        [reader, writer, poller].into_iter().flatten().for_each(Waker::wake);
    }

    /// Has the socket's driver polled once more.
    pub(super) fn disturb(&self) {
        self.raise(Edges::READABLE);
        let owner = self.pending().owner.take();
        owner.into_iter().for_each(Waker::wake);
    }

    /// Takes the edges. If there are none, `poller` is woken by the next.
    pub(super) fn take(&self, poller: &Waker) -> Option<Edges> {
        let mut pending = self.pending();
        let edges = Some(std::mem::take(&mut pending.edges)).filter(|it| *it != Edges::default());
        pending.poller = edges.is_none().then(|| poller.clone());
        edges
    }
}

/// A non-blocking socket, before each of whose calls another thread may run.
pub struct Socket {
    pub(super) stream: UnixStream,
    pub(super) own: Arc<Readiness>,
    pub(super) peer: Arc<Readiness>,
}

fn would_block<T>(result: &io::Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        preempt();
        let count = self.stream.read(buffer)?;
        if std::mem::take(&mut self.peer.pending().is_full) {
            self.peer.raise(Edges::WRITABLE);
        }
        Ok(count)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        preempt();
        let written = self.stream.write_vectored(slices);
        self.own.pending().is_full |= would_block(&written);
        written.inspect(|_| self.peer.raise(Edges::READABLE))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AsFd for Socket {
    /// A plain system call follows, which may read or write. The peer's waker must not switch
    /// threads, so that the call is made before the peer looks.
    fn as_fd(&self) -> BorrowedFd<'_> {
        preempt();
        self.peer.raise(Edges { readable: true, writable: true, closed: false });
        self.stream.as_fd()
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = self.stream.shutdown(Shutdown::Both);
        super::network::on_closed(&self.own);
        self.peer.raise(Edges { readable: true, writable: true, closed: true });
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.own.pending().owner = Some(cx.waker().clone());
        let read = self.read(buffer);
        if would_block(&read) {
            self.own.pending().reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(read)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = self.write_vectored(slices);
        if would_block(&written) {
            self.own.pending().writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(written)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl crate::Socket for Socket {
    fn system(&self) -> socket2::SockRef<'_> {
        self.into()
    }
}
