use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use amqp_sansio_broker::Pipe;
use futures_lite::{AsyncRead, AsyncWrite};

use crate::support::Dice;

/// A stream whose reads and writes are short, interrupted or put off at random.
pub struct Choppy(pub Pipe, pub Dice);

impl Choppy {
    fn allowance(&mut self, cx: &mut Context<'_>, wanted: usize) -> Poll<io::Result<usize>> {
        let most = match self.1.below(8) {
            0 => {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            1 => return Poll::Ready(Err(io::ErrorKind::Interrupted.into())),
            2..5 => 10,
            _ => 20_000,
        };
        Poll::Ready(Ok(wanted.min(1 + self.1.below(most))))
    }
}

impl AsyncRead for Choppy {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let size = ready!(self.allowance(cx, buffer.len()))?;
        Pin::new(&mut self.0).poll_read(cx, &mut buffer[..size])
    }
}

impl AsyncWrite for Choppy {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let size = ready!(self.allowance(cx, bytes.len()))?;
        Pin::new(&mut self.0).poll_write(cx, &bytes[..size])
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_close(cx)
    }
}
