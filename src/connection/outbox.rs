//! Checking that a command fits, and encoding it into the output.

use super::content::Body;
use crate::wire::codec::Encode;
use crate::wire::frame::{self, FRAME_END, Head, OVERHEAD};
use crate::wire::{ContentHeader, FrameKind, Method};
use crate::{Content, Error, Fault, Limit, Limits, Output, Side};

/// From this size on, an owned body is queued by reference. Below it a copy is cheaper than the
/// extra slice in the write.
const SPLICE_FROM: usize = 16 * 1024;

/// Room for acks, replies and closes once messages are being refused.
const RESERVE: usize = 4 << 20;

pub(crate) struct Outbox {
    pub(super) output: Output,
    /// Bytes that the caller has taken and not yet reported written.
    pub(super) taken: usize,
    /// Bytes that wait on their channels for a reply.
    pub(super) held: usize,
    /// Changes whenever the caller may have seen the output, which then must not be altered.
    pub(super) epoch: u64,
    max_output: usize,
    largest_body: usize,
    max_payload: usize,
    max_header: usize,
}

/// The sizes of a message that is known to fit.
#[derive(Clone, Copy)]
pub(crate) struct Measured {
    method: usize,
    header: usize,
    max_payload: usize,
}

impl Outbox {
    pub(super) fn new(limits: &Limits) -> Self {
        Self {
            output: Output::default(),
            taken: 0,
            held: 0,
            epoch: 0,
            max_output: limits.max_output,
            largest_body: 0,
            max_payload: 0,
            max_header: 0,
        }
    }

    pub(super) fn set_frame_max(&mut self, frame_max: usize, side: Side, limits: &Limits) {
        self.max_payload = frame_max - OVERHEAD;
        self.max_header = super::header_limit(side, self.max_payload, limits);
    }

    /// Bytes that have been accepted and not written.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.output.len() + self.taken + self.held
    }

    /// Fails if even methods have no room left, because the peer has long stopped reading.
    #[inline]
    pub(crate) fn check_reserve(&self) -> Result<(), Fault> {
        // Twice the body covers its framing at any frame_max.
        let ceiling = self.max_output.saturating_add(2 * self.largest_body + RESERVE);
        Limit::Output.admit(self.len(), ceiling)
    }

    pub(crate) fn measure_method(&self, method: &Method<'_>) -> Result<usize, Error> {
        let size = method.measure().map_err(Error::local)?;
        fit(FrameKind::Method, size, self.max_payload)?;
        self.check_reserve().map_err(Error::local)?;
        Ok(size)
    }

    #[inline]
    pub(crate) fn measure_message(
        &mut self,
        method: &impl Encode,
        content: &Content<'_>,
    ) -> Result<Measured, Error> {
        // The largest content method is far below the smallest frame_max.
        let method = method.measure().map_err(Error::local)?;
        let header = header_of(content).measure().map_err(Error::local)?;
        fit(FrameKind::Header, header, self.max_header)?;
        if self.len() >= self.max_output.max(1) {
            return Err(Error::Full(Limit::Output));
        }
        self.largest_body = self.largest_body.max(content.body().len());
        Ok(Measured { method, header, max_payload: self.max_payload })
    }

    /// Writes one of the core's own methods, ahead of whatever its channel holds back.
    pub(crate) fn write(&mut self, channel: u16, method: &Method<'_>) {
        // The core's own methods are short, and their texts are cut to fit.
        if let Ok(size) = method.measure() {
            frame::write_method(channel, method, size, &mut self.output.bytes);
        }
    }

    /// Writes a method of the handshake that holds the caller's data, if it fits.
    pub(crate) fn write_checked(&mut self, method: &Method<'_>) -> Result<(), Error> {
        self.measure_method(method).map(|_| self.write(0, method))
    }

    pub(crate) fn write_raw(&mut self, bytes: &[u8]) {
        self.output.bytes.extend_from_slice(bytes);
    }

    pub(super) fn discard(&mut self) {
        (self.output, self.taken) = (Output::default(), 0);
    }
}

#[inline]
fn fit(kind: FrameKind, size: usize, limit: usize) -> Result<(), Error> {
    if size <= limit {
        Ok(())
    } else {
        Err(Error::local(Fault::FrameTooLarge { kind, size, limit }))
    }
}

#[inline]
fn header_of<'a>(content: &Content<'a>) -> ContentHeader<'a> {
    ContentHeader { body_size: content.body().len() as u64, properties: content.properties }
}

impl Measured {
    #[inline]
    pub(super) fn write(
        self,
        channel: u16,
        method: &impl Encode,
        content: &Content<'_>,
        output: &mut Output,
    ) {
        frame::write_method(channel, method, self.method, &mut output.bytes);
        header_of(content).write(channel, self.header, &mut output.bytes);
        match content.body() {
            [] => {}
            body if body.len() < SPLICE_FROM && body.len() <= self.max_payload => {
                frame::write_body(channel, body, &mut output.bytes);
            }
            _ => self.write_large(channel, &content.body, output),
        }
    }

    fn write_large(self, channel: u16, body: &Body<'_>, output: &mut Output) {
        let pieces = body.as_slice().chunks(self.max_payload);
        match body {
            Body::Shared(body) if body.len() >= SPLICE_FROM => {
                for piece in pieces {
                    output.bytes.extend(Head::encode(FrameKind::Body, channel, piece.len()));
                    output.splice(body.slice_ref(piece));
                    output.bytes.push(FRAME_END);
                }
            }
            _ => {
                output.bytes.reserve(body.as_slice().len() + pieces.len() * OVERHEAD);
                pieces.for_each(|piece| frame::write_body(channel, piece, &mut output.bytes));
            }
        }
    }
}
