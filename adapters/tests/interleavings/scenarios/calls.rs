//! Every call gets its answer, whichever thread runs the driver.

use std::time::Duration;

use amqp_sansio_adapters::method::BasicConsume;
use amqp_sansio_adapters::model;

use super::{confirmed, connect, join, on_thread, publish, wait};
use crate::support::{Sockets, Watched, body, choose, explore, options, pass_time_until};

#[test]
fn threads_publish_consume_and_declare_on_one_connection() {
    explore(Sockets::Either, |broker| {
        broker.declare(&["a", "b"]);
        let connection = connect(options().send_buffer(1).confirm_window(2).prefetch(2));
        let channel = wait(connection.open_channel()).unwrap();
        let one_by_one = on_thread(&channel, |channel| {
            for number in 0..3 {
                confirmed(wait(channel.publish("", "a", body(number, 3000))).unwrap()).unwrap();
            }
        });
        let in_bulk = on_thread(&channel, |channel| {
            publish(&channel, "b", 4, 3000);
            wait(channel.wait_for_confirms()).unwrap();
        });
        let consumer = on_thread(&channel, |channel| {
            let mut consumer = wait(channel.consume("a")).unwrap();
            for number in 0..3 {
                let delivery = wait(consumer.recv()).unwrap().unwrap();
                assert!(delivery.body() == body(number, 3000));
                delivery.ack().unwrap();
            }
        });
        wait(channel.declare_queue("c")).unwrap();
        join([one_by_one, in_bulk, consumer]);
        wait(connection.close()).unwrap();
        assert_eq!((broker.held("a"), broker.series("b")), (0, 4));
    });
}

#[test]
fn a_caller_that_leaves_hands_the_driver_to_those_who_still_wait() {
    explore(Sockets::Wide, |_| {
        let channel = wait(connect(options()).open_channel()).unwrap();
        join(["a", "b", "c"].map(|queue| {
            on_thread(&channel, move |channel| {
                for _ in 0..=choose(2) {
                    assert_eq!(wait(channel.declare_queue(queue)).unwrap().name, queue);
                }
            })
        }));
    });
}

#[test]
fn all_who_wait_for_room_get_it() {
    explore(Sockets::Either, |broker| {
        broker.declare(&["a", "b", "c"]);
        let connection = connect(options().send_buffer(1));
        let channel = wait(connection.open_channel_without_confirms()).unwrap();
        join(
            ["a", "b", "c"]
                .map(|queue| on_thread(&channel, move |channel| publish(&channel, queue, 3, 1000))),
        );
    });
}

#[test]
fn a_flush_ends_whoever_writes_the_bytes() {
    explore(Sockets::Either, |broker| {
        broker.declare(&["a", "b"]);
        let channel = wait(connect(options()).open_channel_without_confirms()).unwrap();
        join(["a", "b"].map(|queue| {
            on_thread(&channel, move |channel| {
                publish(&channel, queue, 2, 2000);
                wait(channel.flush()).unwrap();
            })
        }));
        ["a", "b"].into_iter().for_each(|queue| broker.wait_until_it_holds(queue, 2));
    });
}

#[test]
fn reading_goes_on_when_a_consumer_catches_up_or_a_reply_is_awaited() {
    explore(Sockets::Narrow, |broker| {
        broker.fill("a", 4, 3000);
        let channel = wait(connect(options().receive_buffer(1)).open_channel()).unwrap();
        let mut consumer = wait(channel.consume(BasicConsume::new("a").no_ack(true))).unwrap();
        let caller = on_thread(&channel, |channel| drop(wait(channel.declare_queue("b")).unwrap()));
        for number in 0..4 {
            assert!(wait(consumer.recv()).unwrap().unwrap().body() == body(number, 3000));
        }
        join([caller]);
    });
}

#[test]
fn a_wait_ends_the_pause_after_a_large_read() {
    explore(Sockets::Wide, |broker| {
        broker.fill("a", 5, 20_000);
        let channel = wait(connect(options().prefetch(2)).open_channel()).unwrap();
        let mut consumer = wait(channel.consume("a")).unwrap();
        for _ in 0..5 {
            wait(consumer.recv()).unwrap().unwrap().ack().unwrap();
        }
        // The last ack may wait out the pause.
        pass_time_until(|| broker.held("a") == 0);
    });
}

#[test]
fn a_short_timeout_ends_its_call_while_another_waits_without_one() {
    explore(Sockets::Wide, |broker| {
        broker.declare(&["a", "b"]);
        let channel = wait(connect(options()).open_channel()).unwrap();
        let [mut patient, mut hasty] = ["a", "b"].map(|it| wait(channel.consume(it)).unwrap());
        let patient = on_thread(&(), move |()| drop(wait(patient.recv()).unwrap().unwrap()));
        let has_timed_out = Watched::default();
        let hasty = on_thread(&has_timed_out, move |has_timed_out| {
            let error = wait(hasty.recv_timeout(Duration::from_millis(20))).unwrap_err();
            has_timed_out.update(|has_timed_out| *has_timed_out = error.is_timeout());
        });
        // A driver that is this late first catches up.
        model::advance(Duration::from_millis(200) * choose(2) as u32);
        pass_time_until(|| has_timed_out.read(|has_timed_out| *has_timed_out));
        broker.fill("a", 1, 1);
        join([patient, hasty]);
    });
}
