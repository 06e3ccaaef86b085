//! What a test can see and do without a connection.

use std::collections::BTreeSet;
use std::time::Duration;

use amqp_sansio::method::{BasicPublish, QueueDeclare};
use amqp_sansio::{Content, Message, ReplyCode, Server, Text, TextRef};

use super::refusal::{Outcome, Refusal, refuse};
use super::{ConnectionId, Model, QueueId};

#[derive(Default)]
pub(super) struct Faults {
    nacks: u64,
    pub(super) alarm: Option<String>,
    pub(super) is_silent: bool,
}

impl Faults {
    pub(super) fn take_nack(&mut self) -> bool {
        let is_due = self.nacks > 0;
        self.nacks -= u64::from(is_due);
        is_due
    }
}

/// Names a queue: `"jobs"` in the virtual host `/`, or `("shop", "jobs")` in another.
#[derive(Clone, Copy, Debug)]
pub struct QueueName<'a> {
    virtual_host: &'a str,
    name: &'a [u8],
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for QueueName<'a> {
    fn from(name: &'a T) -> Self {
        ("/", name).into()
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<(&'a str, &'a T)> for QueueName<'a> {
    fn from((virtual_host, name): (&'a str, &'a T)) -> Self {
        Self { virtual_host, name: name.as_ref() }
    }
}

/// A queue, as it is at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueInfo {
    /// Where it is.
    pub virtual_host: String,
    /// Its name.
    pub name: Text<'static>,
    /// Whether it survives a restart.
    pub durable: bool,
    /// Whether it belongs to one connection.
    pub exclusive: bool,
    /// Whether it goes with its last consumer.
    pub auto_delete: bool,
    /// The messages that wait for delivery.
    pub ready: usize,
    /// The messages that are delivered and not yet settled.
    pub unsettled: usize,
    /// How many consumers it has.
    pub consumers: usize,
    /// The exchange and the key of each of its bindings.
    pub bindings: Vec<(Text<'static>, Text<'static>)>,
}

impl Model {
    /// Every queue, by virtual host and name.
    pub fn queues(&self) -> Vec<QueueInfo> {
        self.virtual_hosts
            .iter()
            .flat_map(|host| host.queues.values())
            .map(|id| self.describe(*id))
            .collect()
    }

    /// One queue, if it exists.
    pub fn queue<'n>(&self, name: impl Into<QueueName<'n>>) -> Option<QueueInfo> {
        self.look_up(name.into()).ok().map(|id| self.describe(id))
    }

    /// Copies of a queue's ready messages, in the order in which they would be delivered.
    pub fn messages<'n>(
        &self,
        queue: impl Into<QueueName<'n>>,
    ) -> Result<Vec<Message<'static>>, Refusal> {
        Ok(self.queues[&self.look_up(queue.into())?]
            .entries()
            .map(|entry| entry.stored.message.clone())
            .collect())
    }

    /// Declares a queue as a client would, but never exclusively.
    pub fn declare_queue(
        &mut self,
        virtual_host: &str,
        declare: QueueDeclare<'_>,
    ) -> Result<(), Refusal> {
        let size = amqp_sansio::Method::from(declare.clone()).encoded_size();
        size.map_err(|error| amqp_sansio::Error::Misuse(error.into()))?;
        self.declare(self.virtual_host(virtual_host)?, None, &declare)?;
        self.catch_up();
        Ok(())
    }

    /// Puts a message in a queue, as if by the default exchange. A queue that does not exist is
    /// declared durable, as a client's plain declaration would.
    pub fn seed<'n, 'c>(
        &mut self,
        queue: impl Into<QueueName<'n>>,
        content: impl Into<Content<'c>>,
    ) -> Result<(), Refusal> {
        let queue = queue.into();
        let stored = self.store(Message::new(BasicPublish::new("", queue.name), content)?, None)?;
        let id = match self.look_up(queue) {
            Ok(id) => id,
            Err(_) => self.declare(
                self.virtual_host(queue.virtual_host)?,
                None,
                &QueueDeclare::new(queue.name),
            )?,
        };
        let is_taken = self.enqueue(id, stored);
        self.catch_up();
        if is_taken {
            Ok(())
        } else {
            refuse!(PRECONDITION_FAILED, "queue '{}' is full", TextRef::from(queue.name))
        }
    }

    /// How many connections are open.
    pub fn connection_count(&self) -> usize {
        self.sessions.values().filter(|session| session.server.is_open()).count()
    }

    /// Moves forward the clock by which messages and queues expire and deliveries time out.
    /// Heartbeats are not affected.
    pub fn advance_clock(&mut self, by: Duration) {
        let goal = self.clock() + by;
        // Step by step, so that a message that expires into another queue can expire there too.
        while let Some(at) = self.queue_timers.first().map(|(at, _)| *at).filter(|at| *at <= goal) {
            self.skew += at - self.clock();
            self.set_time(self.now);
        }
        self.skew += goal - self.clock();
    }

    /// Drops and nacks the next `count` publishes that are in confirm mode.
    pub fn nack_publishes(&mut self, count: u64) {
        self.faults.nacks = count;
    }

    /// Raises an alarm: a connection that publishes is told `reason`, and that publish and all that
    /// follows it wait.
    pub fn block(&mut self, reason: &str) {
        self.faults.alarm = Some(reason[..reason.floor_char_boundary(255)].into());
    }

    /// Ends the alarm of [`block`](Self::block).
    pub fn unblock(&mut self) {
        self.faults.alarm = None;
        self.catch_up();
    }

    /// Closes every connection with a code and a text, as an operator does with 320.
    pub fn close_connections(&mut self, code: ReplyCode, text: &str) {
        self.for_each_connection(|server, now| server.close_with(code, text, now));
    }

    /// Drops every connection's socket, with no close.
    pub fn cut_connections(&mut self) {
        self.for_each_connection(|server, _| server.abort(amqp_sansio::Error::Aborted));
    }

    /// While silent, the broker reads and writes nothing and keeps its sockets, like a dead network.
    pub fn go_silent(&mut self, is_silent: bool) {
        self.faults.is_silent = is_silent;
        for id in self.connection_ids() {
            self.watch_heartbeats(id);
            self.touch(id);
        }
    }

    /// Simulates a crash and a start on the same port. Only durable exchanges and queues remain, with
    /// their bindings and their persistent messages.
    pub fn restart(&mut self) {
        // Out of reach for the moment, so that nothing is auto-deleted as its consumers go.
        let durable = Vec::from_iter(
            self.queues
                .iter()
                .filter(|(_, queue)| queue.durable && queue.auto_delete)
                .map(|(id, _)| *id),
        );
        let set_auto_delete = |model: &mut Self, is_on| {
            durable.iter().for_each(|id| {
                model.queues.get_mut(id).into_iter().for_each(|queue| queue.auto_delete = is_on)
            });
        };
        set_auto_delete(self, false);
        self.cut_connections();
        set_auto_delete(self, true);
        self.faults = Faults::default();

        for id in Vec::from_iter(self.queues.keys().copied()) {
            let Some(queue) = self.queues.get_mut(&id).filter(|queue| queue.durable) else {
                self.delete_queue(id);
                continue;
            };
            let keeps_all = queue.arguments.is_quorum;
            let kept = queue
                .purge()
                .filter(|entry| keeps_all || entry.stored.message.properties().is_persistent());
            kept.for_each(|entry| queue.insert(entry));
            self.note_use(id);
        }
        for index in 0..self.virtual_hosts.len() {
            let transient = self.virtual_hosts[index]
                .exchanges
                .iter()
                .filter(|(_, exchange)| !exchange.durable);
            self.delete_exchanges(index, transient.map(|(name, _)| name.clone()).collect());
        }
        self.catch_up();
    }

    pub(crate) fn shut_down(&mut self) {
        self.faults.is_silent = false;
        self.close_connections(
            ReplyCode::CONNECTION_FORCED,
            "CONNECTION_FORCED - broker forced connection closure with reason 'shutdown'",
        );
    }

    /// Does all first, so that no message is requeued to a connection that is about to go.
    fn for_each_connection(&mut self, change: impl Fn(&mut Server, amqp_sansio::Instant)) {
        self.sessions.values_mut().for_each(|session| change(&mut session.server, self.now));
        self.connection_ids().into_iter().for_each(|id| self.receive(id, &[]));
    }

    fn connection_ids(&self) -> BTreeSet<ConnectionId> {
        self.sessions.keys().copied().collect()
    }

    fn virtual_host(&self, name: &str) -> Outcome<usize> {
        let index = self.virtual_hosts.iter().position(|host| host.name == name);
        index.map_or_else(|| refuse!(NOT_ALLOWED, "vhost '{}' not found", TextRef::from(name)), Ok)
    }

    fn look_up(&self, QueueName { virtual_host, name }: QueueName<'_>) -> Outcome<QueueId> {
        self.virtual_hosts[self.virtual_host(virtual_host)?].queue(name)
    }

    fn describe(&self, id: QueueId) -> QueueInfo {
        let queue = &self.queues[&id];
        QueueInfo {
            virtual_host: self.virtual_hosts[queue.virtual_host].name.clone(),
            name: queue.name.clone(),
            durable: queue.durable,
            exclusive: queue.owner.is_some(),
            auto_delete: queue.auto_delete,
            ready: queue.ready(),
            unsettled: queue.unsettled,
            consumers: queue.consumers.len(),
            bindings: queue
                .inbound
                .iter()
                .map(|binding| (binding.source.clone(), binding.key.clone()))
                .collect(),
        }
    }
}
