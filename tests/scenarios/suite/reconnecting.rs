//! Noticing a loss, choosing an endpoint, and giving up.

use std::io::ErrorKind;

use super::*;

pub async fn a_silent_network_is_survived(target: Target) {
    let relay = Relay::to(&target.url());
    let options = target.options_at(&relay.url).heartbeat(Duration::from_secs(1));
    let application = Application::start(options).await;
    relay.set_flow(Flow::Silent);
    let cause = application.survives().await;
    assert_matches!(cause, Error::Protocol(amqp_sansio::Error::HeartbeatMissed));
}

pub async fn a_hard_error_fails_its_call_and_is_survived(target: Target) {
    let mut client = Relayed::start(&target).await;
    let refusal = err!(client.channel.call(BasicQos::new(1).prefetch_size(1)));
    for error in [refusal, lost(&mut client.events).await] {
        assert_closed_by_broker(&error, 540, "NOT_IMPLEMENTED");
    }
    assert_matches!(recovered(&mut client.events).await[..], []);
    client.assert_works().await;
}

pub async fn a_tls_connection_is_recovered(target: Target) {
    let relay = Relay::to(&target.tls_url());
    let application = Application::start(target.options_at(&relay.url)).await;
    relay.cut();
    application.survives().await;
    assert_eq!(relay.links(), 2);
    assert!(!relay.has_heard("jobs.new"));
}

pub async fn each_outage_is_told_in_order_with_its_attempts(target: Target) {
    let mut client = Relayed::start(&target).await;
    let relay = client.relay.address.to_string();
    for _ in 0..2 {
        client.go_down().await;
        assert!(!client.connection.is_open());
        for number in 1.. {
            assert_matches!(&next_event(&mut client.events).await, ConnectionEvent::Reconnecting { endpoint, attempt } if **endpoint == relay && *attempt == number);
            match next_event(&mut client.events).await {
                ConnectionEvent::AttemptFailed { endpoint, .. } => assert_eq!(*endpoint, relay),
                ConnectionEvent::Recovered if number > 2 => break,
                other => panic!("{other:?} came after attempt {number}"),
            }
            if number == 2 {
                client.relay.admit(Admission::Forward);
            }
        }
    }
    client.assert_works().await;
    assert_matches!(wait!(client.events.recv()), None);
}

pub async fn connect_and_reconnect_pass_over_an_endpoint_that_is_down(target: Target) {
    let [first, last] = [(); 2].map(|()| Relay::to(&target.url()));
    let down = Relay::refusing(&target.url());
    let options = target.options_at_any_of(&[&down.url, &first.url, &down.url, &last.url]);
    let mut client = Relayed::through(first, options).await;
    assert_eq!((client.relay.links(), last.links()), (1, 0));

    client.go_down().await;
    assert_matches!(&next_event(&mut client.events).await, ConnectionEvent::Reconnecting { endpoint, .. } if **endpoint == down.address.to_string());
    assert_matches!(&next_event(&mut client.events).await, ConnectionEvent::AttemptFailed { cause: Error::Connect { cause, .. }, .. } if cause.kind() == ErrorKind::ConnectionRefused);
    recovered(&mut client.events).await;
    assert_eq!(last.links(), 1);
    client.assert_works().await;
}

pub async fn an_endpoint_that_never_answers_is_passed_over(target: Target) {
    let [first, mute] = [(); 2].map(|()| Relay::to(&target.url()));
    mute.admit(Admission::NeverAnswer);
    let hasty = format!("{}?connection_timeout={}", mute.url, MOMENT.as_millis());
    let options = target.options_at_any_of(&[&first.url, &hasty]);
    let mut client = Relayed::through(first, options).await;
    client.go_down().await;
    next_event(&mut client.events).await;
    assert_matches!(
        next_event(&mut client.events).await,
        ConnectionEvent::AttemptFailed {
            cause: Error::Protocol(amqp_sansio::Error::Timeout(_)),
            ..
        }
    );
    client.come_back().await;
    client.assert_works().await;
}

pub async fn a_failed_first_connect_gives_each_endpoints_reason(target: Target) {
    let down = Relay::refusing(&target.url());
    let [rude, strict] = [(); 2].map(|()| Relay::to(&target.url()));
    rude.admit(Admission::HangUp);
    let options = target.options_at_any_of(&[&down.url, &rude.url, &strict.url]);
    let error = err!(connect(options.virtual_host("no-such-vhost")));

    let Error::EndpointsFailed(causes) = &error else { panic!("{error}") };
    let names = [&down, &rude, &strict].map(|relay| relay.address.to_string());
    assert_eq!(Vec::from_iter(causes.iter().map(|(name, _)| name.to_string())), names);
    assert!(names.iter().all(|name| error.to_string().contains(name)), "{error}");
    assert_matches!(&causes[0].1, Error::Connect { cause, .. } if cause.kind() == ErrorKind::ConnectionRefused);
    assert_matches!(causes[1].1, Error::Protocol(amqp_sansio::Error::Disconnected { .. }));
    assert_closed_by_broker(&causes[2].1, 530, "no-such-vhost");
    assert_eq!(strict.links(), 1);
}

pub async fn giving_up_ends_every_handle_with_the_last_failure(target: Target) {
    let policy = eager().max_attempts(3);
    let mut client = Relayed::with(&target, |options| options.recovery(policy)).await;
    let mut consumer = ok!(client.channel.consume(&client.queue));
    client.go_down().await;
    let Relayed { connection, channel, queue, events, .. } = &mut client;
    for error in [
        err!(channel.publish("", &*queue, "waits in vain")),
        err!(consumer.recv()),
        wait!(channel.closed()),
        wait!(connection.closed()),
        err!(connection.open_channel()),
        err!(connection.close()),
    ] {
        use amqp_sansio::{Error::Disconnected, Stage::Greeting};
        assert_matches!(error, Error::Protocol(Disconnected { stage: Greeting, .. }));
    }
    for _ in 0..3 {
        assert_matches!(next_event(events).await, ConnectionEvent::Reconnecting { .. });
        assert_matches!(next_event(events).await, ConnectionEvent::AttemptFailed { .. });
    }
    assert_matches!(next_event(events).await, ConnectionEvent::GaveUp);
    assert_matches!(wait!(events.recv()), None);
}

pub async fn a_stream_of_the_callers_own_is_not_recovered(target: Target) {
    let relay = Relay::to(&target.url());
    let socket = ok!(TcpStream::connect(relay.address));
    let connection = ok!(connect_stream(socket, target.options_at(&relay.url)));
    relay.cut();
    let end = wait!(connection.closed());
    assert_matches!(end, Error::Protocol(amqp_sansio::Error::Disconnected { .. }));
    assert_eq!(relay.links(), 1);
}
