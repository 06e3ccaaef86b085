//! The broker itself, with no I/O and no clock.

mod arguments;
mod blocking;
mod consuming;
mod control;
mod dead_letter;
mod exchange;
mod publishing;
mod queue;
mod refusal;
mod replies;
mod requests;
mod session;
mod topic;
mod topology;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use amqp_sansio::{ChannelId, Instant, Output, Server, Text};
use rustc_hash::FxHashMap;

pub use control::{QueueInfo, QueueName};
pub use refusal::Refusal;

use self::consuming::Consumer;
use self::dead_letter::DeadLetter;
use self::exchange::Exchange;
use self::queue::Queue;
use self::session::Session;
use crate::Config;

type Name = Text<'static>;

/// One connection to a [`Model`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(u64);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct QueueId(u64);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct ConsumerId(u64);

struct VirtualHost {
    name: String,
    exchanges: BTreeMap<Name, Exchange>,
    queues: BTreeMap<Name, QueueId>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Connection(ConnectionId),
    Queue(QueueId),
    Channel(ConnectionId, ChannelId),
}

/// The broker as a pure state machine: bytes and time in, bytes out.
///
/// Tell it the time with [`set_time`](Self::set_time), before anything else and at each
/// [`deadline`](Self::deadline). After any call, [`next_ready`](Self::next_ready) names the
/// connections that need attention. A connection that is gone is ignored by every call.
pub struct Model {
    config: Config,
    now: Instant,
    /// How far the clock of TTLs has been advanced. Heartbeats keep to the real one.
    skew: Duration,
    /// The time since 1970 at [`Instant::ZERO`].
    epoch: Duration,
    last_id: u64,
    /// Counts the turns that consumers are offered, to tell who has waited longest.
    last_turn: u64,
    virtual_hosts: Vec<VirtualHost>,
    sessions: FxHashMap<ConnectionId, Session>,
    queues: FxHashMap<QueueId, Queue>,
    consumers: FxHashMap<ConsumerId, Consumer>,
    /// Each entry may be early, but is never late. Queues and their unsettled deliveries are timed
    /// by the advanced clock.
    connection_timers: BTreeSet<(Instant, Timer)>,
    queue_timers: BTreeSet<(Instant, Timer)>,
    ready: VecDeque<ConnectionId>,
    /// Work that one event leaves for afterwards, so that nothing recurses.
    stirred_queues: VecDeque<QueueId>,
    dead_letters: VecDeque<DeadLetter>,
    /// Scratch space for routing.
    targets: Vec<QueueId>,
    memory: Arc<AtomicUsize>,
    blocked: VecDeque<ConnectionId>,
    faults: control::Faults,
}

impl Model {
    /// An empty broker. It fails if the configuration's server settings are invalid.
    pub fn new(config: Config) -> Result<Self, amqp_sansio::Error> {
        config.server.limits.check_whole_bodies()?;
        Server::new(&config.server, Instant::ZERO)?;
        let virtual_hosts = config.virtual_hosts.iter().map(|name| VirtualHost {
            name: name.clone(),
            exchanges: exchange::predeclared(),
            queues: BTreeMap::new(),
        });
        Ok(Self {
            virtual_hosts: virtual_hosts.collect(),
            config,
            now: Instant::ZERO,
            skew: Duration::ZERO,
            epoch: Duration::ZERO,
            last_id: 0,
            last_turn: 0,
            sessions: Default::default(),
            queues: Default::default(),
            consumers: Default::default(),
            connection_timers: Default::default(),
            queue_timers: Default::default(),
            ready: Default::default(),
            stirred_queues: Default::default(),
            dead_letters: Default::default(),
            targets: Default::default(),
            memory: Default::default(),
            blocked: Default::default(),
            faults: Default::default(),
        })
    }

    /// Sets the time since 1970 that [`Instant::ZERO`] stands for, which `x-death` records.
    pub fn set_epoch(&mut self, since_1970: Duration) {
        self.epoch = since_1970;
    }

    /// Moves the clock forward, and does what has become due.
    pub fn set_time(&mut self, now: Instant) {
        self.now = self.now.max(now);
        while let Some(timer) = self.next_due() {
            match timer {
                Timer::Connection(id) => self.on_connection_timer(id),
                Timer::Queue(id) => self.on_queue_timer(id),
                Timer::Channel(connection, id) => self.on_channel_timer(connection, id),
            }
            self.catch_up();
        }
    }

    /// When to call [`set_time`](Self::set_time) next.
    pub fn deadline(&self) -> Option<Instant> {
        let queues = self
            .queue_timers
            .first()
            .map(|(at, _)| Instant::from((*at - Instant::ZERO).saturating_sub(self.skew)));
        let connections =
            self.connection_timers.first().filter(|_| !self.faults.is_silent).map(|(at, _)| *at);
        queues.into_iter().chain(connections).min()
    }

    fn next_due(&mut self) -> Option<Timer> {
        let clock = self.clock();
        let timers = match (self.queue_timers.first(), self.connection_timers.first()) {
            (Some((at, _)), _) if *at <= clock => &mut self.queue_timers,
            (_, Some((at, _))) if *at <= self.now && !self.faults.is_silent => {
                &mut self.connection_timers
            }
            _ => return None,
        };
        timers.pop_first().map(|(_, timer)| timer)
    }

    /// The time by which messages and queues expire, and deliveries time out.
    fn clock(&self) -> Instant {
        self.now + self.skew
    }

    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// Takes a new connection. `peer` is `None` for one within this process.
    pub fn connect(&mut self, peer: Option<SocketAddr>) -> ConnectionId {
        let id = ConnectionId(self.new_id());
        // `new` has shown that the settings are valid.
        if let Ok(server) = Server::new(&self.config.server, self.now) {
            self.sessions.insert(id, Session::new(server, peer));
            self.touch(id);
        }
        id
    }

    /// Handles what a connection has sent.
    pub fn receive(&mut self, id: ConnectionId, input: &[u8]) {
        self.handle_input(id, input);
        self.catch_up();
    }

    /// Forgets a connection, whether it has finished or its transport has failed.
    pub fn disconnect(&mut self, id: ConnectionId) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        let _ = session.server.handle_eof();
        self.receive(id, &[]);
        if let Some(at) = self.sessions.remove(&id).and_then(|session| session.timer) {
            self.connection_timers.remove(&(at, Timer::Connection(id)));
        }
    }

    /// Moves a connection's output to the end of `batch`.
    pub fn take_output(&mut self, id: ConnectionId, batch: &mut Output) {
        if let Some(session) = self.sessions.get_mut(&id).filter(|_| !self.faults.is_silent) {
            session.server.take_output(batch);
        }
    }

    /// Reports that `count` bytes of the output that was taken are written. Deliveries wait for this.
    pub fn advance_output(&mut self, id: ConnectionId, count: usize) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        session.server.advance_output(count);
        for consumer in std::mem::take(&mut session.waiting_for_room) {
            self.join_round_robin(consumer);
        }
        self.catch_up();
    }

    /// False while the connection should not be read: it is blocked, far behind in its own reading,
    /// or the broker is silent.
    pub fn wants_input(&self, id: ConnectionId) -> bool {
        !self.faults.is_silent && self.sessions.get(&id).is_some_and(Session::wants_input)
    }

    /// Whether the connection's transport should be dropped, and [`disconnect`](Self::disconnect)
    /// called.
    pub fn is_finished(&self, id: ConnectionId) -> bool {
        self.sessions.get(&id).is_none_or(|session| session.server.is_finished())
    }

    /// A connection that may have new output, may have finished, or may want input again.
    pub fn next_ready(&mut self) -> Option<ConnectionId> {
        let id = self.ready.pop_front()?;
        if let Some(session) = self.sessions.get_mut(&id) {
            session.is_ready = false;
        }
        Some(id)
    }

    pub(crate) fn has_unwritten_output(&self) -> bool {
        self.sessions.values().any(|session| session.server.buffered() > 0)
    }

    /// The bytes that messages take, by which publishers are blocked.
    pub fn memory_used(&self) -> usize {
        self.memory.load(Ordering::Relaxed)
    }

    /// Something has happened on a connection, so its pump and its deadline need a look.
    fn touch(&mut self, id: ConnectionId) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        session.announce(id, &mut self.ready);
        let deadline = session.server.deadline();
        // It seldom moves, and the handshake's would wake an idle connection for nothing.
        if let Some(old) = session.timer.take_if(|at| Some(*at) != deadline) {
            self.connection_timers.remove(&(old, Timer::Connection(id)));
        }
        schedule(&mut self.connection_timers, &mut session.timer, deadline, Timer::Connection(id));
    }

    /// Delivers, expires and dead-letters until nothing more moves. As in RabbitMQ, a queue has dealt
    /// with an event before the dead letters that it caused arrive anywhere.
    #[inline]
    fn finish_work(&mut self) {
        loop {
            if let Some(queue) = self.stirred_queues.pop_front() {
                self.dispatch(queue);
            } else if let Some(letter) = self.dead_letters.pop_front() {
                self.republish(letter);
            } else {
                break;
            }
        }
    }

    /// Ends a call from outside. Only then may another connection's held input be handled.
    fn catch_up(&mut self) {
        self.finish_work();
        self.release_publishers();
    }
}

/// Brings a timer forward. One that is early is left, and set again when it fires.
fn schedule(
    timers: &mut BTreeSet<(Instant, Timer)>,
    set: &mut Option<Instant>,
    wanted: Option<Instant>,
    timer: Timer,
) {
    if let Some(wanted) = wanted.filter(|wanted| set.is_none_or(|set| *wanted < set)) {
        set.replace(wanted).map(|old| timers.remove(&(old, timer)));
        timers.insert((wanted, timer));
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Model").field("queues", &self.queues()).finish_non_exhaustive()
    }
}
