//! A `Bytes::from_owner` body runs the application's code when the library lets go of it. A small
//! body is copied and let go at once, and a large one is kept until it is written or lost.

use amqp_sansio_adapters::Bytes;

use super::*;

scenarios! {
    a_small_body_may_own_a_delivery: is_written(Owns::Delivery, SMALL, Policy::new());
    a_small_body_may_own_a_channel: is_written(Owns::Channel, SMALL, Policy::new());
    a_large_body_may_own_a_delivery: is_written(Owns::Delivery, LARGE, Policy::new());
    a_large_body_may_own_a_channel: is_written(Owns::Channel, LARGE, Policy::new());
    a_small_body_kept_for_republishing_may_own_a_channel:
        is_written(Owns::Channel, SMALL, republish());
    a_large_body_kept_for_republishing_may_own_a_channel:
        is_written(Owns::Channel, LARGE, republish());
    a_body_lost_with_the_link_may_own_a_delivery: is_cut_off(Owns::Delivery, Policy::new());
    a_body_lost_with_the_link_may_own_a_channel: is_cut_off(Owns::Channel, Policy::new());
    a_body_republished_after_a_cut_may_own_a_channel: is_cut_off(Owns::Channel, republish());
    a_body_lost_with_the_connection_may_own_a_channel: is_cut_off(Owns::Channel, Policy::off());
    a_body_lost_with_its_channel_may_own_a_delivery: goes_with_its_channel(Owns::Delivery);
    a_body_lost_with_its_channel_may_own_a_channel: goes_with_its_channel(Owns::Channel);
    a_body_that_a_closed_channel_refuses_may_own_a_channel: is_refused();
    a_body_may_own_the_last_handle_of_its_connection: owns_the_connection();
    a_small_body_that_a_server_delivers_may_own_a_handle: is_delivered(SMALL);
    a_large_body_that_a_server_delivers_may_own_a_handle: is_delivered(LARGE);
}

const SMALL: usize = 100;
const LARGE: usize = 200 << 10;

fn republish() -> Policy {
    Policy::new().republish(true)
}

#[derive(Clone, Copy, PartialEq)]
enum Owns {
    /// A delivery, which it acks when it is dropped.
    Delivery,
    /// The last handle of another channel.
    Channel,
}

static IS_RELEASED: AtomicBool = AtomicBool::new(false);

struct Owner {
    bytes: Vec<u8>,
    release: Option<Box<dyn FnOnce() + Send>>,
}

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.release.take().unwrap()();
        IS_RELEASED.store(true, SeqCst);
    }
}

fn body(size: usize, release: impl FnOnce() + Send + 'static) -> Bytes {
    Bytes::from_owner(Owner { bytes: vec![b'x'; size], release: Some(Box::new(release)) })
}

async fn body_that_owns(owns: Owns, size: usize, peer: &Peer, connection: &Connection) -> Bytes {
    let channel = ok!(connection.open_channel());
    if owns == Owns::Channel {
        return body(size, move || drop(channel));
    }
    peer.set(|peer| peer.backlog = 1);
    let delivery = ok!(ok!(channel.consume("jobs")).recv()).unwrap();
    body(size, move || drop(delivery.ack()))
}

async fn expect_release() {
    eventually("the body is released", || IS_RELEASED.load(SeqCst)).await;
}

async fn is_written(owns: Owns, size: usize, policy: Policy) {
    let peer = Peer::start();
    let (connection, channel) = open(peer.options().recovery(policy)).await;
    let body = body_that_owns(owns, size, &peer, &connection).await;
    outcome(ok!(channel.publish("", "jobs", body))).await.unwrap();
    expect_release().await;
    if owns == Owns::Delivery {
        eventually("the owner's ack has arrived", || peer.heard().acks == 1).await;
    }
    assert_works(&connection).await;
}

async fn is_cut_off(owns: Owns, policy: Policy) {
    let peer = Peer::start();
    let (connection, channel) = open(peer.options().recovery(policy).send_buffer(2 * HUGE)).await;
    let body = body_that_owns(owns, LARGE, &peer, &connection).await;
    // The body waits in the connection, behind a message that is stuck in the socket.
    let before = stall(&peer, &channel).await;
    ok!(channel.publish("", "jobs", vec![0; HUGE]));
    eventually("writing has begun", || peer.heard().bytes > before).await;
    let confirmation = ok!(channel.publish("", "jobs", body));

    peer.cut();
    peer.set(|peer| peer.is_stalled = false);
    assert_eq!(outcome(confirmation).await.is_ok(), policy.republish);
    expect_release().await;
    if policy.enabled {
        assert_works(&connection).await;
    }
}

/// Stalls the peer once it has read all there is, and gives how many bytes that was.
async fn stall(peer: &Peer, channel: &Channel) -> usize {
    ok!(channel.declare_queue("jobs"));
    peer.set(|peer| peer.is_stalled = true);
    peer.heard().bytes
}

async fn goes_with_its_channel(owns: Owns) {
    let peer = Peer::start();
    let (connection, channel) = open(peer.options()).await;
    let body = body_that_owns(owns, LARGE, &peer, &connection).await;
    // The body is held back behind a request, which waits for the answer to the one before it.
    let before = stall(&peer, &channel).await;
    let handle = channel.clone();
    let refused = spawn(async move { wait!(handle.declare_queue(REFUSED)) });
    eventually("the request is out", || peer.heard().bytes > before).await;
    channel.send(QueueDeclare::new("jobs").no_wait(true)).unwrap();
    let confirmation = ok!(channel.publish("", "jobs", body));

    peer.set(|peer| peer.is_stalled = false);
    refused.await.unwrap_err();
    outcome(confirmation).await.unwrap_err();
    expect_release().await;
    assert_works(&connection).await;
}

async fn is_refused() {
    let peer = Peer::start();
    let (connection, channel) = open(peer.options()).await;
    wait!(channel.declare_queue(REFUSED)).unwrap_err();
    for size in [SMALL, LARGE] {
        let body = body_that_owns(Owns::Channel, size, &peer, &connection).await;
        wait!(channel.publish("", "jobs", body)).unwrap_err();
        expect_release().await;
        IS_RELEASED.store(false, SeqCst);
    }
    assert_works(&connection).await;
}

async fn owns_the_connection() {
    let peer = Peer::start();
    let (connection, channel) = open(peer.options()).await;
    stall(&peer, &channel).await;
    ok!(channel.publish("", "jobs", body(HUGE, move || drop(connection))));
    drop(channel);

    peer.set(|peer| peer.is_stalled = false);
    expect_release().await;
    eventually("the connection has closed", || peer.heard().closed == 1).await;
    assert_eq!(peer.heard().publishes, 1);
}

async fn is_delivered(size: usize) {
    let (server, client) = accept_from(|options| {
        let channel = blocking::connect(options).unwrap().open_channel().unwrap();
        channel.consume("jobs").unwrap().recv().unwrap().unwrap().body().len()
    });
    admit(&server).await;
    let (channel, deliver) = accept_consumer(&server).await;
    let handle = server.clone();
    ok!(server.deliver(channel, deliver, body(size, move || _ = handle.is_open())));
    expect_release().await;
    assert_eq!(join(client).await, size);
}
