//! Ties returns to publishes.
//!
//! A return has no sequence number. It does come before its ack, with the content, and mostly in
//! the order of publishing. Where that leaves several candidates, all count as returned: a message sent
//! twice is better than one believed delivered.

use alloc::collections::VecDeque;
use core::ops::RangeInclusive;

use super::Outcome;
use super::fingerprint::Fingerprint;
use crate::sorted_map::SortedMap;

struct Candidate {
    number: u64,
    fingerprint: Fingerprint,
    returned: bool,
    confirmed: bool,
}

/// The unconfirmed mandatory publishes of one channel.
#[derive(Default)]
pub(super) struct Returns {
    candidates: VecDeque<Candidate>,
    confirmed: usize,
    /// For a fingerprint that was returned, the numbers that the return may have meant. Marking each
    /// at once would be quadratic when every message comes back.
    suspects: SortedMap<u64, RangeInclusive<u64>>,
    /// The newest publish that a return has matched. The next return is likely for a later one.
    last_match: u64,
    /// The last publish that a search has looked at.
    last_searched: u64,
    /// The unconfirmed publishes that searches have passed over, by fingerprint and number. Looking
    /// at them again would be quadratic when no return matches.
    passed_over: SortedMap<(u64, u64), ()>,
    /// Returns for publishes from before confirm mode may still be on their way.
    pub(super) strays_possible: bool,
}

impl Returns {
    pub(super) fn expect(&mut self, number: u64, fingerprint: Fingerprint) {
        self.candidates.push_back(Candidate {
            number,
            fingerprint,
            returned: false,
            confirmed: false,
        });
    }

    /// Notes a return, and gives the oldest publish that it can be for.
    pub(super) fn on_return(&mut self, returned: Fingerprint) -> Option<u64> {
        let newest = self.candidates.back()?.number;
        // A server that answers from several tasks may return out of order.
        let earlier = self.first_passed_over(returned.whole, 0).filter(|n| *n <= self.last_match);
        let matched = self.search(returned.whole).or(earlier);
        match matched {
            Some(number) => {
                self.last_match = self.last_match.max(number);
                self.suspect(returned.whole, earlier.unwrap_or(number)..=newest);
            }
            None if self.strays_possible => {}
            // The broker has changed the message, as a plugin that adds a header does.
            None => self.suspect(returned.route, 0..=newest),
        }
        matched
    }

    /// The oldest unconfirmed publish after the last match that has this fingerprint.
    fn search(&mut self, whole: u64) -> Option<u64> {
        if let Some(number) = self.first_passed_over(whole, self.last_match + 1) {
            return Some(number);
        }
        let start = self.candidates.partition_point(|c| c.number <= self.last_searched);
        for candidate in self.candidates.range(start..) {
            self.last_searched = candidate.number;
            match candidate.fingerprint.whole {
                _ if candidate.confirmed => {}
                other if other != whole => self.passed_over.insert((other, candidate.number), ()),
                _ => return Some(candidate.number),
            }
        }
        None
    }

    fn first_passed_over(&self, whole: u64, from: u64) -> Option<u64> {
        let ((found, number), ()) = *self.passed_over.first_from(&(whole, from))?;
        (found == whole).then_some(number)
    }

    fn suspect(&mut self, fingerprint: u64, numbers: RangeInclusive<u64>) {
        let known = self.suspects.get(&fingerprint).unwrap_or(&numbers);
        self.suspects.insert(fingerprint, *known.start().min(numbers.start())..=*numbers.end());
        if self.suspects.len() > self.candidates.len() {
            let suspects = core::mem::take(&mut self.suspects);
            for candidate in &mut self.candidates {
                candidate.returned = candidate.is_returned(&suspects);
            }
        }
    }

    /// Gives `report` a run of confirmed publishes, split where some were returned.
    #[inline]
    pub(super) fn on_confirm(
        &mut self,
        run: RangeInclusive<u64>,
        outcome: &Outcome,
        mut report: impl FnMut(RangeInclusive<u64>, Outcome),
    ) {
        self.strays_possible = false;
        let (mut next, last) = run.into_inner();
        if !self.candidates.is_empty() {
            let start = self.candidates.partition_point(|candidate| candidate.number < next);
            for candidate in self.candidates.range_mut(start..).take_while(|c| c.number <= last) {
                candidate.confirmed = true;
                self.confirmed += 1;
                self.passed_over.remove(&(candidate.fingerprint.whole, candidate.number));
                if *outcome != Outcome::Nacked && candidate.is_returned(&self.suspects) {
                    if next < candidate.number {
                        report(next..=candidate.number - 1, outcome.clone());
                    }
                    report(candidate.number..=candidate.number, Outcome::Returned);
                    next = candidate.number + 1;
                }
            }
            self.forget_confirmed();
        }
        if next <= last {
            report(next..=last, outcome.clone());
        }
    }

    fn forget_confirmed(&mut self) {
        if 2 * self.confirmed >= self.candidates.len() {
            self.candidates.retain(|candidate| !candidate.confirmed);
            self.confirmed = 0;
        }
        if self.candidates.is_empty() {
            self.suspects = SortedMap::default();
        }
    }
}

impl Candidate {
    fn is_returned(&self, suspects: &SortedMap<u64, RangeInclusive<u64>>) -> bool {
        let is_suspect =
            |key| suspects.get(&key).is_some_and(|numbers| numbers.contains(&self.number));
        self.returned || is_suspect(self.fingerprint.whole) || is_suspect(self.fingerprint.route)
    }
}
