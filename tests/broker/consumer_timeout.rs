//! A delivery that stays unsettled for too long closes its channel.

use crate::support::*;

const MINUTE: Duration = Duration::from_secs(60);

fn timing_out(after: i32, declare: QueueDeclare<'static>) -> QueueDeclare<'static> {
    declare.argument("x-consumer-timeout", after)
}

on_both!(
    /// RabbitMQ looks once in each `channel_tick_interval`, so this can take it a minute.
    fn a_queues_timeout_closes_the_channel_and_returns_its_deliveries(site: &Site) {
        // The argument came with RabbitMQ 3.12.
        if site.is_rabbitmq_3() {
            return;
        }
        let declares = [QueueDeclare::new(fresh()), QueueDeclare::new(fresh()).quorum()];
        let holders = declares.map(|declare| {
            let mut peer = site.connect();
            let queue = peer.declare(timing_out(300, declare.clone()));
            // A redeclaration may leave it out.
            peer.declare(declare);
            peer.put(&queue, "a");
            peer.consume(&queue, "c");
            assert_eq!(peer.take(1), "c:a");
            (peer, queue)
        });
        for (mut peer, queue) in holders {
            let heard = (0..5).map(|_| peer.event()).find(|heard| *heard != Err(Silence));
            assert_eq!(heard, Some(Err(Soft(406))));
            assert_eq!(
                peer.close.reply_text,
                "PRECONDITION_FAILED - delivery acknowledgement on channel 1 timed out. Timeout value \
                 used: 300 ms. This timeout value can be configured, see consumers doc guide to learn more"
            );
            assert_eq!((peer.close.class_id, peer.close.method_id), (0, 0));
            peer.send(ChannelCloseOk {});
            peer.call(ChannelOpen {});
            assert_eq!(label(&peer.get(&queue)), "a*");
            peer.call(QueueDelete::new(&queue));
        }
    }
);

#[test]
fn each_delivery_has_thirty_minutes_by_default() {
    let mut simulation = Simulation::new();
    let mut peer = simulation.connect();
    let queue = peer.queue_of("a b");
    peer.get(&queue);
    simulation.pass(10 * MINUTE);
    peer.get(&queue);
    peer.send(ack(1, false));
    simulation.pass(30 * MINUTE - millis(1));
    assert_eq!(peer.event(), Err(Silence));
    simulation.pass(millis(1));
    assert_eq!(peer.event(), Err(Soft(406)));
    assert_eq!(simulation.ready(&queue), "b");
}

#[test]
fn the_configured_timeout_gives_way_to_a_queues_own() {
    for (configured, own, closes) in [
        (Some(MINUTE), None, true),
        (Some(MINUTE), Some(i32::MAX), false),
        (Some(Duration::MAX), None, false),
        (None, None, false),
        (None, Some(1000), true),
    ] {
        let simulation = Simulation::with_config(Config::new().consumer_timeout(configured));
        let mut peer = simulation.connect();
        let queue = peer.declare(own.map_or_else(private, |own| timing_out(own, private())));
        peer.put(&queue, "a");
        peer.get(&queue);
        simulation.model().advance_clock(60 * MINUTE);
        assert_eq!(peer.event(), Err(if closes { Soft(406) } else { Silence }));
    }
}

#[test]
fn a_timeout_counts_towards_the_delivery_limit_even_after_a_cancel() {
    let mut simulation = Simulation::new();
    let mut peer = simulation.connect();
    let dead = peer.queue_of("");
    let queue = peer.declare(dying_into(&dead, QueueDeclare::new("q").quorum().delivery_limit(0)));
    peer.put(&queue, "a");
    peer.consume(&queue, "c");
    peer.call(cancel("c"));
    simulation.pass(30 * MINUTE);
    assert_eq!(simulation.ready(&dead), "a");
}

#[test]
fn an_uncommitted_ack_holds_off_the_timeout_until_a_rollback() {
    let mut simulation = Simulation::new();
    let mut peer = simulation.connect();
    let queue = peer.queue_of("a");
    peer.call(TxSelect {});
    peer.get(&queue);
    peer.send(ack(1, false));
    simulation.pass(60 * MINUTE);
    peer.call(TxRollback {});
    simulation.pass(millis(1));
    assert_eq!(peer.event(), Err(Soft(406)));
}
