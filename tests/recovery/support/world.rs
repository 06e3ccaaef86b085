//! The event loop, the clock and a network that fails on demand.

use std::collections::BTreeMap;

use amqp_sansio::Output;
use amqp_sansio::wire::{Frame, Payload, ProtocolHeader};

use super::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    ToPeer,
    ToClient,
}

/// Who learns that the network has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    BothSides,
    /// The peer keeps the dead connection until it misses the heartbeats.
    ClientOnly,
    Silent,
}

impl Loss {
    pub const ALL: [Self; 3] = [Self::BothSides, Self::ClientOnly, Self::Silent];
}

/// A loss that comes once this many bytes have gone one way, over all connections.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    pub direction: Direction,
    pub offset: usize,
    pub loss: Loss,
}

pub struct World<P: Peer = Model> {
    pub client: RecoveringClient,
    pub peer: P,
    pub now: Instant,
    /// What a dial to each of these endpoints meets.
    pub unreachable: BTreeMap<usize, Loss>,
    pub cut: Option<Cut>,
    /// What has reached the client's socket and is yet to be read.
    pub input: Vec<u8>,
    /// The error that `receive` has given.
    pub failure: Option<Error>,
    link: Option<P::Id>,
    on_the_way: Output,
    is_at_eof: bool,
    abandoned: Vec<P::Id>,
    carried: [usize; 2],
    wire: Vec<u8>,
    idle_ticks: u32,
}

impl<P: Peer> World<P> {
    pub fn new(peer: P, endpoints: Vec<ClientConfig>, policy: Policy, seed: u64) -> Self {
        Self {
            client: RecoveringClient::new(endpoints, policy, seed, Instant::ZERO).unwrap(),
            peer,
            now: Instant::ZERO,
            unreachable: BTreeMap::new(),
            cut: None,
            input: Vec::new(),
            failure: None,
            link: None,
            on_the_way: Output::default(),
            is_at_eof: false,
            abandoned: Vec::new(),
            carried: [0; 2],
            wire: Vec::new(),
            idle_ticks: 0,
        }
    }

    pub fn carried(&self, direction: Direction) -> usize {
        self.carried[direction as usize]
    }

    /// The methods that have reached the peer on the latest connection, up to a torn frame.
    pub fn sent(&self) -> Vec<Method<'_>> {
        let (mut wire, mut methods) = (&self.wire[..], Vec::new());
        ProtocolHeader::decode(&mut wire);
        while let Some(frame) = Frame::decode(&mut wire).unwrap() {
            if let Payload::Method(method) = frame.payload {
                methods.push(method);
            }
        }
        methods
    }

    /// Fails the network, and drops what is on it.
    pub fn lose(&mut self, loss: Loss) {
        match self.link.take() {
            Some(id) if loss == Loss::BothSides => self.peer.disconnect(id),
            link => self.abandoned.extend(link),
        }
        self.on_the_way = Output::default();
        self.is_at_eof |= loss != Loss::Silent;
    }

    /// Has the peer notice that its dead connections are dead.
    pub fn reap(&mut self) {
        self.abandoned.drain(..).for_each(|id| self.peer.disconnect(id));
    }

    fn dial(&mut self, endpoint: usize) {
        self.lose(Loss::BothSides);
        (self.input, self.wire, self.is_at_eof) = Default::default();
        match self.unreachable.get(&endpoint) {
            Some(loss) => self.lose(*loss),
            None => self.link = Some(self.peer.connect(self.now)),
        }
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

    /// Moves at most `limit` bytes, and tells whether anything happened. Take all events first.
    pub fn carry(&mut self, direction: Direction, limit: usize) -> bool {
        let cut = self.cut.filter(|cut| cut.direction == direction && self.link.is_some());
        let room = cut.map_or(usize::MAX, |cut| cut.offset - self.carried(direction));
        let count = match direction {
            Direction::ToPeer => self.carry_to_peer(limit.min(room)),
            Direction::ToClient => self.carry_to_client(limit.min(room)),
        };
        if let Some(cut) = cut.filter(|_| count == room) {
            self.cut = None;
            // Cuts the other way are the ones that lose replies.
            if direction == Direction::ToPeer {
                self.carry_to_client(usize::MAX);
            }
            self.lose(cut.loss);
            return true;
        }
        let has_hung_up = |id| {
            self.client.connection().is_finished()
                || (self.peer.is_finished(id) && self.on_the_way.is_empty())
        };
        if self.link.is_some_and(has_hung_up) {
            self.lose(Loss::BothSides);
            return true;
        }
        count > 0
    }

    fn carry_to_peer(&mut self, limit: usize) -> usize {
        let output = self.client.output();
        let count = output.len().min(limit);
        if let Some(id) = self.link.filter(|_| count > 0) {
            self.wire.extend_from_slice(&output[..count]);
            self.peer.receive(id, &output[..count]);
            self.carried[Direction::ToPeer as usize] += count;
        }
        self.client.advance_output(count);
        count
    }

    fn carry_to_client(&mut self, limit: usize) -> usize {
        let Some(id) = self.link else { return 0 };
        self.peer.write(id, &mut self.on_the_way);
        let count = self.on_the_way.chunk().len().min(limit);
        self.input.extend_from_slice(&self.on_the_way.chunk()[..count]);
        self.on_the_way.advance(count);
        self.carried[Direction::ToClient as usize] += count;
        count
    }

    /// Tells whether anything happened.
    pub fn exchange_bytes(&mut self) -> bool {
        self.carry(Direction::ToPeer, usize::MAX) | self.carry(Direction::ToClient, usize::MAX)
    }

    /// Sleeps as a real loop does, so that a missing deadline is a hang here too.
    fn tick(&mut self, limit: Instant) {
        let own = self.client.deadline();
        let next = [own, self.peer.deadline()].into_iter().flatten().fold(limit, Instant::min);
        self.idle_ticks = if next > self.now { 0 } else { self.idle_ticks + 1 };
        assert!(self.idle_ticks < 100, "a deadline that has passed keeps the loop spinning");
        self.now = self.now.max(next);
        self.peer.set_time(self.now);
        if own.is_some_and(|at| at <= self.now) {
            self.client.handle_timeout(self.now);
        }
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
            self.tick(limit);
            is_awake = own.is_some_and(|at| at <= self.now);
        }
    }
}
