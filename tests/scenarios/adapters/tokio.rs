use amqp_sansio_adapters::tokio::{connect, connect_lazy, connect_stream};
use tokio::net::TcpStream;

use super::asynchronous::*;

#[path = "../suite/mod.rs"]
pub mod suite;

/// The runtime ends with the scenario, as it does with `#[tokio::main]`.
pub fn block_on(scenario: impl Future<Output = ()>) {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(2).enable_all().build().unwrap().block_on(scenario);
}

fn spawn<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = T> {
    let task = tokio::spawn(task);
    async { task.await.unwrap() }
}
