//! The locks, atomics and threads through which callers, the driver and the exit hand work over,
//! and the clocks that decide when. Under `--cfg shuttle` they are the concurrency checker's.

use std::sync::{PoisonError, TryLockError};
use std::time::Duration;

#[cfg(shuttle)]
pub(crate) use crate::model::sync::*;
#[cfg(not(shuttle))]
pub(crate) use system::*;

#[cfg(not(shuttle))]
mod system {
    #[cfg(feature = "blocking")]
    pub(crate) use std::sync::Condvar;
    pub(crate) use std::sync::{Mutex, MutexGuard, atomic};
    pub(crate) use std::{thread, thread_local};

    pub(crate) use shutdown_hooks::add_shutdown_hook;

    /// A plain `static`, which the checker makes anew for each schedule.
    macro_rules! global {
        ($item:item) => {
            $item
        };
    }
    pub(crate) use global;

    #[inline]
    pub(crate) fn now() -> std::time::Instant {
        std::time::Instant::now()
    }

    /// A cheap clock that counts in 2^-32 s.
    #[inline(always)]
    pub(crate) fn coarse_ticks() -> u64 {
        coarsetime::Instant::now_without_cache_update().as_ticks()
    }
}

/// No code of the caller's runs under these locks, so poison would tell of nothing to repair.
#[inline]
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn try_lock<T: ?Sized>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// For an exit, which may come while a thread that will never run again holds the lock: one that a
/// fork has left behind, or that a signal has interrupted.
pub(crate) fn lock_within<G>(try_lock: impl Fn() -> Option<G>, patience: Duration) -> Option<G> {
    let began = now();
    loop {
        match try_lock() {
            None if now() - began < patience => thread::sleep(Duration::from_millis(1)),
            guard => return guard,
        }
    }
}

/// The lock that a busy caller and the driver fight over. The standard one puts the loser to sleep
/// at once, and waking it then costs a publisher on another thread up to half of its rate.
#[cfg(all(feature = "parking_lot", not(shuttle)))]
pub(crate) mod contended {
    pub(crate) use parking_lot::{Mutex, MutexGuard};

    #[inline(always)]
    pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock()
    }

    pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
        mutex.try_lock()
    }
}

#[cfg(any(not(feature = "parking_lot"), shuttle))]
pub(crate) mod contended {
    pub(crate) use super::{Mutex, MutexGuard, lock, try_lock};
}
