//! The steps of one seed for quorum queues: every way in which a delivery can come back.
//!
//! As in the other generator, a channel takes messages from one queue only. A queue also has one
//! consumer at a time, since a quorum queue's consumers take turns by rules that the model lacks.

use std::collections::VecDeque;

use super::Steps;
use super::channel::ChannelState;
use super::generator::{Dice, step};
use super::side::{CHANNELS, ChannelCommand};
use crate::support::*;

pub struct QuorumGenerator {
    dice: Dice,
    /// The quorum queue, and the one for its dead letters, whose own go back to it.
    queues: [QueueDeclare<'static>; 2],
    channels: [ChannelState; CHANNELS],
    planned: VecDeque<ChannelCommand>,
    serial: usize,
}

impl QuorumGenerator {
    pub fn new(seed: u64, prefix: &str) -> Self {
        let (mut dice, name, grave) = (Dice(seed), format!("{prefix}q"), format!("{prefix}grave"));
        let mut queue = QueueDeclare::new(name.clone()).quorum();
        let mut dead = dying_into(&name, QueueDeclare::new(grave.clone()));
        let limits = [Some(0), Some(1), Some(2), Some(4), Some(-1), None];
        if let Some(limit) = dice.pick(&limits) {
            queue = queue.argument("x-delivery-limit", limit);
        }
        if !dice.one_in(4) {
            queue = dying_into(&grave, queue);
        }
        if dice.one_in(2) {
            dead = dead.quorum().delivery_limit(2);
        }
        let mut this = Self {
            dice,
            planned: [step(0, queue.clone()), step(0, dead.clone())].into(),
            queues: [queue, dead],
            channels: Default::default(),
            serial: 0,
        };
        (0..CHANNELS).for_each(|channel| this.reset(channel));
        this
    }

    fn publish(&mut self, channel: usize) -> ChannelCommand {
        let properties = match self.dice.below(8) {
            0 => Properties::new().with_header("z", 1).with_header("a", 2),
            1 => Properties::new().with_header("x-delivery-count", 7),
            _ => Properties::new(),
        };
        let (publish, body) =
            (BasicPublish::new("", &self.queues[0].queue), self.serial.to_string());
        let message = Message::new(publish, with(&body, &properties)).unwrap();
        ChannelCommand { channel, command: Command::Message(message) }
    }

    fn roll(&mut self) -> Option<ChannelCommand> {
        let channel = self.dice.below(CHANNELS);
        let (state, dice) = (&self.channels[channel], &mut self.dice);
        let ChannelState { queue, unsettled, consumers, .. } = state;
        let is_consumed =
            self.channels.iter().any(|other| other.queue == *queue && !other.consumers.is_empty());
        // RabbitMQ takes back a channel's gets in the order of their tags as text.
        let may_get = unsettled.iter().all(|(_, consumer)| consumer.is_some());
        let (rare, at_once) = (dice.one_in(5), state.settles_at_once());
        let method: Method<'_> = match dice.below(100) {
            0..12 => return Some(self.publish(channel)),
            12..24 if may_get => BasicGet::new(queue.clone()).no_ack(rare).into(),
            24..32 if !is_consumed => {
                BasicConsume::new(queue.clone()).consumer_tag(format!("c{}", self.serial)).into()
            }
            32..38 => BasicCancel::new(consumers.first()?.0.clone()).into(),
            38..42 => BasicQos::new(dice.pick(&[0, 1, 2, 3])).into(),
            42..86 if !unsettled.is_empty() => {
                let (delivery_tag, multiple) = (dice.pick(unsettled).0, dice.one_in(3) && at_once);
                match dice.below(7) {
                    0 => ack(delivery_tag, multiple),
                    1..4 => reject(delivery_tag, !rare).into(),
                    _ => BasicNack { delivery_tag, multiple, requeue: !rare }.into(),
                }
            }
            86..91 if at_once => BasicRecover { requeue: true }.into(),
            91..97 if !unsettled.is_empty() => channel_close(200).into(),
            97 if !unsettled.is_empty() => ack(9999, false),
            98 if !unsettled.is_empty() => {
                // Two channels that end together would race.
                self.planned.push_back(step(channel, connection_close(200)));
                return Some(step((channel + 2) % CHANNELS, channel_close(200)));
            }
            99 => {
                let other = self.queues[0].clone().delivery_limit(20);
                if rare { other } else { self.queues[0].clone() }.into()
            }
            _ => return None,
        };
        Some(step(channel, method))
    }
}

impl Steps for QuorumGenerator {
    fn try_step(&mut self) -> Option<ChannelCommand> {
        self.serial += 1;
        self.planned.pop_front().or_else(|| self.roll())
    }

    fn channel(&mut self, channel: usize) -> &mut ChannelState {
        &mut self.channels[channel]
    }

    fn reset(&mut self, channel: usize) {
        let queue = self.queues[self.dice.pick(&[0, 0, 0, 1])].queue.to_string();
        self.channels[channel] = ChannelState { queue, ..ChannelState::default() };
    }

    fn cleanup(&self) -> impl Iterator<Item = Method<'static>> {
        self.queues.iter().map(|declare| QueueDelete::new(declare.queue.clone()).into())
    }
}
