//! The deliveries that one consumer has yet to take.

use alloc::collections::VecDeque;

use crate::client::Delivery;

/// Each method takes `total`, the session's sum of backlogs, and keeps it true.
#[derive(Default)]
pub(super) struct Inbox {
    deliveries: VecDeque<Delivery<'static>>,
    /// How many deliveries the prefetch lets wait here. Any more are backlog.
    prefetch: usize,
    /// The weight of the deliveries beyond the prefetch.
    excess: usize,
    /// How much of that is no backlog.
    allowance: usize,
    /// The most that it counts as backlog.
    cap: Option<usize>,
    may_need_acks: bool,
}

#[inline]
fn weight(delivery: &Delivery<'_>) -> usize {
    delivery.size() + size_of::<Delivery<'_>>()
}

impl Inbox {
    pub(super) fn new(prefetch: u16) -> Self {
        Self { prefetch: prefetch.into(), ..Self::default() }
    }

    /// For a consumer whose prefetch the application has not chosen: one delivery may wait, and
    /// `bytes` more. Beyond those it counts as `pause` bytes at most, which stop the reading but fail
    /// no call, since the prefetch is a bound too.
    pub(super) fn with_allowance(bytes: usize, pause: usize) -> Self {
        Self { prefetch: 1, allowance: bytes, cap: Some(pause), ..Self::default() }
    }

    /// The weight of all that waits, if it was made with an allowance.
    pub(super) fn bytes(&self) -> usize {
        self.excess + self.deliveries.front().map_or(0, weight)
    }

    #[inline(always)]
    fn set_excess(&mut self, excess: usize, total: &mut usize) {
        if self.cap.is_none() {
            *total = *total - self.excess + excess;
            self.excess = excess;
            return;
        }
        *total -= self.backlog();
        self.excess = excess;
        *total += self.backlog();
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.deliveries.len()
    }

    #[inline(always)]
    pub(super) fn push(&mut self, delivery: Delivery<'_>, total: &mut usize) {
        if self.deliveries.len() >= self.prefetch {
            self.set_excess(self.excess + weight(&delivery), total);
        }
        self.may_need_acks |= delivery.needs_ack;
        self.deliveries.push_back(delivery.into_owned());
    }

    /// Moves the next delivery into `batch`. Nothing can void one that needs no ack, so of those it
    /// moves up to `bytes` at once.
    #[inline]
    pub(super) fn take(
        &mut self,
        batch: &mut VecDeque<Delivery<'static>>,
        bytes: usize,
        total: &mut usize,
    ) {
        let is_batched = self.prefetch == 0 && !self.may_need_acks;
        if is_batched && self.excess <= bytes && batch.is_empty() {
            self.set_excess(0, total);
            return core::mem::swap(batch, &mut self.deliveries);
        }
        let floor = self.excess.saturating_sub(bytes);
        loop {
            if let Some(relieved) = self.deliveries.get(self.prefetch) {
                self.set_excess(self.excess - weight(relieved), total);
            }
            let Some(delivery) = self.deliveries.pop_front() else { return };
            batch.push_back(delivery);
            if !is_batched || self.excess <= floor {
                return;
            }
        }
    }

    pub(super) fn retain(&mut self, keep: impl FnMut(&Delivery<'_>) -> bool, total: &mut usize) {
        self.deliveries.retain(keep);
        self.set_excess(self.deliveries.iter().skip(self.prefetch).map(weight).sum(), total);
    }

    /// Nobody will take what is here or yet to come, so it must not pause reading. Gives how many
    /// deliveries are lost for needing no ack.
    pub(super) fn abandon(&mut self, total: &mut usize) -> usize {
        let before = self.len();
        self.prefetch = usize::MAX;
        self.retain(|delivery| delivery.needs_ack, total);
        before - self.len()
    }

    #[inline]
    pub(super) fn backlog(&self) -> usize {
        self.excess.saturating_sub(self.allowance).min(self.cap.unwrap_or(usize::MAX))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Delivery<'static>> {
        self.deliveries.iter()
    }
}
