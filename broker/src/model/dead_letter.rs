//! Republishing messages that a queue has given up, with their `x-death` history.

use amqp_sansio::wire::Property;
use amqp_sansio::{Array, Instant, Properties, Table, TableRef, Text, Value};

use super::publishing::rewrite;
use super::queue::{Entry, Stored};
use super::{Model, Name, QueueId};

#[derive(Clone, Copy)]
pub(super) enum Death {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

impl Death {
    fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }
}

/// It names its way, since its queue may be gone by the time it is republished.
pub(super) struct DeadLetter {
    entry: Entry,
    death: Death,
    virtual_host: usize,
    queue: Name,
    exchange: Name,
    routing_key: Option<Name>,
}

/// The `x-death` records, the latest first.
fn deaths(headers: TableRef<'_>) -> impl Iterator<Item = TableRef<'_>> {
    headers
        .get("x-death")
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
        .filter_map(Value::as_table)
}

fn says(record: TableRef<'_>, key: &str, text: &[u8]) -> bool {
    record.get(key).and_then(Value::as_bytes) == Some(text)
}

/// Whether the message has died in `queue` before, with no client's rejection since.
fn would_cycle(headers: TableRef<'_>, queue: &[u8]) -> bool {
    deaths(headers)
        .take_while(|record| !says(*record, "reason", b"rejected"))
        .any(|record| says(record, "queue", queue))
}

impl DeadLetter {
    fn properties(&self, time: u64) -> Properties {
        let (message, reason) = (&self.entry.stored.message, self.death.name());
        let (stored, properties) = (&self.entry.stored, message.properties());
        // RabbitMQ 4 overwrites a history that came from a client.
        let past = properties.headers().filter(|_| stored.has_died).unwrap_or_default();
        let is_repeat = |record: &TableRef<'_>| {
            says(*record, "queue", &self.queue) && says(*record, "reason", reason.as_bytes())
        };

        let record = match deaths(past).find(is_repeat) {
            Some(record) => {
                let count = record.get("count").and_then(Value::as_i64).unwrap_or(1);
                Table::from(record).with("count", count.saturating_add(1))
            }
            None => {
                // The header stays when a dead-letter routing key has replaced its keys.
                let cc = properties.header("CC").filter(|_| !stored.extra_keys.is_empty());
                let copied_to = cc.and_then(Value::as_array).into_iter().flatten();
                Table::from_iter(properties.expiration().map(|ttl| ("original-expiration", ttl)))
                    .with("count", 1i64)
                    .with("reason", reason)
                    .with("queue", &self.queue)
                    .with("time", Value::Timestamp(time))
                    .with("exchange", message.exchange())
                    .with(
                        "routing-keys",
                        Array::from_iter(
                            [Value::Text(message.routing_key())].into_iter().chain(copied_to),
                        ),
                    )
            }
        };
        let history = Array::from_iter(
            [record.view()].into_iter().chain(deaths(past).filter(|record| !is_repeat(record))),
        );

        let mut changed =
            properties.into_owned().without(Property::Expiration).with_header("x-death", history);
        for (what, value) in [
            ("reason", Text::from(reason)),
            ("queue", self.queue.clone()),
            ("exchange", message.exchange().into()),
        ] {
            if !stored.has_died {
                changed = changed.with_header(format!("x-first-death-{what}"), &value);
            }
            changed = changed.with_header(format!("x-last-death-{what}"), value);
        }
        changed
    }
}

impl Model {
    /// Drops a message, by way of the queue's dead-letter exchange if it has one.
    pub(super) fn kill(&mut self, id: QueueId, entry: Entry, death: Death) {
        if let Some(queue) = self.queues.get(&id)
            && let Some(exchange) = queue.arguments.dead_letter_exchange.clone()
        {
            let (virtual_host, routing_key) =
                (queue.virtual_host, queue.arguments.dead_letter_routing_key.clone());
            self.dead_letters.push_back(DeadLetter {
                entry,
                death,
                virtual_host,
                queue: queue.name.clone(),
                exchange,
                routing_key,
            });
        }
    }

    pub(super) fn republish(&mut self, letter: DeadLetter) {
        let old = &letter.entry.stored;
        let properties = letter.properties((self.epoch + (self.clock() - Instant::ZERO)).as_secs());
        let (routing_key, extra_keys) = match &letter.routing_key {
            Some(key) => (key.view(), Vec::new()),
            None => (old.message.routing_key(), old.extra_keys.clone()),
        };
        let Ok(message) = rewrite(&old.message, &letter.exchange, &routing_key, properties) else {
            return tracing::warn!(queue = %letter.queue, "dropped a dead letter whose history nests too deeply");
        };
        // A classic queue counts none, but passes on those that the message came with.
        let failures = letter.entry.failures.max(old.failures);
        let (stored, mut targets) =
            (Stored::new(message, extra_keys, None, true, failures, &self.memory), Vec::new());
        self.route(letter.virtual_host, &stored, &mut targets);
        let headers = stored.message.properties().headers().unwrap_or_default();
        for id in targets {
            if !would_cycle(headers, &self.queues[&id].name) {
                self.enqueue(id, stored.clone());
            }
        }
    }
}
