//! Runs a connection's driver on whichever thread is best placed to, as leader and followers.
//!
//! A thread that waits in a call leads: it takes the event loop and runs it, so a round trip has no
//! thread hop. Others that wait meanwhile follow. When no call is waiting, a background thread leads,
//! so output and heartbeats flow while the application is busy. A waker only signals.

use std::any::Any;
use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use super::reactor::{Poller, Reactor};
use crate::engine::sync::atomic::AtomicBool;
use crate::engine::sync::atomic::Ordering::SeqCst;
use crate::engine::sync::{Condvar, Mutex, MutexGuard, lock, thread};
use crate::engine::{Machine, Shared};
use crate::{BoxFuture, Driver, Runtime, Socket};

/// How long there may be no leader before the background thread leads. New output never waits for
/// this. It delays only what no call is waiting for: input, timers, and output that a full socket refused.
const GRACE: Duration = Duration::from_millis(4);

/// A leader's first commands after its wait, such as an ack and the next request, are written by their own
/// thread, for latency. Those after them go to the background thread, which batches them.
const DIRECT_WRITES: u8 = 2;

/// The blocking adapter's [`Runtime`].
pub(super) struct Threads(pub(super) Arc<Pump>);

impl Threads {
    pub(super) fn reactor(&self) -> &Arc<Reactor> {
        &self.0.reactor
    }
}

impl Runtime for Threads {
    fn sleep_until(&self, deadline: Instant) -> BoxFuture<()> {
        self.reactor().sleep_until(deadline)
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<io::Result<Box<dyn Socket>>> {
        self.reactor().connect(address)
    }

    fn allows_direct_io(&self) -> bool {
        true
    }
}

/// Waits for a future of a blocking connection.
pub(super) fn block_on<M: Machine, T>(
    shared: &Shared<M>,
    future: Pin<&mut impl Future<Output = T>>,
) -> T {
    let runtime: &dyn Any = &*shared.runtime;
    let Threads(pump) = runtime.downcast_ref().expect("only this module makes blocking handles");
    let (output, has_led) = pump.block_on(future);
    if has_led {
        shared.allow_direct_writes(DIRECT_WRITES);
    }
    output
}

pub(super) struct Pump {
    reactor: Arc<Reactor>,
    schedule: Mutex<Schedule>,
    background: Condvar,
}

/// What the leader has.
struct EventLoop {
    poller: Poller,
    driver: Driver,
    waker: Waker,
}

#[derive(Default)]
struct Schedule {
    /// Here while there is no leader, unless the driver has finished.
    event_loop: Option<Box<EventLoop>>,
    is_finished: bool,
    /// The threads that are in `block_on`. Each leads, follows, or looks for work when it leaves.
    callers: usize,
    followers: VecDeque<Arc<Caller>>,
    /// How often a leader has stepped down.
    terms: u64,
    is_background_needed: bool,
    /// The background thread sleeps with no timeout.
    is_background_asleep: bool,
}

struct Caller {
    thread: thread::Thread,
    is_woken: AtomicBool,
    is_leading: AtomicBool,
    reactor: Arc<Reactor>,
}

impl Wake for Caller {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        if self.is_leading.load(SeqCst) { self.reactor.interrupt() } else { self.thread.unpark() }
    }
}

/// The driver's waker.
impl Wake for Pump {
    fn wake(self: Arc<Self>) {
        self.reactor.notify();
        let schedule = lock(&self.schedule);
        if schedule.event_loop.is_none() {
            drop(schedule);
            self.reactor.interrupt();
        } else if schedule.callers == 0 {
            self.call_background(schedule);
        }
    }
}

impl Pump {
    pub(super) fn new(reactor: Arc<Reactor>) -> Arc<Self> {
        Arc::new(Self { reactor, schedule: Mutex::default(), background: Condvar::new() })
    }

    pub(super) fn start(self: Arc<Self>, poller: Poller, driver: Driver) -> io::Result<()> {
        let pump = self.clone();
        thread::Builder::new().name("amqp-driver".into()).spawn(move || pump.stand_by())?;
        let event_loop = EventLoop { poller, driver, waker: self.clone().into() };
        drop(Leader { pump: &self, event_loop: Some(event_loop.into()) });
        Ok(())
    }

    /// Also tells whether this thread was the leader when its wait ended.
    fn block_on<T>(&self, mut future: Pin<&mut impl Future<Output = T>>) -> (T, bool) {
        let caller = Arc::new(Caller {
            thread: thread::current(),
            is_woken: true.into(),
            is_leading: false.into(),
            reactor: self.reactor.clone(),
        });
        let waker = Waker::from(caller.clone());
        lock(&self.schedule).callers += 1;
        let _leaving = Leaving(self);
        let mut has_led = false;
        loop {
            if caller.is_woken.swap(false, SeqCst)
                && let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker))
            {
                return (output, has_led);
            }
            let mut schedule = lock(&self.schedule);
            has_led = schedule.event_loop.is_some();
            if let Some(event_loop) = schedule.event_loop.take() {
                drop(schedule);
                caller.is_leading.store(true, SeqCst);
                self.lead(event_loop, || caller.is_woken.load(SeqCst));
                caller.is_leading.store(false, SeqCst);
            } else {
                schedule.followers.push_back(caller.clone());
                drop(schedule);
                if !caller.is_woken.load(SeqCst) {
                    thread::park();
                }
                lock(&self.schedule).followers.retain(|follower| !Arc::ptr_eq(follower, &caller));
            }
        }
    }

    /// Runs the event loop until `is_done`, or until the driver finishes.
    fn lead(&self, event_loop: Box<EventLoop>, is_done: impl Fn() -> bool) {
        let mut leader = Leader { pump: self, event_loop: None };
        // If the driver finishes or panics, this is dropped first, which ends every call.
        let mut event_loop = event_loop;
        loop {
            if self.reactor.is_notified() {
                self.reactor.begin_turn();
                let cx = &mut Context::from_waker(&event_loop.waker);
                if Pin::new(&mut event_loop.driver).poll(cx).is_ready() {
                    return;
                }
            }
            if is_done() {
                return leader.event_loop = Some(event_loop);
            }
            event_loop.poller.wait(&self.reactor, || self.reactor.is_notified() || is_done());
        }
    }

    /// If there is no leader, has a follower lead, or the background thread if the driver has work.
    fn find_leader(&self, schedule: MutexGuard<'_, Schedule>) {
        match (&schedule.event_loop, schedule.followers.front()) {
            (Some(_), Some(next)) => next.thread.unpark(),
            (Some(_), None) if schedule.callers == 0 && self.reactor.is_notified() => {
                self.call_background(schedule);
            }
            _ => {}
        }
    }

    fn call_background(&self, mut schedule: MutexGuard<'_, Schedule>) {
        schedule.is_background_needed = true;
        drop(schedule);
        self.background.notify_one();
    }

    /// All that the background thread does.
    fn stand_by(&self) {
        let mut schedule = lock(&self.schedule);
        while !schedule.is_finished {
            let (terms, mut is_neglected) = (schedule.terms, false);
            if !schedule.is_background_needed {
                let waited = self.background.wait_timeout(schedule, GRACE);
                let (guard, wait) = waited.unwrap_or_else(PoisonError::into_inner);
                schedule = guard;
                is_neglected = wait.timed_out() && schedule.terms == terms;
            }
            let is_needed = std::mem::take(&mut schedule.is_background_needed) || is_neglected;
            if let Some(event_loop) = schedule.event_loop.take_if(|_| is_needed) {
                drop(schedule);
                self.lead(event_loop, || !lock(&self.schedule).followers.is_empty());
                schedule = lock(&self.schedule);
            } else if is_neglected && !schedule.is_finished {
                // One call has been leading all this while, and will say when it steps down.
                schedule.is_background_asleep = true;
                schedule = self.background.wait(schedule).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }
}

/// Steps down when it is dropped. With no event loop to give back, the driver has finished.
struct Leader<'a> {
    pump: &'a Pump,
    event_loop: Option<Box<EventLoop>>,
}

impl Drop for Leader<'_> {
    fn drop(&mut self) {
        let mut schedule = lock(&self.pump.schedule);
        schedule.is_finished = self.event_loop.is_none();
        schedule.event_loop = self.event_loop.take();
        schedule.terms += 1;
        if schedule.is_finished || std::mem::take(&mut schedule.is_background_asleep) {
            self.pump.background.notify_one();
        }
        self.pump.find_leader(schedule);
    }
}

/// A caller on its way out of `block_on`, which may have been the one expected to lead.
struct Leaving<'a>(&'a Pump);

impl Drop for Leaving<'_> {
    fn drop(&mut self) {
        let mut schedule = lock(&self.0.schedule);
        schedule.callers -= 1;
        self.0.find_leader(schedule);
    }
}
