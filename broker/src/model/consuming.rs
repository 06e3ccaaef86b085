//! From a queue to its consumers, and back: turns, prefetch, get, settling, requeueing and expiry.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use amqp_sansio::method::{BasicConsume, BasicDeliver, BasicGetOk, BasicQos};
use amqp_sansio::server::Settlement;
use amqp_sansio::{ChannelId, Instant, Overflow, ReplyCode, RequestId, Value, Verdict};

use super::arguments::{MAX_TTL, Reader};
use super::dead_letter::Death;
use super::queue::{Entry, Queue, Return};
use super::refusal::{Outcome, refuse};
use super::session::Origin;
use super::{ConnectionId, ConsumerId, Model, Name, QueueId, Timer, schedule};

/// The unwritten output at which a connection's consumers wait, and others get their turns.
const SEND_BUFFER: usize = 256 << 10;

pub(super) struct Consumer {
    pub(super) at: Origin,
    pub(super) tag: Name,
    /// `None` for direct replies.
    pub(super) queue: Option<QueueId>,
    no_ack: bool,
    priority: i64,
    prefetch: u16,
    unsettled: usize,
    /// When its own prefetch put it out of the round robin, if it has.
    full_since: Option<u64>,
}

pub(super) struct Unsettled {
    queue: QueueId,
    entry: Entry,
    /// `None` if a get fetched it.
    pub(super) consumer: Option<ConsumerId>,
    /// When it was delivered.
    since: Instant,
}

impl Unsettled {
    /// When it times out. A timeout of over ten years is none, which keeps the sum in range.
    fn due(&self, timeout: Option<Duration>) -> Option<Instant> {
        Some(self.since + timeout.filter(|timeout| *timeout <= Duration::from_millis(MAX_TTL))?)
    }
}

fn is_used_up(prefetch: u16, used: usize) -> bool {
    prefetch != 0 && used >= prefetch.into()
}

impl Model {
    pub(super) fn on_qos(&mut self, from: Origin, qos: &BasicQos) -> Outcome {
        let channel = self.channel(from)?;
        if qos.global {
            channel.shared_prefetch = qos.prefetch_count;
        } else {
            // RabbitMQ lifts the shared limit too.
            (channel.consumer_prefetch, channel.shared_prefetch) = (qos.prefetch_count, 0);
        }
        self.revive_channel(from);
        Ok(())
    }

    pub(super) fn on_consume(
        &mut self,
        from: Origin,
        queue: Option<QueueId>,
        consume: &BasicConsume<'_>,
    ) -> Outcome {
        let id = ConsumerId(self.new_id());
        let resource = self.virtual_hosts[from.virtual_host].queue_named(&consume.queue);
        let arguments = Reader(&consume.arguments, resource);
        arguments.refuse_unsupported(&["x-stream-offset", "x-stream-filter"])?;
        let priority = arguments.read("x-priority", Value::as_i64)?.unwrap_or(0);

        if let Some(queue) = queue.and_then(|queue| self.queues.get_mut(&queue)) {
            // A quorum queue ignores the flag.
            let is_exclusive = consume.exclusive && !queue.arguments.is_quorum;
            let is_shared =
                !queue.consumers.is_empty() || queue.arguments.single_active_consumer == Some(true);
            if queue.has_exclusive_consumer || (is_exclusive && is_shared) {
                return refuse!(ACCESS_REFUSED, "{resource} in exclusive use");
            }
            queue.has_exclusive_consumer = is_exclusive;
            queue.consumers.insert(id);
            if queue.arguments.single_active_consumer == Some(true) {
                queue.active_consumer.get_or_insert(id);
            }
        } else if !consume.no_ack {
            return refuse!(PRECONDITION_FAILED, "reply consumer cannot acknowledge");
        } else if *self.channel(from)?.reply_consumer.get_or_insert(id) != id {
            return refuse!(PRECONDITION_FAILED, "reply consumer already set");
        }
        let (channel, tag) = (self.channel(from)?, consume.consumer_tag.clone().into_owned());
        channel.consumers.insert(tag.clone(), id);
        let (prefetch, no_ack) = (channel.consumer_prefetch, consume.no_ack);
        self.consumers.insert(
            id,
            Consumer {
                at: from,
                tag,
                queue,
                no_ack,
                priority,
                prefetch,
                unsettled: 0,
                full_since: None,
            },
        );
        self.join_round_robin(id);
        Ok(())
    }

    /// Ends a consumer whose queue has gone, and tells its client.
    pub(super) fn cancel_consumer(&mut self, id: ConsumerId) {
        if let Some(Consumer { at, tag, .. }) = self.consumers.get(&id)
            && let Some(session) = self.sessions.get_mut(&at.connection)
        {
            let _ = session.server.cancel(at.channel, tag);
            session.announce(at.connection, &mut self.ready);
        }
        self.remove_consumer(id);
    }

    pub(super) fn remove_consumer(&mut self, id: ConsumerId) {
        let Some(consumer) = self.consumers.remove(&id) else { return };
        if let Ok(channel) = self.channel(consumer.at) {
            channel.consumers.remove(&consumer.tag);
            channel.reply_consumer.take_if(|reply_consumer| *reply_consumer == id);
        }
        let Some((queue_id, queue)) =
            consumer.queue.and_then(|id| Some((id, self.queues.get_mut(&id)?)))
        else {
            return;
        };
        queue.consumers.remove(&id);
        queue.has_exclusive_consumer = false;
        // Stale turns are skipped as they come up, and swept here before they can pile up.
        if queue.round_robin.values().map(|turns| turns.len()).sum::<usize>()
            > 2 * queue.consumers.len()
        {
            queue.round_robin.retain(|_, turns| {
                turns.retain(|turn| queue.consumers.contains(turn));
                !turns.is_empty()
            });
        }
        if queue.active_consumer == Some(id) {
            let rank = |id: &ConsumerId| Reverse(self.consumers[id].priority);
            queue.active_consumer = queue.consumers.iter().copied().min_by_key(rank);
            if let Some(next) = queue.active_consumer {
                return self.join_round_robin(next);
            }
        }
        if queue.consumers.is_empty() && queue.auto_delete {
            self.delete_queue(queue_id)
        } else {
            self.note_use(queue_id)
        }
    }

    /// As a declaration reports it. To a quorum queue, whatever holds a message is a consumer: an
    /// unsettled get, and a cancelled consumer until it has settled everything. One that waits behind
    /// a single active consumer is none.
    pub(super) fn consumer_count(&self, id: QueueId) -> usize {
        let queue = &self.queues[&id];
        if !queue.arguments.is_quorum {
            return queue.consumers.len();
        }
        let mut consumers = queue.consumers.clone();
        consumers.retain(|id| queue.active_consumer.is_none_or(|active| active == *id));
        if queue.unsettled == 0 {
            return consumers.len();
        }
        let channels = self.sessions.values().flat_map(|session| session.channels.values());
        let held = channels.flat_map(|channel| channel.unsettled.values());
        let mut gets = 0;
        for unsettled in held.filter(|unsettled| unsettled.queue == id) {
            consumers.extend(unsettled.consumer);
            gets += usize::from(unsettled.consumer.is_none());
        }
        consumers.len() + gets
    }

    /// Gives turns to a consumer that is new, or has waited for room.
    pub(super) fn join_round_robin(&mut self, id: ConsumerId) {
        if let Some(&Consumer { queue: Some(queue_id), priority, .. }) = self.consumers.get(&id)
            && let Some(queue) = self.queues.get_mut(&queue_id)
            && queue.active_consumer.is_none_or(|active| active == id)
        {
            queue.round_robin.entry(Reverse(priority)).or_default().push_back(id);
            self.stir(queue_id);
        }
    }

    /// Those that have waited longest go first, or a consumer's own acks would starve the others.
    fn revive_channel(&mut self, at: Origin) {
        let Ok(channel) = self.channel(at) else { return };
        if !is_used_up(channel.shared_prefetch, channel.prefetched) {
            let mut waiting = std::mem::take(&mut channel.waiting_for_prefetch);
            waiting.sort_unstable();
            waiting.into_iter().for_each(|(_, consumer)| self.join_round_robin(consumer));
        }
    }

    /// Has the queue looked at once the present event is dealt with.
    pub(super) fn stir(&mut self, id: QueueId) {
        if self
            .queues
            .get_mut(&id)
            .is_some_and(|queue| !std::mem::replace(&mut queue.is_stirred, true))
        {
            self.stirred_queues.push_back(id);
        }
    }

    /// Puts off the queue's `x-expires`.
    pub(super) fn note_use(&mut self, id: QueueId) {
        let now = self.clock();
        if let Some(queue) = self.queues.get_mut(&id) {
            queue.last_used = now;
            self.stir(id);
        }
    }

    pub(super) fn on_queue_timer(&mut self, id: QueueId) {
        let now = self.clock();
        let Some(queue) = self.queues.get_mut(&id) else { return };
        queue.timer = None;
        if queue.expiry().is_some_and(|at| at <= now) {
            self.delete_queue(id)
        } else {
            self.stir(id)
        }
    }

    /// Like RabbitMQ, this looks only at the head.
    pub(super) fn expire_messages(&mut self, id: QueueId) {
        let now = self.clock();
        while let Some(queue) = self.queues.get_mut(&id)
            && queue.front().is_some_and(|entry| entry.expires.is_some_and(|at| at <= now))
            && let Some(entry) = queue.pop()
        {
            self.kill(id, entry, Death::Expired);
        }
    }

    /// Drops what overflows or has expired, delivers what consumers have room for, and sets the timer.
    pub(super) fn dispatch(&mut self, id: QueueId) {
        while let Some(queue) = self.queues.get_mut(&id)
            && matches!(queue.arguments.overflow, None | Some(Overflow::DropHead))
            && queue.overflows_with(0, 0)
            && let Some(entry) = queue.pop()
        {
            self.kill(id, entry, Death::MaxLength);
        }
        self.expire_messages(id);
        while self.queues.get(&id).is_some_and(|queue| queue.ready() > 0)
            && let Some(consumer) = self.next_consumer(id)
            && let Some(entry) = self.queues.get_mut(&id).and_then(Queue::pop)
        {
            self.deliver(consumer, id, entry);
            self.expire_messages(id);
        }
        let Some(queue) = self.queues.get_mut(&id) else { return };
        queue.is_stirred = false;
        let next =
            queue.front().and_then(|entry| entry.expires).into_iter().chain(queue.expiry()).min();
        schedule(&mut self.queue_timers, &mut queue.timer, next, Timer::Queue(id));
    }

    /// Whose turn it is among the consumers that have room. Those without leave the round robin.
    pub(super) fn next_consumer(&mut self, queue: QueueId) -> Option<ConsumerId> {
        let round_robin = &mut self.queues.get_mut(&queue)?.round_robin;
        loop {
            let mut turns = round_robin.first_entry()?;
            let Some(id) = turns.get_mut().pop_front() else {
                turns.remove();
                continue;
            };
            let Some(consumer) = self.consumers.get_mut(&id) else { continue };
            let Some(session) = self.sessions.get_mut(&consumer.at.connection) else { continue };
            let Some(channel) = session.channels.get_mut(&consumer.at.channel) else { continue };
            if session.server.check_channel(consumer.at.channel).is_err() {
                continue;
            }
            self.last_turn += 1;
            if is_used_up(consumer.prefetch, consumer.unsettled) {
                consumer.full_since = Some(self.last_turn);
            } else if is_used_up(channel.shared_prefetch, channel.prefetched) {
                // In RabbitMQ a no-ack consumer adds nothing to the count, but waits like the rest.
                channel.waiting_for_prefetch.push((self.last_turn, id));
            } else if session.server.buffered() >= SEND_BUFFER {
                session.waiting_for_room.push(id);
            } else {
                turns.get_mut().push_back(id);
                return Some(id);
            }
        }
    }

    pub(super) fn deliver(&mut self, id: ConsumerId, queue: QueueId, entry: Entry) {
        let (since, counted) = (self.clock(), entry.counted());
        let message = counted.as_ref().unwrap_or(&entry.stored.message);
        let Some(consumer) = self.consumers.get_mut(&id) else { return };
        let Some(session) = self.sessions.get_mut(&consumer.at.connection) else { return };
        session.announce(consumer.at.connection, &mut self.ready);
        let method = BasicDeliver::new(&consumer.tag, message.exchange(), message.routing_key())
            .redelivered(entry.is_redelivered());
        let (at, sent) =
            (consumer.at, session.server.deliver(consumer.at.channel, method, message));
        let unsettled = Unsettled { queue, entry, consumer: Some(id), since };
        match sent {
            Ok(_) if consumer.no_ack => {}
            Ok(tag) => {
                consumer.unsettled += 1;
                self.hold(at, tag.number, unsettled);
            }
            // Such as a client that never acks. The message goes back when the channel has closed.
            Err(error) => {
                let _ = session.server.close_channel_with(
                    at.channel,
                    ReplyCode::PRECONDITION_FAILED,
                    error.to_string(),
                );
                self.hold(at, 0, unsettled);
            }
        }
    }

    fn hold(&mut self, at: Origin, tag: u64, unsettled: Unsettled) {
        let mut timeout = self.config.consumer_timeout;
        if let Some(queue) = self.queues.get_mut(&unsettled.queue) {
            queue.unsettled += 1;
            timeout = queue.arguments.consumer_timeout.unwrap_or(timeout);
        }
        if let Some(session) = self.sessions.get_mut(&at.connection)
            && let Some(channel) = session.channels.get_mut(&at.channel)
        {
            let timer = Timer::Channel(at.connection, at.channel);
            schedule(&mut self.queue_timers, &mut channel.timer, unsettled.due(timeout), timer);
            channel.prefetched += usize::from(unsettled.consumer.is_some());
            channel.unsettled.insert(tag, unsettled);
        }
    }

    /// Closes the channel if a delivery has met the consumer timeout, or else sets its timer again.
    pub(super) fn on_channel_timer(&mut self, connection: ConnectionId, id: ChannelId) {
        let now = self.clock();
        let Some(session) = self.sessions.get_mut(&connection) else { return };
        let Some(channel) = session.channels.get_mut(&id) else { return };
        channel.timer = None;
        let uncommitted = channel.uncommitted();
        let waiting = channel.unsettled.iter().filter(|(tag, _)| !uncommitted.contains(tag));
        let deadlines = waiting.filter_map(|(_, unsettled)| {
            let own = self.queues.get(&unsettled.queue).and_then(|q| q.arguments.consumer_timeout);
            let timeout = own.unwrap_or(self.config.consumer_timeout);
            unsettled.due(timeout).zip(timeout)
        });
        let Some((due, timeout)) = deadlines.min() else { return };
        if due > now {
            let timer = Timer::Channel(connection, id);
            return schedule(&mut self.queue_timers, &mut channel.timer, Some(due), timer);
        }
        let text = format!(
            "PRECONDITION_FAILED - delivery acknowledgement on channel {} timed out. Timeout value \
             used: {} ms. This timeout value can be configured, see consumers doc guide to learn more",
            id.number(),
            timeout.as_millis()
        );
        // It fails only if the channel has closed already.
        let _ = session.server.close_channel_with(id, ReplyCode::PRECONDITION_FAILED, text);
        self.handle_input(connection, &[]);
    }

    pub(super) fn on_rollback(&mut self, from: Origin) -> Outcome {
        let now = self.clock();
        if let Some(session) = self.sessions.get_mut(&from.connection)
            && let Some(channel) = session.channels.get_mut(&from.channel)
            && let Some(undone) = channel.transaction.replace(Default::default())
            && !undone.settlements.is_empty()
        {
            // The deliveries that it had settled can time out again.
            let timer = Timer::Channel(from.connection, from.channel);
            schedule(&mut self.queue_timers, &mut channel.timer, Some(now), timer);
        }
        Ok(())
    }

    pub(super) fn on_get(
        &mut self,
        from: Origin,
        request: RequestId,
        id: QueueId,
        no_ack: bool,
    ) -> Outcome {
        self.note_use(id);
        self.expire_messages(id);
        let Some(entry) = self.queues.get_mut(&id).and_then(Queue::pop) else {
            return Ok(self.session(from)?.server.accept(request)?);
        };
        // The count leaves out what had expired behind it.
        self.expire_messages(id);
        let counted = entry.counted();
        let message = counted.as_ref().unwrap_or(&entry.stored.message);
        let method = BasicGetOk::new(message.exchange(), message.routing_key())
            .redelivered(entry.is_redelivered())
            .message_count(self.queues[&id].message_count());
        let sent = self.session(from)?.server.reply_with_message(request, method, message);
        // If it was not sent, it goes back as the refusal closes the channel.
        if !no_ack || sent.is_err() {
            let tag = sent.as_ref().map_or(0, |tag| tag.number);
            self.hold(
                from,
                tag,
                Unsettled { queue: id, entry, consumer: None, since: self.clock() },
            );
        }
        Ok(sent.map(drop)?)
    }

    pub(super) fn on_settled(&mut self, from: Origin, settlement: &Settlement) {
        match self.channel(from).map(|channel| channel.transaction.as_mut()) {
            Ok(Some(transaction)) => transaction.settlements.push(settlement.clone()),
            _ => self.settle(from, settlement),
        }
    }

    pub(super) fn settle(&mut self, from: Origin, settlement: &Settlement) {
        settlement.numbers.clone().for_each(|tag| self.settle_one(from, tag, settlement.verdict));
        self.revive_channel(from);
    }

    pub(super) fn on_recover(&mut self, from: Origin) -> Outcome {
        let channel = self.channel(from)?;
        let settled = channel.uncommitted();
        for tag in BTreeSet::from_iter(
            channel.unsettled.keys().copied().filter(|tag| !settled.contains(tag)),
        ) {
            self.settle_one(from, tag, Verdict::Nack { requeue: true });
        }
        self.revive_channel(from);
        Ok(())
    }

    fn settle_one(&mut self, from: Origin, tag: u64, verdict: Verdict) {
        let Some(session) = self.sessions.get_mut(&from.connection) else { return };
        let Some(channel) = session.channels.get_mut(&from.channel) else { return };
        let Some(mut unsettled) = channel.unsettled.remove(&tag) else { return };
        if let Some(id) = unsettled.consumer {
            channel.prefetched -= 1;
            if let Some(consumer) = self.consumers.get_mut(&id) {
                consumer.unsettled -= 1;
                channel.waiting_for_prefetch.extend(consumer.full_since.take().zip(Some(id)));
            }
        }
        if verdict.requeues() {
            return self.requeue(unsettled, Return::Requested);
        }
        if let Some(queue) = self.queues.get_mut(&unsettled.queue) {
            queue.unsettled -= 1;
            if verdict != Verdict::Ack && queue.arguments.is_quorum {
                unsettled.entry.failures = unsettled.entry.failures.saturating_add(1);
            }
        }
        if verdict != Verdict::Ack {
            self.kill(unsettled.queue, unsettled.entry, Death::Rejected);
        }
    }

    pub(super) fn requeue(&mut self, Unsettled { queue: id, entry, .. }: Unsettled, why: Return) {
        if let Some(queue) = self.queues.get_mut(&id) {
            queue.unsettled -= 1;
            if let Some(entry) = queue.take_back(entry, why) {
                self.kill(id, entry, Death::DeliveryLimit);
            }
            self.stir(id);
        }
    }
}
