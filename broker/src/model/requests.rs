//! Each request: who may make it, what it names, and its reply.

use amqp_sansio::method::*;
use amqp_sansio::{RequestId, Table, Text};

use super::exchange::{Destination, Inbound};
use super::refusal::{Outcome, refuse};
use super::replies::REPLY_TO;
use super::session::Origin;
use super::{Model, Name, QueueId};
use crate::config::Access;

/// RabbitMQ drops line ends from the names of queues and exchanges, and refuses what is not UTF-8.
fn clean(name: &[u8]) -> Outcome<Name> {
    match str::from_utf8(name) {
        Ok(name) => Ok(name.replace(['\r', '\n'], "").into()),
        Err(_) => refuse!(FRAME_ERROR, "Malformed UTF-8 in shortstr"),
    }
}

fn named_exchange(name: &[u8]) -> Outcome<Name> {
    match clean(name)? {
        name if name.is_empty() => {
            refuse!(ACCESS_REFUSED, "operation not permitted on the default exchange")
        }
        name => Ok(name),
    }
}

impl Model {
    pub(super) fn on_request(
        &mut self,
        from: Origin,
        id: RequestId,
        method: Method<'_>,
    ) -> Outcome {
        let reply: Option<Method<'_>> = match method {
            Method::QueueDeclare(declare) => Some(self.on_queue_declare(from, declare)?.into()),
            Method::QueuePurge(purge) => {
                let queue = self.usable_queue(from, &purge.queue, Access::Read)?;
                let message_count =
                    self.queues.get_mut(&queue).map_or(0, |queue| queue.purge().count() as u32);
                Some(QueuePurgeOk { message_count }.into())
            }
            Method::QueueDelete(delete) => {
                Some(QueueDeleteOk { message_count: self.on_queue_delete(from, &delete)? }.into())
            }
            Method::BasicGet(get) => {
                let queue = self.usable_queue(from, &get.queue, Access::Read)?;
                return self.on_get(from, id, queue, get.no_ack);
            }
            method => self.on_plain_request(from, method).map(|()| None)?,
        };
        let server = &mut self.session(from)?.server;
        Ok(match reply {
            Some(reply) => server.reply(id, reply),
            None => server.accept(id),
        }?)
    }

    /// The requests whose reply says nothing but yes.
    fn on_plain_request(&mut self, from: Origin, method: Method<'_>) -> Outcome {
        match method {
            Method::ExchangeDeclare(declare) => self.on_exchange_declare(from, &declare),
            Method::ExchangeDelete(delete) => self.on_exchange_delete(from, &delete),
            Method::ExchangeBind(m) => self.on_exchange_binding(
                from,
                &m.destination,
                &m.source,
                &m.routing_key,
                &m.arguments,
                true,
            ),
            Method::ExchangeUnbind(m) => self.on_exchange_binding(
                from,
                &m.destination,
                &m.source,
                &m.routing_key,
                &m.arguments,
                false,
            ),
            Method::QueueBind(m) => self.on_queue_binding(
                from,
                &m.queue,
                &m.exchange,
                &m.routing_key,
                &m.arguments,
                true,
            ),
            Method::QueueUnbind(m) => self.on_queue_binding(
                from,
                &m.queue,
                &m.exchange,
                &m.routing_key,
                &m.arguments,
                false,
            ),
            Method::BasicQos(qos) => self.on_qos(from, &qos),
            Method::BasicConsume(consume) => {
                clean(&consume.consumer_tag)?;
                let is_for_replies = consume.queue == REPLY_TO;
                let queue = (!is_for_replies)
                    .then(|| self.usable_queue(from, &consume.queue, Access::Read));
                self.on_consume(from, queue.transpose()?, &consume)
            }
            Method::BasicCancel(cancel) => {
                let consumer = self.channel(from)?.consumers.get(&cancel.consumer_tag[..]).copied();
                consumer.into_iter().for_each(|consumer| self.remove_consumer(consumer));
                Ok(())
            }
            Method::BasicRecover(_) | Method::BasicRecoverAsync(_) => self.on_recover(from),
            Method::TxSelect(_) => {
                self.channel(from)?.transaction.get_or_insert_default();
                Ok(())
            }
            Method::TxRollback(_) => self.on_rollback(from),
            Method::TxCommit(_) => self.on_commit(from),
            // The core sees to confirm.select and flow, and any secret will do for a password login.
            _ => Ok(()),
        }
    }

    /// An empty name means the queue that the channel declared last.
    fn queue_name(&mut self, from: Origin, name: &[u8]) -> Outcome<Name> {
        match (name, &self.channel(from)?.last_queue) {
            ([], Some(last)) => Ok(last.clone()),
            ([], None) => refuse!(NOT_FOUND, "no previously declared queue"),
            _ => clean(name),
        }
    }

    fn existing_queue(&self, from: Origin, name: &[u8]) -> Outcome<QueueId> {
        let id = self.virtual_hosts[from.virtual_host].queue(name)?;
        self.check_unlocked(from, id).map(|()| id)
    }

    fn permitted_queue(&mut self, from: Origin, name: &[u8], access: Access) -> Outcome<Name> {
        let name = self.queue_name(from, name)?;
        self.permit(from, access, self.virtual_hosts[from.virtual_host].queue_named(&name))
            .map(|()| name)
    }

    fn usable_queue(&mut self, from: Origin, name: &[u8], access: Access) -> Outcome<QueueId> {
        let name = self.permitted_queue(from, name, access)?;
        self.existing_queue(from, &name)
    }

    fn permitted_exchange(&self, from: Origin, name: &[u8], access: Access) -> Outcome<Name> {
        let name = named_exchange(name)?;
        self.permit(from, access, self.virtual_hosts[from.virtual_host].exchange_named(&name))
            .map(|()| name)
    }

    fn on_queue_declare(
        &mut self,
        from: Origin,
        mut declare: QueueDeclare<'_>,
    ) -> Outcome<QueueDeclareOk<'static>> {
        declare.queue = clean(&declare.queue)?;
        if declare.queue.starts_with(REPLY_TO.as_bytes()) {
            return self.look_up_reply_address(from, declare.queue.into_owned());
        }
        // As in RabbitMQ 4.2.5, a passive declaration needs no permission.
        let id = if declare.passive {
            self.existing_queue(from, &declare.queue)?
        } else {
            self.declare(from.virtual_host, Some(from), &declare)?
        };
        self.note_use(id);
        self.expire_messages(id);
        let queue = &self.queues[&id];
        let reply = QueueDeclareOk {
            queue: queue.name.clone(),
            message_count: queue.message_count(),
            consumer_count: self.consumer_count(id) as u32,
        };
        self.channel(from)?.last_queue = Some(reply.queue.clone());
        Ok(reply)
    }

    fn on_queue_delete(&mut self, from: Origin, delete: &QueueDelete<'_>) -> Outcome<u32> {
        let name = self.permitted_queue(from, &delete.queue, Access::Configure)?;
        let Ok(id) = self.virtual_hosts[from.virtual_host].queue(&name) else { return Ok(0) };
        self.check_unlocked(from, id)?;
        let (queue, resource) =
            (&self.queues[&id], self.virtual_hosts[from.virtual_host].queue_named(&name));
        let message_count = queue.message_count();
        if delete.if_empty && message_count > 0 {
            return refuse!(PRECONDITION_FAILED, "{resource} not empty");
        }
        if delete.if_unused && !queue.consumers.is_empty() {
            return refuse!(PRECONDITION_FAILED, "{resource} in use");
        }
        self.delete_queue(id);
        Ok(message_count)
    }

    fn on_exchange_declare(&mut self, from: Origin, declare: &ExchangeDeclare<'_>) -> Outcome {
        if declare.passive {
            let name = named_exchange(&declare.exchange)?;
            return self.virtual_hosts[from.virtual_host].exchange(&name).map(drop);
        }
        let Some(kind) = super::exchange::parse_kind(&declare.kind) else {
            return refuse!(PRECONDITION_FAILED, "unknown exchange type '{}'", declare.kind);
        };
        let name = self.permitted_exchange(from, &declare.exchange, Access::Configure)?;
        self.declare_exchange(from, name, kind, declare)
    }

    fn on_exchange_delete(&mut self, from: Origin, delete: &ExchangeDelete<'_>) -> Outcome {
        let name = self.permitted_exchange(from, &delete.exchange, Access::Configure)?;
        let host = &self.virtual_hosts[from.virtual_host];
        if name.starts_with(b"amq.") {
            return refuse!(
                ACCESS_REFUSED,
                "deletion of system {} not allowed",
                host.exchange_named(&name)
            );
        }
        if delete.if_unused
            && host.exchanges.get(&name).is_some_and(|exchange| !exchange.bindings.is_empty())
        {
            return refuse!(PRECONDITION_FAILED, "{} in use", host.exchange_named(&name));
        }
        self.delete_exchanges(from.virtual_host, vec![name]);
        Ok(())
    }

    fn on_queue_binding(
        &mut self,
        from: Origin,
        queue: &[u8],
        source: &[u8],
        key: &Text<'_>,
        arguments: &Table<'_>,
        binds: bool,
    ) -> Outcome {
        let name = self.permitted_queue(from, queue, Access::Write)?;
        let source = self.permitted_exchange(from, source, Access::Read)?;
        let binding = Inbound::new(
            &source,
            if queue.is_empty() && key.is_empty() { &name } else { key },
            arguments,
        );
        let host = &self.virtual_hosts[from.virtual_host];
        if binds {
            let id = host.exchange(&source).and(host.queue(&name))?;
            return self.bind(from, binding, Destination::Queue(id));
        }
        if let Some(&id) =
            host.queues.get(&name).filter(|id| self.queues[id].inbound.contains(&binding))
        {
            self.check_unlocked(from, id)?;
            self.unbind(from.virtual_host, &binding, Destination::Queue(id));
        }
        Ok(())
    }

    fn on_exchange_binding(
        &mut self,
        from: Origin,
        destination: &[u8],
        source: &[u8],
        key: &[u8],
        arguments: &Table<'_>,
        binds: bool,
    ) -> Outcome {
        let destination = self.permitted_exchange(from, destination, Access::Write)?;
        let binding =
            Inbound::new(&self.permitted_exchange(from, source, Access::Read)?, key, arguments);
        if binds {
            return self.bind(from, binding, Destination::Exchange(destination));
        }
        self.unbind(from.virtual_host, &binding, Destination::Exchange(destination));
        Ok(())
    }
}
