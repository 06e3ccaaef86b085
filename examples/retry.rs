//! A worker that retries failed jobs through a dead-letter queue, parks them after three attempts,
//! passes a trace header on, and finishes what it has when it is told to stop. Its tests run on the
//! embedded broker.
//!
//! `cargo run --example retry`, and `cargo test --example retry`

mod support;

use std::pin::pin;
use std::time::Duration;

use amqp_sansio_adapters::method::QueueDeclare;
use amqp_sansio_adapters::{Channel, Content, Delivery, Options, Policy, Properties, Result};

const ATTEMPTS: u64 = 3;
const PAUSE: Duration = Duration::from_millis(200);
const TRACE: &str = "traceparent";

#[tokio::main]
async fn main() -> Result<()> {
    work(&support::broker_url(), tokio::signal::ctrl_c()).await
}

async fn work(url: &str, stop: impl Future) -> Result<()> {
    // Or a lost connection would fail the publish that it finds unconfirmed.
    let options = Options::new(url)?.recovery(Policy::new().republish(true));
    let connection = amqp_sansio_adapters::tokio::connect(options).await?;
    let channel = connection.open_channel().await?;

    let via =
        |from, to| QueueDeclare::new(from).dead_letter_exchange("").dead_letter_routing_key(to);
    channel.declare_queue("work.done").await?;
    channel.declare_queue("work.parked").await?;
    channel.declare_queue(via("work.retry", "work").message_ttl(PAUSE)).await?;
    channel.declare_queue(via("work", "work.retry")).await?;

    let (mut consumer, mut stop) = (channel.consume("work").await?, pin!(stop));
    while let Some(delivery) =
        tokio::select! { next = consumer.recv() => next?, _ = &mut stop => None }
    {
        handle(&channel, delivery).await?;
    }
    consumer.cancel().await?;
    while let Some(delivery) = consumer.recv().await? {
        handle(&channel, delivery).await?;
    }
    connection.close().await
}

/// The job is to double a number.
async fn handle(channel: &Channel, delivery: Delivery) -> Result<()> {
    match delivery.body_str().ok().and_then(|text| text.parse::<i32>().ok()) {
        Some(number) => {
            let traced = Properties::new().with_header(TRACE, delivery.header(TRACE));
            let result = Content::new((2 * i64::from(number)).to_string()).properties(traced);
            channel.publish("", "work.done", result).await?.await?;
        }
        None if failures(&delivery) < ATTEMPTS - 1 => {
            return delivery.reject().map(drop);
        }
        None => channel.publish("", "work.parked", &delivery).await?.await?,
    }
    delivery.ack().map(drop)
}

fn failures(delivery: &Delivery) -> u64 {
    delivery.deaths().find(|death| death.queue == "work").map_or(0, |death| death.count)
}

#[cfg(test)]
mod tests {
    use amqp_sansio_broker::Broker;

    use super::*;

    async fn until(is_done: impl Fn() -> bool) {
        let waiting = async {
            while !is_done() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(30), waiting).await.expect("it never happened");
    }

    async fn is_consuming(broker: &Broker) {
        until(|| broker.queue("work").is_some_and(|queue| queue.consumers == 1)).await
    }

    async fn fills(broker: &Broker, queue: &str) {
        until(|| broker.queue(queue).is_some_and(|queue| queue.ready > 0)).await
    }

    #[tokio::test]
    async fn a_result_carries_the_trace_and_a_bad_job_is_parked_after_three_attempts() {
        let broker = Broker::start().unwrap();
        let test = async {
            is_consuming(&broker).await;
            let traced = Properties::new().with_header(TRACE, "00-ab");
            for job in ["21", "no number"] {
                broker.seed("work", Content::new(job).properties(&traced)).unwrap();
            }
            fills(&broker, "work.parked").await;
        };
        work(&broker.url(), test).await.unwrap();

        let done = &broker.messages("work.done").unwrap()[0];
        assert_eq!((done.body(), done.header(TRACE)), (&b"42"[..], Some("00-ab".into())));
        let parked = &broker.messages("work.parked").unwrap()[0];
        let (parked, _) = Delivery::fake(Default::default(), parked).unwrap();
        assert_eq!(failures(&parked), ATTEMPTS - 1);
    }

    #[tokio::test]
    async fn a_connection_that_is_lost_before_a_confirm_loses_no_result() {
        let broker = Broker::start().unwrap();
        let test = async {
            is_consuming(&broker).await;
            broker.block("a test");
            broker.seed("work", "1").unwrap();
            until(|| broker.queue("work").is_some_and(|queue| queue.unsettled == 1)).await;
            broker.cut_connections();
            broker.unblock();
            fills(&broker, "work.done").await;
        };
        let (url, (stop, stopped)) = (broker.url(), tokio::sync::oneshot::channel());
        let (worked, _) = tokio::join!(work(&url, stopped), async {
            test.await;
            stop.send(())
        });
        worked.unwrap();
        assert_eq!(broker.messages("work.done").unwrap()[0].body(), b"2");
    }
}
