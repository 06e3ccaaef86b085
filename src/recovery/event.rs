use core::fmt;
use core::time::Duration;

use super::ChannelSettings;
use crate::{ChannelId, CloseReason, Error, Secret, Text, client};

/// What a [`RecoveringClient`](super::RecoveringClient) gives: the client's events, and the steps of
/// recovery.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<'a> {
    /// One of the client's events, but never its `ChannelClosed`.
    Client(client::Event<'a>),
    /// A channel has ended, and its consumers with it. It is not restored.
    ChannelClosed {
        /// The channel.
        channel: ChannelId,
        /// Who closed it, and why.
        reason: CloseReason,
        /// What had been asked for on the channel, for opening another like it.
        settings: ChannelSettings,
    },
    /// Drop the socket, if there still is one, and open a new one to this endpoint. If that fails,
    /// call `handle_eof` or `handle_transport_error`. The handshake deadline runs from now.
    Dial {
        /// The index of the endpoint.
        endpoint: usize,
        /// The number of the attempt since the start or the loss, counted from 1.
        attempt: u32,
    },
    /// An attempt has failed.
    AttemptFailed {
        /// The index of the endpoint that was tried.
        endpoint: usize,
        /// Why the attempt failed.
        cause: Error,
    },
    /// The connection is lost, for this reason. Until `Recovered`, commands fail with
    /// [`Error::Recovering`], except that a publish is taken as soon as it is safe. All earlier delivery
    /// tags are stale for good.
    Lost(Error),
    /// A queue that the server named has a new name. Commands may go on using the old one.
    QueueRenamed {
        /// The name until now.
        old: Text<'static>,
        /// The name from now on.
        new: Text<'static>,
    },
    /// The broker refuses to restore something for now. It is tried again while the rest goes on. A
    /// publish to an exchange that waits fails with [`Error::Recovering`].
    Waiting {
        /// What waits.
        entity: Entity,
        /// The refusal of it, or of something that it needs.
        cause: Error,
    },
    /// What was waiting is restored.
    Restored(Entity),
    /// The broker has closed the channel over a consumer that was being restored, or given a new
    /// prefetch. It is open again, and for it alone all is as after a lost connection.
    ChannelRestarted {
        /// The channel.
        channel: ChannelId,
        /// The refusal.
        cause: Error,
    },
    /// Something is not restored, and is not tried again. Either an exchange or a queue is there but
    /// the broker refuses its declaration, and it is used as it is; or it has waited for the policy's
    /// `lock_timeout`, and is forgotten.
    NotRestored {
        /// What could not be restored.
        entity: Entity,
        /// The server's refusal.
        cause: Error,
    },
    /// Commands work again. What is `Waiting` follows later.
    Recovered,
    /// No more attempts are made. From now on `receive` gives the last one's error.
    GaveUp,
    /// The credentials will soon expire: call `set_credentials`. This repeats until that is done.
    CredentialsDue,
}

impl Event<'_> {
    /// Copies whatever is borrowed from the input.
    pub fn into_owned(self) -> Event<'static> {
        match self {
            Self::Client(event) => Event::Client(event.into_owned()),
            Self::ChannelClosed { channel, reason, settings } => {
                Event::ChannelClosed { channel, reason, settings }
            }
            Self::Dial { endpoint, attempt } => Event::Dial { endpoint, attempt },
            Self::AttemptFailed { endpoint, cause } => Event::AttemptFailed { endpoint, cause },
            Self::Lost(cause) => Event::Lost(cause),
            Self::QueueRenamed { old, new } => Event::QueueRenamed { old, new },
            Self::Waiting { entity, cause } => Event::Waiting { entity, cause },
            Self::Restored(entity) => Event::Restored(entity),
            Self::ChannelRestarted { channel, cause } => Event::ChannelRestarted { channel, cause },
            Self::NotRestored { entity, cause } => Event::NotRestored { entity, cause },
            Self::Recovered => Event::Recovered,
            Self::GaveUp => Event::GaveUp,
            Self::CredentialsDue => Event::CredentialsDue,
        }
    }
}

/// Something that recovery restores.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Entity {
    /// The exchange of this name.
    Exchange(Text<'static>),
    /// The queue of this name.
    Queue(Text<'static>),
    /// A binding.
    Binding {
        /// The exchange that it routes from.
        source: Text<'static>,
        /// The queue or the exchange that it routes to.
        destination: Text<'static>,
        /// Its key.
        routing_key: Text<'static>,
    },
    /// A consumer.
    Consumer {
        /// Its channel.
        channel: ChannelId,
        /// Its name.
        consumer_tag: Text<'static>,
    },
}

impl fmt::Display for Entity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exchange(name) => write!(f, "exchange '{name}'"),
            Self::Queue(name) => write!(f, "queue '{name}'"),
            Self::Binding { source, destination, routing_key } => {
                write!(f, "binding from '{source}' to '{destination}' with key '{routing_key}'")
            }
            Self::Consumer { channel, consumer_tag } => {
                write!(f, "consumer '{consumer_tag}' on channel {channel}")
            }
        }
    }
}

/// A password or a token, and perhaps how long it lasts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credentials {
    pub(super) username: Option<Text<'static>>,
    pub(super) secret: Secret<'static>,
    pub(super) lifetime: Option<Duration>,
}

impl Credentials {
    /// A secret for the configured username, which does not expire.
    pub fn new(secret: impl AsRef<[u8]>) -> Self {
        Self { username: None, secret: secret.as_ref().to_vec().into(), lifetime: None }
    }

    /// Sets the username, for the next login.
    #[must_use]
    pub fn username(self, username: impl AsRef<[u8]>) -> Self {
        Self { username: Some(username.as_ref().to_vec().into()), ..self }
    }

    /// Sets how long the secret lasts from now. New ones are asked for after three quarters of that.
    #[must_use]
    pub fn expires_in(self, lifetime: Duration) -> Self {
        Self { lifetime: Some(lifetime), ..self }
    }
}
