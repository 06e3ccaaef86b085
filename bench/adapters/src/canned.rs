//! A server that only swallows, confirms or replays prepared bytes, so the client is the bottleneck.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use amqp_sansio::Table;
use amqp_sansio::method::*;
use bench_core::{EXCHANGE, ROUTING_KEY};

use crate::job::{Job, WINDOW, Work};
use crate::raw::{self, FRAME_MAX, Seen, Wire};

/// Deliveries whose tags are patched in just before they are sent.
struct Feed {
    batch: Vec<u8>,
    size: usize,
    tag_offset: usize,
    sent: usize,
}

/// Serves one client, and gives the number of whole messages that it published or acked.
pub fn serve(mut socket: TcpStream, job: &Job) -> io::Result<usize> {
    socket.read_exact(&mut [0; 8])?;
    let mut wire = Wire::new(socket)?;
    let capabilities = Table::new().with("publisher_confirms", true).with("basic.nack", true);
    let start = ConnectionStart::default().version_minor(9).mechanisms("PLAIN").locales("en_US");
    wire.send(0, start.server_properties(Table::new().with("capabilities", capabilities)))?;

    let (mut published, mut body_bytes, mut confirmed, mut acked) = (0, 0, 0, 0);
    let (mut replies, mut feed, mut confirms_on) = (Vec::new(), None, None);
    loop {
        let is_there = wire.read(|seen| match seen {
            Seen::Message => published += 1,
            Seen::Body(size) => body_bytes += size,
            Seen::Method(_, Method::BasicAck(ack)) => {
                acked = if ack.multiple { ack.delivery_tag as usize } else { acked + 1 }
            }
            Seen::Method(channel, method) => {
                let reply: Method<'_> = match &method {
                    Method::ConnectionStartOk(_) => {
                        ConnectionTune { channel_max: 2047, frame_max: FRAME_MAX, heartbeat: 60 }
                            .into()
                    }
                    Method::BasicConsume(consume) => {
                        let tag = if consume.consumer_tag.is_empty() {
                            bench_core::CONSUMER.into()
                        } else {
                            consume.consumer_tag.clone()
                        };
                        let deliver = BasicDeliver::new(&tag, EXCHANGE, ROUTING_KEY);
                        let (batch, size) = raw::prepare(channel, deliver.into(), &job.shape());
                        // The frame's head, the method's ids, and the consumer tag with its length.
                        feed =
                            Some(Feed { batch, size, tag_offset: 7 + 4 + 1 + tag.len(), sent: 0 });
                        BasicConsumeOk { consumer_tag: tag }.into()
                    }
                    Method::BasicCancel(cancel) if !cancel.no_wait => {
                        BasicCancelOk::default().consumer_tag(&cancel.consumer_tag).into()
                    }
                    _ if method.expects_reply() => method.kind().replies()[0].blank(),
                    _ => return,
                };
                confirms_on =
                    confirms_on.or((method.kind() == MethodKind::ConfirmSelect).then_some(channel));
                raw::encode(channel, reply, &mut replies);
            }
        });
        let whole = body_bytes.checked_div(job.size).unwrap_or(published);
        if !is_there.unwrap_or(false) {
            return Ok(if job.work.consumes() { acked } else { whole.min(published) });
        }
        if let Some(channel) = confirms_on.filter(|_| whole > confirmed) {
            raw::encode(
                channel,
                BasicAck { delivery_tag: whole as u64, multiple: whole > confirmed + 1 },
                &mut replies,
            );
            confirmed = whole;
        }
        wire.socket.write_all(&replies)?;
        replies.clear();
        if let Some(feed) = &mut feed {
            feed.send_up_to(
                if job.work == Work::Ack { job.count.min(acked + WINDOW) } else { job.count },
                &mut wire.socket,
            )?;
        }
    }
}

impl Feed {
    fn send_up_to(&mut self, total: usize, socket: &mut TcpStream) -> io::Result<()> {
        while self.sent < total {
            let count = (total - self.sent).min(self.batch.len() / self.size);
            for message in self.batch.chunks_mut(self.size).take(count) {
                self.sent += 1;
                message[self.tag_offset..][..8].copy_from_slice(&(self.sent as u64).to_be_bytes());
            }
            socket.write_all(&self.batch[..count * self.size])?;
        }
        Ok(())
    }
}
