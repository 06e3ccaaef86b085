//! When deliveries that only wait are given back to the broker.
//!
//! That is a last resort: it counts as a return, and a quorum queue may change the order over it. But
//! the consumer timeout would return them too, and end the channel.

use core::time::Duration;

use crate::session::inbox::Inbox;
use crate::{DeliveryTag, Instant, Table};

/// They are given back if a working application has not got through half of them in this time.
const SLOW: Duration = Duration::from_secs(5);
/// They are given back in any case after this long, or at worst twice that. RabbitMQ advises no
/// consumer timeout below five minutes.
const STALE: Duration = Duration::from_secs(120);
/// Beyond this, reading pauses. If the consumer is not read for `UNREAD`, they are given back.
pub(crate) const MAX_WAITING_BYTES: usize = 8 << 20;
const UNREAD: Duration = Duration::from_secs(2);
/// Reading goes on while a reply is awaited, so even a consumer that is read needs a bound.
const MOST_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    /// The application is slow, and they may well time out.
    Slow,
    /// They are too old or too large.
    Overdue,
}

/// The deliveries that waited at some moment.
#[derive(Clone, Copy)]
struct Marker {
    last: DeliveryTag,
    count: usize,
    since: Instant,
    /// When none of them had been taken yet, as far as is known.
    untouched_at: Instant,
}

pub(crate) struct Patience {
    stale: Duration,
    /// The queue's declaration says that a return loses a message or its place.
    is_delicate: bool,
    marker: Option<Marker>,
    /// How many deliveries waited when it last looked.
    waiting: usize,
    last_read: Option<Instant>,
}

impl Patience {
    /// Takes the arguments of the queue's declaration, if that is known.
    pub(crate) fn new(declared: Option<&Table<'_>>) -> Self {
        let number = |name| declared?.get(name)?.as_i64();
        let timeout = number("x-consumer-timeout").and_then(|millis| millis.try_into().ok());
        Self {
            stale: timeout.map_or(STALE, |millis| STALE.min(Duration::from_millis(millis) / 3)),
            is_delicate: number("x-delivery-limit").is_some_and(|limit| limit <= 0)
                || declared.is_some_and(|it| it.get(super::SINGLE_ACTIVE).is_some()),
            marker: None,
            waiting: 0,
            last_read: None,
        }
    }

    /// Whether the inbox, with a delivery of `size` bytes that is about to enter it, holds too much.
    pub(super) fn overflows(&mut self, inbox: &Inbox, size: Option<usize>, now: Instant) -> bool {
        if inbox.len() < self.waiting {
            self.last_read = Some(now);
        }
        self.waiting = inbox.len() + usize::from(size.is_some());
        let bytes = inbox.bytes() + size.unwrap_or(0);
        let is_read = || self.last_read.is_some_and(|at| now < at + UNREAD);
        self.waiting > 1 && bytes > MAX_WAITING_BYTES && (bytes > MOST_BYTES || !is_read())
    }

    /// Call it about once a second while deliveries wait.
    pub(super) fn look(&mut self, inbox: &Inbox, now: Instant) -> Option<Cause> {
        if self.overflows(inbox, None, now) {
            return Some(Cause::Overdue);
        }
        let left = |marker: &Marker| inbox.iter().take_while(|it| it.tag <= marker.last).count();
        self.marker.take_if(|marker| left(marker) == 0);
        let last = inbox.iter().skip(1).last()?.tag;
        let marker = Marker { last, count: inbox.len(), since: now, untouched_at: now };
        let marker = self.marker.get_or_insert(marker);
        let left = left(marker);
        let taken = marker.count.saturating_sub(left);
        if taken == 0 {
            // The application may only be pausing.
            marker.untouched_at = now;
        }
        if marker.since + self.stale <= now {
            return Some(Cause::Overdue);
        }
        let is_slow = marker.untouched_at + SLOW <= now && (2..left).contains(&taken);
        (is_slow && !self.is_delicate).then_some(Cause::Slow)
    }

    pub(super) fn on_emptied(&mut self) {
        self.marker = None;
        self.waiting = 0;
    }
}
