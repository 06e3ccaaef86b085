//! Gives commands, takes events, and panics at the first broken promise.

use std::collections::BTreeMap;

use amqp_sansio::{Content, DeliveryTag, Properties, PublishId};

use super::intent::Intent;
use super::messages::{AUDIT, Fate, JOBS, Messages, WORK};
use crate::support::*;

struct Request {
    method: Method<'static>,
    /// The messages that it commits.
    commits: Vec<usize>,
}

pub struct Held {
    tag: DeliveryTag,
    message: usize,
    is_stale: bool,
}

pub struct Application {
    pub world: World,
    pub intent: Intent,
    pub messages: Messages,
    /// The open channels, and whether each is transactional.
    pub channels: BTreeMap<ChannelId, bool>,
    pub held: Vec<Held>,
    has_cut_off_a_request: bool,
    requests: BTreeMap<RequestId, Request>,
    publishes: BTreeMap<PublishId, usize>,
    republishes: bool,
}

impl Application {
    pub fn new(republishes: bool, seed: u64) -> Self {
        let policy = Policy::new().republish(republishes).retry_first_connect(true);
        Self {
            world: World::new(broker(), vec![config(), config()], policy, seed),
            intent: Intent::default(),
            messages: Messages::default(),
            channels: BTreeMap::new(),
            held: Vec::new(),
            has_cut_off_a_request: false,
            requests: BTreeMap::new(),
            publishes: BTreeMap::new(),
            republishes,
        }
    }

    pub fn open_channel(&mut self) -> Result<ChannelId, Error> {
        let channel = self.world.client.open_channel()?;
        assert_eq!(self.channels.insert(channel, false), None, "a channel id is used twice");
        Ok(channel)
    }

    pub fn close_channel(&mut self, channel: ChannelId) {
        let closed = self.world.client.close_channel(channel);
        if closed == Err(Error::MessagesMayBeLost) {
            let _ = self.heed(channel, closed);
            self.close_channel(channel);
        }
    }

    pub fn cancel(&mut self, channel: ChannelId, tag: &str) {
        match self.world.client.cancel(channel, tag.as_bytes()) {
            Ok(Some(id)) => self.expect(id, BasicCancel::new(tag.to_owned()).into()),
            Ok(None) => self.intent.cancel(channel, tag),
            Err(_) => {}
        }
    }

    pub fn request(&mut self, channel: ChannelId, method: Method<'static>) -> Result<(), Error> {
        let sent = self.world.client.request(channel, method.clone());
        if method.kind() == MethodKind::TxCommit && sent == Err(Error::TransactionAborted) {
            self.messages.change(channel, Fate::Uncommitted, Fate::Discarded);
        }
        let id = self.heed(channel, sent)?;
        self.expect(id, method);
        Ok(())
    }

    fn expect(&mut self, id: RequestId, method: Method<'static>) {
        let (channel, mut commits) = (id.channel(), Vec::new());
        match id.kind() {
            MethodKind::TxSelect => drop(self.channels.insert(channel, true)),
            MethodKind::TxCommit => {
                commits = self.messages.change(channel, Fate::Uncommitted, Fate::Pending);
            }
            MethodKind::TxRollback => {
                self.messages.change(channel, Fate::Uncommitted, Fate::Discarded);
            }
            _ => {}
        }
        let earlier = self.requests.insert(id, Request { method, commits });
        assert!(earlier.is_none(), "a request id is used twice");
    }

    pub fn publish(&mut self, channel: ChannelId) -> Result<(), Error> {
        let index = self.messages.sent.len();
        let (body, properties) = (index.to_string(), Properties::new().persistent());
        let content = Content::new(body.as_str()).properties(&properties);
        let sent = self.world.client.publish(channel, &BasicPublish::new(WORK, ""), content);
        let fate = match self.heed(channel, sent)? {
            Some(id) => {
                assert_eq!(self.publishes.insert(id, index), None, "a publish id is used twice");
                Fate::Pending
            }
            None if self.channels[&channel] => Fate::Uncommitted,
            None => Fate::Unwarned,
        };
        self.messages.sent.push((channel, fate));
        Ok(())
    }

    fn heed<T>(&mut self, channel: ChannelId, result: Result<T, Error>) -> Result<T, Error> {
        if matches!(result, Err(Error::MessagesMayBeLost)) {
            self.messages.change(channel, Fate::Unwarned, Fate::Unknown);
        }
        result
    }

    /// Hears of a loss through a publish that is too long to be sent.
    fn heed_interruption(&mut self, channel: ChannelId) {
        let refused = self.world.publish(channel, &"q".repeat(256), "");
        self.heed(channel, refused).unwrap_err();
    }

    /// Acks or requeues one of the deliveries that are held.
    pub fn settle(&mut self, index: usize, acks: bool) {
        let Held { tag, message, is_stale } = self.held.remove(index);
        let client = &mut self.world.client;
        let is_usable = client.connection().check_channel(tag.channel).is_ok();
        let before = client.connection().buffered();
        let requeue = amqp_sansio::Verdict::Nack { requeue: true };
        let sent = if acks { client.ack(tag) } else { client.settle(tag, requeue) };
        if is_stale {
            assert_eq!(client.connection().buffered(), before, "a stale tag is on the wire");
            assert!(sent == STALE || (sent.is_err() && !is_usable), "a stale tag gave {sent:?}");
        } else if client.is_open() {
            assert_eq!(sent.is_ok(), is_usable, "a live tag gave {sent:?}");
        }
        self.messages.acked.extend((acks && sent.is_ok()).then_some(message));
    }

    pub fn ack_all(&mut self) {
        (0..self.held.len()).for_each(|_| self.settle(0, true));
    }

    pub fn on_event(&mut self, event: Event<'static>) {
        self.intent.on_event(&event);
        if let Some(id) = ended_request(&event) {
            self.on_answer(id, &event);
        }
        match event {
            Event::Client(ClientEvent::Delivery(delivery))
            | Event::Client(ClientEvent::Fetched { delivery, .. }) => {
                let message = delivery.display_body().to_string().parse().unwrap();
                self.held.push(Held { tag: delivery.tag, message, is_stale: false });
            }
            Event::Client(ClientEvent::Confirmed(run)) => {
                run.publishes().for_each(|id| self.on_outcome(id, &run.outcome))
            }
            Event::Client(ClientEvent::ChannelOpened(channel)) => {
                assert!(self.channels.contains_key(&channel), "a closed channel is back");
                self.held.iter_mut().for_each(|held| held.is_stale |= held.tag.channel == channel);
            }
            Event::ChannelClosed { channel, reason, .. } => {
                assert!(self.channels.remove(&channel).is_some(), "a channel has closed twice");
                // An unknown delivery tag is the only way to get this here.
                assert_ne!(reason.code, ReplyCode::PRECONDITION_FAILED, "{reason}");
                if !reason.is_normal() {
                    self.messages.change(channel, Fate::Unwarned, Fate::Unknown);
                }
            }
            Event::Lost(cause) | Event::AttemptFailed { cause, .. } => {
                let is_forced =
                    cause.code().is_none_or(|code| code == ReplyCode::CONNECTION_FORCED);
                assert!(is_forced, "recovery has broken the protocol: {cause}");
                self.held.iter_mut().for_each(|held| held.is_stale = true);
            }
            _ => {}
        }
    }

    fn on_answer(&mut self, id: RequestId, answer: &Event<'_>) {
        let Request { method, commits } = self.requests.remove(&id).expect("one answer a request");
        let mut fate = Fate::Unknown;
        match answer {
            Event::Client(ClientEvent::Reply { method: reply, .. }) => {
                self.intent.apply(id.channel(), &method, Some(reply));
                fate = Fate::Safe;
            }
            Event::Client(ClientEvent::Failed { error, .. })
                if !matches!(error, Error::ChannelClosed(_) | Error::NotCarriedOut(_))
                    || id.kind() == MethodKind::BasicCancel =>
            {
                self.intent.apply(id.channel(), &method, None);
                self.has_cut_off_a_request = true;
            }
            _ => {}
        }
        commits.into_iter().for_each(|index| self.messages.sent[index].1 = fate);
    }

    fn on_outcome(&mut self, id: PublishId, outcome: &Outcome) {
        let index = self.publishes.remove(&id).expect("one outcome a publish");
        self.messages.sent[index].1 = match outcome {
            Outcome::Acked => Fate::Safe,
            Outcome::Unknown(Error::ChannelClosed(_)) => Fate::Unknown,
            Outcome::Unknown(_) if !self.republishes => Fate::Unknown,
            other => panic!("message {index} is {other:?}"),
        };
    }

    /// Takes the events that are there already.
    pub fn take_events(&mut self) {
        while let Some(event) = self.world.next_event() {
            self.on_event(event);
        }
        // A delete's answer and the cancels that it causes come in any order.
        if !self.requests.keys().any(|id| id.kind() == MethodKind::QueueDelete) {
            assert_eq!(self.world.client.recorded(), self.intent.size(), "the record's size");
        }
    }

    pub fn pass(&mut self, time: Duration) {
        let limit = self.world.now + time;
        while let Some(event) = self.world.next_by(limit) {
            self.on_event(event);
        }
    }

    /// Runs until the connection is up and nothing is outstanding.
    pub fn wait(&mut self) {
        let limit = self.world.now + PATIENCE;
        self.pass(Duration::ZERO);
        while !(self.world.client.is_open()
            && self.requests.is_empty()
            && self.publishes.is_empty())
        {
            let event = self.world.next_by(limit).expect("nothing waits for ever");
            self.on_event(event);
            self.pass(Duration::ZERO);
        }
    }

    /// Lets all come to rest, checks what the broker has, and then what the record alone restores.
    pub fn finish(mut self) {
        self.world.cut = None;
        self.world.unreachable.clear();
        // Long enough to notice a silence, and for the locks of a dead connection to go.
        self.pass(7 * HEARTBEAT);
        self.wait();
        self.intent.check_is_part_of(&self.world.peer);
        for channel in Vec::from_iter(self.channels.keys().copied()) {
            assert_eq!(self.world.client.unconfirmed(channel), 0);
            self.heed_interruption(channel);
        }
        self.world.lose(Loss::BothSides);
        self.messages.check(&self.world.peer, self.republishes);

        self.world.replace_broker();
        self.wait();
        self.take_events();
        self.intent.check_queues_are_all_of(&self.world.peer);
        self.intent.check_exchanges_are_all_in(&self.world.sent());

        self.world.client.close(self.world.now);
        assert!(matches!(self.world.settle()[..], [Event::Client(ClientEvent::Closed(_))]));
        assert!(self.world.client.is_finished());
    }

    /// Gives a command until it is taken.
    pub fn insist<T>(&mut self, mut command: impl FnMut(&mut Self) -> Result<T, Error>) -> T {
        loop {
            match command(self) {
                Ok(value) => return value,
                Err(Error::Recovering) => self.wait(),
                Err(Error::MessagesMayBeLost) => {}
                Err(error) => panic!("{error}"),
            }
        }
    }

    /// Sends the requests in one go, and all of them again if a loss cuts any off.
    pub fn achieve(&mut self, requests: &[(ChannelId, Method<'static>)]) {
        self.has_cut_off_a_request = true;
        while std::mem::take(&mut self.has_cut_off_a_request) {
            // They may name an exclusive queue, which a dead connection must first let go.
            self.wait();
            self.world.reap();
            self.pass(SECOND);
            for (channel, method) in requests {
                self.insist(|application| application.request(*channel, method.clone()));
            }
            self.wait();
        }
    }

    /// Connects, and declares where messages go. Gives the channel that it used.
    pub fn set_up(&mut self) -> ChannelId {
        self.wait();
        let channel = self.insist(Self::open_channel);
        let mut requests = vec![(channel, exchange(WORK).into())];
        for queue in [JOBS, AUDIT] {
            requests.push((channel, QueueDeclare::new(queue).into()));
            requests.push((channel, QueueBind::new(queue, WORK, "").into()));
        }
        self.achieve(&requests);
        channel
    }
}
