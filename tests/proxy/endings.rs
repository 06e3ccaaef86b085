use std::io::{Read, Write};
use std::net::TcpStream;

use amqp_sansio::{ClientConfig, Instant, client};
use amqp_sansio_broker::Config;

use crate::program::eventually;
use crate::raw::Raw;
use crate::support::*;
use crate::{proxied, proxied_with, proxy_to, url};

#[test]
fn a_refusal_has_the_brokers_own_reason_and_closes_only_its_channel() {
    proxied(|broker, proxy| {
        let refusals = |connection: blocking::Connection| {
            let channel = || connection.open_channel().unwrap();
            let errors = [
                channel().purge_queue("missing").unwrap_err(),
                channel().publish("missing", "", "").unwrap().wait().unwrap_err(),
                channel().declare_queue(QueueDeclare::new("q").auto_delete(true)).unwrap_err(),
                channel().declare_queue("amq.q").unwrap_err(),
            ];
            errors.map(|error| error.close_reason().unwrap().clone())
        };
        let bystander = proxy.channel();
        let relayed = refusals(bystander.connection());
        assert_eq!(relayed.each_ref().map(|reason| reason.code.0), [404, 404, 406, 403]);
        assert_eq!(relayed, refusals(blocking::connect(broker.url()).unwrap()));
        bystander.publish("", "q", "").unwrap().wait().unwrap();
    });
}

#[test]
fn closed_channels_are_freed_upstream() {
    proxied_with(Config::new().configure(|c| c.channel_max(2)), |_, proxy| {
        let connection = blocking::connect(proxy.options()).unwrap();
        for _ in 0..50 {
            connection.open_channel().unwrap().close().unwrap();
            assert_code(connection.open_channel().unwrap().purge_queue("missing"), 404);
        }
        let _both = [(); 2].map(|()| connection.open_channel().unwrap());
        assert_code(connection.open_channel().and_then(|channel| channel.opened()), 530);
    });
}

#[test]
fn the_brokers_close_reaches_the_client_with_its_reason() {
    proxied(|broker, proxy| {
        for code in [320, 541, 200] {
            let connection = proxy.channel().connection();
            broker.close_connections(ReplyCode(code), "for maintenance");
            assert_code::<()>(Err(connection.closed()), code);
            assert_says::<()>(Err(connection.closed()), "for maintenance");
            eventually(|| broker.connection_count() == 0);
        }
    });
}

/// The embedded broker keeps no reasons, so here the upstream is a bare server.
#[test]
fn the_clients_name_and_closes_reach_the_broker_with_their_reasons() {
    let (listener, address) = listen();
    let proxy = proxy_to(address);
    let address = proxy.address.clone();
    bounded(move || {
        let client = std::thread::spawn(move || {
            let mut raw = Raw::open(&address, &ClientConfig::new().connection_name("billing"));
            raw.core.close_channel_with(raw.channel, ReplyCode(406), "bad message").unwrap();
            raw.until(|event| matches!(event, client::Event::ChannelClosed { .. }));
            raw.core.close_with(ReplyCode(541), "bad day", Instant::ZERO);
            raw.until(|event| matches!(event, client::Event::Closed(_)));
        });
        let server = blocking::accept(listener.accept().unwrap().0, &ServerOptions::new()).unwrap();
        server.authenticate(|_| true).and(server.accept_virtual_host()).unwrap();
        assert!(format!("{:?}", server.client_properties()).contains("billing"));
        must_be!(server.recv(), Ok(Some(Event::ChannelOpened(_))));
        let reason =
            must_be!(server.recv(), Ok(Some(Event::ChannelClosed { reason, .. })) => reason);
        assert!(reason.code.0 == 406 && reason.text == "bad message", "{reason}");
        assert_says(server.recv(), "541 bad day");
        client.join().unwrap();
    });
}

#[test]
fn a_close_is_answered_only_once_the_broker_has_the_publishes() {
    proxied(|broker, proxy| {
        let connection = proxy.channel().connection();
        let channel = connection.open_channel_without_confirms().unwrap();
        broker.go_silent(true);
        (0..100).for_each(|_| drop(channel.publish("", "q", "last words").unwrap()));
        let closing = std::thread::spawn(move || connection.close());
        std::thread::sleep(Duration::from_millis(300));
        assert!(!closing.is_finished());
        broker.go_silent(false);
        closing.join().unwrap().unwrap();
        assert_eq!(broker.queue("q").unwrap().ready, 100);
    });
}

#[test]
fn a_client_that_vanishes_or_falls_silent_gives_its_deliveries_back() {
    proxied(|broker, proxy| {
        broker.seed("q", "job").unwrap();
        for vanishes in [true, false] {
            let mut raw = Raw::open(&proxy.address, &ClientConfig::new().heartbeat(secs(1)));
            raw.core.request(raw.channel, BasicGet::new("q")).unwrap();
            raw.until(|event| matches!(event, client::Event::Fetched { .. }));
            let _silent = (!vanishes).then_some(raw);
            eventually(|| broker.connection_count() == 0);
            assert_eq!(broker.queue("q").unwrap().ready, 1);
        }
    });
}

#[test]
fn a_lost_or_silent_broker_closes_the_client_with_320() {
    proxied_with(Config::new().configure(|c| c.heartbeat(secs(1))), |broker, proxy| {
        let connection = proxy.channel().connection();
        broker.cut_connections();
        assert_says::<()>(Err(connection.closed()), "320 lost the broker: the peer dropped");

        let connection = proxy.channel().connection();
        broker.go_silent(true);
        assert_says::<()>(Err(connection.closed()), "320 lost the broker: the peer missed");
    });
}

#[test]
fn a_broker_that_cannot_be_reached_or_never_answers_refuses_the_client_with_320() {
    // A bound socket that does not listen refuses connections, and keeps others off the port.
    let refusing = tokio::net::TcpSocket::new_v4().unwrap();
    refusing.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let (_mute, address) = listen();
    let proxies = [proxy_to(refusing.local_addr().unwrap()), proxy_to(address)];
    let [unreachable, unanswered] = proxies.each_ref().map(url);
    bounded(move || {
        assert_says(blocking::connect(unreachable), "320 cannot reach the broker");
        assert_says(blocking::connect(unanswered), "320 lost the broker: timed out");
    });
}

#[test]
fn another_protocol_is_turned_away_and_never_reaches_the_broker() {
    proxied(|broker, proxy| {
        let mut socket = TcpStream::connect(&proxy.address).unwrap();
        socket.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        let mut answer = Vec::new();
        socket.read_to_end(&mut answer).unwrap();
        assert_eq!(answer, ProtocolHeader::AMQP_0_9_1.0);
        let _channel = proxy.channel();
        assert_eq!(broker.connection_count(), 1);
    });
}
