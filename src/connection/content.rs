use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use bytes::Bytes;

use crate::wire::{Properties, PropertiesRef, TextRef};

/// From this size on, an owned body is queued by reference. Below it a copy is cheaper than the
/// extra slice in the write.
pub(super) const SPLICE_FROM: usize = 16 * 1024;

/// The properties and the body of a message to send.
///
/// Wherever content is taken, a bare body will do, and so will a received
/// [`&Message`](crate::Message). A large owned body is queued without a copy.
///
/// ```
/// use amqp_sansio::{Content, Properties};
///
/// let properties = Properties::new().with_content_type("text/plain");
/// let content = Content::new("Hello").properties(&properties);
/// assert_eq!(content.body(), b"Hello");
/// ```
#[derive(Clone, Default)]
pub struct Content<'a> {
    properties: Held<'a>,
    pub(crate) body: Body<'a>,
}

/// What [`Content::properties`] takes: [`Properties`], a reference to them, or a [`PropertiesRef`].
pub trait IntoProperties<'a>: Into<Held<'a>> {}

impl<'a, T: Into<Held<'a>>> IntoProperties<'a> for T {}

#[derive(Clone)]
pub enum Held<'a> {
    Borrowed(PropertiesRef<'a>),
    Owned(Box<Properties>),
}

impl Default for Held<'_> {
    #[inline]
    fn default() -> Self {
        PropertiesRef::default().into()
    }
}

impl<'a> From<PropertiesRef<'a>> for Held<'a> {
    #[inline]
    fn from(properties: PropertiesRef<'a>) -> Self {
        Self::Borrowed(properties)
    }
}

impl<'a> From<&'a Properties> for Held<'a> {
    #[inline]
    fn from(properties: &'a Properties) -> Self {
        properties.view().into()
    }
}

impl From<Properties> for Held<'_> {
    fn from(properties: Properties) -> Self {
        Self::Owned(properties.into())
    }
}

#[derive(Clone)]
pub(crate) enum Body<'a> {
    Borrowed(&'a [u8]),
    Shared(Bytes),
}

impl Default for Body<'_> {
    fn default() -> Self {
        Self::Borrowed(&[])
    }
}

impl core::fmt::Debug for Body<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "<{} bytes>", self.as_slice().len())
    }
}

impl Body<'_> {
    #[inline]
    pub(crate) fn as_slice(&self) -> &[u8] {
        match self {
            Self::Borrowed(body) => body,
            Self::Shared(body) => body,
        }
    }

    /// The body, if the output keeps a reference to it. Every other body is copied.
    #[inline]
    pub(super) fn retained(&self) -> Option<&Bytes> {
        match self {
            Self::Shared(body) if body.len() >= SPLICE_FROM => Some(body),
            _ => None,
        }
    }
}

impl core::fmt::Debug for Content<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        let mut fields = f.debug_struct("Content");
        fields.field("properties", &self.as_properties()).field("body", &self.body).finish()
    }
}

impl<'a> Content<'a> {
    /// A body with no properties.
    #[inline]
    pub fn new(body: impl Into<Self>) -> Self {
        body.into()
    }

    /// Sets the properties, borrowed or owned.
    #[must_use]
    #[inline]
    pub fn properties(mut self, properties: impl IntoProperties<'a>) -> Self {
        self.properties = properties.into();
        self
    }

    /// The properties.
    #[inline]
    pub fn as_properties(&self) -> PropertiesRef<'_> {
        match &self.properties {
            Held::Borrowed(properties) => *properties,
            Held::Owned(properties) => properties.view(),
        }
    }

    /// The body.
    #[inline]
    pub fn body(&self) -> &[u8] {
        self.body.as_slice()
    }

    /// The body, if it is owned and so large that the output will keep a reference to it until it
    /// is written. Any other body is copied, and is not referred to once the command has returned.
    ///
    /// Dropping a [`Bytes`] can run its owner's code. A caller that shares the connection behind a
    /// lock can wrap the body here, to choose where it is dropped.
    #[inline]
    pub fn retained_body_mut(&mut self) -> Option<&mut Bytes> {
        let is_retained = self.body.retained().is_some();
        match &mut self.body {
            Body::Shared(body) if is_retained => Some(body),
            _ => None,
        }
    }
}

/// Borrows the properties, and the body unless the output would keep it.
impl<'a> From<&'a Content<'_>> for Content<'a> {
    #[inline]
    fn from(content: &'a Content<'_>) -> Self {
        let body = match content.body.retained() {
            Some(body) => Body::Shared(body.clone()),
            None => Body::Borrowed(content.body()),
        };
        Self { properties: content.as_properties().into(), body }
    }
}

macro_rules! bodies {
    ($($($type:ty),* => |$body:ident| $convert:expr;)*) => {$($(
        impl<'a> From<$type> for Content<'a> {
            #[inline]
            fn from($body: $type) -> Self {
                Self { properties: Held::default(), body: $convert }
            }
        }
    )*)*};
}

bodies! {
    &'a [u8], &'a Vec<u8> => |body| Body::Borrowed(body);
    &'a str, &'a String, TextRef<'a> => |body| Body::Borrowed(body.as_bytes());
    Bytes => |body| Body::Shared(body);
    &'a Bytes => |body| Body::Shared(body.clone());
    Vec<u8>, String => |body| Body::Shared(body.into());
    Cow<'a, [u8]>, Cow<'a, str> => |body| match body {
        Cow::Borrowed(body) => Self::new(body).body,
        Cow::Owned(body) => Body::Shared(body.into()),
    };
}

impl<'a, const N: usize> From<&'a [u8; N]> for Content<'a> {
    #[inline]
    fn from(body: &'a [u8; N]) -> Self {
        body.as_slice().into()
    }
}

impl<const N: usize> From<[u8; N]> for Content<'_> {
    fn from(body: [u8; N]) -> Self {
        body.to_vec().into()
    }
}
