//! What a channel's handles have yet to learn of their publishes.
//!
//! An ack leaves no trace: a publish that is neither pending nor failed has succeeded.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;

use amqp_sansio::client::Returned;
use rustc_hash::FxHashMap;

use crate::{Error, Result};

/// Failed publishes that nobody has been told of.
#[derive(Clone, Default)]
pub(super) struct Failures(Option<(u64, Error)>);

impl Failures {
    pub(super) fn add(&mut self, error: Error) {
        self.merge(Self(Some((1, error))));
    }

    pub(super) fn merge(&mut self, later: Self) {
        match (&mut self.0, later.0) {
            (Some((count, _)), Some((more, _))) => *count += more,
            (None, later) => self.0 = later,
            (_, None) => {}
        }
    }

    pub(super) fn into_result(self) -> Result<()> {
        self.0.map_or(Ok(()), |(count, first)| {
            Err(Error::PublishesFailed { count, first: first.into() })
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Slot {
    /// Pending, and its `Confirmation` exists.
    Watched,
    /// Pending, and its `Confirmation` was dropped.
    Unwatched,
    Resolved,
}

/// A failure whose `Confirmation` still exists.
struct Failure {
    error: Error,
    /// A wait for all confirms has counted it.
    is_reported: bool,
}

#[derive(Default)]
pub(super) struct Confirms {
    /// Every publish from the oldest pending one on.
    window: VecDeque<Slot>,
    /// How many publishes lie before the window.
    passed: u64,
    failed: FxHashMap<u64, Failure>,
    /// Returns that await their publishes' acks.
    returns: FxHashMap<u64, Arc<Returned<'static>>>,
    unreported: Failures,
}

impl Confirms {
    #[inline]
    pub(super) fn window(&self) -> usize {
        self.window.len()
    }

    pub(super) fn is_settled(&self) -> bool {
        self.window.is_empty()
    }

    /// The number of the last publish.
    pub(super) fn last(&self) -> u64 {
        self.passed + self.window.len() as u64
    }

    pub(super) fn is_settled_through(&self, number: u64) -> bool {
        self.passed >= number
    }

    #[inline]
    pub(super) fn expect(&mut self) {
        self.window.push_back(Slot::Watched);
    }

    #[inline]
    fn slot(&mut self, number: u64) -> Option<&mut Slot> {
        let slot = self.window.get_mut(number.checked_sub(self.passed + 1)? as usize);
        slot.filter(|slot| **slot != Slot::Resolved)
    }

    /// Notes a failure that no `Confirmation` stands for.
    pub(super) fn report(&mut self, error: Error) {
        self.unreported.add(error);
    }

    pub(super) fn on_return(&mut self, returned: Arc<Returned<'static>>, is_heard: bool) {
        match returned.publish {
            Some(publish) => drop(self.returns.insert(publish.number, returned)),
            // With no confirm to carry it and no listener, only a close can report it.
            None if self.is_settled() && !is_heard => {
                self.unreported.add(Error::Returned(Some(returned)))
            }
            None => {}
        }
    }

    pub(super) fn resolve(&mut self, numbers: RangeInclusive<u64>, failure: Option<Error>) {
        if failure.is_none() && *numbers.start() == self.passed + 1 {
            let count = (numbers.end() - self.passed).min(self.window.len() as u64);
            self.window.drain(..count as usize);
            self.passed += count;
        } else {
            numbers.for_each(|number| self.resolve_one(number, failure.as_ref()));
        }
        while self.window.pop_front_if(|slot| *slot == Slot::Resolved).is_some() {
            self.passed += 1;
        }
    }

    fn resolve_one(&mut self, number: u64, failure: Option<&Error>) {
        let slot = self.slot(number).map(|slot| std::mem::replace(slot, Slot::Resolved));
        let Some(failure) = failure else { return };
        let error = match (failure, self.returns.remove(&number)) {
            (Error::Returned(_), returned) => Error::Returned(returned),
            _ => failure.clone(),
        };
        match slot {
            Some(Slot::Watched) => {
                drop(self.failed.insert(number, Failure { error, is_reported: false }))
            }
            _ => self.unreported.add(error),
        }
    }

    /// The outcome for a `Confirmation`, once there is one.
    #[inline]
    pub(super) fn claim(&mut self, number: u64) -> Option<Result<()>> {
        if self.slot(number).is_some() {
            return None;
        }
        Some(self.take_failure(number).map_or(Ok(()), |failure| Err(failure.error)))
    }

    /// A `Confirmation` was dropped unresolved.
    #[inline]
    pub(super) fn unwatch(&mut self, number: u64) {
        if let Some(slot) = self.slot(number) {
            *slot = Slot::Unwatched;
        } else if let Some(Failure { error, is_reported: false }) = self.take_failure(number) {
            self.unreported.add(error);
        }
    }

    #[inline]
    fn take_failure(&mut self, number: u64) -> Option<Failure> {
        if self.failed.is_empty() { None } else { self.failed.remove(&number) }
    }

    /// The failures since this was last called that no `Confirmation` has given.
    pub(super) fn take_failures(&mut self) -> Failures {
        let mut held =
            Vec::from_iter(self.failed.iter_mut().filter(|(_, failure)| !failure.is_reported));
        held.sort_unstable_by_key(|(number, _)| **number);
        for (_, failure) in held {
            failure.is_reported = true;
            self.unreported.add(failure.error.clone());
        }
        std::mem::take(&mut self.unreported)
    }
}
