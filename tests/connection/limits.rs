//! Each of the limits, against the caller and against the peer.

use crate::support::*;

fn limited_client(limits: Limits) -> (ClientEnd, ChannelId) {
    client_with(ClientConfig::new().frame_max(4096).limits(limits))
}

fn limited_server(limits: Limits) -> (ServerEnd, ChannelId) {
    server_with(ServerConfig::new().limits(limits))
}

#[track_caller]
fn assert_exceeded<R: Owning>(end: &mut End<R>, limit: Limit) {
    assert_eq!(end.failure(), Some(Error::Violation(Fault::Exceeded(limit))));
    assert!(end.said().ends_with("connection.close 506"));
}

#[test]
fn a_body_over_the_limit_closes_only_its_channel() {
    let (mut server, _) = limited_server(Limits::new().max_body_size(10));
    assert_eq!(
        server.feed(script().message(1, to_queue(), pattern(10))).published().body().len(),
        10
    );
    let event = server.feed(script().message(1, to_queue(), pattern(11))).event();
    must_match!(event, ServerEvent::ChannelClosed { reason, .. }
        if reason.method == Some(MethodKind::BasicPublish.id()));
    assert!(server.said() == "channel.close 406" && server.is_open());
}

#[test]
fn a_fetched_body_over_the_limit_fails_the_get() {
    let (mut client, channel) = limited_client(Limits::new());
    let id = client.request(channel, BasicGet::new("q")).unwrap();
    client
        .forget()
        .feed(script().method(1, BasicGetOk::default()).header(1, u64::MAX).body(1, "a"));
    assert_eq!(client.said(), "channel.close 406");
    must_match!(&client.hear(1, ChannelCloseOk {}).events()[0], ClientEvent::Failed { request, error }
        if *request == id && error.to_string().contains("max_body_size"));
}

#[test]
fn a_header_over_the_limit_is_refused_by_its_announced_size() {
    for (size, answer) in [(10_000, ""), (10_001, "connection.close 501")] {
        let (mut client, _) = limited_client(Limits::new().max_header_size(10_000));
        assert_eq!(
            client.feed(script().method(1, deliver("c", 1)).head(2, 1, size)).said(),
            answer
        );
    }
}

#[test]
fn a_client_cannot_tune_away_the_bound_on_methods() {
    for frame_max in [0, u32::MAX] {
        let mut server = ServerEnd::new(&ServerConfig::new().frame_max(0));
        server.serve(opening(tune_ok(1, frame_max, 0))).forget().feed(script().head(1, 0, 3 << 30));
        assert_eq!(server.said(), "connection.close 501", "frame_max {frame_max}");
    }
}

#[test]
fn partial_messages_on_all_channels_share_one_budget() {
    let (mut server, _) = limited_server(Limits::new().max_body_size(1000).max_assembly(1000));
    let partial = |channel| {
        let open = script().method(channel, ChannelOpen {});
        open.method(channel, to_queue()).header(channel, 1000).body(channel, pattern(900))
    };
    // Finished and abandoned messages give their share back.
    for _ in 0..5 {
        server.feed(partial(2)).feed(partial(3)).feed(script().body(2, pattern(100)));
        server.hear(2, channel_close(200)).hear(3, channel_close(200));
    }
    assert_eq!(server.feed(partial(2)).feed(partial(3)).failure(), None);
    assert_exceeded(server.feed(partial(4)), Limit::Assembly);
}

#[test]
fn a_lone_message_within_max_body_size_is_taken_however_it_is_split() {
    let message = script().message(1, to_queue(), pattern(1000)).0;
    for cut in [0, 500] {
        let (mut server, _) = limited_server(Limits::new().max_body_size(1000).max_assembly(0));
        assert_eq!(server.feed(&message[..cut]).feed(&message[cut..]).failure(), None, "cut {cut}");
    }
}

#[test]
fn full_output_refuses_messages_but_not_acks_or_a_close() {
    let (mut client, channel) = limited_client(Limits::new().max_output(100));
    let tag = client.delivery("c", 1).tag;
    client.publish(channel, &to_queue(), vec![0; 10 << 20]).unwrap();
    assert_eq!(client.publish(channel, &to_queue(), "m"), Err(Error::Full(Limit::Output)));
    client.ack(tag).unwrap();
    assert_eq!(client.said(), "basic.publish, basic.ack");
    client.publish(channel, &to_queue(), pattern(100)).unwrap();
    client.close(T0);
    assert_eq!(client.said(), "basic.publish, connection.close 200");
}

#[test]
fn held_messages_count_as_output() {
    let (mut client, channel) = limited_client(Limits::new().max_output(100));
    client.hold_back(channel);
    client.publish(channel, &to_queue(), pattern(100)).unwrap();
    let refused = client.forget().publish(channel, &to_queue(), "m");
    assert_eq!(refused, Err(Error::Full(Limit::Output)));
}

fn bulky_declare() -> QueueDeclare<'static> {
    QueueDeclare::new("q").argument("padding", "x".repeat(4000).as_str())
}

#[test]
fn output_that_the_caller_filled_is_not_held_against_the_peer() {
    let (mut client, channel) = limited_client(Limits::new().max_output(100));
    let refusal = (0..10_000).find_map(|_| client.request(channel, bulky_declare()).err());
    assert_eq!(refusal, Some(Error::Full(Limit::Output)));
    // Only replies can release what is held, so reading them must be safe.
    while client.request(channel, bulky_declare()).is_ok() || !client.written().is_empty() {}
    assert_eq!(client.hear(1, QueueDeclareOk::new("q")).failure(), None);
}

#[test]
fn a_peer_that_never_reads_cannot_fill_the_output_with_answers() {
    let (mut client, _) = limited_client(Limits::new().max_output(100));
    let cancel = script().method(1, cancel(&"c".repeat(255))).0;
    assert_exceeded(client.feed(cancel.repeat(20_000)), Limit::Output);
}

#[test]
fn unanswered_requests_are_bounded() {
    let limits = Limits::new().max_requests(2);
    let (mut client, channel) = limited_client(limits);
    let results = [(); 3].map(|()| client.request(channel, qos()).err());
    assert_eq!(results, [None, None, Some(Error::Full(Limit::Requests))]);
    client.hear(1, BasicQosOk {}).request(channel, qos()).unwrap();

    let (mut server, _) = limited_server(limits);
    assert_eq!(server.hear(1, qos()).hear(1, qos()).failure(), None);
    assert_exceeded(server.hear(1, qos()), Limit::Requests);
}

#[test]
fn consumers_are_bounded() {
    let limits = Limits::new().max_consumers(1);
    let (mut client, channel) = limited_client(limits);
    client.start_consumer(channel, consume("a"));
    assert_eq!(client.request(channel, consume("b")), Err(Error::Full(Limit::Consumers)));
    client.call(channel, cancel("a"), BasicCancelOk::default().consumer_tag("a"));
    client.start_consumer(channel, consume("b"));

    let (mut server, _) = limited_server(limits);
    server.grant(consume(""));
    assert_exceeded(server.hear(1, consume("")), Limit::Consumers);
}

#[test]
fn consumers_that_await_their_tags_count_towards_the_limit() {
    let limits = Limits::new().max_consumers(2);
    let (mut client, channel) = limited_client(limits);
    client.call(channel, consume(""), BasicConsumeOk::default().consumer_tag("a"));
    client.request(channel, consume("")).unwrap();
    assert_eq!(client.request(channel, consume("")), Err(Error::Full(Limit::Consumers)));

    let (mut server, _) = limited_server(limits);
    assert_eq!(server.hear(1, consume("")).hear(1, consume("")).failure(), None);
    assert_exceeded(server.hear(1, consume("named")), Limit::Consumers);
}

#[test]
fn what_is_outstanding_at_a_client_is_bounded() {
    let (mut client, channel) = limited_client(Limits::new().max_outstanding(1));
    client.call(channel, ConfirmSelect::default(), ConfirmSelectOk {});
    client.publish(channel, &to_queue(), "m").unwrap();
    assert_eq!(client.publish(channel, &to_queue(), "m"), Err(Error::Full(Limit::Outstanding)));
    let next = client.hear(1, ack(1, false)).forget().publish(channel, &to_queue(), "m");
    assert_eq!(next, Ok(Some(PublishId { channel, number: 2 })));

    client.delivery("c", 1);
    assert_exceeded(client.feed(script().message(1, deliver("c", 2), "m")), Limit::Outstanding);
}

#[test]
fn what_is_outstanding_at_a_server_is_bounded() {
    let (mut server, served) = limited_server(Limits::new().max_outstanding(1));
    server.grant(consume("c"));
    server.deliver(served, deliver("c", 0), "m").unwrap();
    assert_eq!(server.deliver(served, deliver("c", 0), "m"), Err(Error::Full(Limit::Outstanding)));
    let next = server.hear(1, ack(1, false)).forget().deliver(served, deliver("c", 0), "m");
    assert_eq!(next.unwrap().number, 2);

    server.grant(ConfirmSelect::default());
    let publish = script().message(1, to_queue(), "m");
    assert_eq!(server.feed(&publish).failure(), None);
    assert_exceeded(server.feed(&publish), Limit::Outstanding);
}
