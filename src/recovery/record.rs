//! The record of one channel, and how each request that succeeds changes what is to be restored.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec;
use alloc::vec::Vec;
use core::ops::RangeInclusive;
use core::time::Duration;

use super::consumer::Consumer;
use super::topology::{Binding, Name, Target, Topology};
use crate::client::Delivery;
use crate::method::*;
use crate::{ChannelId, ChannelMode, DeliveryTag, Instant, Message, RequestId, Verdict};

/// The time of a request is the last that the client was given, which on an idle connection may be
/// long past. It is taken to be at most this long before the reply.
const LONGEST_REPLY: Duration = Duration::from_secs(10);

/// What the application has asked for on a channel, whether or not the server has answered yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChannelSettings {
    /// Whether confirms or transactions are selected.
    pub mode: ChannelMode,
    /// The prefetch of each consumer that starts from now on. `None` if it was never set; zero is
    /// no limit.
    pub prefetch: Option<u16>,
    /// The prefetch that all the channel's consumers share. `None` if it was never set; zero is no
    /// limit.
    pub global_prefetch: Option<u16>,
}

/// A request whose effect is recorded once it is known to have succeeded.
pub(super) struct Pending {
    /// `None` for a no-wait request, which succeeds with the one before it.
    pub(super) id: Option<RequestId>,
    /// `None` for a request of recovery's own, of which the application hears nothing.
    pub(super) asked: Option<Asked>,
}

/// One of the application's requests.
pub(super) struct Asked {
    pub(super) method: Method<'static>,
    /// For a consume, the consumer's prefetch.
    pub(super) prefetch: u16,
    pub(super) at: Instant,
    /// For a consume that a layer above has made of its own accord, the consumer that it is to replace.
    pub(super) replaces: Option<Name>,
}

pub(super) struct Record {
    pub(super) id: ChannelId,
    pub(super) settings: ChannelSettings,
    /// The prefetch that the server was last given, which may have been one consumer's own.
    pub(super) sent_prefetch: u16,
    pub(super) consumers: BTreeMap<Name, Consumer>,
    pub(super) has_streams: bool,
    pub(super) pending: VecDeque<Pending>,
    /// By tag, the last offset of each stream whose deliveries have come ahead of its consume-ok.
    early_offsets: BTreeMap<Name, u64>,
    /// The key of the queue that an empty name means.
    pub(super) last_queue: Name,
    /// The channel's newest request. Ids go on from it after a reopening, so none is used twice.
    pub(super) last_request: Option<RequestId>,
    /// The present connection has the channel.
    pub(super) is_present: bool,
    /// A broker has answered the channel's open.
    pub(super) has_opened: bool,
    pub(super) is_closing: bool,
    /// The broker is closing the channel over a consume that the application has not made.
    pub(super) is_restarting: bool,
    /// That has happened before on this connection.
    pub(super) has_restarted: bool,
    /// The channel has sent a publish or a settlement that no confirm or commit has vouched for.
    pub(super) has_work_at_risk: bool,
    /// A loss came while work was at risk, and the application has yet to be told.
    pub(super) is_interrupted: bool,
    /// What a layer above has settled of its own accord in the open transaction.
    pub(super) given_back: Vec<(DeliveryTag, Verdict)>,
    pub(super) last_publish: u64,
    pub(super) unconfirmed: usize,
    /// The caller's numbers of the first publishes on the wire, which are republished ones.
    pub(super) republished: Vec<u64>,
    /// What is added to the number on the wire of any later publish, to give the caller's number.
    pub(super) publish_offset: u64,
    /// The unconfirmed publishes by the caller's numbers, if the policy is to republish.
    pub(super) copies: BTreeMap<u64, Message<'static>>,
}

impl Record {
    pub(super) fn new(id: ChannelId) -> Self {
        Self {
            id,
            settings: ChannelSettings::default(),
            sent_prefetch: 0,
            consumers: BTreeMap::new(),
            has_streams: false,
            pending: VecDeque::new(),
            early_offsets: BTreeMap::new(),
            last_queue: Name::default(),
            last_request: None,
            is_present: true,
            has_opened: false,
            is_closing: false,
            is_restarting: false,
            has_restarted: false,
            has_work_at_risk: false,
            is_interrupted: false,
            given_back: Vec::new(),
            last_publish: 0,
            unconfirmed: 0,
            republished: Vec::new(),
            publish_offset: 0,
            copies: BTreeMap::new(),
        }
    }

    /// The caller's number for a publish's number on the wire.
    #[inline]
    pub(super) fn publish_number(&self, on_wire: u64) -> u64 {
        let index = usize::try_from(on_wire.wrapping_sub(1)).unwrap_or(usize::MAX);
        self.republished.get(index).copied().unwrap_or(on_wire + self.publish_offset)
    }

    /// The caller's numbers for a run of numbers on the wire. Republished ones may break the run
    /// up.
    pub(super) fn publish_numbers(
        &self,
        on_wire: RangeInclusive<u64>,
    ) -> impl Iterator<Item = RangeInclusive<u64>> {
        let ((first, last), boundary) = (on_wire.into_inner(), self.republished.len() as u64);
        let singles = (first..=last.min(boundary)).map(|number| self.publish_number(number));
        let rest = (last > boundary)
            .then(|| self.publish_number(first.max(boundary + 1))..=self.publish_number(last));
        singles.map(|number| number..=number).chain(rest)
    }

    pub(super) fn remove_consumer(&mut self, tag: &[u8], topology: &mut Topology, now: Instant) {
        if let Some(consumer) = self.consumers.remove(tag) {
            topology.remove_consumer(self.id, &consumer.consume, now);
        }
    }

    pub(super) fn note_offset(&mut self, delivery: &Delivery<'_>) {
        let tag = delivery.consumer_tag();
        if let Some(consumer) = self.consumers.get_mut(&tag[..]) {
            consumer.note_offset(delivery.stream_offset());
        } else if let Some(offset) = delivery.stream_offset()
            // Only so many consumes can be unanswered, whatever tags the peer makes up.
            && (self.early_offsets.len() < self.pending.len() || self.early_offsets.contains_key(&tag[..]))
        {
            self.early_offsets.insert(tag.into_owned(), offset);
        }
    }

    fn take_early_offset(&mut self, tag: &[u8]) -> Option<u64> {
        let offset = self.early_offsets.remove(tag);
        if self.pending.is_empty() {
            self.early_offsets.clear();
        }
        offset
    }

    /// The application's requests that have yet to be recorded, oldest first.
    pub(super) fn unanswered(&self) -> impl Iterator<Item = &Method<'static>> {
        self.pending.iter().filter_map(|pending| Some(&pending.asked.as_ref()?.method))
    }

    /// Spells out an empty name, which means the queue that the channel declared last.
    pub(super) fn name_last_queue(&self, method: &mut Method<'_>, topology: &Topology) {
        if !means_last_queue(method) {
            return;
        }
        let last = topology.current_name(&self.last_queue);
        if let Some(name) = queue_name(method) {
            *name = last.clone();
        }
        // An empty routing key beside an empty queue name stands for the last queue's name too.
        if let Method::QueueBind(QueueBind { routing_key, .. })
        | Method::QueueUnbind(QueueUnbind { routing_key, .. }) = method
            && routing_key.is_empty()
        {
            *routing_key = last.clone();
        }
    }

    /// Notes that the channel no longer exists on the broker.
    pub(super) fn interrupt(&mut self) {
        self.is_interrupted |= core::mem::take(&mut self.has_work_at_risk);
        self.is_present = false;
        self.is_restarting = false;
        self.early_offsets.clear();
        self.given_back.clear();
        for consumer in self.consumers.values_mut() {
            consumer.was_cut_short |= core::mem::take(&mut consumer.is_live);
        }
    }

    /// Records the no-wait requests that have no unanswered request before them.
    pub(super) fn apply_no_waits(&mut self, topology: &mut Topology, now: Instant) {
        while let Some(Pending { asked: Some(asked), .. }) =
            self.pending.pop_front_if(|pending| pending.id.is_none())
        {
            self.apply(asked, None, topology, now);
        }
    }

    /// Records a request that has succeeded, with its reply if it has one.
    pub(super) fn apply(
        &mut self,
        Asked { mut method, prefetch, at, .. }: Asked,
        reply: Option<&Method<'_>>,
        topology: &mut Topology,
        now: Instant,
    ) {
        self.name_last_queue(&mut method, topology);
        if means_last_queue(&mut method) {
            // A loss has taken the reply that would have named the queue.
            return;
        }
        let queue_binding = |topology: &Topology, queue: &Name, source, routing_key, arguments| {
            Binding::new(Target::Queue, topology.key_of(queue), source, routing_key, &arguments)
        };
        match method {
            Method::ExchangeDeclare(declare) => topology.declare_exchange(declare),
            Method::ExchangeDelete(delete) => topology.delete_exchange(&delete.exchange),
            Method::ExchangeBind(m) => topology.bind(Binding::new(
                Target::Exchange,
                m.destination,
                m.source,
                m.routing_key,
                &m.arguments,
            )),
            Method::ExchangeUnbind(m) => {
                topology.unbind(vec![Binding::new(
                    Target::Exchange,
                    m.destination,
                    m.source,
                    m.routing_key,
                    &m.arguments,
                )]);
            }
            Method::QueueDeclare(declare) => {
                self.last_queue = topology.key_of(match reply {
                    Some(Method::QueueDeclareOk(ok)) => &ok.queue,
                    _ => &declare.queue,
                });
                topology.declare_queue(self.last_queue.clone(), declare, now);
            }
            Method::QueueDelete(delete) => topology.delete_queue(&topology.key_of(&delete.queue)),
            Method::QueueBind(m) => topology.bind(queue_binding(
                topology,
                &m.queue,
                m.exchange,
                m.routing_key,
                m.arguments,
            )),
            Method::QueueUnbind(m) => {
                topology.unbind(vec![queue_binding(
                    topology,
                    &m.queue,
                    m.exchange,
                    m.routing_key,
                    m.arguments,
                )]);
            }
            Method::BasicConsume(mut consume) => {
                if let Some(Method::BasicConsumeOk(ok)) = reply {
                    consume.consumer_tag = ok.consumer_tag.clone().into_owned();
                }
                consume.queue = topology.key_of(&consume.queue);
                consume.no_wait = false;
                let is_stream = topology.is_stream(&consume);
                self.has_streams |= is_stream;
                topology.add_consumer(self.id, &consume);
                let consumer = Consumer {
                    prefetch,
                    is_stream,
                    last_offset: self.take_early_offset(&consume.consumer_tag),
                    started: Some(at + (now - at).saturating_sub(LONGEST_REPLY)),
                    is_live: true,
                    consume,
                    ..Consumer::default()
                };
                self.consumers.insert(consumer.consume.consumer_tag.clone(), consumer);
            }
            Method::BasicCancel(cancel) => {
                self.remove_consumer(&cancel.consumer_tag, topology, now)
            }
            _ => {}
        }
    }
}

/// Whether a request changes what is to be restored.
pub(super) fn is_recorded(kind: MethodKind) -> bool {
    use MethodKind::*;
    !matches!(
        kind,
        ConnectionUpdateSecret
            | QueuePurge
            | BasicGet
            | ChannelFlow
            | BasicRecover
            | BasicRecoverAsync
            | ConfirmSelect
            | TxSelect
            | TxCommit
            | TxRollback
    )
}

/// Whether a request that a loss has cut off counts as done. Restoring what the application has
/// asked to be rid of would be the worse error.
pub(super) fn holds_unanswered(method: &Method<'_>) -> bool {
    match method {
        Method::QueueDelete(delete) => !delete.if_empty && !delete.if_unused,
        Method::ExchangeDelete(delete) => !delete.if_unused,
        Method::QueueUnbind(_) | Method::ExchangeUnbind(_) | Method::BasicCancel(_) => true,
        other => other.is_no_wait(),
    }
}

pub(super) fn means_last_queue(method: &mut Method<'_>) -> bool {
    method.kind() != MethodKind::QueueDeclare
        && queue_name(method).is_some_and(|name| name.is_empty())
}

/// The queue that a request names.
pub(super) fn queue_name<'m, 'a>(method: &'m mut Method<'a>) -> Option<&'m mut crate::Text<'a>> {
    match method {
        Method::QueueDeclare(QueueDeclare { queue, .. })
        | Method::QueueBind(QueueBind { queue, .. })
        | Method::QueueUnbind(QueueUnbind { queue, .. })
        | Method::QueuePurge(QueuePurge { queue, .. })
        | Method::QueueDelete(QueueDelete { queue, .. })
        | Method::BasicConsume(BasicConsume { queue, .. })
        | Method::BasicGet(BasicGet { queue, .. }) => Some(queue),
        _ => None,
    }
}

/// The records of the open channels, by number. Channel 0 has one, for update-secret.
#[derive(Default)]
pub(super) struct Records(Vec<Option<Box<Record>>>);

impl Records {
    pub(super) fn insert(&mut self, id: ChannelId) {
        let index = usize::from(id.number());
        self.0.resize_with(self.0.len().max(index + 1), || None);
        self.0[index] = Some(Record::new(id).into());
    }

    #[inline]
    pub(super) fn get(&self, id: ChannelId) -> Option<&Record> {
        self.0.get(usize::from(id.number()))?.as_deref().filter(|record| record.id == id)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, id: ChannelId) -> Option<&mut Record> {
        self.0.get_mut(usize::from(id.number()))?.as_deref_mut().filter(|record| record.id == id)
    }

    pub(super) fn consumer(&self, channel: ChannelId, tag: &[u8]) -> Option<&Consumer> {
        self.get(channel)?.consumers.get(tag)
    }

    pub(super) fn consumer_mut(&mut self, channel: ChannelId, tag: &[u8]) -> Option<&mut Consumer> {
        self.get_mut(channel)?.consumers.get_mut(tag)
    }

    pub(super) fn remove(&mut self, id: ChannelId) -> Option<Box<Record>> {
        self.0.get_mut(usize::from(id.number()))?.take_if(|record| record.id == id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Record> {
        self.0.iter().flatten().map(|record| &**record)
    }

    /// The application's channels.
    pub(super) fn ids(&self) -> Vec<ChannelId> {
        self.iter().map(|record| record.id).filter(|id| *id != ChannelId::CONNECTION).collect()
    }
}
