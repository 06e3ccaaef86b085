//! The application's channels: opening them again, their consumers, and when they take publishes.

use alloc::vec::Vec;

use super::tasks::Item;
use crate::client::Outcome;
use crate::method::*;
use crate::recovery::consumer::Prospect;
use crate::recovery::inbound::confirmed;
use crate::recovery::topology::Name;
use crate::recovery::{ChannelSettings, Event, Phase, RecoveringClient};
use crate::{ChannelId, ChannelMode, CloseReason, Error, Fault, ReplyCode, RequestId};

impl RecoveringClient {
    /// Opens those that the present connection lacks.
    pub(super) fn reopen_channels(&mut self) {
        for channel in self.restoration.paused.clone() {
            if let Err(cause) = self.reopen(channel) {
                self.give_up_channel(channel, &cause);
            }
        }
    }

    fn reopen(&mut self, channel: ChannelId) -> Result<(), Error> {
        let record = self.records.get_mut(channel).filter(|record| !record.is_present);
        let Some(record) = record else { return Ok(()) };
        let reopenings = &mut self.restoration.history.reopenings;
        *reopenings += 1;
        self.client.reopen_channel(channel, record.last_request, *reopenings)?;
        record.is_present = true;
        record.republished.clear();
        let ChannelSettings { mode, prefetch, global_prefetch } = record.settings;
        record.sent_prefetch = prefetch.unwrap_or(0);
        match mode {
            ChannelMode::Plain => {}
            ChannelMode::Confirm => _ = self.ask(channel, ConfirmSelect::default().into()),
            ChannelMode::Transactional => _ = self.ask(channel, TxSelect {}.into()),
        }
        if let Some(count @ 1..) = prefetch {
            self.ask(channel, BasicQos::new(count).into());
        }
        if let Some(count @ 1..) = global_prefetch {
            self.ask(channel, BasicQos::new(count).global(true).into());
        }
        Ok(())
    }

    /// The new server allows fewer channels, or smaller frames, than the old one did.
    fn give_up_channel(&mut self, channel: ChannelId, cause: &Error) {
        self.restoration.paused.remove(&channel);
        let code = ReplyCode::PRECONDITION_FAILED;
        let reason = CloseReason::refusal(Side::Client, code, cause, MethodId::default());
        if !self.client.give_up_channel(channel, reason.clone()) {
            self.end_channel(channel, *reason);
        }
    }

    /// Handles a channel's close if restoration caused it, and tells whether it did. Any other
    /// close is the end of an application's channel.
    pub(crate) fn on_own_close(&mut self, channel: ChannelId, reason: &CloseReason) -> bool {
        let Some(record) = self.records.get_mut(channel) else {
            return self.restoration.scratch.remove(&channel);
        };
        if !core::mem::take(&mut record.is_restarting) || record.is_closing {
            self.restoration.paused.remove(&channel);
            self.plan_sweep();
            return false;
        }
        let live = record.consumers.iter().filter(|(_, consumer)| consumer.is_live);
        let fallen = Vec::from_iter(live.map(|(tag, _)| Item::Consumer(channel, tag.clone())));
        record.interrupt();
        // One restart for each refusal would be quadratic.
        if core::mem::replace(&mut record.has_restarted, true) {
            let untried = record
                .consumers
                .values_mut()
                .filter(|it| !it.was_cut_short && it.prospect == Prospect::Untried);
            untried.for_each(|consumer| consumer.prospect = Prospect::Doubtful);
        }
        for item in fallen {
            // An auto-delete queue may have gone with its consumer.
            self.check_ends(&item);
            self.restoration.add(item, false);
        }
        self.restoration.paused.insert(channel);
        self.restoration.bindings_left = None;
        let cause = Error::ChannelClosed(reason.clone().into());
        self.emit(Event::ChannelRestarted { channel, cause });
        if let Err(cause) = self.reopen(channel) {
            self.give_up_channel(channel, &cause);
        }
        true
    }

    /// The request that starts a consumer again.
    pub(super) fn consume_request(
        &self,
        channel: ChannelId,
        tag: &Name,
    ) -> Result<BasicConsume<'static>, Error> {
        let consumer = self.records.consumer(channel, tag);
        let consumer = consumer.ok_or_else(|| Error::local(Fault::UnknownConsumer))?;
        let queue = self.topology.current_name(&consumer.consume.queue);
        let mut consume = consumer.consume.clone().queue(queue.clone());
        consumer.resume_stream(&mut consume.arguments, self.client.is_rabbitmq(), self.now);
        Ok(consume)
    }

    pub(super) fn start_consumer(&mut self, id: ChannelId, tag: &Name) -> Result<RequestId, Error> {
        let consume = self.consume_request(id, tag)?.into();
        self.client.check_fits(&consume)?;
        self.align_prefetch(id, self.records.consumer(id, tag).map_or(0, |it| it.prefetch))?;
        self.try_ask(id, consume)
    }

    /// Lets the channels publish whose own requests are answered. All routing must be restored, or
    /// be waiting.
    pub(super) fn resume_publishing(&mut self) {
        self.has_resumed |= !core::mem::take(&mut self.restoration.unbound).is_empty();
        for channel in self.restoration.paused.clone() {
            let is_stalled = self.restoration.stalled.keys().any(|it| it.channel() == channel);
            // Until the server has accepted the channel and its settings, the attempt may fail.
            let is_unanswered =
                self.phase == Phase::Restoring && self.client.awaits_reply(channel) && !is_stalled;
            if is_unanswered || self.records.get(channel).is_some_and(|it| !it.is_present) {
                continue;
            }
            match self.republish(channel) {
                Ok(()) => self.has_resumed |= self.restoration.paused.remove(&channel),
                // It goes on when confirms, or the server's next flow, have come.
                Err(Error::Full(_) | Error::TryLater(Fault::Paused)) => {}
                Err(cause) => self.give_up_channel(channel, &cause),
            }
        }
    }

    fn republish(&mut self, channel: ChannelId) -> Result<(), Error> {
        let Some(record) = self.records.get_mut(channel) else { return Ok(()) };
        let mut next = record.republished.last().map_or(0, |last| last + 1);
        while let Some((&number, copy)) = record.copies.range(next..).next() {
            next = number + 1;
            // Sending it would close the channel or lose it, and keeping it would hold up all behind it.
            if let Some(cause) =
                self.restoration.why_exchange_waits(&copy.exchange(), &self.topology)
            {
                let outcome = Outcome::Unknown(cause.clone());
                self.events.push_back(confirmed(channel, number..=number, outcome));
                record.copies.remove(&number);
                record.unconfirmed -= 1;
            } else if let Method::BasicPublish(method) = copy.method() {
                let rerouted = self.topology.rerouted(&method);
                self.client.publish(channel, rerouted.as_ref().unwrap_or(&method), copy)?;
                record.republished.push(number);
            }
        }
        record.publish_offset = record.last_publish - record.republished.len() as u64;
        Ok(())
    }

    /// Fails unless a publish is safe: its channel is back, and so is what routes it.
    #[cold]
    pub(crate) fn check_publish(&self, channel: ChannelId, exchange: &[u8]) -> Result<(), Error> {
        if self.phase != Phase::Restoring || !self.client.is_open() || !self.has_opened {
            self.check_open()?;
        }
        let waits = self.restoration.paused.contains(&channel)
            || self.restoration.unbound.contains(exchange)
            || self.restoration.why_exchange_waits(exchange, &self.topology).is_some();
        if waits { Err(Error::Recovering) } else { Ok(()) }
    }
}
