//! A connection's present stream, and the output that is on its way into it.

use std::io::{self, ErrorKind, IoSlice};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use amqp_sansio::{Instant, Output};

use super::BoxStream;
use super::close_watch::{CloseWatch, SocketId};
use crate::Error;

const MAX_SLICES: usize = 64;
/// How long input is waited for after a write has failed. A broken socket is readable at once, but
/// its runtime may have yet to notice.
const DRAIN_TIME: Duration = Duration::from_secs(1);

/// A stream that has been opened.
pub(crate) struct Transport {
    pub(crate) stream: BoxStream,
    /// While this is set, the stream uses plain system calls and wakes nobody. `None` if it cannot.
    pub(crate) bypass: Option<Arc<AtomicBool>>,
    pub(crate) socket: Option<SocketId>,
}

#[derive(Default)]
pub(super) struct Link {
    stream: Option<BoxStream>,
    bypass: Option<Arc<AtomicBool>>,
    /// Output that was taken from the core, to be written outside the lock.
    batch: Output,
    /// Written to the stream, which may still hold them.
    unflushed: usize,
    /// Written, but the core has not been told yet.
    unreported: usize,
    /// A write has failed, but what the peer said last may still be read.
    write_error: Option<io::Error>,
    /// Until when that is waited for.
    drain_deadline: Option<Instant>,
    is_deadline_new: bool,
    socket: Option<SocketId>,
    /// The bytes written on this stream, apart from the unreported.
    written: u64,
    close_watch: Option<CloseWatch>,
}

impl Link {
    pub(super) fn new(Transport { stream, bypass, socket }: Transport) -> Self {
        Self { stream: Some(stream), bypass, socket, ..Self::default() }
    }

    fn is_writable(&self) -> bool {
        self.stream.is_some() && self.write_error.is_none()
    }

    /// Whether all that it was given has been written.
    pub(super) fn is_idle(&self) -> bool {
        self.is_writable() && self.batch.is_empty() && self.unflushed == 0
    }

    /// Whether a transfer has written anything, or set a deadline.
    pub(super) fn has_news(&self) -> bool {
        self.unreported > 0 || self.is_deadline_new
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        Instant::earliest(self.drain_deadline, self.close_watch.as_ref().map(CloseWatch::next_look))
    }

    /// Notes that the connection is closing, and tells until when its progress should keep it going.
    pub(super) fn watch_close(&mut self, now: Instant, timeout: Duration) -> Option<Instant> {
        self.close_watch.get_or_insert_with(|| CloseWatch::new(now, timeout)).patience
    }

    /// The place for more output, if the link can take any.
    pub(super) fn empty_batch(&mut self) -> Option<&mut Output> {
        (self.is_writable() && self.batch.is_empty()).then_some(&mut self.batch)
    }

    /// How many bytes were written since this was last asked.
    pub(super) fn take_written(&mut self) -> usize {
        self.is_deadline_new = false;
        self.written += self.unreported as u64;
        std::mem::take(&mut self.unreported)
    }

    pub(super) fn hang_up(&mut self, cx: &mut Context<'_>) {
        if let Self { stream: Some(mut stream), write_error: None, .. } = std::mem::take(self) {
            // All that matters has been written, so this is a courtesy and is not waited for.
            let _ = stream.as_mut().poll_close(cx);
        }
    }

    pub(super) fn can_bypass_runtime(&self) -> bool {
        self.bypass.is_some()
    }

    fn set_bypass(&self, is_on: bool) {
        if let Some(bypass) = &self.bypass {
            bypass.store(is_on, Relaxed);
        }
    }

    /// Does without the runtime from now on, and tells whether the link can still be written to.
    pub(super) fn leave_runtime(&mut self) -> bool {
        self.set_bypass(true);
        self.can_bypass_runtime() && self.is_writable()
    }

    /// Does `work` with plain system calls if the stream can, and with a context that wakes nobody.
    fn without_waking<T>(&mut self, work: impl FnOnce(&mut Self, &mut Context<'_>) -> T) -> T {
        let was_on = self.bypass.as_ref().is_some_and(|bypass| bypass.swap(true, Relaxed));
        let result = work(self, &mut Context::from_waker(Waker::noop()));
        self.set_bypass(was_on);
        result
    }

    /// Writes what the stream takes at once. Unless the link is idle afterwards, the driver must run.
    pub(super) fn write_without_waking(&mut self) {
        self.without_waking(Self::poll_write);
    }

    /// Like [`poll_transfer`](Self::poll_transfer), but if nothing came it asks the socket itself too.
    /// A busy runtime may not have looked at its sockets for many seconds.
    pub(super) fn poll_transfer_surely(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
        is_wanted: bool,
        now: Instant,
    ) -> Result<usize, Option<Error>> {
        match self.poll_transfer(cx, buffer, is_wanted, now)? {
            0 if self.can_bypass_runtime() => {
                self.without_waking(|link, cx| link.poll_transfer(cx, buffer, is_wanted, now))
            }
            count => Ok(count),
        }
    }

    /// Writes what the stream takes, and then reads if input `is_wanted`. Gives how many bytes came.
    ///
    /// It fails once the stream has ended, with the cause unless that is only that the peer has gone,
    /// of which the core can tell more.
    pub(super) fn poll_transfer(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
        is_wanted: bool,
        now: Instant,
    ) -> Result<usize, Option<Error>> {
        self.poll_write(cx);
        if self.write_error.is_some() && self.drain_deadline.is_none() {
            self.drain_deadline = Some(now + DRAIN_TIME);
            self.is_deadline_new = true;
        }
        if let Some(watch) = self.close_watch.as_mut().filter(|watch| watch.next_look() <= now) {
            watch.look(self.socket, self.written + self.unreported as u64, self.batch.len(), now);
            self.is_deadline_new = true;
        }
        let may_read = is_wanted || self.write_error.is_some();
        let Some(stream) = self.stream.as_mut().filter(|_| may_read) else { return Ok(0) };
        let read_error = loop {
            match stream.as_mut().poll_read(cx, buffer) {
                Poll::Ready(Ok(count @ 1..)) => return Ok(count),
                Poll::Ready(Err(error)) if error.kind() == ErrorKind::Interrupted => {}
                Poll::Pending if self.drain_deadline.is_none_or(|at| now < at) => return Ok(0),
                Poll::Ready(Err(error)) => break Some(error),
                _ => break None,
            }
        };
        // The stream is dropped by whoever hangs up, since an exit must not touch the runtime.
        self.drain_deadline = None;
        let write_error = self.write_error.replace(ErrorKind::BrokenPipe.into());
        use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
        let is_plain = |e: &io::Error| {
            matches!(e.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof)
        };
        Err(read_error.or(write_error).filter(|error| !is_plain(error)).map(Error::from))
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) {
        let (Some(stream), None) = (&mut self.stream, &self.write_error) else { return };
        let mut result = Ok(());
        while !self.batch.is_empty() && result.is_ok() {
            let mut slices = [IoSlice::new(&[]); MAX_SLICES];
            let count = slices
                .iter_mut()
                .zip(self.batch.chunks())
                .map(|(slice, chunk)| *slice = IoSlice::new(chunk))
                .count();
            match stream.as_mut().poll_write_vectored(cx, &slices[..count]) {
                Poll::Ready(Ok(0)) => result = Err(ErrorKind::WriteZero.into()),
                Poll::Ready(Ok(count)) => {
                    self.batch.advance(count);
                    self.unflushed += count;
                }
                Poll::Ready(Err(error)) if error.kind() == ErrorKind::Interrupted => {}
                Poll::Ready(Err(error)) => result = Err(error),
                Poll::Pending => break,
            }
        }
        // TLS may hold bytes back, so the last of them count as written only once they are flushed.
        let mut kept = self.unflushed.min(1);
        if self.unflushed > 0
            && result.is_ok()
            && let Poll::Ready(flushed) = stream.as_mut().poll_flush(cx)
        {
            kept = usize::from(flushed.is_err());
            result = flushed;
        }
        self.unreported += std::mem::replace(&mut self.unflushed, kept) - kept;
        self.write_error = result.err();
    }
}
