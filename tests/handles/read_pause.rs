//! The driver's pause after a large read delays nothing that anybody waits for.

use crate::costs::{BATCH, deliveries, roomy};
use crate::support::*;

#[test]
fn input_behind_a_large_read_is_read_though_the_consumer_never_asks_for_more() {
    paused(async || {
        let (channel, mut peer, _) = roomy().await;
        let mut consumer =
            peer.serving(channel.consume(BasicConsume::new("q").consumer_tag("q"))).await.unwrap();
        let batch = deliveries(0);
        join!(consumer.recv(), peer.write(&batch)).0.unwrap();
        peer.send(1, not_found()).await;
        assert!(!waits(&mut pin!(channel.closed())).await);
    });
}

#[test]
fn after_a_large_read_an_ack_waits_a_moment_at_most_and_a_publish_not_at_all() {
    paused(async || {
        let (channel, mut peer, _) = roomy().await;
        let mut consumer =
            peer.serving(channel.consume(BasicConsume::new("q").consumer_tag("q"))).await.unwrap();
        let (start, batch) = (Instant::now(), deliveries(0));
        let first = join!(consumer.recv(), peer.write(&batch)).0.unwrap().unwrap();
        first.ack().unwrap();
        channel.publish("", "q", "").await.unwrap();
        peer.expect("basic.ack").await;
        peer.expect("basic.publish").await;
        assert_eq!(start.elapsed(), Duration::ZERO);

        consumer.recv().await.unwrap().unwrap().ack().unwrap();
        peer.expect("basic.ack").await;
        assert!(start.elapsed() <= Duration::from_millis(3));
    });
}

#[test]
fn a_call_or_a_consumer_never_waits_for_the_driver_to_read_on() {
    paused(async || {
        let (channel, mut peer, _) = roomy().await;
        let mut consumer =
            peer.serving(channel.consume(BasicConsume::new("q").consumer_tag("q"))).await.unwrap();
        let (start, batches) = (Instant::now(), [0, 1, 2, 3, 4].map(deliveries).concat());
        let consuming = async {
            for _ in 0..4 * BATCH {
                consumer.recv().await.unwrap().unwrap();
            }
        };
        join!(consuming, peer.write(&batches));
        peer.serving(channel.declare_queue("q")).await.unwrap();
        assert_eq!(start.elapsed(), Duration::ZERO);
    });
}
