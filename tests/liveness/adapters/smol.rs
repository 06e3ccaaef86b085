use amqp_sansio_adapters::smol::{accept, connect, connect_stream};
use smol::spawn;

use super::asynchronous::*;
use crate::harness::{self, Test};

#[path = "../suite/mod.rs"]
mod suite;
#[path = "../suite/wakers.rs"]
mod wakers;

pub fn tests() -> Vec<Test> {
    let scenarios = suite::scenarios().into_iter().chain(wakers::scenarios());
    harness::on("smol", smol::block_on, scenarios.collect())
}

fn adopt(socket: std::net::TcpStream) -> smol::net::TcpStream {
    socket.try_into().unwrap()
}

async fn pause(time: std::time::Duration) {
    smol::Timer::after(time).await;
}
