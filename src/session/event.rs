//! What a session tells its event loop, and the record of what callers wait for.

use alloc::boxed::Box;
use alloc::collections::{BTreeSet, VecDeque};
use alloc::string::String;
use core::ops::RangeBounds;

use super::{ConsumerId, Error, Notice, RemoteCallId};
use crate::{ChannelId, PublishId, RequestId, Secret};

/// Something for the event loop to do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// Make again the calls that gave [`Error::Pending`] with this topic. They may still wait.
    Ready(Topic),
    /// Drop the socket, if there is one, and open one to the endpoint at this index.
    Dial(usize),
    /// Call [`answer_challenge`](super::Session::answer_challenge) for an
    /// [`Auth::Deferred`](crate::client::Auth::Deferred) mechanism.
    Challenge {
        /// The mechanism's name.
        mechanism: String,
        /// The server's challenge, or `None` for the first response.
        challenge: Option<Secret<'static>>,
    },
    /// The credentials will soon expire: call [`set_credentials`](super::Session::set_credentials).
    CredentialsDue,
    /// The [`deadline`](super::Session::deadline) has come closer. A loop that asks for it before
    /// each sleep need do nothing.
    DeadlineMoved,
    /// Log this.
    Notice(Box<Notice>),
}

/// What a call waits for.
// The topics from `Connection` on need input, which `Events::is_input_awaited` relies on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Topic {
    /// Output to be written.
    Written,
    /// Room in the send buffer.
    Room,
    /// The channel to end, whenever that may be. The session goes by [`ChannelId::CONNECTION`].
    Ended(ChannelId),
    /// A delivery for the consumer.
    Delivery(ConsumerId),
    /// The connection to open, to be recovered or to be unblocked.
    Connection,
    /// The channel to open.
    Opened(ChannelId),
    /// The channel's close to be answered.
    Closed(ChannelId),
    /// Room in the channel's confirm window, or the end of the broker's `channel.flow`.
    Window(ChannelId),
    /// The outcomes of the channel's publishes.
    Confirms(ChannelId),
    /// The outcome of the publish.
    Confirm(PublishId),
    /// The reply to the request.
    Reply(RequestId),
    /// The consumer to start.
    Started(ConsumerId),
    /// The consumer's cancel to be answered.
    Cancelled(ConsumerId),
    /// The reply to the remote call.
    RemoteCall(RemoteCallId),
}

impl Topic {
    /// Whether it takes input, which may lie behind unread deliveries.
    pub(super) fn needs_input(self) -> bool {
        self >= Self::Connection
    }

    /// The words that follow "waiting for".
    pub(super) fn awaited(self) -> &'static str {
        match self {
            Self::Written => "output to be written",
            Self::Room | Self::Window(_) => "room to publish",
            Self::Ended(_) => "the end",
            Self::Delivery(_) => "a delivery",
            Self::Connection => "the connection to be recovered",
            Self::Opened(_) => "the channel to open",
            Self::Closed(_) => "the channel to close",
            Self::Confirms(_) => "confirms",
            Self::Confirm(_) => "the confirm",
            Self::Reply(id) => id.kind().replies().first().map_or("a reply", |kind| kind.name()),
            Self::Started(_) => "basic.consume-ok",
            Self::Cancelled(_) => "basic.cancel-ok",
            Self::RemoteCall(_) => "the reply",
        }
    }
}

/// The events that the loop has yet to take. A topic is reported only if a call waits for it.
#[derive(Default)]
pub(super) struct Events {
    pub(super) queue: VecDeque<Event>,
    awaited: BTreeSet<Topic>,
}

impl Events {
    pub(super) fn wait(&mut self, topic: Topic) -> Error {
        self.awaited.insert(topic);
        Error::Pending(topic)
    }

    #[inline]
    pub(super) fn is_input_awaited(&self) -> bool {
        self.awaited.last().is_some_and(|topic| topic.needs_input())
    }

    pub(super) fn is_awaited(&self, topic: Topic) -> bool {
        self.awaited.contains(&topic)
    }

    pub(super) fn is_delivery_awaited(&self) -> bool {
        matches!(self.awaited.range(..Topic::Connection).next_back(), Some(Topic::Delivery(_)))
    }

    #[inline]
    pub(super) fn ready(&mut self, topic: Topic) {
        if self.awaited.remove(&topic) {
            self.queue.push_back(Event::Ready(topic));
        }
    }

    pub(super) fn ready_in(&mut self, topics: impl RangeBounds<Topic>) {
        self.queue.extend(self.awaited.extract_if(topics, |_| true).map(Event::Ready));
    }

    pub(super) fn notice(&mut self, notice: Notice) {
        self.queue.push_back(Event::Notice(notice.into()));
    }
}
