//! Message properties, held as their wire bytes: a word of flags, then the values that are present.

use alloc::borrow::ToOwned;
use alloc::vec::Vec;
use core::fmt;
use core::ops::Range;
use core::time::Duration;

use super::codec::Reader;
use super::table::{remove_entries, set_entry};
use super::{
    DecodeError, EncodeError, EntryKey, Table, TableError, TableRef, TextRef, ToField, Value,
};

/// The properties of a message to send.
///
/// They are kept encoded, so one set can be sent any number of times for the price of a copy, and
/// changing one value reuses the buffer. As with a [`Table`], a value that does not fit is
/// remembered, and the call that would send it fails.
///
/// ```
/// use amqp_sansio::Properties;
///
/// let properties = Properties::new()
///     .with_content_type("application/json")
///     .with_header("attempt", 1)
///     .persistent();
///
/// // A received message's properties can be changed in the same way, through `into_owned`.
/// let retry = properties.view().into_owned().with_header("attempt", 2);
/// assert_eq!(retry.header("attempt").and_then(|value| value.as_i64()), Some(2));
/// assert_eq!(retry.content_type().unwrap(), "application/json");
/// ```
#[derive(Clone, Default)]
pub struct Properties {
    /// Empty until the first value is set.
    bytes: Vec<u8>,
    error: Option<EncodeError>,
}

/// Borrowed [`Properties`], as a received message gives them. They can be sent on as they are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PropertiesRef<'a> {
    bytes: &'a [u8],
    error: Option<&'a EncodeError>,
}

const FLAGS_SIZE: usize = 2;
const MORE_FLAGS: u16 = 1;
const DEFINED_FLAGS: u16 = 0xFFFC;
const TRANSIENT: u8 = 1;
const PERSISTENT: u8 = 2;

macro_rules! properties {
    ($($(#[$doc:meta])* $variant:ident: $kind:ident, $get:ident, $with:ident;)*) => {
        /// Names one of the 14 properties.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Property {
            $($(#[$doc])* $variant,)*
        }

        /// The flags of the properties that are short strings.
        const TEXT_FLAGS: u16 = 0 $(| properties!(@text_flag $kind $variant))*;

        impl<'a> PropertiesRef<'a> {$(
            $(#[$doc])*
            #[inline]
            pub fn $get(self) -> Option<properties!(@type $kind 'a)> {
                self.value(Property::$variant).and_then(properties!(@read $kind))
            }
        )*}

        impl Properties {$(
            $(#[$doc])*
            #[inline]
            pub fn $get(&self) -> Option<properties!(@type $kind '_)> {
                self.view().$get()
            }

            #[doc = concat!("Sets [`", stringify!($get), "`](Self::", stringify!($get), ").")]
            #[must_use]
            pub fn $with(mut self, value: properties!(@argument $kind)) -> Self {
                properties!(@write $kind self, Property::$variant, stringify!($get), value);
                self
            }
        )*}

        impl fmt::Debug for PropertiesRef<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let mut map = f.debug_map();
                $(if let Some(value) = self.$get() {
                    map.entry(&format_args!(stringify!($get)), &value);
                })*
                if let Some(error) = self.headers_error() {
                    map.entry(&format_args!("headers"), &format_args!("<unreadable: {error}>"));
                }
                map.finish()
            }
        }
    };
    (@text_flag text $variant:ident) => { Property::$variant.flag() };
    (@text_flag $other:ident $variant:ident) => { 0 };
    (@type text $lifetime:lifetime) => { TextRef<$lifetime> };
    (@type table $lifetime:lifetime) => { TableRef<$lifetime> };
    (@type $number:ident $lifetime:lifetime) => { $number };
    (@argument text) => { impl AsRef<[u8]> };
    (@argument table) => { &Table<'_> };
    (@argument $number:ident) => { $number };
    (@read text) => { |bytes| Some(TextRef(bytes)) };
    (@read table) => { |bytes| TableRef::decode(bytes).ok() };
    (@read $number:ident) => { |bytes| bytes.try_into().ok().map($number::from_be_bytes) };
    (@write text $self:ident, $property:expr, $name:expr, $value:ident) => {
        $self.set_text($property, $name, $value.as_ref())
    };
    (@write table $self:ident, $property:expr, $name:expr, $value:ident) => {
        $self.set_headers($value.view())
    };
    (@write $number:ident $self:ident, $property:expr, $name:expr, $value:ident) => {
        $self.set($property, &[], &$value.to_be_bytes())
    };
}

properties! {
    /// The body's MIME type.
    ContentType: text, content_type, with_content_type;
    /// How the body is compressed or encoded.
    ContentEncoding: text, content_encoding, with_content_encoding;
    /// The application's headers. `None` also if they are unreadable, which `headers_error` tells.
    Headers: table, headers, with_headers;
    /// 1 for transient, 2 for persistent.
    DeliveryMode: u8, delivery_mode, with_delivery_mode;
    /// The rank in a priority queue; higher goes first.
    Priority: u8, priority, with_priority;
    /// Ties a reply to its request.
    CorrelationId: text, correlation_id, with_correlation_id;
    /// The queue that a reply should go to.
    ReplyTo: text, reply_to, with_reply_to;
    /// The time to live, as milliseconds in decimal digits.
    Expiration: text, expiration, with_expiration;
    /// The application's id for the message.
    MessageId: text, message_id, with_message_id;
    /// When the message was made, in seconds since 1970.
    Timestamp: u64, timestamp, with_timestamp;
    /// The application's name for the kind of message: `type` in the specification.
    MessageType: text, message_type, with_message_type;
    /// The publishing user. RabbitMQ refuses any but the one that logged in.
    UserId: text, user_id, with_user_id;
    /// The publishing application.
    AppId: text, app_id, with_app_id;
    /// Reserved since 0-9-1, though brokers pass it on.
    ClusterId: text, cluster_id, with_cluster_id;
}

impl Property {
    const fn flag(self) -> u16 {
        0x8000 >> self as u16
    }
}

/// Reads the value of the property with `flag`, less its length prefix.
#[inline]
fn read_value<'a>(reader: &mut Reader<'a>, flag: u16) -> Result<&'a [u8], DecodeError> {
    if flag & TEXT_FLAGS != 0 {
        reader.short_bytes()
    } else if flag == Property::Headers.flag() {
        reader.long_bytes()
    } else {
        reader.take(if flag == Property::Timestamp.flag() { 8 } else { 1 })
    }
}

/// The flags that are set, one at a time in wire order.
#[inline]
fn each_flag(mut flags: u16) -> impl Iterator<Item = u16> {
    core::iter::from_fn(move || {
        let flag = 1 << flags.checked_ilog2()?;
        flags ^= flag;
        Some(flag)
    })
}

impl<'a> PropertiesRef<'a> {
    /// Checks encoded properties: the flags and the values' lengths. What is in the headers is
    /// checked when they are read; see [`headers_error`](Self::headers_error).
    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        if bytes != [0; FLAGS_SIZE] {
            Self::validate(bytes)?;
        }
        Ok(Self::trusted(bytes))
    }

    fn validate(bytes: &[u8]) -> Result<(), DecodeError> {
        let mut reader = Reader::new(bytes);
        let flags = reader.u16()?;
        if flags & MORE_FLAGS != 0 {
            return Err(DecodeError::ExtraPropertyFlags);
        }
        for flag in each_flag(flags & DEFINED_FLAGS) {
            read_value(&mut reader, flag)?;
        }
        reader.finish()
    }

    #[inline]
    pub(crate) fn trusted(bytes: &'a [u8]) -> Self {
        Self { bytes, error: None }
    }

    /// The encoded flags and values.
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// One of the [`headers`](Self::headers). Of [unreadable](Self::headers_error) ones, it still
    /// gives a sound value that no unknown field type precedes.
    #[inline]
    pub fn header(self, key: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.unchecked_headers().get_checked(key.as_ref())
    }

    /// Why the [`headers`](Self::headers) cannot be read, if they cannot: they nest too deep, have a
    /// field type that is unknown here, or are malformed. Brokers relay such headers, so the message
    /// is still delivered. The other properties can be read, and all can be sent on as they are.
    pub fn headers_error(self) -> Option<DecodeError> {
        TableRef::decode(self.value(Property::Headers)?).err()
    }

    /// The headers, for a reader that does not descend into them.
    #[inline]
    pub(crate) fn unchecked_headers(self) -> TableRef<'a> {
        TableRef::trusted(self.value(Property::Headers).unwrap_or_default())
    }

    /// Whether a durable queue keeps the message across a restart.
    pub fn is_persistent(self) -> bool {
        self.delivery_mode() == Some(PERSISTENT)
    }

    /// Fails if a value was set that does not fit.
    #[inline]
    pub fn check(self) -> Result<(), EncodeError> {
        self.error.map_or(Ok(()), |error| Err(*error))
    }

    /// A copy that can be kept and changed.
    pub fn into_owned(self) -> Properties {
        Properties { bytes: self.bytes.to_vec(), error: self.error.copied() }
    }

    /// A reader at the place of `property`, and whether it is present.
    #[inline]
    fn seek(self, property: Property) -> Result<(Reader<'a>, bool), DecodeError> {
        let mut reader = Reader::new(self.bytes);
        let flags = reader.u16()?;
        for flag in each_flag(flags & !(u16::MAX >> property as u16)) {
            read_value(&mut reader, flag)?;
        }
        Ok((reader, flags & property.flag() != 0))
    }

    #[inline]
    fn value(self, property: Property) -> Option<&'a [u8]> {
        if u16::from_be_bytes(*self.bytes.first_chunk()?) & property.flag() == 0 {
            return None;
        }
        let (mut reader, _) = self.seek(property).ok()?;
        read_value(&mut reader, property.flag()).ok()
    }

    /// Where `property` is, with its length prefix, or the empty range where it would go.
    fn span(self, property: Property) -> Result<Range<usize>, DecodeError> {
        let (mut reader, present) = self.seek(property)?;
        let start = self.bytes.len() - reader.rest.len();
        if present {
            read_value(&mut reader, property.flag())?;
        }
        Ok(start..self.bytes.len() - reader.rest.len())
    }
}

impl Properties {
    /// No properties, which allocates nothing.
    pub const fn new() -> Self {
        Self { bytes: Vec::new(), error: None }
    }

    /// Borrows the properties.
    #[inline]
    pub fn view(&self) -> PropertiesRef<'_> {
        let bytes = if self.bytes.is_empty() { &[0; FLAGS_SIZE][..] } else { &self.bytes };
        PropertiesRef { bytes, error: self.error.as_ref() }
    }

    /// One of the [`headers`](Self::headers).
    pub fn header(&self, key: impl AsRef<[u8]>) -> Option<Value<'_>> {
        self.view().header(key)
    }

    /// See [`PropertiesRef::headers_error`].
    pub fn headers_error(&self) -> Option<DecodeError> {
        self.view().headers_error()
    }

    /// Whether a durable queue keeps the message across a restart.
    pub fn is_persistent(&self) -> bool {
        self.view().is_persistent()
    }

    /// Has a durable queue keep the message across a restart.
    #[must_use]
    pub fn persistent(self) -> Self {
        self.with_delivery_mode(PERSISTENT)
    }

    /// Lets the broker lose the message in a restart, which spares it the disk.
    #[must_use]
    pub fn transient(self) -> Self {
        self.with_delivery_mode(TRANSIENT)
    }

    /// Becomes a copy of `other`, in the buffer that it has.
    pub fn copy_from(&mut self, other: PropertiesRef<'_>) {
        other.bytes.clone_into(&mut self.bytes);
        self.error = other.error.copied();
    }

    /// Sets [`expiration`](Self::expiration) from a duration.
    #[must_use]
    pub fn with_ttl(self, ttl: Duration) -> Self {
        self.with_expiration(alloc::format!("{}", super::builders::millis(ttl)))
    }

    /// Sets one header, or with `None` removes it, and leaves the others' bytes as they are.
    ///
    /// None can be added behind an unknown field type, so the call that would send them then fails.
    /// Replace such headers as a whole, with [`with_headers`](Self::with_headers).
    #[must_use]
    pub fn with_header(mut self, key: impl AsRef<[u8]>, value: impl ToField) -> Self {
        if value.is_absent() {
            return self.without_header(key);
        }
        let key = key.as_ref();
        self.edit_headers(key, |bytes, start| set_entry(bytes, start, key, &value));
        self
    }

    /// Removes one header and leaves the others' bytes as they are. One that lies behind an unknown
    /// field type cannot be found, and stays.
    #[must_use]
    pub fn without_header(mut self, key: impl AsRef<[u8]>) -> Self {
        if self.view().unchecked_headers().get(&key).is_some() {
            self.edit_headers(key.as_ref(), |bytes, start| {
                remove_entries(bytes, start, key.as_ref());
                Ok(())
            });
        }
        self
    }

    /// Removes a property.
    #[must_use]
    pub fn without(mut self, property: Property) -> Self {
        let span = self.span(property);
        self.bytes.drain(span);
        self.set_flag(property, false);
        self
    }

    fn span(&mut self, property: Property) -> Range<usize> {
        if self.bytes.is_empty() {
            // Room for typical properties, so that building them allocates once.
            self.bytes.reserve(192);
            self.bytes.extend_from_slice(&[0; FLAGS_SIZE]);
        }
        self.view().span(property).unwrap_or(self.bytes.len()..self.bytes.len())
    }

    fn set_flag(&mut self, property: Property, present: bool) {
        if let Some(word) = self.bytes.first_chunk_mut() {
            let others = u16::from_be_bytes(*word) & !property.flag();
            *word = (others | if present { property.flag() } else { 0 }).to_be_bytes();
        }
    }

    fn set(&mut self, property: Property, prefix: &[u8], value: &[u8]) {
        let old = self.span(property);
        let (old_length, end) = (self.bytes.len(), old.start + prefix.len() + value.len());
        if end != old.end {
            let length = end + old_length - old.end;
            self.bytes.resize(length.max(old_length), 0);
            self.bytes.copy_within(old.end..old_length, end);
            self.bytes.truncate(length);
        }
        let (prefix_place, value_place) = self.bytes[old.start..end].split_at_mut(prefix.len());
        prefix_place.copy_from_slice(prefix);
        value_place.copy_from_slice(value);
        self.set_flag(property, true);
    }

    fn set_text(&mut self, property: Property, name: &'static str, text: &[u8]) {
        match u8::try_from(text.len()) {
            Ok(length) => self.set(property, &[length], text),
            Err(_) => self.refuse(EncodeError::TooLong(name)),
        }
    }

    fn set_headers(&mut self, headers: TableRef<'_>) {
        let prefix = length_prefix(headers.as_bytes().len()).map_err(EncodeError::from);
        match headers.check_entries().and(prefix) {
            Ok(prefix) => self.set(Property::Headers, &prefix, headers.as_bytes()),
            Err(error) => self.refuse(error),
        }
    }

    /// Runs `edit` while the headers' entries are last in the buffer, from the given offset on.
    fn edit_headers(
        &mut self,
        key: &[u8],
        edit: impl FnOnce(&mut Vec<u8>, usize) -> Result<(), TableError>,
    ) {
        if self.view().value(Property::Headers).is_none() {
            self.set_headers(TableRef::default());
        }
        let span = self.span(Property::Headers);
        let after = self.bytes.len() - span.end;
        self.bytes[span.start..].rotate_right(after);

        let entries = span.start + after + 4;
        let edited = edit(&mut self.bytes, entries);
        match edited.and(length_prefix(self.bytes.len() - entries)) {
            Ok(prefix) => self.bytes[entries - 4..entries].copy_from_slice(&prefix),
            Err(cause) => self.refuse(EncodeError::Entry { key: EntryKey::new(key), cause }),
        }
        self.bytes[span.start..].rotate_left(after);
    }

    fn refuse(&mut self, error: EncodeError) {
        self.error.get_or_insert(error);
    }
}

fn length_prefix(length: usize) -> Result<[u8; 4], TableError> {
    u32::try_from(length).map(u32::to_be_bytes).map_err(|_| TableError::ValueTooLarge)
}

impl Default for PropertiesRef<'_> {
    #[inline]
    fn default() -> Self {
        Self::trusted(&[0; FLAGS_SIZE])
    }
}

impl<'a> From<&'a Properties> for PropertiesRef<'a> {
    #[inline]
    fn from(properties: &'a Properties) -> Self {
        properties.view()
    }
}

impl PartialEq for Properties {
    fn eq(&self, other: &Self) -> bool {
        self.view() == other.view()
    }
}

impl Eq for Properties {}

impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}
