use super::*;

#[test]
fn pieces_of_any_size_make_one_message_in_each_direction() {
    let (mut pair, channel, served) =
        pair_with(ClientConfig::new().frame_max(4096), ServerConfig::new());
    grant(&mut pair, channel, consume("c"));
    let (body, properties) = (pattern(20_000), padding(30));
    pair.client.begin_publish(channel, &to_queue(), &properties, 20_000).unwrap();
    let tag = pair.server.begin_delivery(served, deliver("c", 0), &properties, 20_000).unwrap();
    for range in [0..1, 1..1, 1..10_000, 10_000..20_000] {
        let remaining = Ok(20_000 - range.end as u64);
        assert_eq!(pair.client.send_body(channel, &body[range.clone()]), remaining);
        assert_eq!(pair.server.send_body(served, &body[range]), remaining);
    }
    let publish = pair.exchange().server.published();
    let delivery = must_match!(pair.client.event(), ClientEvent::Delivery(delivery) => delivery);
    assert_eq!(delivery.tag.number, tag.number);
    for message in [publish.message, delivery.message] {
        assert!(message.body() == body && message.properties() == properties.view());
    }
}

#[test]
fn a_body_of_no_bytes_is_finished_at_once() {
    let (mut client, channel) = client();
    client.begin_publish(channel, &to_queue(), none(), 0).unwrap();
    assert_eq!(client.send_body(channel, &[]), Ok(0));
    client.publish(channel, &to_queue(), "m").unwrap();
    assert_eq!(outline(&client.written()), "basic.publish, header, basic.publish, header, 1");
}

#[test]
fn more_than_was_announced_is_refused_and_changes_nothing() {
    let (mut client, channel) = client();
    assert_eq!(misuse(client.send_body(channel, b"x")), Fault::BodyOverrun);
    client.begin_publish(channel, &to_queue(), none(), 5).unwrap();
    assert_eq!(misuse(client.send_body(channel, b"123456")), Fault::BodyOverrun);
    assert_eq!(client.send_body(channel, b"12345"), Ok(0));
    assert_eq!(misuse(client.send_body(channel, b"6")), Fault::BodyOverrun);
    assert_eq!(outline(&client.written()), "basic.publish, header, 5");
}

#[test]
fn another_message_on_the_channel_is_refused_and_takes_no_number() {
    let (mut pair, channel, served) = pair();
    grant(&mut pair, channel, consume("c"));
    grant(&mut pair, channel, ConfirmSelect::default());
    let Pair { client, server } = &mut pair;
    client.begin_publish(channel, &to_queue(), none(), 1).unwrap();
    server.begin_delivery(served, deliver("c", 0), none(), 1).unwrap();

    assert_eq!(too_early(client.publish(channel, &to_queue(), "m")), Fault::BodyUnfinished);
    assert_eq!(
        too_early(client.begin_publish(channel, &to_queue(), none(), 1)),
        Fault::BodyUnfinished
    );
    assert_eq!(too_early(server.deliver(served, deliver("c", 0), "m")), Fault::BodyUnfinished);
    let returned = server.send_return(served, &BasicReturn::default(), "m");
    assert_eq!(too_early(returned), Fault::BodyUnfinished);

    client.send_body(channel, b"x").unwrap();
    server.send_body(served, b"x").unwrap();
    assert_eq!(client.publish(channel, &to_queue(), "m").unwrap().unwrap().number, 2);
    assert_eq!(server.deliver(served, deliver("c", 0), "m").unwrap().number, 2);
}

#[test]
fn acks_requests_and_the_cores_answers_wait_for_the_last_piece() {
    let (mut client, channel) = consuming_client();
    let tags = [1, 2].map(|tag| client.delivery("c", tag).tag);
    client.ack(tags[0]).unwrap();
    client.begin_publish(channel, &to_queue(), none(), 2).unwrap();
    client.ack(tags[1]).unwrap();
    client.request(channel, qos()).unwrap();
    client.request(channel, QueuePurge::new("q")).unwrap();
    client.hear(1, ChannelFlow { active: false }).send_body(channel, b"a").unwrap();
    assert_eq!(outline(&client.written()), "basic.ack, basic.publish, header, 1");

    client.send_body(channel, b"b").unwrap();
    assert_eq!(outline(&client.written()), "1, basic.ack, basic.qos, queue.purge, channel.flow-ok");
    assert_eq!(client.buffered(), 0);
}

#[test]
fn a_servers_confirms_and_replies_wait_for_the_last_piece() {
    let (mut server, served) = server();
    server.grant(consume("c"));
    server.grant(ConfirmSelect::default());
    server.begin_delivery(served, deliver("c", 0), none(), 1).unwrap();
    server.serve(script().message(1, to_queue(), "m").method(1, qos()));
    assert_eq!(outline(&server.written()), "basic.deliver, header");
    server.send_body(served, b"x").unwrap();
    assert_eq!(outline(&server.written()), "1, basic.ack, basic.qos-ok");
}

#[test]
fn a_body_behind_waiting_requests_keeps_its_place_whenever_their_replies_come() {
    for replies_after in 0..=2 {
        let (mut client, channel) = client();
        client.request(channel, qos()).unwrap();
        client.request(channel, QueuePurge::new("q")).unwrap();
        client.begin_publish(channel, &to_queue(), none(), 3).unwrap();
        client.send(channel, QueueDelete::new("q").no_wait(true)).unwrap();
        client.request(channel, TxSelect {}).unwrap();
        for (index, piece) in [&b"a"[..], b"bc", b""].into_iter().enumerate() {
            if index == replies_after {
                client.hear(1, BasicQosOk {}).hear(1, QueuePurgeOk::default());
            }
            client.send_body(channel, piece).unwrap();
        }
        let all = "basic.qos, queue.purge, basic.publish, header, 1, 2, queue.delete, tx.select";
        assert_eq!(outline(&client.written()), all);
    }
}

#[test]
fn other_channels_and_heartbeats_go_on() {
    let (mut pair, channel, _) =
        pair_with(ClientConfig::new().heartbeat(secs(2)), ServerConfig::new());
    let (other, _) = pair.channel();
    pair.client.begin_publish(channel, &to_queue(), none(), 4).unwrap();
    pair.client.request(channel, qos()).unwrap();
    pair.client.publish(other, &to_queue(), "other").unwrap();
    assert_eq!(pair.run_until(at(60)).server.published().body(), b"other");

    pair.client.send_body(channel, b"late").unwrap();
    must_match!(&pair.exchange().server.events()[0], ServerEvent::Publish(p) if p.body() == b"late");
}

#[test]
fn a_piece_is_refused_while_the_output_is_full_but_not_for_what_waits_behind_it() {
    let (mut client, channel) =
        client_with(ClientConfig::new().limits(Limits::new().max_output(100)));
    client.begin_publish(channel, &to_queue(), none(), 201).unwrap();
    client.send_body(channel, &[0; 200]).unwrap();
    assert_eq!(client.send_body(channel, b"x"), Err(Error::Full(Limit::Output)));

    client.request(channel, QueuePurge::new("q".repeat(200))).unwrap();
    client.written();
    assert!(client.buffered() > 100);
    assert_eq!(client.send_body(channel, b"x"), Ok(0));
}

#[test]
fn relay_takes_messages_and_pieces_beyond_max_output_up_to_the_reserve() {
    let (mut client, channel) =
        client_with(ClientConfig::new().limits(Limits::new().max_output(1)));
    let message = Message::new(to_queue(), "m").unwrap();
    let begin = Command::Begin { head: message.clone(), body_size: u64::MAX };
    for command in [Command::Message(message.clone()), Command::Message(message), begin] {
        client.relay(channel, &command, T0).unwrap();
    }
    let piece = Command::Body(vec![0; 64 << 10].into());
    let refusal = (0..100).find_map(|_| client.relay(channel, &piece, T0).err());
    assert_eq!(refusal, Some(Error::Full(Limit::Output)));
    assert!((4 << 20..5 << 20).contains(&client.buffered()));
}

#[test]
fn no_confirm_covers_a_publish_whose_body_is_unfinished() {
    let (mut client, channel) = client();
    client.call(channel, ConfirmSelect::default(), ConfirmSelectOk {});
    client.publish(channel, &to_queue(), "m").unwrap();
    client.begin_publish(channel, &to_queue(), none(), 1).unwrap();
    assert_eq!(client.hear(1, ack(0, true)).outcomes(), [(1, Outcome::Acked)]);

    let violation = Error::Violation(Fault::UnknownPublish(2));
    assert_eq!(client.hear(1, ack(2, false)).outcomes(), [(2, Outcome::Unknown(violation))]);
}
