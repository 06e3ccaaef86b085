//! A task that computes between calls which are all ready at once never yields by itself.
//!
//! The work on a message does not end until the peer has heard what was sent before it. So these
//! check an order and not a speed: output that needs the task to yield never comes.

use super::serving::LAG;
use super::*;

scenarios! {
    each_ack_leaves_before_the_next_message_is_done: spawn(acks(Link::Dialled));
    each_ack_leaves_when_it_is_main_that_is_busy: acks(Link::Dialled);
    each_ack_leaves_over_tls: spawn(acks(Link::Tls));
    acks_over_a_callers_stream_are_at_most_two_late: spawn(acks(Link::OwnStream));
    each_ack_leaves_when_the_consumer_is_iterated: spawn(iterates());
    each_ack_of_a_held_batch_leaves_with_no_call_that_could_yield: spawn(acks_a_batch());
    each_publish_leaves_before_the_next_is_ready: spawn(publishes(Link::Dialled, Confirms::On, 1));
    each_publish_leaves_without_confirms: spawn(publishes(Link::Dialled, Confirms::Off, 1));
    each_publish_leaves_over_tls: spawn(publishes(Link::Tls, Confirms::On, 1));
    each_few_publishes_in_a_row_leave_whole: spawn(publishes(Link::Dialled, Confirms::On, 4));
    publishes_over_a_callers_stream_are_at_most_two_late:
        spawn(publishes(Link::OwnStream, Confirms::On, 1));
    a_queue_of_computing_tasks_does_not_make_the_peer_seem_silent: spawn(spawns_for_each());
    a_pipelines_publish_and_ack_both_leave: spawn(passes_on());
    heartbeats_flow_through_a_no_ack_backlog: spawn(takes_without_acks(Link::Dialled, 1 << 20));
    heartbeats_flow_through_a_no_ack_backlog_over_tls:
        spawn(takes_without_acks(Link::Tls, 1 << 20));
    heartbeats_flow_through_a_no_ack_backlog_over_a_callers_stream:
        spawn(takes_without_acks(Link::OwnStream, 1 << 20));
    heartbeats_flow_through_a_backlog_that_pauses_reading:
        spawn(takes_without_acks(Link::Dialled, 1024));
    heartbeats_flow_through_ready_confirmations: spawn(takes_confirmations());
    heartbeats_flow_through_waiting_events: spawn(takes_events());
    heartbeats_flow_through_flushes_of_nothing: spawn(flushes());
    heartbeats_flow_through_waits_for_no_confirms: spawn(waits_for_confirms());
}

#[derive(Clone, Copy, PartialEq)]
enum Link {
    Dialled,
    Tls,
    OwnStream,
}

#[derive(PartialEq)]
enum Confirms {
    On,
    Off,
}

struct Worker {
    connection: Connection,
    channel: Channel,
    peer: Peer,
    lag: usize,
}

impl Worker {
    async fn start(link: Link) -> Self {
        Self::with(link, |options| options).await
    }

    async fn with(link: Link, configure: impl FnOnce(Options) -> Options) -> Self {
        let peer = if link == Link::Tls { Peer::with_tls() } else { Peer::start() };
        peer.set(|peer| peer.backlog = MESSAGES);
        let options = configure(strict(peer.options()));
        let (connection, lag) = if link == Link::OwnStream {
            let socket = std::net::TcpStream::connect(peer.address).unwrap();
            socket.set_nodelay(true).unwrap();
            (ok!(connect_stream(adopt(socket), options)), LAG)
        } else {
            (ok!(connect(options)), 0)
        };
        let channel = ok!(connection.open_channel());
        ok!(channel.set_prefetch(MESSAGES as u16));
        Self { connection, channel, peer, lag }
    }

    /// Computes without yielding, until the peer has heard so many publishes and acks.
    fn work(&self, publishes: usize, acks: usize) {
        sleep(WORK);
        block_until(format_args!("the peer has {publishes} publishes and {acks} acks"), || {
            let heard = self.peer.heard();
            heard.publishes + self.lag >= publishes && heard.acks + self.lag >= acks
        });
    }

    /// Asserts that neither end has had cause to think the other gone.
    async fn finish(self) {
        assert_never_silent(&self.peer);
        assert_works(&self.connection).await;
        ok!(self.connection.close());
    }
}

async fn acks(link: Link) {
    let worker = Worker::start(link).await;
    let mut consumer = ok!(worker.channel.consume("jobs"));
    for acked in 0..MESSAGES {
        let delivery = ok!(consumer.recv()).unwrap();
        worker.work(0, acked);
        delivery.ack().unwrap();
    }
    worker.finish().await;
}

/// The runtime looks at its sockets only now and then while it has tasks to run.
async fn spawns_for_each() {
    let worker = Worker::start(Link::Dialled).await;
    worker.peer.set(|peer| peer.backlog = 80);
    ok!(worker.channel.set_prefetch(80));
    let (mut consumer, mut tasks) = (ok!(worker.channel.consume("jobs")), Vec::new());
    while tasks.len() < 80 {
        let delivery = ok!(consumer.recv()).unwrap();
        tasks.push(spawn(async move {
            sleep(Duration::from_millis(100));
            delivery.ack().unwrap();
        }));
    }
    for task in tasks {
        task.await;
    }
    worker.finish().await;
}

async fn iterates() {
    let worker = Worker::start(Link::Dialled).await;
    let mut consumer = ok!(worker.channel.consume("jobs"));
    for acked in 0..MESSAGES {
        let delivery = wait!(consumer.next()).unwrap().unwrap();
        worker.work(0, acked);
        delivery.ack().unwrap();
    }
    worker.finish().await;
}

async fn acks_a_batch() {
    let worker = Worker::start(Link::Dialled).await;
    let mut consumer = ok!(worker.channel.consume("jobs"));
    let mut batch = Vec::new();
    while batch.len() < MESSAGES {
        batch.push(ok!(consumer.recv()).unwrap());
    }
    for (acked, delivery) in batch.iter().enumerate() {
        worker.work(0, acked);
        delivery.ack().unwrap();
    }
    worker.finish().await;
}

async fn publishes(link: Link, confirms: Confirms, burst: usize) {
    let worker = Worker::start(link).await;
    let channel = match confirms {
        Confirms::On => worker.channel.clone(),
        Confirms::Off => ok!(worker.connection.open_channel_without_confirms()),
    };
    for round in 1..=MESSAGES {
        for _ in 0..burst {
            ok!(channel.publish("", "jobs", "a result"));
        }
        worker.work(round * burst, 0);
    }
    worker.finish().await;
}

async fn passes_on() {
    let worker = Worker::start(Link::Dialled).await;
    let mut consumer = ok!(worker.channel.consume("jobs"));
    for done in 0..MESSAGES {
        let delivery = ok!(consumer.recv()).unwrap();
        worker.work(done, done);
        ok!(worker.channel.publish("", "next", delivery.body()));
        delivery.ack().unwrap();
    }
    worker.finish().await;
}

async fn takes_without_acks(link: Link, receive_buffer: usize) {
    let worker = Worker::with(link, |options| options.receive_buffer(receive_buffer)).await;
    let mut consumer = ok!(worker.channel.consume(BasicConsume::new("jobs").no_ack(true)));
    for _ in 0..MESSAGES {
        ok!(consumer.recv()).unwrap();
        sleep(WORK);
    }
    worker.finish().await;
}

async fn takes_confirmations() {
    let worker = Worker::start(Link::Dialled).await;
    let mut confirmations = Vec::new();
    for _ in 0..MESSAGES {
        confirmations.push(ok!(worker.channel.publish("", "jobs", "a job")));
    }
    ok!(worker.channel.wait_for_confirms());
    for confirmation in confirmations {
        outcome(confirmation).await.unwrap();
        sleep(WORK);
    }
    worker.finish().await;
}

async fn takes_events() {
    let worker = Worker::start(Link::Dialled).await;
    let mut events = worker.connection.events();
    for _ in 0..MESSAGES {
        let returned = ok!(worker.channel.publish_mandatory("", "nowhere", "a job"));
        outcome(returned).await.unwrap_err();
    }
    for _ in 0..MESSAGES {
        wait!(events.recv()).unwrap();
        sleep(WORK);
    }
    worker.finish().await;
}

async fn flushes() {
    let worker = Worker::start(Link::Dialled).await;
    for _ in 0..MESSAGES {
        ok!(worker.connection.flush());
        sleep(WORK);
    }
    worker.finish().await;
}

async fn waits_for_confirms() {
    let worker = Worker::start(Link::Dialled).await;
    for _ in 0..MESSAGES {
        ok!(worker.channel.wait_for_confirms());
        sleep(WORK);
    }
    worker.finish().await;
}
