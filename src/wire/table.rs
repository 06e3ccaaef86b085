//! Field tables and arrays, held as their wire bytes.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::fmt;
use core::ops::Range;

use super::codec::Reader;
use super::field::Field;
use super::value::RawValue;
use super::{DecodeError, EncodeError, EntryKey, TableError, TextRef, ToField, Value};

/// How deep tables and arrays may nest, the outermost table included. The Java and Go clients stop
/// at 32.
pub const MAX_TABLE_DEPTH: usize = 64;

/// A field table: the arguments of a declaration, or the headers of a message.
///
/// Entries keep their order. Building never fails on the spot: a table that was given something it
/// cannot hold remembers the [`TableError`], and the call that would send it fails.
///
/// ```
/// use amqp_sansio::Table;
///
/// let table = Table::new()
///     .with("attempt", 3)
///     .with("CC", ["audit", "billing"])
///     .with("trace", Table::new().with("id", "4bf92f"));
///
/// assert_eq!(table.get("attempt").and_then(|value| value.as_int::<u64>()), Some(3));
/// let trace = table.get("trace").and_then(|value| value.as_table()).unwrap();
/// assert_eq!(trace.get("id").and_then(|value| value.as_str()), Some("4bf92f"));
/// ```
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Table<'a> {
    bytes: Cow<'a, [u8]>,
    error: Option<Box<Refused>>,
}

/// The first entry that a table could not hold.
type Refused = (EntryKey, TableError);

/// A borrowed [`Table`]. What is read from it lives as long as the bytes do.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct TableRef<'a> {
    bytes: &'a [u8],
    error: Option<&'a Refused>,
}

/// Where an entry lies, and its value.
type Found<'a> = (Range<usize>, RawValue<'a>);

impl<'a> TableRef<'a> {
    /// Checks encoded entries, which come without the table's length prefix.
    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        validate(bytes, true, 1).map(|()| Self::trusted(bytes))
    }

    #[inline]
    pub(super) fn trusted(bytes: &'a [u8]) -> Self {
        Self { bytes, error: None }
    }

    /// The encoded entries, without the table's length prefix.
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// The value under `key`. Of duplicate keys the first counts, as in RabbitMQ.
    #[inline]
    pub fn get(self, key: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.find(key.as_ref()).map(|(_, value)| value.value())
    }

    /// The entries in wire order.
    pub fn iter(self) -> Entries<'a> {
        Entries(self.bytes)
    }

    /// Whether there are no entries.
    pub fn is_empty(self) -> bool {
        self.bytes.is_empty()
    }

    /// Fails if the table was given something that it cannot hold.
    pub fn check(self) -> Result<(), TableError> {
        self.error.map_or(Ok(()), |(_, cause)| Err(*cause))
    }

    /// Like `check`, with an error that names the entry.
    #[inline]
    pub(crate) fn check_entries(self) -> Result<(), EncodeError> {
        self.error.map_or(Ok(()), |&(key, cause)| Err(EncodeError::Entry { key, cause }))
    }

    /// Like `get`, in a table whose nested tables and arrays have not been checked.
    #[inline]
    pub(super) fn get_checked(self, key: &[u8]) -> Option<Value<'a>> {
        let (_, value) = self.find(key)?;
        validate_nested(value, 1).ok().map(|()| value.value())
    }

    #[inline]
    fn find(self, key: &[u8]) -> Option<Found<'a>> {
        self.try_find(key).ok()?
    }

    #[inline]
    fn try_find(self, key: &[u8]) -> Result<Option<Found<'a>>, DecodeError> {
        let mut reader = Reader::new(self.bytes);
        while !reader.rest.is_empty() {
            let start = self.bytes.len() - reader.rest.len();
            let (name, value) = (reader.short_bytes()?, RawValue::read(&mut reader)?);
            if name == key {
                return Ok(Some((start..self.bytes.len() - reader.rest.len(), value)));
            }
        }
        Ok(None)
    }
}

impl<'a> Table<'a> {
    pub(super) fn trusted(bytes: Cow<'a, [u8]>) -> Self {
        Self { bytes, error: None }
    }

    /// An empty table, which allocates nothing.
    pub const fn new() -> Self {
        Self { bytes: Cow::Borrowed(&[]), error: None }
    }

    /// Borrows the table.
    #[inline]
    pub fn view(&self) -> TableRef<'_> {
        TableRef { bytes: &self.bytes, error: self.error.as_deref() }
    }

    /// The value under `key`. Of duplicate keys the first counts, as in RabbitMQ.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<Value<'_>> {
        self.view().get(key)
    }

    /// The entries in wire order.
    pub fn iter(&self) -> Entries<'_> {
        self.view().iter()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Fails if the table was given something that it cannot hold.
    pub fn check(&self) -> Result<(), TableError> {
        self.view().check()
    }

    /// [`insert`](Self::insert) for a chain of calls.
    #[must_use]
    pub fn with(mut self, key: impl AsRef<[u8]>, value: impl ToField) -> Self {
        self.insert(key, value);
        self
    }

    /// Sets `key`, in its old place if it has one. This scans the table, so build a large one with
    /// `collect`.
    pub fn insert(&mut self, key: impl AsRef<[u8]>, value: impl ToField) {
        let result = set_entry(self.bytes.to_mut(), 0, key.as_ref(), &value);
        self.remember(key.as_ref(), result);
    }

    fn remember(&mut self, key: &[u8], result: Result<(), TableError>) {
        if let (None, Err(cause)) = (&self.error, result) {
            self.error = Some(Box::new((EntryKey::new(key), cause)));
        }
    }

    /// Removes every entry under `key`, and tells whether there was one.
    pub fn remove(&mut self, key: impl AsRef<[u8]>) -> bool {
        let found = self.get(&key).is_some();
        if found {
            remove_entries(self.bytes.to_mut(), 0, key.as_ref());
        }
        found
    }

    pub(crate) fn into_bytes(self) -> Vec<u8> {
        self.bytes.into_owned()
    }

    /// Copies the bytes if they are borrowed.
    pub fn into_owned(self) -> Table<'static> {
        Table { bytes: Cow::Owned(self.bytes.into_owned()), error: self.error }
    }
}

/// Sets `key` among the entries that fill `bytes[start..]`.
pub(super) fn set_entry(
    bytes: &mut Vec<u8>,
    start: usize,
    key: &[u8],
    value: &dyn Field,
) -> Result<(), TableError> {
    if value.is_absent() {
        remove_entries(bytes, start, key);
        return Ok(());
    }
    let old = TableRef::trusted(&bytes[start..]).try_find(key);
    let old = old.map_err(|_| TableError::Unreadable)?.map(|(range, _)| range);
    let end = bytes.len();
    append_entry(bytes, key, value)?;
    if let Some(old) = old {
        let added = bytes.len() - end;
        let place = start + old.start;
        bytes[place..].rotate_right(added);
        // Later duplicates go too: some clients read the last one.
        remove_entries(bytes, place + added, key);
    }
    Ok(())
}

/// Removes `key` from the entries that fill `bytes[start..]`.
pub(super) fn remove_entries(bytes: &mut Vec<u8>, start: usize, key: &[u8]) {
    let (mut kept, mut next) = (start, start);
    while let Some((entry, _)) = TableRef::trusted(&bytes[next..]).find(key) {
        bytes.copy_within(next..next + entry.start, kept);
        kept += entry.start;
        next += entry.end;
    }
    bytes.drain(kept..next);
}

fn append_entry(bytes: &mut Vec<u8>, key: &[u8], value: &dyn Field) -> Result<(), TableError> {
    let key_length = u8::try_from(key.len()).map_err(|_| TableError::KeyTooLong)?;
    let end = bytes.len();
    bytes.push(key_length);
    bytes.extend_from_slice(key);
    append_value(bytes, value).inspect_err(|_| bytes.truncate(end))
}

fn append_value(bytes: &mut Vec<u8>, value: &dyn Field) -> Result<(), TableError> {
    let end = bytes.len();
    value
        .write(bytes)
        .and_then(|()| validate(&bytes[end..], false, 1).map_err(|_| TableError::TooDeep))
        .inspect_err(|_| bytes.truncate(end))
}

/// Checks the entries of a table (`keyed`) or the values of an array that lies at `depth`.
fn validate(bytes: &[u8], keyed: bool, depth: usize) -> Result<(), DecodeError> {
    if depth > MAX_TABLE_DEPTH {
        return Err(DecodeError::TooDeep);
    }
    let mut reader = Reader::new(bytes);
    while !reader.rest.is_empty() {
        if keyed {
            reader.short_bytes()?;
        }
        validate_nested(RawValue::read(&mut reader)?, depth)?;
    }
    Ok(())
}

/// Checks what is within a value of the table or array at `depth`.
#[inline]
fn validate_nested(value: RawValue<'_>, depth: usize) -> Result<(), DecodeError> {
    match value.tag {
        b'F' | b'A' => validate(value.bytes, value.tag == b'F', depth + 1),
        _ => Ok(()),
    }
}

/// A later value replaces an earlier one under the same key.
impl<K: AsRef<[u8]>, V: ToField> FromIterator<(K, V)> for Table<'_> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let (mut table, mut seen) = (Self::new(), BTreeSet::new());
        for (key, value) in entries {
            if seen.insert(key.as_ref().to_vec()) {
                let result = append_entry(table.bytes.to_mut(), key.as_ref(), &value);
                table.remember(key.as_ref(), result);
            } else {
                table.insert(key, value);
            }
        }
        table
    }
}

impl<'a> From<TableRef<'a>> for Table<'a> {
    fn from(table: TableRef<'a>) -> Self {
        Self { bytes: Cow::Borrowed(table.bytes), error: table.error.copied().map(Box::new) }
    }
}

impl<'a> From<&'a Table<'_>> for Table<'a> {
    fn from(table: &'a Table<'_>) -> Self {
        table.view().into()
    }
}

/// The entries of a table.
#[derive(Clone, Debug)]
pub struct Entries<'a>(&'a [u8]);

impl<'a> Iterator for Entries<'a> {
    type Item = (TextRef<'a>, Value<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let mut reader = Reader::new(self.0);
        let entry =
            (TextRef(reader.short_bytes().ok()?), RawValue::read(&mut reader).ok()?.value());
        self.0 = reader.rest;
        Some(entry)
    }
}

impl<'a> IntoIterator for TableRef<'a> {
    type Item = (TextRef<'a>, Value<'a>);
    type IntoIter = Entries<'a>;

    fn into_iter(self) -> Entries<'a> {
        self.iter()
    }
}

impl<'a> IntoIterator for &'a Table<'_> {
    type Item = (TextRef<'a>, Value<'a>);
    type IntoIter = Entries<'a>;

    fn into_iter(self) -> Entries<'a> {
        self.iter()
    }
}

/// Builds an array whose values differ in type. For one type, a slice or a `Vec` will do.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Array {
    bytes: Vec<u8>,
    error: Option<TableError>,
}

/// An array in a table.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ArrayRef<'a> {
    bytes: &'a [u8],
    error: Option<TableError>,
}

impl Array {
    /// An empty array.
    pub fn new() -> Self {
        Self::default()
    }

    /// Borrows the array.
    pub fn view(&self) -> ArrayRef<'_> {
        ArrayRef { bytes: &self.bytes, error: self.error }
    }

    /// Adds a value at the end.
    pub fn push(&mut self, value: impl ToField) {
        let result = append_value(&mut self.bytes, &value);
        self.error = self.error.or(result.err());
    }

    /// [`push`](Self::push) for a chain of calls.
    #[must_use]
    pub fn with(mut self, value: impl ToField) -> Self {
        self.push(value);
        self
    }
}

impl<V: ToField> FromIterator<V> for Array {
    fn from_iter<I: IntoIterator<Item = V>>(values: I) -> Self {
        values.into_iter().fold(Self::new(), Self::with)
    }
}

impl<'a> ArrayRef<'a> {
    pub(super) fn trusted(bytes: &'a [u8]) -> Self {
        Self { bytes, error: None }
    }

    /// The encoded values, without the array's length prefix.
    pub fn as_bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// The values in order.
    pub fn iter(self) -> Values<'a> {
        Values(self.bytes)
    }

    /// Whether there are no values.
    pub fn is_empty(self) -> bool {
        self.bytes.is_empty()
    }

    /// Fails if the array was given something that it cannot hold.
    pub fn check(self) -> Result<(), TableError> {
        self.error.map_or(Ok(()), Err)
    }
}

/// The values of an array.
#[derive(Clone, Debug)]
pub struct Values<'a>(&'a [u8]);

impl<'a> Iterator for Values<'a> {
    type Item = Value<'a>;

    fn next(&mut self) -> Option<Value<'a>> {
        let mut reader = Reader::new(self.0);
        let value = RawValue::read(&mut reader).ok()?.value();
        self.0 = reader.rest;
        Some(value)
    }
}

impl<'a> IntoIterator for ArrayRef<'a> {
    type Item = Value<'a>;
    type IntoIter = Values<'a>;

    fn into_iter(self) -> Values<'a> {
        self.iter()
    }
}

/// Shows a value without its variant, so that a table reads like a literal.
struct Literal<'a>(Value<'a>);

impl fmt::Debug for Literal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for TableRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(key, value)| (key, Literal(value)))).finish()
    }
}

impl fmt::Debug for ArrayRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter().map(Literal)).finish()
    }
}

impl fmt::Debug for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}
