//! The memory limit, and clients that must not harm others.

use crate::support::*;

const KIB: usize = 1 << 10;

#[test]
fn the_memory_limit_blocks_publishers_while_consumers_drain() {
    let simulation = Simulation::with_config(Config::new().memory_limit(35 * KIB));
    let (mut publisher, mut consumer) = (simulation.connect(), simulation.connect());
    publisher.declare("q".into());
    (0..10u8).for_each(|number| publisher.publish("", "q", &[number; 10 * KIB][..]));
    assert_eq!(publisher.notice(), ConnectionBlocked::default().reason("low on memory").into());

    consumer.consume("q", "c");
    for number in 0..10 {
        assert!(simulation.model().memory_used() < 50 * KIB);
        assert_eq!(consumer.message().body()[0], number);
        consumer.send(ack(u64::from(number) + 1, false));
    }
    assert_eq!((publisher.probe(), simulation.model().memory_used()), (Ok(()), 0));
    assert_eq!(publisher.inbox.back(), Some(&(0, Command::Method(ConnectionUnblocked {}.into()))));
}

#[test]
fn a_publisher_on_a_socket_waits_at_the_memory_limit_and_loses_nothing() {
    let site = Site::with_config(Config::new().memory_limit(256 * KIB));
    let mut consumer = site.connect();
    consumer.declare("q".into());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut publisher = site.connect();
            (0..=255).for_each(|number| publisher.publish("", "q", &[number; 32 * KIB][..]));
            publisher.probe().unwrap();
        });
        eventually(|| site.broker().memory_used() > 256 * KIB);
        consumer.call(consume("c").no_ack(true));
        for number in 0..=255 {
            assert!(site.broker().memory_used() < 300 * KIB);
            assert_eq!(consumer.message().body()[0], number);
        }
    });
}

#[test]
fn a_message_in_many_queues_counts_once() {
    let simulation = Simulation::new();
    let mut peer = simulation.connect();
    (0..10).for_each(|_| drop(peer.bound("amq.fanout", "")));
    peer.publish("amq.fanout", "", &[0; 10 * KIB][..]);
    assert!((10 * KIB..11 * KIB).contains(&simulation.model().memory_used()));
    drop(peer);
    assert_eq!(simulation.model().memory_used(), 0);
}

#[test]
fn a_body_above_16_mib_is_refused_at_its_header() {
    let mut peer = Simulation::new().connect();
    peer.write(script().method(1, to_queue()).header(1, (16 << 20) + 1));
    assert_eq!(peer.reply(), Err(Soft(406)));
}

#[test]
fn a_consumer_that_does_not_read_leaves_the_messages_to_others() {
    let simulation = Simulation::new();
    let (mut stalled, mut healthy) = (simulation.connect(), simulation.connect());
    stalled.declare("q".into());
    stalled.call(consume("stalled").no_ack(true).priority(9));
    (0..100).for_each(|_| healthy.publish("", "q", &[b'm'; 32 * KIB][..]));
    healthy.call(consume("healthy").no_ack(true));
    let count = |peer: &mut Peer| std::iter::from_fn(|| peer.event().ok()).count();
    let (taken, stuck) = (count(&mut healthy), count(&mut stalled));
    assert!(stuck < 10 && taken + stuck == 100, "{taken} and {stuck}");
}

#[test]
fn a_client_that_asks_and_never_reads_is_no_longer_read() {
    let mut model = Model::new(Config::new()).unwrap();
    let id = model.connect(None);
    model.receive(id, &opening(tune_ok(1, 131_072, 0)).method(1, ChannelOpen {}).0);
    let Script(returned) = script().message(1, to_queue().mandatory(true), [0; 100 * KIB]);
    let is_left_unread = (0..1000).any(|_| {
        model.receive(id, &returned);
        !model.wants_input(id)
    });
    assert!(is_left_unread);

    let mut output = Output::default();
    model.take_output(id, &mut output);
    model.advance_output(id, output.len());
    assert!(model.wants_input(id));
}

#[test]
fn stalled_and_malformed_sockets_harm_no_other() {
    let site = Site::embedded();
    let (_mute, mut half, mut deaf) = (site.dial(), site.connect(), site.connect());
    half.write(script().method(1, to_queue()).header(1, 100).head(3, 1, 100));
    // More than the socket's buffers hold.
    (0..32).for_each(|_| site.broker().seed("q", &vec![0; 512 * KIB][..]).unwrap());
    deaf.send(consume("c").no_ack(true));
    let mut garbled = site.connect();
    garbled.write([0xAB; 100]);
    assert_eq!(garbled.reply(), Err(Hard(501)));

    let mut peer = site.connect();
    let queue = peer.queue_of("a");
    assert_eq!(peer.drain(&queue), "a");
    site.broker().cut_connections();
    assert_eq!(site.connect().probe(), Ok(()));
}

#[test]
fn no_corrupted_byte_of_a_session_disturbs_another_connection() {
    let start = opening(tune_ok(1, 8192, 0)).method(1, ChannelOpen {});
    let Script(session) = plain_requests()
        .into_iter()
        .fold(start.method(1, ExchangeDeclare::new("y", "fanout")), |script, request| {
            script.method(1, request).message(1, to_queue(), "m")
        });
    let simulation = Simulation::new();
    let mut bystander = simulation.connect();
    let queue = bystander.queue_of("a");
    for (index, flip) in (0..session.len()).flat_map(|index| [(index, 1), (index, 0xFF)]) {
        let mut corrupted = session.clone();
        corrupted[index] ^= flip;
        let mut peer = simulation.dial(None, ClientConfig::new());
        peer.write(corrupted);
        drop(peer);
        // So that each round meets the same names as the first.
        bystander.call(QueueDelete::new("q"));
        ["x", "y"].into_iter().for_each(|name| drop(bystander.call(ExchangeDelete::new(name))));
    }
    assert_eq!(bystander.drain(&queue), "a");
}

/// A matcher that backtracks would need more than 2^60 steps, and the read would time out.
#[test]
fn a_pattern_full_of_hashes_is_matched() {
    let site = std::mem::ManuallyDrop::new(Site::embedded());
    let mut peer = site.connect();
    let queues =
        ["#.".repeat(126), "#.a.".repeat(63)].map(|start| peer.bound("amq.topic", &(start + "z")));
    for end in ["y", "z"] {
        peer.publish("amq.topic", &("a.".repeat(126) + end), end);
    }
    assert_eq!(queues.map(|queue| peer.drain(&queue)), ["z", "z"]);
    // Not dropped on a failure, which would wait for the broker's thread.
    drop(std::mem::ManuallyDrop::into_inner(site));
}
