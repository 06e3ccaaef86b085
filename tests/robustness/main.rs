//! Limits, hostile peers, growth, concurrency, secrets and the soak, across all three crates.

// Threads, sockets, resident memory and processor time are read from `/proc`.
#![cfg(target_os = "linux")]

#[allow(dead_code, unused_imports, reason = "it serves another binary too")]
#[path = "../connection/support/mod.rs"]
mod cores;
#[allow(dead_code, unused_imports, reason = "it serves another binary too")]
#[path = "../handles/support/mod.rs"]
mod handles;
mod support;

mod adapters;
mod core_limits;
mod growth;
mod handle_limits;
mod secrets;
mod soak;
