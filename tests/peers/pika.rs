//! pika against the `echo_server` example. The scenarios are in `echo_client.py`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use crate::examples::{example, stdout};

struct EchoServer(Child);

impl Drop for EchoServer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn run(scenario: &str) {
    let mut command = example("echo_server");
    let mut server = EchoServer(command.arg("127.0.0.1:0").stdout(Stdio::piped()).spawn().unwrap());
    let mut line = String::new();
    BufReader::new(server.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    let port = line.trim().strip_prefix("listening on 127.0.0.1:").expect("the server's address");

    let mut python = Command::new(std::env::var_os("PYTHON").unwrap_or("python3".into()));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/echo_client.py");
    // `PYTHONOPTIMIZE` would strip the script's assertions.
    python.args([script, port, scenario]).env_remove("PYTHONOPTIMIZE");
    assert_eq!(stdout(&mut python).trim(), "passed");
}

macro_rules! scenarios {
    ($($name:ident,)*) => {$(
        #[test]
        #[ignore = "needs Python with pika"]
        fn $name() {
            run(stringify!($name));
        }
    )*};
}

scenarios! {
    confirmed_publishes_come_back_in_order,
    properties_come_back_unchanged,
    empty_and_large_bodies_come_back_whole,
    messages_wait_for_a_consumer_after_a_cancel,
    a_wrong_password_is_refused_and_the_server_lives_on,
}
