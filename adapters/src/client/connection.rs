use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use amqp_sansio::recovery::{Policy, RecoveringClient};
use amqp_sansio::{ChannelId, Instant, Secret, Table, Text, Tuning};

use super::channel::request;
use super::recovery::ClientErrands;
use super::state::State;
use super::{Channel, Events, RpcClient, Shared};
use crate::engine::{BoxStream, Dialler, Step, Topic, endpoint_name};
use crate::{Driver, Error, IntoOptions, Options, Result, Runtime, Stream};

/// A connection to a broker. Clones share it, and can be used from any number of tasks.
///
/// If it was dialled, it is recovered when it is lost, and all its handles go on working.
///
/// Its channels, consumers and deliveries keep it alive. When the last of all is dropped, it sends
/// what it has accepted and closes. Only [`close`](Self::close) tells how that went.
#[derive(Clone)]
pub struct Connection(pub(super) Arc<Handle>);

pub(super) struct Handle {
    pub(super) shared: Arc<Shared>,
    pub(super) call_timeout: Duration,
}

impl Drop for Handle {
    fn drop(&mut self) {
        let now = self.shared.now();
        self.shared.with(|state| state.close(now));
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
        let Options { mut endpoints, mut policy, provider, tls, mut handles } = options;
        if stream.is_some() {
            policy = Policy::off();
            endpoints.truncate(1);
        }
        for uri in &endpoints {
            for name in &uri.unknown_parameters {
                tracing::warn!(%name, "ignoring an unknown parameter of the URI");
            }
            handles.send_buffer = handles.send_buffer.min(uri.config.limits.max_output.max(1));
            handles.confirm_window =
                handles.confirm_window.min(uri.config.limits.max_outstanding.max(1));
        }

        // The core's handshake deadline runs from each dial, and so covers the dialling too.
        let configs = endpoints.iter().map(|uri| uri.config.clone()).collect();
        let core =
            RecoveringClient::new(configs, policy, RandomState::new().hash_one(0), Instant::ZERO)?;
        let shared = Shared::new(
            State::new(core, handles, endpoints.iter().map(endpoint_name)),
            runtime.clone(),
        );
        let dialler = Dialler { runtime, tls, runtime_gone: Arc::default() };
        let runtime_gone = stream.is_none().then(|| dialler.runtime_gone.clone());
        let errands = ClientErrands {
            shared: shared.clone(),
            dialler,
            endpoints,
            stream,
            provider,
            asked: Instant::ZERO,
        };
        let driver = Driver::new(shared.clone(), errands, runtime_gone);
        Ok((Self(Arc::new(Handle { shared, call_timeout: handles.call_timeout })), driver))
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    /// Waits for the handshake, within the connect timeout. Cancel-safe.
    pub async fn opened(&self) -> Result<()> {
        let step = |state: &mut State| match &state.ended {
            Some(reason) => Step::Done(Err(reason.clone())),
            None if state.opened => Step::Done(Ok(())),
            None => Step::Wait(Topic::Connection),
        };
        self.shared().wait((Duration::MAX, ""), step).await
    }

    /// Opens a channel whose publishes the broker confirms.
    ///
    /// Cancel-safe: a channel that nobody gets is closed.
    pub async fn open_channel(&self) -> Result<Channel> {
        Channel::open(self, true).await
    }

    /// Opens a channel with no confirms, for transactions or for messages that may be lost.
    ///
    /// Cancel-safe: a channel that nobody gets is closed.
    pub async fn open_channel_without_confirms(&self) -> Result<Channel> {
        Channel::open(self, false).await
    }

    /// Makes a client for request and reply, on a channel of its own. Cancel-safe.
    pub async fn rpc_client(&self) -> Result<RpcClient> {
        RpcClient::start(self.open_channel_without_confirms().await?).await
    }

    /// Replaces the token that the connection logged in with. Cancel-safe.
    pub async fn update_secret(&self, secret: impl AsRef<[u8]>, reason: &str) -> Result<()> {
        let update = amqp_sansio::method::ConnectionUpdateSecret {
            new_secret: Secret::from(secret.as_ref().to_vec()),
            reason: reason.into(),
        };
        request(&self.0, ChannelId::CONNECTION, update.into()).await.map(drop)
    }

    /// Waits until everything accepted so far has been handed to the operating system. Cancel-safe.
    pub async fn flush(&self) -> Result<()> {
        self.shared().flush(self.0.call_timeout).await
    }

    /// Waits for the confirms that are still due, and closes the connection for all its handles.
    ///
    /// It fails if publishes failed that nobody has been told of, if the connection had failed, or
    /// if there is no progress for the close timeout. Cancel-safe: once begun, the close goes on.
    pub async fn close(&self) -> Result<()> {
        let (shared, now) = (self.shared(), self.shared().now());
        shared.with(|state| state.close(now));
        shared.finished().await?;
        shared.with(State::close_outcome)
    }

    /// Completes when the connection has ended for good, with the reason. For a close, even an ordinary one,
    /// [`Error::close_reason`] tells who closed it and why.
    ///
    /// The future does not keep the connection alive. Cancel-safe.
    pub fn closed(&self) -> impl Future<Output = Error> + Send + use<> {
        self.shared().closed()
    }

    /// Listens for blocks, returned messages and the steps of recovery, from now on.
    pub fn events(&self) -> Events {
        Events::new(self.shared().clone())
    }

    /// Whether the connection is open: not being recovered, and with no close begun.
    pub fn is_open(&self) -> bool {
        self.shared().with(|state| state.core.is_open() && state.closing.is_none())
    }

    /// Why the broker is blocking publishers, while it is.
    pub fn blocked(&self) -> Option<Text<'static>> {
        self.shared().with(|state| state.blocked().map(|reason| reason.into_owned()))
    }

    /// How the broker introduced itself: product, version, capabilities.
    pub fn server_properties(&self) -> Table<'static> {
        self.shared()
            .with(|state| Table::from(state.core.connection().peer_properties()).into_owned())
    }

    /// The limits that were agreed.
    pub fn tuning(&self) -> Tuning {
        self.shared().with(|state| state.core.connection().tuning())
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("is_open", &self.is_open()).finish_non_exhaustive()
    }
}
