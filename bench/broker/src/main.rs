//! The test broker beside RabbitMQ, its start, what idle connections cost, and the proxy. Linux only.
//!
//! `scripts/with-rabbitmq cargo run --manifest-path bench/Cargo.toml --release -p bench-broker`
//!
//! The arguments pick from `start`, `idle` and `rates`. `queue` is the first row of `rates`. `prefetch`
//! and `distance` run only when they are named. Those four need AMQP_URL.

mod distance;
mod idle;
mod prefetch;
#[path = "../../../broker/tests/binary/program.rs"]
#[allow(dead_code, reason = "shared with the binary's tests")]
mod program;
mod rates;
#[path = "../../../tests/proxy/raw.rs"]
#[allow(dead_code, reason = "shared with the proxy's tests")]
mod raw;
mod round_trips;

use std::time::Instant;

use amqp_sansio_broker::Broker;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let mut parts = Vec::from_iter(std::env::args().skip(1));
    if parts.is_empty() {
        parts = ["start", "idle", "rates"].map(String::from).into();
    }
    for part in parts {
        match &*part {
            "start" => start().await,
            "idle" => idle::compare(),
            "rates" => rates::compare(false).await,
            "prefetch" => prefetch::compare().await,
            "distance" => round_trips::compare().await,
            "queue" => rates::compare(true).await,
            "serve-broker" => idle::serve_broker().await,
            "serve-adapter" => idle::serve_adapter().await,
            other => {
                panic!("{other} is not one of start, idle, rates, queue, prefetch and distance")
            }
        }
    }
}

async fn start() {
    let mut times = Vec::new();
    for _ in 0..101 {
        let began = Instant::now();
        let broker = Broker::start().unwrap();
        let connection = amqp_sansio_adapters::tokio::connect(broker.url()).await.unwrap();
        times.push(began.elapsed().as_secs_f64() * 1e3);
        connection.close().await.unwrap();
    }
    let (first, middle) = (times[0], median(times));
    println!("Start to first open connection (target: under 10 ms)");
    println!("  {middle:.2} ms, the median of 101; {first:.2} ms the first time\n");
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
