//! Scenarios that disturb the whole broker.

use super::*;

pub async fn a_memory_alarm_holds_back_publishes_until_it_clears(target: Target) {
    let (connection, channel, queue) = start(&target).await;
    let (_, reader, backlog) = start(&target).await;
    fill(&reader, &backlog, ["earlier"]).await;
    let hasty = target.options().call_timeout(10 * MOMENT).close_timeout(3 * MOMENT);
    let hasty = ok!(ok!(connect(hasty)).open_channel());
    let (mut events, mut hasty_events) = (connection.events(), hasty.connection().events());

    target.set_memory_alarm(true);
    let first = ok!(channel.publish("", &queue, "first"));
    ok!(hasty.publish("", "nowhere", "never confirmed"));
    for events in [&mut events, &mut hasty_events] {
        assert_matches!(&ok!(events.recv_timeout(PATIENCE)), Some(ConnectionEvent::Blocked(reason)) if reason.to_string().contains("memory"));
    }
    assert!(connection.blocked().is_some());
    let held = spawn({
        let (channel, queue) = (channel.clone(), queue.clone());
        async move { (ok!(channel.publish("", &queue, "held")), Instant::now()) }
    });

    // Deadlines hold, and a connection that does not publish carries on.
    assert_matches!(&err!(hasty.publish("", "nowhere", "")), Error::Blocked(reason) if reason.to_string().contains("memory"));
    assert_matches!(
        wait!(hasty.connection().close()),
        Err(Error::PublishesFailed { count: 1, .. })
    );
    assert_eq!(drain(&reader, &backlog).await, ["earlier"]);

    let clearing = Instant::now();
    target.set_memory_alarm(false);
    assert_matches!(ok!(events.recv_timeout(PATIENCE)), Some(ConnectionEvent::Unblocked));
    assert_eq!(connection.blocked(), None);
    let (second, accepted) = held.await;
    assert!(accepted > clearing);
    outcome(first).await.unwrap();
    outcome(second).await.unwrap();
    assert_eq!(drain(&channel, &queue).await, ["first", "held"]);
}

/// Starts something that can only fail, on a clone of the handle.
macro_rules! pending {
    ($handle:ident => $failure:expr) => {{
        let $handle = $handle.clone();
        Box::pin(spawn(async move { $failure })) as std::pin::Pin<Box<dyn Future<Output = Error>>>
    }};
}

pub async fn a_forced_close_ends_every_listener_with_its_reason(target: Target) {
    let (connection, channel, queue) = start_with(target.options_without_recovery()).await;
    let (rpc, mut events) = (ok!(connection.rpc_client()), connection.events());
    let mut requests = ok!(channel.consume(&queue));
    let waiters = [
        pending!(connection => wait!(connection.closed())),
        pending!(connection => wait!(connection.closed())),
        pending!(channel => wait!(channel.closed())),
        pending!(rpc => err!(rpc.call("", &queue, "never answered"))),
    ];
    let request = receive(&mut requests).await;
    let consumer = spawn(async move { err!(requests.recv()) });

    target.force_close("maintenance");
    let mut errors = vec![consumer.await];
    for waiter in waiters {
        errors.push(waiter.await);
    }
    errors.extend([
        request.ack().unwrap_err(),
        err!(channel.publish("", "", "later")),
        err!(connection.open_channel()),
        err!(connection.close()),
    ]);
    for error in errors {
        assert_closed_by_broker(&error, 320, "CONNECTION_FORCED - maintenance");
    }
    assert!(wait!(events.recv()).is_none());
}

/// The alarm stops the broker from reading, which keeps calls and confirms pending.
pub async fn a_forced_close_ends_every_pending_call_and_confirmation(target: Target) {
    let (connection, channel, queue) = start_with(target.options_without_recovery()).await;
    let mut events = connection.events();
    target.set_memory_alarm(true);
    let confirmation = ok!(channel.publish("", &queue, "never confirmed"));
    assert_matches!(ok!(events.recv_timeout(PATIENCE)), Some(ConnectionEvent::Blocked(_)));
    let waiters = [
        pending!(channel => err!(channel.declare_queue(QueueDeclare::temporary()))),
        pending!(channel => err!(channel.get(&queue))),
        pending!(channel => err!(channel.publish("", "", "held back"))),
        pending!(channel => err!(channel.wait_for_confirms())),
        pending!(connection => err!(ok!(connection.open_channel()).opened())),
    ];
    pause(MOMENT).await;

    target.force_close("maintenance");
    for waiter in waiters {
        assert_closed_by_broker(&waiter.await, 320, "maintenance");
    }
    let error = outcome(confirmation).await.unwrap_err();
    assert_matches!(error, Error::Unconfirmed(_));
    assert_closed_by_broker(&error, 320, "maintenance");
    target.set_memory_alarm(false);
}

pub async fn a_persistent_message_in_a_durable_queue_survives_a_restart(target: Target) {
    let (connection, channel, idle) = start_with(target.options_without_recovery()).await;
    let mut consumer = ok!(channel.consume(&idle));
    let queue = ok!(channel.declare_queue(durable_queue()));
    ok!(channel.publish(
        "",
        &queue,
        Content::new("transient").properties(Properties::new().transient())
    ));
    fill(&channel, &queue, ["persistent"]).await;

    target.restart();
    for error in [wait!(connection.closed()), err!(consumer.recv()), err!(channel.get(&queue))] {
        assert_matches!(error, Error::Protocol(amqp_sansio::Error::Disconnected { .. }));
    }
    let (_, channel, _) = start(&target).await;
    assert_eq!(drain(&channel, &queue).await, ["persistent"]);
}

pub async fn a_forced_close_is_survived(target: Target) {
    let application = Application::start(target.options()).await;
    target.force_close("maintenance");
    assert_closed_by_broker(&application.survives().await, 320, "maintenance");
}

pub async fn a_restart_is_survived(target: Target) {
    let application = Application::start(target.options().recovery(eager())).await;
    target.restart();
    let cause = application.survives().await;
    assert_matches!(cause, Error::Protocol(amqp_sansio::Error::Disconnected { .. }));
}

pub async fn a_block_ends_with_the_connection_that_had_it(target: Target) {
    let mut client = Relayed::start(&target).await;
    let (rpc, queue) = (ok!(client.connection.rpc_client()), client.queue.clone());
    target.set_memory_alarm(true);
    let confirmation = ok!(client.channel.publish("", "nowhere", "never confirmed"));
    assert_matches!(next_event(&mut client.events).await, ConnectionEvent::Blocked(_));
    let held_back = spawn(async move { ok!(rpc.call("", &queue, "held back")) });
    pause(MOMENT).await;
    client.go_down().await;
    assert_matches!(outcome(confirmation).await, Err(Error::Unconfirmed(_)));
    assert_eq!(client.connection.blocked(), None);

    target.set_memory_alarm(false);
    // An application that pauses on `Blocked` would otherwise never go on.
    assert_matches!(client.come_back().await[..], [ConnectionEvent::Unblocked]);
    let request = receive(&mut ok!(client.channel.consume(&client.queue))).await;
    ok!(client.channel.reply(&request, "answered"));
    assert_eq!(held_back.await.display_body(), "answered");
}
