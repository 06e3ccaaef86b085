//! No password or token reaches a log, an error or a `Debug`.

use std::io::{Read, Seek};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use amqp_sansio::ReplyCode;
use amqp_sansio_adapters::{Auth, ConnectionEvent, Credentials, Options, ServerOptions, blocking};
use amqp_sansio_broker::{Config, User};
use tracing_subscriber::filter::LevelFilter;

use crate::support::*;

/// Every secret here holds this, whether it is right or wrong.
const SECRET: &str = "hunter2";

/// Logins, refusals, new secrets and a recovery at the broker. Gives all that they can show.
fn at_the_broker() -> String {
    let config = Config::new().user(User::new("me", SECRET));
    let broker = Broker::with_config(config.clone()).unwrap();
    let uri = |password, rest| format!("amqp://me:{password}@{}/{rest}", broker.address());
    let mut shown = format!("{config:?} {broker:?}");

    for (password, rest) in [("not-hunter2", ""), (SECRET, "missing"), ("x", "?token=hunter2")] {
        for auth in [Auth::Plain, Auth::AmqPlain] {
            let options = Options::new(&uri(password, rest)).unwrap();
            let options = options.configure(move |config| config.auth([auth.clone()]));
            shown += &format!("{options:?} {:?}", blocking::connect(&options).unwrap_err());
        }
    }

    let asked = Arc::new(AtomicUsize::new(0));
    let count = asked.clone();
    let options = Options::new(&uri(SECRET, "")).unwrap().credentials_provider(move || {
        count.fetch_add(1, Ordering::Relaxed);
        Ok(Credentials::new(SECRET).expires_in(Duration::from_millis(40)))
    });
    let connection = blocking::connect(&options).unwrap();
    let mut events = connection.events();
    eventually("the token was renewed", || asked.load(Ordering::Relaxed) > 2);
    broker.cut_connections();
    for event in events.by_ref().take_while(|event| !matches!(event, ConnectionEvent::Recovered)) {
        shown += &format!("{event:?}");
    }
    let update = connection.update_secret("new-hunter2", "expiry");
    shown += &format!("{update:?} {connection:?} {events:?} {:?}", Credentials::new(SECRET));
    shown + &format!("{:?}", connection.close())
}

/// A login and a refused new secret at the adapters' own server.
fn at_a_server() -> String {
    let (near, far) = std::os::unix::net::UnixStream::pair().unwrap();
    let client = std::thread::spawn(|| {
        let options = crate::handles::options().credentials("me", SECRET);
        let connection = blocking::connect_stream(near, options).unwrap();
        format!("{:?}", connection.update_secret("new-hunter2", "expiry").unwrap_err())
    });
    let (server, mut shown) =
        (blocking::accept_stream(far, &ServerOptions::new()).unwrap(), vec![]);
    while let Ok(Some(event)) = server.recv() {
        use amqp_sansio_adapters::server::Event::*;
        shown.push(format!("{event:?} {server:?}"));
        match event {
            Login(_) => server.accept_login().unwrap(),
            VirtualHost(_) => server.accept_virtual_host().unwrap(),
            Request { id, .. } => server.refuse(id, ReplyCode(530), "stale").unwrap(),
            _ => {}
        }
    }
    shown.concat() + &client.join().unwrap()
}

#[test]
fn no_secret_is_logged_or_shown_through_login_refusal_renewal_and_recovery() {
    isolated(|| {
        let log = Arc::new(tempfile::tempfile().unwrap());
        tracing_subscriber::fmt()
            .with_max_level(LevelFilter::TRACE)
            .with_writer(log.clone())
            .init();
        let mut shown = at_the_broker() + &at_a_server();
        (&*log).rewind().unwrap();
        (&*log).read_to_string(&mut shown).unwrap();

        for sign in ["amqp_sansio_adapters::", "amqp_sansio_broker::", "Lost(", "expiry"] {
            assert!(shown.contains(sign), "no {sign} in {shown}");
        }
        let as_numbers = format!("{:?}", SECRET.as_bytes());
        for form in [SECRET, as_numbers.trim_matches(['[', ']']), &hex::encode(SECRET)] {
            assert_eq!(shown.lines().find(|line| line.contains(form)), None);
        }
    });
}
