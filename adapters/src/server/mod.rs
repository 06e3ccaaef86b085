//! The server side: read a client's requests, answer them, and deliver from any task.
//!
//! ```no_run
//! use amqp_sansio_adapters::server::{Event, ServerConnection};
//! use amqp_sansio_adapters::{ReplyCode, Result};
//!
//! // `connection` comes from a runtime's `accept`.
//! async fn serve(connection: ServerConnection) -> Result<()> {
//!     connection.authenticate(|login| login.is("admin", "secret")).await?;
//!     connection.accept_virtual_host()?;
//!     while let Some(event) = connection.recv().await? {
//!         match event {
//!             Event::Request { id, .. } => connection.accept(id).await?,
//!             Event::Publish(publish) => {
//!                 println!("{}", publish.display_body());
//!                 publish.id.map_or(Ok(()), |id| connection.confirm(id))?;
//!             }
//!             _ => {}
//!         }
//!     }
//!     Ok(())
//! }
//! ```

mod connection;
mod machine;
mod options;

pub use amqp_sansio::server::{Credentials, Event, Login, Publish, Settlement};
pub use connection::ServerConnection;
pub use options::ServerOptions;

#[cfg(feature = "tls")]
pub use crate::tls::server_config as tls_config_from_files;

pub(crate) type Shared = crate::engine::Shared<machine::ServerMachine>;
