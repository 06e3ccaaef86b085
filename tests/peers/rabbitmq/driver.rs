//! A blocking socket around a `Client`.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use amqp_sansio::client::{Delivery, Event, Outcome};
use amqp_sansio::method::*;
use amqp_sansio::wire::{Frame, Payload};
use amqp_sansio::{
    ChannelId, Client, ClientConfig, CloseReason, Content, Error, Instant, PublishId, Text, Uri,
};

const PATIENCE: Duration = Duration::from_secs(20);

pub fn url() -> String {
    std::env::var("AMQP_URL").expect("AMQP_URL must name a RabbitMQ; see scripts/with-rabbitmq")
}

pub fn uri() -> Uri {
    url().parse().unwrap()
}

/// A name that no other test or run uses.
pub fn unique(label: &str) -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros();
    format!("amqp-sansio.{label}.{time}.{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

pub struct Driver {
    pub client: Client,
    /// The channel that the helpers use.
    pub channel: ChannelId,
    /// What has arrived and no test has taken.
    pub events: Vec<Event<'static>>,
    socket: TcpStream,
    origin: std::time::Instant,
    written: Vec<u8>,
}

impl Driver {
    pub fn new() -> Self {
        Self::connect(uri().config).unwrap()
    }

    pub fn connect(config: ClientConfig) -> Result<Self, Error> {
        let mut uri = uri();
        uri.config = config;
        Self::at(uri)
    }

    /// Logs in and opens a channel.
    pub fn at(Uri { host, port, config, .. }: Uri) -> Result<Self, Error> {
        let socket = TcpStream::connect((host, port)).expect("RabbitMQ must be running");
        socket.set_nodelay(true).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        let mut driver = Self {
            client: Client::new(&config, Instant::ZERO)?,
            channel: ChannelId::CONNECTION,
            events: Vec::new(),
            socket,
            origin: std::time::Instant::now(),
            written: Vec::new(),
        };
        driver.try_wait(|event| (*event == Event::Opened).then_some(()))?;
        driver.open_channel();
        Ok(driver)
    }

    pub fn open_channel(&mut self) {
        let channel = self.client.open_channel().unwrap();
        self.wait(|event| (*event == Event::ChannelOpened(channel)).then_some(()));
        self.channel = channel;
    }

    pub fn now(&self) -> Instant {
        self.origin.elapsed().into()
    }

    fn flush(&mut self) {
        while self.client.has_output() {
            let output = self.client.output();
            let Ok(count) = self.socket.write(output) else { return };
            self.written.extend(&output[..count]);
            self.client.advance_output(count);
        }
    }

    /// Writes, and then waits for one read or until `limit`.
    fn step(&mut self, limit: Instant) -> Result<(), Error> {
        self.flush();
        let until = self.client.deadline().map_or(limit, |deadline| deadline.min(limit));
        let wait = (until - self.now()).max(Duration::from_millis(1));
        self.socket.set_read_timeout(Some(wait)).unwrap();
        let mut buffer = [0; 16384];
        let mut input = match self.socket.read(&mut buffer) {
            Ok(count @ 1..) => &buffer[..count],
            Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => &[],
            Err(e) if e.kind() == ErrorKind::Interrupted => &[],
            _ => self.client.handle_eof().map(|()| &[])?,
        };
        while let Some(event) = self.client.receive(&mut input, self.now())? {
            self.events.push(event.into_owned());
        }
        self.client.handle_timeout(self.now())
    }

    pub fn idle(&mut self, duration: Duration) {
        let limit = self.now() + duration;
        while self.now() < limit {
            self.step(limit).unwrap();
        }
    }

    /// Takes the first event that `pick` accepts, and leaves the others.
    #[track_caller]
    pub fn try_wait<T>(&mut self, pick: impl Fn(&Event<'static>) -> Option<T>) -> Result<T, Error> {
        let (limit, mut state) = (self.now() + PATIENCE, Ok(()));
        loop {
            let found = self.events.iter().enumerate().find_map(|(i, e)| Some((i, pick(e)?)));
            if let Some((index, picked)) = found {
                self.events.remove(index);
                return Ok(picked);
            }
            state?;
            assert!(self.now() < limit, "timed out with {:#?}", self.events);
            state = self.step(limit);
        }
    }

    #[track_caller]
    pub fn wait<T>(&mut self, pick: impl Fn(&Event<'static>) -> Option<T>) -> T {
        self.try_wait(pick).unwrap()
    }

    /// Makes a request, and gives the event that ends it.
    #[track_caller]
    fn ask<'m>(&mut self, method: impl Into<Method<'m>>) -> Event<'static> {
        let id = self.client.request(self.channel, method).unwrap();
        self.wait(|event| match event {
            Event::Reply { request, .. }
            | Event::Fetched { request, .. }
            | Event::Failed { request, .. } => (*request == id).then(|| event.clone()),
            _ => None,
        })
    }

    #[track_caller]
    pub fn call<'m>(&mut self, method: impl Into<Method<'m>>) -> Method<'static> {
        match self.ask(method) {
            Event::Reply { method, .. } => method,
            other => panic!("{other:?}"),
        }
    }

    /// Makes a request that must close the channel, and opens another.
    #[track_caller]
    pub fn refused<'m>(&mut self, method: impl Into<Method<'m>>) -> CloseReason {
        let Event::Failed { error, .. } = self.ask(method) else { panic!("it was accepted") };
        let reason = self.channel_closed();
        assert_eq!(error.close_reason(), Some(&reason));
        reason
    }

    /// Waits for the channel to end, and opens another.
    #[track_caller]
    pub fn channel_closed(&mut self) -> CloseReason {
        let id = self.channel;
        let reason = self.wait(|event| match event {
            Event::ChannelClosed { channel, reason } if *channel == id => Some(reason.clone()),
            _ => None,
        });
        self.open_channel();
        reason
    }

    #[track_caller]
    pub fn reopen_channel(&mut self) {
        self.client.close_channel(self.channel).unwrap();
        let reason = self.channel_closed();
        assert!(reason.is_normal(), "{reason}");
    }

    #[track_caller]
    pub fn close(mut self) {
        self.client.close(self.now());
        assert!(self.wait(|event| match event {
            Event::Closed(reason) => Some(reason.is_normal()),
            _ => None,
        }));
        assert!(self.client.is_finished());
    }

    #[track_caller]
    pub fn send<'m>(&mut self, method: impl Into<Method<'m>>) {
        self.client.send(self.channel, method).unwrap();
    }

    #[track_caller]
    pub fn declare(&mut self, declare: QueueDeclare<'_>) -> Text<'static> {
        QueueDeclareOk::try_from(self.call(declare)).unwrap().queue
    }

    /// A temporary queue that holds these bodies. It puts the channel in confirm mode.
    pub fn queue_of(&mut self, bodies: &[&str]) -> Text<'static> {
        let queue = self.declare(QueueDeclare::temporary());
        self.call(ConfirmSelect::default());
        for body in bodies {
            assert_eq!(self.confirmed(&BasicPublish::new("", &queue), *body), Outcome::Acked);
        }
        queue
    }

    #[track_caller]
    pub fn publish<'c>(
        &mut self,
        to: &BasicPublish<'_>,
        content: impl Into<Content<'c>>,
    ) -> Option<PublishId> {
        self.client.publish(self.channel, to, content).unwrap()
    }

    #[track_caller]
    pub fn confirmed<'c>(
        &mut self,
        to: &BasicPublish<'_>,
        content: impl Into<Content<'c>>,
    ) -> Outcome {
        let id = self.publish(to, content).expect("confirm mode");
        self.outcomes(&[id]).remove(0)
    }

    /// Waits until each publish has had exactly one outcome.
    #[track_caller]
    pub fn outcomes(&mut self, ids: &[PublishId]) -> Vec<Outcome> {
        let mut outcomes = vec![None; ids.len()];
        while outcomes.contains(&None) {
            let confirmation = self.wait(|event| match event {
                Event::Confirmed(confirmation) => Some(confirmation.clone()),
                _ => None,
            });
            for id in confirmation.publishes() {
                let index = ids.iter().position(|known| *known == id).expect("a known publish");
                assert_eq!(outcomes[index].replace(confirmation.outcome.clone()), None);
            }
        }
        outcomes.into_iter().flatten().collect()
    }

    #[track_caller]
    pub fn delivery(&mut self) -> Delivery<'static> {
        self.wait(|event| match event {
            Event::Delivery(delivery) => Some(delivery.clone()),
            _ => None,
        })
    }

    /// A message, and how many more are ready.
    #[track_caller]
    pub fn get(&mut self, get: BasicGet<'_>) -> Option<(Delivery<'static>, u32)> {
        match self.ask(get) {
            Event::Fetched { delivery, message_count, .. } => Some((delivery, message_count)),
            Event::Reply { method: Method::BasicGetEmpty(_), .. } => None,
            other => panic!("{other:?}"),
        }
    }

    /// Empties a queue, and gives its bodies.
    #[track_caller]
    pub fn drain(&mut self, queue: &[u8]) -> Vec<String> {
        let next = || self.get(BasicGet::new(queue).no_ack(true));
        std::iter::from_fn(next).map(|(delivery, _)| delivery.display_body().to_string()).collect()
    }

    /// Every frame sent so far.
    pub fn sent(&mut self) -> Vec<Payload<'_>> {
        self.flush();
        let mut input = &self.written[8..];
        std::iter::from_fn(|| Frame::decode(&mut input).unwrap()).map(|f| f.payload).collect()
    }
}
