//! The core against real peers, and the examples as programs.
//!
//! Tests that need a peer are ignored by default, and fail if it is missing:
//!
//! ```sh
//! scripts/with-rabbitmq cargo test --test peers -- --ignored rabbitmq::
//! PYTHON=venv/bin/python cargo test --test peers -- --ignored pika::
//! ```

mod dump;
mod examples;
mod pika;
mod pipelines;
mod rabbitmq;
