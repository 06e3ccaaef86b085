//! Request and reply over RabbitMQ's direct reply-to.

use std::time::Duration;

use amqp_sansio::session::Session;
use amqp_sansio::{Content, Message};

use super::{Channel, Shared};
use crate::Result;
use crate::engine::background::guard_body;

/// Sends requests and waits for their replies, any number at once. Clones share one channel.
///
/// ```no_run
/// # use amqp_sansio_adapters::{Connection, Result};
/// # async fn example(connection: Connection) -> Result<()> {
/// let rpc = connection.rpc_client().await?;
/// let reply = rpc.call("", "fibonacci", "30").await?;
/// println!("{}", reply.display_body());
/// # Ok(()) }
/// ```
///
/// The other side answers with [`Channel::reply`].
#[derive(Clone, Debug)]
pub struct RpcClient {
    channel: Channel,
    timeout: Duration,
}

impl RpcClient {
    pub(super) async fn start(channel: Channel) -> Result<Self> {
        let connection = channel.connection();
        connection.request(|session| session.start_rpc(channel.id()), Session::poll_reply).await?;
        Ok(Self { timeout: connection.call_timeout(), channel })
    }

    pub(crate) fn shared(&self) -> &Shared {
        self.channel.shared()
    }

    /// Sets how long this clone's calls wait for their replies, once they are published. Default: the call timeout.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Publishes a request, with its own `reply_to` and `correlation_id`, and waits for the reply.
    ///
    /// A request that reaches no queue fails at once with [`Error::Returned`](crate::Error::Returned). Cancel-safe: a reply
    /// that comes too late is discarded.
    pub async fn call<'c>(
        &self,
        exchange: impl AsRef<[u8]>,
        routing_key: impl AsRef<[u8]>,
        content: impl Into<Content<'c>>,
    ) -> Result<Message<'static>> {
        let (exchange, key) = (exchange.as_ref(), routing_key.as_ref());
        let (id, content) = (self.channel.id(), guard_body(content.into()));
        let send = |session: &mut Session| session.call_remote(id, exchange, key, &content);
        let call = self.channel.connection().call(send).await?;
        let _abandon = self.shared().guard(call, |session, id| session.abandon_remote(*id));
        self.shared().call(self.timeout, |session| session.poll_remote(call)).await
    }
}
