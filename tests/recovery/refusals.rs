//! What the new connection refuses: it is reported or waited for, and the rest recovers.

use crate::support::*;

/// Recovers onto a broker on which somebody else has declared this.
fn move_to_broker_with(world: &mut World, theirs: QueueDeclare<'_>) -> Vec<Event<'static>> {
    world.replace_broker();
    world.peer.declare_queue("/", theirs).unwrap();
    world.recovered()
}

/// Loses the connection so that the broker keeps its exclusive queue `own` locked.
fn locked_out(policy: Policy) -> (World, ChannelId) {
    let (mut world, channel) = start_with(broker(), policy);
    world.call(channel, exchange("x").auto_delete(true));
    world.subscribe(channel, QueueDeclare::new("own").exclusive(true));
    world.call(channel, QueueBind::new("own", "x", "k"));
    world.subscribe(channel, QueueDeclare::new("shared"));
    world.lose(Loss::ClientOnly);
    assert_eq!(casualties(&world.recovered()), [""; 0]);
    (world, channel)
}

#[test]
fn a_queue_that_now_has_other_arguments_is_reported_and_still_used() {
    let (mut world, channel) = start();
    world.subscribe(channel, QueueDeclare::new("a"));
    world.subscribe(channel, QueueDeclare::new("b"));
    let events = move_to_broker_with(&mut world, QueueDeclare::new("a").max_length(1));
    assert_eq!(casualties(&events), ["406 queue 'a'"]);
    assert_eq!((consumers(&world.peer, "a"), consumers(&world.peer, "b")), (1, 1));
    assert_eq!(casualties(&world.bounce()), [""; 0]);
}

#[test]
fn a_binding_to_a_queue_that_has_gone_is_reported_and_forgotten() {
    let (mut world, channel) = start();
    world.peer.seed("gone", "").unwrap();
    world.declare(channel, QueueDeclare::new("kept"));
    for queue in ["gone", "kept"] {
        world.call(channel, QueueBind::new(queue, "amq.direct", "k"));
    }
    let events = world.move_to_empty_broker();
    assert_eq!(casualties(&events), ["404 binding from 'amq.direct' to 'gone' with key 'k'"]);
    assert_eq!(bindings(&world.peer, "kept"), ["amq.direct:k"]);
    assert_eq!(world.client.recorded(), 2);
}

#[test]
fn a_consumer_that_is_refused_costs_neither_its_channel_nor_the_others_on_it() {
    let (mut world, channel) = start();
    world.call(channel, ConfirmSelect::default());
    world.call(channel, exchange("x").auto_delete(true));
    // These two start first, and lose their queues when the refusal closes the channel.
    world.subscribe(channel, QueueDeclare::new("auto").auto_delete(true));
    let temporary = world.subscribe(channel, QueueDeclare::temporary().auto_delete(true));
    for queue in ["auto", &temporary] {
        world.call(channel, QueueBind::new(queue, "x", "k"));
    }
    world.peer.declare_queue("/", QueueDeclare::new("gone")).unwrap();
    world.call(channel, consume("gone", "gone"));
    world.subscribe(channel, QueueDeclare::new("last"));

    let events = world.move_to_empty_broker();
    assert_eq!(casualties(&events), ["404 consumer 'gone' on channel 1"]);
    assert_eq!(Vec::from_iter(world.peer.queues().iter().map(|queue| queue.consumers)), [1, 1, 1]);
    world.client.publish(channel, &BasicPublish::new("x", "k"), "").unwrap();
    let events = world.settle();
    assert_eq!((deliveries(&events).len(), outcomes(&events)), (2, vec![(1, Outcome::Acked)]));
}

#[test]
fn a_channel_whose_settings_are_refused_ends_and_its_consumers_are_not_blamed() {
    let (mut world, channel) = start_with(Script::new(), Policy::new());
    world.call(channel, BasicQos::new(1));
    world.call(channel, consume("q", "c"));
    world.peer.refuse(ReplyCode::PRECONDITION_FAILED, |m| m.kind() == MethodKind::BasicQos);
    let events = world.bounce();
    assert_eq!(casualties(&events), [""; 0]);
    assert!(events.iter().any(|event| matches!(event, Event::ChannelClosed { .. })));
}

#[test]
fn a_declaration_that_ends_each_connection_is_given_up() {
    let (mut world, channel) = start_with(Script::new(), Policy::new());
    world.call(channel, ExchangeDeclare::new("x", "x-plugin"));
    world.subscribe(channel, QueueDeclare::new("q"));
    world.peer.refuse(ReplyCode::COMMAND_INVALID, |m| m.kind() == MethodKind::ExchangeDeclare);
    let events = world.bounce();
    assert_eq!((casualties(&events), dials(&events)), (vec!["503 exchange 'x'".into()], 4));
    assert_eq!(world.count_sent(MethodKind::BasicConsume), 1);
}

#[test]
fn a_channel_that_the_new_server_has_no_number_for_ends_and_the_rest_recovers() {
    let (mut world, first) = start_with(Script::new(), Policy::new());
    let second = world.channel();
    world.subscribe(first, QueueDeclare::new("q"));
    world.peer.config.channel_max = 1;
    let events = world.bounce();
    assert!(
        events
            .iter()
            .any(|e| matches!(e, Event::ChannelClosed { channel, .. } if *channel == second))
    );
    assert_eq!(world.count_sent(MethodKind::BasicConsume), 1);
    world.call(first, BasicQos::new(1));
}

#[test]
fn a_locked_queue_is_restored_once_the_dead_connection_lets_it_go() {
    let (mut world, channel) = locked_out(Policy::new());
    world.publish(channel, "shared", "meanwhile").unwrap();
    world.publish(channel, "shared", "meanwhile").unwrap();
    assert_eq!(
        deliveries(&world.settle()).len(),
        1,
        "the dead connection's consumer has the other"
    );

    assert_eq!(steps(&world.pass(4 * HEARTBEAT)), []);
    let tries = world.count_sent(MethodKind::QueueDeclare);
    assert!((5..15).contains(&tries), "{tries} declarations are no backoff");
    // The exchange fell with the old queue, after it had been declared again.
    world.client.publish(channel, &BasicPublish::new("x", "k"), "at last").unwrap();
    assert_eq!(deliveries(&world.settle())[0].display_body(), "at last");
}

#[test]
fn a_lock_that_lasts_is_reported_with_all_that_needed_the_queue() {
    let (mut world, channel) = locked_out(Policy::new().lock_timeout(2 * SECOND));
    assert_eq!(
        casualties(&world.pass(4 * HEARTBEAT)),
        [
            "405 queue 'own'",
            "405 binding from 'x' to 'own' with key 'k'",
            "405 consumer 'own' on channel 1"
        ]
    );
    assert_eq!((world.peer.queue("own"), consumers(&world.peer, "shared")), (None, 1));
    world.call(channel, BasicQos::new(1));
}

#[test]
fn a_consumer_that_waits_for_a_locked_queue_can_be_cancelled() {
    let (mut world, channel) = locked_out(Policy::new());
    world.call(channel, BasicCancel::new("own"));
    world.pass(4 * HEARTBEAT);
    assert_eq!(consumers(&world.peer, "own"), 0);
}

#[test]
fn a_consumer_ends_if_the_queue_that_it_waits_for_is_deleted() {
    let (mut world, channel) = locked_out(Policy::new());
    world.reap();
    world.call(channel, QueueDelete::new("own"));
    let events = world.pass(4 * HEARTBEAT);
    assert_eq!(
        events,
        [Event::Client(ClientEvent::Cancelled { channel, consumer_tag: "own".into() })]
    );
}

#[test]
fn a_consumer_that_starts_late_does_not_undo_a_prefetch_that_is_on_its_way() {
    let (mut world, channel) = locked_out(Policy::new());
    world.call(channel, BasicQos::new(5));
    world.reap();
    // Asked for at each round trip, so that one is unanswered when the consumer starts.
    world.now = world.client.deadline().unwrap();
    let mut prefetch = 10;
    while world.count_sent(MethodKind::BasicConsume) < 2 {
        prefetch += 1;
        world.client.request(channel, BasicQos::new(prefetch)).unwrap();
        while world.next_event().is_some() {}
        world.exchange_bytes();
    }
    world.settle();
    let counts = world.sent().into_iter().filter_map(|method| match method {
        Method::BasicQos(qos) => Some(qos.prefetch_count),
        _ => None,
    });
    let counts = Vec::from_iter(counts.filter(|count| *count != 0));
    assert!(counts.is_sorted() && counts.last() == Some(&prefetch), "{counts:?}");
}

#[test]
fn an_auto_delete_queue_that_falls_with_the_dead_connection_during_recovery_is_made_again() {
    for moment in [MethodKind::QueueDeclare, MethodKind::QueueBind] {
        let (mut world, channel) = start();
        world.subscribe(channel, QueueDeclare::new("q").auto_delete(true));
        world.call(channel, QueueBind::new("q", "amq.direct", "k"));
        world.lose(Loss::ClientOnly);
        world.until_sent(moment);
        world.reap();
        assert_eq!(casualties(&world.recovered()), [""; 0]);
        assert_eq!(bindings(&world.peer, "q"), ["amq.direct:k"]);
        assert_eq!(consumers(&world.peer, "q"), 1);
    }
}

#[test]
fn an_auto_delete_queue_is_not_made_again_for_ever() {
    let (mut world, channel) = start_with(Script::new(), Policy::new());
    world.subscribe(channel, QueueDeclare::new("q").auto_delete(true));
    world.peer.refuse(ReplyCode::NOT_FOUND, |method| method.kind() == MethodKind::BasicConsume);
    assert_eq!(casualties(&world.bounce()), ["404 consumer 'q' on channel 1"]);
}

/// A client that has come back, after `prepare`, while the node of the queue `away` is down.
fn with_a_node_down(prepare: fn(&mut World<Script>, ChannelId)) -> World<Script> {
    let (mut world, channel) = start_with(Script::new(), Policy::new());
    prepare(&mut world, channel);
    world.call(channel, consume("away", "waits"));
    world.call(channel, consume("here", "goes on"));
    world.peer.set_rule(|server, event, now| {
        let amqp_sansio::server::Event::Request { id, method } = event else { return false };
        let text = "home node 'a@b' of durable queue 'away' in vhost '/' is down or inaccessible";
        method.to_string().contains(r#"queue="away""#)
            && server.refuse(*id, ReplyCode::NOT_FOUND, text, now).is_ok()
    });
    assert_eq!(casualties(&world.bounce()), [""; 0]);
    assert_eq!(world.pass(60 * SECOND), []);
    world
}

const PREPARATIONS: [fn(&mut World<Script>, ChannelId); 3] = [
    |_, _| {},
    |world, channel| _ = world.declare(channel, QueueDeclare::new("away")),
    |world, channel| _ = world.call(channel, QueueBind::new("away", "amq.direct", "k")),
];

#[test]
fn a_queue_whose_node_is_down_is_waited_for_whoever_declared_it() {
    for prepare in PREPARATIONS {
        let mut world = with_a_node_down(prepare);
        let (recorded, consumes) =
            (world.client.recorded(), world.count_sent(MethodKind::BasicConsume));
        world.peer.set_rule(|_, _, _| false);
        assert_eq!(world.pass(60 * SECOND), []);
        assert_eq!(world.count_sent(MethodKind::BasicConsume), consumes + 1);
        assert_eq!(world.client.recorded(), recorded);
    }
}

#[test]
fn a_node_that_stays_down_is_reported_with_the_consumer_that_needed_it() {
    for prepare in PREPARATIONS {
        let casualties = casualties(&with_a_node_down(prepare).pass(600 * SECOND));
        assert_eq!(casualties.last().unwrap(), "404 consumer 'waits' on channel 1");
    }
}
