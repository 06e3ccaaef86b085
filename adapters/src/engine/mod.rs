//! What the client and the server share on every runtime: one lock, one driver, one way to wait.

pub(crate) mod background;
mod close_watch;
mod departure;
mod dial;
mod driver;
pub(crate) mod exit;
mod link;
mod machine;
mod pace;
mod read_pause;
mod runtime;
mod shared;
mod state;
pub(crate) mod sync;
mod unblock;
mod waiters;

pub use driver::Driver;
pub use runtime::{BoxFuture, Runtime, Socket, Stream};

pub(crate) use dial::Dialler;
#[cfg(any(feature = "tokio", feature = "smol", feature = "async-std", feature = "blocking"))]
pub(crate) use dial::configure;
pub(crate) use link::Transport;
pub(crate) use machine::{Connector, Machine, NotDone, Topic};
#[cfg(any(feature = "smol", feature = "async-std"))]
pub(crate) use pace::coarse_tick;
pub(crate) use runtime::BoxStream;
#[cfg(feature = "blocking")]
pub(crate) use shared::PROBE;
pub(crate) use shared::Shared;
pub(crate) use state::Effects;
pub(crate) use unblock::unblock;
pub(crate) use waiters::Ticket;
