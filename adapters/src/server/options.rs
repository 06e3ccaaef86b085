use std::time::Duration;

use amqp_sansio::ServerConfig;

use crate::options::HandleSettings;

/// How a server treats its connections. One value serves them all.
#[derive(Clone, Debug, Default)]
pub struct ServerOptions {
    pub(super) config: ServerConfig,
    pub(super) tls: crate::tls::ServerSettings,
    pub(super) handles: HandleSettings,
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
        self.handles.call_timeout = timeout;
        self
    }

    /// Sets the unwritten bytes at which sending a message waits. Default: 256 KiB.
    #[must_use]
    pub fn send_buffer(mut self, bytes: usize) -> Self {
        self.handles.send_buffer = bytes.max(1);
        self
    }

    /// Sets the bytes of unread events at which reading from the client pauses. Default: 1 MiB.
    #[must_use]
    pub fn receive_buffer(mut self, bytes: usize) -> Self {
        self.handles.receive_buffer = bytes.max(1);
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
