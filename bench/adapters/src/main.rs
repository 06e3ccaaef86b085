//! Our adapters beside other AMQP clients, each in its own process and all taking turns.

mod canned;
mod contenders;
mod job;
mod raw;
mod runner;

use std::time::Duration;

use clap::{Parser, ValueEnum};

use contenders::Contender;
use job::{Job, Sample, Work};

/// A name, the work, the body's size, and whether the message has properties.
type Row = (&'static str, Work, usize, bool);

const ROWS: &[Row] = &[
    ("Publish 16 B", Work::Publish, 16, false),
    ("Publish 1 KiB + props", Work::Publish, 1024, true),
    ("Publish 1 KiB + props, confirmed", Work::Confirmed, 1024, true),
    ("Consume 16 B, no acks", Work::Consume, 16, false),
    ("Consume 1 KiB + props, no acks", Work::Consume, 1024, true),
    ("Consume 16 B, ack each", Work::Ack, 16, false),
    ("Consume 1 KiB + props, ack each", Work::Ack, 1024, true),
    ("Publish 64 KiB", Work::Publish, 65536, false),
    ("Consume 64 KiB", Work::Consume, 65536, false),
    ("Publish, await its confirm, repeat", Work::RoundTrip, 16, false),
];

const BROKER_ROWS: &[Row] = &[
    ("Publish 16 B, confirmed", Work::Confirmed, 16, false),
    ("Publish 1 KiB + props, confirmed", Work::Confirmed, 1024, true),
    ("Consume 16 B, ack each", Work::Ack, 16, false),
    ("Consume 1 KiB + props, ack each", Work::Ack, 1024, true),
];

#[derive(Parser)]
#[command(about = "Compares amqp-sansio's adapters with other AMQP clients")]
struct Arguments {
    /// Run only these rows, counted from 1
    #[arg(long, value_delimiter = ',')]
    rows: Vec<usize>,
    /// Run only these contenders
    #[arg(long, value_delimiter = ',')]
    only: Vec<Contender>,
    /// How many runs each median is of
    #[arg(long, default_value_t = 5)]
    runs: usize,
    /// About how long one run takes, in milliseconds
    #[arg(long, default_value_t = 400)]
    millis: u64,
    /// Use this broker instead of the canned server; its queue amqp-sansio.bench is overwritten
    #[arg(long)]
    broker: Option<String>,
    #[command(subcommand)]
    child: Option<Child>,
}

#[derive(clap::Subcommand)]
enum Child {
    #[command(hide = true)]
    Contend {
        contender: Contender,
        #[command(flatten)]
        job: Job,
    },
}

/// The medians of one contender's runs.
struct Figures {
    contender: Contender,
    /// Messages a second.
    rate: f64,
    /// Half the range of the rate, as a share of it.
    spread: f64,
    /// Nanoseconds a message.
    cpu: f64,
    peak_mib: f64,
}

fn main() {
    let arguments = Arguments::parse();
    if let Some(Child::Contend { contender, job }) = arguments.child {
        return contender.run(job);
    }
    let rows = if arguments.broker.is_some() { BROKER_ROWS } else { ROWS };
    for (number, &(name, work, size, has_properties)) in (1..).zip(rows) {
        if arguments.rows.is_empty() || arguments.rows.contains(&number) {
            let job = Job {
                work,
                size,
                has_properties,
                count: 0,
                url: arguments.broker.clone().unwrap_or_default(),
            };
            println!("\n### {number}. {name}\n");
            print_table(&measure(&job, &arguments));
        }
    }
}

fn measure(job: &Job, arguments: &Arguments) -> Vec<Figures> {
    let contenders =
        if arguments.only.is_empty() { Contender::value_variants() } else { &arguments.only };
    let duration = Duration::from_millis(arguments.millis);
    let jobs = Vec::from_iter(contenders.iter().map(|contender| sized(*contender, job, duration)));
    let mut samples = vec![Vec::<Sample>::new(); contenders.len()];
    for run in 1..=arguments.runs {
        eprint!("run {run} of {}\r", arguments.runs);
        for ((contender, job), samples) in contenders.iter().zip(&jobs).zip(&mut samples) {
            samples.push(runner::run(*contender, job));
        }
    }
    let figures = contenders.iter().zip(&jobs).zip(&samples).map(|((contender, job), samples)| {
        let sorted = |figure: &dyn Fn(&Sample) -> f64| {
            let mut figures = Vec::from_iter(samples.iter().map(figure));
            figures.sort_by(f64::total_cmp);
            figures
        };
        let (count, middle) = (job.count as f64, samples.len() / 2);
        let rates = sorted(&|sample| count / sample.wall.as_secs_f64());
        Figures {
            contender: *contender,
            rate: rates[middle],
            spread: (rates[rates.len() - 1] - rates[0]) / 2.0 / rates[middle],
            cpu: sorted(&|sample| sample.cpu.as_nanos() as f64 / count)[middle],
            peak_mib: sorted(&|sample| sample.peak_kib as f64 / 1024.0)[samples.len() - 1],
        }
    });
    figures.collect()
}

/// The job with as many messages as the contender handles in about `duration`.
fn sized(contender: Contender, job: &Job, duration: Duration) -> Job {
    // Some contenders have a fixed delay, which a small count would take for their speed.
    let mut job = Job { count: (1 << 20) / job.size.max(1024), ..job.clone() };
    loop {
        let scale = duration.div_duration_f64(runner::run(contender, &job).wall);
        job.count = (job.count as f64 * scale.min(16.0)).ceil() as usize;
        if scale < 1.5 {
            return job;
        }
    }
}

fn print_table(all: &[Figures]) {
    let peers = || all.iter().filter(|figures| figures.contender.is_peer());
    let best_rate = peers().map(|figures| figures.rate).reduce(f64::max);
    let best_cpu = peers().map(|figures| figures.cpu).reduce(f64::min);
    let ratio = |figure: f64, best: Option<f64>| {
        best.map_or("-".into(), |best| format!("{:.2}x", figure / best))
    };
    println!(
        "| Client | Thousand a second | Spread | To the best peer | CPU ns a message | To the best peer | Peak MiB |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for Figures { contender, rate, spread, cpu, peak_mib } in all {
        let (name, rate_ratio, cpu_ratio) =
            (contender.name(), ratio(*rate, best_rate), ratio(*cpu, best_cpu));
        let (rate, spread) = (rate / 1000.0, spread * 100.0);
        println!(
            "| {name:10} | {rate:7.1} | ±{spread:2.0}% | {rate_ratio:>6} | {cpu:6.0} | {cpu_ratio:>6} | {peak_mib:4.0} |"
        );
    }
}
