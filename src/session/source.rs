//! Whether a consumer reads a stream, which belongs to its queue and not to its messages.

use super::census::Census;
use crate::client::Delivery;
use crate::recovery::RecoveringClient;
use crate::{DeliveryTag, Verdict};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Source {
    /// Its first delivery will tell, if that has no offset.
    #[default]
    Unseen,
    /// The first delivery had an offset, but may only have been passed on from a stream. The broker
    /// must be asked.
    Doubtful,
    Asked,
    /// The broker's answer fits a stream.
    LikelyStream,
    /// The broker could not be asked. Taking a queue for a stream fails loudly, and the reverse would
    /// skip messages, so it counts as a stream.
    Untold,
    /// The consume or the queue's declaration says so.
    Stream,
    Queue,
}

impl Source {
    pub(super) fn guess(delivery: &Delivery<'_>) -> Self {
        if delivery.stream_offset().is_some() { Self::Doubtful } else { Self::Queue }
    }

    /// RabbitMQ counts no consumers on a stream, and any other queue has at least the one that asks.
    pub(super) fn counted(census: Option<Census>) -> Self {
        match census {
            Some(Census { consumers: 0, .. }) => Self::LikelyStream,
            Some(_) => Self::Queue,
            None => Self::Untold,
        }
    }

    pub(super) fn is_stream(self) -> bool {
        matches!(self, Self::Stream | Self::LikelyStream | Self::Untold)
    }

    pub(super) fn is_known(self) -> bool {
        self.is_stream() || self == Self::Queue
    }

    /// Settles a delivery that the application will never see.
    ///
    /// On a stream an ack only returns credit. So does a nack, which is safe for a queue too, except
    /// that RabbitMQ 3 closes the connection over it.
    pub(super) fn give_back(self, tag: DeliveryTag, client: &mut RecoveringClient) {
        let verdict = match self {
            Self::Stream => Verdict::Ack,
            Self::LikelyStream if client.connection().is_rabbitmq_3() => Verdict::Ack,
            // It is left to the channel's end.
            Self::Doubtful | Self::Asked | Self::Untold if client.connection().is_rabbitmq_3() => {
                return;
            }
            _ => Verdict::Nack { requeue: true },
        };
        client.give_back(tag, verdict);
    }
}
