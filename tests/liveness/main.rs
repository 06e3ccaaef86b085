//! Nothing deadlocks, leaving is quiet and quick, and a busy caller does not starve its connection.
//!
//! Each scenario runs as the `main` of a process of its own. A deadlock then fails one test at a
//! deadline, the exit is a real one, and no global executor or subscriber is shared. The processes
//! mostly sleep, so many run at once.
//!
//! A scenario goes in `suite/`, which each module of `adapters/` compiles against its own handles.
//! Its tests are named `file::behaviour::adapter`:
//!
//! ```sh
//! cargo test --test liveness -- busy_client::
//! cargo test --test liveness -- ::smol
//! ```

#[macro_use]
mod harness;

mod adapters;
#[allow(dead_code, reason = "it serves another binary too")]
#[path = "../handles/support/authority.rs"]
mod authority;
mod custom_runtime;
#[cfg(unix)]
mod forking;
mod peer;
mod support;

// `authority` takes this from its parent.
use amqp_sansio_adapters::ServerOptions;

fn main() -> std::process::ExitCode {
    let mut tests = adapters::tests();
    tests.extend(harness::on("async_io", support::run_plainly, custom_runtime::scenarios()));
    #[cfg(unix)]
    tests.extend(harness::on("unix", support::run_plainly, forking::scenarios()));
    harness::main(tests)
}
