//! From a publish to its queues: checks, routing, returns, confirms and transactions.

use std::collections::BTreeMap;
use std::sync::Arc;

use amqp_sansio::method::{BasicPublish, BasicReturn};
use amqp_sansio::server::{Publish, Settlement};
use amqp_sansio::wire::DecodeError;
use amqp_sansio::{
    Content, Message, MethodKind, Overflow, Properties, PropertiesRef, Table, TableRef, Value,
};

use super::arguments::MAX_TTL;
use super::dead_letter::Death;
use super::queue::Stored;
use super::refusal::{Outcome, refuse};
use super::session::Origin;
use super::{Model, Name, QueueId};
use crate::config::Access;

/// What waits for a commit. A message is routed when it is published, as in RabbitMQ.
#[derive(Default)]
pub(super) struct Transaction {
    publishes: Vec<(Arc<Stored>, Vec<QueueId>, bool)>,
    pub(super) settlements: Vec<Settlement>,
}

/// A table as RabbitMQ keeps it: in the order of its keys, and with the first of any duplicates.
pub(super) fn sorted(table: TableRef<'_>) -> Table<'static> {
    let mut entries = BTreeMap::new();
    for (key, value) in table {
        entries.entry(key).or_insert(value);
    }
    Table::from_iter(entries)
}

/// The same body under another route and other properties, with its headers sorted.
pub(super) fn rewrite(
    message: &Message<'_>,
    exchange: &[u8],
    routing_key: &[u8],
    mut properties: Properties,
) -> Outcome<Message<'static>> {
    if let Some(headers) = properties.headers().map(sorted) {
        properties = properties.with_headers(&headers);
    }
    Ok(Message::new(
        BasicPublish::new(exchange, routing_key),
        Content::new(message.body()).properties(&properties),
    )?)
}

fn ttl_of(properties: PropertiesRef<'_>) -> Outcome<Option<u64>> {
    let Some(text) = properties.expiration() else { return Ok(None) };
    match text.as_str().and_then(|text| text.parse().ok()) {
        Some(ttl @ ..=MAX_TTL) => Ok(Some(ttl)),
        _ => refuse!(PRECONDITION_FAILED, "invalid expiration '{text}': no_integer"),
    }
}

fn extra_keys_of(properties: PropertiesRef<'_>) -> Outcome<Vec<Name>> {
    let mut keys = Vec::new();
    for (name, value) in properties
        .headers()
        .into_iter()
        .flatten()
        .filter(|(name, _)| *name == "CC" || *name == "BCC")
    {
        let Value::Array(values) = value else {
            return refuse!(
                PRECONDITION_FAILED,
                "invalid message: {{unacceptable_type_in_header,\"{name}\"}}"
            );
        };
        keys.extend(values.iter().filter_map(|value| {
            if let Value::Text(key) = value { Some(key.into_owned()) } else { None }
        }));
    }
    Ok(keys)
}

impl Model {
    pub(super) fn on_publish(&mut self, from: Origin, publish: Publish<'_>) {
        let outcome = self.publish(from, publish);
        self.refuse_on(outcome, from, MethodKind::BasicPublish);
    }

    fn publish(
        &mut self,
        from: Origin,
        Publish { id, mandatory, message, .. }: Publish<'_>,
    ) -> Outcome {
        self.check_publish(from, &message)?;
        let reply_to = self.reply_address(from, message.properties())?;
        let stored = self.store(message, reply_to)?;
        let mut targets = std::mem::take(&mut self.targets);
        self.route(from.virtual_host, &stored, &mut targets);

        if let Some(transaction) = &mut self.channel(from)?.transaction {
            transaction.publishes.push((stored, targets, mandatory));
        } else {
            let is_taken = !(id.is_some() && self.faults.take_nack())
                && self.distribute(from, &stored, &targets, mandatory)?;
            self.targets = targets;
            let server = &mut self.session(from)?.server;
            id.map_or(Ok(()), |id| if is_taken { server.confirm(id) } else { server.nack(id) })?;
        }
        Ok(())
    }

    fn check_publish(&self, from: Origin, message: &Message<'_>) -> Outcome {
        let (host, name) = (&self.virtual_hosts[from.virtual_host], message.exchange());
        let Some(session) = self.sessions.get(&from.connection) else { return Ok(()) };
        session.permit(Access::Write, host.exchange_named(&name))?;
        if !name.is_empty() && host.exchange(&name)?.internal {
            return refuse!(
                ACCESS_REFUSED,
                "cannot publish to internal {}",
                host.exchange_named(&name)
            );
        }
        match message.properties().user_id().filter(|claimed| *claimed != session.user) {
            Some(claimed) => refuse!(
                PRECONDITION_FAILED,
                "user_id property set to '{claimed}' but authenticated user was '{}'",
                session.user
            ),
            None => Ok(()),
        }
    }

    pub(super) fn store(
        &self,
        message: Message<'_>,
        reply_to: Option<String>,
    ) -> Outcome<Arc<Stored>> {
        let properties = message.properties();
        // RabbitMQ relays headers of any depth, but none that it cannot parse.
        if let Some(error) = properties.headers_error().filter(|e| *e != DecodeError::TooDeep) {
            return refuse!(INTERNAL_ERROR, "unreadable headers: {error}");
        }
        let (ttl, extra_keys) = (ttl_of(properties)?, extra_keys_of(properties)?);
        let is_untidy = |headers: TableRef<'_>| {
            !headers.iter().is_sorted_by(|a, b| a.0 < b.0) || headers.get("BCC").is_some()
        };
        let message = if reply_to.is_some() || properties.headers().is_some_and(is_untidy) {
            let changed =
                reply_to.into_iter().fold(properties.into_owned(), Properties::with_reply_to);
            rewrite(
                &message,
                &message.exchange(),
                &message.routing_key(),
                changed.without_header("BCC"),
            )?
        } else {
            message.into_owned()
        };
        Ok(Stored::new(message, extra_keys, ttl, false, 0, &self.memory))
    }

    pub(super) fn route(&self, virtual_host: usize, stored: &Stored, targets: &mut Vec<QueueId>) {
        let (host, message) = (&self.virtual_hosts[virtual_host], &stored.message);
        let (key, headers) =
            (message.routing_key().as_bytes(), message.properties().headers().unwrap_or_default());
        if stored.extra_keys.is_empty() {
            return host.route(&message.exchange(), &[key], headers, targets);
        }
        let keys =
            Vec::from_iter([key].into_iter().chain(stored.extra_keys.iter().map(Name::as_bytes)));
        host.route(&message.exchange(), &keys, headers, targets);
    }

    /// Hands a message to its queues or back to its publisher, and tells whether no queue refused it.
    fn distribute(
        &mut self,
        from: Origin,
        stored: &Arc<Stored>,
        targets: &[QueueId],
        mandatory: bool,
    ) -> Outcome<bool> {
        if targets.is_empty()
            && !self.deliver_reply(from.virtual_host, &stored.message)
            && mandatory
        {
            let message = &stored.message;
            let method = BasicReturn::no_route(message.exchange(), message.routing_key());
            self.session(from)?.server.send_return(from.channel, &method, message)?;
        }
        Ok(targets.iter().filter(|queue| !self.enqueue(**queue, stored.clone())).count() == 0)
    }

    /// Tells whether the queue took the message.
    pub(super) fn enqueue(&mut self, id: QueueId, stored: Arc<Stored>) -> bool {
        let now = self.clock();
        let Some(queue) = self.queues.get_mut(&id) else { return true };
        let (size, overflow) = (stored.message.body().len(), queue.arguments.overflow);
        let entry = queue.entry_for(stored, now);
        let rejects =
            matches!(overflow, Some(Overflow::RejectPublish | Overflow::RejectPublishDeadLetter));
        if rejects && queue.overflows_with(1, size) {
            if overflow == Some(Overflow::RejectPublishDeadLetter) {
                self.kill(id, entry, Death::MaxLength);
            }
            return false;
        }
        // A waiting consumer gets the message before a TTL of zero or a length limit can drop it.
        if let Some(consumer) = (queue.ready() == 0).then(|| self.next_consumer(id)).flatten() {
            self.deliver(consumer, id, entry);
        } else if let Some(queue) = self.queues.get_mut(&id) {
            queue.insert(entry);
            self.stir(id);
        }
        true
    }

    pub(super) fn on_commit(&mut self, from: Origin) -> Outcome {
        let Transaction { publishes, settlements } =
            self.channel(from)?.transaction.replace(Transaction::default()).unwrap_or_default();
        let mut is_whole = true;
        for (stored, targets, mandatory) in publishes {
            is_whole &= self.distribute(from, &stored, &targets, mandatory)?;
            self.finish_work();
        }
        settlements.iter().for_each(|settlement| self.settle(from, settlement));
        if is_whole { Ok(()) } else { refuse!(PRECONDITION_FAILED, "partial tx completion") }
    }
}
