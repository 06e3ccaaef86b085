//! The faults that a test can inject.

use amqp_sansio::ExchangeKind::Fanout;

use crate::support::*;

fn with_heartbeats(simulation: &Simulation) -> Peer {
    simulation.dial(None, ClientConfig::new()).open_tuned(|offer| offer.heartbeat(1)).unwrap()
}

#[test]
fn the_next_confirmed_publishes_are_nacked_and_dropped() {
    let simulation = Simulation::new();
    let mut peer = simulation.connect();
    simulation.model().nack_publishes(2);
    let queue = peer.queue_of("unconfirmed");
    peer.call(ConfirmSelect::default());
    peer.put(&queue, "a b c");
    assert_eq!(
        [peer.confirm(), peer.confirm(), peer.confirm()],
        [(1, false), (2, false), (3, true)]
    );
    assert_eq!(simulation.ready(&queue), "unconfirmed c");
}

#[test]
fn a_block_holds_a_publish_and_all_after_it_until_the_unblock() {
    let simulation = Simulation::new();
    let (mut publisher, mut other) = (simulation.connect(), simulation.connect());
    publisher.declare("q".into());
    publisher.call(ConfirmSelect::default());
    simulation.model().block("low on disk");
    assert_eq!((publisher.probe(), publisher.inbox.len()), (Ok(()), 0));

    publisher.write(script().message(1, to_queue(), "a").method(1, qos()));
    assert_eq!(publisher.notice(), ConnectionBlocked::default().reason("low on disk").into());
    assert_eq!(publisher.hear(), Err(Silence));
    assert_eq!(other.drain("q"), "");

    simulation.model().unblock();
    assert_eq!(publisher.notice(), ConnectionUnblocked {}.into());
    assert_eq!(publisher.confirm(), (1, true));
    assert_eq!(publisher.reply_kind(), Ok(MethodKind::BasicQosOk));
    assert_eq!(other.drain("q"), "a");
}

#[test]
fn a_blocked_connection_is_not_dropped_for_missing_heartbeats() {
    let mut simulation = Simulation::new();
    let mut peer = with_heartbeats(&simulation);
    simulation.model().block("test");
    let queue = peer.queue_of("a");
    simulation.pass(Duration::from_secs(60));
    simulation.model().unblock();
    assert_eq!(peer.drain(&queue), "a");
}

#[test]
fn a_blocked_connection_can_be_closed() {
    let simulation = Simulation::new();
    let mut peer = simulation.connect();
    simulation.model().block("test");
    let Script(bytes) = script().message(1, to_queue(), "a").method(1, qos());
    // Split within a frame, of which the broker must not lose track.
    let (early, late) = bytes.split_at(bytes.len() - 5);
    peer.write(early);
    simulation.model().close_connections(ReplyCode::CONNECTION_FORCED, "bye");
    assert_eq!(peer.reply(), Err(Hard(320)));
    peer.write(script().raw(late).method(0, ConnectionCloseOk {}));
    assert_eq!(peer.hear(), Err(Dropped));
}

#[test]
fn a_forced_close_carries_its_code_and_requeues_deliveries() {
    let simulation = Simulation::new();
    let mut peer = simulation.connect();
    simulation.model().seed("q", "a").unwrap();
    peer.get("q");
    simulation.model().close_connections(ReplyCode::INTERNAL_ERROR, "oops");
    assert_eq!((peer.reply(), peer.close.reply_text.to_string()), (Err(Hard(541)), "oops".into()));
    assert_eq!(simulation.connect().drain("q"), "a*");
}

#[test]
fn a_cut_ends_connections_with_no_close() {
    let simulation = Simulation::new();
    let mut peer = simulation.connect();
    let queue = peer.queue_of("a");
    simulation.model().cut_connections();
    assert_eq!(peer.hear(), Err(Dropped));
    assert_eq!(simulation.connect().counts(&queue), Err(Soft(404)));
}

#[test]
fn a_silent_broker_sends_nothing_and_then_carries_on() {
    let mut simulation = Simulation::new();
    let mut peer = with_heartbeats(&simulation);
    let queue = peer.queue_of("");
    peer.consume(&queue, "c");
    simulation.model().go_silent(true);
    simulation.model().seed(&queue, "a").unwrap();
    simulation.pass(Duration::from_secs(60));
    assert_eq!((peer.hear(), peer.heartbeats), (Err(Silence), 0));
    simulation.model().go_silent(false);
    // The client's heartbeats went unread, which is not its fault.
    simulation.pass(millis(1));
    assert_eq!(peer.take(1), "c:a");
    assert_eq!(peer.probe(), Ok(()));
}

#[test]
fn a_restart_keeps_only_durable_topology() {
    let simulation = Simulation::new();
    let mut peer = simulation.connect();
    peer.declare("durable".into());
    peer.declare(QueueDeclare::new("transient").durable(false));
    peer.declare(QueueDeclare::new("exclusive").exclusive(true));
    peer.declare(QueueDeclare::new("auto").auto_delete(true));
    peer.consume("auto", "c");
    for (exchange, durable) in [("kept", true), ("lost", false)] {
        peer.call(ExchangeDeclare::new(exchange, Fanout).durable(durable));
        peer.call(QueueBind::new("durable", exchange, ""));
        peer.call(QueueBind::new("transient", exchange, ""));
    }
    simulation.model().restart();

    assert_eq!(peer.hear(), Err(Dropped));
    let queues = simulation.model().queues();
    assert_eq!(
        Vec::from_iter(queues.iter().map(|info| info.name.to_string())),
        ["auto", "durable"]
    );
    assert!(queues[0].auto_delete);
    assert_eq!(queues[1].bindings, [("kept".into(), "".into())]);
    let mut peer = simulation.connect();
    assert_eq!(peer.refused(passive_exchange("lost")), Soft(404));
    peer.publish("kept", "", "a");
    assert_eq!(peer.drain("durable"), "a");
}

#[test]
fn a_restart_keeps_persistent_messages_and_all_of_a_quorum_queues() {
    let simulation = Simulation::new();
    let (mut peer, persistent) = (simulation.connect(), Properties::new().persistent());
    for declare in [QueueDeclare::new("classic"), QueueDeclare::new("quorum").quorum()] {
        let queue = peer.declare(declare);
        peer.publish("", &queue, with("unsettled", &persistent));
        peer.put(&queue, "transient");
        peer.publish("", &queue, with("ready", &persistent));
        peer.get(&queue);
    }
    simulation.model().restart();
    let mut peer = simulation.connect();
    assert_eq!(peer.drain("classic"), "unsettled* ready");
    assert_eq!(peer.drain("quorum"), "unsettled* transient ready");
}

#[test]
fn a_restart_ends_the_other_faults() {
    let simulation = Simulation::new();
    simulation.model().block("test");
    simulation.model().nack_publishes(1);
    simulation.model().go_silent(true);
    simulation.model().restart();
    let mut peer = simulation.connect();
    peer.call(ConfirmSelect::default());
    peer.put("nowhere", "a");
    assert_eq!(peer.confirm(), (1, true));
}
