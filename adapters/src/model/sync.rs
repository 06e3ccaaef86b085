//! What `engine::sync` gives the engine under the checker.

use std::sync::{Arc, LockResult, PoisonError};
use std::task::Wake;
use std::time::Duration;

pub(crate) use shuttle::sync::{Mutex, MutexGuard, atomic};
pub(crate) use shuttle::thread_local;

use super::Timer;
pub(crate) use super::clock::{coarse_ticks, now};

pub(crate) mod thread {
    pub(crate) use shuttle::thread::{Builder, Thread, current, park};

    /// Takes no time, so a loop that only its deadline would end exceeds the step bound.
    pub(crate) fn sleep(_: std::time::Duration) {
        shuttle::thread::yield_now();
    }
}

macro_rules! global {
    (static $name:ident: $type:ty = $value:expr;) => {
        shuttle::lazy_static! { static ref $name: $type = $value; }
    };
}
pub(crate) use global;

/// The real exit comes outside any schedule. Tests call [`exit`](super::exit) instead.
pub(crate) fn add_shutdown_hook(_: extern "C" fn()) {}

/// shuttle's own never times out.
pub(crate) struct Condvar(Arc<Waiting>);

struct Waiting(shuttle::sync::Condvar);

impl Wake for Waiting {
    fn wake(self: Arc<Self>) {
        self.0.notify_all();
    }
}

pub(crate) struct WaitTimeoutResult(bool);

impl WaitTimeoutResult {
    pub(crate) fn timed_out(&self) -> bool {
        self.0
    }
}

impl Condvar {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Waiting(shuttle::sync::Condvar::new())))
    }

    pub(crate) fn notify_one(&self) {
        self.0.0.notify_one();
    }

    pub(crate) fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> LockResult<MutexGuard<'a, T>> {
        self.0.0.wait(guard)
    }

    pub(crate) fn wait_timeout<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        timeout: Duration,
    ) -> LockResult<(MutexGuard<'a, T>, WaitTimeoutResult)> {
        let (timer, waker) = (Timer::new(now() + timeout), self.0.clone().into());
        let _ = timer.poll(&waker);
        let guard = self.wait(guard).unwrap_or_else(PoisonError::into_inner);
        Ok((guard, WaitTimeoutResult(timer.poll(&waker).is_ready())))
    }
}
