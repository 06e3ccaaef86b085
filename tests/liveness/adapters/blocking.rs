use std::convert::identity as adopt;
use std::time::Duration;

use amqp_sansio_adapters::Result;
use amqp_sansio_adapters::blocking::{
    Channel, Confirmation, Connection, ServerConnection, accept, connect, connect_stream,
};
use futures_lite::future::block_on;

use crate::harness::{self, Test};

macro_rules! wait {
    ($call:expr) => {
        $call
    };
}

#[path = "../suite/mod.rs"]
mod suite;

pub fn tests() -> Vec<Test> {
    harness::on("blocking", block_on, suite::scenarios())
}

fn spawn<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = T> {
    let thread = std::thread::spawn(|| block_on(task));
    async { thread.join().unwrap() }
}

async fn pause(time: Duration) {
    std::thread::sleep(time);
}

async fn outcome(confirmation: Confirmation) -> Result<()> {
    confirmation.wait()
}
