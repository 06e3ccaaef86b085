//! The connection's events, and a bounded queue of them for each listener.

use std::collections::VecDeque;
use std::sync::Arc;

use amqp_sansio::client::Returned;
use amqp_sansio::session::{self, Notice};
use amqp_sansio::{ChannelId, CloseReason, Text};
use rustc_hash::FxHashMap;

use crate::engine::{NotDone, Topic};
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
    /// Publishes have failed whose confirmations were dropped. The first failure is told at once,
    /// and later ones are summed up each second.
    PublishesFailed {
        /// Their channel.
        channel: ChannelId,
        /// An [`Error::PublishesFailed`], with their count and the first one's cause.
        error: Error,
    },
    /// A channel was closed by the broker, or over an error.
    ChannelClosed {
        /// The channel.
        channel: ChannelId,
        /// Who closed it, and why.
        reason: CloseReason,
    },
    /// The broker has cancelled a consumer, as it does when the queue is deleted.
    ConsumerCancelled {
        /// Its channel.
        channel: ChannelId,
        /// Its name.
        consumer_tag: Text<'static>,
    },
    /// Other consumers get nothing, because this one has no prefetch limit and is not read.
    ReadingPaused {
        /// Its channel.
        channel: ChannelId,
        /// Its name.
        consumer_tag: Text<'static>,
    },
    /// The first connection has opened, which is news after a lazy connect.
    Opened,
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
    /// The broker refuses to restore something for now. It is tried again while the rest goes on.
    Waiting {
        /// What waits.
        entity: Entity,
        /// The refusal of it, or of something that it needs.
        cause: Error,
    },
    /// What was waiting is restored.
    Restored(Entity),
    /// The broker has closed the channel over a consumer that was being restored, or given a new
    /// prefetch. It is open again, and for it alone all is as after a lost connection.
    ChannelRestarted {
        /// The channel.
        channel: ChannelId,
        /// The refusal.
        cause: Error,
    },
    /// Something is not restored, and is not tried again. Either an exchange or a queue is there but
    /// the broker refuses its declaration, and it is used as it is; or it has waited for the policy's
    /// `lock_timeout`, and is forgotten. A consumer then ends with the cause.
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
        let is_routine = notice.level().is_none();
        Some(match notice {
            Notice::PublishesFailed { channel, error } => {
                Self::PublishesFailed { channel, error: error.into() }
            }
            Notice::ChannelClosed { channel, reason } if !is_routine => {
                Self::ChannelClosed { channel, reason }
            }
            Notice::ConsumerCancelled { channel, consumer_tag } => {
                Self::ConsumerCancelled { channel, consumer_tag }
            }
            Notice::ReadingPaused { channel, consumer_tag } => {
                Self::ReadingPaused { channel, consumer_tag }
            }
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
            Notice::Waiting { entity, cause } => Self::Waiting { entity, cause: cause.into() },
            Notice::Restored(entity) => Self::Restored(entity),
            Notice::ChannelRestarted { channel, cause } => {
                Self::ChannelRestarted { channel, cause: cause.into() }
            }
            Notice::Opened => Self::Opened,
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
pub(crate) struct Listeners {
    by_key: FxHashMap<u64, Listener>,
    last_key: u64,
    has_ended: bool,
}

impl Listeners {
    pub(crate) fn add(&mut self) -> u64 {
        self.last_key += 1;
        self.by_key.insert(self.last_key, Listener::default());
        self.last_key
    }

    /// Tells whether any listener is left.
    pub(crate) fn remove(&mut self, key: u64) -> bool {
        self.by_key.remove(&key);
        !self.by_key.is_empty()
    }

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

    pub(crate) fn next(
        &mut self,
        key: u64,
    ) -> Result<Option<ConnectionEvent>, NotDone<session::Topic>> {
        let listener = self.by_key.entry(key).or_default();
        let next = match std::mem::take(&mut listener.missed) {
            0 => listener.pop(),
            missed => Some(ConnectionEvent::Missed(missed)),
        };
        if next.is_some() || self.has_ended { Ok(next) } else { Err(NotDone::Wait(Topic::Event)) }
    }
}
