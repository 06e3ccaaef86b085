use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use super::Topic;
use crate::client::Returned;
use crate::recovery::Entity;
use crate::{Side, Text};

/// A result whose error is a session's [`Error`].
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// Why a call on a [`Session`](super::Session) has no result, yet or ever.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Not yet. Nothing has changed; call again after [`Ready`](super::Event::Ready) for this topic.
    #[error("still waiting for {}", .0.awaited())]
    Pending(Topic),
    /// The caller's mistake, the broker's refusal, or the end of the channel or the connection.
    #[error(transparent)]
    Client(#[from] crate::Error),
    /// Several endpoints were given, and each has failed. These are their names and the reasons.
    #[error("every endpoint failed:{}", .0.iter().map(|(name, cause)| alloc::format!(" [{name}] {cause}")).collect::<String>())]
    EndpointsFailed(Vec<(String, crate::Error)>),
    /// The caller gave up waiting for this. A request may yet take effect.
    #[error("timed out waiting for {0}")]
    Timeout(&'static str),
    /// The caller gave up before the first connection had opened. This is why an attempt failed.
    #[error("timed out waiting for the connection to open: {0}")]
    NotConnected(#[source] crate::Error),
    /// One entity of a topology is malformed, or the broker has refused it.
    #[error("cannot declare {entity}: {cause}")]
    NotDeclared {
        /// Which.
        entity: Box<Entity>,
        /// Why.
        #[source]
        cause: crate::Error,
    },
    /// The caller gave up while the broker was blocking the connection, for this reason.
    #[error("timed out while the broker blocks publishing: {0}")]
    Blocked(Box<Text<'static>>),
    /// What the call waits for lies behind more unread deliveries than may be held.
    #[error(
        "a consumer with no prefetch limit has fallen max_backlog bytes behind; nothing more is read until it catches up"
    )]
    Backlog,
    /// The broker could not take the message.
    #[error("the broker nacked the message")]
    Nacked,
    /// The message was mandatory and reached no queue. The return is given if it could be matched.
    #[error("the broker returned the message: it reached no queue")]
    Returned(Option<Box<Returned<'static>>>),
    /// No confirm came, for this reason. The broker may or may not have the message.
    #[error("the message may be lost: {0}")]
    Unconfirmed(#[source] Box<Error>),
    /// Publishes failed, and nobody had asked for their outcomes.
    #[error("{count} of the publishes failed; the first: {first}")]
    PublishesFailed {
        /// How many.
        count: u64,
        /// What became of the first.
        #[source]
        first: Box<Error>,
    },
    /// The broker cancelled the consumer, as it does when the queue is deleted or its node fails.
    #[error("the broker cancelled the consumer")]
    ConsumerCancelled,
    /// This many deliveries were dropped unsettled, and they fill the consumer's prefetch.
    #[error(
        "{0} deliveries were dropped without an ack, a requeue or a reject, and fill the prefetch"
    )]
    DroppedUnsettled(usize),
    /// The delivery is settled already, came to a no-ack consumer, or is another channel's.
    #[error("the delivery is settled already, came to a no-ack consumer, or is another channel's")]
    NotSettleable,
}

impl Error {
    /// Whether this is an ordinary close by the application, and so no failure.
    pub(super) fn is_own_close(&self) -> bool {
        let Self::Client(error) = self else { return false };
        error.close_reason().is_some_and(|why| why.is_normal() && why.initiator == Side::Client)
    }

    /// Fails with the reason for an end, unless the application asked for that end.
    pub(super) fn unless_own_close(end: Option<&Self>) -> Result<()> {
        end.filter(|end| !end.is_own_close()).cloned().map_or(Ok(()), Err)
    }
}

impl From<crate::Fault> for Error {
    fn from(fault: crate::Fault) -> Self {
        Self::Client(crate::Error::local(fault))
    }
}
