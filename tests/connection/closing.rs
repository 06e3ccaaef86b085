//! How a connection ends, and what becomes of everything outstanding.

use crate::support::*;

fn deferred_close() -> (Pair, RequestId) {
    let (mut pair, ..) = pair_with(ClientConfig::new(), ServerConfig::new().defer_closes(true));
    pair.client.close(T0);
    let id = pair.exchange().server.asked();
    (pair, id)
}

#[track_caller]
fn assert_both_closed(pair: &mut Pair) -> CloseReason {
    pair.exchange();
    assert!(pair.client.is_finished());
    assert_eq!((pair.client.handle_eof(), pair.server.handle_eof()), (Ok(()), Ok(())));
    assert!(pair.server.is_finished());
    must_match!(pair.server.event(), ServerEvent::Closed(_));
    must_match!(pair.client.event(), ClientEvent::Closed(reason) => reason)
}

#[test]
fn the_client_closes_cleanly_and_only_once() {
    let (mut pair, channel, _) = pair();
    pair.client.close(T0);
    pair.client.close_with(ReplyCode::INTERNAL_ERROR, "ignored", T0);
    assert_eq!(connection_closed(pair.client.request(channel, qos())), 200);
    assert_eq!(assert_both_closed(&mut pair).initiator, Side::Client);
    assert_eq!(connection_closed(pair.client.open_channel()), 200);
}

#[test]
fn the_server_closes_cleanly() {
    let (mut pair, ..) = pair();
    pair.server.close(T0);
    assert_eq!(assert_both_closed(&mut pair).initiator, Side::Server);
}

#[test]
fn crossing_ordinary_closes_are_clean() {
    let (mut pair, ..) = pair();
    pair.client.close(T0);
    pair.server.close(T0);
    assert!(assert_both_closed(&mut pair).is_normal());
}

#[test]
fn an_error_that_crosses_an_ordinary_close_is_reported() {
    let (mut pair, ..) = pair();
    pair.client.close(T0);
    pair.server.close_with(ReplyCode::CONNECTION_FORCED, "stopping", T0);
    assert_eq!(connection_closed(pair.exchange().client.handle_eof()), 320);
}

#[test]
fn a_crossing_error_is_reported_even_if_no_close_ok_follows() {
    let (mut client, _) = client();
    client.close(T0);
    assert_eq!(connection_closed(client.hear(0, connection_close(320)).handle_eof()), 320);
}

#[test]
fn a_close_with_code_zero_is_ordinary() {
    let (mut server, _) = server();
    must_match!(server.hear(0, connection_close(0)).event(), ServerEvent::Closed(_));
}

#[test]
fn a_hard_refusal_closes_the_connection_and_names_the_method() {
    let (mut pair, channel, _) = pair();
    pair.client.request(channel, TxSelect {}).unwrap();
    let id = pair.exchange().server.asked();
    pair.server.refuse(id, ReplyCode::NOT_IMPLEMENTED, "no transactions", T0).unwrap();
    assert_eq!(
        pair.exchange().client.failure().unwrap().to_string(),
        "connection closed by the server: 540 NOT_IMPLEMENTED - no transactions (on tx.select)"
    );
    assert!(pair.client.is_finished() && pair.server.is_finished());
}

#[test]
fn everything_accepted_is_sent_before_the_close() {
    let (mut pair, first, _) = pair();
    let (second, _) = pair.channel();
    for channel in [first, second] {
        pair.client.request(channel, qos()).unwrap();
        pair.client.request(channel, qos()).unwrap();
        pair.client.publish(channel, &to_queue(), "held").unwrap();
    }
    pair.client.close(T0);
    let events = pair.serve().server.events();
    assert_eq!(events.iter().filter(|event| matches!(event, ServerEvent::Publish(_))).count(), 2);
    must_match!(events.last(), Some(ServerEvent::Closed(_)));
}

#[test]
fn a_close_goes_out_when_the_channel_that_held_it_back_dies() {
    let (mut client, channel) = client();
    client.hold_back(channel);
    client.close(T0);
    assert_eq!(client.said(), "basic.consume");
    assert_eq!(client.hear(1, channel_close(406)).said(), "channel.close-ok, connection.close 200");
}

#[test]
fn a_closing_connection_discards_all_but_the_close_ok() {
    let (mut server, _) = server();
    server.close(T0);
    let late = script().message(1, to_queue(), "m").method(2, ChannelOpen {}).body(7, "stray");
    server.forget().feed(late.heartbeat(3).method(0, ConnectionUpdateSecret::default()));
    assert!(server.events().is_empty() && !server.has_output());
    must_match!(server.hear(0, ConnectionCloseOk {}).event(), ServerEvent::Closed(_));
}

#[test]
fn the_end_of_input_without_a_close_ok_is_not_clean() {
    let (Pair { mut client, mut server }, ..) = pair();
    let dropped = |peer, stage| Err(Error::Disconnected { peer, stage });
    assert_eq!(server.handle_eof(), dropped(Side::Client, Stage::Open));
    client.close(T0);
    assert_eq!(client.handle_eof(), dropped(Side::Server, Stage::Closing));
    assert!(client.is_finished() && server.is_finished());
}

#[test]
fn a_deferred_close_waits_for_the_application() {
    let (mut pair, id) = deferred_close();
    assert!(!pair.client.is_finished());
    pair.server.accept(id).unwrap();
    assert_eq!(assert_both_closed(&mut pair).initiator, Side::Client);
}

#[test]
fn a_deferred_close_can_still_end_in_an_error() {
    let (mut pair, id) = deferred_close();
    pair.server.refuse(id, ReplyCode::INTERNAL_ERROR, "lost the upstream", T0).unwrap();
    assert_eq!(connection_closed(pair.exchange().client.handle_eof()), 541);
    assert_eq!(pair.server.handle_eof(), Ok(()));
}

#[test]
fn a_client_need_not_wait_for_the_answer_to_a_deferred_close() {
    let (mut pair, _) = deferred_close();
    assert_eq!(pair.server.handle_eof(), Ok(()));
    must_match!(pair.server.event(), ServerEvent::Closed(_));
}

#[test]
fn a_deferred_close_has_a_deadline() {
    let (mut pair, _) = deferred_close();
    assert_eq!(pair.server.run_until(at(10)).failure(), Some(Error::Timeout(Stage::Closing)));
}

#[test]
fn every_request_and_publish_has_one_outcome_however_the_end_comes() {
    type Ending = fn(&mut ClientEnd) -> &mut ClientEnd;
    let endings: [(Ending, &str); 6] = [
        (|client| client.hear(1, channel_close(404)), "channel closed by the server: 404 because"),
        (|client| client.hear(0, connection_close(320)), "closed by the server: 320 because"),
        (|client| client.hear(0, connection_close(200)), "closed by the server: 200 because"),
        (|client| client.feed(script().heartbeat(1)), "broke the protocol"),
        (|client| client.run_until(at(120)), "missed its heartbeats"),
        (|client| client.handle_eof().map_or(client, |()| panic!("clean")), "dropped"),
    ];
    for (ending, cause) in endings {
        let (mut client, channel) = client();
        client.call(channel, ConfirmSelect::default(), ConfirmSelectOk {});
        // The first of each is in flight, and the rest are held back.
        let requests = [(); 3].map(|()| {
            let request = client.request(channel, qos()).unwrap();
            client.publish(channel, &to_queue(), "m").unwrap();
            request
        });
        assert_eq!(client.hear(1, ack(1, false)).outcomes(), [(1, Outcome::Acked)]);

        let events = ending(&mut client).events();
        let later = client.request(channel, qos()).unwrap_err();
        assert!(later.to_string().contains(cause), "{later}");
        let (mut failed, mut unknown) = (Vec::new(), Vec::new());
        for event in events {
            match event {
                ClientEvent::Failed { request, error } if error == later => failed.push(request),
                ClientEvent::Confirmed(run) if run.outcome == Outcome::Unknown(later.clone()) => {
                    unknown.extend(run.numbers)
                }
                other => {
                    must_match!(other, ClientEvent::ChannelClosed { .. } | ClientEvent::Closed(_))
                }
            }
        }
        assert_eq!((failed, unknown), (requests.to_vec(), vec![2, 3]), "{cause}");

        let _ = client.handle_eof();
        assert_eq!((client.events(), client.buffered()), (vec![], 0), "{cause}");
    }
}

#[test]
fn a_forced_close_is_answered_and_fails_a_pending_update_secret() {
    let (mut client, _) = client();
    let id = client.update_secret("token", "expiry").unwrap();
    assert_eq!(client.forget().hear(0, connection_close(320)).said(), "connection.close-ok");
    must_match!(client.event(), ClientEvent::Failed { request, error }
        if request == id && error.code() == Some(ReplyCode(320)));
    assert!(client.is_finished());
}

#[test]
fn a_server_that_has_answered_a_close_leaves_the_client_to_hang_up() {
    let (mut server, _) = server();
    assert_eq!(server.hear(0, connection_close(200)).said(), "connection.close-ok");
    must_match!(server.event(), ServerEvent::Closed(_));
    assert!(!server.feed(script().heartbeat(0)).is_finished());
    assert_eq!((server.handle_eof(), server.is_finished()), (Ok(()), true));
}

#[test]
fn a_client_that_never_hangs_up_is_dropped_at_the_close_timeout_and_that_is_no_failure() {
    let (mut pair, id) = deferred_close();
    pair.server.accept(id).unwrap();
    assert!(!pair.exchange().server.run_until(at(9)).is_finished());
    assert!(pair.server.run_until(at(10)).is_finished());
    assert_eq!(pair.server.failure(), None);
}

#[test]
fn a_server_whose_own_close_is_answered_hangs_up_at_once() {
    let (mut pair, ..) = pair();
    pair.server.close(T0);
    assert!(pair.exchange().server.is_finished());
}
