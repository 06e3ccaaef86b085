//! What speed rests on and can be counted exactly: allocations, writes and the sizes of hot types.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use allocation_counter::measure;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, DuplexStream, ReadBuf};

use crate::support::*;

pub const BATCH: usize = 1000;

/// A pipe that counts its writes.
struct Counted(DuplexStream, Arc<AtomicUsize>);

impl AsyncRead for Counted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Counted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.1.fetch_add(1, Relaxed);
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

/// A channel over a pipe that holds a whole batch, and the count of writes from now on.
pub async fn roomy() -> (Channel, Peer, Arc<AtomicUsize>) {
    let ((near, far), writes) = (duplex(MIB), Arc::<AtomicUsize>::default());
    let mut peer = Peer::new(far);
    let connecting = connect_stream(Counted(near, writes.clone()), options().prefetch(0));
    let connection = join!(connecting, peer.greet()).0.unwrap();
    let channel = peer.serving(opened(connection.open_channel())).await.unwrap();
    writes.store(0, Relaxed);
    (channel, peer, writes)
}

/// A batch of deliveries to the consumer `q`, after `earlier` such batches.
pub fn deliveries(earlier: usize) -> Vec<u8> {
    let properties = Properties::new();
    let one = |tag| {
        let method = BasicDeliver::new("q", "", "q").delivery_tag((earlier * BATCH + tag) as u64);
        encode(1, &[Payload::Method(method.into()), header(4, &properties), Payload::Body(b"body")])
    };
    (1..=BATCH).flat_map(one).collect()
}

#[test]
fn publishes_that_are_queued_together_go_out_in_one_write() {
    paused(async || {
        let (channel, mut peer, writes) = roomy().await;
        for _ in 0..BATCH {
            channel.publish("", "q", "body").await.unwrap();
        }
        assert_eq!((peer.drain().await.len(), writes.load(Relaxed)), (BATCH, 1));
    });
}

#[test]
fn the_acks_of_a_batch_go_out_as_one_frame_in_one_write() {
    paused(async || {
        let (channel, mut peer, writes) = roomy().await;
        let mut consumer =
            peer.serving(channel.consume(BasicConsume::new("q").consumer_tag("q"))).await.unwrap();
        peer.write(&deliveries(0)).await;
        writes.store(0, Relaxed);
        for _ in 0..BATCH {
            consumer.recv().await.unwrap().unwrap().ack().unwrap();
        }
        assert!(waits(&mut pin!(consumer.recv())).await);
        assert_eq!((peer.drain().await, writes.load(Relaxed)), (vec!["basic.ack"], 1));
    });
}

/// The allocations of one round, once earlier ones have brought the buffers to their size.
fn allocations_of(runtime: &tokio::runtime::Runtime, mut round: impl AsyncFnMut(usize)) -> usize {
    (0..3).for_each(|number| runtime.block_on(round(number)));
    measure(|| runtime.block_on(round(3))).count_total as usize
}

/// What the waits of a round and the scripted peer allocate, whatever the size of its batch.
const FOR_A_ROUND: usize = 20;

#[test]
fn a_confirmed_publish_allocates_nothing() {
    bounded(|| {
        let runtime = runtime(true);
        let (channel, mut peer, _) = runtime.block_on(roomy());
        let (mut input, properties) = (vec![0; MIB], Properties::new().with_app_id("app"));
        let allocations = allocations_of(&runtime, async |round| {
            for _ in 0..BATCH {
                channel
                    .publish("", "q", Content::new("body").properties(&properties))
                    .await
                    .unwrap();
            }
            assert!(peer.stream.read(&mut input).await.unwrap() > BATCH);
            peer.send(1, ack(((round + 1) * BATCH) as u64, true)).await;
            channel.wait_for_confirms().await.unwrap();
        });
        assert!(allocations <= FOR_A_ROUND, "{allocations}");
    });
}

#[test]
fn a_delivery_and_its_ack_allocate_once() {
    bounded(|| {
        let runtime = runtime(true);
        let (channel, mut peer, _) = runtime.block_on(roomy());
        let mut consumer = runtime
            .block_on(peer.serving(channel.consume(BasicConsume::new("q").consumer_tag("q"))))
            .unwrap();
        let batches = [0, 1, 2, 3].map(deliveries);
        let allocations = allocations_of(&runtime, async |round| {
            peer.write(&batches[round]).await;
            for _ in 0..BATCH {
                consumer.recv().await.unwrap().unwrap().ack().unwrap();
            }
        });
        assert!((BATCH..=BATCH + FOR_A_ROUND).contains(&allocations), "{allocations}");
    });
}

/// Up to 128 bytes are moved without a call to `memcpy`.
#[test]
fn what_is_moved_for_each_message_is_small() {
    paused(async || {
        let (channel, mut peer, _) = roomy().await;
        let mut consumer =
            peer.serving(channel.consume(BasicConsume::new("q").consumer_tag("q"))).await.unwrap();
        assert!(size_of::<Result<Option<Delivery>>>() <= 96);
        assert!(size_of::<Result<Confirmation>>() <= 64);
        assert!(size_of_val(&channel.publish("", "q", "body")) <= 152);
        assert!(size_of_val(&consumer.recv()) <= 24);
    });
}
