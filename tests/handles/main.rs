//! The adapters' handles against peers in this process, on a paused clock wherever one will do.

mod support;

mod backlog;
mod backpressure;
mod cancellation;
mod certificates;
mod confirms;
mod connecting;
mod consumers;
mod costs;
mod endings;
mod memory;
mod read_pause;
mod runtimes;
mod serving;
mod threads;
mod tls;
mod traits;
