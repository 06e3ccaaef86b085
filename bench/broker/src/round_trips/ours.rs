use std::time::{Duration, Instant};

use amqp_sansio_adapters::Result;
use amqp_sansio_adapters::tokio::{connect, connect_lazy};
use futures_util::future::try_join_all;

use super::{EXCHANGE, Job, Run, topology};

pub async fn run(mut run: Run<'_>) -> Result<Duration> {
    let mut began = Instant::now();
    let connection = match run.job {
        Job::LazyConfirm => connect_lazy(&*run.relay.url)?,
        _ => connect(&*run.relay.url).await?,
    };
    let channel = &connection.open_channel().await?;
    channel.publish(EXCHANGE, "", "first").await?.await?;
    if !run.queues.is_empty() {
        began = Instant::now();
    }
    let mut _consumers = Vec::new();
    if run.job == Job::Declare {
        connection.declare(&topology(run.queues)).await?;
    } else {
        _consumers = try_join_all(run.queues.iter().map(|queue| async move {
            channel.declare_queue(queue).await?;
            channel.bind_queue(queue, EXCHANGE, queue).await?;
            channel.consume(queue).await
        }))
        .await?;
    }
    let time = if run.job == Job::Recover { run.recovery().await } else { began.elapsed() };
    channel.set_prefetch(1).await?;
    assert!(connection.waiting().is_empty());
    connection.close().await.map(|()| time)
}
