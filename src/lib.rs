//! AMQP 0-9-1 as a pure state machine, for clients and servers.
//!
//! Bytes and time go in; bytes and events come out. The crate is `no_std` and has no socket, clock,
//! thread or lock, so it fits any runtime or none. This is a whole client, which publishes one
//! message and waits for its confirm:
//!
//! ```no_run
//! use std::io::{ErrorKind, Read, Write};
//! use std::net::TcpStream;
//! use std::time::Duration;
//!
//! use amqp_sansio::client::Event;
//! use amqp_sansio::method::{BasicPublish, ConfirmSelect, QueueDeclare};
//! use amqp_sansio::{Client, Instant, Uri};
//!
//! let uri: Uri = "amqp://guest:guest@localhost".parse()?;
//! let mut socket = TcpStream::connect((uri.host.as_str(), uri.port))?;
//! let origin = std::time::Instant::now();
//! let now = || Instant::from(origin.elapsed());
//! let mut client = Client::new(&uri.config, now())?;
//! let mut buffer = [0; 8192];
//!
//! loop {
//!     while client.has_output() {
//!         let written = socket.write(client.output())?;
//!         client.advance_output(written);
//!     }
//!     if client.is_finished() {
//!         break;
//!     }
//!
//!     let wait = client.deadline().map(|at| (at - now()).max(Duration::from_millis(1)));
//!     socket.set_read_timeout(wait)?;
//!     let mut input = match socket.read(&mut buffer) {
//!         Ok(0) => break client.handle_eof()?,
//!         Ok(read) => &buffer[..read],
//!         Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => &[],
//!         Err(e) => return Err(e.into()),
//!     };
//!
//!     while let Some(event) = client.receive(&mut input, now())? {
//!         match event {
//!             Event::Opened => {
//!                 let channel = client.open_channel()?;
//!                 client.request(channel, QueueDeclare::new("jobs"))?;
//!                 client.request(channel, ConfirmSelect::default())?;
//!                 client.publish(channel, &BasicPublish::new("", "jobs"), "Hello World!")?;
//!             }
//!             Event::Confirmed(confirmation) => {
//!                 println!("{:?}", confirmation.outcome);
//!                 client.close(now());
//!             }
//!             _ => {}
//!         }
//!     }
//!     client.handle_timeout(now())?;
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | Talk to a broker | [`Client`], [`client::Event`], [`method`] |
//! | Reconnect and fail over | [`recovery`] |
//! | Write a server | [`Server`], [`server`] |
//! | Write a proxy | Each role's `Event::into_command` and `relay`, and [`Command`] |
//! | Decode or make frames, with no connection | [`wire`] |

#![no_std]
#![cfg_attr(docsrs, feature(doc_cfg))]

extern crate alloc;

pub mod client;
mod connection;
mod error;
pub mod recovery;
pub mod server;
pub mod session;
mod settings;
mod sorted_map;
mod time;
mod topology;
mod uri;
pub mod wire;

pub use bytes::Bytes;

pub use client::{Client, ClientConfig};
pub use connection::{
    ChannelId, ChannelMode, CloseReason, Command, Connection, Content, Death, DeathReason,
    DeliveryTag, IntoProperties, Limit, Limits, Message, Output, PublishId, RequestId, Role,
    Tuning, Verdict,
};
pub use error::{Error, Fault, Stage, TransportError};
pub use server::{Server, ServerConfig};
pub use time::Instant;
pub use topology::Topology;
pub use uri::{TlsParameters, Uri, UriError};
pub use wire::{
    Array, Decimal, ExchangeKind, Method, MethodKind, Overflow, Properties, PropertiesRef,
    ReplyCode, Secret, Side, StreamOffset, Table, TableRef, Text, TextRef, ToField, Value, method,
};

/// Compiles the manual's snippets.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/client.md")]
    struct Client;
    #[doc = include_str!("../docs/configuration.md")]
    struct Configuration;
    #[doc = include_str!("../docs/event-loop.md")]
    struct EventLoop;
    #[doc = include_str!("../docs/server.md")]
    struct Server;
    #[doc = include_str!("../docs/test-broker.md")]
    struct TestBroker;
}
