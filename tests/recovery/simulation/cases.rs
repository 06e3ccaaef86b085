//! Runs the cases of a simulation, be it recovery's or the session's.

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Direction, Loss};

pub fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect("a number"))
}

/// Names the case if it fails, so that it can be run again.
pub fn run_case<T>(case: impl Debug, run: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| panic!("that was in {case:?}"))
}

/// Cuts `history` at every byte. Unless `is_exhaustive`, the kinds of cut take turns from byte to
/// byte, so that each meets every frame.
pub fn cut_everywhere(
    direction: Direction,
    is_exhaustive: bool,
    history: impl Fn(bool, Direction, Loss, Option<usize>) -> [usize; 2],
) {
    let kinds = Loss::ALL.map(|loss| [(false, loss), (true, loss)]).concat();
    let stride = if is_exhaustive { 1 } else { kinds.len() };
    let mut cuts = [0, 0];
    for (turn, (republishes, loss)) in kinds.into_iter().enumerate() {
        let [first, total] = history(republishes, direction, loss, None);
        for offset in (turn % stride..total).step_by(stride) {
            let case = (republishes, direction, loss, offset);
            run_case(case, || history(republishes, direction, loss, Some(offset)));
            cuts[usize::from(offset >= first)] += 1;
        }
    }
    println!("{direction:?}: {} cuts before the history's own loss, {} after", cuts[0], cuts[1]);
}
