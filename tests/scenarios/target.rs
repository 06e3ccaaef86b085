//! The broker as a scenario sees it, and how scenarios are run.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier, mpsc};
use std::time::{Duration, Instant, SystemTime};

use amqp_sansio_adapters::{Options, Policy};

/// How long a scenario waits for something that should happen.
pub const PATIENCE: Duration = Duration::from_secs(20);
const TEST_LIMIT: Duration = Duration::from_secs(90);

/// All that is specific to a broker. Each call returns once it has taken effect.
pub trait Broker: Send + Sync {
    /// An `amqp://` URL with no query.
    fn url(&self) -> String;

    /// An `amqps://` URL with all that it takes to connect.
    fn tls_url(&self) -> String;

    /// The examples' `AMQP_URL`. With none, each starts a broker of its own.
    fn url_for_examples(&self) -> Option<String>;

    /// Closes every connection with 320 and this explanation.
    fn force_close(&self, explanation: &str);

    fn set_memory_alarm(&self, raised: bool);

    /// Crashes, and comes back at the same URL with what is durable.
    fn restart(&self);
}

pub type Scenario = fn(Target);

#[derive(Clone)]
pub struct Target {
    /// The full name of the running test.
    pub test: &'static str,
    broker: Arc<dyn Broker>,
    /// The scenarios that share each disruption.
    party: Arc<Barrier>,
}

impl Target {
    pub fn url(&self) -> String {
        self.broker.url()
    }

    pub fn tls_url(&self) -> String {
        self.broker.tls_url()
    }

    pub fn example(&self, name: &str) -> Command {
        let mut command = crate::programs::example(name);
        command
            .env_remove("AMQP_URL")
            .envs(self.broker.url_for_examples().map(|url| ("AMQP_URL", url)));
        command
    }

    pub fn options(&self) -> Options {
        self.options_at(&self.url())
    }

    /// For a connection whose first loss is its end.
    pub fn options_without_recovery(&self) -> Options {
        self.options().recovery(Policy::off())
    }

    pub fn options_at(&self, url: &str) -> Options {
        self.options_at_any_of(&[url])
    }

    /// The one place where a scenario's options are built.
    pub fn options_at_any_of(&self, urls: &[&str]) -> Options {
        Options::any_of(urls).unwrap().connection_name(self.test).call_timeout(PATIENCE)
    }

    pub fn force_close(&self, explanation: &str) {
        self.together(|| self.broker.force_close(explanation));
    }

    pub fn set_memory_alarm(&self, raised: bool) {
        self.together(|| self.broker.set_memory_alarm(raised));
    }

    pub fn restart(&self) {
        self.together(|| self.broker.restart());
    }

    /// Disrupts once, when the whole party is ready.
    fn together(&self, disrupt: impl FnOnce()) {
        if self.party.wait().is_leader() {
            disrupt();
        }
        self.party.wait();
    }
}

/// Runs named scenarios side by side, and fails as soon as one fails or time is up.
pub fn run<S: FnOnce(Target) + Send + 'static>(
    broker: Arc<dyn Broker>,
    test: &'static str,
    scenarios: Vec<(&'static str, S)>,
) {
    let (count, deadline) = (scenarios.len(), Instant::now() + TEST_LIMIT);
    let target = Target { test, broker, party: Arc::new(Barrier::new(count)) };
    let (report, reports) = mpsc::channel();
    for (name, scenario) in scenarios {
        let (target, report) = (target.clone(), report.clone());
        let body = move || {
            let passed = catch_unwind(AssertUnwindSafe(|| scenario(target))).is_ok();
            let _ = report.send((name, passed));
        };
        std::thread::Builder::new().name(name.into()).spawn(body).unwrap();
    }
    for _ in 0..count {
        let left = deadline.saturating_duration_since(Instant::now());
        let (name, passed) = reports.recv_timeout(left).expect("the scenario hangs");
        assert!(passed, "the scenario failed on {name}");
    }
}

/// A name that no other test or run uses.
pub fn unique(label: &str) -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros();
    format!("scenario.{label}.{time}.{}", COUNT.fetch_add(1, Ordering::Relaxed))
}
