use std::collections::VecDeque;

use amqp_sansio_adapters::method::BasicConsume;
use amqp_sansio_adapters::{Bytes, Connection, Content, Result, blocking};
use bench_core::READ_HEADER;

use crate::job::{Job, QUEUE, Stopwatch, WINDOW, Work};

/// One body for the async and the blocking handles, which differ only in how they wait.
macro_rules! job {
    ($connection:ident, $job:ident, [$($await:tt)*], [$($confirm:tt)*]) => {{
        let (shape, window) = ($job.shape(), $job.work.window());
        let (properties, shared) = (shape.properties(), Bytes::from(shape.body.clone()));
        let channel = match window {
            Some(_) => $connection.open_channel()$($await)*.unwrap(),
            None => $connection.open_channel_without_confirms()$($await)*.unwrap(),
        };
        channel.set_prefetch(WINDOW as u16)$($await)*.unwrap();

        let (stopwatch, mut read) = (Stopwatch::start(), 0);
        if $job.work.consumes() {
            let consume = BasicConsume::new(QUEUE).no_ack($job.work == Work::Consume);
            let mut consumer = channel.consume(consume)$($await)*.unwrap();
            for _ in 0..$job.count {
                let delivery = consumer.recv()$($await)*.unwrap().unwrap();
                let header = delivery.header(READ_HEADER).and_then(|value| value.as_bytes());
                read += delivery.body().len() + header.map_or(0, <[u8]>::len);
                delivery.ack().unwrap();
            }
        } else {
            let mut pending = VecDeque::new();
            for _ in 0..$job.count {
                let content = if $job.size < 16 * 1024 { Content::new(&shape.body) } else { Content::new(&shared) };
                let confirmation = channel.publish("", QUEUE, content.properties(&properties))$($await)*.unwrap();
                if let Some(window) = window {
                    pending.push_back(confirmation);
                    if pending.len() == window {
                        pending.pop_front().unwrap()$($confirm)*.unwrap();
                    }
                }
            }
            for confirmation in pending {
                confirmation$($confirm)*.unwrap();
            }
        }
        channel.set_prefetch(1)$($await)*.unwrap();
        stopwatch.report(read);
        $connection.close()$($await)*.unwrap();
    }};
}

pub async fn run(connecting: impl Future<Output = Result<Connection>>, job: Job) {
    let connection = connecting.await.unwrap();
    job!(connection, job, [.await], [.await]);
}

pub fn run_blocking(job: Job) {
    let connection = blocking::connect(&job.url).unwrap();
    job!(connection, job, [], [.wait()]);
}
