//! Sends what dialled connections have accepted when the process exits.
//!
//! smol's and async-std's executors and the blocking adapter's threads simply stop when `main`
//! returns, and handles that other tasks hold are never dropped, so only an exit hook sees them all.
//! Thread-local state is gone by then, so the hook runs no waker, logger or runtime. It is quiet
//! unless it fails.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::sync::{self, Mutex, lock, lock_within, thread, try_lock};
use super::{Machine, Shared, background};

/// The sleep between rounds in which nothing moved.
pub(super) const PAUSE: Duration = Duration::from_millis(1);
/// How long a connection may stay locked before it is given up.
pub(super) const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// How one round of closing a connection went.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    Done,
    Moved,
    Idle,
    Locked,
}

pub(crate) trait Closable: Send + Sync {
    fn step(&self) -> Progress;
    fn print_warnings(&self);

    /// Gives the connection back to its driver, since the checker needs every thread to end.
    #[cfg(shuttle)]
    fn resume(&self);
}

impl<M: Machine> Closable for Shared<M> {
    fn step(&self) -> Progress {
        self.step(false)
    }

    fn print_warnings(&self) {
        self.print_warnings();
    }

    #[cfg(shuttle)]
    fn resume(&self) {
        self.with_state(|state| state.departure = None);
    }
}

struct Registry {
    last_key: u64,
    /// Each with the process that dialled it. A forked child inherits the others' sockets, but they
    /// are not its to close.
    connections: BTreeMap<u64, (u32, Weak<dyn Closable>)>,
}

sync::global! {
    static REGISTRY: Mutex<Registry> =
        Mutex::new(Registry { last_key: 0, connections: BTreeMap::new() });
}

/// A connection's place among those that are closed at exit, until it is dropped.
pub(super) struct Registration(u64);

pub(super) fn register<M: Machine>(shared: &Arc<Shared<M>>) -> Registration {
    let entry = (std::process::id(), Arc::downgrade(shared) as _);
    let mut registry = lock(&REGISTRY);
    if registry.last_key == 0 {
        sync::add_shutdown_hook(at_exit);
    }
    registry.last_key += 1;
    let key = registry.last_key;
    registry.connections.insert(key, entry);
    Registration(key)
}

impl Drop for Registration {
    fn drop(&mut self) {
        lock(&REGISTRY).connections.remove(&self.0);
    }
}

extern "C" fn at_exit() {
    let all = close_all();
    all.iter().for_each(|closed| closed.print_warnings());
    // They are leaked, since the last reference's drop would take the runtime's socket with it.
    std::mem::forget(all);
    background::wait_for_log();
}

/// Closes the connections side by side, so that they share one close timeout.
pub(crate) fn close_all() -> Vec<Arc<dyn Closable>> {
    let process = std::process::id();
    let Some(registry) = lock_within(|| try_lock(&REGISTRY), LOCK_TIMEOUT) else {
        return Vec::new();
    };
    let own = registry.connections.values().filter(|(owner, _)| *owner == process);
    let all = own.filter_map(|(_, connection)| connection.upgrade()).collect::<Vec<_>>();
    drop(registry);

    let mut closing = Vec::from_iter(all.iter().map(|connection| (connection, sync::now())));
    while !closing.is_empty() {
        let mut has_moved = false;
        closing.retain_mut(|(connection, last_seen)| match connection.step() {
            Progress::Done => false,
            Progress::Locked => sync::now() - *last_seen < LOCK_TIMEOUT,
            progress => {
                has_moved |= progress == Progress::Moved;
                *last_seen = sync::now();
                true
            }
        });
        if !has_moved && !closing.is_empty() {
            thread::sleep(PAUSE);
        }
    }
    all
}
