//! The topology as the application left it, worked out from its own requests and events alone.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::*;

/// The source, the destination and the key. No queue shares its name with an exchange.
type Binding = (String, String, String);

struct Consumer {
    queue: String,
    /// False once its queue has been deleted.
    is_attached: bool,
}

/// A server-named queue goes by its first name.
#[derive(Default)]
pub struct Intent {
    pub exchanges: BTreeSet<String>,
    /// With the name that each has now.
    pub queues: BTreeMap<String, String>,
    pub bindings: BTreeSet<Binding>,
    auto_delete: BTreeSet<String>,
    consumers: BTreeMap<(ChannelId, String), Consumer>,
}

fn binding(method: &Method<'_>) -> Option<Binding> {
    let (source, destination, key) = match method {
        Method::QueueBind(m) => (&m.exchange, &m.queue, &m.routing_key),
        Method::QueueUnbind(m) => (&m.exchange, &m.queue, &m.routing_key),
        Method::ExchangeBind(m) => (&m.source, &m.destination, &m.routing_key),
        Method::ExchangeUnbind(m) => (&m.source, &m.destination, &m.routing_key),
        _ => return None,
    };
    Some((source.to_string(), destination.to_string(), key.to_string()))
}

impl Intent {
    pub fn size(&self) -> usize {
        self.exchanges.len() + self.queues.len() + self.bindings.len() + self.consumers.len()
    }

    pub fn consumers(&self) -> Vec<(ChannelId, String)> {
        self.consumers.keys().cloned().collect()
    }

    /// `reply` is `None` if a loss cut the request off. Then only a removal counts.
    pub fn apply(&mut self, channel: ChannelId, request: &Method<'_>, reply: Option<&Method<'_>>) {
        match (request, reply) {
            (Method::ExchangeDeclare(declare), Some(_)) => {
                self.exchanges.insert(declare.exchange.to_string());
                self.auto_delete.extend(declare.auto_delete.then(|| declare.exchange.to_string()));
            }
            (Method::QueueDeclare(declare), Some(Method::QueueDeclareOk(ok))) => {
                self.queues.insert(ok.queue.to_string(), ok.queue.to_string());
                self.auto_delete.extend(declare.auto_delete.then(|| ok.queue.to_string()));
            }
            (Method::QueueBind(_) | Method::ExchangeBind(_), Some(_)) => {
                self.bindings.extend(binding(request));
            }
            (Method::BasicConsume(consume), Some(Method::BasicConsumeOk(ok))) => {
                let consumer = Consumer { queue: consume.queue.to_string(), is_attached: true };
                self.consumers.insert((channel, ok.consumer_tag.to_string()), consumer);
            }
            (Method::QueueUnbind(_) | Method::ExchangeUnbind(_), _) => {
                self.unbind(&binding(request).unwrap());
            }
            (Method::ExchangeDelete(delete), _) => self.delete(&delete.exchange.to_string()),
            (Method::QueueDelete(delete), _) => self.delete(&delete.queue.to_string()),
            (Method::BasicCancel(cancel), _) => {
                self.cancel(channel, &cancel.consumer_tag.to_string());
            }
            _ => {}
        }
    }

    pub fn cancel(&mut self, channel: ChannelId, tag: &str) {
        let Some(Consumer { queue, is_attached: true }) =
            self.consumers.remove(&(channel, tag.into()))
        else {
            return;
        };
        if self.auto_delete.contains(&queue) && self.consumers_of(&queue) == 0 {
            self.delete_if_declared(&queue);
        }
    }

    fn consumers_of(&self, queue: &str) -> usize {
        self.consumers.values().filter(|c| c.is_attached && c.queue == queue).count()
    }

    fn unbind(&mut self, binding @ (source, ..): &Binding) {
        if self.bindings.remove(binding)
            && self.auto_delete.contains(source)
            && !self.bindings.iter().any(|other| other.0 == *source)
        {
            self.delete_if_declared(source);
        }
    }

    fn delete_if_declared(&mut self, name: &str) {
        if self.is_declared(name) {
            self.delete(name);
        }
    }

    fn delete(&mut self, name: &str) {
        self.exchanges.remove(name);
        self.queues.remove(name);
        self.consumers.values_mut().for_each(|c| c.is_attached &= c.queue != name);
        let touching = self.bindings.iter().filter(|(from, to, _)| from == name || to == name);
        Vec::from_iter(touching.cloned()).iter().for_each(|binding| self.unbind(binding));
    }

    fn is_declared(&self, name: &str) -> bool {
        self.exchanges.contains(name) || self.queues.contains_key(name)
    }

    fn first_name(&self, current: String) -> String {
        self.queues.iter().find(|(_, name)| **name == current).map_or(current, |(k, _)| k.clone())
    }

    pub fn on_event(&mut self, event: &Event<'_>) {
        match event {
            Event::ChannelClosed { channel, .. } => {
                let own = self.consumers().into_iter().filter(|(on, _)| on == channel);
                own.for_each(|(_, tag)| self.cancel(*channel, &tag));
            }
            Event::Client(ClientEvent::Cancelled { channel, consumer_tag }) => {
                let ended = self.consumers.remove(&(*channel, consumer_tag.to_string()));
                ended.into_iter().filter(|c| c.is_attached).for_each(|c| self.delete(&c.queue));
            }
            Event::QueueRenamed { old, new } => {
                let name = self.queues.values_mut().find(|name| *old == name.as_str());
                *name.expect("a queue that nobody has is renamed") = new.to_string();
            }
            Event::NotRestored { entity, cause } => panic!("{entity} is not restored: {cause}"),
            Event::Waiting { entity, cause } => {
                let is_locked = cause.code() == Some(ReplyCode::RESOURCE_LOCKED);
                assert!(is_locked || self.may_lack_an_end(entity), "{entity} waits: {cause}");
            }
            _ => {}
        }
    }

    /// Whether it hangs on something that a request with no known outcome had left behind, or that
    /// the broker may delete with a dead connection.
    fn may_lack_an_end(&self, entity: &Entity) -> bool {
        let may_lack = |name: String| !self.is_declared(&name) || self.auto_delete.contains(&name);
        match entity {
            Entity::Binding { source, destination, .. } => {
                may_lack(source.to_string()) || may_lack(self.first_name(destination.to_string()))
            }
            Entity::Consumer { channel, consumer_tag } => {
                may_lack(self.consumers[&(*channel, consumer_tag.to_string())].queue.clone())
            }
            _ => false,
        }
    }

    fn bindings_to(&self, queue: &str) -> Vec<String> {
        let own =
            self.bindings.iter().filter(|(from, to, _)| to == queue && self.is_declared(from));
        own.map(|(source, _, key)| format!("{source}:{key}")).collect()
    }

    /// Requests with no known outcome may have left the broker with more. It may also have
    /// auto-deleted a queue unseen, when it dropped a dead connection's consumer.
    pub fn check_is_part_of(&self, broker: &Model) {
        for (key, name) in &self.queues {
            let found = broker.queue(name).map_or(0, |queue| queue.consumers);
            assert_eq!(found, self.consumers_of(key), "consumers of {name}");
            if !self.auto_delete.contains(key) {
                let found = bindings(broker, name);
                let missing = self.bindings_to(key).into_iter().find(|b| !found.contains(b));
                assert_eq!(missing, None, "a binding of {name} is missing");
            }
        }
    }

    pub fn check_queues_are_all_of(&self, broker: &Model) {
        let found = broker.queues().into_iter().map(|queue| queue.name.to_string());
        let found = found.map(|name| (bindings(broker, &name), consumers(broker, &name), name));
        let wanted = self.queues.iter();
        let wanted =
            wanted.map(|(key, name)| (self.bindings_to(key), self.consumers_of(key), name.clone()));
        assert_eq!(BTreeSet::from_iter(found), BTreeSet::from_iter(wanted), "the queues differ");
    }

    /// The broker does not list its exchanges, so those are read from a recovery's requests.
    pub fn check_exchanges_are_all_in(&self, sent: &[Method<'_>]) {
        let declared = sent.iter().filter_map(|method| match method {
            Method::ExchangeDeclare(it) if !it.passive => Some(it.exchange.to_string()),
            _ => None,
        });
        assert_eq!(BTreeSet::from_iter(declared), self.exchanges, "the exchanges differ");
        let is_inner =
            |(from, to, _): &Binding| [from, to].iter().all(|e| self.exchanges.contains(*e));
        let bound = BTreeSet::from_iter(sent.iter().filter_map(binding).filter(is_inner));
        assert_eq!(
            bound,
            self.bindings.iter().filter(|b| is_inner(b)).cloned().collect(),
            "the bindings of exchanges differ"
        );
    }
}
