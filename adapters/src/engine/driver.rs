//! The loop that moves bytes and keeps time, for both roles and every runtime.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use amqp_sansio::Instant;

use super::link::Link;
use super::{BoxFuture, Errands, Machine, Shared, Topic, exit, lock};
use crate::Error;

const READ_SIZE: usize = 256 << 10;
const LARGE_READ: usize = 32 << 10;
/// How long the task that a large read has woken gets to ask for more. Reading on beside it would
/// put the two on different threads, and every message through both their caches. Its acks wait
/// too, as they would on one thread.
const LULL: Duration = Duration::from_millis(2);
/// After this many rounds of reading and writing, other tasks get a turn.
const ROUNDS: usize = 8;
/// Runtimes differ in how far ahead a timer may be set.
const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 60 * 60);

thread_local! {
    /// The core keeps nothing of its input, so one buffer serves all of a thread's connections.
    static READ_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Does a connection's reading, writing and timekeeping, and completes when it has ended.
///
/// The handles do nothing until it is spawned or awaited. If it is dropped early, it blocks just
/// long enough to send what a dialled connection has accepted, and the connection ends.
#[must_use = "the connection does nothing unless its driver is spawned or awaited"]
pub struct Driver {
    engine: Arc<Mutex<dyn Run>>,
    /// Its place among the connections that are closed at exit.
    exit_key: Option<u64>,
}

pub(super) trait Run: Send {
    /// `commands` is woken for the handles' work, and `cx` for the transport and the timer.
    fn run(&mut self, cx: &mut Context<'_>, commands: &Waker) -> Poll<()>;

    /// Closes the connection without the runtime's help.
    fn rescue(&mut self);
}

impl Driver {
    /// `runtime_gone` is the switch of a connection that is dialled.
    pub(crate) fn new<M: Machine>(
        shared: Arc<Shared<M>>,
        errands: impl Errands,
        runtime_gone: Option<Arc<AtomicBool>>,
    ) -> Self {
        let is_dialled = runtime_gone.is_some();
        let engine: Arc<Mutex<dyn Run>> = Arc::new(Mutex::new(Engine {
            shared,
            errands: Box::new(errands),
            refresh: None,
            link: Link::default(),
            has_news: false,
            timer: None,
            has_opened: false,
            runtime_gone,
        }));
        Self { exit_key: is_dialled.then(|| exit::register(&engine)), engine }
    }

    /// Whether the exit hook is running it, perhaps on this very thread.
    #[cfg(feature = "blocking")]
    pub(crate) fn is_running(&self) -> bool {
        self.engine.try_lock().is_err()
    }

    pub(crate) fn run(&self, cx: &mut Context<'_>, commands: &Waker) -> Poll<()> {
        lock(&self.engine).run(cx, commands)
    }
}

impl Future for Driver {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.run(cx, cx.waker())
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        lock(&self.engine).rescue();
        if let Some(key) = self.exit_key {
            exit::deregister(key);
        }
    }
}

impl std::fmt::Debug for Driver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}

pub(super) struct Engine<M> {
    pub(super) shared: Arc<Shared<M>>,
    errands: Box<dyn Errands>,
    refresh: Option<BoxFuture<()>>,
    pub(super) link: Link,
    /// The link has come up or gone down since the machine's plan was made.
    has_news: bool,
    timer: Option<(Instant, BoxFuture<()>)>,
    has_opened: bool,
    pub(super) runtime_gone: Option<Arc<AtomicBool>>,
}

/// What the machine wants next.
struct Plan {
    read: bool,
    /// Reading is only put off, so the peer's silence means nothing.
    is_lulled: bool,
    /// The present connection has ended.
    hang_up: bool,
    dial: Option<usize>,
    refresh: bool,
    finished: bool,
    deadline: Option<Instant>,
}

impl<M: Machine> Run for Engine<M> {
    fn run(&mut self, cx: &mut Context<'_>, commands: &Waker) -> Poll<()> {
        let mut buffer = READ_BUFFER.try_with(Cell::take).unwrap_or_default();
        if buffer.is_empty() {
            // Until glibc has seen a block this large freed, it gives the heap's top back after each
            // read's messages and faults it in again, which costs large bodies a third of their rate.
            drop(std::hint::black_box(Vec::<u8>::with_capacity(4 * READ_SIZE)));
            buffer = vec![0; READ_SIZE];
        }
        let result = self.rounds(cx, commands, &mut buffer);
        let _ = READ_BUFFER.try_with(|cell| cell.set(buffer));
        result
    }

    fn rescue(&mut self) {
        self.end_by_hand();
    }
}

impl<M: Machine> Engine<M> {
    fn rounds(&mut self, cx: &mut Context<'_>, commands: &Waker, buffer: &mut [u8]) -> Poll<()> {
        let mut plan = self.exchange(&[], false, commands);
        for _ in 0..ROUNDS {
            if self.follow(&mut plan, cx).is_ready() {
                return Poll::Ready(());
            }
            let wrote = self.link.poll_write(cx, || self.shared.now());
            let read = self.link.poll_read(cx, buffer, plan.read, || self.shared.now());
            let read = read.map_err(|error| self.lose(error)).unwrap_or(0);
            let deadline = Instant::earliest(plan.deadline, self.link.deadline());
            // Timers are judged only after a read, so that a pause of this process harms nothing.
            let is_due = self.poll_timer(cx, deadline);
            if !wrote && read == 0 && !is_due && !std::mem::take(&mut self.has_news) {
                return Poll::Pending;
            }
            plan = self.exchange(&buffer[..read], !plan.is_lulled, commands);
            if read > LARGE_READ && plan.read {
                // The application should take these while they are in the cache.
                break;
            }
        }
        if self.follow(&mut plan, cx).is_ready() {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Carries out the orders in a plan, and is ready if it is the last.
    fn follow(&mut self, plan: &mut Plan, cx: &mut Context<'_>) -> Poll<()> {
        if plan.hang_up || plan.dial.is_some() {
            self.link.hang_up(cx);
        }
        if plan.finished {
            self.finish();
            return Poll::Ready(());
        }
        if !self.is_runtime_gone() {
            if let Some(endpoint) = plan.dial.take() {
                (self.link, self.refresh) = (Link::opening(self.errands.open(endpoint)), None);
            }
            if std::mem::take(&mut plan.refresh) {
                self.refresh = self.errands.refresh(self.refresh.is_some()).or(self.refresh.take());
            }
            match self.link.poll_open(cx) {
                Poll::Ready(Ok(())) => {
                    self.has_news = true;
                    self.shared.with(|machine| machine.set_transport_error(None));
                }
                Poll::Ready(Err(error)) => self.lose(Some(error)),
                Poll::Pending => {}
            }
            self.refresh.take_if(|refresh| refresh.as_mut().poll(cx).is_ready());
        }
        Poll::Pending
    }

    fn is_runtime_gone(&self) -> bool {
        self.runtime_gone.as_ref().is_some_and(|gone| gone.load(Ordering::Relaxed))
    }

    /// The driver's one visit under the lock: gives progress and input, and takes output.
    fn exchange(&mut self, input: &[u8], judge_time: bool, commands: &Waker) -> Plan {
        let now = self.shared.now();
        let (written, mut armed) =
            (self.link.take_written(), self.timer.as_ref().map(|(at, _)| *at));
        let mut driver = None;
        let plan = self.shared.with(|machine| {
            let (core, hub) = machine.parts();
            if written > 0 {
                core.advance_output(written);
                hub.written += written as u64;
                hub.wake(Topic::Written);
            }
            let woken = hub.due.len();
            machine.receive(input, now);
            let (core, hub) = machine.parts();
            if input.len() > LARGE_READ && hub.due.len() > woken && !hub.is_input_awaited() {
                hub.lull = Some(now + LULL);
            }
            hub.lull.take_if(|until| *until <= now);
            if judge_time && core.deadline().is_some_and(|at| at <= now) {
                let _ = core.handle_timeout(now);
                machine.receive(&[], now);
            }
            let own_deadline = machine.maintain(now);
            let (read, has_room) = (machine.wants_input(), machine.has_room());
            let (core, hub) = machine.parts();
            if has_room {
                hub.offer_room(commands);
            }
            if hub.reading_paused == read {
                hub.reading_paused = !read;
                core.pause_input(!read, now);
            }
            // The handshake's timer would wake an idle connection for nothing.
            if core.is_open() && !std::mem::replace(&mut self.has_opened, true) {
                armed = None;
            }
            let deadline = [core.deadline(), hub.expire(now), hub.lull, armed]
                .into_iter()
                .fold(own_deadline, Instant::earliest);
            let batch = self.link.empty_batch().filter(|_| hub.dial.is_none());
            let is_idle = batch.map(|batch| core.take_output(batch)).is_some();
            // While a write is stuck, more output is no reason to wake.
            (hub.driver_deadline, hub.nudged, hub.wants_output) = (deadline, false, is_idle);
            hub.unhurried = 0;
            if !hub.driver.as_ref().is_some_and(|waker| waker.will_wake(commands)) {
                driver = hub.driver.replace(commands.clone());
            }
            let (dial, refresh) = (hub.dial.take(), std::mem::take(&mut hub.refresh));
            Plan {
                read: read && hub.lull.is_none(),
                is_lulled: hub.lull.is_some(),
                hang_up: core.is_finished(),
                dial,
                refresh,
                deadline,
                finished: machine.is_finished(),
            }
        });
        drop(driver);
        self.timer.take_if(|_| armed.is_none());
        plan
    }

    /// Tells whether the deadline has come. A timer that is early is kept, since setting one costs
    /// more than waking once for nothing.
    fn poll_timer(&mut self, cx: &mut Context<'_>, deadline: Option<Instant>) -> bool {
        let Some(deadline) = deadline else { return false };
        if self.is_runtime_gone() {
            self.timer = None;
            return deadline <= self.shared.now();
        }
        let timer = match &mut self.timer {
            Some((at, timer)) if *at <= deadline => timer,
            slot => {
                let wake_at = deadline.min(self.shared.now() + LONGEST_SLEEP) - Instant::ZERO;
                &mut slot
                    .insert((
                        deadline,
                        self.shared.runtime.sleep_until(self.shared.origin + wake_at),
                    ))
                    .1
            }
        };
        let is_due = timer.as_mut().poll(cx).is_ready();
        self.timer.take_if(|_| is_due);
        is_due
    }

    fn lose(&mut self, error: Option<Error>) {
        (self.link, self.has_news) = (Link::default(), true);
        let now = self.shared.now();
        self.shared.with(|machine| {
            machine.set_transport_error(error);
            let _ = machine.parts().0.handle_eof();
            machine.receive(&[], now);
        });
    }

    pub(super) fn finish(&mut self) {
        (self.link, self.timer, self.refresh) = (Link::default(), None, None);
        self.shared.with(|machine| {
            let hub = machine.parts().1;
            hub.finished = true;
            hub.wake_all();
            hub.driver.take()
        });
    }
}
