//! What becomes of a publish.

use crate::support::*;

async fn publish_all(channel: &Channel, bodies: &[&str]) -> Vec<Confirmation> {
    let mut confirmations = Vec::new();
    for body in bodies {
        confirmations.push(channel.publish_mandatory("", "q", *body).await.unwrap());
    }
    confirmations
}

/// Each is awaited in a task of its own, so each needs its own wake-up.
async fn outcomes(
    confirmations: Vec<Confirmation>,
    broker: impl Future<Output = ()>,
) -> Vec<&'static str> {
    let tasks = Vec::from_iter(confirmations.into_iter().map(|each| spawn(timed(each))));
    settle().await;
    broker.await;
    let mut outcomes = Vec::new();
    for task in tasks {
        outcomes.push(match task.await.unwrap() {
            (Ok(()), 0) => "acked",
            (Err(Error::Nacked), 0) => "nacked",
            (Err(Error::Returned(_)), 0) => "returned",
            (Err(Error::Unconfirmed(cause)), 0) if cause.code() == Some(ReplyCode(404)) => "404",
            other => panic!("{other:?}"),
        });
    }
    outcomes
}

#[test]
fn a_channels_opening_and_its_mode_go_out_with_its_first_call() {
    paused(async || {
        let (connection, _channel, mut peer) = open(options()).await;
        let channel = connection.open_channel().await.unwrap();
        let _confirmation = channel.publish("", "q", "").await.unwrap();
        assert_eq!(peer.drain().await, ["channel.open", "confirm.select", "basic.publish"]);
    });
}

#[test]
fn confirms_are_on_unless_the_plain_variant_is_asked_for() {
    paused(async || {
        let (connection, _channel, mut peer) = open(options()).await;
        let (_confirmed, heard) = join!(connection.open_channel(), peer.serve());
        assert_eq!(heard, ["channel.open", "confirm.select"]);
        let (plain, heard) = join!(connection.open_channel_without_confirms(), peer.serve());
        assert_eq!(heard, ["channel.open"]);
        plain.unwrap().publish("", "q", "").await.unwrap().await.unwrap();
    });
}

#[test]
fn confirms_out_of_order_settle_each_publish_once() {
    paused(async || {
        let (_connection, channel, mut peer) = open(options()).await;
        let confirmations = publish_all(&channel, &["1", "2", "3", "4", "5", "6"]).await;
        let broker = async {
            for confirm in [nack(3, false), ack(2, true), ack(5, false), nack(6, true)] {
                peer.send(1, confirm).await;
                settle().await;
            }
        };
        let expected = ["acked", "acked", "nacked", "nacked", "acked", "nacked"];
        assert_eq!(outcomes(confirmations, broker).await, expected);
        channel.wait_for_confirms().await.expect("each failure has been reported already");
    });
}

#[test]
fn a_refused_publish_fails_all_after_it_with_the_reason() {
    paused(async || {
        let (_connection, channel, mut peer) = open(options()).await;
        let confirmations = publish_all(&channel, &["good", "refused", "good"]).await;
        channel.publish("", "q", "not awaited").await.unwrap();
        let broker = async {
            peer.send(1, ack(1, false)).await;
            peer.send(1, not_found()).await;
        };
        assert_eq!(outcomes(confirmations, broker).await, ["acked", "404", "404"]);
        assert_code(channel.wait_for_confirms().await, 404);
        assert_code(channel.publish("", "q", "").await, 404);
        assert_code(channel.declare_queue("q").await, 404);
        assert_code(channel.close().await, 404);
    });
}

#[test]
fn only_the_unroutable_publish_is_reported_as_returned() {
    paused(async || {
        for acks in [vec![ack(1, false), ack(2, false)], vec![ack(2, true)]] {
            let (_connection, channel, mut peer) = open(options()).await;
            let [a, b] = publish_all(&channel, &["A", "B"]).await.try_into().unwrap();
            peer.give_back(1, "B").await;
            for ack in acks {
                peer.send(1, ack).await;
            }
            a.await.unwrap();
            must_be!(b.await, Err(Error::Returned(Some(returned))) if returned.body() == b"B");
        }
    });
}

#[test]
fn a_return_that_fits_two_publishes_counts_against_both() {
    paused(async || {
        let (_connection, channel, mut peer) = open(options()).await;
        let confirmations = publish_all(&channel, &["twin", "other", "twin"]).await;
        let broker = async {
            peer.give_back(1, "twin").await;
            peer.send(1, ack(3, true)).await;
        };
        assert_eq!(outcomes(confirmations, broker).await, ["returned", "acked", "returned"]);
    });
}

#[test]
fn a_return_from_before_confirm_mode_is_seen_and_attaches_to_no_later_publish() {
    paused(async || {
        let (connection, _channel, mut peer) = open(options()).await;
        let channel =
            peer.serving(opened(connection.open_channel_without_confirms())).await.unwrap();
        let mut events = connection.events();
        publish_all(&channel, &["twin"]).await;
        assert!(waits(&mut pin!(channel.call(ConfirmSelect::default()))).await);
        let later = publish_all(&channel, &["twin"]).await;
        let broker = async {
            peer.give_back(2, "twin").await;
            peer.serve().await;
        };
        assert_eq!(outcomes(later, broker).await, ["acked"]);
        must_be!(events.recv().await, Some(ConnectionEvent::Returned(it)) if it.publish.is_none());
    });
}

#[test]
fn failures_of_dropped_confirmations_are_reported_once_by_count_and_first_cause() {
    paused(async || {
        for call in ["wait_for_confirms", "channel.close", "connection.close", "dropped channel"] {
            let (connection, channel, mut peer) = open(options()).await;
            publish_all(&channel, &["nacked", "returned", "acked"]).await;
            let mut reporting = pin!(async {
                match call {
                    "wait_for_confirms" => channel.wait_for_confirms().await,
                    "channel.close" => channel.close().await,
                    "connection.close" => connection.close().await,
                    _ => {
                        drop(channel);
                        connection.close().await
                    }
                }
            });
            assert!(waits(&mut reporting).await, "{call}");
            assert_eq!(peer.drain().await, ["basic.publish"; 3], "{call}");
            peer.send(1, nack(1, false)).await;
            peer.give_back(1, "returned").await;
            peer.send(1, ack(3, true)).await;
            let report = peer.serving(timed(reporting)).await;
            let first =
                must_be!(report, (Err(Error::PublishesFailed { count: 2, first }), 0) => first);
            must_be!(*first, Error::Nacked);
            peer.serving(connection.close()).await.expect(call);
        }
    });
}

#[test]
fn confirmations_that_are_kept_but_not_polled_stall_nothing() {
    paused(async || {
        let (connection, channel, mut peer) = open(options().confirm_window(4)).await;
        let kept = peer.serving(publish_all(&channel, &["kept"; 100])).await;
        peer.serving(connection.close()).await.unwrap();
        assert_eq!(outcomes(kept, async {}).await, ["acked"; 100]);
    });
}

#[test]
fn a_publish_that_cannot_be_framed_writes_nothing_and_takes_no_number() {
    paused(async || {
        let (_connection, channel, mut peer) = open(options()).await;
        let huge = Properties::new().with_header("padding", "x".repeat(200 * KIB).as_str());
        let refused = channel.publish("", "q", Content::new("").properties(&huge)).await;
        must_be!(refused, Err(Error::Misuse(Fault::FrameTooLarge { .. })));
        let refused = channel.publish("", "é".repeat(128), "").await;
        must_be!(refused, Err(Error::Misuse(Fault::Encode(_))));
        assert!(peer.drain().await.is_empty());

        let next = publish_all(&channel, &["fits"]).await;
        assert_eq!(outcomes(next, peer.send(1, ack(1, false))).await, ["acked"]);
    });
}

#[test]
fn a_message_that_is_confirmed_or_committed_is_persistent_unless_it_says_otherwise() {
    paused(async || {
        let (connection, confirmed, mut peer) = open(options()).await;
        let plain = peer.serving(opened(connection.open_channel_without_confirms())).await.unwrap();
        let transactional =
            peer.serving(opened(connection.open_channel_without_confirms())).await.unwrap();
        peer.serving(transactional.begin_transaction()).await.unwrap();
        let some = Properties::new().with_header("k", 1).with_message_id("id");
        for (channel, persists) in [(&confirmed, true), (&transactional, true), (&plain, false)] {
            for given in [Properties::new(), some.clone(), some.clone().transient()] {
                channel.publish("", "q", Content::new("").properties(given.clone())).await.unwrap();
                let is_amended = persists && given.delivery_mode().is_none();
                let expected = if is_amended { given.persistent() } else { given };
                assert_eq!(peer.expect("basic.publish").await.properties, expected);
            }
        }
    });
}

#[test]
fn a_refused_publish_without_confirms_fails_the_connections_close() {
    paused(async || {
        let (connection, _channel, mut peer) = open(options()).await;
        let plain = peer.serving(opened(connection.open_channel_without_confirms())).await.unwrap();
        plain.publish("missing", "", "").await.unwrap();
        peer.send(2, not_found().class_id(60u16).method_id(40u16)).await;
        peer.serve().await;
        assert_code(peer.serving(connection.close()).await, 404);
    });
}

#[test]
#[should_panic(expected = "after it had completed")]
fn a_finished_publish_that_is_polled_again_sends_no_empty_message() {
    paused(async || {
        let (_connection, channel, _peer) = open(options()).await;
        let mut publish = pin!(channel.publish("", "q", "once"));
        publish.as_mut().await.unwrap();
        publish.await.unwrap();
    });
}
