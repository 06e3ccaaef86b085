//! The session's own work for its consumers: finding out which read a stream, and taking the steps
//! that tune a prefetch, at the right moments.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use super::census::Census;
use super::consumers::{Consumer, ConsumerId, ids_on};
use super::source::Source;
use super::tuning::{Context, Tuning};
use super::{ConsumerEnd, Error, Event, Result, Session, Topic};
use crate::method::{Method, MethodKind};
use crate::{ChannelId, ChannelMode, DeliveryTag, Instant, ReplyCode, RequestId, Verdict};

/// How often deliveries that wait are looked at.
const ROUND: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Attendance {
    /// The consumers to attend to after the next input. One stays here while its prefetch changes.
    pub(super) due: BTreeSet<ConsumerId>,
    /// For whom each of the session's own requests was made.
    requests: BTreeMap<RequestId, ConsumerId>,
    next_round: Option<Instant>,
}

impl Session {
    pub(super) fn attendance_deadline(&self) -> Option<Instant> {
        let Attendance { due, next_round, .. } = &self.consumers.attendance;
        let tunings = due.iter().filter_map(|id| self.consumers.by_id.get(id)?.tuning.as_ref());
        tunings.map(|tuning| tuning.deadline()).fold(*next_round, Instant::earliest)
    }

    /// Works on a consumer's tuning, if it has one, and keeps track of what comes of that.
    fn tune(&mut self, id: ConsumerId, work: impl FnOnce(&mut Tuning, &mut Context<'_>)) {
        let consumers = &mut self.consumers;
        let consumer = consumers.by_id.get_mut(&id);
        let is_doubtful = consumer.as_ref().is_some_and(|it| it.source == Source::Doubtful);
        let was_due = match is_doubtful {
            true => !consumers.attendance.due.insert(id),
            false => consumers.attendance.due.remove(&id),
        };
        let Some(Consumer { tuning: Some(tuning), queue, source, inbox, end, .. }) = consumer
        else {
            return;
        };
        let (client, backlog) = (&mut self.client, &mut consumers.backlog);
        let was_changing = tuning.is_changing();
        let (events, source, now) = (&mut self.events, *source, self.now);
        let has_ended = *end == Some(ConsumerEnd::Cancelled);
        work(
            tuning,
            &mut Context { client, queue, inbox, backlog, events, source, has_ended, now },
        );

        let Attendance { due, requests, next_round } = &mut consumers.attendance;
        requests.extend(tuning.requests.drain(..).map(|request| (request, id)));
        if tuning.is_changing() {
            due.insert(id);
        } else if was_due && was_changing {
            // The application may have earned the next window meanwhile.
            self.events.ready(Topic::Delivery(id));
        }
        let needs_round = inbox.len() > 1 || tuning.may_be_held_back();
        let has_moved = needs_round && next_round.is_none();
        if has_moved {
            *next_round = Some(self.now + ROUND);
        }
        if has_moved || (tuning.is_changing() && !was_changing) {
            self.events.queue.push_back(Event::DeadlineMoved);
        }
    }

    /// The application has taken all that a consumer had, and waits for more.
    pub(super) fn on_demand(&mut self, id: ConsumerId) {
        self.tune(id, Tuning::on_demand);
    }

    pub(super) fn attend_to_consumers(&mut self) {
        self.consumers.retry_cancels(&mut self.client, &mut self.events);
        let attendance = &mut self.consumers.attendance;
        let is_round = attendance.next_round.take_if(|at| *at <= self.now).is_some();
        let ids = match is_round {
            true => Vec::from_iter(self.consumers.by_id.keys().copied()),
            false => Vec::from_iter(attendance.due.iter().copied()),
        };
        for id in &ids {
            self.ask_if_stream(*id);
            let is_waiting = self.events.is_awaited(Topic::Delivery(*id));
            let mut is_held_back = false;
            self.tune(*id, |tuning, cx| {
                is_held_back = is_round && tuning.on_round(is_waiting, cx);
                tuning.on_time(cx);
            });
            if is_held_back {
                self.events.ready(Topic::Delivery(*id));
            }
        }
        if !ids.is_empty() {
            self.collect();
        }
    }

    fn ask_if_stream(&mut self, id: ConsumerId) {
        let consumer = self.consumers.by_id.get_mut(&id);
        let Some(consumer) = consumer.filter(|it| it.source == Source::Doubtful) else { return };
        consumer.source = match Census::take(&consumer.queue, &mut self.client) {
            Ok(request) => {
                self.consumers.attendance.requests.insert(request, id);
                Source::Asked
            }
            Err(_) if self.client.is_open() => Source::counted(None),
            Err(_) => Source::Doubtful,
        };
    }

    /// Takes the answer to one of the session's own requests, and ignores any other.
    pub(super) fn on_own_answer(
        &mut self,
        request: RequestId,
        answer: Result<&Method<'_>, &crate::Error>,
    ) {
        let Some(id) = self.consumers.attendance.requests.remove(&request) else { return };
        let Some(consumer) = self.consumers.by_id.get_mut(&id) else { return };
        let census = answer.ok().and_then(Census::of);
        if consumer.source == Source::Asked && request.kind() == MethodKind::QueueDeclare {
            consumer.source = match answer {
                // A cancelled consumer may be missing from the count, which then tells nothing.
                _ if consumer.is_cancelled() => Source::Asked,
                Ok(_) | Err(crate::Error::ChannelClosed(_)) => Source::counted(census),
                Err(_) => Source::Doubtful,
            };
            if consumer.source.is_stream() {
                self.client.mark_stream(id.channel, consumer.present_tag());
            }
            self.consumers.attendance.due.insert(id);
            self.events.ready(Topic::Delivery(id));
            return self.consumers.go_on_leaving(id, &mut self.client, &mut self.events);
        }
        // A broker that limits a channel's consumers ends the connection over one more.
        let is_one_too_many = request.kind() == MethodKind::BasicConsume
            && answer.is_err_and(|error| {
                matches!(error.code(), Some(ReplyCode::NOT_ALLOWED | ReplyCode::RESOURCE_ERROR))
            });
        self.tune(id, |tuning, cx| match is_one_too_many {
            true => tuning.fix(cx),
            false => tuning.on_answer(request, census, cx.now),
        });
    }

    /// Withholds a settlement if a change of the prefetch needs that, and tells whether it did.
    #[cold]
    pub(super) fn withhold(&mut self, tag: DeliveryTag, verdict: Verdict) -> Result<bool> {
        // In a transaction a settlement gives no credit, and recovery must know of it.
        if self.channel_settings(tag.channel).mode == ChannelMode::Transactional {
            return Ok(false);
        }
        let consumers = &mut self.consumers;
        for id in consumers.attendance.due.range(ids_on(tag.channel)) {
            let Some(tuning) = consumers.by_id.get_mut(id).and_then(|it| it.tuning.as_mut()) else {
                continue;
            };
            if tuning.is_withheld(tag) {
                return Err(Error::NotSettleable);
            } else if self.client.connection().is_unsettled(tag) && tuning.withhold(tag, verdict) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Sends the withheld settlements of one channel, or of all, which must precede what comes next.
    pub(super) fn release_withheld(&mut self, channel: Option<ChannelId>) {
        let consumers = &mut self.consumers;
        let is_meant = |id: &&ConsumerId| channel.is_none_or(|channel| channel == id.channel);
        for id in consumers.attendance.due.iter().filter(is_meant) {
            if let Some(tuning) = consumers.by_id.get_mut(id).and_then(|it| it.tuning.as_mut()) {
                tuning.release(&mut self.client);
            }
        }
    }

    /// The channel is closing.
    pub(super) fn stop_tuning(&mut self, channel: ChannelId) {
        for (_, consumer) in self.consumers.by_id.range_mut(ids_on(channel)) {
            consumer.tuning.iter_mut().for_each(|tuning| tuning.stop(&mut self.client));
        }
    }

    pub(super) fn interrupt_tuning(&mut self, channel: Option<ChannelId>) {
        for id in self.consumers.ids(channel) {
            self.tune(id, Tuning::on_loss);
        }
    }
}
