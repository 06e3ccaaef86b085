//! amqprs keeps one caller for each kind of reply on a channel, so its tasks must take turns. A
//! topology goes as no-wait requests, with one reply at the end.

use std::time::{Duration, Instant};

use amqp_sansio::Uri;
use amqprs::callbacks::ChannelCallback;
use amqprs::channel::*;
use amqprs::connection::{Connection, OpenConnectionArguments};
use amqprs::error::Error;
use amqprs::{Ack, BasicProperties, Cancel, CloseChannel, Nack, Return};
use tokio::sync::mpsc;

use super::{EXCHANGE, Job, Run};

struct Confirms(mpsc::UnboundedSender<()>);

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

    async fn publish_ack(&mut self, _: &Channel, _: Ack) {
        self.0.send(()).unwrap();
    }

    async fn publish_nack(&mut self, _: &Channel, _: Nack) {}

    async fn publish_return(&mut self, _: &Channel, _: Return, _: BasicProperties, _: Vec<u8>) {}
}

pub async fn run(run: Run<'_>) -> Result<Duration, Error> {
    let mut began = Instant::now();
    let Uri { host, port, config, .. } = run.relay.url.parse().unwrap();
    let password = String::from_utf8_lossy(config.password.expose());
    let mut arguments =
        OpenConnectionArguments::new(&host, port, &config.username.to_string(), &password);
    let connection =
        Connection::open(arguments.virtual_host(&config.virtual_host.to_string())).await?;
    let (channel, (confirms, mut confirmed)) =
        (connection.open_channel(None).await?, mpsc::unbounded_channel());
    channel.register_callback(Confirms(confirms)).await?;
    channel.confirm_select(ConfirmSelectArguments::new(true)).await?;
    let to = BasicPublishArguments::new(EXCHANGE, "");
    channel.basic_publish(BasicProperties::default(), b"first".into(), to).await?;
    confirmed.recv().await;
    if !run.queues.is_empty() {
        began = Instant::now();
    }
    let (no_wait, mut consumers) = (run.job == Job::Declare, Vec::new());
    for queue in run.queues {
        channel
            .queue_declare(
                QueueDeclareArguments::new(queue).durable(true).no_wait(no_wait).finish(),
            )
            .await?;
        channel
            .queue_bind(QueueBindArguments::new(queue, EXCHANGE, queue).no_wait(no_wait).finish())
            .await?;
        if !no_wait {
            consumers.push(channel.basic_consume_rx(BasicConsumeArguments::new(queue, "")).await?);
        }
    }
    if no_wait {
        channel.basic_qos(BasicQosArguments::default()).await?;
    }
    let time = began.elapsed();
    connection.close().await.map(|()| time)
}
