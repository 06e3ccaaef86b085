//! The suite against the RabbitMQ that `scripts/with-rabbitmq` starts.

use std::panic::{catch_unwind, resume_unwind};
use std::process::Command;
use std::sync::{Arc, PoisonError, RwLock};

use crate::programs::stdout;
use crate::target::{self, Broker, Scenario, Target};

mod tls_example;
mod users;

tests! {
    attributes: [#[ignore = "needs RabbitMQ"]],
    each_adapter: [portable_scenarios, rabbitmq_scenarios],
    all_adapters: [disruptive_scenarios, slow_scenarios],
}

/// Tests share the node, except those that disrupt it.
static NODE: RwLock<()> = RwLock::new(());

fn run(test: &'static str, scenario: impl FnOnce(Target) + Send + 'static) {
    let _shared = NODE.read().unwrap_or_else(PoisonError::into_inner);
    target::run(Arc::new(RabbitMq), test, vec![(test, scenario)]);
}

fn run_alone(test: &'static str, scenarios: Vec<(&'static str, Scenario)>) {
    let _alone = NODE.write().unwrap_or_else(PoisonError::into_inner);
    if let Err(panic) = catch_unwind(|| target::run(Arc::new(RabbitMq), test, scenarios)) {
        // An alarm that is left on would fail every later test.
        RabbitMq.set_memory_alarm(false);
        resume_unwind(panic);
    }
}

struct RabbitMq;

impl Broker for RabbitMq {
    fn url(&self) -> String {
        variable("AMQP_URL")
    }

    fn tls_url(&self) -> String {
        format!("amqps://127.0.0.1:{}?cacertfile={}", tls_port(), pem("ca.pem"))
    }

    fn url_for_examples(&self) -> Option<String> {
        Some(self.url())
    }

    fn force_close(&self, explanation: &str) {
        script("ctl", &["close_all_connections", explanation]);
    }

    fn set_memory_alarm(&self, raised: bool) {
        script("ctl", &["set_vm_memory_high_watermark", if raised { "0" } else { "0.4" }]);
    }

    fn restart(&self) {
        // RabbitMQ 3 buffers its log of declarations, and a kill would lose the newest queues.
        script("ctl", &["eval", "catch mnesia:sync_log()."]);
        script("kill", &[]);
        script("resume", &[]);
    }
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} must be set; see scripts/with-rabbitmq"))
}

/// Only a node that `scripts/with-rabbitmq` has started is ever disrupted.
fn script(verb: &str, arguments: &[&str]) {
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/rabbitmq"));
    stdout(script.args([verb, &variable("RABBITMQ_NODE")]).args(arguments));
}

pub fn tls_port() -> u16 {
    variable("RABBITMQ_TLS_PORT").parse().unwrap()
}

/// The path of one of the script's certificates or keys.
pub fn pem(file: &str) -> String {
    format!("{}/{file}", variable("RABBITMQ_CERTS"))
}
