//! What differs between the adapters. Each module gives the suite the same few names.
//!
//! `wait!` completes a call on a handle. On the blocking adapter it is the call alone, so there a
//! scenario is a future only in form.

#![allow(clippy::duplicate_mod, reason = "the suite is compiled once for each adapter")]

use crate::harness::Test;

/// Completes a call that must succeed.
macro_rules! ok {
    ($call:expr) => {
        wait!($call).unwrap()
    };
}

// It comes first because it has a `wait!` of its own.
mod blocking;

macro_rules! wait {
    ($call:expr) => {
        $call.await
    };
}

mod async_std;
mod smol;
mod tokio;

pub fn tests() -> Vec<Test> {
    [blocking::tests(), async_std::tests(), smol::tests(), tokio::tests()]
        .into_iter()
        .flatten()
        .collect()
}

/// What the three async adapters have in common.
mod asynchronous {
    pub use amqp_sansio_adapters::{Channel, Confirmation, Connection, ServerConnection};
    pub use futures_lite::StreamExt as _;

    pub async fn outcome(confirmation: Confirmation) -> amqp_sansio_adapters::Result<()> {
        confirmation.await
    }
}
