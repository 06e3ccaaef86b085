//! The bytes of AMQP 0-9-1: frames, methods, properties and field tables, with no connection state.
//!
//! Decoding borrows from the input. Tables and properties keep their bytes, so they are read lazily
//! and forwarded exactly.
//!
//! ```
//! use amqp_sansio::method::QueueDeclare;
//! use amqp_sansio::wire::{Frame, Payload};
//!
//! let declare = QueueDeclare::new("jobs").argument("x-max-length", 1000);
//! let mut bytes = Vec::new();
//! Frame { channel: 1, payload: Payload::Method(declare.clone().into()) }.encode(&mut bytes)?;
//!
//! let frame = Frame::decode(&mut &bytes[..])?.expect("a whole frame");
//! assert_eq!(frame.payload, Payload::Method(declare.into()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! With the `arbitrary` feature these types implement `Arbitrary`, for fuzzers. Every frame, method,
//! table and set of properties that it makes can be encoded.

#[cfg(feature = "arbitrary")]
mod arbitrary;
mod builders;
pub(crate) mod codec;
mod error;
mod field;
mod field_reader;
pub(crate) mod frame;
pub mod method;
mod method_macro;
mod properties;
mod reply_code;
mod secret;
mod table;
mod text;
mod value;

pub use builders::{ExchangeKind, Overflow, StreamOffset};
pub use error::{DecodeError, EncodeError, EntryKey, TableError};
pub use field::ToField;
pub use frame::{ContentHeader, Frame, FrameKind, Payload, ProtocolHeader};
pub use method::{Method, MethodId, MethodKind, Side};
pub use properties::{Properties, PropertiesRef, Property};
pub use reply_code::ReplyCode;
pub use secret::Secret;
pub use table::{Array, ArrayRef, Entries, MAX_TABLE_DEPTH, Table, TableRef, Values};
pub use text::{Text, TextRef};
pub use value::{Decimal, Value};
