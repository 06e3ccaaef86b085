use super::{MAX_TABLE_DEPTH, MethodId};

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
    /// A table was given something that it cannot hold.
    #[error("{0}")]
    Table(#[from] TableError),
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
