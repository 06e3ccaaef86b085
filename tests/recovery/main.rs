//! The recovering client against the pure broker and a scripted server, on a virtual clock.

mod support;

mod cancels;
mod consuming;
mod credentials;
mod dialling;
mod ending;
mod flights;
mod memory;
mod publishing;
mod refusals;
mod settings;
mod simulation;
mod topology;
mod waiting;
