//! Making everything again on a new connection, in a few flights.
//!
//! Each exchange, queue, binding and consumer is a task until it is restored. A flight sends every
//! task that depends on no other: first the exchanges and queues, then the bindings and consumers.
//! A task that is refused waits and is tried again, and holds up only what depends on it.
//!
//! A refusal closes the channel that it comes on. So all but the consumers go on scratch channels,
//! and a consumer starts only once its queue is known to be there.

mod answers;
mod channels;
mod flight;
mod leftovers;
mod tasks;
mod waiting;

use alloc::collections::{BTreeMap, BTreeSet};
use core::time::Duration;

pub(super) use self::tasks::Item;
use self::tasks::{Refusal, State, Task};
use super::topology::Name;
use super::{Event, Phase, RecoveringClient};
use crate::{ChannelId, Error, Instant, RequestId, client};

/// A strike is a connection that the broker has closed over a task. With this many in a row, the task
/// is set aside, so that the rest can recover.
const MAX_STRIKES: u32 = 3;
/// Each new try may end the connection again, so the pause before it grows fourfold between these.
const FIRST_SUSPENSION: Duration = Duration::from_secs(10);
const LAST_SUSPENSION: Duration = Duration::from_secs(3600);
/// The pause before a retry, if the last one's scratch channel was one too many for the broker.
const CHANNEL_LIMIT_PAUSE: Duration = Duration::from_secs(300);

/// The state of restoration on the present connection.
#[derive(Default)]
pub(super) struct Restoration {
    tasks: BTreeMap<Item, Task>,
    /// The requests of the present flight. The next one follows when all are answered.
    sent: BTreeMap<RequestId, Item>,
    /// Requests that the broker is slow to answer, and that no flight waits for.
    stalled: BTreeMap<RequestId, Item>,
    /// The declarations and bindings in flight, which the application may undo before they take effect.
    making: BTreeMap<RequestId, Item>,
    /// When to suspect the present flight of having stalled.
    stall_at: Option<Instant>,
    /// A channel whose opening shows that the link is not what holds the flight up.
    ping: Option<ChannelId>,
    scratch: BTreeSet<ChannelId>,
    /// The next flight also waits until the scratch channels have closed.
    awaits_scratch: bool,
    /// How many of the last flight's requests were refused or have stalled.
    failures: usize,
    /// If the flight's bindings are all that publishing waits for, how many are unanswered.
    bindings_left: Option<usize>,
    /// A flight may have something to send.
    has_news: bool,
    /// When to look for tasks that the application has made needless.
    sweep_at: Option<Instant>,
    retry_at: Option<Instant>,
    rounds: u32,
    /// The application's channels that take no publishes yet.
    paused: BTreeSet<ChannelId>,
    /// Exchanges that have waited and are back, and take no publishes until their bindings are too.
    unbound: BTreeSet<Name>,
    /// Durable queues that the broker refuses to make. What is routed to them would be confirmed and lost.
    absent: BTreeSet<Name>,
    /// The question whether a queue whose consumer the broker has cancelled still exists.
    probe: Option<RequestId>,
    history: History,
}

/// What restoration carries from one connection to the next.
#[derive(Default)]
struct History {
    /// How many channels have been reopened. The count is the generation of the last one's tags.
    reopenings: u64,
    /// The tasks that the broker has closed connections over, and how many in a row.
    strikes: BTreeMap<Item, (u32, Refusal)>,
    /// There may be no room for a scratch channel beside the application's, which then open last.
    is_short_of_channels: bool,
    no_retry_before: Instant,
}

impl Restoration {
    pub(super) fn has_run(&self) -> bool {
        self.history.reopenings > 0
    }

    /// Whether a publish need ask no further.
    #[inline]
    pub(super) fn is_done(&self) -> bool {
        self.tasks.is_empty() && self.paused.is_empty() && self.unbound.is_empty()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        // A retry is a flight, and so follows the present one.
        let is_idle = self.sent.is_empty() && !self.awaits_scratch;
        if is_idle { Instant::earliest(self.retry_at, self.sweep_at) } else { self.stall_at }
    }
}

impl RecoveringClient {
    pub(super) fn begin_restoration(&mut self) {
        self.phase = Phase::Restoring;
        self.topology.forget_expired(self.now);
        self.topology.drop_doubts();
        let channels = self.records.ids();
        let highest = usize::from(self.client.tuning().highest_channel());
        self.restoration.history.is_short_of_channels |= channels.len() >= highest;
        self.restoration.paused.extend(&channels);
        self.list_tasks();

        let Restoration { tasks, history, absent, .. } = &mut self.restoration;
        history.strikes.retain(|item, _| tasks.contains_key(item));
        for (item, (strikes, refusal)) in &history.strikes {
            if let (Some(extra), Some(task)) =
                (strikes.checked_sub(MAX_STRIKES), tasks.get_mut(item))
            {
                let pause = FIRST_SUSPENSION.saturating_mul(4u32.saturating_pow(extra));
                task.state = State::Waiting { not_before: self.now + pause.min(LAST_SUSPENSION) };
                task.refusal = Some(refusal.clone());
                absent.extend(self.topology.durable_key(item));
            }
        }
        if !history.is_short_of_channels {
            self.reopen_channels();
        }
        self.restoration.has_news = true;
    }

    /// Does what the answers so far, and the time, allow.
    #[inline]
    pub(super) fn restore(&mut self) {
        let Restoration { has_news, retry_at, sweep_at, .. } = self.restoration;
        let has_work = has_news || retry_at.or(sweep_at).is_some() || !self.restoration.is_done();
        if has_work || self.phase == Phase::Restoring {
            self.go_on_restoring();
        }
        if self.topology.has_doubts() && self.restoration.probe.is_none() && self.is_open() {
            self.probe();
        }
    }

    fn go_on_restoring(&mut self) {
        if !matches!(self.phase, Phase::Restoring | Phase::Up) || !self.client.takes_commands() {
            return;
        }
        let restoration = &mut self.restoration;
        restoration.awaits_scratch &= !restoration.scratch.is_empty();
        if !restoration.sent.is_empty() || restoration.awaits_scratch {
            self.watch_for_stall();
        } else {
            restoration.has_news |= restoration.sweep_at.take_if(|at| *at <= self.now).is_some();
            if restoration.retry_at.take_if(|at| *at <= self.now).is_some() {
                self.retry_waiting();
            }
            self.send_flight();
        }
        let restoration = &self.restoration;
        let is_at_rest =
            restoration.sent.is_empty() && !restoration.awaits_scratch && !restoration.has_news;
        if is_at_rest || restoration.bindings_left == Some(0) {
            self.resume_publishing();
        }
        if is_at_rest && self.phase == Phase::Restoring && self.restoration.paused.is_empty() {
            self.finish_restoration();
        }
    }

    fn finish_restoration(&mut self) {
        if self.client.is_open() {
            self.phase = Phase::Up;
            self.restoration.history.is_short_of_channels = false;
            let has_opened = core::mem::replace(&mut self.has_opened, true);
            self.emit(if has_opened {
                Event::Recovered
            } else {
                Event::Client(client::Event::Opened)
            });
        }
    }

    /// Drops all that concerns a connection that is lost.
    pub(super) fn interrupt_restoration(&mut self, cause: &Error) {
        let Restoration { mut history, scratch, .. } = core::mem::take(&mut self.restoration);
        if cause.is_over_a_channel() {
            history.is_short_of_channels = true;
            if self.phase == Phase::Up && !scratch.is_empty() {
                history.no_retry_before = self.now + CHANNEL_LIMIT_PAUSE;
            }
        }
        self.restoration.history = history;
    }
}
