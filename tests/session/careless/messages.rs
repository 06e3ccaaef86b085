//! What has become of each message, held against what the application is told and the broker has.

use std::collections::{BTreeMap, BTreeSet};

use amqp_sansio::session::{Error, Result};
use amqp_sansio::{ChannelId, ChannelMode, PublishId, RequestId};
use amqp_sansio_broker::Model;

use super::{FEED, JOBS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Its confirm is awaited.
    Pending,
    /// It has come back, so whatever ends the wait for its confirm fails it.
    Returned,
    Uncommitted,
    Committing(RequestId),
    /// Sent without confirms, so it must arrive unless the publisher is warned.
    Unwarned,
    Confirmed,
    /// It has failed, and the application has yet to be told.
    Unreported,
    /// Nothing more is promised of it.
    Excused,
}

struct Sent {
    channel: ChannelId,
    queue: &'static str,
    fate: Fate,
}

/// A message's body is its index here, and some padding.
#[derive(Default)]
pub struct Messages {
    sent: Vec<Sent>,
    numbered: BTreeMap<PublishId, usize>,
    /// Acked by the application, or taken with no ack.
    pub handled: BTreeSet<usize>,
    /// The channels that have published without confirms on this connection.
    at_risk: BTreeSet<ChannelId>,
    /// How many failures a channel without confirms may report. No exact number is promised there.
    allowances: BTreeMap<ChannelId, u64>,
    /// The no-ack deliveries that notices have reported as dropped.
    pub dropped: usize,
    /// A channel or a connection has ended, and taken no-ack deliveries in flight along.
    pub may_lack_feed: bool,
}

pub fn index_of(body: &[u8]) -> Option<usize> {
    str::from_utf8(body).ok()?.trim_end().parse().ok()
}

impl Messages {
    pub fn next_body(&self, size: usize) -> String {
        format!("{:<size$}", self.sent.len())
    }

    pub fn on_published(
        &mut self,
        channel: ChannelId,
        mode: ChannelMode,
        queue: &'static str,
        id: Option<PublishId>,
    ) {
        assert_eq!(id.is_some(), mode == ChannelMode::Confirm);
        self.numbered.extend(id.map(|id| (id, self.sent.len())));
        let fate = match mode {
            ChannelMode::Confirm => Fate::Pending,
            ChannelMode::Transactional => Fate::Uncommitted,
            ChannelMode::Plain => Fate::Unwarned,
        };
        self.sent.push(Sent { channel, queue, fate });
        if mode == ChannelMode::Plain {
            self.at_risk.insert(channel);
        }
        if id.is_none() && queue != JOBS && queue != FEED {
            *self.allowances.entry(channel).or_default() += 1;
        }
    }

    /// Changes the fates on one channel, or on all, and gives how many.
    pub fn change(&mut self, channel: Option<ChannelId>, from: Fate, to: Fate) -> u64 {
        let mut count = 0;
        for sent in &mut self.sent {
            if sent.fate == from && channel.is_none_or(|id| id == sent.channel) {
                sent.fate = to;
                count += 1;
            }
        }
        count
    }

    pub fn on_return(&mut self, index: usize) {
        if let fate @ Fate::Pending = &mut self.sent[index].fate {
            *fate = Fate::Returned;
        }
    }

    /// The session has read the broker's ack or nack.
    pub fn on_outcome(&mut self, index: usize, is_ack: bool) {
        let fate = &mut self.sent[index].fate;
        match fate {
            Fate::Pending if is_ack => *fate = Fate::Confirmed,
            Fate::Pending | Fate::Returned => *fate = Fate::Unreported,
            _ => {}
        }
    }

    /// The broker has closed the message's channel, and discarded what came after the refusal.
    pub fn on_refusal(&mut self, index: usize) {
        if let fate @ Fate::Unwarned = &mut self.sent[index].fate {
            *fate = Fate::Excused;
        }
    }

    pub fn on_channel_closed(&mut self, channel: ChannelId) {
        self.change(Some(channel), Fate::Pending, Fate::Unreported);
        self.change(Some(channel), Fate::Returned, Fate::Unreported);
    }

    /// One channel has been cut off, or all have.
    pub fn on_loss(&mut self, channel: Option<ChannelId>, republishes: bool) {
        self.change(channel, Fate::Returned, Fate::Unreported);
        if !republishes {
            self.change(channel, Fate::Pending, Fate::Unreported);
        }
        let (hit, spared) = self.at_risk.iter().partition(|it| channel.is_none_or(|id| id == **it));
        self.at_risk = spared;
        for channel in hit {
            *self.allowances.entry(channel).or_default() += 1;
        }
    }

    /// A confirm that is kept gives its failure even if a wait for all has counted it.
    pub fn check_confirm(&mut self, id: PublishId, outcome: &Result<()>) {
        match (&mut self.sent[self.numbered[&id]].fate, outcome) {
            (Fate::Confirmed, Ok(())) => {}
            (fate @ (Fate::Unreported | Fate::Excused), Err(_)) => *fate = Fate::Excused,
            (fate, _) => panic!("{id:?} is {fate:?}, but its confirm gave {outcome:?}"),
        }
    }

    pub fn check_settled_through(&self, last: PublishId) {
        for (id, index) in self.numbered.range(PublishId { number: 0, ..last }..=last) {
            let fate = self.sent[*index].fate;
            assert!(
                !matches!(fate, Fate::Pending | Fate::Returned),
                "the wait has left out {id:?}"
            );
        }
    }

    /// A wait for all confirms, or a close, must count the failures that nothing has reported.
    pub fn check_report(&mut self, channel: Option<ChannelId>, report: &Result<()>) {
        let count = match report {
            Err(Error::PublishesFailed { count, .. }) => *count,
            _ => 0,
        };
        let owed = self.change(channel, Fate::Unreported, Fate::Excused);
        assert!(count >= owed, "{owed} publishes have failed, but the report is {report:?}");
        let mut excess = count - owed;
        for (id, allowance) in &mut self.allowances {
            if channel.is_none_or(|channel| channel == *id) {
                let used = excess.min(*allowance);
                *allowance -= used;
                excess -= used;
            }
        }
        assert_eq!(excess, 0, "only {owed} failures were unreported, but the report is {report:?}");
        if report.is_err() {
            self.change(channel, Fate::Unwarned, Fate::Excused);
        }
    }

    /// The messages for a queue that had to arrive, and are neither handled nor in it.
    fn missing(&self, broker: &Model, queue: &str) -> Vec<usize> {
        let waiting = broker.messages(queue).unwrap();
        let waiting = BTreeSet::from_iter(waiting.iter().filter_map(|it| index_of(it.body())));
        let is_missing = |index: &usize| {
            let sent = &self.sent[*index];
            sent.queue == queue
                && matches!(sent.fate, Fate::Confirmed | Fate::Unwarned)
                && !self.handled.contains(index)
                && !waiting.contains(index)
        };
        (0..self.sent.len()).filter(is_missing).collect()
    }

    /// No message may be on its way, or wait in the session.
    pub fn check_feed(&mut self, broker: &Model) {
        let (missing, dropped) = (self.missing(broker, FEED), std::mem::take(&mut self.dropped));
        let is_excused = std::mem::take(&mut self.may_lack_feed);
        assert!(
            is_excused || missing.len() <= dropped,
            "of {missing:?}, notices tell of {dropped}"
        );
        self.handled.extend(missing);
    }

    /// The session must have ended, and the broker know that.
    pub fn check_end(&self, broker: &Model) {
        assert_eq!(self.missing(broker, JOBS), [], "these messages are lost");
        for (index, Sent { fate, .. }) in self.sent.iter().enumerate() {
            assert_ne!(*fate, Fate::Unreported, "message {index} has failed in silence");
        }
    }
}
