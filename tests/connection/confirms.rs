//! Publisher confirms, and returns.

use Outcome::{Acked, Nacked, Returned};

use crate::support::*;

fn publish_mandatory(client: &mut Client, channel: ChannelId, bodies: &[&str]) {
    for body in bodies {
        client.publish(channel, &to_queue().mandatory(true), *body).unwrap();
    }
}

/// A client in confirm mode with these mandatory messages in flight.
fn in_flight(bodies: &[&str]) -> (ClientEnd, ChannelId) {
    let (mut client, channel) = client();
    client.call(channel, ConfirmSelect::default(), ConfirmSelectOk {});
    publish_mandatory(&mut client, channel, bodies);
    client.forget();
    (client, channel)
}

fn no_route() -> BasicReturn<'static> {
    BasicReturn::default().reply_code(ReplyCode::NO_ROUTE).routing_key("q")
}

/// Returns a message, and gives the number of the publish that the client ties it to.
#[track_caller]
fn give_back(client: &mut ClientEnd, body: &str, properties: &Properties) -> Option<u64> {
    let header = script().method(1, no_route()).header_with(1, body.len() as u64, properties);
    let event = client.feed(header.body(1, body)).event();
    must_match!(event, ClientEvent::Returned(returned) => returned.publish.map(|id| id.number))
}

const NONE: &Properties = &Properties::new();

/// A server in confirm mode that has read this many publishes.
fn unconfirmed(count: usize) -> (ServerEnd, ChannelId, Vec<PublishId>) {
    let (mut server, served) = server();
    server.grant(ConfirmSelect::default());
    let publish = script().message(1, to_queue(), "m");
    let ids = (0..count).map(|_| server.feed(&publish).published().id.unwrap()).collect();
    (server, served, ids)
}

#[test]
fn both_sides_number_publishes_from_the_first_select() {
    let (mut pair, channel, _) = pair();
    for (select, number) in [(false, None), (false, None), (true, Some(1)), (true, Some(2))] {
        if select {
            pair.client.request(channel, ConfirmSelect::default()).unwrap();
        }
        let id = pair.client.publish(channel, &to_queue(), "m").unwrap();
        assert_eq!(id.map(|id| id.number), number);
        let last = pair.serve().server.events().pop();
        must_match!(last, Some(ServerEvent::Publish(p)) if p.id.map(|id| id.number) == number);
    }
    assert_eq!(pair.client.outcomes(), [(1, Acked), (2, Acked)]);
}

#[test]
fn confirms_out_of_order_settle_each_publish_once() {
    let (mut client, channel) = in_flight(&["m"; 7]);
    assert_eq!(client.hear(1, ack(3, false)).outcomes(), [(3, Acked)]);
    assert_eq!(client.hear(1, nack(2, true)).outcomes(), [(1, Nacked), (2, Nacked)]);
    assert_eq!(client.hear(1, nack(5, false)).outcomes(), [(5, Nacked)]);
    assert_eq!(client.hear(1, ack(6, true)).outcomes(), [(4, Acked), (6, Acked)]);
    assert_eq!(client.hear(1, ack(5, false)).hear(1, nack(6, true)).outcomes(), []);
    assert_eq!(client.unconfirmed(channel), 1);
    assert_eq!(client.hear(1, ack(0, true)).outcomes(), [(7, Acked)]);
}

#[test]
fn a_confirmation_covers_only_publishes_of_its_own_channel() {
    let (mut client, channel) = in_flight(&["a", "b"]);
    let run = must_match!(client.hear(1, ack(1, true)).event(), ClientEvent::Confirmed(run) => run);
    assert!(run.covers(PublishId { channel, number: 1 }));
    assert!(!run.covers(PublishId { channel, number: 2 }));
    assert!(!run.covers(PublishId { channel: client.open_channel().unwrap(), number: 1 }));
}

#[test]
fn a_publish_to_a_missing_exchange_leaves_all_later_ones_unknown() {
    let (mut pair, channel, served) = pair();
    pair.client.send(channel, ConfirmSelect { no_wait: true }).unwrap();
    publish_mandatory(&mut pair.client, channel, &["bad", "good"]);
    let (method, code) = (MethodKind::BasicPublish, ReplyCode::NOT_FOUND);
    pair.exchange().server.refuse_method(served, method, code, "no exchange", T0).unwrap();
    let outcomes = pair.exchange().client.outcomes();
    let error = pair.client.publish(channel, &to_queue(), "late").unwrap_err();
    assert!(error.to_string().ends_with("404 NOT_FOUND - no exchange (on basic.publish)"));
    assert_eq!(outcomes, [1, 2].map(|number| (number, Outcome::Unknown(error.clone()))));
}

#[test]
fn closing_a_channel_leaves_its_unconfirmed_publishes_unknown() {
    let (mut client, channel) = in_flight(&["a"]);
    client.close_channel(channel).unwrap();
    must_match!(&client.hear(1, ChannelCloseOk {}).outcomes()[..], [(1, Outcome::Unknown(_))]);
}

#[test]
fn only_the_unroutable_publish_counts_as_returned() {
    for confirms in [vec![ack(1, false), ack(2, false), ack(3, false)], vec![ack(3, true)]] {
        let (mut client, _) = in_flight(&["a", "b", "c"]);
        assert_eq!(give_back(&mut client, "b", NONE), Some(2));
        client.feed(confirms.into_iter().fold(script(), |all, confirm| all.method(1, confirm)));
        assert_eq!(client.outcomes(), [(1, Acked), (2, Returned), (3, Acked)]);
    }
}

#[test]
fn an_ambiguous_return_errs_toward_returned_but_spares_later_publishes() {
    let (mut client, channel) = in_flight(&["same", "other", "same"]);
    assert_eq!(give_back(&mut client, "same", NONE), Some(1));
    publish_mandatory(&mut client, channel, &["same"]);
    let outcomes = client.hear(1, ack(4, true)).outcomes();
    assert_eq!(outcomes, [(1, Returned), (2, Acked), (3, Returned), (4, Acked)]);
}

#[test]
fn a_return_is_not_for_a_confirmed_publish_nor_one_that_is_not_mandatory() {
    let (mut client, channel) = in_flight(&["same"]);
    client.publish(channel, &to_queue(), "same").unwrap();
    publish_mandatory(&mut client, channel, &["same", "x", "y"]);
    client.hear(1, ack(1, false)).forget();
    assert_eq!(give_back(&mut client, "same", NONE), Some(3));
    assert_eq!(client.hear(1, ack(3, true)).outcomes(), [(2, Acked), (3, Returned)]);
}

#[test]
fn a_return_matches_although_the_broker_sorted_its_headers_and_removed_bcc() {
    let (mut client, channel) = in_flight(&["m"]);
    let bcc = Array::new().with("hidden");
    let sent = Properties::new().with_header("b", 1).with_header("BCC", bcc).with_header("a", 2);
    let content = Content::new("m").properties(&sent);
    client.publish(channel, &to_queue().mandatory(true), content).unwrap();
    let rewritten = Properties::new().with_header("a", 2i64).with_header("b", 1i64);
    assert_eq!(give_back(&mut client, "m", &rewritten), Some(2));
}

#[test]
fn a_return_that_the_broker_changed_counts_against_its_route() {
    let (mut client, channel) = in_flight(&["m"]);
    client.publish(channel, &BasicPublish::new("", "elsewhere").mandatory(true), "m").unwrap();
    assert_eq!(give_back(&mut client, "m", &Properties::new().with_header("added", 1)), None);
    assert_eq!(client.hear(1, ack(2, true)).outcomes(), [(1, Returned), (2, Acked)]);
}

#[test]
fn a_return_from_before_confirm_mode_is_tied_to_no_publish() {
    let (mut client, channel) = client();
    publish_mandatory(&mut client, channel, &["same"]);
    client.request(channel, ConfirmSelect::default()).unwrap();
    publish_mandatory(&mut client, channel, &["same", "later"]);
    assert_eq!(give_back(&mut client, "same", NONE), None);
    client.hear(1, ConfirmSelectOk {}).forget();
    assert_eq!(give_back(&mut client, "later", NONE), Some(2));
    assert_eq!(client.hear(1, ack(2, true)).outcomes(), [(1, Acked), (2, Returned)]);
}

#[test]
fn a_return_from_before_a_no_wait_select_spares_other_messages() {
    let (mut client, channel) = client();
    publish_mandatory(&mut client, channel, &["early"]);
    client.send(channel, ConfirmSelect { no_wait: true }).unwrap();
    publish_mandatory(&mut client, channel, &["later"]);
    assert_eq!(give_back(&mut client, "early", NONE), None);
    assert_eq!(client.hear(1, ack(1, false)).outcomes(), [(1, Acked)]);
}

#[test]
fn a_repeated_select_does_not_hide_a_return() {
    let (mut client, channel) = client();
    publish_mandatory(&mut client, channel, &["early"]);
    client.send(channel, ConfirmSelect { no_wait: true }).unwrap();
    publish_mandatory(&mut client, channel, &["unroutable"]);
    client.request(channel, ConfirmSelect::default()).unwrap();
    give_back(&mut client, "unroutable", NONE);
    assert_eq!(client.hear(1, ack(1, false)).outcomes(), [(1, Returned)]);
}

#[test]
fn the_server_returns_a_message_with_its_route_and_content() {
    let (mut pair, channel, _) = pair();
    let (method, properties) = (BasicPublish::new("x", "k").mandatory(true), padding(3));
    pair.client.publish(channel, &method, Content::new("m").properties(&properties)).unwrap();
    let publish = pair.exchange().server.published();
    pair.server.return_message(&publish).unwrap();
    let back = must_match!(pair.exchange().client.event(), ClientEvent::Returned(back) => back);
    assert_eq!((back.channel, back.publish, back.code.0), (channel, None, 312));
    let texts = [back.reply_text(), back.exchange(), back.routing_key(), back.display_body()];
    assert_eq!(texts, ["NO_ROUTE", "x", "k", "m"]);
    assert_eq!(back.properties(), properties.view());
}

#[test]
fn a_return_that_the_client_would_tie_to_no_publish_is_refused() {
    let (mut pair, channel, _) = pair();
    publish_mandatory(&mut pair.client, channel, &["stray"]);
    pair.client.request(channel, ConfirmSelect::default()).unwrap();
    publish_mandatory(&mut pair.client, channel, &["numbered"]);
    let events = pair.exchange().server.events();
    let (stray, select, numbered) = must_match!(&events[..], [
        ServerEvent::Publish(stray), ServerEvent::Request { id, .. }, ServerEvent::Publish(numbered),
    ] => (stray, *id, numbered));

    assert_eq!(too_early(pair.server.return_message(numbered)), Fault::OutOfTurn);
    pair.server.return_message(stray).unwrap();
    pair.server.accept(select).unwrap();
    pair.server.return_message(numbered).unwrap();
    pair.server.confirm(numbered.id.unwrap()).unwrap();
    assert_eq!(misuse(pair.server.return_message(numbered)), Fault::UnknownPublish(1));
    assert_eq!(pair.exchange().client.outcomes(), [(1, Returned)]);
}

#[test]
fn a_late_return_counts_against_an_equal_publish_that_was_passed_over() {
    let (mut client, _) = in_flight(&["twin", "other", "twin"]);
    assert_eq!(give_back(&mut client, "other", NONE), Some(2));
    assert_eq!(give_back(&mut client, "twin", NONE), Some(3));
    let outcomes = client.hear(1, ack(3, true)).outcomes();
    assert_eq!(outcomes, [(1, Returned), (2, Returned), (3, Returned)]);
}

#[test]
fn the_server_folds_confirms_but_never_over_an_undecided_publish() {
    let (mut server, _, ids) = unconfirmed(6);
    server.confirm(ids[0]).unwrap();
    server.confirm(ids[1]).unwrap();
    server.nack(ids[2]).unwrap();
    server.confirm(ids[4]).unwrap();
    server.confirm(ids[5]).unwrap();
    assert_eq!(server.methods(), [ack(2, true), nack(3, false), ack(5, false), ack(6, false)]);
}

#[test]
fn a_folded_confirm_does_not_overtake_a_return() {
    let (mut server, served, ids) = unconfirmed(2);
    server.confirm(ids[0]).unwrap();
    server.send_return(served, &no_route(), "m").unwrap();
    server.confirm(ids[1]).unwrap();
    assert_eq!(server.methods(), [ack(1, false), no_route().into(), ack(2, false)]);
}

#[test]
fn the_server_cannot_confirm_a_publish_twice() {
    let (mut server, _, ids) = unconfirmed(1);
    server.confirm(ids[0]).unwrap();
    assert_eq!(misuse(server.confirm(ids[0])), Fault::UnknownPublish(1));
    assert_eq!(misuse(server.nack(ids[0])), Fault::UnknownPublish(1));
}

#[test]
fn a_server_that_acks_all_spares_publishes_still_on_their_way() {
    let (mut server, served, _) = unconfirmed(2);
    server.send(served, ack(0, true)).unwrap();
    server.send(served, ack(0, true)).unwrap();
    assert_eq!(server.methods(), [ack(2, true)]);
}

#[test]
fn a_server_that_nacks_all_spares_publishes_still_on_their_way() {
    let (mut server, served, _) = unconfirmed(2);
    server.send(served, nack(0, true)).unwrap();
    server.send(served, nack(0, true)).unwrap();
    assert_eq!(server.methods(), [nack(2, true)]);
}

#[test]
fn an_ack_of_all_does_not_cover_a_publish_that_is_still_held_back() {
    let (mut client, channel) = in_flight(&["sent"]);
    client.hold_back(channel);
    publish_mandatory(&mut client, channel, &["held"]);
    assert_eq!(client.forget().hear(1, ack(0, true)).outcomes(), [(1, Acked)]);
}

#[test]
fn returns_that_match_nothing_do_not_hide_one_that_does() {
    let (mut client, channel) = client();
    client.call(channel, ConfirmSelect::default(), ConfirmSelectOk {});
    for body in ["a", "b"] {
        client.publish(channel, &to_queue().mandatory(true), body).unwrap();
    }
    for (key, matched) in [("x", None), ("q", Some(2)), ("y", None)] {
        let event = client.feed(script().message(1, BasicReturn::default().routing_key(key), "b"));
        let returned = must_match!(event.event(), ClientEvent::Returned(returned) => returned);
        assert_eq!(returned.publish.map(|publish| publish.number), matched, "{key}");
    }
    let outcomes = client.hear(1, ack(2, true)).outcomes();
    assert_eq!(outcomes, [(1, Outcome::Acked), (2, Outcome::Returned)]);
}
