//! What someone with an event loop of their own gets without asking.

use amqp_sansio::{Content, Properties};

use crate::support::*;

#[test]
fn a_publish_is_confirmed_and_outlasts_a_restart() {
    let (mut fixture, channel) = start();
    let publish = fixture.publish(channel, JOBS, "job").unwrap();
    assert_eq!(fixture.call(|session| session.poll_confirm(publish)), Ok(Ok(())));

    fixture.world.peer.restart();
    assert_eq!(fixture.counts(JOBS), (1, 0));
}

#[test]
fn a_message_is_not_made_persistent_against_its_word_or_without_confirms() {
    let (mut fixture, confirming) = start();
    let plain = fixture.open(ChannelMode::Plain);
    let transient = Properties::new().with_delivery_mode(1);
    let content = Content::new("job").properties(&transient);
    fixture.session().publish(confirming, &BasicPublish::new("", FEED), content).unwrap();
    assert_eq!(fixture.publish(plain, FEED, "job"), None);
    assert_eq!(fixture.counts(FEED), (2, 0));

    fixture.world.peer.restart();
    assert_eq!(fixture.counts(FEED), (0, 0));
}

#[test]
fn a_global_prefetch_stays_global_on_a_channel_that_is_opened_like_another() {
    let (mut fixture, old) = start();
    fixture.session().send(old, BasicQos::new(3).global(true)).unwrap();
    fixture.session().close_channel(old);
    fixture.call(|session| session.poll_channel_closed(old)).unwrap();

    let session = fixture.session();
    let new = session.open_channel_with(session.channel_settings(old)).unwrap();
    fixture.seed(JOBS, 10);
    fixture.consume(new, JOBS.into());
    fixture.consume(new, JOBS.into());
    assert_eq!(fixture.counts(JOBS), (7, 3));
    assert!(fixture.publish(new, FEED, "it has confirms too").is_some());
}

#[test]
fn a_close_waits_for_the_confirms() {
    let (mut fixture, channel) = start();
    fixture.world.peer.block("low on disk");
    let publish = fixture.publish(channel, JOBS, "job").unwrap();
    fixture.world.client.close(fixture.world.now);
    fixture.settle();
    assert!(!fixture.world.sent().iter().any(|sent| sent.kind() == MethodKind::ConnectionClose));

    fixture.world.peer.unblock();
    assert_eq!(fixture.call(Session::poll_closed), Ok(()));
    assert_eq!(fixture.session().poll_confirm(publish), Ok(Ok(())));
}

#[test]
fn a_close_reports_the_failures_that_nobody_asked_about() {
    let (mut fixture, channel) = start();
    fixture.world.peer.nack_publishes(1);
    for queue in [JOBS, JOBS, MISSING] {
        let publish = fixture.publish(channel, queue, "job").unwrap();
        fixture.session().abandon_confirm(publish);
    }
    let failed = Error::PublishesFailed { count: 2, first: Error::Nacked.into() };
    assert_eq!(fixture.close(), Err(failed));
}

#[test]
fn a_close_gives_up_on_confirms_that_do_not_come() {
    let (mut fixture, channel) = start();
    fixture.world.peer.block("low on disk");
    fixture.publish(channel, JOBS, "job");
    // Out of step with the heartbeats, so that only the close's own deadline wakes the loop.
    let began = fixture.world.now + Duration::from_secs(1);
    fixture.world.tick(began);
    assert!(matches!(fixture.close(), Err(Error::PublishesFailed { count: 1, .. })));
    assert_eq!(fixture.world.now - began, amqp_sansio::ClientConfig::new().close_timeout);
}

#[test]
fn a_timeout_names_what_held_the_call_up() {
    let (mut fixture, channel) = start();
    let request = fixture.session().request(channel, QueueDeclare::new(FEED)).unwrap();
    let reply = Topic::Reply(request);
    assert_eq!(fixture.session().timeout_error(reply), Error::Timeout("queue.declare-ok"));

    let delivery = Topic::Delivery(fixture.consume(channel, JOBS.into()));
    fixture.world.peer.block("low on disk");
    let confirm = Topic::Confirm(fixture.publish(channel, JOBS, "job").unwrap());
    fixture.settle();
    let blocked = Error::Blocked(Box::new("low on disk".into()));
    assert_eq!(fixture.session().timeout_error(reply), blocked);
    assert_eq!(fixture.session().timeout_error(confirm), Error::Unconfirmed(blocked.into()));
    assert_eq!(fixture.session().timeout_error(delivery), Error::Timeout("a delivery"));

    fixture.world.lose(Loss::BothSides);
    fixture.settle();
    let outage = Error::Timeout("the connection to be recovered");
    assert_eq!(fixture.session().timeout_error(reply), outage);
}
