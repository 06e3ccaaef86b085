//! What the shared machine asks of the client and the server.

use alloc::borrow::Cow;
use alloc::collections::VecDeque;
use core::fmt::Debug;

use super::channels::Channel;
use super::message::Envelope;
use crate::wire::{Method, ProtocolHeader};
use crate::{
    ChannelId, CloseReason, Connection, Error, Fault, Instant, Limits, Message, RequestId, Side,
};

/// [`ClientRole`](crate::client::ClientRole) or [`ServerRole`](crate::server::ServerRole), for code
/// that drives either. `R::Event<'a>` is the role's event type.
///
/// ```
/// use amqp_sansio::{Connection, Instant, Role};
///
/// fn next<'a, R: Role>(core: &mut Connection<R>, input: &mut &'a [u8]) -> Option<R::Event<'a>> {
///     core.receive(input, Instant::ZERO).ok()?
/// }
/// ```
///
/// The trait is sealed. Other crates can neither implement it nor call the hooks behind it:
///
/// ```compile_fail,E0624
/// use amqp_sansio::{Connection, Role, wire::ProtocolHeader};
///
/// fn greet<R: Role>(core: &mut Connection<R>) {
///     R::on_protocol_header(core, ProtocolHeader::AMQP_0_9_1);
/// }
/// ```
#[expect(private_bounds, reason = "a public supertrait's hooks could be called through `R: Role`")]
pub trait Role: Rules {}

/// The one part of a role that other crates may use.
pub trait HasEvent {
    /// What [`Connection::receive`] gives.
    type Event<'a>: Debug + Send;
}

pub(crate) type Events<R> = VecDeque<<R as HasEvent>::Event<'static>>;

/// The hooks through which the shared machine calls a role.
pub(crate) trait Rules: HasEvent + Sized + Send + 'static {
    /// What only this role keeps for a channel.
    type ChannelState: Default + Send;
    /// All that a message's event needs beside the message: its envelope, as the ledger took it.
    type Receipt;
    const SIDE: Side;
    const PEER: Side;

    /// The peer's first eight bytes. A client sees them only if they begin no method frame.
    fn on_protocol_header(connection: &mut Connection<Self>, header: ProtocolHeader)
    where
        Self: Role;

    /// A method on channel 0 before the connection is open, other than a close.
    fn on_handshake<'a>(
        connection: &mut Connection<Self>,
        method: Method<'a>,
        now: Instant,
    ) -> Result<Option<Self::Event<'a>>, Fault>
    where
        Self: Role;

    /// A method that the peer may send, on a live channel of the right kind, other than a close.
    fn on_method<'a>(
        connection: &mut Connection<Self>,
        channel: u16,
        method: Method<'a>,
    ) -> Result<Option<Self::Event<'a>>, Fault>
    where
        Self: Role;

    /// Enters a whole message, whose method the peer may send, in the channel's ledger.
    fn on_message(
        &self,
        channel: &mut Channel<Self::ChannelState>,
        envelope: Envelope,
        message: &Message<'_>,
        limits: &Limits,
    ) -> Result<Self::Receipt, Fault>;

    /// Kept apart from `on_message`, so that the event is built in place and never moved.
    fn message_event(
        channel: ChannelId,
        receipt: Self::Receipt,
        message: Message<'_>,
    ) -> Self::Event<'_>;

    /// Enters a message whose body, which is not empty, follows in pieces.
    fn on_head<'a>(
        &self,
        channel: &mut Channel<Self::ChannelState>,
        envelope: Envelope,
        head: Message<'a>,
        body_size: u64,
        limits: &Limits,
    ) -> Result<Self::Event<'a>, Fault>;

    /// A piece of that body has come.
    fn on_piece<'a>(
        channel: &mut Channel<Self::ChannelState>,
        piece: Cow<'a, [u8]>,
        remaining: u64,
    ) -> Self::Event<'a>;

    /// A piece of a body has been accepted for sending.
    fn on_piece_sent(_: &mut Self::ChannelState, _piece: &[u8], _remaining: u64) {}

    /// Reports what was outstanding on a channel that has ended.
    fn on_abandoned(_: &mut Channel<Self::ChannelState>, _: &Error, _: &mut Events<Self>) {}

    /// The peer's close has come in the handshake.
    fn on_refused(_: &mut Connection<Self>)
    where
        Self: Role,
    {
    }

    /// The event with which the peer's close waits for the application, if it does.
    fn deferred_close(&self, _: RequestId, _: &CloseReason) -> Option<Self::Event<'static>> {
        None
    }

    fn channel_closed(channel: ChannelId, reason: CloseReason) -> Self::Event<'static>;
    fn closed(reason: CloseReason) -> Self::Event<'static>;
    /// The compiler cannot know that a generic event is covariant.
    fn shorten<'a>(event: Self::Event<'static>) -> Self::Event<'a>;
}
