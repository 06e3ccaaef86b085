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
                restoration.refused += 1;
                self.on_refused(item, id.channel(), cause.clone());
            }
            Err(cause @ Error::ConnectionClosed(reason))
                if cause.is_over(id.kind())
                    || (reason.method.is_none() && reason.code == ReplyCode::INTERNAL_ERROR) =>
            {
                self.strike(item, id.channel(), cause);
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
        self.has_resumed |= task.refusal.is_some();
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
            _ if task.announced.is_some() => self.emit(Event::Restored(self.entity_of(&item))),
            _ => {}
        }
    }

    /// An exchange or a queue that was missing is back, and has none of its bindings.
    fn renew_dependants(&mut self, item: &Item) {
        for dependant in self.dependants_of(item) {
            if let Item::Consumer(channel, tag) = &dependant
                && let Some(consumer) = self.records.consumer_mut(*channel, tag)
                && consumer.prospect == Prospect::Missed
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
            // The lost connection's consumer may still be there, and keep an exclusive one out.
            let has_rival = consumer.consume.exclusive && ok.consumer_count > 0;
            if has_rival && consumer.prospect == Prospect::Untried && !consumer.is_live {
                consumer.prospect = Prospect::Doubtful;
            }
        }
    }

    fn on_refused(&mut self, item: Item, on: ChannelId, cause: Error) {
        let is_own = self.is_own(&item);
        let Some(task) = self.restoration.tasks.get_mut(&item) else { return };
        if !item.is_exchange_or_queue() {
            if let Item::Consumer(channel, tag) = &item {
                self.on_consumer_refused(*channel, tag, on, &cause);
            }
            // When the broker at last drops the lost connection, it deletes what was auto-delete
            // and only used there, even if that has just been declared again.
            self.check_ends(&item);
            return self.put_off(&item, cause);
        }
        let is_absent =
            matches!(cause.code(), Some(ReplyCode::NOT_FOUND | ReplyCode::RESOURCE_LOCKED));
        match (task.is_check || !is_own, is_absent) {
            // A user may be allowed to use what it may not ask about.
            (true, false) => self.on_accepted(item, on, None),
            // It may be there with other arguments, which still serves.
            (false, false) => {
                task.note_refusal(cause, self.now);
                task.refusals += 1;
                task.is_check = true;
            }
            (true, true) if is_own => match &task.refusal {
                Some(Refusal { cause: declare @ Error::ChannelClosed(_), .. }) => {
                    let cause = declare.clone();
                    self.put_off(&item, cause);
                }
                _ => {
                    task.note_refusal(cause, self.now);
                    task.is_check = false;
                }
            },
            (_, true) => self.put_off(&item, cause),
        }
    }

    fn on_consumer_refused(
        &mut self,
        channel: ChannelId,
        tag: &[u8],
        on: ChannelId,
        cause: &Error,
    ) {
        let Some(record) = self.records.get_mut(channel) else { return };
        record.is_restarting |= on == channel;
        if let Some(consumer) = record.consumers.get_mut(tag) {
            let is_missing = cause.code() == Some(ReplyCode::NOT_FOUND);
            consumer.prospect = if is_missing { Prospect::Missed } else { Prospect::Doubtful };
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
