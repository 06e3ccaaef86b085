//! A consumer that the broker cancels, whether or not its queue has gone.

use crate::support::*;

/// A consumer `q` of a bound queue `q`, whose cancel the server has just sent.
fn cancelled(policy: Policy) -> (World<Script>, ChannelId) {
    let (mut world, channel) = start_with(Script::named("RabbitMQ"), policy);
    world.subscribe(channel, QueueDeclare::new("q"));
    world.call(channel, QueueBind::new("q", "amq.direct", "k"));
    // The first channel has the same id on both sides.
    world.peer.server.cancel(channel, "q").unwrap();
    (world, channel)
}

fn is_cancel(event: &Event<'_>) -> bool {
    matches!(event, Event::Client(ClientEvent::Cancelled { .. }))
}

fn is_probe(method: &Method<'_>) -> bool {
    matches!(method, Method::QueueDeclare(declare) if declare.passive)
}

#[test]
fn the_client_cancels_it_too_and_the_application_hears_only_of_the_brokers_cancel() {
    for policy in [Policy::new(), Policy::off()] {
        let (mut world, _) = cancelled(policy);
        assert!(matches!(&world.settle()[..], [only] if is_cancel(only)));
        assert_eq!(world.count_sent(MethodKind::BasicCancel), 1);
    }
}

#[test]
fn a_queue_that_still_exists_is_restored_without_the_consumer() {
    let (mut world, _) = cancelled(Policy::new());
    world.settle();
    assert_eq!(world.count_sent(MethodKind::ChannelClose), 1, "the scratch channel is closed");
    world.bounce();
    let kinds = [MethodKind::QueueDeclare, MethodKind::QueueBind, MethodKind::BasicConsume];
    assert_eq!(kinds.map(|kind| world.count_sent(kind)), [1, 1, 0]);
}

#[test]
fn a_queue_is_forgotten_only_if_the_broker_says_that_there_is_none() {
    for (code, text, recorded) in [
        (404, "no queue 'q' in vhost '/'", 0),
        (404, "home node 'a' of durable queue 'q' in vhost '/' is down or inaccessible", 2),
        (404, "queue 'q' may be stopping or being demoted", 2),
        (403, "access to queue 'q' refused", 2),
    ] {
        let (mut world, channel) = cancelled(Policy::new());
        world.peer.set_rule(move |server, event, now| match event {
            server::Event::Request { id, method } if is_probe(method) => {
                server.refuse(*id, ReplyCode(code), text, now).is_ok()
            }
            _ => false,
        });
        assert!(matches!(&world.settle()[..], [only] if is_cancel(only)));
        assert_eq!(world.client.recorded(), recorded, "{text}");
        world.call(channel, BasicQos::new(1));
    }
}

#[test]
fn a_queue_that_is_declared_again_outlasts_the_news_that_it_was_gone() {
    let (mut world, channel) = cancelled(Policy::new());
    let (held, probes) = std::sync::mpsc::channel();
    world.peer.set_rule(move |_, event, _| match event {
        server::Event::Request { id, method } if is_probe(method) => held.send(*id).is_ok(),
        _ => false,
    });
    world.settle();
    world.declare(channel, QueueDeclare::new("q"));
    let probe = probes.try_recv().unwrap();
    world.peer.server.refuse(probe, ReplyCode::NOT_FOUND, "no queue 'q'", world.now).unwrap();
    world.settle();
    assert_eq!(world.client.recorded(), 2);
}

#[test]
fn the_tag_can_be_used_again_at_once() {
    for no_wait in [false, true] {
        let (mut world, channel) = cancelled(Policy::new());
        world.until(is_cancel);
        world.client.send(channel, consume("q", "q").no_wait(no_wait)).unwrap();
        world.settle();
        world.peer.server.deliver(channel, BasicDeliver::new("q", "", "q"), "m").unwrap();
        assert_eq!((deliveries(&world.settle()).len(), world.client.recorded()), (1, 3));
    }
}

#[test]
fn a_consumer_that_has_taken_the_tag_meanwhile_is_left_alone() {
    let (mut world, channel) = cancelled(Policy::new());
    world.client.request(channel, BasicCancel::new("q")).unwrap();
    world.client.request(channel, consume("q", "q")).unwrap();
    world.settle();
    assert_eq!((world.count_sent(MethodKind::BasicCancel), world.client.recorded()), (1, 3));
}
