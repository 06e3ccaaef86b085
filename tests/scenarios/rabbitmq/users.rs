//! Recovery while an operator changes what the user may do.

use std::time::Duration;

use amqp_sansio_adapters::blocking::{self, Channel, Connection, Events};
use amqp_sansio_adapters::method::QueueDeclare;
use amqp_sansio_adapters::{ConnectionEvent, Options, Policy, ReplyCode};

use super::{run, script};
use crate::relay::Relay;
use crate::target::{PATIENCE, Target, unique};

struct User {
    name: String,
    relay: Relay,
    options: Options,
}

impl User {
    /// One that the broker has yet to be told of.
    fn new(target: &Target) -> Self {
        let (name, relay) = (unique("user"), Relay::to(&target.url()));
        let policy = Policy::new().max_backoff(Duration::from_millis(200));
        let options = target.options_at(&relay.url).credentials(&name, "secret").recovery(policy);
        Self { name, relay, options }
    }

    fn add(&self) {
        script("ctl", &["add_user", &self.name, "secret"]);
    }

    fn allow(&self, read: &str) {
        script("ctl", &["set_permissions", &self.name, ".*", ".*", read]);
    }

    fn connect(&self) -> (Connection, Channel, Events) {
        self.add();
        self.allow(".*");
        let connection = blocking::connect(self.options.clone()).unwrap();
        let (channel, events) = (connection.open_channel().unwrap(), connection.events());
        channel.opened().unwrap();
        (connection, channel, events)
    }
}

#[track_caller]
fn until(events: &mut Events, is_meant: impl Fn(&ConnectionEvent) -> bool) {
    while !is_meant(&events.recv_timeout(PATIENCE).unwrap().expect("the connection has ended")) {}
}

fn until_refused(events: &mut Events, code: ReplyCode, times: usize) {
    for _ in 0..times {
        until(
            events,
            |it| matches!(it, ConnectionEvent::AttemptFailed { cause, .. } if cause.code() == Some(code)),
        );
    }
}

fn is_recovered(event: &ConnectionEvent) -> bool {
    matches!(event, ConnectionEvent::Recovered)
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_user_that_is_missing_for_a_while_is_waited_for() {
    run("a missing user", |target| {
        let user = User::new(&target);
        let (connection, channel, mut events) = user.connect();
        script("ctl", &["delete_user", &user.name]);
        until_refused(&mut events, ReplyCode::ACCESS_REFUSED, 8);
        user.add();
        user.allow(".*");
        until(&mut events, is_recovered);
        channel.declare_queue(QueueDeclare::temporary()).unwrap();
        connection.close().unwrap();
    });
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_lazy_connections_publish_outlasts_a_user_that_has_no_permissions_yet() {
    run("no permissions yet", |target| {
        let user = User::new(&target);
        user.add();
        let connection = blocking::connect_lazy(user.options.clone()).unwrap();
        let mut events = connection.events();
        let early = connection.open_channel().unwrap().publish("amq.fanout", "", "").unwrap();
        until_refused(&mut events, ReplyCode::NOT_ALLOWED, 8);
        user.allow(".*");
        early.wait().unwrap();
        connection.close().unwrap();
    });
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_limit_on_the_users_channels_ends_no_recovery() {
    run("a limit on channels", |target| {
        let user = User::new(&target);
        let (connection, channel, mut events) = user.connect();
        script("ctl", &["set_user_limits", &user.name, r#"{"max-channels": 1}"#]);
        let queue = channel.declare_queue(QueueDeclare::temporary()).unwrap();

        let refusal = connection.open_channel().unwrap().opened().unwrap_err();
        assert_eq!(refusal.code(), Some(ReplyCode::NOT_ALLOWED), "{refusal}");
        until(&mut events, is_recovered);

        user.relay.strand();
        until_refused(&mut events, ReplyCode::NOT_ALLOWED, 8);
        user.relay.release_stranded();
        until(&mut events, is_recovered);
        channel.publish("", &queue, "").unwrap().wait().unwrap();
    });
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_consumer_waits_for_its_permission_to_come_back() {
    run("no permission to read", |target| {
        let user = User::new(&target);
        let (_connection, channel, mut events) = user.connect();
        let queues = ["allowed", "forbidden"].map(unique);
        let [mut allowed, mut forbidden] = queues.each_ref().map(|queue| {
            channel.declare_queue(QueueDeclare::new(queue).expires(10 * PATIENCE)).unwrap();
            channel.consume(queue).unwrap()
        });
        user.allow("allowed");
        user.relay.cut();
        until(&mut events, is_recovered);
        assert_eq!(forbidden.wait_reason().unwrap().code(), Some(ReplyCode::ACCESS_REFUSED));
        queues.iter().for_each(|queue| channel.publish("", queue, "").unwrap().wait().unwrap());
        let held = allowed.recv_timeout(PATIENCE).unwrap().unwrap();

        user.allow(".*");
        forbidden.recv_timeout(PATIENCE).unwrap().unwrap();
        assert_eq!(held.ack().unwrap(), amqp_sansio_adapters::Settled::Sent);
    });
}
