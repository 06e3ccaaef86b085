use super::*;

/// The client has sent half of a confirmed publish, and has a request waiting behind it.
fn half_published() -> (Pair, ChannelId, ChannelId) {
    let (mut pair, channel, served) = streaming_pair();
    grant(&mut pair, channel, ConfirmSelect::default());
    pair.client.begin_publish(channel, &to_queue(), none(), 200).unwrap();
    pair.client.send_body(channel, &[0; 100]).unwrap();
    pair.client.request(channel, qos()).unwrap();
    let last = pair.exchange().server.events().pop();
    must_match!(last, Some(ServerEvent::Body { remaining: 100, .. }));
    (pair, channel, served)
}

/// The publish and the request have failed. Gives the event after those.
#[track_caller]
fn after_failures(client: &mut ClientEnd) -> ClientEvent<'static> {
    let mut events = client.events();
    let outcome = must_match!(events.remove(0), ClientEvent::Confirmed(run) => run.outcome);
    must_match!(outcome, Outcome::Unknown(_));
    must_match!(events.remove(0), ClientEvent::Failed { .. });
    assert_eq!(client.buffered(), 0);
    only(events)
}

#[test]
fn a_plain_close_of_the_channel_is_refused_until_the_body_is_finished() {
    let (Pair { mut client, .. }, channel, _) = half_published();
    assert_eq!(too_early(client.close_channel(channel)), Fault::BodyUnfinished);
    client.send_body(channel, &[0; 100]).unwrap();
    client.close_channel(channel).unwrap();
    assert_eq!(outline(&client.hear(1, BasicQosOk {}).written()), "100, basic.qos, channel.close");
}

#[test]
fn a_close_with_a_code_abandons_the_body() {
    let (mut pair, channel, _) = half_published();
    pair.client.close_channel_with(channel, ReplyCode::PRECONDITION_FAILED, "no more").unwrap();
    assert_eq!(channel_closed(pair.client.send_body(channel, &[0; 100])), 406);
    must_match!(pair.exchange().server.event(), ServerEvent::ChannelClosed { .. });
    must_match!(after_failures(&mut pair.client), ClientEvent::ChannelClosed { .. });

    let (again, _) = pair.channel();
    pair.client.publish(again, &to_queue(), "m").unwrap();
    assert_eq!(pair.exchange().server.published().body(), b"m");
}

#[test]
fn closing_the_connection_abandons_the_body_and_does_not_wait_for_it() {
    let (mut pair, ..) = half_published();
    pair.client.close(T0);
    must_match!(pair.exchange().server.event(), ServerEvent::Closed(_));
    must_match!(after_failures(&mut pair.client), ClientEvent::Closed(_));
    assert!(pair.client.is_finished());
}

#[test]
fn nothing_follows_an_abandoned_body_while_other_channels_drain() {
    let (mut pair, ..) = half_published();
    let (other, _) = pair.channel();
    let client = &mut pair.client;
    client.request(other, qos()).unwrap();
    client.request(other, TxSelect {}).unwrap();
    client.close(T0);
    client.hear(1, ChannelFlow { active: true }).hear(2, BasicQosOk {});
    assert_eq!(client.said(), "basic.qos, tx.select, connection.close 200");
}

#[test]
fn a_servers_close_within_a_body_is_answered_after_the_last_piece() {
    let (Pair { mut client, .. }, channel, _) = half_published();
    assert_eq!(client.hear(1, channel_close(404)).said(), "");
    assert_eq!(client.events(), []);
    assert_eq!(channel_closed(client.request(channel, qos())), 404);
    assert_eq!(too_early(client.close_channel(channel)), Fault::BodyUnfinished);

    client.send_body(channel, &[0; 100]).unwrap();
    assert_eq!(outline(&client.written()), "100, channel.close-ok");
    let last = after_failures(&mut client);
    must_match!(last, ClientEvent::ChannelClosed { reason, .. } if reason.code.0 == 404);
}

#[test]
fn abandoning_the_body_answers_the_servers_close_at_once() {
    let (Pair { mut client, .. }, channel, _) = half_published();
    client.hear(1, channel_close(404));
    client.close_channel_with(channel, ReplyCode::PRECONDITION_FAILED, "no more").unwrap();
    assert_eq!(client.said(), "channel.close-ok");
    must_match!(after_failures(&mut client), ClientEvent::ChannelClosed { .. });
}

#[test]
fn a_servers_close_is_answered_if_the_body_has_not_begun_to_go_out() {
    let (mut client, channel) = client();
    client.hold_back(channel);
    client.begin_publish(channel, &to_queue(), none(), 200).unwrap();
    assert_eq!(client.hear(1, channel_close(404)).said(), "basic.consume, channel.close-ok");
}

#[test]
fn a_close_is_not_held_up_by_a_dropped_body_that_never_began_to_go_out() {
    let (mut client, channel) = client();
    client.hold_back(channel);
    client.begin_publish(channel, &to_queue(), none(), 200).unwrap();
    client.close(T0);
    let said = client.hear(1, channel_close(404)).said();
    assert_eq!(said, "basic.consume, channel.close-ok, connection.close 200");
}

#[test]
fn a_receiver_that_closes_within_a_frame_gets_no_more_pieces_and_keeps_the_connection() {
    let (mut pair, channel, served) = streaming_pair();
    grant(&mut pair, channel, consume("c"));
    pair.server.begin_delivery(served, deliver("c", 0), none(), 9000).unwrap();
    pair.server.send_body(served, &[0; 8000]).unwrap();
    let bytes = pair.server.written();
    pair.client.feed(&bytes[..1000]).forget().close_channel(channel).unwrap();
    pair.client.feed(&bytes[1000..]);
    must_match!(pair.exchange().client.event(), ClientEvent::ChannelClosed { .. });
    assert_eq!(channel_closed(pair.server.send_body(served, b"x")), 200);
    assert!(pair.client.is_open() && pair.server.is_open());
}

#[test]
fn a_connection_lost_within_a_body_is_an_error_and_not_a_last_piece() {
    let (Pair { mut server, .. }, ..) = half_published();
    must_match!(server.handle_eof(), Err(Error::Disconnected { .. }));
    assert_eq!(server.events(), []);
}
