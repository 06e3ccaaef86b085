//! The order in which one channel's commands go out.
//!
//! RabbitMQ answers pipelined requests out of order, and 3.10 can close the connection over them. So
//! a client has one request in flight on a channel; the next one waits here, and all behind it.

use alloc::collections::VecDeque;

use super::outbox::{Measured, Outbox};
use crate::method::BasicAck;
use crate::wire::Method;
use crate::wire::codec::Encode;
use crate::{Content, Output};

/// What a command waits for, and what it makes others wait for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Turn {
    /// It may follow a request in flight: a publish, a settlement, anything from a server.
    Any,
    /// It waits for the request in flight, and gets no reply itself.
    NoWait,
    /// It waits for the request in flight, and then is that request.
    Request,
}

/// A request, and the commands after it up to the next request.
struct Held {
    serial: u64,
    turn: Turn,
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

pub(crate) struct Lane {
    channel: u16,
    in_flight: bool,
    held: VecDeque<Held>,
    held_messages: u64,
    last_ack: Option<LastAck>,
}

impl Lane {
    pub(super) fn new(channel: u16) -> Self {
        Self { channel, in_flight: false, held: VecDeque::new(), held_messages: 0, last_ack: None }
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
        turn: Turn,
        method: &Method<'_>,
        size: usize,
    ) {
        let channel = self.channel;
        self.write(outbox, turn, |output| output.write_method(channel, method, size));
    }

    /// Writes one of the core's own answers at once, since the peer is waiting for it.
    pub(crate) fn answer(&mut self, outbox: &mut Outbox, method: &Method<'_>) {
        self.last_ack = None;
        outbox.write(self.channel, method);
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
            Turn::Any,
            #[inline(always)]
            |output| measured.write(channel, method, content, output),
        );
        if let Some(held) = self.held.back_mut() {
            held.messages += 1;
            self.held_messages += 1;
        }
    }

    /// How many publishes the peer cannot have seen yet.
    pub(crate) fn held_messages(&self) -> u64 {
        self.held_messages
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
        self.write(outbox, Turn::Any, |output| output.write_method(channel, &ack, size));
        if self.held.is_empty() {
            let end = outbox.output.end();
            self.last_ack = Some(LastAck { epoch: outbox.epoch, end, tag: ack.delivery_tag });
        }
    }

    #[inline(always)]
    fn write(&mut self, outbox: &mut Outbox, turn: Turn, write: impl FnOnce(&mut Output)) {
        self.last_ack = None;
        if turn != Turn::Any {
            if !self.in_flight {
                self.in_flight = turn == Turn::Request;
            } else if self.held.back().is_none_or(|held| held.turn == Turn::Request) {
                let serial = outbox.holds;
                outbox.holds += 1;
                self.held.push_back(Held { serial, turn, frames: Output::default(), messages: 0 });
            } else if let Some(held) = self.held.back_mut() {
                held.turn = turn;
            }
        }
        let (output, is_held) = match self.held.back_mut() {
            Some(held) => (&mut held.frames, true),
            None => (&mut outbox.output, false),
        };
        let before = if is_held { output.len() } else { 0 };
        write(output);
        if is_held {
            outbox.held += output.len() - before;
        }
    }

    /// The request in flight has its reply, so the next may go.
    pub(super) fn release(&mut self, outbox: &mut Outbox) {
        self.in_flight = false;
        if let Some(mut held) = self.held.pop_front() {
            self.in_flight = held.turn == Turn::Request;
            self.held_messages -= held.messages;
            outbox.held -= held.frames.len();
            outbox.output.append(&mut held.frames);
        }
    }

    /// Forgets what was held, because the channel has ended.
    pub(super) fn discard(&mut self, outbox: &mut Outbox) {
        self.held_messages = 0;
        outbox.held -= self.held.drain(..).map(|held| held.frames.len()).sum::<usize>();
    }
}
