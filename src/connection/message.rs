//! A received message: one run of bytes, and where its parts lie in it.

use alloc::borrow::Cow;
use alloc::vec::Vec;
use core::fmt;
use core::str::Utf8Error;

use bytes::Bytes;

use super::content::Body;
use crate::method::{BasicDeliver, BasicGetOk, BasicPublish, BasicReturn};
use crate::wire::codec::{Encode, Reader, Writer};
use crate::wire::{DecodeError, EncodeError, Method, MethodId, MethodKind, PropertiesRef};
use crate::{Content, Error, Fault, ReplyCode, TextRef, Value};

/// A publish, a delivery or a return, with its properties and its body.
///
/// It borrows the input if it lay whole within one read, and owns one buffer otherwise.
/// `Debug` leaves out the body.
#[derive(Clone)]
pub struct Message<'a> {
    /// The method, the properties and the body in that order, perhaps with framing between.
    pub(super) bytes: Cow<'a, [u8]>,
    pub(super) names: Names,
    pub(super) properties_start: u32,
    pub(super) properties_end: u32,
    pub(super) body_start: u32,
}

/// Four 16-bit offsets into a content method. In one word they move at once; as four fields they
/// stall the processor's store forwarding.
#[derive(Clone, Copy)]
pub(super) struct Names(u64);

/// Which of the [`Names`].
#[derive(Clone, Copy)]
enum Place {
    End,
    Exchange,
    RoutingKey,
    /// The consumer's tag, or a return's text. Zero if there is neither.
    Label,
}

impl Names {
    #[inline]
    fn offset(self, place: Place) -> usize {
        usize::from((self.0 >> (16 * place as u32)) as u16)
    }

    #[inline]
    pub(super) fn method_size(self) -> u32 {
        self.offset(Place::End) as u32
    }
}

/// The fields of a content method that are not among its [`Names`].
#[derive(Clone, Copy)]
pub(crate) enum Envelope {
    Publish { mandatory: bool, immediate: bool },
    Deliver { tag: u64, redelivered: bool },
    GetOk { tag: u64, redelivered: bool, message_count: u32 },
    Return { code: ReplyCode },
}

impl Envelope {
    #[inline(always)]
    pub(crate) fn kind(self) -> MethodKind {
        match self {
            Self::Publish { .. } => MethodKind::BasicPublish,
            Self::Deliver { .. } => MethodKind::BasicDeliver,
            Self::GetOk { .. } => MethodKind::BasicGetOk,
            Self::Return { .. } => MethodKind::BasicReturn,
        }
    }

    /// Decodes a method's payload, or gives `None` if no content follows the method.
    #[inline(always)]
    pub(super) fn decode(payload: &[u8]) -> Result<Option<(Self, Names)>, DecodeError> {
        const PUBLISH: MethodId = MethodKind::BasicPublish.id();
        const RETURN: MethodId = MethodKind::BasicReturn.id();
        const DELIVER: MethodId = MethodKind::BasicDeliver.id();
        const GET_OK: MethodId = MethodKind::BasicGetOk.id();

        // A content method that decodes has at most three short strings, so offsets fit 16 bits.
        let at = |text: &[u8]| (text.as_ptr().addr() - payload.as_ptr().addr()) as u64;
        let names = |exchange: &[u8], routing_key: &[u8], label: u64| {
            Names(payload.len() as u64 | at(exchange) << 16 | at(routing_key) << 32 | label << 48)
        };
        let mut reader = Reader::new(payload);
        let decoded = match MethodId::read(&mut reader)? {
            PUBLISH => {
                let m = BasicPublish::read(&mut reader)?;
                let envelope = Self::Publish { mandatory: m.mandatory, immediate: m.immediate };
                (envelope, names(&m.exchange, &m.routing_key, 0))
            }
            DELIVER => {
                let m = BasicDeliver::read(&mut reader)?;
                let envelope = Self::Deliver { tag: m.delivery_tag, redelivered: m.redelivered };
                (envelope, names(&m.exchange, &m.routing_key, at(&m.consumer_tag)))
            }
            RETURN => {
                let m = BasicReturn::read(&mut reader)?;
                let envelope = Self::Return { code: m.reply_code };
                (envelope, names(&m.exchange, &m.routing_key, at(&m.reply_text)))
            }
            GET_OK => {
                let m = BasicGetOk::read(&mut reader)?;
                let BasicGetOk { delivery_tag: tag, redelivered, message_count, .. } = m;
                let envelope = Self::GetOk { tag, redelivered, message_count };
                (envelope, names(&m.exchange, &m.routing_key, 0))
            }
            _ => return Ok(None),
        };
        reader.finish().map(|()| Some(decoded))
    }
}

impl Message<'static> {
    /// Makes a message without a connection. `method` must be one that content follows.
    pub fn new<'m, 'c>(
        method: impl Into<Method<'m>>,
        content: impl Into<Content<'c>>,
    ) -> Result<Self, Error> {
        let (method, content) = (method.into(), content.into());
        let size = method.measure().map_err(Error::local)?;
        content.as_properties().check().map_err(Error::local)?;
        let (properties, body) = (content.as_properties().as_bytes(), content.body());
        let body_start = u32::try_from(size + properties.len())
            .map_err(|_| Error::local(EncodeError::TooLarge))?;

        let mut bytes = Vec::with_capacity(size + properties.len() + body.len());
        method.encode(&mut Writer::append(&mut bytes, size));
        let Ok(Some((_, names))) = Envelope::decode(&bytes) else {
            return Err(Error::local(Fault::UnexpectedMethod(method.kind())));
        };
        bytes.extend_from_slice(properties);
        bytes.extend_from_slice(body);
        let properties_start = names.method_size();
        Ok(Self {
            bytes: bytes.into(),
            names,
            properties_start,
            properties_end: body_start,
            body_start,
        })
    }
}

impl Message<'_> {
    /// The exchange that it was published to.
    #[inline]
    pub fn exchange(&self) -> TextRef<'_> {
        self.text(Place::Exchange)
    }

    /// The key that it was published with.
    #[inline]
    pub fn routing_key(&self) -> TextRef<'_> {
        self.text(Place::RoutingKey)
    }

    /// Its properties.
    #[inline]
    pub fn properties(&self) -> PropertiesRef<'_> {
        PropertiesRef::trusted(
            &self.bytes[self.properties_start as usize..self.properties_end as usize],
        )
    }

    /// One of its headers.
    #[inline(always)]
    pub fn header(&self, key: impl AsRef<[u8]>) -> Option<Value<'_>> {
        self.properties().header(key)
    }

    /// Why its headers cannot be read, if they cannot. See [`PropertiesRef::headers_error`].
    pub fn headers_error(&self) -> Option<DecodeError> {
        self.properties().headers_error()
    }

    /// Its body.
    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.bytes[self.body_start as usize..]
    }

    /// Its body as a string, if it is UTF-8.
    pub fn body_str(&self) -> Result<&str, Utf8Error> {
        str::from_utf8(self.body())
    }

    /// Its body for a log or a terminal: printed, it has line breaks and other control characters
    /// escaped. For the exact text use [`body_str`](Self::body_str).
    pub fn display_body(&self) -> TextRef<'_> {
        self.body().into()
    }

    /// The method that carried it.
    pub fn method(&self) -> Method<'_> {
        Method::decode(self.method_bytes()).expect("a message is made from a method that decoded")
    }

    /// Copies the message into one buffer if it is borrowed.
    #[inline]
    pub fn into_owned(self) -> Message<'static> {
        let Self { bytes, names, properties_start, properties_end, body_start } = self;
        let bytes = Cow::Owned(bytes.into_owned());
        Message { bytes, names, properties_start, properties_end, body_start }
    }

    /// Its body, with no copy if the message is owned.
    pub fn into_body(self) -> Bytes {
        match self.bytes {
            Cow::Borrowed(_) => Bytes::copy_from_slice(self.body()),
            Cow::Owned(bytes) => Bytes::from(bytes).slice(self.body_start as usize..),
        }
    }

    /// How many bytes it holds or borrows, for a caller that bounds a queue of messages.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub(crate) fn label(&self) -> TextRef<'_> {
        self.text(Place::Label)
    }

    /// Replaces the consumer's tag with one that is no longer. Only the method moves.
    pub(crate) fn shorten_label(&mut self, label: &[u8]) {
        let (start, end) = (self.names.offset(Place::Label), self.names.offset(Place::End));
        let old = self.label().len();
        let (Some(saved), true) = (old.checked_sub(label.len()), self.label()[..] != *label) else {
            return;
        };
        let bytes = self.bytes.to_mut();
        bytes[start - 1] = label.len() as u8;
        bytes[start..][..label.len()].copy_from_slice(label);
        bytes.copy_within(start + old..end, start + label.len());
        // The end, the exchange and the routing key all lie behind the tag.
        self.names.0 -= saved as u64 * (1 | 1 << 16 | 1 << 32);
    }

    fn method_bytes(&self) -> &[u8] {
        &self.bytes[..self.names.offset(Place::End)]
    }

    #[inline]
    fn text(&self, place: Place) -> TextRef<'_> {
        let (before, rest) = self.bytes.split_at(self.names.offset(place));
        TextRef(&rest[..before.last().map_or(0, |length| usize::from(*length))])
    }
}

/// An empty publish to the default exchange, which allocates nothing.
impl Default for Message<'_> {
    fn default() -> Self {
        // The ids of `basic.publish`, a reserved field, two empty names and the bits; then no flags.
        const BYTES: &[u8] = &[0, 60, 0, 40, 0, 0, 0, 0, 0, 0, 0];
        let names = Names(9 | 7 << 16 | 8 << 32);
        Self { bytes: BYTES.into(), names, properties_start: 9, properties_end: 11, body_start: 11 }
    }
}

impl<'a> From<&'a Message<'_>> for Content<'a> {
    #[inline]
    fn from(message: &'a Message<'_>) -> Self {
        Self::new(message.body()).properties(message.properties())
    }
}

impl PartialEq for Message<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.method_bytes() == other.method_bytes()
            && self.properties() == other.properties()
            && self.body() == other.body()
    }
}

impl Eq for Message<'_> {}

impl fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("exchange", &self.exchange())
            .field("routing_key", &self.routing_key())
            .field("properties", &self.properties())
            .field("body", &Body::Borrowed(self.body()))
            .finish()
    }
}

/// Lets an event's struct be read, and sent on, as the `message` in it.
macro_rules! wraps_message {
    (read $wrapper:ident) => {
        impl<'a> core::ops::Deref for $wrapper<'a> {
            type Target = Message<'a>;

            #[inline]
            fn deref(&self) -> &Message<'a> {
                &self.message
            }
        }
    };
    ($wrapper:ident) => {
        crate::connection::message::wraps_message!(read $wrapper);

        impl<'a> From<&'a $wrapper<'_>> for crate::Content<'a> {
            #[inline]
            fn from(wrapper: &'a $wrapper<'_>) -> Self {
                (&wrapper.message).into()
            }
        }
    };
}

pub(crate) use wraps_message;
