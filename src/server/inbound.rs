//! What a server makes of the client's methods and messages.

use alloc::borrow::Cow;
use alloc::format;

use super::{Event, Publish, Server, ServerRole, Settlement};
use crate::connection::channels::Channel;
use crate::connection::ledger::Entry;
use crate::connection::message::Envelope;
use crate::connection::role::{HasEvent, Role, Rules};
use crate::method::*;
use crate::wire::ProtocolHeader;
use crate::{
    ChannelId, CloseReason, Fault, Instant, Limits, Message, PublishId, RequestId, Verdict,
};

/// What only a server keeps for a channel.
#[derive(Default)]
pub(crate) struct ChannelState {
    /// How many of the server's own flow requests await their reply.
    pub(super) flows: usize,
}

/// A publish that the ledger has taken.
#[derive(Clone, Copy)]
pub(crate) struct Receipt {
    /// `None` outside confirm mode.
    number: Option<u64>,
    mandatory: bool,
    immediate: bool,
}

impl Role for ServerRole {}

impl HasEvent for ServerRole {
    type Event<'a> = Event<'a>;
}

impl Rules for ServerRole {
    type ChannelState = ChannelState;
    type Receipt = Receipt;
    const SIDE: Side = Side::Server;
    const PEER: Side = Side::Client;

    fn on_protocol_header(server: &mut Server, header: ProtocolHeader) {
        server.greet(header);
    }

    fn on_handshake<'a>(
        server: &mut Server,
        method: Method<'a>,
        now: Instant,
    ) -> Result<Option<Event<'a>>, Fault> {
        server.negotiate(method, now)
    }

    fn on_method<'a>(
        server: &mut Server,
        number: u16,
        mut method: Method<'a>,
    ) -> Result<Option<Event<'a>>, Fault> {
        // Only channel.open gets here without a live channel.
        let Some(channel) = server.channels.by_number(number) else {
            return open_channel(server, number).map(Some);
        };
        let id = channel.id;
        if let Some((verdict, tag, multiple)) = Verdict::from_method(&method) {
            let report = |numbers| {
                server.events.push_back(Event::Settled(Settlement {
                    channel: id,
                    numbers,
                    verdict,
                }));
            };
            return channel.ledger.settle(tag, multiple, report).map(|()| None);
        }
        if !server.role.legacy_features
            && let Some(feature) = legacy_feature(&method)
        {
            return Err(Fault::NotImplemented(feature));
        }
        match &mut method {
            Method::ChannelFlowOk(ok) if channel.own.flows > 0 => {
                channel.own.flows -= 1;
                return Ok(Some(Event::Flow { channel: id, active: ok.active }));
            }
            Method::ChannelFlowOk(_) | Method::BasicCancelOk(_) => {
                return Err(Fault::UnexpectedMethod(method.kind()));
            }
            Method::BasicConsume(BasicConsume { consumer_tag: tag, .. }) if tag.is_empty() => {
                while tag.is_empty() || channel.ledger.consumers.is_claimed(tag) {
                    server.role.last_consumer_tag += 1;
                    *tag = format!("amq.ctag-{}", server.role.last_consumer_tag).into();
                }
            }
            _ => {}
        }
        let id = channel.ledger.request(id, &method, &server.limits)?;
        Ok(Some(Event::Request { id, method }))
    }

    #[inline(always)]
    fn on_message(
        &self,
        channel: &mut Channel<ChannelState>,
        envelope: Envelope,
        _: &Message<'_>,
        limits: &Limits,
    ) -> Result<Receipt, Fault> {
        let Envelope::Publish { mandatory, immediate } = envelope else {
            return Err(Fault::UnexpectedMethod(envelope.kind()));
        };
        if immediate && !self.legacy_features {
            return Err(Fault::NotImplemented("immediate=true"));
        }
        Ok(Receipt { number: channel.ledger.publish(limits)?, mandatory, immediate })
    }

    #[inline(always)]
    fn message_event(channel: ChannelId, receipt: Receipt, message: Message<'_>) -> Event<'_> {
        Event::Publish(publish(channel, receipt, message))
    }

    fn on_head<'a>(
        &self,
        channel: &mut Channel<ChannelState>,
        envelope: Envelope,
        head: Message<'a>,
        body_size: u64,
        limits: &Limits,
    ) -> Result<Event<'a>, Fault> {
        let receipt = self.on_message(channel, envelope, &head, limits)?;
        if let Some(number) = receipt.number {
            channel.ledger.begin_arrival(Entry::Publish(number));
        }
        let head = Publish { is_head: true, ..publish(channel.id, receipt, head) };
        Ok(Event::PublishBegun { head, body_size })
    }

    fn on_piece<'a>(
        channel: &mut Channel<ChannelState>,
        piece: Cow<'a, [u8]>,
        remaining: u64,
    ) -> Event<'a> {
        Event::Body { channel: channel.id, piece, remaining }
    }

    fn deferred_close(&self, id: RequestId, reason: &CloseReason) -> Option<Event<'static>> {
        let method = || reason.to_method(id.channel.number()).into_owned();
        self.defer_closes.then(|| Event::Request { id, method: method() })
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

#[inline(always)]
fn publish(
    channel: ChannelId,
    Receipt { number, mandatory, immediate }: Receipt,
    message: Message<'_>,
) -> Publish<'_> {
    let id = number.map(|number| PublishId { channel, number });
    Publish { channel, id, mandatory, immediate, message, is_head: false }
}

fn open_channel(server: &mut Server, number: u16) -> Result<Event<'static>, Fault> {
    let highest = server.tuning.highest_channel();
    if number > highest {
        return Err(Fault::TooManyChannels(highest));
    }
    server.outbox.write(number, &ChannelOpenOk {}.into());
    Ok(Event::ChannelOpened(server.channels.open(number)))
}

/// Names what a request uses of the specification that RabbitMQ leaves out.
fn legacy_feature(method: &Method<'_>) -> Option<&'static str> {
    match method {
        Method::ChannelFlow(ChannelFlow { active: false }) => Some("active=false"),
        Method::BasicQos(BasicQos { prefetch_size: 1.., .. }) => Some("prefetch_size!=0"),
        Method::BasicRecover(BasicRecover { requeue: false })
        | Method::BasicRecoverAsync(BasicRecoverAsync { requeue: false }) => Some("requeue=false"),
        _ => None,
    }
}
