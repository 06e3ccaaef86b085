//! What a client makes of the server's methods and messages.

use alloc::borrow::Cow;
use alloc::boxed::Box;

use super::fingerprint::{Fingerprint, Fingerprinter};
use super::pipeline::Pipeline;
use super::replies;
use super::returns::Returns;
use super::{Client, ClientRole, Confirmation, Delivery, Event, Outcome, Returned};
use crate::connection::channels::Channel;
use crate::connection::ledger::Entry;
use crate::connection::message::Envelope;
use crate::connection::role::{Events, HasEvent, Role, Rules};
use crate::method::*;
use crate::wire::ProtocolHeader;
use crate::{
    ChannelId, CloseReason, DeliveryTag, Error, Fault, Instant, Limits, Message, PublishId,
    ReplyCode, RequestId,
};

/// What only a client keeps for a channel.
#[derive(Default)]
pub(crate) struct ChannelState {
    pub(super) pipeline: Pipeline,
    pub(super) returns: Returns,
    /// How many `basic.recover` requests await their reply. The server takes back whatever it
    /// delivers before that reply.
    pub(super) recovering: usize,
    /// What is added to the server's delivery tags. Zero unless the channel has been reopened.
    pub(super) tag_base: u64,
    pub(super) sending: Option<Box<Sending>>,
    /// A return whose body is arriving in pieces.
    returning: Option<Box<Fingerprinter>>,
}

/// A mandatory publish whose body is being sent in pieces.
pub(super) struct Sending {
    pub(super) number: u64,
    pub(super) so_far: Fingerprinter,
    /// The server may have returned the message without waiting for the rest of its body.
    pub(super) is_returned: bool,
}

/// A message that the ledger has taken. A `tag` is the application's, with the channel's generation.
pub(crate) enum Receipt {
    Delivery { tag: u64, redelivered: bool, needs_ack: bool },
    Fetched { tag: u64, redelivered: bool, needs_ack: bool, request: RequestId, message_count: u32 },
    Returned { code: ReplyCode, publish: Option<u64> },
}

impl Role for ClientRole {}

impl HasEvent for ClientRole {
    type Event<'a> = Event<'a>;
}

impl Rules for ClientRole {
    type ChannelState = ChannelState;
    type Receipt = Receipt;
    const SIDE: Side = Side::Client;
    const PEER: Side = Side::Server;

    fn on_protocol_header(client: &mut Client, header: ProtocolHeader) {
        client.abort(Error::WrongProtocol(header));
    }

    fn on_handshake<'a>(
        client: &mut Client,
        method: Method<'a>,
        now: Instant,
    ) -> Result<Option<Event<'a>>, Fault> {
        client.negotiate(method, now)
    }

    fn on_method<'a>(
        client: &mut Client,
        number: u16,
        method: Method<'a>,
    ) -> Result<Option<Event<'a>>, Fault> {
        let channel = client.channels.by_number(number).ok_or(Fault::ChannelNotOpen(number))?;
        let id = channel.id;
        Ok(Some(match method {
            Method::BasicAck(BasicAck { delivery_tag, multiple }) => {
                confirm(channel, delivery_tag, multiple, &Outcome::Acked, &mut client.events)?;
                return Ok(None);
            }
            Method::BasicNack(BasicNack { delivery_tag, multiple, .. }) => {
                confirm(channel, delivery_tag, multiple, &Outcome::Nacked, &mut client.events)?;
                return Ok(None);
            }
            Method::BasicCancel(BasicCancel { consumer_tag, no_wait }) => {
                channel.ledger.revoke_consumer(&consumer_tag);
                if !no_wait {
                    let ok = BasicCancelOk { consumer_tag: consumer_tag.view().into() };
                    channel.send_queue.answer(&mut client.outbox, &ok.into());
                }
                Event::Cancelled { channel: id, consumer_tag }
            }
            Method::ChannelFlow(ChannelFlow { active }) => {
                channel.paused = !active;
                channel.send_queue.answer(&mut client.outbox, &ChannelFlowOk { active }.into());
                Event::Flow { channel: id, active }
            }
            Method::ConnectionBlocked(ConnectionBlocked { reason }) => {
                client.role.blocked = Some(reason.clone().into_owned());
                Event::Blocked(reason)
            }
            Method::ConnectionUnblocked(_) => {
                client.role.blocked = None;
                Event::Unblocked
            }
            method => {
                let event = replies::on_reply(channel, method, &mut client.events)?;
                client.release(number);
                return Ok(event);
            }
        }))
    }

    #[inline(always)]
    fn on_message(
        &self,
        channel: &mut Channel<ChannelState>,
        envelope: Envelope,
        message: &Message<'_>,
        limits: &Limits,
    ) -> Result<Receipt, Fault> {
        let ledger = &mut channel.ledger;
        let is_taken_back = channel.own.recovering > 0;
        match envelope {
            Envelope::Deliver { tag, redelivered } => {
                let needs_ack = !is_taken_back && ledger.consumers.needs_ack(&message.label());
                ledger.deliver(tag, needs_ack, limits)?;
                let tag = tag.wrapping_add(channel.own.tag_base);
                Ok(Receipt::Delivery { tag, redelivered, needs_ack })
            }
            Envelope::GetOk { tag, redelivered, message_count } => {
                let (request, mut needs_ack) = ledger.fetch(tag, limits)?;
                if is_taken_back && ledger.unsettled.remove(tag) {
                    needs_ack = false;
                }
                let tag = tag.wrapping_add(channel.own.tag_base);
                Ok(Receipt::Fetched { tag, redelivered, needs_ack, request, message_count })
            }
            Envelope::Return { code } => {
                Ok(Receipt::Returned { code, publish: on_whole_return(channel, message) })
            }
            Envelope::Publish { .. } => Err(Fault::UnexpectedMethod(MethodKind::BasicPublish)),
        }
    }

    #[inline(always)]
    fn message_event(channel: ChannelId, receipt: Receipt, message: Message<'_>) -> Event<'_> {
        match receipt {
            Receipt::Delivery { tag, redelivered, needs_ack } => {
                let tag = DeliveryTag { channel, number: tag };
                Event::Delivery(Delivery { tag, redelivered, needs_ack, message })
            }
            Receipt::Fetched { tag, redelivered, needs_ack, request, message_count } => {
                let tag = DeliveryTag { channel, number: tag };
                let delivery = Delivery { tag, redelivered, needs_ack, message };
                Event::Fetched { request, delivery, message_count }
            }
            Receipt::Returned { code, publish } => {
                let publish = publish.map(|number| PublishId { channel, number });
                Event::Returned(Returned { channel, publish, code, message })
            }
        }
    }

    fn on_head<'a>(
        &self,
        channel: &mut Channel<ChannelState>,
        envelope: Envelope,
        head: Message<'a>,
        body_size: u64,
        limits: &Limits,
    ) -> Result<Event<'a>, Fault> {
        let receipt = if let Envelope::Return { code } = envelope {
            let so_far =
                Fingerprinter::new(&head.exchange(), &head.routing_key(), head.properties());
            channel.own.returning = Some(so_far.into());
            Receipt::Returned { code, publish: None }
        } else {
            self.on_message(channel, envelope, &head, limits)?
        };
        if let Envelope::Deliver { tag, .. } | Envelope::GetOk { tag, .. } = envelope {
            channel.ledger.begin_arrival(Entry::Delivery(tag));
        }
        Ok(match Self::message_event(channel.id, receipt, head) {
            Event::Delivery(head) => Event::DeliveryBegun { head, body_size },
            Event::Fetched { request, delivery: head, message_count } => {
                Event::FetchBegun { request, head, message_count, body_size }
            }
            Event::Returned(head) => Event::ReturnBegun { head, body_size },
            other => other,
        })
    }

    fn on_piece<'a>(
        channel: &mut Channel<ChannelState>,
        piece: Cow<'a, [u8]>,
        remaining: u64,
    ) -> Event<'a> {
        if let Some(so_far) = &mut channel.own.returning {
            so_far.add(&piece);
        }
        if remaining == 0
            && let Some(all) = channel.own.returning.take()
        {
            on_return(channel, all.finish());
        }
        Event::Body { channel: channel.id, piece, remaining }
    }

    fn on_piece_sent(own: &mut ChannelState, piece: &[u8], remaining: u64) {
        if let Some(sending) = &mut own.sending {
            sending.so_far.add(piece);
        }
        if remaining == 0
            && let Some(sent) = own.sending.take()
        {
            let fingerprint = sent.so_far.finish();
            own.returns.expect(sent.number, fingerprint);
            if sent.is_returned {
                own.returns.on_return(fingerprint);
            }
        }
    }

    fn on_abandoned(channel: &mut Channel<ChannelState>, error: &Error, events: &mut Events<Self>) {
        let unknown = Outcome::Unknown(error.clone());
        // This cannot fail: tag zero with `multiple` is valid whatever is outstanding.
        let _ = confirm(channel, 0, true, &unknown, events);
        replies::on_abandoned(channel, error, events);
    }

    fn on_refused(client: &mut Client) {
        client.on_open_refused();
    }

    fn channel_closed(channel: ChannelId, reason: CloseReason) -> Event<'static> {
        Event::ChannelClosed { channel, reason }
    }

    fn closed(reason: CloseReason) -> Event<'static> {
        Event::Closed(reason)
    }

    #[inline]
    fn shorten<'a>(event: Event<'static>) -> Self::Event<'a> {
        event
    }
}

/// Gives the number of the publish that a return is for, if that can be told.
fn on_whole_return(channel: &mut Channel<ChannelState>, message: &Message<'_>) -> Option<u64> {
    if channel.ledger.unconfirmed.len() == 0 {
        return None;
    }
    let returned = Fingerprint::of(&message.exchange(), &message.routing_key(), &message.into());
    on_return(channel, returned)
}

fn on_return(channel: &mut Channel<ChannelState>, returned: Fingerprint) -> Option<u64> {
    let ChannelState { returns, sending, .. } = &mut channel.own;
    if returns.strays_possible && channel.ledger.is_selecting() {
        return None;
    }
    let matched = returns.on_return(returned);
    if let (None, Some(sending)) = (matched, sending) {
        sending.is_returned |= sending.so_far.route == returned.route;
    }
    matched
}

fn confirm(
    channel: &mut Channel<ChannelState>,
    mut tag: u64,
    multiple: bool,
    outcome: &Outcome,
    events: &mut Events<ClientRole>,
) -> Result<(), Fault> {
    let (id, ledger) = (channel.id, &mut channel.ledger);
    // The server cannot have taken charge of a body that it has not had all of.
    if tag > ledger.last_publish.saturating_sub(channel.send_queue.is_mid_body().into()) {
        return Err(Fault::UnknownPublish(tag));
    }
    let mut report = |run| {
        channel.own.returns.on_confirm(run, outcome, |numbers, outcome| {
            events.push_back(Event::Confirmed(Confirmation { channel: id, numbers, outcome }));
        });
    };
    // A confirm that repeats an earlier one changes nothing, so it is let pass.
    if multiple {
        if tag == 0 {
            let is_end = matches!(outcome, Outcome::Unknown(_));
            let held = if is_end { 0 } else { channel.send_queue.held_messages() };
            tag = ledger.last_publish.saturating_sub(held);
        }
        while let Some(run) = ledger.unconfirmed.pop_run(tag) {
            report(run);
        }
    } else if ledger.unconfirmed.remove(tag) {
        report(tag..=tag);
    }
    Ok(())
}
