//! Who waits for what, and until when. Wakers are only moved here: none is cloned, woken or dropped.

use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::task::Waker;

use amqp_sansio::Instant;
use rustc_hash::FxHashMap;

type Key = NonZeroU64;

/// A call's place among the [`Waiters`], which it must give up with [`Waiters::remove`].
#[derive(Default)]
pub(crate) struct Ticket(Option<Key>);

impl Ticket {
    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        self.0.is_some()
    }
}

struct Waiter<T> {
    topic: T,
    deadline: Option<Instant>,
    /// `None` once it has been woken.
    waker: Option<Waker>,
}

pub(super) struct Waiters<T> {
    by_key: FxHashMap<Key, Waiter<T>>,
    by_topic: BTreeSet<(T, Key)>,
    by_deadline: BTreeSet<(Instant, Key)>,
    next_key: Key,
    /// To be woken once the lock is released.
    pub(super) due: Vec<Waker>,
}

impl<T: Copy + Ord> Waiters<T> {
    pub(super) fn new() -> Self {
        Self {
            by_key: FxHashMap::default(),
            by_topic: BTreeSet::new(),
            by_deadline: BTreeSet::new(),
            next_key: Key::MIN,
            due: Vec::new(),
        }
    }

    /// The deadline that the call got when it first waited.
    pub(super) fn deadline_of(&self, ticket: &Ticket) -> Option<Instant> {
        self.by_key.get(&ticket.0?)?.deadline
    }

    /// Gives the waker that this one replaces. A call that waits again keeps its place in the order.
    pub(super) fn insert(
        &mut self,
        ticket: &mut Ticket,
        topic: T,
        deadline: Option<Instant>,
        waker: Waker,
    ) -> Option<Waker> {
        let key = ticket.0.unwrap_or(self.next_key);
        self.next_key = self.next_key.saturating_add(1);
        let replaced = self.remove(ticket);
        self.by_key.insert(key, Waiter { topic, deadline, waker: Some(waker) });
        self.by_topic.insert((topic, key));
        self.by_deadline.extend(deadline.map(|deadline| (deadline, key)));
        ticket.0 = Some(key);
        replaced
    }

    /// Gives the waker, unless it has been woken.
    pub(super) fn remove(&mut self, ticket: &mut Ticket) -> Option<Waker> {
        let key = ticket.0.take()?;
        let Waiter { topic, deadline, waker } = self.by_key.remove(&key)?;
        if let Some(deadline) = deadline {
            self.by_deadline.remove(&(deadline, key));
        }
        if waker.is_some() {
            self.by_topic.remove(&(topic, key));
        }
        waker
    }

    pub(super) fn is_awaited(&self, topic: T) -> bool {
        self.by_topic.range((topic, Key::MIN)..=(topic, Key::MAX)).next().is_some()
    }

    /// Wakes the oldest `count` of those who wait for `topic`.
    pub(super) fn wake(&mut self, topic: T, count: usize) {
        let keys = self.by_topic.extract_if((topic, Key::MIN)..=(topic, Key::MAX), |_| true);
        let wakers =
            keys.take(count).filter_map(|(_, key)| self.by_key.get_mut(&key)?.waker.take());
        self.due.extend(wakers);
    }

    pub(super) fn wake_all(&mut self) {
        let keys = std::mem::take(&mut self.by_topic).into_iter();
        self.due.extend(keys.filter_map(|(_, key)| self.by_key.get_mut(&key)?.waker.take()));
    }

    /// Wakes those whose time is up, and gives the next deadline.
    pub(super) fn expire(&mut self, now: Instant) -> Option<Instant> {
        loop {
            let &(deadline, key) = self.by_deadline.first()?;
            if deadline > now {
                return Some(deadline);
            }
            self.by_deadline.pop_first();
            if let Some(waiter) = self.by_key.get_mut(&key) {
                self.by_topic.remove(&(waiter.topic, key));
                self.due.extend(waiter.waker.take());
            }
        }
    }
}
