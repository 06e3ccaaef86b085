//! One connection: its login, its channels, and the way from its events to the rest of the model.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;

use amqp_sansio::server::{Event, Login, Publish};
use amqp_sansio::{ChannelId, Instant, MethodKind, Server, TextRef};
use rustc_hash::FxHashMap;

use super::consuming::Unsettled;
use super::publishing::Transaction;
use super::queue::Return;
use super::refusal::{Outcome, Refusal, Resource, refuse};
use super::{ConnectionId, ConsumerId, Model, Name, QueueId, Timer};
use crate::Permissions;
use crate::config::Access;

/// The unwritten output at which a client that does not read is no longer read itself.
const MAX_UNREAD: usize = 32 << 20;

pub(super) struct Session {
    pub(super) server: Server,
    peer: Option<SocketAddr>,
    pub(super) user: String,
    permissions: Permissions,
    pub(super) virtual_host: usize,
    pub(super) channels: BTreeMap<ChannelId, Channel>,
    pub(super) exclusive_queues: BTreeSet<QueueId>,
    pub(super) waiting_for_room: Vec<ConsumerId>,
    /// The publish at which the connection was blocked, and what had been read beyond it.
    pub(super) held_publish: Option<(Origin, Publish<'static>)>,
    pub(super) held_input: Vec<u8>,
    pub(super) is_ready: bool,
    has_ended: bool,
    pub(super) timer: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Channel {
    pub(super) last_queue: Option<Name>,
    pub(super) consumers: BTreeMap<Name, ConsumerId>,
    pub(super) unsettled: FxHashMap<u64, Unsettled>,
    /// The limit of each later consumer.
    pub(super) consumer_prefetch: u16,
    /// The limit that all its consumers share, and how much of it is used.
    pub(super) shared_prefetch: u16,
    pub(super) prefetched: usize,
    /// The consumers that wait only for the shared limit, each after the moment when it left its
    /// queue's round robin.
    pub(super) waiting_for_prefetch: Vec<(u64, ConsumerId)>,
    pub(super) transaction: Option<Transaction>,
    /// Its consumer of direct replies.
    pub(super) reply_consumer: Option<ConsumerId>,
    /// When to look for a delivery that has timed out. Settling leaves it alone, to stay cheap.
    pub(super) timer: Option<Instant>,
}

impl Channel {
    /// What a transaction has settled is not unsettled, though it still waits for the commit.
    pub(super) fn uncommitted(&self) -> BTreeSet<u64> {
        let settled = self.transaction.iter().flat_map(|transaction| &transaction.settlements);
        settled.flat_map(|settlement| settlement.numbers.clone()).collect()
    }
}

/// Where a request came from.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub(super) connection: ConnectionId,
    pub(super) channel: ChannelId,
    pub(super) virtual_host: usize,
}

impl Session {
    pub(super) fn new(server: Server, peer: Option<SocketAddr>) -> Self {
        Self {
            server,
            peer,
            user: String::new(),
            permissions: Permissions::all(),
            virtual_host: 0,
            channels: BTreeMap::new(),
            exclusive_queues: BTreeSet::new(),
            waiting_for_room: Vec::new(),
            held_publish: None,
            held_input: Vec::new(),
            is_ready: false,
            has_ended: false,
            timer: None,
        }
    }

    pub(super) fn wants_input(&self) -> bool {
        !self.server.is_open() || (!self.is_blocked() && self.server.buffered() < MAX_UNREAD)
    }

    /// A closing connection is read again, for its close-ok.
    fn is_blocked(&self) -> bool {
        self.held_publish.is_some() && self.server.is_open()
    }

    #[inline]
    pub(super) fn announce(&mut self, id: ConnectionId, ready: &mut VecDeque<ConnectionId>) {
        if !std::mem::replace(&mut self.is_ready, true) {
            ready.push_back(id);
        }
    }

    #[inline]
    pub(super) fn permit(&self, access: Access, mut resource: Resource<'_>) -> Outcome {
        if resource.name.is_empty() {
            resource.name = b"amq.default";
        }
        if self.permissions.allows(access, resource.name) {
            return Ok(());
        }
        let access = ["configure", "write", "read"][access as usize];
        refuse!(ACCESS_REFUSED, "{access} access to {resource} refused for user '{}'", self.user)
    }

    fn peer(&self) -> String {
        self.peer.map_or("pipe".into(), |peer| peer.to_string())
    }
}

fn gone<T>() -> Outcome<T> {
    refuse!(CHANNEL_ERROR, "the channel has closed")
}

impl Model {
    #[inline]
    pub(super) fn session(&mut self, from: Origin) -> Outcome<&mut Session> {
        self.sessions.get_mut(&from.connection).map_or_else(gone, Ok)
    }

    #[inline]
    pub(super) fn channel(&mut self, from: Origin) -> Outcome<&mut Channel> {
        self.session(from)?.channels.get_mut(&from.channel).map_or_else(gone, Ok)
    }

    #[inline]
    pub(super) fn permit(&self, from: Origin, access: Access, resource: Resource<'_>) -> Outcome {
        self.sessions
            .get(&from.connection)
            .map_or_else(gone, |session| session.permit(access, resource))
    }

    pub(super) fn handle_input(&mut self, connection: ConnectionId, input: &[u8]) {
        let Some(session) = self.sessions.get_mut(&connection) else { return };
        if session.is_blocked() {
            session.held_input.extend(input);
            self.handle_events(connection, &[]);
        } else if session.held_input.is_empty() {
            self.handle_events(connection, input);
        } else {
            let mut held = std::mem::take(&mut session.held_input);
            held.extend(input);
            self.handle_events(connection, &held);
        }
        self.touch(connection);
    }

    fn handle_events(&mut self, connection: ConnectionId, mut input: &[u8]) {
        while let Some(session) = self.sessions.get_mut(&connection) {
            let virtual_host = session.virtual_host;
            let origin = |channel| Origin { connection, channel, virtual_host };
            match session.server.receive(&mut input, self.now) {
                Ok(Some(Event::Publish(publish))) => {
                    let from = origin(publish.channel);
                    if self.alarm().is_some() {
                        return self.hold_back(from, publish, input);
                    }
                    self.on_publish(from, publish);
                }
                Ok(Some(Event::Settled(settlement))) => {
                    self.on_settled(origin(settlement.channel), &settlement);
                    // A `multiple` over gaps is several events, and no delivery may come between.
                    while let Some(session) = self.sessions.get_mut(&connection)
                        && let Ok(Some(Event::Settled(more))) =
                            session.server.receive(&mut &[][..], self.now)
                    {
                        self.on_settled(origin(more.channel), &more);
                    }
                }
                Ok(Some(Event::Request { id, method })) => {
                    let outcome = self.on_request(origin(id.channel()), id, method);
                    self.refuse_on(outcome, origin(id.channel()), id.kind());
                }
                Ok(Some(Event::Login(login))) => self.on_login(connection, &login),
                Ok(Some(Event::VirtualHost(name))) => self.on_virtual_host(connection, &name),
                Ok(Some(Event::ChannelOpened(channel))) => {
                    drop(session.channels.insert(channel, Channel::default()))
                }
                Ok(Some(Event::ChannelClosed { channel, .. })) => self.end_channel(origin(channel)),
                Ok(Some(Event::Closed(reason))) => self.end_session(connection, &reason),
                Ok(Some(_)) => {}
                Ok(None) => {
                    // Its queues and deliveries are free from the close on, not from the answer.
                    if let Err(closing @ amqp_sansio::Error::ConnectionClosed(_)) =
                        session.server.check_open()
                    {
                        self.end_session(connection, &closing);
                    }
                    break;
                }
                Err(error) => {
                    self.end_session(connection, &error);
                    break;
                }
            }
            self.finish_work();
        }
    }

    pub(super) fn on_connection_timer(&mut self, id: ConnectionId) {
        self.watch_heartbeats(id);
        let Some(session) = self.sessions.get_mut(&id) else { return };
        session.timer = None;
        let _ = session.server.handle_timeout(self.now);
        self.handle_input(id, &[]);
    }

    pub(super) fn refuse_on(&mut self, outcome: Outcome, from: Origin, method: MethodKind) {
        if let (Err(Refusal { code, text }), Some(session)) =
            (outcome, self.sessions.get_mut(&from.connection))
        {
            tracing::debug!(peer = %session.peer(), %method, %code, %text, "refused");
            // It fails only if the channel has closed already.
            let _ = session.server.refuse_method(from.channel, method, code, text, self.now);
        }
    }

    fn on_login(&mut self, id: ConnectionId, login: &Login<'_>) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        let is_local = session.peer.is_none_or(|peer| peer.ip().to_canonical().is_loopback());
        let user = self.config.users.values().find(|user| match login.mechanism == "ANONYMOUS" {
            true => user.name == "guest" && user.password == "guest".into(),
            false => login.is(&user.name, user.password.expose()),
        });
        let _ = match user.filter(|user| is_local || !user.loopback_only) {
            Some(user) => {
                session.user = user.name.clone();
                session.server.accept_login()
            }
            None => {
                let text = format_args!(
                    "Login was refused using authentication mechanism {}",
                    login.mechanism
                );
                session.server.refuse_login(text, self.now)
            }
        };
    }

    fn on_virtual_host(&mut self, id: ConnectionId, name: &[u8]) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        let index = self.virtual_hosts.iter().position(|host| host.name.as_bytes() == name);
        let user = self.config.users.get(&session.user);
        let permissions = index
            .zip(user)
            .and_then(|(index, user)| user.permissions_in(&self.virtual_hosts[index].name));
        let _ = match (index, permissions) {
            (Some(index), Some(permissions)) => {
                (session.virtual_host, session.permissions) = (index, permissions);
                tracing::info!(peer = %session.peer(), user = ?session.user, vhost = ?TextRef::from(name), "connection opened");
                session.server.accept_virtual_host()
            }
            (Some(_), None) => session
                .server
                .refuse_virtual_host(format!("refused for user '{}'", session.user), self.now),
            (None, _) => session.server.refuse_virtual_host("not found", self.now),
        };
    }

    fn end_channel(&mut self, from: Origin) {
        let Some(channel) =
            self.session(from).ok().and_then(|session| session.channels.remove(&from.channel))
        else {
            return;
        };
        channel.consumers.into_values().for_each(|consumer| self.remove_consumer(consumer));
        if let Some(at) = channel.timer {
            self.queue_timers.remove(&(at, Timer::Channel(from.connection, from.channel)));
        }
        // A quorum queue takes back each consumer's in turn, the oldest first, and then the gets.
        let mut held = Vec::from_iter(channel.unsettled);
        held.sort_unstable_by_key(|(tag, held)| (held.consumer.is_none(), held.consumer, *tag));
        held.into_iter().for_each(|(_, unsettled)| self.requeue(unsettled, Return::ChannelEnded));
    }

    fn end_session(&mut self, connection: ConnectionId, reason: &dyn std::fmt::Display) {
        let Some(session) = self.sessions.get_mut(&connection).filter(|session| !session.has_ended)
        else {
            return;
        };
        session.has_ended = true;
        tracing::info!(peer = %session.peer(), %reason, "connection ended");
        let (channels, virtual_host) =
            (Vec::from_iter(session.channels.keys().copied()), session.virtual_host);
        let exclusive_queues = std::mem::take(&mut session.exclusive_queues);
        channels
            .into_iter()
            .for_each(|channel| self.end_channel(Origin { connection, channel, virtual_host }));
        exclusive_queues.into_iter().for_each(|queue| self.delete_queue(queue));
    }
}
