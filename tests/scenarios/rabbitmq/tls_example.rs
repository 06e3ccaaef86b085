//! The `tls` example, as a program.

use std::process::Command;

use super::{pem, run, tls_port};
use crate::programs::{example, failure, stdout};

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
