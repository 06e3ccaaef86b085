use amqp_sansio_adapters::async_std::{connect, connect_lazy, connect_stream};
use async_std::net::TcpStream;
pub use async_std::task::block_on;
use async_std::task::spawn;

use super::asynchronous::*;

#[path = "../suite/mod.rs"]
pub mod suite;
