use futures_lite::StreamExt;
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Connection, ErrorKind, ExchangeKind};

const NAME: &str = "interop-lapin";

fn plain<T: Default>() -> T {
    T::default()
}

#[tokio::main]
async fn main() -> lapin::Result<()> {
    let bodies = ["hello".to_owned(), "0123456789".repeat(30_000)];
    let connection = Connection::connect(&std::env::args().nth(1).unwrap(), plain()).await?;
    let channel = connection.create_channel().await?;
    channel.exchange_declare(NAME.into(), ExchangeKind::Topic, plain(), plain()).await?;
    let durable = QueueDeclareOptions { durable: true, ..plain() };
    channel.queue_declare(NAME.into(), durable, plain()).await?;
    channel.queue_purge(NAME.into(), plain()).await?;
    channel.queue_bind(NAME.into(), NAME.into(), "a.*".into(), plain(), plain()).await?;

    channel.confirm_select(plain()).await?;
    let mut headers = FieldTable::default();
    headers.insert("n".into(), AMQPValue::LongInt(7));
    let properties = BasicProperties::default().with_headers(headers);
    for body in &bodies {
        let (body, properties) = (body.as_bytes(), properties.clone());
        let sent = channel.basic_publish(NAME.into(), "a.b".into(), plain(), body, properties);
        assert!(sent.await?.await?.is_ack());
    }

    channel.basic_qos(1, plain()).await?;
    let mut consumer = channel.basic_consume(NAME.into(), "".into(), plain(), plain()).await?;
    for body in &bodies {
        let delivery = consumer.next().await.unwrap()?;
        assert!(delivery.data == body.as_bytes() && delivery.properties == properties);
        delivery.ack(plain()).await?;
    }

    let passive = QueueDeclareOptions { passive: true, ..plain() };
    let error =
        channel.queue_declare("interop-missing".into(), passive, plain()).await.unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::ProtocolError(e) if e.get_id() == 404), "{error}");

    let channel = connection.create_channel().await?;
    assert_eq!(channel.queue_delete(NAME.into(), plain()).await?, 0);
    channel.exchange_delete(NAME.into(), plain()).await?;
    channel.close(200, "OK".into()).await?;
    connection.close(200, "OK".into()).await
}
