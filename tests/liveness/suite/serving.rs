//! A server that reads no events still answers closes, and one that is always busy still writes.

use super::*;

scenarios! {
    a_server_that_only_waits_for_the_end_answers_a_close: only_waits(Closes::Connection);
    a_server_that_only_waits_for_the_end_answers_channel_closes: only_waits(Closes::ChannelsFirst);
    a_close_behind_unread_publishes_is_answered_and_they_stay_readable:
        only_waits(Closes::AfterPublishes);
    a_busy_server_delivers_at_most_two_messages_late: spawn(delivers());
    a_busy_server_confirms_at_most_two_messages_late: spawn(confirms());
}

/// Far below the client's close timeout.
const ANSWER_TIME: Duration = Duration::from_secs(3);
/// How many messages the output to a stream of the caller's own may lag.
pub const LAG: usize = 2;

#[derive(Clone, Copy, PartialEq)]
enum Closes {
    Connection,
    ChannelsFirst,
    AfterPublishes,
}

async fn only_waits(closes: Closes) {
    let publishes = if closes == Closes::AfterPublishes { 3 } else { 0 };
    let (server, client) = accept_from(move |options| {
        let options = options.call_timeout(PATIENCE).close_timeout(PATIENCE);
        let connection = blocking::connect(options).unwrap();
        let channels = [(); 2].map(|()| connection.open_channel_without_confirms().unwrap());
        for _ in 0..publishes {
            channels[0].publish("", "jobs", "unread").unwrap();
        }
        let timed = |what, close: &dyn Fn() -> amqp_sansio_adapters::Result<()>| {
            let began = Instant::now();
            close().unwrap_or_else(|error| panic!("the {what}'s close failed: {error}"));
            assert!(began.elapsed() < ANSWER_TIME, "the {what}'s close took {:?}", began.elapsed());
        };
        if closes == Closes::ChannelsFirst {
            channels.iter().for_each(|channel| timed("channel", &|| channel.close()));
        }
        timed("connection", &|| connection.close());
    });
    admit(&server).await;
    let reason = wait!(server.closed());
    join(client).await;
    assert_eq!(reason.code(), Some(ReplyCode::SUCCESS), "{reason}");

    let mut unread = 0;
    while let Some(event) = ok!(server.recv()) {
        unread += usize::from(matches!(event, Event::Publish(_)));
    }
    assert_eq!(unread, publishes);
}

/// How many deliveries or confirms the client has had.
static RECEIVED: AtomicUsize = AtomicUsize::new(0);

/// Computes without yielding, until the client has all but the last few of what was sent.
fn work(sent: usize) {
    sleep(WORK);
    block_until(format_args!("the client has had {sent} less {LAG}"), || {
        RECEIVED.load(SeqCst) + LAG >= sent
    });
}

/// Reads on until the client has closed.
async fn finish(server: ServerConnection, client: JoinHandle<()>) {
    while let Some(event) = ok!(server.recv()) {
        if let Event::Request { id, .. } = event {
            ok!(server.accept(id));
        }
    }
    join(client).await;
}

async fn delivers() {
    let (server, client) = accept_from(|options| {
        let connection = blocking::connect(strict(options)).unwrap();
        let channel = connection.open_channel().unwrap();
        let mut consumer = channel.consume(BasicConsume::new("jobs").no_ack(true)).unwrap();
        for _ in 0..MESSAGES {
            consumer.recv().unwrap().unwrap();
            RECEIVED.fetch_add(1, SeqCst);
        }
        connection.close().unwrap();
    });
    admit(&server).await;
    let (channel, deliver) = accept_consumer(&server).await;
    for sent in 1..=MESSAGES {
        ok!(server.deliver(channel, deliver.clone(), "a job"));
        work(sent);
    }
    finish(server, client).await;
}

async fn confirms() {
    let (server, client) = accept_from(|options| {
        let connection = blocking::connect(strict(options)).unwrap();
        let channel = connection.open_channel().unwrap();
        let publish = |_| channel.publish("", "jobs", "a job").unwrap();
        for confirmation in Vec::from_iter((0..MESSAGES).map(publish)) {
            confirmation.wait().unwrap();
            RECEIVED.fetch_add(1, SeqCst);
        }
        connection.close().unwrap();
    });
    admit(&server).await;
    let (select, _) = next_request(&server).await;
    ok!(server.accept(select));
    // The publishes gather, so that no `recv` has to wait.
    pause(4 * WORK).await;
    let mut sent = 0;
    while sent < MESSAGES {
        if let Event::Publish(publish) = ok!(server.recv()).unwrap() {
            work(sent);
            server.confirm(publish.id.unwrap()).unwrap();
            sent += 1;
        }
    }
    finish(server, client).await;
}
