//! The client's commands, with what recovery must note of each.

use super::record::{Asked, Pending, Record, is_recorded, means_last_queue, queue_name};
use super::{ChannelSettings, Phase, RecoveringClient};
use crate::client::Delivery;
use crate::connection::headers::STREAM_OFFSET;
use crate::method::*;
use crate::{
    ChannelId, ChannelMode, CloseReason, Content, DeliveryTag, Error, Fault, Message, PublishId,
    RequestId, Table, Verdict,
};

impl RecoveringClient {
    /// Fails unless commands are taken, with the error that a command would give.
    #[inline]
    pub fn check_open(&self) -> Result<(), Error> {
        if self.is_open() { Ok(()) } else { Err(self.why_not_open()) }
    }

    #[cold]
    fn why_not_open(&self) -> Error {
        // In phase `Up`, the connection has failed and `receive` has yet to report the loss.
        if self.is_recovering()
            || (self.phase == Phase::Up && self.policy.enabled && self.has_opened)
        {
            return Error::Recovering;
        }
        match self.phase {
            Phase::Up if !self.has_opened => None,
            Phase::Up | Phase::Ending => self.failure.clone().or(self.client.check_open().err()),
            _ => None,
        }
        .unwrap_or_else(|| Error::local(Fault::NotOpenYet))
    }

    /// See [`Client::open_channel`](crate::Client).
    pub fn open_channel(&mut self) -> Result<ChannelId, Error> {
        // The new channel may take the number of one whose close is still among the client's
        // events. That close must be noted first, or the two would share a record.
        self.catch_up();
        self.check_open()?;
        let channel = self.client.open_channel()?;
        self.records.insert(channel);
        Ok(channel)
    }

    /// See [`Connection::close_channel`](crate::Connection::close_channel). Queues, exchanges and
    /// bindings that were made on the channel are still recovered. While there is no connection, the
    /// channel ends at once; while a new one is being restored, this fails as any command does.
    ///
    /// Like any command it reports [`Error::MessagesMayBeLost`] once, and then does nothing.
    pub fn close_channel(&mut self, channel: ChannelId) -> Result<(), Error> {
        if let Err(lost @ Error::MessagesMayBeLost) = self.check_interruption(channel) {
            return Err(lost);
        }
        if self.is_between_connections() && channel != ChannelId::CONNECTION {
            self.end_channel(channel, CloseReason::normal(Side::Client));
            return Ok(());
        }
        self.check_open()?;
        self.client.close_channel(channel)?;
        if let Some(record) = self.records.get_mut(channel) {
            record.is_closing = true;
        }
        Ok(())
    }

    /// Cancels a consumer. While there is no connection, the consumer ends at once and no request
    /// is made.
    pub fn cancel(
        &mut self,
        channel: ChannelId,
        consumer_tag: &[u8],
    ) -> Result<Option<RequestId>, Error> {
        if !self.is_between_connections() {
            return self.request(channel, BasicCancel::new(consumer_tag)).map(Some);
        }
        if let Some(record) = self.records.get_mut(channel) {
            record.remove_consumer(consumer_tag, &mut self.topology, self.now);
        }
        Ok(None)
    }

    fn is_between_connections(&self) -> bool {
        self.is_recovering() && self.phase != Phase::Restoring
    }

    /// See [`Client::request`](crate::Client). A request that a loss cuts off fails, and is not
    /// sent again.
    pub fn request<'m>(
        &mut self,
        channel: ChannelId,
        method: impl Into<Method<'m>>,
    ) -> Result<RequestId, Error> {
        let method = method.into();
        if !method.expects_reply() {
            return Err(Error::local(Fault::NoReply(method.kind())));
        }
        self.submit(channel, method)
    }

    /// See [`Client::send`](crate::Client).
    pub fn send<'m>(
        &mut self,
        channel: ChannelId,
        method: impl Into<Method<'m>>,
    ) -> Result<(), Error> {
        let method = method.into();
        if Verdict::from_method(&method).is_none() {
            return self.submit(channel, method).map(drop);
        }
        let sent = self.client.send(channel, method);
        self.after_settling(channel, sent)
    }

    /// See [`Client::ack`](crate::Client).
    #[inline]
    pub fn ack(&mut self, tag: DeliveryTag) -> Result<(), Error> {
        self.settle(tag, Verdict::Ack)
    }

    /// See [`Client::requeue`](crate::Client).
    pub fn requeue(&mut self, tag: DeliveryTag) -> Result<(), Error> {
        self.settle(tag, Verdict::REQUEUE)
    }

    /// See [`Client::reject`](crate::Client).
    pub fn reject(&mut self, tag: DeliveryTag) -> Result<(), Error> {
        self.settle(tag, Verdict::REJECT)
    }

    /// See [`Client::settle`](crate::Client). A tag from before a loss sends nothing and fails with
    /// [`Fault::StaleDelivery`]; the broker delivers that message again.
    #[inline]
    pub fn settle(&mut self, tag: DeliveryTag, verdict: Verdict) -> Result<(), Error> {
        let sent = self.client.settle(tag, verdict);
        self.after_settling(tag.channel, sent)
    }

    /// Settles a delivery that the application has not seen. That is none of its work, so neither a
    /// rollback nor a loss has anything to say about it.
    pub(crate) fn give_back(&mut self, tag: DeliveryTag, verdict: Verdict) {
        // A failure means that the channel is ending, which requeues too.
        if self.client.settle(tag, verdict).is_ok()
            && let Some(record) = self.transactional_record(tag.channel)
        {
            record.given_back.push((tag, verdict));
        }
    }

    /// Gives back again what a rollback has just undone.
    fn after_rollback(&mut self, channel: ChannelId) {
        let undone = self.records.get_mut(channel).map(|it| core::mem::take(&mut it.given_back));
        undone.into_iter().flatten().for_each(|(tag, verdict)| self.give_back(tag, verdict));
    }

    #[inline]
    fn after_settling(&mut self, channel: ChannelId, sent: Result<(), Error>) -> Result<(), Error> {
        if let Err(error) = sent {
            return Err(self.on_settlement_refused(channel, error));
        }
        if let Some(record) = self.transactional_record(channel) {
            record.has_work_at_risk = true;
        }
        Ok(())
    }

    #[cold]
    fn on_settlement_refused(&mut self, channel: ChannelId, error: Error) -> Error {
        let stale = Error::local(Fault::StaleDelivery);
        let error = match error {
            Error::Misuse(Fault::UnknownDeliveryTag(_)) | Error::Full(_) => error,
            _ if self.check_open() == Err(Error::Recovering) => stale.clone(),
            _ => error,
        };
        if let Some(record) = self.transactional_record(channel) {
            // The rest of the transaction must not take effect without this settlement.
            record.is_interrupted |= error == stale;
        }
        error
    }

    #[inline]
    fn transactional_record(&mut self, channel: ChannelId) -> Option<&mut Record> {
        let record = self.records.get_mut(channel);
        record.filter(|record| record.settings.mode == ChannelMode::Transactional)
    }

    /// See [`Client::publish`](crate::Client). The default exchange takes a renamed queue's old name.
    #[inline]
    pub fn publish<'c>(
        &mut self,
        channel: ChannelId,
        method: &BasicPublish<'_>,
        content: impl Into<Content<'c>>,
    ) -> Result<Option<PublishId>, Error> {
        let content = &content.into();
        if !(self.is_open() && self.restoration.is_done()) {
            self.check_publish(channel, &method.exchange)?;
        }
        let Some(record) = self.records.get_mut(channel) else {
            return self.client.publish_ref(channel, method, content);
        };
        if record.is_interrupted {
            return Err(interruption(record, false));
        }
        let rerouted = self.topology.rerouted(method);
        let keeps_copy = self.policy.republish
            && self.policy.enabled
            && record.settings.mode == ChannelMode::Confirm;
        let copy = if keeps_copy { Some(copy_of(method, content)?) } else { None };
        if self.client.publish_ref(channel, rerouted.as_ref().unwrap_or(method), content)?.is_none()
        {
            record.has_work_at_risk = true;
            return Ok(None);
        }
        record.last_publish += 1;
        record.unconfirmed += 1;
        if let Some(copy) = copy {
            record.copies.insert(record.last_publish, copy);
        }
        Ok(Some(PublishId { channel, number: record.last_publish }))
    }

    /// Fails if a loss has hit what the channel sent without confirms, or its transaction, and no
    /// command has said so yet. Use it before closing, where no later command would.
    pub(crate) fn check_interruption(&mut self, channel: ChannelId) -> Result<(), Error> {
        match self.records.get_mut(channel) {
            Some(record) if record.is_interrupted => Err(interruption(record, false)),
            _ => Ok(()),
        }
    }

    /// What has been asked for on the channel so far, or `None` once it has ended. A setting counts
    /// from when its request is submitted, and is kept even if the policy is off.
    #[inline]
    pub fn channel_settings(&self, channel: ChannelId) -> Option<ChannelSettings> {
        if channel == ChannelId::CONNECTION {
            return None;
        }
        Some(self.records.get(channel)?.settings)
    }

    /// How many of the channel's publishes have no outcome yet.
    pub fn unconfirmed(&self, channel: ChannelId) -> usize {
        self.records.get(channel).map_or(0, |record| record.unconfirmed)
    }

    /// Replaces the arguments with which a consumer is restored. An `x-stream-offset` among them
    /// holds until the next delivery.
    pub fn set_recovery_arguments(
        &mut self,
        channel: ChannelId,
        consumer_tag: &[u8],
        arguments: Table<'_>,
    ) -> Result<(), Error> {
        arguments.view().check_entries().map_err(Error::local)?;
        let unknown = || Error::local(Fault::UnknownConsumer);
        let record = self.records.get_mut(channel).ok_or_else(unknown)?;
        let consumer = record.consumers.get_mut(consumer_tag).ok_or_else(unknown)?;
        if arguments.get(STREAM_OFFSET).is_some() {
            (consumer.last_offset, consumer.started) = (None, None);
            consumer.is_stream = true;
            record.has_streams = true;
        }
        consumer.consume.arguments = arguments.into_owned();
        Ok(())
    }

    /// Begins to note the offsets of a consumer that may turn out to read a stream.
    pub(crate) fn watch_offsets(&mut self, first: &Delivery<'_>) {
        if let Some(record) = self.records.get_mut(first.tag.channel) {
            record.has_streams = true;
            record.note_offset(first);
        }
    }

    /// Has a consumer resume after the last offset that was noted.
    pub(crate) fn mark_stream(&mut self, channel: ChannelId, tag: &[u8]) {
        if let Some(consumer) = self.records.consumer_mut(channel, tag) {
            consumer.is_stream = true;
        }
    }

    /// Has a consumer that has had no delivery resume from the time of its start.
    pub(crate) fn mark_idle_stream(&mut self, channel: ChannelId, tag: &[u8]) {
        if let Some(record) = self.records.get_mut(channel)
            && let Some(consumer) = record.consumers.get_mut(tag)
        {
            consumer.is_idle_stream = true;
            record.has_streams = true;
        }
    }

    /// How many exchanges, queues, bindings and consumers would be restored.
    pub fn recorded(&self) -> usize {
        let consumers = self.records.iter().map(|record| record.consumers.len()).sum::<usize>();
        self.topology.exchanges.len()
            + self.topology.queues.len()
            + self.topology.bindings.len()
            + consumers
    }

    fn submit(&mut self, channel: ChannelId, method: Method<'_>) -> Result<RequestId, Error> {
        self.submit_with(channel, method, None)
    }

    /// A consume gets `prefetch` in place of the channel's.
    pub(super) fn submit_with(
        &mut self,
        channel: ChannelId,
        mut method: Method<'_>,
        prefetch: Option<u16>,
    ) -> Result<RequestId, Error> {
        self.check_open()?;
        let kind = method.kind();
        // Without a reply the server's choice of a name is never learnt, so the queue could not be
        // restored.
        if let Method::QueueDeclare(declare) = &method
            && declare.no_wait
            && declare.queue.is_empty()
            && self.policy.enabled
        {
            return Err(Error::local(Fault::QueueNameRequired));
        }
        let Some(record) = self.records.get_mut(channel) else {
            return self.client.submit(channel, &method);
        };
        match (kind, record.settings.mode) {
            _ if !record.is_interrupted => {}
            (MethodKind::TxRollback, ChannelMode::Transactional) => record.is_interrupted = false,
            (MethodKind::TxCommit, ChannelMode::Transactional) => {
                let error = interruption(record, true);
                self.ask(channel, TxRollback {}.into());
                self.after_rollback(channel);
                return Err(error);
            }
            // A cancel often comes from a destructor, where the error would go unheard.
            (MethodKind::BasicCancel, _) | (_, ChannelMode::Transactional) => {}
            _ => return Err(interruption(record, false)),
        }
        // The server does not know which queue a reopened channel declared last, so an empty name
        // is spelt out.
        let is_declare = |earlier: &Method<'_>| earlier.kind() == MethodKind::QueueDeclare;
        if self.restoration.has_run()
            && means_last_queue(&mut method)
            && !record.unanswered().any(is_declare)
        {
            record.name_last_queue(&mut method, &self.topology);
        }
        if let Some(name) = queue_name(&mut method)
            && let Some(current) = self.topology.renamed(name)
        {
            *name = current.clone();
        }

        let prefetch = prefetch.or(record.settings.prefetch).unwrap_or(0);
        if kind == MethodKind::BasicConsume {
            self.align_prefetch(channel, prefetch)?;
        }

        let id = self.client.submit(channel, &method)?;
        let Some(record) = self.records.get_mut(channel) else { return Ok(id) };
        record.last_request = Some(id);
        match &method {
            Method::ConfirmSelect(_) => record.settings.mode = ChannelMode::Confirm,
            Method::TxSelect(_) => record.settings.mode = ChannelMode::Transactional,
            Method::BasicQos(qos) if qos.global => {
                record.settings.global_prefetch = Some(qos.prefetch_count)
            }
            Method::BasicQos(qos) => {
                record.settings.prefetch = Some(qos.prefetch_count);
                record.sent_prefetch = qos.prefetch_count;
            }
            Method::TxCommit(_) => {
                (record.has_work_at_risk, record.given_back) = Default::default()
            }
            Method::TxRollback(_) => record.has_work_at_risk = false,
            Method::BasicGet(get) if get.queue.is_empty() => {
                self.topology.note_use(&record.last_queue, self.now);
            }
            Method::BasicGet(get) => self.topology.note_use(&get.queue, self.now),
            // The next login needs the new secret even if a loss takes the reply.
            Method::ConnectionUpdateSecret(update) => {
                for config in &mut self.endpoints {
                    config.password = update.new_secret.clone().into_owned();
                }
            }
            _ => {}
        }
        if self.policy.enabled && is_recorded(kind) {
            record.pending.push_back(Pending {
                id: id.expects_reply().then_some(id),
                asked: Some(Asked {
                    method: method.into_owned(),
                    prefetch,
                    at: self.now,
                    replaces: None,
                }),
            });
            record.apply_no_waits(&mut self.topology, self.now);
        }
        if !id.expects_reply() {
            self.plan_sweep();
        }
        if kind == MethodKind::TxRollback {
            self.after_rollback(channel);
        }
        Ok(id)
    }

    /// Sends a request of recovery's own, whose reply the application does not see. `None` means
    /// that the channel or the connection is ending, which an event will tell.
    pub(super) fn ask(&mut self, channel: ChannelId, method: Method<'_>) -> Option<RequestId> {
        self.try_ask(channel, method).ok()
    }

    pub(super) fn try_ask(
        &mut self,
        channel: ChannelId,
        method: Method<'_>,
    ) -> Result<RequestId, Error> {
        let id = self.client.request(channel, method)?;
        if let Some(record) = self.records.get_mut(channel) {
            record.last_request = Some(id);
            record.pending.push_back(Pending { id: Some(id), asked: None });
        }
        Ok(id)
    }
}

fn copy_of(method: &BasicPublish<'_>, content: &Content<'_>) -> Result<Message<'static>, Error> {
    Message::new(method.clone(), Content::new(content.body()).properties(content.as_properties()))
}

/// The error for a channel that lost work with its connection. Lost publishes are reported once; a
/// lost transaction is reported until it is ended.
#[cold]
fn interruption(record: &mut Record, ends_transaction: bool) -> Error {
    if record.settings.mode != ChannelMode::Transactional {
        record.is_interrupted = false;
        return Error::MessagesMayBeLost;
    }
    if ends_transaction {
        record.is_interrupted = false;
        record.has_work_at_risk = false;
    }
    Error::TransactionAborted
}
