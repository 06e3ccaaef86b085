//! What a connection holds, counted at the allocator. Everything runs on the measuring thread.

use allocation_counter::{AllocationInfo, measure};
use tokio::io::AsyncReadExt;

use crate::support::*;

/// Measures `work` on a connection that is opened before it and outlives it.
fn measured(
    work: impl AsyncFnOnce(&Channel, &mut Peer) + Send + 'static,
    check: fn(AllocationInfo),
) {
    bounded(move || {
        let runtime = runtime(true);
        let (_connection, channel, mut peer) = runtime.block_on(open(options()));
        check(measure(|| runtime.block_on(work(&channel, &mut peer))));
    });
}

/// Less than a byte for each of a million messages, with room for buffers to reach their size.
fn is_bounded(used: AllocationInfo) {
    assert!(used.bytes_current < 900_000, "{used:?}");
}

async fn publish_a_million(channel: &Channel, peer: &mut Peer, is_awaited: bool) {
    const BATCH: usize = 1000;
    let (method, properties) = (BasicPublish::new("", "q"), Properties::new().persistent());
    let size = encode(1, &[Payload::Method(method.clone().into()), header(0, &properties)]).len();
    // Counting bytes spares the peer a million decodes.
    let mut input = vec![0; BATCH * size];
    for batch in 1..=1000 {
        let mut kept = Vec::new();
        for _ in 0..BATCH {
            let confirmation = channel.publish_with(&method, "").await.unwrap();
            kept.extend(is_awaited.then_some(confirmation));
        }
        peer.stream.read_exact(&mut input).await.unwrap();
        peer.send(1, ack((batch * BATCH) as u64, true)).await;
        for confirmation in kept {
            confirmation.await.unwrap();
        }
    }
    settle().await;
}

#[test]
fn a_million_awaited_confirms_leave_nothing_behind() {
    measured(async |channel, peer| publish_a_million(channel, peer, true).await, is_bounded);
}

#[test]
fn a_million_dropped_confirmations_leave_nothing_behind() {
    measured(async |channel, peer| publish_a_million(channel, peer, false).await, is_bounded);
}

#[test]
fn channels_consumers_calls_and_listeners_leave_nothing_behind() {
    let churn = async |channel: &Channel, peer: &mut Peer| {
        let connection = channel.connection();
        for _ in 0..1000 {
            let short_lived = peer.serving(opened(connection.open_channel())).await.unwrap();
            _ = peer.serving(short_lived.consume(FULL)).await.unwrap();
            _ = peer.serving(channel.consume(FULL)).await.unwrap();
            poll_once(channel.get(FULL)).await;
            poll_once(connection.closed()).await;
            poll_once(connection.events().recv()).await;
            poll_once(channel.publish_mandatory("", "q", "").await.unwrap()).await;
            peer.serve().await;
        }
        peer.serve().await;
    };
    measured(churn, |used| assert!(used.bytes_current < 32_000, "{used:?}"));
}

async fn return_many(connection: &Connection, peer: &mut Peer) -> Channel {
    let plain = peer.serving(opened(connection.open_channel_without_confirms())).await.unwrap();
    for number in 0..4000 {
        peer.give_back(2, numbered(number, 8 * KIB)).await;
    }
    settle().await;
    plain
}

#[test]
fn ignored_returns_take_no_memory_and_are_reported_by_the_close() {
    let ignore = async |channel: &Channel, peer: &mut Peer| {
        let plain = return_many(channel.connection(), peer).await;
        must_be!(
            peer.serving(plain.close()).await,
            Err(Error::PublishesFailed { count: 4000, .. })
        );
    };
    measured(ignore, |used| assert!(used.bytes_max < MIB as u64, "{used:?}"));
}

#[test]
fn an_unread_listener_is_bounded_stalls_nothing_and_is_told_what_it_missed() {
    let neglect = async |channel: &Channel, peer: &mut Peer| {
        let mut events = channel.connection().events();
        let _plain = return_many(channel.connection(), peer).await;
        peer.serving(channel.declare_queue("q")).await.unwrap();
        peer.serving(channel.connection().close()).await.unwrap();

        let missed = must_be!(events.recv().await, Some(ConnectionEvent::Missed(count)) => count);
        for number in missed as usize..4000 {
            let returned = must_be!(events.recv().await, Some(ConnectionEvent::Returned(it)) => it);
            assert!(returned.body() == numbered(number, 8 * KIB));
        }
        assert!(events.recv().await.is_none());
    };
    measured(neglect, |used| assert!(used.bytes_max < 10 * MIB as u64, "{used:?}"));
}

#[test]
fn an_announced_size_is_checked_and_never_reserved() {
    let announce = async |channel: &Channel, peer: &mut Peer| {
        let properties = Properties::new();
        let other = peer.serving(opened(channel.connection().open_channel())).await.unwrap();
        for (number, size) in [(1, 100 << 20), (2, 5 << 30)] {
            let method = Payload::Method(BasicReturn::default().into());
            let start = [method, header(size, &properties), Payload::Body(b"the first bytes")];
            peer.write(&encode(number, &start)).await;
        }
        assert_code::<()>(Err(peer.serving(other.closed()).await), 406);
        assert!(channel.is_open());

        peer.write(&[3, 0, 1, 0x7f, 0xff, 0xff, 0xff]).await;
        let end = channel.closed().await;
        must_be!(end, Error::Protocol(CoreError::Violation(Fault::FrameTooLarge { .. })));
    };
    measured(announce, |used| assert!(used.bytes_max < MIB as u64, "{used:?}"));
}
