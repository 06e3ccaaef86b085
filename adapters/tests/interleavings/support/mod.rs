mod application;
mod broker;
mod executor;
mod explore;
mod time;
mod watched;

use std::time::Duration;

use amqp_sansio_adapters::{Options, Policy};
pub use application::{exit, run_as_application};
pub use broker::Broker;
pub use executor::{Executor, Task, block_on};
pub use explore::{Sockets, explore};
use shuttle::rand::{Rng, thread_rng};
pub use time::{maybe_pass_time, pass_time_until};
pub use watched::Watched;

/// No heartbeat or timeout comes to the rescue.
pub fn options() -> Options {
    const NEVER: Duration = Duration::from_secs(12 * 60 * 60);
    Options::new("amqp://127.0.0.1")
        .unwrap()
        .recovery(Policy::off())
        .heartbeat(Duration::ZERO)
        .connect_timeout(NEVER)
        .call_timeout(NEVER)
        .close_timeout(NEVER)
}

/// Its backoff is too short to have a random part, which no seed would repeat.
pub fn recovery() -> Policy {
    Policy::new().initial_backoff(Duration::from_nanos(100))
}

/// A number below `bound` that belongs to the schedule.
pub fn choose(bound: usize) -> usize {
    thread_rng().gen_range(0..bound)
}

/// A body that tells its place in a series, and in which misplaced bytes show.
pub fn body(number: usize, size: usize) -> Vec<u8> {
    (0..size).map(|index| (number + index % 251) as u8).collect()
}
