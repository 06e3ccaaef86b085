//! What is restored, what is renamed and what is forgotten.

use crate::support::*;

/// Declares a server-named queue that is bound to `amq.direct` and has a consumer.
fn temporary_queue(world: &mut World, channel: ChannelId) -> String {
    let name = world.subscribe(channel, QueueDeclare::temporary());
    world.call(channel, QueueBind::new(&name, "amq.direct", "k"));
    name
}

/// Bounces the connection, and gives the queue's new name.
fn rename(world: &mut World, name: &str) -> String {
    let renamed = steps(&world.bounce()).into_iter().find_map(|step| match step {
        Event::QueueRenamed { old, new } if old == name => Some(new.to_string()),
        _ => None,
    });
    renamed.expect("the application is told")
}

#[track_caller]
fn assert_nothing_is_restored(mut world: World) {
    assert_eq!(world.client.recorded(), 0);
    world.move_to_empty_broker();
    assert_eq!(world.count_sent(MethodKind::ExchangeDeclare), 0);
    assert_eq!(world.peer.queues(), []);
}

#[test]
fn after_a_restart_the_old_channel_works_with_all_that_it_had() {
    let (mut world, channel) = start();
    world.call(channel, ConfirmSelect::default());
    world.call(channel, BasicQos::new(2));
    world.call(channel, exchange("outer").durable(false));
    world.call(channel, exchange("inner").durable(false));
    world.call(channel, ExchangeBind::new("inner", "outer", "k"));
    world.subscribe(channel, QueueDeclare::new("q").durable(false).max_length(3));
    world.call(channel, QueueBind::new("q", "inner", "k"));

    world.peer.restart();
    assert_eq!(casualties(&world.recovered()), [""; 0]);
    for _ in 0..9 {
        world.client.publish(channel, &BasicPublish::new("outer", "k"), "job").unwrap();
    }
    let events = world.settle();
    assert_eq!((deliveries(&events).len(), outcomes(&events).len()), (2, 9));
    assert_eq!(bodies(&world.peer, "q").len(), 3);
}

#[test]
fn what_was_declared_with_no_wait_is_restored() {
    let (mut world, channel) = start();
    world.client.send(channel, exchange("x").no_wait(true)).unwrap();
    world.client.send(channel, QueueDeclare::new("q").no_wait(true)).unwrap();
    world.client.send(channel, QueueBind::new("q", "x", "k").no_wait(true)).unwrap();
    world.client.send(channel, consume("q", "c").no_wait(true)).unwrap();
    world.move_to_empty_broker();
    assert_eq!((bindings(&world.peer, "q"), consumers(&world.peer, "q")), (vec!["x:k".into()], 1));
}

#[test]
fn a_binding_outlives_the_channel_that_made_it() {
    let (mut world, channel) = start();
    world.subscribe(channel, QueueDeclare::new("q").auto_delete(true));
    let brief = world.channel();
    world.call(brief, QueueBind::new("q", "amq.direct", "k"));
    world.client.close_channel(brief).unwrap();
    world.settle();
    world.move_to_empty_broker();
    assert_eq!(bindings(&world.peer, "q"), ["amq.direct:k"]);
}

#[test]
fn a_server_named_queue_takes_its_binding_and_its_consumer_to_its_new_name() {
    let (mut world, channel) = start();
    let first = temporary_queue(&mut world, channel);
    let second = rename(&mut world, &first);
    let third = rename(&mut world, &second);
    assert_eq!((world.peer.queues().len(), consumers(&world.peer, &third)), (1, 1));
    assert_eq!(bindings(&world.peer, &third), ["amq.direct:k"]);
}

#[test]
fn a_renamed_queues_first_and_recent_names_still_work() {
    let (mut world, channel) = start();
    let mut names = vec![temporary_queue(&mut world, channel)];
    for _ in 0..12 {
        names.push(rename(&mut world, names.last().unwrap()));
    }
    for name in [&names[0], &names[5], &names[12]] {
        world.publish(channel, name, "hello").unwrap();
        assert_eq!(deliveries(&world.settle()).len(), 1);
    }
    world.call(channel, QueueUnbind::new(&names[11], "amq.direct", "k"));
    assert_eq!(bindings(&world.peer, &names[12]), [""; 0]);
    world.call(channel, QueueDelete::new(&names[0]));
    assert_nothing_is_restored(world);
}

#[test]
fn an_empty_name_still_means_the_last_declared_queue_after_a_recovery() {
    let (mut world, channel) = start();
    world.call(channel, BasicQos::new(1));
    let first = world.declare(channel, QueueDeclare::temporary());
    let name = rename(&mut world, &first);
    world.client.request(channel, QueueBind::new("", "amq.direct", "")).unwrap();
    world.call(channel, QueueBind::new("", "amq.topic", "k"));
    assert_eq!(bindings(&world.peer, &name), [format!("amq.direct:{name}"), "amq.topic:k".into()]);
}

#[test]
fn an_empty_name_behind_a_declaration_that_is_cut_off_means_no_other_queue() {
    let (mut world, channel) = start();
    world.declare(channel, QueueDeclare::new("innocent"));
    world.client.request(channel, QueueDeclare::temporary()).unwrap();
    world.client.send(channel, QueueBind::new("", "amq.direct", "k").no_wait(true)).unwrap();
    world.bounce();
    assert_eq!(bindings(&world.peer, "innocent"), [""; 0]);
}

#[test]
fn what_is_deleted_is_forgotten_with_its_bindings_and_consumers() {
    let (mut world, channel) = start();
    world.call(channel, exchange("x"));
    world.subscribe(channel, QueueDeclare::new("q"));
    world.call(channel, QueueBind::new("q", "x", "k"));
    world.call(channel, QueueBind::new("q", "amq.direct", "k"));
    world.call(channel, ExchangeDelete::new("x"));
    assert_eq!(world.client.recorded(), 3);
    world.call(channel, QueueDelete::new("q"));
    assert_nothing_is_restored(world);
}

#[test]
fn a_binding_is_the_same_whatever_the_order_of_its_arguments() {
    let (mut world, channel) = start();
    world.declare(channel, QueueDeclare::new("q"));
    world.call(channel, QueueBind::new("q", "amq.match", "").argument("a", 1).argument("b", 2));
    world.call(channel, QueueBind::new("q", "amq.match", "").argument("a", 3));
    world.call(channel, QueueUnbind::new("q", "amq.match", "").argument("b", 2).argument("a", 1));
    world.move_to_empty_broker();
    let kept = QueueBind::new("q", "amq.match", "").argument("a", 3);
    assert!(world.sent().contains(&kept.into()));
    assert_eq!(world.count_sent(MethodKind::QueueBind), 1);
}

#[test]
fn an_auto_delete_queue_goes_with_its_last_consumer_and_takes_its_exchanges_along() {
    let (mut world, channel) = start();
    world.call(channel, exchange("outer").auto_delete(true));
    world.call(channel, exchange("inner").auto_delete(true));
    world.call(channel, ExchangeBind::new("inner", "outer", "k"));
    world.subscribe(channel, QueueDeclare::new("q").auto_delete(true));
    world.call(channel, consume("q", "second"));
    world.call(channel, QueueBind::new("q", "inner", "k"));
    world.call(channel, BasicCancel::new("q"));
    assert_eq!(world.client.recorded(), 6);
    world.call(channel, BasicCancel::new("second"));
    assert_nothing_is_restored(world);
}

#[test]
fn an_auto_delete_exchange_goes_with_its_last_binding() {
    let (mut world, channel) = start();
    world.call(channel, exchange("x").auto_delete(true));
    for key in ["a", "b"] {
        world.call(channel, ExchangeBind::new("amq.direct", "x", key));
    }
    world.call(channel, ExchangeUnbind::new("amq.direct", "x", "a"));
    assert_eq!(world.client.recorded(), 2);
    world.call(channel, ExchangeUnbind::new("amq.direct", "x", "b"));
    assert_nothing_is_restored(world);
}

#[test]
fn a_queue_that_somebody_else_deletes_under_its_consumer_is_forgotten() {
    let (mut world, channel) = start_with(Script::new(), Policy::new());
    world.subscribe(channel, QueueDeclare::new("q"));
    world.peer.refuse(ReplyCode::NOT_FOUND, |method| method.kind() == MethodKind::QueueDeclare);
    // The first channel has the same id on both sides.
    world.peer.server.cancel(channel, "q").unwrap();
    assert!(matches!(world.settle()[..], [Event::Client(ClientEvent::Cancelled { .. })]));
    assert_eq!(world.client.recorded(), 0);
}

#[test]
fn the_cancel_for_a_deleted_queue_does_not_take_its_successor() {
    let (mut world, channel) = start();
    world.subscribe(channel, QueueDeclare::new("q"));
    world.client.send(channel, QueueDelete::new("q").no_wait(true)).unwrap();
    world.client.send(channel, QueueDeclare::new("q").no_wait(true)).unwrap();
    assert!(matches!(world.settle()[..], [Event::Client(ClientEvent::Cancelled { .. })]));
    world.move_to_empty_broker();
    assert_eq!(consumers(&world.peer, "q"), 0);
}

#[test]
fn passive_and_refused_declarations_are_not_recorded() {
    let (mut world, channel) = start();
    world.peer.seed("theirs", "").unwrap();
    world.call(channel, QueueDeclare::new("theirs").passive(true));
    world.call(channel, exchange("amq.direct").passive(true));
    world.client.request(channel, QueueDeclare::new("theirs").durable(false)).unwrap();
    world.client.send(channel, exchange("behind").no_wait(true)).unwrap();
    world.settle();
    assert_nothing_is_restored(world);
}

#[test]
fn of_the_requests_that_a_loss_cuts_off_only_removals_count() {
    let (mut world, channel) = start();
    world.declare(channel, QueueDeclare::new("old"));
    let delete = world.client.request(channel, QueueDelete::new("old")).unwrap();
    let declare = world.client.request(channel, QueueDeclare::new("new")).unwrap();
    let failed = world.bounce().into_iter().filter_map(|event| match event {
        Event::Client(ClientEvent::Failed { request, .. }) => Some(request),
        _ => None,
    });
    assert_eq!(Vec::from_iter(failed), [delete, declare]);
    assert_nothing_is_restored(world);
}

#[test]
fn a_queue_that_has_expired_is_forgotten_and_one_in_use_is_not() {
    let (mut world, channel) = start();
    let expiring = |name| QueueDeclare::new(name).expires(60 * SECOND);
    world.declare(channel, expiring("idle"));
    world.declare(channel, expiring("polled"));
    world.subscribe(channel, expiring("consumed"));
    world.pass(40 * SECOND);
    world.call(channel, BasicGet::new("polled"));
    world.pass(40 * SECOND);
    world.move_to_empty_broker();
    let names = world.peer.queues().into_iter().map(|queue| queue.name);
    assert_eq!(Vec::from_iter(names), ["consumed", "polled"]);
}

#[test]
fn expired_queues_do_not_pile_up_in_the_record() {
    let (mut world, channel) = start();
    for index in 0..200 {
        world.declare(channel, QueueDeclare::new(format!("q{index}")).expires(SECOND));
        world.pass(SECOND);
    }
    assert!(world.client.recorded() < 5);
}
