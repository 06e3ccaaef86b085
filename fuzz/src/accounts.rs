//! The promise to a client's caller: exactly one outcome for each request, publish and channel.

use std::collections::BTreeSet;

use amqp_sansio::client::Event;
use amqp_sansio::{ChannelId, PublishId, RequestId};

/// What still awaits its outcome.
#[derive(Debug, Default)]
pub struct Accounts {
    requests: BTreeSet<RequestId>,
    publishes: BTreeSet<PublishId>,
    pub channels: BTreeSet<ChannelId>,
    is_closed: bool,
}

impl Accounts {
    pub fn opened(&mut self, channel: ChannelId) {
        assert!(self.channels.insert(channel), "{channel:?} was given twice");
    }

    pub fn requested(&mut self, request: RequestId) {
        assert!(self.requests.insert(request), "{request:?} was given twice");
    }

    pub fn published(&mut self, publish: Option<PublishId>) {
        assert!(publish.is_none_or(|id| self.publishes.insert(id)), "{publish:?} was given twice");
    }

    pub fn unconfirmed(&self, channel: ChannelId) -> usize {
        self.publishes.iter().filter(|id| id.channel == channel).count()
    }

    pub fn note(&mut self, event: &Event<'_>) {
        self.assert_not_closed(event);
        if let Some(request) = event.request() {
            assert!(self.requests.remove(&request), "{event:?} ends no open request");
        }
        match event {
            Event::Reply { request, method } => {
                assert!(request.kind().replies().contains(&method.kind()), "{event:?}");
            }
            Event::Confirmed(confirmation) => confirmation.publishes().for_each(|id| {
                assert!(self.publishes.remove(&id), "{event:?} covers {id:?}, which is not open");
            }),
            Event::Returned(returned) => {
                assert!(returned.publish.is_none_or(|id| self.publishes.contains(&id)));
            }
            Event::Delivery(delivery) => assert!(self.channels.contains(&delivery.tag.channel)),
            Event::ChannelClosed { channel, .. } => self.closed(*channel),
            Event::Closed(_) => self.is_closed = true,
            _ => {}
        }
    }

    pub fn closed(&mut self, channel: ChannelId) {
        self.assert_not_closed(&channel);
        assert!(self.channels.remove(&channel), "{channel:?} has closed, and was not open");
        let is_owed = self.requests.iter().any(|id| id.channel() == channel);
        assert!(!is_owed && self.unconfirmed(channel) == 0, "{channel:?} closed before {self:?}");
    }

    pub fn assert_not_closed(&self, news: &dyn std::fmt::Debug) {
        assert!(!self.is_closed, "{news:?} after the close");
    }

    pub fn assert_settled(&self) {
        assert!(self.requests.is_empty() && self.publishes.is_empty(), "no outcome: {self:?}");
    }
}
