use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::time::Instant;

use futures_io::{AsyncRead, AsyncWrite};
use socket2::SockRef;

/// A future that any task can run.
pub type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

pub(crate) type BoxStream = Pin<Box<dyn Stream>>;

/// What a connection needs of a runtime: a clock, a timer and a socket.
///
/// Each runtime's module has one. Implement it to use the handles on another runtime, through
/// [`Connection::dial`](crate::Connection::dial).
pub trait Runtime: Send + Sync + 'static {
    /// The time by the runtime's clock.
    fn now(&self) -> Instant {
        Instant::now()
    }

    /// Completes at `deadline`.
    fn sleep_until(&self, deadline: Instant) -> BoxFuture<()>;

    /// Opens a TCP connection.
    fn connect(&self, address: SocketAddr) -> BoxFuture<io::Result<Box<dyn Socket>>>;
}

/// Any byte stream: a socket, a tunnel, a pipe in memory.
pub trait Stream: AsyncRead + AsyncWrite + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Send + 'static> Stream for S {}

/// A [`Stream`] that is a non-blocking TCP socket of the operating system.
pub trait Socket: Stream + Unpin {
    /// The socket itself, to set options on, and to finish sending with once the runtime has stopped.
    fn system(&self) -> SockRef<'_>;
}
