//! Across a loss, nothing is lost silently and nothing is settled wrongly.

use super::*;

pub async fn a_delivery_from_before_a_loss_is_stale_and_comes_again(target: Target) {
    let (mut client, outsider) = (Relayed::start(&target).await, outsider(&target).await);
    fill(&client.channel, &client.queue, 0..5).await;
    let (mut consumer, mut old) = (ok!(client.channel.consume(&client.queue)), Vec::new());
    // The fifth stays unread.
    for _ in 0..4 {
        old.push(receive(&mut consumer).await);
    }
    expect_counts(&client.channel, &client.queue, 0, 1).await;
    client.go_down().await;
    assert_eq!(old[0].ack().unwrap(), Settled::Stale);
    expect_counts(&outsider, &client.queue, 5, 0).await;
    client.come_back().await;

    // On the wire these have the numbers of the old ones.
    for number in 0..5 {
        let again = receive(&mut consumer).await;
        assert!(again.redelivered());
        assert_eq!(again.display_body(), number.to_string());
    }
    for settled in [old[1].ack(), old[2].requeue(), old[3].reject()] {
        assert_eq!(settled.unwrap(), Settled::Stale);
    }
    assert_idle(&mut consumer).await;
    ok!(client.channel.close());
    expect_counts(&outsider, &client.queue, 5, 0).await;
}

pub async fn no_ack_deliveries_that_have_arrived_outlive_a_loss(target: Target) {
    let mut client = Relayed::with(&target, |options| options.receive_buffer(1)).await;
    let mut consumer = ok!(client.channel.consume(BasicConsume::new(&client.queue).no_ack(true)));
    fill(&client.channel, &client.queue, 0..3).await;
    // The queue sends its counts behind its deliveries.
    expect_counts(&client.channel, &client.queue, 0, 1).await;

    // A full buffer pauses reading, so it takes a call to notice the loss.
    client.relay.cut();
    let _ = wait!(client.channel.set_prefetch(1));
    lost(&mut client.events).await;
    recovered(&mut client.events).await;
    for number in 0..3 {
        assert_eq!(take(&mut consumer).await, number.to_string());
    }
}

/// Leaves two publishes unconfirmed: one that the broker has, and one that it has not.
async fn publish_into_the_void(client: &Relayed, outsider: &Channel) -> [Confirmation; 2] {
    let Relayed { channel, queue, relay, .. } = client;
    fill(channel, queue, ["confirmed"]).await;
    relay.set_flow(Flow::ToBrokerOnly);
    let arrived = ok!(channel.publish("", queue, "arrived"));
    expect_counts(outsider, queue, 2, 0).await;
    relay.set_flow(Flow::Silent);
    [arrived, ok!(channel.publish("", queue, "vanished"))]
}

pub async fn unconfirmed_publishes_end_as_unknown(target: Target) {
    let (mut client, outsider) = (Relayed::start(&target).await, outsider(&target).await);
    let [awaited, dropped] = publish_into_the_void(&client, &outsider).await;
    drop(dropped);
    client.go_down().await;
    assert_matches!(&outcome(awaited).await, Err(Error::Unconfirmed(cause)) if matches!(**cause, Error::Protocol(_)));
    let Relayed { channel, .. } = &client;
    assert_matches!(err!(channel.wait_for_confirms()), Error::PublishesFailed { count: 1, .. });

    client.come_back().await;
    assert_eq!(drain(&client.channel, &client.queue).await, ["confirmed", "arrived"]);
    client.assert_works().await;
}

pub async fn unconfirmed_publishes_are_republished_in_order_if_asked(target: Target) {
    let policy = eager().republish(true);
    let mut client = Relayed::with(&target, |options| options.recovery(policy)).await;
    let confirmations = publish_into_the_void(&client, &outsider(&target).await).await;
    let unroutable = ok!(client.channel.publish_mandatory("", "nowhere", "unroutable"));
    client.bounce().await;
    let later = ok!(client.channel.publish("", &client.queue, "later"));

    for confirmation in confirmations.into_iter().chain([later]) {
        outcome(confirmation).await.unwrap();
    }
    assert_matches!(&outcome(unroutable).await, Err(Error::Returned(Some(returned))) if returned.display_body() == "unroutable");
    let bodies = drain(&client.channel, &client.queue).await;
    assert_eq!(bodies, ["confirmed", "arrived", "arrived", "vanished", "later"]);
    ok!(client.connection.close());
}

pub async fn a_publisher_without_confirms_is_told_once_at_its_next_call(target: Target) {
    let mut client = Relayed::start(&target).await;
    let mut channels = Vec::new();
    for _ in 0..5 {
        let channel = ok!(client.connection.open_channel_without_confirms());
        ok!(channel.publish("amq.direct", "nowhere", "at risk"));
        channels.push(channel);
    }
    let idle = ok!(client.connection.open_channel_without_confirms());
    client.bounce().await;

    let queue = &client.queue;
    assert_matches!(err!(channels[0].publish("", queue, "refused")), Error::MessagesMayBeLost);
    assert_matches!(err!(channels[1].get(queue)), Error::MessagesMayBeLost);
    assert_matches!(err!(channels[2].flush()), Error::MessagesMayBeLost);
    ok!(channels[0].publish("", queue, "sent"));
    assert_eq!(take(&mut ok!(idle.consume(queue))).await, "sent");
    for error in [err!(channels[3].close()), err!(client.connection.close())] {
        assert_matches!(&error, Error::PublishesFailed { count: 1, first } if matches!(**first, Error::MessagesMayBeLost));
    }
}

pub async fn a_transaction_that_a_loss_cuts_takes_no_effect(target: Target) {
    let mut client = Relayed::start(&target).await;
    let channel = ok!(client.connection.open_channel_without_confirms());
    ok!(channel.begin_transaction());
    ok!(channel.publish("", &client.queue, "first half"));
    client.bounce().await;

    let queue = &client.queue;
    assert_matches!(err!(channel.publish("", queue, "second half")), Error::TransactionAborted);
    assert_matches!(err!(channel.commit()), Error::TransactionAborted);
    ok!(channel.publish("", queue, "rolled back"));
    ok!(channel.rollback());
    ok!(channel.publish("", queue, "whole"));
    ok!(channel.commit());
    assert_eq!(take(&mut ok!(client.channel.consume(queue))).await, "whole");
}

pub async fn a_stale_ack_aborts_the_transaction_that_it_is_part_of(target: Target) {
    let mut client = Relayed::start(&target).await;
    let channel = ok!(client.connection.open_channel_without_confirms());
    ok!(channel.begin_transaction());
    fill(&client.channel, &client.queue, ["input"]).await;
    let input = ok!(channel.get(&client.queue)).unwrap();
    client.bounce().await;

    ok!(channel.publish("", &client.queue, "output"));
    assert_eq!(input.ack().unwrap(), Settled::Stale);
    assert_matches!(err!(channel.commit()), Error::TransactionAborted);
    expect_counts(&channel, &client.queue, 1, 0).await;
    assert_eq!(drain(&client.channel, &client.queue).await, ["input"]);
}
