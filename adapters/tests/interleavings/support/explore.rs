//! Runs a scenario in many schedules.

use amqp_sansio_adapters::model;
use shuttle::scheduler::{PctScheduler, RandomScheduler, Schedule, Scheduler, Task, TaskId};
use shuttle::{Config, FailurePersistence, MaxSteps, Runner};

use super::{Broker, choose, pass_time_until, time};

/// How much the sockets take before a write would block.
#[derive(Clone, Copy)]
pub enum Sockets {
    Wide,
    Narrow,
    Either,
}

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

/// When `scenario` has dropped its handles, every socket must close and every thread end.
pub fn explore(sockets: Sockets, scenario: fn(&Broker)) {
    let run = move || {
        model::begin(match sockets {
            Sockets::Wide => false,
            Sockets::Narrow => true,
            Sockets::Either => choose(2) == 0,
        });
        time::begin();
        let broker = Broker::start();
        scenario(&broker);
        pass_time_until(|| model::open_sockets() == 0);
        broker.stop();
    };
    let (seed, share) = (setting("SEED", 1) as u64, setting("SCHEDULES", 3000).div_ceil(10));
    let random = |shares| RandomScheduler::new_from_seed(seed + shares as u64, shares * share);
    let pct = |depth| PctScheduler::new_from_seed(seed + depth as u64, depth, 2 * share);
    Runner::new(random(1), config()).run(run);
    Runner::new(Strict::new(random(2), 1), config()).run(run);
    Runner::new(Strict::new(random(3), 12), config()).run(run);
    Runner::new(Strict::new(pct(4), 1), config()).run(run);
    Runner::new(Strict::new(pct(24), 1), config()).run(run);
}

fn config() -> Config {
    let mut config = Config::new();
    config.stack_size = 512 << 10;
    config.max_steps = MaxSteps::FailAfter(200_000);
    // The seeds are fixed, so running the test again is the replay.
    config.failure_persistence = FailurePersistence::None;
    config.silence_warnings = true;
    config.ungraceful_shutdown_config.immediately_return_on_panic = true;
    config
}

/// Never wakes a parked thread without cause, which would hide a lost `unpark`.
struct Strict<S> {
    inner: S,
    /// The mean number of steps for which a thread keeps running. Many races need one thread to
    /// stand still while another does a whole job.
    burst: u64,
}

impl<S> Strict<S> {
    fn new(inner: S, burst: u64) -> Self {
        Self { inner, burst }
    }
}

impl<S: Scheduler> Scheduler for Strict<S> {
    fn new_execution(&mut self) -> Option<Schedule> {
        self.inner.new_execution()
    }

    fn next_task(
        &mut self,
        tasks: &[&Task],
        current: Option<TaskId>,
        is_yielding: bool,
    ) -> Option<TaskId> {
        let tasks = Vec::from_iter(tasks.iter().copied().filter(|task| task.runnable()));
        let can_go_on = !is_yielding && tasks.iter().any(|task| Some(task.id()) == current);
        if can_go_on && !self.inner.next_u64().is_multiple_of(self.burst) {
            return current;
        }
        self.inner.next_task(&tasks, current, is_yielding)
    }

    fn next_u64(&mut self) -> u64 {
        self.inner.next_u64()
    }
}
