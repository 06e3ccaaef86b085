//! All that is under a connection's lock.

use std::fmt::Display;
use std::task::Waker;

use amqp_sansio::Instant;
use amqp_sansio::session::Level;

use super::background::Line;
use super::departure::Departure;
use super::link::Link;
use super::read_pause::ReadPause;
use super::waiters::Waiters;
use super::{Machine, Topic};
use crate::Error;

pub(super) struct State<M: Machine> {
    pub(super) machine: M,
    pub(super) effects: Effects<M::Topic>,
    pub(super) driver: DriverState,
    pub(super) read_pause: ReadPause,
    /// How many more times a caller may write its own output, rather than wake the driver.
    pub(super) direct_writes: u8,
    /// Set once the connection is being closed without its driver.
    pub(super) departure: Option<Departure>,
}

/// What work under the lock has called for, to be done once the lock is released.
pub(crate) struct Effects<T> {
    pub(super) waiters: Waiters<Topic<T>>,
    pub(super) log: Vec<(Level, Line)>,
    /// The endpoint that the driver is to open a stream to, in place of any that it has.
    pub(super) dial: Option<usize>,
    /// The driver has something to look at other than output.
    pub(super) is_driver_notified: bool,
}

/// What the driver said at its last visit.
#[derive(Default)]
pub(super) struct DriverState {
    /// `None` once it has been woken.
    pub(super) waker: Option<Waker>,
    /// When it wakes by itself.
    pub(super) deadline: Option<Instant>,
    /// It has nothing to write. While a write is stuck, more output is no reason to wake it.
    pub(super) wants_output: bool,
    pub(super) has_paused_input: bool,
    pub(super) has_stopped: bool,
}

impl<T: Copy + Ord> Effects<T> {
    pub(crate) fn wake(&mut self, topic: Topic<T>) {
        self.waiters.wake(topic, usize::MAX);
    }

    pub(crate) fn wake_all(&mut self) {
        self.waiters.wake_all();
    }

    /// The line is formatted later, since it may hold an error of the application's.
    pub(crate) fn log(&mut self, level: Level, line: impl Display + Send + 'static) {
        self.log.push((level, Box::new(line)));
    }

    pub(crate) fn dial(&mut self, endpoint: usize) {
        self.dial = Some(endpoint);
        self.notify_driver();
    }

    pub(crate) fn notify_driver(&mut self) {
        self.is_driver_notified = true;
    }
}

impl<M: Machine> State<M> {
    pub(super) fn new(machine: M, direct_writes: u8) -> Self {
        let effects = Effects {
            waiters: Waiters::new(),
            log: Vec::new(),
            dial: None,
            is_driver_notified: false,
        };
        let (driver, read_pause) = Default::default();
        Self { machine, effects, driver, read_pause, direct_writes, departure: None }
    }

    /// Whether there is output, and a link that would take it.
    #[inline]
    pub(super) fn has_output(&self) -> bool {
        self.driver.wants_output && self.machine.connection().has_output()
    }

    /// Whether the driver sleeps though it has work.
    #[inline]
    pub(super) fn must_wake_driver(&self) -> bool {
        self.driver.waker.is_some()
            && (self.effects.is_driver_notified
                || (self.has_output()
                    && !self.read_pause.holds(self.machine.connection().buffered()))
                || (self.driver.has_paused_input && self.machine.wants_input()))
    }

    /// Tells the machine what the link has written.
    pub(super) fn report_written(&mut self, link: &mut Link) {
        if let written @ 1.. = link.take_written() {
            self.machine.advance_output(written);
        }
    }

    /// Gives the machine what the link has read, or that it has ended.
    pub(super) fn give_input(&mut self, input: Result<&[u8], Option<Error>>, now: Instant) {
        match input {
            Ok(input) => self.machine.handle_input(input, now),
            Err(cause) => self.machine.handle_eof(cause, now),
        }
    }

    /// Keeps a close going while its link moves.
    pub(super) fn watch_close(&mut self, link: &mut Link, now: Instant) {
        if self.machine.is_closing()
            && let Some(until) = link.watch_close(now, self.machine.connection().close_timeout())
        {
            self.machine.extend_close(until);
        }
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        if self.machine.deadline().is_some_and(|deadline| deadline <= now) {
            self.machine.handle_timeout(now);
        }
    }

    /// Moves the machine's output to the link, and tells whether the link could take any.
    pub(super) fn give_output(&mut self, link: &mut Link) -> bool {
        // Output that follows a dial is for the new stream.
        let Some(batch) = link.empty_batch().filter(|_| self.effects.dial.is_none()) else {
            return false;
        };
        self.machine.take_output(batch);
        self.read_pause.on_output_taken();
        true
    }

    /// Keeps the warnings of a departure from the logger.
    pub(super) fn hold_warnings(&mut self) {
        if let Some(departure) = &mut self.departure {
            let warnings = self.effects.log.extract_if(.., |(level, _)| *level == Level::Warn);
            departure.warnings.extend(warnings.map(|(_, line)| line));
        }
    }

    /// Nobody moves bytes any more, so every call must end.
    pub(super) fn stop(&mut self) {
        if !self.machine.is_finished() {
            self.machine.abort(Error::DriverStopped);
        }
        self.driver.has_stopped = true;
        self.driver.wants_output = false;
    }
}
