//! The loop that moves bytes and keeps time, for both roles and every runtime.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use amqp_sansio::Instant;

use super::link::Link;
use super::read_pause::LARGE_READ;
use super::state::State;
use super::sync::{MutexGuard, lock};
use super::{BoxFuture, Connector, Machine, Shared, Topic, Transport, exit};
use crate::{Error, Result};

const READ_SIZE: usize = 256 << 10;
/// After this many rounds of reading and writing, other tasks get a turn.
const ROUNDS: usize = 8;
/// How many of those who wait for room are woken at a time. Waking all for each write would be
/// quadratic.
const ROOM_TURN: usize = 32;
/// A driver that is this late for a deadline has been stopped or starved, and its runtime may not
/// have looked at the socket since.
const LATE: Duration = Duration::from_millis(100);
/// How long such a driver gives its runtime to do so, before it holds silence against the peer.
const CATCH_UP: Duration = Duration::from_millis(5);
/// Runtimes differ in how far ahead a timer may be set.
const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 60 * 60);

thread_local! {
    /// The core keeps nothing of its input, so one buffer serves all of a thread's connections.
    static READ_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Does a connection's reading, writing and timekeeping, and completes when it has ended.
///
/// The handles do nothing until it is spawned or awaited. If it is dropped early, the connection
/// ends. One that was dialled first sends what it has accepted: the drop blocks for up to a second,
/// and leaves the rest to a thread.
#[must_use = "the connection does nothing unless its driver is spawned or awaited"]
// The mutex is never locked. It only makes the driver `Sync`.
pub struct Driver(Mutex<BoxFuture<()>>);

impl Driver {
    /// `flushes_at_exit` asks that the connection be closed in order even if the driver never runs
    /// again.
    pub(crate) fn new<M: Machine>(
        shared: Arc<Shared<M>>,
        connector: impl Connector,
        flushes_at_exit: bool,
    ) -> Self {
        Self(Mutex::new(Box::pin(Loop {
            exit: flushes_at_exit.then(|| exit::register(&shared)),
            shared,
            connector: Box::new(connector),
            opening: None,
            timer: None,
            deadline: None,
            catching_up: None,
            has_opened: false,
        })))
    }
}

impl Future for Driver {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner).as_mut().poll(cx)
    }
}

impl std::fmt::Debug for Driver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}

struct Loop<M: Machine> {
    shared: Arc<Shared<M>>,
    connector: Box<dyn Connector>,
    opening: Option<BoxFuture<Result<Transport>>>,
    timer: Option<(Instant, BoxFuture<()>)>,
    /// When the last visit said to come back.
    deadline: Option<Instant>,
    /// After being late: the deadline that was missed, and until when no later one counts.
    catching_up: Option<(Instant, Instant)>,
    has_opened: bool,
    exit: Option<exit::Registration>,
}

/// What a visit to the machine found to do.
#[derive(Default)]
struct Plan {
    read: bool,
    /// The present connection has ended.
    hang_up: bool,
    dial: Option<usize>,
    /// More callers wait for room than were woken. Those may never use it.
    come_back: bool,
    stop: bool,
    /// The process is exiting, and the exit hook has taken over.
    stand_aside: bool,
}

impl<M: Machine> Future for Loop<M> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut buffer = READ_BUFFER.try_with(Cell::take).unwrap_or_default();
        if buffer.is_empty() {
            buffer = vec![0; READ_SIZE];
        }
        let result = self.run(cx, &mut buffer);
        let _ = READ_BUFFER.try_with(|cell| cell.set(buffer));
        result
    }
}

impl<M: Machine> Loop<M> {
    fn run(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<()> {
        let shared = self.shared.clone();
        shared.pace.on_driver_run();
        let now = shared.now();
        let mut plan = self.visit(lock(&shared.link), Ok(&[]), now, None, cx);
        for _ in 0..ROUNDS {
            if plan.stand_aside {
                return Poll::Pending;
            } else if plan.stop {
                lock(&shared.link).hang_up(cx);
                shared.stop();
                self.exit = None;
                return Poll::Ready(());
            }
            // The clock is read before the socket, so that what had come by then is seen first.
            let has_fired = self.poll_timer(cx);
            let now = shared.now();
            let is_overdue = self.deadline.is_some_and(|deadline| deadline <= now);
            let opened = self.poll_connect(&plan, cx);

            let mut link = lock(&shared.link);
            let has_opened = opened.is_ready();
            // The runtime's word is not needed for a socket that can be asked directly.
            let is_sure = link.can_bypass_runtime() && self.catching_up.is_none();
            let is_due = has_fired || (is_overdue && is_sure);
            self.timer.take_if(|(at, _)| is_sure && *at <= now);
            let read = match opened {
                Poll::Ready(Ok(transport)) => {
                    *link = Link::new(transport);
                    Ok(0)
                }
                Poll::Ready(Err(cause)) => Err(Some(cause)),
                Poll::Pending if is_overdue => {
                    link.poll_transfer_surely(cx, buffer, plan.read, now)
                }
                Poll::Pending => link.poll_transfer(cx, buffer, plan.read, now),
            };
            if matches!(read, Ok(0)) && !link.has_news() && !has_opened && !is_due {
                return if plan.come_back { yield_to_others(cx) } else { Poll::Pending };
            }
            let is_large = matches!(read, Ok(count) if count > LARGE_READ);
            let judged = if is_sure { now } else { self.time_to_judge(now, has_fired) };
            plan = self.visit(link, read.map(|count| &buffer[..count]), now, Some(judged), cx);
            if is_large && plan.read && !plan.hang_up && plan.dial.is_none() {
                // The application should take these messages while they are in the cache.
                return yield_to_others(cx);
            }
        }
        self.start_connect(&plan, cx);
        yield_to_others(cx)
    }

    fn start_connect(&mut self, plan: &Plan, cx: &mut Context<'_>) {
        if plan.hang_up || plan.dial.is_some() {
            lock(&self.shared.link).hang_up(cx);
            self.opening = plan.dial.map(|endpoint| self.connector.open(endpoint));
        }
    }

    /// Drops and opens streams as the plan says. It is ready when a stream has opened or failed to.
    fn poll_connect(&mut self, plan: &Plan, cx: &mut Context<'_>) -> Poll<Result<Transport>> {
        self.start_connect(plan, cx);
        self.connector.poll_login(cx);
        let Some(opening) = &mut self.opening else { return Poll::Pending };
        let opened = ready!(opening.as_mut().poll(cx));
        self.opening = None;
        Poll::Ready(opened)
    }

    /// The driver's one visit under the lock in each round. Deadlines up to `judged` count.
    fn visit(
        &mut self,
        mut link: MutexGuard<'_, Link>,
        input: Result<&[u8], Option<Error>>,
        now: Instant,
        judged: Option<Instant>,
        cx: &Context<'_>,
    ) -> Plan {
        let waker = cx.waker().clone();
        let mut state = self.shared.lock();
        state.report_written(&mut link);
        if let Some(now) = state.departure.as_ref().map(|departure| departure.now()) {
            state.give_input(input, now);
            return Plan { stand_aside: true, ..Plan::default() };
        }
        let is_large = input.as_ref().is_ok_and(|input| input.len() > LARGE_READ);
        state.give_input(input, now);
        state.watch_close(&mut link, now);
        if let Some(judged) = judged {
            state.handle_timeout(judged);
        }
        take_news(&mut state, is_large, now);
        let come_back = offer_room(&mut state);
        let pause = state.read_pause.until(now);
        let read = pace_input(&mut state, now) && pause.is_none();
        state.driver.wants_output = state.give_output(&mut link);

        // The handshake's timer would wake an idle connection for nothing.
        let has_just_opened =
            state.machine.connection().is_open() && !std::mem::replace(&mut self.has_opened, true);
        let armed = self.timer.as_ref().map(|(at, _)| *at).filter(|_| !has_just_opened);
        let calls = state.effects.waiters.expire(judged.unwrap_or(Instant::ZERO));
        let deadlines = [calls, pause, link.deadline(), armed];
        self.deadline = deadlines.into_iter().fold(state.machine.deadline(), Instant::earliest);
        state.driver.deadline = self.deadline;
        state.effects.is_driver_notified = false;
        let replaced = state.driver.waker.replace(waker);

        let plan = Plan {
            read,
            hang_up: state.machine.connection().is_finished(),
            dial: state.effects.dial.take(),
            come_back,
            stop: state.machine.is_finished(),
            stand_aside: false,
        };
        drop(link);
        self.shared.carry_out(state);
        drop(replaced);
        self.timer.take_if(|_| has_just_opened);
        plan
    }

    /// The time by which deadlines are judged where only the runtime can tell what the stream has.
    /// After being late, that is the missed deadline until a timer that was set since `has_fired`.
    fn time_to_judge(&mut self, now: Instant, has_fired: bool) -> Instant {
        match (self.catching_up, self.deadline) {
            (Some((missed, until)), _) if now < until || !has_fired => missed,
            (None, Some(missed)) if missed + LATE < now => {
                self.catching_up = Some((missed, now + CATCH_UP));
                self.timer = None;
                missed
            }
            _ => {
                self.catching_up = None;
                now
            }
        }
    }

    /// Tells whether the deadline has come. A timer that is early is kept, since setting one costs
    /// more than waking once for nothing.
    fn poll_timer(&mut self, cx: &mut Context<'_>) -> bool {
        let deadline = self.catching_up.map(|(_, until)| until).or(self.deadline);
        let Some(deadline) = deadline else { return false };
        let (_, timer) = match &mut self.timer {
            Some(timer) if timer.0 <= deadline => timer,
            timer => {
                let wake_at = deadline.min(self.shared.now() + LONGEST_SLEEP) - Instant::ZERO;
                let sleep = self.shared.runtime.sleep_until(self.shared.origin + wake_at);
                timer.insert((deadline, sleep))
            }
        };
        let is_due = timer.as_mut().poll(cx).is_ready();
        self.timer.take_if(|_| is_due);
        is_due
    }
}

/// Finds out whom the input concerns. If it was large and woke somebody, reading pauses for them.
fn take_news<M: Machine>(state: &mut State<M>, is_large: bool, now: Instant) {
    state.machine.report(&mut state.effects);
    if is_large && !state.effects.waiters.due.is_empty() && !state.machine.is_input_awaited() {
        state.read_pause.begin(now);
    }
}

/// Wakes the oldest few who wait for room, and tells whether there are more.
fn offer_room<M: Machine>(state: &mut State<M>) -> bool {
    state.machine.has_room() && {
        state.effects.waiters.wake(Topic::Room, ROOM_TURN);
        state.effects.waiters.is_awaited(Topic::Room)
    }
}

/// Applies the machine's backpressure, and tells whether to read.
fn pace_input<M: Machine>(state: &mut State<M>, now: Instant) -> bool {
    let is_paused = !state.machine.wants_input();
    if std::mem::replace(&mut state.driver.has_paused_input, is_paused) != is_paused {
        state.machine.pause_input(is_paused, now);
    }
    !is_paused
}

fn yield_to_others(cx: &Context<'_>) -> Poll<()> {
    cx.waker().wake_by_ref();
    Poll::Pending
}

impl<M: Machine> Drop for Loop<M> {
    fn drop(&mut self) {
        match self.exit.take() {
            Some(registration) => self.shared.clone().depart(registration),
            None => self.shared.stop(),
        }
    }
}
