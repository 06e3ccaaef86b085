use amqp_sansio::client::{Delivery, Event};
use amqp_sansio::method::*;
use amqp_sansio::wire::Payload;
use amqp_sansio::{Error, Fault, Text, Value};

use super::driver::Driver;

/// Fills a queue with "0", "1" and so on, and receives them all on a fresh channel.
fn consume<const N: usize>(rabbit: &mut Driver) -> (Text<'static>, [Delivery<'static>; N]) {
    let queue = rabbit.queue_of(&["0", "1", "2", "3", "4", "5", "6", "7"][..N]);
    rabbit.reopen_channel();
    rabbit.call(BasicConsume::new(&queue).consumer_tag("c"));
    (queue, [(); N].map(|()| rabbit.delivery()))
}

/// Closes the channel, and waits for the `count` messages that this requeues, and no more.
fn requeued(rabbit: &mut Driver, queue: &Text<'_>, count: usize) -> Vec<String> {
    rabbit.reopen_channel();
    rabbit.call(BasicConsume::new(queue).consumer_tag("rest").no_ack(true));
    let bodies = Vec::from_iter((0..count).map(|_| rabbit.delivery().display_body().to_string()));
    rabbit.publish(&BasicPublish::new("", queue), "end");
    assert_eq!(rabbit.delivery().display_body(), "end");
    bodies
}

#[test]
#[ignore = "needs RabbitMQ"]
fn prefetch_holds_back_a_delivery_until_an_ack() {
    let mut rabbit = Driver::new();
    let queue = rabbit.queue_of(&["0", "1"]);
    rabbit.call(BasicQos::new(1));
    let ok = BasicConsumeOk::try_from(rabbit.call(BasicConsume::new(&queue))).unwrap();
    let first = rabbit.delivery();
    assert_eq!(first.consumer_tag(), ok.consumer_tag);
    assert!(first.needs_ack && !first.redelivered && first.routing_key() == queue);

    let declared = rabbit.call(QueueDeclare::new(&queue).passive(true));
    assert_eq!(declared, QueueDeclareOk::new(&queue).message_count(1).consumer_count(1).into());
    rabbit.client.ack(first.tag).unwrap();
    assert_eq!(rabbit.delivery().display_body(), "1");
}

#[test]
#[ignore = "needs RabbitMQ"]
fn the_consumer_with_the_higher_priority_gets_the_message() {
    let mut rabbit = Driver::new();
    let queue = rabbit.queue_of(&[]);
    rabbit.call(BasicConsume::new(&queue).consumer_tag("low"));
    rabbit.call(BasicConsume::new(&queue).consumer_tag("high").priority(1));
    rabbit.publish(&BasicPublish::new("", &queue), "");
    assert_eq!(rabbit.delivery().consumer_tag(), "high");
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_no_wait_consumer_starts_and_stops() {
    let mut rabbit = Driver::new();
    let queue = rabbit.queue_of(&["0"]);
    rabbit.send(BasicConsume::new(&queue).consumer_tag("c").no_ack(true).no_wait(true));
    assert!(!rabbit.delivery().needs_ack);
    rabbit.send(BasicCancel::new("c").no_wait(true));
    rabbit.confirmed(&BasicPublish::new("", &queue), "1");
    assert_eq!(rabbit.drain(&queue), ["1"]);
}

/// Sent in one write, these lose consume-ok on RabbitMQ 4.2 and the connection on 3.10.
#[test]
#[ignore = "needs RabbitMQ"]
fn a_consume_and_a_cancel_given_at_once_are_answered_in_order() {
    let mut rabbit = Driver::new();
    let (queue, channel) = (rabbit.queue_of(&["0", "1"]), rabbit.channel);
    let consume = rabbit.client.request(channel, BasicConsume::new(&queue).consumer_tag("c"));
    let cancelled = rabbit.call(BasicCancel::new("c"));
    assert_eq!(cancelled, BasicCancelOk { consumer_tag: "c".into() }.into());
    let method = BasicConsumeOk { consumer_tag: "c".into() }.into();
    assert_eq!(rabbit.events[0], Event::Reply { request: consume.unwrap(), method });
    rabbit.close();
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_consume_and_a_close_given_at_once_lose_no_message() {
    let mut rabbit = Driver::new();
    let queue = rabbit.queue_of(&["0", "1"]);
    let id = rabbit.client.request(rabbit.channel, BasicConsume::new(&queue)).unwrap();
    rabbit.reopen_channel();
    assert!(matches!(rabbit.events[0], Event::Reply { request, .. } if request == id));
    rabbit.events.clear();
    assert_eq!(requeued(&mut rabbit, &queue, 2), ["0", "1"]);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn folded_acks_leave_exactly_the_unacked_messages() {
    let mut rabbit = Driver::new();
    let (queue, deliveries) = consume::<8>(&mut rabbit);
    for index in [0, 1, 2, 5, 4, 7] {
        rabbit.client.ack(deliveries[index].tag).unwrap();
    }
    let is_ack = |frame: &&Payload<'_>| matches!(frame, Payload::Method(Method::BasicAck(_)));
    assert!(rabbit.sent().iter().filter(is_ack).count() < 6, "nothing was folded");
    assert_eq!(requeued(&mut rabbit, &queue, 2), ["3", "6"]);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn each_way_to_settle_drops_or_requeues_what_it_names() {
    let mut rabbit = Driver::new();
    let (queue, deliveries) = consume::<8>(&mut rabbit);
    let tags = deliveries.map(|delivery| delivery.tag);
    rabbit.call(BasicCancel::new("c"));
    rabbit.send(BasicAck { delivery_tag: tags[1].number, multiple: true });
    rabbit.client.requeue(tags[2]).unwrap();
    rabbit.send(BasicNack { delivery_tag: tags[4].number, multiple: true, requeue: false });
    rabbit.client.reject(tags[5]).unwrap();
    rabbit.send(BasicReject { delivery_tag: tags[6].number, requeue: true });
    rabbit.send(BasicAck { delivery_tag: 0, multiple: true });
    assert_eq!(rabbit.client.unsettled(rabbit.channel), 0);
    assert_eq!(requeued(&mut rabbit, &queue, 2), ["2", "6"]);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_second_ack_is_refused_before_the_broker_closes_the_channel_over_it() {
    let mut rabbit = Driver::new();
    let (queue, [first, _]) = consume(&mut rabbit);
    rabbit.client.ack(first.tag).unwrap();
    assert_eq!(rabbit.client.ack(first.tag), Err(Error::Misuse(Fault::UnknownDeliveryTag(1))));
    assert_eq!(requeued(&mut rabbit, &queue, 1), ["1"]);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn recover_redelivers_and_voids_the_old_tags() {
    for recover in
        [Method::from(BasicRecover { requeue: true }), BasicRecoverAsync { requeue: true }.into()]
    {
        let mut rabbit = Driver::new();
        let (queue, [old]) = consume(&mut rabbit);
        rabbit.send(recover);
        let again = rabbit.delivery();
        assert!(again.redelivered && again.needs_ack && again.body() == old.body());
        assert!(rabbit.client.ack(old.tag).is_err());
        rabbit.client.ack(again.tag).unwrap();
        assert!(requeued(&mut rabbit, &queue, 0).is_empty());
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn an_ack_that_was_rolled_back_can_be_given_again() {
    let mut rabbit = Driver::new();
    let (queue, [first, second, third]) = consume(&mut rabbit);
    rabbit.call(TxSelect {});
    rabbit.client.ack(first.tag).unwrap();
    rabbit.client.ack(second.tag).unwrap();
    rabbit.call(TxRollback {});
    rabbit.client.ack(second.tag).unwrap();
    rabbit.client.ack(third.tag).unwrap();
    rabbit.call(TxCommit {});
    assert_eq!(requeued(&mut rabbit, &queue, 1), ["0"]);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn deleting_a_queue_cancels_its_consumer_whose_delivery_stays_ackable() {
    let mut rabbit = Driver::new();
    let (queue, [delivery]) = consume(&mut rabbit);
    rabbit.call(QueueDelete::new(&queue));
    let expected = Event::Cancelled { channel: rabbit.channel, consumer_tag: "c".into() };
    rabbit.wait(|event| (*event == expected).then_some(()));
    rabbit.client.ack(delivery.tag).unwrap();
    rabbit.reopen_channel();
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_rejected_message_is_dead_lettered_with_a_readable_history() {
    let mut rabbit = Driver::new();
    let dead = rabbit.queue_of(&[]);
    let declare = QueueDeclare::temporary().dead_letter_exchange("").dead_letter_routing_key(&dead);
    let queue = rabbit.declare(declare);
    rabbit.confirmed(&BasicPublish::new("", &queue), "doomed");
    let (delivery, _) = rabbit.get(BasicGet::new(&queue)).unwrap();
    rabbit.client.reject(delivery.tag).unwrap();

    rabbit.call(BasicConsume::new(&dead));
    let letter = rabbit.delivery();
    let deaths = letter.header("x-death").and_then(Value::as_array).unwrap();
    let death = deaths.iter().next().and_then(Value::as_table).unwrap();
    assert_eq!(death.get("reason").and_then(Value::as_str), Some("rejected"));
    assert_eq!(death.get("count").and_then(Value::as_int), Some(1u32));
    let time = letter.deaths().next().unwrap().time;
    assert!(std::time::UNIX_EPOCH.elapsed().unwrap().as_secs().abs_diff(time) < 600, "{time}");
}
