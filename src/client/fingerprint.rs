//! What a publish and its return have in common.

use alloc::vec::Vec;
use core::hash::{BuildHasher, Hash, Hasher};

use rustc_hash::{FxBuildHasher, FxHasher};

use crate::{Content, PropertiesRef, Value};

/// A body is hashed in blocks of this size, so that it does not matter how it was cut into pieces.
const BLOCK: usize = 2048;

#[derive(Clone, Copy)]
pub(super) struct Fingerprint {
    /// A hash of the exchange and the routing key.
    pub(super) route: u64,
    /// A hash of the route and the content.
    pub(super) whole: u64,
}

impl Fingerprint {
    pub(super) fn of(exchange: &[u8], routing_key: &[u8], content: &Content<'_>) -> Self {
        Fingerprinter::new(exchange, routing_key, content.as_properties())
            .finish_with(content.body())
    }
}

/// Makes the fingerprint of a message whose body comes in pieces.
pub(super) struct Fingerprinter {
    pub(super) route: u64,
    hasher: FxHasher,
    /// The start of the next block.
    partial: Vec<u8>,
}

impl Fingerprinter {
    pub(super) fn new(exchange: &[u8], routing_key: &[u8], properties: PropertiesRef<'_>) -> Self {
        // RabbitMQ 4 sorts headers and rewrites tags, and every version removes BCC.
        let headers = properties.unchecked_headers().iter().filter(|(key, _)| *key != "BCC");
        let headers = headers.fold(0u64, |sum, (key, value)| {
            let scalar = (Value::as_i64(value), value.as_bool(), value.as_bytes());
            sum.wrapping_add(FxBuildHasher.hash_one((key, scalar)))
        });
        let route = FxBuildHasher.hash_one((exchange, routing_key));
        let ids = (properties.message_id(), properties.correlation_id(), properties.timestamp());
        let mut hasher = FxHasher::default();
        (route, headers, ids).hash(&mut hasher);
        Self { route, hasher, partial: Vec::new() }
    }

    pub(super) fn add(&mut self, mut piece: &[u8]) {
        while !piece.is_empty() {
            let (start, rest) = piece.split_at(piece.len().min(BLOCK - self.partial.len()));
            self.partial.extend_from_slice(start);
            if self.partial.len() == BLOCK {
                self.hasher.write(&self.partial);
                self.partial.clear();
            }
            piece = rest;
        }
    }

    pub(super) fn finish(mut self) -> Fingerprint {
        let partial = core::mem::take(&mut self.partial);
        self.finish_with(&partial)
    }

    /// `rest` must begin at the start of a block.
    fn finish_with(mut self, rest: &[u8]) -> Fingerprint {
        for block in rest.chunks(BLOCK) {
            self.hasher.write(block);
        }
        Fingerprint { route: self.route, whole: self.hasher.finish() }
    }
}
