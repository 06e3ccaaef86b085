use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use amqp_sansio::method::ConnectionUpdateSecret;
use amqp_sansio::recovery::{ChannelSettings, Entity};
use amqp_sansio::session::{self, Session};
use amqp_sansio::{ChannelId, RequestId, Secret, Table, Text, Topology, Tuning};

use super::{Channel, Events, RpcClient, Shared};
use crate::backend;
use crate::engine::BoxStream;
use crate::{Driver, Error, IntoOptions, Options, Result, Runtime, Stream};

/// A connection to a broker. Clones share it, and can be used from any number of tasks.
///
/// If it was dialled, it is recovered when it is lost, and all its handles go on working.
///
/// Its channels, consumers and deliveries keep it alive. When the last of all is dropped, it sends
/// what it has accepted and closes. Only [`close`](Self::close) tells how that went.
#[derive(Clone)]
pub struct Connection(Arc<OpenConnection>);

struct OpenConnection {
    shared: Arc<Shared>,
    call_timeout: Duration,
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.shared.with_driver(|machine, now| machine.session.close(now));
    }
}

impl Connection {
    /// Makes a connection and its driver, for the caller to run on any executor. Each runtime's
    /// `connect` does this, spawns the driver and awaits [`opened`](Self::opened).
    ///
    /// ```no_run
    /// # #[cfg(feature = "smol")]
    /// # async fn example(executor: &smol::Executor<'_>) -> amqp_sansio_adapters::Result<()> {
    /// use amqp_sansio_adapters::{Connection, smol::AsyncIo};
    ///
    /// let (connection, driver) = Connection::dial(AsyncIo, "amqp://localhost")?;
    /// executor.spawn(driver).detach();
    /// connection.opened().await?;
    /// # Ok(()) }
    /// ```
    pub fn dial(runtime: impl Runtime, options: impl IntoOptions) -> Result<(Self, Driver)> {
        Self::start(Arc::new(runtime), None, options.into_options()?)
    }

    /// Like [`dial`](Self::dial), over a stream of the caller's own. An `amqps` URI puts TLS on top
    /// of it.
    pub fn over(
        runtime: impl Runtime,
        stream: impl Stream,
        options: impl IntoOptions,
    ) -> Result<(Self, Driver)> {
        Self::start(Arc::new(runtime), Some(Box::pin(stream)), options.into_options()?)
    }

    fn start(
        runtime: Arc<dyn Runtime>,
        stream: Option<BoxStream>,
        options: Options,
    ) -> Result<(Self, Driver)> {
        let call_timeout = options.config.call_timeout;
        let (shared, driver) = backend::start(runtime, stream, options)?;
        Ok((Self(Arc::new(OpenConnection { shared, call_timeout })), driver))
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    pub(super) fn call_timeout(&self) -> Duration {
        self.0.call_timeout
    }

    /// Repeats a call on the session for as long as it is pending, up to the call timeout.
    pub(super) fn call<T>(
        &self,
        call: impl FnMut(&mut Session) -> session::Result<T>,
    ) -> impl Future<Output = Result<T>> {
        self.shared().call(self.call_timeout(), call)
    }

    /// Sends a request with `send`, and waits until `poll` has its answer.
    pub(super) async fn request<T>(
        &self,
        send: impl FnMut(&mut Session) -> session::Result<RequestId>,
        poll: fn(&mut Session, RequestId) -> session::Result<T>,
    ) -> Result<T> {
        let request = self.call(send).await?;
        let _abandon = self.shared().guard(request, |session, id| session.abandon_request(*id));
        self.call(|session| poll(session, request)).await
    }

    pub(super) async fn flush_for(&self, channel: ChannelId) -> Result<()> {
        let mut flush = self.shared().session(|session| session.begin_flush(channel))?;
        self.call(|session| session.poll_flush(&mut flush)).await
    }

    /// Waits until the first connection is open: within the connect timeout, or after a lazy connect
    /// for as long as it takes. Cancel-safe.
    pub async fn opened(&self) -> Result<()> {
        self.shared().call(Duration::MAX, Session::poll_opened).await
    }

    /// Opens a channel whose publishes the broker confirms. That costs no round trip: the first call
    /// on the channel goes out with its opening.
    ///
    /// Cancel-safe: a channel that nobody gets is closed.
    pub async fn open_channel(&self) -> Result<Channel> {
        Channel::open(self, Session::open_channel).await
    }

    /// Opens a channel with no confirms, for transactions or for messages that may be lost.
    ///
    /// Cancel-safe: a channel that nobody gets is closed.
    pub async fn open_channel_without_confirms(&self) -> Result<Channel> {
        Channel::open(self, |session| session.open_channel_with(ChannelSettings::default())).await
    }

    /// Declares exchanges, queues and bindings in one round trip, on a channel of their own.
    ///
    /// ```no_run
    /// # use amqp_sansio_adapters::{Connection, ExchangeKind, Result, Topology, method::*};
    /// # async fn example(connection: Connection) -> Result<()> {
    /// let topology = Topology::new()
    ///     .exchange(ExchangeDeclare::new("events", ExchangeKind::Topic))
    ///     .queue(QueueDeclare::new("orders").quorum())
    ///     .bind(QueueBind::new("orders", "events", "order.*"));
    /// connection.declare(&topology).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// A refusal is [`Error::NotDeclared`], which names the entity. It times out only after a call
    /// timeout in which nothing was declared. Cancel-safe: the rest may still be declared.
    pub async fn declare(&self, topology: &Topology) -> Result<()> {
        let declaration = self.call(|session| session.declare(topology)).await?;
        let mut guard = self.shared().guard(declaration, Session::abandon_declaration);
        while let before @ 1.. = guard.value.remaining() {
            self.call(|session| match session.poll_declaration(&mut guard.value) {
                Err(session::Error::Pending(_)) if guard.value.remaining() < before => Ok(()),
                polled => polled,
            })
            .await?;
        }
        Ok(())
    }

    /// The exchanges, queues, bindings and consumers that a recovery would restore.
    pub fn entities(&self) -> Vec<Entity> {
        self.shared().session(|session| session.entities())
    }

    /// Has an exchange or a queue, with its bindings, or one binding no longer restored, and tells
    /// whether it would have been. Nothing is deleted at the broker. A consumer is cancelled.
    ///
    /// ```no_run
    /// # use amqp_sansio_adapters::{Connection, Entity};
    /// # fn example(connection: Connection) {
    /// // An operator may delete these, and a recovery is not to bring them back.
    /// for entity in connection.entities() {
    ///     if matches!(&entity, Entity::Queue(name) if name.starts_with("tenant.")) {
    ///         connection.forget(&entity);
    ///     }
    /// }
    /// # }
    /// ```
    pub fn forget(&self, entity: &Entity) -> bool {
        self.shared().session(|session| session.forget(entity))
    }

    /// What the broker has refused to restore for now, each with the latest refusal.
    pub fn waiting(&self) -> Vec<(Entity, Error)> {
        let waiting = self.shared().session(|session| session.waiting());
        waiting.into_iter().map(|(entity, cause)| (entity, cause.into())).collect()
    }

    /// Makes a client for request and reply, on a channel of its own. Cancel-safe.
    pub async fn rpc_client(&self) -> Result<RpcClient> {
        RpcClient::start(self.open_channel_without_confirms().await?).await
    }

    /// Replaces the token that the connection logged in with. Cancel-safe.
    pub async fn update_secret(&self, secret: impl AsRef<[u8]>, reason: &str) -> Result<()> {
        let update = ConnectionUpdateSecret {
            new_secret: Secret::from(secret.as_ref().to_vec()),
            reason: reason.into(),
        };
        let send = |session: &mut Session| session.request(ChannelId::CONNECTION, update.clone());
        self.request(send, Session::poll_reply).await.map(drop)
    }

    /// Waits until everything accepted so far has been handed to the operating system. Cancel-safe.
    pub async fn flush(&self) -> Result<()> {
        self.flush_for(ChannelId::CONNECTION).await
    }

    /// Waits for the confirms that are still due, and closes the connection for all its handles.
    ///
    /// It fails if publishes failed that nobody has been told of, if the connection had failed, or
    /// if there is no progress for the close timeout. Cancel-safe: once begun, the close goes on.
    pub async fn close(&self) -> Result<()> {
        self.shared().with_driver(|machine, now| machine.session.close(now));
        self.shared().stopped().await?;
        Ok(self.shared().session(Session::poll_closed)?)
    }

    /// Completes when the connection has ended for good, with the reason. For a close, even an ordinary one,
    /// [`Error::close_reason`] tells who closed it and why.
    ///
    /// The future does not keep the connection alive. Cancel-safe.
    pub fn closed(&self) -> impl Future<Output = Error> + Send + use<> {
        let shared = self.shared().clone();
        async move { shared.ended(ChannelId::CONNECTION).await }
    }

    /// Listens for blocks, returned messages and the steps of recovery, from now on.
    pub fn events(&self) -> Events {
        Events::new(self.shared().clone())
    }

    /// Whether the connection is open: not being recovered, and with no close begun.
    pub fn is_open(&self) -> bool {
        self.shared().session(|session| session.is_open())
    }

    /// Why the broker is blocking publishers, while it is.
    pub fn blocked(&self) -> Option<Text<'static>> {
        self.shared().session(|session| session.blocked().map(|reason| reason.into_owned()))
    }

    /// How the broker introduced itself: product, version, capabilities.
    pub fn server_properties(&self) -> Table<'static> {
        self.shared()
            .session(|session| Table::from(session.connection().peer_properties()).into_owned())
    }

    /// The limits that were agreed.
    pub fn tuning(&self) -> Tuning {
        self.shared().session(|session| session.connection().tuning())
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("is_open", &self.is_open()).finish_non_exhaustive()
    }
}
