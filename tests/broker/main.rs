//! The test broker, alone and beside RabbitMQ.
//!
//! The scenarios of `on_both!` run against each. The tests that need RabbitMQ are ignored by
//! default, and fail if it is missing:
//!
//! ```sh
//! scripts/with-rabbitmq cargo test --test broker -- --ignored rabbitmq::
//! ```

mod access;
mod consumer_timeout;
mod consuming;
mod dead_letters;
mod delivery_limit;
mod differential;
mod embedding;
mod expiry;
mod faults;
mod framing;
mod inspection;
mod limits;
mod negotiation;
mod publishing;
mod queues;
mod routing;
mod support;
