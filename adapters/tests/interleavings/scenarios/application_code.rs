//! The application's code never runs under the lock. Every async scenario checks wakers and the clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use amqp_sansio_adapters::{Bytes, Credentials};

use super::{Channel, connect, wait};
use crate::support::{Sockets, explore, options, pass_time_until, recovery, run_as_application};

/// A body whose drop uses its connection.
struct Owner(Vec<u8>, Channel);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        run_as_application();
        self.1.is_open();
    }
}

/// It is large enough for the core to keep it rather than copy it.
pub(super) fn owned_body(channel: &Channel) -> Bytes {
    Bytes::from_owner(Owner(vec![0; 40_000], channel.clone()))
}

#[test]
fn the_owner_of_a_body_may_hold_a_handle() {
    explore(Sockets::Narrow, |broker| {
        broker.declare(&["a"]);
        let channel = wait(connect(options()).open_channel()).unwrap();
        for _ in 0..2 {
            wait(channel.publish("", "a", owned_body(&channel))).unwrap();
        }
        broker.model.update(|model| model.cut_connections());
    });
}

#[derive(Debug)]
struct NoToken;

impl std::fmt::Display for NoToken {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        run_as_application();
        f.write_str("no token")
    }
}

impl std::error::Error for NoToken {}

#[test]
fn a_providers_error_is_formatted_outside_the_lock() {
    explore(Sockets::Wide, |broker| {
        let calls = Arc::new(AtomicUsize::new(0));
        let counted = calls.clone();
        let provider = move || match counted.fetch_add(1, Relaxed) {
            1 => Err(NoToken.into()),
            _ => Ok(Credentials::new("guest")),
        };
        let connection = connect(options().recovery(recovery()).credentials_provider(provider));
        broker.model.update(|model| model.cut_connections());
        pass_time_until(|| calls.load(Relaxed) > 2 && connection.is_open());
    });
}
