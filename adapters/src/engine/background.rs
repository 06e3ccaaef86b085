//! A thread for the application's code that neither a driver nor the holder of a lock may run.
//!
//! A logger may block, or ship its lines over the very connection that they are about. The owner of
//! a body may hold a handle, whose drop takes the lock. The thread lives only while it has work.

use std::cell::Cell;
use std::collections::VecDeque;
use std::fmt::Display;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use amqp_sansio::session::Level;
use amqp_sansio::{Bytes, Content};
use tracing::Dispatch;
use tracing::subscriber::NoSubscriber;

use super::sync::{self, Mutex, MutexGuard, lock, thread};

/// How many lines may wait for a logger that is stuck. Any more are counted and dropped.
const MAX_LINES: usize = 4096;
/// How long an exit waits for lines to be written.
const EXIT_WAIT: Duration = Duration::from_millis(100);

pub(super) type Line = Box<dyn Display + Send>;

enum Job {
    Log { level: Level, line: Line, subscriber: Dispatch },
    Drop(#[expect(dead_code, reason = "it is only dropped")] Bytes),
}

struct Queue {
    jobs: VecDeque<Job>,
    dropped_lines: u64,
    /// The process in which the thread runs. A forked child needs its own.
    worker: Option<u32>,
}

sync::global! {
    static QUEUE: Mutex<Queue> =
        Mutex::new(Queue { jobs: VecDeque::new(), dropped_lines: 0, worker: None });
}

fn queue() -> MutexGuard<'static, Queue> {
    lock(&QUEUE)
}

/// Has a line logged, to the subscriber that is current here.
pub(crate) fn log(level: Level, line: impl Display + Send + 'static) {
    if level == Level::Debug && !tracing::enabled!(tracing::Level::DEBUG) {
        return;
    }
    let subscriber = tracing::dispatcher::get_default(Dispatch::clone);
    submit(Job::Log { level, line: Box::new(line), subscriber });
}

fn submit(job: Job) {
    let (mut queue, process) = (queue(), std::process::id());
    if queue.jobs.len() >= MAX_LINES && matches!(job, Job::Log { .. }) {
        queue.dropped_lines += 1;
        return;
    }
    queue.jobs.push_back(job);
    if queue.worker != Some(process) {
        // Without a thread, the jobs wait for the next attempt.
        let spawned = thread::Builder::new().name("amqp-log".into()).spawn(work);
        queue.worker = spawned.is_ok().then_some(process);
    }
}

fn work() {
    loop {
        let mut queue = queue();
        let Some(job) = queue.jobs.pop_front() else { return queue.worker = None };
        let is_line = matches!(job, Job::Log { .. });
        let dropped = if is_line { std::mem::take(&mut queue.dropped_lines) } else { 0 };
        drop(queue);
        let _ = catch_unwind(AssertUnwindSafe(move || {
            if let Job::Log { level, line, subscriber } = job {
                let write = || write(level, &line, dropped);
                // A logger that waits in a blocking call runs the driver, where it is not current.
                match subscriber.is::<NoSubscriber>() {
                    true => write(),
                    false => tracing::dispatcher::with_default(&subscriber, write),
                }
            }
        }));
    }
}

fn write(level: Level, line: &dyn Display, dropped: u64) {
    match level {
        Level::Debug => tracing::debug!("{line}"),
        Level::Info => tracing::info!("{line}"),
        Level::Warn => tracing::warn!("{line}"),
    }
    if dropped > 0 {
        tracing::warn!("the logger fell behind, and {dropped} lines were dropped");
    }
}

/// Gives the thread a moment to finish, if it is at work.
pub(super) fn wait_for_log() {
    let process = Some(std::process::id());
    wait_briefly(|| sync::try_lock(&QUEUE).is_some_and(|queue| queue.worker != process));
}

/// Writes to standard error. A thread does it, since the stream may be locked or full.
pub(super) fn print(lines: Vec<Line>) {
    if lines.is_empty() {
        return;
    }
    let print = move || {
        let text = String::from_iter(lines.iter().map(|line| format!("amqp-sansio: {line}\n")));
        let _ = std::io::stderr().write_all(text.as_bytes());
    };
    if let Ok(printer) = std::thread::Builder::new().spawn(print) {
        wait_briefly(|| printer.is_finished());
    }
}

fn wait_briefly(is_done: impl Fn() -> bool) {
    let began = Instant::now();
    while !is_done() && began.elapsed() < EXIT_WAIT {
        thread::sleep(Duration::from_micros(200));
    }
}

sync::thread_local! {
    pub(crate) static IS_UNDER_LOCK: Cell<bool> = const { Cell::new(false) };
}

/// Marks this thread as holding a connection's lock.
pub(super) struct UnderLock(());

impl UnderLock {
    #[inline(always)]
    pub(super) fn enter() -> Self {
        IS_UNDER_LOCK.with(|mark| mark.set(true));
        Self(())
    }
}

impl Drop for UnderLock {
    #[inline(always)]
    fn drop(&mut self) {
        IS_UNDER_LOCK.with(|mark| mark.set(false));
    }
}

/// A body that the core keeps until it is written, and drops under the lock if it never is.
struct Retained(Bytes);

impl AsRef<[u8]> for Retained {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Retained {
    fn drop(&mut self) {
        // Only `Bytes::from_owner` runs code of the caller's, and such a body is never unique.
        if IS_UNDER_LOCK.with(Cell::get) && !self.0.is_unique() {
            submit(Job::Drop(std::mem::take(&mut self.0)));
        }
    }
}

/// Makes sure that the body of `content` is not dropped under the lock.
#[inline(always)]
pub(crate) fn guard_body(mut content: Content<'_>) -> Content<'_> {
    if let Some(body) = content.retained_body_mut() {
        *body = Bytes::from_owner(Retained(std::mem::take(body)));
    }
    content
}
