//! The hand-overs between callers, the driver, the background thread and the exit, in many
//! schedules. `scripts/interleavings` runs them.
//!
//! A lost wake-up shows as a deadlock, or as a schedule that exceeds the step bound.

#![cfg(shuttle)]
#![expect(clippy::duplicate_mod, reason = "the same scenarios run on both kinds of handle")]

mod asynchronous;
mod blocking;
mod support;
