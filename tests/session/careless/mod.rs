//! An application that drops calls, consumers, channels and deliveries at any moment, and checks
//! what the session promises even so. The fuzz target includes it too, and supplies `crate::trace`.
//!
//! A new kind of call goes in `calls`, is chosen in `history`, and has its promise in `checks`.

mod application;
mod calls;
mod checks;
mod history;
mod messages;
mod neighbour;
#[allow(dead_code, reason = "recovery's tests use the rest")]
#[path = "../../recovery/support/network.rs"]
mod network;
mod tap;
mod world;

pub use self::application::Application;
pub use self::calls::Call;
pub use self::history::{Choices, History};
pub use self::neighbour::delete_queue;
pub use self::network::{Cut, Direction, Loss};
pub use self::world::{World, settings};

/// Its messages are acked, and none may be lost.
pub const JOBS: &str = "jobs";
/// Its consumers are no-ack.
pub const FEED: &str = "feed";
/// It is deleted now and then.
pub const SCRATCH: &str = "scratch";
/// The neighbour answers the remote calls that come here.
pub const SERVICE: &str = "service";
/// No queue or exchange has this name.
pub const MISSING: &str = "missing";
