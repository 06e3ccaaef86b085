use alloc::format;
use alloc::string::String;
use core::time::Duration;

use crate::recovery::Policy;
use crate::settings::settings;
use crate::{ClientConfig, TextRef, Uri};

settings! {
    /// How a [`Session`](super::Session) behaves.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Config {
        /// How a lost connection is recovered. Default: for as long as it takes.
        pub recovery: Policy = Policy::new(),
        /// Has calls fail with [`Recovering`](crate::Error::Recovering) during an outage, rather
        /// than wait. Default: off.
        pub fail_during_outage: bool = false,
        /// How long a caller should wait before it gives up with
        /// [`timeout_error`](super::Session::timeout_error). Default: 60 s.
        pub call_timeout: Duration = Duration::from_secs(60),
        /// The prefetch of consumers on channels that have set none; 0 is no limit. Default: it tunes
        /// itself.
        pub prefetch: Option<u16> | into = None,
        /// The unwritten bytes at which publishing waits. Default: 256 KiB.
        pub send_buffer: usize = 256 << 10,
        /// How far a channel may publish beyond its oldest unconfirmed message. Default: 65,536.
        pub confirm_window: usize = 1 << 16,
        /// The bytes of unread deliveries, beyond what a prefetch bounds, at which reading pauses
        /// unless a reply is awaited. Default: 1 MiB.
        pub receive_buffer: usize = 1 << 20,
        /// The bytes of such deliveries at which reading pauses even if a reply is awaited. That
        /// call then fails with [`Backlog`](super::Error::Backlog). Default: 256 MiB.
        pub max_backlog: usize = 256 << 20,
    }
}

impl Config {
    /// Brings the settings within an endpoint's limits, so that callers wait rather than fail.
    pub(super) fn fit(&mut self, endpoint: &ClientConfig) {
        self.send_buffer = self.send_buffer.min(endpoint.limits.max_output).max(1);
        self.confirm_window = self.confirm_window.min(endpoint.limits.max_outstanding).max(1);
        self.max_backlog = self.max_backlog.max(1);
        self.receive_buffer = self.receive_buffer.clamp(1, self.max_backlog);
    }
}

/// A broker that a session may connect to.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// What errors and notices call it.
    pub name: String,
    /// How to log in there.
    pub config: ClientConfig,
}

/// Names the endpoint by its host and port.
impl From<&Uri> for Endpoint {
    fn from(uri: &Uri) -> Self {
        let (host, port) = (TextRef::from(&uri.host), uri.port);
        let name = match host.contains(&b':') {
            true => format!("[{host}]:{port}"),
            false => format!("{host}:{port}"),
        };
        Self { name, config: uri.config.clone() }
    }
}
