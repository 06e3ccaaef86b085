//! The table of consumers: which delivery is whose, and how each consumer ends.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::format;
use alloc::vec::Vec;
use core::ops::RangeInclusive;

use super::attending::Attendance;
use super::event::Events;
use super::inbox::Inbox;
use super::source::Source;
use super::tuning::{self, Context, Tuning};
use super::{Error, Notice, Topic};
use crate::client::Delivery;
use crate::method::Method;
use crate::recovery::RecoveringClient;
use crate::{ChannelId, Client, DeliveryTag, Instant, RequestId, Text};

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
        self.id.channel == delivery.tag.channel
            && *self.consumer.present_tag() == delivery.consumer_tag()
    }

    #[inline(always)]
    pub(super) fn push(
        &mut self,
        delivery: Delivery<'_>,
        client: &mut RecoveringClient,
        events: &mut Events,
        now: Instant,
    ) {
        if self.consumer.is_released && !delivery.needs_ack {
            self.consumer.dropped += 1;
            return;
        }
        if self.consumer.inbox.len() == 0 {
            events.ready(Topic::Delivery(self.id));
        }
        match self.consumer.tuning {
            Some(_) => self.push_tuned(delivery, client, now),
            None => self.consumer.inbox.push(delivery, self.backlog),
        }
    }

    #[inline(never)]
    fn push_tuned(&mut self, delivery: Delivery<'_>, client: &mut RecoveringClient, now: Instant) {
        let Consumer { tuning: Some(tuning), inbox, tag, queue, source, .. } = self.consumer else {
            return;
        };
        let mut cx = Context { client, queue, inbox, backlog: self.backlog, source: *source, now };
        if tuning.admit(&delivery, &mut cx) {
            let mut delivery = delivery.into_owned();
            delivery.message.shorten_label(tag);
            inbox.push(delivery, self.backlog);
        }
    }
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

    /// Ends its tuning, and cancels what the broker has of it under any tag but `done`. Gives the
    /// last of those requests.
    fn cancel_others(
        &mut self,
        channel: ChannelId,
        done: &[u8],
        client: &mut RecoveringClient,
    ) -> Option<RequestId> {
        let tuning = self.tuning.as_mut()?;
        tuning.stop(client);
        let others =
            [tuning.tag()].into_iter().chain(tuning.next_tag()).filter(|tag| tag[..] != *done);
        // A failure means that the channel is closing.
        others.filter_map(|tag| client.cancel(channel, tag).ok()?).last()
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

    /// Whether a consumer that has not been cancelled has this tag, whatever the broker calls it.
    pub(super) fn is_taken(&self, channel: ChannelId, tag: &[u8]) -> bool {
        let last = self.named(channel, tag).and_then(|all| self.by_id.get(all.back()?));
        last.is_some_and(|consumer| !consumer.is_cancelled())
    }

    pub(super) fn rename_queue(&mut self, old: &Text<'_>, new: &Text<'static>) {
        self.by_id.values_mut().filter(|it| it.queue == *old).for_each(|it| it.queue = new.clone());
    }

    /// A consume with no queue is for the one that its channel had declared `last`.
    pub(super) fn name_queue(&mut self, request: RequestId, last: &Text<'static>) {
        if let Some(&id) = self.requests.get(&request) {
            self.name_queue_of(id, last);
        }
    }

    pub(super) fn name_queue_of(&mut self, id: ConsumerId, last: &Text<'static>) {
        if let Some(consumer) = self.by_id.get_mut(&id).filter(|it| it.queue.is_empty()) {
            consumer.queue = last.clone();
        }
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

    #[inline]
    pub(super) fn recipient(
        &mut self,
        delivery: &Delivery<'_>,
        client: &mut RecoveringClient,
    ) -> Option<Recipient<'_>> {
        let id = self.find(delivery.tag.channel, &delivery.consumer_tag())?;
        let consumer = self.by_id.get_mut(&id)?;
        if consumer.source == Source::Unseen {
            consumer.source = Source::guess(delivery);
        }
        if consumer.source == Source::Doubtful {
            client.watch_offsets(delivery);
        }
        if consumer.tuning.is_some() || consumer.source == Source::Doubtful {
            self.attendance.due.insert(id);
        }
        Some(Recipient { id, consumer, backlog: &mut self.backlog })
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
        consumer.tuning.iter_mut().for_each(|tuning| tuning.stop(client));
        let tag = consumer.present_tag().clone();
        match client.cancel(id.channel, &tag) {
            Ok(request) => self.on_cancel_sent(id, &tag, request, client, events),
            Err(crate::Error::Recovering) => {}
            Err(error) => {
                self.has_refused_cancels |= matches!(error, crate::Error::Full(_));
                return Err(error);
            }
        }
        Ok(())
    }

    fn on_cancel_sent(
        &mut self,
        id: ConsumerId,
        tag: &[u8],
        request: Option<RequestId>,
        client: &mut RecoveringClient,
        events: &mut Events,
    ) {
        let Some(consumer) = self.by_id.get_mut(&id) else { return };
        let is_first = core::mem::replace(&mut consumer.cancel, Cancel::Sent) != Cancel::Sent;
        let others = is_first.then(|| consumer.cancel_others(id.channel, tag, client));
        match others.flatten().or(request) {
            Some(request) => _ = self.requests.insert(request, id),
            None => self.end(id, ConsumerEnd::Cancelled, client, events),
        }
    }

    /// Ends the consumer that the broker knows by `tag`, and gives the application's tag for it.
    pub(super) fn end_by_tag(
        &mut self,
        channel: ChannelId,
        tag: &[u8],
        end: ConsumerEnd,
        client: &mut RecoveringClient,
        events: &mut Events,
    ) -> Option<Text<'static>> {
        let id = self.find(channel, tag)?;
        let consumer = self.by_id.get_mut(&id)?;
        if consumer.cancel != Cancel::Sent {
            consumer.cancel_others(channel, tag, client);
        }
        let own = consumer.tag.clone();
        self.end(id, end, client, events);
        Some(own)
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

    pub(super) fn retry_cancels(&mut self, client: &mut RecoveringClient, events: &mut Events) {
        if core::mem::take(&mut self.has_refused_cancels) {
            let due = self.by_id.iter().filter(|(_, consumer)| consumer.cancel == Cancel::Due);
            for id in Vec::from_iter(due.map(|(id, _)| *id)) {
                let _ = self.cancel(id, client, events);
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
        self.go_on_leaving(id, client, events);
    }

    /// Cancels a consumer that is released, and forgets it once it has ended. The cancel waits while
    /// the broker is asked whether it reads a stream, since the answer rests on its being counted.
    pub(super) fn go_on_leaving(
        &mut self,
        id: ConsumerId,
        client: &mut RecoveringClient,
        events: &mut Events,
    ) {
        if self.by_id.get(&id).is_some_and(|c| c.is_released && c.source != Source::Asked) {
            // A failure means that the channel is closing, which ends the consumer too.
            let _ = self.cancel(id, client, events);
        }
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
        if let Some(tuning) = &mut consumer.tuning {
            tuning.stop(client);
            tuning.give_back(consumer.source, client);
        }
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
            consumer.inbox.iter().for_each(|it| consumer.source.give_back(it.tag, client));
            if consumer.inbox.iter().any(tuning::rule::has_bounced) {
                events.notice(Notice::ReturnedAgain { queue: consumer.queue });
            }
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
            let is_stream = !matches!(consumer.source, Source::Queue | Source::Unseen);
            consumer.inbox.retain(|delivery| is_stream || !delivery.needs_ack, &mut self.backlog);
        }
    }
}
