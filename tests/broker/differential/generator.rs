//! The steps of one seed.
//!
//! Each of RabbitMQ's queues and channels is a process, so the steps avoid what would let two of them
//! race: a channel takes messages from one queue only, a queue's dead letters have a queue to
//! themselves, and channels close one at a time.

use std::collections::VecDeque;

use super::Steps;
use super::channel::ChannelState;
use super::side::{CHANNELS, ChannelCommand};
use crate::support::*;

const QUEUES: usize = 3;
const EXCHANGES: usize = 4;
const KINDS: [&str; 4] = ["direct", "fanout", "topic", "headers"];
const KEYS: [&str; 6] = ["", "a", "b", "a.b", "a.b.c", "."];
const PATTERNS: [&str; 10] = ["", "hidden", "a", "b", "a.b", "#", "*", "a.#", "*.b.#", "#.*.*"];
/// Never reached, so that no step depends on the time.
const LONG: i32 = 3_600_000;

/// SplitMix64, written out so that a seed always means the same steps.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        ((mixed ^ (mixed >> 31)) % bound as u64) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }
}

pub struct Generator {
    dice: Dice,
    prefix: String,
    is_old: bool,
    /// Priorities or instant expiry: RabbitMQ does not expire a message that jumps the queue.
    has_priorities: bool,
    channels: [ChannelState; CHANNELS],
    /// The usual declarations, so that most redeclarations succeed.
    queues: Vec<QueueDeclare<'static>>,
    exchanges: Vec<ExchangeDeclare<'static>>,
    planned: VecDeque<ChannelCommand>,
    serial: usize,
}

pub fn step(channel: usize, method: impl Into<Method<'static>>) -> ChannelCommand {
    ChannelCommand { channel, command: Command::Method(method.into()) }
}

impl Generator {
    pub fn new(seed: u64, prefix: &str, is_old: bool) -> Self {
        let mut this = Self {
            dice: Dice(seed),
            prefix: prefix.into(),
            is_old,
            has_priorities: seed.is_multiple_of(2),
            channels: Default::default(),
            queues: Vec::new(),
            exchanges: Vec::new(),
            planned: VecDeque::new(),
            serial: 0,
        };
        this.queues = (0..QUEUES).map(|index| this.new_queue(index)).collect();
        this.exchanges = (0..EXCHANGES).map(|index| this.new_exchange(index)).collect();
        (0..CHANNELS).for_each(|channel| this.reset(channel));
        for index in 0..QUEUES {
            let (grave, exit) = (this.name("grave", index), this.name("exit", index));
            let back = dying_into(&this.name("q", index), QueueDeclare::new(grave.clone()));
            this.planned.extend([
                step(0, this.queues[index].clone()),
                step(0, back),
                step(0, ExchangeDeclare::new(exit.clone(), "fanout")),
                step(0, QueueBind::new(grave, exit, "")),
            ]);
        }
        this.planned.extend(this.exchanges.iter().map(|declare| step(0, declare.clone())));
        for _ in 0..6 {
            let bind = this.queue_binding(true);
            this.planned.push_back(step(0, bind));
        }
        this
    }

    fn name(&self, kind: &str, index: usize) -> String {
        format!("{}{kind}{index}", self.prefix)
    }

    fn any_queue(&mut self) -> String {
        let index = self.dice.below(QUEUES);
        self.name("q", index)
    }

    fn any_exchange(&mut self) -> String {
        match self.dice.below(40) {
            0 => String::new(),
            1 => "amq.missing".into(),
            index => self.name("x", index % EXCHANGES),
        }
    }

    fn new_queue(&mut self, index: usize) -> QueueDeclare<'static> {
        let [name, grave, exit] = ["q", "grave", "exit"].map(|kind| self.name(kind, index));
        let dice = &mut self.dice;
        let mut declare = QueueDeclare::new(name.clone())
            .durable(dice.one_in(2))
            .exclusive(dice.one_in(6))
            .auto_delete(dice.one_in(6));
        declare = match dice.below(6) {
            0 | 1 => dying_into(&grave, declare),
            2 | 3 => declare.dead_letter_exchange(exit),
            4 => dying_into(&name, declare),
            _ => declare,
        };
        let ttl = if self.has_priorities { LONG } else { dice.pick(&[0, LONG]) };
        let overflow = dice.pick(&["drop-head", "reject-publish", "reject-publish-dlx"]);
        for (rarity, key, value) in [
            (3, "x-max-length", Value::I32(dice.below(5) as i32)),
            (6, "x-max-length-bytes", Value::I64(dice.below(30) as i64)),
            (3, "x-overflow", Value::Text(overflow.into())),
            (6, "x-message-ttl", Value::I32(ttl)),
            (8, "x-expires", Value::I32(LONG)),
            (8, "x-single-active-consumer", Value::Bool(!dice.one_in(4))),
            (8, "x-queue-type", Value::Text("classic".into())),
            (10, "x-queue-mode", Value::Text("lazy".into())),
            (10, "x-unknown", Value::Void),
        ] {
            if dice.one_in(rarity) {
                declare = declare.argument(key, value);
            }
        }
        if self.has_priorities && dice.one_in(2) {
            // RabbitMQ 3 takes 0 for no priorities, and 4 for 1.
            declare.max_priority((dice.below(4) as u8).max(self.is_old.into()))
        } else {
            declare
        }
    }

    fn declare_queue(&mut self, channel: usize) -> ChannelCommand {
        let index = self.dice.below(QUEUES);
        let usual = self.queues[index].clone();
        let invalid = self.dice.pick(&[
            "x-expires",
            "x-max-length",
            "x-overflow",
            "x-max-priority",
            "x-queue-type",
        ]);
        let declare = match self.dice.below(12) {
            0 => self.new_queue(index),
            1 => usual.argument(invalid, -1),
            2 => usual.passive(true),
            3 => usual.no_wait(true),
            _ => usual,
        };
        // The census is on the first connection, and could not see the second's exclusive queues.
        let is_exclusive = declare.exclusive && channel.is_multiple_of(2);
        step(channel, declare.exclusive(is_exclusive))
    }

    fn new_exchange(&mut self, index: usize) -> ExchangeDeclare<'static> {
        let declare = ExchangeDeclare::new(self.name("x", index), self.dice.pick(&KINDS))
            .durable(self.dice.one_in(2))
            .auto_delete(self.dice.one_in(5))
            .internal(self.dice.one_in(10));
        if self.dice.one_in(3) { declare.alternate_exchange(self.any_exchange()) } else { declare }
    }

    fn declare_exchange(&mut self) -> ExchangeDeclare<'static> {
        let index = self.dice.below(EXCHANGES);
        let usual = self.exchanges[index].clone();
        match self.dice.below(14) {
            0 => self.new_exchange(index),
            1 => usual.argument("alternate-exchange", 1).exchange(self.any_exchange()),
            2 if !self.is_old => usual.kind("no-such"),
            3 | 4 => usual.passive(true).exchange(self.any_exchange()),
            _ => usual,
        }
    }

    fn headers(&mut self) -> Table<'static> {
        let values =
            [Value::I8(1), Value::I64(1), Value::I32(2), Value::Text("1".into()), Value::Void];
        let mut table = Table::new();
        for key in ["x-h", "h", "g"] {
            if self.dice.one_in(4) {
                table.insert(key, self.dice.pick(&values));
            }
        }
        table
    }

    fn binding(&mut self) -> (String, &'static str, Table<'static>) {
        let modes = ["all", "any", "any", "all-with-x", "any-with-x", "some"];
        let arguments = match self.dice.below(4) {
            0 => self.headers(),
            1 => self.headers().with("x-match", self.dice.pick(&modes)),
            _ => Table::new(),
        };
        (self.any_exchange(), self.dice.pick(&PATTERNS), arguments)
    }

    fn queue_binding(&mut self, binds: bool) -> Method<'static> {
        let (queue, (source, key, arguments)) = (self.any_queue(), self.binding());
        match binds {
            true => QueueBind::new(queue, source, key).arguments(arguments).into(),
            false => QueueUnbind::new(queue, source, key).arguments(arguments).into(),
        }
    }

    fn exchange_binding(&mut self, binds: bool) -> Method<'static> {
        let (to, (source, key, arguments)) = (self.any_exchange(), self.binding());
        match binds {
            true => ExchangeBind::new(to, source, key).arguments(arguments).into(),
            false => ExchangeUnbind::new(to, source, key).arguments(arguments).into(),
        }
    }

    fn any_key(&mut self) -> String {
        if self.dice.one_in(3) { self.any_queue() } else { self.dice.pick(&KEYS).into() }
    }

    fn publish(&mut self, channel: usize) -> ChannelCommand {
        let publish = match self.dice.below(5) {
            0 => BasicPublish::new("", self.any_queue()),
            1 | 2 => BasicPublish::new("", self.name("q", 0)),
            _ => BasicPublish::new(self.any_exchange(), self.any_key()),
        };
        let (headers, mut properties) = (self.headers(), Properties::new());
        if !headers.is_empty() {
            properties = properties.with_headers(&headers);
        }
        for _ in 0..self.dice.below(4) {
            properties = match self.dice.below(60) {
                0 => properties.with_expiration("soon"),
                1 => properties.with_user_id("someone"),
                2 => properties.with_header("CC", "no array"),
                3..9 => properties.with_header("CC", [self.any_key()]),
                // Keys of its own, or RabbitMQ would leave their twins out of `x-death` too.
                9..15 => properties.with_header("BCC", ["hidden", "a.b.hidden"]),
                15..25 if !self.has_priorities => properties.with_expiration("0"),
                15..30 => properties.with_expiration(LONG.to_string()),
                30..50 => properties.with_priority(self.dice.below(5) as u8),
                50..55 => properties.with_delivery_mode(self.dice.pick(&[1, 2])),
                _ => properties.with_correlation_id("id").with_timestamp(7),
            };
        }
        let body = format!("m{}{}", self.serial, "-".repeat(self.dice.below(6)));
        let message =
            Message::new(publish.mandatory(self.dice.one_in(2)), with(&body, &properties));
        ChannelCommand { channel, command: Command::Message(message.unwrap()) }
    }

    fn consume(&mut self, channel: usize) -> BasicConsume<'static> {
        let consume = BasicConsume::new(self.channels[channel].queue.clone())
            .consumer_tag(format!("c{}", self.serial))
            .no_ack(self.dice.one_in(6))
            .exclusive(self.dice.one_in(12));
        match self.dice.below(20) {
            0 => consume.argument("x-priority", "high"),
            1..5 => consume.priority(self.dice.pick(&[-1, 1])),
            _ => consume,
        }
    }

    fn settle(&mut self, channel: usize) -> Option<Method<'static>> {
        let ChannelState { unsettled, uncommitted, has_published, .. } = &self.channels[channel];
        // At a commit, a settlement may overtake what was before it.
        if *has_published || !uncommitted.is_empty() {
            return None;
        }
        let delivery_tag = match self.dice.below(40) {
            0 => 0,
            1 => 999,
            _ if unsettled.is_empty() => return None,
            _ => self.dice.pick(unsettled).0,
        };
        let multiple = self.dice.one_in(3) && self.channels[channel].settles_at_once();
        Some(match (self.dice.below(3), self.dice.one_in(2)) {
            (choice, _) if choice == 0 || self.channels[channel].shares_prefetch => {
                ack(delivery_tag, multiple)
            }
            (1, requeue) => BasicNack { delivery_tag, multiple, requeue }.into(),
            (_, requeue) => reject(delivery_tag, requeue).into(),
        })
    }

    fn end_connection(&mut self, channel: usize) -> ChannelCommand {
        // The first connection's exclusive queues would go while its last channel requeues.
        let earlier = (channel % 2..CHANNELS)
            .step_by(2)
            .filter(|other| *other != channel || channel.is_multiple_of(2));
        self.planned.extend(earlier.map(|channel| step(channel, channel_close(200))));
        self.planned.push_back(match self.dice.below(3) {
            0 => step(channel, connection_close(200)),
            1 => step(channel, BasicRecover { requeue: false }),
            _ => step(channel, qos().prefetch_size(1)),
        });
        self.next_step()
    }

    fn roll(&mut self) -> Option<ChannelCommand> {
        let channel = self.dice.below(CHANNELS);
        let ChannelState { queue, is_orphaned, is_transactional, uncommitted, consumers, .. } =
            &self.channels[channel];
        let [rare, also_rare] = [(); 2].map(|()| self.dice.one_in(4));
        let method: Method<'_> = match self.dice.below(200) {
            0..60 if uncommitted.is_empty() => return Some(self.publish(channel)),
            60..100 => self.settle(channel)?,
            100..112 if !is_orphaned => BasicGet::new(queue.clone()).no_ack(rare).into(),
            112..122 if !is_orphaned => self.consume(channel).into(),
            122..127 if consumers.is_empty() => rare.then(|| cancel("unknown"))?.into(),
            122..127 => BasicCancel::new(self.dice.pick(consumers).0).into(),
            127..137 if rare && !self.channels[channel].may_share_prefetch() => return None,
            127..137 => BasicQos::new(self.dice.pick(&[0, 1, 1, 2, 3])).global(rare).into(),
            137..140
                if !self.channels[channel].shares_prefetch
                    && self.channels[channel].settles_at_once() =>
            {
                BasicRecover { requeue: true }.into()
            }
            140..150 => return Some(self.declare_queue(channel)),
            150..156 => self.declare_exchange().into(),
            156..164 => self.queue_binding(true),
            164..167 => self.queue_binding(false),
            167..171 => self.exchange_binding(!rare),
            171..173 => QueuePurge::new(self.any_queue()).into(),
            173..175 => {
                QueueDelete::new(self.any_queue()).if_empty(rare).if_unused(also_rare).into()
            }
            175..177 => ExchangeDelete::new(self.any_exchange()).if_unused(!rare).into(),
            177..181 => ConfirmSelect { no_wait: rare }.into(),
            181..183 => TxSelect {}.into(),
            183..196 if !is_transactional && !self.dice.one_in(20) => return None,
            183..196 if rare => TxRollback {}.into(),
            183..196 => TxCommit {}.into(),
            196..199 => channel_close(200).into(),
            199 => return Some(self.end_connection(channel)),
            _ => return None,
        };
        Some(step(channel, method))
    }
}

impl Steps for Generator {
    fn try_step(&mut self) -> Option<ChannelCommand> {
        self.serial += 1;
        self.planned.pop_front().or_else(|| self.roll())
    }

    fn channel(&mut self, channel: usize) -> &mut ChannelState {
        &mut self.channels[channel]
    }

    fn reset(&mut self, channel: usize) {
        let (kind, index) =
            (self.dice.pick(&["q", "q", "q", "grave"]), self.dice.pick(&[0, 0, 0, 1, 2]));
        self.channels[channel] =
            ChannelState { queue: self.name(kind, index), ..ChannelState::default() };
    }

    fn on_queue_gone(&mut self, queue: &str) {
        // RabbitMQ may fail a commit that has publishes for a queue that has gone.
        for channel in (0..CHANNELS).filter(|channel| self.channels[*channel].has_published) {
            self.planned.push_front(step(channel, TxRollback {}));
        }
        for channel in self.channels.iter_mut().filter(|channel| channel.queue == queue) {
            channel.is_orphaned = !channel.unsettled.is_empty() || !channel.uncommitted.is_empty();
        }
    }

    fn cleanup(&self) -> impl Iterator<Item = Method<'static>> {
        (0..EXCHANGES.max(QUEUES)).flat_map(|index| {
            let queues = ["q", "grave"].map(|kind| QueueDelete::new(self.name(kind, index)).into());
            queues
                .into_iter()
                .chain(["x", "exit"].map(|kind| ExchangeDelete::new(self.name(kind, index)).into()))
        })
    }
}
