//! What the generator knows of one channel.

use crate::support::*;

#[derive(Default)]
pub struct ChannelState {
    pub queue: String,
    /// Its queue has gone. RabbitMQ would mix up the old deliveries with a new queue's.
    pub is_orphaned: bool,
    /// Each consumer, and whether it acks.
    pub consumers: Vec<(String, bool)>,
    /// Each tag, with its consumer if it has one.
    pub unsettled: Vec<(u64, Option<String>)>,
    /// Under a global prefetch, a rejected message races with the room that it makes.
    pub shares_prefetch: bool,
    pub is_transactional: bool,
    /// What the open transaction has settled, and whether it has published.
    pub uncommitted: Vec<(u64, Option<String>)>,
    pub has_published: bool,
}

impl ChannelState {
    /// Whether RabbitMQ settles all its deliveries at one go. It does so for each consumer.
    pub fn settles_at_once(&self) -> bool {
        self.unsettled.windows(2).all(|pair| pair[0].1.is_some() && pair[0].1 == pair[1].1)
    }

    /// RabbitMQ counts what gets hold against a new global prefetch, and never takes it off again.
    pub fn may_share_prefetch(&self) -> bool {
        self.uncommitted.is_empty() && self.unsettled.iter().all(|(_, consumer)| consumer.is_some())
    }

    pub fn learn(&mut self, command: &Command<'_>, reply: &Heard) {
        let Command::Method(method) = command else {
            return self.has_published = self.is_transactional;
        };
        match method {
            Method::BasicGet(get) if !get.no_ack => self.hear(reply),
            Method::BasicConsume(consume) => {
                self.consumers.push((consume.consumer_tag.to_string(), !consume.no_ack))
            }
            Method::BasicCancel(cancel) => {
                self.consumers.retain(|(tag, _)| cancel.consumer_tag != *tag)
            }
            Method::BasicAck(BasicAck { delivery_tag, multiple })
            | Method::BasicNack(BasicNack { delivery_tag, multiple, .. }) => {
                self.settle(*delivery_tag, *multiple)
            }
            Method::BasicReject(reject) => self.settle(reject.delivery_tag, false),
            Method::BasicQos(qos) => self.shares_prefetch = qos.global && qos.prefetch_count > 0,
            Method::BasicRecover(_) => self.unsettled.clear(),
            Method::TxSelect(_) => self.is_transactional = true,
            Method::TxCommit(_) => (self.uncommitted, self.has_published) = Default::default(),
            Method::TxRollback(_) => {
                self.unsettled.append(&mut self.uncommitted);
                self.has_published = false;
            }
            _ => {}
        }
    }

    fn settle(&mut self, last: u64, multiple: bool) {
        let covers = |tag: u64| tag == last || (multiple && (tag < last || last == 0));
        let settled = Vec::from_iter(self.unsettled.extract_if(.., |(tag, _)| covers(*tag)));
        if self.is_transactional {
            self.uncommitted.extend(settled);
        }
    }

    pub fn hear(&mut self, heard: &Heard) {
        let Command::Message(message) = heard else { return };
        match message.method() {
            Method::BasicGetOk(ok) => self.unsettled.push((ok.delivery_tag, None)),
            Method::BasicDeliver(deliver) => {
                let consumer = (deliver.consumer_tag.to_string(), true);
                if self.consumers.contains(&consumer) {
                    self.unsettled.push((deliver.delivery_tag, Some(consumer.0)));
                }
            }
            _ => {}
        }
    }
}
