use std::borrow::Cow;

use amqp_sansio::recovery::{Policy, RecoveringClient};

use super::*;

#[test]
fn a_body_up_to_the_threshold_comes_whole_and_a_larger_one_in_pieces() {
    let (mut client, _) = consuming_client();
    let event = client.feed(script().message(1, deliver("c", 1), pattern(WHOLE))).event();
    must_match!(event, ClientEvent::Delivery(whole) if whole.body() == pattern(WHOLE));

    let mut events = client.feed(script().message(1, deliver("c", 2), pattern(101))).events();
    must_match!(events.remove(0), ClientEvent::DeliveryBegun { head, body_size: 101 } => {
        assert_eq!((head.tag.number, head.needs_ack), (2, true));
        assert!(head.consumer_tag() == "c" && head.routing_key() == "q");
    });
    assert_eq!(joined!(ClientEvent, events), pattern(101));
}

#[test]
fn max_body_size_still_binds_a_body_below_the_threshold() {
    let limits = Limits::new().stream_bodies_over(1000).max_body_size(10);
    let (mut server, _) = server_with(ServerConfig::new().limits(limits));
    assert_eq!(server.feed(script().message(1, to_queue(), [0; 11])).said(), "channel.close 406");
}

#[test]
fn any_split_gives_the_same_head_and_body() {
    let (body, properties) = (pattern(300), padding(20));
    let start = script().method(1, to_queue()).header_with(1, 300, &properties);
    let frames = start.body(1, &body[..1]).body(1, []).heartbeat(0).body(1, &body[1..120]);
    let bytes = frames.body(1, &body[120..]).0;
    let steps = (1..40).map(|step| bytes.chunks(step).collect::<Vec<_>>());
    let cuts = (0..bytes.len()).map(|cut| vec![&bytes[..cut], &bytes[cut..]]);
    for reads in steps.chain(cuts) {
        let (Pair { mut server, .. }, ..) = streaming_pair();
        for read in reads {
            server.feed(read);
        }
        let mut events = server.events();
        must_match!(events.remove(0), ServerEvent::PublishBegun { head, body_size: 300 } => {
            assert_eq!(head.properties(), properties.view());
        });
        assert_eq!(joined!(ServerEvent, events), body);
        assert_eq!(
            server.feed(script().message(1, to_queue(), "next")).published().body(),
            b"next"
        );
    }
}

#[test]
fn pieces_borrow_the_input() {
    let (mut client, _) = consuming_client();
    client.feed(script().method(1, deliver("c", 1)).header(1, u64::MAX));
    let frame = script().body(1, [7; 500]).0;
    let event = client.receive(&mut &frame[..], T0).unwrap();
    must_match!(event, Some(ClientEvent::Body { piece: Cow::Borrowed(piece), remaining, .. }) => {
        assert!(std::ptr::eq(piece, &frame[7..507]));
        assert_eq!(remaining, u64::MAX - 500);
    });
}

#[test]
fn bodies_on_several_channels_interleave_with_whole_messages() {
    let (mut pair, _, first) = streaming_pair();
    let ((_, second), _) = (pair.channel(), pair.channel());
    let heads = script().method(1, to_queue()).method(2, to_queue()).header(2, 200).header(1, 300);
    let middle = heads.body(1, [1; 150]).body(2, [2; 150]).message(3, to_queue(), "whole");
    let events = pair.server.feed(middle.body(2, [2; 50]).body(1, [1; 150])).events();
    must_match!(&events[4], ServerEvent::Publish(whole) if whole.body() == b"whole");
    let pieces = |of| {
        let is_of = move |e: &&_| matches!(e, ServerEvent::Body { channel, .. } if *channel == of);
        events.iter().filter(is_of)
    };
    assert_eq!(joined!(ServerEvent, pieces(first)), [1; 300]);
    assert_eq!(joined!(ServerEvent, pieces(second)), [2; 200]);
}

#[test]
fn a_broken_last_frame_never_completes_the_body() {
    let (mut client, _) = consuming_client();
    let start = script().method(1, deliver("c", 1)).header(1, 200).head(3, 1, 200);
    let events = client.feed(start.raw([0; 200])).feed([0]).events();
    must_match!(events.last(), Some(ClientEvent::Body { remaining: 1, .. }));
    assert_eq!(client.said(), "connection.close 501");
}

#[test]
fn too_much_body_or_a_method_within_it_is_a_violation() {
    for (rest, answer) in [
        (script().body(1, [0; 101]), "connection.close 501"),
        (script().header(1, 100), "connection.close 505"),
        (script().message(1, deliver("c", 2), "m"), "connection.close 505"),
    ] {
        let (mut client, _) = consuming_client();
        client.feed(script().method(1, deliver("c", 1)).header(1, 200).body(1, [0; 100]));
        assert_eq!(client.feed(rest).said(), answer);
    }
}

#[test]
fn a_delivery_can_be_settled_only_after_its_last_piece() {
    let (mut client, channel) = consuming_client();
    client.delivery("c", 1);
    let event = client.feed(script().method(1, deliver("c", 2)).header(1, 200)).event();
    let tag = must_match!(event, ClientEvent::DeliveryBegun { head, .. } => head.tag);
    client.feed(script().body(1, [0; 199]));

    assert_eq!(too_early(client.ack(tag)), Fault::BodyUnfinished);
    assert_eq!(too_early(client.reject(tag)), Fault::BodyUnfinished);
    assert_eq!(too_early(client.send(channel, ack(2, true))), Fault::BodyUnfinished);
    client.send(channel, ack(0, true)).unwrap();
    assert_eq!(client.methods(), [ack(1, true)]);

    client.feed(script().body(1, [0])).ack(tag).unwrap();
    assert_eq!(client.methods(), [ack(2, false)]);
}

#[test]
fn a_recover_takes_back_a_delivery_that_is_still_arriving() {
    let (mut client, channel) = consuming_client();
    client.feed(script().method(1, deliver("c", 1)).header(1, 200));
    client.request(channel, BasicRecover { requeue: true }).unwrap();
    client.feed(script().body(1, [0; 200]));
    assert_eq!(misuse(client.send(channel, ack(1, false))), Fault::UnknownDeliveryTag(1));
}

#[test]
fn a_publish_can_be_confirmed_only_after_its_last_piece() {
    let (Pair { mut server, .. }, ..) = streaming_pair();
    server.grant(ConfirmSelect::default());
    let event = server.feed(script().method(1, to_queue()).header(1, 200)).event();
    let id = must_match!(event, ServerEvent::PublishBegun { head, .. } => head.id.unwrap());
    assert_eq!(too_early(server.confirm(id)), Fault::BodyUnfinished);
    assert_eq!(too_early(server.nack(id)), Fault::BodyUnfinished);

    server.feed(script().body(1, [0; 200])).confirm(id).unwrap();
    assert_eq!(server.methods(), [ack(1, false)]);
}

#[test]
fn a_close_behind_a_get_waits_for_the_whole_of_its_body() {
    let (mut pair, channel, served) = streaming_pair();
    let get = pair.client.request(channel, BasicGet::new("q").no_ack(true)).unwrap();
    pair.client.close_channel(channel).unwrap();
    let asked = pair.exchange().server.asked();
    pair.server.begin_reply(asked, BasicGetOk::default().message_count(7), none(), 200).unwrap();
    let event = pair.exchange().client.event();
    assert_eq!(event.request(), Some(get));
    must_match!(event, ClientEvent::FetchBegun { message_count: 7, body_size: 200, .. });

    pair.server.send_body(served, &pattern(200)).unwrap();
    let mut events = pair.exchange().client.events();
    must_match!(events.pop(), Some(ClientEvent::ChannelClosed { .. }));
    assert_eq!(joined!(ClientEvent, events), pattern(200));
}

#[test]
fn a_recovering_client_refuses_the_setting() {
    let endpoints = vec![ClientConfig::new(), ClientConfig::new().limits(limits())];
    let made = RecoveringClient::new(endpoints, Policy::new(), 0, T0);
    assert_eq!(misuse(made.map(drop)), Fault::WholeBodiesOnly);
}
