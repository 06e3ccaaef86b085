//! A slow consumer that no prefetch bounds.

use crate::support::*;

const COUNT: usize = 500;
const SIZE: usize = 8 * KIB;

async fn slow_consumer(options: Options) -> (Channel, Consumer, Peer) {
    let (_, channel, mut peer) = open(options.receive_buffer(64 * KIB)).await;
    let consumer = peer.serving(channel.consume(BasicConsume::new("q").no_ack(true))).await;
    (channel, consumer.unwrap(), peer)
}

async fn flood(peer: &mut Peer) {
    for number in 0..COUNT {
        peer.deliver(1, numbered(number, SIZE)).await;
    }
}

async fn catch_up(consumer: &mut Consumer) {
    for number in 0..COUNT {
        let delivery = consumer.recv_timeout(secs(1)).await.unwrap().unwrap();
        assert!(delivery.body() == numbered(number, SIZE), "message {number} is missing");
    }
}

#[test]
fn reading_pauses_and_resumes_with_no_message_dropped() {
    paused(async || {
        let (_channel, mut consumer, mut peer) = slow_consumer(options()).await;
        let mut flooding = pin!(flood(&mut peer));
        assert!(waits(&mut flooding).await);
        join!(flooding, catch_up(&mut consumer));
    });
}

#[test]
fn heartbeats_go_on_while_reading_is_paused_and_silence_is_not_held_against_the_broker() {
    paused(async || {
        let (channel, _consumer, mut peer) = slow_consumer(options().heartbeat(secs(2))).await;
        assert!(waits(&mut pin!(flood(&mut peer))).await);
        sleep(secs(60)).await;
        assert!(peer.drain().await.is_empty() && channel.is_open());
        assert!(peer.heartbeats >= 30, "{} heartbeats in 30 periods", peer.heartbeats);
    });
}

#[test]
fn reading_goes_on_for_a_reply_and_for_a_confirm() {
    paused(async || {
        let (channel, mut consumer, mut peer) = slow_consumer(options()).await;
        let broker = spawn(async move {
            for _ in 0..2 {
                flood(&mut peer).await;
                let heard = peer.next().await.unwrap();
                peer.answer(heard).await;
            }
            peer
        });
        settle().await;
        must_be!(timed(channel.declare_queue("q")).await, (Ok(_), 0));
        settle().await;
        assert!(!broker.is_finished(), "reading must pause again after the reply");
        must_be!(timed(channel.publish("", "q", "").await.unwrap()).await, (Ok(()), 0));
        catch_up(&mut consumer).await;
        catch_up(&mut consumer).await;
    });
}

#[test]
fn a_call_behind_the_hard_limit_fails_with_the_cause_and_nothing_is_dropped() {
    paused(async || {
        let (channel, mut consumer, mut peer) = slow_consumer(options().max_backlog(MIB)).await;
        let mut broker = spawn(async move {
            flood(&mut peer).await;
            peer
        });
        must_be!(timed(channel.declare_queue("behind")).await, (Err(Error::Backlog), 0));
        must_be!(timed(channel.declare_queue("later")).await, (Err(Error::Backlog), 0));
        assert!(waits(&mut broker).await);

        catch_up(&mut consumer).await;
        let queue = broker.await.unwrap().serving(channel.declare_queue("own")).await;
        assert_eq!(queue.unwrap().name, "own");
    });
}

#[test]
fn dropping_the_slow_consumer_lets_reading_resume() {
    paused(async || {
        let (_channel, consumer, mut peer) = slow_consumer(options().max_backlog(MIB)).await;
        let dropping = async {
            settle().await;
            drop(consumer);
        };
        join!(flood(&mut peer), dropping);
        assert_eq!(peer.serve().await, ["basic.cancel"]);
    });
}

#[test]
fn no_ack_deliveries_that_have_arrived_outlast_the_connection() {
    paused(async || {
        let (channel, mut consumer, mut peer) = slow_consumer(options()).await;
        let closing = async {
            flood(&mut peer).await;
            peer.send(0, forced_close()).await;
        };
        assert_code(join!(channel.declare_queue("q"), closing).0, 320);
        catch_up(&mut consumer).await;
        assert_code(consumer.recv().await, 320);
    });
}

#[test]
fn deliveries_within_a_prefetch_never_pause_reading() {
    paused(async || {
        let options = options().prefetch(COUNT as u16).receive_buffer(KIB).max_backlog(KIB);
        let (_connection, channel, mut peer) = open(options).await;
        let _consumer = peer.serving(channel.consume("q")).await.unwrap();
        assert!(!waits(&mut pin!(flood(&mut peer))).await);
    });
}
