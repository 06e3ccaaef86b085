//! Runs a connection's driver on whichever thread is best placed to.
//!
//! A thread that waits in a call takes the seat and drives, so a round trip has no thread hop. When
//! no call is waiting, a background thread takes over, so output and heartbeats flow while the
//! application is busy.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use super::reactor::{Poller, Reactor};
use crate::Driver;
use crate::engine::lock;

/// How long the seat may stay empty before the background thread takes it. Output never waits for
/// this: it only delays input that no call is waiting for.
const GRACE: Duration = Duration::from_millis(4);

/// The first commands after a wait, such as an ack and the next request, are written by their own
/// thread, for latency. Those after them go to the background thread, which batches them.
const INLINE_WRITES: u8 = 2;

pub(crate) struct Pump {
    reactor: Arc<Reactor>,
    rota: Mutex<Rota>,
    background: Condvar,
    /// The handles have work for the driver.
    commanded: AtomicBool,
}

/// The right to drive, and what it takes.
struct Seat {
    poller: Poller,
    driver: Driver,
    transport: Waker,
    commands: Waker,
}

#[derive(Default)]
struct Rota {
    /// Here while nobody drives, unless the driver has finished.
    seat: Option<Box<Seat>>,
    finished: bool,
    /// Callers that wait while another thread drives.
    followers: VecDeque<Arc<Caller>>,
    /// How often the seat has been left.
    turns: u64,
    /// How many more commands are written by their own thread.
    inline_writes: u8,
    is_summoned: bool,
    /// The background thread sleeps with no timeout.
    is_dormant: bool,
}

struct Caller {
    thread: Thread,
    woken: AtomicBool,
    is_driving: AtomicBool,
    reactor: Arc<Reactor>,
}

impl Wake for Caller {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, SeqCst);
        if self.is_driving.load(SeqCst) { self.reactor.interrupt() } else { self.thread.unpark() }
    }
}

/// The waker for the handles' commands.
impl Wake for Pump {
    fn wake(self: Arc<Self>) {
        self.commanded.store(true, SeqCst);
        let mut rota = lock(&self.rota);
        if rota.seat.is_none() {
            drop(rota);
            self.reactor.interrupt();
        } else if let Some(left) = rota.inline_writes.checked_sub(1)
            && let Some(mut seat) = rota.seat.take_if(|seat| !seat.driver.is_running())
        {
            drop(rota);
            let is_live = self.run_driver(&mut seat);
            self.leave(is_live.then_some(seat), left);
        } else {
            self.summon(rota);
        }
    }
}

impl Pump {
    pub(super) fn start(
        reactor: Arc<Reactor>,
        poller: Poller,
        driver: Driver,
    ) -> io::Result<Arc<Self>> {
        let pump = Arc::new(Self {
            reactor,
            rota: Mutex::default(),
            background: Condvar::new(),
            commanded: true.into(),
        });
        let background = pump.clone();
        thread::Builder::new().name("amqp-driver".into()).spawn(move || background.stand_by())?;
        let seat = Seat {
            poller,
            driver,
            transport: pump.reactor.clone().into(),
            commands: pump.clone().into(),
        };
        pump.leave(Some(seat.into()), 0);
        Ok(pump)
    }

    /// Waits for a future of this connection that has just been found pending.
    pub(super) fn block_on<T>(&self, mut future: Pin<&mut impl Future<Output = T>>) -> T {
        let caller = Arc::new(Caller {
            thread: thread::current(),
            woken: true.into(),
            is_driving: false.into(),
            reactor: self.reactor.clone(),
        });
        let waker = Waker::from(caller.clone());
        loop {
            if caller.woken.swap(false, SeqCst)
                && let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker))
            {
                return output;
            }
            let mut rota = lock(&self.rota);
            if let Some(seat) = rota.seat.take() {
                drop(rota);
                caller.is_driving.store(true, SeqCst);
                let seat = self.drive(seat, || caller.woken.load(SeqCst));
                caller.is_driving.store(false, SeqCst);
                self.leave(seat, INLINE_WRITES);
                continue;
            }
            rota.followers.push_back(caller.clone());
            drop(rota);
            if !caller.woken.load(SeqCst) {
                thread::park();
            }
            let mut rota = lock(&self.rota);
            rota.followers.retain(|follower| !Arc::ptr_eq(follower, &caller));
            if caller.woken.load(SeqCst) {
                // The seat may have been offered to this thread, which is about to leave.
                self.offer_seat(rota);
            }
        }
    }

    /// Drives until `is_done`. Gives the seat back unless the driver has finished.
    fn drive(&self, mut seat: Box<Seat>, is_done: impl Fn() -> bool) -> Option<Box<Seat>> {
        let has_work = || self.commanded.load(SeqCst) || self.reactor.is_notified();
        loop {
            if has_work() && !self.run_driver(&mut seat) {
                return None;
            }
            if is_done() {
                return Some(seat);
            }
            seat.poller.wait(&self.reactor, || has_work() || is_done());
        }
    }

    /// Tells whether the driver goes on.
    fn run_driver(&self, seat: &mut Seat) -> bool {
        self.commanded.store(false, SeqCst);
        self.reactor.begin_turn();
        seat.driver.run(&mut Context::from_waker(&seat.transport), &seat.commands).is_pending()
    }

    fn leave(&self, seat: Option<Box<Seat>>, inline_writes: u8) {
        let mut rota = lock(&self.rota);
        (rota.finished, rota.inline_writes) = (seat.is_none(), inline_writes);
        rota.seat = seat;
        rota.turns += 1;
        if rota.finished || std::mem::take(&mut rota.is_dormant) {
            self.background.notify_one();
        }
        self.offer_seat(rota);
    }

    /// Gives an empty seat to a follower, or to the background thread if output is waiting.
    fn offer_seat(&self, rota: MutexGuard<'_, Rota>) {
        match (&rota.seat, rota.followers.front()) {
            (Some(_), Some(next)) => next.thread.unpark(),
            (Some(_), None) if self.commanded.load(SeqCst) => self.summon(rota),
            _ => {}
        }
    }

    fn summon(&self, mut rota: MutexGuard<'_, Rota>) {
        rota.is_summoned = true;
        drop(rota);
        self.background.notify_one();
    }

    /// The background thread's whole life.
    fn stand_by(&self) {
        let mut rota = lock(&self.rota);
        while !rota.finished {
            let (turns, mut is_neglected) = (rota.turns, false);
            if !rota.is_summoned {
                let (guard, wait) = self
                    .background
                    .wait_timeout(rota, GRACE)
                    .unwrap_or_else(PoisonError::into_inner);
                rota = guard;
                is_neglected = wait.timed_out() && rota.turns == turns;
            }
            let is_needed = std::mem::take(&mut rota.is_summoned) || is_neglected;
            if let Some(seat) = rota.seat.take_if(|_| is_needed) {
                drop(rota);
                let seat = self.drive(seat, || !lock(&self.rota).followers.is_empty());
                self.leave(seat, 0);
                rota = lock(&self.rota);
            } else if is_neglected && !rota.finished {
                // One call has been driving all this while, and will say when it stops.
                rota.is_dormant = true;
                rota = self.background.wait(rota).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }
}
