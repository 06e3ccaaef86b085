//! Which endpoint is tried, when, and for how long.

use std::collections::BTreeSet;

use amqp_sansio::Stage;

use crate::support::*;

fn world(endpoints: usize, policy: Policy, seed: u64) -> World {
    World::new(broker(), vec![config(); endpoints], policy, seed)
}

fn take_down(world: &mut World, endpoints: impl IntoIterator<Item = usize>) {
    world.unreachable.extend(endpoints.into_iter().map(|endpoint| (endpoint, Loss::BothSides)));
    world.lose(Loss::BothSides);
}

fn dial(endpoint: usize, attempt: u32) -> Event<'static> {
    Event::Dial { endpoint, attempt }
}

fn dropped(stage: Stage) -> Error {
    Error::Disconnected { peer: Side::Server, stage }
}

fn failed(endpoint: usize) -> Event<'static> {
    Event::AttemptFailed { endpoint, cause: dropped(Stage::Greeting) }
}

/// The pauses before the first dials of an outage that does not end.
fn pauses(endpoints: usize, policy: Policy, seed: u64, count: usize) -> Vec<Duration> {
    let (mut world, _) = world(endpoints, policy, seed).opened();
    take_down(&mut world, 0..endpoints);
    let mut pause = || {
        let before = world.now;
        world.until_dial();
        world.now - before
    };
    (0..count).map(|_| pause()).collect()
}

#[test]
fn a_first_connect_moves_on_from_an_endpoint_that_is_down() {
    let mut world = world(3, Policy::new(), 1);
    take_down(&mut world, [0]);
    let events = world.settle();
    assert_eq!(steps(&events), [dial(0, 1), failed(0), dial(1, 2)]);
    assert_eq!(events.last(), Some(&Event::Client(ClientEvent::Opened)));
}

#[test]
fn a_reconnect_tries_the_endpoints_in_turn_and_reports_each_step() {
    let (mut world, _) = world(3, Policy::new(), 1).opened();
    take_down(&mut world, [1, 2]);
    let lost = Event::Lost(dropped(Stage::Open));
    assert_eq!(
        steps(&world.recovered()),
        [lost, dial(1, 1), failed(1), dial(2, 2), failed(2), dial(0, 3), Event::Recovered]
    );
}

#[test]
fn each_endpoint_is_dialled_with_its_own_login() {
    let endpoints = ["a", "b"].map(|name| config().credentials(name, name)).into();
    let (mut world, _) = World::new(Script::new(), endpoints, Policy::new(), 1).opened();
    world.bounce();
    assert_eq!(world.peer.secrets, ["a:a", "b:b"]);
}

#[test]
fn a_first_connect_that_fails_says_why_for_each_endpoint_and_ends() {
    let endpoints = vec![config(), config(), config().password("wrong")];
    let mut world = World::new(broker(), endpoints, Policy::new(), 1);
    world.unreachable = [(0, Loss::BothSides), (1, Loss::Silent)].into();
    let causes = steps(&world.pass(PATIENCE)).into_iter().filter_map(|step| match step {
        Event::AttemptFailed { cause, .. } => Some(cause),
        _ => None,
    });
    let [down, silent, refused] = &Vec::from_iter(causes)[..] else { panic!("not one for each") };
    assert_eq!((down, silent), (&dropped(Stage::Greeting), &Error::Timeout(Stage::Greeting)));
    assert_eq!(refused.code(), Some(ReplyCode::ACCESS_REFUSED));
    assert_eq!(world.failure.as_ref(), Some(refused));
    assert!(world.client.is_finished());
}

#[test]
fn a_first_connect_can_be_told_to_wait_for_the_broker() {
    let mut world = world(1, Policy::new().retry_first_connect(true), 1);
    take_down(&mut world, [0]);
    assert!(dials(&world.pass(60 * SECOND)) > 5);
    assert_eq!(world.client.open_channel(), Err(Error::TryLater(Fault::NotOpenYet)));
    world.unreachable.clear();
    assert_eq!(world.pass(10 * SECOND).last(), Some(&Event::Client(ClientEvent::Opened)));
}

#[test]
fn no_endpoint_or_one_that_cannot_be_used_is_refused_at_once() {
    let new = |endpoints| RecoveringClient::new(endpoints, Policy::new(), 1, Instant::ZERO);
    assert_eq!(new(vec![]).unwrap_err(), Error::Misuse(Fault::NoEndpoint));
    assert!(new(vec![config(), config().virtual_host("v".repeat(256))]).is_err());
}

#[test]
fn the_backoff_doubles_up_to_its_cap_less_a_jitter_of_up_to_half() {
    let policy = Policy::new().initial_backoff(SECOND).max_backoff(20 * SECOND);
    let fulls = [1, 2, 4, 8, 16].into_iter().chain([20; 70]).map(|seconds| seconds * SECOND);
    for (pause, full) in pauses(1, policy, 7, 75).into_iter().zip(fulls) {
        assert!(full / 2 < pause && pause <= full, "{pause:?} of {full:?}");
    }
}

#[test]
fn the_pause_comes_between_rounds_and_not_between_endpoints() {
    let has_paused = pauses(3, Policy::new(), 1, 6).into_iter().map(|pause| !pause.is_zero());
    assert_eq!(Vec::from_iter(has_paused), [true, false, false, true, false, false]);
}

#[test]
fn the_backoff_starts_again_after_a_recovery() {
    let (mut world, _) = start();
    take_down(&mut world, [0]);
    world.pass(60 * SECOND);
    world.unreachable.clear();
    world.recovered();
    let before = world.now;
    assert_eq!(steps(&world.bounce())[1], dial(0, 1));
    assert!(world.now - before <= Policy::new().initial_backoff);
}

#[test]
fn one_seed_gives_one_series_of_pauses() {
    let series = |seed| pauses(1, Policy::new(), seed, 8);
    assert_eq!(series(5), series(5));
    assert_ne!(series(5), series(6));
}

#[test]
fn the_jitter_spreads_even_seeds_that_are_alike() {
    let policy = Policy::new().initial_backoff(SECOND).max_backoff(SECOND);
    for shift in [0, 32, 56] {
        // Which quarter of its range each of the first two pauses is in. If all pairs occur, then
        // clients that have collided once are not bound to collide again.
        let quarters = |seed: u64| {
            let pauses = pauses(1, policy, seed << shift, 2);
            Vec::from_iter(pauses.iter().map(|pause| (SECOND - *pause).as_millis() / 125))
        };
        assert_eq!(BTreeSet::from_iter((0..100).map(quarters)).len(), 16, "shifted by {shift}");
    }
}

#[test]
fn recovery_gives_up_at_the_limit_on_attempts() {
    let (mut world, channel) = world(2, Policy::new().max_attempts(3), 1).opened();
    take_down(&mut world, [0, 1]);
    let events = world.pass(PATIENCE);
    assert_eq!((dials(&events), steps(&events).pop()), (3, Some(Event::GaveUp)));
    assert_eq!(world.failure, Some(dropped(Stage::Greeting)));
    assert_eq!(world.publish(channel, "q", "late"), Err(dropped(Stage::Greeting)));
    assert!(world.client.is_finished() && world.client.deadline().is_none());
}

#[test]
fn the_limit_on_attempts_is_for_each_outage() {
    let (mut world, _) = start_with(broker(), Policy::new().max_attempts(1));
    assert_eq!(dials(&[world.bounce(), world.bounce(), world.bounce()].concat()), 3);
}

#[test]
fn an_attempt_has_failed_if_the_server_ends_it_over_a_channels_settings() {
    let (mut world, channel) = start_with(Script::new(), Policy::new().max_attempts(3));
    world.call(channel, BasicQos::new(5).global(true));
    world.peer.refuse(ReplyCode::NOT_IMPLEMENTED, |method| method.kind() == MethodKind::BasicQos);
    world.lose(Loss::BothSides);
    let events = world.pass(10 * SECOND);
    assert_eq!((dials(&events), steps(&events).pop()), (3, Some(Event::GaveUp)));
}

#[test]
fn a_forced_close_is_answered_and_recovered_from() {
    for code in [ReplyCode::CONNECTION_FORCED, ReplyCode::SUCCESS] {
        let (mut world, _) = start();
        world.peer.close_connections(code, "maintenance");
        let lost = steps(&world.settle());
        assert!(matches!(&lost[..], [Event::Lost(cause)] if cause.code() == Some(code)));
        assert_eq!(world.count_sent(MethodKind::ConnectionCloseOk), 1);
        assert_eq!(dials(&world.recovered()), 1);
    }
}

#[test]
fn a_silent_network_is_noticed_in_two_heartbeats_and_recovered_from() {
    let (mut world, _) = start();
    world.lose(Loss::Silent);
    assert_eq!(steps(&world.pass(2 * HEARTBEAT)), [Event::Lost(Error::HeartbeatMissed)]);
    world.recovered();
}

#[test]
fn with_recovery_off_the_first_loss_is_final_and_nothing_is_recorded() {
    let (mut world, channel) = start_with(broker(), Policy::off());
    world.subscribe(channel, QueueDeclare::new("q"));
    assert_eq!(world.client.recorded(), 0);
    world.lose(Loss::BothSides);
    assert_eq!(world.pass(PATIENCE), []);
    assert_eq!(world.failure, Some(dropped(Stage::Open)));
}
