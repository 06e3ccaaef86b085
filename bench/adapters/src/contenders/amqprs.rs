use amqprs::callbacks::ChannelCallback;
use amqprs::channel::*;
use amqprs::connection::{Connection, OpenConnectionArguments};
use amqprs::error::Error;
use amqprs::{Ack, BasicProperties, Cancel, CloseChannel, FieldTable, FieldValue, Nack, Return};
use bench_core::{CONTENT_TYPE, MESSAGE_ID, READ_HEADER, TRACE};
use tokio::sync::watch;

use crate::job::{Job, QUEUE, Stopwatch, WINDOW, Work};

/// The highest confirmed number.
struct Confirms(watch::Sender<usize>);

#[async_trait::async_trait]
impl ChannelCallback for Confirms {
    async fn close(&mut self, _: &Channel, close: CloseChannel) -> Result<(), Error> {
        panic!("{close}")
    }

    async fn cancel(&mut self, _: &Channel, _: Cancel) -> Result<(), Error> {
        Ok(())
    }

    async fn flow(&mut self, _: &Channel, active: bool) -> Result<bool, Error> {
        Ok(active)
    }

    async fn publish_ack(&mut self, _: &Channel, ack: Ack) {
        self.0.send_modify(|highest| *highest = (ack.delivery_tag() as usize).max(*highest));
    }

    async fn publish_nack(&mut self, _: &Channel, nack: Nack) {
        panic!("{nack:?}")
    }

    async fn publish_return(&mut self, _: &Channel, _: Return, _: BasicProperties, _: Vec<u8>) {}
}

pub async fn run(job: Job) {
    let (body, properties) = (job.shape().body, properties(&job));
    let uri: amqp_sansio::Uri = job.url.parse().unwrap();
    let password = str::from_utf8(uri.config.password.expose()).unwrap();
    let mut arguments = OpenConnectionArguments::new(
        &uri.host,
        uri.port,
        uri.config.username.as_str().unwrap(),
        password,
    );
    let connection =
        Connection::open(arguments.virtual_host(uri.config.virtual_host.as_str().unwrap()))
            .await
            .unwrap();
    let channel = connection.open_channel(None).await.unwrap();
    let (sender, mut confirmed) = watch::channel(0);
    channel.register_callback(Confirms(sender)).await.unwrap();
    channel.basic_qos(BasicQosArguments::new(0, WINDOW as u16, false)).await.unwrap();
    if job.work.window().is_some() {
        channel.confirm_select(Default::default()).await.unwrap();
    }

    let (stopwatch, mut read) = (Stopwatch::start(), 0);
    if job.work.consumes() {
        let consume =
            BasicConsumeArguments::new(QUEUE, "").manual_ack(job.work == Work::Ack).finish();
        let (_, mut messages) = channel.basic_consume_rx(consume).await.unwrap();
        let key = READ_HEADER.try_into().unwrap();
        for _ in 0..job.count {
            let message = messages.recv().await.unwrap();
            read += message.content.map_or(0, |body| body.len());
            if let Some(FieldValue::S(text)) =
                message.basic_properties.unwrap().headers().and_then(|h| h.get(&key))
            {
                read += text.as_ref().len();
            }
            if job.work == Work::Ack {
                channel
                    .basic_ack(BasicAckArguments::new(
                        message.deliver.unwrap().delivery_tag(),
                        false,
                    ))
                    .await
                    .unwrap();
            }
        }
    } else {
        for sent in 1..=job.count {
            channel
                .basic_publish(
                    properties.clone(),
                    body.clone(),
                    BasicPublishArguments::new("", QUEUE),
                )
                .await
                .unwrap();
            if let Some(window) = job.work.window() {
                let needed =
                    if sent == job.count { sent } else { (sent + 1).saturating_sub(window) };
                drop(confirmed.wait_for(|highest| *highest >= needed).await.unwrap());
            }
        }
    }
    channel.basic_qos(BasicQosArguments::new(0, 1, false)).await.unwrap();
    stopwatch.report(read);
    channel.close().await.unwrap();
    connection.close().await.unwrap();
}

fn properties(job: &Job) -> BasicProperties {
    if !job.has_properties {
        return BasicProperties::default();
    }
    let mut headers = FieldTable::new();
    for (key, value) in
        [("attempt", FieldValue::I(1)), ("tenant", "acme".into()), (READ_HEADER, TRACE.into())]
    {
        headers.insert(key.try_into().unwrap(), value);
    }
    let mut properties = BasicProperties::default();
    properties
        .with_content_type(CONTENT_TYPE)
        .with_headers(headers)
        .with_delivery_mode(1)
        .with_message_id(MESSAGE_ID)
        .finish()
}
