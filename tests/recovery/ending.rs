//! A close by the application is final, in whatever phase it comes.

use crate::support::*;

type Approach = fn(&mut World);

const PHASES: [(&str, Approach); 6] = [
    ("up", |_| {}),
    ("waiting to dial", |world| drop(world.begin_outage())),
    ("about to be told to dial", |world| {
        world.unreachable.insert(1, Loss::BothSides);
        world.lose(Loss::BothSides);
        world.until(|event| matches!(event, Event::AttemptFailed { .. }));
    }),
    ("dialling", |world| {
        world.lose(Loss::BothSides);
        world.until_dial();
    }),
    ("logging in", |world| stop_at(world, MethodKind::ConnectionStartOk)),
    ("restoring", |world| stop_at(world, MethodKind::QueueDeclare)),
];

fn stop_at(world: &mut World, kind: MethodKind) {
    world.lose(Loss::BothSides);
    world.until_sent(kind);
}

/// It has a consumer, and a publish that awaits its confirm or its turn to be sent again.
fn busy_world(approach: Approach) -> (World, ChannelId) {
    let policy = Policy::new().republish(true);
    let (mut world, channel) = World::new(broker(), vec![config(); 2], policy, 1).opened();
    world.subscribe(channel, QueueDeclare::new("q"));
    world.call(channel, ConfirmSelect::default());
    world.publish(channel, "nowhere", "pending").unwrap();
    approach(&mut world);
    (world, channel)
}

#[track_caller]
fn assert_has_ended(world: &mut World, events: &[Event<'_>], phase: &str) {
    assert!(matches!(outcomes(events)[..], [(1, Outcome::Unknown(_))]), "{phase}: {events:?}");
    assert_eq!(steps(events), [], "{phase}");
    assert!(world.client.is_finished() && !world.client.is_recovering(), "{phase}");
    assert_eq!((world.client.deadline(), world.client.recorded()), (None, 0), "{phase}");
    assert_eq!(world.pass(PATIENCE), [], "{phase}");
    assert_eq!(world.peer.connection_count(), 0, "{phase}");
}

#[test]
fn a_close_ends_well_and_for_good_in_every_phase() {
    for (phase, approach) in PHASES {
        let (mut world, channel) = busy_world(approach);
        world.client.close(world.now);
        world.client.close(world.now);
        let events = world.settle();
        assert!(
            matches!(events.last(), Some(Event::Client(ClientEvent::Closed(r))) if r.is_normal()),
            "{phase}"
        );
        assert_has_ended(&mut world, &events, phase);
        assert_eq!(world.failure, None, "{phase}");
        let late = world.publish(channel, "q", "late").unwrap_err();
        assert_eq!(late.code(), Some(ReplyCode::SUCCESS), "{phase}: {late}");
    }
}

#[test]
fn an_abort_ends_for_good_in_every_phase() {
    for (phase, approach) in PHASES {
        let (mut world, channel) = busy_world(approach);
        world.client.abort(Error::Aborted);
        let events = world.settle();
        assert_has_ended(&mut world, &events, phase);
        assert_eq!(world.failure, Some(Error::Aborted), "{phase}");
        assert_eq!(world.publish(channel, "q", "late"), Err(Error::Aborted), "{phase}");
    }
}

#[test]
fn a_close_during_a_dial_does_not_wait_for_the_socket() {
    let mut world = World::new(broker(), vec![config()], Policy::new(), 1);
    world.until_dial();
    world.client.close(world.now);
    assert!(matches!(world.next_event(), Some(Event::Client(ClientEvent::Closed(_)))));
    assert!(world.client.is_finished());
}

#[test]
fn a_loss_during_the_close_is_not_recovered_from() {
    for loss in [Loss::BothSides, Loss::Silent] {
        let (mut world, _) = busy_world(|_| {});
        world.client.close(world.now);
        world.lose(loss);
        let events = world.pass(60 * SECOND);
        assert_has_ended(&mut world, &events, "closing");
        assert!(world.failure.is_some());
    }
}

#[test]
fn a_channel_that_is_closed_during_an_outage_ends_at_once_and_is_not_reopened() {
    let (mut world, channel) = busy_world(|world| drop(world.begin_outage()));
    world.client.close_channel(channel).unwrap();
    let events = world.settle();
    assert!(matches!(outcomes(&events)[..], [(1, Outcome::Unknown(_))]));
    assert!(
        matches!(events.last(), Some(Event::ChannelClosed { reason, .. }) if reason.is_normal())
    );
    assert!(!world.recovered().contains(&Event::Client(ClientEvent::ChannelOpened(channel))));
    assert_eq!(consumers(&world.peer, "q"), 0);
}

#[test]
fn a_channel_whose_close_a_loss_cuts_off_stays_closed() {
    let (mut world, channel) = start();
    world.client.close_channel(channel).unwrap();
    let events = world.bounce();
    assert!(events.iter().any(|event| matches!(event, Event::ChannelClosed { .. })));
    assert!(!events.contains(&Event::Client(ClientEvent::ChannelOpened(channel))));
}

#[test]
fn a_channel_that_the_broker_closed_stays_closed() {
    let (mut world, channel) = start();
    world.subscribe(channel, QueueDeclare::new("q"));
    world.publish(channel, "q", "").unwrap();
    world.client.request(channel, QueueDeclare::new("missing").passive(true)).unwrap();
    assert_eq!(steps(&world.pass(60 * SECOND)), []);
    assert_eq!(world.publish(channel, "q", "").unwrap_err().code(), Some(ReplyCode::NOT_FOUND));

    assert!(!world.bounce().contains(&Event::Client(ClientEvent::ChannelOpened(channel))));
    assert_eq!(consumers(&world.peer, "q"), 0);
    let successor = world.channel();
    assert_eq!(successor.number(), channel.number());
    assert!(world.publish(channel, "q", "").is_err());
}

#[test]
fn a_channel_opened_in_the_midst_of_anothers_end_takes_none_of_its_events() {
    let (mut world, channel) = start();
    world.subscribe(channel, QueueDeclare::new("q").auto_delete(true));
    let refused = world.client.request(channel, BasicGet::new("missing")).unwrap();
    let behind = world.client.request(channel, BasicQos::new(1)).unwrap();
    world.until(|event| ended_request(event) == Some(refused));

    let successor = world.client.open_channel().unwrap();
    assert_eq!(successor.number(), channel.number());
    let events = world.settle();
    let [failed, Event::ChannelClosed { .. }, Event::Client(ClientEvent::ChannelOpened(_))] =
        &events[..]
    else {
        panic!("{events:?}")
    };
    assert_eq!((ended_request(failed), world.client.recorded()), (Some(behind), 0));
}
