//! The scenarios, and their helpers. `super` is the adapter that they are being compiled for.

use std::time::{Duration, Instant};

use amqp_sansio_adapters::method::*;
use amqp_sansio_adapters::{
    ConnectionEvent, ConsumerEnd, Content, Delivery, Error, ExchangeKind, Options, Policy,
    Properties, Queue, Settled, Side,
};

use self::recovery::*;
use super::*;
use crate::relay::{Admission, Flow, Relay};
use crate::target::{PATIENCE, Target, unique};

pub mod connections;
pub mod consuming;
pub mod credentials;
pub mod disruptions;
pub mod distance;
pub mod exit;
pub mod guarantees;
pub mod outages;
pub mod prefetch;
pub mod publishing;
pub mod queue_types;
pub mod reconnecting;
mod recovery;
pub mod restoring;
pub mod rpc;
pub mod sharing;
pub mod silence;
pub mod tls;
pub mod topology;

/// How long a scenario waits to see that something does not happen.
const MOMENT: Duration = Duration::from_millis(100);

/// A connection, a channel with confirms, and a temporary queue.
async fn start(target: &Target) -> (Connection, Channel, Queue) {
    start_with(target.options()).await
}

async fn start_with(options: Options) -> (Connection, Channel, Queue) {
    let connection = ok!(connect(options));
    let channel = ok!(connection.open_channel());
    let queue = ok!(channel.declare_queue(QueueDeclare::temporary()));
    (connection, channel, queue)
}

/// A durable queue for any connection, which the broker deletes some time after the test.
fn durable_queue() -> QueueDeclare<'static> {
    QueueDeclare::new(unique("queue")).expires(Duration::from_secs(300))
}

/// Declares an exchange that goes with its last binding.
async fn exchange(channel: &Channel, kind: ExchangeKind) -> String {
    let name = unique("exchange");
    ok!(channel
        .declare_exchange(ExchangeDeclare::new(&name, kind).durable(false).auto_delete(true)));
    name
}

/// Declares a temporary queue, and binds it.
async fn bound_queue(channel: &Channel, exchange: &str, key: &str) -> Queue {
    let queue = ok!(channel.declare_queue(QueueDeclare::temporary()));
    ok!(channel.bind_queue(&queue, exchange, key));
    queue
}

/// Publishes to a queue, and waits for the confirms.
async fn fill(channel: &Channel, queue: &Queue, bodies: impl IntoIterator<Item = impl ToString>) {
    for body in bodies {
        ok!(channel.publish("", queue, body.to_string()));
    }
    ok!(channel.wait_for_confirms());
}

/// Takes the bodies of all of a queue's ready messages.
async fn drain(channel: &Channel, queue: &Queue) -> Vec<String> {
    let mut bodies = Vec::new();
    while let Some(delivery) = ok!(channel.get(BasicGet::new(queue).no_ack(true))) {
        bodies.push(delivery.display_body().to_string());
    }
    bodies
}

async fn receive(consumer: &mut Consumer) -> Delivery {
    ok!(consumer.recv_timeout(PATIENCE)).expect("the consumer has ended")
}

/// Receives and acks a delivery, and gives its body.
async fn take(consumer: &mut Consumer) -> String {
    let delivery = receive(consumer).await;
    assert_eq!(delivery.ack().unwrap(), Settled::Sent);
    delivery.display_body().to_string()
}

async fn assert_idle(consumer: &mut Consumer) {
    assert_matches!(wait!(consumer.recv_timeout(MOMENT)), Err(Error::Timeout(_)));
}

async fn inspect(channel: &Channel, queue: &Queue) -> Queue {
    ok!(channel.declare_queue(QueueDeclare::new(queue).passive(true)))
}

/// Waits until a queue has this many ready messages and consumers, since counts lag behind events.
async fn expect_counts(channel: &Channel, queue: &Queue, ready: u32, consumers: u32) {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let Queue { message_count, consumer_count, .. } = inspect(channel, queue).await;
        if (message_count, consumer_count) == (ready, consumers) {
            return;
        }
        assert!(
            Instant::now() < deadline,
            "{message_count} ready and {consumer_count} consumers, not {ready} and {consumers}"
        );
        pause(MOMENT / 10).await;
    }
}

async fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_so() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        pause(MOMENT / 10).await;
    }
}

/// This timer has a thread of its own, so it serves every adapter.
async fn pause(duration: Duration) {
    ::smol::Timer::after(duration).await;
}

#[track_caller]
fn assert_closed_by_broker(error: &Error, code: u16, text: &str) {
    let reason = error.close_reason().unwrap_or_else(|| panic!("not a close: {error}"));
    assert_eq!((reason.initiator, reason.code.0), (Side::Server, code), "{error}");
    assert!(reason.text.to_string().contains(text), "{error}");
}

#[track_caller]
fn assert_closed_here(error: &Error) {
    assert_matches!(error.close_reason(), Some(reason) if reason.is_normal() && reason.initiator == Side::Client);
}

/// Sends a body of each size in turn, so that no later traffic can push it out.
async fn echo_bodies(options: Options, sizes: &[usize]) {
    let (connection, channel, queue) = start_with(options).await;
    let mut consumer = ok!(channel.consume(BasicConsume::new(&queue).no_ack(true)));
    // A prime period shows frames that are out of place.
    let period = Vec::from_iter(0..251);
    for (index, &size) in sizes.iter().enumerate() {
        let mut body = period.repeat(size / period.len() + 1);
        body.truncate(size);
        // Borrowed and owned bodies are queued in different ways.
        let content = if index % 2 == 0 { Content::new(&body) } else { Content::new(body.clone()) };
        ok!(channel.publish("", &queue, content));
        assert!(receive(&mut consumer).await.body() == body, "a body of {size} bytes was changed");
    }
    ok!(connection.close());
}
