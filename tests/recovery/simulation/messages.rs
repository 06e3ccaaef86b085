//! What the application was told of each message, held against what the broker has.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::*;

/// Every message goes to this exchange, and from there to both queues.
pub const WORK: &str = "work";
pub const JOBS: &str = "jobs";
/// Nobody consumes from it, so it shows what arrived and in what order.
pub const AUDIT: &str = "audit";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Its confirm or its commit is awaited.
    Pending,
    Uncommitted,
    /// Sent without confirms, so it must arrive unless the publisher is warned.
    Unwarned,
    Safe,
    Unknown,
    Discarded,
}

/// A message's body is its index here.
#[derive(Default)]
pub struct Messages {
    pub sent: Vec<(ChannelId, Fate)>,
    pub acked: BTreeSet<usize>,
}

fn indexes(broker: &Model, queue: &str) -> Vec<usize> {
    bodies(broker, queue).iter().map(|body| body.parse().unwrap()).collect()
}

impl Messages {
    /// Gives the messages whose fate has changed.
    pub fn change(&mut self, channel: ChannelId, from: Fate, to: Fate) -> Vec<usize> {
        let matching = (0..self.sent.len()).filter(|index| self.sent[*index] == (channel, from));
        let changed = Vec::from_iter(matching);
        changed.iter().for_each(|index| self.sent[*index].1 = to);
        changed
    }

    /// No message may be out for delivery.
    pub fn check(&self, broker: &Model, may_repeat: bool) {
        let (mut arrived, mut newest) = (BTreeSet::new(), BTreeMap::new());
        for index in indexes(broker, AUDIT) {
            if arrived.insert(index) {
                let earlier = newest.insert(self.sent[index].0, index);
                assert!(earlier < Some(index), "message {index} came after {earlier:?}");
            } else {
                assert!(may_repeat, "message {index} came twice");
            }
        }
        let waiting = indexes(broker, JOBS);
        for (index, (_, fate)) in self.sent.iter().enumerate() {
            let has_arrived = arrived.contains(&index);
            match fate {
                Fate::Pending => panic!("message {index} has no outcome"),
                Fate::Safe | Fate::Unwarned => assert!(has_arrived, "{fate:?} {index} is missing"),
                Fate::Discarded | Fate::Uncommitted => {
                    assert!(!has_arrived, "{fate:?} {index} came")
                }
                Fate::Unknown => {}
            }
            let is_accounted_for = waiting.contains(&index) || self.acked.contains(&index);
            assert!(is_accounted_for || !has_arrived, "message {index} has gone with no ack");
        }
    }
}
