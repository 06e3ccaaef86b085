//! From a queue to its consumers, and back: turns, prefetch, get, settling, requeueing and expiry.

use std::cmp::Reverse;

use amqp_sansio::method::{BasicConsume, BasicDeliver, BasicGetOk, BasicQos};
use amqp_sansio::server::Settlement;
use amqp_sansio::{Message, Overflow, RequestId, Value, Verdict};

use super::arguments::Reader;
use super::dead_letter::Death;
use super::queue::Entry;
use super::refusal::{Outcome, refuse};
use super::session::Origin;
use super::{ConsumerId, Model, Name, QueueId, Timer, schedule};

pub(super) const REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// The unwritten output at which a connection's consumers wait, and others get their turns.
const SEND_BUFFER: usize = 256 << 10;

pub(super) struct Consumer {
    at: Origin,
    tag: Name,
    /// `None` for direct replies.
    queue: Option<QueueId>,
    no_ack: bool,
    priority: i64,
    prefetch: u16,
    unsettled: usize,
    in_rota: bool,
}

pub(super) struct Unsettled {
    queue: QueueId,
    entry: Entry,
    /// `None` if a get fetched it.
    consumer: Option<ConsumerId>,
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
            channel.consumer_prefetch = qos.prefetch_count;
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
            let is_shared =
                !queue.consumers.is_empty() || queue.arguments.single_active_consumer == Some(true);
            if queue.has_exclusive_consumer || (consume.exclusive && is_shared) {
                return refuse!(ACCESS_REFUSED, "{resource} in exclusive use");
            }
            queue.has_exclusive_consumer = consume.exclusive;
            queue.consumers.insert(id);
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
                in_rota: false,
            },
        );
        self.revive(id);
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
        if queue.rota.values().map(|turns| turns.len()).sum::<usize>() > 2 * queue.consumers.len() {
            queue.rota.retain(|_, turns| {
                turns.retain(|turn| queue.consumers.contains(turn));
                !turns.is_empty()
            });
        }
        match queue.consumers.first().copied() {
            None if queue.auto_delete => self.delete_queue(queue_id),
            None => self.note_use(queue_id),
            // With a single active consumer, this is the next.
            Some(oldest) => self.revive(oldest),
        }
    }

    /// Gives a consumer its turns again, since it may have room.
    pub(super) fn revive(&mut self, id: ConsumerId) {
        let Some(consumer) = self.consumers.get_mut(&id).filter(|consumer| !consumer.in_rota)
        else {
            return;
        };
        let Some((queue_id, queue)) =
            consumer.queue.and_then(|id| Some((id, self.queues.get_mut(&id)?)))
        else {
            return;
        };
        if queue.arguments.single_active_consumer != Some(true)
            || queue.consumers.first() == Some(&id)
        {
            consumer.in_rota = true;
            queue.rota.entry(Reverse(consumer.priority)).or_default().push_back(id);
            self.stir(queue_id);
        }
    }

    fn revive_channel(&mut self, at: Origin) {
        let waiting =
            self.channel(at).map(|channel| std::mem::take(&mut channel.waiting_for_prefetch));
        waiting.into_iter().flatten().for_each(|consumer| self.revive(consumer));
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

    /// Delivers what consumers have room for, drops what has expired or overflows, and sets the timer.
    pub(super) fn dispatch(&mut self, id: QueueId) {
        loop {
            self.expire_messages(id);
            let has_any = self.queues.get(&id).is_some_and(|queue| queue.ready() > 0);
            let consumer = has_any.then(|| self.next_consumer(id)).flatten();
            let Some(queue) = self.queues.get_mut(&id) else { return };
            let drops_head = matches!(queue.arguments.overflow, None | Some(Overflow::DropHead));
            let moves = consumer.is_some() || (drops_head && queue.overflows_with(0, 0));
            match (moves.then(|| queue.pop()).flatten(), consumer) {
                (Some(entry), Some(consumer)) => self.deliver(consumer, id, entry),
                (Some(entry), None) => self.kill(id, entry, Death::MaxLength),
                (None, _) => {
                    queue.is_stirred = false;
                    let next = queue
                        .front()
                        .and_then(|entry| entry.expires)
                        .into_iter()
                        .chain(queue.expiry())
                        .min();
                    return schedule(
                        &mut self.queue_timers,
                        &mut queue.timer,
                        next,
                        Timer::Queue(id),
                    );
                }
            }
        }
    }

    /// Whose turn it is among the consumers that have room. Those without leave the rota.
    pub(super) fn next_consumer(&mut self, queue: QueueId) -> Option<ConsumerId> {
        let rota = &mut self.queues.get_mut(&queue)?.rota;
        loop {
            let mut turns = rota.first_entry()?;
            let Some(id) = turns.get_mut().pop_front() else {
                turns.remove();
                continue;
            };
            let Some(consumer) = self.consumers.get_mut(&id) else { continue };
            let Some(session) = self.sessions.get_mut(&consumer.at.connection) else { continue };
            let Some(channel) = session.channels.get_mut(&consumer.at.channel) else { continue };
            consumer.in_rota = false;
            if session.server.check_channel(consumer.at.channel).is_err()
                || (!consumer.no_ack && is_used_up(consumer.prefetch, consumer.unsettled))
            {
                continue;
            } else if !consumer.no_ack && is_used_up(channel.shared_prefetch, channel.prefetched) {
                wait_in(&mut channel.waiting_for_prefetch, id);
            } else if session.server.buffered() >= SEND_BUFFER {
                wait_in(&mut session.waiting_for_room, id);
            } else {
                consumer.in_rota = true;
                turns.get_mut().push_back(id);
                return Some(id);
            }
        }
    }

    pub(super) fn deliver(&mut self, id: ConsumerId, queue: QueueId, entry: Entry) {
        let (Some(consumer), message) = (self.consumers.get_mut(&id), &entry.stored.message) else {
            return;
        };
        let Some(session) = self.sessions.get_mut(&consumer.at.connection) else { return };
        session.announce(consumer.at.connection, &mut self.ready);
        let method = BasicDeliver::new(&consumer.tag, message.exchange(), message.routing_key())
            .redelivered(entry.redelivered);
        let (at, sent) =
            (consumer.at, session.server.deliver(consumer.at.channel, method, message));
        let unsettled = Unsettled { queue, entry, consumer: Some(id) };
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
                    amqp_sansio::ReplyCode::PRECONDITION_FAILED,
                    error.to_string(),
                );
                self.hold(at, 0, unsettled);
            }
        }
    }

    fn hold(&mut self, at: Origin, tag: u64, unsettled: Unsettled) {
        if let Some(queue) = self.queues.get_mut(&unsettled.queue) {
            queue.unsettled += 1;
        }
        if let Ok(channel) = self.channel(at) {
            channel.prefetched += usize::from(unsettled.consumer.is_some());
            channel.unsettled.insert(tag, unsettled);
        }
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
        let (Some(queue), Some(session)) =
            (self.queues.get_mut(&id), self.sessions.get_mut(&from.connection))
        else {
            return Ok(());
        };
        let Some(Entry { stored, redelivered, .. }) = queue.front() else {
            return Ok(session.server.accept(request)?);
        };
        let method = BasicGetOk::new(stored.message.exchange(), stored.message.routing_key());
        let method = method.redelivered(*redelivered).message_count(queue.message_count() - 1);
        let tag = session.server.reply_with_message(request, method, &stored.message)?;
        if let Some(entry) = queue.pop().filter(|_| !no_ack) {
            self.hold(from, tag.number, Unsettled { queue: id, entry, consumer: None });
        }
        Ok(())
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
        // What a transaction has settled is not unsettled, though it still waits for the commit.
        let settled = channel.transaction.iter().flat_map(|transaction| &transaction.settlements);
        let settled = std::collections::BTreeSet::from_iter(
            settled.flat_map(|settlement| settlement.numbers.clone()),
        );
        for tag in
            Vec::from_iter(channel.unsettled.keys().copied().filter(|tag| !settled.contains(tag)))
        {
            self.settle_one(from, tag, Verdict::Nack { requeue: true });
        }
        self.revive_channel(from);
        Ok(())
    }

    fn settle_one(&mut self, from: Origin, tag: u64, verdict: Verdict) {
        let Ok(channel) = self.channel(from) else { return };
        let Some(unsettled) = channel.unsettled.remove(&tag) else { return };
        if let Some(id) = unsettled.consumer {
            channel.prefetched -= 1;
            if let Some(consumer) = self.consumers.get_mut(&id) {
                consumer.unsettled -= 1;
                self.revive(id);
            }
        }
        if verdict.requeues() {
            return self.requeue(unsettled);
        }
        if let Some(queue) = self.queues.get_mut(&unsettled.queue) {
            queue.unsettled -= 1;
        }
        if verdict != Verdict::Ack {
            self.kill(unsettled.queue, unsettled.entry, Death::Rejected);
        }
    }

    pub(super) fn requeue(&mut self, Unsettled { queue: id, mut entry, .. }: Unsettled) {
        if let Some(queue) = self.queues.get_mut(&id) {
            queue.unsettled -= 1;
            entry.redelivered = true;
            queue.insert(entry);
            self.stir(id);
        }
    }

    /// The consumer that a rewritten `reply_to` stands for.
    pub(super) fn reply_consumer(&self, virtual_host: usize, address: &[u8]) -> Option<&Consumer> {
        let id = str::from_utf8(address)
            .ok()?
            .strip_prefix(REPLY_TO)?
            .strip_prefix('.')?
            .parse()
            .ok()?;
        self.consumers
            .get(&ConsumerId(id))
            .filter(|consumer| consumer.queue.is_none() && consumer.at.virtual_host == virtual_host)
    }

    /// Tells whether the message was a direct reply to a consumer that exists.
    pub(super) fn deliver_reply(&mut self, virtual_host: usize, message: &Message<'_>) -> bool {
        let consumer = self
            .reply_consumer(virtual_host, &message.routing_key())
            .filter(|_| message.exchange().is_empty());
        let Some((at, tag)) = consumer.map(|consumer| (consumer.at, consumer.tag.clone())) else {
            return false;
        };
        self.sessions.get_mut(&at.connection).is_some_and(|session| {
            session.announce(at.connection, &mut self.ready);
            session
                .server
                .deliver(at.channel, BasicDeliver::new(tag, "", message.routing_key()), message)
                .is_ok()
        })
    }
}

/// A consumer that its own acks keep reviving must not be listed again each time.
fn wait_in(waiting: &mut Vec<ConsumerId>, id: ConsumerId) {
    if waiting.len() == waiting.capacity() {
        let mut seen = std::collections::BTreeSet::new();
        waiting.retain(|id| seen.insert(*id));
        waiting.reserve(waiting.len());
    }
    waiting.push(id);
}
