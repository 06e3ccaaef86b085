//! A clock that stands still until it is advanced.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

struct Clock {
    origin: Instant,
    elapsed: Duration,
    last_key: u64,
    timers: BTreeMap<(Instant, u64), Waker>,
}

thread_local! {
    /// The wakers that a failed schedule leaves must not be dropped outside it.
    static CLOCK: RefCell<ManuallyDrop<Clock>> = RefCell::new(stopped());
}

fn stopped() -> ManuallyDrop<Clock> {
    let (origin, timers) = (Instant::now(), BTreeMap::new());
    ManuallyDrop::new(Clock { origin, elapsed: Duration::ZERO, last_key: 0, timers })
}

pub(super) fn reset() {
    CLOCK.set(stopped());
}

/// The time by this clock.
pub fn now() -> Instant {
    CLOCK.with_borrow(|clock| clock.origin + clock.elapsed)
}

pub(crate) fn coarse_ticks() -> u64 {
    CLOCK.with_borrow(|clock| coarsetime::Duration::from(clock.elapsed).as_ticks())
}

/// Moves the clock forward, and wakes every timer that is due and has not been dropped.
pub fn advance(by: Duration) {
    CLOCK.with_borrow_mut(|clock| clock.elapsed += by);
    let until = (now(), u64::MAX);
    let due = CLOCK.with_borrow(|clock| {
        Vec::from_iter(clock.timers.range(..=until).map(|(_, waker)| waker.clone()))
    });
    due.into_iter().for_each(Waker::wake);
}

/// A deadline by this clock.
pub struct Timer((Instant, u64));

impl Timer {
    /// It wakes nobody until it is polled.
    pub fn new(deadline: Instant) -> Self {
        CLOCK.with_borrow_mut(|clock| {
            clock.last_key += 1;
            Self((deadline, clock.last_key))
        })
    }

    /// Is ready once the deadline has come.
    pub fn poll(&self, waker: &Waker) -> Poll<()> {
        if now() >= self.0.0 {
            return Poll::Ready(());
        }
        CLOCK.with_borrow_mut(|clock| clock.timers.insert(self.0, waker.clone()));
        Poll::Pending
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        CLOCK.with_borrow_mut(|clock| clock.timers.remove(&self.0));
    }
}
