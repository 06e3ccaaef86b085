//! The bodies of the fuzz targets, and the checks that they share.

mod accounts;
mod broker;
#[path = "../../tests/session/careless/mod.rs"]
mod careless;
mod commands;
mod frames;
mod pair;
mod proxy;
mod raw;
mod recovery;
mod script;
mod session;
mod site;
mod tables;
mod tap;
mod uri;
mod user;

use std::sync::LazyLock;

use amqp_sansio::Limits;

pub use broker::{broker, relay};
pub use frames::frames;
pub use pair::pair;
pub use raw::{client, server};
pub use recovery::recovery;
pub use session::session;
pub use tables::tables;
pub use uri::uri;

/// Runs a target, and checks that its memory follows the input's size, not the sizes that the input
/// announces, and that it all comes back.
///
/// libFuzzer's `-malloc_limit_mb` works only under a sanitizer; this works in any build.
pub fn run(target: fn(&[u8]) -> arbitrary::Result<()>, data: &[u8]) {
    let heap = allocation_counter::measure(|| _ = target(data));
    let allowed = (1 << 20) + 2048 * data.len() as u64;
    assert!(heap.bytes_max <= allowed, "{} bytes of input took {}", data.len(), heap.bytes_max);
    assert!(heap.bytes_current <= 0, "{} bytes leaked", heap.bytes_current);
}

/// What a peer sent must not be able to forge a line of a log.
fn assert_one_line(shown: impl std::fmt::Display) {
    let shown = shown.to_string();
    assert!(!shown.contains(char::is_control), "a control character in {shown:?}");
}

/// Tells the story of a failing input, if `FUZZ_TRACE` is set.
fn trace(line: std::fmt::Arguments<'_>) {
    if *IS_TRACING {
        eprintln!("{line}");
    }
}

static IS_TRACING: LazyLock<bool> = LazyLock::new(|| std::env::var_os("FUZZ_TRACE").is_some());

/// The bits of [`limits`] for those that hold a sender back.
const SENDERS_LIMITS: u8 = 0b111;

/// Each bit makes one limit small enough to be reached.
fn limits(tight: u8) -> Limits {
    let choose = |bit: u8, small, usual| if tight >> bit & 1 == 1 { small } else { usual };
    let usual = Limits::new();
    usual
        .max_output(choose(0, 600, usual.max_output))
        .max_requests(choose(1, 3, usual.max_requests))
        .max_consumers(choose(2, 2, usual.max_consumers))
        .max_outstanding(choose(3, 3, usual.max_outstanding))
        .max_body_size(choose(4, 40, usual.max_body_size))
        .max_assembly(choose(5, 16, usual.max_assembly))
        .max_header_size(choose(6, 16, usual.max_header_size))
}
