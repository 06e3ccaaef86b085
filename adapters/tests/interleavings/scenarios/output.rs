//! Output leaves without a later call, and in order, whoever writes it.

use amqp_sansio_adapters::Options;

use super::{Connection, connect, connect_stream, join, on_thread, publish, wait};
use crate::support::{Broker, Sockets, choose, explore, options, pass_time_until};

#[test]
fn publishes_arrive_with_no_later_call() {
    explore(Sockets::Wide, |broker| {
        broker.declare(&["a", "b"]);
        let channel = wait(connect(options()).open_channel_without_confirms()).unwrap();
        let counts = [("a", 1 + choose(10)), ("b", choose(4))];
        let publishers = counts.map(|(queue, count)| {
            on_thread(&channel, move |channel| publish(&channel, queue, count, 10))
        });
        join(publishers);
        counts.into_iter().for_each(|(queue, count)| broker.wait_until_it_holds(queue, count));
    });
}

#[test]
fn publishes_arrive_while_another_call_comes_and_goes() {
    explore(Sockets::Wide, |broker| {
        broker.declare(&["a"]);
        let connection = connect(options());
        let channel = wait(connection.open_channel_without_confirms()).unwrap();
        let other = wait(connection.open_channel_without_confirms()).unwrap();
        let caller = on_thread(&other, |other| drop(wait(other.declare_queue("b")).unwrap()));
        let count = 1 + choose(12);
        publish(&channel, "a", count, 10);
        join([caller]);
        broker.wait_until_it_holds("a", count);
    });
}

#[test]
fn acks_arrive_while_another_thread_waits_for_a_delivery() {
    explore(Sockets::Wide, |broker| {
        broker.fill("a", 10, 10);
        broker.declare(&["idle"]);
        let channel = wait(connect(options()).open_channel()).unwrap();
        let [mut busy, mut idle] = ["a", "idle"].map(|it| wait(channel.consume(it)).unwrap());
        let deliveries = Vec::from_iter((0..10).map(|_| wait(busy.recv()).unwrap().unwrap()));
        let waiter = on_thread(&(), move |()| drop(wait(idle.recv()).unwrap().unwrap()));
        deliveries.iter().for_each(|delivery| drop(delivery.ack()));
        broker.wait_until_it_holds("a", 0);
        broker.fill("idle", 1, 1);
        join([waiter]);
    });
}

/// A thread waits for the last message all along, so somebody always watches the socket.
fn fill_the_socket(broker: &Broker, connect: fn(Options) -> Connection) {
    broker.declare(&["a", "b", "last"]);
    let channel = wait(connect(options()).open_channel_without_confirms()).unwrap();
    let mut consumer = wait(channel.consume("last")).unwrap();
    let waiter = on_thread(&(), move |()| drop(wait(consumer.recv()).unwrap().unwrap()));
    // The largest bodies are written from where they are, as pieces of their own.
    let series = [("a", 3, [100, 3000][choose(2)]), ("b", 2, [5000, 20_000][choose(2)])];
    join(series.map(|(queue, count, size)| {
        on_thread(&channel, move |channel| publish(&channel, queue, count, size))
    }));
    publish(&channel, "last", 1, 1);
    join([waiter]);
    assert_eq!((broker.series("a"), broker.series("b")), (3, 2));
}

#[test]
fn bytes_keep_their_order_in_a_full_socket() {
    explore(Sockets::Narrow, |broker| fill_the_socket(broker, connect));
}

#[test]
fn bytes_keep_their_order_in_a_full_stream_of_the_callers_own() {
    explore(Sockets::Narrow, |broker| fill_the_socket(broker, connect_stream));
}

#[test]
fn what_a_full_socket_refused_is_written_with_no_later_call() {
    explore(Sockets::Narrow, |broker| {
        broker.declare(&["a"]);
        let channel = wait(connect(options().send_buffer(8000)).open_channel()).unwrap();
        publish(&channel, "a", 4, 5000);
        // With no leader, nobody watches a blocking connection's socket until the grace is over.
        pass_time_until(|| broker.held("a") == 4);
        assert_eq!(broker.series("a"), 4);
    });
}
