//! A clock, and a network that fails on demand. The session's tests and fuzz target include it too.

use std::collections::BTreeMap;

use amqp_sansio::wire::{Frame, Payload, ProtocolHeader};
use amqp_sansio::{Client, Error, Instant, Method, Output};
use amqp_sansio_broker::{ConnectionId, Model};

/// The near end.
pub trait Dialler {
    fn connection(&self) -> &Client;
    fn output(&mut self) -> &[u8];
    fn advance_output(&mut self, count: usize);
}

/// The far end.
pub trait Peer {
    type Id: Copy;
    fn connect(&mut self, now: Instant) -> Self::Id;
    fn receive(&mut self, id: Self::Id, input: &[u8]);
    fn write(&mut self, id: Self::Id, output: &mut Output);
    fn is_finished(&self, id: Self::Id) -> bool;
    fn disconnect(&mut self, id: Self::Id);
    fn set_time(&mut self, now: Instant);
    fn deadline(&self) -> Option<Instant>;
}

impl Peer for Model {
    type Id = ConnectionId;

    fn connect(&mut self, now: Instant) -> ConnectionId {
        self.set_time(now);
        self.connect(None)
    }

    fn receive(&mut self, id: ConnectionId, input: &[u8]) {
        self.receive(id, input);
    }

    fn write(&mut self, id: ConnectionId, output: &mut Output) {
        let before = output.len();
        self.take_output(id, output);
        self.advance_output(id, output.len() - before);
    }

    fn is_finished(&self, id: ConnectionId) -> bool {
        self.is_finished(id)
    }

    fn disconnect(&mut self, id: ConnectionId) {
        self.disconnect(id);
    }

    fn set_time(&mut self, now: Instant) {
        self.set_time(now);
    }

    fn deadline(&self) -> Option<Instant> {
        self.deadline()
    }
}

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

pub struct Network<C, P: Peer> {
    pub client: C,
    pub peer: P,
    pub now: Instant,
    /// What a dial to each of these endpoints meets.
    pub unreachable: BTreeMap<usize, Loss>,
    pub cut: Option<Cut>,
    /// What has reached the client's socket and is yet to be read.
    pub input: Vec<u8>,
    /// The error with which the client has ended, if its loop is given one.
    pub failure: Option<Error>,
    /// The socket ends after `input`.
    pub is_at_eof: bool,
    /// What has reached the peer on the latest connection.
    pub wire: Vec<u8>,
    /// The peer's end of the connection, while the network carries it.
    pub link: Option<P::Id>,
    on_the_way: Output,
    abandoned: Vec<P::Id>,
    carried: [usize; 2],
    idle_ticks: u32,
}

impl<C: Dialler, P: Peer> Network<C, P> {
    pub fn between(client: C, peer: P) -> Self {
        Self {
            client,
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

    pub fn dial(&mut self, endpoint: usize) {
        self.lose(Loss::BothSides);
        (self.input, self.wire, self.is_at_eof) = Default::default();
        match self.unreachable.get(&endpoint) {
            Some(loss) => self.lose(*loss),
            None => self.link = Some(self.peer.connect(self.now)),
        }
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
        if count == 0 {
            return 0;
        }
        if let Some(id) = self.link {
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

    /// Carries all that the client has to the peer, and all the answers back. Tells whether there
    /// was anything.
    #[allow(dead_code, reason = "the fuzz target counts no round trips")]
    pub fn round_trip(&mut self) -> bool {
        let mut carry_all =
            |way| std::iter::from_fn(|| self.carry(way, usize::MAX).then_some(())).count();
        carry_all(Direction::ToPeer) + carry_all(Direction::ToClient) > 0
    }

    /// Sleeps as a real loop does, so that a missing deadline is a hang here too. Tells whether the
    /// client's deadline, `own`, has come.
    pub fn sleep(&mut self, own: Option<Instant>, limit: Instant) -> bool {
        let next = [own, self.peer.deadline()].into_iter().flatten().fold(limit, Instant::min);
        self.idle_ticks = if next > self.now { 0 } else { self.idle_ticks + 1 };
        assert!(self.idle_ticks < 100, "a deadline that has passed keeps the loop spinning");
        self.now = self.now.max(next);
        self.peer.set_time(self.now);
        own.is_some_and(|at| at <= self.now)
    }
}
