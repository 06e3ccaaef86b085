//! The client's events, less those that are recovery's own, and with what must be noted of each.

use alloc::vec::Vec;
use core::ops::RangeInclusive;

use super::consumer::Consumer;
use super::record::{Asked, Pending, holds_unanswered};
use super::restore::Item;
use super::{ChannelSettings, Event, Phase, RecoveringClient};
use crate::client::{self, Confirmation, Outcome};
use crate::method::*;
use crate::{ChannelId, CloseReason, Error, Instant, RequestId};

impl RecoveringClient {
    /// As [`Connection::receive`](crate::Connection::receive), with the steps of recovery among
    /// the events. Call it, with no input if there is none, after every timeout and end of input.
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
        // A plain delivery bypasses `on_event`, so that it is built once, in the caller's place.
        if self.events.is_empty()
            && let Some(event) = self.client.receive_message(input, now)
        {
            match event {
                client::Event::Delivery(delivery)
                    if !self.watches_offsets(delivery.tag.channel) =>
                {
                    return Ok(Some(Event::Client(client::Event::Delivery(delivery))));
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

    /// It also holds for a channel of recovery's own, whose deliveries the application must not see.
    #[inline]
    fn watches_offsets(&self, channel: ChannelId) -> bool {
        self.records
            .get(channel)
            .is_none_or(|record| record.has_streams || !record.pending.is_empty())
    }

    /// Handles one result of the client's `receive`, and gives what recovery's own `receive` is to
    /// return. `None` means that the loop goes on.
    fn digest<'a>(
        &mut self,
        received: Result<Option<client::Event<'a>>, Error>,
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
        if self.phase == Phase::Connecting && self.client.open_early() {
            self.on_connected();
        }
        self.restore();
        if !self.events.is_empty() {
            return None;
        }
        Some(self.failure.clone().map_or(Ok(None), Err))
    }

    /// Takes note of the events that the connection has queued, and keeps them for `receive`.
    pub(super) fn catch_up(&mut self) {
        while let Some(event) = self.client.next_queued_event() {
            let event = self.on_event(event);
            self.events.extend(event);
        }
    }

    /// Takes note of one of the client's events, and gives it unless it is queued or recovery's own.
    fn on_event<'a>(&mut self, mut event: client::Event<'a>) -> Option<Event<'a>> {
        match &mut event {
            client::Event::Delivery(delivery) if self.watches_offsets(delivery.tag.channel) => {
                self.records.get_mut(delivery.tag.channel)?.note_offset(delivery);
            }
            client::Event::Opened => {
                self.send_secret();
                if self.phase == Phase::Connecting {
                    self.on_connected();
                }
                if self.phase == Phase::Restoring {
                    return None;
                }
                self.has_opened = true;
            }
            client::Event::Closed(reason)
                if self.phase != Phase::Ending
                    && (self.policy.enabled || self.phase != Phase::Up || !self.has_opened) =>
            {
                self.on_loss(Error::ConnectionClosed(reason.clone().into()));
                return None;
            }
            client::Event::Closed(reason) => {
                self.phase = Phase::Ending;
                self.end(&Error::ConnectionClosed(reason.clone().into()));
                self.events.push_back(Event::Client(event.into_owned()));
                return None;
            }
            client::Event::ChannelOpened(channel) => match self.records.get_mut(*channel) {
                Some(record) => record.has_opened = true,
                None => {
                    self.on_scratch_opened(*channel);
                    return None;
                }
            },
            client::Event::ChannelClosed { channel, reason } => {
                if !self.on_own_close(*channel, reason) {
                    self.end_channel(*channel, reason.clone());
                }
                return None;
            }
            client::Event::Reply { request, method } => {
                return self.on_reply(*request, Some(method)).then_some(Event::Client(event));
            }
            client::Event::Fetched { request, .. } => {
                return self.on_reply(*request, None).then_some(Event::Client(event));
            }
            client::Event::Failed { request, error } => {
                return self.on_failed(*request, error).then_some(Event::Client(event));
            }
            client::Event::Confirmed(confirmation) => {
                self.on_confirmed(confirmation);
                return None;
            }
            client::Event::Returned(returned) => {
                let record = self.records.get(returned.channel)?;
                if let Some(publish) = &mut returned.publish {
                    publish.number = record.publish_number(publish.number);
                }
            }
            client::Event::Cancelled { channel, consumer_tag } => {
                self.records.get(*channel)?;
                self.on_cancelled(*channel, consumer_tag);
            }
            _ => {}
        }
        Some(Event::Client(event))
    }

    /// The broker cancels a consumer when its queue is deleted, but also when a node fails or a
    /// delivery goes unsettled for too long.
    pub(super) fn on_cancelled(&mut self, channel: ChannelId, tag: &[u8]) {
        // After a timeout RabbitMQ 4.3 keeps the consumer, and starts it again. If the application
        // has cancelled it already, another cancel could only hit a new one with the same tag.
        if !self.client.is_consumer_changing(channel, tag) {
            self.ask(channel, BasicCancel::new(tag).into());
        }
        let consumer = self.records.get_mut(channel).and_then(|r| r.consumers.remove(tag));
        // If the application has deleted the queue, its name may be a new queue's.
        if let Some(Consumer { consume, .. }) = consumer
            && self.topology.has_consumer(channel, &consume)
        {
            self.topology.remove_consumer(channel, &consume, self.now);
            self.topology.doubt(&consume.queue);
        }
    }

    /// Records a request that has succeeded, and tells whether it was the application's.
    fn on_reply(&mut self, request: RequestId, reply: Option<&Method<'_>>) -> bool {
        if let Some(reply) = reply {
            self.on_task_answered(request, Ok(reply));
        }
        let Some(record) = self.records.get_mut(request.channel()) else { return false };
        let Some(Pending { asked, .. }) =
            record.pending.pop_front_if(|pending| pending.id == Some(request))
        else {
            return true;
        };
        let is_applications = asked.is_some();
        let declared = match asked.as_ref().map(|asked| &asked.method) {
            Some(Method::ExchangeDeclare(it)) => Some(Item::Exchange(it.exchange.clone())),
            Some(Method::QueueDeclare(it)) => Some(Item::Queue(self.topology.key_of(&it.queue))),
            _ => None,
        };
        if let Some(asked) = asked {
            record.apply(asked, reply, &mut self.topology, self.now);
        }
        record.apply_no_waits(&mut self.topology, self.now);
        if let Some(item) = declared {
            self.on_declared(&item);
        }
        if is_applications {
            self.plan_sweep();
        }
        is_applications
    }

    /// Records a request that gets no reply, and tells whether it was the application's.
    fn on_failed(&mut self, request: RequestId, error: &Error) -> bool {
        self.on_task_answered(request, Err(error));
        let Some(record) = self.records.get_mut(request.channel()) else { return false };
        let Some(Pending { asked, .. }) =
            record.pending.pop_front_if(|pending| pending.id == Some(request))
        else {
            return true;
        };
        let is_applications = asked.is_some();
        if matches!(error, Error::ChannelClosed(_) | Error::NotCarriedOut(_)) {
            let is_refused = error.code().is_some() && error.is_over(request.kind());
            let replaced = asked.as_ref().filter(|_| is_refused).and_then(|it| it.replaces.clone());
            // The channel may be opened again, and then without this consumer.
            if let Some(asked @ Asked { method: Method::BasicCancel(_), .. }) = asked {
                record.apply(asked, None, &mut self.topology, self.now);
            }
            while record.pending.pop_front_if(|pending| pending.id.is_none()).is_some() {}
            if let Some(old) = replaced {
                self.on_replacement_refused(request.channel(), old, error);
            }
        } else {
            match asked {
                // A later empty name must not be taken for the queue that was declared before this
                // one.
                Some(Asked { method: Method::QueueDeclare(declare), .. }) => {
                    record.last_queue = self.topology.key_of(&declare.queue);
                }
                Some(asked) if holds_unanswered(&asked.method) => {
                    record.apply(asked, None, &mut self.topology, self.now);
                }
                _ => {}
            }
            record.apply_no_waits(&mut self.topology, self.now);
        }
        is_applications
    }

    fn on_confirmed(&mut self, Confirmation { channel, numbers, outcome }: &Confirmation) {
        let Some(record) = self.records.get_mut(*channel) else { return };
        // A message that the broker closed over would end each new connection too.
        if matches!(outcome, Outcome::Unknown(cause) if !cause.is_over(MethodKind::BasicPublish))
            && !record.copies.is_empty()
        {
            // These publishes are sent again, or are reported when the channel ends.
            return;
        }
        record.unconfirmed -= (numbers.end() - numbers.start() + 1) as usize;
        // The copies are set aside, since the runs borrow the record.
        let mut copies = core::mem::take(&mut record.copies);
        for numbers in record.publish_numbers(numbers.clone()) {
            if !copies.is_empty() {
                copies.extract_if(numbers.clone(), |_, _| true).for_each(drop);
            }
            self.events.push_back(confirmed(*channel, numbers, outcome.clone()));
        }
        record.copies = copies;
    }

    /// Forgets a channel and its consumers, and tells the application.
    pub(super) fn end_channel(&mut self, channel: ChannelId, reason: CloseReason) {
        let cause = Error::ChannelClosed(reason.clone().into());
        if let Some(settings) = self.forget_channel(channel, &cause) {
            self.emit(Event::ChannelClosed { channel, reason, settings });
        }
    }

    /// Drops a channel's record, and reports its kept publishes as unknown. Gives the channel's
    /// settings, or `None` if it had no record.
    fn forget_channel(&mut self, channel: ChannelId, cause: &Error) -> Option<ChannelSettings> {
        let record = self.records.remove(channel)?;
        for consumer in record.consumers.values() {
            self.topology.remove_consumer(channel, &consumer.consume, self.now);
        }
        for number in record.copies.into_keys() {
            self.emit(confirmed(channel, number..=number, Outcome::Unknown(cause.clone())));
        }
        Some(record.settings)
    }

    /// Forgets all channels and the whole topology, because no connection will follow.
    pub(super) fn end(&mut self, cause: &Error) {
        self.abandon_unsent(cause);
        for channel in Vec::from_iter(self.records.iter().map(|record| record.id)) {
            self.forget_channel(channel, cause);
        }
        self.topology = Default::default();
        self.restoration = Default::default();
    }

    /// Fails the commands that were to go to the next connection.
    pub(super) fn abandon_unsent(&mut self, cause: &Error) {
        for event in self.unsent.take().map(|unsent| unsent.abandon(cause)).into_iter().flatten() {
            let event = self.on_event(event);
            self.events.extend(event);
        }
    }

    /// Ends the channels that the broker has closed the connection over, as one too many. Restoring
    /// them would end each new connection too.
    pub(super) fn end_refused_channels(&mut self, cause: &Error) {
        let Some(reason) = cause.close_reason().filter(|_| cause.is_over_a_channel()) else {
            return;
        };
        for channel in self.records.ids() {
            if self.records.get(channel).is_some_and(|record| !record.has_opened) {
                self.end_channel(channel, reason.clone());
            }
        }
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

pub(super) fn confirmed(
    channel: ChannelId,
    numbers: RangeInclusive<u64>,
    outcome: Outcome,
) -> Event<'static> {
    Event::Client(client::Event::Confirmed(Confirmation { channel, numbers, outcome }))
}
