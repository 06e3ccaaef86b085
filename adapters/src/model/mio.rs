//! As much of mio as the blocking adapter uses, so that its reactor is checked as it is written.

use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Mutex};
use std::task;
use std::time::Duration;

pub(crate) use ::mio::{Interest, Token};

use super::socket::{Edges, Readiness};
use super::{Socket, Timer, clock, network, preempt};

pub(crate) mod event {
    pub(crate) trait Source: std::borrow::Borrow<super::Socket> {}

    impl Source for super::Socket {}
}

pub(crate) mod net {
    pub(crate) use super::super::{Socket as TcpStream, Socket as UnixStream};
}

impl Socket {
    pub(crate) fn connect(_: std::net::SocketAddr) -> io::Result<Self> {
        Ok(network::dial())
    }

    pub(crate) fn from_std(stream: impl Into<std::os::fd::OwnedFd>) -> Self {
        network::take_back(stream.into())
    }

    pub(crate) fn take_error(&self) -> io::Result<Option<io::Error>> {
        Ok(None)
    }

    pub(crate) fn peer_addr(&self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Default)]
pub(crate) struct Registry(Arc<Mutex<Sources>>);

/// A source replaces the one that had its token.
type Sources = std::collections::BTreeMap<Token, Arc<Readiness>>;

impl Registry {
    pub(crate) fn try_clone(&self) -> io::Result<Self> {
        Ok(self.clone())
    }

    pub(crate) fn register(
        &self,
        socket: &mut impl event::Source,
        token: Token,
        _: Interest,
    ) -> io::Result<()> {
        let socket: &Socket = (*socket).borrow();
        self.0.lock().unwrap().insert(token, socket.own.clone());
        Ok(())
    }
}

pub(crate) struct Waker(Arc<Readiness>);

impl Waker {
    pub(crate) fn new(registry: &Registry, token: Token) -> io::Result<Self> {
        Ok(Self(registry.0.lock().unwrap().entry(token).or_default().clone()))
    }

    pub(crate) fn wake(&self) -> io::Result<()> {
        preempt();
        self.0.raise(Edges::READABLE);
        Ok(())
    }
}

pub(crate) struct Poll(Registry);

impl Poll {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(Registry::default()))
    }

    pub(crate) fn registry(&self) -> &Registry {
        &self.0
    }

    pub(crate) fn poll(
        &mut self,
        events: &mut Events,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        let timer = timeout.map(|timeout| Timer::new(clock::now() + timeout));
        preempt();
        shuttle::future::block_on(poll_fn(|cx| {
            let sources = self.0.0.lock().unwrap();
            let ready = sources.iter().filter_map(|(token, source)| {
                source.take(cx.waker()).map(|edges| Event(*token, edges))
            });
            events.0 = ready.collect();
            match &timer {
                _ if !events.0.is_empty() => task::Poll::Ready(()),
                Some(timer) => timer.poll(cx.waker()),
                None => task::Poll::Pending,
            }
        }));
        Ok(())
    }
}

pub(crate) struct Events(Vec<Event>);

impl Events {
    pub(crate) fn with_capacity(_: usize) -> Self {
        Self(Vec::new())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Event> {
        self.0.iter()
    }
}

pub(crate) struct Event(Token, Edges);

impl Event {
    pub(crate) fn token(&self) -> Token {
        self.0
    }

    pub(crate) fn is_readable(&self) -> bool {
        self.1.readable
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.1.writable
    }

    pub(crate) fn is_read_closed(&self) -> bool {
        self.1.closed
    }

    pub(crate) fn is_write_closed(&self) -> bool {
        self.1.closed
    }

    pub(crate) fn is_error(&self) -> bool {
        false
    }
}
