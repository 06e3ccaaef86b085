//! Dead-lettering, and the history that it writes.

use crate::support::*;

/// A queue, and the one that its dead letters go to.
fn with_grave(peer: &mut Peer, declare: QueueDeclare<'static>) -> (String, String) {
    let grave = peer.queue_of("");
    (peer.declare(dying_into(&grave, declare)), grave)
}

on_both!(
    fn a_rejected_message_is_dead_lettered(site: &Site) {
        let mut peer = site.connect();
        let (queue, grave) = with_grave(&mut peer, private());
        peer.put(&queue, "a");
        peer.get(&queue);
        peer.call(reject(1, false));
        let letter = peer.get(&grave);
        assert_eq!(deaths(&letter), [format!("{queue} rejected 1")]);
        assert_eq!((label(&letter), letter.routing_key().to_string()), ("a".into(), grave));
        assert_eq!(letter.properties().expiration(), None);
        assert_eq!(letter.header("x-first-death-queue").unwrap().as_str(), Some(&*queue));
        assert_eq!(letter.header("x-last-death-reason").is_none(), site.is_rabbitmq_3());
    }

    fn an_expired_message_is_dead_lettered_without_its_expiration(site: &Site) {
        let mut peer = site.connect();
        let (queue, grave) = with_grave(&mut peer, private());
        peer.consume(&grave, "c");
        peer.publish("", &queue, with("a", &Properties::new().with_expiration("50")));
        let letter = peer.message();
        assert_eq!(deaths(&letter), [format!("{queue} expired 1")]);
        assert_eq!(letter.properties().expiration(), None);
        let record = death_records(&letter).next().unwrap();
        assert_eq!(record.get("original-expiration").unwrap().as_str(), Some("50"));
        assert!(record.get("time").unwrap().as_timestamp() > Some(1_700_000_000));
    }

    fn what_overflows_is_dead_lettered(site: &Site) {
        let mut peer = site.connect();
        for (overflow, victim) in
            [(Overflow::DropHead, "a"), (Overflow::RejectPublishDeadLetter, "b")]
        {
            let (queue, grave) = with_grave(&mut peer, private().max_length(1).overflow(overflow));
            peer.put(&queue, "a b");
            let letter = peer.get(&grave);
            assert_eq!(
                (label(&letter), deaths(&letter)),
                (victim.into(), vec![format!("{queue} maxlen 1")])
            );
        }
    }

    fn a_dead_letter_keeps_its_keys_if_the_queue_names_none(site: &Site) {
        let mut peer = site.connect();
        let exchange = peer.exchange(passing(ExchangeKind::Direct));
        let queue = peer.declare(private().max_length(0).dead_letter_exchange(&exchange));
        let graves = [&*queue, "cc", "bcc"].map(|key| peer.bound(&exchange, key));
        let properties = Properties::new().with_header("CC", ["cc"]).with_header("BCC", ["bcc"]);
        peer.publish("", &queue, with("a", &properties));
        for grave in graves {
            let letter = peer.get(&grave);
            let keys = death_records(&letter).next().unwrap().get("routing-keys");
            assert_eq!(keys, Some(Value::Array(Array::from_iter([&*queue, "cc"]).view())));
        }
    }

    fn a_retry_loop_counts_each_death(site: &Site) {
        let (mut peer, work) = (site.connect(), fresh());
        let delay = peer.declare(dying_into(&work, private().message_ttl(millis(1))));
        peer.declare(dying_into(&delay, private().queue(work.clone())));
        peer.put(&work, "a");
        for tag in 1..=3 {
            peer.get(&work);
            peer.call(reject(tag, false));
        }
        let letter = peer.get(&work);
        assert_eq!(deaths(&letter), [format!("{delay} expired 3"), format!("{work} rejected 3")]);
        assert_eq!(letter.header("x-first-death-reason").unwrap().as_str(), Some("rejected"));
    }

    fn the_room_that_a_rejection_makes_is_filled_before_its_dead_letter_arrives(site: &Site) {
        let (mut peer, queue) = (site.connect(), fresh());
        peer.declare(dying_into(&queue, private().queue(queue.clone()).max_priority(1)));
        peer.publish("", &queue, with("high", &Properties::new().with_priority(1)));
        peer.put(&queue, "low");
        peer.call(BasicQos::new(1));
        peer.consume(&queue, "c");
        peer.take(1);
        peer.send(reject(1, false));
        assert_eq!(peer.take(1), "c:low");
    }

    fn a_history_that_a_client_republishes_starts_anew(site: &Site) {
        let mut peer = site.connect();
        let (queue, grave) = with_grave(&mut peer, private().max_length(0));
        peer.put(&queue, "a");
        let letter = peer.get(&grave);
        peer.publish("", &queue, &letter);
        let count = if site.is_rabbitmq_3() { 2 } else { 1 };
        assert_eq!(deaths(&peer.get(&grave)), [format!("{queue} maxlen {count}")]);
    }
);

#[test]
fn a_cycle_without_a_rejection_discards_the_message() {
    let mut simulation = Simulation::new();
    let mut peer = simulation.connect();
    for (queue, next) in [("a", "b"), ("b", "a")] {
        peer.declare(dying_into(next, QueueDeclare::new(queue).message_ttl(millis(10))));
    }
    peer.put("a", "m");
    simulation.pass(millis(10));
    assert_eq!(simulation.ready("b"), "m");
    simulation.pass(millis(10));
    assert_eq!(simulation.model().memory_used(), 0);
}

#[test]
fn a_missing_dead_letter_exchange_discards_the_message() {
    let simulation = Simulation::new();
    let mut peer = simulation.connect();
    let queue = peer.declare(private().max_length(0).dead_letter_exchange("missing"));
    peer.put(&queue, "a");
    assert_eq!((peer.probe(), simulation.model().memory_used()), (Ok(()), 0));
}

#[test]
fn purging_and_deleting_make_no_dead_letters() {
    let mut peer = Simulation::new().connect();
    let (queue, grave) = with_grave(&mut peer, private());
    peer.put(&queue, "a");
    peer.call(QueuePurge::new(&queue));
    peer.put(&queue, "b");
    peer.call(QueueDelete::new(&queue));
    assert_eq!(peer.drain(&grave), "");
}
