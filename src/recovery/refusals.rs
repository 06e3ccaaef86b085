//! What becomes of a step that the server refuses: it waits, is tried again, or is given up.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use super::restore::RestoreStep;
use super::topology::{Name, Target};
use super::{Entity, Event, Phase, RecoveringClient};
use crate::method::*;
use crate::{ChannelId, CloseReason, Error, ReplyCode};

/// How often a step may end the whole connection before it is given up.
const MAX_FATAL_ATTEMPTS: u32 = 3;

/// How often on one connection a 404 is put down to auto-deletion.
const MAX_REMAKES: u32 = 3;

/// Whether a close says that a classic queue's node is down. RabbitMQ answers that with 404, as it
/// does a missing queue, so only the text tells.
fn is_queue_down(reason: &CloseReason) -> bool {
    const CAUSES: [&str; 4] =
        ["is down or inaccessible", "stopped by supervisor", "has crashed", "due to timeout"];
    let text = reason.text.to_string_lossy();
    reason.code == ReplyCode::NOT_FOUND && CAUSES.iter().any(|cause| text.contains(cause))
}

impl RecoveringClient {
    /// Handles a channel's close if restoration caused it, and tells whether it did. Any other
    /// close is the end of an application's channel.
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
        let may_wait = self.now < self.restoration.lock_deadline;
        let is_down = may_wait && is_queue_down(reason);
        let is_locked = may_wait && reason.code == ReplyCode::RESOURCE_LOCKED;
        match step {
            RestoreStep::CloseScratch => {}
            RestoreStep::Probe(_)
                if reason.code == ReplyCode::NOT_FOUND && !is_queue_down(reason) =>
            {
                self.topology.delete_probed_queue()
            }
            RestoreStep::Check(key) if is_down => self.restoration.wait_for(key),
            RestoreStep::Check(key) if reason.code == ReplyCode::NOT_FOUND => {
                for step in self.waiting_consumers_of(&key) {
                    self.give_up_on(step, cause.clone());
                }
            }
            RestoreStep::Queue(key) if is_locked || is_down => {
                _ = self.restoration.locked.insert(key)
            }
            RestoreStep::Binding(binding) if is_down && binding.target == Target::Queue => {
                self.restoration.wait_for(binding.destination)
            }
            // Once the application is using the channel again, it must be told of the close.
            RestoreStep::Consumer(..) if self.phase == Phase::Up => return false,
            // The consumer is not to blame if the channel's own settings are refused.
            RestoreStep::Consumer(..)
                if reason.method.is_some_and(|id| id != MethodKind::BasicConsume.id()) =>
            {
                return false;
            }
            RestoreStep::Consumer(_, ref tag) => {
                let fallen = self.queues_consumed_only_on(channel);
                let consumer = self.records.get(channel).and_then(|r| r.consumers.get(tag));
                if is_down && let Some(consumer) = consumer {
                    self.restoration.wait_for(consumer.consume.queue.clone());
                } else if !self.deserves_remake(&step, reason) {
                    self.give_up_on(step, cause);
                }
                if let Some(record) = self.records.get_mut(channel) {
                    record.interrupt();
                }
                self.restoration.insert(self.consumer_steps(channel));
                self.restoration.steps.push_front(RestoreStep::Channel(channel));
                // The channel has taken its other consumers with it, and perhaps their queues.
                self.remake_auto_deleted(fallen);
            }
            RestoreStep::Binding(_) if self.deserves_remake(&step, reason) => {
                self.remake_auto_deleted(BTreeSet::new());
            }
            step => self.give_up_on(step, cause),
        }
        true
    }

    /// Whether a refused step is to be tried again after the auto-delete queues and exchanges are
    /// remade. When the server at last drops the lost connection, it auto-deletes what only that
    /// connection used, even if that has just been declared again.
    fn deserves_remake(&mut self, step: &RestoreStep, reason: &CloseReason) -> bool {
        let is_fragile = match step {
            RestoreStep::Binding(binding) => self.topology.has_auto_delete_end(binding),
            RestoreStep::Consumer(channel, tag) => {
                let consumer = self.records.get(*channel).and_then(|r| r.consumers.get(tag));
                consumer
                    .is_some_and(|c| self.topology.is_auto_delete(Target::Queue, &c.consume.queue))
            }
            _ => false,
        };
        let deserves = is_fragile
            && reason.code == ReplyCode::NOT_FOUND
            && self.restoration.remakes < MAX_REMAKES;
        self.restoration.remakes += u32::from(deserves);
        deserves
    }

    fn queues_consumed_only_on(&self, channel: ChannelId) -> BTreeSet<Name> {
        let consumed = |here: bool| {
            let records = self.records.iter().filter(|record| (record.id == channel) == here);
            let live = records.flat_map(|record| record.consumers.values()).filter(|c| c.is_live);
            BTreeSet::from_iter(live.map(|consumer| consumer.consume.queue.clone()))
        };
        &consumed(true) - &consumed(false)
    }

    /// Declares and binds again whatever is auto-delete. A server-named queue is declared only if
    /// it is among the `fallen`, since declaring one that still exists would make a second.
    fn remake_auto_deleted(&mut self, fallen: BTreeSet<Name>) {
        let topology = &self.topology;
        let exchanges = topology.exchanges.iter().filter(|(_, declare)| declare.auto_delete);
        let queues = topology.queues.iter().filter(|(key, queue)| {
            queue.declare.auto_delete
                && (!queue.declare.queue.is_empty() || fallen.contains(*key))
                && !self.restoration.locked.contains(*key)
        });
        let bindings = topology.bindings.iter().filter(|b| topology.has_auto_delete_end(b));
        let mut steps =
            Vec::from_iter(exchanges.map(|(name, _)| RestoreStep::Exchange(name.clone())));
        steps.extend(queues.map(|(key, _)| RestoreStep::Queue(key.clone())));
        steps.extend(bindings.cloned().map(RestoreStep::Binding));
        steps.push(RestoreStep::CloseScratch);
        self.restoration.insert(steps);
    }

    /// Ends the restoration of a connection that is lost. A step that the server keeps closing the
    /// connection over is given up.
    pub(super) fn interrupt_restoration(&mut self, cause: &Error) {
        let current = self.restoration.current.take();
        self.restoration.reset();
        let failed = cause.close_reason().and_then(|reason| reason.method);
        if let Some((step, _, Some(request))) = current
            && failed == Some(request.kind().id())
        {
            let earlier =
                self.restoration.fatal_step.take().filter(|(suspect, _)| *suspect == step);
            match earlier.map_or(1, |(_, count)| count + 1) {
                MAX_FATAL_ATTEMPTS => self.give_up_on(step, cause.clone()),
                count => self.restoration.fatal_step = Some((step, count)),
            }
        }
    }

    pub(super) fn give_up_on(&mut self, step: RestoreStep, cause: Error) {
        let entity = match step {
            RestoreStep::Exchange(name) => {
                self.topology.exchanges.remove(&name);
                Entity::Exchange(name)
            }
            RestoreStep::Queue(key) => return self.give_up_on_queue(&key, &cause),
            RestoreStep::Binding(binding) => {
                let destination = self.topology.current_name(&binding.destination).clone();
                let (source, routing_key) = (binding.source.clone(), binding.routing_key.clone());
                if !self.topology.forget_binding(binding) {
                    // The application has removed the binding meanwhile.
                    return;
                }
                Entity::Binding { source, destination, routing_key }
            }
            RestoreStep::Consumer(channel, consumer_tag) => {
                if let Some(record) = self.records.get_mut(channel) {
                    record.remove_consumer(&consumer_tag, &mut self.topology, self.now);
                }
                Entity::Consumer { channel, consumer_tag }
            }
            // The new server allows fewer channels, or smaller frames, than the old one did.
            RestoreStep::Channel(channel) | RestoreStep::Republish(channel) => {
                let reason = CloseReason::refusal(
                    Side::Client,
                    ReplyCode::PRECONDITION_FAILED,
                    &cause,
                    MethodId::default(),
                );
                if !self.client.give_up_channel(channel, reason.clone()) {
                    self.end_channel(channel, *reason);
                }
                return;
            }
            RestoreStep::Probe(_)
            | RestoreStep::Check(_)
            | RestoreStep::CloseScratch
            | RestoreStep::AwaitChannels => {
                return;
            }
        };
        self.emit(Event::NotRestored { entity, cause });
    }

    fn give_up_on_queue(&mut self, key: &Name, cause: &Error) {
        let entity = Entity::Queue(self.topology.current_name(key).clone());
        self.topology.forget_queue(key);
        self.emit(Event::NotRestored { entity, cause: cause.clone() });
        // A queue that exists with other arguments can still be bound and consumed from. A locked
        // queue cannot, and once the application has its channels back, a refused consume would
        // close one that is in use.
        if self.phase == Phase::Up || cause.code() == Some(ReplyCode::RESOURCE_LOCKED) {
            let bindings =
                self.topology.bindings_to(Target::Queue, key).into_iter().map(RestoreStep::Binding);
            for step in Vec::from_iter(bindings.chain(self.waiting_consumers_of(key))) {
                self.give_up_on(step, cause.clone());
            }
        }
    }

    fn waiting_consumers_of(&self, key: &Name) -> Vec<RestoreStep> {
        let steps = self.records.iter().flat_map(|record| {
            let waiting =
                record.consumers.iter().filter(|(_, c)| !c.is_live && c.consume.queue == *key);
            waiting.map(|(tag, _)| RestoreStep::Consumer(record.id, tag.clone()))
        });
        steps.collect()
    }
}
