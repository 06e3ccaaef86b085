//! Requests in flight together, whole topologies, and connecting lazily.

use amqp_sansio_adapters::{Entity, Topology};

use super::*;

pub async fn a_topology_is_declared_in_one_call_and_restored(target: Target) {
    let mut client = Relayed::start(&target).await;
    let [outer, inner, queue] = ["outer", "inner", "queue"].map(unique);
    let passing = |name| ExchangeDeclare::new(name, ExchangeKind::Topic).auto_delete(true);
    let topology = Topology::new()
        .bind(QueueBind::new(&queue, &inner, "k"))
        .bind_exchange(ExchangeBind::new(&inner, &outer, "#"))
        .queue(QueueDeclare::new(&queue).auto_delete(true))
        .exchange(passing(&outer))
        .exchange(passing(&inner));
    ok!(client.connection.declare(&topology));
    let mut consumer = ok!(client.channel.consume(&queue));
    for body in ["declared", "restored"] {
        outcome(ok!(client.channel.publish_mandatory(&outer, "k", body))).await.unwrap();
        assert_eq!(take(&mut consumer).await, body);
        // The reply shows that the broker has the ack.
        ok!(client.channel.set_prefetch(1));
        client.go_down().await;
        let outsider = outsider(&target).await;
        ok!(outsider.delete_queue(&queue));
        assert_matches!(client.come_back().await[..], []);
    }
}

pub async fn a_topologys_refusal_names_its_entity_and_closes_no_channel(target: Target) {
    let client = Relayed::start(&target).await;
    let bind = |exchange| QueueBind::new(&client.queue, exchange, "k");
    let topology =
        Topology::new().bind(bind("amq.direct")).bind(bind("absent")).bind(bind("amq.topic"));
    let error = err!(client.connection.declare(&topology));
    assert_closed_by_broker(&error, 404, "absent");
    assert_matches!(&error, Error::NotDeclared { entity, .. } if matches!(&**entity, Entity::Binding { source, .. } if source == "absent"));
    client.assert_works().await;
}

pub async fn publishes_and_acks_that_meet_a_commit_wait_for_it(target: Target) {
    let (connection, observer, queue) = start(&target).await;
    let durable = ok!(observer.declare_queue(durable_queue()));
    let channel = ok!(connection.open_channel_without_confirms());
    ok!(channel.begin_transaction());
    for _ in 0..20 {
        ok!(channel.publish("", &durable, "slow to commit"));
        channel.send(TxCommit {}).unwrap();
        ok!(channel.publish("", &queue, "right behind it"));
    }
    ok!(channel.commit());
    expect_counts(&observer, &queue, 20, 0).await;
}

pub async fn a_lazy_connection_waits_for_a_broker_that_is_not_up_yet(target: Target) {
    let relay = Relay::refusing(&target.url());
    let connection = connect_lazy(target.options_at(&relay.url).recovery(eager())).unwrap();
    let (mut events, user) = (connection.events(), connection.clone());
    let early = spawn(async move {
        let channel = ok!(user.open_channel());
        let queue = ok!(channel.declare_queue(QueueDeclare::temporary()));
        fill(&channel, &queue, ["early"]).await;
        drain(&channel, &queue).await
    });
    for _ in 0..7 {
        while !matches!(next_event(&mut events).await, ConnectionEvent::AttemptFailed { .. }) {}
    }
    assert!(!connection.is_open());
    relay.listen();
    assert_eq!(early.await, ["early"]);
    while !matches!(next_event(&mut events).await, ConnectionEvent::Opened) {}
    ok!(connection.opened());
    ok!(connection.close());
}

pub async fn a_lazy_connections_calls_time_out_with_the_brokers_refusal(target: Target) {
    let options = target.options().recovery(eager()).call_timeout(20 * MOMENT);
    let connection = connect_lazy(options.virtual_host("no-such-vhost")).unwrap();
    let error = err!(connection.declare(&Topology::new().queue("never")));
    assert!(error.is_timeout(), "{error}");
    assert_closed_by_broker(&error, 530, "no-such-vhost");
    ok!(connection.close());
}
