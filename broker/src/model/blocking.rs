//! Blocking publishers during an alarm, and letting them go on afterwards.

use amqp_sansio::server::Publish;

use super::session::Origin;
use super::{ConnectionId, Model};

impl Model {
    /// Why publishers are to be blocked, if they are.
    #[inline]
    pub(super) fn alarm(&self) -> Option<&str> {
        let is_full = self.memory_used() > self.config.memory_limit;
        self.faults.alarm.as_deref().or(is_full.then_some("low on memory"))
    }

    /// As in RabbitMQ, the publish that meets an alarm waits, and so does everything after it.
    pub(super) fn hold_back(&mut self, from: Origin, publish: Publish<'_>, rest: &[u8]) {
        let reason = self.alarm().unwrap_or_default().to_owned();
        let Some(session) = self.sessions.get_mut(&from.connection) else { return };
        session.held_publish = Some((from, publish.into_owned()));
        session.held_input.extend(rest);
        let _ = session.server.block(reason);
        self.blocked.push_back(from.connection);
        self.watch_heartbeats(from.connection);
    }

    /// Lets publishers go on in turn, for as long as there is no alarm.
    pub(super) fn release_publishers(&mut self) {
        while !self.blocked.is_empty() && self.alarm().is_none() {
            self.blocked.pop_front().into_iter().for_each(|id| self.release(id));
        }
    }

    fn release(&mut self, id: ConnectionId) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        let Some((from, publish)) = session.held_publish.take() else { return };
        let _ = session.server.unblock();
        if session.server.check_channel(from.channel).is_ok() {
            self.on_publish(from, publish);
            self.finish_work();
        }
        self.watch_heartbeats(id);
        self.handle_input(id, &[]);
    }

    /// A client that is not being read cannot be blamed for its silence.
    pub(super) fn watch_heartbeats(&mut self, id: ConnectionId) {
        let is_read = self.wants_input(id);
        if let Some(session) = self.sessions.get_mut(&id) {
            session.server.pause_input(!is_read, self.now);
        }
    }
}
