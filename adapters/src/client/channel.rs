//! A channel's handle: opening, closing and requests. Publishing and consuming have their own files.

use std::fmt;
use std::sync::Arc;

use amqp_sansio::method::*;
use amqp_sansio::session::{self, Session};
use amqp_sansio::{ChannelId, Fault, Text};

use super::{Connection, Shared};
use crate::{Error, Result};

/// A channel of a [`Connection`]. Clones share it, and can be used from any number of tasks.
///
/// Requests of concurrent calls are in flight together. The broker refuses a request or a publish by
/// closing the channel: the requests behind a refused one fail with [`Error::NotCarriedOut`], and
/// every later call with the reason. Its consumers, deliveries and confirmations keep a channel alive; when
/// the last of all is dropped, it is closed.
#[derive(Clone)]
pub struct Channel(Arc<OpenChannel>);

/// Keeps the channel open.
struct OpenChannel {
    id: ChannelId,
    shared: Arc<Shared>,
    known: Arc<KnownChannel>,
    connection: Connection,
}

impl Drop for OpenChannel {
    fn drop(&mut self) {
        self.shared.session(|session| session.close_channel(self.id));
    }
}

/// Keeps the session from forgetting why the channel has ended.
struct KnownChannel(Arc<Shared>, ChannelId);

impl Drop for KnownChannel {
    fn drop(&mut self) {
        self.0.session(|session| session.release_channel(self.1));
    }
}

/// A queue that has been declared. It serves wherever its name does, and so does a reference to it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Queue {
    /// Its name, which the broker may have chosen.
    pub name: Text<'static>,
    /// How many messages were ready for delivery.
    pub message_count: u32,
    /// How many consumers it had.
    pub consumer_count: u32,
}

impl AsRef<[u8]> for Queue {
    fn as_ref(&self) -> &[u8] {
        &self.name
    }
}

macro_rules! from_queue {
    ($($target:ident),*) => {$(
        impl From<Queue> for $target<'_> {
            fn from(queue: Queue) -> Self {
                queue.name.into()
            }
        }
    )*};
}

from_queue!(Text, QueueDeclare, QueueDelete, BasicConsume, BasicGet);

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

impl Channel {
    pub(super) async fn open(
        connection: &Connection,
        open: impl FnMut(&mut Session) -> session::Result<ChannelId>,
    ) -> Result<Self> {
        let id = connection.call(open).await?;
        let (shared, known) =
            (connection.shared().clone(), KnownChannel(connection.shared().clone(), id).into());
        Ok(Self(Arc::new(OpenChannel { id, shared, known, connection: connection.clone() })))
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    /// The channel's id.
    #[inline]
    pub fn id(&self) -> ChannelId {
        self.0.id
    }

    /// Waits until the broker has opened the channel and accepted its settings. Other calls need not
    /// wait for that. Cancel-safe.
    pub async fn opened(&self) -> Result<()> {
        self.connection().call(|session| session.poll_channel_opened(self.id())).await
    }

    /// The connection that it belongs to.
    pub fn connection(&self) -> &Connection {
        &self.0.connection
    }

    /// Sends any request and gives its reply, for what the other calls do not cover, such as a
    /// binding with arguments. Consumers and gets have their own calls.
    ///
    /// ```no_run
    /// # use amqp_sansio_adapters::{Channel, Result, method::QueueBind};
    /// # async fn example(channel: Channel) -> Result<()> {
    /// channel.call(QueueBind::new("pdfs", "amq.headers", "").argument("format", "pdf")).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// Cancel-safe, as are all the calls that follow: the request may still take effect, and its
    /// reply is discarded.
    pub async fn call<'m>(&self, method: impl Into<Method<'m>>) -> Result<Method<'static>> {
        let method = method.into();
        let send = |session: &mut Session| session.request(self.id(), method.clone());
        self.connection().request(send, Session::poll_reply).await
    }

    /// Sends a method without waiting: a no-wait request, or an ack or nack with `multiple`. If the
    /// broker refuses it, the channel closes. During an outage it fails with [`Error::Recovering`].
    pub fn send<'m>(&self, method: impl Into<Method<'m>>) -> Result<()> {
        let method = method.into();
        Ok(self.shared().command(|machine| machine.session.send(self.id(), method))?)
    }

    async fn call_for<'m, R: TryFrom<Method<'static>, Error = MethodKind>>(
        &self,
        method: impl Into<Method<'m>>,
    ) -> Result<R> {
        R::try_from(self.call(method).await?)
            .map_err(|kind| Error::Misuse(Fault::UnexpectedMethod(kind)))
    }

    /// Makes an exchange, or checks that an equivalent one exists. Cancel-safe.
    pub async fn declare_exchange(&self, declare: ExchangeDeclare<'_>) -> Result<()> {
        self.call(declare).await.map(drop)
    }

    /// Deletes an exchange, given by its name or an [`ExchangeDelete`]. Cancel-safe.
    pub async fn delete_exchange<'m>(&self, exchange: impl Into<ExchangeDelete<'m>>) -> Result<()> {
        self.call(exchange.into()).await.map(drop)
    }

    /// Routes to the exchange `destination` what matches `routing_key` in `source`. Cancel-safe.
    pub async fn bind_exchange(
        &self,
        destination: impl AsRef<[u8]>,
        source: impl AsRef<[u8]>,
        routing_key: impl AsRef<[u8]>,
    ) -> Result<()> {
        self.call(ExchangeBind::new(&destination, &source, &routing_key)).await.map(drop)
    }

    /// Undoes [`bind_exchange`](Self::bind_exchange). Cancel-safe.
    pub async fn unbind_exchange(
        &self,
        destination: impl AsRef<[u8]>,
        source: impl AsRef<[u8]>,
        routing_key: impl AsRef<[u8]>,
    ) -> Result<()> {
        self.call(ExchangeUnbind::new(&destination, &source, &routing_key)).await.map(drop)
    }

    /// Makes a queue, or checks that an equivalent one exists. A bare name declares a durable queue.
    ///
    /// ```no_run
    /// # use amqp_sansio_adapters::{Channel, Result, method::QueueDeclare};
    /// # async fn example(channel: Channel) -> Result<()> {
    /// channel.declare_queue("jobs").await?;
    /// channel.declare_queue(QueueDeclare::new("orders").quorum().dead_letter_exchange("failed")).await?;
    /// let private = channel.declare_queue(QueueDeclare::temporary()).await?;
    /// channel.bind_queue(&private, "amq.topic", "orders.#").await?;
    /// # Ok(()) }
    /// ```
    ///
    /// Cancel-safe.
    pub async fn declare_queue<'m>(&self, queue: impl Into<QueueDeclare<'m>>) -> Result<Queue> {
        let QueueDeclareOk { queue: name, message_count, consumer_count } =
            self.call_for(queue.into()).await?;
        Ok(Queue { name, message_count, consumer_count })
    }

    /// Routes to `queue` what matches `routing_key` in `exchange`. Cancel-safe.
    pub async fn bind_queue(
        &self,
        queue: impl AsRef<[u8]>,
        exchange: impl AsRef<[u8]>,
        routing_key: impl AsRef<[u8]>,
    ) -> Result<()> {
        self.call(QueueBind::new(&queue, &exchange, &routing_key)).await.map(drop)
    }

    /// Undoes [`bind_queue`](Self::bind_queue). Cancel-safe.
    pub async fn unbind_queue(
        &self,
        queue: impl AsRef<[u8]>,
        exchange: impl AsRef<[u8]>,
        routing_key: impl AsRef<[u8]>,
    ) -> Result<()> {
        self.call(QueueUnbind::new(&queue, &exchange, &routing_key)).await.map(drop)
    }

    /// Drops a queue's ready messages, and gives their number. Cancel-safe.
    pub async fn purge_queue(&self, queue: impl AsRef<[u8]>) -> Result<u32> {
        self.call_for(QueuePurge::new(&queue)).await.map(|ok: QueuePurgeOk| ok.message_count)
    }

    /// Deletes a queue, given by its name or a [`QueueDelete`], and gives the number of messages
    /// that went with it. Cancel-safe.
    pub async fn delete_queue<'m>(&self, queue: impl Into<QueueDelete<'m>>) -> Result<u32> {
        self.call_for(queue.into()).await.map(|ok: QueueDeleteOk| ok.message_count)
    }

    /// Lets each later consumer hold exactly `count` unsettled deliveries, in place of a prefetch that
    /// tunes itself; 0 is no limit. Cancel-safe.
    pub async fn set_prefetch(&self, count: u16) -> Result<()> {
        self.call(BasicQos::new(count)).await.map(drop)
    }

    /// Has every unsettled delivery of the channel delivered again. Cancel-safe.
    pub async fn recover(&self) -> Result<()> {
        self.call(BasicRecover::new()).await.map(drop)
    }

    /// Makes all later publishes and settlements wait for a [`commit`](Self::commit). It needs a
    /// channel without confirms. Cancel-safe.
    pub async fn begin_transaction(&self) -> Result<()> {
        self.call(TxSelect {}).await.map(drop)
    }

    /// Applies the transaction and begins the next. Cancel-safe, but the outcome is then unknown.
    pub async fn commit(&self) -> Result<()> {
        self.call(TxCommit {}).await.map(drop)
    }

    /// Drops the transaction's publishes and leaves its deliveries unsettled. Cancel-safe.
    pub async fn rollback(&self) -> Result<()> {
        self.call(TxRollback {}).await.map(drop)
    }

    /// Opens a new channel with this one's confirm mode, transaction mode and prefetch, such as after
    /// the broker has closed this one. Consumers are not carried over. Cancel-safe.
    pub async fn reopen(&self) -> Result<Self> {
        Self::open(self.connection(), |session| {
            session.open_channel_with(session.channel_settings(self.id()))
        })
        .await
    }

    /// The same as [`Connection::flush`], but it also tells if a lost connection has taken messages
    /// of this channel with it. Cancel-safe.
    pub async fn flush(&self) -> Result<()> {
        self.connection().flush_for(self.id()).await
    }

    /// Waits for the confirms that are still due, and closes the channel for all its handles.
    ///
    /// It fails if publishes failed that nobody has been told of, if the channel had failed, or
    /// after a call timeout in which no output was written.
    /// Cancel-safe: once begun, the close goes on.
    pub async fn close(&self) -> Result<()> {
        self.shared().session(|session| session.close_channel(self.id()));
        let unwritten = || self.shared().session(|session| session.connection().buffered());
        // Progress is looked at several times in each timeout, so that early progress buys no second one.
        const LOOKS: u32 = 8;
        let (period, mut idle) = (self.connection().call_timeout() / LOOKS, 0);
        loop {
            let before = unwritten();
            let closed =
                self.shared().call(period, |session| session.poll_channel_closed(self.id())).await;
            // A slow link may still be taking what was published before the close.
            idle = if unwritten() < before { 0 } else { idle + 1 };
            if idle == LOOKS || !matches!(closed, Err(Error::Timeout(_) | Error::Blocked(_))) {
                return closed;
            }
        }
    }

    /// Completes when the channel has ended, with the reason, as [`Connection::closed`] does.
    ///
    /// The future does not keep the channel alive. Cancel-safe.
    pub fn closed(&self) -> impl Future<Output = Error> + Send + use<> {
        let known = self.0.known.clone();
        async move { known.0.ended(known.1).await }
    }

    /// Whether the channel is open and no close has begun.
    pub fn is_open(&self) -> bool {
        self.shared().session(|session| session.is_channel_open(self.id()))
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Channel").field(&self.id()).finish()
    }
}
