//! Listing, inspecting and seeding queues without a connection.

use crate::support::*;

#[test]
fn a_queue_is_described_as_it_is() {
    let simulation = Simulation::new();
    let mut peer = simulation.connect();
    let queue = peer.bound("amq.topic", "a.#");
    peer.put(&queue, "a b c");
    peer.call(BasicQos::new(1));
    peer.consume(&queue, "c");
    let info = simulation.model().queue(&queue).unwrap();
    assert_eq!((info.ready, info.unsettled, info.consumers), (2, 1, 1));
    assert_eq!((info.durable, info.exclusive, info.auto_delete), (false, true, false));
    assert_eq!(info.bindings, [("amq.topic".into(), "a.#".into())]);
}

#[test]
fn queues_are_listed_by_virtual_host_and_name() {
    let mut model = Model::new(Config::new().virtual_host("shop")).unwrap();
    for (host, name) in [("shop", "a"), ("/", "c"), ("/", "b")] {
        model.seed((host, name), "m").unwrap();
    }
    let names =
        model.queues().into_iter().map(|info| format!("{} {}", info.virtual_host, info.name));
    assert_eq!(Vec::from_iter(names), ["/ b", "/ c", "shop a"]);
    assert_eq!(model.queue("a"), None);
}

#[test]
fn looking_at_messages_takes_none_and_shows_the_order_of_delivery() {
    let simulation = Simulation::new();
    simulation.model().declare_queue("/", QueueDeclare::new("q").max_priority(1)).unwrap();
    simulation.model().seed("q", "low").unwrap();
    simulation.model().seed("q", with("high", &Properties::new().with_priority(1))).unwrap();
    assert_eq!(simulation.ready("q"), "high low");
    assert_eq!(simulation.connect().drain("q"), "high low");
}

#[test]
fn a_seeded_queue_suits_a_plain_declaration_and_feeds_its_consumers() {
    let simulation = Simulation::new();
    simulation.model().seed("q", "a").unwrap();
    let mut peer = simulation.connect();
    peer.declare("q".into());
    peer.consume("q", "c");
    simulation.model().seed("q", "b").unwrap();
    assert_eq!(peer.take(2), "c:a c:b");
}

#[test]
fn calls_are_refused_as_a_clients_would_be() {
    let mut model = Model::new(Config::new()).unwrap();
    let full = QueueDeclare::new("full").max_length(0).overflow(Overflow::RejectPublish);
    model.declare_queue("/", full).unwrap();
    assert_eq!(model.seed("full", "a").unwrap_err().code, 406);
    assert_eq!(model.declare_queue("/", "full".into()).unwrap_err().code, 406);
    assert_eq!(model.declare_queue("/", "q".repeat(256).into()).unwrap_err().code, 406);
    assert_eq!(model.seed("amq.q", "a").unwrap_err().code, 403);
    assert_eq!(model.seed(("nowhere", "q"), "a").unwrap_err().code, 530);
    assert_eq!(model.messages("missing").unwrap_err().code, 404);
    assert_eq!(model.queues().len(), 1);
}

#[test]
fn open_connections_are_counted() {
    let simulation = Simulation::new();
    let (_stays, leaves) = (simulation.connect(), simulation.connect());
    let _never_logs_in = simulation.dial(None, ClientConfig::new());
    assert_eq!(simulation.model().connection_count(), 2);
    drop(leaves);
    assert_eq!(simulation.model().connection_count(), 1);
}
