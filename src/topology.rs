//! Exchanges, queues and bindings as plain data.

use alloc::vec::Vec;

use crate::method::{ExchangeBind, ExchangeDeclare, Method, QueueBind, QueueDeclare};

/// Exchanges, queues and bindings, to be declared together in one round trip.
///
/// They may be added in any order, since the bindings are declared last.
///
/// ```
/// use amqp_sansio::method::{ExchangeDeclare, QueueBind, QueueDeclare};
/// use amqp_sansio::{ExchangeKind, Topology};
///
/// let topology = Topology::new()
///     .exchange(ExchangeDeclare::new("events", ExchangeKind::Topic))
///     .queue(QueueDeclare::new("orders").quorum())
///     .queue("audit")
///     .bind(QueueBind::new("orders", "events", "order.*"))
///     .bind(QueueBind::new("audit", "events", "#"));
/// assert_eq!(topology.requests().count(), 5);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topology {
    /// The exchanges.
    pub exchanges: Vec<ExchangeDeclare<'static>>,
    /// The queues. Each needs a name.
    pub queues: Vec<QueueDeclare<'static>>,
    /// The bindings of queues.
    pub bindings: Vec<QueueBind<'static>>,
    /// The bindings from one exchange to another.
    pub exchange_bindings: Vec<ExchangeBind<'static>>,
}

impl Topology {
    /// An empty one.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an exchange.
    #[must_use]
    pub fn exchange(mut self, exchange: ExchangeDeclare<'_>) -> Self {
        self.exchanges.push(exchange.into_owned());
        self
    }

    /// Adds a queue. A bare name is a durable queue.
    #[must_use]
    pub fn queue<'m>(mut self, queue: impl Into<QueueDeclare<'m>>) -> Self {
        self.queues.push(queue.into().into_owned());
        self
    }

    /// Adds a queue's binding.
    #[must_use]
    pub fn bind(mut self, binding: QueueBind<'_>) -> Self {
        self.bindings.push(binding.into_owned());
        self
    }

    /// Adds a binding from one exchange to another.
    #[must_use]
    pub fn bind_exchange(mut self, binding: ExchangeBind<'_>) -> Self {
        self.exchange_bindings.push(binding.into_owned());
        self
    }

    /// The requests that declare it, in an order in which none needs a later one. Each asks for a
    /// reply.
    pub fn requests(&self) -> impl Iterator<Item = Method<'static>> {
        let exchanges = self.exchanges.iter().map(|it| it.clone().no_wait(false).into());
        let queues = self.queues.iter().map(|it| it.clone().no_wait(false).into());
        let inner = self.exchange_bindings.iter().map(|it| it.clone().no_wait(false).into());
        let bindings = self.bindings.iter().map(|it| it.clone().no_wait(false).into());
        exchanges.chain(queues).chain(inner).chain(bindings)
    }
}
