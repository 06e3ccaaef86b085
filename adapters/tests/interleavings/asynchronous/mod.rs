//! The async handles, with the driver as a task and each caller on a thread of its own.

mod dropped_driver;
mod room;
#[path = "../scenarios/mod.rs"]
mod scenarios;

use amqp_sansio_adapters::{Channel, Confirmation, Connection, Driver, Options, Result, model};

use crate::support::{Executor, Task, block_on, maybe_pass_time};

fn start(made: Result<(Connection, Driver)>) -> (Connection, Task) {
    let (connection, driver) = made.unwrap();
    let task = Task::spawn(driver);
    wait(connection.opened()).unwrap();
    (connection, task)
}

fn connect(options: Options) -> Connection {
    start(Connection::dial(Executor, options)).0
}

fn connect_stream(options: Options) -> Connection {
    start(Connection::over(Executor, model::dial(), options)).0
}

fn wait<T>(call: impl Future<Output = T>) -> T {
    let output = block_on(call);
    maybe_pass_time();
    output
}

fn confirmed(confirmation: Confirmation) -> Result<()> {
    wait(confirmation)
}
