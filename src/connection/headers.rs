//! The headers in which RabbitMQ tells what has become of a message.

use super::Message;
use crate::wire::{ArrayRef, TableRef};
use crate::{TextRef, Value};

pub(crate) const DELIVERY_COUNT: &str = "x-delivery-count";
/// Also the argument with which a consumer says where to start.
pub(crate) const STREAM_OFFSET: &str = "x-stream-offset";

/// One queue has dead-lettered a message for one reason, once or more. See [`Message::deaths`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Death<'a> {
    /// The queue that the message left.
    pub queue: TextRef<'a>,
    /// Why it left.
    pub reason: DeathReason<'a>,
    /// How often it has left this queue for this reason.
    pub count: u64,
    /// When it first did, in seconds since 1970.
    pub time: u64,
    /// The exchange that had routed it to that queue.
    pub exchange: TextRef<'a>,
    routing_keys: ArrayRef<'a>,
}

/// Why a queue has dead-lettered a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeathReason<'a> {
    /// A consumer rejected or nacked it without requeue.
    Rejected,
    /// Its time to live ran out.
    Expired,
    /// The queue was at its length limit.
    MaxLength,
    /// A quorum queue had delivered it too often.
    DeliveryLimit,
    /// A reason that this library does not know.
    Other(TextRef<'a>),
}

impl<'a> Death<'a> {
    fn read(entry: TableRef<'a>) -> Option<Self> {
        let reason = entry.get("reason")?.as_text()?;
        Some(Self {
            queue: entry.get("queue")?.as_text()?,
            reason: match reason.as_bytes() {
                b"rejected" => DeathReason::Rejected,
                b"expired" => DeathReason::Expired,
                b"maxlen" => DeathReason::MaxLength,
                b"delivery_limit" => DeathReason::DeliveryLimit,
                _ => DeathReason::Other(reason),
            },
            count: entry.get("count")?.as_int()?,
            // A client that passes a message on may have turned the time into a plain number.
            time: entry.get("time").and_then(|it| it.as_timestamp().or(it.as_int())).unwrap_or(0),
            exchange: entry.get("exchange").and_then(Value::as_text).unwrap_or_default(),
            routing_keys: entry.get("routing-keys").and_then(Value::as_array).unwrap_or_default(),
        })
    }

    /// The keys that had routed it to that queue: its routing key, and then those of its `CC` header.
    pub fn routing_keys(&self) -> impl Iterator<Item = TextRef<'a>> + use<'a> {
        self.routing_keys.iter().filter_map(Value::as_text)
    }
}

impl Message<'_> {
    /// Where and why it has been dead-lettered, from the header `x-death`. The latest comes first;
    /// RabbitMQ 3 keeps the others in no order. A publisher can set that header too; an entry with no
    /// queue, reason or count is not a death.
    ///
    /// ```
    /// use amqp_sansio::{DeathReason, Message};
    ///
    /// fn rejections(message: &Message<'_>) -> u64 {
    ///     let rejected = message.deaths().filter(|death| death.reason == DeathReason::Rejected);
    ///     rejected.map(|death| death.count).fold(0, u64::saturating_add)
    /// }
    /// assert_eq!(rejections(&Message::default()), 0);
    /// ```
    pub fn deaths(&self) -> impl Iterator<Item = Death<'_>> {
        let entries = self.header("x-death").and_then(Value::as_array).unwrap_or_default();
        entries.iter().filter_map(|entry| Death::read(entry.as_table()?))
    }

    /// How often a quorum queue has delivered it before and got it back. `None` on a first delivery, and
    /// from other queues, which do not count.
    pub fn delivery_count(&self) -> Option<u64> {
        self.header(DELIVERY_COUNT)?.as_int().filter(|count| *count > 0)
    }

    /// Its place in the stream that delivered it. To go on behind it, consume from
    /// [`StreamOffset::Offset`](crate::StreamOffset::Offset) with one more.
    #[inline]
    pub fn stream_offset(&self) -> Option<u64> {
        self.header(STREAM_OFFSET)?.as_int()
    }
}
