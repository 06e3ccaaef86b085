use amqp_sansio_adapters::tokio::{accept, connect, connect_stream};
use tokio::runtime::Builder;
use tokio::time::sleep as pause;

use super::asynchronous::*;
use crate::harness::{self, Main, Test};

#[path = "../suite/mod.rs"]
mod suite;
#[path = "../suite/wakers.rs"]
mod wakers;

pub fn tests() -> Vec<Test> {
    let on = |name, run| {
        harness::on(name, run, suite::scenarios().into_iter().chain(wakers::scenarios()).collect())
    };
    let flavours = [
        on("tokio_current_thread", |main| run(&mut Builder::new_current_thread(), main)),
        on("tokio_one_worker", |main| run(Builder::new_multi_thread().worker_threads(1), main)),
        on("tokio_four_workers", |main| run(Builder::new_multi_thread().worker_threads(4), main)),
    ];
    flavours.into_iter().flatten().collect()
}

/// The runtime ends with the scenario, as it does with `#[tokio::main]`.
fn run(builder: &mut Builder, main: Main) {
    builder.enable_all().build().unwrap().block_on(main);
}

fn spawn<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = T> {
    let task = tokio::spawn(task);
    async { task.await.unwrap() }
}

fn adopt(socket: std::net::TcpStream) -> tokio::net::TcpStream {
    socket.set_nonblocking(true).and_then(|()| socket.try_into()).unwrap()
}
