//! Finding out whether somebody else's queue is a stream, before its consumer has had a delivery.
//!
//! Such a consumer must not start from `next` again after a loss, or it would skip the outage's
//! messages. Any other queue would refuse the offset that prevents this.

use alloc::collections::{BTreeMap, BTreeSet};

use super::census::Census;
use super::source::Source;
use super::{ConsumerId, Session};
use crate::method::{Method, QueueDeclare};
use crate::{Error, RequestId};

/// A refusal voids the questions behind it, which are then asked again.
const MAX_ASKED: usize = 256;

#[derive(Default)]
pub(super) struct IdleStreams {
    /// The consumers that have started, and whose queue is yet to be asked about.
    pub(super) unasked: BTreeSet<ConsumerId>,
    asked: BTreeMap<RequestId, ConsumerId>,
}

impl Session {
    /// Asks about many queues at a time, on one channel.
    pub(super) fn look_for_idle_streams(&mut self) {
        let streams = &mut self.consumers.idle_streams;
        if streams.unasked.is_empty() || !streams.asked.is_empty() || !self.client.is_open() {
            return;
        }
        let is_wanted = self.config.recovery.enabled && self.client.connection().is_rabbitmq();
        let mut channel = None;
        while streams.asked.len() < MAX_ASKED
            && let Some(id) = streams.unasked.pop_first()
        {
            if let Some(consumer) = self.consumers.by_id.get(&id)
                && is_wanted
                && consumer.source == Source::Unseen
                && !consumer.is_cancelled()
                && self.client.declaration_of(&consumer.queue).is_none()
                && let Ok(on) = channel.get_or_insert_with(|| self.client.open_channel())
                && let Ok(request) =
                    self.client.request(*on, QueueDeclare::new(&consumer.queue).passive(true))
            {
                streams.asked.insert(request, id);
            }
        }
        if let Some(Ok(channel)) = channel {
            // A failure means that the connection is closing.
            let _ = self.client.close_channel(channel);
            self.collect();
        }
    }

    /// Takes the answer to one of those questions, and ignores any other.
    pub(super) fn on_stream_answer(&mut self, id: RequestId, answer: Result<&Method<'_>, &Error>) {
        let streams = &mut self.consumers.idle_streams;
        let Some(id) = streams.asked.remove(&id) else { return };
        let Some(consumer) = self.consumers.by_id.get(&id) else { return };
        match answer {
            Ok(_) if consumer.source == Source::Queue || consumer.is_cancelled() => {}
            Ok(reply) if Source::counted(Census::of(reply)).is_stream() => {
                self.client.mark_idle_stream(id.channel, consumer.present_tag());
            }
            Err(error) if error.is_retryable() => {
                streams.unasked.insert(id);
            }
            _ => {}
        }
    }
}
