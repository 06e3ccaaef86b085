//! The recovering client's event loop.

use amqp_sansio::Client;

use super::network::{Dialler, Network};
use super::*;

pub type World<P = Model> = Network<RecoveringClient, P>;

impl Dialler for RecoveringClient {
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

impl<P: Peer> World<P> {
    pub fn new(peer: P, endpoints: Vec<ClientConfig>, policy: Policy, seed: u64) -> Self {
        Self::between(RecoveringClient::new(endpoints, policy, seed, Instant::ZERO).unwrap(), peer)
    }

    /// The next event that needs neither the network nor time.
    pub fn next_event(&mut self) -> Option<Event<'static>> {
        let mut rest = &self.input[..];
        let received = self.client.receive(&mut rest, self.now).map(|e| e.map(Event::into_owned));
        self.input.drain(..self.input.len() - rest.len());
        match received {
            Ok(Some(event)) => {
                if let Event::Dial { endpoint, .. } = event {
                    self.dial(endpoint);
                }
                return Some(event);
            }
            Ok(None) => {}
            Err(error) => self.failure = Some(error),
        }
        if !std::mem::take(&mut self.is_at_eof) {
            return None;
        }
        self.client.handle_eof();
        self.next_event()
    }

    /// The next event, if one comes by `limit`.
    pub fn next_by(&mut self, limit: Instant) -> Option<Event<'static>> {
        let mut is_awake = true;
        loop {
            if is_awake && let Some(event) = self.next_event() {
                return Some(event);
            }
            let unread = self.input.len();
            is_awake = self.exchange_bytes() && (self.is_at_eof || self.input.len() > unread);
            if is_awake || self.client.has_output() {
                continue;
            }
            let own = self.client.deadline();
            if self.now >= limit && own.is_none_or(|at| at > limit) {
                return None;
            }
            is_awake = self.sleep(own, limit);
            if is_awake {
                self.client.handle_timeout(self.now);
            }
        }
    }
}
