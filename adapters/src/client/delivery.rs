use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use amqp_sansio::method::BasicDeliver;
use amqp_sansio::{ChannelId, Content, DeliveryTag, Message, TextRef, Verdict, client};

use super::Channel;
use crate::{Error, Result, Settled};

impl Channel {
    /// Acks a delivery by its tag, as [`Delivery::ack`] does.
    #[inline]
    pub fn ack(&self, tag: DeliveryTag) -> Result<Settled> {
        self.settle(tag, Verdict::Ack)
    }

    /// Settles a delivery of this channel by its tag, as [`Delivery::settle`] does.
    #[inline]
    pub fn settle(&self, tag: DeliveryTag, verdict: Verdict) -> Result<Settled> {
        if tag.channel != self.id() {
            return Err(Error::NotSettleable);
        }
        self.shared().acknowledge(|machine| Ok(machine.session.settle(tag, verdict)?))
    }
}

/// A message from a queue. It has all the methods of a [`Message`], and can be settled from any
/// task or thread.
///
/// Settling never waits. It fails, and sends nothing, if the delivery is settled already or its
/// channel has closed; the broker then delivers it again. For a no-ack consumer an ack does
/// nothing, and any other verdict fails, since the broker has forgotten the message.
///
/// A delivery that is dropped stays unsettled until its channel closes, and so takes up one place of
/// the consumer's prefetch. When such ones fill it, the consumer fails with
/// [`Error::DroppedUnsettled`].
///
/// Given as the content of a publish, it leaves out what the broker added or would act on again, such
/// as `user_id`, `expiration` and `CC`. `&*delivery` is an exact copy.
pub struct Delivery {
    inner: client::Delivery<'static>,
    /// Meaningful only if it `is_fetched`. An `Option` would make every delivery a word longer.
    remaining: u32,
    is_fetched: bool,
    settler: Settler,
    /// This copy has settled it, or has given out the tag with which that can be done.
    is_seen_to: AtomicBool,
    is_cloned: AtomicBool,
}

impl Clone for Delivery {
    fn clone(&self) -> Self {
        if let Settler::Channel(channel) = &self.settler {
            self.is_cloned.store(true, Relaxed);
            channel
                .shared()
                .with(|machine| machine.copies.entry(self.inner.tag).or_default().0 += 1);
        }
        let mut copy = Self::with(self.inner.clone(), self.remaining(), self.settler.clone());
        copy.is_cloned = true.into();
        copy
    }
}

impl Drop for Delivery {
    #[inline]
    fn drop(&mut self) {
        if !*self.is_seen_to.get_mut() || *self.is_cloned.get_mut() {
            self.let_go();
        }
    }
}

#[derive(Clone)]
enum Settler {
    None,
    Channel(Channel),
    Probe(SettlementProbe),
}

/// Shows how a [`Delivery::fake`] was settled.
#[derive(Clone, Debug, Default)]
pub struct SettlementProbe(Arc<OnceLock<Verdict>>);

impl SettlementProbe {
    /// `None` while the delivery is unsettled.
    pub fn verdict(&self) -> Option<Verdict> {
        self.0.get().copied()
    }
}

impl Delivery {
    #[inline]
    pub(super) fn new(
        inner: client::Delivery<'static>,
        remaining: Option<u32>,
        settler: Option<&Channel>,
    ) -> Self {
        let settler = settler.cloned().map_or(Settler::None, Settler::Channel);
        Self::with(inner, remaining, settler)
    }

    #[inline]
    fn with(inner: client::Delivery<'static>, remaining: Option<u32>, settler: Settler) -> Self {
        let is_seen_to = matches!(settler, Settler::None).into();
        let (is_fetched, remaining) = (remaining.is_some(), remaining.unwrap_or(0));
        Self { inner, remaining, is_fetched, settler, is_seen_to, is_cloned: false.into() }
    }

    /// Tells the session if this was the last way to settle it.
    fn let_go(&mut self) {
        let mut is_seen_to = std::mem::replace(self.is_seen_to.get_mut(), true);
        let is_cloned = std::mem::take(self.is_cloned.get_mut());
        let Settler::Channel(channel) = &self.settler else { return };
        if is_seen_to && !is_cloned {
            return;
        }
        channel.shared().with(|machine| {
            if let Some((others @ 1.., was_seen_to)) = machine.copies.get_mut(&self.inner.tag) {
                *others -= 1;
                *was_seen_to |= is_seen_to;
                return;
            }
            is_seen_to |= machine.copies.remove(&self.inner.tag).is_some_and(|(_, seen)| seen);
            if !is_seen_to {
                machine.session.abandon_delivery(&self.inner);
            }
        });
    }

    /// Makes a delivery with no broker, to test a handler.
    ///
    /// ```
    /// use amqp_sansio_adapters::method::BasicDeliver;
    /// use amqp_sansio_adapters::{Delivery, Result, Settled, Verdict};
    ///
    /// fn handle(delivery: Delivery) -> Result<Settled> {
    ///     if delivery.body().is_empty() { delivery.reject() } else { delivery.ack() }
    /// }
    ///
    /// let (delivery, probe) = Delivery::fake(BasicDeliver::default().routing_key("jobs"), "")?;
    /// handle(delivery)?;
    /// assert_eq!(probe.verdict(), Some(Verdict::Reject { requeue: false }));
    /// # Ok::<(), amqp_sansio_adapters::Error>(())
    /// ```
    pub fn fake<'c>(
        method: BasicDeliver<'_>,
        content: impl Into<Content<'c>>,
    ) -> Result<(Self, SettlementProbe)> {
        let tag = DeliveryTag { channel: ChannelId::CONNECTION, number: method.delivery_tag };
        let redelivered = method.redelivered;
        let mut inner = client::Delivery::new(tag, Message::new(method, content)?);
        inner.redelivered = redelivered;
        let probe = SettlementProbe::default();
        Ok((Self::with(inner, None, Settler::Probe(probe.clone())), probe))
    }

    /// Tells the broker that the message is dealt with.
    #[inline]
    pub fn ack(&self) -> Result<Settled> {
        self.settle(Verdict::Ack)
    }

    /// Gives the message back to its queue, to be delivered again (`basic.reject` with requeue). It
    /// counts toward a quorum queue's delivery limit, which from RabbitMQ 4.3 on a nack does not.
    pub fn requeue(&self) -> Result<Settled> {
        self.settle(Verdict::REQUEUE)
    }

    /// Refuses the message for good (`basic.reject`). The broker dead-letters or drops it.
    pub fn reject(&self) -> Result<Settled> {
        self.settle(Verdict::REJECT)
    }

    /// Sends `basic.nack` for this message alone. With `requeue` it is delivered again; without, the
    /// broker dead-letters or drops it. There is no default, since other clients disagree on one.
    ///
    /// Up to RabbitMQ 4.2, a nack with `requeue` counts toward a quorum queue's delivery limit. From
    /// 4.3 on it does not, so a message that always fails comes back for ever.
    /// [`requeue`](Self::requeue) counts on every version.
    pub fn nack(&self, requeue: bool) -> Result<Settled> {
        self.settle(Verdict::Nack { requeue })
    }

    /// Acks, nacks or rejects.
    #[inline]
    pub fn settle(&self, verdict: Verdict) -> Result<Settled> {
        match &self.settler {
            Settler::None if verdict == Verdict::Ack => Ok(Settled::Sent),
            Settler::None => Err(Error::NotSettleable),
            Settler::Channel(channel) => channel.settle(self.tag(), verdict),
            Settler::Probe(probe) => {
                probe.0.set(verdict).map(|()| Settled::Sent).map_err(|_| Error::NotSettleable)
            }
        }
    }

    /// The tag by which [`Channel::settle`] can settle it after it is dropped.
    #[inline]
    pub fn tag(&self) -> DeliveryTag {
        self.is_seen_to.store(true, Relaxed);
        self.inner.tag
    }

    /// Whether the message may have been delivered before.
    pub fn redelivered(&self) -> bool {
        self.inner.redelivered
    }

    /// The consumer that it is for. Empty if a get fetched it.
    pub fn consumer_tag(&self) -> TextRef<'_> {
        self.inner.consumer_tag()
    }

    /// If a get fetched it, how many more messages the queue had ready.
    pub fn remaining(&self) -> Option<u32> {
        self.is_fetched.then_some(self.remaining)
    }

    /// The message alone, for instance to take its body without a copy.
    pub fn into_message(mut self) -> Message<'static> {
        self.let_go();
        std::mem::take(&mut self.inner.message)
    }
}

impl Deref for Delivery {
    type Target = Message<'static>;

    #[inline]
    fn deref(&self) -> &Message<'static> {
        &self.inner.message
    }
}

impl<'a> From<&'a Delivery> for Content<'a> {
    fn from(delivery: &'a Delivery) -> Self {
        (&delivery.inner).into()
    }
}

impl std::fmt::Debug for Delivery {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.inner.fmt(f)
    }
}
