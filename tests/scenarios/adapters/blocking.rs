use std::net::TcpStream;

use amqp_sansio_adapters::Result;
use amqp_sansio_adapters::blocking::{
    Channel, Confirmation, Connection, Consumer, Events, connect, connect_lazy, connect_stream,
};
pub use futures_lite::future::block_on;

macro_rules! wait {
    ($call:expr) => {
        $call
    };
}

#[path = "../suite/mod.rs"]
pub mod suite;

fn spawn<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = T> {
    let thread = std::thread::spawn(|| block_on(task));
    async { thread.join().unwrap() }
}

async fn outcome(confirmation: Confirmation) -> Result<()> {
    confirmation.wait()
}
