//! The test broker with clients joined to it, and the faults that can hit them.

use std::collections::BTreeSet;
use std::time::Duration;

use amqp_sansio::method::QueueDeclare;
use amqp_sansio::recovery::Event;
use amqp_sansio::{ClientConfig, Instant, Output, ReplyCode, Side};
use amqp_sansio_broker::{Config, ConnectionId, Model};
use arbitrary::{Result, Unstructured};

use crate::commands::Commands;
use crate::proxy::Proxy;
use crate::script::{self, DYING, KEPT, Letter, pick};
use crate::tap::{FRAME_MAX, Tap};
use crate::user::User;

/// A socket between a client and the broker.
struct Wire {
    id: ConnectionId,
    up: Tap,
    down: Tap,
    /// What the broker has written and the client has yet to read.
    unread: Vec<u8>,
    proxy: Option<Proxy>,
}

pub struct Party<C> {
    pub user: User<C>,
    /// The steps of recovery so far.
    pub steps: Vec<Event<'static>>,
    wire: Option<Wire>,
}

pub struct Site<C> {
    pub model: Model,
    pub parties: Vec<Party<C>>,
    pub now: Instant,
    /// How many of the next dials fail.
    pub failing_dials: usize,
    /// Whether memory can run short, which blocks publishers for good.
    pub is_small: bool,
    pub is_proxied: bool,
    serial: u32,
}

pub fn client_config() -> ClientConfig {
    ClientConfig::new().frame_max(FRAME_MAX).heartbeat(Duration::from_secs(30))
}

impl<C: Commands> Site<C> {
    pub fn new(is_small: bool) -> Self {
        let config = Config::new().memory_limit(if is_small { 4000 } else { 1 << 30 });
        let mut model = Model::new(config).unwrap();
        model.declare_queue("/", QueueDeclare::new(KEPT)).unwrap();
        for (queue, other) in [(DYING[0], DYING[1]), (DYING[1], DYING[0])] {
            let declare = QueueDeclare::new(queue)
                .max_length(2)
                .argument("x-message-ttl", 2000)
                .argument("x-dead-letter-exchange", "")
                .argument("x-dead-letter-routing-key", other);
            model.declare_queue("/", declare).unwrap();
        }
        let now = Instant::ZERO;
        Self {
            model,
            parties: Vec::new(),
            now,
            failing_dials: 0,
            is_small,
            is_proxied: false,
            serial: 0,
        }
    }

    pub fn join(&mut self, client: C) -> usize {
        let user = User::new(client, usize::MAX);
        self.parties.push(Party { user, steps: Vec::new(), wire: None });
        // A damaged message may be waiting in a queue for the newcomer.
        let is_damaged = self.parties[0].user.is_damaged;
        self.parties.iter_mut().for_each(|party| party.user.is_damaged |= is_damaged);
        self.parties.len() - 1
    }

    pub fn dial(&mut self, party: usize) {
        self.hang_up(party);
        if self.failing_dials > 0 {
            self.failing_dials -= 1;
            return self.parties[party].user.client.end_input();
        }
        let (up, down) = (Tap::new(Side::Client), Tap::new(Side::Server));
        let proxy = self.is_proxied.then(|| Proxy::new(self.now));
        let wire = Wire { id: self.model.connect(None), up, down, unread: Vec::new(), proxy };
        self.parties[party].wire = Some(wire);
    }

    fn hang_up(&mut self, party: usize) {
        if let Some(wire) = self.parties[party].wire.take() {
            self.model.disconnect(wire.id);
        }
    }

    /// Breaks a socket. The broker need not notice, and then keeps the connection until it times out.
    pub fn cut(&mut self, party: usize, is_noticed: bool) {
        crate::trace(format_args!("cut {party}, noticed: {is_noticed}"));
        if is_noticed {
            self.hang_up(party);
        }
        self.parties[party].wire = None;
        self.parties[party].user.client.end_input();
        self.feed(party, &[]);
    }

    /// Does one of the things that both targets do.
    pub fn step(&mut self, source: &mut Unstructured<'_>, party: usize) -> Result<()> {
        match source.choose_index(16)? {
            0..=8 => _ = self.parties[party].user.act(source, &mut self.serial)?,
            9 | 10 => {
                let limit = pick(source, &[usize::MAX, 1, 12, 30, 100, 5000])?;
                self.carry(party, pick(source, &[Side::Client, Side::Server])?, limit);
            }
            11..=13 => self.flush(),
            14 => self.tick(self.now + script::pause(source)?),
            _ => self.fault(source)?,
        }
        self.feed(party, &[]);
        Ok(())
    }

    fn fault(&mut self, source: &mut Unstructured<'_>) -> Result<()> {
        let choice = source.choose_index(8)?;
        crate::trace(format_args!("fault {choice}"));
        match choice {
            0 => self.model.advance_clock(script::pause(source)? * 30),
            1 => self.model.nack_publishes(2),
            2 => self.model.block("asked"),
            3 => self.model.unblock(),
            4 => self.model.close_connections(ReplyCode::CONNECTION_FORCED, "asked"),
            5 => self.model.cut_connections(),
            6 => self.model.go_silent(source.arbitrary()?),
            _ => self.model.restart(),
        }
        Ok(())
    }

    /// Spoils what a client has to write.
    pub fn damage(&mut self, source: &mut Unstructured<'_>, party: usize) -> Result<()> {
        crate::trace(format_args!("damage from party {party}"));
        self.parties.iter_mut().for_each(|party| party.user.is_damaged = true);
        if let Party { user, wire: Some(wire), .. } = &mut self.parties[party] {
            let mut bytes = wire.up.drain(&mut user.client);
            script::damage(source, &mut bytes)?;
            if let Some(proxy) = &mut wire.proxy {
                bytes = proxy.upward(&bytes, self.now, true);
            }
            self.model.receive(wire.id, &bytes);
        }
        Ok(())
    }

    /// Moves bytes one way, and tells whether anything happened.
    fn carry(&mut self, party: usize, from: Side, limit: usize) -> bool {
        let Party { user, wire: Some(wire), .. } = &mut self.parties[party] else { return false };
        if from == Side::Client {
            if !self.model.wants_input(wire.id) {
                return false;
            }
            let mut bytes = wire.up.write(&mut user.client, limit);
            let has_moved = !bytes.is_empty();
            if let Some(proxy) = &mut wire.proxy {
                bytes = proxy.upward(&bytes, self.now, user.is_damaged);
            }
            if !bytes.is_empty() {
                self.model.receive(wire.id, &bytes);
            }
            return has_moved || !bytes.is_empty();
        }
        let mut batch = Output::default();
        self.model.take_output(wire.id, &mut batch);
        self.model.advance_output(wire.id, batch.len());
        let bytes = wire.down.batch(&batch);
        wire.unread.extend(match &mut wire.proxy {
            Some(proxy) => proxy.downward(&bytes, self.now, user.is_damaged),
            None => bytes,
        });
        let rest = wire.unread.split_off(limit.min(wire.unread.len()));
        let bytes = std::mem::replace(&mut wire.unread, rest);
        let is_over = self.model.is_finished(wire.id)
            || user.client.plain().is_finished()
            || wire.proxy.as_ref().is_some_and(Proxy::is_over);
        if bytes.is_empty() && is_over {
            self.cut(party, true);
            return true;
        }
        self.feed(party, &bytes);
        !bytes.is_empty() || !batch.is_empty()
    }

    fn feed(&mut self, party: usize, mut input: &[u8]) {
        loop {
            let events = self.parties[party].user.receive(std::mem::take(&mut input), self.now);
            if events.is_empty() {
                return;
            }
            for event in events {
                match event {
                    Event::Client(_) | Event::ChannelClosed { .. } => continue,
                    Event::Dial { .. } => self.dial(party),
                    _ => {}
                }
                self.parties[party].steps.push(event);
            }
        }
    }

    pub fn flush(&mut self) {
        for _ in 0..10_000 {
            while self.model.next_ready().is_some() {}
            let mut has_moved = false;
            for party in 0..self.parties.len() {
                self.feed(party, &[]);
                has_moved |= self.carry(party, Side::Client, usize::MAX);
                has_moved |= self.carry(party, Side::Server, usize::MAX);
            }
            if !has_moved {
                return;
            }
        }
        panic!("the traffic never ends");
    }

    pub fn tick(&mut self, now: Instant) {
        crate::trace(format_args!("tick {:?}", now - Instant::ZERO));
        self.now = now;
        self.model.set_time(now);
        assert!(self.model.deadline().is_none_or(|at| at > now), "the broker is still due");
        for party in 0..self.parties.len() {
            self.parties[party].user.client.tick(now);
            if let Some(Wire { proxy: Some(proxy), .. }) = &mut self.parties[party].wire {
                proxy.tick(now);
            }
            self.feed(party, &[]);
        }
    }

    /// Ends the faults that last.
    pub fn heal(&mut self) {
        self.failing_dials = 0;
        self.model.go_silent(false);
        self.model.unblock();
        self.flush();
    }

    /// Ends every connection, and checks what the broker is left with.
    pub fn finish(mut self) {
        for party in 0..self.parties.len() {
            self.parties[party].user.client.give_up();
            self.cut(party, true);
            self.parties[party].user.accounts.assert_settled();
        }
        self.model.cut_connections();
        let queues = self.model.queues();
        for queue in &queues {
            assert!(queue.unsettled + queue.consumers == 0 && !queue.exclusive, "{queue:?}");
        }
        if queues.iter().all(|queue| queue.ready == 0) {
            assert_eq!(self.model.memory_used(), 0, "no message is left");
        }
        let users = || self.parties.iter().map(|party| &party.user);
        if users().all(|user| !user.is_damaged) {
            let mut known = BTreeSet::from_iter(users().flat_map(|user| &user.consumed).copied());
            known.extend(self.model.messages(KEPT).unwrap().iter().map(Letter::serial_of));
            assert!(users().all(|user| user.safe.is_subset(&known)), "a confirmed message is lost");
        }
    }
}
