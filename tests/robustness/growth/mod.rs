//! Ten times the work may cost ten times the memory and the time, and not a hundred.
//!
//! For the times: `cargo test --release --test robustness -- --ignored --nocapture growth::`

mod in_the_broker;
mod in_the_core;
mod in_the_handles;

use std::time::Duration;

use crate::support::*;

/// A name, a usual size, and the work at any size.
type Workload = (&'static str, usize, fn(usize));

const LAYERS: [(&str, &[Workload]); 3] = [
    ("core", in_the_core::WORKLOADS),
    ("handles", in_the_handles::WORKLOADS),
    ("recovery and broker", in_the_broker::WORKLOADS),
];

/// How much more is held at the peak, and allocated in all, for ten times the size.
fn memory_ratios(size: usize, work: fn(usize)) -> [f64; 2] {
    // The first run sets up what a thread keeps.
    let [_, usual, large] = [1, size, 10 * size].map(|size| measure(|| work(size)));
    [(usual.bytes_max, large.bytes_max), (usual.bytes_total, large.bytes_total)]
        .map(|(usual, large)| large as f64 / usual as f64)
}

#[test]
fn memory_grows_no_faster_than_the_work() {
    for (layer, workloads) in LAYERS {
        for &(name, size, work) in workloads {
            bounded(move || {
                let ratios = memory_ratios(size / 10, work);
                // A buffer that doubles may be full at one size and half empty at the other.
                assert!(ratios.iter().all(|ratio| *ratio < 20.0), "{layer}, {name}: {ratios:?}");
            });
        }
    }
}

/// The time that this thread has had a processor, which other load hardly changes.
fn processor_time() -> Duration {
    // The kernel brings the figure up to date when it schedules.
    std::thread::yield_now();
    let figures = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
    Duration::from_nanos(figures.split(' ').next().unwrap().parse().unwrap())
}

fn best_time(size: usize, work: fn(usize)) -> Duration {
    let once = |_| {
        let start = processor_time();
        work(size);
        processor_time() - start
    };
    (0..5).map(once).min().unwrap()
}

#[test]
#[ignore = "it only prints, and means something only in a release build"]
fn print_the_cost_of_ten_times_the_work() {
    println!("| Layer | Work | Size | Time | At 10x | Time ratio | Peak memory ratio |");
    for (layer, workloads) in LAYERS {
        for &(name, size, work) in workloads {
            let [peak, _] = memory_ratios(size, work);
            let [usual, large] = [size, 10 * size].map(|size| best_time(size, work));
            let ratio = large.div_duration_f64(usual);
            println!(
                "| {layer} | {name} | {size} | {usual:.1?} | {large:.1?} | {ratio:.1} | {peak:.1} |"
            );
        }
    }
}
