//! The careless application under every cut, in random histories, and in one long history.
//!
//! `SESSION_SEEDS=100000` runs that many histories, and every kind of cut at every offset.
//! `SESSION_SEED=7` runs that one history.

#[path = "../../recovery/simulation/cases.rs"]
mod cases;
mod cuts;
mod histories;
mod memory;
mod steps;

pub use self::cases::run_case;
use self::cases::{cut_everywhere, variable};
use crate::careless::{Choices, Direction, Loss};

/// A linear congruence, so that a seed means the same history with any version of any crate.
struct Dice(u64);

impl Dice {
    /// Spreads the seed, since the first throws of small ones are alike.
    fn new(seed: u64) -> Self {
        Self(seed.wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29))
    }
}

impl Choices for Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % bound
    }
}
