//! The server role: the application decides, and the core keeps the protocol straight.
//!
//! ```
//! use amqp_sansio::server::Event;
//! use amqp_sansio::{Error, Instant, ReplyCode, Server};
//!
//! fn on_input(server: &mut Server, mut input: &[u8], now: Instant) -> Result<(), Error> {
//!     while let Some(event) = server.receive(&mut input, now)? {
//!         match event {
//!             Event::Login(login) if login.is("admin", "secret") => server.accept_login()?,
//!             Event::Login(_) => server.refuse_login("wrong password", now)?,
//!             Event::VirtualHost(_) => server.accept_virtual_host()?,
//!             Event::Request { id, .. } => {
//!                 server.refuse(id, ReplyCode::ACCESS_REFUSED, "publish only", now)?;
//!             }
//!             Event::Publish(publish) => {
//!                 println!("{}", publish.display_body());
//!                 publish.id.map_or(Ok(()), |id| server.confirm(id))?;
//!             }
//!             _ => {}
//!         }
//!     }
//!     Ok(())
//! }
//! ```

mod commands;
mod config;
mod event;
mod handshake;
mod inbound;
mod login;

pub use config::ServerConfig;
pub use event::{Event, Publish, Settlement};
pub use login::{Credentials, Login};

use crate::{Connection, Table, Text};

/// The server end of a connection. [`Connection`] describes how to drive it.
pub type Server = Connection<ServerRole>;

/// Makes a [`Connection`] a [`Server`].
#[derive(Debug)]
pub struct ServerRole {
    handshake: handshake::HandshakeState,
    /// Emptied once they are sent.
    properties: Table<'static>,
    mechanisms: Text<'static>,
    virtual_host: Text<'static>,
    defer_closes: bool,
    legacy_features: bool,
    last_consumer_tag: u64,
}
