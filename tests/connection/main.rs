//! The state machine in both roles, in memory and on a virtual clock.

mod support;

mod bad_input;
mod channels;
mod closing;
mod mistakes;
mod negotiation;
mod requests;
mod timers;
