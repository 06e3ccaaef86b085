//! Reads the wire, to know the outcome of each publish without asking the session.

use std::collections::BTreeMap;

use amqp_sansio::method::*;
use amqp_sansio::wire::{Frame, Payload, ProtocolHeader};

use super::messages::{Messages, index_of};

#[derive(Default)]
struct Channel {
    /// The messages in the order of their publishes.
    published: Vec<Option<usize>>,
    is_returning: bool,
}

/// It follows one connection.
#[derive(Default)]
pub struct Tap {
    channels: BTreeMap<u16, Channel>,
    /// How much of what was sent it has seen.
    sent: usize,
    partial_frame: Vec<u8>,
}

impl Tap {
    pub fn open_channels(&self) -> usize {
        self.channels.len()
    }

    /// `wire` is all that has reached the broker.
    pub fn on_sent(&mut self, wire: &[u8]) {
        let mut rest = &wire[self.sent..];
        if self.sent == 0 && ProtocolHeader::decode(&mut rest).is_none() {
            return;
        }
        while let Some(Frame { channel, payload }) = Frame::decode(&mut rest).unwrap() {
            match payload {
                Payload::Method(Method::ChannelOpen(_)) => {
                    self.channels.insert(channel, Channel::default());
                }
                Payload::Method(Method::ChannelCloseOk(_)) => _ = self.channels.remove(&channel),
                Payload::Body(body) => {
                    self.channels.get_mut(&channel).unwrap().published.push(index_of(body));
                }
                _ => {}
            }
        }
        self.sent = wire.len() - rest.len();
    }

    /// `bytes` are the next that the session has read.
    pub fn on_read(&mut self, bytes: &[u8], messages: &mut Messages) {
        let all = [&self.partial_frame, bytes].concat();
        let mut rest = &all[..];
        while let Some(Frame { channel: number, payload }) = Frame::decode(&mut rest).unwrap() {
            let Some(channel) = self.channels.get_mut(&number) else { continue };
            match payload {
                Payload::Method(Method::ChannelCloseOk(_)) => _ = self.channels.remove(&number),
                // The session does not hear this once it has sent its own close.
                Payload::Method(Method::ChannelClose(_)) => {
                    channel
                        .published
                        .iter()
                        .flatten()
                        .for_each(|index| messages.on_refusal(*index));
                }
                Payload::Method(Method::BasicReturn(_)) => channel.is_returning = true,
                Payload::Method(Method::BasicAck(ack)) => {
                    channel.confirm(ack.delivery_tag, ack.multiple, true, messages);
                }
                Payload::Method(Method::BasicNack(nack)) => {
                    channel.confirm(nack.delivery_tag, nack.multiple, false, messages);
                }
                Payload::Body(body) if std::mem::take(&mut channel.is_returning) => {
                    index_of(body).into_iter().for_each(|index| messages.on_return(index));
                }
                _ => {}
            }
        }
        self.partial_frame = rest.to_vec();
    }
}

impl Channel {
    fn confirm(&self, tag: u64, multiple: bool, is_ack: bool, messages: &mut Messages) {
        let last = tag as usize;
        let first = if multiple { 0 } else { last - 1 };
        for index in self.published[first..last].iter().flatten() {
            messages.on_outcome(*index, is_ack);
        }
    }
}
