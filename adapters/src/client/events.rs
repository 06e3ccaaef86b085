use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use amqp_sansio::Text;
use amqp_sansio::client::Returned;
use amqp_sansio::session::{self, Notice};
use rustc_hash::FxHashMap;

use super::Shared;
use crate::engine::{NotDone, Ticket, Topic};
use crate::{Entity, Error, Result};

/// What a listener may leave unread, in bytes, before its oldest events are dropped.
const CAPACITY: usize = 8 << 20;

/// Something that happened to a connection.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ConnectionEvent {
    /// The broker is short of a resource, for this reason, and publishes wait.
    Blocked(Text<'static>),
    /// Publishes go on. After the loss of a blocked connection, this comes just before `Recovered`.
    Unblocked,
    /// A mandatory message reached no queue.
    Returned(Arc<Returned<'static>>),
    /// The connection is lost, for this reason, and will be recovered.
    Lost(Error),
    /// An endpoint is being dialled.
    Reconnecting {
        /// Its host and port.
        endpoint: Arc<str>,
        /// The number of the attempt in this outage, counted from 1.
        attempt: u32,
    },
    /// An attempt has failed.
    AttemptFailed {
        /// The host and the port.
        endpoint: Arc<str>,
        /// Why.
        cause: Error,
    },
    /// A queue that the broker named has a new name. Calls may go on using the old one, but other
    /// connections need the new.
    QueueRenamed {
        /// The name until now.
        old: Text<'static>,
        /// The name from now on.
        new: Text<'static>,
    },
    /// Something could not be restored, and is forgotten. A consumer ends with the cause.
    NotRestored {
        /// What.
        entity: Entity,
        /// The broker's refusal.
        cause: Error,
    },
    /// The connection works again.
    Recovered,
    /// Recovery has given up, and the connection has ended.
    GaveUp,
    /// This listener fell more than 8 MiB behind, and this many events were dropped.
    Missed(u64),
}

impl ConnectionEvent {
    fn of(notice: Notice) -> Option<Self> {
        Some(match notice {
            Notice::Blocked(reason) => Self::Blocked(reason),
            Notice::Unblocked => Self::Unblocked,
            Notice::Returned(returned) => Self::Returned(returned.into()),
            Notice::Lost(cause) => Self::Lost(cause.into()),
            Notice::Connecting { endpoint, attempt } => {
                Self::Reconnecting { endpoint: endpoint.into(), attempt }
            }
            Notice::AttemptFailed { endpoint, cause } => {
                Self::AttemptFailed { endpoint: endpoint.into(), cause: cause.into() }
            }
            Notice::QueueRenamed { old, new } => Self::QueueRenamed { old, new },
            Notice::NotRestored { entity, cause } => {
                Self::NotRestored { entity, cause: cause.into() }
            }
            Notice::Recovered => Self::Recovered,
            Notice::GaveUp => Self::GaveUp,
            _ => return None,
        })
    }

    fn weight(&self) -> usize {
        512 + if let Self::Returned(returned) = self { returned.size() } else { 0 }
    }
}

#[derive(Default)]
struct Listener {
    events: VecDeque<ConnectionEvent>,
    weight: usize,
    missed: u64,
}

impl Listener {
    fn pop(&mut self) -> Option<ConnectionEvent> {
        self.events.pop_front().inspect(|event| self.weight -= event.weight())
    }
}

#[derive(Default)]
pub(super) struct Listeners {
    by_key: FxHashMap<u64, Listener>,
    last_key: u64,
    has_ended: bool,
}

impl Listeners {
    pub(super) fn publish(&mut self, notice: Notice) {
        self.has_ended |= matches!(notice, Notice::Ended(_));
        let Some(event) = ConnectionEvent::of(notice) else { return };
        for listener in self.by_key.values_mut() {
            while listener.weight > CAPACITY && listener.pop().is_some() {
                listener.missed += 1;
            }
            listener.weight += event.weight();
            listener.events.push_back(event.clone());
        }
    }

    fn next(&mut self, key: u64) -> Result<Option<ConnectionEvent>, NotDone<session::Topic>> {
        let listener = self.by_key.entry(key).or_default();
        let next = match std::mem::take(&mut listener.missed) {
            0 => listener.pop(),
            missed => Some(ConnectionEvent::Missed(missed)),
        };
        if next.is_some() || self.has_ended { Ok(next) } else { Err(NotDone::Wait(Topic::Event)) }
    }
}

/// A listener for [`ConnectionEvent`]s. It is also a `Stream`.
///
/// It does not keep the connection alive, and stalls nothing if it is not read.
pub struct Events {
    pub(crate) shared: Arc<Shared>,
    key: u64,
    ticket: Ticket,
}

impl Events {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let key = shared.with(|machine| {
            machine.session.set_returns_heard(true);
            machine.listeners.last_key += 1;
            machine.listeners.by_key.insert(machine.listeners.last_key, Listener::default());
            machine.listeners.last_key
        });
        Self { shared, key, ticket: Ticket::default() }
    }

    /// Waits for the next event. Gives `None` once the connection has ended. Cancel-safe.
    pub async fn recv(&mut self) -> Option<ConnectionEvent> {
        self.recv_timeout(Duration::MAX).await.ok().flatten()
    }

    /// Like [`recv`](Self::recv), but fails with [`Error::Timeout`](crate::Error::Timeout) if nothing
    /// comes in time. Cancel-safe.
    pub async fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<ConnectionEvent>> {
        self.shared.wait(timeout, |machine| machine.listeners.next(self.key)).await
    }
}

impl futures_core::Stream for Events {
    type Item = ConnectionEvent;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<ConnectionEvent>> {
        let Self { shared, key, ticket } = self.get_mut();
        shared
            .poll(ticket, cx, Duration::MAX, |machine| machine.listeners.next(*key))
            .map(|next| next.ok().flatten())
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.shared.leave(&mut self.ticket);
        self.shared.with(|machine| {
            let unread = machine.listeners.by_key.remove(&self.key);
            machine.session.set_returns_heard(!machine.listeners.by_key.is_empty());
            unread
        });
    }
}

impl std::fmt::Debug for Events {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}
