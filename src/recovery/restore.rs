//! Making everything again on a new connection, one step at a time.
//!
//! Exchanges, queues and bindings go on a scratch channel, since a refusal closes the channel that it
//! comes on. Then come the application's channels, their consumers, and what is to be republished.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::vec::Vec;

use super::record::{Consumer, Record, STREAM_OFFSET};
use super::topology::{Binding, Name, Target};
use super::{Entity, Event, Phase, RecoveringClient};
use crate::connection::ledger::Mode;
use crate::method::*;
use crate::{ChannelId, CloseReason, Error, Instant, ReplyCode, RequestId};

/// How often a step may end the whole connection before it is given up.
const MAX_STRIKES: u32 = 3;

#[derive(Clone, PartialEq, Eq)]
enum Step {
    Exchange(Name),
    Queue(Name),
    Binding(Binding),
    CloseScratch,
    Channel(ChannelId),
    Consumer(ChannelId, Name),
    Republish(ChannelId),
}

#[derive(Default)]
pub(super) struct Restoration {
    steps: VecDeque<Step>,
    /// The step that waits: on which channel, and for which reply unless it is the channel's close.
    current: Option<(Step, ChannelId, Option<RequestId>)>,
    scratch: Option<ChannelId>,
    /// The queues that the lost connection still owns. They wait, and their bindings and consumers
    /// with them, while the rest goes on.
    locked: BTreeSet<Name>,
    lock_deadline: Instant,
    lock_rounds: u32,
    pub(super) retry_at: Option<Instant>,
    strikes: Option<(Step, u32)>,
    /// How many channels have been reopened, which keeps the tags of each life apart.
    reopenings: u64,
}

impl Restoration {
    pub(super) fn has_run(&self) -> bool {
        self.reopenings > 0
    }
}

impl RecoveringClient {
    pub(super) fn begin_restoration(&mut self) {
        self.phase = Phase::Restoring;
        self.topology.forget_expired(self.now);
        let (topology, channels) = (&self.topology, self.records.ids());
        let mut steps = VecDeque::from_iter(topology.exchanges.keys().cloned().map(Step::Exchange));
        steps.extend(topology.queues.keys().cloned().map(Step::Queue));
        steps.extend(topology.bindings.iter().cloned().map(Step::Binding));
        steps.push_back(Step::CloseScratch);
        steps.extend(channels.iter().copied().map(Step::Channel));
        steps.extend(channels.iter().flat_map(|channel| self.consumer_steps(*channel)));
        steps.extend(channels.into_iter().map(Step::Republish));
        self.restoration.steps = steps;
        (self.restoration.lock_deadline, self.restoration.lock_rounds) =
            (self.now + self.policy.lock_timeout, 0);
    }

    fn consumer_steps(&self, channel: ChannelId) -> Vec<Step> {
        let tags = self.records.get(channel).into_iter().flat_map(|record| record.consumers.keys());
        tags.map(|tag| Step::Consumer(channel, tag.clone())).collect()
    }

    fn retry_locked(&mut self) {
        let locked = core::mem::take(&mut self.restoration.locked);
        let mut steps = VecDeque::from_iter(locked.iter().cloned().map(Step::Queue));
        steps.extend(
            locked
                .iter()
                .flat_map(|key| self.topology.bindings_to(Target::Queue, key))
                .map(Step::Binding),
        );
        steps.push_back(Step::CloseScratch);
        steps.extend(
            self.records.ids().into_iter().flat_map(|channel| self.consumer_steps(channel)),
        );
        self.restoration.steps = steps;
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
            match self.take_step(&step) {
                Ok(awaited) => {
                    self.restoration.current =
                        awaited.map(|(channel, request)| (step, channel, request))
                }
                // The confirms of what is in the output will bring the loop back here.
                Err(Error::Full(_)) => return self.restoration.steps.push_front(step),
                Err(cause) => self.give_up_on(step, cause),
            }
        }
    }

    fn end_pass(&mut self) {
        if !self.restoration.locked.is_empty() && self.restoration.retry_at.is_none() {
            self.restoration.retry_at = Some(self.backoff(self.restoration.lock_rounds));
            self.restoration.lock_rounds += 1;
        }
        if self.phase == Phase::Restoring {
            (self.phase, self.restoration.strikes) = (Phase::Up, None);
            self.emit(Event::Recovered);
        }
    }

    /// Gives what the step waits for. What the application has undone meanwhile is skipped.
    fn take_step(&mut self, step: &Step) -> Result<Option<(ChannelId, Option<RequestId>)>, Error> {
        let (topology, restoration) = (&self.topology, &mut self.restoration);
        let request = match step {
            Step::Exchange(name) => {
                topology.exchanges.get(name).map(|declare| declare.clone().into())
            }
            Step::Queue(key) => topology.queues.get(key).map(|queue| queue.declare.clone().into()),
            Step::Binding(binding) => {
                let is_locked = binding.target == Target::Queue
                    && restoration.locked.contains(&binding.destination);
                (topology.bindings.contains(binding) && !is_locked)
                    .then(|| topology.rebind(binding))
            }
            // Its number may be one that an application's channel needs back.
            Step::CloseScratch => {
                return restoration
                    .scratch
                    .map(|id| self.client.close_channel(id).map(|()| (id, None)))
                    .transpose();
            }
            Step::Channel(channel) => return self.reopen(*channel).map(|()| None),
            Step::Consumer(channel, tag) => return self.restart_consumer(*channel, tag),
            Step::Republish(channel) => return self.republish(*channel).map(|()| None),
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
        self.client.reopen_channel(channel, record.last_serial, self.restoration.reopenings)?;
        record.last_serial = record.last_serial.wrapping_add(1);
        record.republished.clear();
        record.publish_offset = record.last_publish - record.copies.len() as u64;
        let (mode, prefetch, shared) = (record.mode, record.prefetch, record.shared_prefetch);
        let setup: [(bool, Method<'_>); 4] = [
            (mode == Mode::Confirm, ConfirmSelect::default().into()),
            (mode == Mode::Transactional, TxSelect {}.into()),
            (prefetch != 0, BasicQos::new(prefetch).into()),
            (shared != 0, BasicQos::new(shared).global(true).into()),
        ];
        for (_, request) in setup.into_iter().filter(|(is_needed, _)| *is_needed) {
            self.ask(channel, request);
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
        let is_cancel = |method: &Method<'_>| matches!(method, Method::BasicCancel(cancel) if cancel.consumer_tag == *tag);
        let is_cancelling =
            record.pending.iter().filter_map(|pending| pending.method.as_ref()).any(is_cancel);
        let is_due = |consumer: &&Consumer| {
            !consumer.is_live
                && !is_cancelling
                && !self.restoration.locked.contains(&consumer.consume.queue)
        };
        let Some(consumer) = record.consumers.get(tag).filter(is_due) else { return Ok(None) };
        let mut consume = consumer
            .consume
            .clone()
            .queue(self.topology.current_name(&consumer.consume.queue).clone());
        if let Some(offset) = consumer.last_offset {
            consume.arguments.insert(STREAM_OFFSET, offset.saturating_add(1));
        }
        self.client.outbox.measure_method(&consume.clone().into())?;

        // A consumer keeps the prefetch that the channel had when it started.
        let (own, later) = (consumer.prefetch, record.prefetch);
        if own != later {
            self.ask(channel, BasicQos::new(own).into());
        }
        let request = self.ask(channel, consume.into());
        if own != later {
            self.ask(channel, BasicQos::new(later).into());
        }
        Ok(request.map(|request| (channel, Some(request))))
    }

    fn republish(&mut self, channel: ChannelId) -> Result<(), Error> {
        let Some(record) = self.records.get_mut(channel) else { return Ok(()) };
        for (number, copy) in
            record.copies.range(record.republished.last().map_or(0, |last| last + 1)..)
        {
            let Method::BasicPublish(mut method) = copy.method() else { continue };
            if let Some(name) =
                self.topology.renamed(&method.routing_key).filter(|_| method.exchange.is_empty())
            {
                method.routing_key = name.into();
            }
            self.client.publish(channel, &method, copy)?;
            record.republished.push(*number);
        }
        Ok(())
    }

    pub(super) fn on_step_done(&mut self, request: RequestId, reply: Option<&Method<'_>>) {
        match (self.restoration.current.take_if(|(.., awaited)| *awaited == Some(request)), reply) {
            (Some((Step::Queue(key), ..)), Some(Method::QueueDeclareOk(ok))) => {
                let (old, new) =
                    (self.topology.current_name(&key).clone(), ok.queue.clone().into_owned());
                self.topology.note_use(&key, self.now);
                if old != new {
                    self.topology.rename(&key, new.clone());
                    self.emit(Event::QueueRenamed { old, new });
                }
            }
            (Some((Step::Consumer(channel, tag), ..)), _) => {
                let consumer =
                    self.records.get_mut(channel).and_then(|record| record.consumers.get_mut(&tag));
                consumer.into_iter().for_each(|consumer| consumer.is_live = true);
            }
            _ => {}
        }
    }

    /// Tells whether the close is recovery's own affair, and not the end of an application's channel.
    pub(super) fn on_restored_channel_closed(
        &mut self,
        channel: ChannelId,
        reason: &CloseReason,
    ) -> bool {
        let is_scratch = self.restoration.scratch.take_if(|scratch| *scratch == channel).is_some();
        let Some((step, ..)) = self.restoration.current.take_if(|(_, on, _)| *on == channel) else {
            return is_scratch;
        };
        let cause = Error::ChannelClosed(reason.clone().into());
        let is_locked = reason.code == ReplyCode::RESOURCE_LOCKED;
        match step {
            Step::CloseScratch => {}
            Step::Queue(key) if is_locked && self.now < self.restoration.lock_deadline => {
                self.restoration.locked.insert(key);
            }
            // Once the application is using the channel again, its close is the application's news.
            Step::Consumer(..) if self.phase == Phase::Up => return false,
            Step::Consumer(..) => {
                self.give_up_on(step, cause);
                self.records.get_mut(channel).into_iter().for_each(Record::interrupt);
                let again =
                    [Step::Channel(channel)].into_iter().chain(self.consumer_steps(channel));
                again.rev().for_each(|step| self.restoration.steps.push_front(step));
            }
            step => self.give_up_on(step, cause),
        }
        true
    }

    /// The connection has ended in the middle of a step, perhaps because of it.
    pub(super) fn interrupt_restoration(&mut self, cause: &Error) {
        let Restoration { current, strikes, reopenings, .. } =
            core::mem::take(&mut self.restoration);
        self.restoration = Restoration { strikes, reopenings, ..Restoration::default() };
        let failed = cause.close_reason().and_then(|reason| reason.method);
        if let Some((step, _, Some(request))) = current
            && failed == Some(request.kind.id())
        {
            let earlier = self.restoration.strikes.take().filter(|(suspect, _)| *suspect == step);
            match earlier.map_or(1, |(_, count)| count + 1) {
                MAX_STRIKES => self.give_up_on(step, cause.clone()),
                count => self.restoration.strikes = Some((step, count)),
            }
        }
    }

    fn give_up_on(&mut self, step: Step, cause: Error) {
        let entity = match step {
            Step::Exchange(name) => {
                self.topology.exchanges.remove(&name);
                Entity::Exchange(name)
            }
            Step::Queue(key) => return self.give_up_on_queue(&key, &cause),
            Step::Binding(binding) => {
                let destination = self.topology.current_name(&binding.destination).clone();
                let (source, routing_key) = (binding.source.clone(), binding.routing_key.clone());
                self.topology.forget_binding(binding);
                Entity::Binding { source, destination, routing_key }
            }
            Step::Consumer(channel, consumer_tag) => {
                let record = self.records.get_mut(channel);
                record.and_then(|record| {
                    record.remove_consumer(&consumer_tag, &mut self.topology, self.now)
                });
                Entity::Consumer { channel, consumer_tag }
            }
            // The new server allows fewer channels, or smaller frames, than the old one did.
            Step::Channel(channel) | Step::Republish(channel) => {
                let reason = CloseReason::refusal(
                    Side::Client,
                    ReplyCode::PRECONDITION_FAILED,
                    &cause,
                    MethodId::default(),
                );
                if self.client.close_channel_for(channel, reason.clone()).is_err()
                    && self.client.channels.get(channel).is_err()
                {
                    self.end_channel(channel, *reason);
                }
                return;
            }
            Step::CloseScratch => return,
        };
        self.emit(Event::NotRestored { entity, cause });
    }

    fn give_up_on_queue(&mut self, key: &Name, cause: &Error) {
        let entity = Entity::Queue(self.topology.current_name(key).clone());
        self.topology.forget_queue(key);
        self.emit(Event::NotRestored { entity, cause: cause.clone() });
        // A queue that exists with other arguments can still be used. One that is locked cannot, and
        // a consumer's failure now would close a channel that is in use.
        if self.phase == Phase::Up || cause.code() == Some(ReplyCode::RESOURCE_LOCKED) {
            let bindings =
                self.topology.bindings_to(Target::Queue, key).into_iter().map(Step::Binding);
            let consumers = self.records.iter().flat_map(|record| {
                let stranded = record
                    .consumers
                    .iter()
                    .filter(|(_, consumer)| !consumer.is_live && consumer.consume.queue == *key);
                stranded.map(|(tag, _)| Step::Consumer(record.id, tag.clone()))
            });
            for step in Vec::from_iter(bindings.chain(consumers)) {
                self.give_up_on(step, cause.clone());
            }
        }
    }
}
