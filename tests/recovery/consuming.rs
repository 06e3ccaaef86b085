//! Stale tags, and how consumers start again.

use amqp_sansio::{Command, Content, Message, Properties, Server, StreamOffset, Table, Verdict};

use crate::support::*;

/// A consumer that holds the one message of the queue `q`.
fn holding() -> (World, Delivery<'static>) {
    let (mut world, channel) = start();
    world.peer.seed("q", "job").unwrap();
    world.client.request(channel, consume("q", "c")).unwrap();
    let delivery = deliveries(&world.settle()).remove(0);
    (world, delivery)
}

/// Delivers with the header that a stream adds. A relay does not mind if consume-ok is yet to come.
fn deliver_at(server: &mut Server, channel: ChannelId, tag: &str, offset: u64) {
    let properties = Properties::new().with_header("x-stream-offset", offset);
    let method = BasicDeliver::new(tag, "", "log").delivery_tag(offset + 1);
    let message = Message::new(method, Content::new("").properties(&properties)).unwrap();
    server.relay(channel, &Command::Message(message), Instant::ZERO).unwrap();
}

/// Recovers, and gives the arguments with which the only consumer has started again.
fn restored_arguments<P: Peer>(world: &mut World<P>) -> Table<'static> {
    world.bounce();
    let arguments = world.sent().into_iter().find_map(|method| match method {
        Method::BasicConsume(consume) => Some(consume.arguments.into_owned()),
        _ => None,
    });
    arguments.expect("the consumer is restored")
}

fn restored_offset(world: &mut World<Script>) -> Option<i64> {
    restored_arguments(world).get("x-stream-offset")?.as_i64()
}

fn stream_consumer(from: StreamOffset) -> (World<Script>, ChannelId) {
    let (mut world, channel) = start_with(Script::new(), Policy::new());
    world.call(channel, consume("log", "c").stream_offset(from));
    (world, channel)
}

#[test]
fn a_stale_tag_sends_nothing_though_a_new_delivery_has_its_number_on_the_wire() {
    let (mut world, old) = holding();
    let new = deliveries(&world.bounce()).remove(0);
    assert!(new.redelivered);
    let (channel, delivery_tag) = (old.tag.channel, old.tag.number);
    let verdicts =
        [Verdict::Ack, Verdict::Nack { requeue: true }, Verdict::Reject { requeue: false }];
    for verdict in verdicts {
        assert_eq!(world.client.settle(old.tag, verdict), STALE);
    }
    assert_eq!(world.client.send(channel, BasicAck { delivery_tag, multiple: true }), STALE);
    assert!(!world.client.has_output());

    world.client.ack(new.tag).unwrap();
    assert_eq!(world.settle(), []);
    assert_eq!(world.sent().pop(), Some(BasicAck { delivery_tag, multiple: false }.into()));
    assert_eq!(world.peer.queue("q").unwrap().unsettled, 0);
}

#[test]
fn a_tag_is_stale_from_the_loss_on_and_through_later_recoveries() {
    let (mut world, first) = holding();
    world.begin_outage();
    assert_eq!(world.client.ack(first.tag), STALE);
    world.until_sent(MethodKind::BasicConsume);
    assert_eq!(world.client.ack(first.tag), STALE);
    let second = deliveries(&world.recovered()).remove(0);
    world.bounce();
    assert_eq!([first, second].map(|delivery| world.client.ack(delivery.tag)), [STALE; 2]);
}

#[test]
fn a_fetched_messages_tag_goes_stale_too() {
    let (mut world, channel) = start();
    world.peer.seed("q", "job").unwrap();
    let fetch = |world: &mut World| {
        world.bounce();
        world.client.request(channel, BasicGet::new("q")).unwrap();
        let Some(Event::Client(ClientEvent::Fetched { delivery, .. })) = world.settle().pop()
        else {
            panic!("empty")
        };
        delivery.tag
    };
    let tags = [fetch(&mut world), fetch(&mut world)];
    assert_eq!(tags.map(|tag| world.client.ack(tag)), [STALE, Ok(())]);
}

#[test]
fn a_delivery_that_comes_before_the_recovery_is_complete_can_be_acked() {
    let (mut world, first) = holding();
    world.subscribe(first.tag.channel, QueueDeclare::new("other"));
    world.lose(Loss::BothSides);
    let early =
        deliveries(&world.until(|event| matches!(event, Event::Client(ClientEvent::Delivery(_)))))
            .remove(0);
    assert!(world.client.is_recovering());
    world.client.ack(early.tag).unwrap();
    world.recovered();
    assert_eq!(world.peer.queue("q").unwrap().unsettled, 0);
}

#[test]
fn a_consumer_keeps_the_tag_that_the_server_gave_it_and_its_no_ack() {
    let (mut world, channel) = start();
    world.declare(channel, QueueDeclare::new("q"));
    let started = world.call(channel, BasicConsume::new("q").no_ack(true));
    let Method::BasicConsumeOk(ok) = started else { panic!("{started:?}") };
    world.bounce();
    world.peer.seed("q", "job").unwrap();
    let delivery = deliveries(&world.settle()).remove(0);
    assert_eq!((delivery.consumer_tag(), delivery.needs_ack), (ok.consumer_tag.view(), false));
}

#[test]
fn each_consumer_gets_back_the_prefetch_that_it_started_with() {
    let (mut world, channel) = start();
    for (queue, prefetch) in [("a", 1), ("b", 3)] {
        world.call(channel, BasicQos::new(prefetch));
        world.subscribe(channel, QueueDeclare::new(queue));
    }
    world.call(channel, BasicQos::new(2));
    world.bounce();
    world.subscribe(channel, QueueDeclare::new("c"));
    let unsettled = ["a", "b", "c"].map(|queue| {
        (0..5).for_each(|_| world.peer.seed(queue, "job").unwrap());
        world.peer.queue(queue).unwrap().unsettled
    });
    assert_eq!(unsettled, [1, 3, 2]);
}

#[test]
fn a_consumer_that_is_cancelled_during_an_outage_ends_at_once() {
    let (mut world, delivery) = holding();
    world.begin_outage();
    assert_eq!(world.client.cancel(delivery.tag.channel, b"c"), Ok(None));
    world.recovered();
    assert_eq!(consumers(&world.peer, "q"), 0);
}

#[test]
fn a_stream_consumer_resumes_after_the_last_offset_that_it_has_seen() {
    let (mut world, channel) = stream_consumer(StreamOffset::Offset(0));
    assert_eq!(restored_offset(&mut world), Some(0));
    (0..=500).for_each(|offset| deliver_at(&mut world.peer.server, channel, "c", offset));
    assert_eq!(deliveries(&world.settle()).len(), 501);
    deliver_at(&mut world.peer.server, channel, "c", 501);
    assert_eq!([(); 2].map(|()| restored_offset(&mut world)), [Some(501); 2]);
}

#[test]
fn a_stream_consumer_that_has_had_nothing_resumes_from_before_the_time_of_its_start() {
    for (first, again) in [
        (None, "110s"),
        (Some("next"), "110s"),
        (Some("last"), "110s"),
        (Some("2m"), "230s"),
        (Some("first"), "first"),
    ] {
        let (mut world, channel) = start_with(Script::named("RabbitMQ"), Policy::new());
        world.declare(channel, QueueDeclare::new("log").stream());
        let mut consume = consume("log", "c");
        first.into_iter().for_each(|first| consume.arguments.insert("x-stream-offset", first));
        world.call(channel, consume);
        world.pass(50 * SECOND);
        world.bounce();
        world.pass(50 * SECOND);
        let arguments = restored_arguments(&mut world);
        assert_eq!(arguments.get("x-stream-offset").unwrap().as_str(), Some(again));
    }
}

#[test]
fn only_a_streams_consumer_takes_the_offset_header_for_its_position() {
    let plain = QueueDeclare::new("log");
    for (declare, offset) in [(plain.clone().stream(), Some(8)), (plain, None)] {
        let (mut world, channel) = start_with(Script::new(), Policy::new());
        world.subscribe(channel, declare);
        deliver_at(&mut world.peer.server, channel, "log", 7);
        world.settle();
        assert_eq!(restored_offset(&mut world), offset);
    }
}

#[test]
fn stream_deliveries_that_overtake_their_consume_ok_count() {
    for tag in ["own", ""] {
        let (mut world, channel) = start_with(Script::new(), Policy::new());
        let mut offsets = 40..;
        world.peer.set_rule(move |server, event, _| {
            if let server::Event::Request { id, method: Method::BasicConsume(consume) } = event {
                let tag = consume.consumer_tag.to_string();
                offsets.by_ref().take(2).for_each(|at| deliver_at(server, id.channel(), &tag, at));
            }
            false
        });
        world.call(channel, consume("log", tag).stream_offset(StreamOffset::Next));
        assert_eq!([(); 2].map(|()| restored_offset(&mut world)), [Some(42), Some(44)]);
    }
}

#[test]
fn a_consumers_arguments_can_be_edited_before_they_are_replayed() {
    let (mut world, delivery) = holding();
    let (channel, edited) = (delivery.tag.channel, Table::new().with("x-priority", 7));
    world.begin_outage();
    world.client.set_recovery_arguments(channel, b"c", edited.clone()).unwrap();
    assert_eq!(restored_arguments(&mut world), edited);
    let unknown = world.client.set_recovery_arguments(channel, b"other", edited);
    assert_eq!(unknown, Err(Error::Misuse(Fault::UnknownConsumer)));
}

#[test]
fn an_edited_offset_holds_until_the_next_delivery() {
    let mut unmarked = start_with(Script::new(), Policy::new());
    unmarked.0.call(unmarked.1, consume("log", "c"));
    for (mut world, channel) in [stream_consumer(StreamOffset::First), unmarked] {
        deliver_at(&mut world.peer.server, channel, "c", 90);
        world.settle();
        let rewound = Table::new().with("x-stream-offset", 10);
        world.client.set_recovery_arguments(channel, b"c", rewound).unwrap();
        assert_eq!(restored_offset(&mut world), Some(10));
        deliver_at(&mut world.peer.server, channel, "c", 10);
        world.settle();
        assert_eq!(restored_offset(&mut world), Some(11));
    }
}
