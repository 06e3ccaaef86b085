//! Constructors for the common requests, and setters for RabbitMQ's arguments.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use super::method::*;
use super::{ReplyCode, Text, TextRef, ToField, Value};

/// How an exchange routes. For a plugin's type, pass its name instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ExchangeKind {
    /// To the bindings whose key equals the routing key.
    Direct,
    /// To every binding.
    Fanout,
    /// By patterns over dotted words: `*` is one word and `#` any number.
    Topic,
    /// By the message's headers.
    Headers,
}

impl From<ExchangeKind> for Text<'_> {
    fn from(kind: ExchangeKind) -> Self {
        Self::from(match kind {
            ExchangeKind::Direct => "direct",
            ExchangeKind::Fanout => "fanout",
            ExchangeKind::Topic => "topic",
            ExchangeKind::Headers => "headers",
        })
    }
}

/// What a queue at its length limit does with one more message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Overflow {
    /// Drops or dead-letters the oldest message.
    DropHead,
    /// Nacks the new message.
    RejectPublish,
    /// Nacks the new message and dead-letters it.
    RejectPublishDeadLetter,
}

/// Where a consumer starts in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StreamOffset {
    /// At the oldest message.
    First,
    /// At the last chunk written.
    Last,
    /// After all that is there now.
    Next,
    /// At this offset.
    Offset(u64),
    /// At this time, in seconds since 1970.
    Timestamp(u64),
}

/// Rounds up, because a TTL of zero means something else than a short one.
pub(super) fn millis(duration: Duration) -> u128 {
    duration.as_nanos().div_ceil(1_000_000)
}

macro_rules! constructors {
    ($($(#[$doc:meta])* $method:ident($($field:ident),*) $(with $flag:ident)?;)*) => {$(
        impl<'a> $method<'a> {
            $(#[$doc])*
            #[inline]
            #[allow(clippy::needless_update)]
            pub fn new($($field: impl Into<Text<'a>>),*) -> Self {
                Self { $($field: $field.into(),)* $($flag: true,)? ..Self::default() }
            }
        }
    )*};
}

constructors! {
    /// Declares a durable exchange. `kind` is an [`ExchangeKind`] or a plugin's name for one.
    ExchangeDeclare(exchange, kind) with durable;
    /// Deletes `exchange`, used or not.
    ExchangeDelete(exchange);
    /// Routes to `destination` what matches `routing_key` in `source`.
    ExchangeBind(destination, source, routing_key);
    /// Undoes the [`ExchangeBind`] with the same values.
    ExchangeUnbind(destination, source, routing_key);
    /// Declares a durable queue.
    QueueDeclare(queue) with durable;
    /// Routes to `queue` what matches `routing_key` in `exchange`.
    QueueBind(queue, exchange, routing_key);
    /// Undoes the [`QueueBind`] with the same values.
    QueueUnbind(queue, exchange, routing_key);
    /// Purges `queue`.
    QueuePurge(queue);
    /// Deletes `queue`, whatever it holds.
    QueueDelete(queue);
    /// Consumes from `queue`, with manual acks.
    BasicConsume(queue);
    /// Cancels the consumer with this tag.
    BasicCancel(consumer_tag);
    /// Publishes to `exchange`. The empty name routes to the queue that `routing_key` names.
    BasicPublish(exchange, routing_key);
    /// Delivers a message that was published to `exchange` with `routing_key`.
    BasicDeliver(consumer_tag, exchange, routing_key);
    /// Fetches from `queue`, with a manual ack.
    BasicGet(queue);
    /// Answers a get with a message that was published to `exchange` with `routing_key`.
    BasicGetOk(exchange, routing_key);
    /// Answers a declaration with the queue's name, and counts of zero.
    QueueDeclareOk(queue);
}

macro_rules! from_name {
    ($($method:ident),*) => {$(
        /// The same as `new`.
        impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for $method<'a> {
            fn from(name: &'a T) -> Self {
                Self::new(name)
            }
        }

        from_name!(@each $method: String, Vec<u8>, Text<'a>, TextRef<'a>);
    )*};
    (@each $method:ident: $($name:ty),*) => {$(
        /// The same as `new`.
        impl<'a> From<$name> for $method<'a> {
            fn from(name: $name) -> Self {
                Self::new(name)
            }
        }
    )*};
}

from_name!(ExchangeDelete, QueueDeclare, QueueDelete, BasicConsume, BasicGet);

macro_rules! argument_setters {
    ($($method:ident),*) => {$(
        impl $method<'_> {
            /// Sets one of the `arguments`.
            #[must_use]
            pub fn argument(mut self, key: impl AsRef<[u8]>, value: impl ToField) -> Self {
                self.arguments.insert(key, value);
                self
            }
        }
    )*};
}

argument_setters!(
    ExchangeDeclare,
    ExchangeBind,
    ExchangeUnbind,
    QueueDeclare,
    QueueBind,
    QueueUnbind,
    BasicConsume
);

impl ExchangeDeclare<'_> {
    /// Sends what this exchange cannot route to `exchange`.
    #[must_use]
    pub fn alternate_exchange(self, exchange: impl AsRef<[u8]>) -> Self {
        self.argument("alternate-exchange", Text::from(&exchange))
    }
}

impl QueueDeclare<'_> {
    /// Declares a queue that the server names and that ends with this connection.
    pub fn temporary() -> Self {
        Self { exclusive: true, ..Self::default() }
    }

    /// Makes it a replicated quorum queue.
    #[must_use]
    pub fn quorum(self) -> Self {
        self.argument("x-queue-type", "quorum")
    }

    /// Makes it a stream: a log that consumers read without removing from it.
    #[must_use]
    pub fn stream(self) -> Self {
        self.argument("x-queue-type", "stream")
    }

    /// Expires messages that have waited this long.
    #[must_use]
    pub fn message_ttl(self, ttl: Duration) -> Self {
        self.argument("x-message-ttl", millis(ttl))
    }

    /// Deletes the queue when it has been unused this long.
    #[must_use]
    pub fn expires(self, idle: Duration) -> Self {
        self.argument("x-expires", millis(idle))
    }

    /// Republishes rejected, expired and overflowing messages to `exchange`.
    #[must_use]
    pub fn dead_letter_exchange(self, exchange: impl AsRef<[u8]>) -> Self {
        self.argument("x-dead-letter-exchange", Text::from(&exchange))
    }

    /// Gives dead-lettered messages this routing key instead of their own.
    #[must_use]
    pub fn dead_letter_routing_key(self, routing_key: impl AsRef<[u8]>) -> Self {
        self.argument("x-dead-letter-routing-key", Text::from(&routing_key))
    }

    /// Limits how many messages may be ready.
    #[must_use]
    pub fn max_length(self, messages: u64) -> Self {
        self.argument("x-max-length", messages)
    }

    /// Limits the total size of the ready messages' bodies.
    #[must_use]
    pub fn max_length_bytes(self, bytes: u64) -> Self {
        self.argument("x-max-length-bytes", bytes)
    }

    /// Chooses what happens at a length limit.
    #[must_use]
    pub fn overflow(self, overflow: Overflow) -> Self {
        let name = match overflow {
            Overflow::DropHead => "drop-head",
            Overflow::RejectPublish => "reject-publish",
            Overflow::RejectPublishDeadLetter => "reject-publish-dlx",
        };
        self.argument("x-overflow", name)
    }

    /// Makes it a priority queue with levels up to `priority`.
    #[must_use]
    pub fn max_priority(self, priority: u8) -> Self {
        self.argument("x-max-priority", i32::from(priority))
    }

    /// Has a quorum queue drop or dead-letter a message after this many redeliveries.
    #[must_use]
    pub fn delivery_limit(self, redeliveries: u32) -> Self {
        self.argument("x-delivery-limit", i64::from(redeliveries))
    }

    /// Delivers to one consumer at a time, and fails over to the next.
    #[must_use]
    pub fn single_active_consumer(self) -> Self {
        self.argument("x-single-active-consumer", true)
    }
}

impl BasicConsume<'_> {
    /// Ranks the consumer. One gets messages only while all higher ones are busy.
    #[must_use]
    pub fn priority(self, priority: i32) -> Self {
        self.argument("x-priority", priority)
    }

    /// Chooses where to start in a stream.
    #[must_use]
    pub fn stream_offset(self, offset: StreamOffset) -> Self {
        let key = "x-stream-offset";
        match offset {
            StreamOffset::First => self.argument(key, "first"),
            StreamOffset::Last => self.argument(key, "last"),
            StreamOffset::Next => self.argument(key, "next"),
            StreamOffset::Offset(offset) => self.argument(key, offset),
            StreamOffset::Timestamp(seconds) => self.argument(key, Value::Timestamp(seconds)),
        }
    }
}

impl BasicQos {
    /// Lets each later consumer on the channel hold `prefetch_count` unsettled deliveries.
    pub fn new(prefetch_count: u16) -> Self {
        Self { prefetch_count, ..Self::default() }
    }
}

impl<'a> BasicReturn<'a> {
    /// For a mandatory message, published with these, that reached no queue.
    pub fn no_route(exchange: impl Into<Text<'a>>, routing_key: impl Into<Text<'a>>) -> Self {
        Self {
            reply_code: ReplyCode::NO_ROUTE,
            reply_text: "NO_ROUTE".into(),
            exchange: exchange.into(),
            routing_key: routing_key.into(),
        }
    }
}

impl BasicRecover {
    /// With `requeue`, which is the only kind that RabbitMQ takes.
    pub fn new() -> Self {
        Self { requeue: true }
    }
}
