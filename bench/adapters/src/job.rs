//! What a contender is asked to do, and how it reports.

use std::time::{Duration, Instant};

use bench_core::Shape;
use cpu_time::ProcessTime;

/// Unconfirmed publishes, and the prefetch.
pub const WINDOW: usize = 1000;
/// Publishes go to it through the default exchange.
pub const QUEUE: &str = "amqp-sansio.bench";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Work {
    Publish,
    Confirmed,
    RoundTrip,
    Consume,
    Ack,
}

impl Work {
    pub fn consumes(self) -> bool {
        matches!(self, Self::Consume | Self::Ack)
    }

    /// How many publishes may be unconfirmed, if they are confirmed at all.
    pub fn window(self) -> Option<usize> {
        match self {
            Self::Confirmed => Some(WINDOW),
            Self::RoundTrip => Some(1),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, clap::Args)]
pub struct Job {
    pub work: Work,
    pub size: usize,
    #[arg(action = clap::ArgAction::Set)]
    pub has_properties: bool,
    pub count: usize,
    pub url: String,
}

impl Job {
    pub fn shape(&self) -> Shape {
        Shape {
            name: "",
            body: vec![b'x'; self.size],
            has_properties: self.has_properties,
            extra_headers: 0,
        }
    }

    pub fn to_args(&self) -> [String; 5] {
        let work = clap::ValueEnum::to_possible_value(&self.work).unwrap().get_name().into();
        [
            work,
            self.size.to_string(),
            self.has_properties.to_string(),
            self.count.to_string(),
            self.url.clone(),
        ]
    }

    /// What a consumer must have read in all: each body, and one header of each message.
    pub fn bytes_to_read(&self) -> usize {
        self.count * (self.size + if self.has_properties { bench_core::TRACE.len() } else { 0 })
    }
}

/// Runs from the first message until the server has answered a request sent after the last.
pub struct Stopwatch(Instant, ProcessTime);

impl Stopwatch {
    pub fn start() -> Self {
        Self(Instant::now(), ProcessTime::now())
    }

    /// Prints the line that [`Sample::parse`] reads. `read` is 0 for a publisher.
    pub fn report(self, read: usize) {
        let (wall, cpu) = (self.0.elapsed(), self.1.elapsed());
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let peak =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
        println!("{} {} {} {read}", wall.as_nanos(), cpu.as_nanos(), peak.unwrap_or("0"));
    }
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub wall: Duration,
    pub cpu: Duration,
    pub peak_kib: u64,
    pub read: usize,
}

impl Sample {
    pub fn parse(line: &str) -> Option<Self> {
        let mut numbers = line.split_whitespace().map(|number| number.parse::<u64>().ok());
        let mut next = || numbers.next().flatten();
        let (wall, cpu) = (Duration::from_nanos(next()?), Duration::from_nanos(next()?));
        Some(Self { wall, cpu, peak_kib: next()?, read: next()? as usize })
    }
}
