//! Sending the tasks that are due, and getting past those that the broker is slow to answer.

use alloc::collections::BTreeSet;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::time::Duration;

use super::tasks::{Item, State};
use crate::client::REPLY_TO;
use crate::method::*;
use crate::recovery::consumer::Prospect;
use crate::recovery::{Event, RecoveringClient};
use crate::{ChannelId, Error, Fault, Instant, RequestId, Stage, client};

/// A refusal voids the rest of its channel's requests. So for each refusal in one flight the next is
/// spread over this many channels, up to `MAX_SCRATCH`.
const SPREAD: usize = 8;
const MAX_SCRATCH: usize = 64;
/// How long a flight may go without an answer before the rest is sent on other channels. RabbitMQ
/// takes a minute to refuse a classic queue whose node is down.
const PATIENCE: Duration = Duration::from_secs(3);

impl RecoveringClient {
    /// Sends every task that can go now, if anything has changed.
    pub(super) fn send_flight(&mut self) {
        while core::mem::take(&mut self.restoration.has_news) {
            let sent = self.send_ready_tasks();
            let restoration = &mut self.restoration;
            // What found no room goes with the next flight.
            restoration.has_news |= sent.is_err() || restoration.awaits_scratch;
            restoration.failures = 0;
            restoration.on_progress(self.now);
            if sent.is_err() || restoration.awaits_scratch || !restoration.sent.is_empty() {
                return;
            } else if !restoration.has_news {
                self.begin_waiting();
            }
        }
    }

    /// It fails only for lack of room.
    fn send_ready_tasks(&mut self) -> Result<(), Error> {
        self.drop_unwanted();
        let is_ready =
            |item: &&Item| self.ends_of(item).all(|end| !self.restoration.tasks.contains_key(&end));
        let due = self.restoration.tasks.iter().filter(|(_, task)| task.state == State::Due);
        let ready = due.map(|(item, _)| item).filter(is_ready).cloned();
        let (consumers, others): (Vec<_>, Vec<_>) = ready.partition(|item| self.goes_live(item));

        let only_binds = others.iter().all(|item| matches!(item, Item::Binding(_)));
        self.restoration.bindings_left = only_binds.then_some(others.len());
        if self.restoration.history.is_short_of_channels && !others.is_empty() {
            let sent = self.send_on_scratch(others);
            self.restoration.awaits_scratch |= !self.restoration.scratch.is_empty();
            return sent;
        }
        self.reopen_channels();
        self.send_on_scratch(others)?;
        self.start_consumers(consumers)
    }

    fn drop_unwanted(&mut self) {
        let is_idle = |item: &&Item| self.restoration.tasks[*item].state != State::Sent;
        for item in Vec::from_iter(self.restoration.tasks.keys().filter(is_idle).cloned()) {
            // The application has deleted its queue, which would have ended it.
            if let Item::Consumer(channel, tag) = &item
                && let Some(record) = self.records.get_mut(*channel)
                && let Some(consumer) = record.consumers.get(tag).filter(|it| !it.is_live)
                && !self.topology.has_consumer(*channel, &consumer.consume)
            {
                record.consumers.remove(tag);
                let (channel, consumer_tag) = (*channel, tag.clone());
                self.emit(Event::Client(client::Event::Cancelled { channel, consumer_tag }));
            }
            if !self.is_wanted(&item) {
                self.restoration.tasks.remove(&item);
                if let Item::Queue(key) = &item {
                    self.restoration.absent.remove(key);
                }
                self.has_resumed = true;
            }
        }
    }

    /// Whether it is a consumer that is to start on its own channel, with no trial first.
    fn goes_live(&self, item: &Item) -> bool {
        let Item::Consumer(channel, tag) = item else { return false };
        let consumer = self.records.consumer(*channel, tag);
        consumer.is_some_and(|it| {
            matches!(it.prospect, Prospect::Untried | Prospect::Proven)
                || it.consume.queue == REPLY_TO
        })
    }

    fn send_on_scratch(&mut self, mut items: Vec<Item>) -> Result<(), Error> {
        // Those that were refused before go last, and each on another channel. A queue that the
        // server names goes first, since sending it again after a stall would make a second.
        let refusals = |item: &Item| self.restoration.tasks[item].refusals;
        let is_unnamed = |item: &Item| match item {
            Item::Queue(key) => {
                self.topology.queues.get(key).is_some_and(|it| it.declare.queue.is_empty())
            }
            _ => false,
        };
        items.sort_by_cached_key(|item| (refusals(item), !is_unnamed(item)));
        let suspects = items.iter().filter(|item| refusals(item) > 0).count();
        let width = suspects.max(SPREAD * self.restoration.failures).max(1).min(items.len());

        let room = self.room_for_scratch();
        // While every channel meets a refusal, sending all again each time would be quadratic.
        if room > 0 && self.restoration.failures >= room {
            items.truncate(SPREAD * room);
        }
        let channels = Vec::from_iter((0..width.min(room)).map_while(|_| self.open_scratch()));
        if channels.is_empty() {
            return self.wait_for_scratch(items);
        }
        let mut sends = items.into_iter().zip(channels.iter().cycle()).enumerate();
        let sent = sends.try_for_each(|(index, (item, channel))| {
            let request = self.send_task(&item, *channel, index);
            if let Ok(request) = request
                && self.is_own(&item)
                && !self.restoration.tasks[&item].is_check
            {
                self.restoration.making.insert(request, item.clone());
            }
            self.on_sent(item, request)
        });
        for channel in channels {
            // The close waits inside the client for the replies.
            let _ = self.client.close_channel(channel);
        }
        sent
    }

    fn stalled_channels(&self) -> usize {
        BTreeSet::from_iter(self.restoration.stalled.keys().map(|it| it.channel())).len()
    }

    /// It leaves the application half of the free numbers.
    fn room_for_scratch(&self) -> usize {
        let highest = usize::from(self.client.tuning().highest_channel());
        let free = highest.saturating_sub(self.records.ids().len());
        let most = if self.restoration.history.is_short_of_channels { 1 } else { free / 2 };
        most.clamp(1, MAX_SCRATCH).saturating_sub(self.stalled_channels())
    }

    pub(super) fn open_scratch(&mut self) -> Option<ChannelId> {
        let channel = self.client.open_channel().ok()?;
        self.restoration.scratch.insert(channel);
        Some(channel)
    }

    /// There is no channel to send these on.
    fn wait_for_scratch(&mut self, items: Vec<Item>) -> Result<(), Error> {
        let full = Error::local(Fault::TooManyChannels(self.client.tuning().highest_channel()));
        if !items.is_empty() && !self.restoration.scratch.is_empty() && self.stalled_channels() == 0
        {
            self.restoration.awaits_scratch = true;
            return Err(full);
        }
        for item in items {
            if let Some(task) = self.restoration.tasks.get_mut(&item) {
                task.state = State::Waiting { not_before: Instant::ZERO };
                task.note_refusal(full.clone(), self.now);
                self.restoration.has_news = true;
            }
        }
        Ok(())
    }

    fn send_task(&mut self, item: &Item, on: ChannelId, index: usize) -> Result<RequestId, Error> {
        let (topology, makes) = (&self.topology, !self.restoration.tasks[item].is_check);
        let request: Method<'_> = match item {
            Item::Exchange(name) => match topology.exchanges.get(name).filter(|_| makes) {
                Some(declare) => declare.clone().into(),
                None => ExchangeDeclare::new(name, "direct").passive(true).into(),
            },
            Item::Queue(key) => match topology.queues.get(key).filter(|_| makes) {
                Some(queue) => queue.declare.clone().into(),
                None => QueueDeclare::new(topology.current_name(key)).passive(true).into(),
            },
            Item::Binding(binding) => topology.rebind(binding),
            // A trial takes one message at most, which its channel's close gives back.
            Item::Consumer(channel, tag) => {
                let consume = self.consume_request(*channel, tag)?;
                self.client.request(on, BasicQos::new(1))?;
                consume.consumer_tag(index.to_string()).no_ack(false).into()
            }
        };
        self.client.request(on, request)
    }

    fn start_consumers(&mut self, mut items: Vec<Item>) -> Result<(), Error> {
        let consumer = |item: &Item| match item {
            Item::Consumer(channel, tag) => self.records.consumer(*channel, tag),
            _ => None,
        };
        // A refusal closes the channel, and so returns the messages of those that have started. With
        // them last, that happens to each at most once.
        items.sort_by_cached_key(|item| consumer(item).map(|it| it.was_cut_short));
        let leaving = self.leaving_consumers();
        for item in items {
            if let Item::Consumer(channel, tag) = &item
                && self.records.get(*channel).is_some_and(|record| !record.is_closing)
                && !leaving.contains(&item)
            {
                let request = self.start_consumer(*channel, tag);
                self.on_sent(item, request)?;
            }
        }
        Ok(())
    }

    /// Those whose cancel is on its way.
    fn leaving_consumers(&self) -> BTreeSet<Item> {
        let cancels = self.records.iter().flat_map(|record| {
            record.unanswered().filter_map(|method| match method {
                Method::BasicCancel(it) => Some(Item::Consumer(record.id, it.consumer_tag.clone())),
                _ => None,
            })
        });
        cancels.collect()
    }

    /// It fails only for lack of room.
    fn on_sent(&mut self, item: Item, request: Result<RequestId, Error>) -> Result<(), Error> {
        match request {
            Ok(request) => {
                self.restoration.tasks.entry(item.clone()).or_default().state = State::Sent;
                self.restoration.sent.insert(request, item);
            }
            Err(full @ Error::Full(_)) => return Err(full),
            Err(cause) => self.put_off(&item, cause),
        }
        Ok(())
    }

    /// A silent link must not be taken for a slow queue, so the broker is first asked for a channel.
    pub(super) fn watch_for_stall(&mut self) {
        if self.restoration.stall_at.take_if(|at| *at <= self.now).is_some()
            && !self.restoration.history.is_short_of_channels
            && let Some(ping) = self.open_scratch()
        {
            self.restoration.ping = Some(ping);
            let _ = self.client.close_channel(ping);
        }
    }

    /// Leaves each channel's oldest request to be answered whenever it may be, and sends those behind
    /// it again. A consume cannot be sent again.
    pub(super) fn on_stalled(&mut self) {
        let mut channels = BTreeSet::new();
        for (request, item) in core::mem::take(&mut self.restoration.sent) {
            let Some(task) = self.restoration.tasks.get_mut(&item) else { continue };
            let is_oldest = channels.insert(request.channel());
            if is_oldest || self.records.get(request.channel()).is_some() {
                task.note_refusal(Error::Timeout(Stage::Open), self.now);
                task.refusals += u32::from(is_oldest);
                self.restoration.stalled.insert(request, item);
            } else {
                task.state = State::Due;
            }
        }
        self.restoration.failures += channels.len();
        self.restoration.awaits_scratch = false;
        self.restoration.has_news = true;
    }

    /// Asks about a queue whose consumer the broker has cancelled.
    pub(super) fn probe(&mut self) {
        if let Some(declare) = self.topology.begin_probe()
            && let Some(channel) = self.open_scratch()
        {
            self.restoration.probe = self.client.request(channel, declare).ok();
            let _ = self.client.close_channel(channel);
        }
    }
}

impl super::Restoration {
    pub(super) fn on_progress(&mut self, now: Instant) {
        self.stall_at = Some(now + PATIENCE);
        self.ping = None;
    }
}
