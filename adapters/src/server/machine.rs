//! The server role as the engine drives it, with the events that nobody has read yet.

use std::collections::VecDeque;
use std::time::Duration;

use amqp_sansio::server::{Event, ServerRole};
use amqp_sansio::session::Level;
use amqp_sansio::{
    ChannelId, Instant, Method, Output, RequestId, Server, ServerConfig, TransportError,
};

use super::options::Settings;
use crate::engine::{Effects, Machine, NotDone, Topic};
use crate::{Error, Result};

/// A client's close is answered when the application has read all that came before it, or has left
/// its events unread for this long.
const UNATTENDED: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ServerTopic {
    Written,
    /// The channel's oldest request is answered, or its flow is resumed.
    Turn(ChannelId),
    Ended,
}

type Attempt<T> = Result<T, NotDone<ServerTopic>>;

pub(crate) struct ServerMachine {
    pub(super) core: Server,
    pub(super) peer_certificates: Vec<Vec<u8>>,
    settings: Settings,
    /// The application answers closes itself.
    defers_closes: bool,
    inbox: VecDeque<(Event<'static>, usize)>,
    /// The weight of the inbox.
    unread: usize,
    /// The closes in the inbox that are still to be answered here.
    closes: VecDeque<RequestId>,
    /// Since when the inbox has gone unread. `None` if it has just been read.
    unattended_since: Option<Instant>,
    written: u64,
    /// Why the connection has ended, and whether that was a clean close.
    end: Option<(Error, bool)>,
    news: Vec<News>,
}

enum News {
    Dial,
    Ready(Topic<ServerTopic>),
    /// A channel or the connection is closing, which any waiter may need to learn.
    Closing,
    Ended,
}

/// About how much memory an event holds.
fn weight(event: &Event<'_>) -> usize {
    size_of::<Event<'_>>()
        + match event {
            Event::Publish(publish) => publish.size(),
            Event::Request { method, .. } => method.encoded_size().unwrap_or_default(),
            _ => 0,
        }
}

fn close_request(event: &Event<'_>) -> Option<RequestId> {
    match event {
        Event::Request { id, method: Method::ChannelClose(_) | Method::ConnectionClose(_) } => {
            Some(*id)
        }
        _ => None,
    }
}

impl ServerMachine {
    pub(super) fn new(config: ServerConfig, mut settings: Settings) -> Result<Self> {
        config.limits.check_whole_bodies()?;
        settings.send_buffer = settings.send_buffer.min(config.limits.max_output.max(1));
        Ok(Self {
            defers_closes: config.defer_closes,
            core: Server::new(&config.defer_closes(true), Instant::ZERO)?,
            peer_certificates: Vec::new(),
            settings,
            inbox: VecDeque::new(),
            unread: 0,
            closes: VecDeque::new(),
            unattended_since: None,
            written: 0,
            end: None,
            news: vec![News::Dial],
        })
    }

    pub(super) fn next_event(&mut self) -> Attempt<Option<Event<'static>>> {
        self.unattended_since = None;
        while let Some((event, weight)) = self.inbox.pop_front() {
            self.unread -= weight;
            match close_request(&event).filter(|_| !self.defers_closes) {
                Some(id) if self.closes.front() == Some(&id) => self.answer_close(),
                Some(_) => {}
                None => return Ok(Some(event)),
            }
        }
        match &self.end {
            None => Err(NotDone::Wait(Topic::Event)),
            Some((_, true)) => Ok(None),
            Some((failure, false)) => Err(failure.clone().into()),
        }
    }

    fn answer_close(&mut self) {
        if let Some(id) = self.closes.pop_front() {
            // A failure means that the channel or the connection has ended in another way.
            let _ = self.core.accept(id);
            self.collect(&[], Instant::ZERO);
        }
    }

    /// Takes the events that a command has caused, and lets the channel's next answer try.
    pub(super) fn pass_turn(&mut self, channel: ChannelId) {
        self.collect(&[], Instant::ZERO);
        self.news.push(News::Ready(Topic::Role(ServerTopic::Turn(channel))));
    }

    pub(super) fn abort_with(&mut self, error: amqp_sansio::Error) {
        self.core.abort(error);
        self.collect(&[], Instant::ZERO);
    }

    pub(super) fn failure(&self) -> Option<Error> {
        self.end.as_ref().filter(|(_, is_clean)| !is_clean).map(|(failure, _)| failure.clone())
    }

    pub(super) fn poll_ended(&mut self) -> Attempt<Error> {
        let reason = self.end.as_ref().map(|(reason, _)| reason.clone());
        reason.ok_or(NotDone::Wait(Topic::Role(ServerTopic::Ended)))
    }

    /// Gives the count of bytes written at which all that has been accepted is out.
    pub(super) fn begin_flush(&self) -> Result<u64> {
        match &self.end {
            Some((reason, _)) => Err(reason.clone()),
            None => Ok(self.written + self.core.buffered() as u64),
        }
    }

    pub(super) fn poll_flush(&self, goal: u64) -> Attempt<()> {
        match &self.end {
            _ if self.written >= goal => Ok(()),
            Some((reason, _)) => Err(reason.clone().into()),
            None => Err(NotDone::Wait(Topic::Role(ServerTopic::Written))),
        }
    }

    /// With no input, the time does not matter.
    fn collect(&mut self, mut input: &[u8], now: Instant) {
        let was_empty = self.inbox.is_empty();
        loop {
            match self.core.receive(&mut input, now) {
                Ok(Some(Event::Closed(reason))) => {
                    self.on_ended(Error::ConnectionClosed(reason.into()), true)
                }
                Ok(Some(event)) => self.keep(event),
                Ok(None) => break,
                Err(error) => break self.on_ended(error.into(), false),
            }
        }
        if was_empty && !self.inbox.is_empty() {
            self.unattended_since = None;
            self.news.push(News::Ready(Topic::Event));
        }
    }

    #[inline]
    fn keep(&mut self, event: Event<'_>) {
        let close = close_request(&event);
        if close.is_some() || matches!(event, Event::ChannelClosed { .. }) {
            self.closes.extend(close.filter(|_| !self.defers_closes));
            self.news.push(News::Closing);
        }
        let weight = weight(&event);
        self.unread += weight;
        self.inbox.push_back((event.into_owned(), weight));
    }

    fn on_ended(&mut self, reason: Error, is_clean: bool) {
        if self.end.is_none() {
            self.end = Some((reason, is_clean));
            self.closes.clear();
            self.news.push(News::Ended);
        }
    }

    fn unattended_deadline(&self) -> Option<Instant> {
        self.closes.front().and(self.unattended_since).map(|since| since + UNATTENDED)
    }
}

impl Machine for ServerMachine {
    type Role = ServerRole;
    type Topic = ServerTopic;
    const ROOM: ServerTopic = ServerTopic::Written;

    #[inline]
    fn connection(&self) -> &Server {
        &self.core
    }

    fn handle_input(&mut self, input: &[u8], now: Instant) {
        self.collect(input, now);
        self.unattended_since.get_or_insert(now);
    }

    fn handle_eof(&mut self, cause: Option<Error>, now: Instant) {
        // The failure comes out of `receive`.
        let _ = match cause {
            Some(cause) => self.core.handle_transport_error(TransportError::new(cause)),
            None => self.core.handle_eof(),
        };
        self.handle_input(&[], now);
    }

    fn deadline(&self) -> Option<Instant> {
        Instant::earliest(self.core.deadline(), self.unattended_deadline())
    }

    fn handle_timeout(&mut self, now: Instant) {
        while self.unattended_deadline().is_some_and(|deadline| deadline <= now) {
            self.answer_close();
        }
        let _ = self.core.handle_timeout(now);
        self.handle_input(&[], now);
    }

    fn take_output(&mut self, batch: &mut Output) {
        self.core.take_output(batch);
    }

    fn advance_output(&mut self, count: usize) {
        self.written += count.min(self.core.buffered()) as u64;
        self.core.advance_output(count);
        self.news.push(News::Ready(Topic::Role(ServerTopic::Written)));
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.core.buffered() < self.settings.send_buffer
    }

    #[inline]
    fn wants_input(&self) -> bool {
        self.unread < self.settings.receive_buffer || !self.core.is_open()
    }

    fn pause_input(&mut self, paused: bool, now: Instant) {
        self.core.pause_input(paused, now);
    }

    fn is_input_awaited(&self) -> bool {
        !self.core.is_open()
    }

    #[inline]
    fn has_news(&self) -> bool {
        !self.news.is_empty()
    }

    fn report(&mut self, effects: &mut Effects<ServerTopic>) {
        for news in self.news.drain(..) {
            match news {
                News::Dial => effects.dial(0),
                News::Ready(topic) => effects.wake(topic),
                News::Closing => effects.wake_all(),
                News::Ended => {
                    if let Some((reason, _)) = self.end.clone() {
                        let line =
                            std::fmt::from_fn(move |f| write!(f, "connection ended: {reason}"));
                        effects.log(Level::Debug, line);
                    }
                    effects.wake_all();
                    effects.notify_driver();
                }
            }
        }
    }

    fn timeout_error(&self, topic: ServerTopic) -> Error {
        Error::Timeout(match topic {
            ServerTopic::Turn(_) => {
                "an earlier request to be answered, or the channel to be resumed"
            }
            ServerTopic::Written | ServerTopic::Ended => "the client to read",
        })
    }

    fn has_messages_at_risk(&self) -> bool {
        false
    }

    fn close(&mut self, now: Instant) {
        self.core.close(now);
        self.collect(&[], now);
    }

    fn is_closing(&self) -> bool {
        self.core.is_closing()
    }

    fn extend_close(&mut self, until: Instant) {
        self.core.extend_close(until);
    }

    fn abort(&mut self, cause: Error) {
        self.abort_with(amqp_sansio::Error::Transport(TransportError::new(cause)));
    }

    fn is_finished(&self) -> bool {
        self.core.is_finished()
    }
}
