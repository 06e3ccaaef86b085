//! Starting and ending consumers, from either side.

use crate::support::*;

fn consuming(config: ClientConfig) -> (Pair, ChannelId, ChannelId) {
    let (mut pair, channel, served) = pair_with(config, ServerConfig::new());
    pair.client.request(channel, consume("c")).unwrap();
    pair.serve().client.forget();
    pair.server.forget();
    (pair, channel, served)
}

fn cancel_ok(tag: &str) -> BasicCancelOk<'_> {
    BasicCancelOk::default().consumer_tag(tag)
}

#[test]
fn deliveries_are_numbered_across_consumers_and_know_whether_to_ack() {
    let (mut pair, channel, served) = consuming(ClientConfig::new());
    pair.client.request(channel, consume("auto").no_ack(true)).unwrap();
    pair.serve().client.forget();
    for (number, consumer, needs_ack) in [(1, "c", true), (2, "auto", false), (3, "c", true)] {
        let tag = pair.server.deliver(served, deliver(consumer, 99), "m").unwrap();
        assert_eq!(tag, DeliveryTag { channel: served, number });
        let got = must_match!(pair.exchange().client.event(), ClientEvent::Delivery(got) => got);
        assert_eq!((got.tag, got.needs_ack), (DeliveryTag { channel, number }, needs_ack));
        assert_eq!(got.consumer_tag(), consumer);
    }
    assert_eq!((pair.client.unsettled(channel), pair.server.unsettled(served)), (2, 2));
}

#[test]
fn an_empty_tag_is_given_a_free_name_that_both_sides_learn() {
    let (mut pair, channel, served) = pair();
    pair.client.request(channel, consume("amq.ctag-1")).unwrap();
    pair.client.request(channel, consume("").no_ack(true)).unwrap();
    let tag = must_match!(pair.serve().client.events().pop(),
        Some(ClientEvent::Reply { method: Method::BasicConsumeOk(ok), .. }) => ok.consumer_tag);
    assert!(tag.starts_with(b"amq.ctag-") && tag != "amq.ctag-1");
    pair.server.deliver(served, BasicDeliver::new(&tag, "", "q"), "m").unwrap();
    must_match!(pair.exchange().client.event(), ClientEvent::Delivery(d) if !d.needs_ack);
    let again = BasicConsume::new("q").consumer_tag(&tag);
    assert_eq!(misuse(pair.client.request(channel, again)), Fault::DuplicateConsumer);
}

#[test]
fn a_consume_ok_never_names_a_consumer_that_the_server_cannot_deliver_to() {
    let (mut server, served) = server();
    let id = server.hear(1, consume("")).asked();
    match server.reply(id, BasicConsumeOk::default().consumer_tag("mine")) {
        Ok(()) => assert_eq!(server.deliver(served, deliver("mine", 0), "m").err(), None),
        Err(_) => assert!(!server.has_output()),
    }
}

#[test]
fn the_server_delivers_only_between_consume_ok_and_cancel_ok() {
    let (mut server, served) = server();
    let try_deliver = |server: &mut Server| server.deliver(served, deliver("c", 0), "m");
    let id = server.hear(1, consume("c")).asked();
    assert_eq!(misuse(try_deliver(&mut server)), Fault::UnknownConsumer);
    server.accept(id).unwrap();
    let id = server.hear(1, cancel("c")).asked();
    try_deliver(&mut server).unwrap();
    server.accept(id).unwrap();
    assert_eq!(misuse(try_deliver(&mut server)), Fault::UnknownConsumer);
    assert_eq!(server.said(), "basic.consume-ok, basic.deliver, basic.cancel-ok");
}

#[test]
fn deliveries_may_precede_cancel_ok_and_stay_ackable_after_it() {
    let (mut client, channel) = client();
    client.start_consumer(channel, consume("c"));
    client.request(channel, cancel("c")).unwrap();
    let delivery = client.delivery("c", 1);
    client.hear(1, cancel_ok("c")).forget().ack(delivery.tag).unwrap();
    assert_eq!(client.methods(), [ack(1, false)]);
}

#[test]
fn the_server_cancels_a_consumer_and_frees_its_tag() {
    let (mut pair, channel, served) = consuming(ClientConfig::new());
    pair.server.cancel(served, "c").unwrap();
    let sent = pair.server.written();
    assert_eq!(sent, script().method(1, cancel("c").no_wait(true)).0);
    let cancelled = ClientEvent::Cancelled { channel, consumer_tag: "c".into() };
    assert_eq!(pair.client.feed(sent).event(), cancelled);
    assert!(!pair.client.has_output());
    assert_eq!(misuse(pair.server.cancel(served, "c")), Fault::UnknownConsumer);

    pair.client.request(channel, consume("c")).unwrap();
    must_match!(pair.serve().client.event(), ClientEvent::Reply { .. });
}

#[test]
fn a_cancel_is_not_sent_to_a_client_that_did_not_announce_it() {
    let config = ClientConfig::new().capability("consumer_cancel_notify", false);
    let (Pair { mut server, .. }, _, served) = consuming(config);
    server.cancel(served, "c").unwrap();
    assert_eq!(misuse(server.deliver(served, deliver("c", 0), "m")), Fault::UnknownConsumer);
    assert!(!server.has_output());
}

#[test]
fn a_servers_cancel_that_wants_an_answer_gets_one() {
    let (mut client, channel) = client();
    client.start_consumer(channel, consume("c"));
    assert_eq!(client.hear(1, cancel("c")).methods(), [cancel_ok("c").into()]);
}

#[test]
fn crossing_cancels_leave_the_tag_usable() {
    let (mut pair, channel, served) = consuming(ClientConfig::new());
    pair.client.request(channel, cancel("c")).unwrap();
    pair.client.request(channel, consume("c").no_ack(true)).unwrap();
    pair.server.cancel(served, "c").unwrap();
    assert_eq!(pair.serve().client.events().len(), 3);
    pair.server.deliver(served, deliver("c", 0), "m").unwrap();
    must_match!(pair.exchange().client.event(), ClientEvent::Delivery(d) if !d.needs_ack);
}

#[test]
fn a_reused_tag_changes_its_ack_mode_at_the_consume_ok() {
    let (mut client, channel) = client();
    client.start_consumer(channel, consume("c"));
    client.request(channel, cancel("c")).unwrap();
    client.request(channel, consume("c").no_ack(true)).unwrap();
    assert!(client.delivery("c", 1).needs_ack);
    client.hear(1, cancel_ok("c")).hear(1, BasicConsumeOk::default().consumer_tag("c")).forget();
    assert!(!client.delivery("c", 2).needs_ack);
}

#[test]
fn a_tag_reused_with_no_wait_changes_its_ack_mode_at_the_cancel_ok() {
    let (mut client, channel) = client();
    client.start_consumer(channel, consume("c"));
    client.request(channel, cancel("c")).unwrap();
    client.send(channel, consume("c").no_ack(true).no_wait(true)).unwrap();
    let before = client.delivery("c", 1).needs_ack;
    let after = client.hear(1, cancel_ok("c")).forget().delivery("c", 2).needs_ack;
    assert_eq!((before, after), (true, false));
}

#[test]
fn answering_a_cancel_spares_a_later_no_wait_consumer_with_its_tag() {
    let (mut server, served) = server();
    server.grant(consume("c"));
    let id = server.hear(1, cancel("c")).asked();
    server.hear(1, consume("c").no_wait(true)).accept(id).unwrap();
    assert_eq!(server.deliver(served, deliver("c", 0), "m").err(), None);
}

#[test]
fn deliveries_after_a_no_wait_cancel_keep_the_ack_mode_of_the_last_consumer() {
    let (mut client, channel) = client();
    for (number, no_ack) in [(1, false), (2, true), (3, false)] {
        client.start_consumer(channel, consume("c").no_ack(no_ack));
        client.send(channel, cancel("c").no_wait(true)).unwrap();
        assert_eq!(client.delivery("c", number).needs_ack, !no_ack, "delivery {number}");
    }
}

#[test]
fn a_consumer_cancelled_before_its_consume_ok_never_starts() {
    // The queue shares the consumer's name, which must not be taken for a cancel in progress.
    for next in [qos().into(), Method::from(QueueDeclare::new("c"))] {
        let (mut server, served) = server();
        let id = server.hear(1, consume("c")).asked();
        server.hear(1, cancel("c").no_wait(true)).hear(1, next).accept(id).unwrap();
        assert_eq!(misuse(server.deliver(served, deliver("c", 0), "m")), Fault::UnknownConsumer);
    }
}
