//! Closing a connection whose driver will not run again, because it was dropped or the process exits.

use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use amqp_sansio::Instant;

use super::background::Line;
use super::exit::{self, Progress};
use super::sync::{self, Mutex, lock, lock_within, thread, try_lock};
use super::{Machine, Shared, background};

/// How long the drops of drivers may block their threads, all together.
const BLOCKING_TIME: Duration = Duration::from_secs(1);

/// It has a clock of its own. The runtime's may stand still, or need thread-local state that is gone.
pub(super) struct Departure {
    at: Instant,
    began: std::time::Instant,
    pub(super) warnings: Vec<Line>,
}

impl Departure {
    pub(super) fn now(&self) -> Instant {
        self.at + (sync::now() - self.began)
    }
}

/// Until when a drop may block. A runtime drops its drivers one after another, so those that come in
/// a row share the time.
fn blocking_deadline() -> std::time::Instant {
    sync::global! { static DEADLINE: Mutex<Option<std::time::Instant>> = Mutex::new(None); }
    let (mut deadline, now) = (lock(&DEADLINE), sync::now());
    deadline.take_if(|deadline| *deadline + BLOCKING_TIME < now);
    *deadline.get_or_insert(now + BLOCKING_TIME)
}

impl<M: Machine> Shared<M> {
    /// Ends every call, and drops the socket.
    pub(super) fn stop(&self) {
        let link = std::mem::take(&mut *lock(&self.link));
        drop(link);
        let mut state = self.lock();
        state.stop();
        state.effects.wake_all();
        let waker = state.driver.waker.take();
        self.carry_out(state);
        drop(waker);
    }

    /// Closes the connection in the place of its driver, which is being dropped.
    pub(super) fn depart(self: Arc<Self>, registration: exit::Registration) {
        let until = blocking_deadline();
        if self.close_by_hand(|| sync::now() < until) {
            return self.stop();
        }
        let shared = self.clone();
        let finish = move || {
            shared.close_by_hand(|| true);
            shared.stop();
            drop(registration);
        };
        if thread::Builder::new().name("amqp-close".into()).spawn(finish).is_err() {
            self.close_by_hand(|| true);
            self.stop();
        }
    }

    /// Tells whether it is done.
    fn close_by_hand(&self, may_go_on: impl Fn() -> bool) -> bool {
        loop {
            let progress = self.step(true);
            self.with(|_| ());
            match progress {
                Progress::Done => {
                    self.print_warnings();
                    return true;
                }
                _ if !may_go_on() => return false,
                Progress::Moved => {}
                Progress::Idle | Progress::Locked => thread::sleep(exit::PAUSE),
            }
        }
    }

    /// Prints what has gone wrong since the departure began. No logger can be relied on by then.
    pub(super) fn print_warnings(&self) {
        // An exit waits here for the thread that is printing them, and so does not cut it off.
        let Some(_link) = lock_within(|| try_lock(&self.link), exit::LOCK_TIMEOUT) else { return };
        let Some(mut locked) = lock_within(|| self.try_lock(), exit::LOCK_TIMEOUT) else { return };
        let state = &mut *locked;
        state.machine.report(&mut state.effects);
        state.hold_warnings();
        let warnings = state.departure.as_mut().map(|it| std::mem::take(&mut it.warnings));
        drop(locked);
        background::print(warnings.unwrap_or_default());
    }

    /// One round of closing, by plain system calls, with no waker, logger or runtime. Unless it
    /// `always_closes`, a connection that has nothing to lose is left alone.
    pub(super) fn step(&self, always_closes: bool) -> Progress {
        // An exit from a signal handler can come while this very thread holds either lock.
        let Some(mut state) = self.try_lock() else { return Progress::Locked };
        let is_at_risk = state.machine.has_messages_at_risk();
        if state.driver.has_stopped || !(is_at_risk || always_closes || state.departure.is_some()) {
            return Progress::Done;
        }
        let Some(mut link) = try_lock(&self.link) else { return Progress::Locked };
        let begin =
            || Departure { at: self.latest.get(), began: sync::now(), warnings: Vec::new() };
        let now = state.departure.get_or_insert_with(begin).now();
        if !link.leave_runtime() {
            state.stop();
            return Progress::Done;
        }
        state.machine.close(now);
        state.report_written(&mut link);
        state.give_output(&mut link);
        drop(state);

        let mut buffer = [0; 16 << 10];
        // The background thread drops the bodies that are written, as their owners may run anything.
        let marker = background::UnderLock::enter();
        let read =
            link.poll_transfer(&mut Context::from_waker(Waker::noop()), &mut buffer, true, now);
        drop(marker);
        let has_moved = link.has_news() || !matches!(read, Ok(0));
        let mut state = self.lock();
        state.report_written(&mut link);
        state.give_input(read.map(|count| &buffer[..count]), now);
        state.watch_close(&mut link, now);
        state.handle_timeout(now);
        if is_at_risk {
            return if has_moved { Progress::Moved } else { Progress::Idle };
        }
        // The close has gone out, and nothing depends on its answer.
        state.stop();
        Progress::Done
    }
}
