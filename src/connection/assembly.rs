//! Turning a method, a header and body frames into a message.

use alloc::borrow::Cow;
use alloc::vec::Vec;

use super::message::{Envelope, Message, Names};
use crate::wire::frame::{FRAME_END, HEAD_SIZE, Head};
use crate::wire::{ContentHeader, FrameKind};
use crate::{Fault, Limits};

/// A message whose three frames lie whole and in a row in the input, as most do.
pub(super) struct Whole<'a> {
    pub(super) channel: u16,
    pub(super) envelope: Envelope,
    pub(super) message: Message<'a>,
    pub(super) rest: &'a [u8],
}

impl<'a> Whole<'a> {
    /// Anything unusual gives `None`, and is left to the frame-by-frame path and its errors.
    #[inline(always)]
    pub(super) fn find(input: &'a [u8], max_payload: usize, limits: &Limits) -> Option<Self> {
        let frame = |input, kind: FrameKind| {
            let (head, payload, end, rest) = Head::split(input)?;
            let is_sound =
                head.kind == kind as u8 && end == FRAME_END && payload.len() <= max_payload;
            is_sound.then_some((head.channel, payload, rest))
        };
        let offset = |rest: &[u8]| input.len() - rest.len() - HEAD_SIZE;

        let (channel, method, rest) = frame(input, FrameKind::Method)?;
        let (envelope, names) = Envelope::decode(method).ok()??;

        let properties_start = offset(rest) + HEAD_SIZE + ContentHeader::PREFIX_SIZE;
        let (header_channel, header, mut rest) = frame(rest, FrameKind::Header)?;
        let body_size = ContentHeader::decode(header).ok()?.body_size;
        let properties_end = offset(rest) - 1;
        if header_channel != channel {
            return None;
        }

        let mut body_start = properties_end;
        if body_size > 0 {
            body_start = offset(rest) + HEAD_SIZE;
            let (body_channel, body, after) = frame(rest, FrameKind::Body)?;
            let is_all = body_channel == channel && body.len() as u64 == body_size;
            if !is_all || body.len() > limits.max_body_size {
                return None;
            }
            rest = after;
        }
        let message = Message {
            bytes: Cow::Borrowed(&input[HEAD_SIZE..input.len() - rest.len() - 1]),
            names,
            properties_start: properties_start as u32,
            properties_end: properties_end as u32,
            body_start: body_start.try_into().ok()?,
        };
        Some(Self { channel, envelope, message, rest })
    }
}

/// A message that is arriving in pieces.
pub(super) struct Assembly {
    pub(super) envelope: Envelope,
    names: Names,
    bytes: Vec<u8>,
    body_start: u32,
    /// How much of the body is still to come. `None` until the header has said.
    missing: Option<usize>,
}

impl Assembly {
    pub(super) fn begin(envelope: Envelope, names: Names, method: Cow<'_, [u8]>) -> Self {
        Self { envelope, names, bytes: method.into_owned(), body_start: 0, missing: None }
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Checks that a content frame with a payload of `size` is what comes next.
    pub(super) fn admit(&self, kind: FrameKind, size: usize) -> Result<(), Fault> {
        match (kind, self.missing) {
            (FrameKind::Header, None) => Ok(()),
            (FrameKind::Body, Some(missing)) if size <= missing => Ok(()),
            (FrameKind::Body, Some(_)) => Err(Fault::BodyOverrun),
            _ => Err(Fault::UnexpectedFrame(kind)),
        }
    }

    pub(super) fn add_header(&mut self, payload: &[u8], limits: &Limits) -> Result<(), Fault> {
        let ContentHeader { body_size: size, properties } = ContentHeader::decode(payload)?;
        let limit = limits.max_body_size;
        let missing = usize::try_from(size).ok().filter(|size| *size <= limit);
        self.missing = Some(missing.ok_or(Fault::BodyTooLarge { size, limit })?);
        self.bytes.extend_from_slice(properties.as_bytes());
        self.body_start = self.bytes.len() as u32;
        Ok(())
    }

    /// `piece` must be part of a frame that was admitted.
    pub(super) fn add_body(&mut self, piece: &[u8]) {
        let missing = self.missing.unwrap_or_default();
        if self.bytes.capacity() - self.bytes.len() < piece.len() {
            // Growth follows the bytes that have arrived; the announced size only caps it.
            self.bytes.reserve_exact(missing.min(self.bytes.len() + 2 * piece.len()));
        }
        self.bytes.extend_from_slice(piece);
        self.missing = Some(missing.saturating_sub(piece.len()));
    }

    pub(super) fn is_complete(&self) -> bool {
        self.missing == Some(0)
    }

    pub(super) fn finish(self) -> Message<'static> {
        let Self { names, bytes, body_start, .. } = self;
        let properties_start = names.method_size();
        Message {
            bytes: bytes.into(),
            names,
            properties_start,
            properties_end: body_start,
            body_start,
        }
    }
}
