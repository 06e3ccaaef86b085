//! Heartbeats, and the deadline of a close.

use crate::support::*;

fn beating(period: u64) -> (Pair, ChannelId, ChannelId) {
    pair_with(ClientConfig::new().heartbeat(secs(period)), ServerConfig::new())
}

/// The seconds at which `end` sends a heartbeat, while its peer stays alive.
fn beats<R: Owning>(end: &mut End<R>, until: u64) -> Vec<u64> {
    let heartbeat = script().heartbeat(0).0;
    (1..=until).filter(|t| end.run_until(at(*t)).feed(&heartbeat).written() == heartbeat).collect()
}

#[test]
fn an_idle_pair_stays_open() {
    let (mut pair, ..) = beating(1);
    pair.run_until(at(3600));
    assert!(pair.client.is_open() && pair.server.is_open());
    assert!(pair.client.events().is_empty() && pair.server.events().is_empty());
}

#[test]
fn an_idle_end_beats_every_half_period() {
    let (mut pair, ..) = beating(10);
    // The handshake's own bytes stand in for the first.
    assert_eq!(beats(&mut pair.client, 25), [10, 15, 20, 25]);
    assert_eq!(beats(&mut pair.server, 25), [10, 15, 20, 25]);
}

#[test]
fn other_output_stands_in_for_heartbeats() {
    let (Pair { mut client, .. }, channel, _) = beating(10);
    for second in 1..19 {
        client.publish(channel, &to_queue(), "m").unwrap();
        client.written();
        assert!(!client.run_until(at(second)).has_output());
    }
}

#[test]
fn heartbeats_do_not_pile_up_behind_a_full_socket() {
    let (Pair { mut client, .. }, ..) = beating(2);
    client.pause_input(true, T0);
    assert_eq!(client.run_until(at(100)).written(), script().heartbeat(0).0);
}

#[test]
fn a_period_of_zero_leaves_no_deadline() {
    let (mut pair, ..) = beating(0);
    assert_eq!((pair.client.deadline(), pair.server.deadline()), (None, None));
    assert_eq!(pair.client.handle_timeout(at(100_000)), Ok(()));
    assert!(!pair.client.has_output());
}

#[test]
fn a_silent_client_is_dropped_after_two_periods() {
    let (Pair { mut server, .. }, ..) = beating(10);
    assert_eq!(server.run_until(at(19)).failure(), None);
    assert_eq!(server.run_until(at(20)).failure(), Some(Error::HeartbeatMissed));
    assert!(server.is_finished());
    assert_eq!(server.deadline(), None);
}

#[test]
fn writes_that_succeed_do_not_hide_a_silent_server() {
    let (Pair { mut client, .. }, channel, _) = beating(10);
    for second in 1..=20 {
        client.publish(channel, &to_queue(), "m").unwrap();
        client.forget().run_until(at(second));
    }
    assert_eq!(client.publish(channel, &to_queue(), "m"), Err(Error::HeartbeatMissed));
}

#[test]
fn any_byte_counts_as_a_heartbeat() {
    let (Pair { mut server, .. }, ..) = beating(1);
    for (second, byte) in (1..).zip(script().message(1, to_queue(), "slow").0) {
        server.run_until(at(second)).feed([byte]);
    }
    assert_eq!(server.published().display_body(), "slow");
}

#[test]
fn paused_input_excuses_silence_until_reading_resumes() {
    let (Pair { mut client, .. }, ..) = beating(10);
    client.pause_input(true, T0);
    assert!(client.run_until(at(100)).has_output());
    client.pause_input(false, at(100));
    // A loop may report that it reads on every turn, which must not count as hearing the peer.
    client.run_until(at(119)).pause_input(false, at(119));
    assert_eq!(client.failure(), None);
    assert_eq!(client.run_until(at(120)).failure(), Some(Error::HeartbeatMissed));
}

#[test]
fn an_unanswered_close_gives_up_at_its_deadline() {
    let (mut client, _) = client_with(ClientConfig::new().close_timeout(secs(3)));
    client.run_until(at(5)).close(at(5));
    assert_eq!(client.forget().run_until(at(7)).failure(), None);
    assert_eq!(client.run_until(at(8)).failure(), Some(Error::Timeout(Stage::Closing)));
    assert!(client.is_finished());
}

#[test]
fn closing_a_blocked_connection_gives_up_with_output_unwritten() {
    let (mut client, channel) = client();
    client.hear(0, ConnectionBlocked::default());
    client.publish(channel, &to_queue(), "stuck").unwrap();
    client.close(T0);
    assert_eq!(client.run_until(at(10)).failure(), Some(Error::Timeout(Stage::Closing)));
    assert!(client.is_finished());
}

#[test]
fn a_slow_link_has_time_for_what_preceded_the_close() {
    let (mut client, channel) = client();
    client.publish(channel, &to_queue(), pattern(10_000)).unwrap();
    client.close(T0);
    for second in (5..=50).step_by(5) {
        client.run_until(at(second)).advance_output(1000);
    }
    client.written();
    must_match!(client.hear(0, ConnectionCloseOk {}).event(), ClientEvent::Closed(_));
}

#[test]
fn chatter_does_not_put_off_the_deadline_of_a_close() {
    let (mut server, _) = server();
    server.close(T0);
    for second in 1..=10 {
        server.hear(0, connection_close(200)).forget().run_until(at(second));
    }
    assert_eq!(server.failure(), Some(Error::Timeout(Stage::Closing)));
}

#[test]
fn a_close_ok_that_cannot_be_written_is_dropped_at_the_deadline() {
    let (mut server, _) = server();
    assert!(!server.hear(0, connection_close(200)).run_until(at(9)).is_finished());
    assert!(server.run_until(at(10)).is_finished());
    assert_eq!(server.failure(), None);
}

#[test]
fn a_violation_stays_the_cause_when_its_close_times_out() {
    let (mut server, _) = server();
    let violation = server.hear(5, qos()).forget().failure().unwrap();
    assert!(!server.is_finished());
    assert_eq!(server.run_until(at(10)).failure(), Some(violation));
    assert!(server.is_finished());
}
