use core::fmt;

use super::{MAX_TABLE_DEPTH, MethodId, TextRef};

/// Why bytes are not valid AMQP 0-9-1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// The type octet names no frame type.
    #[error("unknown frame type {0}")]
    UnknownFrameType(u8),
    /// The octet after the payload is not `0xCE`.
    #[error("frame ends in {0:#04x} instead of 0xce")]
    BadFrameEnd(u8),
    /// A field runs past the end of its frame, table or array.
    #[error("a field is cut short")]
    Truncated,
    /// The frame goes on after its last field.
    #[error("spare bytes after the last field")]
    TrailingBytes,
    /// The class and method ids name no method.
    #[error("unknown {0}")]
    UnknownMethod(MethodId),
    /// A table or array holds a value whose type tag RabbitMQ does not read.
    #[error("unknown field type {0:#04x}")]
    UnknownFieldType(u8),
    /// Tables and arrays nest deeper than [`MAX_TABLE_DEPTH`].
    #[error("tables nest deeper than {MAX_TABLE_DEPTH}")]
    TooDeep,
    /// A content header's class is not `basic`, or its weight is not zero.
    #[error("content header is not of class 60 and weight 0")]
    BadContentClass,
    /// A content header says that more property flags follow, but no more are defined.
    #[error("content header announces a second word of property flags")]
    ExtraPropertyFlags,
}

/// Why a value cannot be written as AMQP 0-9-1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EncodeError {
    /// The named field or property is a short string, and its value has more than 255 bytes.
    #[error("{0} is longer than 255 bytes")]
    TooLong(&'static str),
    /// A size does not fit its 32-bit length field.
    #[error("frame is larger than 4 GiB")]
    TooLarge,
    /// A table as a whole does not fit.
    #[error("{0}")]
    Table(#[from] TableError),
    /// A header, or an entry of another table, was given something that it cannot hold.
    #[error("cannot encode '{key}': {cause}")]
    Entry {
        /// Its name. For a value within nested tables, that of the outermost entry.
        key: EntryKey,
        /// What is wrong with it.
        cause: TableError,
    },
}

/// The name of a header or an argument in an [`EncodeError`], which keeps its first 29 bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct EntryKey {
    // Inline and short, since errors are `Copy` and their size is that of every `Result`.
    start: [u8; Self::KEPT],
    /// The whole name's, or 255 if that is more.
    length: u8,
}

impl EntryKey {
    const KEPT: usize = 29;

    pub(super) fn new(key: &[u8]) -> Self {
        let mut start = [0; Self::KEPT];
        start.iter_mut().zip(key).for_each(|(kept, byte)| *kept = *byte);
        Self { start, length: key.len().try_into().unwrap_or(u8::MAX) }
    }

    /// The name, or the start of a long one.
    pub fn as_text(&self) -> TextRef<'_> {
        TextRef(&self.start[..Self::KEPT.min(self.length.into())])
    }
}

/// A name that was cut ends in three dots.
impl fmt::Display for EntryKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_cut = usize::from(self.length) > Self::KEPT;
        write!(f, "{}{}", self.as_text(), if is_cut { "..." } else { "" })
    }
}

impl fmt::Debug for EntryKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "'{self}'")
    }
}

/// What a [`Table`](super::Table) or [`Array`](super::Array) was given and cannot hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum TableError {
    /// A key has more than 255 bytes.
    #[error("a table key is longer than 255 bytes")]
    KeyTooLong,
    /// A value's size does not fit its 32-bit length field.
    #[error("a table value is larger than 4 GiB")]
    ValueTooLarge,
    /// An integer is outside the range of `i64`, the widest type on the wire.
    #[error("a table integer does not fit 64 signed bits")]
    IntegerOutOfRange,
    /// A float is NaN or infinite, over which RabbitMQ closes the connection.
    #[error("a table float is NaN or infinite")]
    NotFinite,
    /// Tables and arrays nest deeper than [`MAX_TABLE_DEPTH`].
    #[error("tables nest deeper than {MAX_TABLE_DEPTH}")]
    TooDeep,
    /// An entry was to be added to received headers that are malformed or have an unknown field
    /// type.
    #[error("the other headers are unreadable, so none can be added")]
    Unreadable,
}
