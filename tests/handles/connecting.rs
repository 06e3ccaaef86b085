//! From a URI to an open connection, and the driver as a future.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};

use amqp_sansio_adapters::smol::AsyncIo;

use crate::support::*;

#[test]
fn a_silent_peer_fails_the_connect_at_the_default_deadline() {
    paused(async || {
        let (near, _far) = duplex(PIPE);
        let outcome = timed(connect_stream(near, options())).await;
        must_be!(outcome, (Err(Error::Protocol(CoreError::Timeout(Stage::Greeting))), 30));
    });
}

#[test]
fn the_deadline_does_not_begin_anew_with_each_step() {
    /// Takes 20 s to give a socket.
    struct Slow;

    impl amqp_sansio_adapters::Runtime for Slow {
        fn now(&self) -> std::time::Instant {
            Tokio.now()
        }

        fn sleep_until(&self, deadline: std::time::Instant) -> BoxFuture<()> {
            Tokio.sleep_until(deadline)
        }

        fn connect(&self, address: SocketAddr) -> BoxFuture<std::io::Result<Box<dyn Socket>>> {
            Box::pin(async move {
                sleep(secs(20)).await;
                let socket = std::net::TcpStream::connect(address)?;
                socket.set_nonblocking(true)?;
                Ok(Box::new(Compat(tokio::net::TcpStream::from_std(socket)?)) as _)
            })
        }
    }

    use amqp_sansio_adapters::{BoxFuture, Socket};
    paused(async || {
        for (limit, text) in [(15, "cannot connect to 127.0.0.1"), (30, "greeting")] {
            let (_listener, address) = listen();
            let options = options_for(&format!("amqp://{address}")).connect_timeout(secs(limit));
            let (connection, driver) = Connection::dial(Slow, options).unwrap();
            let ((opened, ()), waited) = timed(async { join!(connection.opened(), driver) }).await;
            assert_says(opened, text);
            assert_eq!(waited, limit);
        }
    });
}

#[test]
fn a_web_server_is_named_as_such() {
    in_real_time(async || {
        let (listener, address) = listen();
        let web = std::thread::spawn(move || {
            let mut socket = listener.accept().unwrap().0;
            socket.read_exact(&mut [0; 8]).unwrap();
            socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
        });
        assert_says(connect(options_for(&format!("amqp://{address}"))).await, "speaks HTTP");
        web.join().unwrap();
    });
}

/// Where `localhost` has several addresses, the earlier ones refuse.
#[test]
fn localhost_is_reached_at_its_last_address() {
    in_real_time(async || {
        let addresses = Vec::from_iter(("localhost", 0).to_socket_addrs().unwrap());
        let listener = addresses.iter().rev().find_map(|at| TcpListener::bind(at).ok()).unwrap();
        let uri = format!("amqp://localhost:{}", listener.local_addr().unwrap().port());
        listener.set_nonblocking(true).unwrap();
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        let serving = async {
            let mut peer = Peer::new(listener.accept().await.unwrap().0);
            peer.greet().await;
            peer
        };
        let (connection, mut peer) = join!(connect(options_for(&uri)), serving);
        peer.serving(connection.unwrap().close()).await.unwrap();
    });
}

#[test]
fn a_uri_is_decoded_and_a_builder_is_taken_as_it_is() {
    paused(async || {
        let built = options().credentials("a%40b", "p@ss/word").virtual_host("x%2fy");
        for (options, user, password, host) in [
            (options_for("amqp://a%40b:p%40ss%2f@h/x%2fy"), "a@b", "p@ss/", "x/y"),
            (options_for("amqp://h"), "guest", "guest", "/"),
            (options_for("amqp://h/"), "guest", "guest", "/"),
            (built, "a%40b", "p@ss/word", "x%2fy"),
        ] {
            let (near, far) = duplex(PIPE);
            let server = accept_stream(far, &ServerOptions::new()).unwrap();
            let _client = spawn(connect_stream(near, options));
            assert_eq!(server.authenticate(|login| login.is(user, password)).await.unwrap(), host);
        }
    });
}

#[test]
fn a_refused_virtual_host_is_named_in_the_error() {
    paused(async || {
        let (near, far) = duplex(PIPE);
        let server = accept_stream(far, &ServerOptions::new()).unwrap();
        let client = spawn(connect_stream(near, options().virtual_host("staging")));
        let host = server.authenticate(|_| true).await.unwrap();
        server.refuse_virtual_host(format_args!("vhost {host} not found")).unwrap();
        let refused = client.await.unwrap();
        assert_code(refused.clone(), 530);
        assert_says(refused, "staging");
    });
}

#[test]
fn both_drivers_run_on_an_executor_of_the_callers_and_complete_with_the_connection() {
    bounded(|| {
        let (near, far) = duplex(PIPE);
        let (client, driver) = Connection::over(AsyncIo, Compat(near), options()).unwrap();
        let (server, server_driver) =
            ServerConnection::over(AsyncIo, Compat(far), &ServerOptions::new()).unwrap();
        let work = async {
            client.opened().await?;
            client.close().await
        };
        let serving = async {
            admit(&server).await?;
            server.recv().await
        };
        let all = async { join!(work, serving, driver, server_driver) };
        must_be!(futures_lite::future::block_on(all), (Ok(()), Ok(None), (), ()));
    });
}

#[test]
fn dropping_the_driver_fails_whatever_waits() {
    paused(async || {
        let (near, far) = duplex(PIPE);
        let (connection, driver) = Connection::over(Tokio, Compat(near), options()).unwrap();
        let (driver, mut peer) = (spawn(driver), Peer::new(far));
        peer.greet().await;
        let channel = peer.serving(opened(connection.open_channel())).await.unwrap();
        let mut consumer = peer.serving(channel.consume("q")).await.unwrap();
        let confirmation = channel.publish("", "q", "").await.unwrap();
        let stopping = async { driver.abort() };
        let (declared, received, confirmed, ()) =
            join!(channel.declare_queue("q"), consumer.recv(), confirmation, stopping);
        must_be!((declared, received), (Err(Error::DriverStopped), Err(Error::DriverStopped)));
        assert_says(confirmed, "driver has stopped");
        must_be!(connection.close().await, Err(Error::DriverStopped));
    });
}

#[test]
fn a_driver_that_never_ran_is_not_mistaken_for_an_ordinary_close() {
    paused(async || {
        let ((near, far), options) = (duplex(PIPE), options());
        let (client, _) = Connection::over(Tokio, Compat(near), options).unwrap();
        must_be!(client.opened().await, Err(Error::DriverStopped));
        let (server, _) =
            ServerConnection::over(Tokio, Compat(far), &ServerOptions::new()).unwrap();
        must_be!(server.recv().await, Err(Error::DriverStopped));
    });
}

#[test]
fn a_runtime_that_stops_first_sends_what_a_dialled_connection_accepted() {
    bounded(|| {
        let (listener, address) = listen();
        let broker = std::thread::spawn(move || {
            let server = blocking::accept(listener.accept()?.0, &ServerOptions::new())?;
            server.authenticate(|_| true).and_then(|_| server.accept_virtual_host())?;
            let mut publishes = 0;
            while let Some(event) = server.recv()? {
                publishes += usize::from(matches!(event, Event::Publish(_)));
            }
            Ok::<_, Error>(publishes)
        });
        let _outlives_the_runtime = runtime(false).block_on(async {
            let connection = connect(options_for(&format!("amqp://{address}"))).await.unwrap();
            let channel = connection.open_channel_without_confirms().await.unwrap();
            for _ in 0..100 {
                channel.publish("", "q", "accepted").await.unwrap();
            }
            channel
        });
        assert_eq!(broker.join().unwrap().unwrap(), 100);
    });
}

#[test]
fn no_secret_shows_in_debug() {
    paused(async || {
        let tls = options_for("amqps://me:hunter2@h?keyfile=k&password=hunter2");
        let options = options().credentials("me", "hunter2");
        let (near, far) = duplex(PIPE);
        let server = accept_stream(far, &ServerOptions::new()).unwrap();
        let (client, driver) = Connection::over(Tokio, Compat(near), &options).unwrap();
        let mut shown = format!("{tls:?} {options:#?} {client:?} {driver:?} {server:?}");
        spawn(driver);
        let login = must_be!(server.recv().await, Ok(Some(Event::Login(login))) => login);
        server.refuse_login("no").unwrap();
        let errors = (client.opened().await, Options::new("amqp://me:hunter2@h:port"));
        shown += &format!("{login:?} {:?} {errors:?}", login.credentials());
        let as_numbers = format!("{:?}", b"hunter2");
        assert!(!shown.contains("hunter2"), "{shown}");
        assert!(!shown.contains(as_numbers.trim_matches(['[', ']'])), "{shown}");
    });
}

#[test]
fn a_call_before_the_first_connection_has_a_deadline_and_each_attempt_is_an_event() {
    in_real_time(async || {
        let (_, nobody) = listen();
        let policy = amqp_sansio_adapters::Policy::new().retry_first_connect(true);
        let options = options_for(&format!("amqp://{nobody}")).recovery(policy);
        let (connection, driver) =
            Connection::dial(Tokio, options.call_timeout(Duration::from_millis(200))).unwrap();
        let mut events = connection.events();
        spawn(driver);
        must_be!(connection.open_channel().await, Err(Error::NotConnected(cause)) if matches!(*cause, Error::Connect { .. }));
        for attempt in 1..=2 {
            must_be!(events.recv().await, Some(ConnectionEvent::Reconnecting { attempt: it, .. }) if it == attempt);
            let cause = must_be!(events.recv().await, Some(ConnectionEvent::AttemptFailed { cause, .. }) => cause);
            let source = std::error::Error::source(&cause).and_then(|source| source.downcast_ref());
            assert_eq!(
                source.map(std::io::Error::kind),
                Some(std::io::ErrorKind::ConnectionRefused)
            );
            assert!(cause.is_retryable() && !cause.is_timeout());
        }
    });
}

#[test]
fn errors_tell_a_mistake_and_a_refusal_from_what_may_pass() {
    paused(async || {
        let (connection, channel, mut peer) = open(options()).await;
        let kind = |error: Error| (error.is_timeout(), error.is_retryable());
        let mistake = channel.declare_queue("q".repeat(256).as_str()).await.unwrap_err();
        assert!(matches!(mistake, Error::Misuse(_)) && kind(mistake) == (false, false));
        let unconfirmed = channel.publish("", "q", "").await.unwrap().await.unwrap_err();
        assert_eq!(kind(unconfirmed), (true, true));
        peer.send(1, not_found()).await;
        assert_eq!(kind(channel.closed().await), (false, false));
        peer.send(0, forced_close()).await;
        assert_eq!(kind(connection.closed().await), (false, true));
    });
}
