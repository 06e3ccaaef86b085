//! Sends what dialled connections have accepted when the process exits.
//!
//! smol's and async-std's executors and the blocking adapter's threads simply stop when `main`
//! returns, and handles that other tasks hold are never dropped, so only an exit hook sees them all.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::driver::Run;
use super::lock;

struct Registry {
    last_key: u64,
    /// A forked child inherits the sockets, but they are not its to close.
    process: u32,
    engines: BTreeMap<u64, Weak<Mutex<dyn Run>>>,
}

static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { last_key: 0, process: 0, engines: BTreeMap::new() });

pub(super) fn register(engine: &Arc<Mutex<dyn Run>>) -> u64 {
    let mut registry = lock(&REGISTRY);
    if registry.last_key == 0 {
        registry.process = std::process::id();
        shutdown_hooks::add_shutdown_hook(rescue_all);
    }
    registry.last_key += 1;
    let key = registry.last_key;
    registry.engines.insert(key, Arc::downgrade(engine));
    key
}

pub(super) fn deregister(key: u64) {
    lock(&REGISTRY).engines.remove(&key);
}

extern "C" fn rescue_all() {
    let mut registry = lock(&REGISTRY);
    let is_ours = registry.process == std::process::id();
    let engines = std::mem::take(&mut registry.engines);
    drop(registry);
    for engine in engines.values().filter(|_| is_ours).filter_map(Weak::upgrade) {
        // The thread that is exiting may itself be inside the driver, so do not wait for ever.
        let attempt = |_| {
            engine.try_lock().inspect_err(|_| std::thread::sleep(Duration::from_millis(1))).ok()
        };
        if let Some(mut engine) = (0..1000).find_map(attempt) {
            // A runtime's waker may need thread-local state that is gone by now.
            let _ = catch_unwind(AssertUnwindSafe(|| engine.rescue()));
        }
    }
}
