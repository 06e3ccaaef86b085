use std::time::Duration;

use amqp_sansio::recovery::{Credentials, Policy};
use amqp_sansio::{ClientConfig, Fault, Uri, session};

use crate::Result;
use crate::backend::{BoxError, Provider};

/// Where to connect, and how the handles behave.
///
/// ```
/// use amqp_sansio_adapters::Options;
/// use std::time::Duration;
///
/// let options = Options::new("amqps://broker.example.com/production")?
///     .credentials("billing", "p@ss/word")
///     .connection_name("invoice worker")
///     .call_timeout(Duration::from_secs(5));
/// # Ok::<(), amqp_sansio_adapters::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Options {
    /// Never empty.
    pub(crate) endpoints: Vec<Uri>,
    pub(crate) config: session::Config,
    pub(crate) provider: Option<Provider>,
    pub(crate) tls: crate::tls::ClientSettings,
    pub(crate) flushes_at_exit: bool,
}

impl From<Uri> for Options {
    fn from(uri: Uri) -> Self {
        Self {
            endpoints: vec![uri],
            config: session::Config::new(),
            provider: None,
            tls: Default::default(),
            flushes_at_exit: true,
        }
    }
}

impl Options {
    /// Starts from a [`Uri`].
    pub fn new(uri: &str) -> Result<Self> {
        Ok(uri.parse::<Uri>()?.into())
    }

    /// Starts from the URIs of several nodes, which are tried in turn. Every setter applies to all.
    pub fn any_of(uris: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let endpoints =
            uris.into_iter().map(|uri| uri.as_ref().parse()).collect::<Result<Vec<Uri>, _>>()?;
        let first =
            endpoints.first().cloned().ok_or(amqp_sansio::Error::Misuse(Fault::NoEndpoint))?;
        Ok(Self { endpoints, ..first.into() })
    }

    /// Sets how a lost connection is recovered, or with [`Policy::off`] that it is not. A connection
    /// over the caller's own stream never is.
    #[must_use]
    pub fn recovery(mut self, policy: Policy) -> Self {
        self.config.recovery = policy;
        self
    }

    /// The options of a lazy connect.
    #[cfg(any(feature = "tokio", feature = "smol", feature = "async-std", feature = "blocking"))]
    pub(crate) fn lazy(mut self) -> Self {
        self.config.recovery = self.config.recovery.lazy();
        self
    }

    /// Has calls fail with [`Error::Recovering`](crate::Error::Recovering) during an outage, rather
    /// than wait up to their deadline.
    #[must_use]
    pub fn fail_during_outage(mut self, fail: bool) -> Self {
        self.config.fail_during_outage = fail;
        self
    }

    /// Sets whether messages and acks that were accepted are still sent when the runtime stops or
    /// the process exits. That can delay an exit by a close timeout, and needs an `atexit` hook.
    /// Default: on.
    #[must_use]
    pub fn flush_at_exit(mut self, flush: bool) -> Self {
        self.flushes_at_exit = flush;
        self
    }

    /// Asks `provider` for credentials before each connect, and again before they expire, when the
    /// new secret is sent with `connection.update-secret`. It runs on a thread of its own, and may
    /// block.
    ///
    /// ```
    /// use amqp_sansio_adapters::{Credentials, Options};
    /// use std::time::Duration;
    ///
    /// let options = Options::new("amqps://broker.example.com")?.credentials_provider(|| {
    ///     let token = std::fs::read_to_string("/run/secrets/token")?;
    ///     Ok(Credentials::new(token.trim()).expires_in(Duration::from_secs(3600)))
    /// });
    /// # Ok::<(), amqp_sansio_adapters::Error>(())
    /// ```
    #[must_use]
    pub fn credentials_provider(
        self,
        provider: impl Fn() -> Result<Credentials, BoxError> + Send + Sync + 'static,
    ) -> Self {
        let provider = std::sync::Arc::new(provider);
        self.async_credentials_provider(move || {
            let provider = provider.clone();
            async move { crate::engine::unblock(move || provider()).await? }
        })
    }

    /// Like [`credentials_provider`](Self::credentials_provider), for a future. The driver runs it,
    /// so it must not block.
    #[must_use]
    pub fn async_credentials_provider<F>(
        mut self,
        provider: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Credentials, BoxError>> + Send + 'static,
    {
        self.provider = Some(Provider(std::sync::Arc::new(move || Box::pin(provider()))));
        self
    }

    /// Changes the core's settings: mechanisms, tuning, the handshake and close deadlines, limits.
    #[must_use]
    pub fn configure(mut self, change: impl Fn(ClientConfig) -> ClientConfig) -> Self {
        self.endpoints
            .iter_mut()
            .for_each(|uri| uri.config = change(std::mem::take(&mut uri.config)));
        self
    }

    /// Sets the username and the password, as they are, with no escapes.
    #[must_use]
    pub fn credentials(self, username: impl AsRef<[u8]>, password: impl AsRef<[u8]>) -> Self {
        self.configure(|config| config.credentials(&username, &password))
    }

    /// Sets the virtual host, as it is, with no escapes.
    #[must_use]
    pub fn virtual_host(self, name: impl AsRef<[u8]>) -> Self {
        self.configure(|config| config.virtual_host(&name))
    }

    /// Sets the name under which the broker's tools show the connection.
    #[must_use]
    pub fn connection_name(self, name: impl AsRef<str>) -> Self {
        self.configure(|config| config.connection_name(&name))
    }

    /// Sets the heartbeat period; zero turns heartbeats off. Default: at most 60 s.
    #[must_use]
    pub fn heartbeat(self, period: Duration) -> Self {
        self.configure(|config| config.heartbeat(period))
    }

    /// Sets the one deadline for the name lookup, TCP, TLS and the AMQP handshake. Default: 30 s.
    #[must_use]
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        self.configure(|config| config.handshake_timeout(timeout))
    }

    /// Sets how long a close may go without progress. Default: 10 s.
    #[must_use]
    pub fn close_timeout(self, timeout: Duration) -> Self {
        self.configure(|config| config.close_timeout(timeout))
    }

    /// Sets how long a call may wait for a reply, for room to publish, or for a confirm.
    /// Default: 60 s.
    #[must_use]
    pub fn call_timeout(mut self, timeout: Duration) -> Self {
        self.config.call_timeout = timeout;
        self
    }

    /// Sets the prefetch of consumers on channels that have not set their own; 0 is no limit.
    /// Default: it tunes itself, from 1 up to 1024, to what the application handles.
    #[must_use]
    pub fn prefetch(mut self, count: u16) -> Self {
        self.config.prefetch = Some(count);
        self
    }

    /// Sets the unwritten bytes at which publishing waits. Default: 256 KiB.
    #[must_use]
    pub fn send_buffer(mut self, bytes: usize) -> Self {
        self.config.send_buffer = bytes;
        self
    }

    /// Sets how far a channel may publish beyond its oldest unconfirmed message. Default: 65,536.
    #[must_use]
    pub fn confirm_window(mut self, messages: usize) -> Self {
        self.config.confirm_window = messages;
        self
    }

    /// Sets the bytes of unread deliveries, beyond what a prefetch bounds, at which reading pauses
    /// unless a reply is awaited. Default: 1 MiB.
    #[must_use]
    pub fn receive_buffer(mut self, bytes: usize) -> Self {
        self.config.receive_buffer = bytes;
        self
    }

    /// Sets the bytes of such deliveries at which reading pauses even if a reply is awaited. That
    /// call then fails with [`Error::Backlog`](crate::Error::Backlog). Default: 256 MiB.
    #[must_use]
    pub fn max_backlog(mut self, bytes: usize) -> Self {
        self.config.max_backlog = bytes;
        self
    }

    /// Trusts the authorities in this PEM file, in place of the system's or the URI's `cacertfile`.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn tls_ca_file(mut self, path: impl Into<std::path::PathBuf>) -> Self {
        self.tls.ca_file = Some(path.into());
        self
    }

    /// Shows the broker this PEM certificate chain, in place of the URI's `certfile` and `keyfile`.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn tls_identity_files(
        mut self,
        chain: impl Into<std::path::PathBuf>,
        key: impl Into<std::path::PathBuf>,
    ) -> Self {
        self.tls.identity_files = Some((chain.into(), key.into()));
        self
    }

    /// Uses this rustls configuration in place of the system's roots and any files. The URI
    /// must be an `amqps` one.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn tls_config(mut self, config: impl Into<std::sync::Arc<rustls::ClientConfig>>) -> Self {
        self.tls.config = Some(config.into());
        self
    }
}

/// What `connect` takes: a URI as a string, a [`Uri`], or [`Options`].
pub trait IntoOptions {
    /// Parses, if there is anything to parse.
    fn into_options(self) -> Result<Options>;
}

macro_rules! into_options {
    ($($($type:ty),* => |$value:ident| $convert:expr;)*) => {$($(
        impl IntoOptions for $type {
            fn into_options(self) -> Result<Options> {
                let $value = self;
                $convert
            }
        }
    )*)*};
}

into_options! {
    &str, &String => |uri| Options::new(uri);
    String => |uri| Options::new(&uri);
    Uri => |uri| Ok(uri.into());
    &Uri => |uri| Ok(uri.clone().into());
    Options => |options| Ok(options);
    &Options => |options| Ok(options.clone());
}
