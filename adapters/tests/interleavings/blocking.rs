//! The blocking handles, whose callers take turns with a background thread at running the driver.

#[path = "scenarios/mod.rs"]
mod scenarios;

use amqp_sansio_adapters::blocking::{self, Channel, Confirmation, Connection};
use amqp_sansio_adapters::{Options, Result, model};

use crate::support::maybe_pass_time;

fn connect(options: Options) -> Connection {
    blocking::connect(options).unwrap()
}

fn connect_stream(options: Options) -> Connection {
    blocking::connect_stream(model::pair(), options).unwrap()
}

/// The call has waited already.
fn wait<T>(output: T) -> T {
    maybe_pass_time();
    output
}

fn confirmed(confirmation: Confirmation) -> Result<()> {
    wait(confirmation.wait())
}
