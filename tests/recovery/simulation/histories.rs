//! Seeded histories, in which commands, bytes, time and faults come in any order.

use super::application::Application;
use super::messages::{AUDIT, JOBS, WORK};
use super::{run_case, seeds};
use crate::support::*;

const USUAL_SEEDS: u64 = 300;
const STEPS: usize = 400;
const DIRECTIONS: [Direction; 2] = [Direction::ToPeer, Direction::ToClient];

/// A linear congruence, so that a seed means the same history with any version of any crate.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % bound
    }

    fn pick<T>(&mut self, among: impl IntoIterator<Item = T>) -> Option<T> {
        let mut all = Vec::from_iter(among);
        (!all.is_empty()).then(|| all.swap_remove(self.below(all.len())))
    }
}

struct History {
    app: Application,
    dice: Dice,
    consumers: u32,
}

impl History {
    fn step(&mut self) {
        match self.dice.below(100) {
            0..45 => drop(self.command()),
            45..80 => self.carry(),
            80..90 => self.app.pass(Duration::ZERO),
            90..96 => self.app.pass(Duration::from_millis(2 << self.dice.below(14))),
            96..98 => self.app.world.reap(),
            _ => self.fault(),
        }
        self.app.take_events();
    }

    fn carry(&mut self) {
        let (direction, limit) = (DIRECTIONS[self.dice.below(2)], 1 + self.dice.below(600));
        self.app.world.carry(direction, limit);
        // Applications give commands from their event handlers too.
        while let Some(event) = self.app.world.next_event() {
            let reopens = matches!(event, Event::Client(ClientEvent::Failed { .. }))
                && self.app.channels.len() < 6;
            self.app.on_event(event);
            match self.dice.below(8) {
                0..4 if reopens => self.open_channel(),
                0 => drop(self.use_channel()),
                _ => {}
            }
        }
    }

    fn fault(&mut self) {
        let (dice, world) = (&mut self.dice, &mut self.app.world);
        let loss = Loss::ALL[dice.below(3)];
        match dice.below(8) {
            0 => world.peer.close_connections(ReplyCode::CONNECTION_FORCED, "by the operator"),
            1 => world.peer.restart(),
            2 => world.unreachable = [(dice.below(2), loss)].into(),
            3..6 => world.lose(loss),
            _ => {}
        }
        if dice.below(2) == 0 {
            let direction = DIRECTIONS[dice.below(2)];
            let offset = world.carried(direction) + dice.below(1500);
            world.cut = Some(Cut { direction, offset, loss });
        }
    }

    fn open_channel(&mut self) {
        let Ok(channel) = self.app.open_channel() else { return };
        let mode = [ConfirmSelect::default().into(), TxSelect {}.into(), BasicQos::new(3).into()];
        self.app.request(channel, self.dice.pick::<Method<'_>>(mode).unwrap()).unwrap();
    }

    fn command(&mut self) -> Option<()> {
        match self.dice.below(40) {
            0..12 if self.app.channels.len() < 4 => self.open_channel(),
            12 => self.app.close_channel(self.dice.pick(self.app.channels.keys().copied())?),
            13..15 => {
                let (channel, tag) = self.dice.pick(self.app.intent.consumers())?;
                self.app.cancel(channel, &tag);
            }
            _ => self.use_channel()?,
        }
        Some(())
    }

    fn use_channel(&mut self) -> Option<()> {
        let (channel, is_transactional) = self.dice.pick(self.app.channels.clone())?;
        let request = match self.dice.below(40) {
            0..10 => return self.app.publish(channel).ok(),
            10..16 => {
                let index = self.dice.pick(0..self.app.held.len())?;
                self.app.settle(index, self.dice.below(5) > 0);
                return Some(());
            }
            16..21 if is_transactional => TxCommit {}.into(),
            21 if is_transactional => TxRollback {}.into(),
            22 => BasicGet::new(JOBS).into(),
            23 => BasicQos::new(self.dice.below(4) as u16).global(self.dice.below(4) == 0).into(),
            24 if self.dice.below(2) == 0 => QueueDeclare::new("missing").passive(true).into(),
            _ => self.change()?,
        };
        self.app.request(channel, request).ok()
    }

    /// A request that changes the topology, and leaves the way of the messages alone.
    fn change(&mut self) -> Option<Method<'static>> {
        let (dice, intent) = (&mut self.dice, &self.app.intent);
        let exchanges = || intent.exchanges.iter().filter(|name| *name != WORK).cloned();
        let queues =
            || intent.queues.keys().filter(|name| *name != JOBS && *name != AUDIT).cloned();
        let key = ["a", "b"][dice.below(2)];
        Some(match dice.below(24) {
            0..3 => dice.pick(some_exchanges())?.into(),
            3..7 => dice.pick(some_queues())?.into(),
            7..12 => QueueBind::new(dice.pick(queues())?, dice.pick(exchanges())?, key).into(),
            12..14 => {
                ExchangeBind::new(dice.pick(exchanges())?, dice.pick(exchanges())?, key).into()
            }
            14..16 => match dice.pick(intent.bindings.iter().filter(|b| b.0 != WORK).cloned())? {
                (from, to, key) if to.starts_with('x') => ExchangeUnbind::new(to, from, key).into(),
                (from, to, key) => QueueUnbind::new(to, from, key).into(),
            },
            16 => ExchangeDelete::new(dice.pick(exchanges())?).into(),
            17 => QueueDelete::new(dice.pick(queues())?).into(),
            _ => {
                self.consumers += 1;
                let queue = dice.pick(queues().chain([JOBS.into()]))?;
                BasicConsume::new(queue).consumer_tag(self.consumers.to_string()).into()
            }
        })
    }
}

fn some_exchanges() -> [ExchangeDeclare<'static>; 4] {
    [
        exchange("x-durable"),
        exchange("x-transient").durable(false),
        exchange("x-auto").auto_delete(true),
        exchange("x-auto-transient").auto_delete(true).durable(false),
    ]
}

fn some_queues() -> [QueueDeclare<'static>; 7] {
    [
        QueueDeclare::new("durable"),
        QueueDeclare::new("transient").durable(false),
        QueueDeclare::new("auto").auto_delete(true),
        QueueDeclare::new("exclusive").exclusive(true),
        QueueDeclare::new("exclusive-auto").exclusive(true).auto_delete(true),
        QueueDeclare::temporary(),
        QueueDeclare::temporary().auto_delete(true),
    ]
}

fn run_histories(republishes: bool) {
    for seed in (0..seeds().unwrap_or(USUAL_SEEDS)).filter(|seed| (seed % 2 == 1) == republishes) {
        run_case(("seed", seed), || {
            let dice = Dice(seed);
            let mut history =
                History { app: Application::new(republishes, seed), dice, consumers: 0 };
            history.app.set_up();
            (0..STEPS).for_each(|_| history.step());
            history.app.finish();
        });
    }
}

#[test]
fn random_histories_break_no_promise() {
    run_histories(false);
}

#[test]
fn random_histories_with_republish_lose_nothing() {
    run_histories(true);
}
