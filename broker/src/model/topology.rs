//! Making and deleting queues, exchanges and bindings, with all that follows from it.

use std::collections::BTreeSet;

use amqp_sansio::method::{ExchangeDeclare, QueueDeclare};
use amqp_sansio::{ExchangeKind, TableRef};

use super::arguments::{QueueArguments, Reader};
use super::exchange::{Destination, Exchange, Inbound, match_mode};
use super::queue::Queue;
use super::refusal::{Outcome, Resource, check_same, refuse};
use super::session::Origin;
use super::{Model, Name, QueueId, Timer, VirtualHost};
use crate::config::Access;

fn locked<T>(queue: Resource<'_>) -> Outcome<T> {
    refuse!(
        RESOURCE_LOCKED,
        "cannot obtain exclusive access to locked {queue}. It could be originally declared on another \
         connection or the exclusive property value does not match that of the original declaration."
    )
}

fn check_not_reserved(resource: Resource<'_>) -> Outcome {
    if !resource.name.starts_with(b"amq.") {
        return Ok(());
    }
    refuse!(
        ACCESS_REFUSED,
        "{} name '{}' contains reserved prefix 'amq.*'",
        resource.kind,
        Name::from(resource.name.to_vec())
    )
}

impl VirtualHost {
    pub(super) fn queue(&self, name: &[u8]) -> Outcome<QueueId> {
        self.queues
            .get(name)
            .copied()
            .map_or_else(|| refuse!(NOT_FOUND, "no {}", self.queue_named(name)), Ok)
    }

    pub(super) fn exchange(&self, name: &[u8]) -> Outcome<&Exchange> {
        self.exchanges
            .get(name)
            .map_or_else(|| refuse!(NOT_FOUND, "no {}", self.exchange_named(name)), Ok)
    }
}

impl Model {
    /// Declares a queue for a client, or with no `from` for a test.
    pub(super) fn declare(
        &mut self,
        virtual_host: usize,
        from: Option<Origin>,
        declare: &QueueDeclare<'_>,
    ) -> Outcome<QueueId> {
        let id = QueueId(self.new_id());
        let host = &self.virtual_hosts[virtual_host];
        check_not_reserved(host.queue_named(&declare.queue))?;
        let name = if declare.queue.is_empty() {
            format!("amq.gen-{:022}", id.0).into()
        } else {
            declare.queue.clone().into_owned()
        };
        let resource = host.queue_named(&name);
        let permit =
            |access, resource| from.map_or(Ok(()), |from| self.permit(from, access, resource));
        permit(Access::Configure, resource)?;
        let owner = from.filter(|_| declare.exclusive).map(|from| from.connection);
        let durable = declare.durable && owner.is_none();

        if let Some(id) = host.queues.get(&name) {
            let current = &self.queues[id];
            if current.owner != owner {
                return locked(resource);
            }
            check_same(resource, "durable", durable, current.durable)?;
            check_same(resource, "auto_delete", declare.auto_delete, current.auto_delete)?;
            return QueueArguments::parse(declare, resource)?
                .check_equivalent(&current.arguments, resource)
                .map(|()| *id);
        }
        let arguments = QueueArguments::parse(declare, resource)?;
        if let Some(exchange) = &arguments.dead_letter_exchange {
            permit(Access::Read, resource)
                .and(permit(Access::Write, host.exchange_named(exchange)))?;
        }
        let mut queue = Queue::new(name.clone(), virtual_host, arguments, self.clock());
        (queue.durable, queue.auto_delete, queue.owner) = (durable, declare.auto_delete, owner);
        self.queues.insert(id, queue);
        self.virtual_hosts[virtual_host].queues.insert(name, id);
        owner
            .and_then(|owner| self.sessions.get_mut(&owner))
            .map(|session| session.exclusive_queues.insert(id));
        self.note_use(id);
        Ok(id)
    }

    /// Fails if the queue is another connection's.
    pub(super) fn check_unlocked(&self, from: Origin, id: QueueId) -> Outcome {
        let queue = &self.queues[&id];
        if queue.owner.is_none_or(|owner| owner == from.connection) {
            return Ok(());
        }
        locked(self.virtual_hosts[from.virtual_host].queue_named(&queue.name))
    }

    pub(super) fn delete_queue(&mut self, id: QueueId) {
        let Some(queue) = self.queues.remove(&id) else { return };
        self.virtual_hosts[queue.virtual_host].queues.remove(&queue.name);
        queue.timer.map(|at| self.queue_timers.remove(&(at, Timer::Queue(id))));
        queue
            .owner
            .and_then(|owner| self.sessions.get_mut(&owner))
            .map(|session| session.exclusive_queues.remove(&id));
        queue.consumers.iter().for_each(|consumer| self.cancel_consumer(*consumer));
        queue
            .inbound
            .iter()
            .for_each(|binding| self.unbind(queue.virtual_host, binding, Destination::Queue(id)));
    }

    pub(super) fn declare_exchange(
        &mut self,
        from: Origin,
        name: Name,
        kind: ExchangeKind,
        declare: &ExchangeDeclare<'_>,
    ) -> Outcome {
        let host = &self.virtual_hosts[from.virtual_host];
        let resource = host.exchange_named(&name);
        let alternate = Reader(&declare.arguments, resource).name("alternate-exchange");
        if let Some(current) = host.exchanges.get(&name) {
            check_same(resource, "type", Name::from(kind), current.kind.into())?;
            check_same(resource, "durable", declare.durable, current.durable)?;
            check_same(resource, "auto_delete", declare.auto_delete, current.auto_delete)?;
            check_same(resource, "internal", declare.internal, current.internal)?;
            return check_same(resource, "alternate-exchange", &alternate?, &current.alternate);
        }
        check_not_reserved(resource)?;
        let alternate = alternate?;
        if let Some(alternate) = &alternate {
            self.permit(from, Access::Read, resource).and(self.permit(
                from,
                Access::Write,
                host.exchange_named(alternate),
            ))?;
        }
        let mut exchange = Exchange::new(kind);
        (exchange.durable, exchange.auto_delete) = (declare.durable, declare.auto_delete);
        (exchange.internal, exchange.alternate) = (declare.internal, alternate);
        self.virtual_hosts[from.virtual_host].exchanges.insert(name, exchange);
        Ok(())
    }

    /// Deletes exchanges, and the auto-delete ones that lose their last binding by it.
    pub(super) fn delete_exchanges(&mut self, virtual_host: usize, mut names: Vec<Name>) {
        while let Some(name) = names.pop() {
            let Some(exchange) = self.virtual_hosts[virtual_host].exchanges.remove(&name) else {
                continue;
            };
            for (key, bound) in exchange.bindings {
                for (destination, arguments) in bound {
                    let binding = Inbound { source: name.clone(), key: key.clone(), arguments };
                    self.inbound(virtual_host, &destination)
                        .map(|inbound| inbound.remove(&binding));
                }
            }
            for binding in &exchange.inbound {
                names.extend(self.detach(
                    virtual_host,
                    binding,
                    Destination::Exchange(name.clone()),
                ));
            }
        }
    }

    pub(super) fn bind(
        &mut self,
        from: Origin,
        binding: Inbound,
        destination: Destination,
    ) -> Outcome {
        let host = &self.virtual_hosts[from.virtual_host];
        let kind = host.exchange(&binding.source)?.kind;
        if let Destination::Exchange(name) = &destination {
            host.exchange(name)?;
        }
        if kind == ExchangeKind::Headers {
            match_mode(TableRef::decode(&binding.arguments).unwrap_or_default())?;
        }
        if let Destination::Queue(id) = destination {
            self.check_unlocked(from, id)?;
        }
        let host = &mut self.virtual_hosts[from.virtual_host];
        if let Some(source) = host.exchanges.get_mut(&binding.source) {
            source.bind(&binding, destination.clone());
        }
        self.inbound(from.virtual_host, &destination).map(|inbound| inbound.insert(binding));
        Ok(())
    }

    pub(super) fn unbind(
        &mut self,
        virtual_host: usize,
        binding: &Inbound,
        destination: Destination,
    ) {
        self.inbound(virtual_host, &destination).map(|inbound| inbound.remove(binding));
        let spent = self.detach(virtual_host, binding, destination);
        self.delete_exchanges(virtual_host, Vec::from_iter(spent));
    }

    /// Removes a binding from its source, and names the source if that is now to be auto-deleted.
    fn detach(
        &mut self,
        virtual_host: usize,
        binding: &Inbound,
        destination: Destination,
    ) -> Option<Name> {
        let source = self.virtual_hosts[virtual_host].exchanges.get_mut(&binding.source)?;
        let is_spent =
            source.unbind(binding, destination) && source.auto_delete && source.bindings.is_empty();
        is_spent.then(|| binding.source.clone())
    }

    fn inbound(
        &mut self,
        virtual_host: usize,
        destination: &Destination,
    ) -> Option<&mut BTreeSet<Inbound>> {
        match destination {
            Destination::Queue(id) => Some(&mut self.queues.get_mut(id)?.inbound),
            Destination::Exchange(name) => {
                Some(&mut self.virtual_hosts[virtual_host].exchanges.get_mut(name)?.inbound)
            }
        }
    }
}
