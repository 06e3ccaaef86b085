//! The table of consumers: which delivery is whose, and how each consumer ends.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::format;
use alloc::vec::Vec;
use core::ops::RangeInclusive;

use super::event::Events;
use super::inbox::Inbox;
use super::{Error, Notice, Topic};
use crate::client::Delivery;
use crate::method::Method;
use crate::recovery::RecoveringClient;
use crate::{ChannelId, Client, DeliveryTag, RequestId, Text, Verdict};

/// One consumer of a [`Session`](super::Session).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerId {
    pub(super) channel: ChannelId,
    serial: u64,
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
}

/// A consumer that has been looked up, for a run of deliveries.
pub(super) struct Recipient<'a> {
    id: ConsumerId,
    consumer: &'a mut Consumer,
    backlog: &'a mut usize,
}

impl Recipient<'_> {
    #[inline]
    pub(super) fn is_for(&self, delivery: &Delivery<'_>) -> bool {
        self.id.channel == delivery.tag.channel && self.consumer.tag == delivery.consumer_tag()
    }

    #[inline(always)]
    pub(super) fn push(&mut self, delivery: Delivery<'_>, events: &mut Events) {
        if self.consumer.is_released && !delivery.needs_ack {
            self.consumer.dropped += 1;
            return;
        }
        if self.consumer.inbox.len() == 0 {
            events.ready(Topic::Delivery(self.id));
        }
        self.consumer.inbox.push(delivery, self.backlog);
    }
}

impl Consumer {
    /// How many dropped deliveries there are, if they fill the prefetch.
    pub(super) fn stalled_by(&mut self, client: &Client) -> Option<usize> {
        if self.unsettled.len() >= self.inbox.prefetch() {
            self.unsettled.retain(|tag| client.is_unsettled(*tag));
        }
        Some(self.unsettled.len()).filter(|count| *count >= self.inbox.prefetch())
    }
}

fn ids_on(channel: ChannelId) -> RangeInclusive<ConsumerId> {
    ConsumerId { channel, serial: 0 }..=ConsumerId { channel, serial: u64::MAX }
}

fn is_from_stream(delivery: &Delivery<'_>) -> bool {
    delivery.header("x-stream-offset").is_some()
}

/// Requeues a delivery that the application will never see.
pub(super) fn give_back(delivery: &Delivery<'_>, client: &mut RecoveringClient) {
    // A stream keeps its messages anyway, and RabbitMQ 3 closes the connection over a nack of one.
    if delivery.needs_ack && !is_from_stream(delivery) {
        // A failure means that the channel is closing, which requeues too.
        let _ = client.settle(delivery.tag, Verdict::Nack { requeue: true });
    }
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

    /// `request` is `None` for a no-wait consume.
    pub(super) fn add(
        &mut self,
        channel: ChannelId,
        tag: Text<'static>,
        inbox: Inbox,
        request: Option<RequestId>,
    ) -> ConsumerId {
        self.last_serial += 1;
        let id = ConsumerId { channel, serial: self.last_serial };
        self.by_tag.entry(channel).or_default().entry(tag.clone()).or_default().push_back(id);
        self.requests.extend(request.map(|request| (request, id)));
        let is_started = request.is_none();
        self.by_id.insert(id, Consumer { tag, inbox, is_started, ..Consumer::default() });
        id
    }

    #[inline]
    fn named(&self, channel: ChannelId, tag: &[u8]) -> Option<&VecDeque<ConsumerId>> {
        self.by_tag.get(&channel)?.get(tag)
    }

    /// The consumer that the broker means by a tag.
    #[inline]
    pub(super) fn find(&self, channel: ChannelId, tag: &[u8]) -> Option<ConsumerId> {
        self.named(channel, tag)?.front().copied()
    }

    #[inline]
    pub(super) fn recipient(&mut self, delivery: &Delivery<'_>) -> Option<Recipient<'_>> {
        let id = self.find(delivery.tag.channel, &delivery.consumer_tag())?;
        Some(Recipient { id, consumer: self.by_id.get_mut(&id)?, backlog: &mut self.backlog })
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
        let consumer = self.by_id.get_mut(&id).filter(|c| c.inbox.prefetch() > 0 && !c.is_released);
        let Some(consumer) = consumer.filter(|_| client.is_unsettled(delivery.tag)) else { return };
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
                    self.on_cancel_sent(id, request, client, events);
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
                events.ready(Topic::Started(id));
            }
            Ok(_) => self.end(id, ConsumerEnd::Cancelled, client, events),
            // Whatever cut the cancel off will end the consumer.
            Err(_) if consumer.is_started => {}
            Err(error) => self.end(id, ConsumerEnd::Closed(error.clone().into()), client, events),
        }
    }

    /// Sends the consumer's cancel, unless that has been done or it has ended.
    pub(super) fn cancel(
        &mut self,
        id: ConsumerId,
        client: &mut RecoveringClient,
        events: &mut Events,
    ) -> Result<(), crate::Error> {
        let consumer = self.by_id.get_mut(&id);
        let consumer = consumer.filter(|c| c.end.is_none() && c.cancel != Cancel::Sent);
        let Some(consumer) = consumer else { return Ok(()) };
        consumer.cancel = Cancel::Due;
        match client.cancel(id.channel, &consumer.tag) {
            Ok(request) => self.on_cancel_sent(id, request, client, events),
            Err(crate::Error::Recovering) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn on_cancel_sent(
        &mut self,
        id: ConsumerId,
        request: Option<RequestId>,
        client: &mut RecoveringClient,
        events: &mut Events,
    ) {
        match (request, self.by_id.get_mut(&id)) {
            (Some(request), Some(consumer)) => {
                consumer.cancel = Cancel::Sent;
                self.requests.insert(request, id);
            }
            _ => self.end(id, ConsumerEnd::Cancelled, client, events),
        }
    }

    /// Goes on with the cancels that a loss or a recovery has held up.
    pub(super) fn resume_cancels(&mut self, client: &mut RecoveringClient, events: &mut Events) {
        for (id, cancel) in Vec::from_iter(self.by_id.iter().map(|(id, c)| (*id, c.cancel))) {
            match cancel {
                Cancel::NotAsked => {}
                // A failure means that the channel is closing, which ends the consumer too.
                Cancel::Due => _ = self.cancel(id, client, events),
                // Recovery counts it as done, and the tag may be another consumer's by now.
                Cancel::Sent => self.end(id, ConsumerEnd::Cancelled, client, events),
            }
        }
    }

    /// Cancels a consumer that nobody reads any more.
    pub(super) fn release(
        &mut self,
        id: ConsumerId,
        taken: usize,
        client: &mut RecoveringClient,
        events: &mut Events,
    ) {
        let Some(consumer) = self.by_id.get_mut(&id) else { return };
        consumer.is_released = true;
        if let count @ 1.. = consumer.inbox.abandon(&mut self.backlog).saturating_add(taken) {
            events.notice(Notice::DeliveriesDropped { channel: id.channel, count });
        }
        // A failure means that the channel is closing, which ends the consumer too.
        let _ = self.cancel(id, client, events);
        self.forget_if_done(id, client, events);
    }

    pub(super) fn end(
        &mut self,
        id: ConsumerId,
        end: ConsumerEnd,
        client: &mut RecoveringClient,
        events: &mut Events,
    ) {
        let Some(consumer) = self.by_id.get_mut(&id).filter(|c| c.end.is_none()) else { return };
        consumer.end = Some(end);
        if let Some(tags) = self.by_tag.get_mut(&id.channel)
            && let Some(namesakes) = tags.get_mut(&consumer.tag)
        {
            namesakes.retain(|other| *other != id);
            if namesakes.is_empty() {
                tags.remove(&consumer.tag);
            }
        }
        for topic in [Topic::Delivery, Topic::Started, Topic::Cancelled] {
            events.ready(topic(id));
        }
        self.forget_if_done(id, client, events);
    }

    /// What a released consumer never saw is requeued only once it has ended, since before that the
    /// broker would deliver it here again.
    fn forget_if_done(
        &mut self,
        id: ConsumerId,
        client: &mut RecoveringClient,
        events: &mut Events,
    ) {
        if self.by_id.get(&id).is_some_and(|c| c.is_released && c.end.is_some())
            && let Some(consumer) = self.by_id.remove(&id)
        {
            consumer.inbox.iter().for_each(|delivery| give_back(delivery, client));
            if let count @ 1.. = consumer.dropped {
                events.notice(Notice::DeliveriesDropped { channel: id.channel, count });
            }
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
        for id in Vec::from_iter(self.by_id.range(ids_on(channel)).map(|(id, _)| *id)) {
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
            let stays = |delivery: &Delivery<'_>| !delivery.needs_ack || is_from_stream(delivery);
            consumer.inbox.retain(stays, &mut self.backlog);
        }
    }
}
