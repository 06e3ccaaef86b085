//! The client role: its configuration, commands and events.

mod brand;
mod commands;
mod config;
mod early;
mod event;
mod fingerprint;
mod forwarding;
mod handshake;
mod inbound;
mod layering;
mod pipeline;
mod replies;
mod returns;
mod sasl;

use alloc::boxed::Box;

pub use config::ClientConfig;
pub(crate) use early::Unsent;
pub use event::{Confirmation, Delivery, Event, Outcome, Returned};
pub use sasl::{Auth, AuthError, Mechanism};

use crate::{Connection, Text};

/// The client end of a connection. [`Connection`] describes how to drive it.
pub type Client = Connection<ClientRole>;

/// Makes a [`Connection`] a [`Client`].
pub struct ClientRole {
    /// The state of the handshake. It is dropped, and its secrets with it, when the handshake is
    /// done.
    handshake: Option<Box<handshake::Handshake>>,
    blocked: Option<Text<'static>>,
    brand: brand::Brand,
    kept: Option<Box<early::Kept>>,
}

impl core::fmt::Debug for ClientRole {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("ClientRole").finish_non_exhaustive()
    }
}

/// The pseudo-queue of RabbitMQ's direct reply-to.
pub(crate) const REPLY_TO: &str = "amq.rabbitmq.reply-to";
