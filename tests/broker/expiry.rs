//! What happens as time passes, in virtual time.

use crate::support::*;

fn lasting(ttl: u64) -> Properties {
    Properties::new().with_ttl(millis(ttl))
}

#[test]
fn the_lower_of_the_two_ttls_applies() {
    for (of_queue, of_message) in [(100, 500), (500, 100)] {
        let mut simulation = Simulation::new();
        let mut peer = simulation.connect();
        let queue = peer.declare(private().message_ttl(millis(of_queue)));
        peer.publish("", &queue, with("a", &lasting(of_message)));
        simulation.pass(millis(99));
        assert_eq!(simulation.ready(&queue), "a");
        simulation.pass(millis(1));
        assert_eq!(simulation.ready(&queue), "");
    }
}

#[test]
fn a_message_expires_only_at_the_head() {
    let mut simulation = Simulation::new();
    let mut peer = simulation.connect();
    let queue = peer.queue_of("a");
    peer.publish("", &queue, with("b", &lasting(10)));
    simulation.pass(millis(50));
    assert_eq!(peer.counts(&queue), Ok((2, 0)));
    let fetched = BasicGetOk::try_from(peer.get(&queue).method().into_owned()).unwrap();
    assert_eq!((fetched.message_count, peer.drain(&queue)), (0, String::new()));
}

#[test]
fn a_ttl_of_zero_delivers_only_to_a_waiting_consumer() {
    let mut peer = Simulation::new().connect();
    let queue = peer.declare(private().message_ttl(Duration::ZERO));
    peer.put(&queue, "a");
    peer.consume(&queue, "c");
    peer.put(&queue, "b");
    assert_eq!(peer.take(1), "c:b");
}

#[test]
fn a_requeued_message_keeps_its_deadline() {
    let mut simulation = Simulation::new();
    let mut peer = simulation.connect();
    let queue = peer.declare(private().message_ttl(millis(100)));
    peer.put(&queue, "a");
    peer.get(&queue);
    simulation.pass(millis(90));
    peer.call(reject(1, true));
    assert_eq!(simulation.ready(&queue), "a");
    simulation.pass(millis(10));
    assert_eq!(simulation.ready(&queue), "");
}

#[test]
fn a_queue_expires_when_nobody_consumes_gets_or_declares() {
    let mut simulation = Simulation::new();
    let mut peer = simulation.connect();
    let queue = peer.declare(private().expires(millis(100)));
    peer.consume(&queue, "c");
    simulation.pass(millis(1000));
    peer.call(cancel("c"));
    simulation.pass(millis(99));
    peer.drain(&queue);
    simulation.pass(millis(99));
    peer.call(passive(&queue));
    simulation.pass(millis(99));
    peer.put(&queue, "publishing-is-no-use");
    assert!(simulation.model().queue(&queue).is_some());
    simulation.pass(millis(1));
    assert!(simulation.model().queue(&queue).is_none());
}

#[test]
fn advancing_the_clock_expires_through_a_chain_of_queues() {
    let simulation = Simulation::new();
    let (mut peer, hour) = (simulation.connect(), Duration::from_secs(3600));
    simulation.model().set_epoch(Duration::from_secs(1000));
    peer.declare(dying_into("b", QueueDeclare::new("a").message_ttl(hour)));
    peer.declare(dying_into("c", QueueDeclare::new("b").message_ttl(hour)));
    peer.declare("c".into());
    peer.consume("c", "c");
    peer.put("a", "m");
    simulation.model().advance_clock(2 * hour - millis(1));
    assert_eq!(simulation.ready("b"), "m");
    simulation.model().advance_clock(hour);
    let letter = peer.message();
    let times = death_records(&letter).map(|record| record.get("time").unwrap().as_timestamp());
    assert_eq!(Vec::from_iter(times), [Some(8200), Some(4600)]);
}

#[test]
fn advancing_the_clock_leaves_heartbeats_alone_and_brings_deadlines_nearer() {
    let mut simulation = Simulation::new();
    let peer = simulation.dial(None, ClientConfig::new());
    let mut peer = peer.open_tuned(|offer| offer.heartbeat(60)).unwrap();
    let queue = peer.declare(private().message_ttl(millis(1_000_005)));
    peer.put(&queue, "a");
    simulation.model().advance_clock(millis(1_000_000));
    assert_eq!(simulation.model().deadline(), Some(millis(5).into()));
    simulation.pass(millis(5));
    assert_eq!((peer.drain(&queue), peer.heartbeats), (String::new(), 0));
}

#[test]
fn an_idle_handshake_is_dropped_at_ten_seconds() {
    let mut simulation = Simulation::new();
    let mut peer = simulation.dial(None, ClientConfig::new());
    peer.greet();
    simulation.pass(millis(9999));
    assert_eq!(peer.hear(), Err(Silence));
    simulation.pass(millis(1));
    assert_eq!(peer.hear(), Err(Dropped));
}
