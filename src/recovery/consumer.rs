//! The record of one consumer, and where on a stream it goes on.

use alloc::format;
use core::time::Duration;

use crate::connection::headers::STREAM_OFFSET;
use crate::method::BasicConsume;
use crate::{Instant, Table};

/// The broker counts an interval back from when it gets to the consume, which may be this much later.
const RESUME_MARGIN: Duration = Duration::from_secs(10);

/// Whether a consume is expected to succeed. A refusal would close a channel that others use.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Prospect {
    #[default]
    Untried,
    /// It is first tried on a scratch channel.
    Doubtful,
    /// The same, while its queue has another consumer, which may be what keeps it out.
    Contested,
    /// That trial has succeeded.
    Proven,
}

#[derive(Default)]
pub(super) struct Consumer {
    /// The request that starts the consumer, with the queue's key in place of its name.
    pub(super) consume: BasicConsume<'static>,
    pub(super) prefetch: u16,
    pub(super) is_stream: bool,
    /// Nothing has been delivered, and the queue's counts fit a stream.
    pub(super) is_idle_stream: bool,
    /// It counts only on a stream: other queues pass the header on like any.
    pub(super) last_offset: Option<u64>,
    /// No later than when it first started. `None` if the application has chosen where it goes on.
    pub(super) started: Option<Instant>,
    /// The consumer exists on the present connection.
    pub(super) is_live: bool,
    /// In this restoration it has started, and has then lost its channel over another's refusal.
    pub(super) was_cut_short: bool,
    pub(super) prospect: Prospect,
}

impl Consumer {
    pub(super) fn note_offset(&mut self, offset: Option<u64>) {
        self.is_stream |= core::mem::take(&mut self.is_idle_stream) && offset.is_some();
        self.last_offset = offset.or(self.last_offset);
    }

    /// Sets the offset from which a stream leaves no gap. With no delivery to go by, that is the time
    /// of the start, as an interval, which needs no agreement between two clocks.
    pub(super) fn resume_stream(
        &self,
        arguments: &mut Table<'_>,
        has_intervals: bool,
        now: Instant,
    ) {
        if let Some(offset) = self.last_offset.filter(|_| self.is_stream) {
            arguments.insert(STREAM_OFFSET, offset + 1);
        } else if let Some(started) = self.started
            && (self.is_stream || self.is_idle_stream)
            && has_intervals
            && let Some(reach) =
                arguments.get(STREAM_OFFSET).map_or(Some(0), |it| reach_of(it.as_str()?))
        {
            let seconds = reach.saturating_add((now - started + RESUME_MARGIN).as_secs());
            arguments.insert(STREAM_OFFSET, format!("{seconds}s").as_str());
        }
    }
}

/// How many seconds before the start an offset lies, if it is relative to the start.
fn reach_of(offset: &str) -> Option<u64> {
    const DAY: u64 = 24 * 3600;
    if matches!(offset, "next" | "last") {
        return Some(0);
    }
    let units = [('s', 1), ('m', 60), ('h', 3600), ('D', DAY), ('M', 30 * DAY), ('Y', 365 * DAY)];
    units.into_iter().find_map(|(unit, seconds)| {
        Some(offset.strip_suffix(unit)?.parse::<u64>().ok()?.saturating_mul(seconds))
    })
}
