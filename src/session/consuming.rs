//! Starting consumers, taking their deliveries, and settling those.

use alloc::boxed::Box;
use alloc::collections::VecDeque;

use super::consumers::Consumer;
use super::inbox::Inbox;
use super::source::Source;
use super::tuning::{MAX_WAITING_BYTES, Patience, SINGLE_ACTIVE, Sharing, Tuning, rule};
use super::{ConsumerEnd, ConsumerId, Error, Notice, Result, Session, Topic};
use crate::client::Delivery;
use crate::method::BasicConsume;
use crate::{ChannelId, DeliveryTag, Fault, TextRef, Verdict};

/// What became of an ack, a nack or a reject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Settled {
    /// It is on its way to the broker, or the consumer needs none.
    Sent,
    /// The delivery came on a connection that has since been lost, so nothing was sent, and the
    /// broker delivers the message again, unless it is a stream's. This is no error, so that a
    /// consumer's loop outlives it.
    Stale,
}

impl Session {
    /// Starts a consumer. Unless it is no-ack, or the channel or the session has a prefetch, its
    /// prefetch tunes itself. Give it to [`release_consumer`](Self::release_consumer) when it is no
    /// longer read.
    pub fn consume<'m>(
        &mut self,
        id: ChannelId,
        queue: impl Into<BasicConsume<'m>>,
    ) -> Result<ConsumerId> {
        let mut consume = queue.into().into_owned();
        let last_queue = &self.channel(id)?.last_queue;
        let queue = if consume.queue.is_empty() { last_queue } else { &consume.queue }.clone();
        if consume.consumer_tag.is_empty() {
            consume.consumer_tag = self.consumers.new_tag(id);
        } else if self.client.is_open()
            && !self.consumers.free_tag(
                id,
                &consume.consumer_tag,
                &mut self.client,
                &mut self.events,
            )
        {
            return Err(Fault::DuplicateConsumer.into());
        }
        let consumer_id = self.consumers.new_id(id);
        let (consumer, prefetch) = self.plan_consumer(consumer_id, consume.clone().queue(queue))?;
        let request = self.command(id, |client| client.consume(id, consume, prefetch))?;
        self.consumers.add(consumer_id, consumer, request);
        Ok(consumer_id)
    }

    /// Gives a consumer for the request, and its prefetch unless that is the channel's.
    fn plan_consumer(
        &mut self,
        id: ConsumerId,
        consume: BasicConsume<'static>,
    ) -> Result<(Consumer, Option<u16>)> {
        let declaration = self.client.declaration_of(&consume.queue).cloned();
        let declared = declaration.as_ref().map(|it| &it.arguments);
        let kind = declared.and_then(|arguments| arguments.get("x-queue-type")?.as_str());
        let is_private = declaration.as_ref().is_some_and(|it| it.exclusive);
        let mut consumer = Consumer::default();
        consumer.tag = consume.consumer_tag.clone();
        consumer.queue = consume.queue.clone();
        if consume.no_ack {
            consumer.source = Source::Queue;
            return Ok((consumer, None));
        } else if self.client.is_known_stream(&consume) {
            consumer.source = Source::Stream;
        } else if kind.is_some() || is_private || consume.queue.is_empty() {
            consumer.source = Source::Queue;
        }

        let settings = self.channel_settings(id.channel);
        let of_channel = settings.prefetch.or(settings.global_prefetch);
        if let Some(prefetch) = of_channel.or(self.config.prefetch) {
            (consumer.limit, consumer.inbox) = (prefetch.into(), Inbox::new(prefetch));
            return Ok((consumer, of_channel.is_none().then_some(prefetch)));
        }
        consumer.limit = rule::MAX_HELD.into();
        consumer.inbox = Inbox::with_allowance(MAX_WAITING_BYTES, self.config.receive_buffer);
        let is_rabbitmq_3 = self.connection().is_rabbitmq_3();
        let may_ask = declared.is_none() && self.connection().is_rabbitmq() && !is_rabbitmq_3;
        let is_alone = consume.exclusive
            && kind != Some("quorum")
            && !(may_ask && self.is_quorum_queue(&consume.queue)?);
        let takes_turns = consumer.source == Source::Stream
            || declared.is_some_and(|arguments| arguments.get(SINGLE_ACTIVE).is_none());
        // A classic queue lets no second consumer join an exclusive one. RabbitMQ 3 has no way to
        // replace a single active consumer, but no delivery limit by default either. A queue with no
        // name here is one that the broker has named, and so a classic one.
        if consume.queue.is_empty() || is_alone || (!takes_turns && is_rabbitmq_3) {
            return Ok((consumer, Some(rule::MAX_HELD)));
        }
        let sharing = if takes_turns { Sharing::InTurns } else { Sharing::Unknown };
        // An exclusive queue counts no returns, and has no other connection's consumers to be fair to.
        let first = if is_private { rule::MAX_HELD } else { rule::FIRST };
        consumer.tuning =
            Some(Box::new(Tuning::new(id, consume, first, sharing, Patience::new(declared))));
        Ok((consumer, Some(first)))
    }

    /// Succeeds once the broker has started the consumer, and gives its tag.
    pub fn poll_started(&mut self, id: ConsumerId) -> Result<TextRef<'_>> {
        let consumer = self.consumers.by_id.get(&id).ok_or(Fault::UnknownConsumer)?;
        match &consumer.end {
            Some(ConsumerEnd::Closed(reason)) if !consumer.is_started => Err(reason.clone()),
            None if !consumer.is_started => Err(self.wait(Topic::Started(id))),
            _ => Ok(self.consumers.by_id[&id].tag.view()),
        }
    }

    /// Moves the consumer's next delivery to the end of `batch`, or many if they need no ack.
    ///
    /// It moves none once the consumer has ended and has no more. An end that the application did
    /// not ask for is first given once as an error.
    #[inline]
    pub fn take_deliveries(
        &mut self,
        id: ConsumerId,
        batch: &mut VecDeque<Delivery<'static>>,
    ) -> Result<()> {
        let Some(consumer) = self.consumers.by_id.get_mut(&id) else { return Ok(()) };
        if consumer.inbox.len() > 0 {
            // With half of the buffer taken, reading goes on while the batch is handled.
            consumer.inbox.take(batch, self.config.receive_buffer / 2, &mut self.consumers.backlog);
            return Ok(());
        }
        if core::mem::take(&mut consumer.is_stalled)
            && consumer.end.is_none()
            && let Some(dropped) = consumer.stalled_by(self.client.connection())
        {
            let (channel, consumer_tag) = (id.channel, consumer.tag.clone());
            self.events.notice(Notice::ConsumerStalled { channel, consumer_tag, dropped });
            return Err(Error::DroppedUnsettled(dropped));
        }
        match &consumer.end {
            None => {
                if consumer.tuning.is_some() {
                    self.on_demand(id);
                }
                Err(self.wait(Topic::Delivery(id)))
            }
            Some(_) if core::mem::replace(&mut consumer.is_end_reported, true) => Ok(()),
            Some(ConsumerEnd::Cancelled) => Ok(()),
            Some(ConsumerEnd::CancelledByBroker) => Err(Error::ConsumerCancelled),
            Some(ConsumerEnd::Closed(reason)) => Error::unless_own_close(Some(reason)),
        }
    }

    /// Acks, nacks or rejects a delivery. It is never pending.
    #[inline]
    pub fn settle(&mut self, tag: DeliveryTag, verdict: Verdict) -> Result<Settled> {
        if !self.consumers.attendance.due.is_empty() && self.withhold(tag, verdict)? {
            self.has_unanswered = true;
            return Ok(Settled::Sent);
        }
        match self.client.settle(tag, verdict) {
            Ok(()) => {
                self.has_unanswered = true;
                Ok(Settled::Sent)
            }
            Err(crate::Error::Misuse(Fault::StaleDelivery)) => Ok(Settled::Stale),
            Err(crate::Error::Misuse(Fault::UnknownDeliveryTag(_))) => Err(Error::NotSettleable),
            Err(error) => Err(self.explain(tag.channel, error)),
        }
    }

    /// Notes that the application has let go of a delivery, and cannot settle it any more. It stays
    /// unsettled, since requeueing would spin a message that its handler fails on. Once such ones
    /// fill the prefetch, [`take_deliveries`](Self::take_deliveries) fails once.
    pub fn abandon_delivery(&mut self, delivery: &Delivery<'_>) {
        self.consumers.on_dropped(delivery, self.client.connection(), &mut self.events);
    }

    /// Has the broker stop delivering, and succeeds once the consumer has ended. Deliveries that
    /// have arrived can still be taken and settled.
    pub fn cancel(&mut self, id: ConsumerId) -> Result<()> {
        let sent = self.consumers.cancel(id, &mut self.client, &mut self.events);
        sent.map_err(|error| self.explain(id.channel, error))?;
        match self.consumers.by_id.get(&id) {
            Some(consumer) if consumer.end.is_none() => Err(self.wait(Topic::Cancelled(id))),
            _ => Ok(()),
        }
    }

    /// Why the consumer has ended, if it has. It may still have deliveries to give.
    pub fn consumer_end(&self, id: ConsumerId) -> Option<&ConsumerEnd> {
        self.consumers.by_id.get(&id)?.end.as_ref()
    }

    /// Why the consumer, or a binding of its queue, waits to be restored, if one does.
    pub fn why_consumer_waits(&self, id: ConsumerId) -> Option<&crate::Error> {
        let consumer = self.consumers.by_id.get(&id).filter(|it| it.end.is_none())?;
        self.client.why_consumer_waits(id.channel, consumer.present_tag())
    }

    /// Replaces the arguments with which the consumer is restored after a lost connection.
    pub fn set_recovery_arguments(
        &mut self,
        id: ConsumerId,
        table: crate::Table<'_>,
    ) -> Result<()> {
        let consumer = self.consumers.by_id.get(&id).ok_or(Fault::UnknownConsumer)?;
        let (tag, kept) = (consumer.present_tag().clone(), table.clone().into_owned());
        self.command(id.channel, |client| client.set_recovery_arguments(id.channel, &tag, table))?;
        if let Some(tuning) = self.consumers.by_id.get_mut(&id).and_then(|it| it.tuning.as_mut()) {
            tuning.restored_arguments = kept;
        }
        Ok(())
    }

    /// Cancels the consumer, requeues the deliveries that were not taken, and forgets it. `unread`
    /// is how many the caller has left of its last batch, for the notice of what is lost.
    pub fn release_consumer(&mut self, id: ConsumerId, unread: usize) {
        self.consumers.release(id, unread, &mut self.client, &mut self.events);
    }
}
