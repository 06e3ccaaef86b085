//! Has the contenders take turns at one row, and reduces their runs to figures.

use std::io::IsTerminal;
use std::path::Path;
use std::time::Duration;

use crate::contenders::Contender;
use crate::job::{Job, Work};
use crate::meter::Sample;
use crate::runner;

pub struct Plan<'a> {
    pub contenders: &'a [Contender],
    pub runs: usize,
    /// About how long one run takes, unless the row has a count of its own.
    pub duration: Duration,
    pub broker: Option<&'a str>,
    /// Builds of this benchmark. Each contender runs in each.
    pub programs: &'a [&'a Path],
}

pub struct Row {
    pub job: Job,
    pub outcomes: Vec<(Contender, Outcome)>,
}

pub enum Outcome {
    Measured(Figures),
    Skipped(&'static str),
    Failed(String),
}

/// The medians of one contender's runs.
pub struct Figures {
    /// Thousands a second.
    pub rate: f64,
    /// Nanoseconds a message.
    pub cpu: f64,
    /// Of a paced job, in microseconds.
    pub p50: f64,
    pub p99: f64,
    /// Half the range of the rate, or of a paced job's p50, as a share of its median.
    pub spread: f64,
    /// The canned server's CPU time, setting up included, as a share of the run. Near 1, it was the limit.
    pub server_busy: Option<f64>,
    /// The highest of the runs.
    pub peak_mib: f64,
}

impl Row {
    pub fn measured(&self) -> impl Iterator<Item = (Contender, &Figures)> {
        self.outcomes.iter().filter_map(|(contender, outcome)| match outcome {
            Outcome::Measured(figures) => Some((*contender, figures)),
            _ => None,
        })
    }
}

struct Entrant<'a> {
    program: &'a Path,
    contender: Contender,
    /// With the count for its next run.
    job: Job,
    samples: Result<Vec<Sample>, Outcome>,
}

impl Plan<'_> {
    pub fn measure(&self, job: Job, progress: &str) -> Row {
        let pairs = self
            .contenders
            .iter()
            .flat_map(|one| self.programs.iter().map(move |program| (one, program)));
        let mut entrants = Vec::from_iter(pairs.map(|(&contender, &program)| Entrant {
            program,
            contender,
            job: job.with_count(if job.count > 0 { job.count } else { first_count(&job) }),
            samples: contender.excuse(&job).map(Outcome::Skipped).map_or(Ok(Vec::new()), Err),
        }));
        for run in 1..=self.runs {
            show(&format!("{progress}, run {run} of {}", self.runs));
            for entrant in &mut entrants {
                let Ok(samples) = &mut entrant.samples else { continue };
                match self.sample(
                    entrant.contender,
                    entrant.program,
                    &mut entrant.job,
                    job.count == 0,
                ) {
                    Ok(sample) => samples.push(sample),
                    Err(error) => entrant.samples = Err(Outcome::Failed(error.to_string())),
                }
            }
        }
        show("");
        let outcomes = entrants.into_iter().map(|Entrant { contender, samples, .. }| {
            let measured = samples.map(|samples| Outcome::Measured(Figures::of(&job, &samples)));
            (contender, measured.unwrap_or_else(|outcome| outcome))
        });
        Row { job, outcomes: outcomes.collect() }
    }

    /// Each run fits the count for the next, and one that was far too short is not kept.
    fn sample(
        &self,
        contender: Contender,
        program: &Path,
        job: &mut Job,
        fits: bool,
    ) -> runner::Result<Sample> {
        let patience = Duration::from_secs(10) + 20 * self.duration;
        loop {
            let sample = runner::run(contender, program, job, self.broker, patience)?;
            if !fits {
                return Ok(sample);
            }
            let scale = self.duration.div_duration_f64(sample.wall);
            *job = job.with_count((job.count as f64 * scale.min(100.0)) as usize);
            if scale < 2.0 {
                return Ok(sample);
            }
        }
    }
}

/// Few enough for the slowest contender to be quick.
fn first_count(job: &Job) -> usize {
    let mean_size = job.sizes.iter().sum::<usize>() / job.sizes.len();
    match job.work {
        Work::Connect => 10,
        Work::Get | Work::Rpc | Work::Transact => 100,
        _ => (100 * job.window).min((4 << 20) / mean_size.max(4096)),
    }
}

/// A terminal's line of progress is overwritten.
fn show(progress: &str) {
    if std::io::stderr().is_terminal() {
        eprint!("\x1b[K{progress}\r");
    } else if !progress.is_empty() {
        eprintln!("{progress}");
    }
}

impl Figures {
    fn of(job: &Job, samples: &[Sample]) -> Self {
        let across = |figure: &dyn Fn(&Sample) -> f64| Sorted::new(samples.iter().map(figure));
        let latency = |share| {
            let micros = |nanos: &u64| *nanos as f64 / 1e3;
            across(&|sample| Sorted::new(sample.latencies.iter().map(micros)).at(share))
        };
        let (rates, p50) =
            (across(&|sample| sample.count as f64 / sample.wall.as_secs_f64() / 1e3), latency(0.5));
        let busy = |sample: &Sample| Some(sample.server_cpu?.div_duration_f64(sample.wall));
        let busy = Sorted::new(samples.iter().filter_map(busy));
        let varying = if job.paced { &p50 } else { &rates };
        Self {
            rate: rates.at(0.5),
            cpu: across(&|sample| sample.cpu.as_nanos() as f64 / sample.count as f64).at(0.5),
            p50: p50.at(0.5),
            p99: latency(0.99).at(0.5),
            spread: (varying.at(1.0) - varying.at(0.0)) / 2.0 / varying.at(0.5),
            server_busy: (!busy.0.is_empty()).then(|| busy.at(0.5)),
            peak_mib: across(&|sample| sample.peak_kib as f64 / 1024.0).at(1.0),
        }
    }
}

struct Sorted(Vec<f64>);

impl Sorted {
    fn new(values: impl Iterator<Item = f64>) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    /// The value with that share of the others below it.
    fn at(&self, share: f64) -> f64 {
        let index = (self.0.len().saturating_sub(1) as f64 * share).round();
        self.0.get(index as usize).copied().unwrap_or(f64::NAN)
    }
}
