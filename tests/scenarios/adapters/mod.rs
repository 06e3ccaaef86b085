//! What differs between the adapters. Each module gives the suite the same few names.
//!
//! `wait!` completes a call on a handle. On the blocking adapter it is the call alone, so there a
//! scenario is a future only in form.

#![allow(clippy::duplicate_mod, reason = "the suite is compiled once for each adapter")]

/// Completes a call that must succeed.
macro_rules! ok {
    ($call:expr) => {
        wait!($call).unwrap()
    };
}

/// Completes a call that must fail.
macro_rules! err {
    ($call:expr) => {
        wait!($call).unwrap_err()
    };
}

/// Asserts a pattern, and shows the value if it does not match.
macro_rules! assert_matches {
    ($value:expr, $pattern:pat $(if $guard:expr)?) => {
        match $value {
            $pattern $(if $guard)? => {}
            ref other => panic!("{other:?} does not match {}", stringify!($pattern $(if $guard)?)),
        }
    };
}

// It comes first because it has a `wait!` of its own.
pub mod blocking;

macro_rules! wait {
    ($call:expr) => {
        $call.await
    };
}

pub mod async_std;
pub mod smol;
pub mod tokio;

/// What the three async adapters have in common.
mod asynchronous {
    pub use amqp_sansio_adapters::{Channel, Confirmation, Connection, Consumer, Events};
    pub use futures_lite::StreamExt as _;

    pub async fn outcome(confirmation: Confirmation) -> amqp_sansio_adapters::Result<()> {
        confirmation.await
    }
}
