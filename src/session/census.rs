//! Asking the broker about a queue, out of the application's sight.

use crate::method::{Method, QueueDeclare};
use crate::recovery::RecoveringClient;
use crate::{Error, RequestId, Text};

/// What a passive declare tells.
#[derive(Clone, Copy)]
pub(super) struct Census {
    /// Those that are ready.
    pub(super) messages: u32,
    pub(super) consumers: u32,
}

impl Census {
    /// Asks on a channel of its own, since a refusal closes the channel.
    pub(super) fn take(
        queue: &Text<'_>,
        client: &mut RecoveringClient,
    ) -> Result<RequestId, Error> {
        let channel = client.open_channel()?;
        let request = client.request(channel, QueueDeclare::new(queue).passive(true));
        client.close_channel(channel).and(request)
    }

    pub(super) fn of(reply: &Method<'_>) -> Option<Self> {
        let Method::QueueDeclareOk(ok) = reply else { return None };
        Some(Self { messages: ok.message_count, consumers: ok.consumer_count })
    }
}
