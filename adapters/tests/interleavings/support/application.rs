//! Checks where the application's code is run.

use std::cell::Cell;

use amqp_sansio_adapters::model::{self, Exited};

shuttle::thread_local! {
    static IS_EXITING: Cell<bool> = Cell::new(false);
}

/// To be called by a waker, a clock or anything else that the application supplies.
#[track_caller]
pub fn run_as_application() {
    assert!(!model::is_under_lock(), "the application's code runs under the lock");
    assert!(!IS_EXITING.with(Cell::get), "the exit hook runs the application's code");
}

/// Runs the exit hook on this thread.
pub fn exit() -> Exited {
    IS_EXITING.with(|is_exiting| is_exiting.set(true));
    let exited = model::exit();
    IS_EXITING.with(|is_exiting| is_exiting.set(false));
    exited
}
