//! A process that leaves without a close: quietly, at once where nothing is at risk, and within
//! one close timeout for all its connections where something is.

use self::Leave::{Exit, Return, ReturnHoldingHandles};
use super::*;

scenarios! {
    an_exit_right_after_a_confirm_is_quick: confirms_one(), expect_one_message;
    an_exit_logs_nothing: logs(Exit), expect_silence;
    a_return_with_a_logger_does_not_panic: logs(Return), expect_no_panic;
    a_return_with_a_logger_and_held_handles_does_not_panic:
        logs(ReturnHoldingHandles), expect_no_panic;
    an_exit_tells_of_a_message_that_reached_no_queue: misroutes_one(), expect_a_warning;
    a_log_writer_may_exit_the_process: exits_in_a_writer(), expect_one_message;

    stalled_connections_share_one_timeout_at_an_exit: publishes_on(5, Exit), stall_all;
    stalled_connections_share_one_timeout_at_a_return: publishes_on(5, Return), stall_all;
    stalled_connections_share_one_timeout_when_handles_are_held:
        publishes_on(5, ReturnHoldingHandles), stall_all;
    a_healthy_connection_among_stalled_ones_loses_nothing_at_an_exit:
        publishes_on(5, Exit), stall_all_but_one;
    a_healthy_connection_among_stalled_ones_loses_nothing_at_a_return:
        publishes_on(5, Return), stall_all_but_one;

    idle_connections_do_not_delay_an_exit: opens_many(Last::Nothing, Exit), delay::<0>;
    idle_connections_do_not_delay_a_return: opens_many(Last::Nothing, Return), delay::<0>;
    idle_connections_do_not_delay_a_return_when_handles_are_held:
        opens_many(Last::Nothing, ReturnHoldingHandles), delay::<0>;
    many_connections_are_flushed_together_at_an_exit:
        opens_many(Last::Publish, Exit), delay::<MANY>;
    many_connections_are_flushed_together_at_a_return:
        opens_many(Last::Publish, Return), delay::<MANY>;
    an_idle_connection_to_a_stalled_peer_does_not_delay_an_exit: idles(Exit), stall_the_idle;
    an_idle_connection_to_a_stalled_peer_does_not_delay_a_return: idles(Return), stall_the_idle;
    an_outage_does_not_delay_an_exit: leaves_in_an_outage(Exit), go_down;
    an_outage_does_not_delay_a_return: leaves_in_an_outage(Return), go_down;

    an_ack_right_before_an_exit_holds: acks(Exit), expect_one_ack;
    an_ack_right_before_a_return_holds: acks(Return), expect_one_ack;
    an_ack_right_before_a_return_holds_when_handles_are_held:
        acks(ReturnHoldingHandles), expect_one_ack;
    a_publish_over_tls_right_before_an_exit_arrives: publishes_one(), expect_one_message_over_tls;
    a_task_that_goes_on_publishing_does_not_hold_up_an_exit:
        exits_beside_a_publisher(), expect_the_last_message;
}

const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// A close timeout that no test would outlast, were it waited for.
const ENDLESS: Duration = Duration::from_secs(100);
const MANY: usize = 100;
const LATENCY: Duration = Duration::from_millis(50);
/// Half of what a round trip for each of many connections would take.
const AT_ONCE: Duration = Duration::from_millis(2500);

#[derive(Clone, Copy, PartialEq)]
enum Leave {
    /// By `process::exit`, with the runtime and the handles alive.
    Exit,
    /// The handles are dropped, then the runtime, and `main` returns.
    Return,
    /// The same, but the handles are never dropped, as when a static has them.
    ReturnHoldingHandles,
}

impl Leave {
    fn with<T>(self, handles: T) {
        match self {
            Exit => std::process::exit(0),
            Return => drop(handles),
            ReturnHoldingHandles => std::mem::forget(handles),
        }
    }
}

async fn channel_to(peer: usize, close_timeout: Duration) -> Channel {
    open(Options::new(&url(peer)).unwrap().close_timeout(close_timeout)).await.1
}

/// Runs the process, and calls `change` while it waits at its checkpoint.
fn run(launcher: Launcher, peers: &[&Peer], change: impl FnOnce()) -> Finished {
    let mut process = launcher.start(&Vec::from_iter(peers.iter().map(|peer| peer.url())));
    process.await_checkpoint();
    change();
    process.resume();
    let finished = process.finish();
    assert!(!finished.output.contains("panic"), "{}", finished.output);
    finished
}

#[track_caller]
fn assert_within(limit: Duration, finished: &Finished) {
    assert!(finished.took < limit, "leaving took {:?}, which is over {limit:?}", finished.took);
}

fn expect_publishes(peer: &Peer, count: usize) {
    block_until(format_args!("{count} messages have arrived"), || peer.heard().publishes == count);
}

async fn confirms_one() {
    let channel = channel_to(0, ENDLESS).await;
    checkpoint().await;
    outcome(ok!(channel.publish("", "jobs", "the only one"))).await.unwrap();
    Exit.with(channel);
}

async fn publishes_one() {
    let channel = channel_to(0, ENDLESS).await;
    checkpoint().await;
    ok!(channel.publish("", "jobs", vec![0; HUGE]));
    Exit.with(channel);
}

async fn misroutes_one() {
    let channel = channel_to(0, ENDLESS).await;
    checkpoint().await;
    ok!(channel.publish("", "nowhere", "lost"));
    Exit.with(channel);
}

fn expect_a_warning(launcher: Launcher) {
    let peer = Peer::start();
    let output = run(launcher, &[&peer], || peer.set(|peer| peer.latency = LATENCY * 10)).output;
    assert!(output.contains("it reached no queue"), "{output}");
}

fn expect_one_message(launcher: Launcher) {
    let peer = Peer::start();
    assert_within(AT_ONCE, &run(launcher, &[&peer], || {}));
    expect_publishes(&peer, 1);
}

fn expect_one_message_over_tls(launcher: Launcher) {
    let peer = Peer::with_tls();
    run(launcher, &[&peer], || {});
    expect_publishes(&peer, 1);
}

async fn logs(leave: Leave) {
    static HAS_LOGGED_THE_OPENING: AtomicBool = AtomicBool::new(false);
    log_to(|line| {
        eprint!("{line}");
        HAS_LOGGED_THE_OPENING.fetch_or(line.contains("opened"), SeqCst);
    });
    // The subscriber now has a buffer in this thread's storage, which the exit destroys early.
    tracing::info!("starting");
    let channel = channel_to(0, ENDLESS).await;
    eventually("the opening is logged", || HAS_LOGGED_THE_OPENING.load(SeqCst)).await;
    checkpoint().await;
    ok!(channel.publish("", "jobs", vec![0; HUGE]));
    leave.with(channel);
}

fn expect_silence(launcher: Launcher) {
    let peer = Peer::start();
    assert_eq!(run(launcher, &[&peer], || {}).output_after_checkpoint(), "");
    expect_publishes(&peer, 1);
}

fn expect_no_panic(launcher: Launcher) {
    let peer = Peer::start();
    run(launcher, &[&peer], || {});
    expect_publishes(&peer, 1);
}

/// The writer takes a closed channel for fatal, while another channel has a message on its way.
async fn exits_in_a_writer() {
    log_to(|line| {
        if line.contains("not this queue") {
            std::process::exit(0);
        }
    });
    let (connection, channel) = open(Options::new(&url(0)).unwrap().close_timeout(ENDLESS)).await;
    let doomed = ok!(connection.open_channel());
    checkpoint().await;
    ok!(channel.publish("", "jobs", "the only one"));
    let _ = wait!(doomed.declare_queue(REFUSED));
    pause(PATIENCE).await;
    panic!("the process is still there");
}

/// Leaves each connection with more than its socket holds.
async fn publishes_on(connections: usize, leave: Leave) {
    let mut channels = Vec::new();
    for peer in 0..connections {
        channels.push(channel_to(peer, CLOSE_TIMEOUT).await);
    }
    checkpoint().await;
    for channel in &channels {
        ok!(channel.publish("", "jobs", "a small one"));
        ok!(channel.publish("", "jobs", vec![0; HUGE]));
    }
    leave.with(channels);
}

fn stall_all(launcher: Launcher) {
    let peer = Peer::start();
    let finished = run(launcher, &[&peer; 5], || peer.set(|peer| peer.is_stalled = true));
    assert!(finished.took >= CLOSE_TIMEOUT, "the messages had only {:?}", finished.took);
    let told = finished.output.matches("amqp-sansio: connection ended").count();
    assert_eq!(told, 5, "{}", finished.output);
    // One after another they would take five. The one is stretched to over two if the stalled
    // peer's kernel takes a few more bytes after the close has begun, as a slow link would.
    assert_within(CLOSE_TIMEOUT * 4, &finished);
}

/// The healthy one is in the middle, so that it is neither first nor last in any order.
fn stall_all_but_one(launcher: Launcher) {
    let (stalled, healthy) = (Peer::start(), Peer::start());
    let peers = [&stalled, &stalled, &healthy, &stalled, &stalled];
    run(launcher, &peers, || stalled.set(|peer| peer.is_stalled = true));
    expect_publishes(&healthy, 2);
}

#[derive(PartialEq)]
enum Last {
    Nothing,
    Publish,
}

async fn opens_many(last: Last, leave: Leave) {
    let mut channels = Vec::new();
    for _ in 0..MANY {
        channels.push(channel_to(0, ENDLESS).await);
    }
    checkpoint().await;
    if last == Last::Publish {
        for channel in &channels {
            ok!(channel.publish("", "jobs", "unconfirmed"));
        }
    }
    leave.with(channels);
}

fn delay<const MESSAGES: usize>(launcher: Launcher) {
    let peer = Peer::start();
    assert_within(AT_ONCE, &run(launcher, &[&peer], || peer.set(|peer| peer.latency = LATENCY)));
    expect_publishes(&peer, MESSAGES);
}

/// All that it has sent is confirmed.
async fn idles(leave: Leave) {
    let channel = channel_to(0, ENDLESS).await;
    outcome(ok!(channel.publish("", "jobs", "confirmed"))).await.unwrap();
    checkpoint().await;
    leave.with(channel);
}

fn stall_the_idle(launcher: Launcher) {
    let peer = Peer::start();
    assert_within(AT_ONCE, &run(launcher, &[&peer], || peer.set(|peer| peer.is_stalled = true)));
}

async fn leaves_in_an_outage(leave: Leave) {
    let (connection, channel) = open(Options::new(&url(0)).unwrap().close_timeout(ENDLESS)).await;
    checkpoint().await;
    eventually("the loss is noticed", || !connection.is_open()).await;
    leave.with((connection, channel));
}

fn go_down(launcher: Launcher) {
    let peer = Peer::start();
    let finished = run(launcher, &[&peer], || {
        peer.set(|peer| peer.is_down = true);
        peer.cut();
    });
    assert_within(AT_ONCE, &finished);
}

async fn acks(leave: Leave) {
    let channel = channel_to(0, ENDLESS).await;
    let mut consumer = ok!(channel.consume("jobs"));
    let delivery = ok!(consumer.recv()).unwrap();
    checkpoint().await;
    delivery.ack().unwrap();
    leave.with((consumer, delivery));
}

fn expect_one_ack(launcher: Launcher) {
    let peer = Peer::start();
    peer.set(|peer| peer.backlog = 1);
    assert_within(AT_ONCE, &run(launcher, &[&peer], || peer.set(|peer| peer.latency = LATENCY)));
    block_until("the ack has arrived", || peer.heard().acks == 1);
}

async fn exits_beside_a_publisher() {
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    let channel = channel_to(0, ENDLESS).await;
    checkpoint().await;
    let handle = channel.clone();
    let _publisher = spawn(async move {
        while wait!(handle.publish("", "jobs", "one more")).is_ok() {
            HAS_BEGUN.store(true, SeqCst);
            pause(Duration::from_millis(1)).await;
        }
    });
    eventually("the task publishes", || HAS_BEGUN.load(SeqCst)).await;
    ok!(channel.publish("", "jobs", "the last of main's"));
    Exit.with(channel);
}

fn expect_the_last_message(launcher: Launcher) {
    let peer = Peer::start();
    assert_within(AT_ONCE, &run(launcher, &[&peer], || peer.set(|peer| peer.latency = LATENCY)));
    block_until("the message has arrived", || peer.bodies_with("the last of main's") == 1);
}
