//! From bytes to events: the rules for frames, whichever role reads them.

use alloc::borrow::Cow;

use super::assembly::{Assembly, Whole};
use super::close::Phase;
use super::framer::{Current, Handling};
use super::message::Envelope;
use super::{Connection, Role, header_limit};
use crate::wire::codec::Reader;
use crate::wire::frame::{Head, check_end};
use crate::wire::{DecodeError, FrameKind, Method, MethodId, MethodKind, ProtocolHeader};
use crate::{CloseReason, Error, Fault, Instant, Limit, Side, Stage};

/// Room that the emptied queue of events may keep. More is given back, so a burst costs only once.
const KEPT_EVENTS: usize = 1024;

impl<R: Role> Connection<R> {
    /// Reads from the front of `input` up to the next event. Call it until it gives `None`, by when
    /// it has used all the input: the core keeps the piece of a frame that is left over.
    ///
    /// An event borrows `input`, not the connection, so commands can be issued while it is held.
    /// Any split of the stream gives the same events, but for where a streamed body is cut. Those
    /// that a command, a timeout or the end of input causes are collected with an empty `input`.
    ///
    /// # Errors
    ///
    /// Why the connection has failed, once all earlier events have been given, and again on every
    /// later call. To see the close handshake through, keep the loop going until
    /// [`is_finished`](Self::is_finished).
    #[inline]
    pub fn receive<'a>(
        &mut self,
        input: &mut &'a [u8],
        now: Instant,
    ) -> Result<Option<R::Event<'a>>, Error> {
        match self.receive_whole(input, now) {
            Some(event) => Ok(Some(event)),
            None => self.receive_frames(input, now),
        }
    }

    /// Gives the next event if it is a message that lies whole at the front of `input`.
    #[inline(always)]
    pub(crate) fn receive_whole<'a>(
        &mut self,
        input: &mut &'a [u8],
        now: Instant,
    ) -> Option<R::Event<'a>> {
        if !input.is_empty() {
            self.timers.heard(now);
        }
        if self.is_open()
            && self.events.is_empty()
            && self.framer.is_between_frames()
            && let Some(whole) = Whole::find(input, self.max_payload, self.max_whole_body)
            && whole.channel != 0
            && whole.envelope.kind().is_sent_by(R::PEER)
            && let Some(channel) = self.channels.by_number(whole.channel)
            && channel.phase.is_listening()
            && channel.assembly.is_none()
            && !(R::SIDE == Side::Client && channel.follows_another)
        {
            *input = whole.rest;
            match self.role.on_message(channel, whole.envelope, &whole.message, &self.limits) {
                Ok(receipt) => {
                    let id = channel.id;
                    self.after_message(whole.channel, whole.envelope);
                    return Some(R::message_event(id, receipt, whole.message));
                }
                Err(fault) => {
                    self.on_violation(whole.channel, fault, whole.envelope.kind().id(), now)
                }
            }
        }
        None
    }

    #[inline(never)]
    fn receive_frames<'a>(
        &mut self,
        input: &mut &'a [u8],
        now: Instant,
    ) -> Result<Option<R::Event<'a>>, Error> {
        loop {
            if let Some(event) = self.events.pop_front() {
                return Ok(Some(R::shorten(event)));
            }
            if input.is_empty() || matches!(self.phase, Phase::Closed(_)) {
                *input = &[];
                if self.events.capacity() > KEPT_EVENTS {
                    self.events = Default::default();
                }
                return self.outcome().map(|()| None);
            }
            if !self.greeted {
                self.read_greeting(input);
                continue;
            }
            let Some(current) = self.framer.current.or_else(|| self.read_head(input, now)) else {
                continue;
            };
            let mut method = MethodId::default();
            match self.read_payload(current, input, &mut method, now) {
                Ok(None) => {}
                Ok(event) => return Ok(event),
                Err(fault) => self.on_violation(current.head.channel, fault, method, now),
            }
        }
    }

    fn read_greeting(&mut self, input: &mut &[u8]) {
        let is_frame = self.framer.is_between_frames() && input[0] == FrameKind::Method as u8;
        if R::SIDE == Side::Client && is_frame {
            self.greeted = true;
        } else if let Some(header) = self.framer.fixed(input) {
            R::on_protocol_header(self, ProtocolHeader(header));
        }
    }

    /// Judges a frame by its head, so that a bad one is refused before its payload is stored.
    fn read_head(&mut self, input: &mut &[u8], now: Instant) -> Option<Current> {
        let head = self.framer.head(input)?;
        let handling = self.admit(head).unwrap_or_else(|fault| {
            self.on_violation(head.channel, fault, MethodId::default(), now);
            Handling::Skip
        });
        self.framer.begin(head, handling);
        self.framer.current
    }

    fn admit(&mut self, head: Head) -> Result<Handling, Fault> {
        let (kind, size) = (head.kind()?, head.size as usize);
        let limit = match kind {
            FrameKind::Header => header_limit(R::PEER, self.max_payload, &self.limits),
            FrameKind::Body if self.tuning.frame_max == 0 => usize::MAX,
            FrameKind::Body => self.max_payload,
            _ => self.max_payload.min(self.limits.max_header_size.max(1 << 17)),
        };
        if size > limit {
            return Err(Fault::FrameTooLarge { kind, size, limit });
        }
        match (kind, head.channel) {
            (FrameKind::Method, 0) => return Ok(Handling::Collect),
            _ if !self.phase.is_listening() => return Ok(Handling::Skip),
            (FrameKind::Heartbeat, _) if size > 0 => return Err(DecodeError::TrailingBytes.into()),
            (FrameKind::Heartbeat, 0) => return Ok(Handling::Skip),
            (FrameKind::Heartbeat, _) | (_, 0) => return Err(Fault::UnexpectedFrame(kind)),
            _ if self.stage < Stage::Open => return Err(Fault::NotOpenYet),
            (FrameKind::Method, _) => return Ok(Handling::Collect),
            _ if self.is_late(head.channel) => return Ok(Handling::Skip),
            _ => {}
        }
        let channel = self.channels.by_number(head.channel);
        let channel = channel.ok_or(Fault::ChannelNotOpen(head.channel))?;
        if !channel.phase.is_listening() {
            return Ok(Handling::Skip);
        }
        let assembly = channel.assembly.as_ref().ok_or(Fault::UnexpectedFrame(kind))?;
        assembly.admit(kind, size)?;
        if assembly.is_streamed {
            return Ok(Handling::Stream);
        }
        if self.assembling > assembly.len() {
            let budget = self.limits.max_assembly.saturating_add(self.limits.max_body_size);
            Limit::Assembly
                .admit(self.assembling.saturating_add(size), budget.saturating_add(1))?;
        }
        Ok(if kind == FrameKind::Body { Handling::Assemble } else { Handling::Collect })
    }

    /// Notes in `failed` which method a fault would be about.
    fn read_payload<'a>(
        &mut self,
        Current { head, handling, .. }: Current,
        input: &mut &'a [u8],
        failed: &mut MethodId,
        now: Instant,
    ) -> Result<Option<R::Event<'a>>, Fault> {
        if handling == Handling::Stream {
            return self.read_piece(head.channel, input);
        }
        if handling != Handling::Collect {
            let piece = self.framer.piece(input);
            if handling == Handling::Assemble {
                self.assemble(head.channel, failed, |assembly| {
                    assembly.add_body(piece);
                    Ok(())
                })?;
            }
            let Some(end) = self.framer.end(input) else { return Ok(None) };
            check_end(end)?;
            if handling == Handling::Skip {
                return Ok(None);
            }
            return self.take_message(head.channel);
        }
        let Some((payload, end)) = self.framer.collect(input) else { return Ok(None) };
        check_end(end)?;
        if head.kind == FrameKind::Header as u8 {
            let limits = self.limits;
            self.assemble(head.channel, failed, |assembly| assembly.add_header(&payload, &limits))?;
            return self.take_message(head.channel);
        }
        *failed = MethodId::read(&mut Reader::new(&payload))?;
        if self.is_discarded(head.channel, *failed) {
            return Ok(None);
        }
        if let Some((envelope, names)) = Envelope::decode(&payload)? {
            self.check_method(head.channel, envelope.kind())?;
            let assembly = Assembly::begin(envelope, names, payload);
            if let Some(channel) = self.channels.by_number(head.channel) {
                self.assembling += channel.assembly.insert(assembly).len();
            }
            return Ok(None);
        }
        let method = match payload {
            Cow::Borrowed(payload) => Method::decode(payload),
            Cow::Owned(payload) => Method::decode_owned(&payload),
        };
        self.on_method(head.channel, method?, now)
    }

    /// Adds to the channel's message, unless a close has dropped that since the frame was admitted.
    fn assemble(
        &mut self,
        channel: u16,
        failed: &mut MethodId,
        add: impl FnOnce(&mut Assembly) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let assembly = self.channels.by_number(channel).and_then(|c| c.assembly.as_mut());
        let Some(assembly) = assembly else { return Ok(()) };
        *failed = assembly.envelope.kind().id();
        let before = assembly.len();
        add(assembly)?;
        self.assembling += assembly.len() - before;
        Ok(())
    }

    /// Gives the channel's message if it is complete, or its head if the body is to be streamed.
    fn take_message<'a>(&mut self, number: u16) -> Result<Option<R::Event<'a>>, Fault> {
        if !self.phase.is_listening() {
            return Ok(None);
        }
        let Some(channel) = self.channels.by_number(number) else { return Ok(None) };
        let assembly = channel.assembly.as_mut().filter(|a| a.is_streamed || a.is_complete());
        let Some(assembly) = assembly else { return Ok(None) };
        self.assembling -= assembly.len();
        let (id, envelope, message) = (channel.id, assembly.envelope, assembly.take_message());
        if let body_size @ 1.. = assembly.missing() {
            let head = self.role.on_head(channel, envelope, message, body_size, &self.limits);
            return head.map(Some);
        }
        channel.assembly = None;
        let receipt = self.role.on_message(channel, envelope, &message, &self.limits)?;
        self.after_message(number, envelope);
        Ok(Some(R::message_event(id, receipt, message)))
    }

    /// Gives a piece of a streamed body, unless a close has dropped the message.
    fn read_piece<'a>(
        &mut self,
        number: u16,
        input: &mut &'a [u8],
    ) -> Result<Option<R::Event<'a>>, Fault> {
        let Some((piece, end)) = self.framer.stream(input) else { return Ok(None) };
        end.map_or(Ok(()), check_end)?;
        if !self.phase.is_listening() || piece.is_empty() {
            return Ok(None);
        }
        let Some(channel) = self.channels.by_number(number) else { return Ok(None) };
        let Some(assembly) = &mut channel.assembly else { return Ok(None) };
        assembly.count(&piece);
        let (envelope, remaining) = (assembly.envelope, assembly.missing());
        let event = R::on_piece(channel, piece, remaining);
        if remaining == 0 {
            channel.assembly = None;
            channel.ledger.end_arrival();
            self.after_message(number, envelope);
        }
        Ok(Some(event))
    }

    /// A get-ok is a reply too, which commands may have waited for.
    #[inline]
    fn after_message(&mut self, channel: u16, envelope: Envelope) {
        if R::SIDE == Side::Client && matches!(envelope, Envelope::GetOk { .. }) {
            self.release(channel);
        }
    }

    /// Whether a frame is for a channel that has closed. LavinMQ goes on delivering and confirming
    /// after its close, until it has read the close-ok.
    fn is_late(&self, number: u16) -> bool {
        R::SIDE == Side::Client && self.channels.is_between_channels(number)
    }

    /// Whoever has sent a close reads nothing more there but close and close-ok.
    fn is_discarded(&mut self, channel: u16, id: MethodId) -> bool {
        use MethodKind::{ChannelClose, ChannelCloseOk, ConnectionClose, ConnectionCloseOk};
        if !self.phase.is_listening() {
            return channel != 0 || (id != ConnectionClose.id() && id != ConnectionCloseOk.id());
        }
        let is_late = self.is_late(channel);
        let Some(channel) = self.channels.by_number(channel) else { return is_late };
        let is_unwanted =
            !channel.phase.is_listening() || (is_late && id != MethodKind::ChannelOpenOk.id());
        is_unwanted && id != ChannelClose.id() && id != ChannelCloseOk.id()
    }

    /// Checks that the peer may send this method on this channel.
    fn check_method(&mut self, number: u16, kind: MethodKind) -> Result<(), Fault> {
        use MethodKind::*;
        if number == 0 {
            let suits_open = matches!(
                kind,
                ConnectionClose
                    | ConnectionCloseOk
                    | ConnectionBlocked
                    | ConnectionUnblocked
                    | ConnectionUpdateSecret
                    | ConnectionUpdateSecretOk
            );
            let suits =
                if self.stage < Stage::Open { kind.is_connection_class() } else { suits_open };
            let is_allowed = suits && kind.is_sent_by(R::PEER);
            return if is_allowed { Ok(()) } else { Err(Fault::NotForConnection(kind)) };
        }
        let opens = kind == ChannelOpen && kind.is_sent_by(R::PEER);
        match self.channels.by_number(number) {
            None if opens => Ok(()),
            None => Err(Fault::ChannelNotOpen(number)),
            // Some clients close a channel in the middle of a message. That costs only the channel.
            Some(channel) if channel.assembly.is_some() && kind != ChannelClose => {
                Err(Fault::UnexpectedFrame(FrameKind::Method))
            }
            Some(_) if opens => Err(Fault::ChannelAlreadyOpen(number)),
            Some(_) if kind.is_sent_by(R::PEER) && !kind.is_connection_class() => Ok(()),
            Some(_) => Err(Fault::UnexpectedMethod(kind)),
        }
    }

    fn on_method<'a>(
        &mut self,
        channel: u16,
        method: Method<'a>,
        now: Instant,
    ) -> Result<Option<R::Event<'a>>, Fault> {
        self.check_method(channel, method.kind())?;
        // A peer that never reads must not be able to fill the output with the core's answers.
        if method.expects_reply() {
            self.outbox.check_reserve()?;
        }
        if let Some(reason) = CloseReason::from_method(R::PEER, &method) {
            self.on_close(channel, reason, now);
            return Ok(None);
        }
        match method {
            Method::ConnectionCloseOk(_) | Method::ChannelCloseOk(_) => {
                self.on_close_ok(channel, method.kind()).map(|()| None)
            }
            _ if self.stage < Stage::Open => R::on_handshake(self, method, now),
            _ => R::on_method(self, channel, method),
        }
    }
}
