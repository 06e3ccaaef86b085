//! A client joined to a server, under commands on both sides, time steps and damage.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use amqp_sansio::client::{self, Outcome};
use amqp_sansio::method::*;
use amqp_sansio::server::{Event, Publish};
use amqp_sansio::{
    ChannelId, Client, ClientConfig, DeliveryTag, Error, Instant, PublishId, ReplyCode, RequestId,
    Server, ServerConfig, Text, Verdict,
};
use arbitrary::{Result, Unstructured};

use crate::script::{self, Letter, pick, recent};
use crate::tap::{FRAME_MAX, Tap, handle_timeout};
use crate::user::{Done, User};

/// The text of the closes that the server's application asks for. Any other is the core's doing.
const ASKED: &str = "asked";

struct Pair {
    user: User<Client>,
    server: Server,
    taps: [Tap; 2],
    now: Instant,
    serial: u32,
    /// A `recover-async` has no reply to mark which deliveries it took back, so acks may miss.
    is_in_doubt: bool,
    channels: Vec<ChannelId>,
    requests: VecDeque<RequestId>,
    consumers: Vec<(ChannelId, Text<'static>)>,
    publishes: Vec<(PublishId, u32, Option<Publish<'static>>)>,
    /// The letters on their way to the server, by the client's channel.
    published: BTreeMap<u32, ChannelId>,
    /// The letters on their way to the client, and every one that was delivered.
    delivering: BTreeMap<u32, DeliveryTag>,
    delivered: BTreeMap<DeliveryTag, u32>,
    /// What each side's application has said of a letter.
    verdicts: BTreeMap<u32, VecDeque<Verdict>>,
    confirms: BTreeMap<u32, Outcome>,
}

pub fn pair(data: &[u8]) -> Result<()> {
    let source = &mut Unstructured::new(data);
    let mut pair = Pair::new(source)?;
    pair.flush();
    assert!(pair.user.client.is_open() && pair.server.is_open());
    while !source.is_empty() && pair.step(source).is_ok() {}
    pair.finish();
    Ok(())
}

impl Pair {
    fn new(source: &mut Unstructured<'_>) -> Result<Self> {
        // Each side may send what the other has no room for, which is not a fault of either.
        let limits = crate::limits(source.arbitrary::<u8>()? & crate::SENDERS_LIMITS);
        let heartbeat = Duration::from_secs(pick(source, &[0, 2, 60])?);
        let client = ClientConfig::new().frame_max(FRAME_MAX).heartbeat(heartbeat).limits(limits);
        let server = ServerConfig::new()
            .channel_max(3)
            .legacy_features(true)
            .defer_closes(source.arbitrary()?)
            .limits(amqp_sansio::Limits::new().max_output(limits.max_output));
        let now = Instant::ZERO;
        Ok(Self {
            user: User::new(Client::new(&client, now).unwrap(), limits.max_output),
            server: Server::new(&server, now).unwrap(),
            taps: [Tap::new(Side::Client), Tap::new(Side::Server)],
            now,
            serial: 0,
            is_in_doubt: false,
            channels: Vec::new(),
            requests: VecDeque::new(),
            consumers: Vec::new(),
            publishes: Vec::new(),
            published: BTreeMap::new(),
            delivering: BTreeMap::new(),
            delivered: BTreeMap::new(),
            verdicts: BTreeMap::new(),
            confirms: BTreeMap::new(),
        })
    }

    fn step(&mut self, source: &mut Unstructured<'_>) -> Result<()> {
        match source.choose_index(32)? {
            0..=10 => match self.user.act(source, &mut self.serial)? {
                Done::Publish(channel, serial) => _ = self.published.insert(serial, channel),
                Done::Settle(serials, verdict) => serials.into_iter().for_each(|serial| {
                    self.verdicts.entry(serial).or_default().push_back(verdict);
                }),
                Done::Request(Method::BasicRecoverAsync(_)) => self.is_in_doubt = true,
                _ => {}
            },
            11..=18 => {
                let before = self.server.buffered();
                if self.serve(source)?.is_err() {
                    assert_eq!(self.server.buffered(), before, "a refused command was sent");
                }
                self.feed_server(&[]);
            }
            19..=24 => {
                let limit = pick(source, &[usize::MAX, 1, 7, 12, 30, 100, 5000])?;
                self.carry(pick(source, &[Side::Client, Side::Server])?, limit);
            }
            25 | 26 => self.flush(),
            27 | 28 => self.answer_all(),
            29 => self.idle(script::pause(source)?),
            30 => match source.choose_index(5)? {
                0 => self.user.client.close(self.now),
                1 => self.server.close_with(ReplyCode::CONNECTION_FORCED, ASKED, self.now),
                2 => {
                    let update = ConnectionUpdateSecret::default().into();
                    _ = self.user.request(ChannelId::CONNECTION, update);
                }
                3 => self.server.pause_input(source.arbitrary()?, self.now),
                _ => self.tick(self.now + script::pause(source)?),
            },
            _ => {
                self.user.is_damaged = true;
                let is_upstream = source.arbitrary()?;
                let mut bytes = match is_upstream {
                    true => self.taps[0].drain(&mut self.user.client),
                    false => self.taps[1].drain(&mut self.server),
                };
                script::damage(source, &mut bytes)?;
                if is_upstream { self.feed_server(&bytes) } else { self.feed_client(&bytes) }
            }
        }
        Ok(())
    }

    /// Gives the server one command.
    fn serve(&mut self, source: &mut Unstructured<'_>) -> Result<Result<(), Error>> {
        let (choice, channel) = (source.choose_index(16)?, recent(source, &self.channels)?);
        let channel = channel.unwrap_or(ChannelId::CONNECTION);
        let request = self.requests.get(source.choose_index(2)?).copied();
        let (consumer, publish) =
            (recent(source, &self.consumers)?, recent(source, &self.publishes)?);
        crate::trace(format_args!("server: {choice} {channel:?} {request:?} {consumer:?}"));
        Ok(match (choice, request, consumer, publish) {
            (0..=2, Some(request), ..) if request.kind() == MethodKind::BasicGet => {
                self.deliver(source, |server, letter| {
                    server.reply_with_message(request, BasicGetOk::default(), letter.content())
                })?
            }
            (0..=2, Some(request), ..) => self.answer(request),
            (3, Some(request), ..) => {
                let code = pick(source, &[ReplyCode::NOT_FOUND, ReplyCode::NOT_ALLOWED])?;
                self.server.refuse(request, code, ASKED, self.now)
            }
            (4..=8, _, Some((channel, tag)), _) => self.deliver(source, |server, letter| {
                server.deliver(channel, BasicDeliver::default().consumer_tag(tag), letter.content())
            })?,
            (9, _, Some((channel, tag)), _) => self.server.cancel(channel, tag),
            (10..=12, _, _, Some((id, _, message))) => match (source.arbitrary()?, message) {
                (true, Some(message)) => self.server.return_message(&message).map(|()| {
                    self.confirm(id, false, Outcome::Returned).ok();
                }),
                _ => {
                    let outcome = if choice == 12 { Outcome::Nacked } else { Outcome::Acked };
                    self.confirm(id, source.arbitrary()?, outcome)
                }
            },
            (13, ..) => self.server.send(channel, ChannelFlow { active: source.arbitrary()? }),
            (14, ..) => self.server.close_channel_with(channel, ReplyCode::NOT_FOUND, ASKED),
            _ if source.arbitrary()? => self.server.block(ASKED),
            _ => self.server.unblock(),
        })
    }

    fn deliver(
        &mut self,
        source: &mut Unstructured<'_>,
        send: impl FnOnce(&mut Server, &Letter) -> Result<DeliveryTag, Error>,
    ) -> Result<Result<(), Error>> {
        self.serial += 1;
        Ok(send(&mut self.server, &Letter::new(source, self.serial)?).map(|tag| {
            self.delivering.insert(self.serial, tag);
            assert!(self.delivered.insert(tag, self.serial).is_none(), "{tag:?} was given twice");
        }))
    }

    fn confirm(&mut self, id: PublishId, multiple: bool, outcome: Outcome) -> Result<(), Error> {
        let verdict = match outcome {
            Outcome::Nacked => Verdict::Nack { requeue: false },
            _ => Verdict::Ack,
        };
        self.server.send(id.channel, verdict.to_method(id.number, multiple))?;
        for (other, serial, _) in &self.publishes {
            if *other == id || (multiple && other.channel == id.channel && *other < id) {
                self.confirms.entry(*serial).or_insert(outcome.clone());
            }
        }
        Ok(())
    }

    fn answer(&mut self, request: RequestId) -> Result<(), Error> {
        match request.kind() {
            MethodKind::QueueDeclare => self.server.reply(request, QueueDeclareOk::new("q")),
            _ => self.server.accept(request),
        }?;
        self.requests.retain(|other| *other != request);
        Ok(())
    }

    fn answer_all(&mut self) {
        self.flush();
        while let Some(request) = self.requests.pop_front() {
            _ = self.answer(request);
            self.flush();
        }
    }

    /// Moves bytes from one side to the other, and tells whether there were any.
    fn carry(&mut self, from: Side, limit: usize) -> bool {
        let bytes = match from {
            Side::Client => self.taps[0].write(&mut self.user.client, limit),
            Side::Server => self.taps[1].write(&mut self.server, limit),
        };
        if from == Side::Client {
            self.feed_server(&bytes)
        } else {
            self.feed_client(&bytes)
        }
        !bytes.is_empty()
    }

    fn flush(&mut self) {
        while self.carry(Side::Client, usize::MAX) | self.carry(Side::Server, usize::MAX) {}
    }

    fn tick(&mut self, now: Instant) {
        self.now = now;
        handle_timeout(&mut self.user.client, now);
        handle_timeout(&mut self.server, now);
    }

    /// Lets time pass on a link that works, where heartbeats must keep the connection open.
    fn idle(&mut self, pause: Duration) {
        let end = self.now + pause.min(Duration::from_secs(11));
        let is_open = |pair: &Self| pair.user.client.is_open() && pair.server.is_open();
        self.flush();
        // An earlier jump of the clock may have used up the peers' patience.
        let was_open = self.server.unblock().is_ok() && is_open(self) && !self.user.is_damaged;
        _ = self.user.request(ChannelId::CONNECTION, ConnectionUpdateSecret::default().into());
        self.answer_all();
        let was_open = was_open && is_open(self);
        while self.now < end {
            let deadlines = [self.user.client.deadline(), self.server.deadline()];
            self.tick(deadlines.into_iter().flatten().fold(end, Ord::min).max(self.now));
            self.flush();
        }
        assert!(!was_open || is_open(self), "{:?} {:?}", self.user.client, self.server);
    }

    fn feed_server(&mut self, mut input: &[u8]) {
        loop {
            match self.server.receive(&mut input, self.now) {
                Ok(Some(event)) => self.on_server_event(event),
                Err(Error::Violation(fault)) if !self.user.is_damaged => panic!("{fault}"),
                _ => return,
            }
        }
    }

    fn on_server_event(&mut self, event: Event<'_>) {
        crate::trace(format_args!("server got {event:?}"));
        match event {
            Event::Login(_) => self.server.accept_login().unwrap(),
            Event::VirtualHost(_) => self.server.accept_virtual_host().unwrap(),
            Event::ChannelOpened(channel) => self.channels.push(channel),
            Event::Request { id, method } => {
                self.requests.push_back(id);
                if let Method::BasicConsume(consume) = method {
                    self.consumers.push((id.channel(), consume.consumer_tag.into_owned()));
                }
            }
            _ if self.user.is_damaged => {}
            Event::Publish(publish) => {
                let serial = Letter::serial_of(&publish);
                let channel = self.published.remove(&serial).expect("a publish arrives once");
                assert_eq!(channel.number(), publish.channel.number());
                assert!(self.published.range(..serial).all(|(_, other)| *other != channel));
                if let Some(id) = publish.id {
                    let theirs = PublishId { channel, number: id.number };
                    assert_eq!(self.user.serials.get(&theirs), Some(&serial));
                    let message = publish.mandatory.then(|| publish.into_owned());
                    self.publishes.push((id, serial, message));
                }
            }
            Event::Settled(settlement) if !self.is_in_doubt => settlement.tags().for_each(|tag| {
                let said = self.verdicts.entry(self.delivered[&tag]).or_default().pop_front();
                let meaning = |verdict: Verdict| (verdict == Verdict::Ack, verdict.requeues());
                assert_eq!(said.map(meaning), Some(meaning(settlement.verdict)), "{tag:?}");
            }),
            Event::ChannelClosed { reason, .. } => {
                let is_asked = reason.is_normal() || reason.text.ends_with(ASKED.as_bytes());
                assert!(is_asked || self.is_in_doubt, "the core closed a channel: {reason}");
            }
            _ => {}
        }
    }

    fn feed_client(&mut self, input: &[u8]) {
        use client::Event;
        for event in self.user.receive(input, self.now) {
            let amqp_sansio::recovery::Event::Client(event) = event else { continue };
            match event {
                _ if self.user.is_damaged => {}
                Event::Delivery(delivery) | Event::Fetched { delivery, .. } => {
                    let serial = Letter::serial_of(&delivery);
                    let tag = self.delivering.remove(&serial).expect("a delivery arrives once");
                    assert_eq!(tag.number, delivery.tag.number);
                    assert!(self.delivering.range(..serial).all(|(_, t)| t.channel != tag.channel));
                }
                Event::Confirmed(confirmation) => confirmation.publishes().for_each(|id| {
                    let said = self.confirms.get(&self.user.serials[&id]);
                    let is_unknown = matches!(confirmation.outcome, Outcome::Unknown(_));
                    assert!(is_unknown || said == Some(&confirmation.outcome), "{id:?}: {said:?}");
                }),
                _ => {}
            }
        }
    }

    fn finish(&mut self) {
        self.answer_all();
        if !self.user.is_damaged && self.user.client.is_open() && self.server.is_open() {
            for (id, ..) in self.publishes.clone() {
                _ = self.confirm(id, false, Outcome::Acked);
            }
            self.flush();
            self.user.accounts.assert_settled();
            let (client, server) = (&mut self.user.client, &mut self.server);
            assert_eq!((client.buffered(), server.buffered()), (0, 0));
            assert!(self.published.values().all(|channel| client.check_channel(*channel).is_err()));
            assert!(self.delivering.values().all(|tag| server.check_channel(tag.channel).is_err()));
            for (tag, serial) in &self.delivered {
                let is_unheard = self.verdicts.get(serial).is_some_and(|said| !said.is_empty());
                let is_open = server.check_channel(tag.channel).is_ok();
                assert!(!(is_unheard && is_open) || self.is_in_doubt, "{tag:?} was never settled");
            }
            client.close(self.now);
            self.answer_all();
            assert!(self.user.client.is_finished());
            assert_eq!(self.server.handle_eof(), Ok(()));
            assert_eq!((self.user.client.failure(), self.server.failure()), (None, None));
        }
        _ = self.user.client.handle_eof();
        self.feed_client(&[]);
        self.user.accounts.assert_settled();
    }
}
