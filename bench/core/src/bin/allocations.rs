//! Counts the core's allocations once its buffers are warm, and fails if there are any. It is a
//! program of its own because a counting allocator would slow the peer in the timings.

use std::process::ExitCode;

use bench_core::ours::Pair;
use bench_core::{Flow, Shape};

const ROUNDS: usize = 200;

fn main() -> ExitCode {
    let mut total = 0;
    for shape in Shape::all() {
        let (mut pair, mut wire, count) = (Pair::new(&shape), Vec::new(), shape.batch());
        let mut round = || {
            for flow in Flow::BOTH {
                pair.encode(flow, &shape.body, count);
                pair.transmit(flow, &mut wire);
                pair.decode(flow, &wire);
                pair.settle(flow, &mut wire);
            }
        };
        (0..ROUNDS).for_each(|_| round());
        let allocations =
            allocation_counter::measure(|| (0..ROUNDS).for_each(|_| round())).count_total;
        println!("{}: {allocations} allocations for {} messages", shape.name, 2 * ROUNDS * count);
        total += allocations;
    }
    if total == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
