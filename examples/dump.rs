//! Prints one direction of a captured connection, one line a frame, with secrets hidden.
//!
//! `cargo run --example dump tests/captures/pika-topology.c2s`

use std::error::Error;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::process::ExitCode;

use amqp_sansio::wire::{Frame, ProtocolHeader};

fn main() -> ExitCode {
    let Err(error) = dump() else { return ExitCode::SUCCESS };
    // A reader such as `head` has seen all that it wants.
    if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("dump: {error}");
    ExitCode::FAILURE
}

fn dump() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: dump FILE")?;
    let capture = std::fs::read(&path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
    let mut out = BufWriter::new(io::stdout().lock());

    let mut input = &capture[..];
    if let Some(header) = ProtocolHeader::decode(&mut input) {
        writeln!(out, "protocol header {header}")?;
    }
    while !input.is_empty() {
        let offset = capture.len() - input.len();
        match Frame::decode(&mut input) {
            Ok(Some(frame)) => writeln!(out, "{frame}")?,
            Ok(None) => return Err(format!("the frame at byte {offset} is cut short").into()),
            Err(error) => {
                return Err(format!("the frame at byte {offset} is invalid: {error}").into());
            }
        }
    }
    Ok(out.flush()?)
}
