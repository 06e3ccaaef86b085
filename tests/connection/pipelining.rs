//! Requests in flight together: what goes out at once, and whose each reply or refusal is.

use crate::support::*;

fn client_of(product: &str) -> (ClientEnd, ChannelId) {
    let (pair, channel, _) =
        pair_with(ClientConfig::new(), ServerConfig::new().property("product", product));
    (pair.client, channel)
}

fn ask(client: &mut ClientEnd, channel: ChannelId, methods: &[Method<'_>]) -> Vec<RequestId> {
    methods.iter().map(|method| client.request(channel, method.clone()).unwrap()).collect()
}

fn declare(queue: &str) -> Method<'_> {
    QueueDeclare::new(queue).into()
}

fn started(tag: &str) -> BasicConsumeOk<'_> {
    BasicConsumeOk { consumer_tag: tag.into() }
}

fn stopped(tag: &str) -> BasicCancelOk<'_> {
    BasicCancelOk { consumer_tag: tag.into() }
}

fn refusal_of(kind: MethodKind) -> ChannelClose<'static> {
    channel_close(404).class_id(kind.id().class).method_id(kind.id().method)
}

/// How each request has ended, which must be in the order of `ids`.
#[track_caller]
fn endings(client: &mut ClientEnd, ids: &[RequestId]) -> String {
    let events = Vec::from_iter(client.events().into_iter().filter(|it| it.request().is_some()));
    assert_eq!(Vec::from_iter(events.iter().flat_map(ClientEvent::request)), ids);
    let word = |event: &ClientEvent<'_>| match event {
        ClientEvent::Failed { error: Error::NotCarriedOut(_), .. } => "not carried out".into(),
        ClientEvent::Failed { error, .. } => format!("{}", error.code().map_or(0, |code| code.0)),
        _ => String::from("done"),
    };
    Vec::from_iter(events.iter().map(word)).join(", ")
}

#[test]
fn requests_and_the_commands_between_them_go_out_at_once_and_in_order() {
    let (mut client, channel) = client();
    client.request(channel, consume("a")).unwrap();
    client.publish(channel, &to_queue(), "m").unwrap();
    client.send(channel, QueuePurge::new("q").no_wait(true)).unwrap();
    ask(&mut client, channel, &[declare("q"), cancel("b").into(), qos().into()]);
    let all = "basic.consume, basic.publish, queue.purge, queue.declare, basic.cancel, basic.qos";
    assert_eq!((client.said().as_str(), client.buffered()), (all, 0));
}

#[test]
fn replies_that_overtake_a_consumes_or_a_cancels_are_given_in_their_turn() {
    let (mut client, channel) = client();
    let methods =
        [consume("a").into(), declare("q"), cancel("b").into(), cancel("c").into(), qos().into()];
    let ids = ask(&mut client, channel, &methods);
    client.hear(1, QueueDeclareOk::new("q")).hear(1, stopped("c")).hear(1, BasicQosOk {});
    assert_eq!(client.events(), []);
    assert_eq!(endings(client.hear(1, started("a")), &ids[..2]), "done, done");
    assert_eq!(endings(client.hear(1, stopped("b")), &ids[2..]), "done, done, done");
}

#[test]
fn what_rabbitmq_mishandles_waits_for_the_reply_that_makes_it_safe() {
    let reply_to = BasicConsume::new("amq.rabbitmq.reply-to").no_ack(true);
    let cases: [(Method<'_>, Method<'_>, Method<'_>); 7] = [
        (consume("a").into(), cancel("a").into(), started("a").into()),
        (consume("a").into(), BasicGet::new("q").into(), started("a").into()),
        (consume("a").into(), BasicRecover::new().into(), started("a").into()),
        (consume("a").into(), reply_to.into(), started("a").into()),
        (cancel("a").into(), consume("a").into(), stopped("a").into()),
        (cancel("a").into(), ConfirmSelect::default().into(), stopped("a").into()),
        (QueueDelete::new("q").into(), cancel("a").into(), QueueDeleteOk::default().into()),
    ];
    for (first, second, reply) in cases {
        let (mut client, channel) = client();
        ask(&mut client, channel, &[first.clone(), second.clone()]);
        client.publish(channel, &to_queue(), "m").unwrap();
        assert_eq!(client.methods(), [first]);
        assert_eq!(client.hear(1, reply).methods(), [second, to_queue().into()]);
    }
}

#[test]
fn nothing_follows_a_commit_until_it_is_answered() {
    let (mut client, channel) = client();
    client.call(channel, TxSelect {}, TxSelectOk {});
    client.request(channel, TxCommit {}).unwrap();
    client.publish(channel, &to_queue(), "m").unwrap();
    client.request(channel, TxCommit {}).unwrap();
    client.request(channel, qos()).unwrap();
    assert_eq!(client.said(), "tx.commit");
    assert_eq!(client.hear(1, TxCommitOk {}).said(), "basic.publish, tx.commit");
    assert_eq!(client.hear(1, TxCommitOk {}).said(), "basic.qos");
}

#[test]
fn a_refusal_blames_one_request_and_those_behind_it_were_not_carried_out() {
    let (mut client, channel) = client();
    let ids = ask(&mut client, channel, &[declare("a"), declare("b"), declare("c"), qos().into()]);
    client.hear(1, QueueDeclareOk::new("a")).hear(1, refusal_of(MethodKind::QueueDeclare));
    assert_eq!(endings(&mut client, &ids), "done, 404, not carried out, not carried out");
}

#[test]
fn a_request_that_was_not_carried_out_tells_why_and_can_be_retried() {
    let (mut client, channel) = client();
    ask(&mut client, channel, &[declare("a"), declare("b")]);
    let events = client.hear(1, refusal_of(MethodKind::QueueDeclare)).events();
    let error = must_match!(&events[1], ClientEvent::Failed { error, .. } => error);
    assert_eq!((error.code(), error.close_reason().unwrap().code.0), (None, 404));
    assert!(error.is_retryable() && error.to_string().starts_with("not carried out"), "{error}");
}

#[test]
fn a_consume_or_a_cancel_whose_reply_a_later_refusal_drops_has_succeeded() {
    let (mut client, channel) = client();
    let ids = ask(&mut client, channel, &[consume("a").into(), cancel("b").into(), declare("q")]);
    client.hear(1, refusal_of(MethodKind::QueueDeclare));
    assert_eq!(endings(&mut client, &ids), "done, done, 404");
}

#[test]
fn a_refused_publish_blames_no_request() {
    let (mut client, channel) = client();
    let ids = ask(&mut client, channel, &[declare("a"), declare("b")]);
    client.hear(1, refusal_of(MethodKind::BasicPublish));
    assert_eq!(endings(&mut client, &ids), "404, 404");
}

#[test]
fn on_rabbitmq_a_marker_between_consumes_tells_which_was_refused() {
    let expected = ["404, not carried out, not carried out", "done, 404, not carried out"];
    for (answered, expected) in expected.into_iter().chain(["done, done, 404"]).enumerate() {
        let (mut client, channel) = client_of("RabbitMQ");
        let ids = ask(&mut client, channel, &["a", "b", "c"].map(|tag| consume(tag).into()));
        let sent = "basic.consume, channel.flow, basic.consume, channel.flow, basic.consume";
        assert_eq!(client.said(), sent);
        (0..answered).for_each(|_| _ = client.hear(1, ChannelFlowOk { active: true }));
        assert_eq!(endings(client.hear(1, refusal_of(MethodKind::BasicConsume)), &ids), expected);
    }
}

#[test]
fn a_marker_is_sent_only_where_no_other_reply_tells_and_its_own_is_not_seen() {
    let (mut client, channel) = client_of("RabbitMQ");
    let flow = ChannelFlow { active: true };
    let methods = [consume("a").into(), flow.into(), consume("b").into(), consume("c").into()];
    let ids = ask(&mut client, channel, &methods);
    let sent = "basic.consume, channel.flow, basic.consume, channel.flow, basic.consume";
    assert_eq!(client.said(), sent);
    client.hear(1, ChannelFlowOk { active: true }).hear(1, ChannelFlowOk { active: true });
    client.hear(1, started("a")).hear(1, started("b")).hear(1, started("c"));
    assert_eq!(endings(&mut client, &ids), "done, done, done, done");
    client.request(channel, consume("d")).unwrap();
    assert_eq!(client.said(), "basic.consume");
}

#[test]
fn a_lost_connection_spares_what_is_known_to_have_been_carried_out() {
    let (mut client, channel) = client();
    let ids = ask(&mut client, channel, &[consume("a").into(), declare("q"), declare("r")]);
    client.hear(1, QueueDeclareOk::new("q")).handle_eof().unwrap_err();
    assert_eq!(endings(&mut client, &ids), "done, done, 0");
}

#[test]
fn on_lavinmq_no_request_follows_one_that_may_be_refused() {
    let (mut client, _) = client_of("LavinMQ");
    let channel = client.open_channel().unwrap();
    let delete = QueueDelete::new("b").into();
    ask(&mut client, channel, &[ConfirmSelect::default().into(), declare("a"), delete]);
    assert_eq!(client.said(), "channel.open, confirm.select, queue.declare");
    client.hear(2, ChannelOpenOk {}).hear(2, ConfirmSelectOk {});
    assert_eq!(client.hear(2, QueueDeclareOk::new("a")).said(), "queue.delete");
}
