//! A `Model` in virtual time. What a peer writes is dealt with at once, so silence can be asserted.

use std::cell::{RefCell, RefMut};
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::rc::Rc;

use amqp_sansio_broker::ConnectionId;

use super::*;

pub struct Simulation {
    model: Rc<RefCell<Model>>,
    now: Instant,
}

impl Simulation {
    pub fn new() -> Self {
        Self::with_config(Config::new())
    }

    pub fn with_config(config: Config) -> Self {
        Self { model: Rc::new(Model::new(config).unwrap().into()), now: Instant::ZERO }
    }

    pub fn model(&self) -> RefMut<'_, Model> {
        self.model.borrow_mut()
    }

    /// Lets time pass, and wakes the model only at the deadlines that it asks for.
    pub fn pass(&mut self, time: Duration) {
        self.now += time;
        let mut model = self.model();
        while let Some(at) = model.deadline().filter(|at| *at <= self.now) {
            model.set_time(at);
            assert_ne!(model.deadline(), Some(at), "the deadline does not move");
        }
        model.set_time(self.now);
    }

    /// The bodies that wait in a queue.
    pub fn ready(&self, queue: &str) -> String {
        labels(self.model().messages(queue).unwrap())
    }

    pub fn dial(&self, from: Option<SocketAddr>, login: ClientConfig) -> Peer {
        let id = self.model().connect(from);
        Peer::new(Link { model: self.model.clone(), id, output: Output::default() }, login)
    }

    pub fn connect(&self) -> Peer {
        self.dial(None, ClientConfig::new()).open().unwrap()
    }
}

struct Link {
    model: Rc<RefCell<Model>>,
    id: ConnectionId,
    output: Output,
}

impl Read for Link {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut model = self.model.borrow_mut();
        model.take_output(self.id, &mut self.output);
        if self.output.is_empty() && !model.is_finished(self.id) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let count = self.output.chunk().read(buffer)?;
        self.output.advance(count);
        model.advance_output(self.id, count);
        Ok(count)
    }
}

impl Write for Link {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.model.borrow_mut().receive(self.id, bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.model.borrow_mut().disconnect(self.id);
    }
}
