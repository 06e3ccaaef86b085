//! Consumers and their deliveries.

use futures_lite::StreamExt;

use crate::support::*;

#[test]
fn a_new_consumer_has_manual_acks_and_a_finite_prefetch() {
    paused(async || {
        let (_connection, channel, mut peer) = open(options()).await;
        assert!(waits(&mut pin!(channel.consume("q"))).await);
        let qos = peer.next().await.unwrap();
        must_be!(&qos.method, Method::BasicQos(BasicQos { prefetch_count: 1, global: false, .. }));
        peer.answer(qos).await;
        let consume = peer.next().await.unwrap().method;
        must_be!(consume, Method::BasicConsume(BasicConsume { no_ack: false, .. }));
    });
}

#[test]
fn a_prefetch_of_the_callers_choice_is_left_alone() {
    paused(async || {
        let (_connection, channel, mut peer) = open(options()).await;
        peer.serving(channel.set_prefetch(0)).await.unwrap();
        assert_eq!(join!(channel.consume("q"), peer.serve()).1, ["basic.consume"]);
    });
}

#[test]
fn a_consumer_and_then_its_delivery_keep_the_channel_and_the_connection_alive() {
    paused(async || {
        let (connection, channel, mut peer) = open(options()).await;
        let mut consumer = peer.serving(channel.consume("q")).await.unwrap();
        drop((connection, channel));
        assert!(peer.drain().await.is_empty());
        peer.deliver(1, "still here").await;
        let delivery = consumer.next().await.unwrap().unwrap();
        drop(consumer);
        assert_eq!(peer.serve().await, ["basic.cancel"]);
        spawn(async move { delivery.ack() }).await.unwrap().unwrap();
        assert_eq!(peer.serve().await, ["basic.ack", "channel.close", "connection.close"]);
    });
}

#[test]
fn a_dropped_consumer_requeues_only_what_it_never_gave_out() {
    paused(async || {
        let (_connection, channel, mut peer) = open(options()).await;
        let mut consumer = peer.serving(channel.consume(FULL)).await.unwrap();
        let _seen = consumer.recv().await.unwrap();
        drop(consumer);
        let cancel = peer.expect("basic.cancel").await;
        peer.deliver(1, "crosses the cancel").await;
        assert!(peer.drain().await.is_empty(), "an early requeue would come straight back");
        peer.answer(cancel).await;
        for tag in [2, 3] {
            let requeue = BasicNack { delivery_tag: tag, multiple: false, requeue: true };
            assert_eq!(peer.next().await.unwrap().method, requeue.into());
        }
        assert!(peer.drain().await.is_empty());
    });
}

#[test]
fn a_dropped_delivery_stays_unsettled_and_can_be_settled_once_by_its_tag() {
    paused(async || {
        let (_connection, channel, mut peer) = open(options()).await;
        let mut consumer = peer.serving(channel.consume(FULL)).await.unwrap();
        let tag = consumer.recv().await.unwrap().unwrap().tag();
        assert!(peer.drain().await.is_empty());
        channel.ack(tag).unwrap();
        assert_says(channel.ack(tag), "settled already");
        assert_eq!(peer.drain().await, ["basic.ack"]);
    });
}

#[test]
fn a_cancel_by_the_broker_differs_from_one_by_the_application() {
    paused(async || {
        let (_connection, channel, mut peer) = open(options()).await;
        let mut ours = peer.serving(channel.consume(FULL)).await.unwrap();
        peer.serving(ours.cancel()).await.unwrap();
        must_be!(ours.end_reason(), Some(ConsumerEnd::Cancelled));
        assert_eq!(ours.map(|delivery| delivery.unwrap().ack().unwrap()).count().await, 2);

        ours = peer.serving(channel.consume("deleted")).await.unwrap();
        let cancelling = peer.send(1, BasicCancel::new(ours.tag().into_owned()).no_wait(true));
        must_be!(join!(ours.recv(), cancelling).0, Err(Error::ConsumerCancelled));
        must_be!(ours.end_reason(), Some(ConsumerEnd::CancelledByBroker));
        must_be!(ours.recv().await, Ok(None));
    });
}

#[test]
fn a_closed_channel_withholds_the_deliveries_that_the_broker_took_back() {
    paused(async || {
        let (_connection, channel, mut peer) = open(options()).await;
        let mut consumer = peer.serving(channel.consume(FULL)).await.unwrap();
        peer.send(1, not_found()).await;
        channel.closed().await;
        assert_code(consumer.recv().await, 404);
    });
}

#[test]
fn a_timed_receive_leaves_the_consumer_running() {
    paused(async || {
        let (_connection, channel, mut peer) = open(options()).await;
        let mut consumer = peer.serving(channel.consume("q")).await.unwrap();
        must_be!(timed(consumer.recv_timeout(secs(7))).await, (Err(Error::Timeout(_)), 7));
        let (received, ()) = join!(consumer.recv_timeout(secs(u64::MAX)), peer.deliver(1, ""));
        assert!(received.unwrap().unwrap().body().is_empty());
    });
}

#[test]
fn a_relayed_header_may_exceed_frame_max_up_to_its_own_cap() {
    paused(async || {
        let limits = amqp_sansio::Limits::new().max_header_size(12 * KIB);
        let options = options().configure(|config| config.frame_max(4096).limits(limits));
        let (_connection, channel, mut peer) = open(options).await;
        let mut consumer = peer.serving(channel.consume("q")).await.unwrap();
        let padded = |size| Properties::new().with_header("x-death", "x".repeat(size).as_str());
        peer.deliver_with(1, &padded(10 * KIB), b"").await;
        assert_eq!(consumer.recv().await.unwrap().unwrap().properties(), padded(10 * KIB).view());
        peer.deliver_with(1, &padded(14 * KIB), b"").await;
        assert_says(consumer.recv().await, "over the limit");
    });
}

#[test]
fn a_fake_delivery_shows_how_a_handler_settled_it() {
    type Handler = fn(&Delivery) -> Result<amqp_sansio_adapters::Settled>;
    let handlers: [(Handler, _); 3] = [
        (Delivery::ack, Verdict::Ack),
        (Delivery::requeue, Verdict::REQUEUE),
        (Delivery::reject, Verdict::REJECT),
    ];
    for (handler, verdict) in handlers {
        let (delivery, probe) = Delivery::fake(to_consumer().redelivered(true), "job").unwrap();
        assert!(delivery.redelivered() && delivery.routing_key() == "q");
        assert_eq!((delivery.body(), probe.verdict()), (&b"job"[..], None));
        handler(&delivery).unwrap();
        assert!(delivery.ack().is_err());
        assert_eq!(probe.verdict(), Some(verdict));
    }
}

#[test]
fn a_delivery_that_the_broker_has_forgotten_cannot_be_given_back() {
    paused(async || {
        let (_connection, channel, mut peer) = open(options()).await;
        let consuming = channel.consume(BasicConsume::new(FULL).no_ack(true));
        let delivery = peer.serving(consuming).await.unwrap().recv().await.unwrap().unwrap();
        delivery.ack().unwrap();
        must_be!(delivery.requeue(), Err(Error::NotSettleable));

        let fetched = peer.serving(channel.get(FULL)).await.unwrap().unwrap();
        fetched.clone().ack().unwrap();
        must_be!(fetched.reject(), Err(Error::NotSettleable));
    });
}

#[test]
fn a_nack_is_for_one_delivery_and_requeues_as_it_is_told() {
    paused(async || {
        let (_connection, channel, mut broker) = open(options()).await;
        let mut consumer = broker.serving(channel.consume("q")).await.unwrap();
        for (delivery_tag, requeue) in [(1, true), (2, false)] {
            broker.deliver(1, "m").await;
            consumer.recv().await.unwrap().unwrap().nack(requeue).unwrap();
            let sent = broker.expect("basic.nack").await.method;
            assert_eq!(sent, BasicNack { delivery_tag, multiple: false, requeue }.into());
        }
    });
}
