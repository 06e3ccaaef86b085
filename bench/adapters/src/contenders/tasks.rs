//! One way to spawn on every runtime.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Map};
use tokio::task::JoinError;

use crate::job::Job;

pub trait Task: Future<Output = usize> + Send + 'static {}

impl<F: Future<Output = usize> + Send + 'static> Task for F {}

/// Starts a task at once. Every task gives the number of bytes that it read.
pub trait Spawn: 'static {
    type Spawned: Task;

    fn spawn(task: impl Task) -> Self::Spawned;
}

pub struct Tokio;
pub struct Smol;
pub struct AsyncStd;
/// For tasks that block rather than ever being pending.
pub struct Threads;

impl Spawn for Tokio {
    type Spawned = Map<tokio::task::JoinHandle<usize>, fn(Result<usize, JoinError>) -> usize>;

    fn spawn(task: impl Task) -> Self::Spawned {
        tokio::spawn(task).map(Result::unwrap)
    }
}

impl Spawn for Smol {
    type Spawned = smol::Task<usize>;

    fn spawn(task: impl Task) -> Self::Spawned {
        smol::spawn(task)
    }
}

impl Spawn for AsyncStd {
    type Spawned = async_std::task::JoinHandle<usize>;

    fn spawn(task: impl Task) -> Self::Spawned {
        async_std::task::spawn(task)
    }
}

impl Spawn for Threads {
    type Spawned = BoxFuture<'static, usize>;

    fn spawn(task: impl Task) -> Self::Spawned {
        let thread = std::thread::spawn(|| task.now_or_never().unwrap());
        async { thread.join().unwrap() }.boxed()
    }
}

/// Runs the job's tasks side by side, or its only one in place.
pub fn share<S: Spawn, T: Task>(
    job: &Job,
    mut task: impl FnMut(usize) -> T,
) -> BoxFuture<'static, usize> {
    if job.tasks == 1 {
        return task(0).boxed();
    }
    join(Vec::from_iter((0..job.tasks).map(|index| S::spawn(task(index))))).boxed()
}

pub async fn join(tasks: impl IntoIterator<Item = impl Future<Output = usize>>) -> usize {
    let mut read = 0;
    for task in tasks {
        read += task.await;
    }
    read
}
