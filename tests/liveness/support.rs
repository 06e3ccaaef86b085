//! What the scenarios share, whatever their adapter.

use std::cell::Cell;
use std::fmt;
use std::io::{self, Write};
use std::panic::AssertUnwindSafe;
use std::pin::pin;
pub use std::sync::atomic::Ordering::SeqCst;
pub use std::sync::atomic::{AtomicBool, AtomicUsize};
pub use std::sync::{Arc, Mutex, OnceLock};
use std::task::Context;
pub use std::thread::sleep;
pub use std::time::{Duration, Instant};

pub use amqp_sansio_adapters::method::{BasicConsume, BasicDeliver, QueueDeclare};
pub use amqp_sansio_adapters::{Content, Options, Policy, ReplyCode};
use cooked_waker::{IntoWaker, Wake, WakeRef};
use futures_lite::FutureExt;

pub use crate::harness::{Finished, Launcher, checkpoint, url};
pub use crate::peer::{Peer, REFUSED};

/// How long anything that should happen at once is waited for.
pub const PATIENCE: Duration = Duration::from_secs(8);
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// One message's worth of computing. A sleep starves an executor just as well.
pub const WORK: Duration = Duration::from_millis(50);
/// So many messages are three heartbeat periods of work, and a peer gives up after two.
pub const MESSAGES: usize = 60;
/// More than a socket's buffers hold.
pub const HUGE: usize = 8 << 20;
pub const TICK: Duration = Duration::from_millis(5);

pub fn run_plainly(main: crate::harness::Main) {
    futures_lite::future::block_on(main);
}

/// Waits for a condition, and holds on to the thread meanwhile.
#[track_caller]
pub fn block_until(what: impl fmt::Display, mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_done() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(TICK);
    }
}

/// Options under which silence is noticed soon, and a loss is not covered up.
pub fn strict(options: Options) -> Options {
    options.heartbeat(HEARTBEAT).recovery(Policy::off()).call_timeout(PATIENCE)
}

/// Asserts that a broker would have kept the peer's one connection all along.
#[track_caller]
pub fn assert_never_silent(peer: &Peer) {
    let heard = peer.heard();
    assert!(heard.longest_silence < 2 * HEARTBEAT, "the client missed its heartbeats: {heard:?}");
    assert_eq!((heard.opened, heard.lost), (1, 0), "{heard:?}");
}

/// Unwinds with no report, since printing a backtrace can take seconds.
pub fn planned_panic() {
    std::panic::resume_unwind(Box::new("this panic is part of the test"));
}

pub async fn panics(work: impl Future) -> bool {
    AssertUnwindSafe(work).catch_unwind().await.is_err()
}

/// Code of the application's, for the library to run. It does nothing until it is armed.
#[derive(Clone, Default)]
pub struct Hook {
    action: Arc<OnceLock<Box<dyn Fn() + Send + Sync>>>,
    runs: Arc<AtomicUsize>,
}

impl Hook {
    pub fn new<T>(action: impl Fn() -> T + Send + Sync + 'static) -> Self {
        let hook = Self::default();
        hook.arm(action);
        hook
    }

    pub fn panicking() -> Self {
        Self::new(planned_panic)
    }

    pub fn arm<T>(&self, action: impl Fn() -> T + Send + Sync + 'static) {
        assert!(self.action.set(Box::new(move || drop(action()))).is_ok());
    }

    /// Does nothing within another hook, since the handle that one calls may come back here.
    pub fn run(&self) {
        thread_local!(static IS_RUNNING: Cell<bool> = const { Cell::new(false) });
        struct Running;
        impl Drop for Running {
            fn drop(&mut self) {
                IS_RUNNING.set(false);
            }
        }
        if let Some(action) = self.action.get()
            && !IS_RUNNING.replace(true)
        {
            let _running = Running;
            self.runs.fetch_add(1, SeqCst);
            action();
        }
    }

    pub fn has_run(&self) -> bool {
        self.runs.load(SeqCst) > 0
    }
}

/// What is done to a waker.
#[derive(Clone, Copy, PartialEq)]
pub enum WakerUse {
    Wake,
    Clone,
    Drop,
}

/// Polls `work` with a waker that runs `hook` at each use of one kind.
pub async fn with_hooked_waker<T>(when: WakerUse, hook: &Hook, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    std::future::poll_fn(|cx| {
        let waker = HookedWaker { task: cx.waker().clone(), when, hook: hook.clone() };
        work.as_mut().poll(&mut Context::from_waker(&Box::new(waker).into_waker()))
    })
    .await
}

struct HookedWaker {
    task: std::task::Waker,
    when: WakerUse,
    hook: Hook,
}

impl HookedWaker {
    fn note(&self, what: WakerUse) {
        if what == self.when {
            self.hook.run();
        }
    }
}

impl WakeRef for HookedWaker {
    fn wake_by_ref(&self) {
        self.task.wake_by_ref();
        self.note(WakerUse::Wake);
    }
}

impl Wake for HookedWaker {}

impl Clone for HookedWaker {
    fn clone(&self) -> Self {
        self.note(WakerUse::Clone);
        Self { task: self.task.clone(), when: self.when, hook: self.hook.clone() }
    }
}

impl Drop for HookedWaker {
    fn drop(&mut self) {
        self.note(WakerUse::Drop);
    }
}

/// A log's writer that gives each line to a function.
#[derive(Clone)]
pub struct Lines<F>(pub F);

impl<F: Fn(&str)> Write for Lines<F> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0(&String::from_utf8_lossy(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The usual subscriber, at DEBUG, with its lines given to `write`.
pub fn subscriber(write: impl Fn(&str) + Clone + Send + Sync + 'static) -> tracing::Dispatch {
    let builder = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
    builder.with_writer(move || Lines(write.clone())).into()
}

pub fn log_to(write: impl Fn(&str) + Clone + Send + Sync + 'static) {
    tracing::dispatcher::set_global_default(subscriber(write)).unwrap();
}
