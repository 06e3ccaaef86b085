//! What the application has yet to learn of a channel's publishes.
//!
//! An ack leaves no trace: a publish that is neither pending nor failed has succeeded.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use core::ops::RangeInclusive;

use super::{Error, Result};
use crate::client::Returned;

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
enum Status {
    /// Pending, and the application may ask for its outcome.
    Watched,
    /// Pending, and abandoned by the application.
    Unwatched,
    Resolved,
}

/// A failure that the application may still ask for.
struct Failure {
    error: Error,
    /// A wait for all confirms has counted it.
    is_reported: bool,
}

#[derive(Default)]
pub(super) struct Confirms {
    /// Every publish from the oldest pending one on.
    window: VecDeque<Status>,
    /// How many publishes lie before the window.
    passed: u64,
    failed: BTreeMap<u64, Failure>,
    /// Returns that await their publishes' acks.
    returns: BTreeMap<u64, Box<Returned<'static>>>,
    unreported: Failures,
    /// Those of the unreported that no notice has told of.
    unannounced: Failures,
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
        self.passed >= number.min(self.last())
    }

    #[inline]
    pub(super) fn expect(&mut self) {
        self.window.push_back(Status::Watched);
    }

    #[inline]
    fn pending(&mut self, number: u64) -> Option<&mut Status> {
        let status = self.window.get_mut(number.checked_sub(self.passed + 1)?.try_into().ok()?);
        status.filter(|status| **status != Status::Resolved)
    }

    /// Notes a failure that nobody will ask about.
    pub(super) fn report(&mut self, error: Error) {
        self.unannounced.add(error.clone());
        self.unreported.add(error);
    }

    #[inline]
    pub(super) fn take_unannounced(&mut self) -> Option<Failures> {
        self.unannounced.0.is_some().then(|| core::mem::take(&mut self.unannounced))
    }

    pub(super) fn on_return(&mut self, returned: &Returned<'static>, is_heard: bool) {
        match returned.publish {
            Some(publish) => drop(self.returns.insert(publish.number, returned.clone().into())),
            // With no confirm to carry it and no listener, only a close can report it.
            None if self.is_settled() && !is_heard => {
                self.report(Error::Returned(Some(returned.clone().into())))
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
        while self.window.pop_front_if(|status| *status == Status::Resolved).is_some() {
            self.passed += 1;
        }
    }

    fn resolve_one(&mut self, number: u64, failure: Option<&Error>) {
        let status =
            self.pending(number).map(|status| core::mem::replace(status, Status::Resolved));
        let Some(failure) = failure else { return };
        let error = match (failure, self.returns.remove(&number)) {
            (Error::Returned(_), returned) => Error::Returned(returned),
            _ => failure.clone(),
        };
        match status {
            Some(Status::Watched) => {
                drop(self.failed.insert(number, Failure { error, is_reported: false }))
            }
            _ => self.report(error),
        }
    }

    /// The outcome of a publish, once it has one.
    #[inline]
    pub(super) fn claim(&mut self, number: u64) -> Option<Result<()>> {
        if self.pending(number).is_some() {
            return None;
        }
        Some(self.failed.remove(&number).map_or(Ok(()), |failure| Err(failure.error)))
    }

    /// The application will not ask for the outcome of this publish. Tells whether it had failed.
    #[inline]
    pub(super) fn unwatch(&mut self, number: u64) -> bool {
        if let Some(status) = self.pending(number) {
            *status = Status::Unwatched;
        } else if let Some(Failure { error, is_reported: false }) = self.failed.remove(&number) {
            self.report(error);
            return true;
        }
        false
    }

    /// The failures since this was last called that were not claimed one by one.
    pub(super) fn take_failures(&mut self) -> Failures {
        for failure in self.failed.values_mut().filter(|failure| !failure.is_reported) {
            failure.is_reported = true;
            self.unreported.add(failure.error.clone());
        }
        core::mem::take(&mut self.unreported)
    }
}
