//! Keeps a caller whose calls are all ready at once from starving its connection.
//!
//! Such a caller never returns to its executor, where the driver may be queued behind it. So time is
//! cut into slices, and the first call of each looks at the driver. If that is overdue, or the caller
//! has been away for long, the slice's first few calls write their own output and the driver is woken.
//! If the driver has still not run by the next slice, the next async call yields. A fast caller
//! meets none of this, and keeps its batches.

use std::task::{Context, Poll};
use std::time::Duration;

use amqp_sansio::Instant;

use super::sync::atomic::Ordering::Relaxed;
use super::sync::atomic::{AtomicBool, AtomicU64};
use super::{Machine, Shared};

const SLICE: Duration = Duration::from_millis(2);
/// A slice that begins this long after the last one ended follows a pause, or long work.
const GAP: Duration = Duration::from_millis(8);
/// Enough for a handler's few publishes and its ack. More would break up a fast caller's batches.
pub(super) const DIRECT_WRITES: u8 = 8;

/// A number that changes every few milliseconds. It costs a seventh of what a precise clock does.
#[inline(always)]
pub(crate) fn coarse_tick() -> u64 {
    // The clock counts in units of 2^-32 s.
    super::sync::coarse_ticks() >> 23
}

/// An [`Instant`] that threads share.
pub(super) struct AtomicInstant(AtomicU64);

impl AtomicInstant {
    pub(super) fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    fn nanos(instant: Instant) -> u64 {
        (instant - Instant::ZERO).as_nanos() as u64
    }

    pub(super) fn get(&self) -> Instant {
        Duration::from_nanos(self.0.load(Relaxed)).into()
    }

    fn set(&self, instant: Instant) {
        self.0.store(Self::nanos(instant), Relaxed);
    }

    pub(super) fn advance_to(&self, instant: Instant) {
        self.0.fetch_max(Self::nanos(instant), Relaxed);
    }
}

/// These only decide who goes first, so a race between them costs at most a slice.
pub(super) struct Pace {
    /// The coarse clock at the last call.
    tick: AtomicU64,
    slice_end: AtomicInstant,
    /// From when on the driver, which has been woken and has not run, counts as starved.
    starved_at: AtomicInstant,
    must_yield: AtomicBool,
    /// The driver has a thread to itself, so no caller can be in its way.
    is_preemptive: AtomicBool,
}

impl Pace {
    pub(super) fn new() -> Self {
        let pace = Self {
            tick: AtomicU64::new(0),
            slice_end: AtomicInstant::new(),
            starved_at: AtomicInstant::new(),
            must_yield: AtomicBool::new(false),
            is_preemptive: AtomicBool::new(false),
        };
        pace.slice_end.set(Instant::ZERO + SLICE);
        pace.on_driver_run();
        pace
    }

    pub(super) fn is_preemptive(&self) -> bool {
        self.is_preemptive.load(Relaxed)
    }

    pub(super) fn on_driver_woken(&self, now: Instant) {
        self.starved_at.set(now + SLICE);
    }

    pub(super) fn on_driver_run(&self) {
        self.starved_at.set(Instant::ZERO + Duration::MAX);
        self.must_yield.store(false, Relaxed);
    }
}

impl<M: Machine> Shared<M> {
    /// Notes that the driver runs on threads that the operating system schedules, with streams that
    /// any thread may write to.
    #[cfg(feature = "blocking")]
    pub(crate) fn set_preemptive(&self) {
        self.pace.is_preemptive.store(true, Relaxed);
    }

    /// Lets the next `count` commands be written by their callers.
    #[cfg(feature = "blocking")]
    pub(crate) fn allow_direct_writes(&self, count: u8) {
        self.with_state(|state| state.direct_writes = state.direct_writes.max(count));
    }

    /// Is pending once if an async call should let the driver run before it does anything.
    #[inline(always)]
    pub(crate) fn poll_pace(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.keep_pace(false);
        if self.pace.must_yield.load(Relaxed) && self.pace.must_yield.swap(false, Relaxed) {
            self.runtime.yield_now(cx);
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    /// Begins a slice if one is due. A call that `cannot_yield` leaves that to the next that can.
    #[inline(always)]
    pub(super) fn keep_pace(&self, cannot_yield: bool) {
        let tick = coarse_tick();
        if tick != self.pace.tick.load(Relaxed) {
            self.pace.tick.store(tick, Relaxed);
            self.begin_slice(cannot_yield);
        }
    }

    /// The runtime's clock has the last word, so that nothing here disturbs a paused one.
    #[cold]
    fn begin_slice(&self, cannot_yield: bool) {
        let (pace, now) = (&self.pace, self.now());
        let last_end = pace.slice_end.get();
        if now < last_end {
            return;
        }
        pace.slice_end.set(now + SLICE);
        self.with_state(|state| {
            let is_overdue = state.driver.deadline.is_some_and(|at| at + SLICE <= now);
            let is_starved = is_overdue || pace.starved_at.get() <= now;
            if state.driver.has_stopped || !(is_starved || last_end + GAP <= now) {
                return;
            }
            state.direct_writes = DIRECT_WRITES;
            if !pace.is_preemptive() {
                pace.must_yield.store(is_starved || cannot_yield, Relaxed);
                state.effects.notify_driver();
            }
        });
    }
}
