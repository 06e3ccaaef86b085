//! What the client examples share.

/// The broker that `AMQP_URL` names, or else the one on this machine.
pub fn broker_url() -> String {
    std::env::var("AMQP_URL").unwrap_or_else(|_| "amqp://localhost".into())
}
