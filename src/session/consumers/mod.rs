//! The table of consumers.

mod ending;
mod recipient;

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::format;
use alloc::vec::Vec;
use core::ops::RangeInclusive;

pub(super) use self::recipient::Recipient;
use super::attending::Attendance;
use super::event::Events;
use super::idle_streams::IdleStreams;
use super::inbox::Inbox;
use super::source::Source;
use super::tuning::{self, Tuning};
use super::{Error, Topic};
use crate::client::Delivery;
use crate::method::Method;
use crate::recovery::{Entity, RecoveringClient};
use crate::{ChannelId, Client, DeliveryTag, RequestId, Text};

/// One consumer of a [`Session`](super::Session).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerId {
    pub(super) channel: ChannelId,
    pub(super) serial: u64,
}

/// Why a consumer has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConsumerEnd {
    /// This side cancelled it.
    Cancelled,
    /// The broker cancelled it, as it does when the queue is deleted or its node fails.
    CancelledByBroker,
    /// Its channel or its connection ended, or it could not be started or restored, for this reason.
    Closed(Error),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Cancel {
    #[default]
    NotAsked,
    /// It is sent once recovery is done.
    Due,
    Sent,
}

#[derive(Default)]
pub(super) struct Consumer {
    pub(super) tag: Text<'static>,
    pub(super) queue: Text<'static>,
    pub(super) source: Source,
    /// How many unsettled deliveries stop it. Zero if no number does.
    pub(super) limit: usize,
    pub(super) tuning: Option<Box<Tuning>>,
    pub(super) inbox: Inbox,
    pub(super) is_started: bool,
    /// Deliveries that the application dropped unsettled. A `multiple` ack or a loss may have
    /// settled some since.
    unsettled: BTreeSet<DeliveryTag>,
    /// Those fill the prefetch, and the application has yet to be told.
    pub(super) is_stalled: bool,
    cancel: Cancel,
    /// The application no longer reads it.
    is_released: bool,
    /// The no-ack deliveries that have come since then.
    dropped: usize,
    pub(super) end: Option<ConsumerEnd>,
    pub(super) is_end_reported: bool,
}

#[derive(Default)]
pub(super) struct Consumers {
    pub(super) by_id: BTreeMap<ConsumerId, Consumer>,
    /// Those that have not ended, oldest first: a tag can be reused before its cancel is answered.
    by_tag: BTreeMap<ChannelId, BTreeMap<Text<'static>, VecDeque<ConsumerId>>>,
    /// Whose each unanswered consume or cancel is.
    requests: BTreeMap<RequestId, ConsumerId>,
    last_serial: u64,
    /// The bytes of waiting deliveries that no prefetch bounds.
    pub(super) backlog: usize,
    /// A cancel has found its channel or the output full.
    has_refused_cancels: bool,
    pub(super) attendance: Attendance,
    pub(super) idle_streams: IdleStreams,
}

impl Consumer {
    /// The tag by which the broker knows it.
    #[inline]
    pub(super) fn present_tag(&self) -> &Text<'static> {
        self.tuning.as_ref().map_or(&self.tag, |tuning| tuning.tag())
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.cancel != Cancel::NotAsked || self.end.is_some()
    }

    /// How many dropped deliveries there are, if they fill the prefetch.
    pub(super) fn stalled_by(&mut self, client: &Client) -> Option<usize> {
        if self.unsettled.len() >= self.limit {
            self.unsettled.retain(|tag| client.is_unsettled(*tag));
        }
        Some(self.unsettled.len()).filter(|count| *count >= self.limit)
    }
}

pub(super) fn ids_on(channel: ChannelId) -> RangeInclusive<ConsumerId> {
    ConsumerId { channel, serial: 0 }..=ConsumerId { channel, serial: u64::MAX }
}

impl Consumers {
    /// A tag that the channel does not use. Choosing it here, not at the broker, tells whose a
    /// delivery is even if it overtakes its consume-ok, as a stream's can.
    pub(super) fn new_tag(&mut self, channel: ChannelId) -> Text<'static> {
        loop {
            self.last_serial += 1;
            let tag = format!("ctag-{}", self.last_serial);
            if self.named(channel, tag.as_bytes()).is_none() {
                return tag.into();
            }
        }
    }

    pub(super) fn new_id(&mut self, channel: ChannelId) -> ConsumerId {
        self.last_serial += 1;
        ConsumerId { channel, serial: self.last_serial }
    }

    pub(super) fn add(&mut self, id: ConsumerId, mut consumer: Consumer, request: RequestId) {
        let namesakes = self.by_tag.entry(id.channel).or_default().entry(consumer.tag.clone());
        namesakes.or_default().push_back(id);
        consumer.is_started = !request.expects_reply();
        if !consumer.is_started {
            self.requests.insert(request, id);
        }
        self.by_id.insert(id, consumer);
    }

    pub(super) fn rename_queue(&mut self, old: &Text<'_>, new: &Text<'static>) {
        self.by_id.values_mut().filter(|it| it.queue == *old).for_each(|it| it.queue = new.clone());
    }

    #[inline]
    fn named(&self, channel: ChannelId, tag: &[u8]) -> Option<&VecDeque<ConsumerId>> {
        self.by_tag.get(&channel)?.get(tag)
    }

    /// The consumer that the broker means by a tag.
    #[inline]
    pub(super) fn find(&self, channel: ChannelId, tag: &[u8]) -> Option<ConsumerId> {
        let replaced = || {
            let id = ConsumerId { channel, serial: tuning::serial_in(tag)? };
            self.by_id.get(&id).filter(|c| c.tuning.is_some() && c.end.is_none()).and(Some(id))
        };
        self.named(channel, tag).and_then(|all| all.front().copied()).or_else(replaced)
    }

    /// Those of one channel, or of all.
    pub(super) fn ids(&self, channel: Option<ChannelId>) -> Vec<ConsumerId> {
        match channel {
            Some(channel) => self.by_id.range(ids_on(channel)).map(|(id, _)| *id).collect(),
            None => self.by_id.keys().copied().collect(),
        }
    }

    /// Names a consumer as the application does, whatever the broker calls it.
    pub(super) fn use_own_tag(&self, entity: &mut Entity) {
        if let Entity::Consumer { channel, consumer_tag } = entity
            && let Some(consumer) =
                self.find(*channel, consumer_tag).and_then(|id| self.by_id.get(&id))
        {
            *consumer_tag = consumer.tag.clone();
        }
    }

    /// The consumer with the most bytes waiting beyond its prefetch.
    pub(super) fn furthest_behind(&self) -> Option<(ChannelId, Text<'static>)> {
        let (id, consumer) = self.by_id.iter().max_by_key(|(_, c)| c.inbox.backlog())?;
        Some((id.channel, consumer.tag.clone()))
    }

    pub(super) fn on_dropped(
        &mut self,
        delivery: &Delivery<'_>,
        client: &Client,
        events: &mut Events,
    ) {
        let Some(id) = self.find(delivery.tag.channel, &delivery.consumer_tag()) else { return };
        let consumer = self.by_id.get_mut(&id).filter(|c| c.limit > 0 && !c.is_released);
        let Some(consumer) = consumer.filter(|_| client.is_unsettled(delivery.tag)) else { return };
        if consumer.tuning.as_ref().is_some_and(|tuning| tuning.is_withheld(delivery.tag)) {
            return;
        }
        consumer.unsettled.insert(delivery.tag);
        if consumer.stalled_by(client).is_some() {
            consumer.is_stalled = true;
            events.ready(Topic::Delivery(id));
        }
    }

    /// Notes what a method that the application has sent by itself means for its consumers.
    pub(super) fn on_sent(
        &mut self,
        channel: ChannelId,
        method: &Method<'_>,
        request: Option<RequestId>,
        client: &mut RecoveringClient,
        events: &mut Events,
    ) {
        match method {
            Method::BasicRecover(_) | Method::BasicRecoverAsync(_) => self.void(Some(channel)),
            Method::BasicCancel(cancel) => {
                if let Some(&id) =
                    self.named(channel, &cancel.consumer_tag).and_then(|all| all.back())
                {
                    self.on_cancel_sent(id, &cancel.consumer_tag, request, client, events);
                }
            }
            _ => {}
        }
    }

    /// Takes the answer to a consume or a cancel, and ignores any other.
    pub(super) fn on_answer(
        &mut self,
        request: RequestId,
        answer: Result<&Method<'_>, &crate::Error>,
        client: &mut RecoveringClient,
        events: &mut Events,
    ) {
        let Some(id) = self.requests.remove(&request) else { return };
        let Some(consumer) = self.by_id.get_mut(&id) else { return };
        match answer {
            Ok(Method::BasicConsumeOk(_)) => {
                consumer.is_started = true;
                if consumer.source == Source::Unseen {
                    self.idle_streams.unasked.insert(id);
                }
                events.ready(Topic::Started(id));
            }
            Ok(_) => self.end(id, ConsumerEnd::Cancelled, client, events),
            // Whatever cut the cancel off will end the consumer.
            Err(_) if consumer.is_started => {}
            Err(error) => self.end(id, ConsumerEnd::Closed(error.clone().into()), client, events),
        }
    }

    pub(super) fn end_channel(
        &mut self,
        channel: ChannelId,
        reason: &Error,
        client: &mut RecoveringClient,
        events: &mut Events,
    ) {
        self.void(Some(channel));
        self.by_tag.remove(&channel);
        for id in self.ids(Some(channel)) {
            self.end(id, ConsumerEnd::Closed(reason.clone()), client, events);
        }
    }

    /// Drops the waiting deliveries that the broker has taken back, of one channel or of all. A
    /// stream's stay, since it resumes after the last one that arrived.
    pub(super) fn void(&mut self, channel: Option<ChannelId>) {
        let consumers = match channel {
            Some(channel) => self.by_id.range_mut(ids_on(channel)),
            None => self.by_id.range_mut(..),
        };
        for (_, consumer) in consumers {
            let may_be_stream = !matches!(consumer.source, Source::Queue | Source::Unseen);
            consumer
                .inbox
                .retain(|delivery| may_be_stream || !delivery.needs_ack, &mut self.backlog);
        }
    }
}
