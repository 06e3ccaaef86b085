//! The stress test and the soak's traffic, compiled for each adapter.
//!
//! `wait!` is `.await`, or nothing when blocking.

#![allow(clippy::duplicate_mod, reason = "they are compiled once for each adapter")]

mod choppy;

#[path = "."]
pub mod on_threads {
    use amqp_sansio_adapters::blocking::{Channel, Confirmation, Connection, Transport, connect};
    use amqp_sansio_adapters::{Options, Result, Stream, blocking};
    use futures_lite::future::block_on as run;

    macro_rules! wait {
        ($call:expr) => {
            $call
        };
    }

    fn task(work: impl Future<Output = ()> + Send + 'static) -> impl Future<Output = ()> {
        let thread = std::thread::spawn(|| run(work));
        async { thread.join().unwrap() }
    }

    async fn connect_over(stream: impl Stream, options: Options) -> Result<Connection> {
        blocking::connect_stream(Transport::new(stream), options)
    }

    async fn outcome(confirmation: Confirmation) -> Result<()> {
        confirmation.wait()
    }

    mod stress;
    pub mod traffic;
}

macro_rules! wait {
    ($call:expr) => {
        $call.await
    };
}

/// What the async adapters have in common.
macro_rules! asynchronous {
    ($adapter:ident::$runtime:ident) => {
        use amqp_sansio_adapters::$adapter::{connect, $runtime};
        use amqp_sansio_adapters::{Channel, Connection, Options, Result, Stream};
        use std::convert::identity as outcome;

        async fn connect_over(stream: impl Stream, options: Options) -> Result<Connection> {
            let (connection, driver) = Connection::over($runtime, stream, options)?;
            drop(task(driver));
            connection.opened().await.map(|()| connection)
        }
    };
}

#[path = "."]
pub mod on_tokio {
    asynchronous!(tokio::Tokio);

    fn run(test: impl Future<Output = ()>) {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(3).enable_all().build().unwrap().block_on(test);
    }

    fn task(work: impl Future<Output = ()> + Send + 'static) -> impl Future<Output = ()> {
        let task = tokio::spawn(work);
        async { task.await.unwrap() }
    }

    mod stress;
    pub mod traffic;
}

#[path = "."]
pub mod on_smol {
    use smol::block_on as run;

    asynchronous!(smol::AsyncIo);

    /// Like the others' tasks, it goes on if its handle is dropped.
    fn task(work: impl Future<Output = ()> + Send + 'static) -> impl Future<Output = ()> {
        let (done, is_done) = smol::channel::bounded(1);
        let work = async move {
            work.await;
            let _ = done.try_send(());
        };
        smol::spawn(work).detach();
        async move { is_done.recv().await.expect("the task panicked") }
    }

    mod stress;
    pub mod traffic;
}

#[path = "."]
pub mod on_async_std {
    use async_std::task::{block_on as run, spawn as task};

    asynchronous!(async_std::AsyncIo);

    mod stress;
    pub mod traffic;
}
