//! What the compiler must grant. These fail by not building.

use amqp_sansio::{Command, RequestId};
use amqp_sansio_adapters::server::Publish;
use amqp_sansio_adapters::{Driver, Events, Queue, RpcClient, SettlementProbe};

use crate::support::*;

#[test]
fn handles_can_be_shared_between_threads() {
    fn shared<T: Send + Sync + Clone + 'static>() {}
    shared::<(Connection, Channel, RpcClient, ServerConnection)>();
    shared::<(blocking::Connection, blocking::Channel, blocking::RpcClient)>();
    shared::<(blocking::ServerConnection, Options, ServerOptions, Error, SettlementProbe)>();

    fn owned<T: Send + Sync + Unpin + 'static>() {}
    owned::<(Consumer, Delivery, Confirmation, Events, Driver)>();
    owned::<(blocking::Consumer, blocking::Confirmation, blocking::Events)>();
}

/// Awaited inside a task, with borrowed arguments, since lifetimes can spoil `Send` only there.
#[test]
fn every_future_can_be_awaited_in_a_spawned_task() {
    fn spawnable<A, F: Future<Output = Result<()>> + Send + 'static>(_: impl FnOnce(A) -> F) {}

    spawnable(|(name, request): (String, Delivery)| async move {
        amqp_sansio_adapters::smol::connect(&name).await?;
        amqp_sansio_adapters::async_std::connect(name.as_str()).await?;
        connect_stream(duplex(1).0, &options()).await?;
        let connection = connect(&name).await?;
        connection.opened().await?;
        connection.update_secret(&name, &name).await?;
        connection.rpc_client().await?.call("", &name, &name).await?;
        connection.open_channel_without_confirms().await?;
        connection.events().recv().await;
        connection.events().recv_timeout(secs(1)).await?;

        let channel = connection.open_channel().await?;
        let queue = channel.declare_queue(&name).await?;
        channel.call(QueueBind::new(&queue, "x", &name)).await?;
        channel.declare_exchange(ExchangeDeclare::new(&name, "topic")).await?;
        channel.bind_exchange(&name, "x", "k").await?;
        channel.unbind_exchange(&name, "x", "k").await?;
        channel.delete_exchange(&name).await?;
        channel.bind_queue(&queue, "x", &name).await?;
        channel.unbind_queue(&queue, "x", &name).await?;
        channel.purge_queue(&queue).await?;
        channel.delete_queue(&queue).await?;
        channel.set_prefetch(1).await?;
        channel.recover().await?;
        channel.begin_transaction().await?;
        channel.commit().await?;
        channel.rollback().await?;

        let properties = Properties::new().persistent();
        channel.publish("", &queue, Content::new(&name).properties(&properties)).await?.await?;
        channel.publish_mandatory(request.exchange(), request.routing_key(), &request).await?;
        channel.publish_with(&BasicPublish::new("", &name), request.body()).await?;
        channel.reply(&request, name.as_str()).await?;
        channel.wait_for_confirms().await?;
        channel.get(&queue).await?;
        let mut consumer = channel.consume(&queue).await?;
        consumer.recv().await?;
        consumer.recv_timeout(secs(1)).await?;
        consumer.cancel().await?;

        channel.flush().await?;
        channel.close().await?;
        channel.closed().await;
        connection.flush().await?;
        connection.close().await?;
        Err(connection.closed().await)
    });

    type Given = (ServerConnection, RequestId, Publish<'static>, String);
    spawnable(|(server, id, message, name): Given| async move {
        server.authenticate(|login| login.is(&name, "secret")).await?;
        server.recv().await?;
        server.recv_timeout(secs(1)).await?;
        server.accept(id).await?;
        server.reply(id, QueueDeclareOk::new(&name)).await?;
        server.reply_with_message(id, BasicGetOk::new("", &name), &message).await?;
        server.deliver(id.channel(), BasicDeliver::new(&name, "", "q"), &message).await?;
        server.return_message(&message).await?;
        server.send_return(id.channel(), &BasicReturn::default(), &name).await?;
        server.relay(id.channel(), &Command::Message(message.message)).await?;
        server.flush().await?;
        server.close_with(ReplyCode::SUCCESS, &name).await?;
        Err(server.closed().await)
    });
}

#[test]
fn a_queue_can_be_named_by_whatever_holds_its_name() {
    let _ = async |channel: Channel, queue: Queue, delivery: Delivery| -> Result<()> {
        _ = channel.consume(queue.name.clone()).await?;
        _ = channel.consume(queue.name.view()).await?;
        _ = channel.consume(queue.name.to_vec()).await?;
        _ = channel.consume(&queue.name).await?;
        _ = channel.consume(queue.clone()).await?;
        _ = channel.consume(BasicConsume::new(queue.clone()).no_ack(true)).await?;
        channel.get(queue.name.clone()).await?;
        channel.declare_queue(delivery.routing_key()).await?;
        channel.delete_exchange(delivery.exchange()).await?;
        channel.bind_queue(queue.name.clone(), "x", "k").await?;
        channel.publish("", queue.name.clone(), "m").await?;
        channel.delete_queue(queue.name).await.map(drop)
    };
    let _ = |channel: blocking::Channel, queue: Queue| channel.consume(queue.name);
}

#[test]
fn the_types_that_the_handles_show_can_be_named_from_the_adapters() {
    use amqp_sansio_adapters::*;

    fn named<T: ?Sized>() {}
    named::<(TableRef<'_>, ArrayRef<'_>, Entries<'_>, Values<'_>, Property, TlsParameters)>();
    named::<(MethodKind, MethodId, FrameKind, Limit, TransportError, UriError, AuthError)>();
    named::<(DecodeError, EncodeError, TableError)>();
    fn _bounds<'a>(_: impl ToField, _: impl IntoProperties<'a>, _: impl Mechanism) {}
}
