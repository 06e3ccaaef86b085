//! The socket and the timer of smol and async-std, which both run on async-io's reactor.

use std::io::{self, IoSlice, Read};
use std::net::{SocketAddr, TcpStream};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use async_io::{Async, Timer};
use futures_io::{AsyncRead, AsyncWrite};

use crate::engine::coarse_tick;
use crate::{BoxFuture, Runtime, Socket};

/// async-io as a [`Runtime`]. Its reactor runs by itself, so it suits any executor.
#[derive(Clone, Copy, Debug, Default)]
pub struct AsyncIo;

impl Runtime for AsyncIo {
    fn sleep_until(&self, deadline: Instant) -> BoxFuture<()> {
        Box::pin(async move {
            Timer::at(deadline).await;
        })
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<io::Result<Box<dyn Socket>>> {
        Box::pin(async move {
            let socket = Async::<TcpStream>::connect(address).await?;
            Ok(Box::new(Watched { socket, drained_at: None }) as _)
        })
    }

    fn allows_direct_io(&self) -> bool {
        true
    }
}

/// async-io's own `poll_read` tries the system call even when nothing can have come since the last
/// one failed, as is mostly so in a round trip. But while a busy task keeps the executor from the
/// reactor, readiness can go unreported for good, so it is trusted only for a moment.
struct Watched {
    socket: Async<TcpStream>,
    /// The coarse clock when a read last found nothing.
    drained_at: Option<u64>,
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let tick = coarse_tick();
        loop {
            if self.drained_at == Some(tick) {
                ready!(self.socket.poll_readable(cx))?;
            }
            let read = self.socket.get_ref().read(buffer);
            let is_drained = matches!(&read, Err(e) if e.kind() == io::ErrorKind::WouldBlock);
            self.drained_at = is_drained.then_some(tick);
            if !is_drained {
                return Poll::Ready(read);
            }
        }
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, slices)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_close(cx)
    }
}

impl Socket for Watched {
    fn system(&self) -> socket2::SockRef<'_> {
        (&self.socket).into()
    }
}
