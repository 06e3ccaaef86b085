use bench_core::READ_HEADER;
use futures_util::{StreamExt, stream};
use lapin::options::*;
use lapin::{Connection, ConnectionProperties};

use crate::job::{Job, QUEUE, Stopwatch, WINDOW, Work};

pub async fn run(job: Job) {
    let shape = job.shape();
    let properties = bench_core::peer::properties(&shape);
    let connection = Connection::connect(&job.url, ConnectionProperties::default()).await.unwrap();
    let channel = connection.create_channel().await.unwrap();
    channel.basic_qos(WINDOW as u16, Default::default()).await.unwrap();
    if job.work.window().is_some() {
        channel.confirm_select(Default::default()).await.unwrap();
    }

    // Each publish and ack resolves only once it is written, so they are polled many at a time.
    let (stopwatch, mut read) = (Stopwatch::start(), 0);
    if job.work.consumes() {
        let options =
            BasicConsumeOptions { no_ack: job.work == Work::Consume, ..Default::default() };
        let consumer = channel
            .basic_consume(QUEUE.into(), "".into(), options, Default::default())
            .await
            .unwrap();
        let deliveries = consumer.take(job.count).map(Result::unwrap).inspect(|delivery| {
            let header = delivery
                .properties
                .headers()
                .as_ref()
                .and_then(|h| h.inner().get(READ_HEADER)?.as_long_string());
            read += delivery.data.len() + header.map_or(0, |text| text.as_bytes().len());
        });
        if job.work == Work::Ack {
            let ack = |delivery: lapin::message::Delivery| async move {
                assert!(delivery.ack(Default::default()).await.unwrap())
            };
            deliveries.for_each_concurrent(WINDOW, ack).await;
        } else {
            deliveries.count().await;
        }
    } else {
        let publish = |_| async {
            let sent = channel.basic_publish(
                "".into(),
                QUEUE.into(),
                Default::default(),
                &shape.body,
                properties.clone(),
            );
            let confirm = sent.await.unwrap();
            if job.work.window().is_some() {
                assert!(confirm.await.unwrap().is_ack());
            }
        };
        stream::iter(0..job.count)
            .for_each_concurrent(job.work.window().unwrap_or(WINDOW), publish)
            .await;
    }
    channel.basic_qos(1, Default::default()).await.unwrap();
    stopwatch.report(read);
    connection.close(200, "OK".into()).await.unwrap();
}
