//! A driver that is dropped while its connection is in use, as when its runtime stops.

use std::time::Duration;

use amqp_sansio_adapters::{Connection, model};

use super::scenarios::{Publisher, join, on_thread};
use super::{start, wait};
use crate::support::{Executor, Sockets, choose, exit, explore, options};

/// Beyond this, the drop leaves the close to a thread.
fn maybe_outlast_the_drop() {
    if choose(2) == 0 {
        (0..choose(20)).for_each(|_| shuttle::thread::yield_now());
        model::advance(Duration::from_secs(1));
    }
}

#[test]
fn what_was_accepted_arrives_and_every_call_ends() {
    explore(Sockets::Either, |broker| {
        broker.declare(&["a", "idle"]);
        let (connection, task) = start(Connection::dial(Executor, options().send_buffer(4000)));
        let mut consumer = wait(wait(connection.open_channel()).unwrap().consume("idle")).unwrap();
        let waiter = on_thread(&connection, move |_| drop(wait(consumer.recv())));
        let publisher = Publisher::start(&connection, "a");
        publisher.wait_for_some();
        task.cancel();
        maybe_outlast_the_drop();
        let accepted = publisher.join();
        join([waiter]);
        wait(connection.closed());
        assert_eq!(broker.series("a"), accepted);
    });
}

#[test]
fn the_drop_and_the_exit_close_the_connection_together() {
    explore(Sockets::Either, |broker| {
        broker.declare(&["a"]);
        let (connection, task) = start(Connection::dial(Executor, options()));
        let publisher = Publisher::start(&connection, "a");
        publisher.wait_for_some();
        task.cancel();
        maybe_outlast_the_drop();
        let accepted = publisher.accepted();
        let exited = exit();
        assert!(broker.series("a") >= accepted);
        exited.resume();
        publisher.join();
    });
}
