//! The way of a delivery into its consumer's inbox.

use super::{Consumer, ConsumerId, Consumers};
use crate::Instant;
use crate::client::Delivery;
use crate::recovery::RecoveringClient;
use crate::session::Topic;
use crate::session::event::Events;
use crate::session::source::Source;
use crate::session::tuning::Context;

/// A consumer that has been looked up, for a run of deliveries.
pub(crate) struct Recipient<'a> {
    id: ConsumerId,
    consumer: &'a mut Consumer,
    backlog: &'a mut usize,
}

impl Recipient<'_> {
    #[inline]
    pub(crate) fn is_for(&self, delivery: &Delivery<'_>) -> bool {
        self.id.channel == delivery.tag.channel
            && *self.consumer.present_tag() == delivery.consumer_tag()
    }

    #[inline(always)]
    pub(crate) fn push(
        &mut self,
        delivery: Delivery<'_>,
        client: &mut RecoveringClient,
        events: &mut Events,
        now: Instant,
    ) {
        if self.consumer.is_released && !delivery.needs_ack {
            self.consumer.dropped += 1;
            return;
        }
        if self.consumer.inbox.len() == 0 {
            events.ready(Topic::Delivery(self.id));
        }
        match self.consumer.tuning {
            Some(_) => self.push_tuned(delivery, client, events, now),
            None => self.consumer.inbox.push(delivery, self.backlog),
        }
    }

    #[inline(never)]
    fn push_tuned(
        &mut self,
        delivery: Delivery<'_>,
        client: &mut RecoveringClient,
        events: &mut Events,
        now: Instant,
    ) {
        let Consumer { tuning: Some(tuning), inbox, tag, queue, source, .. } = self.consumer else {
            return;
        };
        let mut cx = Context {
            client,
            queue,
            inbox,
            backlog: self.backlog,
            events,
            source: *source,
            has_ended: false,
            now,
        };
        if tuning.admit(&delivery, &mut cx) {
            let mut delivery = delivery.into_owned();
            delivery.message.shorten_label(tag);
            inbox.push(delivery, self.backlog);
        }
    }
}

impl Consumers {
    #[inline]
    pub(crate) fn recipient(
        &mut self,
        delivery: &Delivery<'_>,
        client: &mut RecoveringClient,
    ) -> Option<Recipient<'_>> {
        let id = self.find(delivery.tag.channel, &delivery.consumer_tag())?;
        let consumer = self.by_id.get_mut(&id)?;
        if consumer.source == Source::Unseen {
            consumer.source = Source::guess(delivery);
        }
        if consumer.source == Source::Doubtful {
            client.watch_offsets(delivery);
        }
        if consumer.tuning.is_some() || consumer.source == Source::Doubtful {
            self.attendance.due.insert(id);
        }
        Some(Recipient { id, consumer, backlog: &mut self.backlog })
    }
}
