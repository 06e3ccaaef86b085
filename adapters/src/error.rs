use std::fmt::{self, Display};
use std::io;
use std::sync::Arc;

use amqp_sansio::client::Returned;
use amqp_sansio::recovery::Entity;
use amqp_sansio::{CloseReason, Fault, ReplyCode, Text, UriError, session};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed, or a channel or a connection ended. Every waiter gets its own clone.
#[derive(Clone)]
#[non_exhaustive]
pub enum Error {
    /// The URI is malformed.
    Uri(UriError),
    /// The TLS settings cannot be used, for this reason.
    TlsSetup(Arc<str>),
    /// The name lookup, TCP or TLS failed.
    Connect {
        /// The host and the port.
        endpoint: Arc<str>,
        /// What happened, for the last address that was tried.
        cause: Arc<io::Error>,
    },
    /// Several endpoints were given, and each has failed. These are the reasons, in their order.
    EndpointsFailed(Arc<[(Arc<str>, Error)]>),
    /// The credentials provider failed, for this reason.
    Credentials(Arc<dyn std::error::Error + Send + Sync>),
    /// The connection is lost and is being recovered, or the exchange waits to be restored. Nothing
    /// was sent.
    Recovering,
    /// The connection was lost after this channel had published without confirms. Reported once,
    /// by the next call on the channel. That call sends nothing.
    MessagesMayBeLost,
    /// The connection was lost in the middle of this channel's transaction, of which nothing takes
    /// effect. A commit, which fails, or a rollback begins the next.
    TransactionAborted,
    /// The transport failed.
    Io(Arc<io::Error>),
    /// The channel is closed. This is how a broker refuses a request or a publish.
    ChannelClosed(Box<CloseReason>),
    /// The broker refused an earlier request and closed the channel, for this reason. This one has
    /// had no effect, and can be made again on another channel.
    NotCarriedOut(Box<CloseReason>),
    /// The connection is closed.
    ConnectionClosed(Box<CloseReason>),
    /// The caller's mistake, such as a name that is too long. Nothing was sent.
    Misuse(Fault),
    /// Any other of the core's errors: a peer's violation, missed heartbeats, a handshake that
    /// failed, a dropped socket, a limit that leaves no room just now.
    Protocol(amqp_sansio::Error),
    /// The deadline passed while waiting for this. A request may yet take effect.
    Timeout(&'static str),
    /// The deadline passed before the first connection had opened. This is why an attempt failed.
    NotConnected(Box<Error>),
    /// One entity of a topology is malformed, or the broker has refused it. Those before it are
    /// declared, unless it is malformed, and those after it are not.
    NotDeclared {
        /// Which.
        entity: Box<Entity>,
        /// Why.
        cause: Box<Error>,
    },
    /// The deadline passed while the broker was blocking publishers, for this reason.
    Blocked(Arc<Text<'static>>),
    /// What the call waits for lies behind more unread deliveries than may be held.
    Backlog,
    /// The broker could not take the message.
    Nacked,
    /// The message was mandatory and reached no queue. The return is given if it could be matched.
    Returned(Option<Arc<Returned<'static>>>),
    /// No confirm came, for this reason. The broker may or may not have the message.
    Unconfirmed(Box<Error>),
    /// Publishes failed, and nobody had awaited their confirmations.
    PublishesFailed {
        /// How many.
        count: u64,
        /// What became of the first.
        first: Box<Error>,
    },
    /// The broker cancelled the consumer, as it does when the queue is deleted or its node fails.
    ConsumerCancelled,
    /// This many deliveries were dropped unsettled, as by an early return, and they fill the
    /// consumer's prefetch. The broker sends no more, and takes them back when the channel closes or
    /// at [`Channel::recover`](crate::Channel::recover).
    DroppedUnsettled(usize),
    /// The delivery is settled already, came to a no-ack consumer, or is another channel's.
    NotSettleable,
    /// The message has no `reply_to`, so it cannot be replied to.
    NoReplyTo,
    /// The connection's [`Driver`](crate::Driver) was dropped, as it is when its runtime stops.
    DriverStopped,
}

impl Error {
    /// The close behind the error, if a close was its cause: who sent it, with its code, its text
    /// and the method that failed.
    pub fn close_reason(&self) -> Option<&CloseReason> {
        match self {
            Self::ChannelClosed(reason)
            | Self::NotCarriedOut(reason)
            | Self::ConnectionClosed(reason) => Some(reason),
            Self::Unconfirmed(cause)
            | Self::NotConnected(cause)
            | Self::NotDeclared { cause, .. }
            | Self::PublishesFailed { first: cause, .. } => cause.close_reason(),
            _ => None,
        }
    }

    /// The reply code of the close behind the error, such as 404. A request that was
    /// [not carried out](Self::NotCarriedOut) has none, since the refusal is another's.
    pub fn code(&self) -> Option<ReplyCode> {
        match self {
            Self::Protocol(error) => error.code(),
            Self::NotCarriedOut(_) => None,
            _ => self.close_reason().map(|reason| reason.code),
        }
    }

    /// Whether a deadline passed: a call's, a connect's, a close's, or that of the peer's heartbeats.
    pub fn is_timeout(&self) -> bool {
        match self {
            Self::Timeout(_) | Self::NotConnected(_) | Self::Blocked(_) => true,
            Self::Connect { cause, .. } | Self::Io(cause) => {
                cause.kind() == io::ErrorKind::TimedOut
            }
            Self::Credentials(cause) => cause
                .downcast_ref::<io::Error>()
                .is_some_and(|e| e.kind() == io::ErrorKind::TimedOut),
            Self::EndpointsFailed(causes) => causes.iter().all(|(_, cause)| cause.is_timeout()),
            Self::Unconfirmed(cause) | Self::PublishesFailed { first: cause, .. } => {
                cause.is_timeout()
            }
            Self::Protocol(error) => error.is_timeout(),
            _ => false,
        }
    }

    /// Whether the same work can succeed later with no change, though perhaps on a new channel or
    /// connection. It is false for the caller's mistakes and the broker's refusals.
    ///
    /// A publish that is made again after [`Unconfirmed`](Self::Unconfirmed) may arrive twice.
    pub fn is_retryable(&self) -> bool {
        match self {
            // TLS reports a certificate or a protocol that will never do as invalid data.
            Self::Connect { cause, .. } => cause.kind() != io::ErrorKind::InvalidData,
            Self::EndpointsFailed(causes) => causes.iter().any(|(_, cause)| cause.is_retryable()),
            Self::Unconfirmed(cause) | Self::PublishesFailed { first: cause, .. } => {
                cause.is_retryable()
            }
            Self::ConnectionClosed(reason) => {
                amqp_sansio::Error::ConnectionClosed(reason.clone()).is_retryable()
            }
            Self::Protocol(error) => error.is_retryable(),
            Self::Credentials(_)
            | Self::NotCarriedOut(_)
            | Self::Recovering
            | Self::MessagesMayBeLost
            | Self::TransactionAborted
            | Self::Io(_)
            | Self::Timeout(_)
            | Self::NotConnected(_)
            | Self::Blocked(_)
            | Self::Backlog
            | Self::Nacked
            | Self::ConsumerCancelled => true,
            _ => false,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Uri(error) => error.fmt(f),
            Self::TlsSetup(reason) => write!(f, "cannot set up TLS: {reason}"),
            Self::Connect { endpoint, cause } => write!(f, "cannot connect to {endpoint}: {cause}"),
            Self::EndpointsFailed(causes) => {
                f.write_str("every endpoint failed:")?;
                causes.iter().try_for_each(|(endpoint, cause)| write!(f, " [{endpoint}] {cause}"))
            }
            Self::Credentials(cause) => write!(f, "the credentials provider failed: {cause}"),
            Self::Recovering => amqp_sansio::Error::Recovering.fmt(f),
            Self::MessagesMayBeLost => amqp_sansio::Error::MessagesMayBeLost.fmt(f),
            Self::TransactionAborted => amqp_sansio::Error::TransactionAborted.fmt(f),
            Self::Io(cause) => write!(f, "the transport failed: {cause}"),
            Self::ChannelClosed(reason) => write!(f, "channel {reason}"),
            Self::NotCarriedOut(reason) => amqp_sansio::Error::NotCarriedOut(reason.clone()).fmt(f),
            Self::ConnectionClosed(reason) => write!(f, "connection {reason}"),
            Self::Misuse(fault) => fault.fmt(f),
            Self::Protocol(error) => error.fmt(f),
            Self::Timeout(what) => session::Error::Timeout(what).fmt(f),
            Self::NotConnected(cause) => {
                write!(f, "timed out waiting for the connection to open: {cause}")
            }
            Self::NotDeclared { entity, cause } => write!(f, "cannot declare {entity}: {cause}"),
            Self::Blocked(reason) => session::Error::Blocked(Text::clone(reason).into()).fmt(f),
            Self::Backlog => session::Error::Backlog.fmt(f),
            Self::Nacked => session::Error::Nacked.fmt(f),
            Self::Returned(_) => session::Error::Returned(None).fmt(f),
            Self::Unconfirmed(cause) => write!(f, "the message may be lost: {cause}"),
            Self::PublishesFailed { count, first } => {
                write!(f, "{count} of the publishes failed; the first: {first}")
            }
            Self::ConsumerCancelled => session::Error::ConsumerCancelled.fmt(f),
            Self::DroppedUnsettled(count) => session::Error::DroppedUnsettled(*count).fmt(f),
            Self::NotSettleable => session::Error::NotSettleable.fmt(f),
            Self::NoReplyTo => f.write_str("the message has no reply_to"),
            Self::DriverStopped => f.write_str("the connection's driver has stopped"),
        }
    }
}

/// Each source is the cause itself, not its `Arc` or `Box`, so that it can be downcast.
impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Connect { cause, .. } | Self::Io(cause) => Some(&**cause),
            Self::Credentials(cause) => Some(&**cause),
            Self::Unconfirmed(cause)
            | Self::NotConnected(cause)
            | Self::NotDeclared { cause, .. }
            | Self::PublishesFailed { first: cause, .. } => Some(&**cause),
            Self::EndpointsFailed(causes) => causes.last().map(|(_, cause)| cause as _),
            Self::Uri(error) => error.source(),
            Self::Misuse(fault) => fault.source(),
            Self::Protocol(error) => error.source(),
            _ => None,
        }
    }
}

/// The same as `Display`, since this is what `main` and `unwrap` print.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Display::fmt(self, f)
    }
}

impl From<amqp_sansio::Error> for Error {
    fn from(error: amqp_sansio::Error) -> Self {
        match error {
            amqp_sansio::Error::ChannelClosed(reason) => Self::ChannelClosed(reason),
            amqp_sansio::Error::ConnectionClosed(reason) => Self::ConnectionClosed(reason),
            amqp_sansio::Error::NotCarriedOut(reason) => Self::NotCarriedOut(reason),
            amqp_sansio::Error::Recovering => Self::Recovering,
            amqp_sansio::Error::MessagesMayBeLost => Self::MessagesMayBeLost,
            amqp_sansio::Error::TransactionAborted => Self::TransactionAborted,
            amqp_sansio::Error::Misuse(fault) => Self::Misuse(fault),
            // The driver's own error has made the round trip through the core.
            amqp_sansio::Error::Transport(cause) => match cause.downcast_ref::<Self>() {
                Some(own) => own.clone(),
                None => Self::Protocol(amqp_sansio::Error::Transport(cause)),
            },
            other => Self::Protocol(other),
        }
    }
}

impl From<session::Error> for Error {
    fn from(error: session::Error) -> Self {
        match error {
            // A call that cannot wait is pending only during an outage.
            session::Error::Pending(_) => Self::Recovering,
            session::Error::Client(error) => error.into(),
            session::Error::EndpointsFailed(causes) => Self::EndpointsFailed(
                causes.into_iter().map(|(name, cause)| (name.into(), cause.into())).collect(),
            ),
            session::Error::Timeout(what) => Self::Timeout(what),
            session::Error::NotConnected(cause) => Self::NotConnected(Self::from(cause).into()),
            session::Error::NotDeclared { entity, cause } => {
                Self::NotDeclared { entity, cause: Self::from(cause).into() }
            }
            session::Error::Blocked(reason) => Self::Blocked(reason.into()),
            session::Error::Backlog => Self::Backlog,
            session::Error::Nacked => Self::Nacked,
            session::Error::Returned(returned) => Self::Returned(returned.map(Arc::from)),
            session::Error::Unconfirmed(cause) => Self::Unconfirmed(Self::from(*cause).into()),
            session::Error::PublishesFailed { count, first } => {
                Self::PublishesFailed { count, first: Self::from(*first).into() }
            }
            session::Error::ConsumerCancelled => Self::ConsumerCancelled,
            session::Error::DroppedUnsettled(count) => Self::DroppedUnsettled(count),
            session::Error::NotSettleable => Self::NotSettleable,
        }
    }
}

impl From<UriError> for Error {
    fn from(error: UriError) -> Self {
        Self::Uri(error)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}
