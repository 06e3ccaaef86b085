//! What could go wrong with nobody told, under default settings.

use super::*;

pub async fn a_publish_to_a_mistyped_queue_is_returned(target: Target) {
    let (connection, channel, _) = start(&target).await;
    let missing = unique("mistyped");
    assert_matches!(
        outcome(ok!(channel.publish("", &missing, "lost"))).await,
        Err(Error::Returned(_))
    );

    // An exchange may have no subscriber, and a method that is given whole goes as it is.
    outcome(ok!(channel.publish("amq.direct", &missing, "news"))).await.unwrap();
    outcome(ok!(channel.publish_with(&BasicPublish::new("", &missing), "may be lost")))
        .await
        .unwrap();

    let plain = ok!(connection.open_channel_without_confirms());
    let mut events = connection.events();
    ok!(plain.publish("", &missing, "lost"));
    assert_matches!(next_event(&mut events).await, ConnectionEvent::Returned(_));
}

pub async fn a_reply_to_a_caller_that_has_gone_is_no_failure(target: Target) {
    let (connection, channel, queue) = start(&target).await;
    let asking = Properties::new().with_reply_to(unique("gone"));
    outcome(ok!(channel.publish("", &queue, Content::new("?").properties(&asking)))).await.unwrap();
    let request = ok!(channel.get(&queue)).unwrap();
    outcome(ok!(channel.reply(&request, "!"))).await.unwrap();
    ok!(connection.close());
}

pub async fn failures_of_dropped_confirmations_are_events_at_a_bounded_rate(target: Target) {
    let (connection, channel, _) = start(&target).await;
    let full = QueueDeclare::temporary().max_length(0).argument("x-overflow", "reject-publish");
    let (full, mut events) = (ok!(channel.declare_queue(full)), connection.events());
    let (began, mut failed, mut told) = (Instant::now(), 0, 0);
    for _ in 0..100 {
        ok!(channel.publish("", &full, "refused"));
    }
    while failed < 100 {
        let event = next_event(&mut events).await;
        let ConnectionEvent::PublishesFailed {
            error: Error::PublishesFailed { count, first }, ..
        } = event
        else {
            panic!("{event:?}");
        };
        assert_matches!(*first, Error::Nacked);
        (failed, told) = (failed + count, told + 1);
    }
    assert!(failed == 100 && told <= 2 + began.elapsed().as_secs(), "{failed} in {told} events");
    assert_matches!(err!(connection.close()), Error::PublishesFailed { count: 100, .. });
}

pub async fn dropped_deliveries_that_fill_the_prefetch_fail_the_consumer(target: Target) {
    let (_, channel, queue) = start(&target).await;
    fill(&channel, &queue, 0..200).await;
    ok!(channel.set_prefetch(10));
    let (mut consumer, mut seen) = (ok!(channel.consume(&queue)), 0);
    let error = loop {
        let delivery = match wait!(consumer.recv_timeout(PATIENCE)) {
            Ok(delivery) => delivery.unwrap(),
            Err(error) => break error,
        };
        match seen % 30 {
            0 => drop(delivery),
            10 => drop(delivery.clone()),
            20 => drop(delivery.into_message()),
            _ => drop(delivery.ack().unwrap()),
        }
        seen += 1;
    };
    assert_matches!((error, seen), (Error::DroppedUnsettled(10), 91));

    assert_idle(&mut consumer).await;
    ok!(channel.recover());
    assert!(receive(&mut consumer).await.redelivered());
}

pub async fn deliveries_that_can_still_be_settled_do_not_fail_the_consumer(target: Target) {
    let (_, channel, queue) = start(&target).await;
    fill(&channel, &queue, 0..3).await;
    ok!(channel.set_prefetch(1));
    let mut consumer = ok!(channel.consume(&queue));

    let tag = receive(&mut consumer).await.tag();
    assert_idle(&mut consumer).await;
    channel.ack(tag).unwrap();

    let copy = receive(&mut consumer).await.clone();
    assert_idle(&mut consumer).await;
    copy.ack().unwrap();
    drop(copy);

    drop(receive(&mut consumer).await);
    channel.send(BasicAck { delivery_tag: 0, multiple: true }).unwrap();
    assert_idle(&mut consumer).await;
}

pub async fn a_consumer_that_holds_up_the_others_is_named(target: Target) {
    let (connection, channel, queue) = start(&target).await;
    let idle = ok!(channel.declare_queue(QueueDeclare::temporary()));
    let mut idle = ok!(ok!(connection.open_channel()).consume(&idle));
    fill(&channel, &queue, (0..30).map(|_| "x".repeat(100_000))).await;
    let mut events = connection.events();
    let unread = ok!(channel.consume(BasicConsume::new(&queue).no_ack(true)));

    assert_idle(&mut idle).await;
    assert_matches!(
        next_event(&mut events).await,
        ConnectionEvent::ReadingPaused { consumer_tag, .. } if consumer_tag == unread.tag()
    );
    assert!(err!(idle.recv_timeout(MOMENT)).to_string().contains("unread consumer"));
}

pub async fn the_brokers_close_of_a_channel_and_its_cancel_are_events(target: Target) {
    let (connection, channel, queue) = start(&target).await;
    let (consumer, mut events) = (ok!(channel.consume(&queue)), connection.events());
    ok!(ok!(connection.open_channel()).close());
    ok!(channel.delete_queue(&queue));
    assert_matches!(
        next_event(&mut events).await,
        ConnectionEvent::ConsumerCancelled { consumer_tag, .. } if consumer_tag == consumer.tag()
    );
    err!(channel.purge_queue(unique("missing")));
    assert_matches!(
        next_event(&mut events).await,
        ConnectionEvent::ChannelClosed { channel: id, reason } if id == channel.id() && reason.code.0 == 404
    );
}

pub async fn a_delivery_is_passed_on_without_what_the_broker_would_act_on(target: Target) {
    let (_, channel, queue) = start(&target).await;
    let own = Properties::new().with_message_id("m").with_header("tenant", "acme").persistent();
    let received = own
        .clone()
        .with_user_id("somebody else")
        .with_expiration("0")
        .with_header("CC", ["elsewhere"])
        .with_header("x-delivery-count", 3)
        .with_header("x-stream-offset", 7);
    let content = Content::new("body").properties(&received);
    let (delivery, _) = Delivery::fake(BasicDeliver::default(), content).unwrap();

    outcome(ok!(channel.publish("", &queue, &delivery))).await.unwrap();
    let passed = ok!(channel.get(&queue)).unwrap();
    assert_eq!((passed.properties(), passed.body()), (own.view(), &b"body"[..]));

    let exact = outcome(ok!(channel.publish("", &queue, &*delivery))).await;
    assert_closed_by_broker(&exact.unwrap_err(), 406, "user_id");
}

pub async fn a_reopened_channels_prefetch_stays_global(target: Target) {
    let (_, channel, queue) = start(&target).await;
    fill(&channel, &queue, 0..10).await;
    ok!(channel.call(BasicQos::new(2).global(true)));
    let reopened = ok!(channel.reopen());
    let _consumers = [ok!(reopened.consume(&queue)), ok!(reopened.consume(&queue))];
    pause(MOMENT).await;
    expect_counts(&channel, &queue, 8, 2).await;
}
