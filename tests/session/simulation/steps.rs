//! The steps of scripted histories. They go on whatever a cut has done.

use amqp_sansio::method::BasicConsume;
use amqp_sansio::session::ConsumerId;
use amqp_sansio::{ChannelId, ChannelMode};

use crate::careless::*;

impl Application {
    pub fn wait(&mut self) {
        self.wait_with(|_| false);
    }
}

/// Opens a channel, again if the cut fails it.
pub fn open(app: &mut Application, call: impl Fn() -> Call) -> ChannelId {
    let known = Vec::from_iter(app.channels.keys().copied());
    loop {
        app.start(call());
        app.wait();
        if let Some(id) = app.channels.keys().find(|id| !known.contains(id)) {
            return *id;
        }
    }
}

pub fn open_in(app: &mut Application, mode: ChannelMode) -> ChannelId {
    open(app, || Call::Open(settings(mode)))
}

pub fn consumer_of(app: &Application, queue: &str) -> Option<ConsumerId> {
    app.consumers.iter().find(|(_, consumer)| consumer.queue == queue).map(|(id, _)| *id)
}

pub fn drop_consumer(app: &mut Application, queue: &str) {
    consumer_of(app, queue).into_iter().for_each(|id| app.drop_consumer(id));
}

pub fn publish(channel: ChannelId, queue: &'static str) -> Call {
    Call::Publish { channel, queue: Some(queue), size: 0 }
}

pub fn consume(channel: ChannelId, queue: &'static str, tag: &'static str) -> Call {
    Call::Consume(channel, BasicConsume::new(queue).consumer_tag(tag).no_ack(queue == FEED))
}
