//! Ending requests in their order: by their replies, or with their channel.

use super::inbound::ChannelState;
use super::pipeline::Arrival;
use super::{ClientRole, Event};
use crate::connection::channels::Channel;
use crate::connection::requests::Details;
use crate::connection::role::Events;
use crate::method::*;
use crate::{Error, Fault};

/// Gives the reply's event if it is its turn, and queues those of the replies that had overtaken it.
pub(super) fn on_reply<'a>(
    channel: &mut Channel<ChannelState>,
    reply: Method<'a>,
    events: &mut Events<ClientRole>,
) -> Result<Option<Event<'a>>, Fault> {
    match channel.own.pipeline.on_reply(&reply, &channel.ledger.requests)? {
        Arrival::Marker => Ok(None),
        Arrival::Early(index) => {
            channel.ledger.requests.keep_reply(index, reply.into_owned());
            Ok(None)
        }
        Arrival::Oldest => {
            let event = answer_oldest(channel, reply)?;
            while let Some(reply) = channel.ledger.requests.take_kept_reply() {
                events.push_back(answer_oldest(channel, reply)?);
            }
            Ok(Some(event))
        }
    }
}

fn answer_oldest<'a>(
    channel: &mut Channel<ChannelState>,
    reply: Method<'a>,
) -> Result<Event<'a>, Fault> {
    let request = channel.ledger.reply(&reply)?;
    match request.kind {
        MethodKind::ChannelOpen => {
            channel.follows_another = false;
            return Ok(Event::ChannelOpened(channel.id));
        }
        MethodKind::BasicRecover => channel.own.recovering -= 1,
        MethodKind::ConfirmSelect => channel.own.returns.strays_possible = false,
        _ => {}
    }
    Ok(Event::Reply { request, method: reply })
}

/// Ends the requests of a channel that has ended. Those that are known to have been carried out
/// succeed, and if one was refused, it alone gets the refusal.
pub(super) fn on_abandoned(
    channel: &mut Channel<ChannelState>,
    error: &Error,
    events: &mut Events<ClientRole>,
) {
    let refusal = match error {
        Error::ChannelClosed(reason) if reason.initiator == Side::Server => Some(&**reason),
        _ => None,
    };
    let (carried_out, is_refused) = channel.own.pipeline.judge(&channel.ledger.requests, refusal);
    let pendings = core::iter::from_fn(|| channel.ledger.requests.pop_front());
    for (index, pending) in pendings.enumerate() {
        let reply = match (pending.early_reply, pending.details) {
            (Some(reply), _) => Some(*reply),
            _ if index >= carried_out => None,
            // A consumer that outlives the connection must have a tag to be known by.
            (_, Details::Consume { tag, .. }) if refusal.is_some() || !tag.is_empty() => {
                Some(BasicConsumeOk { consumer_tag: tag }.into())
            }
            (_, Details::Cancel { tag, .. }) => Some(BasicCancelOk { consumer_tag: tag }.into()),
            _ => None,
        };
        let request = pending.id;
        events.push_back(match (reply, refusal) {
            _ if request.kind == MethodKind::ChannelOpen => continue,
            (Some(method), _) => Event::Reply { request, method },
            (None, Some(reason)) if is_refused && index > carried_out => {
                Event::Failed { request, error: Error::NotCarriedOut(reason.clone().into()) }
            }
            (None, _) => Event::Failed { request, error: error.clone() },
        });
    }
}
