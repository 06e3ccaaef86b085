//! The prefetch that tunes itself. Unless a scenario says otherwise, another connection has declared
//! the queue, so the consumer's knows nothing of it.

use super::*;

/// Enough to go through every window.
const MANY: usize = 2500;

/// A channel to consume on. On RabbitMQ 3 only a queue that is declared there gets a tuned prefetch.
async fn worker(target: &Target, declare: QueueDeclare<'_>) -> Channel {
    let channel = outsider(target).await;
    if is_rabbitmq_3(&channel) {
        ok!(channel.declare_queue(declare));
    }
    channel
}

/// A channel of the queue's owner, and the queue with so many numbered messages.
async fn prepared(target: &Target, declare: QueueDeclare<'_>, count: usize) -> (Channel, Queue) {
    let owner = outsider(target).await;
    let queue = ok!(owner.declare_queue(declare));
    fill(&owner, &queue, 0..count).await;
    (owner, queue)
}

fn both_kinds() -> [QueueDeclare<'static>; 2] {
    [durable_queue(), durable_queue().quorum()]
}

/// Takes these messages, each for the first time, and acks them when it has a whole batch.
async fn take_in_order(consumer: &mut Consumer, numbers: std::ops::Range<usize>, batch: usize) {
    let mut held = Vec::new();
    for number in numbers {
        let delivery = receive(consumer).await;
        assert_eq!(delivery.display_body(), number.to_string());
        assert_eq!(delivery.consumer_tag(), consumer.tag());
        assert!(!delivery.redelivered(), "{number} has been returned");
        held.push(delivery);
        if held.len() == batch {
            held.drain(..).for_each(|delivery| assert_eq!(delivery.ack().unwrap(), Settled::Sent));
        }
    }
}

pub async fn consumers_that_take_a_few_and_leave_lose_nothing(target: Target) {
    for (each, count) in [(1, 60), (7, 210), (17, 510), (130, 1300)] {
        let (owner, queue) = prepared(&target, durable_queue().quorum(), count).await;
        let (connection, mut taken) = (ok!(connect(target.options())), Vec::new());
        while taken.len() < count {
            let channel = ok!(connection.open_channel());
            let mut consumer = ok!(channel.consume(&queue));
            for _ in 0..each {
                taken.push(take(&mut consumer).await.parse::<usize>().unwrap());
            }
            drop(consumer);
            ok!(channel.close());
        }
        taken.sort();
        assert_eq!(taken, Vec::from_iter(0..count));
        ok!(owner.delete_queue(&queue));
    }
}

pub async fn a_message_that_kills_its_worker_takes_no_unseen_one_along(target: Target) {
    for handlers in [1, 3] {
        let declare = durable_queue().quorum().delivery_limit(5);
        let (owner, queue) = prepared(&target, declare.clone(), 40).await;
        let (connection, mut seen) = (worker(&target, declare).await.connection().clone(), [0; 40]);
        while seen[0] <= 5 {
            let channel = ok!(connection.open_channel());
            let (mut consumer, mut held) = (ok!(channel.consume(&queue)), Vec::new());
            for number in 0..handlers {
                held.push(receive(&mut consumer).await);
                seen[held[number].body_str().unwrap().parse::<usize>().unwrap()] += 1;
            }
            ok!(channel.close());
            expect_no_consumer(&owner, &queue).await;
        }
        // Those that were in the other handlers may have died with it.
        let left = drain(&owner, &queue).await;
        let gone = Vec::from_iter((0..40).filter(|number| !left.contains(&number.to_string())));
        assert!(gone.iter().all(|number| seen[*number] > 3), "{gone:?} are gone after {seen:?}");
        assert!((1..=2 * handlers - 1).contains(&gone.len()), "{gone:?} are gone");
        ok!(owner.delete_queue(&queue));
    }
}

async fn expect_no_consumer(owner: &Channel, queue: &Queue) {
    while inspect(owner, queue).await.consumer_count > 0 {
        pause(MOMENT / 10).await;
    }
}

pub async fn a_widening_consumer_keeps_its_order_its_tag_and_its_queue(target: Target) {
    for batch in [1, 100] {
        for declare in both_kinds().into_iter().chain([durable_queue().auto_delete(true)]) {
            let (owner, queue) = prepared(&target, declare.clone(), MANY).await;
            let channel = worker(&target, declare).await;
            let consume = BasicConsume::new(&queue).consumer_tag("worker");
            let mut consumer = ok!(channel.consume(consume.clone()));
            take_in_order(&mut consumer, 0..MANY, batch).await;
            expect_counts(&owner, &queue, 0, 1).await;
            assert_matches!(err!(channel.consume(consume)), Error::Misuse(_));

            let _keeper = ok!(owner.consume(&queue));
            ok!(channel.call(BasicCancel::new("worker")));
            assert_matches!(wait!(consumer.recv_timeout(PATIENCE)), Ok(None));
            expect_counts(&owner, &queue, 0, 1).await;
            ok!(owner.delete_queue(&queue));
        }
    }
}

pub async fn a_single_active_consumer_widens_and_keeps_its_place(target: Target) {
    for batch in [1, 100] {
        for declare in both_kinds() {
            let declare = declare.single_active_consumer();
            let (owner, queue) = prepared(&target, declare, 0).await;
            let channel = outsider(&target).await;
            let mut active = ok!(channel.consume(&queue));
            let mut rival = ok!(owner.consume(&queue));
            fill(&owner, &queue, 0..MANY).await;
            take_in_order(&mut active, 0..MANY, batch).await;
            assert_idle(&mut rival).await;

            ok!(active.cancel());
            fill(&owner, &queue, ["next"]).await;
            assert_eq!(take(&mut rival).await, "next");
            ok!(owner.delete_queue(&queue));
        }
    }
}

pub async fn an_exclusive_consumer_gathers_a_batch_and_stays_alone(target: Target) {
    let (owner, queue) = prepared(&target, durable_queue(), 300).await;
    let channel = outsider(&target).await;
    let mut consumer = ok!(channel.consume(BasicConsume::new(&queue).exclusive(true)));
    take_in_order(&mut consumer, 0..300, 100).await;
    assert_closed_by_broker(&err!(owner.consume(&queue)), 403, "exclusive use");
}

pub async fn an_exclusive_consumer_of_a_quorum_queue_is_tuned_like_any(target: Target) {
    let declare = durable_queue().quorum();
    let (owner, queue) = prepared(&target, declare.clone(), 300).await;
    let channel = worker(&target, declare.clone()).await;
    if channel.connection().server_properties().get("product").unwrap().as_str() != Some("RabbitMQ")
    {
        ok!(channel.declare_queue(declare));
    }
    let mut consumer = ok!(channel.consume(BasicConsume::new(&queue).exclusive(true)));
    expect_counts(&owner, &queue, 299, 1).await;
    take_in_order(&mut consumer, 0..300, 100).await;
    ok!(owner.delete_queue(&queue));
}

pub async fn uncommitted_acks_do_not_stall_a_consumer(target: Target) {
    let (owner, queue) = prepared(&target, durable_queue().quorum(), 100).await;
    let channel = ok!(ok!(connect(target.options())).open_channel_without_confirms());
    let mut consumer = ok!(channel.consume(&queue));
    ok!(channel.begin_transaction());
    for first in [0, 50] {
        take_in_order(&mut consumer, first..first + 50, 1).await;
        ok!(channel.commit());
    }
    ok!(channel.close());
    expect_counts(&owner, &queue, 0, 0).await;
}

pub async fn large_messages_that_follow_small_ones_are_given_back_in_order(target: Target) {
    for declare in both_kinds() {
        let (owner, queue) = prepared(&target, declare.clone(), 400).await;
        let mut consumer = ok!(worker(&target, declare).await.consume(&queue));
        take_in_order(&mut consumer, 0..400, 100).await;
        fill(&owner, &queue, (0..8).map(|number| format!("{number}{}", " ".repeat(2 << 20)))).await;
        expect_counts(&owner, &queue, 7, 1).await;
        let mut numbers = Vec::new();
        for _ in 0..8 {
            numbers.push(take(&mut consumer).await.trim().parse::<usize>().unwrap());
        }
        if is_rabbitmq_3(&owner) {
            // Its quorum queues have an order of their own for what comes back.
            numbers.sort();
        }
        assert_eq!(numbers, Vec::from_iter(0..8));
        ok!(owner.delete_queue(&queue));
    }
}

fn is_rabbitmq_3(channel: &Channel) -> bool {
    let properties = channel.connection().server_properties();
    properties.get("version").and_then(|it| it.as_str()).is_some_and(|it| it.starts_with("3."))
}

pub async fn messages_that_came_from_a_stream_are_requeued_like_any(target: Target) {
    let (owner, queue) = prepared(&target, durable_queue(), 0).await;
    for offset in 0..60 {
        let properties = Properties::new().with_header("x-stream-offset", i64::from(offset));
        ok!(owner.publish("", &queue, Content::new(offset.to_string()).properties(&properties)));
    }
    ok!(owner.wait_for_confirms());
    let channel = outsider(&target).await;
    let mut consumer = ok!(channel.consume(&queue));
    take_in_order(&mut consumer, 0..40, 40).await;
    drop(consumer);
    expect_counts(&owner, &queue, 20, 0).await;
}

pub async fn a_stream_consumer_widens_with_no_gap_and_no_repeat(target: Target) {
    for batch in [1, 100] {
        let (owner, stream) =
            prepared(&target, QueueDeclare::new(unique("stream")).stream(), 0).await;
        let mut client = Relayed::start(&target).await;
        let mut consumer = ok!(client.channel.consume(&stream));
        fill(&owner, &stream, 0..MANY).await;
        take_in_order(&mut consumer, 0..100, batch).await;
        client.bounce().await;
        for number in 100..MANY {
            let delivery = receive(&mut consumer).await;
            assert_eq!(delivery.display_body(), number.to_string());
            delivery.ack().unwrap();
        }
        assert_idle(&mut consumer).await;
        ok!(owner.delete_queue(&stream));
    }
}

/// RabbitMQ times consumers out by their oldest unsettled delivery.
pub async fn a_dropped_stream_consumer_leaves_nothing_to_time_out(target: Target) {
    let declare = QueueDeclare::new(unique("stream")).stream().argument("x-consumer-timeout", 500);
    let (owner, stream) = prepared(&target, declare, 0).await;
    let channel = outsider(&target).await;
    ok!(channel.set_prefetch(20));
    let mut consumer = ok!(channel.consume(&stream));
    fill(&owner, &stream, 0..20).await;
    take(&mut consumer).await;
    pause(MOMENT).await;
    drop(consumer);
    pause(MOMENT * 12).await;
    ok!(channel.delete_queue(&stream));
}
