//! The record of the exchanges, queues and bindings that the application has made and not undone.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::time::Duration;

use crate::connection::headers::STREAM_OFFSET;
use crate::method::*;
use crate::{ChannelId, Instant, Table, TableRef, Text};

pub(super) type Name = Text<'static>;

/// How many of a server-named queue's recent names still work, beside its first.
const RECENT_NAMES: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    #[default]
    Exchange,
    Queue,
}

/// A binding. Bindings sort by destination, and a queue goes by its key.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Binding {
    pub(super) target: Target,
    pub(super) destination: Name,
    pub(super) source: Name,
    pub(super) routing_key: Name,
    /// The arguments, encoded and sorted, since their order does not tell bindings apart.
    arguments: Vec<u8>,
}

impl Binding {
    pub(super) fn new(
        target: Target,
        destination: Name,
        source: Name,
        routing_key: Name,
        arguments: &Table<'_>,
    ) -> Self {
        let arguments = Table::from_iter(BTreeMap::from_iter(arguments.iter())).into_bytes();
        Self { target, destination, source, routing_key, arguments }
    }
}

pub(super) struct Queue {
    /// The declaration, with an empty name if the server chose the name.
    pub(super) declare: QueueDeclare<'static>,
    /// The names that recoveries have given the queue, the newest last.
    later_names: VecDeque<Name>,
    last_used: Instant,
}

/// A queue's key is the first name that it had, so a new name changes nothing else in the record.
#[derive(Default)]
pub(super) struct Topology {
    pub(super) exchanges: BTreeMap<Name, ExchangeDeclare<'static>>,
    pub(super) queues: BTreeMap<Name, Queue>,
    pub(super) bindings: BTreeSet<Binding>,
    by_source: BTreeSet<(Name, Binding)>,
    keys_of_later_names: BTreeMap<Name, Name>,
    /// The channel and the tag of each consumer, by its queue.
    consumers: BTreeMap<Name, BTreeSet<(ChannelId, Name)>>,
    queues_after_sweep: usize,
    /// The queues that may have been deleted, and have yet to be asked about.
    doubted: BTreeSet<Name>,
    /// The queue that was last asked about, unless it has been declared since.
    probed: Option<Name>,
}

impl Topology {
    pub(super) fn key_of(&self, name: &[u8]) -> Name {
        self.keys_of_later_names.get(name).cloned().unwrap_or_else(|| name.to_vec().into())
    }

    /// The name that the broker now knows a queue by, if that has changed.
    #[inline]
    pub(super) fn renamed(&self, name: &[u8]) -> Option<&Name> {
        if self.keys_of_later_names.is_empty() {
            return None;
        }
        self.queues
            .get(self.keys_of_later_names.get(name).map_or(name, Name::as_bytes))?
            .later_names
            .back()
    }

    /// The method to send in place of `publish`, if that goes by the default exchange to a renamed
    /// queue.
    #[inline]
    pub(super) fn rerouted(&self, publish: &BasicPublish<'_>) -> Option<BasicPublish<'_>> {
        let name = publish.exchange.is_empty().then(|| self.renamed(&publish.routing_key))??;
        Some(BasicPublish::new("", name).mandatory(publish.mandatory).immediate(publish.immediate))
    }

    pub(super) fn current_name<'a>(&'a self, key: &'a Name) -> &'a Name {
        self.renamed(key).unwrap_or(key)
    }

    /// Tells whether the queue is on record.
    pub(super) fn rename(&mut self, key: &Name, name: Name) -> bool {
        let Some(queue) = self.queues.get_mut(key) else { return false };
        if queue.later_names.len() == RECENT_NAMES
            && let Some(oldest) = queue.later_names.pop_front()
        {
            self.keys_of_later_names.remove(&oldest);
        }
        queue.later_names.push_back(name.clone());
        self.keys_of_later_names.insert(name, key.clone());
        true
    }

    /// Records an exchange. A no-wait declaration may yet be refused, so it does not replace one
    /// that is known to work.
    pub(super) fn declare_exchange(&mut self, declare: ExchangeDeclare<'static>) {
        let is_known = self.exchanges.contains_key(&declare.exchange);
        if !(declare.passive || declare.no_wait && is_known) {
            self.exchanges.insert(declare.exchange.clone(), declare.no_wait(false));
        }
    }

    pub(super) fn declare_queue(
        &mut self,
        key: Name,
        declare: QueueDeclare<'static>,
        now: Instant,
    ) {
        // A probe on another channel may have come just before this declaration.
        self.probed.take_if(|probed| *probed == key);
        match self.queues.get_mut(&key) {
            Some(queue) if declare.passive || declare.no_wait || queue.declare.queue.is_empty() => {
                queue.last_used = now
            }
            _ if declare.passive || key.is_empty() => {}
            _ => {
                self.queues.insert(
                    key,
                    Queue {
                        declare: declare.no_wait(false),
                        later_names: VecDeque::new(),
                        last_used: now,
                    },
                );
                if self.queues.len() > 2 * self.queues_after_sweep {
                    self.forget_expired(now);
                }
            }
        }
    }

    /// Notes that a queue may have been deleted.
    pub(super) fn doubt(&mut self, key: &Name) {
        if self.knows_queue(key) {
            self.doubted.insert(key.clone());
        }
    }

    #[inline]
    pub(super) fn has_doubts(&self) -> bool {
        !self.doubted.is_empty()
    }

    pub(super) fn drop_doubts(&mut self) {
        self.doubted.clear();
    }

    /// The request that tells whether the next doubted queue exists.
    pub(super) fn begin_probe(&mut self) -> Option<QueueDeclare<'static>> {
        let mut doubted = core::mem::take(&mut self.doubted);
        self.probed = core::iter::from_fn(|| doubted.pop_first()).find(|key| self.knows_queue(key));
        self.doubted = doubted;
        let name = self.current_name(self.probed.as_ref()?);
        Some(QueueDeclare::new(name.clone()).passive(true))
    }

    /// Forgets the queue that a probe has not found.
    pub(super) fn delete_probed_queue(&mut self) {
        if let Some(key) = self.probed.take() {
            self.delete_queue(&key);
        }
    }

    /// Whether the queue or a binding of it is on record.
    pub(super) fn knows_queue(&self, key: &Name) -> bool {
        self.queues.contains_key(key) || self.each_binding_to(Target::Queue, key).next().is_some()
    }

    pub(super) fn knows_exchange(&self, name: &Name) -> bool {
        let mut bindings =
            self.bindings_from(name).chain(self.each_binding_to(Target::Exchange, name));
        self.exchanges.contains_key(name) || bindings.next().is_some()
    }

    /// Forgets the queues that have gone unused here for as long as their `x-expires`.
    pub(super) fn forget_expired(&mut self, now: Instant) {
        let has_expired = |(key, queue): &(&Name, &Queue)| {
            let idle = queue.declare.arguments.get("x-expires").and_then(|millis| millis.as_int());
            !self.consumers.contains_key(*key)
                && idle.is_some_and(|idle| queue.last_used + Duration::from_millis(idle) <= now)
        };
        for key in
            Vec::from_iter(self.queues.iter().filter(has_expired).map(|(key, _)| key.clone()))
        {
            self.delete_queue(&key);
        }
        self.queues_after_sweep = self.queues.len();
    }

    /// Restarts the time that a queue has gone unused. `name` may be any that the queue has had.
    pub(super) fn note_use(&mut self, name: &[u8], now: Instant) {
        let key = self.keys_of_later_names.get(name).map_or(name, Name::as_bytes);
        if let Some(queue) = self.queues.get_mut(key) {
            queue.last_used = now;
        }
    }

    pub(super) fn add_consumer(&mut self, channel: ChannelId, consume: &BasicConsume<'static>) {
        let consumers = self.consumers.entry(consume.queue.clone()).or_default();
        consumers.insert((channel, consume.consumer_tag.clone()));
    }

    pub(super) fn consumers_of(
        &self,
        key: &Name,
    ) -> impl Iterator<Item = &(ChannelId, Name)> + use<'_> {
        self.consumers.get(key).into_iter().flatten()
    }

    /// Whether the consumer is recorded on its queue. It is not once that queue has been deleted.
    pub(super) fn has_consumer(&self, channel: ChannelId, consume: &BasicConsume<'static>) -> bool {
        let consumers = self.consumers.get(&consume.queue);
        consumers.is_some_and(|all| all.contains(&(channel, consume.consumer_tag.clone())))
    }

    pub(super) fn remove_consumer(
        &mut self,
        channel: ChannelId,
        BasicConsume { queue: key, consumer_tag, .. }: &BasicConsume<'static>,
        now: Instant,
    ) {
        let Some(consumers) = self.consumers.get_mut(key) else { return };
        if consumers.remove(&(channel, consumer_tag.clone())) && consumers.is_empty() {
            self.consumers.remove(key);
            self.note_use(key, now);
            if self.is_auto_delete(Target::Queue, key) {
                self.delete_queue(key);
            }
        }
    }

    /// Whether the consume, or the declaration of its queue, says that it reads a stream.
    pub(super) fn is_stream(&self, consume: &BasicConsume<'_>) -> bool {
        let queue = self.queues.get(&self.key_of(&consume.queue));
        let kind = queue.and_then(|queue| queue.declare.arguments.get("x-queue-type")?.as_str());
        kind == Some("stream") || consume.arguments.get(STREAM_OFFSET).is_some()
    }

    fn is_auto_delete(&self, target: Target, name: &Name) -> bool {
        match target {
            Target::Exchange => self.exchanges.get(name).is_some_and(|known| known.auto_delete),
            Target::Queue => self.queues.get(name).is_some_and(|known| known.declare.auto_delete),
        }
    }

    /// Forgets a queue's declaration, and leaves its bindings.
    pub(super) fn forget_queue(&mut self, key: &Name) {
        for name in self.queues.remove(key).into_iter().flat_map(|queue| queue.later_names) {
            self.keys_of_later_names.remove(&name);
        }
    }

    pub(super) fn delete_queue(&mut self, key: &Name) {
        self.forget_queue(key);
        self.consumers.remove(key);
        self.unbind(self.bindings_to(Target::Queue, key));
    }

    pub(super) fn delete_exchange(&mut self, name: &Name) {
        let bindings = self.remove_exchange(name);
        self.unbind(bindings);
    }

    pub(super) fn bind(&mut self, binding: Binding) {
        self.by_source.insert((binding.source.clone(), binding.clone()));
        self.bindings.insert(binding);
    }

    /// Removes bindings, and the auto-delete exchanges that fall with them.
    pub(super) fn unbind(&mut self, mut bindings: Vec<Binding>) {
        while let Some(binding) = bindings.pop() {
            let source = binding.source.clone();
            if self.forget_binding(binding)
                && self.is_auto_delete(Target::Exchange, &source)
                && self.bindings_from(&source).next().is_none()
            {
                bindings.extend(self.remove_exchange(&source));
            }
        }
    }

    pub(super) fn forget_binding(&mut self, binding: Binding) -> bool {
        self.bindings.remove(&binding) && self.by_source.remove(&(binding.source.clone(), binding))
    }

    /// Forgets an exchange's declaration, and gives the bindings from it and to it.
    fn remove_exchange(&mut self, name: &Name) -> Vec<Binding> {
        self.exchanges.remove(name);
        self.bindings_of_exchange(name)
    }

    pub(super) fn bindings_of_exchange(&self, name: &Name) -> Vec<Binding> {
        let to = self.each_binding_to(Target::Exchange, name);
        to.chain(self.bindings_from(name)).cloned().collect()
    }

    pub(super) fn bindings_to(&self, target: Target, destination: &Name) -> Vec<Binding> {
        self.each_binding_to(target, destination).cloned().collect()
    }

    pub(super) fn each_binding_to<'a>(
        &'a self,
        target: Target,
        to: &'a Name,
    ) -> impl Iterator<Item = &'a Binding> {
        let first = Binding { target, destination: to.clone(), ..Binding::default() };
        self.bindings
            .range(first..)
            .take_while(move |it| it.target == target && it.destination == *to)
    }

    fn bindings_from<'a>(&'a self, source: &'a Name) -> impl Iterator<Item = &'a Binding> {
        let from = self.by_source.range((source.clone(), Binding::default())..);
        from.take_while(move |entry| entry.0 == *source).map(|entry| &entry.1)
    }

    /// The request that removes a binding.
    pub(super) fn unbind_request<'a>(&'a self, binding: &'a Binding) -> Method<'a> {
        match self.rebind(binding) {
            Method::QueueBind(QueueBind { queue, exchange, routing_key, arguments, .. }) => {
                QueueUnbind::new(queue, exchange, routing_key).arguments(arguments).into()
            }
            Method::ExchangeBind(it) => {
                ExchangeUnbind::new(it.destination, it.source, it.routing_key)
                    .arguments(it.arguments)
                    .into()
            }
            other => other,
        }
    }

    /// The request that makes a binding again.
    pub(super) fn rebind<'a>(&'a self, binding: &'a Binding) -> Method<'a> {
        let Binding { destination, source, routing_key, .. } = binding;
        let arguments = TableRef::decode(&binding.arguments).unwrap_or_default();
        match binding.target {
            Target::Exchange => {
                ExchangeBind::new(destination, source, routing_key).arguments(arguments).into()
            }
            Target::Queue => QueueBind::new(self.current_name(destination), source, routing_key)
                .arguments(arguments)
                .into(),
        }
    }
}
