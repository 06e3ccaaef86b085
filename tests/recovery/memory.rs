//! Recovery costs no allocation for each message, before a loss or after one.

use amqp_sansio::{Content, Properties, StreamOffset};

use crate::support::*;

const BATCH: usize = 50;

/// Counts what the client allocates over a batch, once its buffers have grown: in `command`, and in
/// reading and acking whatever the peer answers.
fn allocations<P: Peer>(
    world: &mut World<P>,
    mut command: impl FnMut(&mut RecoveringClient),
) -> u64 {
    let mut batch = || {
        let (mut count, mut messages) = (0, 0);
        for _ in 0..BATCH {
            count += allocation_counter::measure(|| command(&mut world.client)).count_total;
            world.exchange_bytes();
            let input = std::mem::take(&mut world.input);
            let reading = allocation_counter::measure(|| {
                let mut input = &input[..];
                while let Some(event) = world.client.receive(&mut input, world.now).unwrap() {
                    if let Event::Client(ClientEvent::Delivery(delivery))
                    | Event::Client(ClientEvent::Fetched { delivery, .. }) = event
                    {
                        world.client.ack(delivery.tag).unwrap();
                        messages += 1;
                    }
                }
            });
            count += reading.count_total;
        }
        assert_eq!(messages, BATCH);
        count
    };
    batch();
    batch()
}

#[test]
fn publishing_confirming_delivering_and_acking_allocate_nothing() {
    let (mut world, channel) = start();
    world.call(channel, ConfirmSelect::default());
    // After the loss, each publish is rerouted to the queue's new name.
    let to = BasicPublish::new("", world.subscribe(channel, QueueDeclare::temporary()));
    for _ in 0..2 {
        let publish = |client: &mut RecoveringClient| {
            client.publish(channel, &to, "job").unwrap();
        };
        assert_eq!(allocations(&mut world, publish), 0);
        world.bounce();
    }
}

#[test]
fn fetching_allocates_nothing() {
    let (mut world, channel) = start();
    world.declare(channel, QueueDeclare::new("q"));
    world.bounce();
    (0..2 * BATCH).for_each(|_| world.peer.seed("q", "job").unwrap());
    let get = |client: &mut RecoveringClient| {
        client.request(channel, BasicGet::new("q")).unwrap();
    };
    assert_eq!(allocations(&mut world, get), 0);
}

#[test]
fn following_a_streams_offset_allocates_nothing() {
    let (mut world, channel) = start_with(Script::new(), Policy::new());
    world.call(channel, consume("log", "c").stream_offset(StreamOffset::First));
    world.peer.set_rule(|server, event, _| {
        let server::Event::Publish(publish) = event else { return false };
        server.deliver(publish.channel, BasicDeliver::new("c", "", "log"), publish).is_ok()
    });
    let properties = Properties::new().with_header("x-stream-offset", 7);
    let publish = |client: &mut RecoveringClient| {
        let content = Content::new("entry").properties(&properties);
        client.publish(channel, &BasicPublish::new("", "log"), content).unwrap();
    };
    assert_eq!(allocations(&mut world, publish), 0);
}

#[test]
fn republish_keeps_no_copy_of_what_is_confirmed() {
    let (mut world, channel) = start_with(broker(), Policy::new().republish(true));
    world.call(channel, ConfirmSelect::default());
    let mut batch = || {
        for _ in 0..BATCH {
            world.publish(channel, "nowhere", "job").unwrap();
        }
        world.settle();
    };

    batch();
    let kept = allocation_counter::measure(|| (0..20).for_each(|_| batch()));
    assert!(kept.count_current < 10, "{kept:?}");
}
