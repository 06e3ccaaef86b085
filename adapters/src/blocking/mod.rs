//! The handles for plain threads, with no async runtime.
//!
//! They have the same methods as the async ones, less the `.await`. A call that waits does the I/O
//! on its own thread. One background thread for each connection keeps output and heartbeats flowing
//! in between.
//!
//! ```no_run
//! let connection = amqp_sansio_adapters::blocking::connect("amqp://localhost")?;
//! let channel = connection.open_channel()?;
//! channel.declare_queue("jobs")?;
//! channel.publish("", "jobs", "Hello World!")?.wait()?;
//!
//! for delivery in channel.consume("jobs")?.take(1) {
//!     let delivery = delivery?;
//!     println!("{}", delivery.display_body());
//!     delivery.ack()?;
//! }
//! connection.close()?;
//! # Ok::<(), amqp_sansio_adapters::Error>(())
//! ```

mod handles;
mod pump;
mod reactor;

use std::net::TcpStream;
use std::sync::Arc;

pub use handles::{
    Channel, Confirmation, Connection, Consumer, Events, RpcClient, ServerConnection,
};

use self::pump::{Pump, Threads};
use self::reactor::Reactor;
use crate::engine::{BoxStream, Machine, Shared};
#[cfg(shuttle)]
use crate::model::mio;
use crate::{Driver, IntoOptions, Result, ServerOptions, Stream};

/// A stream of the caller's own: a `TcpStream`, a `UnixStream`, or any async [`Stream`], such as a
/// pipe in memory.
pub struct Transport(Box<Attach>);

type Attach = dyn FnOnce(&Arc<Reactor>) -> std::io::Result<BoxStream> + Send;

impl Transport {
    /// A stream that wakes its reader and its writer by itself. A blocking `Read + Write` can be
    /// made one with the `blocking` crate's `Unblock`.
    pub fn new(stream: impl Stream) -> Self {
        Self(Box::new(|_| Ok(Box::pin(stream))))
    }
}

impl From<TcpStream> for Transport {
    fn from(socket: TcpStream) -> Self {
        Self(Box::new(|reactor| {
            crate::engine::configure((&socket).into())?;
            socket.set_nonblocking(true)?;
            Ok(Box::pin(reactor.register(mio::net::TcpStream::from_std(socket))?))
        }))
    }
}

#[cfg(unix)]
impl From<std::os::unix::net::UnixStream> for Transport {
    fn from(socket: std::os::unix::net::UnixStream) -> Self {
        Self(Box::new(|reactor| {
            socket.set_nonblocking(true)?;
            Ok(Box::pin(reactor.register(mio::net::UnixStream::from_std(socket))?))
        }))
    }
}

impl std::fmt::Debug for Transport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}

/// Connects to the broker that a URI or [`Options`](crate::Options) name.
pub fn connect(options: impl IntoOptions) -> Result<Connection> {
    open(|threads| crate::Connection::dial(threads, options))
}

/// Gives a connection at once, for a service that may start before its broker. It connects in the
/// background for as long as that takes, and each attempt is an [event](crate::Connection::events).
///
/// Calls wait up to the call timeout, and go out with the end of the handshake. This fails only if
/// the options are malformed.
pub fn connect_lazy(options: impl IntoOptions) -> Result<Connection> {
    let options = options.into_options()?.lazy();
    start(|threads| crate::Connection::dial(threads, options), crate::Connection::shared)
        .map(Connection)
}

/// Like [`connect`], over a stream of the caller's own. An `amqps` URI puts TLS on top of it.
pub fn connect_stream(
    stream: impl Into<Transport>,
    options: impl IntoOptions,
) -> Result<Connection> {
    open(|threads| {
        let stream = stream.into().0(threads.reactor())?;
        crate::Connection::over(threads, stream, options)
    })
}

/// Serves a client that has connected. The handshakes run in the background, so this can be called
/// from the accepting loop.
pub fn accept(socket: TcpStream, options: &ServerOptions) -> Result<ServerConnection> {
    accept_stream(socket, options)
}

/// Like [`accept`], over any stream.
pub fn accept_stream(
    stream: impl Into<Transport>,
    options: &ServerOptions,
) -> Result<ServerConnection> {
    let open = |threads: Threads| {
        let stream = stream.into().0(threads.reactor())?;
        crate::ServerConnection::over(threads, stream, options)
    };
    start(open, crate::ServerConnection::shared).map(ServerConnection)
}

fn open(begin: impl FnOnce(Threads) -> Result<(crate::Connection, Driver)>) -> Result<Connection> {
    let connection = Connection(start(begin, crate::Connection::shared)?);
    connection.opened().map(|()| connection)
}

fn start<H, M: Machine>(
    open: impl FnOnce(Threads) -> Result<(H, Driver)>,
    shared: fn(&H) -> &Arc<Shared<M>>,
) -> Result<H> {
    let (reactor, poller) = Reactor::new()?;
    let pump = Pump::new(reactor);
    let (handle, driver) = open(Threads(pump.clone()))?;
    shared(&handle).set_preemptive();
    pump.start(poller, driver)?;
    Ok(handle)
}
