//! Ends the faults, lets everything come to rest, and checks what must hold then.

use std::time::Duration;

use amqp_sansio::ChannelMode;
use amqp_sansio::method::TxCommit;
use amqp_sansio::session::{Config, Topic};

use super::{Application, Call, FEED, JOBS, SCRATCH};

/// What takes longer than this counts as waiting for ever.
const PATIENCE: Duration = Duration::from_secs(600);

impl Application {
    /// Runs until the session is open or finished, with nothing on its way. Time passes only during
    /// an outage, since a heartbeat could make up for a lost wake-up.
    ///
    /// `work` tells whether it has found anything to do.
    pub fn wait_with(&mut self, work: fn(&mut Self) -> bool) {
        let limit = self.world.now + PATIENCE;
        loop {
            self.run();
            if work(self) {
                continue;
            }
            let session = &self.world.client;
            if session.is_finished() || (session.is_open() && self.world.link.is_some()) {
                return;
            }
            assert!(self.world.now < limit, "the session is stuck, with {:?}", self.tasks);
            self.tick(limit);
        }
    }

    /// Has each consumer take a delivery or wait for one, and tells whether any did.
    pub fn receive_all(&mut self) -> bool {
        let is_reading = |id| {
            self.tasks.iter().any(|task| matches!(task.call, Call::Receive(other) if other == id))
        };
        let idle = self.consumers.iter().filter(|(id, it)| !it.is_done && !is_reading(**id));
        let idle = Vec::from_iter(idle.map(|(id, _)| *id));
        idle.iter().for_each(|id| self.start(Call::Receive(*id)));
        !idle.is_empty()
    }

    fn work(&mut self) -> bool {
        self.world.reap();
        let has_acks = !self.held.is_empty();
        self.ack_all();
        self.receive_all() || has_acks
    }

    /// Ends all faults but a cut that is yet to come, and handles every delivery.
    fn come_to_rest(&mut self) {
        crate::trace(format_args!("come to rest"));
        self.set_blocked(false);
        self.world.peer.nack_publishes(0);
        self.world.unreachable.clear();
        self.world.reap();
        self.run();
        if self.world.client.is_open() && self.world.link.is_some() {
            self.check_waits_behind_backlog();
        }
        for _ in 0..1000 {
            self.wait_with(Self::work);
            let before = self.progress;
            let transactional =
                self.channels.iter().filter(|(_, it)| it.mode == ChannelMode::Transactional);
            for id in Vec::from_iter(transactional.map(|(id, _)| *id)) {
                self.start(Call::Request(id, TxCommit {}.into()));
            }
            self.wait_with(Self::work);
            // A change of a prefetch takes a few short pauses.
            for _ in 0..4 {
                if self.config.prefetch.is_none() && !self.consumers.is_empty() && !self.has_ended {
                    self.tick(self.world.now + Duration::from_millis(50));
                    self.wait_with(Self::work);
                }
            }
            if self.progress == before {
                return;
            }
        }
        panic!("deliveries come for ever");
    }

    /// Unread deliveries must not hold up an answer. Beyond `max_backlog` its caller is failed, but
    /// commands that are held back behind it still take up room.
    fn check_waits_behind_backlog(&self) {
        let may_stall = self.config.max_backlog < Config::new().max_backlog;
        for task in &self.tasks {
            let may_wait = match task.topic {
                Some(Topic::Ended(_) | Topic::Delivery(_)) => true,
                Some(Topic::Room | Topic::Written) => may_stall,
                _ => false,
            };
            assert!(may_wait, "{task:?} waits, though no fault is left");
        }
    }

    pub fn check_at_rest(&mut self) {
        self.come_to_rest();
        for task in &self.tasks {
            let may_wait = matches!(task.call, Call::Ended(_) | Call::Receive(_));
            assert!(may_wait && !self.has_ended, "{task:?} waits for ever");
            let session = &self.world.client;
            let is_over = match task.call {
                Call::Receive(id) => session.consumer_end(id).is_some(),
                Call::Ended(id) => self.channels.contains_key(&id) && !session.is_channel_open(id),
                _ => false,
            };
            assert!(!is_over, "{task:?} has missed the end");
        }
        self.messages.check_feed(&self.world.peer);
        if self.has_ended {
            return;
        }
        [JOBS, FEED, SCRATCH].into_iter().for_each(|queue| self.check_queue(queue));
        self.tap.on_sent(&self.world.wire);
        let open = self.channels.keys().filter(|id| self.world.client.is_channel_open(**id));
        assert_eq!(self.tap.open_channels(), open.count(), "the broker has other channels");
    }

    /// Every consumer that has not ended waits by now for a delivery, or visibly for its queue.
    fn check_queue(&self, name: &str) {
        let session = &self.world.client;
        let open = self.consumers.iter().filter(|(_, c)| c.queue == name && !c.is_done);
        let live = open.filter(|(id, _)| session.why_consumer_waits(**id).is_none());
        let live = Vec::from_iter(live.map(|(_, consumer)| consumer));
        let Some(queue) = self.world.peer.queue(name) else {
            return assert!(live.is_empty(), "a consumer has outlived {name}");
        };
        // Beside a rival, a replacement stands by until a message shows whether it is served.
        let most = if self.config.prefetch.is_none() { 2 * live.len() } else { live.len() };
        assert!((live.len()..=most).contains(&queue.consumers), "other consumers are on {queue:?}");

        let is_in_doubt = |id| {
            self.channels.get(&id).is_some_and(|it| it.has_rolled_back)
                && session.is_channel_open(id)
        };
        if !self.channels.keys().any(|id| is_in_doubt(*id)) {
            let seen = self.forgotten.iter().filter(|held| held.queue == name).count();
            assert!(queue.unsettled <= seen, "the application has left only {seen} of {queue:?}");
        }
        for consumer in live {
            let may_be_full = is_in_doubt(consumer.channel)
                || self.forgotten.iter().any(|held| held.tag.channel == consumer.channel);
            assert!(queue.ready == 0 || may_be_full, "a consumer waits in vain on {queue:?}");
        }
    }

    /// Closes the session with no fault left, and accounts for every message.
    pub fn finish(&mut self) {
        self.check_at_rest();
        let (began, may_be_cut) = (self.world.now, self.world.cut.is_some());
        self.start(Call::Close);
        self.check_at_rest();
        assert!(self.has_ended);
        assert!(may_be_cut || self.world.now == began, "the close has waited for a deadline");
        self.world.peer.cut_connections();
        self.messages.check_end(&self.world.peer);
    }
}
