//! The client examples, as programs.

use std::process::Command;

use super::{pem, run, tls_port};
use crate::programs::{example, failure, stdout};

#[track_caller]
fn prints(name: &'static str, expected: &'static str) {
    // It may have to be built, which the time limit does not cover.
    let mut command = example(name);
    run(name, move |target| assert_eq!(stdout(command.env("AMQP_URL", target.url())), expected));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn each_hello_prints_its_message() {
    for name in ["hello", "hello_smol", "hello_async_std", "hello_blocking"] {
        prints(name, "Hello World!\n");
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn routing_shows_what_each_binding_took() {
    let expected = r#"amq.fanout "":
  web.error: timed out
  db.error: disk full
  db.pool.info: resized
amq.topic "*.error":
  web.error: timed out
  db.error: disk full
amq.topic "db.#":
  db.error: disk full
  db.pool.info: resized
"#;
    prints("routing", expected);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn rpc_prints_both_replies_and_the_unroutable_request() {
    prints("rpc", "HELLO WORLD\nthe broker returned the message: it reached no queue\n");
}

#[test]
#[ignore = "needs RabbitMQ"]
fn shutdown_listener_tells_who_closed_what() {
    prints(
        "shutdown_listener",
        "the channel was closed by the Server: 404 NOT_FOUND - no exchange 'no such exchange' in vhost '/'\n\
         the connection was closed by the Client: 200 OK\n",
    );
}

#[test]
#[ignore = "needs RabbitMQ"]
fn event_loop_has_every_message_confirmed() {
    prints("event_loop", "20 of 20 messages confirmed\n");
}

fn tls_example(credentials: &str) -> Command {
    let mut command = example("tls");
    command.env("AMQP_URL", format!("amqps://{credentials}@127.0.0.1:{}", tls_port()));
    command
}

fn connects(mut command: Command) {
    let expected = format!("connected to amqps://guest@127.0.0.1:{}/%2f\n", tls_port());
    run("tls", move |_| assert_eq!(stdout(&mut command), expected));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn tls_connects_with_a_password_or_a_certificate() {
    let (mut password, mut certificate) = (tls_example("guest:guest"), tls_example("guest:wrong"));
    password.arg(pem("ca.pem"));
    certificate.args(["ca.pem", "client.pem", "client.key"].map(pem));
    connects(password);
    connects(certificate);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn tls_trusts_the_system_roots_by_default() {
    let with_roots = |file| {
        let mut command = tls_example("guest:guest");
        command.env("SSL_CERT_FILE", pem(file)).env_remove("SSL_CERT_DIR");
        command
    };
    connects(with_roots("ca.pem"));
    let mut distrustful = with_roots("other-ca.pem");
    run("tls", move |_| {
        let (_, error) = failure(&mut distrustful);
        assert!(error.contains("UnknownIssuer"), "{error}");
    });
}
