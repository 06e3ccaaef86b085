//! What can go wrong, and whose doing it was.

use alloc::boxed::Box;
use alloc::string::ToString;
use core::fmt;
use core::panic::{RefUnwindSafe, UnwindSafe};

use crate::wire::{DecodeError, EncodeError, FrameKind, MethodKind, ProtocolHeader, ReplyCode};
use crate::{CloseReason, Limit, Side, client::AuthError};

/// Why a call failed or a connection ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The caller's mistake. Nothing was sent, and the connection is as it was.
    Misuse(Fault),
    /// The command is sound, but comes too early: [`Fault::NotOpenYet`], [`Fault::Paused`],
    /// [`Fault::OutOfTurn`] or [`Fault::BodyUnfinished`]. Nothing was sent, and the connection is
    /// as it was.
    TryLater(Fault),
    /// There is no room just now. Nothing was sent; write output or read input, then try again.
    Full(Limit),
    /// The channel is closed or closing. The connection is not affected.
    ChannelClosed(Box<CloseReason>),
    /// The server refused an earlier request and closed the channel, for this reason. The request
    /// has had no effect, and can be made again on another channel.
    NotCarriedOut(Box<CloseReason>),
    /// The connection is closed or closing.
    ConnectionClosed(Box<CloseReason>),
    /// The peer broke the protocol or a limit. A close with [`Fault::code`] is in the output.
    Violation(Fault),
    /// The peer's first bytes, padded with zeros, are not AMQP 0-9-1.
    WrongProtocol(ProtocolHeader),
    /// The client could not offer credentials.
    Auth(Box<AuthError>),
    /// The handshake or the close was not done by its deadline, or with [`Stage::Open`], the broker is
    /// slow to answer for something that is being restored.
    Timeout(Stage),
    /// The peer was silent for two heartbeat periods.
    HeartbeatMissed,
    /// The connection is lost and is being recovered. Nothing was sent; try again afterwards.
    Recovering,
    /// The connection was lost after this channel had published without confirms. Reported once,
    /// by the next command on the channel. That command sends nothing.
    MessagesMayBeLost,
    /// The connection was lost in the middle of this channel's transaction, of which nothing takes
    /// effect. A commit, which fails, or a rollback begins the next.
    TransactionAborted,
    /// This side gave the connection up with no close.
    Aborted,
    /// The input ended without a close handshake.
    Disconnected {
        /// Which end the peer was.
        peer: Side,
        /// How far the connection had come.
        stage: Stage,
    },
    /// The caller's I/O layer failed, for the reason that it gave to
    /// [`handle_transport_error`](crate::Connection::handle_transport_error).
    Transport(TransportError),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Misuse(fault) | Self::TryLater(fault) => write!(f, "{fault}"),
            Self::Full(limit) => write!(f, "{limit} is reached"),
            Self::ChannelClosed(reason) => write!(f, "channel {reason}"),
            Self::NotCarriedOut(reason) => {
                write!(f, "not carried out, since an earlier request had the channel {reason}")
            }
            Self::ConnectionClosed(reason) => write!(f, "connection {reason}"),
            Self::Violation(fault) => write!(f, "the peer broke the protocol: {fault}"),
            Self::WrongProtocol(header) => write!(f, "the peer speaks {header}, not AMQP 0-9-1"),
            Self::Auth(cause) => write!(f, "cannot log in: {cause}"),
            Self::Timeout(Stage::Open) => f.write_str("the broker has yet to answer"),
            Self::Timeout(stage) => write!(f, "timed out {stage}"),
            Self::HeartbeatMissed => f.write_str("the peer missed its heartbeats"),
            Self::Recovering => f.write_str("the connection is lost, and is being recovered"),
            Self::MessagesMayBeLost => f.write_str(
                "the connection was lost, and messages published without confirms may be lost with it",
            ),
            Self::TransactionAborted => {
                f.write_str("the connection was lost, and the transaction with it")
            }
            Self::Aborted => f.write_str("the connection was aborted"),
            Self::Disconnected { peer, stage } => {
                write!(f, "the peer dropped the connection {stage}{}", likely_cause(*peer, *stage))
            }
            Self::Transport(cause) => write!(f, "{cause}"),
        }
    }
}

// A derived `source` would give the boxes, which do not downcast to the errors in them.
impl core::error::Error for Error {
    fn source(&self) -> Option<&(dyn core::error::Error + 'static)> {
        match self {
            Self::Misuse(fault) | Self::TryLater(fault) | Self::Violation(fault) => Some(fault),
            Self::Auth(cause) => Some(&**cause),
            Self::Transport(cause) => Some(cause.inner()),
            _ => None,
        }
    }
}

impl Error {
    /// Whether a deadline has passed: that of the handshake, of the close, or of the peer's
    /// heartbeats.
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::Timeout(_) | Self::HeartbeatMissed)
    }

    /// Whether the same call can succeed later with no change by the caller, on a new channel or
    /// connection if this one has ended.
    ///
    /// That holds for a lack of room, a command that came too early, an outage, a timeout, a lost or
    /// failed transport, and a connection that was closed with 320 `CONNECTION_FORCED`. It does not
    /// hold for mistakes, refusals and violations.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Full(_)
            | Self::TryLater(_)
            | Self::NotCarriedOut(_)
            | Self::Recovering
            | Self::MessagesMayBeLost
            | Self::TransactionAborted
            | Self::Timeout(_)
            | Self::HeartbeatMissed
            | Self::Disconnected { .. }
            | Self::Transport(_) => true,
            Self::ConnectionClosed(reason) => reason.code == ReplyCode::CONNECTION_FORCED,
            Self::Misuse(_)
            | Self::ChannelClosed(_)
            | Self::Violation(_)
            | Self::WrongProtocol(_)
            | Self::Auth(_)
            | Self::Aborted => false,
        }
    }

    /// The close behind the error, if a close was its cause.
    pub fn close_reason(&self) -> Option<&CloseReason> {
        match self {
            Self::ChannelClosed(reason)
            | Self::NotCarriedOut(reason)
            | Self::ConnectionClosed(reason) => Some(reason),
            _ => None,
        }
    }

    /// The reply code of the close that caused the error, or that a violation was answered with.
    /// A request that was [not carried out](Self::NotCarriedOut) has none, since the refusal is another's.
    pub fn code(&self) -> Option<ReplyCode> {
        match self {
            Self::Violation(fault) => Some(fault.code()),
            Self::NotCarriedOut(_) => None,
            other => other.close_reason().map(|reason| reason.code),
        }
    }

    /// Whether a close caused it that names this method.
    pub(crate) fn is_over(&self, kind: MethodKind) -> bool {
        self.close_reason().is_some_and(|reason| reason.method == Some(kind.id()))
    }

    /// Whether the server may have closed the connection over one channel too many. At a user's
    /// limit, RabbitMQ names no method.
    pub(crate) fn is_over_a_channel(&self) -> bool {
        let is_unnamed =
            |reason: &CloseReason| reason.method.is_none() && reason.code == ReplyCode::NOT_ALLOWED;
        self.is_over(MethodKind::ChannelOpen) || self.close_reason().is_some_and(is_unnamed)
    }

    /// The error for a rule that the caller, not the peer, was about to break.
    #[cold]
    pub(crate) fn local(fault: impl Into<Fault>) -> Self {
        match fault.into() {
            Fault::Exceeded(limit) => Self::Full(limit),
            fault @ (Fault::NotOpenYet
            | Fault::Paused
            | Fault::OutOfTurn
            | Fault::BodyUnfinished) => Self::TryLater(fault),
            fault => Self::Misuse(fault),
        }
    }
}

/// Why the caller's I/O layer failed. The core only carries it to whatever was outstanding.
///
/// It prints as the error in it, and two are equal if they print alike.
///
/// ```
/// use amqp_sansio::TransportError;
/// use std::{io, sync::Arc};
///
/// // An `io::Error` cannot be cloned, but an `Arc` of one can.
/// let cause = TransportError::new(Arc::new(io::Error::from(io::ErrorKind::BrokenPipe)));
/// let inner = cause.downcast_ref::<Arc<io::Error>>().unwrap();
/// assert_eq!(inner.kind(), io::ErrorKind::BrokenPipe);
/// ```
pub struct TransportError(Box<dyn Cause>);

/// An error that can be cloned in its box, so that its holders share nothing.
trait Cause: core::error::Error + Send + Sync + 'static {
    fn clone_boxed(&self) -> Box<dyn Cause>;
}

impl<E: core::error::Error + Clone + Send + Sync + 'static> Cause for E {
    fn clone_boxed(&self) -> Box<dyn Cause> {
        Box::new(self.clone())
    }
}

impl TransportError {
    /// Wraps `cause`, which is cloned for each request and publish that it fails.
    pub fn new<E: core::error::Error + Clone + Send + Sync + 'static>(cause: E) -> Self {
        Self(Box::new(cause))
    }

    /// The error that was given to [`new`](Self::new), if it is an `E`.
    pub fn downcast_ref<E: core::error::Error + 'static>(&self) -> Option<&E> {
        self.inner().downcast_ref()
    }

    fn inner(&self) -> &(dyn core::error::Error + 'static) {
        &*self.0
    }
}

impl Clone for TransportError {
    fn clone(&self) -> Self {
        Self(self.0.clone_boxed())
    }
}

impl PartialEq for TransportError {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl Eq for TransportError {}

impl fmt::Debug for TransportError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl fmt::Display for TransportError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl core::error::Error for TransportError {
    fn source(&self) -> Option<&(dyn core::error::Error + 'static)> {
        self.0.source()
    }
}

// The cause is only ever read. Without these, no `Error` or event could cross `catch_unwind`.
impl UnwindSafe for TransportError {}
impl RefUnwindSafe for TransportError {}

/// RabbitMQ refuses much of a bad handshake by dropping the socket, so the stage is the only clue.
fn likely_cause(peer: Side, stage: Stage) -> &'static str {
    match (peer, stage) {
        (Side::Server, Stage::Greeting) => "; it may expect TLS, or not be an AMQP 0-9-1 server",
        (Side::Server, Stage::Login) => "; it probably refused the credentials",
        (Side::Server, Stage::VirtualHost) => {
            "; it probably refused the virtual host, frame_max or channel_max"
        }
        _ => "",
    }
}

/// How far a connection has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// The peer's protocol header or `connection.start` has yet to arrive.
    Greeting,
    /// The credentials have yet to be accepted.
    Login,
    /// The client has yet to answer the server's limits.
    Tuning,
    /// The virtual host has yet to be opened.
    VirtualHost,
    /// Channels can be used.
    Open,
    /// One side has begun to close.
    Closing,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Greeting => "before the peer's greeting",
            Self::Login => "during login",
            Self::Tuning => "while agreeing on limits",
            Self::VirtualHost => "while opening the virtual host",
            Self::Open => "while open",
            Self::Closing => "while closing",
        })
    }
}

/// A rule of the protocol that was broken. The same rules bind the caller and the peer:
/// [`Error::Misuse`] and [`Error::TryLater`] are the caller's, and [`Error::Violation`] the peer's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// Bytes are malformed.
    #[error("{0}")]
    Decode(#[from] DecodeError),
    /// A value does not fit its field.
    #[error("{0}")]
    Encode(#[from] EncodeError),
    /// A method or a message's properties do not fit one frame, or a frame is over the limit.
    #[error("a {kind} frame of {size} bytes is over the limit of {limit}")]
    FrameTooLarge {
        /// The frame's type.
        kind: FrameKind,
        /// The size of its payload.
        size: usize,
        /// The largest payload allowed.
        limit: usize,
    },
    /// A body is larger than [`Limits::max_body_size`](crate::Limits#structfield.max_body_size).
    #[error("a body of {size} bytes is over max_body_size, {limit}")]
    BodyTooLarge {
        /// The size that its header announced.
        size: u64,
        /// The largest size allowed.
        limit: usize,
    },
    /// Body frames hold more than their header announced.
    #[error("a body is longer than its header announced")]
    BodyOverrun,
    /// The command must wait for the last piece of a body that is being sent or received.
    #[error("a body on the channel is unfinished")]
    BodyUnfinished,
    /// [`Limits::stream_bodies_over`](crate::Limits#structfield.stream_bodies_over), or a message's
    /// head, was given to something that handles only whole messages.
    #[error("this takes only whole messages, not those of stream_bodies_over")]
    WholeBodiesOnly,
    /// One of the [`Limits`](crate::Limits) is reached.
    #[error("{0} is exceeded")]
    Exceeded(Limit),
    /// A frame is out of sequence, or on a channel that cannot carry it.
    #[error("unexpected {0} frame")]
    UnexpectedFrame(FrameKind),
    /// This side may not send the method, or not now, or not on this channel.
    #[error("unexpected {0}")]
    UnexpectedMethod(MethodKind),
    /// The method has no place on channel 0 of an open connection.
    #[error("unexpected {0} on channel 0")]
    NotForConnection(MethodKind),
    /// Channels were used before the handshake was done.
    #[error("the connection is not open yet")]
    NotOpenYet,
    /// No channel with this number is open, or it has been closed and opened again since.
    #[error("channel {0} is not open")]
    ChannelNotOpen(u16),
    /// The channel was opened twice.
    #[error("channel {0} is already open")]
    ChannelAlreadyOpen(u16),
    /// A channel would need a number above the agreed `channel_max`.
    #[error("channel_max allows only {0} channels")]
    TooManyChannels(u16),
    /// The named limit is below the protocol's minimum, or above what the server offered.
    #[error("{0} is out of range")]
    BadTuning(&'static str),
    /// The client chose a SASL mechanism that the server did not offer.
    #[error("the SASL mechanism was not offered")]
    MechanismNotOffered,
    /// The delivery is settled already, needs no ack, or never was.
    #[error("unknown delivery tag {0}")]
    UnknownDeliveryTag(u64),
    /// The delivery came before a recovery. The broker has taken it back, to deliver it again.
    #[error("the delivery came on a connection that has been lost")]
    StaleDelivery,
    /// A recovering client was given nowhere to connect to.
    #[error("no endpoint is given")]
    NoEndpoint,
    /// The publish is confirmed already, or never was.
    #[error("unknown publish number {0}")]
    UnknownPublish(u64),
    /// The channel already has a consumer with this tag.
    #[error("attempt to reuse a consumer tag")]
    DuplicateConsumer,
    /// The consumer has not started yet, or has ended.
    #[error("unknown consumer tag")]
    UnknownConsumer,
    /// A no-wait consume has an empty tag, so the client would never learn the server's choice.
    #[error("a no-wait consume needs a consumer tag")]
    ConsumerTagRequired,
    /// Confirms and transactions were both selected on one channel.
    #[error("a channel cannot be both transactional and in confirm mode")]
    ModeConflict,
    /// A commit or a rollback came without `tx.select`.
    #[error("the channel is not transactional")]
    NotTransactional,
    /// The method gets no reply, so it cannot be a request.
    #[error("{0} gets no reply")]
    NoReply(MethodKind),
    /// The request is answered already, or was never made.
    #[error("no such request awaits an answer")]
    NothingToAnswer,
    /// The client left the queue's name to the server, so the reply must give one; and a recovering
    /// client cannot do that without a reply. A [`Topology`](crate::Topology) gives none.
    #[error("a queue that the server names needs a reply that gives the name")]
    QueueNameRequired,
    /// An earlier request on the channel must be answered first.
    #[error("an earlier request on the channel is unanswered")]
    OutOfTurn,
    /// The peer has paused the channel's messages with `channel.flow`.
    #[error("the peer has paused the channel")]
    Paused,
    /// The named feature is one that RabbitMQ refuses too.
    #[error("{0} is not implemented")]
    NotImplemented(&'static str),
}

impl Fault {
    /// The code of the close with which a peer's fault is answered.
    pub fn code(&self) -> ReplyCode {
        use DecodeError::*;
        match self {
            Self::Decode(UnknownMethod(_)) | Self::NotImplemented(_) => ReplyCode::NOT_IMPLEMENTED,
            Self::Decode(UnknownFieldType(_) | TooDeep) | Self::Encode(_) => {
                ReplyCode::SYNTAX_ERROR
            }
            Self::Decode(BadContentClass) | Self::UnexpectedFrame(_) | Self::NotOpenYet => {
                ReplyCode::UNEXPECTED_FRAME
            }
            Self::Decode(_) | Self::FrameTooLarge { .. } | Self::BodyOverrun => {
                ReplyCode::FRAME_ERROR
            }
            Self::Exceeded(_) => ReplyCode::RESOURCE_ERROR,
            Self::NotForConnection(_) | Self::ChannelNotOpen(_) | Self::ChannelAlreadyOpen(_) => {
                ReplyCode::CHANNEL_ERROR
            }
            Self::TooManyChannels(_) | Self::BadTuning(_) | Self::DuplicateConsumer => {
                ReplyCode::NOT_ALLOWED
            }
            Self::BodyTooLarge { .. }
            | Self::UnknownDeliveryTag(_)
            | Self::StaleDelivery
            | Self::ModeConflict
            | Self::NotTransactional => ReplyCode::PRECONDITION_FAILED,
            Self::UnexpectedMethod(_)
            | Self::MechanismNotOffered
            | Self::UnknownPublish(_)
            | Self::UnknownConsumer
            | Self::ConsumerTagRequired
            | Self::NoReply(_)
            | Self::NothingToAnswer
            | Self::QueueNameRequired
            | Self::OutOfTurn
            | Self::NoEndpoint
            | Self::BodyUnfinished
            | Self::WholeBodiesOnly
            | Self::Paused => ReplyCode::COMMAND_INVALID,
        }
    }
}
