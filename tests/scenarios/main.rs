//! One suite of scenarios, run on each adapter through its own public API.
//!
//! The tests are ignored by default, and fail if their broker is missing:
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
#[path = "../peers/examples.rs"]
mod programs;
mod rabbitmq;
mod target;
