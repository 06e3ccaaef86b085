//! The application's code never runs under the lock. Every async scenario checks wakers and the clock.

use amqp_sansio_adapters::Bytes;

use super::{Channel, connect, wait};
use crate::support::{Sockets, explore, options, run_as_application};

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

#[test]
fn the_owner_of_a_body_may_hold_a_handle() {
    explore(Sockets::Narrow, |broker| {
        broker.declare(&["a"]);
        let channel = wait(connect(options()).open_channel()).unwrap();
        for _ in 0..2 {
            let body = Bytes::from_owner(Owner(vec![0; 40_000], channel.clone()));
            wait(channel.publish("", "a", body)).unwrap();
        }
        broker.model.update(|model| model.cut_connections());
    });
}
