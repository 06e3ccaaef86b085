//! How each role answers a peer's mistakes.
//!
//! The server's answers are RabbitMQ's, except that a hard error replaces a dropped socket or a 541.

use amqp_sansio::wire::{DecodeError, MAX_TABLE_DEPTH};

use crate::support::*;

const METHOD: u8 = FrameKind::Method as u8;

fn on<'m>(channel: u16, method: impl Into<Method<'m>>) -> Script {
    script().method(channel, method)
}

/// Checks the last method sent, for input in one piece and byte by byte.
fn check<R: Owning>(
    new: impl Fn() -> End<R>,
    read: impl Fn(&mut End<R>, &[u8]),
    cases: impl IntoIterator<Item = (&'static str, Script, String)>,
) {
    for (name, input, expected) in cases {
        for size in [usize::MAX, 1] {
            let mut end = new();
            input.0.chunks(size).for_each(|piece| read(&mut end, piece));
            assert_eq!(end.said().rsplit(", ").next(), Some(&*expected), "{name}");
            let code = end.failure().and_then(|error| error.code());
            let hard_code = expected.strip_prefix("connection.close ");
            assert_eq!(code.map(|code| code.to_string()).as_deref(), hard_code, "{name}");
        }
    }
}

fn serve(server: &mut ServerEnd, bytes: &[u8]) {
    server.serve(bytes);
}

fn feed<R: Owning>(end: &mut End<R>, bytes: &[u8]) {
    end.feed(bytes);
}

fn hard(name: &'static str, input: Script, code: u16) -> (&'static str, Script, String) {
    (name, input, format!("connection.close {code}"))
}

/// A well-framed method with these bytes in place of its table of arguments.
fn declare_with_arguments(entries: &[u8]) -> Script {
    let start = script().raw([0, 50, 0, 10, 0, 0, 1, b'q', 0]);
    let payload = start.raw((entries.len() as u32).to_be_bytes()).raw(entries);
    script().framed(METHOD, 1, &payload.0)
}

fn nested(depth: usize) -> Vec<u8> {
    (0..depth).fold(Vec::new(), |inner, _| {
        script().raw(b"\x01kF").raw((inner.len() as u32).to_be_bytes()).raw(inner).0
    })
}

/// Mistakes that either peer can make. `opener` is its method that content follows.
fn framing_mistakes(opener: Method<'static>) -> Vec<(&'static str, Script, String)> {
    let opened = || on(1, opener.clone());
    let header = |class: u8, rest: &[u8]| {
        opened().framed(2, 1, &script().raw([0, class, 0, 0]).raw([0; 8]).raw(rest).0)
    };
    let flow = ChannelFlow { active: true };
    vec![
        hard("bad frame end", script().head(METHOD, 1, 5).raw([0, 20, 0, 20, 1, 0]), 501),
        hard("bad end of a body", opened().header(1, 1).head(3, 1, 1).raw("m\0"), 501),
        hard("unknown frame type", script().framed(4, 1, b""), 501),
        hard("frame of gigabytes", script().head(METHOD, 1, u32::MAX), 501),
        hard("empty method", script().framed(METHOD, 1, b""), 501),
        hard("truncated method", script().framed(METHOD, 1, &[0, 20, 0, 20]), 501),
        hard("spare bytes", script().framed(METHOD, 1, &[0, 20, 0, 20, 1, 0]), 501),
        hard("unknown class", script().framed(METHOD, 1, &[0, 99, 0, 10]), 540),
        hard("heartbeat with a payload", script().framed(8, 0, b"x"), 501),
        hard("heartbeat on a channel", script().heartbeat(1), 505),
        hard("body on channel 0", script().body(0, "m"), 505),
        hard("header on channel 0", script().header(0, 0), 505),
        hard("message on channel 0", script().message(0, opener.clone(), "m"), 504),
        hard("message on an unopened channel", script().message(5, opener.clone(), "m"), 504),
        hard("header without a method", script().header(1, 0), 505),
        hard("body without a header", opened().body(1, "m"), 505),
        hard("two headers", opened().header(1, 1).header(1, 1), 505),
        hard("body after an empty message", opened().header(1, 0).body(1, "m"), 505),
        hard("method before the header", opened().method(1, flow.clone()), 505),
        hard("method within a body", opened().header(1, 2).body(1, "m").method(1, flow), 505),
        hard("message within a message", opened().message(1, opener.clone(), "m"), 505),
        hard("body overrun", opened().header(1, 2).body(1, "12345"), 501),
        hard("header of another class", header(50, &[0, 0]), 505),
        hard("more property flags", header(60, &[0, 1, 0, 0]), 501),
        hard("truncated properties", header(60, &[0x80, 0, 5, b'a']), 501),
        hard("headers longer than their frame", header(60, b"\x20\0\0\0\0\x09\x01kV"), 501),
        hard("connection method on a channel", on(1, connection_close(200)), 503),
        hard("unasked channel close-ok", on(1, ChannelCloseOk {}), 503),
        hard("unasked flow-ok", on(1, ChannelFlowOk::default()), 503),
        hard("unasked cancel-ok", on(1, BasicCancelOk::default()), 503),
        hard("unasked connection close-ok", on(0, ConnectionCloseOk {}), 504),
        hard("channel close on channel 0", on(0, channel_close(200)), 504),
        hard("close of an unopened channel", on(5, channel_close(200)), 504),
        hard("close-ok of an unopened channel", on(5, ChannelCloseOk {}), 504),
    ]
}

#[test]
fn the_server_answers_bad_framing_with_a_hard_error() {
    check(|| server().0, serve, framing_mistakes(to_queue().into()));
}

#[test]
fn the_client_answers_bad_framing_with_a_hard_error() {
    check(|| client().0, feed, framing_mistakes(deliver("c", 1).into()));
}

#[test]
fn the_server_answers_a_bad_handshake_with_a_hard_error() {
    let greeted = || {
        let mut server = ServerEnd::new(&ServerConfig::new());
        server.feed(HEADER);
        server
    };
    let logged_in = || on(0, start_ok());
    let tuned = |channel_max, frame_max| logged_in().method(0, tune_ok(channel_max, frame_max, 0));
    let cases = [
        hard("open instead of start-ok", on(0, ConnectionOpen::default()), 503),
        hard("mechanism not offered", on(0, start_ok().mechanism("EXTERNAL")), 503),
        hard("start-ok twice", logged_in().method(0, start_ok()), 503),
        hard("unasked secure-ok", logged_in().method(0, ConnectionSecureOk::default()), 503),
        hard("frame_max above the offer", tuned(2047, 131_073), 530),
        hard("frame_max tiny", tuned(2047, 1024), 530),
        hard("frame_max zero", tuned(2047, 0), 530),
        hard("channel_max above the offer", tuned(2048, 4096), 530),
        hard("channel_max zero", tuned(0, 4096), 530),
        hard("channel before open", tuned(1, 4096).method(1, ChannelOpen {}), 505),
        hard("update-secret before login", on(0, ConnectionUpdateSecret::default()), 503),
    ];
    check(greeted, serve, cases);
}

#[test]
fn the_server_answers_forbidden_methods_with_a_hard_error() {
    let small = || server_with(ServerConfig::new().frame_max(8192).channel_max(2)).0;
    let cases = [
        hard("oversize frame", script().message(1, to_queue(), pattern(9000)), 501),
        hard("truncated qos", script().framed(METHOD, 1, &[0, 60, 0, 10, 0, 0, 0, 0]), 501),
        hard("unknown table tag", declare_with_arguments(b"\x01kZ"), 502),
        hard("tables too deep", declare_with_arguments(&nested(MAX_TABLE_DEPTH + 1)), 502),
        hard("channel open on zero", on(0, ChannelOpen {}), 504),
        hard("channel opened twice", on(1, ChannelOpen {}), 504),
        hard("connection opened twice", on(0, ConnectionOpen::default()), 504),
        hard("blocked from a client", on(0, ConnectionBlocked::default()), 504),
        hard("server-only method", on(1, QueueDeclareOk::default()), 503),
        hard("server-only message", script().message(1, deliver("c", 1), "m"), 503),
        hard("unopened channel", on(5, qos()), 504),
        hard("closed channel", on(1, channel_close(200)).method(1, qos()), 504),
        hard("above channel_max", on(2, ChannelOpen {}).method(3, ChannelOpen {}), 530),
        hard("duplicate consumer tag", on(1, consume("c")).method(1, consume("c")), 530),
    ];
    check(small, serve, cases);
}

fn legacy_features() -> [(&'static str, Script, String); 5] {
    [
        hard("flow off", on(1, ChannelFlow { active: false }), 540),
        hard("immediate", script().message(1, to_queue().immediate(true), ""), 540),
        hard("prefetch size", on(1, qos().prefetch_size(1)), 540),
        hard("recover without requeue", on(1, BasicRecover { requeue: false }), 540),
        hard("async without requeue", on(1, BasicRecoverAsync { requeue: false }), 540),
    ]
}

#[test]
fn legacy_features_are_refused_unless_the_server_asks_for_them() {
    check(|| server().0, serve, legacy_features());
    for (name, input, _) in legacy_features() {
        let (mut server, _) = server_with(ServerConfig::new().legacy_features(true));
        assert!(server.feed(input).events().len() == 1 && server.is_open(), "{name}");
    }
}

#[test]
fn the_server_answers_a_broken_precondition_with_a_soft_error() {
    // Delivery 1 needs an ack and delivery 2 does not.
    let fetched_twice = || {
        let (mut server, _) = server();
        for no_ack in [false, true] {
            let id = server.hear(1, BasicGet::new("q").no_ack(no_ack)).asked();
            server.reply_with_message(id, BasicGetOk::default(), "m").unwrap();
        }
        server
    };
    let cases = [
        ("confirm after tx", on(1, TxSelect {}).method(1, ConfirmSelect::default())),
        ("tx after confirm", on(1, ConfirmSelect::default()).method(1, TxSelect {})),
        ("commit without tx", on(1, TxCommit {})),
        ("rollback without tx", on(1, TxRollback {})),
        ("ack of an unknown tag", on(1, ack(7, false))),
        ("multiple ack of an unknown tag", on(1, ack(7, true))),
        ("ack of tag 0", on(1, ack(0, false))),
        ("ack twice", on(1, ack(1, false)).method(1, ack(1, false))),
        ("ack of a no-ack delivery", on(1, ack(2, false))),
        ("nack of an unknown tag", on(1, nack(7, false))),
        ("reject of an unknown tag", on(1, BasicReject::default().delivery_tag(7))),
    ];
    check(
        fetched_twice,
        serve,
        cases.map(|(name, input)| (name, input, "channel.close 406".into())),
    );
}

#[test]
fn the_server_sees_awkward_closes_through() {
    let probed = |input: Script| input.method(1, ChannelOpen {}).method(1, qos());
    let crossing = on(1, TxCommit {}).method(1, channel_close(200)).method(1, ChannelCloseOk {});
    let followed = on(0, connection_close(200)).method(2, ChannelOpen {});
    let cases = [
        ("crossing channel closes", probed(crossing), "basic.qos-ok".into()),
        ("frames after a close", followed, "connection.close-ok".into()),
    ];
    check(|| server().0, serve, cases);

    let (mut server, _) = server();
    server.hear(1, ChannelOpen {}).hear(0, connection_close(200));
    assert_eq!(server.said(), "connection.close 504, connection.close-ok");
}

#[test]
fn the_client_answers_forbidden_methods_with_a_hard_error() {
    let cases = [
        hard("client-only method", on(1, qos()), 503),
        hard("client-only message", script().message(1, to_queue(), "m"), 503),
        hard("unasked reply", on(1, BasicQosOk {}), 503),
        hard("unasked get-ok", script().message(1, BasicGetOk::default(), "m"), 503),
        hard("open-ok twice", on(1, ChannelOpenOk {}), 503),
        hard("unasked update-secret-ok", on(0, ConnectionUpdateSecretOk {}), 503),
        hard("confirm of no publish", on(1, ack(1, false)), 503),
        hard("channel opened by the server", on(2, ChannelOpen {}), 504),
        hard("tune when open", on(0, tune(0, 0, 0)), 504),
    ];
    check(|| client().0, feed, cases);
}

#[test]
fn a_close_carries_the_text_and_the_ids_of_the_failing_method() {
    let soft = ChannelClose {
        reply_code: ReplyCode(406),
        reply_text: "PRECONDITION_FAILED - unknown delivery tag 7".into(),
        class_id: 60,
        method_id: 80,
    };
    assert_eq!(server().0.hear(1, ack(7, false)).written(), on(1, soft).0);
    let hard = ConnectionClose {
        reply_code: ReplyCode(504),
        reply_text: "CHANNEL_ERROR - channel 5 is not open".into(),
        class_id: 60,
        method_id: 10,
    };
    assert_eq!(server().0.hear(5, qos()).written(), on(0, hard).0);
}

#[test]
fn events_before_a_bad_byte_are_delivered_and_none_after() {
    let (mut client, _) = client();
    let message = |tag| script().message(1, deliver("c", tag), "m");
    let input = message(1).raw(message(2)).framed(9, 0, b"").raw(message(3)).0;
    let mut input = &input[..];
    for number in [1, 2] {
        let event = client.receive(&mut input, T0);
        must_match!(event, Ok(Some(ClientEvent::Delivery(d))) if d.tag.number == number);
    }
    let error = Error::Violation(DecodeError::UnknownFrameType(9).into());
    assert_eq!(client.receive(&mut input, T0), Err(error.clone()));
    assert_eq!(client.receive(&mut input, T0), Err(error));
}

#[test]
fn a_violation_ends_with_a_close_handshake() {
    let (mut pair, ..) = pair();
    pair.server.feed(script().heartbeat(1));
    assert_eq!(connection_closed(pair.exchange().client.check_open()), 505);
    assert!(pair.client.is_finished() && pair.server.is_finished());
    let fault = Fault::UnexpectedFrame(FrameKind::Heartbeat);
    assert_eq!(pair.server.handle_eof(), Err(Error::Violation(fault)));
}
