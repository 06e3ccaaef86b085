//! What waits to be restored: telling the application, trying again, and forgetting it.

use alloc::vec::Vec;
use core::time::Duration;

use super::Restoration;
use super::tasks::{Item, Refusal, State};
use crate::recovery::topology::{Name, Target, Topology};
use crate::recovery::{Entity, Event, RecoveringClient};
use crate::{ChannelId, Error, Instant};

/// A sweep looks at every task, so one serves all that the application does in this time.
const SWEEP_DELAY: Duration = Duration::from_millis(50);

impl Restoration {
    /// The refusal of the exchange, or of a durable queue that it should route to.
    pub(super) fn why_exchange_waits(&self, name: &[u8], topology: &Topology) -> Option<&Error> {
        let cause = |item| Some(&self.tasks.get(&item)?.refusal.as_ref()?.cause);
        let has_exchanges = matches!(self.tasks.first_key_value(), Some((Item::Exchange(_), _)));
        let own = has_exchanges.then(|| cause(Item::Exchange(name.to_vec().into()))).flatten();
        let is_bound =
            |key: &&Name| topology.each_binding_to(Target::Queue, key).any(|it| it.source == *name);
        own.or_else(|| {
            self.absent.iter().filter(is_bound).find_map(|key| cause(Item::Queue(key.clone())))
        })
    }
}

impl RecoveringClient {
    /// Nothing more can be sent for now, so every task that is left waits.
    pub(super) fn begin_waiting(&mut self) {
        let items = Vec::from_iter(self.restoration.tasks.keys().cloned());
        let (mut first_retry, mut first_expiry) = (None, None);
        for item in items {
            let Some(Refusal { cause, since }) = self.refusal_of(&item).cloned() else { continue };
            // A request that has stalled may yet succeed.
            let is_idle = self.restoration.tasks[&item].state != State::Sent;
            let expiry = self.policy.lock_timeout.filter(|_| is_idle).map(|limit| since + limit);
            if expiry.is_some_and(|expiry| expiry <= self.now) {
                self.give_up_on(&item, &cause);
                continue;
            }
            first_expiry = Instant::earliest(first_expiry, expiry);
            let (entity, is_own) = (self.entity_of(&item), self.is_own(&item));
            let Some(task) = self.restoration.tasks.get_mut(&item) else { continue };
            if let State::Waiting { not_before } = task.state {
                first_retry = Instant::earliest(first_retry, Some(not_before));
            }
            if is_own && task.announced.replace(cause.clone()).is_none() {
                self.emit(Event::Waiting { entity, cause });
            }
        }
        self.restoration.sweep_at = first_expiry;
        let Some(first_retry) = first_retry else {
            (self.restoration.retry_at, self.restoration.rounds) = (None, 0);
            return;
        };
        let at = self.backoff(self.restoration.rounds).max(first_retry);
        let at = at.max(self.restoration.history.no_retry_before);
        self.restoration.retry_at = Instant::earliest(self.restoration.retry_at, Some(at));
    }

    pub(super) fn retry_waiting(&mut self) {
        self.restoration.rounds = self.restoration.rounds.saturating_add(1);
        self.restoration.has_news = true;
        let mut consumers = Vec::new();
        for (item, task) in &mut self.restoration.tasks {
            if matches!(task.state, State::Waiting { not_before } if not_before <= self.now) {
                task.state = State::Due;
                consumers.extend(matches!(item, Item::Consumer(..)).then(|| item.clone()));
            }
        }
        // Their queues' counts tell whether they need a trial.
        consumers.iter().for_each(|consumer| self.check_ends(consumer));
    }

    /// The application has itself declared an exchange or a queue, which need then wait no longer.
    pub(crate) fn on_declared(&mut self, item: &Item) {
        if let Some(task) =
            self.restoration.tasks.get_mut(item).filter(|it| it.state != State::Sent)
        {
            task.state = State::Due;
            self.restoration.has_news = true;
        }
    }

    /// The application has changed the record, and perhaps undone something that waits.
    pub(crate) fn plan_sweep(&mut self) {
        if !self.restoration.tasks.is_empty() {
            let at = Some(self.now + SWEEP_DELAY);
            self.restoration.sweep_at = Instant::earliest(self.restoration.sweep_at, at);
        }
    }

    /// The refusal of something that the task needs, or else its own.
    fn refusal_of(&self, item: &Item) -> Option<&Refusal> {
        let own = |item: &Item| self.restoration.tasks.get(item)?.refusal.as_ref();
        self.restoration.tasks.get(item)?;
        self.ends_of(item).find_map(|end| own(&end)).or_else(|| own(item))
    }

    fn give_up_on(&mut self, item: &Item, cause: &Error) {
        let is_waiting = |item: &Item| {
            self.restoration.tasks.get(item).is_some_and(|it| it.state != State::Sent)
        };
        let dependants = Vec::from_iter(self.dependants_of(item).into_iter().filter(is_waiting));
        let items = Vec::from_iter([item.clone()].into_iter().chain(dependants));
        for item in &items {
            if self.is_own(item) {
                self.emit(Event::NotRestored {
                    entity: self.entity_of(item),
                    cause: cause.clone(),
                });
            }
        }
        for item in &items {
            self.drop_record(item);
            self.restoration.tasks.remove(item);
        }
        self.has_resumed = true;
    }

    fn drop_record(&mut self, item: &Item) {
        match item {
            Item::Exchange(name) => drop(self.topology.exchanges.remove(name)),
            Item::Queue(key) => self.topology.forget_queue(key),
            Item::Binding(binding) => _ = self.topology.forget_binding(binding.clone()),
            Item::Consumer(channel, tag) => {
                if let Some(record) = self.records.get_mut(*channel) {
                    record.remove_consumer(tag, &mut self.topology, self.now);
                }
            }
        }
    }

    /// What the broker has refused to restore for now, each with the latest refusal.
    pub fn waiting(&self) -> Vec<(Entity, Error)> {
        let with_cause = |item| Some((self.entity_of(item), self.why_waiting(item)?.clone()));
        self.restoration.tasks.keys().filter_map(with_cause).collect()
    }

    fn why_waiting(&self, item: &Item) -> Option<&Error> {
        self.restoration.tasks.get(item)?.announced.as_ref().filter(|_| self.is_wanted(item))
    }

    /// Why a consumer, or a binding of its queue, waits to be restored, if one does.
    pub fn why_consumer_waits(&self, channel: ChannelId, consumer_tag: &[u8]) -> Option<&Error> {
        let consumer = self.records.consumer(channel, consumer_tag)?;
        let bindings = self.topology.bindings_to(Target::Queue, &consumer.consume.queue);
        let own = Item::Consumer(channel, consumer.consume.consumer_tag.clone());
        let mut items = [own].into_iter().chain(bindings.into_iter().map(Item::Binding));
        items.find_map(|item| self.why_waiting(&item))
    }

    /// The exchanges, queues, bindings and consumers that a recovery would restore.
    pub fn entities(&self) -> Vec<Entity> {
        self.recorded_items().iter().map(|item| self.entity_of(item)).collect()
    }

    /// Has an exchange, a queue or a binding no longer restored, and tells whether it would have
    /// been. Nothing is deleted at the broker.
    ///
    /// An exchange's or a queue's bindings go with it. A consumer is forgotten by its cancel, so
    /// for one this does nothing. If its queue is forgotten and missing, it waits for that.
    pub fn forget(&mut self, entity: &Entity) -> bool {
        let key = |name: &Name| self.topology.key_of(name);
        let mut items = match entity {
            Entity::Exchange(name) => Vec::from([Item::Exchange(name.clone())]),
            Entity::Queue(name) => Vec::from([Item::Queue(key(name))]),
            Entity::Binding { source, destination, routing_key } => {
                let mut bindings = self.topology.bindings_to(Target::Queue, &key(destination));
                bindings.extend(self.topology.bindings_to(Target::Exchange, destination));
                bindings.retain(|it| it.source == *source && it.routing_key == *routing_key);
                bindings.into_iter().map(Item::Binding).collect()
            }
            Entity::Consumer { .. } => Vec::new(),
        };
        let dependants = items.first().map(|item| self.dependants_of(item)).into_iter().flatten();
        items.extend(dependants.filter(|item| matches!(item, Item::Binding(_))));
        items.retain(|item| self.is_own(item));
        // What still needs one of them goes on waiting, as for somebody else's.
        items.iter().for_each(|item| self.drop_record(item));
        self.restoration.making.retain(|_, item| !items.contains(item));
        self.plan_sweep();
        !items.is_empty()
    }
}
