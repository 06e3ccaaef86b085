//! A client, a peer and the network between them.

mod network;
mod script;
mod shorthand;
mod world;

pub use std::time::Duration;

pub use amqp_sansio::client::{Delivery, Event as ClientEvent, Outcome};
pub use amqp_sansio::method::*;
pub use amqp_sansio::recovery::{Entity, Event, Policy, RecoveringClient};
pub use amqp_sansio::{
    ChannelId, ClientConfig, Error, ExchangeKind, Fault, Instant, ReplyCode, RequestId, server,
};
pub use amqp_sansio_broker::{Config, Model};

pub use self::network::{Cut, Direction, Loss, Peer};
pub use self::script::Script;
pub use self::world::World;

pub const SECOND: Duration = Duration::from_secs(1);
pub const HEARTBEAT: Duration = Duration::from_secs(10);
/// What takes longer than this counts as waiting for ever.
pub const PATIENCE: Duration = Duration::from_secs(3600);
pub const STALE: Result<(), Error> = Err(Error::Misuse(Fault::StaleDelivery));

pub fn config() -> ClientConfig {
    ClientConfig::new().heartbeat(HEARTBEAT)
}

pub fn broker() -> Model {
    Model::new(Config::new()).unwrap()
}

/// An open connection to an empty broker, with one channel.
pub fn start() -> (World, ChannelId) {
    start_with(broker(), Policy::new())
}

pub fn start_with<P: Peer>(peer: P, policy: Policy) -> (World<P>, ChannelId) {
    World::new(peer, vec![config()], policy, 1).opened()
}

pub fn exchange(name: &str) -> ExchangeDeclare<'_> {
    ExchangeDeclare::new(name, ExchangeKind::Direct)
}

pub fn consume<'a>(queue: &'a str, tag: &'a str) -> BasicConsume<'a> {
    BasicConsume::new(queue).consumer_tag(tag)
}

pub fn bodies(broker: &Model, queue: &str) -> Vec<String> {
    broker
        .messages(queue)
        .unwrap()
        .iter()
        .map(|message| message.display_body().to_string())
        .collect()
}

/// Each as `exchange:key`.
pub fn bindings(broker: &Model, queue: &str) -> Vec<String> {
    let bindings = broker.queue(queue).unwrap().bindings;
    bindings.iter().map(|(source, key)| format!("{source}:{key}")).collect()
}

pub fn consumers(broker: &Model, queue: &str) -> usize {
    broker.queue(queue).unwrap().consumers
}

/// The steps of recovery among the events.
pub fn steps(events: &[Event<'_>]) -> Vec<Event<'static>> {
    let is_step =
        |event: &&Event<'_>| !matches!(event, Event::Client(_) | Event::ChannelClosed { .. });
    events.iter().filter(is_step).cloned().map(Event::into_owned).collect()
}

pub fn ended_request(event: &Event<'_>) -> Option<RequestId> {
    match event {
        Event::Client(event) => event.request(),
        _ => None,
    }
}

pub fn deliveries(events: &[Event<'static>]) -> Vec<Delivery<'static>> {
    let delivery = |event: &Event<'static>| match event {
        Event::Client(ClientEvent::Delivery(delivery)) => Some(delivery.clone()),
        _ => None,
    };
    events.iter().filter_map(delivery).collect()
}

/// Each publish's number and outcome.
pub fn outcomes(events: &[Event<'_>]) -> Vec<(u64, Outcome)> {
    let mut outcomes = Vec::new();
    for event in events {
        if let Event::Client(ClientEvent::Confirmed(run)) = event {
            outcomes.extend(run.numbers.clone().map(|number| (number, run.outcome.clone())));
        }
    }
    outcomes
}

/// What was not restored, each after the code of its refusal.
pub fn casualties(events: &[Event<'_>]) -> Vec<String> {
    let casualty = |step| match step {
        Event::NotRestored { entity, cause } => Some(describe(&entity, &cause)),
        _ => None,
    };
    steps(events).into_iter().filter_map(casualty).collect()
}

/// What has begun to wait, each after the code of its refusal.
pub fn waits(events: &[Event<'_>]) -> Vec<String> {
    let wait = |step| match step {
        Event::Waiting { entity, cause } => Some(describe(&entity, &cause)),
        _ => None,
    };
    steps(events).into_iter().filter_map(wait).collect()
}

fn describe(entity: &Entity, cause: &Error) -> String {
    format!("{} {entity}", cause.code().map_or(0, |code| code.0))
}

pub fn dials(events: &[Event<'_>]) -> usize {
    steps(events).iter().filter(|step| matches!(step, Event::Dial { .. })).count()
}
