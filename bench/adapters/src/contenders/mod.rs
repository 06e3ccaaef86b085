//! Each contender does the same jobs in the fastest way that its public API allows.

mod amiquip;
mod amqprs;
mod backlog;
mod floor;
mod lapin;
mod ours;
mod rabbitmq_c;
mod tasks;

use std::future::ready;
use std::path::Path;
use std::process::Command;

use crate::job::{Acks, Job, Work};
use tasks::{AsyncStd, Smol, Threads, Tokio};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Contender {
    Tokio,
    TokioMt,
    Smol,
    AsyncStd,
    Blocking,
    RabbitmqC,
    Lapin,
    LapinMt,
    Amqprs,
    AmqprsMt,
    Amiquip,
    /// The same bytes through a blocking socket, with no library and no checks.
    Floor,
}

impl Contender {
    pub fn name(self) -> String {
        clap::ValueEnum::to_possible_value(&self).unwrap().get_name().into()
    }

    pub fn is_ours(self) -> bool {
        matches!(self, Self::Tokio | Self::TokioMt | Self::Smol | Self::AsyncStd | Self::Blocking)
    }

    pub fn is_peer(self) -> bool {
        !self.is_ours() && self != Self::Floor
    }

    /// The library's name, whichever scheduler runs it.
    pub fn library(self) -> String {
        self.name().trim_end_matches("-mt").into()
    }

    /// Why it does not do the job, if it does not.
    pub fn excuse(self, job: &Job) -> Option<&'static str> {
        let shares_a_channel = job.tasks > job.channels;
        Some(match self {
            Self::Blocking | Self::Amiquip | Self::RabbitmqC if job.acks == Acks::Spawned => {
                "it has no tasks"
            }
            Self::Amiquip if job.tls => "its TLS needs OpenSSL's headers",
            Self::Amiquip if job.work == Work::Transact => "it has no transactions",
            Self::Amiquip if shares_a_channel => "its threads cannot share a channel",
            Self::AmqprsMt if job.work == Work::Connect => "a prompt close races with its reader",
            // One loop can serve a consumer on each channel, though.
            Self::RabbitmqC if shares_a_channel || job.tasks > 1 && job.work.sends() => {
                "its threads cannot share a connection"
            }
            Self::Floor if job.channels > 1 || job.tasks > 1 => "it has one thread and one channel",
            Self::Floor if job.acks != Acks::InOrder || job.work == Work::Rpc => {
                "it keeps no messages"
            }
            _ => return None,
        })
    }

    /// The process that does the job and prints a sample. `program` is a build of this benchmark.
    pub fn command(self, program: &Path, job: &Job, url: &str) -> Command {
        if self == Self::RabbitmqC {
            return rabbitmq_c::command(job, url);
        }
        let mut command = Command::new(program);
        command.args(["contend", &self.name(), job.name, &job.count.to_string(), url]);
        command
    }

    pub fn run(self, job: &'static Job, url: &'static str) {
        use amqp_sansio_adapters as adapters;
        use ours::awaiting::jobs::run;
        match self {
            Self::Tokio | Self::TokioMt => on_tokio(
                self == Self::TokioMt,
                run::<Tokio, _>(job, move || adapters::tokio::connect(url)),
            ),
            Self::Smol => smol::block_on(smol::spawn(run::<Smol, _>(job, move || {
                adapters::smol::connect(url)
            }))),
            Self::AsyncStd => async_std::task::block_on(async_std::task::spawn(
                run::<AsyncStd, _>(job, move || adapters::async_std::connect(url)),
            )),
            Self::Blocking => {
                let connect = || ready(adapters::blocking::connect(url));
                let work = ours::blocking::jobs::run::<Threads, _>(job, connect);
                futures_util::FutureExt::now_or_never(work).unwrap()
            }
            Self::Lapin | Self::LapinMt => on_tokio(self == Self::LapinMt, lapin::run(job, url)),
            Self::Amqprs | Self::AmqprsMt => {
                on_tokio(self == Self::AmqprsMt, amqprs::run(job, url))
            }
            Self::Amiquip => amiquip::run(job, url),
            Self::Floor => floor::run(job, url),
            Self::RabbitmqC => unreachable!("it is a program of its own"),
        }
    }
}

/// Every async contender runs as a spawned task.
fn on_tokio(multi_thread: bool, work: impl Future<Output = ()> + Send + 'static) {
    use tokio::runtime::Builder;
    let mut builder =
        if multi_thread { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    let runtime = builder.enable_all().build().unwrap();
    runtime.block_on(runtime.spawn(work)).unwrap();
}
