//! Declaring, purging and deleting queues, and the arguments that order and bound them.

use crate::support::*;

fn quorum() -> QueueDeclare<'static> {
    QueueDeclare::new(fresh()).quorum()
}

on_both!(
    fn a_missing_queue_is_not_found(site: &Site) {
        let (mut peer, name) = (site.connect(), fresh());
        assert_eq!(peer.refused(passive(&name)), Soft(404));
        assert_eq!(peer.refused(QueuePurge::new(&name)), Soft(404));
        assert_eq!(peer.refused(BasicGet::new(&name)), Soft(404));
        assert_eq!(peer.refused(BasicConsume::new(&name)), Soft(404));
        assert_eq!(peer.refused(QueueBind::new(&name, "amq.direct", "")), Soft(404));
    }

    fn deleting_a_missing_queue_succeeds(site: &Site) {
        assert_eq!(site.connect().call(QueueDelete::new(fresh())), QueueDeleteOk::default().into());
    }

    fn invalid_arguments_are_refused(site: &Site) {
        let mut peer = site.connect();
        for declare in [
            private().argument("x-message-ttl", -1),
            private().argument("x-message-ttl", "1"),
            private().argument("x-expires", 0),
            private().argument("x-max-length", -1),
            private().argument("x-max-priority", 256),
            private().argument("x-overflow", "spill"),
            private().argument("x-queue-mode", "eager"),
            private().argument("x-queue-version", 3),
            private().argument("x-dead-letter-exchange", 1),
            private().dead_letter_routing_key("k"),
            private().argument("x-dead-letter-strategy", "at-least-once"),
        ] {
            assert_eq!(peer.ask(declare.clone()), Err(Soft(406)), "{declare:?}");
        }
    }

    fn a_redeclaration_must_be_equivalent(site: &Site) {
        let mut peer = site.connect();
        let plain = QueueDeclare::new(fresh());
        let declare = plain.clone().message_ttl(millis(1000));
        let queue = peer.declare(declare.clone());
        for other in [
            plain,
            declare.clone().durable(false),
            declare.clone().auto_delete(true),
            declare.clone().max_length(1),
            declare.clone().argument("x-queue-mode", "lazy"),
        ] {
            assert_eq!(peer.ask(other.clone()), Err(Soft(406)), "{other:?}");
        }
        assert_eq!(peer.refused(declare.exclusive(true)), Soft(405));
        peer.call(QueueDelete::new(queue));
    }

    fn a_redeclaration_may_differ_in_what_does_not_matter(site: &Site) {
        let (mut peer, declare) = (site.connect(), private());
        let queue = peer.declare(declare.clone().argument("x-max-length", 5i32));
        let again =
            declare.argument("x-max-length", 5i64).argument("x-colour", "red").durable(true);
        assert_eq!(peer.declare(again), queue);
    }

    fn names_that_begin_with_amq_are_the_brokers(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.declare(private().queue(""));
        assert!(queue.starts_with("amq.gen-"));
        assert_ne!(peer.declare(private().queue("")), queue);
        assert_eq!(peer.refused(private().queue(&queue)), Soft(403));
        assert_eq!(peer.refused(private().queue("amq.mine")), Soft(403));
    }

    fn line_ends_are_stripped_from_a_name(site: &Site) {
        let name = fresh();
        assert_eq!(site.connect().declare(private().queue(format!("\r{name}\n"))), name);
    }

    fn an_empty_name_means_the_last_declared_queue(site: &Site) {
        let mut peer = site.connect();
        assert_eq!(peer.refused(BasicGet::new("")), Soft(404));
        let exchange = peer.exchange(passing(ExchangeKind::Direct));
        let queue = peer.declare(private().queue(""));
        peer.call(QueueBind::new("", &exchange, ""));
        peer.publish(&exchange, &queue, "a");
        assert_eq!(peer.drain(""), "a");
    }

    fn an_exclusive_queue_is_locked_to_others(site: &Site) {
        let (mut owner, mut other) = (site.connect(), site.connect());
        let queue = owner.queue_of("");
        assert_eq!(other.refused(passive(&queue)), Soft(405));
        assert_eq!(other.refused(private().queue(&queue)), Soft(405));
        assert_eq!(other.refused(BasicGet::new(&queue)), Soft(405));
        assert_eq!(other.refused(BasicConsume::new(&queue)), Soft(405));
        assert_eq!(other.refused(QueuePurge::new(&queue)), Soft(405));
        assert_eq!(other.refused(QueueDelete::new(&queue)), Soft(405));
        assert_eq!(other.refused(QueueBind::new(&queue, "amq.direct", "")), Soft(405));
    }

    fn an_exclusive_queue_takes_anybodys_publishes(site: &Site) {
        let (mut owner, mut other) = (site.connect(), site.connect());
        let queue = owner.queue_of("");
        other.put(&queue, "a");
        owner.consume(&queue, "c");
        assert_eq!(owner.take(1), "c:a");
    }

    fn an_exclusive_queue_dies_with_its_connection(site: &Site) {
        let (mut owner, mut other) = (site.connect(), site.connect());
        let queue = owner.queue_of("");
        owner.reopen_channel();
        assert_eq!(owner.counts(&queue), Ok((0, 0)));
        owner.on(0).call(connection_close(200));
        eventually(|| other.counts(&queue) == Err(Soft(404)));
    }

    fn an_auto_delete_queue_goes_with_its_last_consumer(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.declare(private().auto_delete(true));
        peer.drain(&queue);
        peer.consume(&queue, "x");
        peer.consume(&queue, "y");
        peer.call(cancel("x"));
        assert_eq!(peer.counts(&queue), Ok((0, 1)));
        peer.call(cancel("y"));
        eventually(|| peer.counts(&queue) == Err(Soft(404)));
    }

    fn if_unused_spares_a_queue_with_a_consumer(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("");
        peer.consume(&queue, "c");
        assert_eq!(peer.refused(QueueDelete::new(&queue).if_unused(true)), Soft(406));
    }

    fn if_empty_sees_only_ready_messages(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("a");
        assert_eq!(peer.refused(QueueDelete::new(&queue).if_empty(true)), Soft(406));
        peer.get(&queue);
        peer.call(QueueDelete::new(&queue).if_empty(true));
    }

    fn purge_spares_what_is_unsettled(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("a b c");
        peer.get(&queue);
        assert_eq!(peer.call(QueuePurge::new(&queue)), QueuePurgeOk { message_count: 2 }.into());
        peer.call(reject(1, true));
        assert_eq!(peer.drain(&queue), "a*");
    }

    fn no_wait_requests_get_no_reply(site: &Site) {
        let (mut peer, queue) = (site.connect(), fresh());
        peer.send(private().queue(&queue).no_wait(true));
        peer.send(QueueBind::new(&queue, "amq.direct", "").no_wait(true));
        peer.send(QueuePurge::new(&queue).no_wait(true));
        peer.send(BasicConsume::new(&queue).consumer_tag("c").no_wait(true));
        peer.send(cancel("c").no_wait(true));
        peer.send(QueueDelete::new(&queue).no_wait(true));
        assert_eq!((peer.probe(), peer.inbox.len()), (Ok(()), 0));
    }

    fn a_length_limit_drops_the_oldest(site: &Site) {
        let mut peer = site.connect();
        for declare in [private().max_length(2), private().max_length_bytes(5)] {
            let queue = peer.declare(declare);
            peer.put(&queue, "aa bb cc");
            assert_eq!(peer.drain(&queue), "bb cc");
        }
    }

    fn a_full_queue_that_rejects_publishes_nacks_the_newest(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.declare(private().max_length(1).overflow(Overflow::RejectPublish));
        peer.call(ConfirmSelect::default());
        peer.put(&queue, "a");
        assert_eq!(peer.confirm(), (1, true));
        peer.put(&queue, "b");
        assert_eq!(peer.confirm(), (2, false));
        assert_eq!(peer.drain(&queue), "a");
    }

    fn a_message_requeued_into_a_full_queue_is_dropped(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.declare(private().max_length(1));
        peer.call(BasicQos::new(1));
        peer.consume(&queue, "c");
        peer.put(&queue, "a b");
        assert_eq!(peer.take(1), "c:a");
        eventually(|| peer.counts(&queue) == Ok((1, 1)));
        peer.call(reject(1, true));
        assert_eq!(peer.take(1), "c:b");
    }

    fn higher_priorities_leave_first(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.declare(private().max_priority(5));
        peer.put(&queue, "a");
        for (body, priority) in [("b", 5), ("c", 9), ("d", 1)] {
            peer.publish("", &queue, with(body, &Properties::new().with_priority(priority)));
        }
        assert_eq!(peer.drain(&queue), "b c d a");
    }

    fn a_maximum_priority_of_zero_is_taken_for_one(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.declare(private().max_priority(0));
        peer.put(&queue, "a");
        peer.publish("", &queue, with("b", &Properties::new().with_priority(1)));
        assert_eq!(peer.drain(&queue), if site.is_rabbitmq_3() { "a b" } else { "b a" });
    }

    fn a_quorum_queue_holds_messages_like_any_durable_one(site: &Site) {
        let (mut peer, declare) = (site.connect(), quorum());
        let queue = peer.declare(declare.clone());
        peer.put(&queue, "a b");
        peer.consume(&queue, "c");
        assert_eq!(peer.take(2), "c:a c:b");
        assert_eq!(peer.declare(declare), queue);
        assert_eq!(
            peer.refused(QueueDeclare::new(&queue).argument("x-queue-type", "classic")),
            Soft(406)
        );
        peer.call(QueueDelete::new(&queue));
    }

    fn a_quorum_queue_must_be_durable_shared_and_named(site: &Site) {
        let mut peer = site.connect();
        for declare in [
            quorum().durable(false),
            quorum().exclusive(true),
            quorum().auto_delete(true),
            quorum().queue(""),
            quorum().max_priority(5),
            quorum().argument("x-queue-mode", "lazy"),
        ] {
            assert_eq!(peer.ask(declare.clone()), Err(Soft(406)), "{declare:?}");
        }
    }
);

#[test]
fn an_argument_whose_behaviour_is_lacking_is_refused_by_name() {
    let mut peer = Simulation::new().connect();
    let queue = peer.queue_of("");
    let requests: [(Method<'_>, _); 3] = [
        (QueueDeclare::new("s").stream().into(), "'stream'"),
        (private().argument("x-max-age", "1D").into(), "x-max-age"),
        (BasicConsume::new(&queue).stream_offset(StreamOffset::First).into(), "x-stream-offset"),
    ];
    for (request, name) in requests {
        assert_eq!(peer.refused(request), Soft(406));
        assert!(peer.close.reply_text.to_string().contains(name), "{:?}", peer.close);
    }
}
