//! An AMQP 0-9-1 client and server for tokio, smol, async-std and blocking code.
//!
//! Turn on the feature of your runtime, and call its `connect`. The handles are the same on all.
//!
//! ```no_run
//! # #[cfg(feature = "tokio")]
//! # async fn example() -> amqp_sansio_adapters::Result<()> {
//! let connection = amqp_sansio_adapters::tokio::connect("amqp://localhost").await?;
//! let channel = connection.open_channel().await?;
//! channel.declare_queue("jobs").await?;
//!
//! let confirmation = channel.publish("", "jobs", "Hello World!").await?;
//! confirmation.await?;
//!
//! let mut consumer = channel.consume("jobs").await?;
//! if let Some(delivery) = consumer.recv().await? {
//!     println!("{}", delivery.display_body());
//!     delivery.ack()?;
//! }
//! connection.close().await
//! # }
//! ```
//!
//! | Feature | Gives |
//! |---|---|
//! | `tokio`, `smol`, `async-std` | The module of that name |
//! | `blocking` | The `blocking` module, which needs no async runtime |
//! | `tls` (default) | `amqps://`, through rustls |
//! | `parking_lot` (default) | A lock that makes small publishes faster on threaded runtimes, for six more crates |
//!
//! # Cancel safety
//!
//! Every future here may be dropped at any point. A dropped call may still take effect on the
//! broker, but its reply is consumed, and a channel, consumer or message that it would have handed
//! over is closed, cancelled or requeued.

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(any(feature = "smol", feature = "async-std"))]
mod async_io;
#[cfg(feature = "async-std")]
pub mod async_std;
mod backend;
#[cfg(feature = "blocking")]
pub mod blocking;
mod client;
mod engine;
#[cfg(any(feature = "tokio", feature = "smol", feature = "async-std"))]
mod entry_points;
mod error;
#[cfg(shuttle)]
pub mod model;
mod options;
pub mod server;
#[cfg(feature = "smol")]
pub mod smol;
mod tls;
#[cfg(feature = "tokio")]
pub mod tokio;

pub use amqp_sansio;
pub use amqp_sansio::client::{Auth, AuthError, Mechanism, Returned};
pub use amqp_sansio::recovery::{Credentials, Entity, Policy};
pub use amqp_sansio::session::Settled;
pub use amqp_sansio::wire::{
    ArrayRef, DecodeError, EncodeError, Entries, EntryKey, FrameKind, MethodId, Property,
    TableError, Values,
};
pub use amqp_sansio::{
    Array, Bytes, ChannelId, ClientConfig, CloseReason, Command, Content, Death, DeathReason,
    Decimal, DeliveryTag, ExchangeKind, Fault, IntoProperties, Limit, Limits, Message, Method,
    MethodKind, Overflow, Properties, PropertiesRef, PublishId, ReplyCode, RequestId, Secret,
    ServerConfig, Side, Stage, StreamOffset, Table, TableRef, Text, TextRef, TlsParameters,
    ToField, Topology, TransportError, Tuning, Uri, UriError, Value, Verdict, method,
};
#[cfg(feature = "tls")]
pub use rustls;

pub use backend::ConnectionEvent;
pub use client::{
    Channel, Confirmation, Connection, Consumer, ConsumerEnd, Delivery, Events, Queue, RpcClient,
    SettlementProbe,
};
pub use engine::{BoxFuture, Driver, Runtime, Socket, Stream};
pub use error::{Error, Result};
pub use options::{IntoOptions, Options};
pub use server::{ServerConnection, ServerOptions};
pub use socket2;
