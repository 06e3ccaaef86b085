//! One end with its clock and its events, scripts for its peer, and two ends joined.

mod end;
mod pair;
mod script;

use std::fmt::Debug;

pub use std::time::Duration;

pub use amqp_sansio::client::{ClientRole, Delivery, Event as ClientEvent, Outcome};
pub use amqp_sansio::method::*;
pub use amqp_sansio::server::{Event as ServerEvent, Publish, ServerRole};
pub use amqp_sansio::wire::{ContentHeader, Frame, FrameKind, Payload, ProtocolHeader};
pub use amqp_sansio::*;

pub use self::{end::*, pair::*, script::*};

pub const T0: Instant = Instant::ZERO;
pub const HEADER: &[u8] = &ProtocolHeader::AMQP_0_9_1.0;

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn at(seconds: u64) -> Instant {
    secs(seconds).into()
}

/// Matches `$value` against a pattern, and gives what follows the arrow.
macro_rules! must_match {
    ($value:expr, $pattern:pat $(if $guard:expr)? $(=> $result:expr)?) => {
        match $value {
            $pattern $(if $guard)? => { $($result)? }
            ref other => panic!("expected {}, found {other:?}", stringify!($pattern $(if $guard)?)),
        }
    };
}
pub(crate) use must_match;

#[track_caller]
pub fn only<T: Debug>(mut items: Vec<T>) -> T {
    assert_eq!(items.len(), 1, "expected one of {items:?}");
    items.remove(0)
}

#[track_caller]
pub fn misuse<T: Debug>(result: Result<T, Error>) -> Fault {
    must_match!(result, Err(Error::Misuse(fault)) => fault)
}

#[track_caller]
pub fn too_early<T: Debug>(result: Result<T, Error>) -> Fault {
    must_match!(result, Err(Error::TryLater(fault)) => fault)
}

/// The code of the close that refused a call on a channel.
#[track_caller]
pub fn channel_closed<T: Debug>(result: Result<T, Error>) -> u16 {
    must_match!(result, Err(Error::ChannelClosed(reason)) => reason.code.0)
}

/// The code of the close that refused a call on a connection.
#[track_caller]
pub fn connection_closed<T: Debug>(result: Result<T, Error>) -> u16 {
    must_match!(result, Err(Error::ConnectionClosed(reason)) => reason.code.0)
}

/// Bytes in which a misplaced piece shows.
pub fn pattern(size: usize) -> Vec<u8> {
    (0..size).map(|index| (index % 251) as u8).collect()
}

pub fn padding(size: usize) -> Properties {
    Properties::new().with_header("padding", "x".repeat(size).as_str())
}
