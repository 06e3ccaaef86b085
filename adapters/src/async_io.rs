//! The socket and the timer of smol and async-std, which both run on async-io's reactor.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::time::Instant;

use async_io::{Async, Timer};

use crate::{BoxFuture, Runtime, Socket};

/// async-io as a [`Runtime`]. Its reactor runs by itself, so it suits any executor.
#[derive(Clone, Copy, Debug, Default)]
pub struct AsyncIo;

impl Runtime for AsyncIo {
    fn sleep_until(&self, deadline: Instant) -> BoxFuture<()> {
        Box::pin(async move {
            Timer::at(deadline).await;
        })
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<io::Result<Box<dyn Socket>>> {
        Box::pin(async move { Ok(Box::new(Async::<TcpStream>::connect(address).await?) as _) })
    }
}

impl Socket for Async<TcpStream> {
    fn system(&self) -> socket2::SockRef<'_> {
        self.into()
    }
}
