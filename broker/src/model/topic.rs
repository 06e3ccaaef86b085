//! A topic exchange's patterns, in a tree of words.
//!
//! Matching follows all branches at once and visits a node at most once for each word of the key, so
//! no pattern of `#` makes it exponential.

use std::collections::BTreeMap;

use super::Name;

#[derive(Default)]
pub(super) struct Patterns {
    next: BTreeMap<Name, Patterns>,
    /// The word that leads here is `#`.
    repeats: bool,
    /// The pattern that ends here.
    pattern: Option<Name>,
}

/// The empty key has no words; in any other, empty words count.
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|byte| *byte == b'.').filter(|_| !key.is_empty())
}

impl Patterns {
    pub(super) fn insert(&mut self, pattern: &Name) {
        let end = words(pattern).fold(self, |node, word| {
            node.next
                .entry(word.to_vec().into())
                .or_insert_with(|| Self { repeats: word == b"#", ..Self::default() })
        });
        end.pattern = Some(pattern.clone());
    }

    pub(super) fn remove(&mut self, pattern: &[u8]) {
        self.prune(&mut words(pattern));
    }

    /// Tells whether this node is now of no use. A key has at most 256 words, which bounds the depth.
    fn prune<'a>(&mut self, words: &mut impl Iterator<Item = &'a [u8]>) -> bool {
        match words.next() {
            None => self.pattern = None,
            Some(word) => {
                if self.next.get_mut(word).is_some_and(|next| next.prune(words)) {
                    self.next.remove(word);
                }
            }
        }
        self.pattern.is_none() && self.next.is_empty()
    }

    pub(super) fn matching(&self, key: &[u8]) -> impl Iterator<Item = &Name> + use<'_> {
        let (mut reached, mut next) = (Vec::new(), Vec::new());
        self.enter(&mut reached);
        for word in words(key) {
            for node in reached.drain(..) {
                next.extend(node.repeats.then_some(node));
                let onward = [word, b"*"].into_iter().filter_map(|word| node.next.get(word));
                onward.for_each(|node| node.enter(&mut next));
            }
            next.sort_unstable_by_key(|node| std::ptr::from_ref(*node));
            next.dedup_by_key(|node| std::ptr::from_ref(*node));
            std::mem::swap(&mut reached, &mut next);
        }
        reached.into_iter().filter_map(|node| node.pattern.as_ref())
    }

    /// Reaching a node also reaches the `#`s after it, which may match no word.
    fn enter<'a>(&'a self, reached: &mut Vec<&'a Self>) {
        reached.extend(std::iter::successors(Some(self), |node| node.next.get(&b"#"[..])));
    }
}
