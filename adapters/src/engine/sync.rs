//! The locks, atomics and threads through which callers, the driver and the exit hand work over.

#[cfg(feature = "blocking")]
pub(crate) use std::sync::Condvar;
pub(crate) use std::sync::{Mutex, MutexGuard, atomic};
use std::sync::{PoisonError, TryLockError};
pub(crate) use std::thread;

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

/// The lock that a busy caller and the driver fight over. The standard one puts the loser to sleep
/// at once, and waking it then costs a publisher on another thread up to half of its rate.
#[cfg(feature = "parking_lot")]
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

#[cfg(not(feature = "parking_lot"))]
pub(crate) mod contended {
    pub(crate) use super::{Mutex, MutexGuard, lock, try_lock};
}
