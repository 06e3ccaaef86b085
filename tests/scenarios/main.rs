//! One suite of scenarios, run on each adapter through its own public API.
//!
//! The `embedded::` tests need nothing. The `rabbitmq::` ones are ignored by default, and fail if
//! their broker is missing:
//!
//! ```sh
//! scripts/with-rabbitmq cargo test --test scenarios -- --ignored rabbitmq::
//! ```
//!
//! A scenario is an `async fn` of a [`target::Target`]. It goes in `suite/`, which each module of
//! `adapters/` compiles against its own handles, and is named in one of the lists in `lists.rs`.

mod adapters;
#[macro_use]
mod lists;
mod embedded;
mod examples;
#[path = "../peers/examples.rs"]
mod programs;
mod rabbitmq;
mod relay;
mod target;
mod worker;
