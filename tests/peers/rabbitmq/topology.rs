use std::time::Duration;

use amqp_sansio::client::{Event, Outcome};
use amqp_sansio::method::*;
use amqp_sansio::{Content, ExchangeKind, Overflow, Properties, StreamOffset, Value};

use super::driver::{Driver, unique};

fn exchange(name: &str, kind: ExchangeKind) -> ExchangeDeclare<'_> {
    ExchangeDeclare::new(name, kind).durable(false).auto_delete(true)
}

/// Publishes a mandatory message whose body is its key, and tells whether it reached a queue.
fn routes(rabbit: &mut Driver, exchange: &str, key: &str) -> bool {
    rabbit.confirmed(&BasicPublish::new(exchange, key).mandatory(true), key) == Outcome::Acked
}

/// Makes and unmakes a route through two exchanges, and looks at each step's effect.
fn build_and_tear_down(no_wait: bool) {
    let mut rabbit = Driver::new();
    let ask = |rabbit: &mut Driver, method: Method<'_>| {
        if no_wait {
            rabbit.send(method);
        } else {
            let name = format!("{}-ok", method.kind());
            assert_eq!(rabbit.call(method).kind().name(), name);
        }
    };
    let (front, back, queue) = (unique("front"), unique("back"), unique("queue"));
    let r = &mut rabbit;
    ask(r, ConfirmSelect { no_wait }.into());
    for name in [&front, &back] {
        ask(r, exchange(name, ExchangeKind::Topic).auto_delete(false).no_wait(no_wait).into());
    }
    ask(r, QueueDeclare::temporary().queue(&queue).no_wait(no_wait).into());
    ask(r, QueueBind::new(&queue, &back, "a.*").no_wait(no_wait).into());
    assert!(routes(r, &back, "a.0") && !routes(r, &front, "a.0"));
    ask(r, QueuePurge::new(&queue).no_wait(no_wait).into());

    ask(r, ExchangeBind::new(&back, &front, "#").no_wait(no_wait).into());
    assert!(routes(r, &front, "a.1") && !routes(r, &front, "b.1"));
    ask(r, ExchangeUnbind::new(&back, &front, "#").no_wait(no_wait).into());
    assert!(!routes(r, &front, "a.2"));
    r.call(QueueUnbind::new(&queue, &back, "a.*"));
    assert!(!routes(r, &back, "a.3"));
    assert_eq!(r.drain(queue.as_bytes()), ["a.1"]);

    ask(r, QueueDelete::new(&queue).no_wait(no_wait).into());
    assert_eq!(r.refused(QueueDeclare::new(&queue).passive(true)).code, 404);
    for name in [&front, &back] {
        ask(r, ExchangeDelete::new(name).no_wait(no_wait).into());
        assert_eq!(r.refused(exchange(name, ExchangeKind::Topic).passive(true)).code, 404);
    }
    rabbit.close();
}

#[test]
#[ignore = "needs RabbitMQ"]
fn every_exchange_and_queue_request_takes_effect() {
    build_and_tear_down(false);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn every_no_wait_form_takes_effect() {
    build_and_tear_down(true);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn each_kind_of_exchange_routes_in_its_own_way() {
    let mut rabbit = Driver::new();
    let (queue, marked) = (rabbit.queue_of(&[]), Properties::new().with_header("h", 1i8));
    for (kind, expected) in [
        (ExchangeKind::Direct, &["*.b"][..]),
        (ExchangeKind::Topic, &["*.b", "a.b"]),
        (ExchangeKind::Fanout, &["*.b", "a.b", "marked"]),
        (ExchangeKind::Headers, &["marked"]),
    ] {
        let name = unique("kind");
        rabbit.call(exchange(&name, kind));
        rabbit.call(QueueBind::new(&queue, &name, "*.b").argument("h", 1));
        routes(&mut rabbit, &name, "*.b");
        routes(&mut rabbit, &name, "a.b");
        rabbit.confirmed(&BasicPublish::new(&name, ""), Content::new("marked").properties(&marked));
        assert_eq!(rabbit.drain(&queue), expected, "{kind:?}");
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn replies_carry_the_brokers_counts() {
    let mut rabbit = Driver::new();
    let queue = rabbit.queue_of(&["1", "2", "3"]);
    let declared = rabbit.call(QueueDeclare::new(&queue).passive(true));
    assert_eq!(declared, QueueDeclareOk::new(&queue).message_count(3).into());
    assert_eq!(rabbit.refused(QueueDelete::new(&queue).if_empty(true)).code, 406);
    assert_eq!(rabbit.get(BasicGet::new(&queue).no_ack(true)).unwrap().1, 2);
    assert_eq!(rabbit.call(QueuePurge::new(&queue)), QueuePurgeOk { message_count: 2 }.into());

    let queue = rabbit.queue_of(&["1"]);
    let deleted = rabbit.call(QueueDelete::new(&queue).if_unused(true));
    assert_eq!(deleted, QueueDeleteOk { message_count: 1 }.into());
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_refusal_fails_the_requests_behind_it_and_spares_other_channels() {
    let mut rabbit = Driver::new();
    let (other, missing) = (rabbit.channel, unique("missing"));
    rabbit.open_channel();
    rabbit.send(QueuePurge::new(&missing).no_wait(true));
    let first = rabbit.client.request(rabbit.channel, BasicQos::new(1)).unwrap();
    let reason = rabbit.refused(BasicQos::new(2));
    assert_eq!((reason.code.0, reason.method), (404, Some(MethodKind::QueuePurge.id())));
    assert!(reason.to_string().contains(&missing), "{reason}");
    assert!(matches!(rabbit.events[..], [Event::Failed { request, .. }] if request == first));

    rabbit.channel = other;
    assert_eq!(rabbit.call(BasicQos::new(3)), BasicQosOk {}.into());
}

#[test]
#[ignore = "needs RabbitMQ"]
fn the_broker_knows_each_queue_argument() {
    let mut rabbit = Driver::new();
    let (minute, q) = (Duration::from_secs(60), QueueDeclare::default);
    for declare in [
        q().message_ttl(minute),
        q().expires(minute),
        q().dead_letter_exchange("amq.fanout"),
        q().dead_letter_exchange("amq.fanout").dead_letter_routing_key("dead"),
        q().max_length(5),
        q().max_length_bytes(1 << 33),
        q().overflow(Overflow::DropHead),
        q().overflow(Overflow::RejectPublish),
        q().overflow(Overflow::RejectPublishDeadLetter),
        q().max_priority(5),
        q().single_active_consumer(),
        q().quorum(),
        q().quorum().delivery_limit(3),
    ] {
        let declare = declare.queue(unique("arguments")).durable(true);
        let queue = rabbit.declare(declare.clone());
        // A redeclaration compares only the arguments that the broker knows.
        let (key, _) = declare.arguments.iter().last().unwrap();
        let mut without = declare.clone();
        without.arguments.remove(key);
        let reason = rabbit.refused(without);
        rabbit.call(QueueDelete::new(&queue));
        assert!(reason.to_string().contains(&format!("inequivalent arg '{key}'")), "{reason}");
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn an_alternate_exchange_takes_what_cannot_be_routed() {
    let mut rabbit = Driver::new();
    let (queue, main, rest) = (rabbit.queue_of(&[]), unique("main"), unique("rest"));
    rabbit.call(exchange(&rest, ExchangeKind::Fanout));
    rabbit.call(exchange(&main, ExchangeKind::Direct).alternate_exchange(&rest));
    rabbit.call(QueueBind::new(&queue, &rest, ""));
    assert!(routes(&mut rabbit, &main, "unbound"));
    rabbit.call(ExchangeDelete::new(&main));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_stream_is_read_from_the_chosen_offset() {
    let mut rabbit = Driver::new();
    let stream = rabbit.declare(QueueDeclare::new(unique("stream")).stream());
    rabbit.call(ConfirmSelect::default());
    for body in ["0", "1", "2"] {
        rabbit.confirmed(&BasicPublish::new("", &stream), body);
    }
    for (offset, expected) in [
        (StreamOffset::First, 0),
        (StreamOffset::Offset(1), 1),
        (StreamOffset::Timestamp(1), 0),
        (StreamOffset::Last, 2),
    ] {
        rabbit.call(BasicQos::new(1));
        rabbit.call(BasicConsume::new(&stream).stream_offset(offset));
        let first = rabbit.delivery().header("x-stream-offset").and_then(Value::as_i64);
        assert_eq!(first, Some(expected), "{offset:?}");
        rabbit.reopen_channel();
        rabbit.events.clear();
    }
    rabbit.call(QueueDelete::new(&stream));
}
