use amiquip::*;
use bench_core::{CONTENT_TYPE, MESSAGE_ID, READ_HEADER, TRACE};

use crate::job::{Job, QUEUE, Stopwatch, WINDOW, Work};

pub fn run(job: Job) {
    let (body, properties) = (job.shape().body, properties(&job));
    let mut connection = Connection::insecure_open(&job.url).unwrap();
    let channel = connection.open_channel(None).unwrap();
    channel.qos(0, WINDOW as u16, false).unwrap();
    let confirms = channel.listen_for_publisher_confirms().unwrap();
    if job.work.window().is_some() {
        channel.enable_publisher_confirms().unwrap();
    }

    let (stopwatch, mut read) = (Stopwatch::start(), 0);
    if job.work.consumes() {
        let options = ConsumerOptions { no_ack: job.work == Work::Consume, ..Default::default() };
        let consumer = channel.basic_consume(QUEUE, options).unwrap();
        for message in consumer.receiver().iter().take(job.count) {
            let ConsumerMessage::Delivery(delivery) = message else { panic!("{message:?}") };
            read += delivery.body.len();
            if let Some(AmqpValue::LongString(text)) =
                delivery.properties.headers().as_ref().and_then(|h| h.get(READ_HEADER))
            {
                read += text.len();
            }
            if job.work == Work::Ack {
                consumer.ack(delivery).unwrap();
            }
        }
    } else {
        let mut confirmed = 0;
        for sent in 1..=job.count {
            channel
                .basic_publish("", Publish::with_properties(&body, QUEUE, properties.clone()))
                .unwrap();
            let window = job.work.window().map(|window| if sent == job.count { 1 } else { window });
            while window.is_some_and(|window| sent - confirmed >= window) {
                let Confirm::Ack(ack) = confirms.recv().unwrap() else { panic!("nacked") };
                confirmed = confirmed.max(ack.delivery_tag as usize);
            }
        }
    }
    channel.qos(0, 1, false).unwrap();
    stopwatch.report(read);
    connection.close().unwrap();
}

fn properties(job: &Job) -> AmqpProperties {
    if !job.has_properties {
        return AmqpProperties::default();
    }
    let text = |text: &str| AmqpValue::LongString(text.into());
    let headers =
        [("attempt", AmqpValue::LongInt(1)), ("tenant", text("acme")), (READ_HEADER, text(TRACE))];
    AmqpProperties::default()
        .with_content_type(CONTENT_TYPE.into())
        .with_headers(headers.into_iter().map(|(key, value)| (key.into(), value)).collect())
        .with_delivery_mode(1)
        .with_message_id(MESSAGE_ID.into())
}
