//! The figures as Markdown.

use crate::contenders::Contender;
use crate::measure::{Figures, Outcome, Row};

pub struct Metric {
    unit: &'static str,
    of: fn(&Figures) -> f64,
    more_is_better: bool,
}

pub const RATE: Metric =
    Metric { unit: "thousand a second", of: |figures| figures.rate, more_is_better: true };
const CPU: Metric = cost("CPU ns a message", |figures| figures.cpu);
const P50: Metric = cost("p50 µs", |figures| figures.p50);
const P99: Metric = cost("p99 µs", |figures| figures.p99);

const fn cost(unit: &'static str, of: fn(&Figures) -> f64) -> Metric {
    Metric { unit, of, more_is_better: false }
}

impl Metric {
    pub fn best_peer(&self, row: &Row) -> Option<(Contender, f64)> {
        let peers = row.measured().filter(|(contender, _)| contender.is_peer());
        let sign = if self.more_is_better { 1.0 } else { -1.0 };
        let values = peers.map(|(contender, figures)| (contender, (self.of)(figures)));
        values.max_by(|a, b| (sign * a.1).total_cmp(&(sign * b.1)))
    }

    fn ratio(&self, row: &Row, figures: &Figures) -> String {
        self.best_peer(row).map_or("-".into(), |(_, best)| ratio((self.of)(figures) / best))
    }
}

pub fn ratio(ratio: f64) -> String {
    format!("{ratio:.*}x", if ratio < 2.0 { 2 } else { 1 })
}

/// With three significant digits, or more if they are before the point.
pub fn number(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 3.0) as usize)
}

/// Every figure of every contender.
pub fn print_row(row: &Row) {
    let metrics: &[Metric] = if row.job.paced { &[P50, P99, CPU] } else { &[RATE, CPU] };
    let mut lines = vec![vec!["Client".to_owned()]];
    lines[0].extend(metrics.iter().flat_map(|metric| [metric.unit, "ratio"]).map(Into::into));
    lines[0].extend(["spread", "peak MiB", "server busy"].map(Into::into));
    for (contender, figures) in row.measured() {
        let mut line = vec![contender.name()];
        for metric in metrics {
            line.extend([number((metric.of)(figures)), metric.ratio(row, figures)]);
        }
        line.extend([
            format!("±{:.0}%", figures.spread * 100.0),
            format!("{:.0}", figures.peak_mib),
            figures.server_busy.map_or("-".into(), |busy| format!("{:.0}%", busy * 100.0)),
        ]);
        lines.push(line);
    }
    print_table(&lines, 1);
    if row.measured().count() < row.outcomes.len() {
        println!();
    }
    for (contender, outcome) in &row.outcomes {
        match outcome {
            Outcome::Measured(_) => {}
            Outcome::Skipped(why) => println!("- {} is skipped: {why}.", contender.name()),
            Outcome::Failed(why) => println!("- {} FAILED: {why}.", contender.name()),
        }
    }
}

pub fn print_summary(rows: &[Row]) {
    let lines = |metric: &'static Metric, paced: bool, suffix: &'static str| {
        let rows = rows.iter().filter(move |row| row.job.paced == paced);
        rows.map(move |row| summary_line(row, metric, suffix))
    };
    println!("\n## Summary");
    print_ratios("Rate", RATE.unit, rows, lines(&RATE, false, ""));
    let cpu = lines(&CPU, false, "").chain(lines(&CPU, true, ""));
    print_ratios("CPU time", "ns a message", rows, cpu);
    let latency = lines(&P50, true, ", p50").chain(lines(&P99, true, ", p99"));
    print_ratios("Latency", "µs", rows, latency);

    let peaks = rows.iter().flat_map(|row| {
        let ours = row.measured().filter(|(contender, _)| contender.is_ours());
        ours.map(|(contender, figures)| (figures.peak_mib, contender.name(), row.job.name))
    });
    if let Some((peak, contender, row)) = peaks.max_by(|a, b| a.0.total_cmp(&b.0)) {
        println!(
            "\nThe highest peak of memory of ours is {peak:.0} MiB, on {contender} in \"{row}\"."
        );
    }
}

/// For rows in which each contender ran first as the baseline, and then as this build.
pub fn print_change(rows: &[Row]) {
    let names = rows[0].outcomes.iter().step_by(2).map(|(contender, _)| contender.name());
    let mut lines = vec![Vec::from_iter(["Work".into()].into_iter().chain(names))];
    for row in rows {
        let cells = row.outcomes.chunks(2).map(|pair| match (&pair[0].1, &pair[1].1) {
            (Outcome::Measured(old), Outcome::Measured(new)) if row.job.paced => {
                ratio(old.p50 / new.p50)
            }
            (Outcome::Measured(old), Outcome::Measured(new)) => ratio(new.rate / old.rate),
            (Outcome::Failed(why), _) | (_, Outcome::Failed(why)) => format!("FAILED: {why}"),
            _ => "skipped".into(),
        });
        lines.push([row.job.name.into()].into_iter().chain(cells).collect());
    }
    println!("Speed, as a ratio to the baseline's:\n");
    print_table(&lines, 1);
}

fn not_peers(row: &Row) -> impl Iterator<Item = &(Contender, Outcome)> {
    row.outcomes.iter().filter(|(contender, _)| !contender.is_peer())
}

fn summary_line(row: &Row, metric: &Metric, suffix: &str) -> Vec<String> {
    let best = metric.best_peer(row);
    let best =
        best.map_or("-".into(), |(peer, best)| format!("{}, {}", peer.library(), number(best)));
    let cells = not_peers(row).map(|(_, outcome)| match outcome {
        Outcome::Measured(figures) => metric.ratio(row, figures),
        Outcome::Skipped(_) => "skipped".into(),
        Outcome::Failed(_) => "FAILED".into(),
    });
    [format!("{}{suffix}", row.job.name), best].into_iter().chain(cells).collect()
}

fn print_ratios(what: &str, unit: &str, rows: &[Row], lines: impl Iterator<Item = Vec<String>>) {
    let mut lines = Vec::from_iter(lines);
    if !lines.is_empty() {
        let mut head = vec!["Work".into(), format!("Best peer, {unit}")];
        head.extend(not_peers(&rows[0]).map(|(contender, _)| contender.name()));
        lines.insert(0, head);
        println!("\n{what}, as a ratio to the best peer's:\n");
        print_table(&lines, 2);
    }
}

/// The first line is the head, and the columns after the labels hold numbers.
fn print_table(lines: &[Vec<String>], labels: usize) {
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths = Vec::from_iter((0..lines[0].len()).filter_map(width));
    let print = |cell: &dyn Fn(usize, usize) -> String| {
        let cells = widths.iter().enumerate().map(|(column, width)| cell(column, *width));
        println!("| {} |", Vec::from_iter(cells).join(" | "));
    };
    for (index, line) in lines.iter().enumerate() {
        print(&|column, width| match &line[column] {
            label if column < labels => format!("{label:width$}"),
            number => format!("{number:>width$}"),
        });
        if index == 0 {
            print(&|column, width| format!("{:->width$}", if column < labels { "-" } else { ":" }));
        }
    }
}
