//! Consumers with a prefetch of their own. The protocol gives each the one that its channel had last.

use super::consumer::Prospect;
use super::record::{Asked, Pending};
use super::topology::Name;
use super::{Event, RecoveringClient};
use crate::method::{BasicConsume, BasicQos, QueueDeclare};
use crate::{ChannelId, Error, ReplyCode, RequestId, Table, client};

impl RecoveringClient {
    /// Starts a consumer with this prefetch, or else the channel's. The channel's settings stay as
    /// they are.
    pub(crate) fn consume(
        &mut self,
        channel: ChannelId,
        consume: BasicConsume<'_>,
        prefetch: Option<u16>,
    ) -> Result<RequestId, Error> {
        self.submit_with(channel, consume.into(), prefetch)
    }

    /// Starts a consumer that is to take the place of `old`, and is `restored` with those arguments and
    /// that prefetch. The application has not asked for it, so it reports no interruption.
    pub(crate) fn consume_again(
        &mut self,
        channel: ChannelId,
        old: &Name,
        mut consume: BasicConsume<'static>,
        prefetch: u16,
        restored: (Table<'static>, u16),
    ) -> Result<RequestId, Error> {
        self.check_open()?;
        consume.queue = self.topology.current_name(&consume.queue).clone();
        self.align_prefetch(channel, prefetch)?;
        let id = self.client.request(channel, consume.clone())?;
        if let Some(record) = self.records.get_mut(channel) {
            record.last_request = Some(id);
            if self.policy.enabled {
                let (arguments, prefetch) = restored;
                let asked = Asked {
                    method: consume.arguments(arguments).into(),
                    prefetch,
                    at: self.now,
                    replaces: Some(old.clone()),
                };
                record.pending.push_back(Pending { id: Some(id), asked: Some(asked) });
            }
        }
        Ok(id)
    }

    /// The application has done nothing to lose its channel, so that is opened again.
    pub(super) fn on_replacement_refused(&mut self, channel: ChannelId, old: Name, cause: &Error) {
        let Some(record) = self.records.get_mut(channel) else { return };
        record.is_restarting = true;
        let Some(consumer) = record.consumers.get_mut(&old) else { return };
        consumer.prospect = Prospect::Doubtful;
        // The broker's cancel would have come next.
        if cause.code() == Some(ReplyCode::NOT_FOUND) {
            self.on_cancelled(channel, &old);
            self.emit(Event::Client(client::Event::Cancelled { channel, consumer_tag: old }));
        }
    }

    /// Sets the prefetch for the next consumer, if the server has another.
    pub(super) fn align_prefetch(&mut self, channel: ChannelId, count: u16) -> Result<(), Error> {
        if self.records.get(channel).is_some_and(|record| record.sent_prefetch != count) {
            self.send_prefetch(channel, count, true)?;
        }
        Ok(())
    }

    /// Sets the prefetch for the next consumer in any case, and lets the reply be seen.
    pub(crate) fn prepare_prefetch(
        &mut self,
        channel: ChannelId,
        count: u16,
    ) -> Result<RequestId, Error> {
        self.check_open()?;
        self.send_prefetch(channel, count, false)
    }

    fn send_prefetch(
        &mut self,
        channel: ChannelId,
        count: u16,
        is_hidden: bool,
    ) -> Result<RequestId, Error> {
        let id = self.client.request(channel, BasicQos::new(count))?;
        let Some(record) = self.records.get_mut(channel) else { return Ok(id) };
        (record.sent_prefetch, record.last_request) = (count, Some(id));
        if is_hidden {
            record.pending.push_back(Pending { id: Some(id), asked: None });
        }
        // RabbitMQ lifts the channel's shared prefetch whenever the other kind is set.
        if let Some(shared @ 1..) = record.settings.global_prefetch {
            self.ask(channel, BasicQos::new(shared).global(true).into());
        }
        Ok(id)
    }

    /// Replaces the prefetch with which a consumer is restored.
    pub(crate) fn set_recovery_prefetch(&mut self, channel: ChannelId, tag: &[u8], count: u16) {
        if let Some(consumer) = self.records.consumer_mut(channel, tag) {
            consumer.prefetch = count;
        }
    }

    pub(crate) fn is_known_stream(&self, consume: &BasicConsume<'_>) -> bool {
        self.topology.is_stream(consume)
    }

    /// How this client has declared a queue, if it has and keeps a record.
    pub(crate) fn declaration_of(&self, queue: &[u8]) -> Option<&QueueDeclare<'static>> {
        Some(&self.topology.queues.get(&self.topology.key_of(queue))?.declare)
    }
}
