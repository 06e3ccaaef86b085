//! Every deadline of a connection.

use core::time::Duration;

use crate::Instant;
use crate::wire::frame::OVERHEAD;

pub(super) struct Timers {
    /// The end of the handshake, or of the close.
    pub(super) deadline: Option<Instant>,
    /// Zero while heartbeats are off.
    heartbeat: Duration,
    next_beat: Instant,
    last_heard: Instant,
    /// The caller is not reading, so silence says nothing about the peer.
    pub(super) input_paused: bool,
    /// Writes come with no time, so they are only noted, and looked at when a timer is due.
    wrote_since_beat: bool,
    /// The heartbeat itself is no reason to skip the next one.
    unwritten_heartbeat: usize,
    /// What is left of the output that preceded the close.
    backlog: usize,
    /// Whether the backlog has shrunk since the deadline was set.
    progressed: bool,
    is_slow: bool,
}

impl Timers {
    pub(super) fn new(now: Instant, handshake_timeout: Duration) -> Self {
        Self {
            deadline: Some(now + handshake_timeout),
            heartbeat: Duration::ZERO,
            next_beat: now,
            last_heard: now,
            input_paused: false,
            wrote_since_beat: false,
            unwritten_heartbeat: 0,
            backlog: 0,
            progressed: false,
            is_slow: false,
        }
    }

    pub(super) fn set_heartbeat(&mut self, period: Duration, now: Instant) {
        self.heartbeat = period;
        self.next_beat = now + period / 2;
        self.last_heard = now;
    }

    #[inline]
    pub(super) fn heard(&mut self, now: Instant) {
        self.last_heard = now;
    }

    pub(super) fn stop_heartbeat(&mut self) {
        self.heartbeat = Duration::ZERO;
    }

    pub(super) fn sent_heartbeat(&mut self) {
        self.unwritten_heartbeat = OVERHEAD;
    }

    pub(super) fn wrote(&mut self, count: usize) {
        self.wrote_since_beat |= count > self.unwritten_heartbeat;
        self.unwritten_heartbeat = self.unwritten_heartbeat.saturating_sub(count);
        // A backlog that goes in one write says nothing of a slow link.
        self.progressed |= self.backlog > count || (self.backlog > 0 && self.is_slow);
        self.is_slow |= self.progressed;
        self.backlog = self.backlog.saturating_sub(count);
    }

    pub(super) fn begin_close(&mut self, deadline: Instant, backlog: usize) {
        self.deadline = Some(deadline);
        self.backlog = backlog;
        self.progressed = false;
    }

    /// A slow link that is still taking what was accepted before the close gets more time.
    pub(super) fn extend_close(&mut self, deadline: Instant) -> bool {
        let progressed = core::mem::take(&mut self.progressed);
        if progressed {
            self.deadline = Some(deadline);
        }
        progressed
    }

    #[inline]
    pub(super) fn next(&self) -> Option<Instant> {
        let beat = (!self.heartbeat.is_zero()).then_some(self.next_beat);
        Instant::earliest(Instant::earliest(self.deadline, beat), self.silence_limit())
    }

    pub(super) fn is_peer_silent(&self, now: Instant) -> bool {
        self.silence_limit().is_some_and(|limit| limit <= now)
    }

    /// Whether half a period has gone by with nothing written.
    pub(super) fn beat(&mut self, now: Instant) -> bool {
        if self.heartbeat.is_zero() || now < self.next_beat {
            return false;
        }
        self.next_beat = now + self.heartbeat / 2;
        !core::mem::take(&mut self.wrote_since_beat)
    }

    fn silence_limit(&self) -> Option<Instant> {
        let is_watched = !self.heartbeat.is_zero() && !self.input_paused;
        is_watched.then(|| self.last_heard + 2 * self.heartbeat)
    }
}
