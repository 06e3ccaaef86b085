//! Checking that a command fits, and encoding it into the output.

use super::content::{Body, SPLICE_FROM};
use crate::wire::codec::{Encode, Writer};
use crate::wire::frame::{self, FRAME_END, Head, OVERHEAD};
use crate::wire::{ContentHeader, FrameKind, Method};
use crate::{Content, Error, Fault, Limit, Limits, Output, Side};

/// Room for acks, replies and closes once messages are being refused.
const RESERVE: usize = 4 << 20;

pub(crate) struct Outbox {
    pub(crate) output: Output,
    /// Bytes that the caller has taken and not yet reported written.
    pub(crate) taken: usize,
    /// Bytes that wait on their channels for a reply.
    pub(crate) held: usize,
    /// How many groups of commands have been held in all.
    pub(crate) holds: u64,
    /// Changes whenever the caller may have seen the output, which then must not be altered.
    pub(super) epoch: u64,
    max_output: usize,
    largest_body: usize,
    pub(super) max_payload: usize,
    max_header: usize,
}

/// How a message is sent.
#[derive(Clone, Copy)]
pub(crate) struct SendMode {
    /// The size of a body that follows in pieces, in which case the content has none.
    pub(crate) streamed: u64,
    /// It has been read from another connection and cannot wait, so it may use the reserve.
    pub(crate) is_relayed: bool,
}

impl SendMode {
    pub(crate) const WHOLE: Self = Self::streamed(0);

    pub(crate) const fn streamed(body_size: u64) -> Self {
        Self { streamed: body_size, is_relayed: false }
    }
}

/// The sizes of a message that is known to fit.
#[derive(Clone, Copy)]
pub(crate) struct Measured {
    method: usize,
    header: usize,
    max_payload: usize,
    pub(super) streamed: u64,
}

impl Outbox {
    pub(super) fn new(limits: &Limits) -> Self {
        Self {
            output: Output::default(),
            taken: 0,
            held: 0,
            holds: 0,
            epoch: 0,
            max_output: limits.max_output.max(1),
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

    #[inline(always)]
    pub(super) fn measure_message(
        &mut self,
        method: &impl Encode,
        content: &Content<'_>,
        SendMode { streamed, is_relayed }: SendMode,
    ) -> Result<Measured, Error> {
        // The largest content method is far below the smallest frame_max.
        let method = method.measure().map_err(Error::local)?;
        let header = header_of(content, streamed).measure().map_err(Error::local)?;
        fit(FrameKind::Header, header, self.max_header)?;
        self.admit_body(content.body(), self.len(), is_relayed)?;
        Ok(Measured { method, header, max_payload: self.max_payload, streamed })
    }

    /// Checks that there is room for a body or a piece of one, with `ahead` bytes to go before it.
    #[inline(always)]
    pub(super) fn admit_body(
        &mut self,
        body: &[u8],
        ahead: usize,
        is_relayed: bool,
    ) -> Result<(), Error> {
        if ahead >= self.max_output && !(is_relayed && self.check_reserve().is_ok()) {
            return Err(Error::Full(Limit::Output));
        }
        self.largest_body = self.largest_body.max(body.len());
        Ok(())
    }

    /// Writes one of the core's own methods, ahead of whatever its channel holds back.
    pub(crate) fn write(&mut self, channel: u16, method: &Method<'_>) {
        // The core's own methods are short, and their texts are cut to fit.
        if let Ok(size) = method.measure() {
            self.output.write_method(channel, method, size);
        }
    }

    /// Writes a method of the handshake that holds the caller's data, if it fits.
    pub(crate) fn write_checked(&mut self, method: &Method<'_>) -> Result<(), Error> {
        self.measure_method(method)?;
        self.write(0, method);
        Ok(())
    }

    pub(crate) fn write_raw(&mut self, bytes: &[u8]) {
        self.output.put(bytes);
    }

    pub(super) fn discard(&mut self) {
        self.output = Output::default();
        self.taken = 0;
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
fn header_of<'a>(content: &'a Content<'_>, streamed: u64) -> ContentHeader<'a> {
    ContentHeader {
        body_size: content.body().len() as u64 + streamed,
        properties: content.as_properties(),
    }
}

impl Output {
    /// `size` is what measuring the method gave.
    #[inline]
    pub(super) fn write_method(&mut self, channel: u16, method: &impl Encode, size: usize) {
        frame::write_method(channel, method, self.extend(size + OVERHEAD));
    }
}

impl Measured {
    #[inline(always)]
    pub(super) fn write(
        self,
        channel: u16,
        method: &impl Encode,
        content: &Content<'_>,
        output: &mut Output,
    ) {
        let body = content.body();
        let is_small = (1..SPLICE_FROM.min(self.max_payload)).contains(&body.len());
        let (method_frame, header_frame) = (self.method + OVERHEAD, self.header + OVERHEAD);
        let body_frame = if is_small { body.len() + OVERHEAD } else { 0 };

        let mut place = Writer::new(output.extend(method_frame + header_frame + body_frame));
        frame::write_method(channel, method, place.next(method_frame));
        header_of(content, self.streamed).write(channel, place.next(header_frame));
        if is_small {
            frame::write_body(channel, body, place.next(body_frame));
        } else if !body.is_empty() {
            write_large(channel, &content.body, self.max_payload, output);
        }
    }
}

pub(super) fn write_large(channel: u16, body: &Body<'_>, max_payload: usize, output: &mut Output) {
    let pieces = body.as_slice().chunks(max_payload);
    let shared = body.retained();
    let copied = if shared.is_some() { 0 } else { body.as_slice().len() };
    output.reserve(copied + pieces.len() * OVERHEAD);
    for piece in pieces {
        output.put(&Head::encode(FrameKind::Body, channel, piece.len()));
        match shared {
            Some(body) => output.splice(body.slice_ref(piece)),
            None => output.put(piece),
        }
        output.put(&[FRAME_END]);
    }
}
