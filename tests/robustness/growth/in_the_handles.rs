//! The broker has a thread of its own, so only the handles' share is counted.

use amqp_sansio_broker::Config;
use tokio::task::JoinSet;

use super::Workload;
use crate::handles::*;
use crate::support::Broker;

pub const WORKLOADS: &[Workload] = &[
    ("channels, each consuming and watched", 500, channels),
    ("consumers, cancelled at once", 500, cancelled_consumers),
    ("consumes, abandoned at once", 2000, abandoned_consumes),
    ("confirms, each awaited by a task", 2000, confirms),
    ("publishers that wait for room", 1000, waiting_publishers),
    ("acks in reverse", 2000, acks_in_reverse),
];

fn on_a_channel(work: impl AsyncFnOnce(&Channel)) {
    let broker = Broker::with_config(Config::new().configure(|it| it.channel_max(0))).unwrap();
    runtime(false).block_on(async {
        let connection = connect_stream(broker.pipe(), options()).await.unwrap();
        let channel = connection.open_channel().await.unwrap();
        channel.declare_queue("q").await.unwrap();
        work(&channel).await;
        connection.close().await.unwrap();
    });
}

fn channels(count: usize) {
    on_a_channel(async |first| {
        let (mut open, mut watchers) = (Vec::new(), JoinSet::new());
        for _ in 0..count {
            let channel = first.connection().open_channel().await.unwrap();
            watchers.spawn(channel.closed());
            open.push(channel.consume("q").await.unwrap());
        }
        for consumer in open {
            consumer.channel().close().await.unwrap();
        }
        watchers.join_all().await;
    });
}

fn cancelled_consumers(count: usize) {
    on_a_channel(async |channel| {
        let mut consumers = Vec::new();
        for _ in 0..count {
            consumers.push(channel.consume("q").await.unwrap());
        }
        let cancel = async |consumer: Consumer| consumer.cancel().await.unwrap();
        JoinSet::from_iter(consumers.into_iter().map(cancel)).join_all().await;
    });
}

fn abandoned_consumes(count: usize) {
    on_a_channel(async |channel| {
        for _ in 0..count {
            poll_once(channel.consume("q")).await;
        }
        channel.declare_queue("q").await.unwrap();
    });
}

fn confirms(count: usize) {
    on_a_channel(async |channel| {
        let mut tasks = JoinSet::new();
        for _ in 0..count {
            tasks.spawn(channel.publish("", "q", "").await.unwrap());
        }
        assert!(tasks.join_all().await.iter().all(Result::is_ok));
    });
}

fn waiting_publishers(count: usize) {
    static BODY: [u8; 8 * KIB] = [0; _];
    on_a_channel(async |channel| {
        let publish =
            async |channel: Channel| channel.publish("amq.direct", "none", &BODY).await.map(drop);
        let tasks = JoinSet::from_iter((0..count).map(|_| publish(channel.clone())));
        assert!(tasks.join_all().await.iter().all(Result::is_ok));
    });
}

fn acks_in_reverse(count: usize) {
    on_a_channel(async |channel| {
        channel.set_prefetch(0).await.unwrap();
        let (mut consumer, mut deliveries) = (channel.consume("q").await.unwrap(), Vec::new());
        for _ in 0..count {
            channel.publish("", "q", "").await.unwrap();
        }
        for _ in 0..count {
            deliveries.push(consumer.recv().await.unwrap().unwrap());
        }
        deliveries.iter().rev().for_each(|delivery| _ = delivery.ack().unwrap());
    });
}
