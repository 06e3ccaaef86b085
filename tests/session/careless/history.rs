//! Calls, drops, bytes, time and faults, in an order that a seed or a fuzzer chooses.

use std::time::Duration;

use amqp_sansio::method::*;
use amqp_sansio::recovery::Policy;
use amqp_sansio::session::Config;
use amqp_sansio::{ChannelId, ChannelMode, ReplyCode, Verdict};

use super::{
    Application, Call, Cut, Direction, FEED, JOBS, Loss, MISSING, SCRATCH, SERVICE, delete_queue,
    settings,
};

const DIRECTIONS: [Direction; 2] = [Direction::ToPeer, Direction::ToClient];
const TAGS: [&str; 2] = ["a", "b"];

pub trait Choices {
    /// `bound` is at least 1.
    fn below(&mut self, bound: usize) -> usize;

    fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    fn among<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.below(all.len())]
    }

    fn pick<T>(&mut self, among: impl IntoIterator<Item = T>) -> Option<T> {
        let mut all = Vec::from_iter(among);
        (!all.is_empty()).then(|| all.swap_remove(self.below(all.len())))
    }
}

pub struct History<C> {
    pub app: Application,
    pub choices: C,
    /// A loss wakes every call and clears much, so it would hide what some histories are to find.
    pub has_losses: bool,
    /// Whether the session may be closed or aborted in the middle.
    pub may_end: bool,
}

impl<C: Choices> History<C> {
    pub fn new(mut choices: C) -> Self {
        let usual = Config::new();
        let recovery = Policy::new().retry_first_connect(true).republish(choices.one_in(2));
        let config = usual
            .recovery(recovery.enabled(!choices.one_in(16)))
            .fail_during_outage(choices.one_in(8))
            .prefetch(choices.among(&[None, None, None, Some(0), Some(1), Some(3)]))
            .send_buffer(choices.among(&[usual.send_buffer, 1, 200]))
            .confirm_window(choices.among(&[usual.confirm_window, 1, 3]))
            .receive_buffer(choices.among(&[usual.receive_buffer, 1, 600]))
            .max_backlog(choices.among(&[usual.max_backlog, usual.max_backlog, 1, 1500]));
        crate::trace(format_args!("{config:?}"));
        let (has_losses, may_end) = (!choices.one_in(4), choices.one_in(3));
        let mut app = Application::new(config);
        app.start(Call::Open(settings(ChannelMode::Confirm)));
        if !choices.one_in(8) {
            app.run();
        }
        Self { app, choices, has_losses, may_end }
    }

    pub fn step(&mut self) {
        let (app, choices) = (&mut self.app, &mut self.choices);
        match choices.below(128) {
            0..46 => drop(self.use_channel()),
            46..64 => drop(self.use_consumer()),
            64..68 => self.open_channel(),
            68..80 => drop(self.drop_something()),
            80..94 => _ = app.carry(choices.among(&DIRECTIONS), 1 + 3 * choices.below(200)),
            94..101 => _ = app.read(1 + 3 * choices.below(200)),
            101..108 => _ = app.run_woken(),
            108..114 => app.exchange(),
            114..119 => app.run(),
            119..122 => self.pass_time(),
            122..125 => self.upset_broker(),
            125..127 if self.has_losses => self.lose_connection(),
            _ if self.may_end && choices.one_in(4) => self.end(),
            _ => app.check_at_rest(),
        }
    }

    fn pass_time(&mut self) {
        let limit = self.app.world.now + Duration::from_millis(8 << self.choices.below(13));
        crate::trace(format_args!("sleep until {limit:?}"));
        while self.app.world.now < limit {
            self.app.exchange();
            self.app.tick(limit);
        }
    }

    fn open_channel(&mut self) {
        use ChannelMode::*;
        let (app, choices) = (&mut self.app, &mut self.choices);
        if app.channels.len() >= 4 {
            let ended = app.channels.keys().find(|id| !app.world.client.is_channel_open(**id));
            let Some(&ended) = ended else { return };
            app.drop_channel(ended);
        }
        if choices.one_in(6) {
            return app.start(Call::OpenRpc);
        }
        let mut settings = settings(choices.among(&[Confirm, Confirm, Plain, Transactional]));
        settings.prefetch = choices.among(&[None, None, Some(0), Some(2)]);
        settings.global_prefetch = choices.one_in(6).then_some(2);
        app.start(Call::Open(settings));
    }

    fn use_channel(&mut self) -> Option<()> {
        let (app, choices) = (&mut self.app, &mut self.choices);
        let (&id, channel) = choices.pick(&app.channels)?;
        let is_transactional = channel.mode == ChannelMode::Transactional;
        let call = match choices.below(64) {
            0 => Call::CloseChannel(id),
            1 => Call::Ended(choices.among(&[id, ChannelId::CONNECTION])),
            2..5 => Call::Flush(choices.among(&[id, ChannelId::CONNECTION])),
            _ if channel.takes_remote_calls => {
                Call::Remote(id, choices.among(&[SERVICE, SERVICE, MISSING]))
            }
            _ if channel.is_rpc => return None,
            5..9 => Call::Confirms(app.world.client.last_publish(id)),
            9..15 => {
                let queue = self.queue_to_take_from();
                Call::Get(id, BasicGet::new(queue).no_ack(self.choices.one_in(3)))
            }
            15..24 if app.consumers.len() < 8 => Call::Consume(id, self.consume()),
            24..26 => {
                let cancel = BasicCancel::new(choices.among(&TAGS));
                Call::Send(id, cancel.no_wait(choices.one_in(2)).into())
            }
            26 => Call::Send(id, QueueDeclare::new(SCRATCH).no_wait(true).into()),
            27..32 => Call::Request(id, self.request()),
            32..38 if is_transactional => Call::Request(id, TxCommit {}.into()),
            38 if is_transactional && choices.one_in(4) => Call::Request(id, TxRollback {}.into()),
            _ => {
                let queue = choices.among(&[JOBS, JOBS, JOBS, JOBS, FEED, FEED, SCRATCH, MISSING]);
                let queue = (!choices.one_in(64)).then_some(queue);
                Call::Publish { channel: id, queue, size: choices.among(&[0, 0, 0, 300]) }
            }
        };
        self.start(call);
        Some(())
    }

    fn queue_to_take_from(&mut self) -> &'static str {
        match self.choices.below(24) {
            0..20 => JOBS,
            20..23 => SCRATCH,
            _ => MISSING,
        }
    }

    fn consume(&mut self) -> BasicConsume<'static> {
        let queue = if self.choices.one_in(4) { FEED } else { self.queue_to_take_from() };
        BasicConsume::new(queue)
            .consumer_tag(self.choices.among(&["", TAGS[0], TAGS[1]]))
            .no_ack(queue == FEED)
            .no_wait(self.choices.one_in(4))
    }

    fn request(&mut self) -> Method<'static> {
        let choices = &mut self.choices;
        match choices.below(12) {
            0..4 => QueueDeclare::new(SCRATCH).into(),
            4 => QueueDelete::new(SCRATCH).into(),
            5..8 => BasicQos::new(choices.below(4) as u16).global(choices.one_in(4)).into(),
            8 => BasicRecover::new().into(),
            9 => QueueDeclare::new(MISSING).passive(true).into(),
            _ => QueueDeclare::new(JOBS).passive(true).into(),
        }
    }

    /// Starts a call, and may drop at once what comes of it.
    fn start(&mut self, call: Call) {
        if self.choices.one_in(4) { self.app.start_and_drop(call) } else { self.app.start(call) }
    }

    fn use_consumer(&mut self) -> Option<()> {
        let (app, choices) = (&mut self.app, &mut self.choices);
        match choices.below(16) {
            0..8 => {
                let id = *choices.pick(app.consumers.keys())?;
                self.start(Call::Receive(id));
            }
            8..13 => app.settle(choices.pick(0..app.held.len())?, Verdict::Ack),
            13..15 => app.settle(choices.pick(0..app.held.len())?, Verdict::REQUEUE),
            _ => {
                let id = *choices.pick(app.consumers.keys())?;
                self.start(Call::Cancel(id));
            }
        }
        Some(())
    }

    fn drop_something(&mut self) -> Option<()> {
        let (app, choices) = (&mut self.app, &mut self.choices);
        match choices.below(16) {
            0..8 => app.drop_task(choices.pick(0..app.tasks.len())?),
            8..14 => app.drop_consumer(*choices.pick(app.consumers.keys())?),
            14 => app.drop_delivery(choices.pick(0..app.held.len())?),
            _ => app.drop_channel(*choices.pick(app.channels.keys())?),
        }
        Some(())
    }

    fn upset_broker(&mut self) {
        let (app, choice) = (&mut self.app, self.choices.below(8));
        crate::trace(format_args!("the broker's fault {choice}"));
        match choice {
            0..3 => app.world.peer.nack_publishes(1 + choice as u64),
            3 => app.set_blocked(true),
            4..6 => app.set_blocked(false),
            6 => app.world.reap(),
            _ => delete_queue(&mut app.world.peer, app.world.now, SCRATCH),
        }
    }

    fn lose_connection(&mut self) {
        let (world, choices) = (&mut self.app.world, &mut self.choices);
        let (loss, choice) = (choices.among(&Loss::ALL), choices.below(8));
        crate::trace(format_args!("the network's fault {choice}, {loss:?}"));
        match choice {
            0 => world.peer.close_connections(ReplyCode::CONNECTION_FORCED, "by the operator"),
            1 => world.peer.restart(),
            2 => world.unreachable = [(0, loss)].into(),
            3..6 => world.lose(loss),
            _ => {}
        }
        if choice >= 5 {
            let direction = choices.among(&DIRECTIONS);
            let offset = world.carried(direction) + 4 * choices.below(256);
            world.cut = Some(Cut { direction, offset, loss });
        }
    }

    fn end(&mut self) {
        if self.choices.one_in(4) {
            crate::trace(format_args!("abort"));
            self.app.world.client.abort(amqp_sansio::Error::Aborted);
            self.app.take_events();
        } else {
            self.start(Call::Close);
        }
    }
}
