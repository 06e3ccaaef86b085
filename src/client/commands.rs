//! What a client can ask for.

use super::Client;
use super::fingerprint::{Fingerprint, Fingerprinter};
use super::inbound::Sending;
use super::pipeline::MARKER;
use crate::connection::Sender;
use crate::connection::command::Relayed;
use crate::connection::ledger::Ledger;
use crate::connection::outbox::SendMode;
use crate::connection::send_queue::After;
use crate::method::*;
use crate::wire::codec::Encode;
use crate::{
    ChannelId, CloseReason, Command, Content, DeliveryTag, Error, Fault, Instant, PropertiesRef,
    PublishId, RequestId, Secret, Text, TextRef, Verdict,
};

/// How many low bits of a reopened channel's delivery tags are the server's. The high bits hold the
/// channel's generation.
pub(super) const TAG_BITS: u32 = 44;

impl Client {
    /// Opens a channel. It takes commands at once; [`ChannelOpened`](super::Event::ChannelOpened)
    /// follows.
    pub fn open_channel(&mut self) -> Result<ChannelId, Error> {
        self.check_open()?;
        self.outbox.check_reserve().map_err(Error::local)?;
        let number = self.channels.free_number(self.tuning.highest_channel());
        let channel = self.channels.open(number.map_err(Error::local)?);
        self.enter(channel, &ChannelOpen {}.into())?;
        Ok(channel)
    }

    /// Sends a method that has a reply: a declare, bind, purge, delete, qos, consume, cancel, get,
    /// recover, flow, or a confirm or tx method.
    ///
    /// It goes out at once, unless the broker is known to mishandle it behind a request that is
    /// still unanswered. A channel's commands and replies keep their order. If the broker refuses
    /// a request, those behind it fail with [`Error::NotCarriedOut`].
    ///
    /// ```
    /// # use amqp_sansio::{ChannelId, Client, Error, ExchangeKind, method::*};
    /// # fn example(client: &mut Client, channel: ChannelId) -> Result<(), Error> {
    /// client.request(channel, ExchangeDeclare::new("logs", ExchangeKind::Topic))?;
    /// client.request(channel, QueueDeclare::new("errors"))?;
    /// let bound = client.request(channel, QueueBind::new("errors", "logs", "#.error"))?;
    /// // `Event::Reply { request, .. }` with `request == bound` says that all three succeeded.
    /// # Ok(()) }
    /// ```
    pub fn request<'m>(
        &mut self,
        channel: ChannelId,
        method: impl Into<Method<'m>>,
    ) -> Result<RequestId, Error> {
        let method = method.into();
        if !method.expects_reply() {
            return Err(Error::local(Fault::NoReply(method.kind())));
        }
        self.submit(channel, &method)
    }

    /// Sends a method with no regard for its reply: a no-wait request, an ack or nack with
    /// `multiple`, or anything that [`request`](Self::request) takes.
    ///
    /// If the server refuses a no-wait request, it closes the channel. A `multiple` covers only
    /// the deliveries that have arrived, even if a lower tag is still on its way.
    pub fn send<'m>(
        &mut self,
        channel: ChannelId,
        method: impl Into<Method<'m>>,
    ) -> Result<(), Error> {
        let method = method.into();
        match Verdict::from_method(&method) {
            Some((verdict, tag, true)) if self.send_across_gap(channel, verdict, tag)? => Ok(()),
            Some((Verdict::Ack, delivery_tag, multiple)) => {
                self.send_ack(channel, BasicAck { delivery_tag, multiple })
            }
            Some((verdict, tag, multiple)) => self.send_refusal(channel, verdict, tag, multiple),
            None => self.submit(channel, &method).map(drop),
        }
    }

    /// Publishes a message: all of it, or on an error nothing. In confirm mode it gives the id that
    /// a later [`Confirmed`](super::Event::Confirmed) covers.
    ///
    /// ```
    /// # use amqp_sansio::{ChannelId, Client, Content, Error, Properties, method::*};
    /// # fn example(client: &mut Client, channel: ChannelId) -> Result<(), Error> {
    /// client.publish(channel, &BasicPublish::new("", "jobs"), "a bare body")?;
    ///
    /// let properties = Properties::new().persistent();
    /// let to = BasicPublish::new("logs", "db.error").mandatory(true);
    /// client.publish(channel, &to, Content::new("disk full").properties(&properties))?;
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn publish<'c>(
        &mut self,
        channel: ChannelId,
        method: &BasicPublish<'_>,
        content: impl Into<Content<'c>>,
    ) -> Result<Option<PublishId>, Error> {
        self.publish_in(SendMode::WHOLE, channel, method, &content.into())
    }

    /// Like [`publish`](Self::publish), with a body of `body_size` bytes that follows through
    /// [`send_body`](Self::send_body).
    pub fn begin_publish<'p>(
        &mut self,
        channel: ChannelId,
        method: &BasicPublish<'_>,
        properties: impl Into<PropertiesRef<'p>>,
        body_size: u64,
    ) -> Result<Option<PublishId>, Error> {
        let head = Content::default().properties(properties.into());
        self.publish_in(SendMode::streamed(body_size), channel, method, &head)
    }

    #[inline(always)]
    pub(super) fn publish_in(
        &mut self,
        mode: SendMode,
        channel: ChannelId,
        method: &BasicPublish<'_>,
        content: &Content<'_>,
    ) -> Result<Option<PublishId>, Error> {
        let Sender { channel, outbox, limits } =
            self.message_sender(channel, MethodKind::BasicPublish)?;
        if channel.paused && !mode.is_relayed {
            return Err(Error::local(Fault::Paused));
        }
        let measured = channel.send_queue.measure_message(outbox, method, content, mode)?;
        let number = channel.ledger.publish(limits).map_err(Error::local)?;
        if method.mandatory || method.immediate {
            let (own, exchange, key) = (&mut channel.own, &method.exchange, &method.routing_key);
            match number {
                Some(number) if mode.streamed > 0 => {
                    let so_far = Fingerprinter::new(exchange, key, content.as_properties());
                    own.sending = Some(Sending { number, so_far, is_returned: false }.into());
                }
                Some(number) => own.returns.expect(number, Fingerprint::of(exchange, key, content)),
                None => own.returns.strays_possible = true,
            }
        }
        channel.send_queue.send_message(outbox, measured, method, content);
        Ok(number.map(|number| PublishId { channel: channel.id, number }))
    }

    /// Tells the server that a delivery is dealt with.
    ///
    /// Acks that are still in the output are folded into one where that covers nothing unsettled.
    /// A tag that is settled already, or whose channel has closed, is refused and nothing is sent.
    #[inline]
    pub fn ack(&mut self, tag: DeliveryTag) -> Result<(), Error> {
        self.send_ack(tag.channel, BasicAck { delivery_tag: tag.number, multiple: false })
    }

    /// Gives a delivery back to its queue, with [`Verdict::REQUEUE`], to be delivered again.
    pub fn requeue(&mut self, tag: DeliveryTag) -> Result<(), Error> {
        self.settle(tag, Verdict::REQUEUE)
    }

    /// Refuses a delivery for good with [`Verdict::REJECT`]. The server dead-letters or drops it.
    pub fn reject(&mut self, tag: DeliveryTag) -> Result<(), Error> {
        self.settle(tag, Verdict::REJECT)
    }

    /// Acks, nacks or rejects a delivery.
    #[inline]
    pub fn settle(&mut self, tag: DeliveryTag, verdict: Verdict) -> Result<(), Error> {
        match verdict {
            Verdict::Ack => self.ack(tag),
            _ => self.send_refusal(tag.channel, verdict, tag.number, false),
        }
    }

    /// Whether the delivery awaits an ack, a nack or a reject.
    pub fn is_unsettled(&self, tag: DeliveryTag) -> bool {
        self.locate(tag).is_some_and(|(ledger, number)| ledger.unsettled.contains(number))
    }

    /// The ledger of a delivery's channel, and its number on the wire.
    pub(super) fn locate(&self, tag: DeliveryTag) -> Option<(&Ledger, u64)> {
        let channel = self.channels.get(tag.channel).ok()?;
        Some((&channel.ledger, tag_on_wire(tag.number, channel.own.tag_base).ok()?))
    }

    /// Replaces the token that the connection logged in with. A refusal closes the connection.
    pub fn update_secret<'s>(
        &mut self,
        secret: impl Into<Secret<'s>>,
        reason: impl Into<Text<'s>>,
    ) -> Result<RequestId, Error> {
        let update = ConnectionUpdateSecret { new_secret: secret.into(), reason: reason.into() };
        self.request(ChannelId::CONNECTION, update)
    }

    /// Why the server has stopped reading, while it has.
    #[inline]
    pub fn blocked(&self) -> Option<TextRef<'_>> {
        self.role.blocked.as_ref().map(Text::view)
    }

    /// Passes on what a proxy's server role received, closes included.
    ///
    /// Publishes and deliveries keep their numbers only while every one is passed on, so after an
    /// error on an open channel the proxy must close it.
    ///
    /// A message that has been read cannot wait, so it is taken beyond `max_output`, up to a reserve
    /// of 4 MiB. Stop reading the other side while [`buffered`](Self::buffered) is high.
    pub fn relay(
        &mut self,
        channel: ChannelId,
        command: &Command<'_>,
        now: Instant,
    ) -> Result<(), Error> {
        match command.relayed() {
            Relayed::Method(method) => match CloseReason::from_method(Side::Client, method) {
                Some(reason) => self.relay_close(channel, reason, method.kind(), now),
                None => self.send(channel, method.clone()),
            },
            Relayed::Message(Method::BasicPublish(method), content, mode) => {
                self.publish_in(mode, channel, &method, &content).map(drop)
            }
            Relayed::Message(other, ..) => Err(Error::local(Fault::UnexpectedMethod(other.kind()))),
            Relayed::Body(piece) => self.send_piece(channel, piece, true).map(drop),
        }
    }

    pub(super) fn enter(
        &mut self,
        channel: ChannelId,
        method: &Method<'_>,
    ) -> Result<RequestId, Error> {
        let brand = self.role.brand;
        let Sender { channel, outbox, limits } = self.sender(channel)?;
        let size = outbox.measure_method(method)?;
        let plan = channel.own.pipeline.plan(method, &channel.ledger.requests, brand);
        let request = channel.ledger.request(channel.id, method, limits).map_err(Error::local)?;
        if request.expects_reply {
            channel.own.pipeline.on_sent(request.kind, &plan, &channel.ledger.requests);
        }
        channel.own.recovering += usize::from(request.kind == MethodKind::BasicRecover);
        if plan.is_marked {
            let size = MARKER.measure().unwrap_or_default();
            channel.send_queue.send(outbox, plan.after, &MARKER.into(), size);
        }
        channel.send_queue.send(outbox, plan.after, method, size);
        // RabbitMQ closes the connection over any command that comes while it commits.
        if request.kind == MethodKind::TxCommit {
            channel.send_queue.hold_until(outbox, After(channel.ledger.requests.end()));
        }
        Ok(request)
    }

    #[inline]
    fn send_ack(&mut self, channel: ChannelId, mut ack: BasicAck) -> Result<(), Error> {
        let Sender { channel, outbox, .. } = self.sender(channel)?;
        outbox.check_reserve().map_err(Error::local)?;
        ack.delivery_tag = tag_on_wire(ack.delivery_tag, channel.own.tag_base)?;
        let ledger = &mut channel.ledger;
        let Some(tag) =
            ledger.settle_known(ack.delivery_tag, ack.multiple).map_err(Error::local)?
        else {
            return Ok(());
        };
        ack.delivery_tag = tag;
        channel.send_queue.send_ack(outbox, ack, ledger.fold_limit());
        Ok(())
    }

    /// Sends a `multiple` settlement as single ones if it reaches across a gap in the tags, and
    /// tells whether it did.
    fn send_across_gap(
        &mut self,
        channel: ChannelId,
        verdict: Verdict,
        tag: u64,
    ) -> Result<bool, Error> {
        let Sender { channel, outbox, .. } = self.sender(channel)?;
        let size = outbox.measure_method(&verdict.to_method(tag, false))?;
        let tag = tag_on_wire(tag, channel.own.tag_base)?;
        let Some(runs) = channel.ledger.settle_across_gap(tag) else { return Ok(false) };
        for tag in runs.into_iter().flatten() {
            channel.send_queue.send(outbox, After::NOTHING, &verdict.to_method(tag, false), size);
        }
        Ok(true)
    }

    fn send_refusal(
        &mut self,
        channel: ChannelId,
        verdict: Verdict,
        tag: u64,
        multiple: bool,
    ) -> Result<(), Error> {
        let Sender { channel, outbox, .. } = self.sender(channel)?;
        let tag = tag_on_wire(tag, channel.own.tag_base)?;
        let size = outbox.measure_method(&verdict.to_method(tag, multiple))?;
        if let Some(tag) = channel.ledger.settle_known(tag, multiple).map_err(Error::local)? {
            channel.send_queue.send(
                outbox,
                After::NOTHING,
                &verdict.to_method(tag, multiple),
                size,
            );
        }
        Ok(())
    }
}

/// The server's number for one of the application's tags. A tag of another generation is refused.
#[inline]
fn tag_on_wire(tag: u64, base: u64) -> Result<u64, Error> {
    match tag.wrapping_sub(base) {
        _ if base == 0 || tag == 0 => Ok(tag),
        on_wire if on_wire >> TAG_BITS == 0 => Ok(on_wire),
        _ => Err(Error::local(Fault::StaleDelivery)),
    }
}
