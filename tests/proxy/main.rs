//! The proxy example as a program, in front of the embedded broker.

#[path = "../peers/examples.rs"]
#[allow(dead_code, reason = "shared with the peers' tests")]
mod examples;
#[path = "../../broker/tests/binary/program.rs"]
mod program;
#[path = "../handles/support/mod.rs"]
#[allow(dead_code, unused_imports, unused_macros, reason = "shared with the handles' tests")]
mod support;

#[cfg(target_os = "linux")]
mod backpressure;
mod endings;
mod raw;
mod relaying;

use amqp_sansio_broker::{Broker, Config};

use self::program::Program;

/// A proxy for the broker at `upstream`.
fn proxy_to(upstream: impl std::fmt::Display) -> Program {
    let url = format!("amqp://{upstream}");
    Program::start(examples::example("proxy").args(["127.0.0.1:0", &url]))
}

fn url(proxy: &Program) -> String {
    format!("amqp://{}", proxy.address)
}

/// The time limit starts after the proxy has been built, and its process ends even on a hang.
fn proxied_with(config: Config, test: impl FnOnce(&Broker, Proxy) + Send + 'static) {
    let broker = Broker::with_config(config).unwrap();
    let program = proxy_to(broker.address());
    let proxy = Proxy { address: program.address.clone(), pid: program.child.id() };
    support::bounded(move || test(&broker, proxy));
}

fn proxied(test: impl FnOnce(&Broker, Proxy) + Send + 'static) {
    proxied_with(Config::new(), test);
}

struct Proxy {
    address: String,
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pid: u32,
}

impl Proxy {
    fn options(&self) -> support::Options {
        support::options_for(&format!("amqp://{}", self.address))
    }

    /// A channel on a new connection, with the queue `q` declared.
    fn channel(&self) -> support::blocking::Channel {
        let channel = support::blocking::connect(self.options()).unwrap().open_channel().unwrap();
        channel.declare_queue("q").unwrap();
        channel
    }
}

#[test]
fn bad_arguments_are_explained() {
    for (arguments, explanation) in [
        (&["127.0.0.1:0"][..], "usage"),
        (&["127.0.0.1:0", "amqps://127.0.0.1"], "no TLS"),
        (&["127.0.0.1:0", "http://127.0.0.1"], "amqp"),
    ] {
        let (_, error) = examples::failure(examples::example("proxy").args(arguments));
        assert!(error.contains(explanation), "{error}");
    }
}
