//! The prefetch that tunes itself, on queues that the session has not declared.

use std::ops::Range;

use amqp_sansio::Verdict;

use crate::careless::{Cut, Direction, delete_queue};
use crate::support::*;

const WORK: &str = "work";

fn quorum() -> QueueDeclare<'static> {
    QueueDeclare::new(WORK).quorum()
}

fn start_on(declare: QueueDeclare<'_>, count: usize) -> (Fixture, ChannelId, ConsumerId) {
    let (mut fixture, channel) = start();
    fixture.world.peer.declare_queue("/", declare).unwrap();
    fixture.add(0..count, 0);
    let consumer = fixture.consume(channel, WORK.into());
    (fixture, channel, consumer)
}

fn number_of(delivery: &Delivery<'_>) -> usize {
    delivery.body_str().unwrap().trim_end().parse().unwrap()
}

impl Fixture {
    fn add(&mut self, numbers: Range<usize>, padding: usize) {
        for number in numbers {
            self.world.peer.seed(WORK, format!("{number}{}", " ".repeat(padding))).unwrap();
        }
    }

    /// Handles these messages in order, one at a time.
    #[track_caller]
    fn handle(&mut self, consumer: ConsumerId, numbers: Range<usize>, each: Duration) {
        for number in numbers {
            let delivery = self.receive(consumer).unwrap();
            assert_eq!(number_of(&delivery), number);
            if !each.is_zero() {
                self.pass(each);
            }
            self.session().settle(delivery.tag, Verdict::Ack).unwrap();
        }
    }

    fn window(&mut self) -> usize {
        self.counts(WORK).1
    }
}

#[test]
fn a_quick_consumer_earns_each_window_by_handling_as_many() {
    let (mut fixture, _, consumer) = start_on(quorum(), 9000);
    for number in 0..4000 {
        fixture.handle(consumer, number..number + 1, Duration::ZERO);
        let window = fixture.world.peer.queue(WORK).unwrap().unsettled;
        assert!(window <= 1 + number * 3 / 2, "{window} are out after {number}");
    }
    assert_eq!(fixture.window(), 1024);
    assert_eq!(fixture.world.peer.queue(WORK).unwrap().consumers, 1);
}

#[test]
fn a_chosen_prefetch_is_never_tuned() {
    let (mut fixture, channel) = start_with(Config::new().prefetch(3));
    fixture.world.peer.declare_queue("/", quorum()).unwrap();
    fixture.add(0..500, 0);
    let consumer = fixture.consume(channel, WORK.into());
    fixture.handle(consumer, 0..400, Duration::ZERO);
    fixture.pass(Duration::from_secs(60));
    assert_eq!(fixture.window(), 3);
    assert!(!fixture.receive(consumer).unwrap().redelivered);
}

#[test]
fn tuning_leaves_the_channels_own_prefetch_to_later_consumers() {
    let (mut fixture, channel, tuned) = start_on(quorum(), 500);
    fixture.session().send(channel, BasicQos::new(3)).unwrap();
    fixture.handle(tuned, 0..400, Duration::ZERO);
    fixture.seed(JOBS, 10);
    fixture.consume(channel, JOBS.into());
    assert_eq!(fixture.counts(JOBS), (7, 3));
}

#[test]
fn a_slow_handler_meets_no_consumer_timeout_even_if_it_was_quick_before() {
    let tenth = Duration::from_secs(180);
    for quick in [0, 2000] {
        let (mut fixture, _, consumer) = start_on(quorum().delivery_limit(3), quick + 1500);
        fixture.handle(consumer, 0..quick, Duration::ZERO);
        fixture.handle(consumer, quick..quick + 30, tenth);
        assert_eq!(fixture.counts(WORK), (1469, 1));
    }
}

#[test]
fn a_handler_that_slows_down_gives_back_within_seconds_and_one_that_pauses_does_not() {
    let (mut fixture, _, consumer) = start_on(quorum(), 5000);
    fixture.handle(consumer, 0..2000, Duration::ZERO);
    fixture.handle(consumer, 2000..2001, Duration::from_secs(100));
    assert_eq!(fixture.window(), 1024);
    fixture.handle(consumer, 2001..2020, Duration::from_millis(500));
    assert_eq!(fixture.window(), 4);
}

#[test]
fn a_pool_of_slow_handlers_has_no_message_returned_again_and_again() {
    let (mut fixture, _, consumer) = start_on(quorum().delivery_limit(2), 100);
    let mut running = std::collections::VecDeque::new();
    for number in 0..100 {
        running.push_back(fixture.receive(consumer).unwrap());
        assert_eq!(running.back().map(number_of), Some(number));
        if running.len() == 8 {
            fixture.pass(Duration::from_secs(20));
            fixture.session().settle(running.pop_front().unwrap().tag, Verdict::Ack).unwrap();
        }
    }
}

#[test]
fn an_application_that_never_settles_gets_a_bounded_number() {
    let (mut fixture, _, consumer) = start_on(quorum(), 2000);
    let mut held = [].into();
    for _ in 0..1000 {
        let _ = fixture.session().take_deliveries(consumer, &mut held);
        fixture.pass(Duration::from_millis(5));
    }
    assert!((256..2 * 256).contains(&held.len()), "it holds {}", held.len());
    assert_eq!(fixture.window(), held.len());

    for _ in 0..60 {
        assert!(fixture.session().take_deliveries(consumer, &mut held).is_err());
        fixture.pass(Duration::from_secs(1));
    }
    let warning = Notice::PrefetchFull { queue: WORK.into(), held: held.len() };
    assert_eq!(fixture.notices.iter().filter(|notice| **notice == warning).count(), 1);
}

#[test]
fn an_unread_consumer_holds_under_16_mib() {
    for quick in [0, 2000] {
        let flooded = || {
            let (mut fixture, _, consumer) = start_on(quorum(), quick);
            fixture.handle(consumer, 0..quick, Duration::ZERO);
            fixture.add(quick..quick + 20, 2 << 20);
            fixture.settle();
            (fixture, consumer)
        };
        let session = flooded().0.world.client;
        let held = -allocation_counter::measure(|| drop(session)).bytes_current;
        assert!(held < 16 << 20, "{held} bytes");

        let (mut fixture, consumer) = flooded();
        fixture.pass(Duration::from_secs(4));
        assert_eq!(fixture.counts(WORK), (19, 1));
        fixture.handle(consumer, quick..quick + 20, Duration::ZERO);
    }
}

#[test]
fn acks_that_are_withheld_for_a_change_precede_a_close() {
    for count in 1..100 {
        let (mut fixture, _, consumer) = start_on(quorum(), 100);
        fixture.handle(consumer, 0..count, Duration::ZERO);
        fixture.close().unwrap();
        assert_eq!(fixture.counts(WORK), (100 - count, 0));
    }
}

#[test]
fn a_deleted_queue_ends_its_consumer_once_whenever_that_comes() {
    for count in 1..30 {
        let (mut fixture, _, consumer) = start_on(quorum(), 100);
        let other = fixture.open(ChannelMode::Plain);
        fixture.handle(consumer, 0..count, Duration::ZERO);
        fixture.session().send(other, QueueDelete::new(WORK)).unwrap();
        fixture.pass(Duration::from_secs(5));
        assert!(fixture.session().consumer_end(consumer).is_some());
        let tags = fixture.notices.iter().filter_map(|notice| match notice {
            Notice::ConsumerCancelled { consumer_tag, .. } => Some(consumer_tag.to_string()),
            _ => None,
        });
        assert_eq!(Vec::from_iter(tags), ["ctag-1"], "after {count}");
    }
}

#[test]
fn a_queue_that_is_deleted_in_mid_change_ends_no_other_consumer_of_the_channel() {
    let mut restarts = 0;
    for taken in 0..30 {
        let (mut fixture, channel, consumer) = start_on(quorum(), 200);
        let bystander = fixture.consume(channel, BasicConsume::new(JOBS));
        fixture.settle();
        for _ in 0..taken {
            let delivery = fixture.receive(consumer).unwrap();
            fixture.session().settle(delivery.tag, Verdict::Ack).unwrap();
        }
        // This may begin a change, whose requests then reach the broker after the deletion.
        while fixture.session().take_deliveries(consumer, &mut [].into()).is_ok() {}
        delete_queue(&mut fixture.world.peer, fixture.world.now, WORK);
        fixture.pass(Duration::from_secs(1));
        assert_eq!(fixture.session().consumer_end(consumer), Some(&ConsumerEnd::CancelledByBroker));
        fixture.seed(JOBS, 1);
        assert!(fixture.receive(bystander).is_some());
        restarts += fixture
            .notices
            .iter()
            .filter(|it| matches!(it, Notice::ChannelRestarted { .. }))
            .count();
    }
    assert!(restarts > 0, "no deletion has met a change");
}

#[test]
fn other_consumers_that_cannot_be_restored_cost_a_quorum_queue_no_message() {
    for are_deleted in [true, false] {
        let (mut fixture, channel, consumer) = start_on(quorum(), 200);
        let names = Vec::from_iter((0..30).map(|number| format!("other {number}")));
        for name in &names {
            fixture.world.peer.declare_queue("/", QueueDeclare::new(name)).unwrap();
            fixture.consume(channel, BasicConsume::new(name).exclusive(!are_deleted));
        }
        fixture.settle();
        // Otherwise the broker keeps the dead connection, and with it the exclusive consumers.
        fixture.world.lose(if are_deleted { Loss::BothSides } else { Loss::ClientOnly });
        for name in names.iter().filter(|_| are_deleted) {
            delete_queue(&mut fixture.world.peer, fixture.world.now, name);
        }
        fixture.pass(Duration::from_secs(60));
        let refused = fixture.notices.iter().filter(|it| matches!(it, Notice::Waiting { .. }));
        assert_eq!(refused.count(), 30);
        for _ in 0..200 {
            let delivery = fixture.receive(consumer).unwrap();
            let returns = delivery.header("x-delivery-count").and_then(|count| count.as_i64());
            assert!(returns <= Some(1), "{delivery:?}");
            fixture.session().settle(delivery.tag, Verdict::Ack).unwrap();
        }
    }
}

#[test]
fn an_ack_that_a_loss_takes_in_mid_change_aborts_its_transaction() {
    let (mut fixture, _) = start();
    let channel = fixture.open(ChannelMode::Transactional);
    fixture.seed(JOBS, 1);
    let consumer = fixture.consume(channel, JOBS.into());
    let delivery = fixture.receive(consumer).unwrap();
    assert!(fixture.session().take_deliveries(consumer, &mut [].into()).is_err());
    fixture.session().settle(delivery.tag, Verdict::Ack).unwrap();
    fixture.world.lose(Loss::BothSides);
    fixture.settle();
    let commit = fixture.call(|session| session.request(channel, TxCommit {}));
    assert_eq!(commit, Err(amqp_sansio::Error::TransactionAborted.into()));
}

#[test]
fn a_consume_with_no_queue_stays_on_the_one_declared_just_before_it() {
    let (mut fixture, channel) = start();
    fixture.session().send(channel, quorum()).unwrap();
    let consumer = fixture.consume(channel, BasicConsume::default());
    fixture.session().send(channel, QueueDeclare::new(FEED).no_wait(true)).unwrap();
    fixture.settle();
    fixture.add(0..100, 0);
    fixture.handle(consumer, 0..100, Duration::ZERO);
}

#[test]
fn messages_with_offsets_stall_no_batch_even_if_they_first_come_during_a_recovery() {
    let (mut fixture, channel, consumer) = start_on(quorum(), 0);
    fixture.consume(channel, BasicConsume::new(FEED).consumer_tag("restored later"));
    fixture.settle();
    fixture.world.lose(Loss::BothSides);
    let properties = amqp_sansio::Properties::new().with_header("x-stream-offset", 7);
    for _ in 0..10 {
        fixture
            .world
            .peer
            .seed(WORK, amqp_sansio::Content::new("").properties(&properties))
            .unwrap();
    }
    (0..10).for_each(|_| assert!(fixture.receive(consumer).is_some()));
}

#[test]
fn a_single_active_consumer_gathers_though_no_channel_is_left_to_count_on() {
    let (mut fixture, channel, consumer) = start_on(quorum().single_active_consumer(), 10);
    fixture.consume(channel, WORK.into());
    while fixture.session().open_channel().is_ok() {}
    (0..10).for_each(|number| assert_eq!(number_of(&fixture.receive(consumer).unwrap()), number));
}

#[test]
fn a_broker_that_allows_no_replacement_costs_one_connection() {
    let limits = amqp_sansio::Limits::new().max_consumers(1);
    let broker = amqp_sansio_broker::Config::new().configure(|server| server.limits(limits));
    let mut world = World::new(Config::new());
    world.peer = amqp_sansio_broker::Model::new(broker).unwrap();
    world.peer.declare_queue("/", quorum()).unwrap();
    let (mut fixture, channel) = start_in(world);
    fixture.add(0..1000, 0);
    let consumer = fixture.consume(channel, WORK.into());
    for _ in 0..600 {
        let tag = fixture.receive(consumer).unwrap().tag;
        fixture.session().settle(tag, Verdict::Ack).unwrap();
    }
    assert_eq!(fixture.window(), 256);
    assert_eq!(fixture.notices.iter().filter(|it| matches!(it, Notice::Lost(_))).count(), 1);
}

#[test]
fn large_messages_are_not_given_back_while_their_consumer_is_read() {
    let (mut fixture, _, consumer) = start_on(quorum().delivery_limit(0), 2000);
    fixture.handle(consumer, 0..2000, Duration::ZERO);
    fixture.add(2000..2030, 1 << 20);
    fixture.handle(consumer, 2000..2030, Duration::from_millis(20));
}

#[test]
fn a_few_slow_messages_disturb_no_queue_that_is_known_to_mind_a_return() {
    let unlimited = quorum().argument("x-delivery-limit", -1);
    // A single active consumer is found out, whoever has declared the queue.
    for (declare, is_declared_here) in [
        (quorum().delivery_limit(0), true),
        (unlimited.clone(), true),
        (unlimited.single_active_consumer(), false),
    ] {
        let (mut fixture, channel) = start();
        fixture.world.peer.declare_queue("/", declare.clone()).unwrap();
        if is_declared_here {
            fixture.session().send(channel, declare).unwrap();
            fixture.settle();
        }
        fixture.add(0..1500, 0);
        let consumer = fixture.consume(channel, WORK.into());
        fixture.handle(consumer, 0..400, Duration::ZERO);
        fixture.handle(consumer, 400..420, Duration::from_secs(1));
        fixture.handle(consumer, 420..1500, Duration::ZERO);
    }
}

#[test]
fn a_short_consumer_timeout_that_was_declared_here_is_kept_to() {
    let (mut fixture, channel) = start();
    fixture.session().send(channel, quorum().argument("x-consumer-timeout", 15_000)).unwrap();
    fixture.settle();
    fixture.add(0..1500, 0);
    let consumer = fixture.consume(channel, WORK.into());
    fixture.handle(consumer, 0..400, Duration::ZERO);
    fixture.handle(consumer, 400..410, Duration::from_secs(7));
}

#[test]
fn a_slow_consumer_that_is_cancelled_gives_back_what_it_would_not_reach() {
    let (mut fixture, _, consumer) = start_on(quorum(), 1500);
    fixture.handle(consumer, 0..400, Duration::ZERO);
    fixture.call(|session| session.cancel(consumer)).unwrap();
    let mut handled = 400;
    while let Some(delivery) = fixture.receive(consumer) {
        fixture.pass(Duration::from_secs(1));
        fixture.session().settle(delivery.tag, Verdict::Ack).unwrap();
        handled += 1;
    }
    assert!(handled < 410 && matches!(fixture.notices.last(), Some(Notice::GivenBack { .. })));
    assert_eq!(fixture.counts(WORK), (1500 - handled, 0));
}

/// Gives how many bytes went that way.
fn gather_with_a_cut(
    declare: QueueDeclare<'_>,
    has_rival: bool,
    direction: Direction,
    offset: usize,
) -> usize {
    const COUNT: usize = 30;
    let (mut fixture, channel, consumer) = start_on(declare, COUNT);
    if has_rival {
        // It is restored after ours, as its tag sorts later.
        fixture.consume(channel, BasicConsume::new(WORK).consumer_tag("rival"));
    }
    fixture.settle();
    let before = fixture.world.carried(direction);
    fixture.world.cut = Some(Cut { direction, offset: before + offset, loss: Loss::BothSides });
    let (mut seen, mut held) = (0, Vec::new());
    while fixture.counts(WORK) != (0, 0) || !fixture.session().is_open() {
        let mut batch = [].into();
        let _ = fixture.session().take_deliveries(consumer, &mut batch);
        let Some(delivery) = batch.pop_front() else {
            assert!(fixture.world.now < Duration::from_secs(60).into(), "it has stalled");
            fixture.pass(Duration::from_millis(20));
            continue;
        };
        assert_eq!(delivery.consumer_tag(), "ctag-1");
        assert!(number_of(&delivery) <= seen, "{seen} was skipped");
        seen = seen.max(number_of(&delivery) + 1);
        held.push(delivery.tag);
        if held.len() == 10 || seen == COUNT {
            held.drain(..).for_each(|tag| drop(fixture.session().settle(tag, Verdict::Ack)));
        }
    }
    fixture.world.cut = None;
    fixture.pass(Duration::from_secs(3));
    assert_eq!(seen, COUNT);
    assert_eq!(fixture.world.peer.queue(WORK).unwrap().consumers, 1 + usize::from(has_rival));
    fixture.world.carried(direction) - before
}

#[test]
fn a_cut_at_any_byte_of_a_change_leaves_one_consumer_that_skips_nothing() {
    for (declare, has_rival) in [(quorum(), false), (quorum().single_active_consumer(), true)] {
        for direction in [Direction::ToPeer, Direction::ToClient] {
            let total = gather_with_a_cut(declare.clone(), has_rival, direction, 1 << 30);
            for offset in 0..total {
                crate::simulation::run_case((has_rival, direction, offset), || {
                    gather_with_a_cut(declare.clone(), has_rival, direction, offset)
                });
            }
        }
    }
}
