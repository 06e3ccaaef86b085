//! The test broker's pure model, served by a thread of the schedule.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use amqp_sansio::Output;
use amqp_sansio_adapters::model::{self, Socket};
use amqp_sansio_broker::{Config, ConnectionId, Model};
use futures_io::{AsyncRead, AsyncWrite};

use super::{Watched, body, maybe_pass_time};

#[derive(Clone)]
pub struct Broker {
    pub model: Watched<Model>,
    is_stopped: Watched<bool>,
}

impl Broker {
    pub(super) fn start() -> Self {
        let model = Watched::new(Model::new(Config::new()).unwrap());
        let broker = Self { model, is_stopped: Watched::default() };
        let (served, mut peers) = (broker.clone(), Vec::new());
        shuttle::thread::spawn(move || {
            shuttle::future::block_on(poll_fn(|cx| served.poll(&mut peers, cx)));
        });
        broker
    }

    pub(super) fn stop(&self) {
        self.is_stopped.update(|is_stopped| *is_stopped = true);
    }

    /// Makes a queue that holds a series of `count` messages.
    pub fn fill(&self, queue: &str, count: usize, size: usize) {
        self.model.update(|model| {
            model.declare_queue("/", queue.into()).unwrap();
            (0..count).for_each(|number| model.seed(queue, body(number, size)).unwrap());
        });
    }

    pub fn declare(&self, queues: &[&str]) {
        queues.iter().for_each(|queue| self.fill(queue, 0, 0));
    }

    /// How many messages the queue has ready. They must be a series, whole and in order.
    pub fn series(&self, queue: &str) -> usize {
        let messages = self.model.read(|model| model.messages(queue).unwrap());
        for (number, message) in messages.iter().enumerate() {
            assert!(message.body() == body(number, message.body().len()), "{queue}: {number}");
        }
        messages.len()
    }

    /// How many messages the queue has, delivered or not.
    pub fn held(&self, queue: &str) -> usize {
        self.model.read(|model| held(model, queue))
    }

    /// Waits, with no time passing, until the queue has `count` messages, delivered or not.
    pub fn wait_until_it_holds(&self, queue: &str, count: usize) {
        self.model.wait_until(|model| held(model, queue) == count);
    }

    fn poll(&self, peers: &mut Vec<Peer>, cx: &mut Context<'_>) -> Poll<()> {
        if self.is_stopped.read(|is_stopped| *is_stopped) {
            return Poll::Ready(());
        }
        self.is_stopped.watch(cx.waker());
        while let Poll::Ready(socket) = model::poll_accept(cx) {
            let id = self.model.update(|model| model.connect(None));
            peers.push(Peer { id, socket, output: Output::default() });
        }
        peers.retain_mut(|peer| {
            let is_over = peer.poll(&self.model, cx).is_ready();
            if is_over {
                self.model.update(|model| model.disconnect(peer.id));
            }
            !is_over
        });
        Poll::Pending
    }
}

fn held(model: &Model, queue: &str) -> usize {
    model.queue(queue).map_or(0, |queue| queue.ready + queue.unsettled)
}

struct Peer {
    id: ConnectionId,
    socket: Socket,
    output: Output,
}

impl Peer {
    /// One write and one read. It is ready when the connection is over.
    fn poll(&mut self, model: &Watched<Model>, cx: &mut Context<'_>) -> Poll<()> {
        model.update_quietly(|model| model.take_output(self.id, &mut self.output));
        // Any later update brings another round, be it a test's or one of those below.
        model.watch(cx.waker());
        let output = Vec::from_iter(self.output.chunks().map(std::io::IoSlice::new));
        if !output.is_empty()
            && let Poll::Ready(Ok(count)) =
                Pin::new(&mut self.socket).poll_write_vectored(cx, &output)
        {
            self.output.advance(count);
            model.update(|model| model.advance_output(self.id, count));
        }
        if model.read(|model| model.is_finished(self.id)) {
            return Poll::Ready(());
        }
        let mut buffer = [0; 4096];
        match Pin::new(&mut self.socket).poll_read(cx, &mut buffer) {
            Poll::Ready(Ok(count @ 1..)) => {
                maybe_pass_time();
                model.update(|model| model.receive(self.id, &buffer[..count]));
                Poll::Pending
            }
            read => read.map(drop),
        }
    }
}
