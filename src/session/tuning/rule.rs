//! The rule by which a consumer's prefetch tunes itself, where the application has set none.
//!
//! A quorum queue deletes a message that comes back too often, even if it only ever waited in a
//! prefetch. A wide one also holds memory, and lets waiting messages meet the consumer timeout. A
//! narrow one costs a round trip for each message. So the window begins at one, and follows evidence.

use core::time::Duration;

use crate::Instant;
use crate::client::Delivery;
use crate::session::inbox::Inbox;

pub(crate) const FIRST: u16 = 1;
/// The most that an application may hold and still get more. It is also the window where that cannot
/// be changed.
pub(crate) const MAX_HELD: u16 = 256;
const WIDEST: usize = 1024;
const GROWTH: usize = 4;
/// A window is earned by settling as many messages within this time.
const QUICK: Duration = Duration::from_secs(3);
/// What a window of the usual messages may come to.
const WINDOW_BYTES: usize = 4 << 20;

/// What the application has taken and not settled, when it asks for more.
#[derive(Clone, Copy)]
pub(super) struct Held {
    /// Of the present window.
    pub(super) in_window: usize,
    /// Of that and of earlier windows.
    pub(super) in_all: usize,
}

#[derive(Default)]
pub(super) struct Rule {
    /// How many deliveries have come since that time.
    count: usize,
    since: Instant,
    /// A moving average.
    size: usize,
    /// The last delivery had come back repeatedly, as all do that are near a message that kills its
    /// worker.
    is_suspect: bool,
    /// What the application held when deliveries last waited too long. Until it shows itself to be
    /// quick, nothing is fetched ahead beyond that.
    ceiling: Option<usize>,
}

/// Whether a quorum queue has taken the message back more than once.
pub(crate) fn has_bounced(delivery: &Delivery<'_>) -> bool {
    delivery.redelivered && delivery.delivery_count().is_some_and(|count| count > 1)
}

impl Rule {
    pub(super) fn on_delivery(&mut self, delivery: &Delivery<'_>) {
        self.size = match self.size {
            0 => delivery.size(),
            size => size - size / 8 + delivery.size() / 8,
        };
        self.is_suspect = has_bounced(delivery);
        self.count += 1;
    }

    /// The next window, if the application, which has taken all and asks for more, has earned one.
    /// `held` is costly, and `at_most` is a bound on its count for the window.
    pub(super) fn widen(
        &mut self,
        window: u16,
        at_most: usize,
        held: impl FnOnce() -> Held,
        now: Instant,
    ) -> Option<u16> {
        if self.since + QUICK < now {
            (self.since, self.count) = (now, 0);
        }
        let (window, max_held) = (usize::from(window), usize::from(MAX_HELD));
        let next = (window * GROWTH).min(WINDOW_BYTES / self.size.max(1)).clamp(1, WIDEST);
        let may_be_quick = next >= 2 * window && self.count >= next;
        if !may_be_quick && at_most < window {
            return None;
        }
        let held = held();
        // The window also bounds how many tasks a program that spawns one for each delivery has.
        let is_tame = next <= max_held || held.in_all < max_held / 2;
        let earned = if may_be_quick && self.count >= next + held.in_all && is_tame {
            self.ceiling = None;
            next
        } else if held.in_window >= window && held.in_all < max_held {
            let ceiling = if self.is_suspect { Some(0) } else { self.ceiling };
            let room = ceiling.map_or(max_held, |ceiling| ceiling.saturating_sub(held.in_all));
            next.min(room).max(1)
        } else {
            return None;
        };
        earned.try_into().ok()
    }

    pub(super) fn on_narrowed(&mut self, held: usize, inbox: &Inbox) {
        self.ceiling = Some(held);
        self.count = 0;
        self.size = self.size.max(inbox.bytes() / inbox.len().max(1));
    }
}
