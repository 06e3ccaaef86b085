use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

/// A value that threads can wait on. Using it switches no threads, so it tells how things stand at
/// one exact moment.
#[derive(Default)]
pub struct Watched<T>(Arc<Mutex<(T, Vec<Waker>)>>);

impl<T> Clone for Watched<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Watched<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new((value, Vec::new()))))
    }

    pub fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&self.0.lock().unwrap().0)
    }

    pub fn update<R>(&self, update: impl FnOnce(&mut T) -> R) -> R {
        let (value, watchers) = &mut *self.0.lock().unwrap();
        watchers.drain(..).for_each(Waker::wake);
        update(value)
    }

    /// For a change that no watcher needs to hear of.
    pub fn update_quietly(&self, update: impl FnOnce(&mut T)) {
        update(&mut self.0.lock().unwrap().0);
    }

    /// Has `waker`, which must be one of shuttle's own, woken by the next update.
    pub fn watch(&self, waker: &Waker) {
        self.0.lock().unwrap().1.push(waker.clone());
    }

    pub fn wait_until(&self, is_done: impl Fn(&T) -> bool) {
        shuttle::future::block_on(poll_fn(|cx| {
            if self.read(&is_done) {
                return Poll::Ready(());
            }
            self.watch(cx.waker());
            Poll::Pending
        }));
    }
}
