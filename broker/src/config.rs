use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use amqp_sansio::{Limits, Secret, ServerConfig};
use regex_lite::Regex;

/// A broker's address, virtual hosts, users and limits.
///
/// By default it listens on a free loopback port, and guest/guest may do anything in `/`.
///
/// ```
/// use amqp_sansio_broker::{Broker, Config, Permissions, User};
///
/// let reader = Permissions::new("^$", "^$", "^orders")?;
/// let config = Config::new().user(User::new("audit", "secret").allow("shop", reader));
/// let broker = Broker::with_config(config)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) address: SocketAddr,
    pub(crate) virtual_hosts: BTreeSet<String>,
    pub(crate) users: BTreeMap<String, User>,
    pub(crate) memory_limit: usize,
    pub(crate) consumer_timeout: Option<Duration>,
    pub(crate) server: ServerConfig,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<std::sync::Arc<futures_rustls::rustls::ServerConfig>>,
}

impl Default for Config {
    fn default() -> Self {
        let server = ServerConfig::new()
            .mechanisms("PLAIN AMQPLAIN ANONYMOUS")
            .property("product", env!("CARGO_PKG_NAME"))
            .capability("consumer_priorities", true)
            .capability("direct_reply_to", true)
            .limits(Limits::new().max_body_size(16 << 20));
        let config = Self {
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            virtual_hosts: BTreeSet::new(),
            users: BTreeMap::new(),
            memory_limit: 1 << 30,
            consumer_timeout: Some(Duration::from_secs(30 * 60)),
            server,
            #[cfg(feature = "tls")]
            tls: None,
        };
        config.virtual_host("/").user(User::new("guest", "guest").loopback_only(true))
    }
}

impl Config {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the address to listen on. Port 0 takes a free one.
    #[must_use]
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.address = address;
        self
    }

    /// Adds a virtual host.
    #[must_use]
    pub fn virtual_host(mut self, name: impl Into<String>) -> Self {
        self.virtual_hosts.insert(name.into());
        self
    }

    /// Adds a user, or replaces the one of that name, and adds the virtual hosts that it names.
    #[must_use]
    pub fn user(mut self, user: User) -> Self {
        self.virtual_hosts.extend(user.permissions.keys().cloned());
        self.users.insert(user.name.clone(), user);
        self
    }

    /// Removes a user, such as `guest`.
    #[must_use]
    pub fn without_user(mut self, name: &str) -> Self {
        self.users.remove(name);
        self
    }

    /// Sets the bytes of messages at which publishers are blocked. Default: 1 GiB.
    #[must_use]
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.memory_limit = bytes;
        self
    }

    /// Sets how long a delivery may stay unsettled before its channel is closed with 406, unless its
    /// queue has an `x-consumer-timeout`. `None` is for ever. Default: 30 minutes.
    #[must_use]
    pub fn consumer_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.consumer_timeout = timeout.into();
        self
    }

    /// Changes what each connection is offered: tuning, deadlines, and limits such as the largest
    /// body, which is RabbitMQ 4's 16 MiB by default.
    #[must_use]
    pub fn configure(mut self, change: impl FnOnce(ServerConfig) -> ServerConfig) -> Self {
        self.server = change(self.server);
        self
    }

    /// Serves TLS on the port. Pipes stay plain.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn tls_config(
        mut self,
        config: impl Into<std::sync::Arc<futures_rustls::rustls::ServerConfig>>,
    ) -> Self {
        self.tls = Some(config.into());
        self
    }
}

/// Somebody who may log in.
#[derive(Clone, Debug)]
pub struct User {
    pub(crate) name: String,
    pub(crate) password: Secret<'static>,
    pub(crate) loopback_only: bool,
    permissions: BTreeMap<String, Permissions>,
}

impl User {
    /// A user who may do anything in every virtual host, until [`allow`](Self::allow) narrows that.
    pub fn new(name: impl Into<String>, password: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            password: password.into().into(),
            loopback_only: false,
            permissions: BTreeMap::new(),
        }
    }

    /// Lets the user into a virtual host, and from now on into no other that is not named so.
    #[must_use]
    pub fn allow(mut self, virtual_host: impl Into<String>, permissions: Permissions) -> Self {
        self.permissions.insert(virtual_host.into(), permissions);
        self
    }

    /// Refuses the user's logins from other machines, as for the default guest.
    #[must_use]
    pub fn loopback_only(mut self, loopback_only: bool) -> Self {
        self.loopback_only = loopback_only;
        self
    }

    pub(crate) fn permissions_in(&self, virtual_host: &str) -> Option<Permissions> {
        if self.permissions.is_empty() {
            Some(Permissions::all())
        } else {
            self.permissions.get(virtual_host).cloned()
        }
    }
}

/// Which queues and exchanges a user may configure, write to and read from.
#[derive(Clone, Debug)]
pub struct Permissions([Option<Regex>; 3]);

/// Why one of the patterns for [`Permissions`] is no regular expression.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct PatternError(regex_lite::Error);

#[derive(Clone, Copy)]
pub(crate) enum Access {
    Configure,
    Write,
    Read,
}

impl Permissions {
    /// Everything.
    pub fn all() -> Self {
        Self([None, None, None])
    }

    /// Regular expressions over names, as `rabbitmqctl set_permissions` takes them. The empty one
    /// allows nothing, and the default exchange is called `amq.default`.
    pub fn new(configure: &str, write: &str, read: &str) -> Result<Self, PatternError> {
        let compile = |pattern| match pattern {
            ".*" => Ok(None),
            "" => Regex::new("^$").map(Some).map_err(PatternError),
            pattern => Regex::new(pattern).map(Some).map_err(PatternError),
        };
        Ok(Self([compile(configure)?, compile(write)?, compile(read)?]))
    }

    #[inline]
    pub(crate) fn allows(&self, access: Access, name: &[u8]) -> bool {
        self.0[access as usize]
            .as_ref()
            .is_none_or(|pattern| pattern.is_match(&String::from_utf8_lossy(name)))
    }
}
