//! Commands that follow `connection.open` without waiting for its answer.
//!
//! A server that refuses the open has carried none of them out. So their bytes are kept until it has
//! answered, and after a refusal they go to the next connection with their channels.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::inbound::ChannelState;
use super::{Client, ClientRole};
use crate::connection::channels::Channels;
use crate::connection::role::{Events, Rules};
use crate::{Error, Stage, Tuning};

/// Once this much is kept, further commands wait for the answer.
const MAX_KEPT: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Kept {
    bytes: Vec<u8>,
    /// How much of the output is the handshake's, or has been copied already.
    passed: usize,
    refused: Option<Box<Unsent>>,
}

/// Channels and their commands, which no server has seen.
pub(crate) struct Unsent {
    channels: Channels<ChannelState>,
    bytes: Vec<u8>,
    held: (usize, u64),
    tuning: Tuning,
}

impl Unsent {
    /// Gives the events that end all its requests and publishes.
    pub(crate) fn abandon(mut self, error: &Error) -> Events<ClientRole> {
        let mut events = Events::<ClientRole>::new();
        for mut channel in self.channels.drain() {
            ClientRole::on_abandoned(&mut channel, error, &mut events);
        }
        events
    }
}

impl Client {
    /// Takes commands from now on, if the open is on its way to a server that allows that. Tells
    /// whether that has just begun.
    pub(crate) fn open_early(&mut self) -> bool {
        let is_due = self.stage == Stage::VirtualHost
            && self.check_not_closing().is_ok()
            && self.role.brand.takes_early_commands();
        self.is_early = is_due;
        is_due
    }

    /// Keeps the early commands, for [`take_unsent`](Self::take_unsent).
    pub(crate) fn keep_early_commands(&mut self) {
        if self.stage == Stage::VirtualHost {
            let passed = self.outbox.output.len();
            self.role.kept = Some(Box::new(Kept { passed, ..Kept::default() }));
        }
    }

    /// To be called before the first `count` bytes leave the output.
    #[inline]
    pub(crate) fn before_output_leaves(&mut self, count: usize) {
        if self.role.kept.is_some() {
            self.copy_output(count);
        }
    }

    #[cold]
    fn copy_output(&mut self, leaving: usize) {
        let Some(kept) = self.role.kept.as_mut().filter(|_| self.stage < Stage::Open) else {
            return;
        };
        for chunk in self.outbox.output.chunks() {
            let passed = kept.passed.min(chunk.len());
            kept.passed -= passed;
            kept.bytes.extend(&chunk[passed..]);
        }
        let left = self.outbox.output.len();
        kept.passed = left - leaving.saturating_sub(self.outbox.taken).min(left);
        self.is_early &= kept.bytes.len() < MAX_KEPT;
    }

    pub(super) fn on_open_refused(&mut self) {
        self.copy_output(0);
        let Some(kept) = &mut self.role.kept else { return };
        let mut blank = Channels::new();
        blank.next_generation = self.channels.next_generation;
        kept.refused = Some(Box::new(Unsent {
            channels: core::mem::replace(&mut self.channels, blank),
            bytes: core::mem::take(&mut kept.bytes),
            held: (self.outbox.held, self.outbox.holds),
            tuning: self.tuning,
        }));
    }

    /// What was kept, if the server has refused the open. No event has ended any of it.
    pub(crate) fn take_unsent(&mut self) -> Option<Box<Unsent>> {
        self.role.kept.take()?.refused
    }

    /// Sends an earlier connection's commands as this one's first, unless its limits are tighter.
    pub(crate) fn adopt(&mut self, unsent: Box<Unsent>) -> Result<(), Box<Unsent>> {
        let (own, earlier) = (self.tuning, unsent.tuning);
        // Zero is no limit, and wraps to the largest.
        if own.frame_max.wrapping_sub(1) < earlier.frame_max.wrapping_sub(1)
            || own.highest_channel() < earlier.highest_channel()
        {
            return Err(unsent);
        }
        self.outbox.write_raw(&unsent.bytes);
        (self.outbox.held, self.outbox.holds) = unsent.held;
        self.channels = unsent.channels;
        Ok(())
    }
}
