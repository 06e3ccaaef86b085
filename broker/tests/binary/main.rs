//! The broker as a program.

#[path = "../../../tests/handles/support/mod.rs"]
#[allow(dead_code, unused_imports, unused_macros, reason = "shared with the handles' tests")]
mod support;

mod program;

use std::process::{Command, Stdio};

use program::{Program, eventually};
use support::*;

fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_amqp-sansio-broker"));
    // Never the default port, where a real broker may be.
    if !arguments.contains(&"--listen") {
        command.args(["--listen", "127.0.0.1:0"]);
    }
    command.args(arguments);
    command
}

fn start(arguments: &[&str]) -> Program {
    Program::start(&mut command(arguments))
}

/// The exit code, and all that was printed, of a run that ends by itself.
fn finish(arguments: &[&str]) -> (Option<i32>, String) {
    let mut command = command(arguments);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let began = std::time::Instant::now();
    eventually(|| child.try_wait().unwrap().is_some() || began.elapsed() > secs(10));
    let _ = child.kill();
    let output = child.wait_with_output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn log_in(broker: &Program, login: &str, vhost: &str) -> Result<blocking::Connection> {
    blocking::connect(options_for(&format!("amqp://{login}@{}/{vhost}", broker.address)))
}

fn guest(broker: &Program) -> Result<blocking::Connection> {
    log_in(broker, "guest:guest", "%2f")
}

#[track_caller]
fn assert_works(connection: Result<blocking::Connection>) {
    let connection = connection.unwrap();
    let channel = connection.open_channel().unwrap();
    channel.declare_queue("q").unwrap();
    channel.publish("", "q", "hello").unwrap().wait().unwrap();
    assert_eq!(channel.delete_queue("q").unwrap(), 1);
    connection.close().unwrap();
}

#[test]
fn help_tells_of_memory_the_default_user_and_the_options() {
    let (code, help) = finish(&["--help"]);
    assert_eq!(code, Some(0));
    assert!(help.lines().next().unwrap().contains("in memory"), "{help}");
    for word in ["guest/guest", "127.0.0.1:5672", "--user", "--vhost", "--permissions", "--tls-key"]
    {
        assert!(help.contains(word), "{word} is not in {help}");
    }
}

#[test]
fn it_says_that_it_holds_everything_in_memory_even_when_quiet() {
    bounded(|| {
        let mut broker = start(&["--quiet"]);
        assert!(broker.first_line.contains("in memory"), "{}", broker.first_line);
        assert_works(guest(&broker));
        assert_eq!(broker.kill(), "");
    });
}

#[test]
fn by_default_only_guest_may_use_only_the_root_vhost() {
    bounded(|| {
        let broker = start(&[]);
        assert_works(guest(&broker));
        assert_code(log_in(&broker, "guest:wrong", "%2f"), 403);
        assert_code(log_in(&broker, "ann:guest", "%2f"), 403);
        assert_code(log_in(&broker, "guest:guest", "shop"), 530);
    });
}

#[test]
fn users_are_added_and_guest_is_removed() {
    bounded(|| {
        let broker = start(&["--user", "ann:with:colon", "--user", "bob:b", "--no-guest"]);
        assert_works(log_in(&broker, "ann:with%3acolon", "%2f"));
        assert_works(log_in(&broker, "bob:b", "%2f"));
        assert_code(log_in(&broker, "ann:b", "%2f"), 403);
        assert_code(guest(&broker), 403);
    });
}

#[test]
fn vhosts_are_added_and_kept_apart() {
    bounded(|| {
        let broker = start(&["--vhost", "shop", "--vhost", "bank"]);
        let channel = |vhost| log_in(&broker, "guest:guest", vhost)?.open_channel();
        channel("shop").unwrap().declare_queue("orders").unwrap();
        assert_eq!(channel("shop").unwrap().purge_queue("orders").unwrap(), 0);
        assert_code(channel("bank").unwrap().purge_queue("orders"), 404);
        assert_works(guest(&broker));
    });
}

#[test]
fn permissions_confine_only_their_user() {
    bounded(|| {
        let line = "--user ann:a --user bob:b --permissions ann shop ^(in|out)$ ^amq.default$ ^in$";
        let broker = start(&Vec::from_iter(line.split(' ')));
        let ann = log_in(&broker, "ann:a", "shop").unwrap();
        let channel = || ann.open_channel().unwrap();
        channel().declare_queue("in").and(channel().declare_queue("out")).unwrap();
        assert_code(channel().declare_queue("other"), 403);
        channel().publish("", "in", "hello").unwrap().wait().unwrap();
        assert_code(channel().publish("amq.topic", "in", "hello").unwrap().wait(), 403);
        assert_eq!(channel().purge_queue("in").unwrap(), 1);
        assert_code(channel().purge_queue("out"), 403);
        assert_code(log_in(&broker, "ann:a", "%2f"), 530);
        assert_works(log_in(&broker, "bob:b", "shop"));
    });
}

#[test]
fn the_memory_limit_is_in_mebibytes() {
    bounded(|| {
        let broker = start(&["--memory-limit", "1"]);
        let connection = guest(&broker).unwrap();
        let channel = connection.open_channel().unwrap();
        channel.declare_queue("q").unwrap();
        let body = vec![0; 400 * KIB];
        (0..2).for_each(|_| channel.publish("", "q", &body).unwrap().wait().unwrap());
        assert_eq!(connection.blocked(), None);
        channel.publish("", "q", &body).unwrap();
        eventually(|| connection.blocked().is_some() || channel.publish("", "q", "").is_err());
        assert!(connection.blocked().is_some());
    });
}

#[test]
fn bad_arguments_are_explained_without_the_password() {
    for (line, explanation) in [
        ("--user hunter2", "NAME:PASSWORD"),
        ("--user ann:hunter2 --permissions bob / a b c", "\"bob\""),
        ("--user ann:hunter2 --permissions ann / ( b c", "--permissions of \"ann\""),
        ("--listen 127.0.0.1", "HOST:PORT"),
        ("--tls-cert missing.pem", "--tls-key"),
        ("--tls-cert missing.pem --tls-key missing.pem", "missing.pem"),
    ] {
        let (code, said) = finish(&Vec::from_iter(line.split(' ')));
        assert!(matches!(code, Some(1 | 2)), "{line}: {code:?}");
        assert!(said.contains(explanation) && !said.contains("hunter2"), "{line}: {said}");
    }
}

#[test]
fn a_taken_port_is_named() {
    let (_taken, address) = listen();
    let (code, said) = finish(&["--listen", &address]);
    assert_eq!(code, Some(1));
    assert!(said.starts_with(&format!("amqp-sansio-broker: cannot listen on {address}")), "{said}");
}

fn start_tls(authority: &Authority, more: &[&str]) -> Program {
    let mut command = command(more);
    command.arg("--tls-cert").arg(authority.path("server.pem"));
    Program::start(command.arg("--tls-key").arg(authority.path("server.key")))
}

#[test]
fn tls_serves_those_who_trust_it_and_outlives_those_who_do_not() {
    bounded(|| {
        let authority = Authority::new();
        let broker = start_tls(&authority, &[]);
        assert!(guest(&broker).is_err());
        assert_says(blocking::connect(Authority::new().uri(&broker.address)), "certificate");
        assert_works(blocking::connect(authority.uri(&broker.address)));
    });
}

#[test]
fn a_client_authority_makes_certificates_compulsory() {
    bounded(|| {
        let authority = Authority::new();
        let ca = authority.path("ca.pem");
        let broker = start_tls(&authority, &["--tls-client-ca", ca.to_str().unwrap()]);
        let uri = authority.uri(&broker.address);
        let signed_by = |by: &Authority| {
            let certificate = by.parameter("certfile", "client.pem");
            format!("{uri}&{certificate}&{}", by.parameter("keyfile", "client.key"))
        };
        assert!(blocking::connect(&uri).is_err());
        assert!(blocking::connect(signed_by(&Authority::new())).is_err());
        assert_works(blocking::connect(signed_by(&authority)));
    });
}

#[test]
fn connections_are_logged_without_passwords() {
    bounded(|| {
        let mut broker = start(&["--user", "ann:hunter2", "--vhost", "shop"]);
        assert_code(log_in(&broker, "ann:hunter3", "shop"), 403);
        let connection = log_in(&broker, "ann:hunter2", "shop").unwrap();
        connection.update_secret("hunter4", "rotation").unwrap();
        connection.close().unwrap();
        let log = broker.kill();
        let has_line = |words: &[&str]| log.lines().any(|l| words.iter().all(|w| l.contains(w)));
        assert!(has_line(&["opened", "127.0.0.1:", "ann", "shop"]), "{log}");
        assert!(has_line(&["ended", "403"]) && has_line(&["ended", "200"]), "{log}");
        assert!(!log.contains("hunter"), "{log}");
    });
}

/// As when a script reads the address with `2>&1 | head`.
#[test]
fn it_goes_on_when_nobody_reads_its_log() {
    bounded(|| {
        let mut broker = start(&[]);
        drop(broker.child.stderr.take());
        assert_works(guest(&broker));
    });
}

#[cfg(unix)]
#[test]
fn a_signal_stops_it_cleanly_and_clients_get_320() {
    bounded(|| {
        for (signal, authority) in [("INT", None), ("TERM", None), ("INT", Some(Authority::new()))]
        {
            let mut broker = authority.as_ref().map_or_else(|| start(&[]), |a| start_tls(a, &[]));
            let plain = format!("amqp://{}", broker.address);
            let uri = authority.as_ref().map_or(plain, |a| a.uri(&broker.address));
            let clients = [(); 3].map(|()| blocking::connect(options_for(&uri)).unwrap());
            let _silent = std::net::TcpStream::connect(&broker.address).unwrap();

            let kill = format!("kill -{signal} {}", broker.child.id());
            assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
            clients.iter().for_each(|client| assert_code::<()>(Err(client.closed()), 320));
            eventually(|| broker.child.try_wait().unwrap().is_some());
            assert_eq!(broker.child.wait().unwrap().code(), Some(0));
            // The next run of a CI job takes the same port at once.
            assert_works(guest(&start(&["--listen", &broker.address])));
        }
    });
}
