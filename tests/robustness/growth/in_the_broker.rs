//! A recovering client and the broker's model, joined on one thread.

use amqp_sansio::recovery::{Event as Recovery, Policy, RecoveringClient};
use amqp_sansio_broker::{Config, ConnectionId, Model};

use super::Workload;
use crate::cores::*;

pub const WORKLOADS: &[Workload] = &[
    ("bindings of one queue", 1000, |count| bindings(count, 1)),
    ("bindings of a queue each", 1000, |count| bindings(count, count)),
    ("channels with a consumer each", 1000, |count| consumers(count, count)),
    ("consumers on one channel", 1000, |count| consumers(count, 1)),
    ("acks in reverse", 5000, |count| settle_in_reverse(count, Verdict::Ack)),
    ("requeues in reverse", 5000, |count| {
        settle_in_reverse(count, Verdict::Nack { requeue: true })
    }),
];

struct Joined {
    client: RecoveringClient,
    model: Model,
    id: ConnectionId,
    now: Instant,
    delivered: Vec<DeliveryTag>,
}

impl Joined {
    fn open() -> (Self, ChannelId) {
        let mut model = Model::new(Config::new().configure(|it| it.channel_max(0))).unwrap();
        let client =
            RecoveringClient::new(vec![ClientConfig::new()], Policy::new(), 1, T0).unwrap();
        let mut joined =
            Self { client, id: model.connect(None), model, now: T0, delivered: vec![] };
        let channel = joined.exchange().client.open_channel().unwrap();
        joined.ask(channel, QueueDeclare::new("q"));
        (joined, channel)
    }

    fn ask<'m>(&mut self, channel: ChannelId, method: impl Into<Method<'m>>) {
        self.client.request(channel, method).unwrap();
        self.exchange();
    }

    fn exchange(&mut self) -> &mut Self {
        loop {
            let mut down = Output::default();
            self.model.take_output(self.id, &mut down);
            self.model.advance_output(self.id, down.len());
            down.chunks().chain([&[][..]]).for_each(|chunk| self.read(chunk));
            let core = &mut self.client;
            let up = core.output().len();
            self.model.receive(self.id, core.output());
            core.advance_output(up);
            if up + down.len() == 0 {
                return self;
            }
        }
    }

    fn read(&mut self, mut input: &[u8]) {
        while let Some(event) = self.client.receive(&mut input, self.now).unwrap() {
            match event {
                Recovery::Client(ClientEvent::Delivery(delivery)) => {
                    self.delivered.push(delivery.tag)
                }
                Recovery::Dial { .. } => {
                    self.model.disconnect(self.id);
                    self.id = self.model.connect(None);
                }
                Recovery::Client(ClientEvent::Failed { error, .. }) => panic!("{error}"),
                _ => {}
            }
        }
    }

    fn lose_and_recover(&mut self) {
        self.client.handle_eof();
        self.read(&[]);
        self.now = self.client.deadline().unwrap();
        self.client.handle_timeout(self.now);
        assert!(self.exchange().client.is_open());
    }
}

fn bindings(count: usize, queues: usize) {
    let (mut joined, channel) = Joined::open();
    let names =
        Vec::from_iter((0..count).map(|n| (format!("q{}", n % queues), format!("k.{n}.*"))));
    for (queue, key) in &names {
        joined.ask(channel, QueueDeclare::new(queue).exclusive(true));
        joined.ask(channel, QueueBind::new(queue, "amq.topic", key));
    }
    joined.lose_and_recover();
    for (_, key) in &names {
        joined.client.publish(channel, &BasicPublish::new("amq.topic", key), "").unwrap();
    }
    assert_eq!(joined.exchange().model.queue("q0").unwrap().ready, count / queues);
    for (queue, key) in &names {
        joined.ask(channel, QueueUnbind::new(queue, "amq.topic", key));
    }
}

fn consumers(count: usize, channels: usize) {
    let (mut joined, first) = Joined::open();
    let ids = Vec::from_iter((0..channels).map(|_| joined.client.open_channel().unwrap()));
    for number in 0..count {
        joined.ask(ids[number % channels], consume(&number.to_string()));
    }
    joined.lose_and_recover();
    (0..count).for_each(|_| _ = joined.client.publish(first, &to_queue(), "").unwrap());
    assert_eq!(joined.exchange().delivered.len(), count);
    for tag in std::mem::take(&mut joined.delivered) {
        joined.client.ack(tag).unwrap();
    }
    ids.into_iter().for_each(|id| joined.client.close_channel(id).unwrap());
    assert_eq!(joined.exchange().model.queue("q").unwrap().consumers, 0);
}

fn settle_in_reverse(count: usize, verdict: Verdict) {
    let (mut joined, channel) = Joined::open();
    (0..count).for_each(|_| _ = joined.client.publish(channel, &to_queue(), "").unwrap());
    joined.ask(channel, consume("c"));
    joined.ask(channel, cancel("c"));
    assert_eq!(joined.delivered.len(), count);
    for tag in joined.delivered.iter().rev() {
        joined.client.settle(*tag, verdict).unwrap();
    }
    assert_eq!(joined.exchange().model.queue("q").unwrap().unsettled, 0);
}
