//! A queue's messages, in the order in which they leave.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use amqp_sansio::{Instant, Message};

use super::arguments::QueueArguments;
use super::exchange::Inbound;
use super::publishing::rewrite;
use super::{ConnectionId, ConsumerId, Name};

/// A message, shared by all the queues that it reached, and counted against the memory limit.
pub(super) struct Stored {
    pub(super) message: Message<'static>,
    /// The keys of its CC and BCC headers.
    pub(super) extra_keys: Vec<Name>,
    /// Its `expiration`, in milliseconds.
    pub(super) ttl: Option<u64>,
    /// Its `x-death` is the broker's own, and not one that a client has published.
    pub(super) has_died: bool,
    /// The [`Entry::failures`] that it had when it last died.
    pub(super) failures: u16,
    memory: Arc<AtomicUsize>,
}

impl Stored {
    pub(super) fn new(
        message: Message<'static>,
        extra_keys: Vec<Name>,
        ttl: Option<u64>,
        has_died: bool,
        failures: u16,
        memory: &Arc<AtomicUsize>,
    ) -> Arc<Self> {
        let stored = Self { message, extra_keys, ttl, has_died, failures, memory: memory.clone() };
        memory.fetch_add(stored.weight(), Ordering::Relaxed);
        Arc::new(stored)
    }

    fn weight(&self) -> usize {
        self.message.size() + size_of::<Self>() + size_of::<Entry>()
    }
}

impl Drop for Stored {
    fn drop(&mut self) {
        self.memory.fetch_sub(self.weight(), Ordering::Relaxed);
    }
}

/// A message's place in one queue.
pub(super) struct Entry {
    pub(super) stored: Arc<Stored>,
    /// It came back, and goes before all that never left.
    is_ahead: bool,
    /// How often it has come back to this quorum queue, which is what the limit is on.
    returns: u32,
    /// How often a quorum queue has seen it rejected for good or lost with a channel. Unlike
    /// `returns`, this follows a dead letter into the next quorum queue.
    pub(super) failures: u16,
    pub(super) expires: Option<Instant>,
    priority: u8,
    position: u64,
}

impl Entry {
    /// Always 0 in a classic queue.
    fn delivery_count(&self) -> u32 {
        if self.returns > 0 { self.returns } else { self.failures.into() }
    }

    pub(super) fn is_redelivered(&self) -> bool {
        self.is_ahead || self.delivery_count() > 0
    }

    /// The message with its `x-delivery-count`, if it is due one.
    #[inline]
    pub(super) fn counted(&self) -> Option<Message<'static>> {
        let count = Some(self.delivery_count()).filter(|count| *count > 0)?;
        let message = &self.stored.message;
        let properties =
            message.properties().into_owned().with_header("x-delivery-count", i64::from(count));
        rewrite(message, &message.exchange(), &message.routing_key(), properties).ok()
    }
}

/// Why a delivery comes back to its queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Return {
    /// By a nack, a reject or a recover.
    Requested,
    ChannelEnded,
}

/// The messages of one priority.
#[derive(Default)]
struct Level {
    returned: BTreeMap<u64, Entry>,
    fresh: VecDeque<Entry>,
}

pub(super) struct Queue {
    pub(super) name: Name,
    pub(super) virtual_host: usize,
    pub(super) durable: bool,
    pub(super) auto_delete: bool,
    pub(super) owner: Option<ConnectionId>,
    pub(super) arguments: QueueArguments,
    pub(super) inbound: BTreeSet<Inbound>,
    /// Oldest first, since ids rise.
    pub(super) consumers: BTreeSet<ConsumerId>,
    /// The consumers that may have room, by priority and then by turn.
    pub(super) round_robin: BTreeMap<Reverse<i64>, VecDeque<ConsumerId>>,
    pub(super) has_exclusive_consumer: bool,
    /// With `x-single-active-consumer`, the only one in the round robin.
    pub(super) active_consumer: Option<ConsumerId>,
    pub(super) unsettled: usize,
    pub(super) last_used: Instant,
    pub(super) timer: Option<Instant>,
    pub(super) is_stirred: bool,
    /// Indexed by priority, and grown as they are used.
    levels: Vec<Level>,
    ready: usize,
    ready_bytes: usize,
    last_position: u64,
}

impl Queue {
    pub(super) fn new(
        name: Name,
        virtual_host: usize,
        arguments: QueueArguments,
        now: Instant,
    ) -> Self {
        Self {
            name,
            virtual_host,
            durable: false,
            auto_delete: false,
            owner: None,
            arguments,
            inbound: BTreeSet::new(),
            consumers: BTreeSet::new(),
            round_robin: BTreeMap::new(),
            has_exclusive_consumer: false,
            active_consumer: None,
            unsettled: 0,
            last_used: now,
            timer: None,
            is_stirred: false,
            levels: Vec::new(),
            ready: 0,
            ready_bytes: 0,
            last_position: 0,
        }
    }

    pub(super) fn ready(&self) -> usize {
        self.ready
    }

    /// The count as replies carry it.
    pub(super) fn message_count(&self) -> u32 {
        self.ready.try_into().unwrap_or(u32::MAX)
    }

    pub(super) fn entry_for(&mut self, stored: Arc<Stored>, now: Instant) -> Entry {
        let ttl = stored.ttl.into_iter().chain(self.arguments.message_ttl).min();
        // RabbitMQ takes a maximum of 0 for 1.
        let highest = self.arguments.max_priority.map(|highest| highest.max(1) as u8);
        let priority =
            highest.and_then(|highest| Some(stored.message.properties().priority()?.min(highest)));
        self.last_position += 1;
        Entry {
            is_ahead: false,
            returns: 0,
            failures: if self.arguments.is_quorum { stored.failures } else { 0 },
            stored,
            expires: ttl.map(|ttl| now + Duration::from_millis(ttl)),
            priority: priority.unwrap_or(0),
            position: self.last_position,
        }
    }

    /// Takes back a delivery, or gives it up if it is past the delivery limit.
    pub(super) fn take_back(&mut self, mut entry: Entry, why: Return) -> Option<Entry> {
        entry.is_ahead = true;
        if self.arguments.is_quorum {
            entry.returns = entry.returns.saturating_add(1);
            entry.failures = entry.failures.saturating_add((why == Return::ChannelEnded).into());
            match self.arguments.delivery_limit() {
                Some(limit) if u64::from(entry.returns) > limit => return Some(entry),
                Some(_) => {}
                // With no limit to end a loop of requeues, RabbitMQ lets the others go first.
                None => entry.is_ahead = why == Return::ChannelEnded,
            }
            // They leave in the order of their return, where a classic queue restores the old one.
            self.last_position += 1;
            entry.position = self.last_position;
        }
        self.insert(entry);
        None
    }

    /// Adds a message at the end, or by its position among those that are ahead.
    pub(super) fn insert(&mut self, entry: Entry) {
        self.ready += 1;
        self.ready_bytes += entry.stored.message.body().len();
        let priority = usize::from(entry.priority);
        self.levels.resize_with(self.levels.len().max(priority + 1), Level::default);
        let level = &mut self.levels[priority];
        if entry.is_ahead {
            level.returned.insert(entry.position, entry);
        } else {
            level.fresh.push_back(entry);
        }
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.levels.iter().rev().flat_map(|level| level.returned.values().chain(&level.fresh))
    }

    pub(super) fn front(&self) -> Option<&Entry> {
        self.levels
            .iter()
            .rev()
            .find_map(|level| level.returned.values().next().or(level.fresh.front()))
    }

    pub(super) fn pop(&mut self) -> Option<Entry> {
        let entry = self.levels.iter_mut().rev().find_map(Level::pop)?;
        self.ready -= 1;
        self.ready_bytes -= entry.stored.message.body().len();
        Some(entry)
    }

    /// Removes every ready message.
    pub(super) fn purge(&mut self) -> impl Iterator<Item = Entry> + use<> {
        (self.ready, self.ready_bytes) = (0, 0);
        let levels = std::mem::take(&mut self.levels).into_iter().rev();
        levels.flat_map(|level| level.returned.into_values().chain(level.fresh))
    }

    /// Whether it would be past a length limit with this many more messages and bytes.
    pub(super) fn overflows_with(&self, messages: usize, bytes: usize) -> bool {
        let exceeds =
            |limit: Option<u64>, amount: usize| limit.is_some_and(|limit| amount as u64 > limit);
        exceeds(self.arguments.max_length, self.ready + messages)
            || exceeds(self.arguments.max_length_bytes, self.ready_bytes + bytes)
    }

    /// When the queue is deleted if it stays unused.
    pub(super) fn expiry(&self) -> Option<Instant> {
        let idle = self.arguments.expires.filter(|_| self.consumers.is_empty())?;
        Some(self.last_used + Duration::from_millis(idle))
    }
}

impl Level {
    fn pop(&mut self) -> Option<Entry> {
        self.returned.pop_first().map(|(_, entry)| entry).or_else(|| self.fresh.pop_front())
    }
}
