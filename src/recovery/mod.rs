//! A client that outlives its connections: it reconnects, fails over, restores what the application
//! had set up, and refreshes tokens. Like the rest of the core it does no I/O, and only asks for dials.
//!
//! The loop is a [`Client`]'s, with three differences: the client's events come in
//! [`Event::Client`], a socket is opened when [`Event::Dial`] says so, and the loop ends only when
//! `receive` fails or gives the client's `Closed`.
//!
//! ```
//! use amqp_sansio::recovery::{Event, Policy, RecoveringClient};
//! use amqp_sansio::{ClientConfig, Instant};
//!
//! let endpoints = vec![ClientConfig::new(), ClientConfig::new()];
//! let mut client = RecoveringClient::new(endpoints, Policy::new(), 42, Instant::ZERO)?;
//! let mut next = |client: &mut RecoveringClient| client.receive(&mut &[][..], Instant::ZERO);
//!
//! assert_eq!(next(&mut client)?, Some(Event::Dial { endpoint: 0, attempt: 1 }));
//!
//! // That endpoint is down, so the other is next.
//! client.handle_eof();
//! assert!(matches!(next(&mut client)?, Some(Event::AttemptFailed { .. })));
//! assert_eq!(next(&mut client)?, Some(Event::Dial { endpoint: 1, attempt: 2 }));
//! # Ok::<(), amqp_sansio::Error>(())
//! ```

mod commands;
mod consumer;
mod event;
mod inbound;
mod policy;
mod prefetch;
mod record;
mod restore;
mod topology;

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

pub use event::{Credentials, Entity, Event};
pub use policy::Policy;
pub use record::ChannelSettings;

use self::policy::Random;
use self::record::Records;
use self::restore::Restoration;
use self::topology::Topology;
use crate::client::{AuthError, Unsent};
use crate::method::ConnectionUpdateSecret;
use crate::{
    ChannelId, Client, ClientConfig, Error, Fault, Instant, Output, ReplyCode, Secret,
    TransportError,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Connecting,
    /// The next dial is at this time, or when the old connection has finished if that is later.
    Waiting(Instant),
    Restoring,
    /// Commands are taken. The first connection gets here before its open is answered.
    Up,
    /// The application has closed or aborted the client, or recovery has given up.
    Ending,
}

/// A [`Client`] that recovers. Channel ids, consumer tags and publish numbers hold across
/// connections; delivery tags do not, and are refused with [`Fault::StaleDelivery`].
pub struct RecoveringClient {
    /// The present connection, or the last one.
    client: Client,
    endpoints: Vec<ClientConfig>,
    endpoint: usize,
    policy: Policy,
    random: Random,
    now: Instant,
    phase: Phase,
    has_opened: bool,
    /// How many attempts this outage, or the first connect, has had.
    attempts: u32,
    /// How many of those attempts ended in a refused login or virtual host.
    refusals: u32,
    failure: Option<Error>,
    /// When to ask for credentials, and when the present ones expire.
    refresh: Option<(Instant, Instant)>,
    /// The connection logged in with an older secret than the endpoints now have.
    is_secret_stale: bool,
    topology: Topology,
    records: Records,
    restoration: Restoration,
    /// What a first connection had taken when the server refused to open it.
    unsent: Option<Box<Unsent>>,
    /// Commands that had to wait may be taken now, with no event to say so.
    has_resumed: bool,
    events: VecDeque<Event<'static>>,
}

impl RecoveringClient {
    /// Begins with a dial to the first endpoint. `seed` should differ between processes, so that
    /// they do not all come back at once.
    ///
    /// It fails if there is no endpoint, if a [`Client`] cannot be made from one, or if one sets
    /// `stream_bodies_over`.
    pub fn new(
        endpoints: Vec<ClientConfig>,
        policy: Policy,
        seed: u64,
        now: Instant,
    ) -> Result<Self, Error> {
        let mut clients = endpoints.iter().rev().map(|config| {
            config.limits.check_whole_bodies()?;
            Client::new(config, now)
        });
        let client = clients
            .try_fold(None, |_, client| client.map(Some))?
            .ok_or_else(|| Error::local(Fault::NoEndpoint))?;
        let mut records = Records::default();
        records.insert(ChannelId::CONNECTION);
        Ok(Self {
            client,
            endpoints,
            endpoint: 0,
            policy,
            random: Random(seed),
            now,
            phase: Phase::Connecting,
            has_opened: false,
            attempts: 1,
            refusals: 0,
            failure: None,
            refresh: None,
            is_secret_stale: false,
            topology: Topology::default(),
            records,
            restoration: Restoration::default(),
            unsent: None,
            has_resumed: false,
            events: [Event::Dial { endpoint: 0, attempt: 1 }].into(),
        })
    }

    /// The present connection, or during an outage the last one. When that `is_finished`, its
    /// socket may be dropped.
    #[inline]
    pub fn connection(&self) -> &Client {
        &self.client
    }

    /// See [`Connection::output`](crate::Connection::output).
    #[inline]
    pub fn output(&mut self) -> &[u8] {
        self.client.output()
    }

    /// See [`Connection::output_chunks`](crate::Connection::output_chunks).
    pub fn output_chunks(&mut self) -> impl Iterator<Item = &[u8]> {
        self.client.output_chunks()
    }

    /// See [`Connection::take_output`](crate::Connection::take_output). The bytes belong to one
    /// connection: at [`Event::Dial`], drop what is left of `batch` and do not report it as
    /// written.
    #[inline]
    pub fn take_output(&mut self, batch: &mut Output) {
        self.client.before_output_leaves(usize::MAX);
        self.client.take_output(batch);
    }

    /// See [`Connection::advance_output`](crate::Connection::advance_output).
    #[inline]
    pub fn advance_output(&mut self, count: usize) {
        self.client.before_output_leaves(count);
        self.client.advance_output(count);
    }

    /// See [`Connection::has_output`](crate::Connection::has_output).
    #[inline]
    pub fn has_output(&self) -> bool {
        self.client.has_output()
    }

    /// See [`Connection::pause_input`](crate::Connection::pause_input). It holds for the present
    /// connection, and the next one begins unpaused.
    #[inline]
    pub fn pause_input(&mut self, paused: bool, now: Instant) {
        self.client.pause_input(paused, now);
    }

    /// Whether commands are taken: the client is open, and neither recovering nor closing.
    ///
    /// With RabbitMQ and LavinMQ, a first connection takes them one round trip before its `Opened`.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.phase == Phase::Up && self.client.takes_commands()
    }

    /// Whether commands that had to wait may be taken since this was last asked.
    pub(crate) fn take_resumed(&mut self) -> bool {
        core::mem::take(&mut self.has_resumed)
    }

    /// Whether the next connection is to carry what a refused one had taken.
    pub(crate) fn has_unsent(&self) -> bool {
        self.unsent.is_some()
    }

    /// Whether the client is between [`Event::Lost`] and [`Event::Recovered`].
    #[inline]
    pub fn is_recovering(&self) -> bool {
        self.has_opened && !matches!(self.phase, Phase::Up | Phase::Ending)
    }

    /// Whether the client has ended for good, and its last bytes are written.
    pub fn is_finished(&self) -> bool {
        self.phase == Phase::Ending && self.client.is_finished()
    }

    /// When to call [`handle_timeout`](Self::handle_timeout) next.
    pub fn deadline(&self) -> Option<Instant> {
        let own = match self.phase {
            Phase::Waiting(at) => self.client.is_finished().then_some(at),
            Phase::Up | Phase::Restoring if self.client.takes_commands() => {
                self.restoration.deadline()
            }
            _ => None,
        };
        Instant::earliest(Instant::earliest(own, self.refresh_at()), self.client.deadline())
    }

    /// Does what is due. Call [`receive`](Self::receive) afterwards, for the events.
    pub fn handle_timeout(&mut self, now: Instant) {
        self.now = now;
        // A failure comes out of `receive`.
        let _ = self.client.handle_timeout(now);
        if let (Some(at), Some((_, expiry))) = (self.refresh_at(), self.refresh)
            && at <= now
        {
            let again = ((expiry - now) / 4).clamp(Duration::from_secs(1), Duration::from_secs(30));
            self.refresh = Some((now + again, expiry));
            self.emit(Event::CredentialsDue);
        }
    }

    fn refresh_at(&self) -> Option<Instant> {
        let (at, _) = self.refresh?;
        self.client.is_open().then_some(at)
    }

    /// Reports that the socket has ended or failed, or could not be opened. Call
    /// [`receive`](Self::receive) afterwards, for the events.
    pub fn handle_eof(&mut self) {
        let _ = self.client.handle_eof();
    }

    /// Like [`handle_eof`](Self::handle_eof), for a transport that has failed for a known reason.
    /// Events then give [`Error::Transport`] where they would give [`Error::Disconnected`].
    pub fn handle_transport_error(&mut self, cause: TransportError) {
        let _ = self.client.handle_transport_error(cause);
    }

    /// See [`Client::answer_challenge`](crate::Connection::answer_challenge). Call
    /// [`receive`](Self::receive) afterwards, for the events.
    ///
    /// Each attempt has challenges of its own, so drop an answer that is not ready by the next
    /// [`Event::Dial`].
    pub fn answer_challenge(&mut self, response: Result<Secret<'_>, AuthError>) {
        self.client.answer_challenge(response);
    }

    /// Closes for good, as [`Client::close`](crate::Connection::close) does. During an outage it
    /// ends at once.
    pub fn close(&mut self, now: Instant) {
        let is_unconnected = self.stop_recovering();
        self.client.close(now);
        if is_unconnected {
            self.handle_eof();
        }
    }

    /// See [`Connection::extend_close`](crate::Connection::extend_close).
    pub fn extend_close(&mut self, until: Instant) {
        self.client.extend_close(until);
    }

    /// Ends for good and at once, as [`Client::abort`](crate::Connection::abort) does.
    pub fn abort(&mut self, error: Error) {
        self.stop_recovering();
        self.client.abort(error);
    }

    /// Makes no more attempts, and tells whether there was no open connection. A blank connection
    /// then stands in, so that the ending is not reported as the last attempt's failure.
    fn stop_recovering(&mut self) -> bool {
        let phase = core::mem::replace(&mut self.phase, Phase::Ending);
        let is_unconnected = matches!(phase, Phase::Waiting(_) | Phase::Connecting);
        if is_unconnected
            && let Ok(blank) = self.client.successor(&self.endpoints[self.endpoint], self.now)
        {
            self.client = blank;
        }
        self.events.retain(|event| !matches!(event, Event::Dial { .. }));
        is_unconnected
    }

    /// Sets the credentials of every later login, one that is being dialled included. An open
    /// connection is sent the secret with `connection.update-secret`.
    pub fn set_credentials(&mut self, credentials: &Credentials, now: Instant) {
        self.refresh = credentials
            .lifetime
            .map(|lifetime| (now + (lifetime / 4 * 3).max(Duration::from_secs(1)), now + lifetime));
        let is_new = self.endpoints[self.endpoint].password != credentials.secret;
        let dialling = self.client.unsent_login();
        let is_in_time = dialling.is_some();
        for config in self.endpoints.iter_mut().chain(dialling) {
            config.password = credentials.secret.clone();
            config.username = credentials.username.as_ref().unwrap_or(&config.username).clone();
        }
        self.is_secret_stale |= is_new && !is_in_time;
        self.send_secret();
    }

    fn send_secret(&mut self) {
        if self.client.is_open() && self.is_secret_stale {
            self.is_secret_stale = false;
            let new_secret = self.endpoints[self.endpoint].password.clone();
            self.ask(
                ChannelId::CONNECTION,
                ConnectionUpdateSecret { new_secret, reason: "refreshed".into() }.into(),
            );
        }
    }

    fn emit(&mut self, event: Event<'static>) {
        self.events.push_back(event);
    }

    fn backoff(&mut self, round: u32) -> Instant {
        self.now + self.policy.backoff(round, &mut self.random)
    }

    /// The new connection takes commands, though perhaps its open is yet to be answered.
    fn on_connected(&mut self) {
        let is_blank = self.records.ids().is_empty() && self.recorded() == 0;
        if !self.has_opened && (is_blank || self.unsent.is_some()) {
            self.client.keep_early_commands();
            self.unsent = self.unsent.take().and_then(|unsent| self.client.adopt(unsent).err());
            if self.unsent.is_none() {
                self.phase = Phase::Up;
                self.has_resumed = true;
                return;
            }
            self.client.take_unsent();
            self.abandon_unsent(&Error::Recovering);
            self.interrupt_channels();
        }
        self.begin_restoration();
    }

    /// Handles the end of a connection that the application did not ask for: plans the next dial,
    /// or gives up.
    fn on_loss(&mut self, cause: Error) {
        if self.phase != Phase::Up || !self.has_opened {
            self.refusals += u32::from(self.is_refusal(&cause));
            self.emit(Event::AttemptFailed { endpoint: self.endpoint, cause: cause.clone() });
        } else if self.policy.enabled {
            self.attempts = 0;
            self.refusals = 0;
            self.emit(Event::Lost(cause.clone()));
        }
        self.interrupt_restoration(&cause);
        self.unsent = self.unsent.take().or(self.client.take_unsent());
        if self.unsent.is_none() {
            self.end_refused_channels(&cause);
            self.interrupt_channels();
        }

        let count = u32::try_from(self.endpoints.len()).unwrap_or(u32::MAX);
        let Policy { enabled, retry_first_connect, max_attempts, .. } = self.policy;
        let goes_on = match self.has_opened {
            false if !(enabled && retry_first_connect) => self.attempts < count,
            _ => {
                enabled
                    && max_attempts.is_none_or(|max| self.attempts < max)
                    && self.policy.allows_refusals(self.refusals, self.has_opened)
            }
        };
        if goes_on {
            let is_new_round = self.attempts.is_multiple_of(count);
            self.phase = Phase::Waiting(if is_new_round {
                self.backoff(self.attempts / count)
            } else {
                self.now
            });
        } else {
            self.end(&cause);
            if enabled && self.has_opened {
                self.emit(Event::GaveUp);
            }
            self.phase = Phase::Ending;
            self.failure = Some(cause);
        }
    }

    fn dial_if_due(&mut self) {
        if !matches!(self.phase, Phase::Waiting(at) if at <= self.now && self.client.is_finished())
        {
            return;
        }
        self.endpoint = (self.endpoint + 1) % self.endpoints.len();
        self.attempts = self.attempts.saturating_add(1);
        self.phase = Phase::Connecting;
        self.is_secret_stale = false;
        match self.client.successor(&self.endpoints[self.endpoint], self.now) {
            Ok(client) => {
                self.client = client;
                self.emit(Event::Dial { endpoint: self.endpoint, attempt: self.attempts });
            }
            Err(error) => self.on_loss(error),
        }
    }

    /// Whether trying again with the same login is unlikely to help.
    fn is_refusal(&self, cause: &Error) -> bool {
        match cause {
            Error::Auth(_) => true,
            Error::Disconnected { .. } | Error::Transport(_) => {
                self.client.may_refuse_login_in_silence()
            }
            // The lost connection may itself still fill the server's connection limit.
            Error::ConnectionClosed(reason)
                if reason.text.to_string_lossy().contains("connection limit") =>
            {
                false
            }
            _ => matches!(cause.code(), Some(ReplyCode::ACCESS_REFUSED | ReplyCode::NOT_ALLOWED)),
        }
    }
}

impl core::fmt::Debug for RecoveringClient {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        let mut fields = f.debug_struct("RecoveringClient");
        fields
            .field("connection", &self.client)
            .field("is_recovering", &self.is_recovering())
            .finish_non_exhaustive()
    }
}
