//! The exit hook returns, and by then the broker has all that was accepted before it began.

use super::application_code::owned_body;
use super::{Publisher, confirmed, connect, join, on_thread, wait};
use crate::support::{Sockets, Watched, body, choose, exit, explore, options};

#[test]
fn it_returns_right_after_a_confirm() {
    explore(Sockets::Wide, |broker| {
        broker.declare(&["a"]);
        let channel = wait(connect(options()).open_channel()).unwrap();
        confirmed(wait(channel.publish("", "a", body(0, 10))).unwrap()).unwrap();
        exit().resume();
    });
}

#[test]
fn publishes_arrive_though_others_write_and_wait_meanwhile() {
    explore(Sockets::Either, |broker| {
        broker.declare(&["a", "b", "idle"]);
        let connection = connect(options().send_buffer(4000));
        let mut consumer = wait(wait(connection.open_channel()).unwrap().consume("idle")).unwrap();
        let waiter = on_thread(&(), move |()| drop(wait(consumer.recv())));
        let [a, b] = ["a", "b"].map(|queue| Publisher::start(&connection, queue));
        a.wait_for_some();
        let accepted = (a.accepted(), b.accepted());
        let exited = exit();
        assert!(broker.series("a") >= accepted.0 && broker.series("b") >= accepted.1);
        exited.resume();
        drop(wait(connection.close()));
        a.join();
        b.join();
        join([waiter]);
    });
}

#[test]
fn acks_arrive() {
    explore(Sockets::Wide, |broker| {
        broker.fill("a", 4, [10, 20_000][choose(2)]);
        let channel = wait(connect(options()).open_channel()).unwrap();
        let mut consumer = wait(channel.consume("a")).unwrap();
        let acked = Watched::new(0_usize);
        let worker = on_thread(&acked, move |acked| {
            for _ in 0..4 {
                let Ok(Some(delivery)) = wait(consumer.recv()) else { return };
                let is_acked = delivery.ack().is_ok();
                acked.update(|acked| *acked += usize::from(is_acked));
            }
        });
        let count = 1 + choose(4);
        acked.wait_until(|acked| *acked >= count);
        let count = acked.read(|acked| *acked);
        let exited = exit();
        assert!(broker.held("a") <= 4 - count);
        exited.resume();
        join([worker]);
    });
}

#[test]
fn two_connections_are_closed_of_which_one_is_closing_already() {
    explore(Sockets::Either, |broker| {
        broker.declare(&["a", "b"]);
        let kept = connect(options());
        let a = Publisher::start(&kept, "a");
        let b = Publisher::start(&connect(options()), "b").join();
        let accepted = a.accepted();
        let exited = exit();
        assert!(broker.series("a") >= accepted && broker.series("b") == b);
        exited.resume();
        a.join();
    });
}

#[test]
fn the_owner_of_a_body_is_not_dropped_by_the_hook() {
    explore(Sockets::Narrow, |broker| {
        broker.declare(&["a"]);
        let channel = wait(connect(options()).open_channel()).unwrap();
        wait(channel.publish("", "a", owned_body(&channel))).unwrap();
        let exited = exit();
        assert_eq!(broker.held("a"), 1);
        exited.resume();
    });
}
