//! What the new connection refuses: it costs nothing else its recovery.

use crate::support::*;

/// Recovers onto a broker on which somebody else has declared this.
fn move_to_broker_with(world: &mut World, theirs: QueueDeclare<'_>) -> Vec<Event<'static>> {
    world.replace_broker();
    world.peer.declare_queue("/", theirs).unwrap();
    world.recovered()
}

#[test]
fn a_queue_that_now_has_other_arguments_is_reported_and_still_used() {
    let (mut world, channel) = start();
    world.subscribe(channel, QueueDeclare::new("a"));
    world.subscribe(channel, QueueDeclare::new("b"));
    let events = move_to_broker_with(&mut world, QueueDeclare::new("a").max_length(1));
    assert_eq!(casualties(&events), ["406 queue 'a'"]);
    assert_eq!((consumers(&world.peer, "a"), consumers(&world.peer, "b")), (1, 1));
    world.move_to_empty_broker();
    assert_eq!(consumers(&world.peer, "a"), 1, "its declaration is forgotten");
}

/// Consumers `a` to `e` on one channel, of which the server refuses `b` and `d` although their queues
/// are there.
fn with_consumers_refused(policy: Policy) -> (World<Script>, ChannelId) {
    let (mut world, channel) = start_with(Script::new(), policy);
    world.call(channel, ConfirmSelect::default());
    for queue in ["a", "b", "c", "d", "e"] {
        world.call(channel, consume(queue, queue));
    }
    world.peer.refuse(
        ReplyCode::ACCESS_REFUSED,
        |method| matches!(method, Method::BasicConsume(it) if it.queue == "b" || it.queue == "d"),
    );
    (world, channel)
}

#[test]
fn a_consumer_that_is_refused_unforeseen_restarts_each_other_of_its_channel_once_at_most() {
    let (mut world, channel) = with_consumers_refused(Policy::new().republish(true));
    world.publish(channel, "a", "cut off").unwrap();
    let events = world.bounce();
    assert_eq!(waits(&events), ["403 consumer 'b' on channel 1", "403 consumer 'd' on channel 1"]);
    assert_eq!(outcomes(&events), [(1, Outcome::Acked)]);
    let is_restart = |it: &&Event<'_>| matches!(it, Event::ChannelRestarted { .. });
    assert_eq!(events.iter().filter(is_restart).count(), 2);
    // The second refusal does not hit `a` again, and after it `e` has a trial first.
    let tags = world.sent().into_iter().filter_map(|method| match method {
        Method::BasicConsume(it) if it.consumer_tag == it.queue => Some(it.queue.to_string()),
        _ => None,
    });
    assert_eq!(String::from_iter(tags), ["abcde", "cde", "ace"].concat());
}

#[test]
fn such_a_consumer_is_then_tried_on_a_channel_of_its_own_even_after_another_loss() {
    let (mut world, _) = with_consumers_refused(Policy::new());
    world.bounce();
    assert_eq!(world.pass(PATIENCE), []);
    assert!(!world.bounce().iter().any(|it| matches!(it, Event::ChannelRestarted { .. })));
    world.peer.set_rule(|_, _, _| false);
    let events = world.pass(10 * SECOND);
    assert!(matches!(&events[..], [Event::Restored(_), Event::Restored(_)]), "{events:?}");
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
fn a_declaration_that_ends_each_connection_is_set_aside_and_tried_ever_more_rarely() {
    let (mut world, channel) = start_with(Script::new(), Policy::new());
    world.call(channel, ExchangeDeclare::new("x", "x-plugin"));
    world.subscribe(channel, QueueDeclare::new("q"));
    world.peer.refuse(ReplyCode::INTERNAL_ERROR, |m| m.kind() == MethodKind::ExchangeDeclare);
    let events = world.bounce();
    assert_eq!((waits(&events), dials(&events)), (vec!["541 exchange 'x'".into()], 4));
    assert_eq!(world.count_sent(MethodKind::BasicConsume), 1);
    assert_eq!(dials(&world.pass(PATIENCE)), 5);

    world.peer.set_rule(|_, _, _| false);
    assert_eq!(world.pass(PATIENCE), [Event::Restored(Entity::Exchange("x".into()))]);
}

/// Has the server end the connection over any channel beyond these many.
fn allow_channels(world: &mut World<Script>, limit: usize) {
    let mut count = 0;
    world.peer.set_rule(move |server, event, now| {
        match event {
            server::Event::Login(_) => count = 0,
            server::Event::ChannelClosed { .. } => count -= 1,
            server::Event::ChannelOpened(channel)
                if {
                    count += 1;
                    count > limit
                } =>
            {
                let (open, code) = (MethodKind::ChannelOpen, ReplyCode::NOT_ALLOWED);
                server.refuse_method(*channel, open, code, "channel limit", now).unwrap();
            }
            _ => {}
        }
        false
    });
}

#[test]
fn channels_that_the_dead_connection_still_holds_are_waited_for() {
    let (mut world, channel) = start_with(Script::new(), Policy::new());
    world.subscribe(channel, QueueDeclare::new("q"));
    allow_channels(&mut world, 0);
    world.lose(Loss::BothSides);
    assert!(!world.pass(PATIENCE).contains(&Event::GaveUp));
    // That leaves no room for a scratch channel beside the application's.
    allow_channels(&mut world, 1);
    assert_eq!(waits(&world.recovered()), [""; 0]);
    assert_eq!(world.count_sent(MethodKind::BasicConsume), 1);
    world.call(channel, BasicQos::new(1));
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
fn an_auto_delete_queue_that_falls_with_the_dead_connection_during_recovery_is_made_again() {
    for moment in [MethodKind::QueueDeclare, MethodKind::QueueBind] {
        let (mut world, channel) = start();
        world.subscribe(channel, QueueDeclare::new("q").auto_delete(true));
        world.call(channel, QueueBind::new("q", "amq.direct", "k"));
        world.lose(Loss::ClientOnly);
        world.until_sent(moment);
        world.reap();
        assert_eq!(waits(&world.recovered()), [""; 0]);
        assert_eq!(bindings(&world.peer, "q"), ["amq.direct:k"]);
        assert_eq!(consumers(&world.peer, "q"), 1);
    }
}

#[test]
fn an_auto_delete_queue_that_keeps_vanishing_is_made_again_only_with_backoff() {
    let (mut world, channel) = start_with(Script::new(), Policy::new());
    world.subscribe(channel, QueueDeclare::new("q").auto_delete(true));
    world.peer.refuse(ReplyCode::NOT_FOUND, |method| match method {
        Method::QueueDeclare(declare) => declare.passive,
        other => other.kind() == MethodKind::BasicConsume,
    });
    assert_eq!(waits(&world.bounce()), ["404 consumer 'q' on channel 1"]);
    world.pass(60 * SECOND);
    assert!(world.count_sent(MethodKind::BasicConsume) < 25);
}
