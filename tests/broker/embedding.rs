//! `Broker`: its thread, its port and its pipes.

use std::net::TcpListener;

use amqp_sansio_adapters as adapters;

use crate::support::*;

#[test]
fn it_listens_on_a_free_loopback_port() {
    let [first, second] = [(); 2].map(|()| Broker::start().unwrap());
    assert!(first.address().ip().is_loopback());
    assert_ne!(first.address(), second.address());
}

#[test]
fn a_taken_port_and_invalid_settings_are_errors() {
    let broker = Broker::start().unwrap();
    let failure = |config| Broker::with_config(config).unwrap_err().kind();
    assert_eq!(failure(Config::new().listen(broker.address())), std::io::ErrorKind::AddrInUse);
    let tiny_frames = Config::new().configure(|server| server.frame_max(1));
    assert_eq!(failure(tiny_frames), std::io::ErrorKind::InvalidInput);
    let limits = amqp_sansio::Limits::new().stream_bodies_over(100);
    let in_pieces = Config::new().configure(|server| server.limits(limits));
    assert_eq!(failure(in_pieces), std::io::ErrorKind::InvalidInput);
}

#[test]
fn dropping_it_closes_connections_and_frees_the_port() {
    let site = Site::embedded();
    let (mut peer, address) = (site.connect(), site.broker().address());
    drop(site);
    assert_eq!(peer.reply(), Err(Hard(320)));
    assert_eq!(peer.rest(), b"");
    // Another test's socket may hold the number for a moment.
    eventually(|| TcpListener::bind(address).is_ok());
}

#[test]
fn calls_from_the_test_wake_the_connections() {
    let site = Site::embedded();
    let (broker, mut peer) = (site.broker(), site.connect());
    let hour = Duration::from_secs(3600);
    broker
        .declare_queue("/", dying_into("q", QueueDeclare::new("later").message_ttl(hour)))
        .unwrap();
    broker.seed("later", "b").unwrap();
    peer.declare("q".into());
    peer.consume("q", "c");
    broker.seed("q", "a").unwrap();
    assert_eq!(peer.take(1), "c:a");
    // Unsettled, it would time out within the hour.
    peer.call(ack(1, false));
    // The broker's own timer has to do the rest.
    broker.advance_clock(hour - millis(100));
    assert_eq!(peer.take(1), "c:b");

    broker.block("test");
    peer.put("q", "c");
    assert_eq!(peer.notice().kind(), MethodKind::ConnectionBlocked);
    peer.put("q", "d");
    broker.unblock();
    assert_eq!(peer.notice().kind(), MethodKind::ConnectionUnblocked);
    assert_eq!(peer.take(2), "c:c c:d");

    broker.go_silent(true);
    peer.put("q", "e");
    broker.go_silent(false);
    assert_eq!(peer.take(1), "c:e");

    broker.restart();
    assert_eq!(peer.hear(), Err(Dropped));
    assert_eq!(site.connect().counts("q"), Ok((0, 0)));
}

#[tokio::test]
async fn a_pipe_serves_tokio() {
    let (broker, body) = (Broker::start().unwrap(), vec![7; 1 << 20]);
    let scenario = async {
        let connection = adapters::tokio::connect_stream(broker.pipe(), "amqp://").await?;
        let channel = connection.open_channel().await?;
        channel.declare_queue("q").await?;
        channel.publish("", "q", &body[..]).await?.await?;
        connection.close().await
    };
    tokio::time::timeout(PATIENCE, scenario).await.unwrap().unwrap();
    assert!(broker.messages("q").unwrap()[0].body() == body);
}

#[test]
fn a_pipe_serves_blocking_code() {
    let broker = Broker::start().unwrap();
    let connection = adapters::blocking::connect_stream(
        adapters::blocking::Transport::new(broker.pipe()),
        "amqp://",
    )
    .unwrap();
    connection.open_channel().unwrap().declare_queue("q").unwrap();
    assert!(broker.queue("q").is_some());
    connection.close().unwrap();
}

#[test]
fn a_dropped_pipe_ends_its_connection() {
    let broker = Broker::start().unwrap();
    let mut pipe = broker.pipe();
    let Script(handshake) = opening(tune_ok(1, 8192, 0));
    smol::block_on(smol::io::AsyncWriteExt::write_all(&mut pipe, &handshake)).unwrap();
    eventually(|| broker.connection_count() == 1);
    drop(pipe);
    eventually(|| broker.connection_count() == 0);
}
