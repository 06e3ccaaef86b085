//! The session against the pure broker, on a virtual clock.
//!
//! `SESSION_TRACE=1` shows the calls and events of a simulation.

mod careless;
mod support;

mod defaults;
mod distance;
mod dropping;
mod prefetch;
mod simulation;

use std::sync::LazyLock;

fn trace(line: std::fmt::Arguments<'_>) {
    static IS_ON: LazyLock<bool> = LazyLock::new(|| std::env::var_os("SESSION_TRACE").is_some());
    if *IS_ON {
        println!("{line}");
    }
}
