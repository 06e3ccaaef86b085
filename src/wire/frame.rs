//! Frames: a type, a channel and a size, then the payload and an end octet.

use alloc::vec::Vec;
use core::fmt;

use super::codec::{Encode, Reader, Sink, Writer};
use super::{DecodeError, EncodeError, Method, PropertiesRef};

pub(crate) const HEAD_SIZE: usize = 7;
pub(crate) const FRAME_END: u8 = 0xCE;
/// What `frame_max` counts beside the payload.
pub(crate) const OVERHEAD: usize = HEAD_SIZE + 1;
/// The class (`basic`) and the weight that begin every content header.
const CONTENT_CLASS: [u8; 4] = [0, 60, 0, 0];

/// The eight bytes with which a client opens, and with which a server refuses a version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProtocolHeader(pub [u8; 8]);

impl ProtocolHeader {
    /// `AMQP 0 0 9 1`.
    pub const AMQP_0_9_1: Self = Self(*b"AMQP\x00\x00\x09\x01");

    /// Takes a header of any AMQP version from the front of `input`, if one is there.
    pub fn decode(input: &mut &[u8]) -> Option<Self> {
        let (header, rest) = input.split_first_chunk().filter(|_| input.starts_with(b"AMQP"))?;
        *input = rest;
        Some(Self(*header))
    }

    /// Whether it asks for 0-9-1, or for 0-9 in the old spelling that RabbitMQ also takes.
    pub fn is_supported(self) -> bool {
        self == Self::AMQP_0_9_1 || self.0 == *b"AMQP\x01\x01\x00\x09"
    }
}

/// Names the protocol that the bytes belong to, as far as they tell.
impl fmt::Display for ProtocolHeader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            [b'A', b'M', b'Q', b'P', a, b, c, d] => write!(f, "AMQP {a} {b} {c} {d}"),
            [0x15 | 0x16, 3, ..] => f.write_str("TLS"),
            [b'H', b'T', b'T', b'P', ..] | [b'G', b'E', b'T', b' ', ..] => f.write_str("HTTP"),
            other => write!(f, "{:?}", super::TextRef(&other)),
        }
    }
}

/// The four types of frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameKind {
    /// A method.
    Method = 1,
    /// A message's size and properties.
    Header = 2,
    /// A piece of a message's body.
    Body = 3,
    /// Shows that the sender is still there.
    Heartbeat = 8,
}

impl fmt::Display for FrameKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Method => "method",
            Self::Header => "header",
            Self::Body => "body",
            Self::Heartbeat => "heartbeat",
        })
    }
}

/// What precedes a frame's payload.
#[derive(Clone, Copy)]
pub(crate) struct Head {
    pub(crate) kind: u8,
    pub(crate) channel: u16,
    pub(crate) size: u32,
}

impl Head {
    #[inline]
    pub(crate) fn decode(&[kind, c0, c1, s0, s1, s2, s3]: &[u8; HEAD_SIZE]) -> Self {
        let (channel, size) = (u16::from_be_bytes([c0, c1]), u32::from_be_bytes([s0, s1, s2, s3]));
        Self { kind, channel, size }
    }

    /// `size` must have been checked to fit 32 bits.
    #[inline]
    pub(crate) fn encode(kind: FrameKind, channel: u16, size: usize) -> [u8; HEAD_SIZE] {
        let ([c0, c1], [s0, s1, s2, s3]) = (channel.to_be_bytes(), (size as u32).to_be_bytes());
        [kind as u8, c0, c1, s0, s1, s2, s3]
    }

    #[inline]
    pub(crate) fn kind(self) -> Result<FrameKind, DecodeError> {
        match self.kind {
            1 => Ok(FrameKind::Method),
            2 => Ok(FrameKind::Header),
            3 => Ok(FrameKind::Body),
            8 => Ok(FrameKind::Heartbeat),
            other => Err(DecodeError::UnknownFrameType(other)),
        }
    }

    /// Splits a whole frame off `input`: its head, its payload, its end octet and what follows.
    #[inline]
    pub(crate) fn split(input: &[u8]) -> Option<(Self, &[u8], u8, &[u8])> {
        let (head, rest) = input.split_first_chunk()?;
        let head = Self::decode(head);
        let (payload, rest) = rest.split_at_checked(head.size as usize)?;
        let (end, rest) = rest.split_first()?;
        Some((head, payload, *end, rest))
    }
}

#[inline]
pub(crate) fn check_end(end: u8) -> Result<(), DecodeError> {
    if end == FRAME_END { Ok(()) } else { Err(DecodeError::BadFrameEnd(end)) }
}

/// The frame between a message's method and its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    /// The total size of the body frames that follow. If it is zero, none do.
    pub body_size: u64,
    /// The message's properties.
    pub properties: PropertiesRef<'a>,
}

impl<'a> ContentHeader<'a> {
    /// How much of the payload precedes the properties.
    pub(crate) const PREFIX_SIZE: usize = 12;

    /// Decodes the payload of a header frame.
    #[inline(always)]
    pub fn decode(payload: &'a [u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(payload);
        if reader.array()? != CONTENT_CLASS {
            return Err(DecodeError::BadContentClass);
        }
        Ok(Self { body_size: reader.u64()?, properties: PropertiesRef::decode(reader.rest)? })
    }

    #[inline]
    pub(crate) fn measure(&self) -> Result<usize, EncodeError> {
        self.properties.check().map(|()| Self::PREFIX_SIZE + self.properties.as_bytes().len())
    }

    #[inline(always)]
    pub(crate) fn write(&self, channel: u16, place: &mut [u8]) {
        write_frame(
            FrameKind::Header,
            channel,
            place,
            #[inline(always)]
            |writer| {
                writer.put(&CONTENT_CLASS);
                writer.put(&self.body_size.to_be_bytes());
                writer.put_sized(self.properties.as_bytes());
            },
        );
    }
}

/// One frame. `Display` gives it on one line, with secrets hidden.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// The channel's number; 0 is the connection itself.
    pub channel: u16,
    /// What the frame carries.
    pub payload: Payload<'a>,
}

/// What a frame carries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Payload<'a> {
    /// A method.
    Method(Method<'a>),
    /// A message's size and properties.
    Header(ContentHeader<'a>),
    /// A piece of a message's body.
    Body(&'a [u8]),
    /// Nothing.
    Heartbeat,
}

impl<'a> Frame<'a> {
    /// Takes one frame from the front of `input`.
    ///
    /// Gives `None` if the frame is not all there yet. Only a decoded frame advances `input`.
    pub fn decode(input: &mut &'a [u8]) -> Result<Option<Self>, DecodeError> {
        let Some(head) = input.first_chunk() else { return Ok(None) };
        let kind = Head::decode(head).kind()?;
        let Some((head, payload, end, rest)) = Head::split(input) else { return Ok(None) };
        check_end(end)?;
        let payload = match kind {
            FrameKind::Method => Payload::Method(Method::decode(payload)?),
            FrameKind::Header => Payload::Header(ContentHeader::decode(payload)?),
            FrameKind::Body => Payload::Body(payload),
            FrameKind::Heartbeat => Reader::new(payload).finish().map(|()| Payload::Heartbeat)?,
        };
        *input = rest;
        Ok(Some(Self { channel: head.channel, payload }))
    }

    /// Appends the frame to `out`, or fails and appends nothing.
    pub fn encode(&self, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        let size = match &self.payload {
            Payload::Method(method) => method.measure()?,
            Payload::Header(header) => header.measure()?,
            Payload::Body(body) => body.len(),
            Payload::Heartbeat => 0,
        };
        u32::try_from(size).map_err(|_| EncodeError::TooLarge)?;
        let place = Writer::append(out, size + OVERHEAD).next(size + OVERHEAD);
        match &self.payload {
            Payload::Method(method) => write_method(self.channel, method, place),
            Payload::Header(header) => header.write(self.channel, place),
            Payload::Body(body) => write_body(self.channel, body, place),
            Payload::Heartbeat => write_heartbeat(self.channel, place),
        }
        Ok(())
    }
}

impl fmt::Display for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 48;
        write!(f, "channel {} ", self.channel)?;
        match &self.payload {
            Payload::Method(method) => write!(f, "{method}"),
            Payload::Header(ContentHeader { body_size, properties }) => {
                write!(f, "header body_size={body_size} properties={properties:?}")
            }
            Payload::Body(body) => {
                let start = super::TextRef(&body[..body.len().min(SHOWN)]);
                let more = if body.len() > SHOWN { "..." } else { "" };
                write!(f, "body size={} {start:?}{more}", body.len())
            }
            Payload::Heartbeat => f.write_str("heartbeat"),
        }
    }
}

/// Fills `place` with a frame around what `payload` writes.
#[inline(always)]
fn write_frame(
    kind: FrameKind,
    channel: u16,
    place: &mut [u8],
    payload: impl FnOnce(&mut Writer<'_>),
) {
    let head = Head::encode(kind, channel, place.len() - OVERHEAD);
    let mut writer = Writer::new(place);
    writer.put(&head);
    payload(&mut writer);
    writer.put(&[FRAME_END]);
}

/// `place` has the method's measured size, and the [`OVERHEAD`].
#[inline(always)]
pub(crate) fn write_method(channel: u16, method: &impl Encode, place: &mut [u8]) {
    write_frame(
        FrameKind::Method,
        channel,
        place,
        #[inline(always)]
        |writer| method.encode(writer),
    );
}

#[inline(always)]
pub(crate) fn write_body(channel: u16, body: &[u8], place: &mut [u8]) {
    write_frame(
        FrameKind::Body,
        channel,
        place,
        #[inline(always)]
        |writer| writer.put_sized(body),
    );
}

pub(crate) fn write_heartbeat(channel: u16, place: &mut [u8]) {
    write_frame(FrameKind::Heartbeat, channel, place, |_| {});
}
