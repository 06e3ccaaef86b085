//! Opening, pausing and closing channels.

use crate::support::*;

fn deferring() -> (Pair, ChannelId, ChannelId) {
    pair_with(ClientConfig::new(), ServerConfig::new().defer_closes(true))
}

#[track_caller]
fn close_seen_by_client(client: &mut ClientEnd) -> CloseReason {
    must_match!(client.event(), ClientEvent::ChannelClosed { reason, .. } => reason)
}

#[track_caller]
fn close_seen_by_server(server: &mut ServerEnd) -> CloseReason {
    must_match!(server.event(), ServerEvent::ChannelClosed { reason, .. } => reason)
}

#[test]
fn numbers_rise_to_channel_max_and_freed_ones_are_reused() {
    let mut pair = Pair::open(&ClientConfig::new().channel_max(3), &ServerConfig::new());
    let channels = [(); 3].map(|()| pair.channel().0);
    assert_eq!(channels.map(ChannelId::number), [1, 2, 3]);
    assert_eq!(misuse(pair.client.open_channel()), Fault::TooManyChannels(3));
    pair.client.close_channel(channels[1]).unwrap();
    assert_eq!(pair.exchange().client.open_channel().unwrap().number(), 2);
}

#[test]
fn without_a_channel_max_every_number_can_be_used() {
    let mut pair = Pair::open(&ClientConfig::new(), &ServerConfig::new().channel_max(0));
    let opened = std::iter::from_fn(|| pair.client.open_channel().ok()).last();
    assert_eq!(opened.unwrap().number(), u16::MAX);
    assert_eq!(pair.exchange().client.events().len(), usize::from(u16::MAX));
}

#[test]
fn a_number_is_not_reused_before_its_close_is_answered() {
    let (mut client, channel) = client();
    client.close_channel(channel).unwrap();
    assert_eq!(client.open_channel().unwrap().number(), 2);
    assert_eq!(client.hear(1, channel_close(404)).open_channel().unwrap().number(), 3);
    assert_eq!(client.hear(1, ChannelCloseOk {}).open_channel().unwrap().number(), 1);
}

#[test]
fn a_number_that_the_server_closed_is_reopened_after_the_close_ok() {
    let (mut client, _) = client();
    assert_eq!(client.hear(1, channel_close(404)).open_channel().unwrap().number(), 1);
    assert_eq!(client.said(), "channel.close-ok, channel.open");
}

#[test]
fn an_id_from_an_earlier_generation_of_a_number_is_refused() {
    let (mut pair, old, old_served) = pair();
    pair.client.close_channel(old).unwrap();
    pair.exchange().client.forget();
    pair.server.forget();
    let (new, _) = pair.channel();
    assert!(new.number() == old.number() && new != old);
    assert_eq!(misuse(pair.client.request(old, qos())), Fault::ChannelNotOpen(1));
    assert_eq!(misuse(pair.client.close_channel(old)), Fault::ChannelNotOpen(1));
    assert_eq!(misuse(pair.server.close_channel(old_served)), Fault::ChannelNotOpen(1));
    assert!(!pair.client.has_output() && !pair.server.has_output());
}

#[test]
fn a_channel_takes_commands_before_it_is_open() {
    let (mut client, _) = client();
    let channel = client.open_channel().unwrap();
    client.request(channel, qos()).unwrap();
    client.close_channel(channel).unwrap();
    assert_eq!(client.said(), "channel.open, basic.qos");
    assert_eq!(client.hear(2, ChannelOpenOk {}).said(), "");
    assert_eq!(client.hear(2, BasicQosOk {}).said(), "channel.close 200");
}

#[test]
fn the_client_closes_a_channel_after_its_earlier_commands() {
    let (mut pair, channel, _) = pair();
    pair.client.request(channel, qos()).unwrap();
    pair.client.request(channel, QueuePurge::new("q")).unwrap();
    pair.client.publish(channel, &to_queue(), "last").unwrap();
    pair.client.close_channel(channel).unwrap();
    assert_eq!(channel_closed(pair.client.publish(channel, &to_queue(), "late")), 200);
    assert_eq!(channel_closed(pair.client.close_channel(channel)), 200);

    let events = pair.serve().server.events();
    must_match!(&events[2..], [ServerEvent::Publish(_), ServerEvent::ChannelClosed { reason, .. }]
        if reason.initiator == Side::Client && reason.is_normal());
    must_match!(
        &pair.client.events()[..],
        [ClientEvent::Reply { .. }, ClientEvent::Reply { .. }, ClientEvent::ChannelClosed { .. }]
    );
}

#[test]
fn a_soft_refusal_names_the_method_and_spares_other_channels() {
    let (mut pair, channel, _) = pair();
    let (other, _) = pair.channel();
    let request = pair.client.request(channel, QueueDeclare::new("q").passive(true)).unwrap();
    let id = pair.exchange().server.asked();
    pair.server.refuse(id, ReplyCode::NOT_FOUND, "no queue 'q'", T0).unwrap();

    let reason = close_seen_by_server(&mut pair.exchange().server);
    assert_eq!((reason.initiator, reason.code.0), (Side::Server, 404));
    assert_eq!(reason.text, "NOT_FOUND - no queue 'q'");
    assert_eq!(reason.method, Some(MethodId { class: 50, method: 10 }));
    let error = Error::ChannelClosed(reason.clone().into());
    assert_eq!(
        pair.client.events(),
        [
            ClientEvent::Failed { request, error: error.clone() },
            ClientEvent::ChannelClosed { channel, reason }
        ]
    );
    assert_eq!(pair.client.request(channel, qos()), Err(error));
    pair.client.request(other, qos()).unwrap();
    must_match!(pair.serve().client.event(), ClientEvent::Reply { .. });
}

#[test]
fn a_long_reason_is_cut_between_characters() {
    let (mut pair, _, served) = pair();
    pair.server.close_channel_with(served, ReplyCode::NOT_FOUND, "é".repeat(200)).unwrap();
    assert_eq!(close_seen_by_client(&mut pair.exchange().client).text, "é".repeat(127));
}

#[test]
fn crossing_closes_report_the_error_once_and_free_the_number() {
    let (mut pair, channel, served) = pair();
    pair.client.close_channel(channel).unwrap();
    pair.server.close_channel_with(served, ReplyCode::NOT_FOUND, "gone").unwrap();
    assert_eq!(close_seen_by_client(&mut pair.exchange().client).code, 404);
    assert_eq!(close_seen_by_server(&mut pair.server).code, 404);
    assert_eq!(pair.channel().0.number(), 1);
}

#[test]
fn a_close_that_is_still_held_back_yields_to_the_servers() {
    let (mut client, channel) = client();
    client.request(channel, qos()).unwrap();
    client.close_channel(channel).unwrap();
    assert_eq!(client.forget().hear(1, channel_close(406)).said(), "channel.close-ok");
    assert_eq!(client.buffered(), 0);
}

#[test]
fn a_closing_server_channel_discards_all_but_the_close_ok() {
    let (mut server, served) = server();
    server.feed(script().method(1, to_queue()).header(1, 2).body(1, "a"));
    server.close_channel(served).unwrap();
    let late = script().body(1, "b").message(1, to_queue(), "m").method(1, qos());
    server.forget().feed(late.method(1, ack(9, false)));
    assert_eq!((server.events(), server.said()), (vec![], String::new()));

    server.hear(1, ChannelCloseOk {}).hear(1, ChannelOpen {}).forget();
    assert_eq!(
        server.feed(script().message(1, to_queue(), "new")).published().display_body(),
        "new"
    );
}

#[test]
fn a_closing_client_channel_discards_deliveries() {
    let (mut client, channel) = client();
    client.start_consumer(channel, consume("c"));
    client.close_channel(channel).unwrap();
    client.feed(script().message(1, deliver("c", 1), "m").method(1, ChannelCloseOk {}));
    assert!(close_seen_by_client(&mut client).is_normal());
}

#[test]
fn a_channel_can_be_closed_at_any_byte_of_an_arriving_message() {
    let message = script().method(1, to_queue()).header(1, 4).body(1, "ab").body(1, "cd").0;
    for cut in 0..message.len() {
        let (mut server, served) = server();
        server.feed(&message[..cut]).close_channel(served).unwrap();
        server.feed(&message[cut..]).hear(1, ChannelCloseOk {});
        close_seen_by_server(&mut server);
        assert_eq!(server.said(), "channel.close 200", "at byte {cut}");
    }
}

#[test]
fn a_close_in_the_middle_of_a_message_costs_only_the_channel() {
    let (mut server, _) = server();
    server.feed(script().method(1, to_queue()).header(1, 2).body(1, "a"));
    assert_eq!(server.hear(1, channel_close(200)).said(), "channel.close-ok");
    assert!(close_seen_by_server(&mut server).is_normal() && server.is_open());
}

#[test]
fn a_deferred_close_waits_for_the_application() {
    let (mut pair, channel, served) = deferring();
    pair.client.close_channel(channel).unwrap();
    let id = pair.exchange().server.asked();
    assert_eq!((id.channel(), id.kind()), (served, MethodKind::ChannelClose));
    assert_eq!(pair.client.events(), []);

    pair.server.accept(id).unwrap();
    assert!(close_seen_by_client(&mut pair.exchange().client).is_normal());
    assert!(close_seen_by_server(&mut pair.server).is_normal());
    assert_eq!(channel_closed(pair.server.accept(id)), 200);
}

#[test]
fn a_deferred_close_can_still_end_in_an_error() {
    let (mut pair, channel, _) = deferring();
    pair.client.close_channel(channel).unwrap();
    let id = pair.exchange().server.asked();
    pair.server.refuse(id, ReplyCode::NOT_FOUND, "an earlier publish failed", T0).unwrap();
    assert_eq!(close_seen_by_client(&mut pair.exchange().client).code, 404);
    assert_eq!(close_seen_by_server(&mut pair.server).code, 404);
    assert_eq!(pair.channel().0.number(), 1);
}

#[test]
fn the_server_pauses_and_resumes_publishing_with_flow() {
    let (mut pair, channel, served) = pair();
    for (active, published) in [(false, Err(Error::TryLater(Fault::Paused))), (true, Ok(None))] {
        pair.server.send(served, ChannelFlow { active }).unwrap();
        assert_eq!(pair.exchange().client.event(), ClientEvent::Flow { channel, active });
        assert_eq!(pair.server.event(), ServerEvent::Flow { channel: served, active });
        assert_eq!(pair.client.publish(channel, &to_queue(), "m"), published);
    }
}

#[test]
fn flow_is_answered_ahead_of_held_requests() {
    let (mut client, channel) = client();
    client.request(channel, qos()).unwrap();
    client.request(channel, qos()).unwrap();
    assert_eq!(client.forget().hear(1, ChannelFlow { active: false }).said(), "channel.flow-ok");
}

#[test]
fn with_legacy_features_the_client_pauses_deliveries() {
    let (mut server, served) = server_with(ServerConfig::new().legacy_features(true));
    server.grant(consume("c"));
    server.grant(ChannelFlow { active: false });
    assert_eq!(too_early(server.deliver(served, deliver("c", 0), "m")), Fault::Paused);
    server.grant(ChannelFlow { active: true });
    assert_eq!(server.deliver(served, deliver("c", 0), "m").unwrap().number, 1);
}

/// What a server may still send on channel 1 before it reads our close-ok.
fn stragglers() -> Script {
    let messages = script().message(1, deliver("c", 9), "m").message(1, deliver("c", 10), "");
    let returned = messages.message(1, BasicReturn::no_route("", "q"), "m");
    returned.method(1, ack(1, false)).method(1, cancel("c")).method(1, BasicQosOk {})
}

#[test]
fn what_follows_the_servers_close_of_a_channel_is_discarded() {
    for size in [usize::MAX, 1] {
        let (mut client, _) = client();
        client.hear(1, channel_close(406)).forget();
        for piece in stragglers().method(1, channel_close(406)).0.chunks(size) {
            client.feed(piece);
        }
        assert!(client.events().is_empty() && client.is_open() && !client.has_output());
    }
}

#[test]
fn the_rest_of_a_message_that_the_servers_close_interrupts_is_discarded() {
    let (mut client, _) = client();
    client.feed(script().method(1, deliver("c", 1)).header(1, 2).body(1, "a"));
    client.hear(1, channel_close(406)).forget().feed(script().body(1, "b"));
    assert!(client.events().is_empty() && client.is_open());
}

#[test]
fn a_channel_that_reuses_a_number_gets_nothing_that_was_meant_for_the_last() {
    let late = stragglers().0;
    // The number is taken again at every point of what is still coming.
    for split in 0..=late.len() {
        let (mut client, _) = client();
        client.hear(1, channel_close(406)).forget().feed(&late[..split]);
        let next = client.open_channel().unwrap();
        assert_eq!(next.number(), 1);
        let event = client.feed(&late[split..]).hear(1, ChannelOpenOk::default()).event();
        assert_eq!(
            (event, client.said()),
            (ClientEvent::ChannelOpened(next), "channel.open".into())
        );
        assert_eq!(client.delivery("c", 1).tag.channel, next);
    }
}

#[test]
fn the_server_can_refuse_to_open_a_number_again() {
    let (mut client, _) = client();
    client.hear(1, channel_close(406)).forget();
    let next = client.open_channel().unwrap();
    must_match!(client.hear(1, channel_close(403)).event(),
        ClientEvent::ChannelClosed { channel, .. } if channel == next);
}
