//! What the fuzzers in `fuzz/` have found.

use std::time::Duration;

use amqp_sansio::client::{Event, Outcome};
use amqp_sansio::method::*;
use amqp_sansio::recovery::{Policy, RecoveringClient};
use amqp_sansio::wire::{ContentHeader, Frame, Payload};
use amqp_sansio::{Client, ClientConfig, Error, Fault, Instant, Properties};

/// A server's whole handshake, with a heartbeat period of one second.
fn handshake() -> Vec<u8> {
    let start = ConnectionStart::default().version_minor(9).mechanisms("PLAIN");
    let tune = ConnectionTune::default().heartbeat(1);
    let mut bytes = Vec::new();
    for method in [start.into(), tune.into(), ConnectionOpenOk {}.into()] {
        Frame { channel: 0, payload: Payload::Method(method) }.encode(&mut bytes).unwrap();
    }
    bytes
}

/// An open client with nothing to write.
fn open_client() -> Client {
    let mut client = Client::new(&ClientConfig::new(), Instant::ZERO).unwrap();
    let mut input = &handshake()[..];
    while client.receive(&mut input, Instant::ZERO).unwrap().is_some() {}
    client.advance_output(client.buffered());
    client
}

#[test]
fn one_timeout_notices_silence_even_as_it_extends_a_close() {
    let mut client = open_client();
    let channel = client.open_channel().unwrap();
    // The cancel waits for the consume's reply, so the close waits too and heartbeats go on.
    client.request(channel, BasicConsume::new("jobs").consumer_tag("c")).unwrap();
    client.request(channel, BasicCancel::new("c")).unwrap();
    client.close(Instant::ZERO);
    client.advance_output(1);

    let late = Instant::from(client.close_timeout() + Duration::from_secs(1));
    assert_eq!(client.handle_timeout(late), Err(Error::HeartbeatMissed));
    assert_eq!(client.deadline(), None);
}

#[test]
fn returns_out_of_order_are_each_tied_to_their_own_publish() {
    let mut client = open_client();
    let channel = client.open_channel().unwrap();
    client.request(channel, ConfirmSelect::default()).unwrap();
    // Only the timestamp tells them apart.
    let stamped = |number| Properties::new().with_timestamp(number);
    for number in 1..=3 {
        let (publish, properties) =
            (BasicPublish::new("", "jobs").mandatory(true), stamped(number));
        client
            .publish(channel, &publish, amqp_sansio::Content::new("").properties(&properties))
            .unwrap();
    }

    let mut bytes = Vec::new();
    let mut send = |payload: Payload<'_>| Frame { channel: 1, payload }.encode(&mut bytes).unwrap();
    send(Payload::Method(ChannelOpenOk {}.into()));
    send(Payload::Method(ConfirmSelectOk {}.into()));
    for number in [2, 1] {
        send(Payload::Method(BasicReturn::default().routing_key("jobs").into()));
        send(Payload::Header(ContentHeader { body_size: 0, properties: stamped(number).view() }));
    }
    send(Payload::Method(BasicAck { delivery_tag: 3, multiple: true }.into()));

    let (mut input, mut tied, mut outcomes) = (&bytes[..], Vec::new(), Vec::new());
    while let Some(event) = client.receive(&mut input, Instant::ZERO).unwrap() {
        match event {
            Event::Returned(returned) => tied.push(returned.publish.map(|id| id.number)),
            Event::Confirmed(confirmed) => outcomes.push((confirmed.numbers, confirmed.outcome)),
            _ => {}
        }
    }
    assert_eq!(tied, [Some(2), Some(1)]);
    assert_eq!(
        outcomes,
        [(1..=1, Outcome::Returned), (2..=2, Outcome::Returned), (3..=3, Outcome::Acked)]
    );
}

#[test]
fn a_queue_whose_name_recovery_could_never_learn_is_refused() {
    let mut client =
        RecoveringClient::new(vec![ClientConfig::new()], Policy::new(), 0, Instant::ZERO).unwrap();
    let mut input = &handshake()[..];
    while client.receive(&mut input, Instant::ZERO).unwrap().is_some() {}
    let channel = client.open_channel().unwrap();

    let nameless = client.send(channel, QueueDeclare::temporary().no_wait(true));
    assert_eq!(nameless, Err(Error::Misuse(Fault::QueueNameRequired)));
    assert_eq!(client.send(channel, QueueDeclare::new("jobs").no_wait(true)), Ok(()));
}

#[test]
fn a_cancel_from_the_server_spares_the_consumer_that_waits_to_reuse_the_tag() {
    let mut client = open_client();
    let hear = |client: &mut Client, method: Method<'_>| {
        let mut bytes = Vec::new();
        Frame { channel: 1, payload: Payload::Method(method) }.encode(&mut bytes).unwrap();
        client.receive(&mut &bytes[..], Instant::ZERO).unwrap().expect("an event").into_owned()
    };
    let (channel, consume) =
        (client.open_channel().unwrap(), BasicConsume::new("q").consumer_tag("c"));
    client.request(channel, consume.clone()).unwrap();
    hear(&mut client, ChannelOpenOk {}.into());
    hear(&mut client, BasicConsumeOk::default().consumer_tag("c").into());

    client.request(channel, BasicCancel::new("c")).unwrap();
    client.request(channel, consume.clone()).unwrap();
    hear(&mut client, BasicCancel::new("c").no_wait(true).into());
    hear(&mut client, BasicCancelOk::default().consumer_tag("c").into());
    hear(&mut client, BasicConsumeOk::default().consumer_tag("c").into());
    assert_eq!(client.request(channel, consume), Err(Error::Misuse(Fault::DuplicateConsumer)));
}
