//! Checks on what a connection writes and on how it keeps time, whichever its role.

use std::collections::BTreeMap;

use amqp_sansio::recovery::RecoveringClient;
use amqp_sansio::wire::{Frame, Payload, ProtocolHeader};
use amqp_sansio::{Connection, Instant, Output, Role, Side};

/// The `frame_max` of every connection here: the smallest, so that short inputs reach it.
pub const FRAME_MAX: u32 = 4096;

/// The output of a connection, or of a recovering client.
pub trait Outlet {
    fn buffered(&self) -> usize;
    fn has_output(&self) -> bool;
    fn output(&mut self) -> &[u8];
    fn output_chunks(&mut self) -> impl Iterator<Item = &[u8]>;
    fn take_output(&mut self, batch: &mut Output);
    fn advance_output(&mut self, count: usize);
}

macro_rules! forward_output {
    () => {
        fn has_output(&self) -> bool {
            Self::has_output(self)
        }
        fn output(&mut self) -> &[u8] {
            Self::output(self)
        }
        fn output_chunks(&mut self) -> impl Iterator<Item = &[u8]> {
            Self::output_chunks(self)
        }
        fn take_output(&mut self, batch: &mut Output) {
            Self::take_output(self, batch);
        }
        fn advance_output(&mut self, count: usize) {
            Self::advance_output(self, count);
        }
    };
}

impl<R: Role> Outlet for Connection<R> {
    fn buffered(&self) -> usize {
        Self::buffered(self)
    }
    forward_output!();
}

impl Outlet for RecoveringClient {
    fn buffered(&self) -> usize {
        self.connection().buffered()
    }
    forward_output!();
}

/// Reads along with one side's output, which must be whole frames and whole messages.
pub struct Tap {
    side: Side,
    pending: Vec<u8>,
    /// What is missing of each channel's body, or `None` before its header.
    missing: BTreeMap<u16, Option<u64>>,
}

impl Tap {
    pub fn new(side: Side) -> Self {
        Self { side, pending: Vec::new(), missing: BTreeMap::new() }
    }

    /// Takes up to `limit` bytes of output, in short writes.
    pub fn write(&mut self, connection: &mut impl Outlet, limit: usize) -> Vec<u8> {
        let (mut bytes, before) = (Vec::new(), connection.buffered());
        while connection.has_output() && bytes.len() < limit {
            let chunk = connection.output();
            let count = chunk.len().min(limit - bytes.len());
            bytes.extend_from_slice(&chunk[..count]);
            connection.advance_output(count);
        }
        assert_eq!(connection.buffered(), before - bytes.len());
        self.check(&bytes);
        bytes
    }

    /// Takes all the output, as a vectored write would.
    pub fn drain(&mut self, connection: &mut impl Outlet) -> Vec<u8> {
        let seen = Vec::from_iter(connection.output_chunks()).concat();
        let mut batch = Output::default();
        connection.take_output(&mut batch);
        connection.advance_output(batch.len());
        assert_eq!(self.batch(&batch), seen);
        seen
    }

    pub fn batch(&mut self, batch: &Output) -> Vec<u8> {
        let bytes = Vec::from_iter(batch.chunks()).concat();
        self.check(&bytes);
        bytes
    }

    fn check(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
        let mut input = &self.pending[..];
        ProtocolHeader::decode(&mut input);
        while !input.starts_with(b"A")
            && let Some(frame) = Frame::decode(&mut input).expect("the output decodes")
        {
            let left = match (self.missing.remove(&frame.channel), &frame.payload) {
                (None, Payload::Heartbeat) if frame.channel == 0 => Some(0),
                (None, Payload::Method(method)) => {
                    let kind = method.kind();
                    assert!(kind.is_sent_by(self.side), "{:?} sent {frame}", self.side);
                    assert_eq!(kind.is_connection_class(), frame.channel == 0, "{frame}");
                    (!kind.has_content()).then_some(0)
                }
                (Some(None), Payload::Header(header)) => Some(header.body_size),
                (Some(Some(missing)), Payload::Body(body)) => {
                    assert!(body.len() + 8 <= FRAME_MAX as usize, "{frame} is over frame_max");
                    Some(missing.checked_sub(body.len() as u64).expect("the body fits"))
                }
                _ => panic!("{frame} is out of sequence"),
            };
            if left != Some(0) {
                self.missing.insert(frame.channel, left);
            }
        }
        let used = self.pending.len() - input.len();
        self.pending.drain(..used);
    }
}

/// A deadline that stays in the past would make its caller spin.
pub fn handle_timeout<R: Role>(connection: &mut Connection<R>, now: Instant) {
    _ = connection.handle_timeout(now);
    assert!(connection.deadline().is_none_or(|at| at > now), "{connection:?} is still due");
}
