//! The lock that the handles and the driver share, and the one way to wait.
//!
//! Nothing but the machine runs under the lock. Wakers, loggers, the runtime's clock and system calls
//! all come before it is taken or after it is released.

use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::Duration;

use amqp_sansio::Instant;

use super::link::Link;
use super::pace::{AtomicInstant, DIRECT_WRITES, Pace};
use super::state::State;
use super::sync::{Mutex, contended, try_lock};
use super::{Machine, NotDone, Runtime, Ticket, Topic, background};
use crate::{Error, Result};

/// A waker with which a call only finds out whether it must wait, and is not registered.
pub(crate) static PROBE: LazyLock<Waker> = LazyLock::new(|| {
    struct Probe;

    impl Wake for Probe {
        fn wake(self: Arc<Self>) {}
    }

    Arc::new(Probe).into()
});

pub(crate) struct Shared<M: Machine> {
    state: contended::Mutex<State<M>>,
    /// Held from a read until the machine has its bytes, so that they keep their order. Only the
    /// driver ever waits for it, and takes it before `state`; everybody else merely tries.
    pub(super) link: Mutex<Link>,
    pub(super) pace: Pace,
    pub(crate) runtime: Arc<dyn Runtime>,
    /// The moment that the core knows as [`Instant::ZERO`].
    pub(super) origin: std::time::Instant,
    /// The runtime's clock when it was last read.
    pub(super) latest: AtomicInstant,
}

/// The locked state. Give it to [`Shared::release`], unless nobody is to be woken.
pub(super) struct Locked<'a, M: Machine> {
    state: contended::MutexGuard<'a, State<M>>,
    _marker: background::UnderLock,
}

impl<M: Machine> Deref for Locked<'_, M> {
    type Target = State<M>;

    #[inline(always)]
    fn deref(&self) -> &State<M> {
        &self.state
    }
}

impl<M: Machine> DerefMut for Locked<'_, M> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut State<M> {
        &mut self.state
    }
}

impl<M: Machine> Shared<M> {
    pub(crate) fn new(machine: M, runtime: Arc<dyn Runtime>) -> Arc<Self> {
        Arc::new(Self {
            state: contended::Mutex::new(State::new(machine, DIRECT_WRITES)),
            link: Mutex::default(),
            pace: Pace::new(),
            origin: runtime.now(),
            runtime,
            latest: AtomicInstant::new(),
        })
    }

    pub(crate) fn now(&self) -> Instant {
        let now = self.runtime.now().saturating_duration_since(self.origin).into();
        self.latest.advance_to(now);
        now
    }

    #[inline(always)]
    pub(super) fn lock(&self) -> Locked<'_, M> {
        Locked { state: contended::lock(&self.state), _marker: background::UnderLock::enter() }
    }

    pub(super) fn try_lock(&self) -> Option<Locked<'_, M>> {
        Some(Locked {
            state: contended::try_lock(&self.state)?,
            _marker: background::UnderLock::enter(),
        })
    }

    #[inline(always)]
    pub(super) fn with_state<T>(&self, work: impl FnOnce(&mut State<M>) -> T) -> T {
        let mut state = self.lock();
        let result = work(&mut state);
        self.release(state);
        result
    }

    /// Works on the machine, and then wakes whoever that concerns.
    #[inline(always)]
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut M) -> T) -> T {
        self.with_state(|state| work(&mut state.machine))
    }

    /// Like [`with`](Self::with), for work that may move a deadline or end the connection.
    pub(crate) fn with_driver<T>(&self, work: impl FnOnce(&mut M, Instant) -> T) -> T {
        let now = self.now();
        self.with_state(|state| {
            state.effects.notify_driver();
            state.read_pause.end();
            work(&mut state.machine, now)
        })
    }

    /// Like [`with`](Self::with), for a command that never waits.
    #[inline(always)]
    pub(crate) fn command<T>(&self, work: impl FnOnce(&mut M) -> T) -> T {
        self.keep_pace(true);
        self.with(work)
    }

    /// Like [`command`](Self::command), for an ack, which may wait out a pause in reading.
    #[inline(always)]
    pub(crate) fn acknowledge<T>(&self, work: impl FnOnce(&mut M) -> Result<T>) -> Result<T> {
        self.keep_pace(true);
        let mut state = self.lock();
        let before = state.machine.connection().buffered();
        // As in `poll_state`, the value is taken out alone.
        match work(&mut state.machine) {
            Ok(value) => {
                let after = state.machine.connection().buffered();
                state.read_pause.on_ack(before, after);
                self.release(state);
                Ok(value)
            }
            Err(error) => {
                self.release(state);
                Err(error)
            }
        }
    }

    /// Attempts a call, and if it must wait, registers it under `ticket` for up to `timeout`.
    #[inline(always)]
    pub(crate) fn poll<T>(
        &self,
        ticket: &mut Ticket,
        cx: &mut Context<'_>,
        timeout: Duration,
        mut attempt: impl FnMut(&mut M) -> Result<T, NotDone<M::Topic>>,
    ) -> Poll<Result<T>> {
        self.poll_state(
            ticket,
            cx,
            timeout,
            #[inline(always)]
            |state| attempt(&mut state.machine),
        )
    }

    #[inline(always)]
    fn poll_state<T>(
        &self,
        ticket: &mut Ticket,
        cx: &mut Context<'_>,
        timeout: Duration,
        mut attempt: impl FnMut(&mut State<M>) -> Result<T, NotDone<M::Topic>>,
    ) -> Poll<Result<T>> {
        ready!(self.poll_pace(cx));
        let mut prepared = None;
        loop {
            let mut state = self.lock();
            // The value is taken out alone. Moving a whole result that was just written in pieces
            // stalls the processor's store forwarding, which costs more than a publish does.
            match attempt(&mut state) {
                Ok(value) => {
                    self.finish_call(state, ticket);
                    return Poll::Ready(Ok(value));
                }
                Err(NotDone::Failed(error)) => {
                    self.finish_call(state, ticket);
                    return Poll::Ready(Err(error));
                }
                Err(NotDone::Wait(topic)) => {
                    match self.register(state, ticket, topic, timeout, cx.waker(), &mut prepared) {
                        Registration::TryAgain => {}
                        Registration::Waiting => return Poll::Pending,
                        Registration::TimedOut(error) => return Poll::Ready(Err(error)),
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn finish_call(&self, state: Locked<'_, M>, ticket: &mut Ticket) {
        if ticket.is_waiting() { self.deregister(state, ticket) } else { self.release(state) }
    }

    #[inline(never)]
    fn deregister(&self, mut state: Locked<'_, M>, ticket: &mut Ticket) {
        let waker = state.effects.waiters.remove(ticket);
        self.release(state);
        drop(waker);
    }

    /// Cloning the waker and reading the clock run the application's code. So the first time they
    /// are `prepared` outside the lock, and the call is attempted again.
    #[inline(never)]
    fn register(
        &self,
        mut state: Locked<'_, M>,
        ticket: &mut Ticket,
        topic: Topic<M::Topic>,
        timeout: Duration,
        waker: &Waker,
        prepared: &mut Option<(Waker, Option<Instant>)>,
    ) -> Registration {
        let Some((waker, now)) = prepared.take() else {
            self.release(state);
            if waker.data() == PROBE.data() {
                return Registration::Waiting;
            }
            *prepared = Some((waker.clone(), (timeout != Duration::MAX).then(|| self.now())));
            return Registration::TryAgain;
        };
        let deadline =
            now.map(|now| state.effects.waiters.deadline_of(ticket).unwrap_or(now + timeout));
        if deadline.is_some() && deadline <= now {
            let error = match topic {
                Topic::Role(topic) => state.machine.timeout_error(topic),
                Topic::Room => state.machine.timeout_error(M::ROOM),
                Topic::Event | Topic::Stopped => Error::Timeout("an event"),
            };
            self.deregister(state, ticket);
            return Registration::TimedOut(error);
        }
        let replaced = state.effects.waiters.insert(ticket, topic, deadline, waker);
        let is_sooner = Instant::earliest(deadline, state.driver.deadline) != state.driver.deadline;
        if state.read_pause.end() || is_sooner {
            state.effects.notify_driver();
        }
        self.release(state);
        drop(replaced);
        Registration::Waiting
    }

    /// Repeats `attempt` until it is done. It must be done once the machine has ended.
    #[inline]
    pub(crate) fn wait<T>(
        &self,
        timeout: Duration,
        mut attempt: impl FnMut(&mut M) -> Result<T, NotDone<M::Topic>>,
    ) -> impl Future<Output = Result<T>> {
        let mut waiting = Waiting { shared: self, ticket: Ticket::default() };
        poll_fn(move |cx| {
            let Waiting { shared, ticket } = &mut waiting;
            shared.poll(ticket, cx, timeout, &mut attempt)
        })
    }

    /// Gives up a call's place, if it has one.
    #[inline]
    pub(crate) fn leave(&self, ticket: &mut Ticket) {
        if ticket.is_waiting() {
            self.deregister(self.lock(), ticket);
        }
    }

    /// Waits until the driver has stopped, which the close deadline bounds.
    pub(crate) async fn stopped(&self) -> Result<()> {
        let mut waiting = Waiting { shared: self, ticket: Ticket::default() };
        let attempt = |state: &mut State<M>| match state.driver.has_stopped {
            true => Ok(()),
            false => Err(NotDone::Wait(Topic::Stopped)),
        };
        poll_fn(|cx| self.poll_state(&mut waiting.ticket, cx, Duration::MAX, attempt)).await
    }

    /// Unlocks, and does what the work under the lock has called for.
    #[inline(always)]
    pub(super) fn release(&self, state: Locked<'_, M>) {
        if state.machine.has_news()
            || state.must_wake_driver()
            || (state.direct_writes > 0 && state.has_output())
        {
            self.carry_out(state);
        }
    }

    #[inline(never)]
    pub(super) fn carry_out<'a>(&'a self, mut locked: Locked<'a, M>) {
        if locked.direct_writes > 0 && locked.has_output() {
            locked = self.write_directly(locked);
        }
        let state = &mut *locked;
        state.machine.report(&mut state.effects);
        state.hold_warnings();
        let driver = if state.must_wake_driver() { state.driver.waker.take() } else { None };
        // One waiter is the usual case, and taking it alone keeps the list's memory.
        let due = &mut state.effects.waiters.due;
        let last = due.pop();
        let others = if due.is_empty() { Vec::new() } else { std::mem::take(due) };
        let log = std::mem::take(&mut state.effects.log);
        drop(locked);

        log.into_iter().for_each(|(level, line)| background::log(level, line));
        if driver.is_some() && !self.pace.is_preemptive() {
            self.pace.on_driver_woken(self.now());
        }
        wake_all(others.into_iter().chain(last).chain(driver));
    }

    /// Writes the output on the caller's thread, if the link allows that and is free. The lock is
    /// released meanwhile. Whatever is left over is the driver's.
    fn write_directly<'a>(&'a self, mut state: Locked<'a, M>) -> Locked<'a, M> {
        state.direct_writes -= 1;
        let Some(mut link) = try_lock(&self.link) else { return state };
        if !(link.can_bypass_runtime() || self.pace.is_preemptive())
            || !state.machine.connection().is_open()
            || !state.give_output(&mut link)
        {
            state.direct_writes = 0;
            return state;
        }
        drop(state);
        link.write_without_waking();
        let mut state = self.lock();
        state.report_written(&mut link);
        if !link.is_idle()
            || state.effects.waiters.is_awaited(Topic::Room)
            || !state.machine.connection().is_open()
        {
            state.effects.notify_driver();
        }
        state
    }
}

/// A waker that panics does not keep the rest from being woken.
fn wake_all(wakers: impl Iterator<Item = Waker>) {
    let wake = |waker: Waker| catch_unwind(AssertUnwindSafe(|| waker.wake())).err();
    if let Some(panic) = wakers.filter_map(wake).reduce(|first, _| first) {
        resume_unwind(panic);
    }
}

enum Registration {
    TryAgain,
    Waiting,
    TimedOut(Error),
}

/// A ticket that is given up when it is dropped.
struct Waiting<'a, M: Machine> {
    shared: &'a Shared<M>,
    ticket: Ticket,
}

impl<M: Machine> Drop for Waiting<'_, M> {
    #[inline]
    fn drop(&mut self) {
        self.shared.leave(&mut self.ticket);
    }
}
