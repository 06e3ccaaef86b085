//! Reading, measuring and writing the primitive fields. The method table names these functions.

use alloc::vec::Vec;

use super::{DecodeError, EncodeError, ReplyCode, Secret, Table, Text};

/// Reads fields from the front of a slice.
pub struct Reader<'a> {
    pub(crate) rest: &'a [u8],
    /// No method has more than one run of bits, and no run fills an octet.
    bits: Option<u8>,
}

impl<'a> Reader<'a> {
    #[inline]
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, bits: None }
    }

    #[inline]
    pub(crate) fn finish(self) -> Result<(), DecodeError> {
        if self.rest.is_empty() { Ok(()) } else { Err(DecodeError::TrailingBytes) }
    }

    #[inline]
    pub(crate) fn take(&mut self, count: usize) -> Result<&'a [u8], DecodeError> {
        let (taken, rest) = self.rest.split_at_checked(count).ok_or(DecodeError::Truncated)?;
        self.rest = rest;
        Ok(taken)
    }

    #[inline]
    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (taken, rest) = self.rest.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.rest = rest;
        Ok(*taken)
    }

    #[inline]
    pub(crate) fn short_bytes(&mut self) -> Result<&'a [u8], DecodeError> {
        let length = self.u8()?;
        self.take(length.into())
    }

    #[inline]
    pub(crate) fn long_bytes(&mut self) -> Result<&'a [u8], DecodeError> {
        let length = self.u32()?;
        self.take(length as usize)
    }

    #[inline]
    pub(crate) fn u8(&mut self) -> Result<u8, DecodeError> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub(crate) fn u16(&mut self) -> Result<u16, DecodeError> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub(crate) fn u32(&mut self) -> Result<u32, DecodeError> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub(crate) fn u64(&mut self) -> Result<u64, DecodeError> {
        self.array().map(u64::from_be_bytes)
    }

    #[inline]
    pub(crate) fn bit(&mut self) -> Result<bool, DecodeError> {
        let bits = match self.bits {
            Some(bits) => bits,
            None => self.u8()?,
        };
        self.bits = Some(bits >> 1);
        Ok(bits & 1 != 0)
    }

    #[inline]
    pub(crate) fn code(&mut self) -> Result<ReplyCode, DecodeError> {
        self.u16().map(ReplyCode)
    }

    #[inline]
    pub(crate) fn short(&mut self) -> Result<Text<'a>, DecodeError> {
        self.short_bytes().map(Text::from)
    }
}

/// Takes a method's fields in wire order, to measure or to write them.
pub trait Sink {
    /// Bytes whose number is a constant.
    fn put(&mut self, bytes: &[u8]);
    /// Bytes whose number varies.
    fn put_sized(&mut self, bytes: &[u8]);
    fn bit(&mut self, value: &bool);
    fn refuse(&mut self, _error: EncodeError) {}

    #[inline]
    fn u8(&mut self, value: &u8) {
        self.put(&[*value]);
    }

    #[inline]
    fn u16(&mut self, value: &u16) {
        self.put(&value.to_be_bytes());
    }

    #[inline]
    fn u32(&mut self, value: &u32) {
        self.put(&value.to_be_bytes());
    }

    #[inline]
    fn u64(&mut self, value: &u64) {
        self.put(&value.to_be_bytes());
    }

    #[inline]
    fn code(&mut self, value: &ReplyCode) {
        self.u16(&value.0);
    }

    #[inline(always)]
    fn short(&mut self, name: &'static str, value: &Text<'_>) {
        if value.len() > 255 {
            self.refuse(EncodeError::TooLong(name));
        }
        self.put(&[value.len() as u8]);
        self.put_sized(value);
    }

    fn long(&mut self, value: &Text<'_>) {
        // A length that overflows here overflows the frame's too, which is refused.
        self.u32(&(value.len() as u32));
        self.put_sized(value);
    }

    fn secret(&mut self, value: &Secret<'_>) {
        self.long(&value.expose().into());
    }

    fn table(&mut self, value: &Table<'_>) {
        if let Err(error) = value.view().check_entries() {
            self.refuse(error);
        }
        self.long(&value.view().as_bytes().into());
    }
}

/// A method, in its own struct or in the enum.
pub trait Encode {
    /// Gives the class id, the method id and the fields to `sink`.
    fn encode(&self, sink: &mut impl Sink);

    /// The size of the encoding. Once this has succeeded, writing cannot fail.
    #[inline]
    fn measure(&self) -> Result<usize, EncodeError> {
        let mut ruler = Ruler { size: 0, in_bits: false, error: None };
        self.encode(&mut ruler);
        ruler.error.map_or(Ok(ruler.size), Err)
    }
}

struct Ruler {
    size: usize,
    in_bits: bool,
    error: Option<EncodeError>,
}

impl Sink for Ruler {
    #[inline]
    fn put_sized(&mut self, bytes: &[u8]) {
        self.put(bytes);
    }

    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.size += bytes.len();
    }

    #[inline]
    fn bit(&mut self, _value: &bool) {
        self.size += usize::from(!self.in_bits);
        self.in_bits = true;
    }

    #[inline]
    fn refuse(&mut self, error: EncodeError) {
        self.error.get_or_insert(error);
    }
}

/// Fills a slice that was measured for what is written. A slice stays in registers, which a `Vec`
/// does not.
pub(crate) struct Writer<'a> {
    rest: &'a mut [u8],
    /// The octet of the method's run of bits, and how many of them are written.
    bits: Option<(&'a mut u8, u8)>,
}

impl<'a> Writer<'a> {
    #[inline(always)]
    pub(crate) fn new(place: &'a mut [u8]) -> Self {
        Self { rest: place, bits: None }
    }

    /// Makes `out` longer by `size`, and writes there.
    pub(crate) fn append(out: &'a mut Vec<u8>, size: usize) -> Self {
        let start = out.len();
        out.resize(start + size, 0);
        Self::new(&mut out[start..])
    }

    /// Splits off the place of the next `size` bytes.
    #[inline]
    pub(crate) fn next(&mut self, size: usize) -> &'a mut [u8] {
        let (place, rest) = core::mem::take(&mut self.rest).split_at_mut(size);
        self.rest = rest;
        place
    }
}

impl Sink for Writer<'_> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.next(bytes.len()).copy_from_slice(bytes);
    }

    #[inline]
    fn put_sized(&mut self, bytes: &[u8]) {
        let place = self.next(bytes.len());
        // Two words that may overlap cover any length from one word to two. Names are that short,
        // and a call to `memcpy` costs more than copying them does.
        macro_rules! copy_as {
            ($($word:ty),*) => {$(
                if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
                    let (first, last) = (<$word>::from_ne_bytes(*first), <$word>::from_ne_bytes(*last));
                    place.first_chunk_mut().into_iter().for_each(|word| *word = first.to_ne_bytes());
                    place.last_chunk_mut().into_iter().for_each(|word| *word = last.to_ne_bytes());
                    return;
                }
            )*};
        }
        if bytes.len() > 32 {
            return place.copy_from_slice(bytes);
        }
        copy_as!(u128, u64, u32, u16, u8);
    }

    #[inline]
    fn bit(&mut self, value: &bool) {
        if let Some((octet, written)) = &mut self.bits {
            **octet |= u8::from(*value) << *written;
            *written += 1;
        } else {
            let octet = &mut self.next(1)[0];
            *octet = u8::from(*value);
            self.bits = Some((octet, 1));
        }
    }
}
