//! Kills and restarts the nodes of a RabbitMQ cluster under a publisher and careless consumers, all
//! with default settings.
//!
//! `scripts/cluster-chaos` starts the cluster and runs this.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{JoinHandle, sleep, spawn};
use std::time::{Duration, Instant};

use amqp_sansio_adapters::blocking::{Channel, connect};
use amqp_sansio_adapters::method::QueueDeclare;
use amqp_sansio_adapters::{self as handles, ConnectionEvent, Delivery, Error, Options, Settled};
use futures_lite::future::poll_once;

const QUEUE: &str = "chaos";
/// Whatever takes longer has hung.
const PATIENCE: Duration = Duration::from_secs(90);
const BATCH: usize = 20;
const PAUSE: Duration = Duration::from_millis(10);
/// Lets a restarted node catch up, or the next kill would measure that too.
const CALM: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Tally {
    /// Each message's body is its number, counted from 0.
    published: usize,
    confirmed: Vec<usize>,
    unknown: usize,
    nacked: usize,
    /// How often each message has been handled.
    received: BTreeMap<usize, usize>,
    stale_acks: usize,
    /// How often the consumers have been careless, in each way.
    lapses: BTreeMap<&'static str, usize>,
    /// The nodes that the publisher and the consumer are on.
    ports: [u16; 2],
    /// From each `Lost` to its `Recovered`.
    reconnects: Vec<Duration>,
    is_over: bool,
}

impl Tally {
    fn lost(&self) -> usize {
        self.confirmed.iter().filter(|number| !self.received.contains_key(number)).count()
    }

    /// Whether this message or a later one has been confirmed, and one has been consumed.
    fn has_flowed_since(&self, number: usize) -> bool {
        self.confirmed.last() >= Some(&number) && self.received.range(number..).next().is_some()
    }
}

#[derive(Clone, Default)]
struct Run(Arc<Mutex<Tally>>);

impl Run {
    /// A thread that panics while it holds this fails all the others.
    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.0.lock().expect("a client has failed")
    }

    fn happens(&self, is_done: impl Fn(&Tally) -> bool) -> bool {
        let deadline = Instant::now() + PATIENCE;
        while !is_done(&self.tally()) && Instant::now() < deadline {
            sleep(PAUSE / 2);
        }
        is_done(&self.tally())
    }

    /// Connects a client, which begins on the node of its own number.
    fn connect(&self, client: usize, ports: &[u16]) -> Channel {
        let connection = connect(options(client, ports)).unwrap();
        self.tally().ports[client] = ports[client];
        let (run, events, mut lost) = (self.clone(), connection.events(), Instant::now());
        spawn(move || {
            for event in events {
                let mut tally = run.tally();
                match event {
                    ConnectionEvent::Lost(_) => lost = Instant::now(),
                    ConnectionEvent::Reconnecting { endpoint, .. } => {
                        tally.ports[client] = endpoint.rsplit(':').next().unwrap().parse().unwrap();
                    }
                    ConnectionEvent::AttemptFailed { .. } => {}
                    ConnectionEvent::Recovered => tally.reconnects.push(lost.elapsed()),
                    other => panic!("client {client}: {other:?}"),
                }
            }
        });
        let channel = connection.open_channel().unwrap();
        channel.declare_queue(QueueDeclare::new(QUEUE).quorum()).unwrap();
        channel
    }

    fn publish(&self, channel: &Channel) {
        while !self.tally().is_over {
            let first = self.tally().published;
            self.tally().published += BATCH;
            let batch = Vec::from_iter((first..first + BATCH).map(|number| {
                (number, channel.publish_mandatory("", QUEUE, number.to_string()).unwrap())
            }));
            for (number, confirmation) in batch {
                let outcome = confirmation.wait();
                let mut tally = self.tally();
                match outcome {
                    Ok(()) => tally.confirmed.push(number),
                    Err(Error::Nacked) => tally.nacked += 1,
                    Err(Error::Unconfirmed(cause)) if !matches!(*cause, Error::Timeout(_)) => {
                        tally.unknown += 1;
                    }
                    Err(error) => panic!("message {number}: {error}"),
                }
            }
            sleep(PAUSE);
        }
    }

    fn handle(&self, delivery: &Delivery) {
        let mut tally = self.tally();
        let number = delivery.body_str().unwrap().parse().unwrap();
        *tally.received.entry(number).or_default() += 1;
        tally.stale_acks += usize::from(delivery.ack().unwrap() == Settled::Stale);
    }

    fn lapse(&self, kind: &'static str) {
        *self.tally().lapses.entry(kind).or_default() += 1;
    }

    /// One short-lived consumer after another. A handler may return early, or compute for long.
    fn consume(&self, first: &Channel) {
        let lives = [1, 7, 17, 130, 1, 1, 2, 3000, 40].into_iter().cycle();
        let mut turn = 0_usize;
        for life in lives.take_while(|_| !self.tally().is_over) {
            let started = first.connection().open_channel().and_then(|it| it.consume(QUEUE));
            let mut consumer = match started {
                Ok(consumer) => consumer,
                Err(error) if error.is_retryable() => continue,
                Err(error) => panic!("no consumer: {error}"),
            };
            for _ in 0..life {
                let delivery = match consumer.recv_timeout(CALM) {
                    Ok(delivery) => delivery.unwrap(),
                    Err(error) if error.is_timeout() => break,
                    Err(error) => panic!("no delivery: {error}"),
                };
                turn += 1;
                if turn.is_multiple_of(97) {
                    self.lapse("early returns");
                    continue;
                } else if turn.is_multiple_of(5003) {
                    self.lapse("long handlers");
                    sleep(CALM / 2);
                }
                self.handle(&delivery);
            }
            self.lapse("consumers that left");
        }
    }

    /// An async program that gives up on each call as soon as it would wait.
    fn drop_futures(&self, ports: &[u16]) {
        smol::block_on(async {
            let connection = handles::smol::connect(options(0, ports)).await.unwrap();
            let channel = connection.open_channel().await.unwrap();
            while !self.tally().is_over {
                poll_once(channel.consume(QUEUE)).await;
                if let Some(Ok(Some(delivery))) = poll_once(channel.get(QUEUE)).await {
                    self.handle(&delivery);
                }
                self.lapse("dropped futures");
                smol::Timer::after(CALM / 4).await;
            }
            connection.close().await.unwrap();
        });
    }

    fn join(&self, thread: JoinHandle<()>) {
        assert!(self.happens(|_| thread.is_finished()), "a client hangs");
        thread.join().unwrap();
    }
}

fn options(first: usize, ports: &[u16]) -> Options {
    let in_turn = ports.iter().cycle().skip(first).take(ports.len());
    Options::any_of(in_turn.map(|port| format!("amqp://127.0.0.1:{port}"))).unwrap()
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} must be set; see scripts/cluster-chaos"))
}

fn ports() -> Vec<u16> {
    variable("CLUSTER_PORTS").split(' ').map(|port| port.parse().unwrap()).collect()
}

fn node(verb: &str, port: u16) {
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/rabbitmq"));
    let status = script.args([verb, &port.to_string()]).stdout(Stdio::null()).status().unwrap();
    assert!(status.success(), "cannot {verb} the node on port {port}");
}

fn summary(mut times: Vec<Duration>) -> String {
    times.sort();
    let (median, worst) = (times[times.len() / 2], times[times.len() - 1]);
    format!("median {median:.2?}, worst {worst:.2?}, of {}", times.len())
}

#[test]
#[ignore = "needs a RabbitMQ cluster"]
fn no_confirmed_message_is_lost_while_nodes_are_killed() {
    let ports = ports();
    let kills: usize = variable("CLUSTER_KILLS").parse().unwrap();

    let run = Run::default();
    let channels = [0, 1].map(|client| run.connect(client, &ports));
    let publisher = spawn({
        let (run, channel) = (run.clone(), channels[0].clone());
        move || run.publish(&channel)
    });
    let consumer = spawn({
        let (run, channel) = (run.clone(), channels[1].clone());
        move || run.consume(&channel)
    });
    let dropper = spawn({
        let (run, ports) = (run.clone(), ports.clone());
        move || run.drop_futures(&ports)
    });

    let mut outages = Vec::new();
    for kill in 1..=kills {
        sleep(CALM);
        let in_use = run.tally().ports;
        // A node that has no client may still lead the queue.
        let victim = match kill % 5 {
            0 => *ports.iter().find(|port| !in_use.contains(port)).unwrap(),
            _ => in_use[kill % 2],
        };
        let killed = Instant::now();
        node("kill", victim);
        let next = run.tally().published;
        assert!(run.happens(|tally| tally.has_flowed_since(next)), "nothing flows after a kill");
        outages.push(killed.elapsed());
        println!("kill {kill}: {victim}, clients on {in_use:?}, {:.2?}", killed.elapsed());
        node("resume", victim);
    }

    run.tally().is_over = true;
    [publisher, consumer, dropper].into_iter().for_each(|thread| run.join(thread));
    channels.iter().for_each(|channel| channel.connection().close().unwrap());
    let handled = run.tally().received.len();
    let mut rest =
        connect(options(0, &ports)).unwrap().open_channel().unwrap().consume(QUEUE).unwrap();
    while let Ok(Some(delivery)) = rest.recv_timeout(5 * CALM) {
        run.handle(&delivery);
    }

    let tally = run.tally();
    println!("published: {}", tally.published);
    println!("confirmed: {}", tally.confirmed.len());
    println!("unknown: {}", tally.unknown);
    println!("nacked: {}", tally.nacked);
    println!("handled: {handled}");
    println!("still queued: {}", tally.received.len() - handled);
    println!("lapses: {:?}", tally.lapses);
    println!("lost: {}", tally.lost());
    println!("duplicates: {}", tally.received.values().map(|count| count - 1).sum::<usize>());
    println!("stale acks: {}", tally.stale_acks);
    println!("from Lost to Recovered: {}", summary(tally.reconnects.clone()));
    println!("from a kill until new messages are confirmed and consumed: {}", summary(outages));
    assert_eq!(tally.lost(), 0, "confirmed messages are lost");
}

#[test]
#[ignore = "needs a RabbitMQ cluster"]
fn consumers_that_fail_over_wait_for_their_classic_queue_to_come_back() {
    let ports = ports();
    let [owner, guest] =
        [(); 2].map(|()| connect(options(0, &ports)).unwrap().open_channel().unwrap());
    owner.declare_queue("declared").unwrap();
    connect(options(0, &ports))
        .unwrap()
        .open_channel()
        .unwrap()
        .declare_queue("only consumed")
        .unwrap();
    let consumers = [(&owner, "declared"), (&guest, "only consumed")].map(|(channel, queue)| {
        (channel.connection().events(), channel.consume(queue).unwrap(), queue)
    });
    node("kill", ports[0]);
    // RabbitMQ itself waits a minute for each such queue, and only then refuses.
    let consumers = consumers.map(|(mut events, consumer, queue)| {
        while !matches!(events.recv_timeout(PATIENCE).unwrap(), Some(ConnectionEvent::Recovered)) {}
        (consumer, queue)
    });
    node("resume", ports[0]);
    for (mut consumer, queue) in consumers {
        owner.publish("", queue, "back").unwrap().wait().unwrap();
        assert_eq!(consumer.recv_timeout(PATIENCE).unwrap().unwrap().body(), b"back");
    }
}
