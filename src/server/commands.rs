//! What a server can say on an open connection.

use core::fmt::Display;

use super::{Publish, Server, ServerRole};
use crate::connection::Sender;
use crate::connection::command::Relayed;
use crate::connection::ledger::{self, Entry};
use crate::connection::outbox::SendMode;
use crate::connection::requests::{Details, Pending};
use crate::connection::send_queue::After;
use crate::method::*;
use crate::wire::codec::Encode;
use crate::{
    ChannelId, CloseReason, Command, Content, DeliveryTag, Error, Fault, Instant, PropertiesRef,
    PublishId, ReplyCode, RequestId, Text,
};

impl Server {
    /// Answers a request with its plain reply: the queue's name or the consumer's tag repeated,
    /// counts of zero, and `basic.get-empty` to a get.
    ///
    /// A queue that the client left unnamed gets a name that is unique on this connection only. A
    /// server that keeps queues chooses its own, and answers with [`reply`](Self::reply).
    pub fn accept(&mut self, request: RequestId) -> Result<(), Error> {
        if is_close(request) {
            return self.answer_deferred(request.channel);
        }
        let Some(pending) = self.in_turn(request)? else { return Ok(()) };
        let RequestId { channel, serial, kind, .. } = request;
        let reply = match &pending.details {
            Details::Declare { queue } if queue.is_empty() => {
                QueueDeclareOk::new(alloc::format!("amq.gen-{channel:?}-{serial}")).into()
            }
            Details::Declare { queue } => QueueDeclareOk::new(queue.clone()).into(),
            Details::Consume { tag, .. } => BasicConsumeOk { consumer_tag: tag.clone() }.into(),
            Details::Cancel { tag, .. } => BasicCancelOk { consumer_tag: tag.clone() }.into(),
            Details::Flow { active } => ChannelFlowOk { active: *active }.into(),
            Details::Get { .. } | Details::Other => {
                kind.replies().last().ok_or_else(|| Error::local(Fault::NoReply(kind)))?.blank()
            }
        };
        self.send(request.channel, reply)
    }

    /// Answers a request with `reply`, which must be a method that answers it.
    ///
    /// Replies have no ids on the wire, so one that would overtake an earlier request's is refused
    /// with [`Fault::OutOfTurn`].
    pub fn reply<'m>(
        &mut self,
        request: RequestId,
        reply: impl Into<Method<'m>>,
    ) -> Result<(), Error> {
        let reply = reply.into();
        if !request.kind.replies().contains(&reply.kind()) {
            return Err(Error::local(Fault::UnexpectedMethod(reply.kind())));
        }
        if is_close(request) || self.in_turn(request)?.is_some() {
            self.send(request.channel, reply)?;
        }
        Ok(())
    }

    /// Answers a get with a message. The core fills in the delivery tag.
    pub fn reply_with_message<'c>(
        &mut self,
        request: RequestId,
        method: BasicGetOk<'_>,
        content: impl Into<Content<'c>>,
    ) -> Result<DeliveryTag, Error> {
        self.answer_get(request, method, &content.into(), SendMode::WHOLE)
    }

    /// Like [`reply_with_message`](Self::reply_with_message), with a body of `body_size` bytes that
    /// follows through [`send_body`](Self::send_body).
    pub fn begin_reply<'p>(
        &mut self,
        request: RequestId,
        method: BasicGetOk<'_>,
        properties: impl Into<PropertiesRef<'p>>,
        body_size: u64,
    ) -> Result<DeliveryTag, Error> {
        let head = Content::default().properties(properties.into());
        self.answer_get(request, method, &head, SendMode::streamed(body_size))
    }

    fn answer_get(
        &mut self,
        request: RequestId,
        method: BasicGetOk<'_>,
        content: &Content<'_>,
        mode: SendMode,
    ) -> Result<DeliveryTag, Error> {
        self.in_turn(request)?.ok_or_else(|| Error::local(Fault::NoReply(request.kind)))?;
        let sender = self.sender(request.channel)?;
        let number = sender.channel.ledger.last_delivery.saturating_add(1);
        send_fetched(sender, &method.delivery_tag(number), content, mode)?;
        Ok(DeliveryTag { channel: request.channel, number })
    }

    /// Refuses a request by closing its channel, or the connection if the code is a hard one. The
    /// text goes after the code's name, as in `NOT_FOUND - no queue 'q'`.
    pub fn refuse(
        &mut self,
        request: RequestId,
        code: ReplyCode,
        text: impl Display,
        now: Instant,
    ) -> Result<(), Error> {
        self.refuse_method(request.channel, request.kind, code, text, now)
    }

    /// Like [`refuse`](Self::refuse), for a method that is no request, such as a publish to an
    /// exchange that does not exist.
    pub fn refuse_method(
        &mut self,
        channel: ChannelId,
        method: MethodKind,
        code: ReplyCode,
        text: impl Display,
        now: Instant,
    ) -> Result<(), Error> {
        let reason = CloseReason::refusal(Side::Server, code, &text, method.id());
        if !code.is_hard() && channel != ChannelId::CONNECTION {
            return self.close_channel_for(channel, reason);
        }
        if method != MethodKind::ConnectionClose {
            self.check_open()?;
        }
        self.close_for(reason, now);
        Ok(())
    }

    /// Delivers a message to a consumer whose request has been accepted. The core fills in the
    /// delivery tag, and knows whether the consumer acks.
    #[inline(always)]
    pub fn deliver<'c>(
        &mut self,
        channel: ChannelId,
        method: BasicDeliver<'_>,
        content: impl Into<Content<'c>>,
    ) -> Result<DeliveryTag, Error> {
        self.deliver_in(SendMode::WHOLE, channel, method, content)
    }

    /// Like [`deliver`](Self::deliver), with a body of `body_size` bytes that follows through
    /// [`send_body`](Self::send_body).
    pub fn begin_delivery<'p>(
        &mut self,
        channel: ChannelId,
        method: BasicDeliver<'_>,
        properties: impl Into<PropertiesRef<'p>>,
        body_size: u64,
    ) -> Result<DeliveryTag, Error> {
        let head = Content::default().properties(properties.into());
        self.deliver_in(SendMode::streamed(body_size), channel, method, head)
    }

    #[inline(always)]
    fn deliver_in<'c>(
        &mut self,
        mode: SendMode,
        channel: ChannelId,
        mut method: BasicDeliver<'_>,
        content: impl Into<Content<'c>>,
    ) -> Result<DeliveryTag, Error> {
        let sender = self.sender(channel)?;
        let ledger = &mut sender.channel.ledger;
        let Some(needs_ack) = ledger.consumers.active(&method.consumer_tag) else {
            return Err(Error::local(Fault::UnknownConsumer));
        };
        if ledger.is_recovering() {
            return Err(Error::local(Fault::OutOfTurn));
        }
        if sender.channel.paused {
            return Err(Error::local(Fault::Paused));
        }
        let number = ledger.last_delivery.saturating_add(1);
        method.delivery_tag = number;
        send_delivery(sender, &method, needs_ack, &content.into(), mode)?;
        Ok(DeliveryTag { channel, number })
    }

    /// Gives a mandatory message back with 312 `NO_ROUTE`.
    ///
    /// A return that the client would tie to no publish is refused: one after the publish's confirm
    /// with [`Fault::UnknownPublish`], and one before the answer to `confirm.select` with
    /// [`Fault::OutOfTurn`]. So is the head of a streamed publish, which has no body to give back:
    /// use [`begin_return`](Self::begin_return).
    pub fn return_message(&mut self, publish: &Publish<'_>) -> Result<(), Error> {
        let ledger = &self.sender(publish.channel)?.channel.ledger;
        match publish.id {
            _ if publish.is_head => Err(Error::local(Fault::WholeBodiesOnly)),
            Some(id) if !ledger.unconfirmed.contains(id.number) => {
                Err(Error::local(Fault::UnknownPublish(id.number)))
            }
            Some(_) if ledger.is_selecting() => Err(Error::local(Fault::OutOfTurn)),
            _ => {
                let method = BasicReturn::no_route(publish.exchange(), publish.routing_key());
                self.send_return(publish.channel, &method, publish)
            }
        }
    }

    /// Sends any `basic.return`, at a moment that is the caller's to choose.
    pub fn send_return<'c>(
        &mut self,
        channel: ChannelId,
        method: &BasicReturn<'_>,
        content: impl Into<Content<'c>>,
    ) -> Result<(), Error> {
        self.return_in(SendMode::WHOLE, channel, method, &content.into())
    }

    /// Like [`send_return`](Self::send_return), with a body of `body_size` bytes that follows
    /// through [`send_body`](Self::send_body).
    pub fn begin_return<'p>(
        &mut self,
        channel: ChannelId,
        method: &BasicReturn<'_>,
        properties: impl Into<PropertiesRef<'p>>,
        body_size: u64,
    ) -> Result<(), Error> {
        let head = Content::default().properties(properties.into());
        self.return_in(SendMode::streamed(body_size), channel, method, &head)
    }

    fn return_in(
        &mut self,
        mode: SendMode,
        channel: ChannelId,
        method: &BasicReturn<'_>,
        content: &Content<'_>,
    ) -> Result<(), Error> {
        let sender = self.message_sender(channel, MethodKind::BasicReturn)?;
        send_message(sender, method, content, mode, |_| Ok(()))
    }

    /// Tells the client that the server has taken charge of a publish. Publishes may be confirmed
    /// in any order; confirms that are still in the output are folded into one.
    #[inline]
    pub fn confirm(&mut self, publish: PublishId) -> Result<(), Error> {
        self.send_confirm(
            publish.channel,
            BasicAck { delivery_tag: publish.number, multiple: false },
        )
    }

    /// Tells the client that the server could not take a publish.
    pub fn nack(&mut self, publish: PublishId) -> Result<(), Error> {
        self.send(publish.channel, BasicNack::default().delivery_tag(publish.number))
    }

    /// Ends a consumer, and tells the client if it announced `consumer_cancel_notify`.
    pub fn cancel<'t>(
        &mut self,
        channel: ChannelId,
        consumer_tag: impl Into<Text<'t>>,
    ) -> Result<(), Error> {
        self.send(channel, BasicCancel::new(consumer_tag))
    }

    /// Tells the client, if it announced `connection.blocked`, that the server has stopped reading.
    /// The stopping is the caller's to do; see [`pause_input`](Self::pause_input).
    pub fn block<'t>(&mut self, reason: impl Into<Text<'t>>) -> Result<(), Error> {
        self.send(ChannelId::CONNECTION, ConnectionBlocked { reason: reason.into() })
    }

    /// Tells the client, if it announced `connection.blocked`, that the server reads again.
    pub fn unblock(&mut self) -> Result<(), Error> {
        self.send(ChannelId::CONNECTION, ConnectionUnblocked {})
    }

    /// Sends a method that has no content: a `channel.flow`, a confirm with `multiple`, or the reply
    /// to the channel's oldest unanswered request. A `basic.cancel` always goes as no-wait.
    pub fn send<'m>(
        &mut self,
        channel: ChannelId,
        method: impl Into<Method<'m>>,
    ) -> Result<(), Error> {
        let mut method = method.into();
        let kind = method.kind();
        if kind.is_connection_class() != (channel == ChannelId::CONNECTION) || kind.has_content() {
            return Err(Error::local(Fault::UnexpectedMethod(kind)));
        }
        let is_wanted = match method {
            Method::BasicAck(ack) => return self.send_confirm(channel, ack),
            Method::ChannelCloseOk(_) | Method::ConnectionCloseOk(_) => {
                return self.answer_deferred(channel);
            }
            Method::BasicCancel(_) => self.peer_supports("consumer_cancel_notify"),
            Method::ConnectionBlocked(_) | Method::ConnectionUnblocked(_) => {
                self.peer_supports("connection.blocked")
            }
            _ => true,
        };
        let Sender { channel, outbox, .. } = self.sender(channel)?;
        let size = outbox.measure_method(&method)?;
        let ledger = &mut channel.ledger;
        match &mut method {
            Method::ConnectionBlocked(_) | Method::ConnectionUnblocked(_) => {}
            Method::ChannelFlow(_) => channel.own.flows += 1,
            Method::BasicNack(nack) => {
                if nack.multiple && nack.delivery_tag == 0 {
                    let Some(last) = ledger.unconfirmed.last() else { return Ok(()) };
                    nack.delivery_tag = last;
                }
                take_confirmed(ledger, nack.delivery_tag, nack.multiple)?
            }
            Method::BasicCancel(cancel) => {
                ledger
                    .consumers
                    .active(&cancel.consumer_tag)
                    .ok_or_else(|| Error::local(Fault::UnknownConsumer))?;
                ledger.revoke_consumer(&cancel.consumer_tag);
                // Clients do not expect to answer it.
                cancel.no_wait = true;
            }
            Method::BasicConsumeOk(ok)
                if ledger.awaiting(kind).is_ok_and(|pending| names_another(pending, ok)) =>
            {
                return Err(Error::local(Fault::UnknownConsumer));
            }
            reply => {
                ledger.reply(reply).map_err(Error::local)?;
                if let Method::ChannelFlowOk(ok) = reply {
                    channel.paused = !ok.active;
                }
            }
        }
        if is_wanted {
            channel.send_queue.send(outbox, After::NOTHING, &method, size);
        }
        Ok(())
    }

    /// Passes on what a proxy's client role received, closes included. Deliveries keep their tags.
    ///
    /// A message that has been read cannot wait, so it is taken beyond `max_output`, up to a reserve
    /// of 4 MiB. Stop reading the other side while [`buffered`](Self::buffered) is high.
    pub fn relay(
        &mut self,
        channel: ChannelId,
        command: &Command<'_>,
        now: Instant,
    ) -> Result<(), Error> {
        let (method, content, mode) = match command.relayed() {
            Relayed::Message(method, content, mode) => (method, content, mode),
            Relayed::Body(piece) => return self.send_piece(channel, piece, true).map(drop),
            Relayed::Method(method) => {
                return match CloseReason::from_method(Side::Server, method) {
                    Some(reason) => self.relay_close(channel, reason, method.kind(), now),
                    None => match self.send(channel, method.clone()) {
                        // The client's own no-wait cancel has crossed the broker's.
                        Err(Error::Misuse(Fault::UnknownConsumer)) => Ok(()),
                        sent => sent,
                    },
                };
            }
        };
        match method {
            Method::BasicDeliver(method) => {
                let sender = self.message_sender(channel, MethodKind::BasicDeliver)?;
                let ledger = &mut sender.channel.ledger;
                let needs_ack =
                    !ledger.is_recovering() && ledger.consumers.needs_ack(&method.consumer_tag);
                send_delivery(sender, &method, needs_ack, &content, mode)
            }
            Method::BasicGetOk(method) => {
                send_fetched(self.sender(channel)?, &method, &content, mode)
            }
            Method::BasicReturn(method) => self.return_in(mode, channel, &method, &content),
            other => Err(Error::local(Fault::UnexpectedMethod(other.kind()))),
        }
    }

    /// The request if it is the next to be answered, or `None` if it wants no answer.
    fn in_turn(&mut self, request: RequestId) -> Result<Option<&Pending>, Error> {
        let oldest = self.sender(request.channel)?.channel.ledger.requests.front();
        match oldest {
            _ if !request.expects_reply => Ok(None),
            Some(pending) if pending.id == request => Ok(oldest),
            Some(pending) if request.serial.wrapping_sub(pending.id.serial).cast_signed() > 0 => {
                Err(Error::local(Fault::OutOfTurn))
            }
            _ => Err(Error::local(Fault::NothingToAnswer)),
        }
    }

    #[inline]
    fn send_confirm(&mut self, channel: ChannelId, mut ack: BasicAck) -> Result<(), Error> {
        let Sender { channel, outbox, .. } = self.sender(channel)?;
        outbox.check_reserve().map_err(Error::local)?;
        if ack.multiple && ack.delivery_tag == 0 {
            // "All" would also cover publishes that are still on their way here.
            let Some(last) = channel.ledger.unconfirmed.last() else { return Ok(()) };
            ack.delivery_tag = last;
        }
        take_confirmed(&mut channel.ledger, ack.delivery_tag, ack.multiple)?;
        channel.send_queue.send_ack(
            outbox,
            ack,
            channel.ledger.unconfirmed.first().unwrap_or(u64::MAX),
        );
        Ok(())
    }
}

/// Whether a consume-ok names another consumer than its request did.
fn names_another(request: &Pending, ok: &BasicConsumeOk<'_>) -> bool {
    matches!(&request.details, Details::Consume { tag, .. } if *tag != ok.consumer_tag)
}

fn is_close(request: RequestId) -> bool {
    matches!(request.kind, MethodKind::ChannelClose | MethodKind::ConnectionClose)
}

#[inline]
fn take_confirmed(ledger: &mut ledger::Ledger, tag: u64, multiple: bool) -> Result<(), Error> {
    let known = ledger::take(&mut ledger.unconfirmed, tag, multiple, drop);
    if known { Ok(()) } else { Err(Error::local(ledger.not_outstanding(Entry::Publish(tag)))) }
}

#[inline(always)]
fn send_delivery(
    sender: Sender<'_, ServerRole>,
    method: &BasicDeliver<'_>,
    needs_ack: bool,
    content: &Content<'_>,
    mode: SendMode,
) -> Result<(), Error> {
    let limits = sender.limits;
    send_message(sender, method, content, mode, |ledger| {
        ledger.deliver(method.delivery_tag, needs_ack, limits)
    })
}

fn send_fetched(
    sender: Sender<'_, ServerRole>,
    method: &BasicGetOk<'_>,
    content: &Content<'_>,
    mode: SendMode,
) -> Result<(), Error> {
    let limits = sender.limits;
    send_message(sender, method, content, mode, |ledger| {
        ledger.fetch(method.delivery_tag, limits).map(drop)
    })
}

#[inline(always)]
fn send_message(
    Sender { channel, outbox, .. }: Sender<'_, ServerRole>,
    method: &impl Encode,
    content: &Content<'_>,
    mode: SendMode,
    enter: impl FnOnce(&mut ledger::Ledger) -> Result<(), Fault>,
) -> Result<(), Error> {
    let measured = channel.send_queue.measure_message(outbox, method, content, mode)?;
    enter(&mut channel.ledger).map_err(Error::local)?;
    channel.send_queue.send_message(outbox, measured, method, content);
    Ok(())
}
