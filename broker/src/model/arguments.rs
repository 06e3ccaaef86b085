//! The arguments of a queue that the broker acts on.

use std::time::Duration;

use amqp_sansio::method::QueueDeclare;
use amqp_sansio::{Overflow, Table, Text, Value};

use super::Name;
use super::refusal::{Outcome, Resource, check_same, refuse};

/// RabbitMQ's limit on any time to live: ten years, in milliseconds.
pub(super) const MAX_TTL: u64 = 315_360_000_000;

/// How often a message may return to a quorum queue that sets no limit.
const DEFAULT_DELIVERY_LIMIT: i64 = 20;

/// A test would rely on these, so ignoring them would mislead it.
const UNSUPPORTED: [&str; 3] =
    ["x-max-age", "x-stream-max-segment-size-bytes", "x-stream-filter-size-bytes"];

/// RabbitMQ refuses these on the other type of queue.
const ONLY_CLASSIC: [&str; 4] =
    ["x-max-priority", "x-queue-mode", "x-queue-version", "x-queue-master-locator"];
const ONLY_QUORUM: [&str; 5] = [
    "x-delivery-limit",
    "x-dead-letter-strategy",
    "x-max-in-memory-length",
    "x-max-in-memory-bytes",
    "x-quorum-initial-group-size",
];

#[derive(Clone)]
pub(super) struct QueueArguments {
    pub(super) is_quorum: bool,
    pub(super) message_ttl: Option<u64>,
    pub(super) expires: Option<u64>,
    pub(super) max_length: Option<u64>,
    pub(super) max_length_bytes: Option<u64>,
    pub(super) overflow: Option<Overflow>,
    pub(super) max_priority: Option<u64>,
    pub(super) dead_letter_exchange: Option<Name>,
    pub(super) dead_letter_routing_key: Option<Name>,
    pub(super) single_active_consumer: Option<bool>,
    delivery_limit: Option<i64>,
    /// `Some(None)` is no timeout. A redeclaration need not repeat it.
    pub(super) consumer_timeout: Option<Option<Duration>>,
    /// These change nothing in memory, but a redeclaration must repeat them.
    queue_mode: Option<&'static str>,
    queue_version: Option<u64>,
}

/// Reads the arguments of one queue, exchange or consumer.
pub(super) struct Reader<'a>(pub(super) &'a Table<'a>, pub(super) Resource<'a>);

impl<'a> Reader<'a> {
    pub(super) fn read<T>(
        &self,
        key: &str,
        parse: impl FnOnce(Value<'a>) -> Option<T>,
    ) -> Outcome<Option<T>> {
        match self.0.get(key).map(|value| (value, parse(value))) {
            Some((value, None)) => {
                refuse!(PRECONDITION_FAILED, "invalid arg '{key}' for {}: {value}", self.1)
            }
            parsed => Ok(parsed.and_then(|(_, parsed)| parsed)),
        }
    }

    fn number(&self, key: &str, range: std::ops::RangeInclusive<u64>) -> Outcome<Option<u64>> {
        self.read(key, |value| value.as_int().filter(|number| range.contains(number)))
    }

    pub(super) fn name(&self, key: &str) -> Outcome<Option<Name>> {
        self.read(key, |value| match value {
            Value::Text(text) if text.len() <= 255 => Some(text.into_owned()),
            _ => None,
        })
    }

    pub(super) fn refuse_unsupported(&self, keys: &[&str]) -> Outcome {
        self.refuse_any(keys, "the test broker does not support it")
    }

    fn refuse_any(&self, keys: &[&str], why: &str) -> Outcome {
        match keys.iter().find(|key| self.0.get(key).is_some()) {
            Some(key) => refuse!(PRECONDITION_FAILED, "invalid arg '{key}' for {}: {why}", self.1),
            None => Ok(()),
        }
    }
}

impl QueueArguments {
    pub(super) fn parse(declare: &QueueDeclare<'_>, queue: Resource<'_>) -> Outcome<Self> {
        let reader = Reader(&declare.arguments, queue);
        reader.refuse_unsupported(&UNSUPPORTED)?;
        let is_quorum = match reader.name("x-queue-type")?.as_ref().map(Text::as_bytes) {
            None | Some(b"classic") => false,
            Some(b"quorum") => true,
            Some(other) => {
                let other = Text::from(other);
                return refuse!(
                    PRECONDITION_FAILED,
                    "invalid arg 'x-queue-type' for {queue}: the test broker has no '{other}' queues"
                );
            }
        };
        reader.refuse_any(
            if is_quorum { &ONLY_CLASSIC } else { &ONLY_QUORUM },
            "not for this type of queue",
        )?;
        let arguments = Self {
            is_quorum,
            message_ttl: reader.number("x-message-ttl", 0..=MAX_TTL)?,
            expires: reader.number("x-expires", 1..=MAX_TTL)?,
            max_length: reader.number("x-max-length", 0..=u64::MAX)?,
            max_length_bytes: reader.number("x-max-length-bytes", 0..=u64::MAX)?,
            overflow: reader.read("x-overflow", |value| match value.as_str()? {
                "drop-head" => Some(Overflow::DropHead),
                "reject-publish" => Some(Overflow::RejectPublish),
                "reject-publish-dlx" => Some(Overflow::RejectPublishDeadLetter),
                _ => None,
            })?,
            max_priority: reader.number("x-max-priority", 0..=255)?,
            dead_letter_exchange: reader.name("x-dead-letter-exchange")?,
            dead_letter_routing_key: reader.name("x-dead-letter-routing-key")?,
            single_active_consumer: reader.read("x-single-active-consumer", Value::as_bool)?,
            // RabbitMQ checks the type of neither, and acts only on integers.
            delivery_limit: declare.arguments.get("x-delivery-limit").and_then(Value::as_i64),
            consumer_timeout: declare.arguments.get("x-consumer-timeout").map(|value| {
                value.as_i64().map(|millis| Duration::from_millis(millis.try_into().unwrap_or(0)))
            }),
            queue_mode: reader.read("x-queue-mode", |value| {
                ["default", "lazy"].into_iter().find(|mode| value.as_str() == Some(mode))
            })?,
            queue_version: reader.number("x-queue-version", 1..=2)?,
        };
        if arguments.dead_letter_routing_key.is_some() && arguments.dead_letter_exchange.is_none() {
            return refuse!(
                PRECONDITION_FAILED,
                "invalid arg 'x-dead-letter-routing-key' for {queue}: routing_key_but_no_dlx_defined"
            );
        }
        let unfit_for_quorum = [
            ("auto-delete", declare.auto_delete),
            ("exclusive-owner", declare.exclusive),
            ("non-durable", !declare.durable),
            ("server-named", declare.queue.is_empty()),
        ];
        match unfit_for_quorum.iter().find(|(_, is_set)| is_quorum && *is_set) {
            Some((property, _)) => {
                refuse!(PRECONDITION_FAILED, "invalid property '{property}' for {queue}")
            }
            None => Ok(arguments),
        }
    }

    /// How often a message may return to a quorum queue. A negative argument means no limit.
    pub(super) fn delivery_limit(&self) -> Option<u64> {
        self.delivery_limit.unwrap_or(DEFAULT_DELIVERY_LIMIT).try_into().ok()
    }

    pub(super) fn check_equivalent(&self, current: &Self, queue: Resource<'_>) -> Outcome {
        let kind = |arguments: &Self| if arguments.is_quorum { "quorum" } else { "classic" };
        check_same(queue, "x-queue-type", kind(self), kind(current))?;
        macro_rules! compare {
            ($($field:ident),*) => {$(
                let key = concat!("x-", stringify!($field)).replace('_', "-");
                check_same(queue, &key, &self.$field, &current.$field)?;
            )*};
        }
        compare!(message_ttl, expires, max_length, max_length_bytes, overflow, max_priority);
        compare!(dead_letter_exchange, dead_letter_routing_key, single_active_consumer);
        compare!(delivery_limit, queue_mode, queue_version);
        Ok(())
    }
}
