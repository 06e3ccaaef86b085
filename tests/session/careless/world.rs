//! The session's event loop. It reads only while that is wanted, and wakes only at the deadline.

use std::time::Duration;

use amqp_sansio::method::QueueDeclare;
use amqp_sansio::recovery::ChannelSettings;
use amqp_sansio::session::{Config, Endpoint, Event, Session};
use amqp_sansio::{ChannelMode, Client, ClientConfig, Instant};
use amqp_sansio_broker::Model;

use super::network::{Dialler, Network};
use super::{FEED, JOBS, SCRATCH, SERVICE};

pub type World = Network<Session, Model>;

impl Dialler for Session {
    fn connection(&self) -> &Client {
        self.connection()
    }

    fn output(&mut self) -> &[u8] {
        self.output()
    }

    fn advance_output(&mut self, count: usize) {
        self.advance_output(count);
    }
}

pub fn settings(mode: ChannelMode) -> ChannelSettings {
    let mut settings = ChannelSettings::default();
    settings.mode = mode;
    settings
}

impl World {
    pub fn new(config: Config) -> Self {
        let mut broker = Model::new(amqp_sansio_broker::Config::new()).unwrap();
        broker.declare_queue("/", QueueDeclare::new(JOBS).quorum()).unwrap();
        for queue in [FEED, SCRATCH, SERVICE] {
            broker.declare_queue("/", QueueDeclare::new(queue)).unwrap();
        }
        let login = ClientConfig::new().heartbeat(Duration::from_secs(10));
        let endpoint = Endpoint { name: "broker".into(), config: login };
        Self::between(Session::new([endpoint], config, 1, Instant::ZERO).unwrap(), broker)
    }

    pub fn next_event(&mut self) -> Option<Event> {
        let event = self.client.poll_event()?;
        if let Event::Dial(endpoint) = event {
            self.dial(endpoint);
        }
        Some(event)
    }

    fn wants_input(&mut self) -> bool {
        let wants = self.client.wants_input();
        self.client.pause_input(!wants, self.now);
        wants
    }

    /// Gives the session at most `limit` bytes, or the end of the socket, and then gives what it has
    /// taken. Take all events first.
    pub fn read(&mut self, limit: usize) -> Option<Vec<u8>> {
        if !self.wants_input() {
            return None;
        }
        if self.client.connection().is_finished() {
            self.input.clear();
        }
        let bytes = Vec::from_iter(self.input.drain(..limit.min(self.input.len())));
        if !bytes.is_empty() {
            self.client.handle_input(&bytes, self.now);
        } else if std::mem::take(&mut self.is_at_eof) {
            self.client.handle_eof(None, self.now);
        } else {
            return None;
        }
        Some(bytes)
    }

    /// Sleeps until either side's next deadline, or `limit`.
    pub fn tick(&mut self, limit: Instant) {
        self.wants_input();
        if self.sleep(self.client.deadline(), limit) {
            self.client.handle_timeout(self.now);
        }
    }
}
