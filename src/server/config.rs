use core::time::Duration;

use crate::connection::tuning::{self, Tuning};
use crate::settings::settings;
use crate::{Limits, Table, Text, ToField};

settings! {
    /// What a server offers. It has no users: the application judges every login.
    #[derive(Clone, Debug)]
    pub struct ServerConfig {
        /// The SASL mechanisms on offer, between spaces. Default: `PLAIN AMQPLAIN`.
        pub mechanisms: Text<'static> | text = "PLAIN AMQPLAIN".into(),
        /// How the server introduces itself. Default: product, version, platform and capabilities.
        pub properties: Table<'static> = tuning::introduction(),
        /// The most channels, or 0 for 65,535. Default: 2047.
        pub channel_max: u16 = Tuning::DEFAULT.channel_max,
        /// The largest frame, at least 4096, or 0 for the client's choice. Default: 131,072.
        pub frame_max: u32 = Tuning::DEFAULT.frame_max,
        /// The suggested heartbeat period. The client's choice is final. Default: 60 s.
        pub heartbeat: Duration = Tuning::DEFAULT.heartbeat,
        /// How long the handshake may take, the application's decisions included. Default: 10 s.
        pub handshake_timeout: Duration = Duration::from_secs(10),
        /// How long a close may take. It starts anew while earlier output is still being written.
        /// Default: 10 s.
        pub close_timeout: Duration = Duration::from_secs(10),
        /// Makes a client's close a [`Request`](super::Event::Request), which the application
        /// accepts once the earlier publishes are safe, as a proxy must. Default: off, and the core
        /// answers at once.
        pub defer_closes: bool = false,
        /// Passes on what RabbitMQ refuses with 540: immediate publishes, a prefetch size, recover
        /// without requeue, and pausing with `channel.flow`. Default: off, and the core refuses too.
        pub legacy_features: bool = false,
        /// Bounds on memory.
        pub limits: Limits = Limits::new(),
    }
}

impl ServerConfig {
    /// Sets one of the [`properties`](#structfield.properties).
    #[must_use]
    pub fn property(mut self, key: &str, value: impl ToField) -> Self {
        self.properties.insert(key, value);
        self
    }

    /// Announces or withdraws a capability, such as `direct_reply_to`.
    #[must_use]
    pub fn capability(mut self, name: &str, supported: bool) -> Self {
        tuning::set_capability(&mut self.properties, name, supported);
        self
    }
}
