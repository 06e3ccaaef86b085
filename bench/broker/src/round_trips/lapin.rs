use std::time::{Duration, Instant};

use futures_util::future::{try_join, try_join_all};
use lapin::options::QueueDeclareOptions;
use lapin::{Connection, ConnectionProperties, Result};

use super::{EXCHANGE, Job, Run};

fn none<T: Default>() -> T {
    T::default()
}

pub async fn run(mut run: Run<'_>) -> Result<Duration> {
    let mut began = Instant::now();
    let properties = ConnectionProperties::default().enable_auto_recover();
    let connection = Connection::connect(&run.relay.url, properties).await?;
    let channel = &connection.create_channel().await?;
    channel.confirm_select(none()).await?;
    channel.basic_publish(EXCHANGE.into(), "".into(), none(), b"first", none()).await?.await?;
    if !run.queues.is_empty() {
        began = Instant::now();
    }
    let durable = QueueDeclareOptions { durable: true, ..none() };
    let declare = |queue: &str| channel.queue_declare(queue.into(), durable, none());
    let bind = |queue: &str| {
        channel.queue_bind(queue.into(), EXCHANGE.into(), queue.into(), none(), none())
    };
    let mut _consumers = Vec::new();
    if run.job == Job::Declare {
        try_join_all(run.queues.iter().map(|queue| try_join(declare(queue), bind(queue)))).await?;
    } else {
        _consumers = try_join_all(run.queues.iter().map(|queue| async move {
            declare(queue).await?;
            bind(queue).await?;
            channel.basic_consume((&**queue).into(), "".into(), none(), none()).await
        }))
        .await?;
    }
    let time = if run.job == Job::Recover { run.recovery().await } else { began.elapsed() };
    // It may still count itself as recovering.
    tokio::time::sleep(2 * run.round_trip).await;
    connection.close(200, "OK".into()).await.map(|()| time)
}
