//! AMQP on a blocking socket with as little work as can be, for the canned server and the floor.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use amqp_sansio::Method;
use amqp_sansio::wire::{ContentHeader, Frame, Payload};
use bench_core::Shape;

pub const FRAME_MAX: u32 = 131_072;
const METHOD: u8 = 1;
const HEADER: u8 = 2;
const BODY: u8 = 3;

pub struct Wire {
    pub socket: TcpStream,
    buffer: Vec<u8>,
    filled: usize,
}

/// What [`Wire::read`] finds. Messages are counted at their headers, and never decoded.
pub enum Seen<'a> {
    Method(u16, Method<'a>),
    Message,
    Body(usize),
}

impl Wire {
    pub fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        Ok(Self { socket, buffer: vec![0; 4 * FRAME_MAX as usize], filled: 0 })
    }

    pub fn send<'m>(&mut self, channel: u16, method: impl Into<Method<'m>>) -> io::Result<()> {
        let mut bytes = Vec::new();
        encode(channel, method, &mut bytes);
        self.socket.write_all(&bytes)
    }

    /// Does one read, and tells whether the peer is still there.
    pub fn read(&mut self, mut each: impl FnMut(Seen<'_>)) -> io::Result<bool> {
        let read = self.socket.read(&mut self.buffer[self.filled..])?;
        self.filled += read;
        let mut rest = &self.buffer[..self.filled];
        while let [kind, c0, c1, s0, s1, s2, s3, after @ ..] = rest
            && let size = u32::from_be_bytes([*s0, *s1, *s2, *s3]) as usize
            && after.len() > size
        {
            match (*kind, &after[..size]) {
                (METHOD, [0, 60, 0, 40 | 60, ..]) => {}
                (METHOD, payload) => each(Seen::Method(
                    u16::from_be_bytes([*c0, *c1]),
                    Method::decode(payload).unwrap(),
                )),
                (HEADER, _) => each(Seen::Message),
                (BODY, _) => each(Seen::Body(size)),
                _ => {}
            }
            rest = &after[size + 1..];
        }
        let (start, end) = (self.filled - rest.len(), self.filled);
        self.buffer.copy_within(start..end, 0);
        self.filled = end - start;
        Ok(read > 0)
    }
}

pub fn encode<'m>(channel: u16, method: impl Into<Method<'m>>, out: &mut Vec<u8>) {
    Frame { channel, payload: Payload::Method(method.into()) }.encode(out).unwrap();
}

/// About 128 KiB of copies of one message, and the size of each.
pub fn prepare(channel: u16, method: Method<'_>, shape: &Shape) -> (Vec<u8>, usize) {
    let (mut message, properties) = (Vec::new(), shape.properties());
    let header = Payload::Header(ContentHeader {
        body_size: shape.body.len() as u64,
        properties: properties.view(),
    });
    let bodies = shape.body.chunks(FRAME_MAX as usize - 8).map(Payload::Body);
    for payload in [Payload::Method(method), header].into_iter().chain(bodies) {
        Frame { channel, payload }.encode(&mut message).unwrap();
    }
    (message.repeat((128 * 1024usize).div_ceil(message.len())), message.len())
}
