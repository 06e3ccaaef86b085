//! What a publisher is told of a loss, with confirms, without them and in a transaction.

use amqp_sansio::{Limits, PublishId};

use crate::support::*;

fn with_queue(policy: Policy, mode: Option<Method<'_>>) -> (World, ChannelId) {
    let (mut world, channel) = start_with(broker(), policy);
    world.declare(channel, QueueDeclare::new("q"));
    mode.map(|select| world.call(channel, select));
    (world, channel)
}

fn confirming(republish: bool) -> (World, ChannelId) {
    with_queue(Policy::new().republish(republish), Some(ConfirmSelect::default().into()))
}

fn transactional() -> (World, ChannelId) {
    with_queue(Policy::new(), Some(TxSelect {}.into()))
}

fn publish_all<P: Peer>(world: &mut World<P>, channel: ChannelId, bodies: &[&str]) {
    for body in bodies {
        world.publish(channel, "q", body).unwrap();
    }
}

fn acked(numbers: impl IntoIterator<Item = u64>) -> Vec<(u64, Outcome)> {
    numbers.into_iter().map(|number| (number, Outcome::Acked)).collect()
}

#[test]
fn commands_fail_at_once_and_send_nothing_from_the_loss_until_the_recovery() {
    let (mut world, channel) = confirming(false);
    let try_all = |world: &mut World| {
        assert_eq!(world.publish(channel, "q", "refused"), Err(Error::Recovering));
        assert_eq!(world.client.request(channel, BasicGet::new("q")), Err(Error::Recovering));
        assert_eq!(world.client.open_channel(), Err(Error::Recovering));
    };
    world.lose(Loss::BothSides);
    world.client.handle_eof();
    try_all(&mut world);
    world.until_sent(MethodKind::ConfirmSelect);
    try_all(&mut world);
    world.recovered();
    assert_eq!(world.publish(channel, "q", "taken"), Ok(Some(PublishId { channel, number: 1 })));
    world.settle();
    assert_eq!(bodies(&world.peer, "q"), ["taken"]);
}

#[test]
fn an_unconfirmed_publish_is_unknown_and_the_numbers_go_on_after_it() {
    let (mut world, channel) = confirming(false);
    publish_all(&mut world, channel, &["confirmed"]);
    world.settle();
    publish_all(&mut world, channel, &["lost"]);
    assert!(matches!(outcomes(&world.bounce())[..], [(2, Outcome::Unknown(_))]));
    publish_all(&mut world, channel, &["later"]);
    assert_eq!(outcomes(&world.settle()), acked([3]));
    assert_eq!(bodies(&world.peer, "q"), ["confirmed", "later"]);
}

#[test]
fn republish_sends_the_unconfirmed_again_in_order_and_ahead_of_new_ones() {
    let (mut world, channel) = confirming(true);
    publish_all(&mut world, channel, &["arrived"]);
    world.carry(Direction::ToPeer, usize::MAX);
    publish_all(&mut world, channel, &["lost", "lost too"]);
    world.lose(Loss::BothSides);
    let mut events = world.until(|event| *event == Event::Recovered);
    assert_eq!(world.client.unconfirmed(channel), 3);
    publish_all(&mut world, channel, &["new"]);
    events.extend(world.settle());
    assert_eq!(outcomes(&events), acked(1..=4));
    assert_eq!(bodies(&world.peer, "q"), ["arrived", "arrived", "lost", "lost too", "new"]);
}

#[test]
fn republished_messages_keep_their_numbers_around_one_that_was_confirmed_out_of_order() {
    let (mut world, channel) = start_with(Script::new(), Policy::new().republish(true));
    world.call(channel, ConfirmSelect::default());
    world
        .peer
        .set_rule(|_, event, _| matches!(event, server::Event::Publish(p) if p.body() != b"2"));
    publish_all(&mut world, channel, &["1", "2", "3"]);
    assert_eq!(outcomes(&world.settle()), acked([2]));
    world.peer.set_rule(|_, _, _| false);
    let mut events = world.bounce();
    publish_all(&mut world, channel, &["4"]);
    events.extend(world.settle());
    assert_eq!(outcomes(&events), acked([1, 3, 4]));
}

#[test]
fn a_republished_message_is_nacked_or_returned_under_its_first_number() {
    let (mut world, channel) = confirming(true);
    publish_all(&mut world, channel, &["confirmed"]);
    world.settle();
    publish_all(&mut world, channel, &["nacked"]);
    let mandatory = BasicPublish::new("", "nowhere").mandatory(true);
    let id = world.client.publish(channel, &mandatory, "").unwrap();
    world.peer.nack_publishes(1);
    let events = world.bounce();
    assert_eq!(outcomes(&events), [(2, Outcome::Nacked), (3, Outcome::Returned)]);
    assert!(events.iter().any(
        |event| matches!(event, Event::Client(ClientEvent::Returned(back)) if back.publish == id)
    ));
}

#[test]
fn a_republished_message_follows_its_queue_to_the_new_name() {
    let (mut world, channel) = confirming(true);
    let queue = world.subscribe(channel, QueueDeclare::temporary());
    world.publish(channel, &queue, "found").unwrap();
    assert_eq!(deliveries(&world.bounce()).len(), 1);
}

#[test]
fn more_is_republished_than_the_output_holds_at_once() {
    let endpoint = config().limits(Limits::new().max_output(200));
    let (mut world, channel) =
        World::new(broker(), vec![endpoint], Policy::new().republish(true), 1).opened();
    world.call(channel, ConfirmSelect::default());
    for _ in 0..50 {
        publish_all(&mut world, channel, &["unconfirmed"]);
        world.carry(Direction::ToPeer, usize::MAX);
    }
    assert_eq!(outcomes(&world.bounce()), acked(1..=50));
}

#[test]
fn what_waits_to_be_republished_is_unknown_if_recovery_gives_up() {
    let policy = Policy::new().republish(true).max_attempts(2);
    let (mut world, channel) = with_queue(policy, Some(ConfirmSelect::default().into()));
    publish_all(&mut world, channel, &["stranded"]);
    world.unreachable.insert(0, Loss::BothSides);
    assert_eq!(outcomes(&world.begin_outage()), []);
    assert!(matches!(outcomes(&world.pass(PATIENCE))[..], [(1, Outcome::Unknown(_))]));
}

#[test]
fn a_publish_that_the_broker_refuses_is_not_republished() {
    let closes_the_channel = (BasicPublish::new("missing", "q"), ReplyCode::NOT_FOUND);
    let ends_all = (BasicPublish::new("", "q").immediate(true), ReplyCode::NOT_IMPLEMENTED);
    for (publish, code) in [closes_the_channel, ends_all] {
        let (mut world, channel) = confirming(true);
        world.client.publish(channel, &publish, "poison").unwrap();
        let events = world.pass(10 * SECOND);
        let [(1, Outcome::Unknown(cause))] = &outcomes(&events)[..] else { panic!("{code}") };
        assert_eq!(cause.code(), Some(code));
        assert!(dials(&events) <= 1 && world.client.is_open());
    }
}

#[test]
fn a_publisher_without_confirms_is_told_once_at_its_next_call_that_messages_may_be_lost() {
    let (mut world, channel) = with_queue(Policy::new(), None);
    let idle = world.channel();
    publish_all(&mut world, channel, &["lost"]);
    world.bounce();
    world.bounce();
    assert_eq!(world.publish(channel, "q", "refused"), Err(Error::MessagesMayBeLost));
    publish_all(&mut world, channel, &["taken"]);
    publish_all(&mut world, idle, &["unaffected"]);
    world.bounce();
    assert_eq!(world.client.request(channel, BasicQos::new(1)), Err(Error::MessagesMayBeLost));
    world.call(channel, BasicQos::new(1));
    assert_eq!(world.publish(idle, "q", "refused"), Err(Error::MessagesMayBeLost));
    assert_eq!(bodies(&world.peer, "q"), [""; 0]);
}

#[test]
fn a_close_that_a_loss_cuts_off_does_not_vouch_for_the_publishes_before_it() {
    let (mut world, channel) = with_queue(Policy::new(), None);
    publish_all(&mut world, channel, &["lost"]);
    world.client.close_channel(channel).unwrap();
    let events = world.begin_outage();
    assert!(
        matches!(events.last(), Some(Event::ChannelClosed { reason, .. }) if !reason.is_normal())
    );
}

#[test]
fn an_open_transaction_fails_until_it_is_ended_and_is_never_replayed() {
    for ending in [Method::from(TxCommit {}), TxRollback {}.into()] {
        let (mut world, channel) = transactional();
        publish_all(&mut world, channel, &["first half"]);
        world.settle();
        world.bounce();
        for _ in 0..2 {
            assert_eq!(world.publish(channel, "q", "second half"), Err(Error::TransactionAborted));
        }
        let is_commit = ending.kind() == MethodKind::TxCommit;
        let ended = world.client.request(channel, ending);
        assert_eq!(ended.err(), is_commit.then_some(Error::TransactionAborted));

        publish_all(&mut world, channel, &["next"]);
        world.settle();
        assert_eq!(bodies(&world.peer, "q"), [""; 0]);
        world.call(channel, TxCommit {});
        assert_eq!(bodies(&world.peer, "q"), ["next"]);
    }
}

#[test]
fn a_commit_that_a_loss_cuts_off_fails_and_is_not_sent_again() {
    let (mut world, channel) = transactional();
    publish_all(&mut world, channel, &["in doubt"]);
    let commit = world.client.request(channel, TxCommit {}).unwrap();
    assert!(
        matches!(world.bounce()[0], Event::Client(ClientEvent::Failed { request, .. }) if request == commit)
    );
    assert_eq!(world.count_sent(MethodKind::TxCommit), 0);
}

#[test]
fn a_loss_between_transactions_fails_none() {
    let (mut world, channel) = transactional();
    for body in ["before", "after"] {
        publish_all(&mut world, channel, &[body]);
        world.call(channel, TxCommit {});
        world.bounce();
    }
    assert_eq!(bodies(&world.peer, "q"), ["before", "after"]);
}

#[test]
fn a_transaction_whose_ack_is_lost_or_stale_does_not_commit_the_rest() {
    for acks_before_the_loss in [true, false] {
        let (mut world, channel) = transactional();
        world.peer.seed("input", "job").unwrap();
        world.client.request(channel, consume("input", "c")).unwrap();
        let tag = deliveries(&world.settle())[0].tag;
        if acks_before_the_loss {
            world.client.ack(tag).unwrap();
            world.bounce();
        } else {
            world.bounce();
            publish_all(&mut world, channel, &["result"]);
            assert_eq!(world.client.ack(tag), STALE);
        }
        assert_eq!(world.client.request(channel, TxCommit {}), Err(Error::TransactionAborted));
        world.call(channel, TxCommit {});
        assert_eq!(bodies(&world.peer, "q"), [""; 0]);
    }
}
