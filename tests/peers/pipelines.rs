//! Random runs of requests, valid and not, must end alike whether they are sent at once or one at a
//! time. `PIPELINE_SEEDS=500` runs that many.

use std::collections::BTreeSet;

use amqp_sansio::client::Event;
use amqp_sansio::method::*;
use amqp_sansio::{Error, RequestId, Uri};

use crate::rabbitmq::driver::{Driver, unique, uri};

const USUAL_SEEDS: u64 = 40;

/// A linear congruence, so that a seed means the same run with any version of any crate.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % bound
    }
}

/// The names of one run. Nothing is taken from `sink` but by gets, so its count is certain.
struct Site {
    queues: Vec<String>,
    sink: String,
    exchange: String,
    has_streams: bool,
}

impl Site {
    fn declaration(&self, index: usize) -> QueueDeclare<'static> {
        let declare = QueueDeclare::new(self.queues[index].clone());
        match index {
            1 => declare.quorum(),
            2 if self.has_streams => declare.stream(),
            _ => declare,
        }
    }

    fn new(driver: &mut Driver, has_streams: bool) -> Self {
        let queues = Vec::from_iter((0..3).map(|_| unique("queue")));
        let site = Self { queues, sink: unique("sink"), exchange: unique("x"), has_streams };
        driver.call(ExchangeDeclare::new(&site.exchange, "direct"));
        driver.call(ConfirmSelect::default());
        (0..3).for_each(|index| drop(driver.declare(site.declaration(index))));
        driver.declare(QueueDeclare::new(&site.sink));
        // The stream stays empty, since RabbitMQ 3 cannot recover its deliveries.
        for queue in [&site.queues[0], &site.queues[1], &site.sink].repeat(3) {
            driver.confirmed(&BasicPublish::new("", queue), "m");
        }
        driver.reopen_channel();
        driver.call(BasicQos::new(2));
        site
    }

    fn remove(self, driver: &mut Driver) {
        for queue in self.queues.iter().chain([&self.sink]) {
            driver.call(QueueDelete::new(queue));
        }
        driver.call(ExchangeDelete::new(&self.exchange));
    }

    /// None of these ends the connection.
    fn steps(&self, seed: u64) -> Vec<Method<'static>> {
        let (mut dice, mut tags) = (Dice(seed), BTreeSet::new());
        let is_transactional = dice.below(3) == 0;
        let mut steps = Vec::from_iter(is_transactional.then(|| TxSelect {}.into()));
        while steps.len() < 30 {
            let (index, exchange) = (dice.below(3), self.exchange.clone());
            let is_missing = dice.below(30) == 0;
            let queue = if is_missing { "missing".into() } else { self.queues[index].clone() };
            let tag = dice.below(6).to_string();
            steps.push(match dice.below(40) {
                0..12 if tags.insert(tag.clone()) => {
                    let is_exclusive = index == 0 && dice.below(6) == 0;
                    BasicConsume::new(queue).consumer_tag(tag).exclusive(is_exclusive).into()
                }
                0..17 => {
                    tags.remove(&tag);
                    BasicCancel::new(tag).into()
                }
                17..20 => self.declaration(index).into(),
                20 => QueueDeclare::new(queue).passive(true).into(),
                21 if dice.below(3) == 0 => self.declaration(index).max_length_bytes(99).into(),
                22 if dice.below(2) == 0 => QueueDelete::new(queue).into(),
                23..25 => QueueBind::new(queue, exchange, "k").into(),
                25 => QueueUnbind::new(queue, exchange, "k").into(),
                26 => ExchangeDeclare::new(exchange, if is_missing { "topic" } else { "direct" })
                    .into(),
                27..29 => BasicQos::new(1 + dice.below(3) as u16).into(),
                29 => BasicRecover::new().into(),
                30 => ChannelFlow { active: true }.into(),
                31..33 => BasicGet::new(self.sink.clone()).no_ack(true).into(),
                33..36 if is_transactional => BasicPublish::new("", self.sink.clone()).into(),
                36..39 if is_transactional => TxCommit {}.into(),
                39 if is_transactional => TxRollback {}.into(),
                _ => continue,
            });
        }
        steps
    }

    /// Which queues there are, and how many messages `sink` has.
    fn state(&self, driver: &mut Driver) -> (Vec<bool>, usize) {
        let exists = |queue: &String| {
            let request =
                driver.client.request(driver.channel, QueueDeclare::new(queue).passive(true));
            let exists = outcome(driver, request) == "queue.declare-ok";
            if !exists {
                driver.channel_closed();
            }
            exists
        };
        (self.queues.iter().map(exists).collect(), driver.drain(self.sink.as_bytes()).len())
    }
}

fn outcome(driver: &mut Driver, request: Result<RequestId, Error>) -> String {
    let Ok(id) = request else { return "not carried out".into() };
    match driver.wait(|event| (event.request() == Some(id)).then(|| event.clone())) {
        Event::Reply { method: Method::BasicConsumeOk(ok), .. } => {
            format!("started {}", ok.consumer_tag)
        }
        Event::Reply { method: Method::BasicCancelOk(ok), .. } => {
            format!("stopped {}", ok.consumer_tag)
        }
        Event::Reply { method, .. } => method.kind().to_string(),
        Event::Failed { error: Error::NotCarriedOut(_), .. } => "not carried out".into(),
        Event::Failed { error: Error::ChannelClosed(reason), .. } => {
            format!("refused {}", reason.code)
        }
        Event::Failed { error, .. } => panic!("{error}"),
        _ => "fetched".into(),
    }
}

fn run(uri: &Uri, seed: u64, has_streams: bool, is_pipelined: bool) -> Vec<String> {
    let mut driver = Driver::at(uri.clone()).unwrap();
    let site = Site::new(&mut driver, has_streams);
    let (mut outcomes, mut unanswered) = (Vec::new(), Vec::new());
    for step in site.steps(seed) {
        match &step {
            Method::BasicPublish(to) => drop(driver.client.publish(driver.channel, to, "m")),
            _ => unanswered.push(driver.client.request(driver.channel, step)),
        }
        if !is_pipelined {
            outcomes.extend(unanswered.drain(..).map(|request| outcome(&mut driver, request)));
        }
    }
    outcomes.extend(unanswered.into_iter().map(|request| outcome(&mut driver, request)));
    let _ = driver.client.close_channel(driver.channel);
    driver.channel_closed();
    outcomes.push(format!("{:?}", site.state(&mut driver)));
    site.remove(&mut driver);
    driver.close();
    outcomes
}

fn compare(uri: &Uri, has_streams: bool) {
    let seeds = std::env::var("PIPELINE_SEEDS").map_or(USUAL_SEEDS, |it| it.parse().unwrap());
    let mut refusals = 0;
    for seed in 0..seeds {
        let [one_by_one, at_once] = [false, true].map(|it| run(uri, seed, has_streams, it));
        assert_eq!(at_once, one_by_one, "seed {seed}");
        refusals += u64::from(at_once.iter().any(|it| it.starts_with("refused")));
    }
    assert!((1..seeds).contains(&refusals), "{refusals} of {seeds} runs met a refusal");
    println!("{refusals} of {seeds} runs met a refusal");
}

#[test]
fn pipelines_end_as_single_requests_do_on_the_test_broker() {
    let broker = amqp_sansio_broker::Broker::start().unwrap();
    compare(&broker.url().parse().unwrap(), false);
}

mod rabbitmq {
    #[test]
    #[ignore = "needs RabbitMQ"]
    fn pipelines_end_as_single_requests_do() {
        super::compare(&super::uri(), true);
    }
}
