//! What the fuzzers in `fuzz/` have found.

use std::time::Duration;

use amqp_sansio::method::*;
use amqp_sansio::wire::{Frame, Payload};
use amqp_sansio::{Client, ClientConfig, Error, Instant};

/// An open client with a heartbeat period of one second, and nothing to write.
fn open_client() -> Client {
    let start = ConnectionStart::default().version_minor(9).mechanisms("PLAIN");
    let tune = ConnectionTune::default().heartbeat(1);
    let mut bytes = Vec::new();
    for method in [start.into(), tune.into(), ConnectionOpenOk {}.into()] {
        Frame { channel: 0, payload: Payload::Method(method) }.encode(&mut bytes).unwrap();
    }
    let mut client = Client::new(&ClientConfig::new(), Instant::ZERO).unwrap();
    let mut input = &bytes[..];
    while client.receive(&mut input, Instant::ZERO).unwrap().is_some() {}
    client.advance_output(client.buffered());
    client
}

#[test]
fn one_timeout_notices_silence_even_as_it_extends_a_close() {
    let mut client = open_client();
    let channel = client.open_channel().unwrap();
    // It waits for the channel to open, so the close waits too and heartbeats go on.
    client.request(channel, QueueDeclare::new("jobs")).unwrap();
    client.close(Instant::ZERO);
    client.advance_output(1);

    let late = Instant::from(client.close_timeout() + Duration::from_secs(1));
    assert_eq!(client.handle_timeout(late), Err(Error::HeartbeatMissed));
    assert_eq!(client.deadline(), None);
}
