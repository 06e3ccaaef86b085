//! What the broker's answer to a task means for it, and for the tasks around it.

use super::tasks::{Item, Refusal, State};
use crate::method::*;
use crate::recovery::consumer::Prospect;
use crate::recovery::{Event, RecoveringClient};
use crate::{ChannelId, CloseReason, Error, Instant, ReplyCode, RequestId};

/// A task that has been refused more often waits for its turn, even if what it lacked is back.
const PROMPT_RETRIES: u32 = 2;

impl RecoveringClient {
    /// Takes the answer to one of restoration's requests, and ignores any other.
    pub(crate) fn on_task_answered(&mut self, id: RequestId, answer: Result<&Method<'_>, &Error>) {
        self.remove_leftover(id, answer.ok());
        let restoration = &mut self.restoration;
        if restoration.probe.take_if(|probe| *probe == id).is_some() {
            return self.on_probe_answered(answer.err());
        }
        let awaited = restoration.sent.remove(&id).inspect(|_| restoration.on_progress(self.now));
        if let (Some(Item::Binding(_)), Ok(_), Some(left)) =
            (&awaited, answer, &mut restoration.bindings_left)
        {
            *left -= 1;
        }
        let Some(item) = awaited.or_else(|| restoration.stalled.remove(&id)) else { return };
        let Some(task) = restoration.tasks.get_mut(&item) else { return };
        task.state = State::Due;
        restoration.has_news = true;
        match answer {
            Ok(reply) => self.on_accepted(item, id.channel(), Some(reply)),
            Err(cause @ Error::ChannelClosed(reason))
                if reason.method.is_none() || cause.is_over(id.kind()) =>
            {
                restoration.failures += 1;
                self.on_refused(item, id.channel(), cause.clone());
            }
            Err(cause @ Error::ConnectionClosed(reason))
                if cause.is_over(id.kind())
                    || (reason.method.is_none() && reason.code == ReplyCode::INTERNAL_ERROR) =>
            {
                self.strike(item, id.channel(), cause);
            }
            // With no task to blame, sending it again at once would only repeat this.
            Err(cause @ (Error::ChannelClosed(reason) | Error::NotCarriedOut(reason)))
                if restoration.scratch.contains(&id.channel())
                    && (matches!(cause, Error::ChannelClosed(_))
                        || cause.is_over(MethodKind::BasicQos)
                        || cause.is_over_a_channel()) =>
            {
                self.put_off(&item, Error::ChannelClosed(reason.clone()));
            }
            // Its channel or the connection has ended over something else.
            Err(_) => {}
        }
    }

    fn on_accepted(&mut self, item: Item, on: ChannelId, reply: Option<&Method<'_>>) {
        if let Item::Consumer(channel, tag) = &item
            && let Some(consumer) = self.records.consumer_mut(*channel, tag)
        {
            consumer.is_live = on == *channel;
            consumer.prospect = if consumer.is_live { Prospect::Untried } else { Prospect::Proven };
            if !consumer.is_live {
                // The trial must have left first, and may take an auto-delete queue with it.
                self.restoration.awaits_scratch = true;
                return self.check_ends(&item);
            }
        }
        let Some(task) = self.restoration.tasks.remove(&item) else { return };
        self.restoration.history.strikes.remove(&item);
        if task.refusal.is_some() {
            self.renew_dependants(&item);
        }
        if let (Item::Queue(key), Some(Method::QueueDeclareOk(ok))) = (&item, reply) {
            self.on_queue_found(key, ok);
        }
        match task.refusal {
            // It is there, though not as it was declared.
            Some(Refusal { cause: cause @ Error::ChannelClosed(_), .. })
                if task.is_check && self.is_own(&item) =>
            {
                self.emit(Event::NotRestored { entity: self.entity_of(&item), cause });
            }
            _ if task.announced.is_some() && self.is_own(&item) => {
                self.emit(Event::Restored(self.entity_of(&item)))
            }
            _ => {}
        }
    }

    /// An exchange or a queue that was missing is back, and has none of its bindings.
    fn renew_dependants(&mut self, item: &Item) {
        if let Item::Exchange(name) = item {
            self.restoration.unbound.insert(name.clone());
            self.restoration.bindings_left = None;
        }
        let was_absent = matches!(item, Item::Queue(key) if self.restoration.absent.remove(key));
        for dependant in self.dependants_of(item) {
            if let (Item::Binding(binding), true) = (&dependant, was_absent) {
                self.restoration.unbound.insert(binding.source.clone());
                self.restoration.bindings_left = None;
            }
            if let Item::Consumer(channel, tag) = &dependant
                && let Some(consumer) = self.records.consumer_mut(*channel, tag)
            {
                consumer.prospect = Prospect::Untried;
            }
            let is_suspended = self.restoration.history.strikes.contains_key(&dependant);
            let task = self.restoration.tasks.entry(dependant).or_default();
            if task.state != State::Sent && task.refusals <= PROMPT_RETRIES && !is_suspended {
                task.state = State::Due;
            }
        }
    }

    fn on_queue_found(&mut self, key: &crate::Text<'static>, ok: &QueueDeclareOk<'_>) {
        let (old, new) = (self.topology.current_name(key).clone(), ok.queue.clone().into_owned());
        self.topology.note_use(key, self.now);
        if old != new && self.topology.rename(key, new.clone()) {
            self.emit(Event::QueueRenamed { old, new });
        }
        for (channel, tag) in self.topology.consumers_of(key) {
            let Some(consumer) = self.records.consumer_mut(*channel, tag) else { continue };
            consumer.prospect = match (consumer.prospect, ok.consumer_count) {
                _ if consumer.is_live => continue,
                // The lost connection's consumer may still be there, and keep an exclusive one out.
                (Prospect::Untried, 1..) if consumer.consume.exclusive => Prospect::Contested,
                (Prospect::Doubtful, 1..) => Prospect::Contested,
                // A trial would now be the last consumer, and so delete an auto-delete queue.
                (Prospect::Contested, 0) => Prospect::Untried,
                (same, _) => same,
            };
        }
    }

    fn on_refused(&mut self, item: Item, on: ChannelId, cause: Error) {
        let is_own = self.is_own(&item);
        let Some(task) = self.restoration.tasks.get_mut(&item) else { return };
        if !item.is_exchange_or_queue() {
            if let Item::Consumer(channel, tag) = &item {
                let is_first = task.refusals == 0;
                self.on_consumer_refused(*channel, tag, on, &cause, is_first);
            }
            // When the broker at last drops the lost connection, it deletes what was auto-delete
            // and only used there, even if that has just been declared again.
            self.check_ends(&item);
            return self.put_off(&item, cause);
        }
        let is_absent =
            matches!(cause.code(), Some(ReplyCode::NOT_FOUND | ReplyCode::RESOURCE_LOCKED));
        let is_declaration = is_own && !task.is_check;
        if !is_absent && is_declaration {
            // It may be there with other arguments, which still serves.
            task.note_refusal(cause, self.now);
            task.refusals += 1;
            task.is_check = true;
        } else if !is_absent {
            // A user may be allowed to use what it may not ask about.
            self.on_accepted(item, on, None);
        } else if is_declaration || !is_own {
            self.put_off(&item, cause);
        } else if let Some(Refusal { cause: declaration @ Error::ChannelClosed(_), .. }) =
            &task.refusal
        {
            let cause = declaration.clone();
            self.restoration.absent.extend(self.topology.durable_key(&item));
            self.put_off(&item, cause);
        } else {
            // It has gone since it was declared.
            task.note_refusal(cause, self.now);
            task.is_check = false;
        }
    }

    fn on_consumer_refused(
        &mut self,
        channel: ChannelId,
        tag: &[u8],
        on: ChannelId,
        cause: &Error,
        is_first: bool,
    ) {
        let Some(record) = self.records.get_mut(channel) else { return };
        record.is_restarting |= on == channel;
        if let Some(consumer) = record.consumers.get_mut(tag) {
            // A queue that has just gone is looked for, which makes a trial needless.
            let has_just_gone = is_first && cause.code() == Some(ReplyCode::NOT_FOUND);
            if on == channel && !has_just_gone {
                consumer.prospect = Prospect::Doubtful;
            }
            // Only a stream takes an offset, so that guess may be what was refused.
            consumer.is_idle_stream &= cause.code() != Some(ReplyCode::PRECONDITION_FAILED);
        }
    }

    /// Has the exchanges and queues that an item needs looked for.
    pub(super) fn check_ends(&mut self, item: &Item) {
        for end in self.ends_of(item) {
            self.restoration.add(end, true);
        }
    }

    /// Has a task wait for the next retry.
    pub(super) fn put_off(&mut self, item: &Item, cause: Error) {
        if let Some(task) = self.restoration.tasks.get_mut(item) {
            task.state = State::Waiting { not_before: Instant::ZERO };
            task.is_check = false;
            task.refusals += 1;
            task.note_refusal(cause, self.now);
            self.restoration.has_news = true;
        }
    }

    /// The broker has closed the connection over this task, or over another channel's oldest.
    fn strike(&mut self, item: Item, on: ChannelId, cause: &Error) {
        // The requests behind it were not reached.
        self.restoration.sent.retain(|request, _| request.channel() != on);
        let refusal = Refusal { cause: cause.clone(), since: self.now };
        let (strikes, earlier) =
            self.restoration.history.strikes.entry(item).or_insert((0, refusal));
        *strikes += 1;
        earlier.cause = cause.clone();
    }

    /// RabbitMQ also says 404 while a queue's node is down, so only its words tell that the queue has
    /// gone. If they change, the queue is merely restored once too often.
    fn on_probe_answered(&mut self, refusal: Option<&Error>) {
        let is_gone = |reason: &CloseReason| {
            let says_so = reason.text.to_string_lossy().contains("no queue");
            reason.code == ReplyCode::NOT_FOUND && (says_so || !self.client.is_rabbitmq())
        };
        if refusal.and_then(Error::close_reason).is_some_and(is_gone) {
            self.topology.delete_probed_queue();
        }
    }

    /// A channel that is not the application's has opened.
    pub(crate) fn on_scratch_opened(&mut self, channel: ChannelId) {
        if self.restoration.ping.take_if(|ping| *ping == channel).is_some() {
            self.on_stalled();
        }
    }
}
