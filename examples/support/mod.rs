//! What the client examples share.

use std::sync::LazyLock;

use amqp_sansio_broker::Broker;

/// The broker that `AMQP_URL` names, or else one that runs inside this program.
pub fn broker_url() -> String {
    static EMBEDDED: LazyLock<Broker> =
        LazyLock::new(|| Broker::start().expect("a free loopback port"));
    std::env::var("AMQP_URL").unwrap_or_else(|_| EMBEDDED.url())
}
