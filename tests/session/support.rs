//! A session for tests that make their own calls.

pub use std::time::Duration;

pub use amqp_sansio::client::Delivery;
pub use amqp_sansio::method::*;
pub use amqp_sansio::session::{
    Config, ConsumerEnd, ConsumerId, Error, Event, Notice, Result, Session, Topic,
};
pub use amqp_sansio::{ChannelId, ChannelMode, PublishId};

pub use crate::careless::{FEED, JOBS, Loss, MISSING, World, settings};

pub struct Fixture {
    pub world: World,
    pub notices: Vec<Notice>,
    ready: Vec<Topic>,
}

/// An open session, with a channel that is open too.
pub fn start() -> (Fixture, ChannelId) {
    start_with(Config::new())
}

pub fn start_with(config: Config) -> (Fixture, ChannelId) {
    start_in(World::new(config))
}

pub fn start_in(world: World) -> (Fixture, ChannelId) {
    let mut fixture = Fixture::new(world);
    let channel = fixture.open(ChannelMode::Confirm);
    (fixture, channel)
}

impl Fixture {
    pub fn new(world: World) -> Self {
        Self { world, notices: Vec::new(), ready: Vec::new() }
    }

    pub fn pass(&mut self, time: Duration) {
        let limit = self.world.now + time;
        self.settle();
        while self.world.now < limit {
            self.world.tick(limit);
            self.settle();
        }
    }

    pub fn session(&mut self) -> &mut Session {
        &mut self.world.client
    }

    /// Does all that takes no time.
    pub fn settle(&mut self) {
        loop {
            while let Some(event) = self.world.next_event() {
                match event {
                    Event::Ready(topic) => self.ready.push(topic),
                    Event::Notice(notice) => self.notices.push(*notice),
                    _ => {}
                }
            }
            if self.world.read(256 << 10).is_none()
                && !self.world.exchange_bytes()
                && !self.world.client.has_events()
            {
                return;
            }
        }
    }

    /// Makes a call, and again whenever it is woken.
    #[track_caller]
    pub fn call<T>(&mut self, mut call: impl FnMut(&mut Session) -> Result<T>) -> Result<T> {
        let limit = self.world.now + Duration::from_secs(600);
        loop {
            let topic = match call(self.session()) {
                Err(Error::Pending(topic)) => topic,
                result => return result,
            };
            self.ready.clear();
            self.settle();
            while !self.ready.contains(&topic) {
                assert!(self.world.now < limit, "{topic:?} never comes");
                self.world.tick(limit);
                self.settle();
            }
        }
    }

    pub fn open(&mut self, mode: ChannelMode) -> ChannelId {
        let id = self.call(|session| match mode {
            ChannelMode::Confirm => session.open_channel(),
            _ => session.open_channel_with(settings(mode)),
        });
        let id = id.unwrap();
        self.call(|session| session.poll_channel_opened(id)).unwrap();
        id
    }

    /// A mandatory publish by the default exchange.
    pub fn publish(&mut self, channel: ChannelId, queue: &str, body: &str) -> Option<PublishId> {
        let to = BasicPublish::new("", queue).mandatory(true);
        self.call(|session| session.publish(channel, &to, body)).unwrap()
    }

    /// It does not wait for the consumer to start.
    pub fn consume(&mut self, channel: ChannelId, consume: BasicConsume<'_>) -> ConsumerId {
        self.call(|session| session.consume(channel, consume.clone())).unwrap()
    }

    #[track_caller]
    pub fn receive(&mut self, consumer: ConsumerId) -> Option<Delivery<'static>> {
        let mut batch = [].into();
        self.call(|session| session.take_deliveries(consumer, &mut batch)).unwrap();
        batch.pop_front()
    }

    pub fn seed(&mut self, queue: &str, count: usize) {
        (0..count).for_each(|_| self.world.peer.seed(queue, queue).unwrap());
    }

    /// How many of a queue's messages are ready, and how many unsettled.
    pub fn counts(&mut self, queue: &str) -> (usize, usize) {
        self.settle();
        let queue = self.world.peer.queue(queue).unwrap();
        (queue.ready, queue.unsettled)
    }

    pub fn close(&mut self) -> Result<()> {
        self.world.client.close(self.world.now);
        self.call(Session::poll_closed)
    }
}
