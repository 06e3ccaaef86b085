//! The state machine in both roles, in memory and on a virtual clock.

mod support;

mod bad_input;
mod channels;
mod closing;
mod confirms;
mod consumers;
mod content;
mod errors;
mod limits;
mod mistakes;
mod models;
mod negotiation;
mod pipelining;
mod properties;
mod proxy;
mod requests;
mod settling;
mod streaming;
mod timers;
mod unreadable_headers;
