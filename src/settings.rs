/// Declares a struct of settings, each with its default and a setter of the same name.
macro_rules! settings {
    (
        $(#[$meta:meta])*
        pub struct $name:ident {
            $($(#[$doc:meta])* pub $field:ident: $type:ty $(| $into:ident)? = $default:expr,)*
        }
    ) => {
        $(#[$meta])*
        #[non_exhaustive]
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl $name {
            /// The defaults.
            pub fn new() -> Self {
                Self::default()
            }

            $($crate::settings::settings!(@setter $field: $type $(| $into)?);)*
        }
    };
    (@setter $field:ident: $type:ty) => {
        $crate::settings::settings!(@set $field, value: $type, value);
    };
    (@setter $field:ident: $type:ty | into) => {
        $crate::settings::settings!(@set $field, value: impl Into<$type>, value.into());
    };
    (@setter $field:ident: $type:ty | text) => {
        $crate::settings::settings!(@set $field, value: impl AsRef<[u8]>, value.as_ref().to_vec().into());
    };
    (@set $field:ident, $value:ident: $type:ty, $convert:expr) => {
        #[doc = concat!("Sets [`", stringify!($field), "`](#structfield.", stringify!($field), ").")]
        #[must_use]
        pub fn $field(mut self, $value: $type) -> Self {
            self.$field = $convert;
            self
        }
    };
}

pub(crate) use settings;
