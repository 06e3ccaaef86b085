//! Many tasks and threads use one connection at random, while it is closed or cut under them.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use amqp_sansio_adapters::method::QueueDeclare;
use amqp_sansio_adapters::{Credentials, Error, Policy, ReplyCode};
use futures_lite::FutureExt;
use futures_lite::future::yield_now;

use super::super::choppy::Choppy;
use super::*;
use crate::support::*;

const WORKERS: u64 = 8;
const STEPS: u64 = 40;
/// A deadline or a heartbeat would wake a waiter that was forgotten, and so hide the fault.
const NEVER: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Upset {
    Nothing,
    ClientCloses,
    BrokerCloses,
    Cut,
}

struct Round {
    seed: u64,
    upset: Upset,
    broker: Broker,
    confirmed: Mutex<Vec<Label>>,
}

struct Worker {
    round: Arc<Round>,
    index: u64,
    dice: Dice,
    connection: Connection,
    shared: Channel,
}

/// Drops `work` if it is not done after so many turns. A blocking call is done in one.
async fn impatiently(turns: usize, work: impl Future<Output = Result<()>>) -> Result<()> {
    let give_up = async {
        for _ in 0..turns {
            yield_now().await;
        }
        Ok(())
    };
    work.or(give_up).await
}

impl Worker {
    async fn work(mut self) {
        let upset_at = self.dice.below(STEPS as usize / 2) as u64;
        for number in 0..STEPS {
            if self.index == 0 && number == upset_at {
                self.upset().await;
            }
            let result = match self.dice.below(3) {
                0 => impatiently(self.dice.below(30), self.step(number)).await,
                _ => self.step(number).await,
            };
            result.unwrap_or_else(|error| self.judge(&error));
        }
    }

    async fn upset(&self) {
        match self.round.upset {
            Upset::Nothing => {}
            Upset::ClientCloses => wait!(self.connection.close()).unwrap(),
            Upset::BrokerCloses => self.round.broker.close_connections(ReplyCode(320), "upset"),
            Upset::Cut => self.round.broker.cut_connections(),
        }
    }

    /// Interleaved or misplaced frames would show as a violation, or as a close with another code.
    fn judge(&self, error: &Error) {
        let Round { seed, upset, .. } = *self.round;
        let is_excused = match error {
            Error::Unconfirmed(cause) | Error::PublishesFailed { first: cause, .. } => {
                return self.judge(cause);
            }
            Error::ConnectionClosed(reason) => matches!(reason.code.0, 200 | 320),
            Error::Protocol(cause) => matches!(cause, amqp_sansio::Error::Disconnected { .. }),
            _ => false,
        };
        assert!(is_excused && upset != Upset::Nothing, "seed {seed}, {upset:?}: {error}");
    }

    async fn step(&mut self, number: u64) -> Result<()> {
        let channel = match self.dice.below(3) {
            0 => wait!(self.connection.open_channel())?,
            _ => self.shared.clone(),
        };
        let (label, queue) = ((self.index, number), format!("own-{}", self.index));
        let most = [100, 100, 5000, 40_000][self.dice.below(4)];
        let body = seal(label, self.dice.below(most));
        match self.dice.below(10) {
            0 | 1 => {
                outcome(wait!(channel.publish("", "sink", body))?).await?;
                self.round.confirmed.lock().unwrap().push(label);
            }
            2 => drop(wait!(channel.publish("", "sink", &body[..]))?),
            3 => wait!(channel.wait_for_confirms())?,
            4 => wait!(channel.flush())?,
            5 => assert_eq!(wait!(channel.declare_queue(&*queue))?.name, *queue),
            6 => {
                if let Some(delivery) = wait!(channel.get(&*queue))? {
                    assert_eq!(unseal(delivery.body()).0, self.index);
                    delivery.requeue()?;
                }
            }
            7 => {
                let doomed = wait!(self.connection.open_channel())?;
                let refusal = wait!(doomed.purge_queue("missing")).unwrap_err();
                if refusal.code() != Some(ReplyCode::NOT_FOUND) {
                    return Err(refusal);
                }
                assert_eq!(wait!(doomed.closed()).code(), Some(ReplyCode::NOT_FOUND));
            }
            _ => {
                outcome(wait!(channel.publish("", &queue, body))?).await?;
                self.consume(channel, &queue).await?;
            }
        }
        Ok(())
    }

    /// The queue has a message, so this waits for it with no deadline.
    async fn consume(&mut self, channel: Channel, queue: &str) -> Result<()> {
        let mut consumer = wait!(channel.consume(queue))?;
        let Some(delivery) = wait!(consumer.recv())? else { return Ok(()) };
        assert_eq!(unseal(delivery.body()).0, self.index);
        delivery.ack()?;
        match self.dice.below(3) {
            0 => wait!(consumer.cancel())?,
            1 => {
                // A handler that panics while it holds handles. This way skips the panic's message.
                let handler = async move {
                    let _held = (channel, consumer, delivery);
                    resume_unwind(Box::new(()))
                };
                let _: std::result::Result<(), _> = AssertUnwindSafe(handler).catch_unwind().await;
            }
            _ => {}
        }
        Ok(())
    }
}

/// Small buffers, so that every kind of wait happens. The driver holds `token` while it lives.
fn options(broker: &Broker, token: Arc<()>) -> Options {
    let options = Options::new(&broker.url()).unwrap().heartbeat(Duration::ZERO);
    let options = options.call_timeout(NEVER).close_timeout(NEVER).connect_timeout(NEVER);
    let options = options.send_buffer(8 * KIB).confirm_window(3).prefetch(2);
    options
        .configure(|config| config.frame_max(8192))
        .recovery(Policy::new().initial_backoff(Duration::from_millis(1)))
        .async_credentials_provider(move || {
            let _held = &token;
            async { Ok(Credentials::new("guest")) }
        })
}

async fn play(seed: u64) {
    use Upset::*;
    let upset = [Nothing, ClientCloses, BrokerCloses, Cut][seed as usize / 2 % 4];
    let broker = Broker::start().unwrap();
    for queue in (0..WORKERS).map(|index| format!("own-{index}")).chain(["sink".into()]) {
        broker.declare_queue("/", QueueDeclare::new(&queue)).unwrap();
    }
    let token = Arc::new(());
    // A socket is dialled again after a loss; a stream is not.
    let connection = match (seed % 2, options(&broker, token.clone())) {
        (0, options) => wait!(connect(options)).unwrap(),
        (_, options) => connect_over(Choppy(broker.pipe(), Dice(seed)), options).await.unwrap(),
    };
    assert!(Arc::strong_count(&token) > 1, "the token does not stand for the driver");
    let shared = wait!(connection.open_channel()).unwrap();
    let round = Arc::new(Round { seed, upset, broker, confirmed: Mutex::default() });

    let (mut tasks, mut threads) = (Vec::new(), Vec::new());
    for index in 0..WORKERS {
        let (round, connection, shared) = (round.clone(), connection.clone(), shared.clone());
        let work =
            Worker { round, index, dice: Dice(seed << 8 | index), connection, shared }.work();
        match index % 4 {
            3 => threads.push(std::thread::spawn(|| futures_lite::future::block_on(work))),
            _ => tasks.push(task(work)),
        }
    }
    for task in tasks {
        task.await;
    }
    threads.into_iter().for_each(|thread| thread.join().unwrap());

    let broker = &round.broker;
    eventually(&format!("round {seed} gave up its consumers and deliveries"), || {
        broker.queues().iter().all(|queue| queue.consumers + queue.unsettled == 0)
    });
    drop((connection, shared));
    eventually("the driver ended", || Arc::strong_count(&token) == 1);
    eventually("the broker saw the end", || broker.connection_count() == 0);
    let stored = broker.messages("sink").unwrap();
    let labels = BTreeSet::from_iter(stored.iter().map(|message| unseal(message.body())));
    assert_eq!(labels.len(), stored.len(), "seed {seed}: a message was sent twice");
    for label in round.confirmed.lock().unwrap().iter() {
        assert!(labels.contains(label), "seed {seed}: {label:?} was confirmed and is lost");
    }
}

fn threads_and_descriptors() -> [usize; 2] {
    ["/proc/self/task", "/proc/self/fd"].map(|path| std::fs::read_dir(path).unwrap().count())
}

/// `STRESS_ROUNDS` sets how many rounds are played.
#[test]
fn random_use_from_many_tasks_never_hangs_mixes_up_or_leaks() {
    let rounds = std::env::var("STRESS_ROUNDS").map_or(16, |rounds| rounds.parse().unwrap());
    isolated(move || {
        run(async {
            // The first round starts the threads that the runtime keeps.
            play(0).await;
            let before = threads_and_descriptors();
            for seed in 1..rounds {
                play(seed).await;
            }
            eventually("every thread and socket was gone", || {
                threads_and_descriptors().iter().zip(before).all(|(now, before)| *now <= before)
            });
        });
    });
}
