//! The handles on tokio. The runtime needs its I/O and time drivers, as `#[tokio::main]` gives.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::{BoxFuture, Driver, Runtime, Socket};

/// tokio as a [`Runtime`]. Its clock is tokio's, so a test can pause it.
///
/// A paused clock does not wait for a name lookup or a TLS file, so pause it after connecting.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tokio;

impl Runtime for Tokio {
    fn now(&self) -> Instant {
        tokio::time::Instant::now().into_std()
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<()> {
        Box::pin(tokio::time::sleep_until(deadline.into()))
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<io::Result<Box<dyn Socket>>> {
        Box::pin(async move { Ok(Box::new(Compat(TcpStream::connect(address).await?)) as _) })
    }

    fn yield_now(&self, cx: &mut Context<'_>) {
        // Its first poll has the task woken once the runtime has looked at sockets and timers.
        let _ = std::pin::pin!(tokio::task::yield_now()).poll(cx);
    }

    fn allows_direct_io(&self) -> bool {
        true
    }
}

fn spawn(driver: Driver) {
    tokio::spawn(driver);
}

crate::entry_points::entry_points!(Tokio, TcpStream, AsyncRead | AsyncWrite | Unpin | Send | 'static, Compat);

/// Makes a tokio stream a [`Stream`](crate::Stream).
#[derive(Debug)]
pub struct Compat<S>(pub S);

impl<S: AsyncRead + Unpin> futures_io::AsyncRead for Compat<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let mut buffer = ReadBuf::new(buffer);
        ready!(Pin::new(&mut self.0).poll_read(cx, &mut buffer))?;
        Poll::Ready(Ok(buffer.filled().len()))
    }
}

impl<S: AsyncWrite + Unpin> futures_io::AsyncWrite for Compat<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(cx, slices)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

impl Socket for Compat<TcpStream> {
    fn system(&self) -> socket2::SockRef<'_> {
        (&self.0).into()
    }
}
