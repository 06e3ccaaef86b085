//! An application that checks every promise of recovery, under every cut and in random histories.
//!
//! `RECOVERY_SEEDS=100000` runs that many histories, and every kind of cut at every offset.

mod application;
mod cuts;
mod histories;
mod intent;
mod messages;

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};

fn seeds() -> Option<u64> {
    std::env::var("RECOVERY_SEEDS").ok().map(|seeds| seeds.parse().expect("a count of seeds"))
}

/// Names the case if it fails, so that it can be run again.
fn run_case<T>(case: impl Debug, run: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| panic!("that was in {case:?}"))
}
