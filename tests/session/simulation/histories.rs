//! Seeded histories.

use super::{Dice, run_case, variable};
use crate::careless::History;

const USUAL_SEEDS: u64 = 2000;
const STEPS: usize = 400;

#[test]
fn random_histories_break_no_promise() {
    let seeds = match variable("SESSION_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..variable("SESSION_SEEDS").unwrap_or(USUAL_SEEDS),
    };
    for seed in seeds {
        run_case(("seed", seed), || {
            let mut history = History::new(Dice::new(seed));
            (0..STEPS).for_each(|_| history.step());
            history.app.finish();
        });
    }
}
