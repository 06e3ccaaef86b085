//! How a consumer is cancelled, released and ended.

use alloc::vec::Vec;

use super::{Cancel, Consumer, ConsumerEnd, ConsumerId, Consumers};
use crate::recovery::RecoveringClient;
use crate::session::event::Events;
use crate::session::source::Source;
use crate::session::{Notice, Topic, tuning};
use crate::{ChannelId, Fault, RequestId, Text};

impl Consumer {
    /// Ends its tuning, and cancels what the broker has of it under any tag but `done`. Gives the
    /// last of those requests.
    fn cancel_others(
        &mut self,
        channel: ChannelId,
        done: &[u8],
        client: &mut RecoveringClient,
    ) -> Result<Option<RequestId>, crate::Error> {
        let Some(tuning) = &mut self.tuning else { return Ok(None) };
        tuning.stop(client);
        let tags = [tuning.tag()].into_iter().chain(tuning.next_tag());
        tags.filter(|tag| tag[..] != *done).try_fold(None, |_, tag| client.cancel(channel, tag))
    }
}

impl Consumers {
    /// Sends the consumer's cancel, unless that has been done or it has ended.
    pub(crate) fn cancel(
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
            Err(crate::Error::Recovering | crate::Error::TryLater(Fault::NotOpenYet)) => {}
            Err(error) => {
                self.has_refused_cancels |= matches!(error, crate::Error::Full(_));
                return Err(error);
            }
        }
        Ok(())
    }

    pub(super) fn on_cancel_sent(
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
        // Any other failure means that the channel is closing.
        if let Some(Err(crate::Error::Full(_))) = others {
            consumer.cancel = Cancel::Due;
            self.has_refused_cancels = true;
            return;
        }
        match others.and_then(|others| others.ok()?).or(request) {
            Some(request) => _ = self.requests.insert(request, id),
            None => self.end(id, ConsumerEnd::Cancelled, client, events),
        }
    }

    /// Ends the consumer that the broker knows by `tag`, and gives the application's tag for it.
    pub(crate) fn end_by_tag(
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
            // If that fails, the broker ends them for the same reason as this one.
            let _ = consumer.cancel_others(channel, tag, client);
        }
        let own = consumer.tag.clone();
        self.end(id, end, client, events);
        Some(own)
    }

    /// Recovery counts a cancel that was cut off as done, and the tag may be another consumer's by now.
    pub(crate) fn end_cut_off_cancels(
        &mut self,
        channel: Option<ChannelId>,
        client: &mut RecoveringClient,
        events: &mut Events,
    ) {
        for id in self.ids(channel) {
            if self.by_id.get(&id).is_some_and(|consumer| consumer.cancel == Cancel::Sent) {
                self.end(id, ConsumerEnd::Cancelled, client, events);
            }
        }
    }

    /// Sends the cancels that a recovery, or a lack of room, has held up.
    pub(crate) fn resume_cancels(&mut self, client: &mut RecoveringClient, events: &mut Events) {
        let due = self.by_id.iter().filter(|(_, consumer)| consumer.cancel == Cancel::Due);
        for id in Vec::from_iter(due.map(|(id, _)| *id)) {
            // A failure means that the channel is closing, which ends the consumer too.
            let _ = self.cancel(id, client, events);
        }
    }

    pub(crate) fn retry_cancels(&mut self, client: &mut RecoveringClient, events: &mut Events) {
        if core::mem::take(&mut self.has_refused_cancels) {
            self.resume_cancels(client, events);
        }
    }

    /// Tells whether a new consumer may have this tag, whatever the broker calls the last that had it.
    pub(crate) fn free_tag(
        &mut self,
        channel: ChannelId,
        tag: &[u8],
        client: &mut RecoveringClient,
        events: &mut Events,
    ) -> bool {
        let Some(&id) = self.named(channel, tag).and_then(|all| all.back()) else { return true };
        if self.by_id.get(&id).is_some_and(|consumer| consumer.is_released) {
            // Its cancel may have been put off.
            let _ = self.cancel(id, client, events);
        }
        self.by_id.get(&id).is_none_or(Consumer::is_cancelled)
    }

    /// Cancels a consumer that nobody reads any more.
    pub(crate) fn release(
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
    pub(crate) fn go_on_leaving(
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

    pub(crate) fn end(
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
}
