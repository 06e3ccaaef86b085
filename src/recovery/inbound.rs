//! The client's events, less those that are recovery's own, and with what must be noted of each.

use alloc::vec::Vec;

use super::record::{Pending, holds_unanswered};
use super::{Phase, RecoveringClient};
use crate::client::{Confirmation, Event, Outcome};
use crate::method::*;
use crate::{ChannelId, CloseReason, Error, Instant, RequestId};

impl RecoveringClient {
    /// As [`Connection::receive`](crate::Connection::receive), with [`Event::Recovery`] among the
    /// events. Call it, with no input if there is none, after every timeout and end of input.
    ///
    /// # Errors
    ///
    /// Only once recovery has given up, or the application's own close has failed.
    #[inline(always)]
    pub fn receive<'a>(
        &mut self,
        input: &mut &'a [u8],
        now: Instant,
    ) -> Result<Option<Event<'a>>, Error> {
        self.now = now;
        // Apart from the rest, a plain delivery is built once and in its caller's place.
        if self.events.is_empty()
            && let Some(event) = self.client.receive_message(input, now)
        {
            match event {
                Event::Delivery(delivery) if !self.watches_offsets(delivery.tag.channel) => {
                    return Ok(Some(Event::Delivery(delivery)));
                }
                event => {
                    if let Some(event) = self.on_event(event) {
                        return Ok(Some(event));
                    }
                }
            }
        }
        self.receive_rest(input, now)
    }

    #[inline(never)]
    fn receive_rest<'a>(
        &mut self,
        input: &mut &'a [u8],
        now: Instant,
    ) -> Result<Option<Event<'a>>, Error> {
        loop {
            if let Some(event) = self.events.pop_front() {
                return Ok(Some(event));
            }
            let received = self.client.receive(input, now);
            if let Some(result) = self.digest(received) {
                return result;
            }
        }
    }

    #[inline]
    fn watches_offsets(&self, channel: ChannelId) -> bool {
        self.records
            .get(channel)
            .is_some_and(|record| record.has_streams || !record.pending.is_empty())
    }

    /// Gives what the caller is to get, unless there is more to do first.
    fn digest<'a>(
        &mut self,
        received: Result<Option<Event<'a>>, Error>,
    ) -> Option<Result<Option<Event<'a>>, Error>> {
        match received {
            Ok(Some(event)) => return self.on_event(event).map(|event| Ok(Some(event))),
            Err(cause)
                if matches!(self.phase, Phase::Connecting | Phase::Restoring | Phase::Up) =>
            {
                self.on_loss(cause)
            }
            // The application has aborted, or its close has failed.
            Err(cause)
                if self.phase == Phase::Ending
                    && self.records.get(ChannelId::CONNECTION).is_some() =>
            {
                self.end(&cause);
                self.failure = Some(cause);
            }
            _ => {}
        }
        self.dial_if_due();
        self.restore();
        self.events.is_empty().then(|| self.failure.clone().map_or(Ok(None), Err))
    }

    /// Takes note of the events that the connection has queued, and keeps them for `receive`.
    pub(super) fn catch_up(&mut self) {
        while let Some(event) = self.client.next_queued_event() {
            let event = self.on_event(event);
            self.events.extend(event);
        }
    }

    fn on_event<'a>(&mut self, mut event: Event<'a>) -> Option<Event<'a>> {
        match &mut event {
            Event::Delivery(delivery) if self.watches_offsets(delivery.tag.channel) => {
                self.records.get_mut(delivery.tag.channel)?.note_offset(delivery);
            }
            Event::Opened => {
                self.send_secret();
                if core::mem::replace(&mut self.has_opened, true) {
                    self.begin_restoration();
                    return None;
                }
                self.phase = Phase::Up;
            }
            Event::Closed(reason)
                if self.phase != Phase::Ending
                    && (self.policy.enabled || self.phase != Phase::Up) =>
            {
                self.on_loss(Error::ConnectionClosed(reason.clone().into()));
                return None;
            }
            Event::Closed(reason) => {
                self.phase = Phase::Ending;
                self.end(&Error::ConnectionClosed(reason.clone().into()));
                self.events.push_back(event.into_owned());
                return None;
            }
            Event::ChannelOpened(channel) if self.records.get(*channel).is_none() => return None,
            Event::ChannelClosed { channel, reason } => {
                if !self.on_restored_channel_closed(*channel, reason) {
                    self.end_channel(*channel, reason.clone());
                }
                return None;
            }
            Event::Reply { request, method } => {
                return self.on_reply(*request, Some(method)).then_some(event);
            }
            Event::Fetched { request, .. } => {
                return self.on_reply(*request, None).then_some(event);
            }
            Event::Failed { request, error } => {
                return self.on_failed(*request, error).then_some(event);
            }
            Event::Confirmed(confirmation) => {
                self.on_confirmed(confirmation);
                return None;
            }
            Event::Returned(returned) => {
                let record = self.records.get(returned.channel)?;
                returned
                    .publish
                    .iter_mut()
                    .for_each(|publish| publish.number = record.publish_number(publish.number));
            }
            // The broker cancels a consumer when its queue is deleted. If the application did
            // that, the name may be a new queue's by now.
            Event::Cancelled { channel, consumer_tag } => {
                let record = self.records.get_mut(*channel)?;
                if let Some(consumer) = record.consumers.remove(&consumer_tag[..])
                    && self.topology.has_consumer(*channel, &consumer.consume)
                {
                    self.topology.delete_queue(&consumer.consume.queue);
                }
            }
            _ => {}
        }
        Some(event)
    }

    /// Tells whether the request was the application's.
    fn on_reply(&mut self, request: RequestId, reply: Option<&Method<'_>>) -> bool {
        self.on_step_done(request, reply);
        let Some(record) = self.records.get_mut(request.channel()) else { return false };
        let Some(Pending { method, .. }) =
            record.pending.pop_front_if(|pending| pending.id == Some(request))
        else {
            return true;
        };
        let is_applications = method.is_some();
        if let Some(method) = method {
            record.apply(method, reply, &mut self.topology, self.now);
        }
        record.apply_no_waits(&mut self.topology, self.now);
        is_applications
    }

    /// Tells whether the request was the application's.
    fn on_failed(&mut self, request: RequestId, error: &Error) -> bool {
        let Some(record) = self.records.get_mut(request.channel()) else { return false };
        let Some(Pending { method, .. }) =
            record.pending.pop_front_if(|pending| pending.id == Some(request))
        else {
            return true;
        };
        let is_applications = method.is_some();
        if matches!(error, Error::ChannelClosed(_)) {
            while record.pending.pop_front_if(|pending| pending.id.is_none()).is_some() {}
        } else {
            match method {
                // An empty name after this must not be taken for the queue before it.
                Some(Method::QueueDeclare(declare)) => {
                    record.last_queue = self.topology.key_of(&declare.queue);
                }
                Some(method) if holds_unanswered(&method) => {
                    record.apply(method, None, &mut self.topology, self.now);
                }
                _ => {}
            }
            record.apply_no_waits(&mut self.topology, self.now);
        }
        is_applications
    }

    fn on_confirmed(&mut self, Confirmation { channel, numbers, outcome }: &Confirmation) {
        let Some(record) = self.records.get_mut(*channel) else { return };
        if matches!(outcome, Outcome::Unknown(cause) if !is_over_a_publish(cause))
            && !record.copies.is_empty()
        {
            // They are sent again, or reported when the channel ends.
            return;
        }
        let first_new = self.events.len();
        let confirmed = |numbers| {
            Event::Confirmed(Confirmation { channel: *channel, numbers, outcome: outcome.clone() })
        };
        self.events.extend(record.publish_numbers(numbers.clone()).map(confirmed));
        record.unconfirmed -= (numbers.end() - numbers.start() + 1) as usize;
        for event in self.events.range(first_new..) {
            if let (Event::Confirmed(confirmation), false) = (event, record.copies.is_empty()) {
                record.copies.extract_if(confirmation.numbers.clone(), |_, _| true).for_each(drop);
            }
        }
    }

    /// Forgets a channel and its consumers, and tells the application.
    pub(super) fn end_channel(&mut self, channel: ChannelId, reason: CloseReason) {
        if self.forget_channel(channel, &Error::ChannelClosed(reason.clone().into())) {
            self.events.push_back(Event::ChannelClosed { channel, reason });
        }
    }

    fn forget_channel(&mut self, channel: ChannelId, cause: &Error) -> bool {
        let Some(record) = self.records.remove(channel) else { return false };
        for consumer in record.consumers.values() {
            self.topology.remove_consumer(channel, &consumer.consume, self.now);
        }
        let unknown = |number| Confirmation {
            channel,
            numbers: number..=number,
            outcome: Outcome::Unknown(cause.clone()),
        };
        self.events.extend(record.copies.into_keys().map(unknown).map(Event::Confirmed));
        true
    }

    /// Forgets everything, for good.
    pub(super) fn end(&mut self, cause: &Error) {
        for channel in Vec::from_iter(self.records.iter().map(|record| record.id)) {
            self.forget_channel(channel, cause);
        }
        (self.topology, self.restoration) = Default::default();
    }

    /// Notes on each channel that its connection has gone.
    pub(super) fn interrupt_channels(&mut self) {
        for channel in self.records.ids() {
            let Some(record) = self.records.get_mut(channel) else { continue };
            record.interrupt();
            if record.is_closing && self.policy.enabled {
                let code = crate::ReplyCode::CONNECTION_FORCED;
                let reason = match record.is_interrupted {
                    true => *CloseReason::refusal(
                        Side::Client,
                        code,
                        &Error::MessagesMayBeLost,
                        MethodId::default(),
                    ),
                    false => CloseReason::normal(Side::Client),
                };
                self.end_channel(channel, reason);
            }
        }
    }
}

/// A message that the broker has closed the connection over would end each new one too.
fn is_over_a_publish(cause: &Error) -> bool {
    cause.close_reason().is_some_and(|reason| reason.method == Some(MethodKind::BasicPublish.id()))
}
