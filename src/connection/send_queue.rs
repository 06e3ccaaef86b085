//! The order in which one channel's commands go out.
//!
//! Commands go out at once, but for the few that a client must hold until some earlier request is
//! answered. Such a one waits here, and all behind it.
//!
//! Nothing may come between the frames of a message either, so whatever follows a body that is being
//! sent in pieces waits here for the last of them.

use alloc::collections::VecDeque;

use super::content::Body;
use super::outbox::{Measured, Outbox, SendMode, write_large};
use crate::method::BasicAck;
use crate::wire::Method;
use crate::wire::codec::Encode;
use crate::{Content, Error, Fault, Output};

/// How many of its channel's requests must have their replies before a command goes out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct After(pub(crate) u64);

impl After {
    pub(crate) const NOTHING: Self = Self(0);
}

/// Commands that wait together, for a reply or for the end of a streamed body.
struct Held {
    serial: u64,
    after: After,
    frames: Output,
    messages: u64,
}

/// An ack that is the last thing its channel wrote.
#[derive(Clone, Copy)]
struct LastAck {
    epoch: u64,
    /// The offset in the output at which its frame ends.
    end: usize,
    tag: u64,
}

/// How far a body that is sent in pieces has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Streaming {
    Idle,
    /// Pieces go in just before the held group with the serial `barrier`.
    Open {
        missing: u64,
        barrier: u64,
    },
    /// The connection is closing. The peer would take any other frame for a violation.
    Abandoned,
}

pub(crate) struct SendQueue {
    channel: u16,
    answered: After,
    held: VecDeque<Held>,
    held_messages: u64,
    last_ack: Option<LastAck>,
    streaming: Streaming,
}

impl SendQueue {
    pub(super) fn new(channel: u16) -> Self {
        Self {
            channel,
            answered: After::NOTHING,
            held: VecDeque::new(),
            held_messages: 0,
            last_ack: None,
            streaming: Streaming::Idle,
        }
    }

    pub(super) fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    pub(super) fn oldest_held(&self) -> Option<u64> {
        self.held.front().map(|held| held.serial)
    }

    pub(crate) fn send(
        &mut self,
        outbox: &mut Outbox,
        after: After,
        method: &Method<'_>,
        size: usize,
    ) {
        let channel = self.channel;
        self.write(outbox, after, |output| output.write_method(channel, method, size));
    }

    /// Writes one of the core's own answers as soon as it can go, since the peer is waiting for it.
    pub(crate) fn answer(&mut self, outbox: &mut Outbox, method: &Method<'_>) {
        self.last_ack = None;
        if !self.is_mid_body() {
            outbox.write(self.channel, method);
        } else if let (true, Ok(size)) = (self.holds_for_body(), method.measure()) {
            let channel = self.channel;
            self.write_before(1, outbox, |output| output.write_method(channel, method, size));
        }
    }

    /// Checks that a message may go now, and fits.
    #[inline(always)]
    pub(crate) fn measure_message(
        &self,
        outbox: &mut Outbox,
        method: &impl Encode,
        content: &Content<'_>,
        mode: SendMode,
    ) -> Result<Measured, Error> {
        if self.is_streaming() {
            return Err(Error::local(Fault::BodyUnfinished));
        }
        outbox.measure_message(method, content, mode)
    }

    #[inline(always)]
    pub(crate) fn send_message(
        &mut self,
        outbox: &mut Outbox,
        measured: Measured,
        method: &impl Encode,
        content: &Content<'_>,
    ) {
        let channel = self.channel;
        self.write(
            outbox,
            After::NOTHING,
            #[inline(always)]
            |output| measured.write(channel, method, content, output),
        );
        if let Some(held) = self.held.back_mut() {
            held.messages += 1;
            self.held_messages += 1;
        }
        if measured.streamed > 0 {
            self.streaming = Streaming::Open { missing: measured.streamed, barrier: outbox.holds };
            self.hold(outbox, After::NOTHING);
        }
    }

    /// Sends a piece of the open body, and tells how much is still missing.
    pub(super) fn send_piece(
        &mut self,
        outbox: &mut Outbox,
        piece: &[u8],
        is_relayed: bool,
    ) -> Result<u64, Error> {
        let overrun = || Error::local(Fault::BodyOverrun);
        let Streaming::Open { missing, barrier } = self.streaming else {
            return if piece.is_empty() { Ok(0) } else { Err(overrun()) };
        };
        let missing = missing.checked_sub(piece.len() as u64).ok_or_else(overrun)?;
        let place = self.place_of(barrier);
        // What waits for a body to end must not keep it from ending.
        let ahead = match place.checked_sub(1) {
            Some(last) => self.held[last].frames.len(),
            None => outbox.len() - outbox.held,
        };
        outbox.admit_body(piece, ahead, is_relayed)?;
        let (channel, max_payload) = (self.channel, outbox.max_payload);
        self.write_before(place, outbox, |output| {
            write_large(channel, &Body::Borrowed(piece), max_payload, output)
        });
        self.streaming =
            if missing > 0 { Streaming::Open { missing, barrier } } else { Streaming::Idle };
        Ok(missing)
    }

    /// Whether a body has been begun and not finished.
    #[inline]
    pub(crate) fn is_streaming(&self) -> bool {
        !matches!(self.streaming, Streaming::Idle)
    }

    /// Whether the peer has been sent the start of such a body.
    pub(crate) fn is_mid_body(&self) -> bool {
        self.holds_for_body() || (self.streaming == Streaming::Abandoned && self.held.is_empty())
    }

    fn holds_for_body(&self) -> bool {
        matches!(self.streaming, Streaming::Open { barrier, .. } if self.oldest_held() == Some(barrier))
    }

    /// Gives up an open body, and with it whatever waits behind it.
    pub(super) fn abandon_body(&mut self, outbox: &mut Outbox) {
        if let Streaming::Open { barrier, .. } = self.streaming {
            self.streaming = Streaming::Abandoned;
            self.forget_from(self.place_of(barrier), outbox);
        }
    }

    fn place_of(&self, serial: u64) -> usize {
        self.held.partition_point(|held| held.serial < serial)
    }

    /// How many publishes the peer cannot have seen the whole of yet.
    pub(crate) fn held_messages(&self) -> u64 {
        self.held_messages + u64::from(self.is_mid_body())
    }

    /// Sends an ack, or widens the previous one to cover it if that is still in the output.
    ///
    /// Every number below `settled_below` must be settled, this ack counted.
    #[inline]
    pub(crate) fn send_ack(&mut self, outbox: &mut Outbox, ack: BasicAck, settled_below: u64) {
        /// The tag, the `multiple` bit and the end octet.
        const TAIL: usize = 8 + 1 + 1;
        if let Some(last) = self.last_ack.as_mut().filter(|last| last.epoch == outbox.epoch) {
            let tag = last.tag.max(ack.delivery_tag);
            if tag < settled_below {
                let tail = &mut outbox.output.before(last.end)[last.end - TAIL..];
                tail[..8].copy_from_slice(&tag.to_be_bytes());
                tail[8] = 1;
                last.tag = tag;
                return;
            }
        }
        let (channel, size) = (self.channel, ack.measure().unwrap_or_default());
        self.write(outbox, After::NOTHING, |output| output.write_method(channel, &ack, size));
        if self.held.is_empty() {
            let end = outbox.output.end();
            self.last_ack = Some(LastAck { epoch: outbox.epoch, end, tag: ack.delivery_tag });
        }
    }

    #[inline(always)]
    fn write(&mut self, outbox: &mut Outbox, after: After, write: impl FnOnce(&mut Output)) {
        self.last_ack = None;
        if after != After::NOTHING {
            self.hold_until(outbox, after);
        }
        self.write_before(self.held.len(), outbox, write);
    }

    /// Writes after all that goes before the held group at `place`.
    #[inline(always)]
    fn write_before(&mut self, place: usize, outbox: &mut Outbox, write: impl FnOnce(&mut Output)) {
        let (output, is_held) = match place.checked_sub(1).and_then(|at| self.held.get_mut(at)) {
            Some(held) => (&mut held.frames, true),
            None => (&mut outbox.output, false),
        };
        let before = if is_held { output.len() } else { 0 };
        write(output);
        if is_held {
            outbox.held += output.len() - before;
        }
    }

    /// Has all later commands wait.
    pub(crate) fn hold_until(&mut self, outbox: &mut Outbox, after: After) {
        if after > self.answered && self.held.back().is_none_or(|held| held.after < after) {
            self.hold(outbox, after);
        }
    }

    fn hold(&mut self, outbox: &mut Outbox, after: After) {
        let serial = outbox.holds;
        outbox.holds += 1;
        self.held.push_back(Held { serial, after, frames: Output::default(), messages: 0 });
    }

    /// Sends what has waited for no more replies than these.
    pub(super) fn release(&mut self, outbox: &mut Outbox, answered: u64) {
        self.answered = After(answered);
        self.send_held(outbox);
    }

    /// Sends the groups that have nothing left to wait for.
    pub(super) fn send_held(&mut self, outbox: &mut Outbox) {
        while !self.holds_for_body()
            && let Some(mut held) = self.held.pop_front_if(|held| held.after <= self.answered)
        {
            self.held_messages -= held.messages;
            outbox.held -= held.frames.len();
            if !held.frames.is_empty() {
                outbox.output.append(&mut held.frames);
            }
        }
    }

    /// Forgets what was held, because the channel has ended.
    pub(super) fn discard(&mut self, outbox: &mut Outbox) {
        self.streaming = Streaming::Idle;
        self.held_messages = 0;
        self.last_ack = None;
        self.forget_from(0, outbox);
    }

    fn forget_from(&mut self, place: usize, outbox: &mut Outbox) {
        while self.held.len() > place {
            outbox.held -= self.held.pop_back().map_or(0, |held| held.frames.len());
        }
    }
}
