//! Direct reply-to: replies that go straight to the caller's consumer, through no queue.

use amqp_sansio::method::{BasicDeliver, QueueDeclareOk};
use amqp_sansio::{Message, PropertiesRef};

use super::consuming::Consumer;
use super::refusal::{Outcome, refuse};
use super::session::Origin;
use super::{ConsumerId, Model, Name};

pub(super) const REPLY_TO: &str = "amq.rabbitmq.reply-to";

impl Model {
    /// What to put in place of a `reply_to` that asks for a direct reply.
    pub(super) fn reply_address(
        &mut self,
        from: Origin,
        properties: PropertiesRef<'_>,
    ) -> Outcome<Option<String>> {
        if properties.reply_to().is_none_or(|reply_to| reply_to != REPLY_TO) {
            return Ok(None);
        }
        match self.channel(from)?.reply_consumer {
            Some(consumer) => Ok(Some(format!("{REPLY_TO}.{}", consumer.0))),
            None => refuse!(PRECONDITION_FAILED, "fast reply consumer does not exist"),
        }
    }

    /// A declaration tells whether the caller is still there.
    pub(super) fn look_up_reply_address(
        &self,
        from: Origin,
        address: Name,
    ) -> Outcome<QueueDeclareOk<'static>> {
        if address == REPLY_TO || self.reply_consumer(from.virtual_host, &address).is_some() {
            return Ok(QueueDeclareOk::new(address).consumer_count(1));
        }
        refuse!(NOT_FOUND, "no {}", self.virtual_hosts[from.virtual_host].queue_named(&address))
    }

    /// The consumer that a rewritten `reply_to` stands for.
    fn reply_consumer(&self, virtual_host: usize, address: &[u8]) -> Option<&Consumer> {
        let id = str::from_utf8(address)
            .ok()?
            .strip_prefix(REPLY_TO)?
            .strip_prefix('.')?
            .parse()
            .ok()?;
        self.consumers
            .get(&ConsumerId(id))
            .filter(|consumer| consumer.queue.is_none() && consumer.at.virtual_host == virtual_host)
    }

    /// Tells whether the message was a direct reply to a consumer that exists.
    pub(super) fn deliver_reply(&mut self, virtual_host: usize, message: &Message<'_>) -> bool {
        let consumer = self
            .reply_consumer(virtual_host, &message.routing_key())
            .filter(|_| message.exchange().is_empty());
        let Some((at, tag)) = consumer.map(|consumer| (consumer.at, consumer.tag.clone())) else {
            return false;
        };
        self.sessions.get_mut(&at.connection).is_some_and(|session| {
            session.announce(at.connection, &mut self.ready);
            session
                .server
                .deliver(at.channel, BasicDeliver::new(tag, "", message.routing_key()), message)
                .is_ok()
        })
    }
}
