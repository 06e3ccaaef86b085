//! Finding out whether somebody else's queue is a quorum queue, before an exclusive consumer starts.
//!
//! On a classic queue such a consumer can never be replaced, so it needs a wide prefetch from the
//! start. A quorum queue ignores the flag, and a wide prefetch would cost it unseen messages. RabbitMQ
//! names a queue's type only when it refuses an argument that the type does not take.

use alloc::collections::BTreeMap;

use super::{Result, Session, Topic};
use crate::method::BasicConsume;
use crate::{RequestId, StreamOffset, Text};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Asked(RequestId),
    Quorum,
    Other,
}

/// An answer is kept until the consume is made again.
#[derive(Default)]
pub(super) struct QueueKinds(BTreeMap<Text<'static>, Kind>);

impl QueueKinds {
    /// Takes the answer to one of its questions, and ignores any other.
    pub(super) fn on_answer(&mut self, request: RequestId, error: Option<&crate::Error>) {
        let answer = match error {
            Some(crate::Error::ChannelClosed(reason)) => {
                let is_quorum = reason.text.ends_with("rabbit_quorum_queue");
                Some(if is_quorum { Kind::Quorum } else { Kind::Other })
            }
            // The connection has gone, so it is asked again.
            Some(_) => None,
            None => Some(Kind::Other),
        };
        self.0.retain(|_, kind| *kind != Kind::Asked(request) || answer.is_some());
        for kind in self.0.values_mut().filter(|kind| **kind == Kind::Asked(request)) {
            *kind = answer.unwrap_or(Kind::Other);
        }
    }
}

impl Session {
    /// It is pending while the broker is asked.
    pub(super) fn is_quorum_queue(&mut self, queue: &Text<'static>) -> Result<bool> {
        let request = match self.queue_kinds.0.get(queue) {
            Some(&Kind::Asked(request)) => request,
            Some(_) => return Ok(self.queue_kinds.0.remove(queue) == Some(Kind::Quorum)),
            None => {
                // A stream refuses it too, for want of a prefetch.
                let probe = BasicConsume::new(queue).stream_offset(StreamOffset::Next);
                let Ok(channel) = self.client.open_channel() else { return Ok(false) };
                let request = self.client.request(channel, probe);
                let _ = self.client.close_channel(channel);
                self.collect();
                let Ok(request) = request else { return Ok(false) };
                self.queue_kinds.0.insert(queue.clone(), Kind::Asked(request));
                request
            }
        };
        Err(self.wait(Topic::Reply(request)))
    }
}
