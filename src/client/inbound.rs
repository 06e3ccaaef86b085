//! What a client makes of the server's methods and messages.

use super::returns::{Fingerprint, Returns};
use super::{Client, ClientRole, Confirmation, Delivery, Event, Outcome, Returned};
use crate::connection::channels::Channel;
use crate::connection::ledger;
use crate::connection::message::Envelope;
use crate::connection::role::{Events, Role, Rules};
use crate::method::*;
use crate::wire::ProtocolHeader;
use crate::{
    ChannelId, CloseReason, DeliveryTag, Error, Fault, Instant, Limits, Message, PublishId,
};

/// What only a client keeps for a channel.
#[derive(Default)]
pub struct ChannelState {
    pub(super) returns: Returns,
    /// How many recovers await their reply. What arrives before that is requeued with the rest.
    pub(super) recovering: usize,
}

impl Role for ClientRole {}

impl Rules for ClientRole {
    type Event<'a> = Event<'a>;
    type ChannelState = ChannelState;
    const SIDE: Side = Side::Client;
    const PEER: Side = Side::Server;

    fn on_protocol_header(client: &mut Client, header: ProtocolHeader) {
        client.abandon(Error::WrongProtocol(header));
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
                channel.ledger.abort_consumer(&consumer_tag);
                if !no_wait {
                    let ok = BasicCancelOk { consumer_tag: consumer_tag.view().into() };
                    channel.lane.answer(&mut client.outbox, &ok.into());
                }
                Event::Cancelled { channel: id, consumer_tag }
            }
            Method::ChannelFlow(ChannelFlow { active }) => {
                channel.paused = !active;
                channel.lane.answer(&mut client.outbox, &ChannelFlowOk { active }.into());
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
                let request = channel.ledger.reply(&method)?;
                match request.kind {
                    MethodKind::BasicRecover => channel.own.recovering -= 1,
                    MethodKind::ConfirmSelect => channel.own.returns.strays_possible = false,
                    _ => {}
                }
                client.release(number);
                match method {
                    Method::ChannelOpenOk(_) => Event::ChannelOpened(id),
                    method => Event::Reply { request, method },
                }
            }
        }))
    }

    #[inline]
    fn on_message<'a>(
        &self,
        channel: &mut Channel<ChannelState>,
        envelope: Envelope,
        message: Message<'a>,
        limits: &Limits,
    ) -> Result<Event<'a>, Fault> {
        let (id, ledger) = (channel.id, &mut channel.ledger);
        let delivery = |number, redelivered, needs_ack, message| Delivery {
            tag: DeliveryTag { channel: id, number },
            redelivered,
            needs_ack,
            message,
        };
        match envelope {
            Envelope::Deliver { tag, redelivered } => {
                let needs_ack =
                    channel.own.recovering == 0 && ledger.consumers.needs_ack(&message.label());
                ledger.deliver(tag, needs_ack, limits)?;
                Ok(Event::Delivery(delivery(tag, redelivered, needs_ack, message)))
            }
            Envelope::GetOk { tag, redelivered, remaining } => {
                let (request, needs_ack) = ledger.fetch(tag, limits)?;
                let is_recovered = channel.own.recovering > 0 && ledger.unsettled.remove(tag);
                let delivery = delivery(tag, redelivered, needs_ack && !is_recovered, message);
                Ok(Event::Fetched { request, delivery, remaining })
            }
            Envelope::Return { code } => Ok(on_return(channel, code, message)),
            Envelope::Publish { .. } => Err(Fault::UnexpectedMethod(envelope.kind())),
        }
    }

    fn on_abandoned(channel: &mut Channel<ChannelState>, error: &Error, events: &mut Events<Self>) {
        let unknown = Outcome::Unknown(error.clone());
        // Zero with `multiple` is valid whatever is outstanding.
        let _ = confirm(channel, 0, true, &unknown, events);
        let requests = channel.ledger.requests.drain(..).map(|pending| pending.id);
        let asked = requests.filter(|request| request.kind != MethodKind::ChannelOpen);
        events.extend(asked.map(|request| Event::Failed { request, error: error.clone() }));
    }

    fn channel_closed(channel: ChannelId, reason: CloseReason) -> Event<'static> {
        Event::ChannelClosed { channel, reason }
    }

    fn closed(reason: CloseReason) -> Event<'static> {
        Event::Closed(reason)
    }

    fn into_owned(event: Event<'_>) -> Event<'static> {
        event.into_owned()
    }

    #[inline]
    fn shorten<'a>(event: Event<'static>) -> Self::Event<'a> {
        event
    }
}

fn on_return<'a>(
    channel: &mut Channel<ChannelState>,
    code: crate::ReplyCode,
    message: Message<'a>,
) -> Event<'a> {
    let is_selecting = |pending: &ledger::Pending| pending.id.kind == MethodKind::ConfirmSelect;
    // Until select-ok, a return can only be for a publish from before confirm mode.
    let is_stray =
        channel.own.returns.strays_possible && channel.ledger.requests.iter().any(is_selecting);
    let number = if is_stray || channel.ledger.unconfirmed.len() == 0 {
        None
    } else {
        let content = (&message).into();
        channel.own.returns.on_return(Fingerprint::of(
            &message.exchange(),
            &message.routing_key(),
            &content,
        ))
    };
    let publish = number.map(|number| PublishId { channel: channel.id, number });
    Event::Returned(Returned { channel: channel.id, publish, code, message })
}

fn confirm(
    channel: &mut Channel<ChannelState>,
    mut tag: u64,
    multiple: bool,
    outcome: &Outcome,
    events: &mut Events<ClientRole>,
) -> Result<(), Fault> {
    let (id, ledger) = (channel.id, &mut channel.ledger);
    if tag > ledger.last_publish {
        return Err(Fault::UnknownPublish(tag));
    }
    let mut report = |run| {
        channel.own.returns.on_confirm(run, outcome, |numbers, outcome| {
            events.push_back(Event::Confirmed(Confirmation { channel: id, numbers, outcome }));
        });
    };
    // A confirm that repeats an earlier one changes nothing, so it is let pass.
    if multiple {
        tag = if tag == 0 { u64::MAX } else { tag };
        core::iter::from_fn(|| ledger.unconfirmed.pop_run(tag)).for_each(report);
    } else if ledger.unconfirmed.remove(tag) {
        report(tag..=tag);
    }
    Ok(())
}
