//! Refused logins, and tokens that expire.

use amqp_sansio::recovery::Credentials;

use crate::support::*;

const DUE: Event<'static> = Event::CredentialsDue;

fn scripted() -> World<Script> {
    start_with(Script::new(), Policy::new().max_refusals(5)).0
}

fn supply(world: &mut World<Script>, token: &str) {
    world.client.set_credentials(&Credentials::new(token).expires_in(400 * SECOND), world.now);
}

fn refuse_logins(script: &mut Script) {
    script.set_rule(|server, event, now| {
        matches!(event, server::Event::Login(_)) && server.refuse_login("no", now).is_ok()
    });
}

fn hang_up_on_logins(script: &mut Script) {
    script.set_rule(|server, event, _| {
        matches!(event, server::Event::Login(_)).then(|| server.abort(Error::Aborted)).is_some()
    });
}

/// How many attempts an outage got, if recovery gave up within ten minutes.
fn attempts_to_give_up(mut world: World<Script>) -> Option<usize> {
    world.lose(Loss::BothSides);
    let events = world.pass(600 * SECOND);
    steps(&events).contains(&Event::GaveUp).then(|| dials(&events))
}

#[test]
fn a_transport_that_fails_during_the_login_may_be_a_refusal_too() {
    let config = config().capability("authentication_failure_close", false);
    let policy = Policy::new().max_refusals(1);
    let (mut world, _) = World::new(Script::new(), vec![config], policy, 1).opened();
    world.lose(Loss::BothSides);
    world.until_sent(MethodKind::ConnectionStartOk);
    let cause = amqp_sansio::TransportError::new(std::fmt::Error);
    world.client.handle_transport_error(cause.clone());
    let failed = Event::AttemptFailed { endpoint: 0, cause: Error::Transport(cause) };
    assert_eq!(world.settle(), [failed, Event::GaveUp]);
}

#[test]
fn a_deferred_mechanism_is_asked_again_on_each_connection() {
    let config = config().auth([amqp_sansio::client::Auth::Deferred("PLAIN".into())]);
    let mut world = World::new(Script::new(), vec![config], Policy::new(), 1);
    for (response, last) in
        [("\0ann\0one", Event::Client(ClientEvent::Opened)), ("\0ann\0two", Event::Recovered)]
    {
        world.until(|event| matches!(event, Event::Client(ClientEvent::Challenge { .. })));
        world.client.answer_challenge(Ok(response.into()));
        world.until(|event| *event == last);
        world.lose(Loss::BothSides);
    }
    assert_eq!(world.peer.secrets, ["ann:one", "ann:two"]);
}

#[test]
fn refused_credentials_are_tried_only_so_often() {
    let (mut world, _) = start_with(Script::new(), Policy::new().max_refusals(3));
    refuse_logins(&mut world.peer);
    assert_eq!(attempts_to_give_up(world), Some(3));
}

#[test]
fn by_default_a_login_that_has_once_worked_is_tried_for_ever_and_each_refusal_is_reported() {
    let (mut world, _) = start_with(Script::new(), Policy::new());
    refuse_logins(&mut world.peer);
    world.lose(Loss::BothSides);
    let events = world.pass(PATIENCE);
    let is_refusal = |it: &&Event<'_>| matches!(it, Event::AttemptFailed { cause, .. } if cause.code() == Some(ReplyCode::ACCESS_REFUSED));
    assert!(dials(&events) > 360 && events.iter().filter(is_refusal).count() == dials(&events));
    world.peer.set_rule(|_, _, _| false);
    world.recovered();
}

#[test]
fn a_lazy_first_connect_waits_out_refusals() {
    let mut world = World::new(Script::new(), vec![config()], Policy::new().lazy(), 1);
    refuse_logins(&mut world.peer);
    world.pass(PATIENCE);
    world.peer.set_rule(|_, _, _| false);
    world.opened();
}

#[test]
fn a_refused_virtual_host_is_tried_only_so_often() {
    let mut world = scripted();
    world.peer.set_rule(|server, event, now| {
        matches!(event, server::Event::VirtualHost(_))
            && server.refuse_virtual_host("no", now).is_ok()
    });
    assert_eq!(attempts_to_give_up(world), Some(5));
}

#[test]
fn a_full_virtual_host_is_tried_until_it_has_room() {
    let mut world = scripted();
    world.peer.set_rule(|server, event, now| {
        let text = "access to vhost '/' refused for user 'guest': connection limit (1) is reached";
        matches!(event, server::Event::VirtualHost(_))
            && server.refuse_virtual_host(text, now).is_ok()
    });
    assert_eq!(attempts_to_give_up(world), None);
}

#[test]
fn a_hang_up_at_login_is_a_refusal_only_from_a_server_that_has_no_other_way_to_refuse() {
    for (can_say_so, attempts) in [(false, Some(5)), (true, None)] {
        let mut world = scripted();
        let config = world.peer.config.clone();
        world.peer.config = config.capability("authentication_failure_close", can_say_so);
        hang_up_on_logins(&mut world.peer);
        assert_eq!(attempts_to_give_up(world), attempts);
    }
}

#[test]
fn a_first_connect_that_waits_for_the_broker_does_not_wait_out_refusals() {
    let policy = Policy::new().retry_first_connect(true);
    let mut world = World::new(broker(), vec![config().password("wrong")], policy, 1);
    assert_eq!(dials(&world.pass(PATIENCE)), 5);
    assert_eq!(world.failure.unwrap().code(), Some(ReplyCode::ACCESS_REFUSED));
}

#[test]
fn a_token_is_asked_for_in_time_and_sent_with_update_secret() {
    let mut world = World::new(Script::new(), vec![config()], Policy::new(), 1);
    world.until_dial();
    supply(&mut world, "first");
    world.until(|event| *event == DUE);
    assert_eq!(world.now - Instant::ZERO, 300 * SECOND);
    supply(&mut world, "second");
    assert_eq!(world.pass(299 * SECOND), []);
    assert_eq!(world.peer.secrets, ["guest:first", "update:second"]);
    assert_eq!(world.pass(SECOND), [DUE]);
}

#[test]
fn a_slow_provider_is_asked_again_while_the_heartbeats_go_on() {
    let mut world = scripted();
    supply(&mut world, "token");
    let events = world.pass(399 * SECOND);
    assert!(events.len() > 3 && events.iter().all(|event| *event == DUE), "{events:?}");
    assert!(world.client.is_open() && world.peer.server.is_open());
}

#[test]
fn a_secret_that_is_unchanged_or_does_not_expire_causes_nothing() {
    let mut world = scripted();
    supply(&mut world, "guest");
    world.client.set_credentials(&Credentials::new("guest"), world.now);
    assert_eq!(world.pass(PATIENCE), []);
    assert_eq!(world.peer.secrets, ["guest:guest"]);
}

#[test]
fn a_reconnect_to_any_endpoint_uses_the_newest_token() {
    let (mut world, _) = World::new(Script::new(), vec![config(); 2], Policy::new(), 1).opened();
    supply(&mut world, "unsent");
    world.bounce();
    world.begin_outage();
    world.client.set_credentials(&Credentials::new("newest").username("app"), world.now);
    world.recovered();
    assert_eq!(world.peer.secrets, ["guest:guest", "guest:unsent", "app:newest"]);
}

#[test]
fn a_token_that_comes_just_too_late_for_the_login_is_sent_once_the_connection_is_open() {
    let mut world = scripted();
    world.lose(Loss::BothSides);
    world.until_sent(MethodKind::ConnectionStartOk);
    supply(&mut world, "late");
    world.recovered();
    assert_eq!(world.peer.secrets[1..], ["guest:guest", "update:late"]);
}

#[test]
fn the_applications_own_update_secret_holds_for_the_next_login_even_if_it_is_cut_off() {
    let mut world = scripted();
    let update = ConnectionUpdateSecret { new_secret: "own".into(), reason: "".into() };
    let request = world.client.request(ChannelId::CONNECTION, update).unwrap();
    assert_eq!(ended_request(&world.bounce()[0]), Some(request));
    assert_eq!(world.peer.secrets[1..], ["guest:own"]);
}

#[test]
fn a_refused_token_is_a_loss_that_a_better_token_mends() {
    let mut world = scripted();
    world.peer.refuse(ReplyCode::NOT_ALLOWED, |m| m.kind() == MethodKind::ConnectionUpdateSecret);
    supply(&mut world, "bad");
    let lost = &steps(&world.until_dial())[0];
    assert!(matches!(lost, Event::Lost(cause) if cause.code() == Some(ReplyCode::NOT_ALLOWED)));
    supply(&mut world, "good");
    world.recovered();
    assert_eq!(world.peer.secrets[1..], ["update:bad", "guest:good"]);
}
