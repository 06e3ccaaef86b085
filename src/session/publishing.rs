//! Publishing, and learning what became of it.

use super::{Error, Result, Session, Topic};
use crate::client::{Confirmation, Outcome, REPLY_TO};
use crate::method::BasicPublish;
use crate::{ChannelId, ChannelMode, CloseReason, Content, Fault, PublishId, Side};

impl Session {
    /// Takes the whole message, or nothing. It is pending while the send buffer or the confirm
    /// window is full, the broker blocks publishers, or the connection is being recovered.
    ///
    /// With confirms or in a transaction, a message that sets no delivery mode is sent as
    /// persistent. In confirm mode it gives an id, for [`poll_confirm`](Self::poll_confirm) or
    /// [`abandon_confirm`](Self::abandon_confirm).
    ///
    /// On the default exchange it is mandatory, since reaching no queue is always a mistake there.
    /// A reply to `amq.rabbitmq.reply-to` is not.
    #[inline(always)]
    pub fn publish<'c>(
        &mut self,
        id: ChannelId,
        method: &BasicPublish<'_>,
        content: impl Into<Content<'c>>,
    ) -> Result<Option<PublishId>> {
        let BasicPublish { exchange, routing_key, immediate, .. } = method;
        // RabbitMQ 3 returns a mandatory reply even when it has delivered it.
        let must_route = exchange.is_empty() && !routing_key.starts_with(REPLY_TO.as_bytes());
        let method =
            BasicPublish::new(exchange, routing_key).mandatory(method.mandatory || must_route);
        self.publish_exactly(id, &method.immediate(*immediate), content)
    }

    /// Like [`publish`](Self::publish), but the method goes as it is given.
    #[inline(always)]
    pub fn publish_exactly<'c>(
        &mut self,
        id: ChannelId,
        method: &BasicPublish<'_>,
        content: impl Into<Content<'c>>,
    ) -> Result<Option<PublishId>> {
        let channel = self.channels.get_mut(&id).filter(|c| !c.is_closing && c.end.is_none());
        let Some(channel) = channel else { return Err(self.closing_error(id)) };
        let connection = self.client.connection();
        if connection.takes_commands() {
            if connection.blocked().is_some() {
                return Err(self.wait(Topic::Connection));
            } else if channel.confirms.window() >= self.config.confirm_window {
                return Err(self.wait(Topic::Window(id)));
            } else if connection.buffered() >= self.config.send_buffer {
                return Err(self.wait(Topic::Room));
            }
        }
        let mut content = content.into();
        // A confirm or a commit would promise little if a restart could undo it.
        if self.client.channel_settings(id).is_some_and(|known| known.mode != ChannelMode::Plain)
            && content.as_properties().delivery_mode().is_none()
        {
            self.amended.copy_from(content.as_properties());
            self.amended = core::mem::take(&mut self.amended).persistent();
            content = content.properties(&self.amended);
        }
        match self.client.publish(id, method, content) {
            Ok(Some(publish)) => {
                channel.confirms.expect();
                Ok(Some(publish))
            }
            Ok(None) => {
                channel.has_published_plainly = !channel.is_rpc;
                self.has_unanswered |= !channel.is_rpc;
                Ok(None)
            }
            Err(crate::Error::TryLater(Fault::Paused)) => Err(self.wait(Topic::Window(id))),
            Err(error) => Err(self.explain(id, error)),
        }
    }

    /// Gives the outcome of a publish, once. The outer result tells whether there is one yet.
    #[inline]
    pub fn poll_confirm(&mut self, publish: PublishId) -> Result<Result<()>> {
        let outcome = self.channel(publish.channel)?.confirms.claim(publish.number);
        outcome.ok_or_else(|| self.wait(Topic::Confirm(publish)))
    }

    /// Leaves a failure of this publish to a notice, and to [`poll_confirms`](Self::poll_confirms) or a close.
    #[inline]
    pub fn abandon_confirm(&mut self, publish: PublishId) {
        if let Some(channel) = self.channels.get_mut(&publish.channel)
            && channel.confirms.unwatch(publish.number)
        {
            self.warn_of_failures(publish.channel);
        }
    }

    /// The channel's latest publish in confirm mode. Its number is 0 if there was none.
    pub fn last_publish(&self, channel: ChannelId) -> PublishId {
        let number = self.channels.get(&channel).map_or(0, |channel| channel.confirms.last());
        PublishId { channel, number }
    }

    /// Succeeds once a channel's publishes up to `last` have their outcomes. It fails if any failed
    /// that the application has not been told of, or if the channel has failed.
    pub fn poll_confirms(&mut self, last: PublishId) -> Result<()> {
        let channel = self.channel(last.channel)?;
        if !channel.confirms.is_settled_through(last.number) {
            return Err(self.wait(Topic::Confirms(last.channel)));
        }
        channel.confirms.take_failures().into_result()?;
        Error::unless_own_close(channel.end_reason())?;
        Ok(self.client.check_interruption(last.channel)?)
    }

    pub(super) fn on_confirmed(&mut self, confirmation: Confirmation) {
        let Confirmation { channel: id, numbers, outcome } = confirmation;
        let failure = match outcome {
            Outcome::Acked => None,
            Outcome::Nacked => Some(Error::Nacked),
            Outcome::Returned => Some(Error::Returned(None)),
            Outcome::Unknown(cause) => Some(Error::Unconfirmed(self.explain_end(cause).into())),
        };
        let Some(channel) = self.channels.get_mut(&id) else { return };
        let topic = |number| Topic::Confirm(PublishId { channel: id, number });
        if self.events.is_input_awaited() {
            self.events.ready_in(topic(*numbers.start())..=topic(*numbers.end()));
            self.events.ready(Topic::Confirms(id));
            self.events.ready(Topic::Window(id));
        }
        let (has_failed, is_closing) = (failure.is_some(), channel.is_closing);
        channel.confirms.resolve(numbers, failure);
        if has_failed {
            self.warn_of_failures(id);
        }
        if is_closing {
            self.close_channel_if_confirmed(id);
        }
    }

    /// The error for a channel whose close waits for confirms, or that has ended.
    #[cold]
    fn closing_error(&mut self, id: ChannelId) -> Error {
        let reason = CloseReason::normal(Side::Client).into();
        let error = match self.closing {
            _ if self.channels.get(&id).is_none() => {
                crate::Error::Misuse(Fault::ChannelNotOpen(id.number()))
            }
            Some(_) => crate::Error::ConnectionClosed(reason),
            None => crate::Error::ChannelClosed(reason),
        };
        self.explain(id, error)
    }
}
