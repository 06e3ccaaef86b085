//! Requests and their replies.

use crate::support::*;

#[test]
fn every_request_reaches_the_application_and_its_reply_the_caller() {
    let (mut pair, channel, _) = pair();
    for sent in plain_requests() {
        let sent_id = pair.client.request(channel, sent.clone()).unwrap();
        let event = pair.exchange().server.event();
        let id = must_match!(event, ServerEvent::Request { id, method } if method == sent => id);
        pair.server.accept(id).unwrap();
        must_match!(pair.exchange().client.event(), ClientEvent::Reply { request, method }
            if request == sent_id && method.kind().name().starts_with(sent.kind().name()));
    }
}

#[test]
fn no_wait_requests_reach_the_application_and_get_no_reply() {
    let (mut pair, channel, _) = pair();
    for sent in no_wait_requests() {
        assert_eq!(misuse(pair.client.request(channel, sent.clone())), Fault::NoReply(sent.kind()));
        pair.client.send(channel, sent.clone()).unwrap();
        must_match!(pair.serve().server.event(), ServerEvent::Request { id, method }
            if method == sent && !id.expects_reply());
    }
    assert_eq!((pair.client.events(), pair.client.failure()), (vec![], None));
}

#[test]
fn a_refused_no_wait_request_fails_the_next_one() {
    let (mut pair, channel, _) = pair();
    pair.client.send(channel, ExchangeDeclare::new("x", "direct").no_wait(true)).unwrap();
    let id = pair.exchange().server.asked();
    let next = pair.client.request(channel, qos()).unwrap();
    pair.server.refuse(id, ReplyCode::NOT_FOUND, "no exchange", T0).unwrap();
    must_match!(&pair.exchange().client.events()[0], ClientEvent::Failed { request, error }
        if *request == next && error.to_string().ends_with("(on exchange.declare)"));
}

#[test]
fn channels_do_not_wait_for_each_other() {
    let (mut pair, first, _) = pair();
    let (second, _) = pair.channel();
    pair.client.request(first, qos()).unwrap();
    pair.exchange().server.asked();
    let later = pair.client.request(second, qos()).unwrap();
    must_match!(pair.serve().client.event(), ClientEvent::Reply { request, .. } if request == later);
}

#[test]
fn a_get_ends_in_a_message_or_in_get_empty() {
    let (mut pair, channel, _) = pair();
    for (number, needs_ack) in [(1, true), (2, false)] {
        let get = pair.client.request(channel, BasicGet::new("q").no_ack(!needs_ack)).unwrap();
        let id = pair.exchange().server.asked();
        let found = BasicGetOk::default().routing_key("q").redelivered(true).message_count(4);
        assert_eq!(pair.server.reply_with_message(id, found, "m").unwrap().number, number);
        let (request, delivery) = must_match!(pair.exchange().client.event(),
            ClientEvent::Fetched { request, delivery, message_count: 4 } => (request, delivery));
        assert_eq!(request, get);
        assert_eq!((delivery.tag.number, delivery.needs_ack), (number, needs_ack));
        assert!(delivery.redelivered && delivery.consumer_tag().is_empty());
    }
    let request = pair.client.request(channel, BasicGet::new("q")).unwrap();
    let id = pair.exchange().server.asked();
    pair.server.accept(id).unwrap();
    let empty = ClientEvent::Reply { request, method: BasicGetEmpty {}.into() };
    assert_eq!(pair.exchange().client.event(), empty);
}

#[test]
fn an_unnamed_queue_is_named_by_the_application_or_else_by_the_core() {
    let (mut server, _) = server();
    let id = server.hear(1, QueueDeclare::temporary()).asked();
    let reply = QueueDeclareOk::new("amq.gen-1").message_count(3);
    server.reply(id, reply.clone()).unwrap();
    assert_eq!(server.methods(), [reply.into()]);

    let [first, second] = [(); 2].map(|()| {
        let id = server.hear(1, QueueDeclare::temporary()).asked();
        server.accept(id).unwrap();
        must_match!(&server.methods()[..], [Method::QueueDeclareOk(ok)] => ok.queue.clone())
    });
    assert!(first.starts_with("amq.gen-") && first != second, "{first} {second}");
}

#[test]
fn pipelined_requests_must_be_answered_in_turn_and_once() {
    let (mut server, _) = server();
    let first = server.hear(1, qos()).asked();
    let second = server.hear(1, qos()).asked();
    let get = server.hear(1, BasicGet::new("q")).asked();
    assert_eq!(too_early(server.accept(second)), Fault::OutOfTurn);
    let fetched = server.reply_with_message(get, BasicGetOk::default(), "m");
    assert_eq!(too_early(fetched), Fault::OutOfTurn);
    server.accept(first).unwrap();
    assert_eq!(misuse(server.accept(first)), Fault::NothingToAnswer);
    server.accept(second).unwrap();
    server.accept(get).unwrap();
    assert_eq!(server.said(), "basic.qos-ok, basic.qos-ok, basic.get-empty");
}

#[test]
fn a_late_answer_cannot_reach_the_next_generation_of_the_channel() {
    let (mut server, _) = server();
    let old = server.hear(1, qos()).asked();
    assert_eq!(channel_closed(server.hear(1, channel_close(200)).accept(old)), 200);
    server.hear(1, ChannelOpen {}).hear(1, qos()).forget();
    assert_eq!(misuse(server.accept(old)), Fault::ChannelNotOpen(1));
    assert_eq!(misuse(server.refuse(old, ReplyCode::NOT_FOUND, "", T0)), Fault::ChannelNotOpen(1));
}

#[test]
fn a_reply_to_another_request_is_a_violation() {
    let (mut client, channel) = client();
    let id = client.request(channel, qos()).unwrap();
    client.request(channel, QueueBind::default()).unwrap();
    assert_eq!(client.forget().hear(1, QueueBindOk {}).said(), "connection.close 503");
    let error = Error::Violation(Fault::UnexpectedMethod(MethodKind::QueueBindOk));
    assert_eq!(client.events()[0], ClientEvent::Failed { request: id, error });
}

#[test]
fn an_update_of_the_secret_is_answered_and_a_refusal_closes_the_connection() {
    let (mut pair, ..) = pair();
    let first = pair.client.update_secret("one", "expiry").unwrap();
    let id = must_match!(pair.exchange().server.event(),
        ServerEvent::Request { id, method: Method::ConnectionUpdateSecret(update) }
        if update.new_secret.expose() == b"one" => id);
    pair.server.accept(id).unwrap();
    must_match!(pair.exchange().client.event(), ClientEvent::Reply { request, .. } if request == first);

    pair.client.update_secret("two", "expiry").unwrap();
    let id = pair.exchange().server.asked();
    pair.server.refuse(id, ReplyCode::ACCESS_REFUSED, "bad token", T0).unwrap();
    assert_eq!(connection_closed(pair.exchange().client.handle_eof()), 403);
}

#[test]
fn blocking_is_visible_with_its_reason() {
    let (mut pair, ..) = pair();
    pair.server.block("low on memory").unwrap();
    assert_eq!(pair.exchange().client.event(), ClientEvent::Blocked("low on memory".into()));
    assert_eq!(pair.client.blocked().unwrap(), "low on memory");
    pair.server.unblock().unwrap();
    assert_eq!(pair.exchange().client.event(), ClientEvent::Unblocked);
    assert_eq!(pair.client.blocked(), None);
}

#[test]
fn blocking_is_not_sent_to_a_client_that_did_not_announce_it() {
    let config = ClientConfig::new().capability("connection.blocked", false);
    let Pair { mut server, .. } = Pair::open(&config, &ServerConfig::new());
    assert_eq!((server.block("low on memory"), server.unblock()), (Ok(()), Ok(())));
    assert!(!server.has_output());
}
