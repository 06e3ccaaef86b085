//! The lock that the handles and the driver share.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::task::{Poll, Waker};
use std::time::Duration;

use amqp_sansio::{ChannelId, Instant};

use super::{Machine, Runtime, Step, Ticket, Topic};
use crate::Result;

/// How often the lock is tried before its thread sleeps: some microseconds' worth.
const TRIES: usize = 32;

/// A caller's panic under one of these locks, in a `Display` or a mechanism, leaves the state whole.
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct Shared<M> {
    machine: Mutex<M>,
    pub(crate) runtime: Arc<dyn Runtime>,
    /// The moment that the core knows as [`Instant::ZERO`].
    pub(super) origin: std::time::Instant,
    #[cfg(feature = "blocking")]
    pub(crate) pump: std::sync::OnceLock<Arc<crate::blocking::Pump>>,
}

impl<M: Machine> Shared<M> {
    pub(crate) fn new(machine: M, runtime: Arc<dyn Runtime>) -> Arc<Self> {
        Arc::new(Self {
            machine: Mutex::new(machine),
            origin: runtime.now(),
            runtime,
            #[cfg(feature = "blocking")]
            pump: Default::default(),
        })
    }

    pub(crate) fn now(&self) -> Instant {
        self.runtime.now().saturating_duration_since(self.origin).into()
    }

    #[inline(always)]
    fn lock(&self) -> MutexGuard<'_, M> {
        match self.machine.try_lock() {
            Ok(machine) => machine,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => self.lock_contended(),
        }
    }

    /// A busy publisher takes the lock back at once, and the mutex then puts its rival to sleep
    /// after one try. Waking that costs both threads far more than a few more tries do.
    #[cold]
    fn lock_contended(&self) -> MutexGuard<'_, M> {
        let attempt = |tries: usize| {
            (0..tries.min(16)).for_each(|_| std::hint::spin_loop());
            self.machine.try_lock().ok()
        };
        (1..TRIES).find_map(attempt).unwrap_or_else(|| lock(&self.machine))
    }

    /// Works on the state, and then wakes whoever that concerns, the driver included.
    #[inline(always)]
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut M) -> T) -> T {
        let mut machine = self.lock();
        let result = work(&mut machine);
        release(machine);
        result
    }

    /// Makes one attempt at a call, and waits under `ticket` if that is not enough. `limit` is a
    /// timeout, and the name of what is waited for.
    #[inline(always)]
    pub(crate) fn poll<T>(
        &self,
        ticket: &mut Ticket,
        waker: &Waker,
        limit: (Duration, &'static str),
        step: impl FnOnce(&mut M) -> Step<T>,
    ) -> Poll<Result<T>> {
        // The value is taken out alone. Moving a whole result that was just written in pieces
        // stalls the processor's store forwarding, which costs more than a publish does.
        let mut machine = self.lock();
        match step(&mut machine) {
            Step::Done(Ok(value)) => {
                machine.parts().1.leave(ticket);
                release(machine);
                Poll::Ready(Ok(value))
            }
            Step::Done(Err(error)) => {
                machine.parts().1.leave(ticket);
                release(machine);
                Poll::Ready(Err(error))
            }
            Step::Wait(topic) => match self.enter(machine, ticket, topic, waker, limit) {
                Ok(()) => Poll::Pending,
                Err(error) => Poll::Ready(Err(error)),
            },
        }
    }

    #[inline(never)]
    fn enter(
        &self,
        mut machine: MutexGuard<'_, M>,
        ticket: &mut Ticket,
        topic: Topic,
        waker: &Waker,
        limit: (Duration, &'static str),
    ) -> Result<()> {
        let is_stalled = machine.is_stalled();
        let entered =
            machine.parts().1.enter(ticket, topic, waker, limit, || self.now(), is_stalled);
        release(machine);
        entered
    }

    /// Repeats `step` until it is done. It must be done once the connection has finished.
    #[inline]
    pub(crate) fn wait<T>(
        &self,
        limit: (Duration, &'static str),
        mut step: impl FnMut(&mut M) -> Step<T>,
    ) -> impl Future<Output = Result<T>> {
        let mut waiting = Waiting { shared: self, ticket: Ticket::default() };
        poll_fn(move |cx| {
            let Waiting { shared, ticket } = &mut waiting;
            shared.poll(ticket, cx.waker(), limit, &mut step)
        })
    }

    #[inline]
    pub(crate) fn leave(&self, ticket: &mut Ticket) {
        if ticket.is_waiting() {
            self.vacate(ticket);
        }
    }

    #[inline(never)]
    fn vacate(&self, ticket: &mut Ticket) {
        self.with(|machine| machine.parts().1.leave(ticket));
    }

    /// Waits until all the output so far has been handed to the operating system.
    pub(crate) async fn flush(&self, timeout: Duration) -> Result<()> {
        let (mut goal, mut held_before, mut losses) = (None, None, None);
        self.wait((timeout, "output to be written"), |machine| {
            let failure = machine.failure();
            let (core, hub) = machine.parts();
            if let (count, Some(cause)) = &hub.losses
                && *count > *losses.get_or_insert(*count)
            {
                return Step::Done(Err(cause.clone()));
            }
            losses = Some(hub.losses.0);
            if goal.is_none() {
                // Other channels' bytes overtake held ones, so counting begins once those are out.
                let held = core.held_commands();
                match failure {
                    Some(error) => return Step::Done(Err(error)),
                    None if held.start < *held_before.get_or_insert(held.end) => {
                        return Step::Wait(Topic::Written);
                    }
                    None => {}
                }
            }
            let goal = *goal.get_or_insert(hub.written + core.buffered() as u64);
            match failure {
                Some(error) if hub.written < goal || hub.finished => Step::Done(Err(error)),
                // A channel that closes takes with it what it was holding back.
                _ if hub.written >= goal || core.buffered() == 0 => Step::Done(Ok(())),
                _ => Step::Wait(Topic::Written),
            }
        })
        .await
    }

    /// Waits until the driver has stopped, which the close deadline bounds.
    pub(crate) async fn finished(&self) -> Result<()> {
        self.wait((Duration::MAX, ""), |machine| match machine.parts().1.finished {
            true => Step::Done(Ok(())),
            false => Step::Wait(Topic::Ended(ChannelId::CONNECTION)),
        })
        .await
    }

    /// Waits for the reason why the connection has ended, and keeps no handle alive.
    pub(crate) fn closed(self: &Arc<Self>) -> impl Future<Output = crate::Error> + Send + use<M> {
        self.ended(ChannelId::CONNECTION, |machine| machine.failure())
    }

    pub(crate) fn ended<F>(
        self: &Arc<Self>,
        channel: ChannelId,
        reason: F,
    ) -> impl Future<Output = crate::Error> + Send + use<M, F>
    where
        F: Fn(&mut M) -> Option<crate::Error> + Send + Sync,
    {
        let shared = self.clone();
        async move {
            let step = |machine: &mut M| {
                reason(machine).map_or(Step::Wait(Topic::Ended(channel)), |end| Step::Done(Ok(end)))
            };
            shared.wait((Duration::MAX, ""), step).await.unwrap_or_else(|error| error)
        }
    }
}

/// Unlocks, and wakes whoever the work under the lock concerns.
#[inline(always)]
fn release<M: Machine>(mut machine: MutexGuard<'_, M>) {
    let (core, hub) = machine.parts();
    let has_news = || hub.wants_output && core.has_output() && core.buffered() != hub.unhurried;
    let driver = hub.driver.take_if(|_| hub.nudged || has_news());
    if driver.is_some() || !hub.due.is_empty() {
        wake(machine, driver);
    }
}

fn wake<M: Machine>(mut machine: MutexGuard<'_, M>, driver: Option<Waker>) {
    // One waiter is the usual case, and taking it alone keeps the list's memory.
    let due = &mut machine.parts().1.due;
    let last = due.pop();
    let others = if due.is_empty() { Vec::new() } else { std::mem::take(due) };
    drop(machine);
    others.into_iter().chain(last).chain(driver).for_each(Waker::wake);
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
