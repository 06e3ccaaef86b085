//! The operating system as the concurrency checker sees it, for `tests/interleavings`.
//!
//! shuttle runs all threads on one of the system's, so nothing here may really block. Time passes
//! only when a test says so, and so no timeout hides a lost wake-up.

mod clock;
pub(crate) mod mio;
mod network;
mod socket;
pub(crate) mod sync;

use std::cell::Cell;
use std::sync::Arc;

pub use clock::{Timer, advance, now};
pub use network::{dial, open_sockets, pair, poll_accept};
pub use socket::Socket;

use crate::engine::{background, exit};

/// Begins a schedule. Sockets that are `narrow` take only a few kilobytes before they are full.
pub fn begin(narrow: bool) {
    clock::reset();
    network::reset(narrow);
}

/// Lets the checker run another thread.
pub fn preempt() {
    shuttle::thread::sleep(std::time::Duration::ZERO);
}

/// Whether this thread holds a connection's lock.
pub fn is_under_lock() -> bool {
    background::IS_UNDER_LOCK.with(Cell::get)
}

/// Does to the connections what the exit hook does.
pub fn exit() -> Exited {
    Exited(exit::close_all())
}

/// The moment at which the process would be gone.
#[must_use = "the threads that the exit has left waiting would count as a deadlock"]
pub struct Exited(Vec<Arc<dyn exit::Closable>>);

impl Exited {
    /// Lets the threads that the exit has left waiting come to their end.
    pub fn resume(self) {
        self.0.iter().for_each(|connection| connection.resume());
        // A driver that stood aside has left no waker.
        network::disturb_all();
    }
}
