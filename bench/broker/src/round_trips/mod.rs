//! The round trips that common jobs take on RabbitMQ, beside lapin and amqprs.
//!
//! A job is timed through a relay at two delays. The difference in time over the difference in delay
//! is its count of round trips, with the broker's own work and any fixed pause left out.

mod amqprs;
mod lapin;
mod ours;

use std::time::{Duration, Instant};

use amqp_sansio_adapters::Topology;
use amqp_sansio_adapters::tokio::connect;
use futures_util::future::try_join_all;

use crate::distance::Relay;
use crate::median;

const NEAR: Duration = Duration::from_millis(40);
const EXCHANGE: &str = "amq.direct";

#[derive(Clone, Copy, PartialEq)]
enum Job {
    FirstConfirm,
    LazyConfirm,
    SetUp,
    Declare,
    Recover,
}

#[derive(Clone, Copy)]
enum Library {
    Ours,
    Lapin,
    Amqprs,
}

/// One run of a job.
struct Run<'a> {
    job: Job,
    queues: &'a [String],
    relay: Relay,
    round_trip: Duration,
}

impl Run<'_> {
    /// Cuts the link, and gives the time until the client has heard of every consumer again.
    async fn recovery(&mut self) -> Duration {
        let began = Instant::now();
        self.relay.cut(self.round_trip).await;
        self.relay.consumers.wait_for(|count| *count == self.queues.len()).await.unwrap();
        began.elapsed()
    }
}

pub async fn compare() {
    use Library::*;
    let url = std::env::var("AMQP_URL").expect("AMQP_URL must name a RabbitMQ");
    println!("| Job | Ours | lapin | amqprs |\n|---|--:|--:|--:|");
    for (name, job, count, libraries) in [
        (
            "Connect, open a confirmed channel, publish, get the confirm",
            Job::FirstConfirm,
            0,
            &[Ours, Lapin, Amqprs][..],
        ),
        ("The same from a lazy connect", Job::LazyConfirm, 0, &[Ours]),
        (
            "100 tasks on one channel: declare, bind, consume",
            Job::SetUp,
            100,
            &[Ours, Lapin, Amqprs],
        ),
        ("Declare 100 queues and their bindings", Job::Declare, 100, &[Ours, Lapin, Amqprs]),
        ("Recover 100 queues, bindings and consumers", Job::Recover, 100, &[Ours, Lapin]),
        ("The same for 10,000 of each", Job::Recover, 10_000, &[Ours]),
    ] {
        let queues = Vec::from_iter((0..count).map(|number| format!("bench-distance-{number}")));
        // They are there beforehand, as after a service's first start.
        let owner = connect(&*url).await.unwrap();
        owner.declare(&topology(&queues)).await.unwrap();
        print!("| {name} |");
        for library in libraries {
            let near = time(&url, *library, job, &queues, NEAR).await;
            // The other delay is long enough to drown the noise, and no longer.
            let other = match near.as_secs() {
                _ if count > 100 => 50 * NEAR,
                0 => 10 * NEAR,
                _ => NEAR / 4,
            };
            let far = time(&url, *library, job, &queues, other).await;
            let trips = far.abs_diff(near).div_duration_f64(other.abs_diff(NEAR));
            print!(" {trips:.0} ({} ms) |", near.as_millis());
        }
        println!("{}", " |".repeat(3 - libraries.len()));
        let channel = owner.open_channel().await.unwrap();
        for some in queues.chunks(500) {
            try_join_all(some.iter().map(|queue| channel.delete_queue(queue))).await.unwrap();
        }
    }
    println!();
}

fn topology(queues: &[String]) -> Topology {
    let bind = |queue| amqp_sansio::method::QueueBind::new(queue, EXCHANGE, queue);
    queues.iter().fold(Topology::new(), |topology, queue| topology.queue(queue).bind(bind(queue)))
}

/// The median of three runs.
async fn time(
    url: &str,
    library: Library,
    job: Job,
    queues: &[String],
    round_trip: Duration,
) -> Duration {
    let mut times = Vec::new();
    for _ in 0..3 {
        let first = if job == Job::Recover { Duration::ZERO } else { round_trip };
        let run = Run { job, queues, relay: Relay::to(url, first).await, round_trip };
        times.push(
            match library {
                Library::Ours => ours::run(run).await.unwrap(),
                Library::Lapin => lapin::run(run).await.unwrap(),
                Library::Amqprs => amqprs::run(run).await.unwrap(),
            }
            .as_secs_f64(),
        );
    }
    Duration::from_secs_f64(median(times))
}
