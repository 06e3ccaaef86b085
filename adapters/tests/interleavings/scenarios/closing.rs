//! Every wait ends with the connection, whichever side ends it.

use amqp_sansio_adapters::{ConnectionEvent, ReplyCode, model};
use amqp_sansio_broker::Model;
use shuttle::thread::JoinHandle;

use super::{Connection, Publisher, confirmed, connect, join, on_thread, publish, wait};
use crate::support::{Broker, Sockets, Watched, body, explore, options, pass_time_until, recovery};

/// Threads that wait for a delivery, for the end, and for a reply.
fn waiters(broker: &Broker, connection: &Connection) -> [JoinHandle<()>; 3] {
    broker.declare(&["idle"]);
    let channel = wait(connection.open_channel()).unwrap();
    let mut consumer = wait(channel.consume("idle")).unwrap();
    [
        on_thread(&(), move |()| assert!(!matches!(wait(consumer.recv()), Ok(Some(_))))),
        on_thread(connection, |connection| drop(wait(connection.closed()))),
        on_thread(&channel, |channel| drop(wait(channel.declare_queue("b")))),
    ]
}

#[test]
fn a_close_sends_what_was_accepted_and_ends_every_wait() {
    explore(Sockets::Either, |broker| {
        broker.declare(&["a"]);
        let connection = connect(options().send_buffer(1));
        let waiters = waiters(broker, &connection);
        let publisher = Publisher::start(&connection, "a");
        publisher.wait_for_some();
        let second = on_thread(&connection, |connection| wait(connection.close()).unwrap());
        wait(connection.close()).unwrap();
        assert_eq!(broker.series("a"), publisher.join());
        join(waiters.into_iter().chain([second]));
    });
}

fn end_from_the_broker(broker: &Broker, end: fn(&mut Model)) {
    broker.declare(&["a"]);
    let connection = connect(options().send_buffer(1));
    let waiters = waiters(broker, &connection);
    let publisher = Publisher::start(&connection, "a");
    publisher.wait_for_some();
    broker.model.update(end);
    publisher.join();
    join(waiters);
}

fn force_close(model: &mut Model) {
    model.close_connections(ReplyCode::CONNECTION_FORCED, "shutdown");
}

#[test]
fn the_brokers_close_ends_every_wait() {
    explore(Sockets::Either, |broker| end_from_the_broker(broker, force_close));
}

#[test]
fn a_cut_ends_every_wait() {
    explore(Sockets::Either, |broker| end_from_the_broker(broker, Model::cut_connections));
}

#[test]
fn the_brokers_close_is_answered_after_a_long_call_has_left() {
    explore(Sockets::Wide, |broker| {
        broker.declare(&["a"]);
        let channel = wait(connect(options()).open_channel()).unwrap();
        let mut consumer = wait(channel.consume("a")).unwrap();
        let late = on_thread(broker, |broker| {
            let until = model::now() + std::time::Duration::from_millis(30);
            pass_time_until(|| model::now() >= until);
            broker.fill("a", 1, 1);
        });
        let _delivery = wait(consumer.recv()).unwrap().unwrap();
        join([late]);
        broker.model.update(force_close);
        pass_time_until(|| model::open_sockets() == 0);
    });
}

#[test]
fn the_last_handles_drop_closes_the_connection() {
    explore(Sockets::Wide, |broker| {
        broker.declare(&["a", "b"]);
        let channel = wait(connect(options()).open_channel()).unwrap();
        let publishers = ["a", "b"]
            .map(|queue| on_thread(&channel, move |channel| publish(&channel, queue, 2, 10)));
        drop(channel);
        join(publishers);
        broker.model.wait_until(|model| model.connection_count() == 0);
        assert_eq!((broker.series("a"), broker.series("b")), (2, 2));
    });
}

#[test]
fn callers_go_on_over_the_new_socket_after_a_cut() {
    explore(Sockets::Either, |broker| {
        broker.declare(&["a", "b"]);
        let connection = connect(options().recovery(recovery()).send_buffer(4000));
        let (channel, mut events) = (wait(connection.open_channel()).unwrap(), connection.events());
        let publisher = Publisher::start(&connection, "a");
        publisher.wait_for_some();
        broker.model.update(Model::cut_connections);
        let is_recovered = Watched::default();
        let listener = on_thread(&is_recovered, move |is_recovered| {
            while !matches!(wait(events.recv()).unwrap(), ConnectionEvent::Recovered) {}
            is_recovered.update(|is_recovered| *is_recovered = true);
        });
        pass_time_until(|| is_recovered.read(|is_recovered| *is_recovered));
        confirmed(wait(channel.publish("", "b", body(0, 10))).unwrap()).unwrap();
        publisher.join();
        join([listener]);
    });
}
