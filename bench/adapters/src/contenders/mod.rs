//! Each contender does the same jobs in the fastest way that its public API allows.

mod amiquip;
mod amqprs;
mod floor;
mod lapin;
mod ours;

use crate::job::Job;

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

    pub fn run(self, job: Job) {
        use amqp_sansio_adapters as adapters;
        let url = job.url.clone();
        match self {
            Self::Tokio | Self::TokioMt => {
                on_tokio(self == Self::TokioMt, ours::run(adapters::tokio::connect(url), job))
            }
            Self::Smol => smol::block_on(smol::spawn(ours::run(adapters::smol::connect(url), job))),
            Self::AsyncStd => async_std::task::block_on(async_std::task::spawn(ours::run(
                adapters::async_std::connect(url),
                job,
            ))),
            Self::Blocking => ours::run_blocking(job),
            Self::Lapin | Self::LapinMt => on_tokio(self == Self::LapinMt, lapin::run(job)),
            Self::Amqprs | Self::AmqprsMt => on_tokio(self == Self::AmqprsMt, amqprs::run(job)),
            Self::Amiquip => amiquip::run(job),
            Self::Floor => floor::run(&job),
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
