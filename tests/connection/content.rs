//! Messages into frames and back, and the ways of writing output.

use crate::support::*;

fn small_frames() -> (Pair, ChannelId, ChannelId) {
    pair_with(ClientConfig::new().frame_max(4096), ServerConfig::new())
}

fn body_sizes(bytes: &[u8]) -> Vec<usize> {
    let size = |frame: Frame<'_>| match frame.payload {
        Payload::Body(body) => Some(body.len()),
        _ => None,
    };
    frames(bytes).into_iter().filter_map(size).collect()
}

/// Queues small and large bodies, borrowed and owned, and gives the bodies.
fn publish_mixture(client: &mut Client, channel: ChannelId) -> Vec<Vec<u8>> {
    let bodies = [3, 40_000, 0, 20_000, 16_384, 9].map(pattern);
    for (index, body) in bodies.iter().enumerate() {
        let content = if index == 3 { Content::new(body) } else { Content::new(body.clone()) };
        client.publish(channel, &to_queue(), content).unwrap();
    }
    bodies.into()
}

fn bodies(server: &mut ServerEnd) -> Vec<Vec<u8>> {
    let body = |event| must_match!(event, ServerEvent::Publish(publish) => publish.body().to_vec());
    server.events().into_iter().filter(|e| matches!(e, ServerEvent::Publish(_))).map(body).collect()
}

#[test]
fn bodies_are_split_so_that_frames_fit_with_their_overhead() {
    let (mut pair, channel, served) = small_frames();
    pair.server.grant(consume("c"));
    for (size, pieces) in [
        (0, vec![]),
        (1, vec![1]),
        (4088, vec![4088]),
        (4089, vec![4088, 1]),
        (8176, vec![4088, 4088]),
        (20_441, vec![4088, 4088, 4088, 4088, 4088, 1]),
    ] {
        let body = pattern(size);
        for content in [Content::new(&body), Content::new(Bytes::from(body.clone()))] {
            pair.client.publish(channel, &to_queue(), content.clone()).unwrap();
            pair.server.deliver(served, deliver("c", 0), content).unwrap();
            let (up, down) = (pair.client.written(), pair.server.written());
            assert_eq!((body_sizes(&up), body_sizes(&down)), (pieces.clone(), pieces.clone()));
            assert_eq!(pair.server.feed(up).published().body(), body);
            must_match!(pair.client.feed(down).event(), ClientEvent::Delivery(d) if d.body() == body);
        }
    }
}

#[test]
fn a_payload_as_large_as_frame_max_is_tolerated() {
    let (Pair { mut server, .. }, ..) = small_frames();
    server.feed(script().message(1, to_queue(), pattern(4096)));
    assert_eq!(server.published().body().len(), 4096);
    server.feed(script().message(1, to_queue(), pattern(4097)));
    assert_eq!(server.said(), "connection.close 501");
}

#[test]
fn without_a_frame_max_a_body_may_come_in_one_frame() {
    let unlimited = (ClientConfig::new().frame_max(0), ServerConfig::new().frame_max(0));
    let (Pair { mut server, .. }, ..) = pair_with(unlimited.0, unlimited.1);
    assert_eq!(server.feed(script().message(1, to_queue(), vec![7; 2 << 20])).failure(), None);
    assert_eq!(server.published().body().len(), 2 << 20);
}

#[test]
fn channels_and_heartbeats_interleave_with_a_message() {
    let (mut server, _) = server();
    server.hear(2, ChannelOpen {}).forget();
    let input = script().method(1, to_queue()).method(2, to_queue()).header(2, 4).header(1, 2);
    let input = input.body(2, "wx").heartbeat(0).body(1, "a").body(2, "").body(2, "yz");
    server.feed(input.message(2, to_queue(), "whole").body(1, "b"));
    assert_eq!(bodies(&mut server), [&b"wxyz"[..], b"whole", b"ab"]);
}

#[test]
fn an_empty_message_is_complete_at_its_header() {
    let (mut client, channel) = client();
    client.request(channel, BasicGet::new("q")).unwrap();
    let mut hear = |method: Method<'_>| client.feed(script().message(1, method, "")).event();
    must_match!(hear(deliver("c", 1).into()), ClientEvent::Delivery(d) if d.body().is_empty());
    must_match!(hear(BasicGetOk::default().delivery_tag(2).into()), ClientEvent::Fetched { .. });
    must_match!(hear(BasicReturn::default().into()), ClientEvent::Returned(r) if r.body().is_empty());
}

#[test]
fn names_and_properties_arrive_intact_even_if_they_are_not_text() {
    let (mut pair, channel, _) = pair();
    let properties =
        Properties::new().with_correlation_id(b"\xff").with_header(b"\xfe", Text::from(b"\xfd"));
    let method = BasicPublish::new("x", b"\xfc").mandatory(true);
    pair.client.publish(channel, &method, Content::new("m").properties(&properties)).unwrap();
    let publish = pair.exchange().server.published();
    assert_eq!(publish.method(), method.into());
    assert_eq!(publish.properties(), properties.view());
    assert_eq!((&publish.routing_key()[..], publish.mandatory), (&b"\xfc"[..], true));
    assert_eq!(publish.message.into_body(), "m");
}

#[test]
fn a_relayed_header_may_exceed_frame_max_only_towards_the_client() {
    let (mut pair, _, served) = small_frames();
    let properties = padding(20_000);
    pair.server.grant(consume("c"));
    let content = Content::new("m").properties(&properties);
    pair.server.deliver(served, deliver("c", 0), content).unwrap();
    let event = pair.exchange().client.event();
    must_match!(event, ClientEvent::Delivery(d) if d.properties() == properties.view());

    pair.server.feed(script().method(1, to_queue()).header_with(1, 0, &properties));
    assert_eq!(pair.server.said(), "connection.close 501");
}

#[test]
fn a_whole_message_is_borrowed_and_can_be_acked_while_held() {
    let (mut client, _) = client();
    let input = script().message(1, deliver("c", 1), "body").0;
    let event = client.receive(&mut &input[..], T0).unwrap();
    let delivery = must_match!(event, Some(ClientEvent::Delivery(delivery)) => delivery);
    client.ack(delivery.tag).unwrap();
    assert!(input.as_ptr_range().contains(&delivery.body().as_ptr()));
}

#[test]
fn a_large_owned_body_is_queued_without_a_copy() {
    let (mut client, channel) = client();
    let body = Bytes::from(pattern(300_000));
    client.publish(channel, &to_queue(), &body).unwrap();
    let shared = client.output_chunks().filter(|c| body.as_ptr_range().contains(&c.as_ptr()));
    assert_eq!(shared.map(<[u8]>::len).sum::<usize>(), body.len());
    client.written();
    assert!(body.is_unique());
}

#[test]
fn short_writes_lose_nothing_while_more_is_queued() {
    for step in [1, 7, 4096, 50_000] {
        let (Pair { mut client, mut server }, channel, _) = small_frames();
        let mut sent = Vec::new();
        for round in 0.. {
            if round < 3 {
                sent.extend(publish_mixture(&mut client, channel));
            }
            let (before, output) = (client.buffered(), client.output());
            let count = step.min(output.len());
            server.feed(&output[..count]);
            client.advance_output(count);
            assert_eq!(client.buffered(), before - count);
            if count == 0 {
                break;
            }
        }
        assert!(bodies(&mut server) == sent, "in steps of {step}");
    }
}

#[test]
fn a_vectored_write_may_end_within_any_chunk() {
    let (Pair { mut client, mut server }, channel, _) = small_frames();
    let sent = publish_mixture(&mut client, channel);
    while client.has_output() {
        assert!(client.output_chunks().all(|chunk| !chunk.is_empty()));
        let bytes: Vec<u8> = client.output_chunks().flatten().copied().take(9001).collect();
        client.advance_output(bytes.len());
        server.feed(bytes);
    }
    assert!(bodies(&mut server) == sent);
}

#[test]
fn taken_output_keeps_its_order_and_counts_until_it_is_written() {
    let (Pair { mut client, mut server }, channel, _) = small_frames();
    let (mut batch, mut sent) = (Output::default(), Vec::new());
    for round in 0.. {
        if round < 3 {
            sent.extend(publish_mixture(&mut client, channel));
        }
        client.take_output(&mut batch);
        assert!(!client.has_output() && client.buffered() == batch.len());
        if batch.is_empty() {
            break;
        }
        let count = batch.chunk().len().min(50);
        server.feed(&batch.chunk()[..count]);
        batch.advance(count);
        client.advance_output(count);
    }
    assert!(bodies(&mut server) == sent);
}

#[test]
fn held_messages_join_output_that_is_partly_written() {
    let (mut pair, channel, _) = small_frames();
    let (other, _) = pair.channel();
    pair.client.hold_back(channel);
    let held = publish_mixture(&mut pair.client, channel);
    let id = pair.exchange().server.asked();

    let ahead = publish_mixture(&mut pair.client, other);
    pair.server.feed(&pair.client.output()[..10]).accept(id).unwrap();
    pair.client.advance_output(10);
    pair.client.feed(pair.server.written());
    assert!(bodies(&mut pair.exchange().server) == [ahead, held].concat());
}

#[test]
fn a_connection_is_not_finished_while_taken_output_is_unwritten() {
    let (mut client, _) = client();
    let mut batch = Output::default();
    client.hear(0, connection_close(200)).take_output(&mut batch);
    assert!(!client.is_finished());
    client.advance_output(batch.len());
    assert!(client.is_finished());
}

#[test]
fn the_output_keeps_a_body_only_if_the_content_said_that_it_would() {
    // With small frames, a body can span several and still be too small to keep.
    for frame_max in [4096, 131_072] {
        for (size, is_retained) in [(1, false), (5000, false), (16_383, false), (16_384, true)] {
            let (mut client, channel) = client_with(ClientConfig::new().frame_max(frame_max));
            let body = Bytes::from(pattern(size));
            let mut content = Content::new(body.clone());
            assert_eq!(content.retained_body_mut().is_some(), is_retained, "{size}");
            client.publish(channel, &BasicPublish::new("", "q"), content).unwrap();
            assert_eq!(body.is_unique(), !is_retained, "{size}");
            client.written();
            assert!(body.is_unique());
            assert_eq!(Content::new(&body[..]).retained_body_mut(), None);
        }
    }
}

#[test]
fn events_are_small_enough_to_move_cheaply() {
    let sizes = [size_of::<ClientEvent<'_>>(), size_of::<ServerEvent<'_>>()];
    assert!(sizes.iter().all(|size| *size <= 192), "{sizes:?}");
    assert!(size_of::<Error>() <= 48, "{}", size_of::<Error>());
}

#[test]
fn debug_output_gives_the_size_of_a_body_and_not_its_bytes() {
    let publish = server().0.feed(script().message(1, to_queue(), "private")).published();
    let shown = format!("{publish:?} {:?}", Content::new("private"));
    assert!(shown.matches("<7 bytes>").count() == 2 && !shown.contains("private"), "{shown}");
}
