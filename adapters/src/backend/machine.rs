//! The session as the engine drives it.

use amqp_sansio::client::ClientRole;
use amqp_sansio::session::{self, Event, Session};
use amqp_sansio::{Client, DeliveryTag, Instant, Output, Secret, TransportError};
use rustc_hash::FxHashMap;

use super::listeners::Listeners;
use crate::Error;
use crate::engine::{Effects, Machine, NotDone, Topic};

pub(crate) struct ClientMachine {
    pub(crate) session: Session,
    pub(crate) listeners: Listeners,
    /// For each delivery that has been cloned: how many more copies there are than one, and whether
    /// a copy that is gone had settled it or given out its tag.
    pub(crate) copies: FxHashMap<DeliveryTag, (usize, bool)>,
    /// While a stream is being opened, the error to report if the attempt's deadline passes.
    pub(super) dial_timeout: Option<Error>,
    /// For the connector: the name of a SASL mechanism, and what it is to answer.
    pub(super) challenge: Option<(String, Option<Secret<'static>>)>,
    pub(super) are_credentials_due: bool,
    /// The driver was dropped with nothing left to lose, which is no cause for a warning.
    pub(super) has_stopped_cleanly: bool,
}

impl From<session::Error> for NotDone<session::Topic> {
    #[inline]
    fn from(error: session::Error) -> Self {
        match error {
            session::Error::Pending(session::Topic::Room) => Self::Wait(Topic::Room),
            session::Error::Pending(topic) => Self::Wait(Topic::Role(topic)),
            error => Self::Failed(error.into()),
        }
    }
}

impl Machine for ClientMachine {
    type Role = ClientRole;
    type Topic = session::Topic;
    const ROOM: session::Topic = session::Topic::Room;

    #[inline]
    fn connection(&self) -> &Client {
        self.session.connection()
    }

    fn handle_input(&mut self, input: &[u8], now: Instant) {
        self.session.handle_input(input, now);
    }

    fn handle_eof(&mut self, cause: Option<Error>, now: Instant) {
        self.session.handle_eof(cause.map(TransportError::new), now);
    }

    fn deadline(&self) -> Option<Instant> {
        self.session.deadline()
    }

    fn handle_timeout(&mut self, now: Instant) {
        let has_timed_out = self.connection().deadline().is_some_and(|at| at <= now);
        if let Some(cause) = self.dial_timeout.take_if(|_| has_timed_out) {
            self.handle_eof(Some(cause), now);
        }
        self.session.handle_timeout(now);
    }

    fn take_output(&mut self, batch: &mut Output) {
        self.session.take_output(batch);
    }

    fn advance_output(&mut self, count: usize) {
        self.session.advance_output(count);
    }

    fn has_room(&self) -> bool {
        self.session.has_room()
    }

    #[inline]
    fn wants_input(&self) -> bool {
        self.session.wants_input()
    }

    fn pause_input(&mut self, paused: bool, now: Instant) {
        self.session.pause_input(paused, now);
    }

    fn is_input_awaited(&self) -> bool {
        self.session.is_input_awaited()
    }

    #[inline]
    fn has_news(&self) -> bool {
        self.session.has_events()
    }

    fn report(&mut self, effects: &mut Effects<session::Topic>) {
        while let Some(event) = self.session.poll_event() {
            match event {
                // The driver hands out room, to a few callers at a time.
                Event::Ready(session::Topic::Room) if self.has_room() => {}
                Event::Ready(session::Topic::Room) => effects.wake(Topic::Room),
                Event::Ready(topic) => effects.wake(Topic::Role(topic)),
                Event::Dial(endpoint) => {
                    self.challenge = None;
                    effects.dial(endpoint);
                }
                Event::Challenge { mechanism, challenge } => {
                    self.challenge = Some((mechanism, challenge))
                }
                Event::DeadlineMoved => effects.notify_driver(),
                Event::CredentialsDue => self.are_credentials_due = true,
                Event::Notice(notice) => {
                    let level = match *notice {
                        session::Notice::Ended(_) if self.has_stopped_cleanly => {
                            Some(session::Level::Debug)
                        }
                        _ => notice.level(),
                    };
                    if let Some(level) = level {
                        effects.log(level, notice.clone());
                    }
                    if let session::Notice::Lost(_) | session::Notice::Ended(_) = *notice {
                        effects.wake_all();
                    }
                    self.listeners.publish(*notice);
                    effects.wake(Topic::Event);
                }
                _ => {}
            }
        }
    }

    fn timeout_error(&self, topic: session::Topic) -> Error {
        self.session.timeout_error(topic).into()
    }

    fn has_messages_at_risk(&self) -> bool {
        self.session.has_messages_at_risk()
    }

    fn close(&mut self, now: Instant) {
        self.session.close(now);
    }

    fn is_closing(&self) -> bool {
        self.session.is_closing()
    }

    fn extend_close(&mut self, until: Instant) {
        self.session.extend_close(until);
    }

    fn abort(&mut self, cause: Error) {
        self.has_stopped_cleanly = !self.session.has_messages_at_risk();
        self.session.abort(amqp_sansio::Error::Transport(TransportError::new(cause)));
    }

    fn is_finished(&self) -> bool {
        self.session.is_finished()
    }
}
