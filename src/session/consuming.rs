//! Starting consumers, taking their deliveries, and settling those.

use alloc::collections::VecDeque;

use super::inbox::Inbox;
use super::{ConsumerEnd, ConsumerId, Error, Notice, Result, Session, Topic};
use crate::client::Delivery;
use crate::method::{BasicConsume, BasicQos};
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
    /// Starts a consumer. Unless it is no-ack or the channel has a prefetch, it gets the session's.
    /// Give it to [`release_consumer`](Self::release_consumer) when it is no longer read.
    pub fn consume<'m>(
        &mut self,
        id: ChannelId,
        queue: impl Into<BasicConsume<'m>>,
    ) -> Result<ConsumerId> {
        let mut consume = queue.into();
        self.channel(id)?;
        let settings = self.channel_settings(id);
        let prefetch = match settings.prefetch.or(settings.global_prefetch) {
            _ if consume.no_ack => 0,
            Some(prefetch) => prefetch,
            None if self.config.prefetch == 0 => 0,
            None => {
                let qos = BasicQos::new(self.config.prefetch);
                self.command(id, |client| client.request(id, qos))?;
                self.config.prefetch
            }
        };
        if consume.consumer_tag.is_empty() {
            consume.consumer_tag = self.consumers.new_tag(id);
        }
        let tag = consume.consumer_tag.clone().into_owned();
        let request = self.command(id, |client| match consume.no_wait {
            true => client.send(id, consume).map(|()| None),
            false => client.request(id, consume).map(Some),
        })?;
        Ok(self.consumers.add(id, tag, Inbox::new(prefetch), request))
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
            None => Err(self.wait(Topic::Delivery(id))),
            Some(_) if core::mem::replace(&mut consumer.is_end_reported, true) => Ok(()),
            Some(ConsumerEnd::Cancelled) => Ok(()),
            Some(ConsumerEnd::CancelledByBroker) => Err(Error::ConsumerCancelled),
            Some(ConsumerEnd::Closed(reason)) => Error::unless_own_close(Some(reason)),
        }
    }

    /// Acks, nacks or rejects a delivery. It is never pending.
    #[inline]
    pub fn settle(&mut self, tag: DeliveryTag, verdict: Verdict) -> Result<Settled> {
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

    /// Replaces the arguments with which the consumer is restored after a lost connection.
    pub fn set_recovery_arguments(
        &mut self,
        id: ConsumerId,
        table: crate::Table<'_>,
    ) -> Result<()> {
        let tag = self.consumers.by_id.get(&id).ok_or(Fault::UnknownConsumer)?.tag.clone();
        self.command(id.channel, |client| client.set_recovery_arguments(id.channel, &tag, table))
    }

    /// Cancels the consumer, requeues the deliveries that were not taken, and forgets it. `unread`
    /// is how many the caller has left of its last batch, for the notice of what is lost.
    pub fn release_consumer(&mut self, id: ConsumerId, unread: usize) {
        self.consumers.release(id, unread, &mut self.client, &mut self.events);
    }
}
