use alloc::borrow::Cow;
use alloc::string::String;
use core::ops::RangeInclusive;

use crate::method::*;
use crate::{
    ChannelId, CloseReason, Command, DeliveryTag, Error, Message, PublishId, ReplyCode, RequestId,
    Secret, Text, TextRef,
};

/// What a client learns from the server.
///
/// Every request ends in one of `Reply`, `Fetched`, `FetchBegun` and `Failed`, and every publish in
/// confirm mode is in one `Confirmed`, whatever becomes of the channel or the connection.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<'a> {
    /// An [`Auth::Deferred`](super::Auth::Deferred) mechanism is to respond. The handshake waits,
    /// within its deadline, for [`answer_challenge`](crate::Connection::answer_challenge).
    Challenge {
        /// The name of the mechanism that was chosen.
        mechanism: String,
        /// The server's challenge, or `None` for the first response.
        challenge: Option<Secret<'static>>,
    },
    /// The handshake is done, and channels can be opened.
    Opened,
    /// The server has opened the channel.
    ChannelOpened(ChannelId),
    /// A request has succeeded.
    Reply {
        /// The request.
        request: RequestId,
        /// The server's answer.
        method: Method<'a>,
    },
    /// A get has found a message. One that finds none ends in a `Reply` of `basic.get-empty`.
    Fetched {
        /// The request.
        request: RequestId,
        /// The message.
        delivery: Delivery<'a>,
        /// How many more the queue has ready.
        message_count: u32,
    },
    /// A request will get no reply, because its channel or the connection has ended.
    Failed {
        /// The request.
        request: RequestId,
        /// The close, which is how a server refuses, or the connection's failure.
        error: Error,
    },
    /// A message for a consumer.
    Delivery(Delivery<'a>),
    /// A mandatory message reached no queue. In confirm mode its `Confirmed` follows.
    Returned(Returned<'a>),
    /// In place of `Delivery`, for a body over `stream_bodies_over`.
    DeliveryBegun {
        /// All but the body. It can be settled once the last piece has come.
        head: Delivery<'a>,
        /// The size of the body, which follows as [`Body`](Self::Body) events.
        body_size: u64,
    },
    /// In place of `Fetched`, for a body over `stream_bodies_over`.
    FetchBegun {
        /// Which get.
        request: RequestId,
        /// All but the body. It can be settled once the last piece has come.
        head: Delivery<'a>,
        /// How many more messages the queue has ready.
        message_count: u32,
        /// The size of the body, which follows as [`Body`](Self::Body) events.
        body_size: u64,
    },
    /// In place of `Returned`, for a body over `stream_bodies_over`.
    ReturnBegun {
        /// All but the body. Its `publish` is `None`, since it takes the body to tell.
        head: Returned<'a>,
        /// The size of the body, which follows as [`Body`](Self::Body) events.
        body_size: u64,
    },
    /// A piece of the body that has begun on the channel. Other channels' events may come between
    /// pieces. If the channel or the connection ends before the last, drop what has come.
    Body {
        /// The channel.
        channel: ChannelId,
        /// The next bytes, at least one. They borrow the input.
        piece: Cow<'a, [u8]>,
        /// How many bytes follow. At zero the message is complete.
        remaining: u64,
    },
    /// Publishes have their outcome.
    Confirmed(Confirmation),
    /// The server has ended a consumer, perhaps because its queue was deleted.
    Cancelled {
        /// The consumer's channel.
        channel: ChannelId,
        /// The consumer's name.
        consumer_tag: Text<'a>,
    },
    /// The server has paused or resumed publishing on a channel, and has been answered.
    Flow {
        /// The channel.
        channel: ChannelId,
        /// False while publishes are refused with [`Fault::Paused`](crate::Fault::Paused).
        active: bool,
    },
    /// The server is short of a resource, for this reason, and has stopped reading.
    Blocked(Text<'a>),
    /// The server reads again.
    Unblocked,
    /// A channel has ended, and its consumers with it.
    ChannelClosed {
        /// The channel.
        channel: ChannelId,
        /// Who closed it, and why.
        reason: CloseReason,
    },
    /// The connection has ended well. If it ends badly, `receive` gives an error instead.
    Closed(CloseReason),
}

/// A message from a queue. It has all the methods of a [`Message`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivery<'a> {
    /// What to ack, nack or reject.
    pub tag: DeliveryTag,
    /// The message may have been delivered before.
    pub redelivered: bool,
    /// False if the server has forgotten the message already (`no_ack`), or has taken it back for a
    /// `basic.recover`.
    pub needs_ack: bool,
    /// The message.
    pub message: Message<'a>,
}

impl<'a> Delivery<'a> {
    /// A first delivery that needs an ack, made without a connection.
    pub fn new(tag: DeliveryTag, message: Message<'a>) -> Self {
        Self { tag, redelivered: false, needs_ack: true, message }
    }

    /// The consumer that it is for. Empty if a get fetched it.
    #[inline]
    pub fn consumer_tag(&self) -> TextRef<'_> {
        self.message.label()
    }

    /// Copies the message if it is borrowed.
    #[inline]
    pub fn into_owned(self) -> Delivery<'static> {
        let Self { tag, redelivered, needs_ack, message } = self;
        Delivery { tag, redelivered, needs_ack, message: message.into_owned() }
    }
}

/// A message that the server gave back. It has all the methods of a [`Message`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Returned<'a> {
    /// The channel that it was published on.
    pub channel: ChannelId,
    /// In confirm mode, the oldest unconfirmed publish that it can be.
    pub publish: Option<PublishId>,
    /// Why: 312 if there was no route.
    pub code: ReplyCode,
    /// The message.
    pub message: Message<'a>,
}

impl Returned<'_> {
    /// Why, for people.
    pub fn reply_text(&self) -> TextRef<'_> {
        self.message.label()
    }

    /// Copies the message if it is borrowed.
    pub fn into_owned(self) -> Returned<'static> {
        let Self { channel, publish, code, message } = self;
        Returned { channel, publish, code, message: message.into_owned() }
    }
}

crate::connection::message::wraps_message!(read Delivery);
crate::connection::message::wraps_message!(Returned);

/// One outcome for a run of publishes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Confirmation {
    /// The channel that they went on.
    pub channel: ChannelId,
    /// Their numbers. None of them has had an outcome before.
    pub numbers: RangeInclusive<u64>,
    /// What became of them.
    pub outcome: Outcome,
}

impl Confirmation {
    /// Whether this is the outcome of `publish`.
    pub fn covers(&self, publish: PublishId) -> bool {
        publish.channel == self.channel && self.numbers.contains(&publish.number)
    }

    /// Each of the publishes.
    pub fn publishes(&self) -> impl Iterator<Item = PublishId> + use<> {
        let channel = self.channel;
        self.numbers.clone().map(move |number| PublishId { channel, number })
    }
}

/// What became of a publish.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The server has taken charge of it. Unless it was mandatory, it may have reached no queue.
    Acked,
    /// The server could not take it.
    Nacked,
    /// It was mandatory and reached no queue.
    ///
    /// A return carries no number, so it is matched by order and content. Where several unconfirmed
    /// publishes fit, all of them get this outcome.
    Returned,
    /// The channel or the connection ended first. The server may or may not have the message.
    Unknown(Error),
}

impl<'a> Event<'a> {
    /// The request that this event ends, if it is a `Reply`, a `Fetched`, a `FetchBegun` or a
    /// `Failed`.
    pub fn request(&self) -> Option<RequestId> {
        match self {
            Self::Reply { request, .. }
            | Self::Fetched { request, .. }
            | Self::FetchBegun { request, .. }
            | Self::Failed { request, .. } => Some(*request),
            _ => None,
        }
    }

    /// Copies whatever is borrowed from the input.
    pub fn into_owned(self) -> Event<'static> {
        match self {
            Self::Challenge { mechanism, challenge } => Event::Challenge { mechanism, challenge },
            Self::Opened => Event::Opened,
            Self::ChannelOpened(channel) => Event::ChannelOpened(channel),
            Self::Reply { request, method } => {
                Event::Reply { request, method: method.into_owned() }
            }
            Self::Fetched { request, delivery, message_count } => {
                Event::Fetched { request, delivery: delivery.into_owned(), message_count }
            }
            Self::Failed { request, error } => Event::Failed { request, error },
            Self::Delivery(delivery) => Event::Delivery(delivery.into_owned()),
            Self::Returned(returned) => Event::Returned(returned.into_owned()),
            Self::DeliveryBegun { head, body_size } => {
                Event::DeliveryBegun { head: head.into_owned(), body_size }
            }
            Self::FetchBegun { request, head, message_count, body_size } => {
                Event::FetchBegun { request, head: head.into_owned(), message_count, body_size }
            }
            Self::ReturnBegun { head, body_size } => {
                Event::ReturnBegun { head: head.into_owned(), body_size }
            }
            Self::Body { channel, piece, remaining } => {
                Event::Body { channel, piece: piece.into_owned().into(), remaining }
            }
            Self::Confirmed(confirmation) => Event::Confirmed(confirmation),
            Self::Cancelled { channel, consumer_tag } => {
                Event::Cancelled { channel, consumer_tag: consumer_tag.into_owned() }
            }
            Self::Flow { channel, active } => Event::Flow { channel, active },
            Self::Blocked(reason) => Event::Blocked(reason.into_owned()),
            Self::Unblocked => Event::Unblocked,
            Self::ChannelClosed { channel, reason } => Event::ChannelClosed { channel, reason },
            Self::Closed(reason) => Event::Closed(reason),
        }
    }

    /// What a proxy passes to [`Server::relay`](crate::Server), with the channel that it came on.
    /// Gives `None` for an event that the proxy's own client needs no word of.
    pub fn into_command(self) -> Option<(ChannelId, Command<'a>)> {
        let method = |channel, method| Some((channel, Command::Method(method)));
        match self {
            Self::Challenge { .. }
            | Self::Opened
            | Self::ChannelOpened(_)
            | Self::Failed { .. } => None,
            Self::Reply { request, method: reply } => method(request.channel(), reply),
            Self::Fetched { delivery, .. } | Self::Delivery(delivery) => {
                Some((delivery.tag.channel, Command::Message(delivery.message)))
            }
            Self::Returned(returned) => {
                Some((returned.channel, Command::Message(returned.message)))
            }
            Self::FetchBegun { head, body_size, .. } | Self::DeliveryBegun { head, body_size } => {
                Some((head.tag.channel, Command::Begin { head: head.message, body_size }))
            }
            Self::ReturnBegun { head, body_size } => {
                Some((head.channel, Command::Begin { head: head.message, body_size }))
            }
            Self::Body { channel, piece, .. } => Some((channel, Command::Body(piece))),
            Self::Confirmed(Confirmation { channel, numbers, outcome }) => {
                // Only a `multiple` confirm makes a longer run, and then nothing lower is left.
                let (delivery_tag, multiple) = (*numbers.end(), numbers.start() < numbers.end());
                match outcome {
                    Outcome::Unknown(_) => None,
                    Outcome::Nacked => {
                        method(channel, BasicNack { delivery_tag, multiple, requeue: false }.into())
                    }
                    _ => method(channel, BasicAck { delivery_tag, multiple }.into()),
                }
            }
            Self::Cancelled { channel, consumer_tag } => {
                method(channel, BasicCancel { consumer_tag, no_wait: true }.into())
            }
            Self::Flow { channel, active } => method(channel, ChannelFlow { active }.into()),
            Self::Blocked(reason) => {
                method(ChannelId::CONNECTION, ConnectionBlocked { reason }.into())
            }
            Self::Unblocked => method(ChannelId::CONNECTION, ConnectionUnblocked {}.into()),
            Self::ChannelClosed { channel, reason } => Some(reason.into_command(channel)),
            Self::Closed(reason) => Some(reason.into_command(ChannelId::CONNECTION)),
        }
    }
}
