//! How many round trips a recovery takes, and when publishing resumes.

use crate::support::*;

/// Cuts the connection, and counts the round trips until `Recovered`, TCP's own among them.
fn round_trips_to_recover<P: Peer>(world: &mut World<P>) -> usize {
    world.until_dial();
    for count in 1.. {
        while let Some(event) = world.next_event() {
            if event == Event::Recovered {
                return count;
            }
        }
        assert!(world.round_trip(), "the recovery waits for a timer");
    }
    unreachable!()
}

fn with_subscriptions(count: usize, declares: bool) -> World {
    let (mut world, channel) = start();
    world.call(channel, ConfirmSelect::default());
    for queue in (0..count).map(|number| number.to_string()) {
        world.peer.declare_queue("/", QueueDeclare::new(&queue)).unwrap();
        if declares {
            world.client.request(channel, QueueDeclare::new(&queue)).unwrap();
        }
        world.client.request(channel, QueueBind::new(&queue, "amq.direct", &queue)).unwrap();
        world.client.request(channel, consume(&queue, &queue)).unwrap();
    }
    world.settle();
    world.replace_broker();
    world
}

#[test]
fn any_number_of_queues_bindings_and_consumers_come_back_in_five_round_trips() {
    for count in [1, 100, 10_000] {
        let mut world = with_subscriptions(count, true);
        assert_eq!(round_trips_to_recover(&mut world), 5);
        let is_whole =
            |it: &&amqp_sansio_broker::QueueInfo| (it.bindings.len(), it.consumers) == (1, 1);
        assert_eq!(world.peer.queues().iter().filter(is_whole).count(), count);
    }
}

#[test]
fn a_hundred_refusals_add_only_a_few_round_trips() {
    let mut world = with_subscriptions(100, false);
    assert_eq!(round_trips_to_recover(&mut world), 7);
    assert_eq!(world.client.waiting().len(), 200);
}

#[test]
fn thousands_of_refusals_cost_requests_in_proportion() {
    for (count, kind) in [(3000, MethodKind::QueueDeclare), (1000, MethodKind::BasicConsume)] {
        let (mut world, channel) = start_with(Script::new(), Policy::new());
        for name in (0..count).map(|number| number.to_string()) {
            let request: Method<'_> = match kind {
                MethodKind::QueueDeclare => QueueDeclare::new(&name).into(),
                _ => consume(&name, &name).into(),
            };
            world.client.request(channel, request).unwrap();
        }
        world.settle();
        world.peer.set_rule(move |server, event, now| match event {
            server::Event::Request { id, .. } if id.kind() == kind => {
                server.refuse(*id, ReplyCode::RESOURCE_LOCKED, "no", now).is_ok()
            }
            _ => false,
        });
        world.lose(Loss::BothSides);
        assert!(round_trips_to_recover(&mut world) < 15 + count / 50);
        assert!(world.count_sent(kind) < 14 * count, "{}", world.count_sent(kind));
    }
}

#[test]
fn a_publish_is_taken_once_its_routing_is_back_and_waits_for_no_other_channels_consumer() {
    let (mut world, consuming) = start_with(Script::new(), Policy::new());
    let publishing = world.channel();
    world.subscribe(consuming, QueueDeclare::new("q"));
    world.call(consuming, QueueBind::new("q", "amq.direct", "k"));
    let requests =
        world.peer.hold(|it| matches!(it, Method::QueueBind(_) | Method::BasicConsume(_)));
    world.begin_outage();
    world.pass(SECOND);
    assert_eq!(world.publish(publishing, "q", ""), Err(Error::Recovering));

    let bind = requests.try_iter().find(|id| id.kind() == MethodKind::QueueBind).unwrap();
    world.peer.server.accept(bind).unwrap();
    assert_eq!(steps(&world.settle()), []);
    assert_eq!(world.publish(publishing, "q", ""), Ok(None));
    assert_eq!(world.publish(consuming, "q", ""), Err(Error::Recovering));
}
