//! A broker that blocks or does not read.

use crate::support::*;

fn blocked() -> ConnectionBlocked<'static> {
    ConnectionBlocked { reason: "low on memory".into() }
}

#[test]
fn a_block_is_visible_and_holds_back_publishes_only() {
    paused(async || {
        let (connection, channel, mut peer) = open(options()).await;
        let mut events = connection.events();
        peer.send(0, blocked()).await;
        must_be!(events.recv().await, Some(ConnectionEvent::Blocked(why)) if why == "low on memory");
        assert_eq!(connection.blocked().unwrap(), "low on memory");

        let mut publish = pin!(channel.publish("", "q", "held"));
        assert!(waits(&mut publish).await);
        peer.serving(channel.get(FULL)).await.unwrap().unwrap().ack().unwrap();
        assert_eq!(peer.serve().await, ["basic.ack"]);

        let unblocking = async {
            settle().await;
            peer.send(0, ConnectionUnblocked {}).await;
        };
        must_be!(join!(timed(publish), unblocking).0, (Ok(_), 0));
        must_be!(events.recv().await, Some(ConnectionEvent::Unblocked));
        assert_eq!((peer.drain().await, connection.blocked()), (vec!["basic.publish"], None));
    });
}

#[test]
fn deadlines_hold_while_a_blocking_broker_does_not_read() {
    paused(async || {
        let (connection, channel, mut peer) = open(options().call_timeout(secs(3))).await;
        let stuck = channel.publish("", "q", vec![0; MIB]).await.unwrap();
        peer.send(0, blocked()).await;
        let refused = timed(channel.publish("", "q", "")).await;
        must_be!(refused, (Err(Error::Blocked(why)), 3) if *why == "low on memory");
        must_be!(timed(channel.flush()).await, (Err(Error::Blocked(_)), 3));
        must_be!(timed(channel.wait_for_confirms()).await, (Err(Error::Blocked(_)), 3));
        assert_says(stuck.await, "low on memory");
        must_be!(
            timed(connection.close()).await,
            (Err(error @ Error::PublishesFailed { count: 1, .. }), 10) if error.to_string().contains("low on memory")
        );
        assert!(peer.drain().await.is_empty() && peer.hung_up);
    });
}

#[test]
fn a_publisher_that_outruns_the_socket_waits_and_close_sends_all_it_had() {
    paused(async || {
        let (connection, _channel, mut peer) = open(options().send_buffer(64 * KIB)).await;
        let channel =
            peer.serving(opened(connection.open_channel_without_confirms())).await.unwrap();
        let mut accepted = 0;
        while !waits(&mut pin!(channel.publish("", "q", numbered(accepted, KIB)))).await {
            accepted += 1;
            assert!(accepted * KIB <= 64 * KIB + PIPE, "the output is over its limit");
        }
        let reading = async {
            for number in 0..accepted {
                // All of it takes longer than the close timeout, but there is always progress.
                sleep(Duration::from_millis(400)).await;
                assert_eq!(peer.expect("basic.publish").await.body, numbered(number, KIB));
            }
            assert_eq!(peer.serve().await, ["channel.close", "connection.close"]);
        };
        must_be!(join!(timed(connection.close()), reading).0, (Ok(()), 11..));
    });
}

#[test]
fn many_waiting_publishers_all_get_their_messages_through_whole() {
    paused(async || {
        let (_connection, channel, mut peer) = open(options().send_buffer(1)).await;
        let publishers =
            Vec::from_iter(
                (0..50).map(|number| {
                    let channel = channel.clone();
                    spawn(async move {
                        channel.publish("", "q", numbered(number, 200 * KIB)).await?.await
                    })
                }),
            );
        let (start, mut bodies) = (Instant::now(), Vec::new());
        for _ in &publishers {
            let publish = peer.expect("basic.publish").await;
            bodies.push(publish.body.clone());
            peer.answer(publish).await;
        }
        bodies.sort();
        assert!(bodies.into_iter().eq((0..50).map(|number| numbered(number, 200 * KIB))));
        for publisher in publishers {
            publisher.await.unwrap().unwrap();
        }
        assert_eq!(start.elapsed().as_secs(), 0, "a publisher woke only at its deadline");
    });
}

#[test]
fn publishers_that_are_woken_and_never_use_their_turn_hold_up_nobody() {
    paused(async || {
        let (_connection, channel, mut peer) = open(options().send_buffer(1)).await;
        channel.publish("", "q", vec![0; MIB]).await.unwrap();
        let mut neglected =
            Vec::from_iter((0..200).map(|_| Box::pin(channel.publish("", "q", ""))));
        for publish in &mut neglected {
            let idle = &mut std::task::Context::from_waker(std::task::Waker::noop());
            assert!(publish.as_mut().poll(idle).is_pending());
        }
        let last = channel.clone();
        let last = spawn(async move { last.publish("", "q", "last").await.map(drop) });
        settle().await;
        assert_eq!(peer.drain().await, ["basic.publish"; 2]);
        last.await.unwrap().unwrap();
    });
}

#[test]
fn a_full_confirm_window_and_a_paused_channel_make_publishing_wait() {
    paused(async || {
        let (_connection, channel, mut peer) = open(options().confirm_window(1)).await;
        channel.publish("", "q", "fills the window").await.unwrap();
        let publish = spawn(async move { channel.publish("", "q", "next").await.map(drop) });
        peer.send(1, ChannelFlow { active: true }).await;
        assert_eq!(peer.drain().await.len(), 2);
        peer.send(1, ChannelFlow { active: false }).await;
        peer.send(1, ack(1, false)).await;
        assert_eq!(peer.drain().await, ["channel.flow-ok"]);
        peer.send(1, ChannelFlow { active: true }).await;
        assert_eq!(peer.drain().await, ["channel.flow-ok", "basic.publish"]);
        publish.await.unwrap().unwrap();
    });
}

#[test]
fn a_publish_that_waits_for_room_learns_at_once_that_its_channel_closed() {
    paused(async || {
        let (_connection, channel, mut peer) = open(options()).await;
        channel.publish("", "q", vec![0; MIB]).await.unwrap();
        let refusing = async {
            settle().await;
            peer.send(1, not_found()).await;
        };
        let ((published, waited), ()) = join!(timed(channel.publish("", "q", "")), refusing);
        assert_code(published, 404);
        assert_eq!(waited, 0);
    });
}

#[test]
fn flush_waits_for_a_publish_that_is_queued_behind_a_request() {
    paused(async || {
        let (connection, channel, mut peer) = open(options()).await;
        let other = peer.serving(opened(connection.open_channel())).await.unwrap();
        // The cancel of a dropped consume waits for that consume's reply.
        assert!(waits(&mut Box::pin(channel.consume("q"))).await);
        channel.publish("", "q", "held back too").await.unwrap();
        let mut flush = pin!(connection.flush());
        assert!(waits(&mut flush).await);

        other.publish("", "q", vec![0; KIB]).await.unwrap();
        assert!(waits(&mut flush).await, "another channel's bytes were counted in its place");
        must_be!(peer.serving(timed(flush)).await, (Ok(()), 0));
    });
}

#[test]
fn a_channels_close_outlasts_the_call_timeout_while_a_slow_link_moves() {
    paused(async || {
        let (_connection, channel, mut peer) =
            open(options().call_timeout(secs(3)).send_buffer(MIB)).await;
        for _ in 0..20 {
            channel.publish("", "q", vec![0; 32 * KIB]).await.unwrap();
        }
        let slow_broker = spawn(async move {
            while let Some(heard) = peer.next().await {
                sleep(secs(1)).await;
                peer.answer(heard).await;
            }
        });
        must_be!(timed(channel.close()).await, (Ok(()), 21));
        slow_broker.abort();
    });
}
