//! An application that checks every promise of recovery, under every cut and in random histories.
//!
//! `RECOVERY_SEEDS=100000` runs that many histories, and every kind of cut at every offset.

mod application;
mod cases;
mod cuts;
mod histories;
mod intent;
mod messages;

use self::cases::{cut_everywhere, run_case, variable};
use crate::support::{Direction, Loss};

fn seeds() -> Option<u64> {
    variable("RECOVERY_SEEDS")
}
