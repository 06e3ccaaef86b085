use alloc::vec::Vec;
use core::ops::Range;

/// How many gaps are tracked. A server that leaves more is not just reordering.
const MAX_GAPS: usize = 256;

/// The delivery tags that have been skipped and may yet come, lowest first.
///
/// LavinMQ numbers a delivery before it takes its turn to write, so two consumers of a channel can
/// overtake each other.
#[derive(Default)]
pub(super) struct Gaps(Vec<Range<u64>>);

impl Gaps {
    #[inline]
    pub(super) fn first(&self) -> Option<u64> {
        self.0.first().map(|gap| gap.start)
    }

    /// `gap` must lie above all the others.
    pub(super) fn open(&mut self, gap: Range<u64>) {
        let is_full = self.0.len() >= MAX_GAPS;
        match self.0.last_mut() {
            // Counting too much as missing costs only the folding.
            Some(last) if is_full => last.end = gap.end,
            _ => self.0.push(gap),
        }
    }

    /// Tells whether `tag` was missing.
    pub(super) fn fill(&mut self, tag: u64) -> bool {
        let Some(index) = self.0.iter().position(|gap| gap.contains(&tag)) else { return false };
        let Range { start, end } = self.0[index];
        let rest = [start..tag, tag + 1..end];
        if self.0.len() < MAX_GAPS || rest.iter().any(Range::is_empty) {
            self.0.splice(index..=index, rest.into_iter().filter(|gap| !gap.is_empty()));
        }
        true
    }
}
