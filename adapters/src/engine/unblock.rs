use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::sync::{Mutex, lock, thread};

/// Runs a name lookup, a file read, a credentials provider or a SASL mechanism on a thread of its
/// own, so that no executor is blocked and a deadline can abandon it.
pub(crate) async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let slot = Arc::new(Mutex::new((None, Waker::noop().clone())));
    let filled = slot.clone();
    thread::Builder::new().name("amqp-connect".into()).spawn(move || {
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        let mut slot = lock(&filled);
        slot.0 = Some(result);
        let waker = std::mem::replace(&mut slot.1, Waker::noop().clone());
        drop(slot);
        waker.wake();
    })?;
    let result = poll_fn(|cx| {
        let mut waker = cx.waker().clone();
        let mut slot = lock(&slot);
        std::mem::swap(&mut slot.1, &mut waker);
        slot.0.take().map_or(Poll::Pending, Poll::Ready)
    });
    result.await.map_err(|_| io::Error::other("it panicked"))
}
