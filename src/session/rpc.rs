//! Request and reply over RabbitMQ's direct reply-to.

use alloc::collections::BTreeMap;
use alloc::string::ToString;

use super::event::Events;
use super::{Error, Result, Session, Topic};
use crate::client::REPLY_TO;
use crate::method::{BasicConsume, BasicPublish};
use crate::{ChannelId, Content, Fault, Message, RequestId};

/// A request that awaits its reply from another program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RemoteCallId {
    channel: ChannelId,
    correlation: u64,
}

#[derive(Default)]
pub(super) struct RemoteCalls {
    replies: BTreeMap<RemoteCallId, Option<Result<Message<'static>>>>,
    last_correlation: u64,
}

impl RemoteCalls {
    /// Finds the call that a reply or a returned request belongs to.
    pub(super) fn find(channel: ChannelId, message: &Message<'_>) -> Option<RemoteCallId> {
        let correlation = message.properties().correlation_id()?.as_str()?.parse().ok()?;
        Some(RemoteCallId { channel, correlation })
    }

    pub(super) fn resolve(
        &mut self,
        id: Option<RemoteCallId>,
        reply: Result<Message<'static>>,
        events: &mut Events,
    ) {
        if let Some(id) = id
            && let Some(place @ None) = self.replies.get_mut(&id)
        {
            *place = Some(reply);
            events.ready(Topic::RemoteCall(id));
        }
    }

    pub(super) fn fail(&mut self, channel: ChannelId, reason: &Error, events: &mut Events) {
        let id = |correlation| RemoteCallId { channel, correlation };
        for (id, reply) in self.replies.range_mut(id(0)..=id(u64::MAX)) {
            reply.get_or_insert_with(|| Err(reason.clone()));
            events.ready(Topic::RemoteCall(*id));
        }
    }
}

impl Session {
    /// Gives a channel without confirms over to [`call_remote`](Self::call_remote). The request is
    /// one for [`poll_reply`](Self::poll_reply).
    pub fn start_rpc(&mut self, id: ChannelId) -> Result<RequestId> {
        self.channel(id)?.is_rpc = true;
        let consume = BasicConsume::new(REPLY_TO).no_ack(true);
        let request = self.command(id, |client| client.request(id, consume))?;
        self.calls.insert(request, Default::default());
        Ok(request)
    }

    /// Publishes a mandatory request, with a `reply_to` and a `correlation_id` of its own.
    pub fn call_remote<'c>(
        &mut self,
        channel: ChannelId,
        exchange: &[u8],
        routing_key: &[u8],
        content: impl Into<Content<'c>>,
    ) -> Result<RemoteCallId> {
        if !self.channel(channel)?.is_rpc {
            return Err(Fault::UnknownConsumer.into());
        }
        let content = content.into();
        let id = RemoteCallId { channel, correlation: self.remote_calls.last_correlation + 1 };
        let properties = content.as_properties().into_owned();
        let properties =
            properties.with_correlation_id(id.correlation.to_string()).with_reply_to(REPLY_TO);
        let method = BasicPublish::new(exchange, routing_key).mandatory(true);
        self.publish_exactly(channel, &method, content.properties(&properties))?;
        self.remote_calls.last_correlation = id.correlation;
        self.remote_calls.replies.insert(id, None);
        Ok(id)
    }

    /// Gives a remote call's reply, once. A request that reached no queue fails as returned.
    pub fn poll_remote(&mut self, id: RemoteCallId) -> Result<Message<'static>> {
        let reply = self.remote_calls.replies.get_mut(&id).ok_or(Fault::NothingToAnswer)?.take();
        let Some(reply) = reply else { return Err(self.wait(Topic::RemoteCall(id))) };
        self.remote_calls.replies.remove(&id);
        reply
    }

    /// Has a remote call's reply discarded.
    pub fn abandon_remote(&mut self, id: RemoteCallId) {
        self.remote_calls.replies.remove(&id);
        self.events.ready(Topic::RemoteCall(id));
    }
}
