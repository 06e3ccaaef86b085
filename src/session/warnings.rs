//! Notices of what would otherwise go wrong in silence, bounded in rate.

use alloc::collections::BTreeMap;
use core::time::Duration;

use super::confirms::Failures;
use super::{Event, Notice, Session};
use crate::{ChannelId, Instant};

/// Failed publishes are announced at once, and then summed up at most this often.
const FAILURE_PERIOD: Duration = Duration::from_secs(1);
/// Reading may be paused for this long before a consumer that waits is told why.
const PAUSE_PATIENCE: Duration = Duration::from_secs(1);
const PAUSE_PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Warnings {
    failures: BTreeMap<ChannelId, Failures>,
    next_failures: Instant,
    /// While reading is paused, when to look for a consumer that is held up by that.
    pub(super) pause_check: Option<Instant>,
    next_pause: Instant,
}

impl Warnings {
    pub(super) fn deadline(&self) -> Option<Instant> {
        let failures = (!self.failures.is_empty()).then_some(self.next_failures);
        Instant::earliest(failures, self.pause_check)
    }

    pub(super) fn on_pause(&mut self, paused: bool, now: Instant) {
        let check = self.pause_check.unwrap_or(self.next_pause.max(now + PAUSE_PATIENCE));
        self.pause_check = paused.then_some(check);
    }
}

impl Session {
    /// Announces the channel's publishes that have failed with nobody to ask about them.
    pub(super) fn warn_of_failures(&mut self, id: ChannelId) {
        let fresh = self.channels.get_mut(&id).and_then(|c| c.confirms.take_unannounced());
        let Some(fresh) = fresh else { return };
        let is_first = self.warnings.failures.is_empty();
        self.warnings.failures.entry(id).or_default().merge(fresh);
        if self.warnings.next_failures <= self.now || self.end.is_some() {
            self.announce_failures();
        } else if is_first {
            self.events.queue.push_back(Event::DeadlineMoved);
        }
    }

    pub(super) fn announce_failures(&mut self) {
        for (channel, failures) in core::mem::take(&mut self.warnings.failures) {
            if let Err(error) = failures.into_result() {
                self.events.notice(Notice::PublishesFailed { channel, error });
                self.warnings.next_failures = self.now + FAILURE_PERIOD;
            }
        }
    }

    pub(super) fn warn_if_due(&mut self, now: Instant) {
        if self.warnings.next_failures <= now {
            self.announce_failures();
        }
        if self.warnings.pause_check.is_some_and(|check| check <= now) {
            let culprit =
                self.consumers.furthest_behind().filter(|_| self.events.is_delivery_awaited());
            if let Some((channel, consumer_tag)) = culprit {
                self.events.notice(Notice::ReadingPaused { channel, consumer_tag });
                self.warnings.next_pause = now + PAUSE_PERIOD;
            }
            self.warnings.pause_check = Some(self.warnings.next_pause.max(now + PAUSE_PATIENCE));
        }
    }
}
