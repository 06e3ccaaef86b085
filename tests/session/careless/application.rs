//! What the application holds, its table of waiting calls, and its ways to let go of things.

use std::collections::{BTreeMap, VecDeque};

use amqp_sansio::client::Delivery;
use amqp_sansio::session::{Config, ConsumerId, Error, Event, Notice, Settled, Topic};
use amqp_sansio::{ChannelId, ChannelMode, DeliveryTag, Instant, ReplyCode, Side, Verdict};

use super::messages::{Fate, Messages};
use super::tap::Tap;
use super::{Call, Direction, World, neighbour};

/// A call that is pending.
#[derive(Debug)]
pub struct Task {
    pub call: Call,
    /// `None` once it is woken.
    pub topic: Option<Topic>,
}

#[derive(Default)]
pub struct Channel {
    pub mode: ChannelMode,
    pub is_rpc: bool,
    /// Its consumer of replies has started.
    pub takes_remote_calls: bool,
    /// A rollback leaves unsettled what the application had settled.
    pub has_rolled_back: bool,
}

pub struct Consumer {
    pub channel: ChannelId,
    pub queue: &'static str,
    pub batch: VecDeque<Delivery<'static>>,
    /// It has given its last delivery.
    pub is_done: bool,
}

/// A delivery that the application has seen and not settled.
#[derive(Debug)]
pub struct Held {
    pub tag: DeliveryTag,
    pub index: usize,
    pub queue: &'static str,
    /// Nothing has happened that would have the broker take it back.
    pub is_valid: bool,
}

pub struct Application {
    pub world: World,
    pub config: Config,
    pub tasks: Vec<Task>,
    pub channels: BTreeMap<ChannelId, Channel>,
    pub consumers: BTreeMap<ConsumerId, Consumer>,
    pub held: Vec<Held>,
    /// Deliveries that will never be settled, for as long as the broker may wait for them.
    pub forgotten: Vec<Held>,
    pub messages: Messages,
    pub tap: Tap,
    pub is_blocked: bool,
    pub has_ended: bool,
    /// Counts the deliveries and the losses.
    pub progress: u64,
    pub remote_calls: u64,
}

impl Application {
    pub fn new(config: Config) -> Self {
        let mut app = Self {
            world: World::new(config),
            config,
            tasks: Vec::new(),
            channels: BTreeMap::new(),
            consumers: BTreeMap::new(),
            held: Vec::new(),
            forgotten: Vec::new(),
            messages: Messages::default(),
            tap: Tap::default(),
            is_blocked: false,
            has_ended: false,
            progress: 0,
            remote_calls: 0,
        };
        app.take_events();
        app
    }

    pub fn take_events(&mut self) {
        while let Some(event) = self.world.next_event() {
            crate::trace(format_args!("    {event:?}"));
            match event {
                Event::Ready(topic) => {
                    for task in &mut self.tasks {
                        task.topic.take_if(|awaited| *awaited == topic);
                    }
                }
                Event::Dial(_) => self.tap = Tap::default(),
                Event::Notice(notice) => self.on_notice(*notice),
                _ => {}
            }
        }
    }

    fn on_notice(&mut self, notice: Notice) {
        match notice {
            Notice::Lost(cause) | Notice::AttemptFailed { cause, .. } => {
                check_cause(&cause);
                self.progress += 1;
                self.on_taken_back(None);
                self.messages.on_loss(None, self.config.recovery.republish);
            }
            Notice::ChannelClosed { channel, reason } => {
                self.on_taken_back(Some(channel));
                self.messages.on_channel_closed(channel);
                if reason.initiator == Side::Server {
                    assert_eq!(reason.code, ReplyCode::NOT_FOUND, "{reason}");
                    self.messages.change(Some(channel), Fate::Unwarned, Fate::Excused);
                }
            }
            Notice::ChannelRestarted { channel, .. } => {
                self.progress += 1;
                self.on_taken_back(Some(channel));
                self.messages.on_loss(Some(channel), self.config.recovery.republish);
            }
            Notice::DeliveriesDropped { count, .. } => self.messages.dropped += count,
            Notice::Ended(reason) => {
                if let Error::Client(cause) = reason {
                    check_cause(&cause);
                }
                self.has_ended = true;
                self.on_taken_back(None);
                self.messages.on_loss(None, false);
            }
            _ => {}
        }
    }

    /// The broker has requeued the deliveries of one channel, or of all.
    pub fn on_taken_back(&mut self, channel: Option<ChannelId>) {
        let is_hit = |held: &Held| channel.is_none_or(|id| id == held.tag.channel);
        self.held.iter_mut().filter(|held| is_hit(held)).for_each(|held| held.is_valid = false);
        self.forgotten.retain(|held| !is_hit(held));
        self.messages.may_lack_feed = true;
    }

    /// Makes a call, and those that follow from it, until one must wait.
    pub fn start(&mut self, mut call: Call) {
        loop {
            let result = self.attempt(&mut call);
            crate::trace(format_args!("{call:?} gives {result:?}"));
            self.take_events();
            match result {
                Ok(Some(next)) => call = next,
                Ok(None) => return,
                Err(Error::Pending(topic)) => {
                    return self.tasks.push(Task { call, topic: Some(topic) });
                }
                Err(error) => {
                    self.on_error(&call, &error);
                    return self.abandon(call);
                }
            }
        }
    }

    /// Makes a call, and drops it as soon as it must wait.
    pub fn start_and_drop(&mut self, call: Call) {
        let before = self.tasks.len();
        self.start(call);
        if self.tasks.len() > before {
            self.drop_task(before);
        }
    }

    /// Makes again the oldest call that is woken, and tells whether there was one.
    pub fn run_woken(&mut self) -> bool {
        let Some(index) = self.tasks.iter().position(|task| task.topic.is_none()) else {
            return false;
        };
        let task = self.tasks.remove(index);
        self.start(task.call);
        true
    }

    pub fn drop_task(&mut self, index: usize) {
        let task = self.tasks.remove(index);
        crate::trace(format_args!("drop {task:?}"));
        self.abandon(task.call);
    }

    pub fn drop_consumer(&mut self, id: ConsumerId) {
        let Some(consumer) = self.consumers.remove(&id) else { return };
        crate::trace(format_args!("drop {id:?}"));
        self.tasks.retain(|task| task.call.consumer() != Some(id));
        self.world.client.release_consumer(id, consumer.batch.len());
        self.take_events();
    }

    /// Its calls go first. Its consumers and deliveries stay, and find it closed.
    pub fn drop_channel(&mut self, id: ChannelId) {
        if self.channels.remove(&id).is_none() {
            return;
        }
        while let Some(index) = self.tasks.iter().position(|task| task.call.channel() == Some(id)) {
            self.drop_task(index);
        }
        crate::trace(format_args!("drop {id:?}"));
        self.world.client.release_channel(id);
        self.take_events();
    }

    pub fn drop_delivery(&mut self, index: usize) {
        self.forgotten.push(self.held.remove(index));
    }

    pub fn settle(&mut self, index: usize, verdict: Verdict) {
        let held = self.held.remove(index);
        let session = &mut self.world.client;
        let settled = session.settle(held.tag, verdict);
        crate::trace(format_args!("{verdict:?} {held:?} gives {settled:?}"));
        if held.is_valid && session.is_open() && session.is_channel_open(held.tag.channel) {
            assert_eq!(settled, Ok(Settled::Sent), "{held:?} cannot be settled");
        }
        if settled == Ok(Settled::Sent) && verdict == Verdict::Ack {
            self.messages.handled.insert(held.index);
        }
        self.take_events();
    }

    pub fn ack_all(&mut self) {
        while !self.held.is_empty() {
            self.settle(0, Verdict::Ack);
        }
    }

    /// Tells whether the session has taken anything.
    pub fn read(&mut self, limit: usize) -> bool {
        self.tap.on_sent(&self.world.wire);
        let Some(bytes) = self.world.read(limit) else { return false };
        crate::trace(format_args!("read {} bytes", bytes.len()));
        self.tap.on_read(&bytes, &mut self.messages);
        self.take_events();
        true
    }

    /// Tells whether anything happened.
    pub fn carry(&mut self, direction: Direction, limit: usize) -> bool {
        let has_moved = self.world.carry(direction, limit);
        self.take_events();
        has_moved
    }

    /// Moves bytes until none move, with no time passing and no call made.
    pub fn exchange(&mut self) {
        while self.carry(Direction::ToPeer, usize::MAX)
            | (!self.is_blocked && neighbour::answer_calls(&mut self.world.peer, self.world.now))
            | self.carry(Direction::ToClient, usize::MAX)
            | self.read(usize::MAX)
        {}
    }

    /// Does all that takes no time.
    pub fn run(&mut self) {
        for _ in 0..10_000 {
            self.exchange();
            if !self.run_woken() {
                return;
            }
        }
        panic!("calls are woken for ever: {:?}", self.tasks);
    }

    pub fn tick(&mut self, limit: Instant) {
        self.world.tick(limit);
        self.take_events();
    }

    pub fn set_blocked(&mut self, is_blocked: bool) {
        self.is_blocked = is_blocked;
        if is_blocked { self.world.peer.block("low on disk") } else { self.world.peer.unblock() }
    }
}

/// Neither side may end a connection over what the other has sent.
fn check_cause(cause: &amqp_sansio::Error) {
    let is_refusal = |code| code != ReplyCode::CONNECTION_FORCED && code != ReplyCode::SUCCESS;
    assert!(!matches!(cause, amqp_sansio::Error::Violation(_)), "{cause}");
    assert!(!cause.close_reason().is_some_and(|reason| is_refusal(reason.code)), "{cause}");
}
