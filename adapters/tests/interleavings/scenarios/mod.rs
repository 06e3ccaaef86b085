//! What holds for both kinds of handle. The module that includes this says how to connect and wait.

mod application_code;
mod calls;
mod closing;
mod exit;
mod output;

use shuttle::thread::{self, JoinHandle};

use super::{Channel, Connection, confirmed, connect, connect_stream, wait};
use crate::support::{Watched, body, choose};

pub(super) fn on_thread<H: Clone + Send + 'static>(
    handle: &H,
    work: impl FnOnce(H) + Send + 'static,
) -> JoinHandle<()> {
    let handle = handle.clone();
    thread::spawn(move || work(handle))
}

pub(super) fn join(threads: impl IntoIterator<Item = JoinHandle<()>>) {
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

/// Publishes a series, and waits for nothing but room.
fn publish(channel: &Channel, queue: &str, count: usize, size: usize) {
    for number in 0..count {
        wait(channel.publish("", queue, body(number, size))).unwrap();
    }
}

/// A thread that publishes a series, with or without confirms, until it is done or refused.
pub(super) struct Publisher {
    accepted: Watched<usize>,
    thread: JoinHandle<()>,
}

impl Publisher {
    /// More than a caller may write by itself.
    const COUNT: usize = 10;

    pub(super) fn start(connection: &Connection, queue: &'static str) -> Self {
        let channel = match choose(2) {
            0 => wait(connection.open_channel()).unwrap(),
            _ => wait(connection.open_channel_without_confirms()).unwrap(),
        };
        let accepted = Watched::default();
        let thread = on_thread(&accepted, move |accepted| {
            for number in 0..Self::COUNT {
                let published = channel.publish("", queue, body(number, 1000));
                if wait(published).is_err() {
                    return;
                }
                accepted.update(|accepted| *accepted += 1);
            }
        });
        Self { accepted, thread }
    }

    pub(super) fn accepted(&self) -> usize {
        self.accepted.read(|accepted| *accepted)
    }

    /// Waits until it has come to some point of its series.
    pub(super) fn wait_for_some(&self) {
        let count = choose(Self::COUNT + 1);
        self.accepted.wait_until(|accepted| *accepted >= count);
    }

    /// Gives how many of its messages were accepted.
    pub(super) fn join(self) -> usize {
        self.thread.join().unwrap();
        self.accepted.read(|accepted| *accepted)
    }
}
