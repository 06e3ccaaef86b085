use crate::method::{BasicAck, BasicNack, BasicReject, Method};

/// How a client settles a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    /// `basic.ack`
    Ack,
    /// `basic.nack`
    Nack {
        /// Put it back, rather than drop or dead-letter it.
        requeue: bool,
    },
    /// `basic.reject`
    Reject {
        /// Put it back, rather than drop or dead-letter it.
        requeue: bool,
    },
}

impl Verdict {
    /// What `requeue` sends. It is a `basic.reject`, since from RabbitMQ 4.3 on a `basic.nack` does
    /// not count toward a quorum queue's delivery limit.
    pub const REQUEUE: Self = Self::Reject { requeue: true };

    /// What `reject` sends: a `basic.reject`, after which the server dead-letters or drops the
    /// message.
    pub const REJECT: Self = Self::Reject { requeue: false };

    /// Whether the message is to be delivered again.
    pub fn requeues(self) -> bool {
        matches!(self, Self::Nack { requeue: true } | Self::Reject { requeue: true })
    }

    /// The method that gives this verdict on one delivery, or with `multiple` on all up to it.
    pub fn to_method(self, delivery_tag: u64, multiple: bool) -> Method<'static> {
        match self {
            Self::Ack => BasicAck { delivery_tag, multiple }.into(),
            Self::Reject { requeue } if !multiple => BasicReject { delivery_tag, requeue }.into(),
            Self::Nack { requeue } | Self::Reject { requeue } => {
                BasicNack { delivery_tag, multiple, requeue }.into()
            }
        }
    }

    /// The verdict in a method, with its tag and its `multiple`.
    #[inline]
    pub(crate) fn from_method(method: &Method<'_>) -> Option<(Self, u64, bool)> {
        match method {
            Method::BasicAck(m) => Some((Self::Ack, m.delivery_tag, m.multiple)),
            Method::BasicNack(m) => {
                Some((Self::Nack { requeue: m.requeue }, m.delivery_tag, m.multiple))
            }
            Method::BasicReject(m) => {
                Some((Self::Reject { requeue: m.requeue }, m.delivery_tag, false))
            }
            _ => None,
        }
    }
}
