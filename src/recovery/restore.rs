//! Making everything again on a new connection, one step at a time.
//!
//! Exchanges, queues and bindings go on a scratch channel, since a refusal closes the channel that it
//! comes on. Then come the application's channels, their consumers, and what is to be republished.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::vec::Vec;

use super::record::{Consumer, STREAM_OFFSET};
use super::topology::{Binding, Name, Target};
use super::{ChannelSettings, Event, Phase, RecoveringClient};
use crate::method::*;
use crate::{ChannelId, ChannelMode, Error, Fault, Instant, RequestId, client};

#[derive(Clone, PartialEq, Eq)]
pub(super) enum RestoreStep {
    Exchange(Name),
    Queue(Name),
    Binding(Binding),
    /// Asks whether a queue whose consumer the broker has cancelled still exists.
    Probe(Name),
    /// Asks whether somebody else's queue still exists, since a refused consume would close a channel
    /// that other consumers are on.
    Check(Name),
    CloseScratch,
    Channel(ChannelId),
    Consumer(ChannelId, Name),
    /// Waits until the server has accepted every channel and its settings, since the attempt may
    /// fail until then.
    AwaitChannels,
    Republish(ChannelId),
}

#[derive(Default)]
pub(super) struct Restoration {
    pub(super) steps: VecDeque<RestoreStep>,
    /// The step that waits for the server, its channel, and its request. With no request, the step
    /// waits for the channel's close.
    pub(super) current: Option<(RestoreStep, ChannelId, Option<RequestId>)>,
    pub(super) scratch: Option<ChannelId>,
    /// The queues that the lost connection still owns, or whose node is down. They wait, and their
    /// bindings and consumers with them, while the rest goes on.
    pub(super) locked: BTreeSet<Name>,
    /// The queues that are probed with a passive declare if they are not in the record.
    watched: BTreeSet<Name>,
    pub(super) lock_deadline: Instant,
    lock_rounds: u32,
    pub(super) retry_at: Option<Instant>,
    /// The step that last ended a connection, and how many it has ended in a row.
    pub(super) fatal_step: Option<(RestoreStep, u32)>,
    /// How often the auto-delete queues and exchanges have been remade on this connection after a
    /// 404.
    pub(super) remakes: u32,
    /// How many channels have been reopened. The count is the generation of the last one's tags.
    reopenings: u64,
}

impl Restoration {
    pub(super) fn has_run(&self) -> bool {
        self.reopenings > 0
    }

    /// Drops all that concerns one connection.
    pub(super) fn reset(&mut self) {
        *self = Self {
            fatal_step: self.fatal_step.take(),
            reopenings: self.reopenings,
            ..Self::default()
        };
    }

    pub(super) fn wait_for(&mut self, queue: Name) {
        self.watched.insert(queue.clone());
        self.locked.insert(queue);
    }

    /// Puts `steps` ahead of the rest.
    pub(super) fn insert(&mut self, steps: Vec<RestoreStep>) {
        for step in steps.into_iter().rev() {
            self.steps.push_front(step);
        }
    }
}

impl RecoveringClient {
    pub(super) fn begin_restoration(&mut self) {
        self.phase = Phase::Restoring;
        self.topology.forget_expired(self.now);
        self.topology.drop_doubts();
        for channel in self.records.ids() {
            let consumers =
                self.records.get_mut(channel).into_iter().flat_map(|r| r.consumers.values_mut());
            consumers.for_each(|consumer| consumer.was_cut_short = false);
        }
        let (topology, channels) = (&self.topology, self.records.ids());
        let mut steps =
            VecDeque::from_iter(topology.exchanges.keys().cloned().map(RestoreStep::Exchange));
        steps.extend(topology.queues.keys().cloned().map(RestoreStep::Queue));
        steps.extend(topology.bindings.iter().cloned().map(RestoreStep::Binding));
        let shared = self.records.iter().filter(|record| record.consumers.len() > 1);
        let consumed = shared.flat_map(|record| record.consumers.values()).map(|it| &it.consume);
        let foreign =
            consumed.map(|it| &it.queue).filter(|key| !topology.queues.contains_key(*key));
        // Direct reply-to is no queue.
        let foreign = foreign.filter(|key| !key.starts_with(crate::client::REPLY_TO));
        steps.extend(BTreeSet::from_iter(foreign).into_iter().cloned().map(RestoreStep::Check));
        steps.push_back(RestoreStep::CloseScratch);
        steps.extend(channels.iter().copied().map(RestoreStep::Channel));
        steps.extend(channels.iter().flat_map(|channel| self.consumer_steps(*channel)));
        steps.push_back(RestoreStep::AwaitChannels);
        steps.extend(channels.into_iter().map(RestoreStep::Republish));
        self.restoration.steps = steps;
        self.restoration.lock_deadline = self.now + self.policy.lock_timeout;
        self.restoration.lock_rounds = 0;
    }

    pub(super) fn consumer_steps(&self, channel: ChannelId) -> Vec<RestoreStep> {
        let mut all =
            Vec::from_iter(self.records.get(channel).into_iter().flat_map(|r| &r.consumers));
        // A refusal closes the channel, and so returns the messages of those that have started. With
        // them last, that happens to each at most once.
        all.sort_by_key(|(_, consumer)| consumer.was_cut_short);
        all.into_iter().map(|(tag, _)| RestoreStep::Consumer(channel, tag.clone())).collect()
    }

    fn retry_locked(&mut self) {
        let locked = core::mem::take(&mut self.restoration.locked);
        let mut steps = VecDeque::from_iter(locked.iter().cloned().map(RestoreStep::Queue));
        steps.extend(
            locked
                .iter()
                .flat_map(|key| self.topology.bindings_to(Target::Queue, key))
                .map(RestoreStep::Binding),
        );
        steps.push_back(RestoreStep::CloseScratch);
        steps.extend(
            self.records.ids().into_iter().flat_map(|channel| self.consumer_steps(channel)),
        );
        self.restoration.steps.extend(steps);
    }

    /// Takes steps until one must wait for the server.
    pub(super) fn restore(&mut self) {
        if !matches!(self.phase, Phase::Restoring | Phase::Up) || !self.client.is_open() {
            return;
        }
        if self.restoration.retry_at.take_if(|at| *at <= self.now).is_some() {
            self.retry_locked();
        }
        while self.restoration.current.is_none() {
            let Some(step) = self.restoration.steps.pop_front() else { return self.end_pass() };
            if step == RestoreStep::AwaitChannels && self.is_any_channel_waiting() {
                return self.restoration.steps.push_front(step);
            }
            match self.take_step(&step) {
                Ok(awaited) => {
                    self.restoration.current =
                        awaited.map(|(channel, request)| (step, channel, request))
                }
                // The step is tried again when confirms, or the server's next flow, have come.
                Err(Error::Full(_) | Error::TryLater(Fault::Paused)) => {
                    return self.restoration.steps.push_front(step);
                }
                Err(cause) => self.give_up_on(step, cause),
            }
        }
    }

    fn is_any_channel_waiting(&self) -> bool {
        self.records.iter().any(|record| self.client.awaits_reply(record.id))
    }

    fn end_pass(&mut self) {
        if !self.restoration.locked.is_empty() && self.restoration.retry_at.is_none() {
            self.restoration.retry_at = Some(self.backoff(self.restoration.lock_rounds));
            self.restoration.lock_rounds += 1;
        }
        if self.phase == Phase::Restoring {
            self.phase = Phase::Up;
            self.restoration.fatal_step = None;
            self.emit(Event::Recovered);
        }
    }

    /// Sends a step's request, and gives the channel and the request that the step waits for. A
    /// step that the application has undone meanwhile is skipped.
    fn take_step(
        &mut self,
        step: &RestoreStep,
    ) -> Result<Option<(ChannelId, Option<RequestId>)>, Error> {
        let (topology, restoration) = (&mut self.topology, &mut self.restoration);
        let request = match step {
            RestoreStep::Exchange(name) => {
                topology.exchanges.get(name).map(|declare| declare.clone().into())
            }
            RestoreStep::Queue(key) => match topology.queues.get(key) {
                Some(queue) => Some(queue.declare.clone().into()),
                // The queue is somebody else's. It is probed, since a refused consume would close a
                // channel that is in use by now.
                None => {
                    let probe = QueueDeclare::new(key.clone()).passive(true);
                    restoration.watched.contains(key).then(|| probe.into())
                }
            },
            RestoreStep::Binding(binding) => {
                let is_locked = binding.target == Target::Queue
                    && restoration.locked.contains(&binding.destination);
                (topology.bindings.contains(binding) && !is_locked)
                    .then(|| topology.rebind(binding))
            }
            RestoreStep::Check(key) => (!restoration.locked.contains(key))
                .then(|| QueueDeclare::new(key.clone()).passive(true).into()),
            RestoreStep::Probe(key) => topology.begin_probe(key).map(Method::from),
            // The scratch channel's number may be one that an application's channel needs back.
            RestoreStep::CloseScratch => {
                return restoration
                    .scratch
                    .map(|id| self.client.close_channel(id).map(|()| (id, None)))
                    .transpose();
            }
            RestoreStep::Channel(channel) => return self.reopen(*channel).map(|()| None),
            RestoreStep::Consumer(channel, tag) => return self.restart_consumer(*channel, tag),
            RestoreStep::AwaitChannels => None,
            RestoreStep::Republish(channel) => return self.republish(*channel).map(|()| None),
        };
        let Some(request) = request else { return Ok(None) };
        let scratch = match restoration.scratch {
            Some(scratch) => scratch,
            None => *restoration.scratch.insert(self.client.open_channel()?),
        };
        Ok(Some((scratch, Some(self.client.request(scratch, request)?))))
    }

    fn reopen(&mut self, channel: ChannelId) -> Result<(), Error> {
        let Some(record) = self.records.get_mut(channel) else { return Ok(()) };
        self.restoration.reopenings += 1;
        self.client.reopen_channel(channel, record.last_request, self.restoration.reopenings)?;
        record.republished.clear();
        record.publish_offset = record.last_publish - record.copies.len() as u64;
        let ChannelSettings { mode, prefetch, global_prefetch } = record.settings;
        record.sent_prefetch = prefetch.unwrap_or(0);
        match mode {
            ChannelMode::Plain => {}
            ChannelMode::Confirm => _ = self.ask(channel, ConfirmSelect::default().into()),
            ChannelMode::Transactional => _ = self.ask(channel, TxSelect {}.into()),
        }
        if let Some(count @ 1..) = prefetch {
            self.ask(channel, BasicQos::new(count).into());
        }
        if let Some(count @ 1..) = global_prefetch {
            self.ask(channel, BasicQos::new(count).global(true).into());
        }
        Ok(())
    }

    fn restart_consumer(
        &mut self,
        channel: ChannelId,
        tag: &Name,
    ) -> Result<Option<(ChannelId, Option<RequestId>)>, Error> {
        let Some(record) = self.records.get(channel).filter(|record| !record.is_closing) else {
            return Ok(None);
        };
        let is_cancel = |method: &Method<'_>| match method {
            Method::BasicCancel(cancel) => cancel.consumer_tag == *tag,
            _ => false,
        };
        let is_cancelling = record.unanswered().any(is_cancel);
        let is_due = |consumer: &&Consumer| {
            !consumer.is_live
                && !is_cancelling
                && !self.restoration.locked.contains(&consumer.consume.queue)
        };
        let Some(consumer) = record.consumers.get(tag).filter(is_due) else { return Ok(None) };
        if self.phase == Phase::Up && !self.topology.has_consumer(channel, &consumer.consume) {
            // The application has deleted the queue that the consumer waited for, so a consume
            // would only close the channel.
            if let Some(record) = self.records.get_mut(channel) {
                record.consumers.remove(tag);
            }
            let consumer_tag = tag.clone();
            self.emit(Event::Client(client::Event::Cancelled { channel, consumer_tag }));
            return Ok(None);
        }
        let mut consume = consumer
            .consume
            .clone()
            .queue(self.topology.current_name(&consumer.consume.queue).clone());
        if let Some(offset) = consumer.last_offset.filter(|_| consumer.is_stream) {
            consume.arguments.insert(STREAM_OFFSET, offset.saturating_add(1));
        }
        self.client.check_fits(&consume.clone().into())?;

        // A failure means that the channel or the connection is ending, which an event will tell.
        let _ = self.align_prefetch(channel, consumer.prefetch);
        let request = self.ask(channel, consume.into());
        Ok(request.map(|request| (channel, Some(request))))
    }

    fn republish(&mut self, channel: ChannelId) -> Result<(), Error> {
        let Some(record) = self.records.get_mut(channel) else { return Ok(()) };
        for (number, copy) in
            record.copies.range(record.republished.last().map_or(0, |last| last + 1)..)
        {
            let Method::BasicPublish(method) = copy.method() else { continue };
            let rerouted = self.topology.rerouted(&method);
            self.client.publish(channel, rerouted.as_ref().unwrap_or(&method), copy)?;
            record.republished.push(*number);
        }
        Ok(())
    }

    pub(super) fn on_step_done(&mut self, request: RequestId, reply: Option<&Method<'_>>) {
        match (self.restoration.current.take_if(|(.., awaited)| *awaited == Some(request)), reply) {
            (Some((RestoreStep::Queue(key), ..)), Some(Method::QueueDeclareOk(ok))) => {
                let (old, new) =
                    (self.topology.current_name(&key).clone(), ok.queue.clone().into_owned());
                self.topology.note_use(&key, self.now);
                if old != new {
                    self.topology.rename(&key, new.clone());
                    self.emit(Event::QueueRenamed { old, new });
                }
            }
            (Some((RestoreStep::Consumer(channel, tag), ..)), _) => {
                let consumer =
                    self.records.get_mut(channel).and_then(|record| record.consumers.get_mut(&tag));
                if let Some(consumer) = consumer {
                    consumer.is_live = true;
                    // A delete of the consumer's queue that a loss cut off may not have taken
                    // effect.
                    self.topology.add_consumer(channel, &consumer.consume);
                }
            }
            _ => {}
        }
    }
}
