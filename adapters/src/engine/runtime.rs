use std::any::Any;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::Context;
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
pub trait Runtime: Any + Send + Sync {
    /// The time by the runtime's clock.
    fn now(&self) -> Instant {
        super::sync::now()
    }

    /// Completes at `deadline`.
    fn sleep_until(&self, deadline: Instant) -> BoxFuture<()>;

    /// Opens a TCP connection.
    fn connect(&self, address: SocketAddr) -> BoxFuture<io::Result<Box<dyn Socket>>>;

    /// Has the task polled again after the others that are ready, and if possible after the runtime
    /// has looked at its sockets and timers.
    fn yield_now(&self, cx: &mut Context<'_>) {
        cx.waker().wake_by_ref();
    }

    /// Whether its sockets are non-blocking, and may be read and written with plain system calls
    /// from any thread. If so, a busy caller writes its own output, and what a connection has accepted
    /// is still sent when the runtime stops or the process exits. Default: no.
    fn allows_direct_io(&self) -> bool {
        false
    }
}

/// Any byte stream: a socket, a tunnel, a pipe in memory.
pub trait Stream: AsyncRead + AsyncWrite + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Send + 'static> Stream for S {}

/// A [`Stream`] that is a TCP socket of the operating system.
pub trait Socket: Stream + Unpin {
    /// The socket itself, to set options on, and for [`Runtime::allows_direct_io`].
    fn system(&self) -> SockRef<'_>;
}
