//! The client as applications want it, with the safe defaults: confirms, persistence, a prefetch,
//! backpressure, recovery, and a close that waits for the confirms. The adapters' handles are a
//! lock around a [`Session`].
//!
//! A call that cannot finish yet changes nothing and fails with [`Error::Pending`]. Make it again
//! after [`Event::Ready`] with the same [`Topic`].
//!
//! ```no_run
//! use std::io::{Read, Write};
//!
//! use amqp_sansio::method::BasicPublish;
//! use amqp_sansio::session::{Config, Event, Notice, Session};
//! use amqp_sansio::{Instant, Uri, recovery::Policy};
//!
//! let uri: Uri = "amqp://localhost".parse()?;
//! let origin = std::time::Instant::now();
//! let now = || Instant::from(origin.elapsed());
//! let config = Config::new().recovery(Policy::off());
//! let mut session = Session::new([&uri], config, 0, now())?;
//! let mut socket = std::net::TcpStream::connect((uri.host.as_str(), uri.port))?;
//! let mut buffer = [0; 8192];
//!
//! while !session.is_finished() {
//!     while let Some(event) = session.poll_event() {
//!         if matches!(event, Event::Notice(notice) if *notice == Notice::Opened) {
//!             let channel = session.open_channel()?;
//!             session.publish(channel, &BasicPublish::new("amq.topic", "greeting"), "Hello")?;
//!             session.close(now());
//!         }
//!     }
//!     while !session.output().is_empty() {
//!         let written = socket.write(session.output())?;
//!         session.advance_output(written);
//!     }
//!     // A real loop also wakes at `deadline()`, for `handle_timeout`.
//!     match socket.read(&mut buffer)? {
//!         0 => session.handle_eof(None, now()),
//!         read => session.handle_input(&buffer[..read], now()),
//!     }
//! }
//! // This fails unless the broker confirmed the message.
//! session.poll_closed()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod attending;
mod census;
mod channel_table;
mod channels;
mod closing;
mod config;
mod confirms;
mod consumers;
mod consuming;
mod declaring;
mod error;
mod event;
mod idle_streams;
mod inbound;
mod inbox;
mod notice;
mod publishing;
mod queue_kinds;
mod requests;
mod rpc;
mod source;
mod tuning;
mod warnings;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec::Vec;

pub use closing::Flush;
pub use config::{Config, Endpoint};
pub use consumers::{ConsumerEnd, ConsumerId};
pub use consuming::Settled;
pub use declaring::Declaration;
pub use error::{Error, Result};
pub use event::{Event, Topic};
pub use notice::{Level, Notice};
pub use rpc::RemoteCallId;

use crate::client::AuthError;
use crate::recovery::{Credentials, Entity, RecoveringClient};
use crate::{
    ChannelId, Client, Fault, Instant, Output, Properties, RequestId, Secret, Text, TextRef,
    TransportError,
};

/// A [`RecoveringClient`], and all that its application waits for. The [module](self) has the loop.
pub struct Session {
    client: RecoveringClient,
    config: Config,
    /// The latest time that the loop has given.
    now: Instant,
    events: event::Events,
    channels: channel_table::ChannelTable,
    /// The channels that were closed before they had opened, until they have ended.
    closed_unopened: BTreeSet<ChannelId>,
    calls: BTreeMap<RequestId, requests::Call>,
    consumers: consumers::Consumers,
    queue_kinds: queue_kinds::QueueKinds,
    remote_calls: rpc::RemoteCalls,
    /// Queues that the broker named for calls that were abandoned, and that are yet to be deleted.
    nameless_queues: Vec<Text<'static>>,
    warnings: warnings::Warnings,
    /// Room to add a delivery mode to a message's properties.
    amended: Properties,

    endpoint_names: Vec<String>,
    /// Why each endpoint's last attempt in this outage failed.
    failed_attempts: Vec<Option<crate::Error>>,
    has_opened: bool,
    losses: u64,
    last_loss: Option<crate::Error>,
    /// A `Blocked` notice lacks its `Unblocked`, which a lost connection will never send.
    has_reported_block: bool,
    are_returns_heard: bool,

    /// The bytes written on all connections.
    written: u64,
    /// Publishes or acks were sent that only the answer to a close shows to have arrived.
    has_unanswered: bool,
    /// Failed publishes of channels that have been released.
    failures: confirms::Failures,
    closing: Option<closing::Closing>,
    end: Option<Error>,
}

impl Session {
    /// Begins with a [`Dial`](Event::Dial) to the first endpoint. `seed` should differ between
    /// processes, so that they do not all reconnect at once.
    pub fn new(
        endpoints: impl IntoIterator<Item = impl Into<Endpoint>>,
        mut config: Config,
        seed: u64,
        now: Instant,
    ) -> Result<Self> {
        let (endpoint_names, configs): (Vec<_>, Vec<_>) =
            endpoints.into_iter().map(Into::into).map(|it: Endpoint| (it.name, it.config)).unzip();
        configs.iter().for_each(|endpoint| config.fit(endpoint));
        let mut session = Self {
            client: RecoveringClient::new(configs, config.recovery, seed, now)?,
            config,
            now,
            events: Default::default(),
            channels: Default::default(),
            closed_unopened: BTreeSet::new(),
            calls: BTreeMap::new(),
            consumers: Default::default(),
            queue_kinds: Default::default(),
            remote_calls: Default::default(),
            nameless_queues: Vec::new(),
            warnings: Default::default(),
            amended: Properties::new(),
            failed_attempts: alloc::vec![None; endpoint_names.len()],
            endpoint_names,
            has_opened: false,
            losses: 0,
            last_loss: None,
            has_reported_block: false,
            are_returns_heard: false,
            written: 0,
            has_unanswered: false,
            failures: Default::default(),
            closing: None,
            end: None,
        };
        session.collect();
        Ok(session)
    }

    /// The next event. Any call that changes the session can cause some.
    #[inline]
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.queue.pop_front()
    }

    /// Whether [`poll_event`](Self::poll_event) has any.
    #[inline]
    pub fn has_events(&self) -> bool {
        !self.events.queue.is_empty()
    }

    /// Takes all that the socket has read.
    pub fn handle_input(&mut self, input: &[u8], now: Instant) {
        self.now = self.now.max(now);
        let was_stalled = self.is_stalled();
        self.dispatch_all(input);
        self.delete_nameless_queues();
        self.attend_to_consumers();
        self.look_for_idle_streams();
        if self.client.take_resumed() {
            self.events.ready(Topic::Connection);
        }
        if self.is_stalled() && !was_stalled {
            self.events.ready_in(Topic::Connection..);
        }
        if self.closing.is_some() {
            self.go_on_closing();
        }
    }

    /// Reports that the socket has ended, failed or could not be opened, with the cause if known.
    pub fn handle_eof(&mut self, cause: Option<TransportError>, now: Instant) {
        match cause {
            Some(cause) => self.client.handle_transport_error(cause),
            None => self.client.handle_eof(),
        }
        self.handle_input(&[], now);
    }

    /// When to call [`handle_timeout`](Self::handle_timeout) next.
    pub fn deadline(&self) -> Option<Instant> {
        let close = self.closing.as_ref().filter(|_| self.end.is_none());
        let own =
            Instant::earliest(self.warnings.deadline(), close.map(|closing| closing.deadline));
        [own, self.attendance_deadline()]
            .into_iter()
            .fold(self.client.deadline(), Instant::earliest)
    }

    /// Does what is due. It may be called at any time; read what the socket has first.
    pub fn handle_timeout(&mut self, now: Instant) {
        self.client.handle_timeout(now);
        self.handle_input(&[], now);
        self.warn_if_due(now);
        if self.end.is_none() && self.closing.as_ref().is_some_and(|it| it.deadline <= now) {
            self.give_up_closing();
        }
    }

    /// False while consumers are too far behind. Stop reading then, and say so with
    /// [`pause_input`](Self::pause_input).
    #[inline]
    pub fn wants_input(&self) -> bool {
        let backlog = self.consumers.backlog;
        // Commands that are held back wait for a reply too, even if its caller no longer does.
        let is_awaited = || {
            self.events.is_input_awaited()
                || !self.is_open()
                || !self.connection().held_commands().is_empty()
        };
        backlog < self.config.receive_buffer || (!self.is_stalled() && is_awaited())
    }

    /// Whether a call is pending until the broker answers.
    pub fn is_input_awaited(&self) -> bool {
        self.events.is_input_awaited()
    }

    /// See [`Connection::pause_input`](crate::Connection::pause_input).
    pub fn pause_input(&mut self, paused: bool, now: Instant) {
        self.client.pause_input(paused, now);
        self.warnings.on_pause(paused && self.end.is_none(), now);
    }

    /// The next bytes to write, or nothing. More may follow once these are written.
    pub fn output(&mut self) -> &[u8] {
        self.client.output()
    }

    /// See [`Connection::take_output`](crate::Connection::take_output).
    pub fn take_output(&mut self, batch: &mut Output) {
        self.client.take_output(batch);
    }

    /// Reports that `count` bytes were written.
    pub fn advance_output(&mut self, count: usize) {
        self.written += count.min(self.connection().buffered()) as u64;
        self.client.advance_output(count);
        self.events.ready(Topic::Written);
        if self.has_room() {
            self.events.ready(Topic::Room);
        }
    }

    /// Whether the send buffer takes another message.
    pub fn has_room(&self) -> bool {
        self.connection().buffered() < self.config.send_buffer
    }

    /// Succeeds once the first connection is open.
    pub fn poll_opened(&mut self) -> Result<()> {
        match &self.end {
            Some(reason) => Err(reason.clone()),
            None if self.has_opened => Ok(()),
            None => Err(self.wait(Topic::Connection)),
        }
    }

    /// Whether the connection is open: not being recovered, and with no close begun.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.has_opened && self.client.is_open() && self.closing.is_none()
    }

    /// Whether it has ended for good, and its last bytes are written.
    pub fn is_finished(&self) -> bool {
        self.client.is_finished()
    }

    /// The present connection, or during an outage the last one. When that `is_finished`, its
    /// socket may be dropped.
    #[inline]
    pub fn connection(&self) -> &Client {
        self.client.connection()
    }

    /// Why the broker is blocking publishers, while it is.
    pub fn blocked(&self) -> Option<TextRef<'_>> {
        self.connection().blocked().filter(|_| !self.client.is_recovering())
    }

    /// Says whether the application acts on [`Notice::Returned`]. While it does not, a return that
    /// no confirm reports makes the close fail. Default: it does not.
    pub fn set_returns_heard(&mut self, are_heard: bool) {
        self.are_returns_heard = are_heard;
    }

    /// See [`RecoveringClient::set_credentials`].
    pub fn set_credentials(&mut self, credentials: &Credentials, now: Instant) {
        self.client.set_credentials(credentials, now);
    }

    /// Answers an [`Event::Challenge`].
    pub fn answer_challenge(&mut self, response: Result<Secret<'_>, AuthError>) {
        self.client.answer_challenge(response);
        self.collect();
    }

    /// The error for a caller that gives up waiting for `topic`. It names what held the call up.
    pub fn timeout_error(&self, topic: Topic) -> Error {
        let error = match self.blocked() {
            _ if matches!(topic, Topic::Delivery(_)) && !self.wants_input() => Error::Timeout(
                "a delivery, while reading is paused for an unread consumer with no prefetch limit",
            ),
            _ if !self.has_opened => match self.last_attempt_failure() {
                Some(cause) => Error::NotConnected(cause.clone()),
                None => Error::Timeout("the connection to open"),
            },
            _ if matches!(topic, Topic::Delivery(id) if self.why_consumer_waits(id).is_some()) => {
                Error::Timeout(
                    "a delivery, while the consumer or a binding of its queue waits to be restored",
                )
            }
            _ if matches!(topic, Topic::Delivery(_) | Topic::RemoteCall(_)) => {
                Error::Timeout(topic.awaited())
            }
            Some(reason) => Error::Blocked(reason.into_owned().into()),
            None if self.client.is_recovering() => Error::Timeout(Topic::Connection.awaited()),
            None if topic == Topic::Connection && self.is_open() => {
                Error::Timeout(match self.closed_unopened.is_empty() {
                    true => "the exchange to be restored",
                    false => "channels to close",
                })
            }
            None => Error::Timeout(topic.awaited()),
        };
        if let Topic::Confirm(_) = topic { Error::Unconfirmed(error.into()) } else { error }
    }

    /// A broker's own word tells more than another endpoint's silence.
    fn last_attempt_failure(&self) -> Option<&crate::Error> {
        self.failed_attempts.iter().flatten().max_by_key(|cause| cause.code().is_some())
    }

    /// See [`RecoveringClient::waiting`].
    pub fn waiting(&self) -> Vec<(Entity, crate::Error)> {
        let mut waiting = self.client.waiting();
        waiting.iter_mut().for_each(|(entity, _)| self.consumers.use_own_tag(entity));
        waiting
    }

    /// See [`RecoveringClient::entities`].
    pub fn entities(&self) -> Vec<Entity> {
        let mut entities = self.client.entities();
        entities.iter_mut().for_each(|entity| self.consumers.use_own_tag(entity));
        entities
    }

    /// See [`RecoveringClient::forget`]. A consumer is cancelled.
    pub fn forget(&mut self, entity: &Entity) -> bool {
        if let Entity::Consumer { channel, consumer_tag } = entity {
            let Some(id) = self.consumers.find(*channel, consumer_tag) else { return false };
            return self.consumers.cancel(id, &mut self.client, &mut self.events).is_ok();
        }
        self.events.queue.push_back(Event::DeadlineMoved);
        self.client.forget(entity)
    }

    /// Whether input is refused even to those who wait for a reply.
    #[inline]
    fn is_stalled(&self) -> bool {
        self.consumers.backlog >= self.config.max_backlog && self.connection().is_open()
    }

    /// The error for a call that must wait for `topic`.
    #[inline(never)]
    fn wait(&mut self, topic: Topic) -> Error {
        match topic {
            _ if !(topic.needs_input() && self.is_stalled()) => self.events.wait(topic),
            Topic::Confirm(_) => Error::Unconfirmed(Error::Backlog.into()),
            _ => Error::Backlog,
        }
    }

    /// Runs one of the client's commands on a channel.
    fn command<T>(
        &mut self,
        channel: ChannelId,
        command: impl FnOnce(&mut RecoveringClient) -> Result<T, crate::Error>,
    ) -> Result<T> {
        self.release_withheld(Some(channel));
        command(&mut self.client).map_err(|error| self.explain(channel, error))
    }

    /// Why a command failed. The client forgets a channel's reason when it reuses the number.
    #[cold]
    fn explain(&mut self, channel: ChannelId, error: crate::Error) -> Error {
        let end = self.channels.get(&channel).and_then(channels::Channel::end_reason);
        match (end.or(self.end.as_ref()), error) {
            (Some(reason), _) => reason.clone(),
            (None, crate::Error::Recovering) if !self.config.fail_during_outage => {
                self.wait(Topic::Connection)
            }
            (None, crate::Error::TryLater(Fault::NotOpenYet)) => self.wait(Topic::Connection),
            (None, error) => error.into(),
        }
    }
}

impl core::fmt::Debug for Session {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Session").field("client", &self.client).finish_non_exhaustive()
    }
}
