//! What is left when the application lets go of a consumer or a channel at an awkward moment.

use crate::support::*;

#[test]
fn a_cancel_that_a_loss_cuts_off_spares_the_next_consumer_of_that_tag() {
    let (mut fixture, channel) = start();
    let consume = BasicConsume::new(JOBS).consumer_tag("worker").no_wait(true);
    let old = fixture.consume(channel, consume.clone());
    fixture.session().release_consumer(old, 0);
    let new = fixture.consume(channel, consume);
    fixture.world.lose(Loss::BothSides);

    fixture.seed(JOBS, 1);
    assert!(fixture.receive(new).is_some());
}

#[test]
fn a_no_wait_cancel_keeps_what_is_on_its_way_from_the_next_consumer_of_that_tag() {
    let (mut fixture, channel) = start();
    let old = fixture.consume(channel, BasicConsume::new(FEED).consumer_tag("worker").no_ack(true));
    fixture.settle();
    fixture.seed(FEED, 1);
    fixture.session().send(channel, BasicCancel::new("worker").no_wait(true)).unwrap();
    let new = fixture.consume(channel, BasicConsume::new(JOBS).consumer_tag("worker"));

    fixture.seed(JOBS, 1);
    assert_eq!(fixture.receive(new).unwrap().routing_key(), JOBS);
    assert_eq!(fixture.receive(old).unwrap().routing_key(), FEED);
    assert_eq!(fixture.receive(old), None);
}

#[test]
fn no_ack_deliveries_that_arrive_after_the_release_are_reported_as_dropped() {
    let (mut fixture, channel) = start();
    fixture.seed(FEED, 3);
    let consumer = fixture.consume(channel, BasicConsume::new(FEED).no_ack(true));
    fixture.session().release_consumer(consumer, 0);

    assert_eq!(fixture.counts(FEED), (0, 0));
    assert_eq!(fixture.notices.last(), Some(&Notice::DeliveriesDropped { channel, count: 3 }));
}

#[test]
fn a_close_reports_a_loss_that_met_a_released_channel_without_confirms() {
    let (mut fixture, _) = start();
    let plain = fixture.open(ChannelMode::Plain);
    fixture.publish(plain, JOBS, "job");
    fixture.session().release_channel(plain);
    fixture.world.lose(Loss::BothSides);

    assert_eq!(fixture.counts(JOBS), (0, 0));
    let first = Error::Client(amqp_sansio::Error::MessagesMayBeLost).into();
    assert_eq!(fixture.close(), Err(Error::PublishesFailed { count: 1, first }));
}

#[test]
fn queues_that_only_an_abandoned_reply_would_have_named_are_deleted() {
    let (mut fixture, channel) = start();
    let before = fixture.world.peer.queues().len();
    for round in 0..200 {
        let request =
            fixture.call(|session| session.request(channel, QueueDeclare::temporary())).unwrap();
        match round % 10 {
            0 => fixture.settle(),
            1 => {
                fixture.settle();
                fixture.world.lose(Loss::BothSides);
                fixture.settle();
            }
            _ => {}
        }
        fixture.session().abandon_request(request);
    }
    fixture.session().release_channel(channel);
    fixture.settle();
    assert_eq!(fixture.world.peer.queues().len(), before);

    fixture.world.lose(Loss::BothSides);
    fixture.settle();
    fixture.open(ChannelMode::Plain);
    assert_eq!(fixture.world.peer.queues().len(), before);
}

#[test]
fn a_close_reports_a_refused_publish_that_has_no_confirm() {
    let (mut fixture, _) = start();
    let plain = fixture.open(ChannelMode::Plain);
    fixture.session().publish(plain, &BasicPublish::new(MISSING, ""), "job").unwrap();
    assert!(matches!(fixture.close(), Err(Error::PublishesFailed { count: 1, .. })));
}

#[test]
fn a_rollback_does_not_keep_what_a_released_consumer_has_given_back() {
    let (mut fixture, _) = start();
    let channel = fixture.open(ChannelMode::Transactional);
    fixture.seed(JOBS, 1);
    let consumer = fixture.consume(channel, JOBS.into());
    fixture.session().release_consumer(consumer, 0);
    fixture.settle();
    fixture.session().send(channel, TxRollback {}).unwrap();
    fixture.session().send(channel, TxCommit {}).unwrap();
    assert_eq!(fixture.counts(JOBS), (1, 0));
}

#[test]
fn a_cancel_that_finds_its_channel_full_is_sent_later() {
    let (mut fixture, channel) = start();
    let consumer = fixture.consume(channel, JOBS.into());
    fixture.settle();
    while fixture.session().send(channel, BasicQos::new(1)).is_ok() {}
    fixture.session().release_consumer(consumer, 0);
    fixture.settle();
    assert_eq!(fixture.world.peer.queue(JOBS).unwrap().consumers, 0);
}

#[test]
fn consumers_that_keep_returning_a_message_unread_are_warned_of() {
    let (mut fixture, channel) = start();
    fixture.seed(JOBS, 1);
    for round in 0..3 {
        let consumer = fixture.consume(channel, JOBS.into());
        fixture.session().release_consumer(consumer, 0);
        fixture.settle();
        let warning = Notice::ReturnedAgain { queue: JOBS.into() };
        assert_eq!(fixture.notices.contains(&warning), round == 2);
    }
}
