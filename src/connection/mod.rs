//! The machine that both roles share: framing, output, time, channels, content and closing.

mod assembly;
pub(crate) mod channels;
pub(crate) mod close;
pub(crate) mod command;
mod consumers;
mod content;
mod framer;
mod gaps;
pub(crate) mod headers;
mod ids;
pub(crate) mod ledger;
mod limits;
pub(crate) mod message;
pub(crate) mod outbox;
mod output;
mod reason;
mod receive;
pub(crate) mod requests;
pub(crate) mod role;
pub(crate) mod send_queue;
mod tag_set;
mod timers;
pub(crate) mod tuning;
mod verdict;

use core::fmt;
use core::ops::Range;
use core::time::Duration;

pub use command::Command;
pub use content::{Content, IntoProperties};
pub use headers::{Death, DeathReason};
pub use ids::{ChannelId, DeliveryTag, PublishId, RequestId};
pub use ledger::ChannelMode;
pub use limits::{Limit, Limits};
pub use message::Message;
pub use output::Output;
pub use reason::CloseReason;
pub use role::Role;
pub use tuning::Tuning;
pub use verdict::Verdict;

use self::channels::{Channel, Channels};
use self::close::Phase;
use self::framer::Framer;
use self::outbox::Outbox;
use self::role::Events;
use self::timers::Timers;
use crate::wire::frame;
use crate::{Error, Fault, Instant, MethodKind, Side, Stage, Table, TableRef};

/// One AMQP connection, as a [`Client`](crate::Client) or a [`Server`](crate::Server).
///
/// Drive it in a loop, until [`is_finished`](Self::is_finished):
///
/// 1. Give what the socket read to [`receive`](Self::receive), until that has no more events.
/// 2. Issue any commands. Each is encoded at once, and one that fails changes nothing.
/// 3. Write [`output`](Self::output), and report it with [`advance_output`](Self::advance_output).
/// 4. Wait for the socket or the [`deadline`](Self::deadline), and then call
///    [`handle_timeout`](Self::handle_timeout). At the end of input call
///    [`handle_eof`](Self::handle_eof).
///
/// The crate's front page has the whole loop.
pub struct Connection<R: Role> {
    pub(crate) role: R,
    pub(crate) stage: Stage,
    pub(crate) phase: Phase,
    /// A client takes commands although its `connection.open` is unanswered.
    pub(crate) is_early: bool,
    /// Why the connection ended, unless it ended well. It is set once.
    failure: Option<Error>,
    /// The client has sent a close, and a server leaves it to hang up first. amqp091-go reports an
    /// error if the end of input comes right behind close-ok.
    awaits_eof: bool,
    pub(crate) tuning: Tuning,
    pub(crate) limits: Limits,
    close_timeout: Duration,
    pub(crate) peer_properties: Table<'static>,
    /// The peer's first bytes have been found to be AMQP.
    pub(crate) greeted: bool,
    framer: Framer,
    /// The largest payload received. Like RabbitMQ, this does not count the framing.
    max_payload: usize,
    max_whole_body: usize,
    assembling: usize,
    pub(crate) channels: Channels<R::ChannelState>,
    pub(crate) outbox: Outbox,
    timers: Timers,
    /// Events beyond the one that a frame gives at once, and those that no frame caused.
    pub(crate) events: Events<R>,
}

/// What either role's configuration gives the shared machine.
pub(crate) struct Setup {
    pub(crate) tuning: Tuning,
    pub(crate) limits: Limits,
    pub(crate) handshake_timeout: Duration,
    pub(crate) close_timeout: Duration,
}

/// An open channel, with what a command on it needs.
pub(crate) struct Sender<'a, R: Role> {
    pub(crate) channel: &'a mut Channel<R::ChannelState>,
    pub(crate) outbox: &'a mut Outbox,
    pub(crate) limits: &'a Limits,
}

/// The largest content header that `sender` may send. Only servers relay ones above `frame_max`.
fn header_limit(sender: Side, max_payload: usize, limits: &Limits) -> usize {
    match sender {
        Side::Client => max_payload,
        Side::Server => max_payload.max(limits.max_header_size),
    }
}

impl<R: Role> Connection<R> {
    pub(crate) fn start(role: R, setup: Setup, now: Instant) -> Result<Self, Error> {
        let Setup { tuning, limits, handshake_timeout, close_timeout } = setup;
        let mut connection = Self {
            role,
            stage: Stage::Greeting,
            phase: Phase::Open,
            is_early: false,
            failure: None,
            awaits_eof: false,
            tuning: tuning.check().map_err(Error::local)?,
            limits,
            close_timeout,
            peer_properties: Table::new(),
            greeted: false,
            framer: Framer::default(),
            max_payload: 0,
            max_whole_body: limits.max_whole_body(),
            assembling: 0,
            channels: Channels::new(),
            outbox: Outbox::new(&limits),
            timers: Timers::new(now, handshake_timeout),
            events: Events::<R>::new(),
        };
        connection.apply_frame_max();
        Ok(connection)
    }

    /// Adopts the limits of tune-ok, from which on heartbeats run.
    pub(crate) fn tune(&mut self, tuning: Tuning, now: Instant) {
        self.tuning = tuning;
        self.stage = Stage::VirtualHost;
        self.apply_frame_max();
        self.timers.set_heartbeat(tuning.heartbeat, now);
    }

    fn apply_frame_max(&mut self) {
        self.max_payload = match self.tuning.frame_max {
            0 => self.limits.max_header_size.clamp(1 << 17, i32::MAX as usize),
            frame_max => frame_max as usize,
        };
        self.outbox.set_frame_max(self.max_payload, R::SIDE, &self.limits);
    }

    pub(crate) fn end_handshake(&mut self) {
        self.stage = Stage::Open;
        self.timers.deadline = None;
    }

    /// Fails once the connection has begun to close, with the reason.
    #[inline]
    pub(crate) fn check_not_closing(&self) -> Result<(), Error> {
        if matches!(self.phase, Phase::Open) { Ok(()) } else { Err(self.closing_error()) }
    }

    /// Fails unless the connection takes commands, with the error that a command would give.
    #[inline]
    pub fn check_open(&self) -> Result<(), Error> {
        self.check_not_closing()?;
        if self.stage == Stage::Open || self.is_early {
            Ok(())
        } else {
            Err(Error::local(Fault::NotOpenYet))
        }
    }

    /// Fails unless the channel takes commands, with the error that a command would give.
    pub fn check_channel(&self, channel: ChannelId) -> Result<(), Error> {
        self.check_open()?;
        self.channels.check_usable(channel)
    }

    /// The one way in for a command on a channel.
    #[inline]
    pub(crate) fn sender(&mut self, id: ChannelId) -> Result<Sender<'_, R>, Error> {
        self.check_open()?;
        let channel = self.channels.usable(id)?;
        Ok(Sender { channel, outbox: &mut self.outbox, limits: &self.limits })
    }

    /// Like [`sender`](Self::sender), for a message, which channel 0 cannot carry.
    #[inline]
    pub(crate) fn message_sender(
        &mut self,
        id: ChannelId,
        kind: MethodKind,
    ) -> Result<Sender<'_, R>, Error> {
        if id == ChannelId::CONNECTION {
            return Err(Error::local(Fault::NotForConnection(kind)));
        }
        self.sender(id)
    }

    /// Sends the next piece of the body that a `begin_` command has announced on the channel, and
    /// tells how many bytes are still to come. A piece may be of any size, and is copied.
    ///
    /// Until the last piece, other messages on the channel are refused with
    /// [`Fault::BodyUnfinished`], and its acks, requests and replies are held back. Other channels
    /// and heartbeats go on. If the server closes the channel meanwhile, a client still sends the
    /// rest, and then gets `ChannelClosed`.
    ///
    /// # Errors
    ///
    /// [`Error::Full`] while `max_output` bytes wait ahead of the piece, and [`Fault::BodyOverrun`]
    /// for more bytes than were announced. Either way none of the piece is taken.
    pub fn send_body(&mut self, channel: ChannelId, piece: &[u8]) -> Result<u64, Error> {
        self.send_piece(channel, piece, false)
    }

    pub(crate) fn send_piece(
        &mut self,
        channel: ChannelId,
        piece: &[u8],
        is_relayed: bool,
    ) -> Result<u64, Error> {
        self.check_open()?;
        let number = channel.number();
        let is_closed = R::SIDE == Side::Client
            && matches!(self.channels.get(channel)?.phase, Phase::Deferred(_));
        let channel = match self.channels.by_number(number) {
            Some(channel) if is_closed => channel,
            _ => self.channels.usable(channel)?,
        };
        let remaining = channel.send_queue.send_piece(&mut self.outbox, piece, is_relayed)?;
        R::on_piece_sent(&mut channel.own, piece, remaining);
        match remaining {
            0 if is_closed => self.answer_close(number),
            0 => channel.send_queue.send_held(&mut self.outbox),
            _ => {}
        }
        Ok(remaining)
    }

    /// The next bytes to write, or nothing. More may follow once these are written.
    #[inline]
    pub fn output(&mut self) -> &[u8] {
        self.outbox.epoch += 1;
        self.outbox.output.chunk()
    }

    /// All the bytes to write, as slices for a vectored write.
    pub fn output_chunks(&mut self) -> impl Iterator<Item = &[u8]> {
        self.outbox.epoch += 1;
        self.outbox.output.chunks()
    }

    /// Moves all the bytes to write to the end of `batch`, with no copy if that is empty.
    ///
    /// They count as [`buffered`](Self::buffered) until they are reported to
    /// [`advance_output`](Self::advance_output).
    pub fn take_output(&mut self, batch: &mut Output) {
        self.outbox.epoch += 1;
        self.outbox.taken += self.outbox.output.len();
        batch.append(&mut self.outbox.output);
    }

    /// Reports that `count` bytes were written. Short writes are normal.
    pub fn advance_output(&mut self, count: usize) {
        let taken = count.min(self.outbox.taken);
        self.outbox.taken -= taken;
        if count > taken {
            self.outbox.epoch += 1;
            self.outbox.output.advance(count - taken);
        }
        if count > 0 {
            self.timers.wrote(count);
        }
    }

    /// Whether [`output`](Self::output) has anything.
    #[inline]
    pub fn has_output(&self) -> bool {
        !self.outbox.output.is_empty()
    }

    /// How many bytes have been accepted and not yet written, with those that wait on their
    /// channel for a reply or for the end of a body. Apply backpressure by this.
    #[inline]
    pub fn buffered(&self) -> usize {
        self.outbox.len()
    }

    /// Numbers the commands that wait for a reply on their channel, from the oldest on. All that
    /// wait now have reached the output, or ended with their channel, once a later call's `start`
    /// has reached this one's `end`.
    pub(crate) fn held_commands(&self) -> Range<u64> {
        let (mut oldest, next) = (None, self.outbox.holds);
        if self.outbox.held > 0 {
            oldest =
                self.channels.iter().filter_map(|channel| channel.send_queue.oldest_held()).min();
        }
        oldest.unwrap_or(next)..next
    }

    /// When to call [`handle_timeout`](Self::handle_timeout) next.
    pub fn deadline(&self) -> Option<Instant> {
        if self.is_finished() { None } else { self.timers.next() }
    }

    /// Sends a heartbeat or ends the connection, if either is due. It may be called at any time.
    ///
    /// Read what the socket has first, so that a pause of this process is not taken for the peer's
    /// silence. After an error, [`receive`](Self::receive) gives the fate of what was outstanding.
    pub fn handle_timeout(&mut self, now: Instant) -> Result<(), Error> {
        if self.timers.deadline.is_some_and(|deadline| deadline <= now) {
            self.miss_deadline(now);
        }
        if self.timers.is_peer_silent(now) {
            self.abort(Error::HeartbeatMissed);
        }
        if self.timers.beat(now) && self.outbox.output.len() + self.outbox.taken == 0 {
            frame::write_heartbeat(0, self.outbox.output.extend(frame::OVERHEAD));
            self.timers.sent_heartbeat();
        }
        self.outcome()
    }

    /// Tells the core whether the caller has stopped reading, to apply backpressure. While it has,
    /// heartbeats go out but the peer's silence is not held against it.
    pub fn pause_input(&mut self, paused: bool, now: Instant) {
        if core::mem::replace(&mut self.timers.input_paused, paused) {
            self.timers.heard(now);
        }
    }

    /// Whether the handshake is done and no close has begun.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.stage == Stage::Open && matches!(self.phase, Phase::Open)
    }

    /// Whether the connection has ended and its last bytes are written, so the socket may be dropped.
    ///
    /// A server that has answered a client's close also waits for the end of input, up to the close
    /// timeout.
    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Closed(_)) && self.outbox.len() == 0 && !self.awaits_eof
    }

    /// Why the connection has failed, if it has. [`receive`](Self::receive) gives the same error.
    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    /// The agreed limits, or this side's own until they are agreed.
    pub fn tuning(&self) -> Tuning {
        self.tuning
    }

    /// How long a close may go without progress.
    pub fn close_timeout(&self) -> Duration {
        self.close_timeout
    }

    /// How the peer introduced itself: product, version, capabilities, a connection name.
    pub fn peer_properties(&self) -> TableRef<'_> {
        self.peer_properties.view()
    }

    /// Whether the peer announced a capability, such as `consumer_cancel_notify`.
    pub fn peer_supports(&self, capability: &str) -> bool {
        tuning::has_capability(&self.peer_properties, capability)
    }

    /// How many publishes on the channel await their confirms. Zero once it has ended.
    pub fn unconfirmed(&self, channel: ChannelId) -> usize {
        self.channels.get(channel).map_or(0, |channel| channel.ledger.unconfirmed.len())
    }

    /// How many deliveries on the channel await an ack, a nack or a reject. Zero once it has ended.
    pub fn unsettled(&self, channel: ChannelId) -> usize {
        self.channels.get(channel).map_or(0, |channel| channel.ledger.unsettled.len())
    }

    #[inline]
    fn outcome(&self) -> Result<(), Error> {
        self.failure.clone().map_or(Ok(()), Err)
    }
}

impl<R: Role> fmt::Debug for Connection<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("side", &R::SIDE)
            .field("stage", &self.stage)
            .field("failure", &self.failure)
            .field("buffered", &self.buffered())
            .finish_non_exhaustive()
    }
}
