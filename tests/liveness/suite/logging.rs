//! A `tracing` subscriber is the application's code: it may call a handle, block or panic.

use futures_lite::future::block_on;

use super::*;

scenarios! {
    a_writer_may_publish_over_the_connection_through_an_outage: ships_lines(Wait::ForRoom);
    a_writer_may_wait_for_confirms_through_an_outage: ships_lines(Wait::ForConfirm);
    a_writer_behind_a_mutex_may_be_held_by_another_thread_in_an_outage: ships_behind_a_mutex();
    a_writer_that_blocks_does_not_stop_heartbeats: blocks();
    a_writer_that_panics_does_not_end_the_connection: always_panics();
    a_warning_goes_to_the_callers_subscriber_which_may_call_a_handle: warns_the_caller();
    a_servers_writer_may_call_a_handle: logs_on_a_server();
}

#[derive(Clone, Copy, PartialEq)]
enum Wait {
    ForRoom,
    ForConfirm,
}

/// Publishes a line, as a writer that ships its log to a broker does.
fn ship(channel: &Channel, line: &str, wait: Wait) {
    block_on(async {
        if let Ok(confirmation) = wait!(channel.publish("", "log", line))
            && wait == Wait::ForConfirm
        {
            let _ = outcome(confirmation).await;
        }
    });
}

async fn ships_lines(wait: Wait) {
    static CHANNEL: OnceLock<Channel> = OnceLock::new();
    log_to(move |line| CHANNEL.get().into_iter().for_each(|channel| ship(channel, line, wait)));
    let peer = Peer::start();
    let (connection, channel) = open(peer.options()).await;
    CHANNEL.set(channel).unwrap();

    cut_and_recover(&peer, &connection).await;
    eventually("the loss is in the log", || peer.bodies_with("connection lost") > 0).await;
    eventually("the recovery is in the log", || peer.bodies_with("recovered") > 0).await;
    assert_works(&connection).await;
}

async fn ships_behind_a_mutex() {
    const OWN_LINE: &str = "a line of the application's";
    static CHANNEL: OnceLock<Channel> = OnceLock::new();
    static IS_SHIPPING: AtomicBool = AtomicBool::new(false);
    // Shipping begins with the application's line, so that it is that thread which has the mutex.
    let writer = Mutex::new(Lines(|line: &str| {
        if line.contains(OWN_LINE) {
            IS_SHIPPING.store(true, SeqCst);
        }
        if IS_SHIPPING.load(SeqCst) {
            ship(CHANNEL.get().unwrap(), line, Wait::ForRoom);
        }
    }));
    tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_writer(writer).init();
    let peer = Peer::start();
    let (connection, channel) = open(peer.options()).await;
    CHANNEL.set(channel).unwrap();

    peer.set(|peer| peer.is_down = true);
    peer.cut();
    eventually("the loss is noticed", || !connection.is_open()).await;
    let logger = std::thread::spawn(|| tracing::info!("{OWN_LINE}"));
    eventually("the application has the writer", || IS_SHIPPING.load(SeqCst)).await;
    // An attempt or two fail meanwhile, and each is logged.
    pause(Duration::from_millis(400)).await;
    peer.set(|peer| peer.is_down = false);

    eventually("the application's line is shipped", || peer.bodies_with(OWN_LINE) == 1).await;
    eventually("the recovery is in the log", || peer.bodies_with("recovered") > 0).await;
    join(logger).await;
    assert_works(&connection).await;
}

async fn blocks() {
    static HAS_BLOCKED: AtomicBool = AtomicBool::new(false);
    log_to(|line| {
        if line.contains("not this queue") && !HAS_BLOCKED.load(SeqCst) {
            sleep(3 * HEARTBEAT);
            HAS_BLOCKED.store(true, SeqCst);
        }
    });
    let peer = Peer::start();
    let (connection, channel) = open(strict(peer.options())).await;
    wait!(channel.declare_queue(REFUSED)).unwrap_err();
    eventually("the refusal is logged", || HAS_BLOCKED.load(SeqCst)).await;
    assert_never_silent(&peer);
    assert_works(&connection).await;
}

async fn always_panics() {
    let hook = Hook::default();
    let in_writer = hook.clone();
    log_to(move |_| in_writer.run());
    let peer = Peer::start();
    let (connection, _channel) = open(peer.options()).await;
    hook.arm(planned_panic);

    cut_and_recover(&peer, &connection).await;
    eventually("the writer has panicked", || hook.has_run()).await;
    assert_works(&connection).await;
}

async fn warns_the_caller() {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    let peer = Peer::start();
    peer.set(|peer| peer.backlog = 3);
    let (connection, channel) = open(peer.options()).await;
    let consumer = ok!(channel.consume(BasicConsume::new("jobs").no_ack(true)));
    // This reply comes behind the deliveries.
    ok!(channel.declare_queue("jobs"));

    let in_writer = connection.clone();
    let scoped = subscriber(move |line| {
        if line.contains("WARN") && in_writer.is_open() {
            HAS_WARNED.store(true, SeqCst);
        }
    });
    tracing::dispatcher::with_default(&scoped, || drop(consumer));
    eventually("the lost deliveries are logged", || HAS_WARNED.load(SeqCst)).await;
    assert_works(&connection).await;
}

async fn logs_on_a_server() {
    let hook = Hook::default();
    let in_writer = hook.clone();
    log_to(move |_| in_writer.run());
    // The client is a bare socket, so every line is the server's.
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let server = accept(adopt(listener.accept().unwrap().0), &ServerOptions::new()).unwrap();
    let handle = server.clone();
    hook.arm(move || handle.is_open());

    drop(client);
    wait!(server.recv()).unwrap_err();
    eventually("the end is logged", || hook.has_run()).await;
    assert!(!server.is_open());
}
