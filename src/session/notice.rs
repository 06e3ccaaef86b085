use alloc::string::String;
use core::fmt;

use super::Error;
use crate::client::Returned;
use crate::recovery::Entity;
use crate::{ChannelId, CloseReason, Side, Text};

/// Something that happened to a session. `Display` gives its line for a log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Notice {
    /// An endpoint is being dialled. Attempts count from 1 in each outage.
    Connecting { endpoint: String, attempt: u32 },
    /// An attempt has failed.
    AttemptFailed { endpoint: String, cause: crate::Error },
    /// The first connection is open, and calls are taken.
    Opened,
    /// The connection is lost, for this reason, and will be recovered.
    Lost(crate::Error),
    /// A queue that the broker named has a new name. Calls may go on using the old one.
    QueueRenamed { old: Text<'static>, new: Text<'static> },
    /// The broker refuses to restore something for now. It is tried again while the rest goes on.
    Waiting { entity: Entity, cause: crate::Error },
    /// What was waiting is restored.
    Restored(Entity),
    /// The broker has closed a channel over a consume that the application has not made. It is open again.
    ChannelRestarted { channel: ChannelId, cause: crate::Error },
    /// Something is not restored as it was declared, and is not tried again.
    NotRestored { entity: Entity, cause: crate::Error },
    /// The connection works again.
    Recovered,
    /// Recovery has given up.
    GaveUp,
    /// The broker is short of a resource, for this reason, and publishes wait.
    Blocked(Text<'static>),
    /// Publishes go on. After the loss of a blocked connection, this comes just before `Recovered`.
    Unblocked,
    /// A mandatory message reached no queue.
    Returned(Returned<'static>),
    /// A channel has closed.
    ChannelClosed { channel: ChannelId, reason: CloseReason },
    /// The broker has cancelled a consumer.
    ConsumerCancelled { channel: ChannelId, consumer_tag: Text<'static> },
    /// No-ack deliveries are lost, because their consumer was released before it had read them.
    DeliveriesDropped { channel: ChannelId, count: usize },
    /// Deliveries that had waited too long, or came to too much, were given back unseen.
    GivenBack { queue: Text<'static>, count: usize },
    /// The application holds all that a tuned prefetch allows, and has long waited for more.
    PrefetchFull { queue: Text<'static>, held: usize },
    /// A released consumer has given back, unseen, a message that a quorum queue had taken back twice
    /// or more. Each return counts toward the queue's delivery limit.
    ReturnedAgain { queue: Text<'static> },
    /// A consumer gets nothing more, because so many of its deliveries were dropped unsettled.
    ConsumerStalled { channel: ChannelId, consumer_tag: Text<'static>, dropped: usize },
    /// Other consumers get nothing, because this one has no prefetch limit and is not read.
    ReadingPaused { channel: ChannelId, consumer_tag: Text<'static> },
    /// Publishes have failed whose outcomes nobody will ask for. The first comes at once, and then
    /// at most one a second for each channel.
    PublishesFailed { channel: ChannelId, error: Error },
    /// The session has ended, for this reason.
    Ended(Error),
}

/// How much a [`Notice`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    /// It is the ordinary course of things.
    Debug,
    /// An operator may want to know.
    Info,
    /// Messages are delayed or lost.
    Warn,
}

impl Notice {
    /// The level to log it at. `None` for what can come with every message or channel.
    pub fn level(&self) -> Option<Level> {
        Some(match self {
            Self::Returned(_) | Self::GaveUp => return None,
            Self::ChannelClosed { reason, .. }
                if reason.is_normal() && reason.initiator == Side::Client =>
            {
                return None;
            }
            Self::Connecting { .. } | Self::Opened => Level::Debug,
            Self::Ended(reason) if reason.is_own_close() => Level::Debug,
            Self::AttemptFailed { cause, .. } if cause.code().is_some() => Level::Warn,
            Self::AttemptFailed { .. }
            | Self::Restored(_)
            | Self::QueueRenamed { .. }
            | Self::Recovered
            | Self::Unblocked => Level::Info,
            _ => Level::Warn,
        })
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connecting { endpoint, attempt } => {
                write!(f, "connecting to {endpoint}, attempt {attempt}")
            }
            Self::AttemptFailed { endpoint, cause } => {
                write!(f, "attempt failed at {endpoint}: {cause}")
            }
            Self::Opened => f.write_str("connection opened"),
            Self::Lost(cause) => write!(f, "connection lost; recovering: {cause}"),
            Self::QueueRenamed { old, new } => write!(f, "queue '{old}' is renamed to '{new}'"),
            Self::NotRestored { entity, cause } => write!(f, "{entity} is not restored: {cause}"),
            Self::Waiting { entity, cause } => write!(f, "{entity} waits to be restored: {cause}"),
            Self::Restored(entity) => write!(f, "{entity} is restored"),
            Self::ChannelRestarted { channel, cause } => {
                write!(
                    f,
                    "channel {channel} is opened again, and its deliveries are requeued: {cause}"
                )
            }
            Self::Recovered => f.write_str("connection recovered"),
            Self::GaveUp => f.write_str("recovery has given up"),
            Self::Blocked(reason) => write!(f, "the broker blocks publishing: {reason}"),
            Self::Unblocked => f.write_str("the broker allows publishing again"),
            Self::Returned(message) => {
                write!(f, "a message with the key '{}' reached no queue", message.routing_key())
            }
            Self::ChannelClosed { channel, reason } => write!(f, "channel {channel} {reason}"),
            Self::ConsumerCancelled { channel, consumer_tag } => {
                write!(f, "the broker cancelled consumer '{consumer_tag}' on channel {channel}")
            }
            Self::DeliveriesDropped { channel, count } => {
                write!(f, "a no-ack consumer on channel {channel} left {count} deliveries unread")
            }
            Self::GivenBack { queue, count } => write!(
                f,
                "{count} deliveries of '{queue}' waited for a slow consumer, and are given back"
            ),
            Self::PrefetchFull { queue, held } => write!(
                f,
                "a consumer of '{queue}' gets nothing until it settles some of the {held} deliveries that it holds; set a prefetch to hold more"
            ),
            Self::ReturnedAgain { queue } => write!(
                f,
                "a message of '{queue}' is nearing its delivery limit, since consumers are dropped before they read it"
            ),
            Self::PublishesFailed { channel, error } => {
                write!(f, "on channel {channel}, {error}")
            }
            Self::ConsumerStalled { channel, consumer_tag, dropped } => {
                let cause = Error::DroppedUnsettled(*dropped);
                write!(f, "consumer '{consumer_tag}' on channel {channel} has stalled: {cause}")
            }
            Self::ReadingPaused { channel, consumer_tag } => write!(
                f,
                "other consumers get nothing until '{consumer_tag}' on channel {channel}, which has no prefetch limit, is read"
            ),
            Self::Ended(reason) => write!(f, "connection ended: {reason}"),
        }
    }
}
