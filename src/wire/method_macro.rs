//! Turns the table in `method.rs` into types, codecs and look-ups.

/// The Rust side of each field kind. The wire side is the function of the same name in `codec`.
macro_rules! field {
    (type short) => { Text<'a> };
    (type long) => { Text<'a> };
    (type secret) => { Secret<'a> };
    (type table) => { Table<'a> };
    (type code) => { ReplyCode };
    (type bit) => { bool };
    (type no_wait) => { bool };
    (type $number:ident) => { $number };

    (argument short) => { impl Into<Text<'a>> };
    (argument long) => { impl Into<Text<'a>> };
    (argument secret) => { impl Into<Secret<'a>> };
    (argument table) => { impl Into<Table<'a>> };
    (argument $other:ident) => { field!(type $other) };

    (owned short $value:expr) => { $value.into_owned() };
    (owned long $value:expr) => { $value.into_owned() };
    (owned secret $value:expr) => { $value.into_owned() };
    (owned table $value:expr) => { $value.into_owned() };
    (owned $other:ident $value:expr) => { $value };

    (write short $sink:ident, $name:expr, $value:expr) => { $sink.short($name, $value) };
    (write no_wait $sink:ident, $name:expr, $value:expr) => { $sink.bit($value) };
    (write $other:ident $sink:ident, $name:expr, $value:expr) => { $sink.$other($value) };

    (silences no_wait $value:expr) => { $value };
    (silences $other:ident $value:expr) => { false };

    (arbitrary short $source:expr) => { super::arbitrary::short($source)?.into() };
    (arbitrary $other:ident $source:expr) => { $source.arbitrary()? };
}

macro_rules! methods {
    ($(
        $(#[$doc:meta])*
        $name:ident $(<$lifetime:lifetime>)? = ($class:literal, $method:literal) $spelling:literal
        from $($sender:ident)|+ $(, replies $($reply:ident)|+)? $(, with $content:ident)?
        $([$($reserved_before:ident),*])?
        { $($(#[$field_doc:meta])* $field:ident: $kind:ident,)* }
        $([$($reserved_after:ident),*])?
    )*) => {
        $(
            #[doc = concat!("`", $spelling, "`:")]
            $(#[$doc])*
            #[derive(Clone, Debug, Default, PartialEq, Eq)]
            pub struct $name $(<$lifetime>)? {
                $($(#[$field_doc])* pub $field: field!(type $kind),)*
            }

            impl $(<$lifetime>)? $name $(<$lifetime>)? {
                $(
                    #[doc = concat!("Sets [`", stringify!($field), "`](#structfield.", stringify!($field), ").")]
                    #[must_use]
                    #[inline]
                    pub fn $field(mut self, value: field!(argument $kind)) -> Self {
                        self.$field = value.into();
                        self
                    }
                )*

                /// Copies whatever is borrowed.
                pub fn into_owned(self) -> methods!(@owned $name $($lifetime)?) {
                    $name { $($field: field!(owned $kind self.$field),)* }
                }
            }

            methods!(@read [$($content)?] $name [$($($reserved_before)*)?] $($field: $kind)*);

            impl $(<$lifetime>)? Encode for $name $(<$lifetime>)? {
                #[inline(always)]
                fn encode(&self, sink: &mut impl Sink) {
                    MethodKind::$name.id().write(sink);
                    self.write(sink);
                }
            }

            impl $(<$lifetime>)? $name $(<$lifetime>)? {
                #[inline(always)]
                fn write(&self, _sink: &mut (impl Sink + ?Sized)) {
                    $($(field!(write $reserved_before _sink, "", &Default::default());)*)?
                    $(field!(write $kind _sink, stringify!($field), &self.$field);)*
                    $($(field!(write $reserved_after _sink, "", &Default::default());)*)?
                }
            }

            #[cfg(feature = "arbitrary")]
            impl<'a> arbitrary::Arbitrary<'a> for $name $(<$lifetime>)? {
                fn arbitrary(_source: &mut arbitrary::Unstructured<'a>) -> arbitrary::Result<Self> {
                    Ok(Self { $($field: field!(arbitrary $kind _source),)* })
                }
            }

            impl<'a> From<$name $(<$lifetime>)?> for Method<'a> {
                #[inline]
                fn from(method: $name $(<$lifetime>)?) -> Self {
                    Self::$name(method)
                }
            }

            impl<'a> TryFrom<Method<'a>> for $name $(<$lifetime>)? {
                type Error = MethodKind;

                fn try_from(method: Method<'a>) -> Result<Self, MethodKind> {
                    match method {
                        Method::$name(method) => Ok(method),
                        other => Err(other.kind()),
                    }
                }
            }
        )*

        /// Any method. `Display` gives its name and fields on one line, with secrets hidden.
        #[derive(Clone, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Method<'a> {
            $(#[doc = concat!("`", $spelling, "`")] $name($name $(<$lifetime>)?),)*
        }

        /// Which method, without its fields. `Display` gives its name.
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum MethodKind {
            $(#[doc = concat!("`", $spelling, "`")] $name,)*
        }

        impl<'a> Method<'a> {
            /// Which method this is.
            #[inline]
            pub fn kind(&self) -> MethodKind {
                match self {
                    $(Self::$name(_) => MethodKind::$name,)*
                }
            }

            /// Whether the method has a `no_wait` field, and it is set.
            pub fn is_no_wait(&self) -> bool {
                match self {
                    $(Self::$name(_method) => false $(|| field!(silences $kind _method.$field))*,)*
                }
            }

            /// Copies whatever is borrowed.
            pub fn into_owned(self) -> Method<'static> {
                match self {
                    $(Self::$name(method) => Method::$name(method.into_owned()),)*
                }
            }

            /// Inlined, it would be taken apart into registers and double in size.
            #[inline(never)]
            fn read(kind: MethodKind, reader: &mut FieldReader<'_, 'a>) -> Self {
                match kind {
                    $(MethodKind::$name => {
                        $($(reader.$reserved_before();)*)?
                        let method = $name { $($field: reader.$kind(),)* };
                        $($(reader.$reserved_after();)*)?
                        Self::$name(method)
                    })*
                }
            }
        }

        #[cfg(feature = "arbitrary")]
        impl<'a> arbitrary::Arbitrary<'a> for Method<'a> {
            fn arbitrary(source: &mut arbitrary::Unstructured<'a>) -> arbitrary::Result<Self> {
                match source.arbitrary()? {
                    $(MethodKind::$name => source.arbitrary().map(Self::$name),)*
                }
            }
        }

        impl Method<'_> {
            /// One copy of all the encoders serves every sink, which keeps programs small.
            fn encode_any(&self, sink: &mut dyn Sink) {
                self.kind().id().write(sink);
                match self {
                    $(Self::$name(method) => method.write(sink),)*
                }
            }
        }

        impl Encode for Method<'_> {
            fn encode(&self, sink: &mut impl Sink) {
                self.encode_any(sink);
            }
        }

        impl fmt::Display for Method<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.kind().name())?;
                match self {
                    $(Self::$name(_method) => {
                        $(write!(f, " {}={:?}", stringify!($field), _method.$field)?;)*
                    })*
                }
                Ok(())
            }
        }

        impl MethodKind {
            /// Every method, in the order of the specification.
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// The method with these ids.
            #[inline]
            pub fn from_id(id: MethodId) -> Option<Self> {
                match (id.class, id.method) {
                    $(($class, $method) => Some(Self::$name),)*
                    _ => None,
                }
            }

            /// The class and method ids.
            #[inline]
            pub const fn id(self) -> MethodId {
                match self {
                    $(Self::$name => MethodId { class: $class, method: $method },)*
                }
            }

            /// The name as the specification spells it, such as `basic.get-ok`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => $spelling,)*
                }
            }

            /// The method with every field zero or empty.
            pub fn blank(self) -> Method<'static> {
                match self {
                    $(Self::$name => Method::$name($name::default()),)*
                }
            }

            /// Whether `side` may send the method.
            #[inline]
            pub fn is_sent_by(self, side: Side) -> bool {
                match self {
                    $(Self::$name => matches!(side, $(Side::$sender)|+),)*
                }
            }

            /// The methods that can answer this one.
            pub fn replies(self) -> &'static [Self] {
                match self {
                    $(Self::$name => &[$($(Self::$reply),+)?],)*
                }
            }

            /// Whether a content header and a body follow the method.
            #[inline]
            pub fn has_content(self) -> bool {
                match self {
                    $(Self::$name => methods!(@flag $($content)?),)*
                }
            }
        }
    };
    (@read [] $($rest:tt)*) => {};
    (@read [content] $name:ident [$($reserved:ident)*] $($field:ident: $kind:ident)*) => {
        impl<'a> $name<'a> {
            /// Reads the fields, which follow the ids. Every message takes this shorter way.
            #[inline(always)]
            pub(crate) fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
                $(reader.$reserved()?;)*
                Ok(Self { $($field: reader.$kind()?,)* })
            }
        }
    };
    (@owned $name:ident) => { $name };
    (@owned $name:ident $lifetime:lifetime) => { $name<'static> };
    (@flag) => { false };
    (@flag content) => { true };
}

pub(super) use {field, methods};
