use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

/// A password, token or SASL response.
///
/// It never prints, compares in constant time, and wipes the bytes that it owns on drop.
#[derive(Clone)]
pub struct Secret<'a>(Wiped<'a>);

#[derive(Clone)]
enum Wiped<'a> {
    Borrowed(&'a [u8]),
    Owned(Zeroizing<Vec<u8>>),
}

impl Default for Secret<'_> {
    fn default() -> Self {
        Self(Wiped::Borrowed(&[]))
    }
}

impl PartialEq for Secret<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.expose().ct_eq(other.expose()).into()
    }
}

impl Eq for Secret<'_> {}

impl Secret<'_> {
    /// The secret itself.
    pub fn expose(&self) -> &[u8] {
        match &self.0 {
            Wiped::Borrowed(bytes) => bytes,
            Wiped::Owned(bytes) => bytes,
        }
    }

    /// Copies the bytes if they are borrowed.
    pub fn into_owned(self) -> Secret<'static> {
        match self.0 {
            Wiped::Borrowed(bytes) => bytes.to_vec().into(),
            Wiped::Owned(bytes) => Secret(Wiped::Owned(bytes)),
        }
    }
}

impl fmt::Debug for Secret<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Secret<'a> {
    fn from(secret: &'a T) -> Self {
        Self(Wiped::Borrowed(secret.as_ref()))
    }
}

impl From<Vec<u8>> for Secret<'_> {
    fn from(secret: Vec<u8>) -> Self {
        Self(Wiped::Owned(secret.into()))
    }
}

impl From<String> for Secret<'_> {
    fn from(secret: String) -> Self {
        secret.into_bytes().into()
    }
}
