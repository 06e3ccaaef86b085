use amqp_sansio_adapters::async_std::{accept, connect, connect_stream};
use async_std::task::{block_on, sleep as pause, spawn};

use super::asynchronous::*;
use crate::harness::{self, Test};

#[path = "../suite/mod.rs"]
mod suite;
#[path = "../suite/wakers.rs"]
mod wakers;

pub fn tests() -> Vec<Test> {
    let scenarios = suite::scenarios().into_iter().chain(wakers::scenarios());
    harness::on("async_std", block_on, scenarios.collect())
}

fn adopt(socket: std::net::TcpStream) -> async_std::net::TcpStream {
    socket.into()
}
