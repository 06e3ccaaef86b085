//! A runtime on shuttle's executor, whose wakers and clock check where they are run.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use amqp_sansio_adapters::{BoxFuture, Driver, Runtime, Socket, model};

use super::{Watched, run_as_application};

pub struct Executor;

impl Runtime for Executor {
    fn now(&self) -> Instant {
        run_as_application();
        model::now()
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<()> {
        run_as_application();
        let timer = model::Timer::new(deadline);
        Box::pin(poll_fn(move |cx| timer.poll(cx.waker())))
    }

    fn connect(&self, _: SocketAddr) -> BoxFuture<io::Result<Box<dyn Socket>>> {
        Box::pin(async { Ok(Box::new(model::dial()) as _) })
    }

    fn allows_direct_io(&self) -> bool {
        true
    }
}

struct Checked(Waker);

impl Wake for Checked {
    fn wake(self: Arc<Self>) {
        run_as_application();
        model::preempt();
        self.0.wake_by_ref();
    }
}

impl Drop for Checked {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            run_as_application();
        }
    }
}

/// Each poll has a waker of its own, so whoever keeps one is also the one to drop it.
fn poll_checked<T>(
    future: std::pin::Pin<&mut impl Future<Output = T>>,
    cx: &Context<'_>,
) -> Poll<T> {
    future.poll(&mut Context::from_waker(&Arc::new(Checked(cx.waker().clone())).into()))
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    shuttle::future::block_on(poll_fn(|cx| poll_checked(future.as_mut(), cx)))
}

/// A driver on a thread of its own.
pub struct Task {
    is_cancelled: Watched<bool>,
}

impl Task {
    pub fn spawn(driver: Driver) -> Self {
        let task = Self { is_cancelled: Watched::default() };
        let is_cancelled = task.is_cancelled.clone();
        shuttle::thread::spawn(move || {
            let mut driver = pin!(driver);
            shuttle::future::block_on(poll_fn(|cx| {
                if is_cancelled.read(|is_cancelled| *is_cancelled) {
                    return Poll::Ready(());
                }
                is_cancelled.watch(cx.waker());
                poll_checked(driver.as_mut(), cx)
            }));
        });
        task
    }

    /// Has the driver dropped between two polls, as a runtime that stops does.
    pub fn cancel(&self) {
        self.is_cancelled.update(|is_cancelled| *is_cancelled = true);
    }
}
