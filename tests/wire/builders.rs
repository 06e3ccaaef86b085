use std::time::Duration;

use amqp_sansio::method::*;
use amqp_sansio::{ExchangeKind, Overflow, StreamOffset, Table, Value};

#[track_caller]
fn assert_only(arguments: &Table<'_>, key: &str, value: Value<'_>) {
    assert_eq!(Vec::from_iter(arguments), [(key.into(), value)]);
}

fn text(text: &str) -> Value<'_> {
    Value::Text(text.into())
}

#[test]
fn named_declarations_are_durable_and_a_temporary_queue_is_exclusive() {
    let (queue, exchange) = (QueueDeclare::default(), ExchangeDeclare::default());
    assert_eq!(QueueDeclare::new("q"), queue.clone().queue("q").durable(true));
    assert_eq!(QueueDeclare::temporary(), queue.exclusive(true));
    assert_eq!(ExchangeDeclare::new("e", "x-y"), exchange.exchange("e").kind("x-y").durable(true));
}

#[test]
fn constructors_take_their_names_in_wire_order() {
    macro_rules! assert_order {
        ($($method:ident($($field:ident),*)),*) => {$(
            let method = $method::new($(stringify!($field)),*);
            $(assert_eq!(method.$field, stringify!($field));)*
        )*};
    }
    assert_order!(
        ExchangeBind(destination, source, routing_key),
        ExchangeUnbind(destination, source, routing_key),
        QueueBind(queue, exchange, routing_key),
        QueueUnbind(queue, exchange, routing_key),
        BasicPublish(exchange, routing_key),
        BasicDeliver(consumer_tag, exchange, routing_key),
        BasicGetOk(exchange, routing_key)
    );
    assert_eq!(BasicQos::new(9), BasicQos { prefetch_size: 0, prefetch_count: 9, global: false });
}

#[test]
fn exchange_kinds_and_arguments_have_rabbitmqs_names() {
    use ExchangeKind::*;
    let kinds = [Direct, Fanout, Topic, Headers].map(|kind| ExchangeDeclare::new("e", kind).kind);
    assert_eq!(kinds, ["direct", "fanout", "topic", "headers"]);
    let declare = ExchangeDeclare::new("e", Direct).alternate_exchange("rest");
    assert_only(&declare.arguments, "alternate-exchange", text("rest"));
}

#[test]
fn queue_arguments_have_rabbitmqs_names_and_types() {
    let q = QueueDeclare::default;
    for (declare, key, value) in [
        (q().quorum(), "x-queue-type", text("quorum")),
        (q().quorum().stream(), "x-queue-type", text("stream")),
        (q().message_ttl(Duration::from_secs(2)), "x-message-ttl", Value::I64(2000)),
        (q().message_ttl(Duration::from_nanos(1)), "x-message-ttl", Value::I64(1)),
        (q().expires(Duration::from_secs(3)), "x-expires", Value::I64(3000)),
        (q().dead_letter_exchange(b"dlx"), "x-dead-letter-exchange", text("dlx")),
        (q().dead_letter_routing_key("dead"), "x-dead-letter-routing-key", text("dead")),
        (q().max_length(4), "x-max-length", Value::I64(4)),
        (q().max_length_bytes(1 << 40), "x-max-length-bytes", Value::I64(1 << 40)),
        (q().overflow(Overflow::DropHead), "x-overflow", text("drop-head")),
        (q().overflow(Overflow::RejectPublish), "x-overflow", text("reject-publish")),
        (q().overflow(Overflow::RejectPublishDeadLetter), "x-overflow", text("reject-publish-dlx")),
        (q().max_priority(255), "x-max-priority", Value::I32(255)),
        (q().delivery_limit(5), "x-delivery-limit", Value::I64(5)),
        (q().single_active_consumer(), "x-single-active-consumer", Value::Bool(true)),
    ] {
        assert_only(&declare.arguments, key, value);
    }
}

#[test]
fn consumer_arguments_have_rabbitmqs_names_and_types() {
    assert_only(&BasicConsume::new("q").priority(-1).arguments, "x-priority", Value::I32(-1));
    for (offset, value) in [
        (StreamOffset::First, text("first")),
        (StreamOffset::Last, text("last")),
        (StreamOffset::Next, text("next")),
        (StreamOffset::Offset(500), Value::I64(500)),
        (StreamOffset::Timestamp(500), Value::Timestamp(500)),
    ] {
        let consume = BasicConsume::new("q").stream_offset(offset);
        assert_only(&consume.arguments, "x-stream-offset", value);
    }
}

#[test]
fn a_duration_too_long_for_the_wire_is_an_error_rather_than_wrapped() {
    assert!(QueueDeclare::new("q").message_ttl(Duration::MAX).arguments.check().is_err());
}
