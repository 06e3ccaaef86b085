//! The names of channels, and of what is outstanding on them.

use core::fmt;

use crate::wire::MethodKind;

/// One channel of a connection, from its open to its close.
///
/// Numbers are reused, but ids are not: once a channel has closed, its id, and every tag and
/// request that holds it, is refused.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChannelId(u64);

impl ChannelId {
    /// Channel 0, which stands for the connection itself.
    pub const CONNECTION: Self = Self(0);

    pub(crate) fn new(number: u16, generation: u64) -> Self {
        Self(generation << 16 | u64::from(number))
    }

    /// The number on the wire.
    #[inline]
    pub fn number(self) -> u16 {
        self.0 as u16
    }
}

impl fmt::Display for ChannelId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number().fmt(f)
    }
}

impl fmt::Debug for ChannelId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{}", self.number(), self.0 >> 16)
    }
}

/// A delivery, as it is acked, nacked or rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeliveryTag {
    /// The channel that it came on.
    pub channel: ChannelId,
    /// Its number there, counted from 1. On a channel that has been reopened, the high bits hold a
    /// generation, so that no tag is given twice.
    pub number: u64,
}

/// A publish on a channel in confirm mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PublishId {
    /// The channel that it went on.
    pub channel: ChannelId,
    /// Its number there, counted from 1 after `confirm.select`.
    pub number: u64,
}

/// Ties a reply to its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId {
    pub(crate) channel: ChannelId,
    /// It wraps, long after the request has left the channel's bounded queue.
    pub(crate) serial: u32,
    pub(crate) kind: MethodKind,
    pub(crate) expects_reply: bool,
}

impl RequestId {
    /// The channel that the request was made on.
    pub fn channel(self) -> ChannelId {
        self.channel
    }

    /// The method that was asked.
    pub fn kind(self) -> MethodKind {
        self.kind
    }

    /// False for a no-wait request, to which no reply is sent.
    pub fn expects_reply(self) -> bool {
        self.expects_reply
    }
}
