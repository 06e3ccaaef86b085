use alloc::collections::VecDeque;
use core::ops::{Range, RangeInclusive};

/// The outstanding numbers of a channel's deliveries or publishes.
///
/// Numbers come in rising order and mostly leave in it, and while they do the set is one range.
/// Anything else spills the range into a bitmap.
#[derive(Default)]
pub(crate) struct TagSet {
    /// Higher than all of `older`.
    newest: Range<u64>,
    older: Bitmap,
}

impl TagSet {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.older.len + (self.newest.end - self.newest.start) as usize
    }

    #[inline]
    pub(crate) fn first(&self) -> Option<u64> {
        self.older.first().or(self.newest.clone().next())
    }

    pub(crate) fn last(&self) -> Option<u64> {
        self.newest.clone().next_back().or_else(|| self.older.last())
    }

    pub(crate) fn contains(&self, tag: u64) -> bool {
        self.newest.contains(&tag) || self.older.contains(tag)
    }

    #[inline]
    pub(crate) fn insert(&mut self, tag: u64) {
        if tag == self.newest.end && tag != u64::MAX {
            self.newest.end += 1;
        } else {
            self.insert_apart(tag);
        }
    }

    fn insert_apart(&mut self, tag: u64) {
        self.spill(self.newest.end);
        if tag > self.newest.end && tag != u64::MAX {
            self.newest = tag..tag + 1;
        } else {
            self.older.insert(tag);
            self.newest.start = self.newest.start.max(tag);
            self.newest.end = self.newest.start;
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, tag: u64) -> bool {
        if !self.newest.contains(&tag) {
            return self.older.remove(tag);
        }
        if tag != self.newest.start {
            self.spill(tag);
        }
        self.newest.start = tag + 1;
        true
    }

    /// Removes some of the lowest numbers, consecutive and at most `limit`.
    #[inline]
    pub(crate) fn pop_run(&mut self, limit: u64) -> Option<RangeInclusive<u64>> {
        if self.older.len > 0 {
            return self.older.pop_run(limit);
        }
        let first = self.newest.clone().next().filter(|first| *first <= limit)?;
        let last = limit.min(self.newest.end - 1);
        self.newest.start = last + 1;
        Some(first..=last)
    }

    /// Moves the numbers below `end` from the range into the bitmap.
    fn spill(&mut self, end: u64) {
        (self.newest.start..end).for_each(|tag| self.older.insert(tag));
        self.newest.start = end;
    }
}

/// A sorted queue of 64-bit words: constant time at the ends, logarithmic between, and no memory
/// for the gaps.
#[derive(Default)]
struct Bitmap {
    /// The first and the last word are never empty.
    words: VecDeque<Word>,
    len: usize,
}

#[derive(Clone, Copy)]
struct Word {
    base: u64,
    bits: u64,
}

impl Word {
    #[inline]
    fn of(tag: u64) -> Self {
        Self { base: tag & !63, bits: 1 << (tag & 63) }
    }
}

impl Bitmap {
    #[inline]
    fn first(&self) -> Option<u64> {
        self.words.front().map(|word| word.base + u64::from(word.bits.trailing_zeros()))
    }

    fn last(&self) -> Option<u64> {
        self.words.back().map(|word| word.base + u64::from(63 - word.bits.leading_zeros()))
    }

    fn contains(&self, tag: u64) -> bool {
        let Word { base, bits } = Word::of(tag);
        self.find(base).is_ok_and(|index| self.words[index].bits & bits != 0)
    }

    #[inline]
    fn insert(&mut self, tag: u64) {
        let new = Word::of(tag);
        match self.words.back_mut() {
            Some(word) if word.base == new.base => {
                self.len += usize::from(word.bits & new.bits == 0);
                word.bits |= new.bits;
            }
            Some(word) if word.base > new.base => self.insert_within(new),
            _ => {
                self.words.push_back(new);
                self.len += 1;
            }
        }
    }

    #[cold]
    fn insert_within(&mut self, new: Word) {
        let index = self.find(new.base).unwrap_or_else(|index| {
            self.words.insert(index, Word { bits: 0, ..new });
            index
        });
        self.len += usize::from(self.words[index].bits & new.bits == 0);
        self.words[index].bits |= new.bits;
    }

    #[inline]
    fn remove(&mut self, tag: u64) -> bool {
        let Word { base, bits } = Word::of(tag);
        self.find(base).is_ok_and(|index| self.clear(index, bits))
    }

    /// Removes the lowest run of consecutive numbers, or as much of it as is at most `limit`.
    fn pop_run(&mut self, limit: u64) -> Option<RangeInclusive<u64>> {
        let first = self.first().filter(|first| *first <= limit)?;
        let mut next = first;
        loop {
            let offset = next & 63;
            let present = u64::from((self.words[0].bits >> offset).trailing_ones());
            let last = limit.min(next + (present - 1));
            self.clear(0, u64::MAX >> (63 - (last & 63)));
            if last == limit || self.first() != Some(last + 1) {
                return Some(first..=last);
            }
            next = last + 1;
        }
    }

    #[inline]
    fn find(&self, base: u64) -> Result<usize, usize> {
        match self.words.front() {
            Some(word) if word.base == base => Ok(0),
            _ => self.words.binary_search_by_key(&base, |word| word.base),
        }
    }

    /// Clears `bits` in one word, and tells whether any was set.
    #[inline]
    fn clear(&mut self, index: usize, bits: u64) -> bool {
        let word = &mut self.words[index];
        let cleared = word.bits & bits;
        word.bits ^= cleared;
        self.len -= cleared.count_ones() as usize;
        if word.bits == 0 {
            self.drop_empty_words();
        }
        cleared != 0
    }

    fn drop_empty_words(&mut self) {
        while self.words.pop_front_if(|word| word.bits == 0).is_some() {}
        while self.words.pop_back_if(|word| word.bits == 0).is_some() {}
        // At least half are empty by now, which pays for the sweep.
        if self.words.len() > 2 * self.len {
            self.words.retain(|word| word.bits != 0);
        }
    }
}
