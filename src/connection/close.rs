//! How channels and connections end.

use alloc::boxed::Box;

use super::{Connection, Role};
use crate::method::{ChannelCloseOk, ConnectionCloseOk};
use crate::wire::{Method, MethodId, MethodKind, ProtocolHeader, ReplyCode};
use crate::{ChannelId, CloseReason, Error, Fault, Instant, Side, Stage, TransportError};

/// Where a channel or a connection is in the close handshake.
pub(crate) enum Phase {
    Open,
    /// Our close waits behind commands that are held back, and a channel's also for the replies that
    /// are due. Input is still read.
    Draining(Box<CloseReason>),
    /// Our close is sent, and its close-ok awaited.
    Closing(Box<CloseReason>),
    /// The peer's close waits for the application's answer, or for a client's body to end.
    Deferred(Box<CloseReason>),
    /// Only for a connection: the reason is `None` if it failed without a close.
    Closed(Option<Box<CloseReason>>),
}

impl Phase {
    #[inline]
    pub(super) fn is_listening(&self) -> bool {
        matches!(self, Self::Open | Self::Draining(_))
    }

    pub(super) fn reason(&self) -> Option<&CloseReason> {
        match self {
            Self::Open => None,
            Self::Draining(reason) | Self::Closing(reason) | Self::Deferred(reason) => Some(reason),
            Self::Closed(reason) => reason.as_deref(),
        }
    }

    /// Moves from `Draining` to `Closing`, and tells whether it did.
    fn stop_draining(&mut self) -> bool {
        let Self::Draining(reason) = self else { return false };
        *self = Self::Closing(reason.clone());
        true
    }
}

fn close_ok(channel: u16) -> Method<'static> {
    if channel == 0 { ConnectionCloseOk {}.into() } else { ChannelCloseOk {}.into() }
}

impl<R: Role> Connection<R> {
    /// Closes the connection once everything accepted so far has been sent. The role's `Closed`
    /// event follows the peer's answer. It does nothing if a close has begun already.
    ///
    /// Nothing more is read once the close is sent, so first wait for the replies and confirms that
    /// matter: the rest end as failed or unknown, and channels get no event of their own. A body
    /// that is being sent in pieces is abandoned, with the commands that wait behind it.
    pub fn close(&mut self, now: Instant) {
        self.close_for(CloseReason::normal(R::SIDE).into(), now);
    }

    /// Like [`close`](Self::close), with a code and a text, which is cut to 255 bytes.
    pub fn close_with(&mut self, code: ReplyCode, text: impl AsRef<[u8]>, now: Instant) {
        self.close_for(CloseReason::new(R::SIDE, code, text.as_ref(), MethodId::default()), now);
    }

    /// Whether a close has begun, on either side.
    pub fn is_closing(&self) -> bool {
        self.stage == Stage::Closing
    }

    /// Keeps a close that is under way from timing out before `until`. Call it if you know that what
    /// was written is still on its way, as when the socket's own buffer is draining slowly.
    pub fn extend_close(&mut self, until: Instant) {
        if self.is_closing() {
            self.timers.deadline = self.timers.deadline.max(Some(until));
        }
    }

    /// Closes a channel after its earlier commands. The role's `ChannelClosed` event follows.
    ///
    /// The server requeues the channel's unsettled deliveries. Confirms that have not arrived by the
    /// time the close is sent never will. While a body is being sent in pieces, it is refused with
    /// [`Fault::BodyUnfinished`].
    pub fn close_channel(&mut self, channel: ChannelId) -> Result<(), Error> {
        if self.channels.get(channel).is_ok_and(|channel| channel.send_queue.is_streaming()) {
            return Err(Error::local(Fault::BodyUnfinished));
        }
        self.close_channel_for(channel, CloseReason::normal(R::SIDE).into())
    }

    /// Like [`close_channel`](Self::close_channel), with a code and a text, which is cut to 255
    /// bytes.
    ///
    /// It abandons a body that is being sent in pieces, and all that the channel holds back. A peer
    /// on this library then loses only the channel, but RabbitMQ closes the connection with 505.
    pub fn close_channel_with(
        &mut self,
        channel: ChannelId,
        code: ReplyCode,
        text: impl AsRef<[u8]>,
    ) -> Result<(), Error> {
        let reason = CloseReason::new(R::SIDE, code, text.as_ref(), MethodId::default());
        self.close_channel_for(channel, reason)
    }

    /// Reports the end of input, or that the socket has failed. It is `Ok` after a clean close.
    ///
    /// Afterwards, [`receive`](Self::receive) gives the fate of what was outstanding.
    pub fn handle_eof(&mut self) -> Result<(), Error> {
        self.end_input(Error::Disconnected { peer: R::PEER, stage: self.stage })
    }

    /// Like [`handle_eof`](Self::handle_eof), for a transport that has failed for a known reason.
    /// Where that would fail with [`Error::Disconnected`], this fails with [`Error::Transport`].
    pub fn handle_transport_error(&mut self, cause: TransportError) -> Result<(), Error> {
        self.end_input(Error::Transport(cause))
    }

    /// The connection fails with `lost`, unless a close or the peer's first bytes tell more.
    fn end_input(&mut self, lost: Error) -> Result<(), Error> {
        match (&self.phase, self.framer.partial_prefix()) {
            (Phase::Closed(_), _) => {}
            // The peer has said all it had to say, and need not wait for the answer.
            (Phase::Deferred(reason), _) => self.conclude(reason.clone()),
            (Phase::Closing(reason), _) if reason.initiator == R::PEER => {
                self.conclude(reason.clone())
            }
            // Some clients hang up on a refusal, which is then the better account.
            (Phase::Closing(reason), _) if !reason.is_normal() => {
                self.abort(Error::ConnectionClosed(reason.clone()))
            }
            (_, Some(start)) if !self.greeted => {
                self.abort(Error::WrongProtocol(ProtocolHeader(start)))
            }
            _ => self.abort(lost),
        }
        self.give_up_transport();
        self.outcome()
    }

    #[cold]
    pub(super) fn closing_error(&self) -> Error {
        let closed =
            || self.phase.reason().map(|reason| Error::ConnectionClosed(reason.clone().into()));
        self.failure.clone().or_else(closed).unwrap_or_else(|| Error::local(Fault::NotOpenYet))
    }

    /// Sends a close that the caller gave as a method.
    pub(crate) fn relay_close(
        &mut self,
        channel: ChannelId,
        reason: Box<CloseReason>,
        kind: MethodKind,
        now: Instant,
    ) -> Result<(), Error> {
        if kind == MethodKind::ChannelClose {
            return match self.close_channel_for(channel, reason) {
                // A close that is passed on comes back as the other side's event.
                Err(Error::ChannelClosed(_) | Error::Misuse(Fault::ChannelNotOpen(_))) => Ok(()),
                result => result,
            };
        }
        self.close_for(reason, now);
        Ok(())
    }

    pub(crate) fn close_for(&mut self, reason: Box<CloseReason>, now: Instant) {
        match &self.phase {
            // Such a peer could not read a close, or would only drop the socket over it.
            Phase::Open
                if !self.greeted || (R::SIDE == Side::Client && self.stage < Stage::Open) =>
            {
                self.begin_closing(now);
                self.conclude(reason);
            }
            Phase::Open => {
                for channel in self.channels.iter_mut() {
                    channel.send_queue.abandon_body(&mut self.outbox);
                }
                self.begin_closing(now);
                self.phase = Phase::Draining(reason);
                self.close_if_drained();
            }
            Phase::Deferred(theirs) if theirs.code == reason.code => self.answer_close(0),
            Phase::Deferred(_) => {
                self.outbox.write(0, &reason.to_method(0));
                self.outbox.write(0, &close_ok(0));
                self.phase = Phase::Closing(reason);
            }
            _ => {}
        }
    }

    pub(crate) fn close_channel_for(
        &mut self,
        id: ChannelId,
        reason: Box<CloseReason>,
    ) -> Result<(), Error> {
        if id == ChannelId::CONNECTION {
            return Err(Error::local(Fault::NotForConnection(MethodKind::ChannelClose)));
        }
        self.check_open()?;
        let channel = self.channels.get(id)?;
        if let Phase::Deferred(theirs) = &channel.phase {
            if theirs.code == reason.code || R::SIDE == Side::Client {
                self.answer_close(id.number());
            } else {
                self.abort_channel(id.number(), reason);
                self.outbox.write(id.number(), &close_ok(id.number()));
            }
        } else if R::SIDE == Side::Server || channel.send_queue.is_streaming() {
            self.channels.usable(id)?;
            self.abort_channel(id.number(), reason);
        } else {
            self.channels.usable(id)?.phase = Phase::Draining(reason);
            self.close_channel_if_drained(id.number());
        }
        Ok(())
    }

    /// Lets the commands go that have waited for the channel's latest reply.
    pub(crate) fn release(&mut self, number: u16) {
        if let Some(channel) = self.channels.by_number(number) {
            channel.send_queue.release(&mut self.outbox, channel.ledger.requests.answered());
            self.close_channel_if_drained(number);
            self.close_if_drained();
        }
    }

    fn close_channel_if_drained(&mut self, number: u16) {
        if let Some(channel) = self.channels.by_number(number)
            && !channel.send_queue.holds_any()
            && channel.ledger.requests.is_empty()
            && channel.phase.stop_draining()
            && let Some(reason) = channel.phase.reason()
        {
            self.outbox.write(number, &reason.to_method(number));
            self.silence_channel(number);
        }
    }

    fn close_if_drained(&mut self) {
        if self.outbox.held == 0
            && self.phase.stop_draining()
            && let Some(reason) = self.phase.reason()
        {
            self.outbox.write(0, &reason.to_method(0));
            self.timers.stop_heartbeat();
        }
    }

    /// Answers the peer's fault with the close that it calls for.
    #[cold]
    pub(super) fn on_violation(
        &mut self,
        channel: u16,
        fault: Fault,
        method: MethodId,
        now: Instant,
    ) {
        if !self.phase.is_listening() {
            return;
        }
        let reason = CloseReason::refusal(R::SIDE, fault.code(), &fault, method);
        if fault.code().is_hard() || channel == 0 {
            self.fail(Error::Violation(fault));
            self.begin_closing(now);
            self.phase = Phase::Draining(reason);
            self.close_if_drained();
        } else {
            self.abort_channel(channel, reason);
        }
    }

    /// Closes a channel now, ahead of anything that it holds back.
    fn abort_channel(&mut self, number: u16, reason: Box<CloseReason>) {
        let Some(channel) = self.channels.by_number(number) else { return };
        self.outbox.write(number, &reason.to_method(number));
        channel.phase = Phase::Closing(reason);
        self.silence_channel(number);
        // A client waits for close-ok, because a crossing close may yet bring the true reason.
        if R::SIDE == Side::Server {
            self.announce_channel_end(number);
        }
    }

    /// Drops what a closing channel was receiving or holding back.
    fn silence_channel(&mut self, number: u16) {
        if let Some(channel) = self.channels.by_number(number) {
            self.assembling -= channel.assembly.take().map_or(0, |assembly| assembly.len());
            channel.send_queue.discard(&mut self.outbox);
            self.close_if_drained();
        }
    }

    fn announce_channel_end(&mut self, number: u16) {
        if let Some(channel) = self.channels.by_number(number)
            && let Some(reason) = channel.phase.reason().cloned()
            && !core::mem::replace(&mut channel.announced, true)
        {
            R::on_abandoned(
                channel,
                &Error::ChannelClosed(reason.clone().into()),
                &mut self.events,
            );
            self.events.push_back(R::channel_closed(channel.id, reason));
        }
    }

    fn phase_of(&mut self, number: u16) -> Option<&mut Phase> {
        match number {
            0 => Some(&mut self.phase),
            _ => self.channels.by_number(number).map(|channel| &mut channel.phase),
        }
    }

    pub(super) fn on_close(&mut self, number: u16, theirs: Box<CloseReason>, now: Instant) {
        let is_open = self.stage >= Stage::Open;
        if !is_open {
            R::on_refused(self);
        }
        self.awaits_eof |= R::SIDE == Side::Server && number == 0;
        let Some(phase) = self.phase_of(number) else { return };
        match phase {
            Phase::Open | Phase::Draining(_) => *phase = Phase::Deferred(theirs.clone()),
            // Closes have crossed: answer theirs, and go on waiting for the answer to ours.
            Phase::Closing(ours) => {
                ours.cross(*theirs);
                return self.outbox.write(number, &close_ok(number));
            }
            Phase::Deferred(_) | Phase::Closed(_) => return,
        }
        let request = self.channels.by_number(number).map(|channel| {
            channel.ledger.next_request(channel.id, theirs.to_method(number).kind(), true)
        });
        match request.filter(|_| is_open).and_then(|id| self.role.deferred_close(id, &theirs)) {
            Some(event) => {
                self.events.push_back(event);
                self.silence_channel(number);
            }
            // RabbitMQ closes the connection over a close-ok within a body, and requeues nothing
            // without one. So the body goes on, and its last piece brings the answer.
            None if R::SIDE == Side::Client
                && self.channels.by_number(number).is_some_and(|c| c.send_queue.is_mid_body()) => {}
            None => self.answer_close(number),
        }
        if number == 0 {
            self.begin_closing(now);
        }
    }

    /// Answers a deferred close, if that channel or the connection has one.
    pub(crate) fn answer_deferred(&mut self, id: ChannelId) -> Result<(), Error> {
        let phase = match id {
            ChannelId::CONNECTION => &self.phase,
            _ => &self.check_open().and(self.channels.get(id))?.phase,
        };
        if !matches!(phase, Phase::Deferred(_)) {
            return Err(Error::local(Fault::UnexpectedMethod(close_ok(id.number()).kind())));
        }
        self.answer_close(id.number());
        Ok(())
    }

    pub(super) fn answer_close(&mut self, number: u16) {
        self.outbox.write(number, &close_ok(number));
        self.finish(number);
    }

    pub(super) fn on_close_ok(&mut self, number: u16, kind: MethodKind) -> Result<(), Fault> {
        match self.phase_of(number) {
            Some(Phase::Closing(_)) => self.finish(number),
            _ if number == 0 => return Err(Fault::NotForConnection(kind)),
            _ => return Err(Fault::UnexpectedMethod(kind)),
        }
        Ok(())
    }

    /// The close handshake of a channel, or of the connection, is complete.
    fn finish(&mut self, number: u16) {
        let Some(reason) = self.phase_of(number).and_then(|phase| phase.reason().cloned()) else {
            return;
        };
        if number == 0 {
            return self.conclude(reason.into());
        }
        self.silence_channel(number);
        self.announce_channel_end(number);
        if let Some(id) = self.channels.by_number(number).map(|channel| channel.id) {
            self.channels.free(id, reason.into());
        }
    }

    /// Ends the connection for a close. It has failed only if the peer's close reports an error.
    pub(crate) fn conclude(&mut self, reason: Box<CloseReason>) {
        let error = Error::ConnectionClosed(reason.clone());
        if reason.initiator == R::PEER && !reason.is_normal() {
            self.fail(error);
        } else if self.failure.is_none() {
            self.end_channels(&error);
            self.events.push_back(R::closed((*reason).clone()));
        }
        self.phase = Phase::Closed(Some(reason));
        self.timers.stop_heartbeat();
    }

    /// Ends the connection at once, with no close handshake and nothing more to write. What was
    /// outstanding fails with `error`, such as [`Error::Aborted`].
    pub fn abort(&mut self, error: Error) {
        self.fail(error);
        self.phase = Phase::Closed(None);
        self.timers.stop_heartbeat();
        self.give_up_transport();
    }

    /// Leaves nothing to write, and nothing to wait for.
    fn give_up_transport(&mut self) {
        self.outbox.discard();
        self.awaits_eof = false;
    }

    fn fail(&mut self, error: Error) {
        if self.failure.is_none() {
            self.end_channels(&error);
            self.failure = Some(error);
        }
    }

    fn end_channels(&mut self, error: &Error) {
        for mut channel in self.channels.drain() {
            // A channel that the peer had already closed over an error has a better reason.
            let own = channel.phase.reason().filter(|reason| !reason.is_normal());
            let own = own.map(|reason| Error::ChannelClosed(reason.clone().into()));
            R::on_abandoned(&mut channel, own.as_ref().unwrap_or(error), &mut self.events);
        }
        self.outbox.held = 0;
        self.assembling = 0;
    }

    pub(crate) fn begin_closing(&mut self, now: Instant) {
        self.stage = Stage::Closing;
        self.timers.begin_close(now + self.close_timeout, self.outbox.len());
    }

    pub(super) fn miss_deadline(&mut self, now: Instant) {
        match self.phase {
            _ if self.timers.extend_close(now + self.close_timeout) => {}
            Phase::Closed(_) => self.give_up_transport(),
            _ => self.abort(Error::Timeout(self.stage)),
        }
    }
}
