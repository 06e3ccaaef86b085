//! The core's limits at their default sizes, and hostile peers, each under a cap on memory.

use crate::cores::*;
use crate::support::{KIB, MIB, bounded, within};

const FRAME: usize = 128 * KIB;

/// Reads as a loop that keeps no event would, and counts them.
fn skim<R: Role>(core: &mut Connection<R>, mut input: &[u8]) -> usize {
    std::iter::from_fn(|| core.receive(&mut input, T0).ok()?).count()
}

/// Sends `bytes` again and again, until the connection gives up. Gives how often they were taken.
#[track_caller]
fn flood<R: Role>(core: &mut Connection<R>, bytes: &Script, most: usize) -> usize {
    let is_fatal = |_: &usize| {
        skim(core, &bytes.0);
        !core.is_open()
    };
    (0..most).find(is_fatal).expect("no limit was reached")
}

#[track_caller]
fn assert_exceeded<R: Role>(core: &Connection<R>, limit: Limit) {
    assert_eq!(core.failure(), Some(&Error::Violation(Fault::Exceeded(limit))));
}

fn discard_output<R: Role>(core: &mut Connection<R>) {
    core.advance_output(core.buffered());
}

fn server_with_every_channel() -> ServerEnd {
    let (mut server, _) = server();
    for channel in 2..=2047 {
        server.hear(channel, ChannelOpen {});
    }
    assert!(server.forget().is_open());
    server
}

#[test]
fn nothing_is_reserved_for_a_frame_or_a_body_that_is_too_large() {
    let delivery = || script().method(1, deliver("c", 1));
    let cases = [
        (script().head(1, 1, FRAME as u32), ""),
        (script().head(1, 1, FRAME as u32 + 1), "connection.close 501"),
        (delivery().head(2, 1, MIB as u32), ""),
        (delivery().head(2, 1, MIB as u32 + 1), "connection.close 501"),
        (delivery().header(1, 128 << 20).head(3, 1, FRAME as u32).raw("a"), ""),
        (delivery().header(1, 128 << 20).head(3, 1, u32::MAX), "connection.close 501"),
        (delivery().header(1, (128 << 20) + 1), "channel.close 406"),
    ];
    for (input, answer) in cases {
        let (mut client, _) = client();
        within(4 * KIB, || _ = skim(&mut client, &input.0));
        assert_eq!(client.said(), answer);
    }
}

#[test]
fn tables_nested_as_deep_as_a_frame_allows_cost_no_memory_or_stack() {
    for (depth, answer) in
        [(64, ""), (65, "connection.close 502"), (20_000, "connection.close 502")]
    {
        // A queue.declare whose arguments each hold one table, under an empty key.
        let mut payload = vec![0, 50, 0, 10, 0, 0, 0, 0];
        for inner in (0..depth).rev() {
            payload.extend(u32::to_be_bytes(6 * inner));
            payload.extend(if inner > 0 { &b"\0F"[..] } else { &[] });
        }
        let (input, (mut server, _)) = (script().framed(1, 1, &payload), server());
        within(4 * KIB, || _ = skim(&mut server, &input.0));
        assert_eq!(server.said(), answer, "depth {depth}");
    }
}

#[test]
fn every_channel_together_is_cheap_and_one_more_is_refused() {
    within(2 * MIB, || {
        let mut server = server_with_every_channel();
        assert_eq!(server.hear(2048, ChannelOpen {}).said(), "connection.close 530");
    });
}

#[test]
fn half_a_message_on_every_channel_costs_only_what_has_arrived() {
    let (mut server, half) = (server_with_every_channel(), pattern(4 * KIB));
    let kept = within(2047 * 9 * KIB, || {
        for channel in 1..=2047 {
            let start = script().method(channel, to_queue()).header(channel, 8 << 10);
            assert_eq!(skim(&mut server, &start.body(channel, &half).0), 0);
        }
        for channel in 1..=2047 {
            let publish = server.feed(script().body(channel, &half)).published();
            assert!(publish.body().chunks(half.len()).eq([&half, &half]));
        }
    });
    assert!(kept < KIB as i64, "{kept}");
}

#[test]
fn huge_messages_begun_on_every_channel_end_at_the_shared_budget() {
    bounded(|| {
        let (mut server, piece, mut taken) = (server_with_every_channel(), vec![0; FRAME], 0);
        // Buffers grow ahead of their contents, to three times a first piece.
        let kept = within(3 * 257 * MIB, || {
            for channel in 1..=2047 {
                let start = script().method(channel, to_queue()).header(channel, 128 << 20);
                skim(&mut server, &start.0);
            }
            for channel in (1..=2047).cycle().take(4096) {
                skim(&mut server, &script().body(channel, &piece).0);
                taken += if server.is_open() { FRAME } else { break };
            }
            assert_exceeded(&server, Limit::Assembly);
            server.hear(0, ConnectionCloseOk {}).forget();
        });
        assert!((255 * MIB..=256 * MIB).contains(&taken), "{taken}");
        assert!(kept <= 0, "{kept}");
    });
}

#[test]
fn a_message_that_drips_in_byte_by_byte_is_not_copied_again_for_each() {
    bounded(|| {
        let (body, properties) = (pattern(100 * KIB), padding(100 * KIB));
        let start = script().method(1, to_queue()).header_with(1, body.len() as u64, &properties);
        let (input, (mut server, _)) = (start.body(1, &body).0, server());
        let used = crate::support::measure(|| input.chunks(1).for_each(|b| _ = server.feed(b)));
        assert!(used.bytes_total < 5 * input.len() as u64, "{used:?}");
        assert!(server.published().body() == body);
    });
}

#[test]
fn a_handshake_that_drips_in_still_ends_at_its_deadline() {
    let mut server = ServerEnd::new(&ServerConfig::new());
    for (second, byte) in logging_in().0.into_iter().enumerate() {
        server.run_until(at(2 * second as u64)).feed([byte]);
    }
    must_match!(server.failure(), Some(Error::Timeout(_)));
}

#[test]
fn endless_empty_frames_cost_nothing() {
    bounded(|| {
        let (mut server, _) = server();
        server.feed(script().method(1, to_queue()).header(1, 1));
        let empty = script().body(1, "").heartbeat(0).0.repeat(1000);
        within(0, || (0..200).for_each(|_| assert_eq!(skim(&mut server, &empty), 0)));
        assert_eq!(server.feed(script().body(1, "m")).published().body(), b"m");
    });
}

#[test]
fn unanswered_requests_end_at_the_default_limit() {
    bounded(|| {
        let (mut server, _) = server();
        let declare = script().method(1, QueueDeclare::new("q".repeat(255)));
        within(32 * MIB, || assert_eq!(flood(&mut server, &declare, 70_000), 65_536));
        assert_exceeded(&server, Limit::Requests);

        let (mut client, channel) = client();
        within(32 * MIB, || {
            let refusal =
                (0..70_000).find_map(|n| Some((n, client.request(channel, qos()).err()?)));
            assert_eq!(refusal, Some((65_536, Error::Full(Limit::Requests))));
        });
    });
}

#[test]
fn consumers_end_at_the_default_limit() {
    bounded(|| {
        let (mut server, _) = server();
        let is_refused = |number: &usize| {
            let tag = format!("{number:255}");
            skim(&mut server, &script().method(1, consume(&tag).no_wait(true)).0) == 0
                || !server.is_open()
        };
        within(32 * MIB, || assert_eq!((0..70_000).find(is_refused), Some(65_536)));
        assert_exceeded(&server, Limit::Consumers);
    });
}

/// The default takes too long in a debug build, and no memory is the same at any count.
#[test]
fn what_is_outstanding_takes_no_memory_up_to_its_limit() {
    bounded(|| {
        let limits = Limits::new().max_outstanding(100_000);
        let (mut server, _) = server_with(ServerConfig::new().limits(limits));
        server.grant(ConfirmSelect::default());
        let publish = script().message(1, to_queue(), "");
        within(4 * KIB, || assert_eq!(flood(&mut server, &publish, 200_000), 100_000));
        assert_exceeded(&server, Limit::Outstanding);
    });
}

#[test]
fn a_peer_that_asks_and_never_reads_ends_a_little_past_the_output_limit() {
    bounded(|| {
        let (mut client, _) = client();
        let cancels = Script(script().method(1, cancel(&"c".repeat(255))).0.repeat(100));
        // The buffer doubles as it grows, and both copies count while it does.
        within(3 * 69 * MIB, || _ = flood(&mut client, &cancels, 10_000));
        assert_exceeded(&client, Limit::Output);
        assert_eq!(client.buffered() / MIB, 68);
    });
}

#[test]
fn publishing_to_a_peer_that_never_reads_is_refused_at_the_output_limit() {
    let ((mut client, channel), body) = (client(), vec![0; 100 * KIB]);
    within(3 * 65 * MIB, || {
        let refusal = (0..1000).find_map(|_| client.publish(channel, &to_queue(), &body[..]).err());
        assert_eq!(refusal, Some(Error::Full(Limit::Output)));
    });
    assert!(client.buffered() / MIB == 64 && client.is_open());
}

#[test]
fn a_connection_gives_back_what_one_huge_message_took() {
    bounded(|| {
        // A body that is copied into the output, and one that is spliced in as many small pieces.
        for (size, frame_max, is_shared) in [(16 * MIB, 1 << 17, false), (64 * MIB, 4096, true)] {
            let body = Bytes::from(vec![0; size]);
            let config = ClientConfig::new().frame_max(frame_max);
            let (Pair { mut client, mut server }, channel, _) =
                pair_with(config, ServerConfig::new());
            let content = if is_shared { Content::new(body.clone()) } else { (&body[..]).into() };
            let kept = within((3 - usize::from(is_shared)) * size + 2 * MIB, || {
                client.publish(channel, &to_queue(), content).unwrap();
                let events: usize = client.output_chunks().map(|c| skim(&mut server, c)).sum();
                assert_eq!(events, 1);
                discard_output(&mut client);
            });
            assert!(kept < MIB as i64, "frame_max {frame_max}: {kept}");
        }
    });
}

#[test]
fn a_connection_gives_back_what_one_burst_of_events_took() {
    let (mut client, channel) = client();
    client.request(channel, qos()).unwrap();
    let kept = within(64 * MIB, || {
        for _ in 0..60_000 {
            client.request(channel, qos()).unwrap();
        }
        discard_output(&mut client);
        assert_eq!(skim(&mut client, &script().method(1, channel_close(404)).0), 60_002);
    });
    assert!(kept < MIB as i64, "{kept}");
}
