//! One file of scenarios, compiled for each runtime. `wait!` is `.await`, or nothing when blocking.

#![allow(clippy::duplicate_mod)]

macro_rules! wait {
    ($call:expr) => {
        $call.await
    };
}

#[path = "."]
mod on_tokio {
    use amqp_sansio_adapters::{self as handles, tokio as adapter};

    fn run(test: impl Future<Output = ()>) {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(2).enable_all().build().unwrap().block_on(test);
    }

    fn task<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> super::Task<T> {
        let task = tokio::spawn(work);
        Box::pin(async { task.await.unwrap() })
    }

    fn adopt(socket: std::net::TcpStream) -> tokio::net::TcpStream {
        socket.set_nonblocking(true).and_then(|()| socket.try_into()).unwrap()
    }

    mod scenarios;
}

#[path = "."]
mod on_smol {
    use amqp_sansio_adapters::{self as handles, smol as adapter};
    use smol::{block_on as run, spawn as task};

    fn adopt(socket: std::net::TcpStream) -> smol::net::TcpStream {
        socket.try_into().unwrap()
    }

    mod scenarios;
}

#[path = "."]
mod on_async_std {
    use amqp_sansio_adapters::{self as handles, async_std as adapter};
    use async_std::task::{block_on as run, spawn as task};

    fn adopt(socket: std::net::TcpStream) -> async_std::net::TcpStream {
        socket.into()
    }

    mod scenarios;
}

#[path = "."]
mod on_threads {
    use std::convert::identity as adopt;

    use amqp_sansio_adapters::{blocking as adapter, blocking as handles};
    use futures_lite::future::block_on as run;

    macro_rules! wait {
        ($call:expr) => {
            $call
        };
    }

    fn task<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> super::Task<T> {
        let thread = std::thread::spawn(|| run(work));
        Box::pin(async { thread.join().unwrap() })
    }

    mod scenarios;
}

type Task<T> = amqp_sansio_adapters::BoxFuture<T>;
