use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use amqp_sansio::method::*;
use amqp_sansio::session::{self, ConsumerId, Session};
use amqp_sansio::{Table, Text, TextRef, client};

use super::{Channel, Delivery};
use crate::engine::Ticket;
use crate::{Error, Result};

impl Channel {
    /// Starts a consumer on a queue, given by its name or a [`BasicConsume`].
    ///
    /// By default each delivery needs an ack. Unless you [set a prefetch](Self::set_prefetch), the
    /// broker sends one message ahead at first, and more as you handle them quickly or in batches.
    ///
    /// ```no_run
    /// # use amqp_sansio_adapters::{Channel, Result};
    /// # async fn example(channel: Channel) -> Result<()> {
    /// let mut consumer = channel.consume("jobs").await?;
    /// while let Some(delivery) = consumer.recv().await? {
    ///     println!("{}", delivery.display_body());
    ///     delivery.ack()?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// Cancel-safe: a consumer that nobody gets is cancelled, and its deliveries are requeued.
    pub async fn consume<'m>(&self, queue: impl Into<BasicConsume<'m>>) -> Result<Consumer> {
        let consume = queue.into();
        let id =
            self.connection().call(|session| session.consume(self.id(), consume.clone())).await?;
        let (tag, taken, ticket) = Default::default();
        let mut consumer = Consumer { channel: self.clone(), id, tag, taken, ticket };
        let started = |session: &mut Session| session.poll_started(id).map(TextRef::into_owned);
        consumer.tag = self.connection().call(started).await?;
        Ok(consumer)
    }

    /// Fetches one message from a queue, given by its name or a [`BasicGet`], if it has one ready.
    /// A consumer is far faster for more than a few.
    ///
    /// Cancel-safe: a message that nobody gets is requeued.
    pub async fn get<'m>(&self, queue: impl Into<BasicGet<'m>>) -> Result<Option<Delivery>> {
        let get = queue.into();
        let send = |session: &mut Session| session.get(self.id(), get.clone());
        let fetched = self.connection().request(send, Session::poll_get).await?;
        Ok(fetched.map(|(delivery, remaining)| {
            let settler = delivery.needs_ack.then_some(self);
            Delivery::new(delivery, Some(remaining), settler)
        }))
    }
}

/// Why a consumer has ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ConsumerEnd {
    /// This side cancelled it.
    Cancelled,
    /// The broker cancelled it, as it does when the queue is deleted or its node fails.
    CancelledByBroker,
    /// Its channel or its connection ended, or it could not be restored, for this reason.
    Closed(Error),
}

/// The deliveries of one consumer. It is also a `Stream`.
///
/// If this side cancels or closes, the deliveries just end. Any other end is given once as an error.
/// Dropping it cancels the consumer and requeues the deliveries that it never gave out.
#[must_use = "a consumer is cancelled when it is dropped"]
pub struct Consumer {
    channel: Channel,
    id: ConsumerId,
    tag: Text<'static>,
    /// Deliveries that need no ack are taken many at a time, to be had without the lock.
    taken: VecDeque<client::Delivery<'static>>,
    ticket: Ticket,
}

impl Consumer {
    /// Waits for the next delivery. Gives `None` once the consumer has ended. Cancel-safe.
    #[inline]
    pub fn recv(&mut self) -> impl Future<Output = Result<Option<Delivery>>> {
        self.recv_timeout(Duration::MAX)
    }

    /// Like [`recv`](Self::recv), but fails with [`Error::Timeout`] if nothing comes in time. The
    /// consumer goes on. Cancel-safe.
    #[inline]
    pub fn recv_timeout(
        &mut self,
        timeout: Duration,
    ) -> impl Future<Output = Result<Option<Delivery>>> {
        Receiving { consumer: self, timeout }
    }

    #[inline(always)]
    pub(crate) fn poll_recv(
        &mut self,
        cx: &mut Context<'_>,
        timeout: Duration,
    ) -> Poll<Result<Option<Delivery>>> {
        if self.taken.is_empty() {
            ready!(self.poll_take(cx, timeout))?;
        } else {
            ready!(self.shared().poll_pace(cx));
        }
        // This is read first, so that the delivery is then moved straight to where its caller wants it.
        let needs_ack = self.taken.front().is_some_and(|delivery| delivery.needs_ack);
        Poll::Ready(match self.taken.pop_front() {
            Some(delivery) => {
                Ok(Some(Delivery::new(delivery, None, needs_ack.then_some(&self.channel))))
            }
            None => Ok(None),
        })
    }

    fn poll_take(&mut self, cx: &mut Context<'_>, timeout: Duration) -> Poll<Result<()>> {
        self.channel.shared().poll(&mut self.ticket, cx, timeout, |machine| {
            Ok(machine.session.take_deliveries(self.id, &mut self.taken)?)
        })
    }

    #[inline]
    pub(crate) fn shared(&self) -> &super::Shared {
        self.channel.shared()
    }

    /// Has the broker stop delivering. Deliveries that have arrived can still be received and
    /// settled. Cancel-safe: once begun, the cancel goes on.
    pub async fn cancel(&self) -> Result<()> {
        self.channel.connection().call(|session| session.cancel(self.id)).await
    }

    /// Replaces the arguments with which the consumer is restored after a lost connection. A stream
    /// consumer needs none: it resumes with no gap.
    pub fn set_recovery_arguments(&self, arguments: Table<'_>) -> Result<()> {
        Ok(self.shared().session(|session| session.set_recovery_arguments(self.id, arguments))?)
    }

    /// Why the consumer has ended, if it has. It may still have deliveries to give.
    pub fn end_reason(&self) -> Option<ConsumerEnd> {
        Some(match self.shared().session(|session| session.consumer_end(self.id).cloned())? {
            session::ConsumerEnd::Cancelled => ConsumerEnd::Cancelled,
            session::ConsumerEnd::CancelledByBroker => ConsumerEnd::CancelledByBroker,
            session::ConsumerEnd::Closed(reason) => ConsumerEnd::Closed(reason.into()),
        })
    }

    /// Why the consumer, or a binding of its queue, still waits to be restored after a lost
    /// connection. It is `None` if neither does.
    pub fn wait_reason(&self) -> Option<Error> {
        self.shared()
            .session(|session| session.why_consumer_waits(self.id).cloned())
            .map(Error::from)
    }

    /// The consumer's name on its channel.
    pub fn tag(&self) -> TextRef<'_> {
        self.tag.view()
    }

    /// The channel that it is on.
    pub fn channel(&self) -> &Channel {
        &self.channel
    }
}

/// Written by hand so that it is inlined, and the delivery is built where its caller wants it.
struct Receiving<'a> {
    consumer: &'a mut Consumer,
    timeout: Duration,
}

impl Future for Receiving<'_> {
    type Output = Result<Option<Delivery>>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { consumer, timeout } = self.get_mut();
        consumer.poll_recv(cx, *timeout)
    }
}

impl Drop for Receiving<'_> {
    #[inline]
    fn drop(&mut self) {
        self.consumer.channel.shared().leave(&mut self.consumer.ticket);
    }
}

impl futures_core::Stream for Consumer {
    type Item = Result<Delivery>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Delivery>>> {
        self.get_mut().poll_recv(cx, Duration::MAX).map(Result::transpose)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.channel.shared().leave(&mut self.ticket);
        self.shared().session(|session| session.release_consumer(self.id, self.taken.len()));
    }
}

impl std::fmt::Debug for Consumer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Consumer")
            .field("channel", &self.channel.id())
            .field("tag", &self.tag)
            .finish()
    }
}
