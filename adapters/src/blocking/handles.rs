//! The blocking forms of the handles. Each call is the async one, waited for.

use std::fmt::Display;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use amqp_sansio::method::*;
use amqp_sansio::{
    ChannelId, Command, Content, DeliveryTag, Message, PublishId, ReplyCode, RequestId, Table,
    Text, TextRef, Topology, Tuning, Verdict,
};

use super::pump::block_on;
use crate::engine::{Machine, PROBE, Shared};
use crate::server::{Event, Login, Publish};
use crate::{ConnectionEvent, ConsumerEnd, Delivery, Entity, Error, Queue, Result, Settled};

#[inline]
fn wait<M: Machine, T>(shared: &Shared<M>, future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    match future.as_mut().poll(&mut Context::from_waker(&PROBE)) {
        Poll::Ready(output) => output,
        Poll::Pending => block_on(shared, future),
    }
}

/// Declares a blocking handle. An `async fn` waits for the async handle's method of the same name,
/// and a plain `fn` calls it; `=> wrap` converts the result.
macro_rules! handle {
    ($(#[$meta:meta])* $name:ident { $($methods:tt)* }) => {
        #[doc = concat!("The blocking form of [`crate::", stringify!($name), "`].")]
        $(#[$meta])*
        #[derive(Debug)]
        pub struct $name(pub(super) crate::$name);

        impl $name {
            handle!(@methods $name $($methods)*);
        }
    };
    (@methods $handle:ident $(
        $($keyword:ident)+ $(<$life:lifetime>)? ($($arg:ident: $type:ty),*) -> $output:ty $(=> $wrap:path)?;
    )*) => {$(
        handle!(@method $handle [$($keyword)+] [$($life)?] ($($arg: $type),*) -> $output, [$($wrap)?]);
    )*};
    (@method $handle:ident [async fn $name:ident] [$($life:lifetime)?] ($($arg:ident: $type:ty),*) -> $output:ty, [$($wrap:path)?]) => {
        #[doc = concat!("Blocks on [`crate::", stringify!($handle), "::", stringify!($name), "`].")]
        #[inline]
        pub fn $name$(<$life>)?(&self, $($arg: $type),*) -> $output {
            wait(self.0.shared(), self.0.$name($($arg),*))$(.map($wrap))?
        }
    };
    (@method $handle:ident [fn $name:ident] [$($life:lifetime)?] ($($arg:ident: $type:ty),*) -> $output:ty, [$($wrap:path)?]) => {
        #[doc = concat!("See [`crate::", stringify!($handle), "::", stringify!($name), "`].")]
        #[inline]
        pub fn $name$(<$life>)?(&self, $($arg: $type),*) -> $output {
            $($wrap)?(self.0.$name($($arg),*))
        }
    };
}

handle!(#[derive(Clone)] Connection {
    async fn opened() -> Result<()>;
    async fn declare(topology: &Topology) -> Result<()>;
    fn entities() -> Vec<Entity>;
    fn forget(entity: &Entity) -> bool;
    fn waiting() -> Vec<(Entity, Error)>;
    async fn open_channel() -> Result<Channel> => Channel;
    async fn open_channel_without_confirms() -> Result<Channel> => Channel;
    async fn rpc_client() -> Result<RpcClient> => RpcClient;
    async fn update_secret(secret: impl AsRef<[u8]>, reason: &str) -> Result<()>;
    async fn flush() -> Result<()>;
    async fn close() -> Result<()>;
    async fn closed() -> Error;
    fn events() -> Events => Events;
    fn is_open() -> bool;
    fn blocked() -> Option<Text<'static>>;
    fn server_properties() -> Table<'static>;
    fn tuning() -> Tuning;
});

handle!(#[derive(Clone)] Channel {
    fn id() -> ChannelId;
    async fn opened() -> Result<()>;
    async fn call<'m>(method: impl Into<Method<'m>>) -> Result<Method<'static>>;
    fn send<'m>(method: impl Into<Method<'m>>) -> Result<()>;
    async fn declare_exchange(declare: ExchangeDeclare<'_>) -> Result<()>;
    async fn delete_exchange<'m>(exchange: impl Into<ExchangeDelete<'m>>) -> Result<()>;
    async fn bind_exchange(destination: impl AsRef<[u8]>, source: impl AsRef<[u8]>, routing_key: impl AsRef<[u8]>) -> Result<()>;
    async fn unbind_exchange(destination: impl AsRef<[u8]>, source: impl AsRef<[u8]>, routing_key: impl AsRef<[u8]>) -> Result<()>;
    async fn declare_queue<'m>(queue: impl Into<QueueDeclare<'m>>) -> Result<Queue>;
    async fn bind_queue(queue: impl AsRef<[u8]>, exchange: impl AsRef<[u8]>, routing_key: impl AsRef<[u8]>) -> Result<()>;
    async fn unbind_queue(queue: impl AsRef<[u8]>, exchange: impl AsRef<[u8]>, routing_key: impl AsRef<[u8]>) -> Result<()>;
    async fn purge_queue(queue: impl AsRef<[u8]>) -> Result<u32>;
    async fn delete_queue<'m>(queue: impl Into<QueueDelete<'m>>) -> Result<u32>;
    async fn publish<'c>(exchange: impl AsRef<[u8]>, routing_key: impl AsRef<[u8]>, content: impl Into<Content<'c>>) -> Result<Confirmation> => Confirmation;
    async fn publish_mandatory<'c>(exchange: impl AsRef<[u8]>, routing_key: impl AsRef<[u8]>, content: impl Into<Content<'c>>) -> Result<Confirmation> => Confirmation;
    async fn publish_with<'c>(method: &BasicPublish<'_>, content: impl Into<Content<'c>>) -> Result<Confirmation> => Confirmation;
    async fn reply<'c>(request: &Message<'_>, content: impl Into<Content<'c>>) -> Result<Confirmation> => Confirmation;
    async fn wait_for_confirms() -> Result<()>;
    async fn set_prefetch(count: u16) -> Result<()>;
    async fn consume<'m>(queue: impl Into<BasicConsume<'m>>) -> Result<Consumer> => Consumer;
    async fn get<'m>(queue: impl Into<BasicGet<'m>>) -> Result<Option<Delivery>>;
    fn ack(tag: DeliveryTag) -> Result<Settled>;
    fn settle(tag: DeliveryTag, verdict: Verdict) -> Result<Settled>;
    async fn recover() -> Result<()>;
    async fn begin_transaction() -> Result<()>;
    async fn commit() -> Result<()>;
    async fn rollback() -> Result<()>;
    async fn reopen() -> Result<Channel> => Channel;
    async fn flush() -> Result<()>;
    async fn close() -> Result<()>;
    async fn closed() -> Error;
    fn is_open() -> bool;
});

handle!(
    /// It is an `Iterator`.
    #[must_use = "a consumer is cancelled when it is dropped"]
    Consumer {
        async fn cancel() -> Result<()>;
        fn set_recovery_arguments(arguments: Table<'_>) -> Result<()>;
        fn end_reason() -> Option<ConsumerEnd>;
        fn wait_reason() -> Option<Error>;
        fn tag() -> TextRef<'_>;
    }
);

handle!(#[derive(Clone)] RpcClient {
    async fn call<'c>(exchange: impl AsRef<[u8]>, routing_key: impl AsRef<[u8]>, content: impl Into<Content<'c>>) -> Result<Message<'static>>;
});

handle!(Confirmation {});

handle!(
    /// It is an `Iterator`.
    Events {}
);

handle!(#[derive(Clone)] ServerConnection {
    async fn recv() -> Result<Option<Event<'static>>>;
    async fn recv_timeout(timeout: Duration) -> Result<Option<Event<'static>>>;
    async fn authenticate(is_valid: impl FnMut(&Login<'_>) -> bool) -> Result<Text<'static>>;
    fn accept_login() -> Result<()>;
    fn challenge(challenge: impl AsRef<[u8]>) -> Result<()>;
    fn refuse_login(text: impl Display) -> Result<()>;
    fn accept_virtual_host() -> Result<()>;
    fn refuse_virtual_host(text: impl Display) -> Result<()>;
    async fn accept(request: RequestId) -> Result<()>;
    async fn reply<'m>(request: RequestId, reply: impl Into<Method<'m>>) -> Result<()>;
    async fn reply_with_message<'c>(request: RequestId, method: BasicGetOk<'_>, content: impl Into<Content<'c>>) -> Result<DeliveryTag>;
    fn refuse(request: RequestId, code: ReplyCode, text: impl Display) -> Result<()>;
    fn refuse_method(channel: ChannelId, method: MethodKind, code: ReplyCode, text: impl Display) -> Result<()>;
    async fn deliver<'c>(channel: ChannelId, method: BasicDeliver<'_>, content: impl Into<Content<'c>>) -> Result<DeliveryTag>;
    async fn return_message(publish: &Publish<'_>) -> Result<()>;
    async fn send_return<'c>(channel: ChannelId, method: &BasicReturn<'_>, content: impl Into<Content<'c>>) -> Result<()>;
    async fn relay(channel: ChannelId, command: &Command<'_>) -> Result<()>;
    fn confirm(publish: PublishId) -> Result<()>;
    fn nack(publish: PublishId) -> Result<()>;
    fn cancel(channel: ChannelId, consumer_tag: impl AsRef<[u8]>) -> Result<()>;
    fn block(reason: &str) -> Result<()>;
    fn unblock() -> Result<()>;
    fn send<'m>(channel: ChannelId, method: impl Into<Method<'m>>) -> Result<()>;
    fn close_channel_with(channel: ChannelId, code: ReplyCode, text: &str) -> Result<()>;
    async fn close() -> Result<()>;
    async fn close_with(code: ReplyCode, text: &str) -> Result<()>;
    fn abort() -> ();
    async fn flush() -> Result<()>;
    async fn closed() -> Error;
    fn is_open() -> bool;
    fn tuning() -> Tuning;
    fn client_properties() -> Table<'static>;
    fn peer_certificates() -> Vec<Vec<u8>>;
});

impl Channel {
    /// The connection that it belongs to.
    pub fn connection(&self) -> Connection {
        Connection(self.0.connection().clone())
    }
}

impl Confirmation {
    /// Blocks until the publish has its outcome.
    #[inline]
    pub fn wait(mut self) -> Result<()> {
        match std::pin::Pin::new(&mut self.0).poll(&mut Context::from_waker(&PROBE)) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => {
                self.0.pending.clone().map_or(Ok(()), |(channel, _)| wait(channel.shared(), self.0))
            }
        }
    }
}

impl Consumer {
    /// Blocks on [`crate::Consumer::recv`].
    #[inline]
    pub fn recv(&mut self) -> Result<Option<Delivery>> {
        self.recv_timeout(Duration::MAX)
    }

    /// Blocks on [`crate::Consumer::recv_timeout`].
    #[inline]
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Delivery>> {
        match self.0.poll_recv(&mut Context::from_waker(&PROBE), timeout) {
            Poll::Ready(next) => next,
            Poll::Pending => wait(self.0.channel().clone().shared(), self.0.recv_timeout(timeout)),
        }
    }

    /// The channel that it is on.
    pub fn channel(&self) -> Channel {
        Channel(self.0.channel().clone())
    }
}

impl Iterator for Consumer {
    type Item = Result<Delivery>;

    #[inline]
    fn next(&mut self) -> Option<Result<Delivery>> {
        self.recv().transpose()
    }
}

impl Events {
    /// Blocks on [`crate::Events::recv`].
    pub fn recv(&mut self) -> Option<ConnectionEvent> {
        self.recv_timeout(Duration::MAX).ok().flatten()
    }

    /// Blocks on [`crate::Events::recv_timeout`].
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<ConnectionEvent>> {
        wait(&self.0.shared.clone(), self.0.recv_timeout(timeout))
    }
}

impl Iterator for Events {
    type Item = ConnectionEvent;

    fn next(&mut self) -> Option<ConnectionEvent> {
        self.recv()
    }
}

impl RpcClient {
    /// See [`crate::RpcClient::with_timeout`].
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self(self.0.with_timeout(timeout))
    }
}
