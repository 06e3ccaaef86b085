//! Acks, nacks and rejects: folding, stale tags, transactions and recovery.

use crate::support::*;

/// A pair with consumer `c`, and the client's tags of `N` deliveries to it.
fn delivered<const N: usize>() -> (Pair, ChannelId, ChannelId, [DeliveryTag; N]) {
    let (mut pair, channel, served) = pair();
    grant(&mut pair, channel, consume("c"));
    let tags = [(); N].map(|()| deliver_one(&mut pair, served).tag);
    (pair, channel, served, tags)
}

fn grant<'m>(pair: &mut Pair, channel: ChannelId, request: impl Into<Method<'m>>) {
    pair.client.request(channel, request).unwrap();
    must_match!(pair.serve().client.event(), ClientEvent::Reply { .. });
    pair.server.forget();
}

fn deliver_one(pair: &mut Pair, served: ChannelId) -> Delivery<'static> {
    pair.server.deliver(served, deliver("c", 0), "m").unwrap();
    must_match!(pair.exchange().client.event(), ClientEvent::Delivery(delivery) => delivery)
}

fn ack_all(client: &mut Client, tags: &[DeliveryTag]) {
    tags.iter().for_each(|tag| client.ack(*tag).unwrap());
}

#[test]
fn each_verdict_reaches_the_server_with_exactly_its_deliveries() {
    let (mut pair, channel, served, [_, b, c, d, ..]) = delivered::<7>();
    pair.client.ack(b).unwrap();
    pair.client.requeue(c).unwrap();
    pair.client.reject(d).unwrap();
    pair.client
        .send(channel, BasicNack { delivery_tag: 6, multiple: true, requeue: true })
        .unwrap();
    let requeued = Verdict::Nack { requeue: true };
    assert_eq!(
        pair.exchange().server.settlements(),
        [
            (2..=2, Verdict::Ack),
            (3..=3, Verdict::Reject { requeue: true }),
            (4..=4, Verdict::Reject { requeue: false }),
            (1..=1, requeued),
            (5..=6, requeued)
        ]
    );
    assert_eq!((pair.client.unsettled(channel), pair.server.unsettled(served)), (1, 1));
}

#[test]
fn acks_in_one_batch_are_folded() {
    let (Pair { mut client, .. }, _, _, [a, b, c, _]) = delivered();
    ack_all(&mut client, &[b, a, c]);
    assert_eq!(client.methods(), [ack(3, true)]);
}

#[test]
fn acks_are_not_folded_over_a_gap() {
    let (Pair { mut client, .. }, _, _, [a, _, c, d]) = delivered();
    ack_all(&mut client, &[a, c, d]);
    assert_eq!(client.methods(), [ack(1, false), ack(3, false), ack(4, false)]);
}

#[test]
fn an_ack_is_not_folded_ahead_of_a_nack_or_a_publish() {
    let (Pair { mut client, .. }, channel, _, [a, b, c, d]) = delivered();
    client.ack(a).unwrap();
    client.requeue(b).unwrap();
    client.ack(c).unwrap();
    client.publish(channel, &to_queue(), "result of d").unwrap();
    client.ack(d).unwrap();
    assert_eq!(client.said(), "basic.ack, basic.reject, basic.ack, basic.publish, basic.ack");
}

#[test]
fn acks_are_folded_across_the_output_of_other_channels() {
    let (mut pair, _, _, [a, b]) = delivered();
    let (other, _) = pair.channel();
    pair.client.ack(a).unwrap();
    pair.client.publish(other, &to_queue(), pattern(50_000)).unwrap();
    pair.client.ack(b).unwrap();
    assert_eq!(pair.client.methods(), [ack(2, true), to_queue().into()]);
}

#[test]
fn output_that_the_caller_has_seen_is_never_altered() {
    let looks: [fn(&mut Client) -> usize; 2] =
        [|client| client.output().len(), |client| client.output_chunks().count()];
    for look in looks {
        let (Pair { mut client, .. }, _, _, [a, b]) = delivered();
        client.ack(a).unwrap();
        look(&mut client);
        client.ack(b).unwrap();
        assert_eq!(client.methods(), [ack(1, false), ack(2, false)]);
    }
}

#[test]
fn an_ack_is_not_folded_into_output_that_was_taken() {
    let (Pair { mut client, .. }, _, _, [a, b]) = delivered();
    let mut batch = Output::default();
    for tag in [a, b] {
        client.ack(tag).unwrap();
        client.take_output(&mut batch);
    }
    assert_eq!(batch.chunk(), script().method(1, ack(1, false)).method(1, ack(2, false)).0);
}

#[test]
fn acks_keep_their_place_behind_a_held_request() {
    let (Pair { mut client, .. }, channel, _, [a, b]) = delivered();
    client.request(channel, cancel("other")).unwrap();
    client.ack(a).unwrap();
    client.request(channel, TxSelect {}).unwrap();
    client.ack(b).unwrap();
    assert_eq!(client.methods(), [cancel("other").into(), ack(1, false)]);
    let reply = BasicCancelOk { consumer_tag: "other".into() };
    assert_eq!(client.hear(1, reply).methods(), [TxSelect {}.into(), ack(2, false)]);
}

#[test]
fn acks_are_not_folded_in_a_transaction() {
    let (mut pair, channel, _, tags) = delivered::<2>();
    grant(&mut pair, channel, TxSelect {});
    ack_all(&mut pair.client, &tags);
    assert_eq!(pair.client.methods(), [ack(1, false), ack(2, false)]);
}

#[test]
fn acks_are_not_folded_while_the_first_tag_has_yet_to_come() {
    let (mut client, _) = client();
    let tags = [3, 2].map(|number| client.delivery("c", number).tag);
    ack_all(&mut client, &tags);
    assert_eq!(client.methods(), [ack(3, false), ack(2, false)]);
}

#[test]
fn settling_all_covers_only_deliveries_that_have_arrived() {
    for all in [ack, nack] {
        let (Pair { mut client, .. }, channel, ..) = delivered::<2>();
        client.send(channel, all(0, true)).unwrap();
        client.send(channel, all(0, true)).unwrap();
        assert_eq!(client.methods(), [all(2, true)]);
    }
}

#[test]
fn the_server_takes_zero_with_multiple_for_everything_or_nothing() {
    let (Pair { mut server, .. }, ..) = delivered::<2>();
    assert_eq!(server.hear(1, ack(0, true)).settlements(), [(1..=2, Verdict::Ack)]);
    assert_eq!(server.hear(1, ack(0, true)).settlements(), []);
    assert!(!server.has_output());
}

#[test]
fn a_tag_that_is_not_outstanding_is_refused_and_the_channel_lives() {
    let (mut pair, channel, _, [a, b]) = delivered();
    pair.client.ack(b).unwrap();
    let client = &mut pair.client;
    for result in
        [client.ack(b), client.requeue(b), client.reject(b), client.send(channel, ack(2, true))]
    {
        assert_eq!(misuse(result), Fault::UnknownDeliveryTag(2));
    }
    client.ack(a).unwrap();
    assert_eq!(pair.exchange().server.settlements(), [(1..=2, Verdict::Ack)]);
}

#[test]
fn a_tag_from_an_earlier_generation_of_the_channel_settles_nothing() {
    let (Pair { mut client, .. }, _, _, [stale]) = delivered();
    assert_eq!(channel_closed(client.hear(1, channel_close(406)).ack(stale)), 406);
    let channel = client.open_channel().unwrap();
    let fresh = client.hear(1, ChannelOpenOk {}).forget().delivery("c", 1).tag;
    assert_eq!(fresh.number, stale.number);
    assert_eq!(misuse(client.ack(stale)), Fault::ChannelNotOpen(1));
    assert!(client.unsettled(channel) == 1 && !client.has_output());
}

#[test]
fn a_rollback_unsettles_what_was_settled_since_the_commit() {
    let (mut pair, channel, served, [a, b, c]) = delivered();
    grant(&mut pair, channel, TxSelect {});
    pair.client.ack(a).unwrap();
    grant(&mut pair, channel, TxCommit {});
    pair.client.reject(c).unwrap();
    pair.client.ack(b).unwrap();
    grant(&mut pair, channel, TxRollback {});
    assert_eq!((pair.client.unsettled(channel), pair.server.unsettled(served)), (2, 2));
    assert_eq!(misuse(pair.client.ack(a)), Fault::UnknownDeliveryTag(1));
    pair.client.send(channel, ack(3, true)).unwrap();
    assert_eq!(pair.exchange().server.settlements(), [(2..=3, Verdict::Ack)]);
}

#[test]
fn a_recover_voids_earlier_tags_and_those_that_cross_it() {
    let (mut pair, channel, served, [old]) = delivered();
    pair.client.request(channel, BasicRecover { requeue: true }).unwrap();
    pair.server.deliver(served, deliver("c", 0), "crossing").unwrap();
    must_match!(&pair.serve().client.events()[0], ClientEvent::Delivery(d) if !d.needs_ack);
    assert_eq!(misuse(pair.client.ack(old)), Fault::UnknownDeliveryTag(1));
    assert_eq!((pair.client.unsettled(channel), pair.server.unsettled(served)), (0, 0));

    let again = deliver_one(&mut pair, served);
    pair.server.forget();
    pair.client.ack(again.tag).unwrap();
    assert_eq!(pair.exchange().server.settlements(), [(3..=3, Verdict::Ack)]);
}

#[test]
fn both_sides_agree_on_a_delivery_between_recover_and_recover_ok() {
    let (mut pair, channel, served, [_]) = delivered();
    pair.client.request(channel, BasicRecover { requeue: true }).unwrap();
    let id = pair.exchange().server.asked();
    // Refusing the delivery is one way to agree.
    let _ = pair.server.deliver(served, deliver("c", 0), "m");
    pair.server.accept(id).unwrap();
    pair.exchange();
    assert_eq!(pair.client.unsettled(channel), pair.server.unsettled(served));
}

#[test]
fn a_get_that_a_recover_follows_needs_no_ack() {
    let (mut client, channel) = client();
    client.request(channel, BasicGet::new("q")).unwrap();
    client.request(channel, BasicRecover { requeue: true }).unwrap();
    let event =
        client.feed(script().message(1, BasicGetOk::default().delivery_tag(1), "m")).event();
    must_match!(event, ClientEvent::Fetched { delivery, .. } if !delivery.needs_ack);
    assert_eq!(client.unsettled(channel), 0);
}

#[test]
fn acks_are_not_folded_over_a_tag_that_has_yet_to_come() {
    let (mut client, _) = client();
    let tags = [1, 3, 4, 5].map(|number| client.delivery("c", number).tag);
    ack_all(&mut client, &tags);
    assert_eq!(client.methods(), [1, 3, 4, 5].map(|tag| ack(tag, false)));
}

#[test]
fn folding_resumes_once_every_skipped_tag_has_come() {
    let (mut client, _) = client();
    let tags = [5, 3, 1, 4].map(|number| client.delivery("c", number).tag);
    ack_all(&mut client, &tags);
    assert_eq!(client.methods(), [5, 3, 1, 4].map(|tag| ack(tag, false)));
    let tags = [2, 6, 7].map(|number| client.delivery("c", number).tag);
    ack_all(&mut client, &tags);
    assert_eq!(client.methods(), [ack(7, true)]);
}

#[test]
fn acks_are_not_folded_over_a_late_tag_whose_body_is_still_arriving() {
    let limits = Limits::new().stream_bodies_over(Some(4));
    let (mut client, _) = client_with(ClientConfig::new().limits(limits));
    let tags = [1, 3].map(|number| client.delivery("c", number).tag);
    client.feed(script().method(1, deliver("c", 2)).header(1, 100));
    ack_all(&mut client, &tags);
    assert_eq!(client.methods(), [ack(1, false), ack(3, false)]);
}

#[test]
fn gets_and_no_ack_deliveries_leave_no_gap() {
    let (mut client, channel) = client();
    client.start_consumer(channel, consume("free").no_ack(true));
    let first = client.delivery("c", 1).tag;
    client.delivery("free", 2);
    client.request(channel, BasicGet::new("q").no_ack(true)).unwrap();
    client.feed(script().message(1, BasicGetOk::new("", "q").delivery_tag(3), "m")).forget();
    let last = client.delivery("c", 4).tag;
    ack_all(&mut client, &[first, last]);
    assert_eq!(client.methods(), [ack(4, true)]);
}

#[test]
fn a_multiple_of_the_callers_own_spares_a_tag_that_has_yet_to_come() {
    for (settle, last) in [(ack as fn(_, _) -> _, 4), (ack, 0), (nack, 4), (nack, 0)] {
        let (mut client, channel) = client();
        for number in [1, 3, 4] {
            client.delivery("c", number);
        }
        client.send(channel, settle(last, true)).unwrap();
        assert_eq!(client.methods(), [1, 3, 4].map(|tag| settle(tag, false)));
        client.delivery("c", 2);
        client.send(channel, settle(2, true)).unwrap();
        assert_eq!(client.methods(), [settle(2, true)]);
    }
}

#[test]
fn no_ack_is_folded_over_any_of_very_many_gaps() {
    let (mut client, _) = client();
    let evens = (1..=1000).map(|half| 2 * half);
    let odds = (0..999).map(|half| 2 * half + 1);
    let tags = Vec::from_iter(evens.chain(odds).map(|number| client.delivery("c", number).tag));
    ack_all(&mut client, &tags);
    let covers_1999 = |method: &Method<'_>| *method == ack(2000, true);
    assert!(!client.methods().iter().any(covers_1999));
}
