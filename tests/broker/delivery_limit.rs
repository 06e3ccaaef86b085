//! How a quorum queue counts the returns of a message, and what it does at its limit.

use crate::support::*;

fn quorum() -> QueueDeclare<'static> {
    QueueDeclare::new(fresh()).quorum()
}

fn count(message: &Message<'_>) -> Option<i64> {
    message.header("x-delivery-count").and_then(Value::as_i64)
}

/// A quorum queue applies what it is sent after the channel has moved on.
#[track_caller]
fn await_ready(peer: &mut Peer, queue: &str, ready: u32) {
    eventually(|| peer.counts(queue).unwrap().0 == ready);
}

on_both!(
    fn every_kind_of_return_counts_towards_the_limit(site: &Site) {
        let mut watcher = site.connect();
        let dead = watcher.queue_of("");
        let queue = watcher.declare(dying_into(&dead, quorum().delivery_limit(4)));
        watcher.put(&queue, "a");
        let returns: [fn(Peer) -> Option<Peer>; 5] = [
            |mut peer| peer.ask(reject(1, true)).ok().map(|_| peer),
            |mut peer| {
                peer.call(BasicNack { delivery_tag: 1, multiple: false, requeue: true });
                Some(peer)
            },
            |mut peer| peer.ask(BasicRecover { requeue: true }).ok().map(|_| peer),
            |mut peer| peer.ask(channel_close(200)).ok().map(|_| peer),
            // The socket goes with no close.
            |_| None,
        ];
        let mut kept = Vec::new();
        for (earlier, give_back) in (0..).zip(returns) {
            let mut peer = site.connect();
            let message = peer.get(&queue);
            assert_eq!(label(&message), if earlier == 0 { "a" } else { "a*" });
            // RabbitMQ 3 writes a count of 0 too.
            if earlier > 0 || !site.is_rabbitmq_3() {
                assert_eq!(count(&message), (earlier > 0).then_some(earlier));
            }
            kept.push(give_back(peer));
        }
        let letter = watcher.get(&dead);
        assert_eq!(deaths(&letter), [format!("{queue} delivery_limit 1")]);
        assert_eq!((count(&letter), watcher.counts(&queue)), (None, Ok((0, 0))));
        watcher.call(QueueDelete::new(&queue));
    }

    fn by_default_the_21st_return_drops_even_what_was_never_read(site: &Site) {
        if site.is_rabbitmq_3() {
            return;
        }
        let mut peer = site.connect();
        let queue = peer.declare(quorum());
        peer.put(&queue, "a b");
        for _ in 0..21 {
            await_ready(&mut peer, &queue, 2);
            peer.consume(&queue, "c");
            await_ready(&mut peer, &queue, 0);
            peer.reopen_channel();
        }
        eventually(|| peer.counts(&queue) == Ok((0, 0)));
        peer.put(&queue, "next");
        assert_eq!(label(&peer.get(&queue)), "next");
        peer.call(QueueDelete::new(&queue));
    }

    fn returned_messages_go_first_in_the_order_of_their_return(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.declare(quorum().delivery_limit(5));
        peer.put(&queue, "a b c d");
        (0..3).for_each(|_| drop(peer.get(&queue)));
        [3, 1, 2].into_iter().for_each(|tag| peer.send(reject(tag, true)));
        await_ready(&mut peer, &queue, 4);
        assert_eq!(peer.drain(&queue), "c* a* b* d");
        peer.call(QueueDelete::new(&queue));
    }

    fn with_no_limit_a_requeue_goes_last_and_a_closed_channels_first(site: &Site) {
        if site.is_rabbitmq_3() {
            return;
        }
        let mut peer = site.connect();
        let queue = peer.declare(quorum().argument("x-delivery-limit", -1));
        peer.put(&queue, "a");
        for tag in 1..=30 {
            assert_eq!(count(&peer.get(&queue)).unwrap_or(0), tag as i64 - 1);
            peer.send(reject(tag, true));
        }
        await_ready(&mut peer, &queue, 1);
        peer.put(&queue, "b c");
        await_ready(&mut peer, &queue, 3);
        assert_eq!(labels([peer.get(&queue), peer.get(&queue)]), "a* b");
        peer.send(reject(31, true));
        await_ready(&mut peer, &queue, 2);
        peer.reopen_channel();
        await_ready(&mut peer, &queue, 3);
        assert_eq!(peer.drain(&queue), "b* c a*");
        peer.call(QueueDelete::new(&queue));
    }

    fn a_cancel_neither_returns_nor_counts(site: &Site) {
        let mut peer = site.connect();
        let dead = peer.queue_of("");
        let queue = peer.declare(dying_into(&dead, quorum().delivery_limit(0)));
        peer.put(&queue, "a b");
        peer.consume(&queue, "c");
        assert_eq!(peer.take(2), "c:a c:b");
        peer.call(cancel("c"));
        // It is still counted as a consumer, for as long as it holds something.
        assert_eq!(peer.counts(&queue), Ok((0, 1)));
        peer.send(ack(1, false));
        peer.send(reject(2, true));
        assert_eq!(label(&peer.get(&dead)), "b");
        assert_eq!(peer.drain(&dead) + &peer.drain(&queue), "");
        peer.call(QueueDelete::new(&queue));
    }

    fn the_limit_is_for_quorum_queues_and_a_redeclaration_must_repeat_it(site: &Site) {
        let (mut peer, declare) = (site.connect(), quorum());
        assert_eq!(peer.refused(private().delivery_limit(3)), Soft(406));
        let queue = peer.declare(declare.clone());
        if !site.is_rabbitmq_3() {
            assert_eq!(peer.refused(declare.delivery_limit(20)), Soft(406));
        }
        peer.call(QueueDelete::new(&queue));
    }
);
