use amqp_sansio_adapters::smol::{connect, connect_lazy, connect_stream};
pub use smol::block_on;
use smol::net::TcpStream;
use smol::spawn;

use super::asynchronous::*;

#[path = "../suite/mod.rs"]
pub mod suite;
