use alloc::borrow::ToOwned;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use crate::{Fault, Limit};

/// How many no-ack consumers are remembered after a no-wait cancel, for deliveries still in flight.
const REMEMBERED: usize = 64;

/// The consumers of one channel.
#[derive(Default)]
pub(crate) struct Consumers {
    by_tag: BTreeMap<Vec<u8>, Consumer>,
    lingering_no_ack: VecDeque<Vec<u8>>,
    /// The active consumer that was last looked up. Deliveries come in runs for one.
    recent: Option<bool>,
    recent_tag: Vec<u8>,
    /// False spares each delivery a look-up.
    any_no_ack: bool,
}

/// Requests can be pipelined, so one tag can be active for an old consumer and claimed by a new one.
#[derive(Default)]
struct Consumer {
    /// From the consume request to the cancel request.
    claimed: bool,
    /// From consume-ok to cancel-ok: whether deliveries need an ack.
    active: Option<bool>,
}

impl Consumers {
    pub(crate) fn is_claimed(&self, tag: &[u8]) -> bool {
        self.by_tag.get(tag).is_some_and(|consumer| consumer.claimed)
    }

    /// An empty tag claims nothing until the server has chosen one.
    pub(crate) fn claim(&mut self, tag: &[u8], max: usize) -> Result<(), Fault> {
        if self.is_claimed(tag) {
            return Err(Fault::DuplicateConsumer);
        }
        Limit::Consumers.admit(self.by_tag.len(), max)?;
        if !tag.is_empty() {
            self.by_tag.entry(tag.to_vec()).or_default().claimed = true;
        }
        Ok(())
    }

    pub(crate) fn release(&mut self, tag: &[u8]) {
        if let Some(consumer) = self.by_tag.get_mut(tag) {
            consumer.claimed = false;
        }
    }

    pub(crate) fn start(&mut self, tag: &[u8], no_ack: bool) {
        let chosen_by_server = Consumer { claimed: true, active: None };
        self.by_tag.entry(tag.to_vec()).or_insert(chosen_by_server).active = Some(!no_ack);
        self.any_no_ack |= no_ack;
        self.lingering_no_ack.retain(|lingering| lingering != tag);
        self.recent = None;
    }

    pub(crate) fn stop(&mut self, tag: &[u8]) {
        self.recent = None;
        match self.by_tag.get_mut(tag) {
            Some(consumer) if consumer.claimed => consumer.active = None,
            _ => drop(self.by_tag.remove(tag)),
        }
    }

    /// Ends a consumer with no handshake to mark its last delivery.
    pub(crate) fn abort(&mut self, tag: &[u8]) {
        if self.active(tag) == Some(false) {
            self.lingering_no_ack.truncate(REMEMBERED - 1);
            self.lingering_no_ack.push_front(tag.to_vec());
        }
        self.by_tag.remove(tag);
        self.recent = None;
    }

    /// Whether the deliveries of an active consumer need an ack.
    #[inline]
    pub(crate) fn active(&mut self, tag: &[u8]) -> Option<bool> {
        if self.recent.is_none() || self.recent_tag != tag {
            self.look_up(tag);
        }
        self.recent
    }

    fn look_up(&mut self, tag: &[u8]) {
        self.recent = self.by_tag.get(tag).and_then(|consumer| consumer.active);
        tag.clone_into(&mut self.recent_tag);
    }

    /// An unknown consumer's deliveries count as needing one, so that no folded ack covers them.
    #[inline]
    pub(crate) fn needs_ack(&mut self, tag: &[u8]) -> bool {
        !self.any_no_ack
            || self.active(tag).unwrap_or_else(|| !self.lingering_no_ack.iter().any(|t| t == tag))
    }
}
