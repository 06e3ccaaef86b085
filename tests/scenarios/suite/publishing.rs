//! Confirms, returns, transactions and content.

use amqp_sansio_adapters::{Overflow, Table};

use super::*;

/// A queue that nacks every message after its first.
async fn queue_of_one(channel: &Channel) -> Queue {
    ok!(channel
        .declare_queue(QueueDeclare::temporary().max_length(1).overflow(Overflow::RejectPublish)))
}

async fn publish_unwatched(channel: &Channel, queue: &Queue, count: usize) {
    for _ in 0..count {
        ok!(channel.publish("", queue, "unwatched"));
    }
}

#[track_caller]
fn assert_nacks(error: Error, nacks: u64) {
    assert_matches!(&error, Error::PublishesFailed { count, first } if *count == nacks && matches!(**first, Error::Nacked));
}

pub async fn confirmations_can_be_awaited_in_any_order(target: Target) {
    let (_, channel, queue) = start(&target).await;
    let mut confirmations = Vec::new();
    for _ in 0..500 {
        confirmations.push(ok!(channel.publish("", &queue, "x")));
    }
    for confirmation in confirmations.into_iter().rev() {
        outcome(confirmation).await.unwrap();
    }
    assert_eq!(inspect(&channel, &queue).await.message_count, 500);
}

pub async fn small_buffers_hold_a_publisher_back_and_lose_nothing(target: Target) {
    let options =
        target.options().confirm_window(3).send_buffer(64).prefetch(0).receive_buffer(512);
    let (_, channel, queue) = start_with(options).await;
    fill(&channel, &queue, 0..500).await;
    let mut consumer = ok!(channel.consume(&queue));
    for number in 0..500 {
        assert_eq!(receive(&mut consumer).await.display_body(), number.to_string());
    }
}

pub async fn waiting_for_confirms_reports_dropped_failures_once(target: Target) {
    let (connection, channel, _) = start(&target).await;
    publish_unwatched(&channel, &queue_of_one(&channel).await, 4).await;
    assert_nacks(err!(channel.wait_for_confirms()), 3);
    ok!(channel.wait_for_confirms());
    ok!(connection.close());
}

pub async fn closing_a_channel_reports_dropped_failures(target: Target) {
    let (connection, channel, _) = start(&target).await;
    publish_unwatched(&channel, &queue_of_one(&channel).await, 3).await;
    assert_nacks(err!(channel.close()), 2);
    ok!(connection.close());
}

pub async fn closing_a_connection_reports_failures_even_of_dropped_channels(target: Target) {
    let (connection, kept, _) = start(&target).await;
    let dropped = ok!(connection.open_channel());
    publish_unwatched(&dropped, &queue_of_one(&dropped).await, 3).await;
    drop(dropped);
    publish_unwatched(&kept, &queue_of_one(&kept).await, 2).await;
    assert_nacks(err!(connection.close()), 3);
}

pub async fn a_close_right_after_publishing_loses_nothing(target: Target) {
    let (_, observer, queue) = start(&target).await;
    let connection = ok!(connect(target.options()));
    publish_unwatched(&ok!(connection.open_channel()), &queue, 1000).await;
    publish_unwatched(&ok!(connection.open_channel_without_confirms()), &queue, 1000).await;
    ok!(connection.close());
    expect_counts(&observer, &queue, 2000, 0).await;
}

pub async fn flushed_publishes_arrive_with_no_further_call(target: Target) {
    let (_, observer, queue) = start(&target).await;
    let connection = ok!(connect(target.options()));
    let channel = ok!(connection.open_channel_without_confirms());
    outcome(ok!(channel.publish("", &queue, "first"))).await.unwrap();
    ok!(channel.flush());
    expect_counts(&observer, &queue, 1, 0).await;
    ok!(channel.publish_with(&BasicPublish::new("", &queue), "second"));
    ok!(connection.flush());
    expect_counts(&observer, &queue, 2, 0).await;
}

pub async fn only_the_unroutable_mandatory_publishes_are_returned(target: Target) {
    let (_, channel, queue) = start(&target).await;
    let mut confirmations = Vec::new();
    for number in 0..90 {
        let body = number.to_string();
        confirmations.push(match number % 3 {
            0 => ok!(channel.publish_mandatory("", &queue, body)),
            1 => ok!(channel.publish_mandatory("", "nowhere", body)),
            _ => ok!(channel.publish("amq.direct", "nowhere", body)),
        });
    }
    for (number, confirmation) in confirmations.into_iter().enumerate() {
        match (number % 3, outcome(confirmation).await) {
            (1, Err(Error::Returned(Some(returned)))) => {
                assert_eq!(returned.code, 312);
                assert_eq!(returned.display_body(), number.to_string());
            }
            (0 | 2, Ok(())) => {}
            (_, other) => panic!("publish {number} came to {other:?}"),
        }
    }
}

pub async fn every_listener_hears_of_a_return(target: Target) {
    let connection = ok!(connect(target.options()));
    let channel = ok!(connection.open_channel_without_confirms());
    let (mut timed, mut iterated, _unread) =
        (connection.events(), connection.events(), connection.events());
    assert_matches!(wait!(timed.recv_timeout(MOMENT)), Err(Error::Timeout(_)));

    ok!(channel.publish_mandatory("", "nowhere", "stray"));
    for event in [ok!(timed.recv_timeout(PATIENCE)), wait!(iterated.next())] {
        assert_matches!(&event, Some(ConnectionEvent::Returned(returned))
            if returned.display_body() == "stray" && returned.channel == channel.id());
    }
    ok!(connection.close());
    assert!(wait!(iterated.next()).is_none());
}

pub async fn a_return_that_nobody_heard_is_reported_by_close(target: Target) {
    let connection = ok!(connect(target.options()));
    let channel = ok!(connection.open_channel_without_confirms());
    ok!(channel.publish_mandatory("", "nowhere", "stray"));
    // A return may trail a close-ok, but not the reply to a request.
    ok!(channel.set_prefetch(1));
    assert_matches!(&err!(channel.close()), Error::PublishesFailed { count: 1, first } if matches!(**first, Error::Returned(_)));
}

pub async fn nothing_succeeds_after_a_publish_to_a_missing_exchange(target: Target) {
    let (connection, channel, queue) = start(&target).await;
    let mut publishes = vec![wait!(channel.publish("absent", "", "bad"))];
    for _ in 0..20 {
        publishes.push(wait!(channel.publish("", &queue, "good")));
    }
    for publish in publishes {
        let error = match publish {
            Ok(confirmation) => outcome(confirmation).await.unwrap_err(),
            Err(error) => error,
        };
        assert_closed_by_broker(&error, 404, "absent");
    }
    assert_closed_by_broker(&err!(channel.publish("", &queue, "later")), 404, "absent");
    assert_closed_by_broker(&err!(channel.close()), 404, "absent");
    assert!(drain(&ok!(connection.open_channel()), &queue).await.is_empty());
}

pub async fn a_publish_that_cannot_be_encoded_fails_alone(target: Target) {
    let (connection, channel, queue) = start(&target).await;
    let huge = Properties::new().with_header("huge", "x".repeat(200_000));
    assert_matches!(wait!(channel.publish("", "é".repeat(128), "long key")), Err(Error::Misuse(_)));
    assert_matches!(
        wait!(channel.publish("", &queue, Content::new("").properties(&huge))),
        Err(Error::Misuse(_))
    );
    fill(&channel, &queue, ["fine"]).await;
    assert_eq!(drain(&channel, &queue).await, ["fine"]);
    ok!(connection.close());
}

pub async fn transactional_publishes_take_effect_at_commit(target: Target) {
    let (connection, observer, queue) = start(&target).await;
    assert_matches!(wait!(observer.begin_transaction()), Err(Error::Misuse(_)));
    let channel = ok!(connection.open_channel_without_confirms());
    ok!(channel.begin_transaction());
    ok!(channel.publish("", &queue, "rolled back"));
    ok!(channel.rollback());
    ok!(channel.publish("", &queue, "committed"));
    assert_eq!(inspect(&channel, &queue).await.message_count, 0);
    ok!(channel.commit());
    assert_eq!(drain(&observer, &queue).await, ["committed"]);
}

pub async fn a_rolled_back_ack_can_be_made_again(target: Target) {
    let (connection, observer, queue) = start(&target).await;
    fill(&observer, &queue, ["acked twice", "acked once"]).await;
    let channel = ok!(connection.open_channel_without_confirms());
    ok!(channel.begin_transaction());
    let (first, second) = (ok!(channel.get(&queue)).unwrap(), ok!(channel.get(&queue)).unwrap());
    first.ack().unwrap();
    second.ack().unwrap();
    ok!(channel.rollback());
    first.ack().unwrap();
    ok!(channel.commit());
    ok!(channel.close());
    expect_counts(&observer, &queue, 1, 0).await;
    assert_eq!(drain(&observer, &queue).await, ["acked once"]);
}

pub async fn properties_survive_publishing_and_forwarding(target: Target) {
    let (_, channel, queue) = start(&target).await;
    // The keys are in order, since RabbitMQ 4 sorts them.
    let properties = Properties::new()
        .with_content_type("application/json")
        .with_header("count", -7)
        .with_header("nested", Table::new().with("flag", true))
        .with_header("not utf-8", amqp_sansio_adapters::Text::from(b"\xff\xfe"))
        .with_correlation_id(b"\x00\xff")
        .with_timestamp(1_700_000_000)
        .persistent();
    outcome(ok!(channel.publish("", &queue, Content::new("{}").properties(&properties))))
        .await
        .unwrap();
    let first = ok!(channel.get(&queue)).unwrap();
    outcome(ok!(channel.publish("", &queue, &first))).await.unwrap();
    let forwarded = ok!(channel.get(&queue)).unwrap().into_message();
    assert_eq!(forwarded.properties(), properties.view());
    assert_eq!(forwarded.into_body(), "{}");
}

pub async fn bodies_of_every_size_arrive_intact(target: Target) {
    const FRAME: usize = 131_072 - 8;
    echo_bodies(
        target.options(),
        &[0, 1, FRAME - 1, FRAME, FRAME + 1, 2 * FRAME, 3 << 20, 12 << 20],
    )
    .await;
    echo_bodies(
        target.options().configure(|config| config.frame_max(8192)),
        &[8184, 8185, 1 << 20],
    )
    .await;
}
