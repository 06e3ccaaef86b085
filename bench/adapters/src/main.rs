//! Our adapters beside other AMQP clients, each in its own process and all taking turns.

mod canned;
mod chart;
mod contenders;
mod job;
mod measure;
mod meter;
mod raw;
mod report;
mod rows;
mod runner;
mod tls;

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, ValueEnum};

use contenders::Contender;
use job::Job;
use measure::{Outcome, Plan};

#[derive(Clone, Copy, ValueEnum)]
enum Set {
    /// Ten common workloads, with 5 runs of 250 ms
    Headline,
    /// Other sizes, TLS, many tasks, latency and so on, with 3 runs of 150 ms
    Wide,
}

#[derive(Parser)]
#[command(about = "Compares amqp-sansio's adapters with other AMQP clients")]
struct Arguments {
    /// The rows to choose from
    #[arg(long, default_value = "headline")]
    set: Set,
    /// Print the rows with their numbers, and run nothing
    #[arg(long)]
    list: bool,
    /// Run only these rows, counted from 1
    #[arg(long, value_delimiter = ',')]
    rows: Vec<usize>,
    /// Run only these contenders
    #[arg(long, value_delimiter = ',')]
    only: Vec<Contender>,
    /// How many runs each median is of
    #[arg(long)]
    runs: Option<NonZeroUsize>,
    /// About how long one run takes, in milliseconds
    #[arg(long)]
    millis: Option<NonZeroU64>,
    /// Run four rows against this broker instead; its queue amqp-sansio.bench is overwritten
    #[arg(long, value_name = "URL", conflicts_with = "set")]
    broker: Option<String>,
    /// Draw the rates into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Compare our adapters with those in this earlier build of the benchmark, in place of the peers
    #[arg(long, value_name = "PROGRAM", conflicts_with = "chart")]
    baseline: Option<PathBuf>,
    #[command(subcommand)]
    child: Option<Child>,
}

#[derive(clap::Subcommand)]
enum Child {
    #[command(hide = true)]
    Contend { contender: Contender, row: String, count: usize, url: String },
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if let Some(Child::Contend { contender, row, count, url }) = arguments.child {
        let job = Job { count, ..rows::named(&row).expect("no row has that name") };
        // The first panic is the cause, and other tasks could wait for its task for ever.
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}");
            std::process::exit(1)
        }));
        contender.run(Box::leak(Box::new(job)), url.leak());
        return ExitCode::SUCCESS;
    }
    let (jobs, runs, millis) = match arguments.set {
        _ if arguments.broker.is_some() => (rows::BROKER, 5, 400),
        Set::Headline => (rows::HEADLINE, 5, 250),
        Set::Wide => (rows::WIDE, 3, 150),
    };
    let jobs = chosen(jobs, &arguments.rows);
    if arguments.list {
        jobs.iter().for_each(|(number, job)| println!("{number:2}. {}", job.name));
        return ExitCode::SUCCESS;
    }
    let mut contenders = arguments.only;
    if contenders.is_empty() {
        contenders = Contender::value_variants().into();
    }
    contenders.retain(|contender| contender.is_ours() || arguments.baseline.is_none());
    let this = std::env::current_exe().expect("the benchmark cannot find itself");
    let programs = Vec::from_iter(arguments.baseline.as_deref().into_iter().chain([&*this]));
    let plan = Plan {
        contenders: &contenders,
        programs: &programs,
        runs: arguments.runs.map_or(runs, Into::into),
        duration: Duration::from_millis(arguments.millis.map_or(millis, Into::into)),
        broker: arguments.broker.as_deref(),
    };
    let mut rows = Vec::new();
    for (number, job) in &jobs {
        let row = plan.measure(*job, &format!("row {} of {}", rows.len() + 1, jobs.len()));
        if arguments.baseline.is_none() {
            println!("\n### {number}. {}\n", job.name);
            report::print_row(&row);
        }
        rows.push(row);
    }
    match arguments.baseline {
        Some(_) => report::print_change(&rows),
        None => report::print_summary(&rows),
    }
    if let Some(file) = &arguments.chart
        && let Err(error) = std::fs::write(file, chart::draw(&rows))
    {
        eprintln!("cannot write {}: {error}", file.display());
        return ExitCode::FAILURE;
    }
    let mut outcomes = rows.iter().flat_map(|row| &row.outcomes);
    ExitCode::from(u8::from(outcomes.any(|(_, outcome)| matches!(outcome, Outcome::Failed(_)))))
}

/// The jobs with those numbers, or all if there are none.
fn chosen(jobs: &[Job], numbers: &[usize]) -> Vec<(usize, Job)> {
    if let Some(number) = numbers.iter().find(|number| !(1..=jobs.len()).contains(number)) {
        let text = format!("there is no row {number}; they go from 1 to {}", jobs.len());
        Arguments::command().error(ErrorKind::InvalidValue, text).exit();
    }
    let all = (1..).zip(jobs.iter().copied());
    all.filter(|(number, _)| numbers.is_empty() || numbers.contains(number)).collect()
}
