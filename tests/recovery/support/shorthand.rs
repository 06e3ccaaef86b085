//! What most tests do with a world.

use amqp_sansio::PublishId;

use super::*;

impl<P: Peer> World<P> {
    /// Connects, and opens a channel.
    pub fn opened(mut self) -> (Self, ChannelId) {
        self.until(|event| *event == Event::Client(ClientEvent::Opened));
        let channel = self.channel();
        (self, channel)
    }

    pub fn channel(&mut self) -> ChannelId {
        let channel = self.client.open_channel().unwrap();
        self.until(|event| *event == Event::Client(ClientEvent::ChannelOpened(channel)));
        channel
    }

    /// The events of the next while.
    pub fn pass(&mut self, time: Duration) -> Vec<Event<'static>> {
        let limit = self.now + time;
        std::iter::from_fn(|| self.next_by(limit)).collect()
    }

    /// The events that take no time.
    pub fn settle(&mut self) -> Vec<Event<'static>> {
        self.pass(Duration::ZERO)
    }

    /// The events up to and including the first that `is_last` picks.
    #[track_caller]
    pub fn until(&mut self, is_last: impl Fn(&Event<'static>) -> bool) -> Vec<Event<'static>> {
        let (limit, mut events) = (self.now + PATIENCE, Vec::new());
        while !events.last().is_some_and(&is_last) {
            let Some(event) = self.next_by(limit) else { panic!("only these came: {events:?}") };
            events.push(event);
        }
        events
    }

    #[track_caller]
    pub fn until_dial(&mut self) -> Vec<Event<'static>> {
        self.until(|event| matches!(event, Event::Dial { .. }))
    }

    /// The events up to `Recovered`, and those that follow it at once.
    #[track_caller]
    pub fn recovered(&mut self) -> Vec<Event<'static>> {
        [self.until(|event| *event == Event::Recovered), self.settle()].concat()
    }

    /// Cuts the connection, and sees the recovery through.
    #[track_caller]
    pub fn bounce(&mut self) -> Vec<Event<'static>> {
        self.lose(Loss::BothSides);
        self.recovered()
    }

    /// Cuts the connection, and stops before the first dial.
    pub fn begin_outage(&mut self) -> Vec<Event<'static>> {
        self.lose(Loss::BothSides);
        self.settle()
    }

    /// Stops when a request of this kind has reached the peer, and its answer is yet to come.
    #[track_caller]
    pub fn until_sent(&mut self, kind: MethodKind) {
        self.until_dial();
        while !self.sent().iter().any(|method| method.kind() == kind) {
            let has_read = self.carry(Direction::ToClient, usize::MAX);
            while self.next_event().is_some() {}
            assert!(self.carry(Direction::ToPeer, usize::MAX) || has_read, "no {kind} is sent");
        }
    }

    /// Makes a request that must succeed, and gives the reply.
    #[track_caller]
    pub fn call<'m>(
        &mut self,
        channel: ChannelId,
        method: impl Into<Method<'m>>,
    ) -> Method<'static> {
        let request = self.client.request(channel, method).unwrap();
        match self.until(|event| ended_request(event) == Some(request)).pop() {
            Some(Event::Client(ClientEvent::Reply { method, .. })) => method,
            other => panic!("{other:?}"),
        }
    }

    /// Gives the queue's name.
    #[track_caller]
    pub fn declare(&mut self, channel: ChannelId, declare: QueueDeclare<'_>) -> String {
        match self.call(channel, declare) {
            Method::QueueDeclareOk(ok) => ok.queue.to_string(),
            other => panic!("{other:?}"),
        }
    }

    /// Declares a queue and consumes from it, with its name for the tag.
    #[track_caller]
    pub fn subscribe(&mut self, channel: ChannelId, declare: QueueDeclare<'_>) -> String {
        let queue = self.declare(channel, declare);
        self.call(channel, consume(&queue, &queue));
        queue
    }

    /// By the default exchange.
    pub fn publish(
        &mut self,
        channel: ChannelId,
        queue: &str,
        body: &str,
    ) -> Result<Option<PublishId>, Error> {
        self.client.publish(channel, &BasicPublish::new("", queue), body)
    }

    pub fn count_sent(&self, kind: MethodKind) -> usize {
        self.sent().iter().filter(|method| method.kind() == kind).count()
    }
}

impl World {
    /// Recovers onto a broker that has nothing, so that all it then has comes from the record.
    #[track_caller]
    pub fn move_to_empty_broker(&mut self) -> Vec<Event<'static>> {
        self.replace_broker();
        self.recovered()
    }

    pub fn replace_broker(&mut self) {
        self.lose(Loss::BothSides);
        self.reap();
        let last_id = std::mem::replace(&mut self.peer, broker()).connect(None);
        // Queues are named from the same counter, and must not get the last broker's names.
        loop {
            let id = self.peer.connect(None);
            self.peer.disconnect(id);
            if id >= last_id {
                break;
            }
        }
    }
}
