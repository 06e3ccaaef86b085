//! RabbitMQ's quorum queues and streams.

use amqp_sansio_adapters::{DeathReason, StreamOffset};

use super::*;

pub async fn a_quorum_queue_dead_letters_at_its_delivery_limit(target: Target) {
    let (_, channel, _) = start(&target).await;
    let exchange = exchange(&channel, ExchangeKind::Fanout).await;
    let mut dead = ok!(channel.consume(&bound_queue(&channel, &exchange, "").await));
    let queue = ok!(channel
        .declare_queue(durable_queue().quorum().delivery_limit(2).dead_letter_exchange(&exchange)));
    fill(&channel, &queue, ["poison"]).await;
    let mut consumer = ok!(channel.consume(&queue));
    for count in [None, Some(1), Some(2)] {
        let delivery = receive(&mut consumer).await;
        assert_eq!(delivery.delivery_count(), count);
        delivery.requeue().unwrap();
    }
    let poison = receive(&mut dead).await;
    assert_eq!(poison.header("x-first-death-reason").unwrap().as_str(), Some("delivery_limit"));
    assert_eq!(poison.deaths().next().unwrap().reason, DeathReason::DeliveryLimit);
    ok!(channel.delete_queue(&queue));
}

pub async fn a_message_tells_its_deaths_with_the_latest_first(target: Target) {
    let (_, channel, _) = start(&target).await;
    let (work, pause) = (unique("work"), unique("pause"));
    let via = |from, to| {
        QueueDeclare::new(from).exclusive(true).dead_letter_exchange("").dead_letter_routing_key(to)
    };
    ok!(channel.declare_queue(via(&pause, &work).message_ttl(Duration::from_millis(1))));
    ok!(channel.declare_queue(via(&work, &pause)));
    let full = unique("full");
    ok!(channel.declare_queue(via(&full, &work).max_length(0)));
    ok!(channel.bind_queue(&full, "amq.direct", &full));
    ok!(channel.publish("amq.direct", &full, "job"));

    let mut consumer = ok!(channel.consume(&work));
    for _ in 0..2 {
        receive(&mut consumer).await.reject().unwrap();
    }
    let delivery = receive(&mut consumer).await;
    let mut deaths = Vec::from_iter(delivery.deaths());
    // RabbitMQ 3 keeps the older ones in no order.
    deaths[1..].sort_by_key(|death| death.reason == DeathReason::MaxLength);
    assert_eq!(
        Vec::from_iter(deaths.iter().map(|it| (it.queue.to_string(), it.reason, it.count))),
        [
            (pause, DeathReason::Expired, 2),
            (work, DeathReason::Rejected, 2),
            (full.clone(), DeathReason::MaxLength, 1)
        ]
    );
    assert_eq!(deaths[2].exchange, "amq.direct");
    assert_eq!(Vec::from_iter(deaths[2].routing_keys()), [full.as_str()]);
    assert_eq!((delivery.delivery_count(), delivery.stream_offset()), (None, None));
}

pub async fn a_dropped_quorum_consumer_requeues_what_it_never_gave_out(target: Target) {
    let (_, channel, _) = start(&target).await;
    let queue = ok!(channel.declare_queue(durable_queue().quorum()));
    fill(&channel, &queue, 0..5).await;
    let mut consumer = ok!(channel.consume(&queue));
    receive(&mut consumer).await.ack().unwrap();
    drop(consumer);

    let (mut consumer, mut bodies) = (ok!(channel.consume(&queue)), Vec::new());
    for _ in 1..5 {
        bodies.push(receive(&mut consumer).await.display_body().to_string());
    }
    bodies.sort();
    assert_eq!(bodies, ["1", "2", "3", "4"]);
    assert_idle(&mut consumer).await;
    ok!(channel.delete_queue(&queue));
}

async fn stream_of(channel: &Channel, messages: u32) -> Queue {
    let stream = ok!(channel.declare_queue(QueueDeclare::new(unique("stream")).stream()));
    fill(channel, &stream, 0..messages).await;
    stream
}

async fn read_from(channel: &Channel, stream: &Queue, offset: StreamOffset) -> Consumer {
    ok!(channel.consume(BasicConsume::new(stream).stream_offset(offset)))
}

pub async fn a_stream_is_read_from_the_chosen_offset(target: Target) {
    let (_, channel, _) = start(&target).await;
    let stream = stream_of(&channel, 10).await;
    // Confirmed apart, it is a chunk of its own.
    fill(&channel, &stream, [10]).await;
    let mut consumers = Vec::new();
    for (offset, first) in [
        (StreamOffset::First, 0),
        (StreamOffset::Timestamp(1), 0),
        (StreamOffset::Offset(7), 7),
        (StreamOffset::Last, 10),
        (StreamOffset::Next, 11),
    ] {
        consumers.push((read_from(&channel, &stream, offset).await, offset, first));
    }
    fill(&channel, &stream, [11]).await;
    for (consumer, start, first) in &mut consumers {
        for offset in *first..=11 {
            let delivery = receive(consumer).await;
            assert_eq!(delivery.display_body(), offset.to_string(), "from {start:?}");
            assert_eq!(delivery.stream_offset(), Some(offset));
            delivery.ack().unwrap();
        }
    }
    ok!(channel.delete_queue(&stream));
}

/// While a channel already reads a stream, a new consumer's deliveries can overtake its consume-ok.
pub async fn consumers_that_join_a_busy_stream_miss_nothing(target: Target) {
    let (_, channel, _) = start(&target).await;
    let stream = stream_of(&channel, 1).await;
    let mut consumers = Vec::new();
    for number in 1..=100 {
        ok!(channel.publish("", &stream, number.to_string()));
        consumers.push(read_from(&channel, &stream, StreamOffset::First).await);
    }
    fill(&channel, &stream, ["last"]).await;
    for consumer in &mut consumers {
        assert_eq!(receive(consumer).await.display_body(), "0");
    }
    ok!(channel.delete_queue(&stream));
}

/// RabbitMQ 3 closes the connection if a stream's delivery is requeued.
pub async fn a_dropped_stream_consumer_leaves_the_connection_open(target: Target) {
    let (connection, channel, _) = start(&target).await;
    let stream = stream_of(&channel, 600).await;
    let mut dropped = read_from(&channel, &stream, StreamOffset::First).await;
    receive(&mut dropped).await.ack().unwrap();
    drop(dropped);

    // This is more than one prefetch, so its acks must be heard.
    let mut consumer = read_from(&channel, &stream, StreamOffset::First).await;
    for offset in 0..600 {
        let delivery = receive(&mut consumer).await;
        assert_eq!(delivery.display_body(), offset.to_string());
        delivery.ack().unwrap();
    }
    ok!(channel.delete_queue(&stream));
    ok!(connection.close());
}

pub async fn a_recovered_stream_consumer_resumes_after_its_last_offset(target: Target) {
    let mut client = Relayed::start(&target).await;
    let stream = stream_of(&client.channel, 600).await;
    let mut consumer = read_from(&client.channel, &stream, StreamOffset::First).await;
    for offset in 0..=600 {
        // The first loss finds deliveries unread, and the second finds none.
        if offset == 100 || offset == 600 {
            client.go_down().await;
            if offset == 600 {
                fill(&outsider(&target).await, &stream, [600]).await;
            }
            assert_matches!(client.come_back().await[..], []);
        }
        let delivery = receive(&mut consumer).await;
        assert_eq!(delivery.display_body(), offset.to_string());
        delivery.ack().unwrap();
    }
    assert_idle(&mut consumer).await;
    ok!(client.channel.delete_queue(&stream));
}

pub async fn a_stream_consumer_that_has_had_nothing_misses_nothing_of_an_outage(target: Target) {
    let (mut client, owner) = (Relayed::start(&target).await, outsider(&target).await);
    let stream = stream_of(&owner, 0).await;
    let said = read_from(&client.channel, &stream, StreamOffset::Next).await;
    let unsaid = ok!(client.channel.consume(&stream));
    let mut plain = ok!(client.channel.consume(ok!(owner.declare_queue(durable_queue()))));
    assert_idle(&mut plain).await;
    client.go_down().await;
    fill(&owner, &stream, 0..30).await;
    assert_matches!(client.come_back().await[..], []);
    for mut consumer in [said, unsaid] {
        for number in 0..30 {
            assert_eq!(take(&mut consumer).await, number.to_string());
        }
    }
    ok!(owner.delete_queue(&stream));
}
