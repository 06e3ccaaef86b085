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
    backlog: usize,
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

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.deliveries.len()
    }

    #[inline(always)]
    pub(super) fn push(&mut self, delivery: Delivery<'_>, total: &mut usize) {
        if self.deliveries.len() >= self.prefetch {
            self.backlog += weight(&delivery);
            *total += weight(&delivery);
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
        if is_batched && self.backlog <= bytes && batch.is_empty() {
            *total -= core::mem::take(&mut self.backlog);
            return core::mem::swap(batch, &mut self.deliveries);
        }
        let floor = self.backlog.saturating_sub(bytes);
        loop {
            let relief = self.deliveries.get(self.prefetch).map_or(0, weight);
            self.backlog -= relief;
            *total -= relief;
            let Some(delivery) = self.deliveries.pop_front() else { return };
            batch.push_back(delivery);
            if !is_batched || self.backlog <= floor {
                return;
            }
        }
    }

    pub(super) fn retain(&mut self, keep: impl FnMut(&Delivery<'_>) -> bool, total: &mut usize) {
        self.deliveries.retain(keep);
        *total -= self.backlog;
        self.backlog = self.deliveries.iter().skip(self.prefetch).map(weight).sum();
        *total += self.backlog;
    }

    /// Nobody will take what is here or yet to come, so it must not pause reading. Gives how many
    /// deliveries are lost for needing no ack.
    pub(super) fn abandon(&mut self, total: &mut usize) -> usize {
        let before = self.len();
        self.prefetch = usize::MAX;
        self.retain(|delivery| delivery.needs_ack, total);
        before - self.len()
    }

    pub(super) fn prefetch(&self) -> usize {
        self.prefetch
    }

    pub(super) fn backlog(&self) -> usize {
        self.backlog
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Delivery<'static>> {
        self.deliveries.iter()
    }
}
