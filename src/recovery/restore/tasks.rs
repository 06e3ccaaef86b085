//! What is yet to be restored, and what each of those things depends on.

use alloc::vec::Vec;

use super::Restoration;
use crate::client::REPLY_TO;
use crate::recovery::topology::{Binding, Name, Target, Topology};
use crate::recovery::{Entity, RecoveringClient};
use crate::{ChannelId, Error, Instant};

/// Something to restore. An exchange or a queue may be somebody else's, which is only looked for.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Item {
    Exchange(Name),
    /// It goes by its key.
    Queue(Name),
    Binding(Binding),
    Consumer(ChannelId, Name),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum State {
    /// It goes with the next flight, unless something that it depends on is still a task.
    #[default]
    Due,
    Sent,
    Waiting {
        not_before: Instant,
    },
}

#[derive(Clone)]
pub(super) struct Refusal {
    pub(super) cause: Error,
    /// When the first of the refusals came.
    pub(super) since: Instant,
}

#[derive(Default)]
pub(super) struct Task {
    pub(super) state: State,
    /// An exchange or a queue of this client's is looked for, with a passive declare, and not made.
    pub(super) is_check: bool,
    pub(super) refusal: Option<Refusal>,
    pub(super) refusals: u32,
    /// The cause with which the application has been told that it waits.
    pub(super) announced: Option<Error>,
}

impl Item {
    pub(super) fn is_exchange_or_queue(&self) -> bool {
        matches!(self, Self::Exchange(_) | Self::Queue(_))
    }
}

impl Topology {
    /// The key of a queue of this client's that is meant to keep its messages.
    pub(super) fn durable_key(&self, item: &Item) -> Option<Name> {
        let Item::Queue(key) = item else { return None };
        let declare = &self.queues.get(key)?.declare;
        (declare.durable && !declare.exclusive).then(|| key.clone())
    }
}

impl Task {
    pub(super) fn note_refusal(&mut self, cause: Error, now: Instant) {
        let since = self.refusal.as_ref().map_or(now, |earlier| earlier.since);
        self.refusal = Some(Refusal { cause, since });
    }
}

impl Restoration {
    /// Makes a task that is due, unless there is one.
    pub(super) fn add(&mut self, item: Item, is_check: bool) {
        self.tasks.entry(item).or_insert(Task { is_check, ..Task::default() });
        self.has_news = true;
    }
}

impl RecoveringClient {
    /// Makes a task of everything on record.
    pub(super) fn list_tasks(&mut self) {
        for channel in self.records.ids() {
            let Some(record) = self.records.get_mut(channel) else { continue };
            record.has_restarted = false;
            record.consumers.values_mut().for_each(|consumer| consumer.was_cut_short = false);
        }
        for item in self.recorded_items() {
            for end in self.ends_of(&item) {
                self.restoration.add(end, false);
            }
            self.restoration.add(item, false);
        }
    }

    pub(crate) fn recorded_items(&self) -> Vec<Item> {
        let topology = &self.topology;
        let mut items = Vec::from_iter(topology.exchanges.keys().cloned().map(Item::Exchange));
        items.extend(topology.queues.keys().cloned().map(Item::Queue));
        items.extend(topology.bindings.iter().cloned().map(Item::Binding));
        for record in self.records.iter() {
            items.extend(record.consumers.keys().map(|tag| Item::Consumer(record.id, tag.clone())));
        }
        items
    }

    /// The exchanges and queues that an item needs.
    pub(super) fn ends_of(&self, item: &Item) -> impl Iterator<Item = Item> + use<> {
        let ends = match item {
            Item::Binding(Binding { target, destination, source, .. }) => {
                let to = if *target == Target::Queue { Item::Queue } else { Item::Exchange };
                [Some(Item::Exchange(source.clone())), Some(to(destination.clone()))]
            }
            Item::Consumer(channel, tag) => {
                let queue = self.records.consumer(*channel, tag).map(|it| &it.consume.queue);
                // Direct reply-to is no queue.
                [queue.filter(|key| **key != REPLY_TO).cloned().map(Item::Queue), None]
            }
            Item::Exchange(_) | Item::Queue(_) => [None, None],
        };
        ends.into_iter().flatten()
    }

    /// The bindings and the consumers that need an exchange or a queue.
    pub(crate) fn dependants_of(&self, item: &Item) -> Vec<Item> {
        let topology = &self.topology;
        match item {
            Item::Exchange(name) => {
                topology.bindings_of_exchange(name).into_iter().map(Item::Binding).collect()
            }
            Item::Queue(key) => {
                let bindings = topology.bindings_to(Target::Queue, key).into_iter();
                let consumers = topology.consumers_of(key).cloned();
                let consumers = consumers.map(|(channel, tag)| Item::Consumer(channel, tag));
                bindings.map(Item::Binding).chain(consumers).collect()
            }
            Item::Binding(_) | Item::Consumer(..) => Vec::new(),
        }
    }

    /// Whether it is on record, as somebody else's exchange or queue is not.
    pub(super) fn is_own(&self, item: &Item) -> bool {
        match item {
            Item::Exchange(name) => self.topology.exchanges.contains_key(name),
            Item::Queue(key) => self.topology.queues.contains_key(key),
            Item::Binding(binding) => self.topology.bindings.contains(binding),
            Item::Consumer(channel, tag) => self.records.consumer(*channel, tag).is_some(),
        }
    }

    /// False once the application has undone the item, or all that needed it.
    pub(super) fn is_wanted(&self, item: &Item) -> bool {
        match item {
            Item::Exchange(name) => self.topology.knows_exchange(name),
            Item::Queue(key) => {
                self.topology.knows_queue(key) || self.topology.consumers_of(key).next().is_some()
            }
            Item::Binding(_) => self.is_own(item),
            Item::Consumer(channel, tag) => {
                self.records.consumer(*channel, tag).is_some_and(|consumer| !consumer.is_live)
            }
        }
    }

    pub(crate) fn entity_of(&self, item: &Item) -> Entity {
        match item.clone() {
            Item::Exchange(name) => Entity::Exchange(name),
            Item::Queue(key) => Entity::Queue(self.topology.current_name(&key).clone()),
            Item::Binding(Binding { target, source, mut destination, routing_key, .. }) => {
                if target == Target::Queue {
                    destination = self.topology.current_name(&destination).clone();
                }
                Entity::Binding { source, destination, routing_key }
            }
            Item::Consumer(channel, consumer_tag) => Entity::Consumer { channel, consumer_tag },
        }
    }
}
