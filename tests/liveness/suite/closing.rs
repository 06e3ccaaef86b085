//! A close waits for as long as the peer is reading, and no longer.

use super::*;

scenarios! {
    a_close_waits_while_one_large_message_is_read: closes(1, Confirms::On), read_slowly::<1>;
    a_close_waits_while_many_messages_are_read: closes(MANY, Confirms::On), read_slowly::<MANY>;
    a_close_without_confirms_waits_while_one_large_message_is_read:
        closes(1, Confirms::Off), read_slowly::<1>;
    a_close_without_confirms_waits_while_many_messages_are_read:
        closes(MANY, Confirms::Off), read_slowly::<MANY>;
    a_close_waits_while_the_kernel_sends_what_it_took_at_once: closes_a_trickle(), read_a_trickle;
    an_exit_waits_while_the_kernel_sends_what_it_took_at_once: exits_on_a_trickle(), read_a_trickle;
    a_close_times_out_when_the_peer_stops_reading: times_out(Confirms::On);
    a_close_without_confirms_times_out_when_the_peer_stops_reading: times_out(Confirms::Off);
}

const QUEUED: usize = 2_000_000;
const MANY: usize = 200;
/// At this rate the queue takes ten seconds, which is over three close timeouts.
const READ_RATE: u32 = 200_000;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

enum Confirms {
    On,
    Off,
}

/// Gives a channel that has accepted all the messages.
async fn queue_up(options: Options, messages: usize, confirms: Confirms) -> (Connection, Channel) {
    let connection = ok!(connect(options.close_timeout(CLOSE_TIMEOUT).send_buffer(2 * QUEUED)));
    let channel = match confirms {
        Confirms::On => ok!(connection.open_channel()),
        Confirms::Off => ok!(connection.open_channel_without_confirms()),
    };
    for _ in 0..messages {
        ok!(channel.publish("", "jobs", vec![0; QUEUED / messages]));
    }
    (connection, channel)
}

async fn closes(messages: usize, confirms: Confirms) {
    let (connection, _channel) = queue_up(Options::new(&url(0)).unwrap(), messages, confirms).await;
    let began = Instant::now();
    if let Err(error) = wait!(connection.close()) {
        panic!("the close failed after {:?}: {error}", began.elapsed());
    }
    assert!(began.elapsed() > 2 * CLOSE_TIMEOUT, "the peer was too quick to show anything");
}

fn read_slowly<const MESSAGES: usize>(launcher: Launcher) {
    let peer = Peer::slow(READ_RATE);
    launcher.start(&[peer.url()]).finish_within(Duration::from_secs(60));
    assert_eq!(peer.heard().publishes, MESSAGES);
}

/// A socket takes so much in one write.
const TRICKLE: usize = 240_000;

async fn publish_a_trickle() -> (Connection, Channel) {
    let (connection, channel) =
        open(Options::new(&url(0)).unwrap().close_timeout(CLOSE_TIMEOUT)).await;
    ok!(channel.publish("", "jobs", vec![0; TRICKLE]));
    (connection, channel)
}

async fn closes_a_trickle() {
    ok!(publish_a_trickle().await.0.close());
}

async fn exits_on_a_trickle() {
    let _handles = publish_a_trickle().await;
    std::process::exit(0);
}

/// It takes over three close timeouts.
fn read_a_trickle(launcher: Launcher) {
    let peer = Peer::slow(TRICKLE as u32 / 10);
    let finished = launcher.start(&[peer.url()]).finish_within(Duration::from_secs(60));
    assert_eq!((peer.heard().publishes, finished.output.trim()), (1, ""));
}

/// Heartbeats go on in both directions, and are no progress.
async fn times_out(confirms: Confirms) {
    let peer = Arc::new(Peer::slow(READ_RATE));
    let (connection, _channel) = queue_up(peer.options().heartbeat(HEARTBEAT), 1, confirms).await;
    let stalling = peer.clone();
    let stall = std::thread::spawn(move || {
        block_until("the peer has read some", || stalling.heard().bytes > QUEUED / 20);
        stalling.set(|peer| peer.is_stalled = true);
        Instant::now()
    });
    let began = Instant::now();
    let error = wait!(connection.close()).unwrap_err();
    let since_stall = join(stall).await.elapsed();
    assert!(began.elapsed() >= CLOSE_TIMEOUT, "it gave up after {:?}: {error}", began.elapsed());
    // Progress may be looked at only when the timeout is up, and then it starts once more.
    assert!(since_stall < 3 * CLOSE_TIMEOUT, "it waited for {since_stall:?}: {error}");
}
