//! Closes, failures, deadlines and drops: everybody learns of the end, and nobody waits for ever.

use crate::support::*;

#[test]
fn a_forced_close_ends_everything_pending_and_later_with_its_reason() {
    paused(async || {
        let (connection, channel, mut peer) = open(options()).await;
        let mut consumer = peer.serving(channel.consume("q")).await.unwrap();
        let rpc = peer.serving(connection.rpc_client()).await.unwrap();
        let (confirmation, mut events) = (channel.publish("", "q", "").await, connection.events());
        let pending = async {
            join!(
                async { channel.declare_queue("sent").await.map(drop) },
                async { channel.declare_queue("held back").await.map(drop) },
                async { opened(connection.open_channel()).await.map(drop) },
                confirmation.unwrap(),
                async { consumer.recv().await.map(drop) },
                async { rpc.call("", "q", "").await.map(drop) },
                async { Err(connection.closed().await) },
                async { Err(channel.closed().await) },
            )
        };
        let closing = async {
            peer.drain().await;
            peer.send(0, forced_close()).await;
            peer.drain().await
        };
        let ((results, waited), answer) = join!(timed(pending), closing);
        assert_eq!((answer, waited, peer.hung_up), (vec!["connection.close-ok"], 0, true));

        let later = [
            channel.purge_queue("q").await.map(drop),
            channel.publish("", "q", "").await.map(drop),
            channel.consume("q").await.map(drop),
            rpc.call("", "q", "").await.map(drop),
            connection.open_channel().await.map(drop),
            connection.flush().await,
            channel.close().await,
            connection.close().await,
        ];
        for result in <[Result<()>; 8]>::from(results).into_iter().chain(later) {
            assert_code(result.clone(), 320);
            assert_says(result, "maintenance");
        }
        assert!(events.recv().await.is_none() && !connection.is_open() && !channel.is_open());
    });
}

/// The runtime has yet to notice the input when the write fails.
#[cfg(unix)]
#[test]
fn a_close_is_still_read_after_a_write_has_failed() {
    in_real_time(async || {
        let (near, far) = tokio::net::UnixStream::pair().unwrap();
        let mut peer = Peer::new(far);
        let connection = join!(connect_stream(near, options()), peer.greet()).0.unwrap();
        let channel = peer.serving(opened(connection.open_channel())).await.unwrap();
        // A spawned task makes the driver run before the runtime next asks the system.
        let crossing = spawn(async move {
            peer.send(0, forced_close()).await;
            drop(peer);
            channel.declare_queue("q").await
        });
        assert_code(crossing.await.unwrap(), 320);
    });
}

#[test]
fn a_stream_that_cannot_be_written_but_stays_silent_ends_the_connection() {
    paused(async || {
        let ((near_in, far_out), (near_out, far_in)) = (duplex(PIPE), duplex(PIPE));
        let mut peer = Peer::new(tokio::io::join(far_in, far_out));
        let connecting = connect_stream(tokio::io::join(near_in, near_out), options());
        let connection = join!(connecting, peer.greet()).0.unwrap();
        let (far_in, _far_out) = peer.stream.into_inner();
        drop(far_in);
        must_be!(
            opened(connection.open_channel()).await,
            Err(Error::Protocol(CoreError::Disconnected { .. }))
        );
    });
}

#[test]
fn a_dropped_socket_leaves_a_publish_unconfirmed() {
    paused(async || {
        let (connection, channel, peer) = open(options()).await;
        let confirmation = channel.publish("", "q", "").await.unwrap();
        drop(peer);
        let cause = must_be!(confirmation.await, Err(Error::Unconfirmed(cause)) => *cause);
        must_be!(cause, Error::Protocol(CoreError::Disconnected { stage: Stage::Open, .. }));
        assert_says(connection.close().await, "dropped the connection");
    });
}

#[test]
fn every_listener_learns_who_closed_a_channel_and_why() {
    paused(async || {
        let (connection, channel, mut peer) = open(options()).await;
        let mut listeners = Vec::from_iter((0..1000).map(|_| spawn(channel.closed())));
        settle().await;
        peer.send(1, not_found()).await;
        settle().await;
        listeners.push(spawn(channel.closed()));
        for listener in listeners {
            let reason = must_be!(listener.await.unwrap(), Error::ChannelClosed(reason) => reason);
            assert_eq!(
                reason.to_string(),
                "closed by the server: 404 no exchange (on basic.publish)"
            );
        }
        assert!(waits(&mut pin!(connection.closed())).await);
    });
}

#[test]
fn listeners_do_not_keep_a_connection_alive() {
    paused(async || {
        let (connection, channel, mut peer) = open(options()).await;
        let listeners = Vec::from_iter((0..1000).map(|_| spawn(connection.closed())));
        let (_channel_closed, _events) = (channel.closed(), connection.events());
        drop((connection, channel));
        assert_eq!(peer.serve().await, ["channel.close", "connection.close"]);
        for listener in listeners {
            assert_code::<()>(Err(listener.await.unwrap()), 200);
        }
    });
}

#[test]
fn a_call_has_a_default_deadline_and_its_late_reply_goes_to_nobody() {
    paused(async || {
        let (_connection, channel, mut peer) = open(options()).await;
        must_be!(timed(channel.declare_queue("late")).await, (Err(Error::Timeout(_)), 60));
        assert_eq!(peer.serving(channel.declare_queue("next")).await.unwrap().name, "next");
    });
}

#[test]
fn a_close_has_a_default_deadline() {
    paused(async || {
        let (connection, _channel, mut peer) = open(options()).await;
        let closed = timed(connection.close()).await;
        must_be!(closed, (Err(Error::Protocol(CoreError::Timeout(Stage::Closing))), 10));
        assert_eq!((peer.drain().await, peer.hung_up), (vec!["connection.close"], true));
    });
}

#[test]
fn dropping_the_last_handle_sends_what_was_accepted_and_then_closes() {
    paused(async || {
        let (connection, channel, mut peer) = open(options()).await;
        channel.publish("", "q", vec![0; MIB]).await.unwrap();
        drop((connection, channel));
        let publish = peer.expect("basic.publish").await;
        assert!(peer.drain().await.is_empty(), "the close must wait for the confirm");
        peer.answer(publish).await;
        assert_eq!((peer.serve().await, peer.hung_up), (vec!["connection.close"], true));
    });
}

#[test]
fn a_dropped_connection_gives_up_on_a_silent_broker() {
    paused(async || {
        let (connection, channel, mut peer) = open(options()).await;
        channel.publish("", "q", "never confirmed").await.unwrap();
        drop((connection, channel));
        peer.expect("basic.publish").await;
        must_be!(timed(peer.next()).await, (None, 10));
    });
}

#[test]
fn a_channel_number_is_not_reused_until_its_close_is_answered() {
    paused(async || {
        let (connection, first, mut peer) = open(options().configure(|c| c.channel_max(2))).await;
        drop(first);
        let close = peer.expect("channel.close").await;
        let second = peer.serving(opened(connection.open_channel())).await.unwrap();
        assert_eq!(second.id().number(), 2);
        assert_says(connection.open_channel().await, "channel_max");
        peer.answer(close).await;
        settle().await;
        assert_eq!(peer.serving(opened(connection.open_channel())).await.unwrap().id().number(), 1);
    });
}

#[test]
fn a_closed_channel_keeps_its_reason_and_cannot_touch_its_successor() {
    paused(async || {
        let (connection, old, mut peer) = open(options().configure(|c| c.channel_max(1))).await;
        let stale = peer.serving(old.get(FULL)).await.unwrap().unwrap();
        peer.send(1, not_found()).await;
        old.closed().await;
        // The peer panics if the open overtakes the close-ok.
        let new = peer.serving(opened(connection.open_channel())).await.unwrap();
        let _fresh = peer.serving(new.get(FULL)).await.unwrap();
        assert_code(stale.ack(), 404);
        assert_code(old.publish("", "q", "").await, 404);
        drop((old, stale));
        assert!(peer.drain().await.is_empty() && new.is_open());
    });
}

#[test]
fn a_publisher_notices_a_silent_peer_within_two_heartbeat_periods() {
    paused(async || {
        let (connection, _channel, mut peer) = open(options().heartbeat(secs(5))).await;
        let channel =
            peer.serving(opened(connection.open_channel_without_confirms())).await.unwrap();
        let publishing = async {
            loop {
                match channel.publish("", "q", "into the void").await {
                    Ok(_) => sleep(Duration::from_millis(70)).await,
                    Err(error) => return error,
                }
            }
        };
        let outcome = peer.serving(timed(publishing)).await;
        must_be!(outcome, (Error::Protocol(CoreError::HeartbeatMissed), 10));
    });
}

#[test]
fn an_idle_connection_lives_on_heartbeats() {
    paused(async || {
        let (near, far) = duplex(PIPE);
        let server = accept_stream(far, &ServerOptions::new()).unwrap();
        let connecting = connect_stream(near, options().heartbeat(secs(2)));
        let connection = join!(connecting, admit(&server)).0.unwrap();
        sleep(secs(600)).await;
        let (closed, end) = join!(connection.close(), server.recv());
        must_be!((closed, end), (Ok(()), Ok(None)));
    });
}

#[test]
fn a_close_counts_its_deadline_from_the_last_progress() {
    paused(async || {
        let (connection, channel, mut peer) = open(options()).await;
        channel.publish("", "q", vec![0; MIB]).await.unwrap();
        let slow_broker = async {
            sleep(secs(9)).await;
            let publish = peer.expect("basic.publish").await;
            sleep(secs(2)).await;
            assert!(peer.drain().await.is_empty() && !peer.hung_up, "the close gave up");
            peer.answer(publish).await;
            peer.serve().await;
        };
        join!(connection.close(), slow_broker).0.unwrap();
    });
}

#[test]
fn heartbeats_are_not_progress_to_a_close_that_waits_for_a_confirm() {
    paused(async || {
        let (connection, channel, mut peer) = open(options().heartbeat(secs(2))).await;
        channel.publish("", "q", "never confirmed").await.unwrap();
        spawn(async move {
            while !peer.hung_up {
                peer.write(&encode(0, &[Payload::Heartbeat])).await;
                sleep(secs(1)).await;
                peer.drain().await;
            }
        });
        let closed = timed(connection.close()).await;
        must_be!(closed, (Err(Error::PublishesFailed { count: 1, .. }), 10));
    });
}
