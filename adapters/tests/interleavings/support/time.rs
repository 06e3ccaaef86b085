//! When time passes. It never does merely because all threads wait, unless a test asks for that.

use std::cell::Cell;
use std::time::Duration;

use amqp_sansio_adapters::model;

use super::choose;

/// Longer than a pause in reading and the background thread's grace. After two, a caller writes its
/// own output again.
const STEP: Duration = Duration::from_millis(5);

thread_local! {
    static IS_FROZEN: Cell<bool> = const { Cell::new(true) };
}

/// A step that happens to come late can hide a lost wake-up, so half of the schedules have none.
pub(super) fn begin() {
    IS_FROZEN.set(choose(2) == 0);
}

pub fn maybe_pass_time() {
    if !IS_FROZEN.get() && choose(4) == 0 {
        model::advance(STEP * (1 + choose(2) as u32));
    }
}

/// For what rightly waits for a timer.
pub fn pass_time_until(is_done: impl Fn() -> bool) {
    while !is_done() {
        model::advance(STEP);
        shuttle::thread::yield_now();
    }
}
