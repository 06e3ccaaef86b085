//! The prefetch that tunes itself beside a fixed 256, on RabbitMQ. Each run starts a new consumer on
//! a full queue that another connection has declared, so its time includes the widening.

use std::time::{Duration, Instant};

use amqp_sansio_adapters::method::QueueDeclare;
use amqp_sansio_adapters::tokio::connect;
use amqp_sansio_adapters::{Channel, Options, Result};

use crate::distance::Relay;
use crate::median;

const QUEUE: &str = "bench-prefetch";
const ROUNDS: usize = 5;

pub async fn compare() {
    let near = std::env::var("AMQP_URL").expect("AMQP_URL must name a RabbitMQ");
    let relay = Relay::to(&near, Duration::from_millis(40)).await;
    let far = relay.url.clone();
    let owner = connect(&*near).await.unwrap().open_channel().await.unwrap();
    let classic = QueueDeclare::new(QUEUE);
    let quorum = classic.clone().quorum();
    let single = quorum.clone().single_active_consumer();

    println!(
        "| Queue | Link | Messages | Fixed, thousand a second | Tuned |\n|---|---|--:|--:|--:|"
    );
    for (name, declare) in
        [("Classic", classic), ("Quorum", quorum), ("Quorum, single active", single)]
    {
        for (link, url, count) in
            [("Loopback", &near, 50_000), ("40 ms", &far, 2_000), ("40 ms", &far, 20_000)]
        {
            let tuned = Options::new(url).unwrap();
            let mut rates = [Vec::new(), Vec::new()];
            for _ in 0..ROUNDS {
                for (options, rates) in
                    [tuned.clone().prefetch(256), tuned.clone()].into_iter().zip(&mut rates)
                {
                    rates.push(run(&owner, &declare, options, count).await.unwrap());
                }
            }
            let [fixed, tuned] = rates.map(median);
            println!("| {name} | {link} | {count} | {:.1} | {:.2}x |", fixed / 1e3, tuned / fixed);
        }
    }
    owner.delete_queue(QUEUE).await.unwrap();
    println!();
}

/// Gives the messages a second.
async fn run(
    owner: &Channel,
    declare: &QueueDeclare<'_>,
    options: Options,
    count: usize,
) -> Result<f64> {
    owner.delete_queue(QUEUE).await?;
    owner.declare_queue(declare.clone()).await?;
    let body = |number: usize| format!("{number:100}");
    for number in 0..count {
        owner.publish("", QUEUE, body(number)).await?;
    }
    owner.wait_for_confirms().await?;

    let connection = connect(options).await?;
    let (channel, began) = (connection.open_channel().await?, Instant::now());
    let mut consumer = channel.consume(QUEUE).await?;
    for number in 0..count {
        let delivery = consumer.recv().await?.unwrap();
        assert!(delivery.body() == body(number).as_bytes() && !delivery.redelivered());
        delivery.ack()?;
    }
    let rate = count as f64 / began.elapsed().as_secs_f64();
    connection.close().await.map(|()| rate)
}
