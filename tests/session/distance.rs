//! How many round trips each job takes, TCP's own among them, and calls that precede the broker.

use amqp_sansio::recovery::{Entity, Policy};
use amqp_sansio::{ExchangeKind, Fault, ReplyCode, Topology};
use amqp_sansio_broker::{Config as BrokerConfig, Model, User};

use crate::support::*;

/// Makes the call before each round trip, until it is done, and counts those.
#[track_caller]
fn count(world: &mut World, mut call: impl FnMut(&mut Session) -> Result<()>) -> usize {
    for count in 0.. {
        while world.next_event().is_some() {}
        match call(&mut world.client) {
            Err(Error::Pending(topic)) => assert!(world.round_trip(), "{topic:?} never comes"),
            done => return done.map(|()| count).unwrap(),
        }
        while world.read(usize::MAX).is_some() {}
    }
    unreachable!()
}

fn first_confirm(waits_for_open: bool) -> usize {
    let mut publish = None;
    1 + count(&mut World::new(Config::new()), |session| {
        if waits_for_open {
            session.poll_opened()?;
        }
        if publish.is_none() {
            let channel = session.open_channel()?;
            publish = session.publish(channel, &BasicPublish::new("", JOBS), "first")?;
        }
        session.poll_confirm(publish.unwrap())?
    })
}

#[test]
fn the_first_confirm_takes_five_round_trips_or_four_with_the_handshakes_last_flight() {
    assert_eq!([true, false].map(first_confirm), [5, 4]);
}

#[test]
fn a_hundred_tasks_declare_bind_and_consume_on_one_channel_in_three_round_trips() {
    let (mut fixture, channel) = start();
    let queues = Vec::from_iter((0..100).map(|number| format!("q{number}")));
    let mut total = 0;
    for binds in [false, true] {
        let requests = Vec::from_iter(queues.iter().map(|queue| {
            let request: Method<'_> = match binds {
                false => QueueDeclare::new(queue).into(),
                true => QueueBind::new(queue, "amq.direct", queue).into(),
            };
            fixture.session().request(channel, request).unwrap()
        }));
        total += count(&mut fixture.world, |session| session.poll_reply(requests[99]).map(drop));
    }
    let ids =
        Vec::from_iter(queues.iter().map(|it| fixture.session().consume(channel, it).unwrap()));
    total += count(&mut fixture.world, |session| session.poll_started(ids[99]).map(drop));
    assert_eq!(total, 3);
}

fn topology(queues: usize) -> Topology {
    let topology = Topology::new().exchange(ExchangeDeclare::new("x", ExchangeKind::Direct));
    (0..queues).map(|number| format!("q{number}")).fold(topology, |topology, queue| {
        topology.bind(QueueBind::new(&queue, "x", &queue)).queue(&queue)
    })
}

fn declare(fixture: &mut Fixture, topology: &Topology) -> Result<()> {
    let mut declaration = fixture.call(|session| session.declare(topology))?;
    fixture.call(|session| session.poll_declaration(&mut declaration))
}

#[test]
fn a_topology_of_any_size_is_declared_in_one_round_trip_and_is_recorded() {
    for queues in [1, 100, 10_000] {
        let (mut fixture, _) = start();
        let mut declaration = fixture.session().declare(&topology(queues)).unwrap();
        assert_eq!(count(&mut fixture.world, |it| it.poll_declaration(&mut declaration)), 1);
        assert_eq!(fixture.session().entities().len(), 2 * queues + 1);
    }
}

#[test]
fn a_topologys_refusal_names_the_entity_and_closes_no_channel_of_the_applications() {
    let (mut fixture, channel) = start();
    let topology = topology(2).queue(QueueDeclare::new(JOBS).max_length(1)).queue("later");
    let Err(Error::NotDeclared { entity, cause }) = declare(&mut fixture, &topology) else {
        panic!()
    };
    assert_eq!((*entity, cause.code()), (Entity::Queue(JOBS.into()), Some(ReplyCode(406))));
    let exists = ["q1", "later"].map(|queue| fixture.world.peer.queue(queue).is_some());
    assert_eq!((exists, fixture.session().is_channel_open(channel)), ([true, false], true));
}

#[test]
fn a_malformed_topology_is_named_before_any_of_it_is_sent() {
    for name in [String::new(), "q".repeat(256)] {
        let (mut fixture, _) = start();
        let declared = declare(&mut fixture, &topology(1).queue(&name));
        let Err(Error::NotDeclared { entity, cause }) = declared else { panic!("{declared:?}") };
        assert_eq!(*entity, Entity::Queue(name.into()));
        assert!(matches!(
            cause,
            amqp_sansio::Error::Misuse(Fault::QueueNameRequired | Fault::Encode(_))
        ));
        assert_eq!(fixture.session().output(), []);
    }
}

/// A session whose broker takes the login, and refuses the virtual host, with calls made meanwhile.
fn refused_with_calls() -> (Fixture, Model, amqp_sansio::RequestId, PublishId) {
    let mut world = World::new(Config::new().recovery(Policy::new().lazy()));
    let unprovisioned = BrokerConfig::new()
        .user(
            User::new("guest", "guest").allow("elsewhere", amqp_sansio_broker::Permissions::all()),
        )
        .virtual_host("elsewhere");
    let ready = std::mem::replace(&mut world.peer, Model::new(unprovisioned).unwrap());
    let mut calls = None;
    count(&mut world, |session| {
        let channel = session.open_channel()?;
        let declare = session.request(channel, QueueDeclare::new("early"))?;
        calls =
            session.publish(channel, &BasicPublish::new("", "early"), "m")?.map(|it| (declare, it));
        Ok(())
    });
    let mut fixture = Fixture::new(world);
    fixture.pass(Duration::from_secs(60));
    let refusals = fixture.notices.iter().filter(|it| matches!(it, Notice::AttemptFailed { cause, .. } if cause.code() == Some(ReplyCode::NOT_ALLOWED)));
    assert!(refusals.count() > 5, "{:?}", fixture.notices);
    let (declare, publish) = calls.unwrap();
    (fixture, ready, declare, publish)
}

#[test]
fn calls_that_went_with_a_handshake_that_was_refused_go_with_the_next() {
    let (mut fixture, ready, declare, publish) = refused_with_calls();
    let timeout = fixture.session().timeout_error(Topic::Reply(declare));
    assert!(matches!(timeout, Error::NotConnected(cause) if cause.code() == Some(ReplyCode(530))));
    fixture.world.peer = ready;
    fixture.call(|session| session.poll_reply(declare)).unwrap();
    assert_eq!(fixture.call(|session| session.poll_confirm(publish)), Ok(Ok(())));
    assert_eq!(fixture.counts("early"), (1, 0));
    assert_eq!(fixture.close(), Ok(()));
}

#[test]
fn such_calls_fail_if_no_connection_ever_opens() {
    let (mut fixture, _, declare, publish) = refused_with_calls();
    fixture.session().abandon_confirm(publish);
    assert!(matches!(fixture.close(), Err(Error::PublishesFailed { count: 1, .. })));
    assert!(matches!(fixture.session().poll_reply(declare), Err(Error::Client(_))));
}

#[test]
fn a_close_waits_for_what_went_with_the_handshake() {
    let mut world = World::new(Config::new());
    count(&mut world, |session| {
        let channel = session.open_channel_with(settings(ChannelMode::Plain))?;
        session.publish(channel, &BasicPublish::new("", JOBS), "m").map(drop)
    });
    let mut fixture = Fixture::new(world);
    assert_eq!((fixture.close(), fixture.counts(JOBS)), (Ok(()), (1, 0)));
}

#[test]
fn a_flush_fails_if_the_handshake_that_it_went_with_is_cut() {
    let mut world = World::new(Config::new().recovery(Policy::new().lazy()));
    let mut flush = None;
    count(&mut world, |session| {
        let channel = session.open_channel_with(settings(ChannelMode::Plain))?;
        session.publish(channel, &BasicPublish::new("", JOBS), "m")?;
        session.begin_flush(channel).map(|begun| flush = Some(begun))
    });
    world.client.handle_eof(None, world.now);
    assert!(matches!(world.client.poll_flush(&mut flush.unwrap()), Err(Error::Client(_))));
}

#[test]
fn a_loop_that_drops_each_channel_at_once_does_not_run_out_of_numbers() {
    let (mut fixture, _) = start();
    for _ in 0..5000 {
        let channel = fixture.call(Session::open_channel).unwrap();
        fixture.session().release_channel(channel);
    }
}
