//! What is there again after a loss, and what is not.

use amqp_sansio_adapters::{Entity, Table};

use super::*;

pub async fn a_server_named_queue_is_renamed_and_answers_to_its_first_name(target: Target) {
    let (mut client, key) = (Relayed::start(&target).await, unique("key"));
    let queue = bound_queue(&client.channel, "amq.direct", &key).await;
    let mut consumer = ok!(client.channel.consume(&queue));
    let (outsider, mut name) = (outsider(&target).await, queue.name.clone());
    for _ in 0..2 {
        let news = client.bounce().await;
        let [ConnectionEvent::QueueRenamed { old, new }] = &news[..] else { panic!("{news:?}") };
        assert!(*old == name && *new != name);
        name = new.clone();

        ok!(outsider.publish("amq.direct", &key, "bound"));
        assert_eq!(take(&mut consumer).await, "bound");
        ok!(outsider.publish("", &name, "by the new name"));
        assert_eq!(take(&mut consumer).await, "by the new name");
        fill(&client.channel, &queue, ["by the first name"]).await;
        assert_eq!(take(&mut consumer).await, "by the first name");
        assert_eq!(inspect(&client.channel, &queue).await.name, name);
    }
}

/// Loses the connection in such a way that the broker leaves it the owner of a consumed queue.
async fn lose_an_exclusive_queue(client: &mut Relayed, key: &str) -> (Queue, Consumer) {
    let declare = QueueDeclare::new(unique("owned")).durable(false).exclusive(true);
    let owned = ok!(client.channel.declare_queue(declare));
    ok!(client.channel.bind_queue(&owned, "amq.direct", key));
    let consumer = ok!(client.channel.consume(&owned));
    client.relay.strand();
    lost(&mut client.events).await;
    (owned, consumer)
}

/// Waits until nothing waits any more, with no other news meanwhile.
async fn all_restored(client: &mut Relayed) {
    while !client.connection.waiting().is_empty() {
        assert_matches!(next_event(&mut client.events).await, ConnectionEvent::Restored(_));
    }
}

pub async fn an_exclusive_queue_is_restored_once_the_dead_connection_lets_go(target: Target) {
    let mut client = Relayed::start(&target).await;
    let key = unique("key");
    let (_, mut consumer) = lose_an_exclusive_queue(&mut client, &key).await;
    assert_eq!(recovered(&mut client.events).await.len(), 3);
    assert_idle(&mut consumer).await;
    assert_closed_by_broker(&consumer.wait_reason().unwrap(), 405, "RESOURCE_LOCKED");

    client.relay.release_stranded();
    all_restored(&mut client).await;
    ok!(client.channel.publish("amq.direct", &key, "at last"));
    assert_eq!(take(&mut consumer).await, "at last");
    assert_matches!(consumer.end_reason(), None);
    client.assert_works().await;
}

pub async fn an_exclusive_queue_that_stays_locked_is_reported(target: Target) {
    let policy = eager().lock_timeout(3 * MOMENT);
    let mut client = Relayed::with(&target, |options| options.recovery(policy)).await;
    let (owned, mut consumer) = lose_an_exclusive_queue(&mut client, "key").await;
    assert_closed_by_broker(&err!(consumer.recv()), 405, "RESOURCE_LOCKED");
    client.assert_works().await;
    let mut forgotten = Vec::new();
    while let Some(event) = wait!(client.events.recv()) {
        if let ConnectionEvent::NotRestored { entity, .. } = event {
            forgotten.push(entity);
        }
    }
    assert_matches!(&forgotten[..], [Entity::Queue(name), Entity::Binding { .. }, Entity::Consumer { .. }] if *name == owned.name);
}

pub async fn a_consumer_whose_queue_has_gone_waits_for_it_and_the_rest_recovers(target: Target) {
    let (mut client, outsider) = (Relayed::start(&target).await, outsider(&target).await);
    let foreign = ok!(outsider.declare_queue(durable_queue()));
    let mut survivor =
        ok!(client.channel.consume(BasicConsume::new(&client.queue).consumer_tag("a")));
    let mut orphan = ok!(client.channel.consume(BasicConsume::new(&foreign).consumer_tag("b")));
    client.go_down().await;
    expect_counts(&outsider, &client.queue, 0, 0).await;
    fill(&outsider, &client.queue, ["once"]).await;
    ok!(outsider.delete_queue(&foreign));

    assert_matches!(&client.come_back().await[..], [ConnectionEvent::Waiting { entity: Entity::Consumer { consumer_tag, .. }, .. }] if consumer_tag == "b");
    assert_closed_by_broker(&orphan.wait_reason().unwrap(), 404, "NOT_FOUND");
    assert!(err!(orphan.recv_timeout(MOMENT)).to_string().contains("waits to be restored"));
    assert_eq!(take(&mut survivor).await, "once");
    assert_idle(&mut survivor).await;

    ok!(outsider.declare_queue(durable_queue().queue(foreign.name.clone())));
    fill(&outsider, &foreign, ["at last"]).await;
    assert_eq!(take(&mut orphan).await, "at last");
}

pub async fn a_subscriber_that_is_back_before_its_exchange_waits_for_it(target: Target) {
    let (mut client, owner) = (Relayed::start(&target).await, outsider(&target).await);
    let name = exchange(&owner, ExchangeKind::Fanout).await;
    ok!(client.channel.bind_queue(&client.queue, &name, ""));
    let mut consumer = ok!(client.channel.consume(&client.queue));
    client.go_down().await;
    ok!(owner.delete_exchange(&name));
    assert_matches!(
        client.come_back().await[..],
        [ConnectionEvent::Waiting { entity: Entity::Binding { .. }, .. }]
    );
    assert_closed_by_broker(&consumer.wait_reason().unwrap(), 404, &name);

    let (publisher, to) = (client.channel.clone(), name.clone());
    let held = spawn(async move { outcome(ok!(publisher.publish(&to, "", "heard"))).await });
    assert_idle(&mut consumer).await;
    let declare = ExchangeDeclare::new(&name, ExchangeKind::Fanout);
    ok!(owner.declare_exchange(declare.durable(false).auto_delete(true)));
    held.await.unwrap();
    assert_eq!(take(&mut consumer).await, "heard");
}

pub async fn an_exclusive_consumer_waits_for_the_dead_connections(target: Target) {
    let mut client = Relayed::start(&target).await;
    let mut alone = ok!(client.channel.consume(BasicConsume::new(&client.queue).exclusive(true)));
    client.relay.strand();
    lost(&mut client.events).await;
    assert_matches!(recovered(&mut client.events).await[..], [ConnectionEvent::Waiting { .. }]);
    assert_closed_by_broker(&alone.wait_reason().unwrap(), 403, "exclusive");
    assert_idle(&mut alone).await;

    client.relay.release_stranded();
    all_restored(&mut client).await;
    fill(&client.channel, &client.queue, ["at last"]).await;
    assert_eq!(take(&mut alone).await, "at last");
}

pub async fn a_forgotten_queue_is_not_brought_back(target: Target) {
    let (mut client, operator) = (Relayed::start(&target).await, outsider(&target).await);
    let doomed = ok!(client.channel.declare_queue(durable_queue()));
    ok!(client.channel.bind_queue(&doomed, "amq.direct", &doomed));
    assert!(client.connection.forget(&Entity::Queue(doomed.name.clone())));
    assert_eq!(client.connection.entities(), [Entity::Queue(client.queue.name.clone())]);
    ok!(operator.delete_queue(&doomed));
    assert_matches!(client.bounce().await[..], []);
    assert_closed_by_broker(&err!(operator.purge_queue(&doomed)), 404, "NOT_FOUND");
}

pub async fn what_was_undone_is_not_restored(target: Target) {
    let (mut client, key) = (Relayed::start(&target).await, unique("key"));
    let Relayed { channel, queue, .. } = &client;
    let deleted = ok!(channel.declare_queue(durable_queue()));
    ok!(channel.delete_queue(&deleted));
    let auto_deleted = ok!(channel.declare_queue(durable_queue().auto_delete(true)));
    ok!(ok!(channel.consume(&auto_deleted)).cancel());
    ok!(channel.bind_queue(queue, "amq.direct", &key));
    ok!(channel.unbind_queue(queue, "amq.direct", &key));

    assert_matches!(client.bounce().await[..], []);
    for (exchange, key) in
        [("", &*deleted.name), ("", &auto_deleted.name), ("amq.direct", key.as_bytes())]
    {
        let confirmation = ok!(client.channel.publish_mandatory(exchange, key, ""));
        assert_matches!(outcome(confirmation).await, Err(Error::Returned(_)));
    }
}

pub async fn a_consumer_is_restored_with_its_edited_arguments(target: Target) {
    let (mut client, outsider) = (Relayed::start(&target).await, outsider(&target).await);
    ok!(client.channel.set_prefetch(10));
    let mut edited = ok!(client.channel.consume(&client.queue));
    let mut arguments = Table::new();
    arguments.insert("x-priority", 5);
    edited.set_recovery_arguments(arguments).unwrap();
    client.go_down().await;
    expect_counts(&outsider, &client.queue, 0, 0).await;
    let _rival = ok!(outsider.consume(&client.queue));
    client.come_back().await;

    fill(&outsider, &client.queue, 0..4).await;
    for number in 0..4 {
        assert_eq!(take(&mut edited).await, number.to_string());
    }
}

pub async fn a_refused_channel_stays_closed_until_it_is_reopened(target: Target) {
    let mut client = Relayed::start(&target).await;
    let refused = ok!(client.connection.open_channel());
    ok!(refused.set_prefetch(1));
    err!(refused.purge_queue("absent"));
    client.bounce().await;
    assert_closed_by_broker(&err!(refused.get(&client.queue)), 404, "absent");

    let reopened = ok!(refused.reopen());
    let unroutable = ok!(reopened.publish_mandatory("", "nowhere", ""));
    assert_matches!(outcome(unroutable).await, Err(Error::Returned(_)));
    fill(&reopened, &client.queue, 0..3).await;
    let _consumer = ok!(reopened.consume(&client.queue));
    expect_counts(&reopened, &client.queue, 2, 1).await;
    assert!(!refused.is_open());
}

pub async fn a_reopened_channel_is_transactional_again(target: Target) {
    let (connection, observer, queue) = start(&target).await;
    let refused = ok!(connection.open_channel_without_confirms());
    ok!(refused.begin_transaction());
    err!(refused.purge_queue("absent"));

    let reopened = ok!(refused.reopen());
    ok!(reopened.publish("", &queue, "dropped"));
    ok!(reopened.rollback());
    ok!(reopened.publish("", &queue, "kept"));
    ok!(reopened.commit());
    assert_eq!(take(&mut ok!(observer.consume(&queue))).await, "kept");
}

pub async fn a_remote_call_fails_with_its_connection_and_the_next_is_answered(target: Target) {
    let (_, service, queue) = start(&target).await;
    let mut requests = ok!(service.consume(&queue));
    let mut client = Relayed::start(&target).await;
    let rpc = ok!(client.connection.rpc_client());
    let call = |body: &'static str| {
        let (rpc, queue) = (rpc.clone(), queue.clone());
        spawn(async move { wait!(rpc.call("", &queue, body)) })
    };
    let cut_off = call("cut off");
    let unanswered = receive(&mut requests).await;
    client.go_down().await;
    assert_matches!(cut_off.await, Err(Error::Protocol(amqp_sansio::Error::Disconnected { .. })));

    let patient = call("made in the outage");
    pause(MOMENT).await;
    client.come_back().await;
    for request in [unanswered, receive(&mut requests).await] {
        ok!(service.reply(&request, request.body()));
    }
    assert_eq!(patient.await.unwrap().display_body(), "made in the outage");
}
