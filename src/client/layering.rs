//! All that a layer above may use of a client, beyond the public API.
//!
//! With these, such a layer can stand between the application and the client, and can carry
//! channels over from one connection to the next. It uses no field of the client. `early.rs` adds the
//! commands that go out with the handshake.

use alloc::boxed::Box;

use super::brand::Brand;
use super::commands::TAG_BITS;
use super::{Client, ClientConfig, Event};
use crate::connection::outbox::SendMode;
use crate::connection::tuning::has_capability;
use crate::method::*;
use crate::{
    ChannelId, CloseReason, Content, DeliveryTag, Error, Fault, Instant, PublishId, RequestId,
    Stage,
};

/// Commands and events, in the forms that a layer passes on.
impl Client {
    /// Sends a method that is neither a publish nor a settlement, and gives its id even if it gets
    /// no reply.
    pub(crate) fn submit(
        &mut self,
        channel: ChannelId,
        method: &Method<'_>,
    ) -> Result<RequestId, Error> {
        use MethodKind::*;
        let kind = method.kind();
        let is_request = match kind {
            ConnectionUpdateSecret => channel == ChannelId::CONNECTION,
            // These methods have calls of their own, or are the core's to send.
            ChannelOpen | ChannelClose | ChannelCloseOk | ChannelFlowOk | BasicCancelOk => false,
            _ if kind.is_connection_class() || kind.has_content() => false,
            _ => kind.is_sent_by(Side::Client) && channel != ChannelId::CONNECTION,
        };
        if !is_request {
            return Err(Error::local(Fault::UnexpectedMethod(kind)));
        }
        self.enter(channel, method)
    }

    /// Like [`publish`](Self::publish), but the caller keeps the content.
    #[inline(always)]
    pub(crate) fn publish_ref(
        &mut self,
        channel: ChannelId,
        method: &BasicPublish<'_>,
        content: &Content<'_>,
    ) -> Result<Option<PublishId>, Error> {
        self.publish_in(SendMode::WHOLE, channel, method, content)
    }

    #[inline]
    pub(crate) fn takes_commands(&self) -> bool {
        self.is_open() || (self.is_early && self.check_not_closing().is_ok())
    }

    /// Fails if the method does not fit a frame, or the output has no room for it.
    pub(crate) fn check_fits(&self, method: &Method<'_>) -> Result<(), Error> {
        self.outbox.measure_method(method).map(drop)
    }

    /// Begins to close a channel for `reason`, unless it is closing already. Tells whether the
    /// channel exists, in which case an event will report its end.
    pub(crate) fn give_up_channel(&mut self, channel: ChannelId, reason: Box<CloseReason>) -> bool {
        self.close_channel_for(channel, reason).is_ok() || self.channels.get(channel).is_ok()
    }

    /// Whether a request on the channel, or its opening, awaits the reply.
    pub(crate) fn awaits_reply(&self, channel: ChannelId) -> bool {
        self.channels.get(channel).is_ok_and(|channel| !channel.ledger.requests.is_empty())
    }

    /// Whether a consume or a cancel with this tag awaits its reply.
    pub(crate) fn is_consumer_changing(&self, channel: ChannelId, tag: &[u8]) -> bool {
        self.channels.get(channel).is_ok_and(|channel| channel.ledger.is_consumer_changing(tag))
    }

    /// Whether a delivery is unsettled, or settled in a transaction that is still open.
    pub(crate) fn is_outstanding(&self, tag: DeliveryTag) -> bool {
        self.locate(tag).is_some_and(|(ledger, number)| ledger.is_outstanding(number))
    }

    pub(crate) fn is_rabbitmq(&self) -> bool {
        self.role.brand == Brand::RabbitMq
    }

    pub(crate) fn is_rabbitmq_3(&self) -> bool {
        let version = self.peer_properties().get("version").and_then(|it| it.as_str());
        self.is_rabbitmq() && version.is_some_and(|version| version.starts_with("3."))
    }

    /// The fast path of [`receive`](Self::receive): the next event, if it is a message that lies
    /// whole at the front of `input`. After `None`, call `receive`.
    #[inline(always)]
    pub(crate) fn receive_message<'a>(
        &mut self,
        input: &mut &'a [u8],
        now: Instant,
    ) -> Option<Event<'a>> {
        self.receive_whole(input, now)
    }

    /// The next event that needs no more input.
    pub(crate) fn next_queued_event(&mut self) -> Option<Event<'static>> {
        self.events.pop_front()
    }
}

/// Going from one connection to the next.
impl Client {
    /// A new connection whose channel ids do not clash with this one's.
    pub(crate) fn successor(&self, config: &ClientConfig, now: Instant) -> Result<Self, Error> {
        let mut successor = Self::new(config, now)?;
        successor.channels.next_generation = self.channels.next_generation;
        Ok(successor)
    }

    /// Opens a channel under the id that it had before. Its request ids go on after `last_request`.
    /// Its delivery tags carry `generation`, which must be new and not zero, and earlier tags are
    /// refused.
    pub(crate) fn reopen_channel(
        &mut self,
        id: ChannelId,
        last_request: Option<RequestId>,
        generation: u64,
    ) -> Result<(), Error> {
        let highest = self.tuning.highest_channel();
        if id.number() > highest {
            return Err(Error::local(Fault::TooManyChannels(highest)));
        }
        self.channels.open_as(id);
        let channel = self.sender(id)?.channel;
        if let Some(request) = last_request {
            channel.ledger.last_request = request.serial;
        }
        channel.own.tag_base = generation << TAG_BITS;
        self.enter(id, &ChannelOpen {}.into()).map(drop)
    }

    /// The configuration, while the credentials in it have yet to be sent.
    pub(crate) fn unsent_login(&mut self) -> Option<&mut ClientConfig> {
        match &mut self.role.handshake {
            Some(handshake) if self.stage == Stage::Greeting => Some(&mut handshake.config),
            _ => None,
        }
    }

    /// Whether the server, by hanging up now, may have refused the login. That is how it refuses,
    /// unless both sides have announced `authentication_failure_close`.
    pub(crate) fn may_refuse_login_in_silence(&self) -> bool {
        const CAPABILITY: &str = "authentication_failure_close";
        let Some(handshake) = &self.role.handshake else { return false };
        let is_judging = self.stage == Stage::Login && !handshake.awaits_application();
        let would_say_so = self.peer_supports(CAPABILITY)
            && has_capability(&handshake.config.properties, CAPABILITY);
        is_judging && !would_say_so
    }
}
