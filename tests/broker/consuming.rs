//! Consumers, their turns and their prefetch, and settling.

use crate::support::*;

/// With a wait for the ready count, because RabbitMQ's count can overtake a publish.
#[track_caller]
fn assert_held_back(peer: &mut Peer, queue: &str, ready: u32) {
    eventually(|| peer.counts(queue).unwrap().0 == ready);
    peer.probe().unwrap();
    assert_eq!(peer.inbox, []);
}

on_both!(
    fn an_unknown_tag_cannot_be_settled(site: &Site) {
        let mut peer = site.connect();
        for method in
            [ack(7, false), ack(7, true), ack(0, false), nack(7, false), reject(7, true).into()]
        {
            assert_eq!(peer.refused(method), Soft(406));
        }
    }

    fn a_delivery_cannot_be_acked_twice(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("a");
        peer.get(&queue);
        peer.call(ack(1, false));
        assert_eq!(peer.refused(ack(1, false)), Soft(406));
    }

    fn a_no_ack_delivery_cannot_be_acked(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("a");
        assert_eq!(peer.drain(&queue), "a");
        assert_eq!(peer.refused(ack(1, false)), Soft(406));
    }

    fn tag_zero_with_multiple_settles_everything_or_nothing(site: &Site) {
        let mut peer = site.connect();
        peer.call(ack(0, true));
        let queue = peer.queue_of("a b");
        peer.consume(&queue, "c");
        peer.take(2);
        peer.call(ack(0, true));
        peer.reopen_channel();
        assert_eq!(peer.drain(&queue), "");
    }

    fn tags_count_across_gets_and_consumers(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("a b");
        let fetched = BasicGetOk::new("", &queue).delivery_tag(1).message_count(1);
        assert_eq!(peer.get(&queue).method(), fetched.into());
        peer.consume(&queue, "c");
        assert_eq!(
            peer.message().method(),
            BasicDeliver::new("c", "", &queue).delivery_tag(2).into()
        );
    }

    fn a_multiple_nack_requeues_in_order(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("a b c");
        peer.get(&queue);
        peer.get(&queue);
        peer.call(BasicNack { delivery_tag: 2, multiple: true, requeue: true });
        assert_eq!(peer.drain(&queue), "a* b* c");
    }

    fn a_multiple_nack_over_a_gap_is_redelivered_in_the_queues_order(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("a b c");
        peer.consume(&queue, "c");
        peer.take(3);
        peer.send(reject(1, true));
        assert_eq!(peer.take(1), "c:a*");
        peer.send(ack(3, false));
        peer.send(BasicNack { delivery_tag: 4, multiple: true, requeue: true });
        assert_eq!(peer.take(2), "c:a* c:b*");
    }

    fn a_requeued_message_takes_its_old_place(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("a b c d");
        (0..3).for_each(|_| drop(peer.get(&queue)));
        [3, 1, 2].into_iter().for_each(|tag| peer.send(reject(tag, true)));
        assert_eq!(peer.drain(&queue), "a* b* c* d");
    }

    fn recover_requeues(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("a b");
        peer.get(&queue);
        peer.call(BasicRecover { requeue: true });
        assert_eq!(peer.drain(&queue), "a* b");
    }

    fn recover_without_requeue_is_not_implemented(site: &Site) {
        assert_eq!(site.connect().refused(BasicRecover { requeue: false }), Hard(540));
    }

    fn a_lost_connections_deliveries_go_to_another_consumer(site: &Site) {
        let (mut lost, mut heir) = (site.connect(), site.connect());
        let queue = lost.declare(QueueDeclare::new(fresh()).auto_delete(true));
        lost.put(&queue, "a b");
        lost.consume(&queue, "lost");
        lost.take(2);
        heir.consume(&queue, "heir");
        drop(lost);
        assert_eq!(heir.take(2), "heir:a* heir:b*");
    }

    fn prefetch_holds_messages_back_until_an_ack(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("a b c");
        peer.call(BasicQos::new(1));
        peer.consume(&queue, "c");
        assert_eq!(peer.take(1), "c:a");
        assert_held_back(&mut peer, &queue, 2);
        peer.send(ack(1, false));
        assert_eq!(peer.take(1), "c:b");
    }

    fn prefetch_is_for_each_later_consumer_that_acks(site: &Site) {
        let mut peer = site.connect();
        let (early, late) = (peer.queue_of(""), peer.queue_of("a b c d"));
        peer.consume(&early, "early");
        peer.call(BasicQos::new(1));
        peer.put(&early, "a b");
        assert_eq!(peer.take(2), "early:a early:b");
        peer.consume(&late, "x");
        peer.consume(&late, "y");
        peer.call(BasicConsume::new(&late).consumer_tag("free").no_ack(true));
        assert_eq!(peer.take(4), "x:a y:b free:c free:d");
    }

    fn consumers_share_a_global_prefetch_in_turn(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("");
        peer.call(BasicQos::new(1).global(true));
        peer.consume(&queue, "x");
        peer.consume(&queue, "y");
        peer.put(&queue, "a b c d");
        for (tag, expected) in (1..).zip(["x:a", "y:b", "x:c"]) {
            assert_eq!(peer.take(1), expected);
            assert_held_back(&mut peer, &queue, 4 - tag);
            peer.send(ack(tag.into(), false));
        }
    }

    fn a_used_up_global_prefetch_holds_back_no_ack_consumers_too(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("a b");
        peer.call(BasicQos::new(1).global(true));
        peer.consume(&queue, "acks");
        peer.call(BasicConsume::new(&queue).consumer_tag("free").no_ack(true));
        assert_eq!(peer.take(1), "acks:a");
        assert_held_back(&mut peer, &queue, 1);
    }

    fn a_plain_qos_lifts_the_global_prefetch(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("a b");
        peer.call(BasicQos::new(1).global(true));
        peer.consume(&queue, "c");
        peer.call(BasicQos::new(1));
        assert_eq!(peer.take(2), "c:a c:b");
    }

    fn consumers_take_turns(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("");
        peer.consume(&queue, "x");
        peer.consume(&queue, "y");
        peer.put(&queue, "a b c d");
        assert_eq!(peer.take(4), "x:a y:b x:c y:d");
    }

    fn a_consumer_of_higher_priority_goes_first_while_it_has_room(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("");
        peer.call(BasicQos::new(2));
        peer.consume(&queue, "low");
        peer.call(BasicConsume::new(&queue).consumer_tag("high").priority(5));
        peer.put(&queue, "a b c");
        assert_eq!(peer.take(3), "high:a high:b low:c");
    }

    fn a_single_active_consumer_is_followed_by_the_highest_in_priority(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.declare(private().single_active_consumer());
        peer.consume(&queue, "first");
        peer.consume(&queue, "second");
        peer.call(BasicConsume::new(&queue).consumer_tag("high").priority(5));
        peer.put(&queue, "a b");
        assert_eq!(peer.take(2), "first:a first:b");
        peer.call(cancel("first"));
        peer.put(&queue, "c d");
        assert_eq!(peer.take(2), "high:c high:d");
    }

    fn an_empty_consumer_tag_is_chosen_by_the_broker(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("a");
        let reply =
            BasicConsumeOk::try_from(peer.call(BasicConsume::new(&queue).no_local(true))).unwrap();
        assert!(reply.consumer_tag.starts_with(b"amq.ctag-"));
        assert_eq!(peer.take(1), format!("{}:a", reply.consumer_tag));
    }

    fn a_consumer_tag_cannot_be_used_twice(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("");
        peer.consume(&queue, "c");
        assert_eq!(peer.refused(BasicConsume::new(&queue).consumer_tag("c")), Hard(530));
    }

    fn an_exclusive_consumer_is_alone(site: &Site) {
        let mut peer = site.connect();
        for (first, second) in [(false, true), (true, false)] {
            let queue = peer.queue_of("");
            peer.call(BasicConsume::new(&queue).exclusive(first));
            assert_eq!(peer.refused(BasicConsume::new(&queue).exclusive(second)), Soft(403));
        }
    }

    fn cancel_keeps_deliveries_unsettled_and_takes_any_tag(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("a");
        peer.consume(&queue, "c");
        peer.take(1);
        peer.call(cancel("c"));
        peer.call(cancel("unknown"));
        assert_eq!(peer.drain(&queue), "");
        peer.call(reject(1, true));
        assert_eq!(peer.drain(&queue), "a*");
    }

    fn deleting_a_queue_cancels_its_consumers(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.declare(QueueDeclare::new(fresh()));
        peer.put(&queue, "a");
        peer.consume(&queue, "c");
        peer.take(1);
        site.connect().call(QueueDelete::new(&queue));
        assert_eq!(peer.notice(), cancel("c").no_wait(true).into());
        peer.call(ack(1, false));
    }
);

#[test]
fn a_client_that_did_not_ask_is_not_told_of_a_cancel() {
    let simulation = Simulation::new();
    let login = ClientConfig::new().capability("consumer_cancel_notify", false);
    let mut peer = simulation.dial(None, login).open().unwrap();
    let queue = peer.queue_of("");
    peer.consume(&queue, "c");
    peer.call(QueueDelete::new(&queue));
    assert_eq!(peer.event(), Err(Silence));
}
