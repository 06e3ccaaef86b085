//! What the broker refuses for now: it waits visibly and is tried again, and the rest goes on.

use crate::support::*;

/// Loses the connection so that the broker keeps its exclusive queue `own` locked.
fn locked_out(policy: Policy) -> (World, ChannelId) {
    let (mut world, channel) = start_with(broker(), policy);
    world.call(channel, exchange("x").auto_delete(true));
    world.subscribe(channel, QueueDeclare::new("own").exclusive(true));
    world.call(channel, QueueBind::new("own", "x", "k"));
    world.subscribe(channel, QueueDeclare::new("shared"));
    world.lose(Loss::ClientOnly);
    let expected = [
        "405 queue 'own'",
        "405 binding from 'x' to 'own' with key 'k'",
        "405 consumer 'own' on channel 1",
    ];
    assert_eq!(waits(&world.recovered()), expected);
    (world, channel)
}

fn restored(events: &[Event<'_>]) -> Vec<String> {
    let entity = |step| match step {
        Event::Restored(entity) => entity.to_string(),
        other => panic!("{other:?}"),
    };
    let mut all = Vec::from_iter(steps(events).into_iter().map(entity));
    all.sort();
    all
}

#[test]
fn a_locked_queue_is_restored_once_the_dead_connection_lets_it_go() {
    let (mut world, channel) = locked_out(Policy::new());
    world.publish(channel, "shared", "meanwhile").unwrap();
    world.publish(channel, "shared", "meanwhile").unwrap();
    let delivered = deliveries(&world.settle()).len();
    assert_eq!(delivered, 1, "the dead connection's consumer has the other");
    assert_eq!(world.client.why_consumer_waits(channel, b"shared"), None);
    let cause = world.client.why_consumer_waits(channel, b"own").unwrap();
    assert_eq!((cause.code(), world.client.waiting().len()), (Some(ReplyCode(405)), 3));

    assert_eq!(restored(&world.pass(4 * HEARTBEAT)).len(), 3);
    assert_eq!((world.client.waiting(), world.client.deadline() > Some(world.now)), (vec![], true));
    let tries = world.count_sent(MethodKind::QueueDeclare);
    assert!((5..16).contains(&tries), "{tries} declarations are no backoff");
    // The exchange fell with the old queue, after it had been declared again.
    world.client.publish(channel, &BasicPublish::new("x", "k"), "at last").unwrap();
    assert_eq!(deliveries(&world.settle())[0].display_body(), "at last");
}

#[test]
fn with_a_limit_what_has_waited_that_long_is_reported_with_all_that_needed_it() {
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
    let cancelled = ClientEvent::Cancelled { channel, consumer_tag: "own".into() };
    assert_eq!(world.pass(4 * HEARTBEAT), [Event::Client(cancelled)]);
    assert_eq!(world.client.waiting(), []);
}

#[test]
fn a_consumer_that_starts_late_does_not_undo_a_prefetch_that_is_on_its_way() {
    let (mut world, channel) = locked_out(Policy::new());
    world.call(channel, BasicQos::new(5));
    world.reap();
    // Asked for at each round trip, so that one is unanswered when the consumer starts.
    world.now += SECOND;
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

/// A subscriber of the exchange `theirs`, which has come back to a broker that lacks it.
fn ahead_of_the_owner(policy: Policy) -> (World, ChannelId) {
    let (mut world, channel) = start_with(broker(), policy);
    world.call(channel, ConfirmSelect::default());
    world.call(channel, exchange("theirs"));
    assert!(world.client.forget(&Entity::Exchange("theirs".into())));
    world.subscribe(channel, QueueDeclare::new("q"));
    world.call(channel, QueueBind::new("q", "theirs", "k"));
    world.client.publish(channel, &BasicPublish::new("theirs", "k"), "cut off").unwrap();
    world.replace_broker();
    (world, channel)
}

#[test]
fn a_binding_waits_for_as_long_as_somebody_elses_exchange_is_missing() {
    let (mut world, channel) = ahead_of_the_owner(Policy::new());
    let binding = "binding from 'theirs' to 'q' with key 'k'";
    assert_eq!(waits(&world.recovered()), [format!("404 {binding}")]);
    assert_eq!(world.pass(PATIENCE), []);
    assert!(world.client.why_consumer_waits(channel, b"q").is_some(), "it is open and deaf");

    let mut owner =
        World::new(std::mem::replace(&mut world.peer, broker()), vec![config()], Policy::new(), 1);
    owner.now = world.now;
    owner.client = RecoveringClient::new(vec![config()], Policy::new(), 1, world.now).unwrap();
    let (mut owner, theirs) = owner.opened();
    owner.call(theirs, exchange("theirs"));
    world.peer = owner.peer;
    assert_eq!(restored(&world.pass(10 * SECOND)), [binding]);
    assert_eq!(world.client.why_consumer_waits(channel, b"q"), None);
    assert_eq!(bindings(&world.peer, "q"), ["theirs:k"]);
}

#[test]
fn no_publish_to_an_exchange_that_waits_closes_the_channel() {
    let (mut world, channel) = ahead_of_the_owner(Policy::new().republish(true));
    let outcome = outcomes(&world.recovered()).remove(0);
    assert!(
        matches!(outcome, (1, Outcome::Unknown(cause)) if cause.code() == Some(ReplyCode(404)))
    );
    let to = BasicPublish::new("theirs", "k");
    assert_eq!(world.client.publish(channel, &to, ""), Err(Error::Recovering));
    world.publish(channel, "q", "").unwrap();
    assert_eq!(outcomes(&world.settle()), [(2, Outcome::Acked)]);

    world.call(channel, exchange("theirs"));
    assert_eq!(restored(&world.settle()).len(), 1);
    world.client.publish(channel, &to, "").unwrap();
    assert_eq!(deliveries(&world.settle()).len(), 1);
}

#[test]
fn an_exchange_that_is_back_takes_publishes_only_once_its_bindings_are() {
    let (mut world, channel) = start_with(Script::new(), Policy::new());
    world.call(channel, QueueBind::new("q", "theirs", "k"));
    world.peer.refuse(ReplyCode::NOT_FOUND, |method| method.kind() == MethodKind::ExchangeDeclare);
    world.bounce();
    let binds = world.peer.hold(|method| method.kind() == MethodKind::QueueBind);
    world.pass(SECOND);
    let to = BasicPublish::new("theirs", "k");
    assert_eq!(world.client.publish(channel, &to, ""), Err(Error::Recovering));
    world.peer.server.accept(binds.try_recv().unwrap()).unwrap();
    world.settle();
    assert_eq!(world.client.publish(channel, &to, ""), Ok(None));
}

#[test]
fn nothing_is_published_past_a_durable_queue_that_the_broker_refuses_to_make() {
    let (mut world, channel) = start_with(Script::new(), Policy::new());
    world.declare(channel, QueueDeclare::new("q"));
    world.call(channel, QueueBind::new("q", "amq.direct", "k"));
    world.peer.set_rule(|server, event, now| {
        let server::Event::Request { id, method: Method::QueueDeclare(it) } = event else {
            return false;
        };
        server.refuse(*id, ReplyCode(if it.passive { 404 } else { 403 }), "no", now).is_ok()
    });
    assert_eq!(waits(&world.bounce())[0], "403 queue 'q'");
    let publish = |world: &mut World<Script>, to| {
        world.client.publish(channel, &BasicPublish::new(to, "k"), "")
    };
    assert_eq!(publish(&mut world, "amq.direct"), Err(Error::Recovering));
    assert_eq!(publish(&mut world, "amq.topic"), Ok(None));

    let binds = world.peer.hold(|method| method.kind() == MethodKind::QueueBind);
    world.pass(SECOND);
    assert_eq!(publish(&mut world, "amq.direct"), Err(Error::Recovering));
    world.peer.server.accept(binds.try_recv().unwrap()).unwrap();
    world.settle();
    assert_eq!(publish(&mut world, "amq.direct"), Ok(None));
}

#[test]
fn a_retry_leaves_nothing_behind_that_the_application_deletes_meanwhile() {
    let (mut world, channel) = start();
    world.declare(channel, QueueDeclare::new("own").exclusive(true));
    world.lose(Loss::ClientOnly);
    world.recovered();
    world.reap();
    world.now += SECOND;
    world.client.request(channel, QueueDelete::new("own")).unwrap();
    assert_eq!((steps(&world.settle()), world.peer.queue("own")), (vec![], None));
}

#[test]
fn a_binding_that_was_stuck_behind_a_slow_one_is_removed_if_it_has_been_undone_since() {
    let (mut world, channel) = start_with(Script::new(), Policy::new());
    for queue in ["a-slow", "b"] {
        world.call(channel, QueueBind::new(queue, "amq.direct", "k"));
    }
    let stuck =
        world.peer.hold(|method| matches!(method, Method::QueueBind(it) if it.queue == "a-slow"));
    world.bounce();
    world.call(channel, QueueUnbind::new("b", "amq.direct", "k"));
    stuck.try_iter().for_each(|request| world.peer.server.accept(request).unwrap());
    world.settle();
    assert_eq!(world.count_sent(MethodKind::QueueUnbind), 2);
}

#[test]
fn a_request_that_has_stalled_holds_up_no_close() {
    let (mut world, channel) = start_with(Script::new(), Policy::new());
    world.declare(channel, QueueDeclare::new("away"));
    let _unanswered = world.peer.hold(|method| method.kind() == MethodKind::QueueDeclare);
    world.bounce();
    world.client.close(world.now);
    assert!(matches!(world.settle()[..], [Event::Client(ClientEvent::Closed(_))]));
}

#[test]
fn a_limit_does_not_give_up_a_consume_that_may_yet_succeed() {
    let (mut world, channel) = start_with(Script::new(), Policy::new().lock_timeout(SECOND));
    world.call(channel, consume("slow", "c"));
    let other = world.channel();
    let slow = world.peer.hold(|method| method.kind() == MethodKind::BasicConsume);
    world.bounce();
    world.pass(30 * SECOND);
    world.declare(other, QueueDeclare::new("news"));
    assert_eq!(world.pass(SECOND), []);
    world.peer.server.accept(slow.try_recv().unwrap()).unwrap();
    assert_eq!(restored(&world.settle()), ["consumer 'c' on channel 1"]);
}

#[test]
fn somebody_elses_auto_delete_queue_that_is_back_is_not_deleted_by_a_trial() {
    for is_exclusive in [false, true] {
        let (mut world, channel) = start();
        let theirs = QueueDeclare::new("q").auto_delete(true);
        world.peer.declare_queue("/", theirs.clone()).unwrap();
        world.call(channel, consume("q", "c").exclusive(is_exclusive));
        world.lose(Loss::ClientOnly);
        world.until_sent(MethodKind::QueueDeclare);
        world.reap();
        world.pass(5 * SECOND);
        world.peer.declare_queue("/", theirs).unwrap();
        world.peer.seed("q", "m").unwrap();
        assert_eq!(deliveries(&world.pass(10 * SECOND)).len(), 1);
    }
}

#[test]
fn a_trial_whose_channel_is_refused_is_tried_again_only_with_backoff() {
    let (mut world, channel) = start_with(Script::new(), Policy::new());
    world.call(channel, consume("q", "c"));
    world.peer.refuse(ReplyCode::ACCESS_REFUSED, |method| {
        matches!(method.kind(), MethodKind::BasicConsume | MethodKind::BasicQos)
    });
    world.bounce();
    world.pass(60 * SECOND);
    assert!(world.count_sent(MethodKind::BasicQos) < 20);
}

#[test]
fn a_consumer_waits_for_somebody_elses_queue_and_disturbs_no_other() {
    let (mut world, channel) = start();
    world.subscribe(channel, QueueDeclare::temporary().auto_delete(true));
    for number in 0..30 {
        let queue = format!("theirs {number}");
        world.peer.declare_queue("/", QueueDeclare::new(&queue)).unwrap();
        world.call(channel, consume(&queue, &queue));
    }
    assert_eq!(waits(&world.move_to_empty_broker()).len(), 30);
    assert_eq!(world.pass(600 * SECOND), []);
    world.peer.seed("theirs 7", "at last").unwrap();
    let events = world.pass(10 * SECOND);
    assert_eq!(restored(&events), ["consumer 'theirs 7' on channel 1"]);
    assert_eq!((deliveries(&events).len(), world.count_sent(MethodKind::BasicConsume)), (1, 2));
}

#[test]
fn an_exclusive_consumer_waits_for_the_dead_connections_and_disturbs_no_other() {
    for auto_delete in [false, true] {
        let (mut world, channel) = start();
        world.subscribe(channel, QueueDeclare::new("a"));
        world.declare(channel, QueueDeclare::new("q").auto_delete(auto_delete));
        world.call(channel, QueueBind::new("q", "amq.direct", "k"));
        world.call(channel, consume("q", "alone").exclusive(true));
        world.lose(Loss::ClientOnly);
        assert_eq!(waits(&world.recovered()), ["403 consumer 'alone' on channel 1"]);
        assert_eq!(restored(&world.pass(6 * HEARTBEAT)), ["consumer 'alone' on channel 1"]);
        world.client.publish(channel, &BasicPublish::new("amq.direct", "k"), "").unwrap();
        assert_eq!(deliveries(&world.settle())[0].consumer_tag(), "alone");
    }
}

/// Has the server answer every request that names the queue `away` as `answer` says.
fn with_a_queue_away(
    prepare: fn(&mut World<Script>, ChannelId),
    answer: fn(&mut amqp_sansio::Server, RequestId, Instant),
) -> (World<Script>, ChannelId) {
    let (mut world, channel) = start_with(Script::new(), Policy::new());
    prepare(&mut world, channel);
    world.call(channel, consume("away", "waits"));
    world.subscribe(channel, QueueDeclare::new("here"));
    let mut held = std::collections::BTreeSet::new();
    world.peer.set_rule(move |server, event, now| {
        let server::Event::Request { id, method } = event else { return false };
        if method.to_string().contains(r#"queue="away""#) && held.insert(id.channel()) {
            answer(server, *id, now);
        }
        held.contains(&id.channel())
    });
    let events = world.bounce();
    assert!(waits(&events).last().unwrap().ends_with("consumer 'waits' on channel 1"));
    assert_eq!(world.count_sent(MethodKind::BasicConsume), 1);
    (world, channel)
}

const PREPARATIONS: [fn(&mut World<Script>, ChannelId); 3] = [
    |_, _| {},
    |world, channel| _ = world.declare(channel, QueueDeclare::new("away")),
    |world, channel| _ = world.call(channel, QueueBind::new("away", "amq.direct", "k")),
];

#[test]
fn a_queue_that_is_refused_with_404_is_waited_for_whatever_the_words() {
    for prepare in PREPARATIONS {
        let (mut world, _) = with_a_queue_away(prepare, |server, id, now| {
            let text = "queue 'away' may be stopping or being demoted";
            server.refuse(id, ReplyCode::NOT_FOUND, text, now).unwrap();
        });
        let recorded = world.client.recorded();
        assert_eq!(world.pass(PATIENCE), []);
        world.peer.set_rule(|_, _, _| false);
        assert_eq!(restored(&world.pass(10 * SECOND)).len(), recorded - 2);
        assert_eq!(world.count_sent(MethodKind::BasicConsume), 2);
    }
}

#[test]
fn a_queue_that_the_broker_is_slow_to_answer_for_holds_up_the_rest_for_seconds_only() {
    for prepare in PREPARATIONS {
        let (world, channel) = with_a_queue_away(prepare, |_, _, _| {});
        assert!(world.now < Instant::from(4 * SECOND));
        assert!(world.client.why_consumer_waits(channel, b"waits").unwrap().is_timeout());
    }
}

#[test]
fn a_link_that_goes_silent_is_not_taken_for_a_slow_queue() {
    let (mut world, channel) = start();
    world.subscribe(channel, QueueDeclare::new("q"));
    world.lose(Loss::BothSides);
    world.until_sent(MethodKind::BasicConsume);
    world.lose(Loss::Silent);
    assert_eq!(steps(&world.pass(HEARTBEAT)), []);
}

#[test]
fn what_the_application_forgets_is_not_restored_and_is_not_deleted() {
    let (mut world, channel) = start();
    world.call(channel, exchange("x"));
    for queue in ["kept", "dropped"] {
        world.declare(channel, QueueDeclare::new(queue));
        for (exchange, key) in [("x", "k"), ("amq.direct", "a"), ("amq.direct", "b")] {
            world.call(channel, QueueBind::new(queue, exchange, key));
        }
    }
    let (source, destination, routing_key) = ("amq.direct".into(), "kept".into(), "a".into());
    let binding = Entity::Binding { source, destination, routing_key };
    for entity in [Entity::Queue("dropped".into()), Entity::Exchange("x".into()), binding] {
        assert!(world.client.entities().contains(&entity));
        assert_eq!([(); 2].map(|()| world.client.forget(&entity)), [true, false]);
    }
    assert_eq!((world.settle(), bindings(&world.peer, "dropped").len()), (vec![], 3));
    assert_eq!(waits(&world.move_to_empty_broker()), [""; 0]);
    assert_eq!(
        (world.peer.queues().len(), bindings(&world.peer, "kept")),
        (1, vec!["amq.direct:b".into()])
    );
}

#[test]
fn what_is_forgotten_while_it_waits_is_tried_no_more() {
    let (mut world, _) = ahead_of_the_owner(Policy::new());
    world.recovered();
    let (binding, _) = world.client.waiting().remove(0);
    assert!(world.client.forget(&binding));
    let tries = world.count_sent(MethodKind::ExchangeDeclare);
    assert_eq!((world.pass(PATIENCE), world.client.waiting()), (vec![], vec![]));
    assert_eq!(world.count_sent(MethodKind::ExchangeDeclare), tries);
}
