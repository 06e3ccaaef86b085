//! The driver's pause after a large read, which lets the task that the read has woken go first.
//!
//! If the driver read on beside that task, a multi-threaded runtime would put the two on different
//! cores, and every message would pass through both their caches. The task's acks wait too, as they
//! would on one thread. The benchmark's consuming rows defend this; `docs/performance.md` has the
//! figures, and `tests/handles/read_pause.rs` the bounds.

use std::time::Duration;

use amqp_sansio::Instant;

/// A read of more than this is worth a pause.
pub(super) const LARGE_READ: usize = 32 << 10;
/// The pause ends sooner if anybody waits for anything.
const LONGEST: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct ReadPause {
    until: Option<Instant>,
    /// How many bytes of output are acks that may wait for the end of the pause.
    held: usize,
}

impl ReadPause {
    pub(super) fn begin(&mut self, now: Instant) {
        self.until = Some(now + LONGEST);
    }

    /// Tells whether there was a pause.
    pub(super) fn end(&mut self) -> bool {
        self.until.take().is_some()
    }

    /// When the pause ends, if it has not by `now`.
    pub(super) fn until(&mut self, now: Instant) -> Option<Instant> {
        self.until.take_if(|until| *until <= now);
        self.until
    }

    /// An ack has grown the output from `before` to `after` bytes.
    #[inline]
    pub(super) fn on_ack(&mut self, before: usize, after: usize) {
        if self.until.is_some() && before == self.held {
            self.held = after;
        }
    }

    pub(super) fn on_output_taken(&mut self) {
        self.held = 0;
    }

    /// Whether all the `buffered` bytes of output may wait.
    #[inline]
    pub(super) fn holds(&self, buffered: usize) -> bool {
        buffered == self.held
    }
}
