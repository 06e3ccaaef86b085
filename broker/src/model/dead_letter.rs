//! Republishing messages that were rejected, expired or overflowed, with their `x-death` history.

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
}

impl Death {
    fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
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
        let (properties, headers) =
            (message.properties(), message.properties().headers().unwrap_or_default());
        let is_repeat = |record: &TableRef<'_>| {
            says(*record, "queue", &self.queue) && says(*record, "reason", reason.as_bytes())
        };

        let record = match deaths(headers).find(is_repeat) {
            Some(record) => {
                let count = record.get("count").and_then(Value::as_i64).unwrap_or(1);
                Table::from(record).with("count", count.saturating_add(1))
            }
            None => {
                let copied_to = headers.get("CC").and_then(Value::as_array).into_iter().flatten();
                let record = Table::new()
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
                    );
                properties
                    .expiration()
                    .into_iter()
                    .fold(record, |record, ttl| record.with("original-expiration", ttl))
            }
        };
        let history = Array::from_iter(
            [record.view()].into_iter().chain(deaths(headers).filter(|record| !is_repeat(record))),
        );

        let mut changed =
            properties.into_owned().without(Property::Expiration).with_header("x-death", history);
        for (what, value) in [
            ("reason", Text::from(reason)),
            ("queue", self.queue.clone()),
            ("exchange", message.exchange().into()),
        ] {
            let first = format!("x-first-death-{what}");
            if headers.get(&first).is_none() {
                changed = changed.with_header(first, &value);
            }
            changed = changed.with_header(format!("x-last-death-{what}"), value);
        }
        if self.routing_key.is_some() { changed.without_header("CC") } else { changed }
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
        let Ok(message) = rewrite(&old.message, &letter.exchange, &routing_key, &properties) else {
            return tracing::warn!(queue = %letter.queue, "dropped a dead letter whose history nests too deeply");
        };
        let (stored, mut targets) =
            (Stored::new(message, extra_keys, None, &self.memory), Vec::new());
        self.route(letter.virtual_host, &stored, &mut targets);
        for id in targets {
            if !would_cycle(properties.headers().unwrap_or_default(), &self.queues[&id].name) {
                self.enqueue(id, stored.clone());
            }
        }
    }
}
