use std::time::Duration;

use amqp_sansio::ServerConfig;

/// How the handles behave.
#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) call_timeout: Duration,
    pub(super) send_buffer: usize,
    pub(super) receive_buffer: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            call_timeout: Duration::from_secs(60),
            send_buffer: 256 << 10,
            receive_buffer: 1 << 20,
        }
    }
}

/// How a server treats its connections. One value serves them all.
#[derive(Clone, Debug, Default)]
pub struct ServerOptions {
    pub(super) config: ServerConfig,
    pub(super) tls: crate::tls::ServerSettings,
    pub(super) settings: Settings,
}

impl From<ServerConfig> for ServerOptions {
    fn from(config: ServerConfig) -> Self {
        Self { config, ..Self::default() }
    }
}

impl ServerOptions {
    /// The default [`ServerConfig`], with no TLS. For another, use `From`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how long a call may wait for room or for its turn. Default: 60 s.
    #[must_use]
    pub fn call_timeout(mut self, timeout: Duration) -> Self {
        self.settings.call_timeout = timeout;
        self
    }

    /// Sets the unwritten bytes at which sending a message waits. Default: 256 KiB.
    #[must_use]
    pub fn send_buffer(mut self, bytes: usize) -> Self {
        self.settings.send_buffer = bytes.max(1);
        self
    }

    /// Sets the bytes of unread events at which reading from the client pauses. Default: 1 MiB.
    #[must_use]
    pub fn receive_buffer(mut self, bytes: usize) -> Self {
        self.settings.receive_buffer = bytes.max(1);
        self
    }

    /// Serves TLS with this rustls configuration.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn tls_config(mut self, config: impl Into<std::sync::Arc<rustls::ServerConfig>>) -> Self {
        self.tls.config = Some(config.into());
        self
    }

    /// Serves TLS with a certificate chain and its key, from PEM files. With `client_ca`, every
    /// client must show a certificate that this authority signed.
    #[cfg(feature = "tls")]
    pub fn tls_files(
        self,
        chain: impl AsRef<std::path::Path>,
        key: impl AsRef<std::path::Path>,
        client_ca: Option<&std::path::Path>,
    ) -> crate::Result<Self> {
        Ok(self.tls_config(crate::tls::server_config(chain.as_ref(), key.as_ref(), client_ca)?))
    }
}
