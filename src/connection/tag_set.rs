use alloc::collections::VecDeque;
use core::ops::RangeInclusive;

/// The outstanding numbers of a channel's deliveries or publishes.
///
/// Numbers come in rising order and mostly leave in it, so this is a sorted queue of 64-bit words:
/// constant time at the ends, logarithmic between, and no memory for the gaps.
#[derive(Default)]
pub(crate) struct TagSet {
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

impl TagSet {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn first(&self) -> Option<u64> {
        self.words.front().map(|word| word.base + u64::from(word.bits.trailing_zeros()))
    }

    pub(crate) fn last(&self) -> Option<u64> {
        self.words.back().map(|word| word.base + u64::from(63 - word.bits.leading_zeros()))
    }

    pub(crate) fn contains(&self, tag: u64) -> bool {
        let Word { base, bits } = Word::of(tag);
        self.find(base).is_ok_and(|index| self.words[index].bits & bits != 0)
    }

    #[inline]
    pub(crate) fn insert(&mut self, tag: u64) {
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
    pub(crate) fn remove(&mut self, tag: u64) -> bool {
        let Word { base, bits } = Word::of(tag);
        self.find(base).is_ok_and(|index| self.clear(index, bits))
    }

    /// Removes the lowest run of consecutive numbers, or as much of it as is at most `limit`.
    pub(crate) fn pop_run(&mut self, limit: u64) -> Option<RangeInclusive<u64>> {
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
