//! Messages through all four adapters and the broker, under faults. `scripts/soak` runs the long one.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Barrier, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use amqp_sansio_adapters::{Options, Policy, ReplyCode};

use crate::adapters::{on_async_std, on_smol, on_threads, on_tokio};
use crate::support::*;

/// How far a publisher may run ahead of the oldest message that has yet to arrive. So the books
/// take no memory, and a lost message stops its flow.
const WINDOW: usize = 8000;
const PATIENCE: Duration = Duration::from_secs(40);
/// What the allocator's own ups and downs may add to the peak.
const SLACK: usize = 8 * MIB;

/// The books of one adapter's messages.
pub struct Flow {
    pub name: &'static str,
    /// Faults begin once everybody has connected.
    pub start: Arc<Barrier>,
    quota: u64,
    tally: Mutex<Tally>,
}

#[derive(Default)]
pub struct Tally {
    pub channels: u64,
    pub consumers: u64,
    confirmed: u64,
    failed: u64,
    redelivered: u64,
    /// For each number from `oldest` on, whether it has neither arrived nor failed.
    owed: VecDeque<bool>,
    oldest: u64,
    last_fresh: Option<Label>,
}

impl Tally {
    fn cross_off(&mut self, number: u64) {
        if let Some(index) = number.checked_sub(self.oldest) {
            self.owed[index as usize] = false;
        }
        while self.owed.pop_front_if(|is_owed| !*is_owed).is_some() {
            self.oldest += 1;
        }
    }
}

impl Flow {
    pub fn count<T>(&self, work: impl FnOnce(&mut Tally) -> T) -> T {
        work(&mut self.tally.lock().unwrap())
    }

    pub fn has_sent_all(&self) -> bool {
        self.count(|tally| tally.confirmed >= self.quota)
    }

    pub fn is_done(&self) -> bool {
        self.has_sent_all() && self.count(|tally| tally.owed.is_empty())
    }

    /// Waits for room in the window, and gives the next numbers.
    pub async fn reserve(&self, count: u64) -> Range<u64> {
        while self.count(|tally| tally.owed.len() >= WINDOW) {
            smol::Timer::after(Duration::from_millis(1)).await;
        }
        self.count(|tally| {
            let first = tally.oldest + tally.owed.len() as u64;
            tally.owed.extend((0..count).map(|_| true));
            first..first + count
        })
    }

    pub fn conclude(&self, count: u64, failed: &[u64]) {
        self.count(|tally| {
            failed.iter().for_each(|number| tally.cross_off(*number));
            tally.failed += failed.len() as u64;
            tally.confirmed += count - failed.len() as u64;
        });
    }

    pub fn arrive(&self, label @ (generation, number): Label, is_redelivered: bool) {
        self.count(|tally| {
            if is_redelivered {
                tally.redelivered += 1;
            } else if let Some(last) = tally.last_fresh.replace(label) {
                assert!(last.0 != generation || last.1 < number, "{label:?} came after {last:?}");
            }
            tally.cross_off(number);
        });
    }
}

fn inject(broker: &Broker, fault: u64) {
    let moment = || sleep(Duration::from_millis(10));
    match fault % 6 {
        0 => broker.cut_connections(),
        1 => broker.nack_publishes(100),
        2 => broker.close_connections(ReplyCode(320), "soak"),
        3 => {
            broker.block("soak");
            moment();
            broker.unblock();
        }
        4 => broker.restart(),
        _ => {
            broker.go_silent(true);
            moment();
            broker.go_silent(false);
        }
    }
}

fn resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() * KIB
}

/// Gives the peak of resident memory in each tenth of the run.
fn soak(messages: u64) -> [usize; 10] {
    let broker = Broker::start().unwrap();
    let policy = Policy::new().initial_backoff(Duration::from_millis(2));
    let options = Options::new(&broker.url()).unwrap().recovery(policy).prefetch(1000);
    let start = Arc::new(Barrier::new(5));
    let adapters: [(_, fn(_, _)); 4] = [
        ("tokio", on_tokio::traffic::carry),
        ("smol", on_smol::traffic::carry),
        ("async-std", on_async_std::traffic::carry),
        ("blocking", on_threads::traffic::carry),
    ];
    let flows = adapters.map(|(name, carry)| {
        let flow =
            Flow { name, start: start.clone(), quota: messages / 4, tally: Mutex::default() };
        let (flow, options) = (Arc::new(flow), options.clone());
        (flow.clone(), std::thread::spawn(move || carry(flow, options)))
    });
    start.wait();

    let (began, between_faults) = (Instant::now(), (messages / 12).clamp(1, 100_000));
    let (mut peaks, mut faults, mut moved) = ([0; 10], 0, [(0, began); 4]);
    while !flows.iter().all(|(_, thread)| thread.is_finished()) {
        sleep(Duration::from_millis(10));
        let mut confirmed = 0;
        for ((flow, thread), (was_oldest, since)) in flows.iter().zip(&mut moved) {
            let oldest = flow.count(|tally| tally.oldest);
            if std::mem::replace(was_oldest, oldest) != oldest || thread.is_finished() {
                *since = Instant::now();
            }
            assert!(since.elapsed() < PATIENCE, "{}: {oldest} is lost or stuck", flow.name);
            confirmed += flow.count(|tally| tally.confirmed);
        }
        let peak = &mut peaks[(10 * confirmed / messages).min(9) as usize];
        if *peak == 0 {
            let (time, resident) = (began.elapsed(), resident_bytes() / MIB);
            println!("{confirmed} confirmed after {time:.0?}, {resident} MiB resident");
        }
        *peak = resident_bytes().max(*peak);
        if faults < confirmed / between_faults {
            inject(&broker, faults);
            faults += 1;
        }
    }

    println!("adapter     confirmed    failed  redelivered  channels  consumers");
    for (flow, thread) in flows {
        thread.join().unwrap();
        assert!(flow.is_done());
        flow.count(|Tally { confirmed, failed, redelivered, channels, consumers, .. }| {
            let name = flow.name;
            println!(
                "{name:9} {confirmed:11} {failed:9} {redelivered:12} {channels:9} {consumers:10}"
            );
        });
    }
    println!("{faults} faults in {:.0?}; none lost, damaged or out of order", began.elapsed());
    println!("peak resident MiB in each tenth: {:?}", peaks.map(|peak| peak / MIB));
    peaks
}

#[test]
fn no_confirmed_message_is_lost_damaged_or_reordered_under_faults() {
    bounded(|| _ = soak(40_000));
}

#[test]
#[ignore = "it takes minutes: run scripts/soak"]
fn memory_stays_flat_through_a_long_run() {
    let peaks = soak(std::env::var("SOAK_MESSAGES").map_or(1_000_000, |n| n.parse().unwrap()));
    let [early, late] = [&peaks[..3], &peaks[3..]].map(|part| *part.iter().max().unwrap());
    assert!(late <= early + SLACK, "memory grew from {early} to {late} bytes");
}
