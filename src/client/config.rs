use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use super::Auth;
use crate::connection::tuning::{self, Tuning};
use crate::settings::settings;
use crate::{Limits, Secret, Table, Text, ToField};

settings! {
    /// How a client logs in, and what it asks for. A [`Uri`](crate::Uri) gives one too.
    ///
    /// ```
    /// use amqp_sansio::ClientConfig;
    /// use std::time::Duration;
    ///
    /// let config = ClientConfig::new()
    ///     .credentials("billing", "p@ss/word")
    ///     .virtual_host("production")
    ///     .connection_name("invoice worker")
    ///     .heartbeat(Duration::from_secs(20));
    /// ```
    #[derive(Clone, Debug)]
    pub struct ClientConfig {
        /// Default: `guest`.
        pub username: Text<'static> | text = "guest".into(),
        /// Default: `guest`.
        pub password: Secret<'static> | text = "guest".into(),
        /// Default: `/`.
        pub virtual_host: Text<'static> | text = "/".into(),
        /// The SASL mechanisms to use; the first that the server offers is taken. Default: PLAIN,
        /// then AMQPLAIN.
        pub auth: Vec<Auth> | into = vec![Auth::Plain, Auth::AmqPlain],
        /// How the client introduces itself. Default: product, version, platform and capabilities.
        pub properties: Table<'static> = tuning::introduction(),
        /// The most channels. The server's limit applies if it is lower, or if this is 0. Default: 0.
        pub channel_max: u16 = 0,
        /// The largest frame, at least 4096; RabbitMQ 4.1 and later need 8192. The server's limit
        /// applies if it is lower, or if this is 0. Default: 131,072.
        pub frame_max: u32 = Tuning::DEFAULT.frame_max,
        /// The heartbeat period, rounded up to seconds; zero turns heartbeats off. Default: `None`,
        /// which takes the server's suggestion, or 60 s if that is longer or none.
        pub heartbeat: Option<Duration> | into = None,
        /// How long the handshake may take. Default: 30 s.
        pub handshake_timeout: Duration = Duration::from_secs(30),
        /// How long a close may take. It starts anew while earlier output is still being written.
        /// Default: 10 s.
        pub close_timeout: Duration = Duration::from_secs(10),
        /// Bounds on memory.
        pub limits: Limits = Limits::new(),
    }
}

impl ClientConfig {
    /// Sets the username and the password, as they are, with no escapes.
    #[must_use]
    pub fn credentials(self, username: impl AsRef<[u8]>, password: impl AsRef<[u8]>) -> Self {
        self.username(username).password(password)
    }

    /// Sets the name under which the server's tools show the connection.
    #[must_use]
    pub fn connection_name(self, name: impl AsRef<str>) -> Self {
        self.property("connection_name", name.as_ref())
    }

    /// Sets one of the [`properties`](#structfield.properties).
    #[must_use]
    pub fn property(mut self, key: &str, value: impl ToField) -> Self {
        self.properties.insert(key, value);
        self
    }

    /// Announces or withdraws a capability.
    #[must_use]
    pub fn capability(mut self, name: &str, supported: bool) -> Self {
        tuning::set_capability(&mut self.properties, name, supported);
        self
    }
}
