//! Caps on memory, a process for one test, seeded chance, and bodies that show damage.

use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

pub use allocation_counter::measure;
pub use amqp_sansio_broker::Broker;

pub use crate::handles::{KIB, MIB, bounded};

/// Runs `work`, which must never hold more than `cap` bytes, and gives the bytes that it kept.
#[track_caller]
pub fn within(cap: usize, work: impl FnOnce()) -> i64 {
    let used = measure(work);
    assert!(used.bytes_max <= cap as u64, "more than {cap} bytes: {used:?}");
    used.bytes_current
}

/// Runs the calling test in a process of its own, for what can only be seen process-wide.
pub fn isolated(test: impl FnOnce() + Send + 'static) {
    const MARK: &str = "ROBUSTNESS_ISOLATED";
    if std::env::var_os(MARK).is_some() {
        return bounded(test);
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", std::thread::current().name().unwrap()]).env(MARK, "1");
    let output = child.output().unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success() && out.contains(" 1 passed"), "{out}{err}");
}

/// Waits for what another thread is about to bring about.
#[track_caller]
pub fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    for _ in 0..10_000 {
        if is_so() {
            return;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    panic!("it never came about that {what}");
}

/// A seeded linear congruential generator.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }
}

/// Who sent a message, and which of theirs it is.
pub type Label = (u64, u64);

const LABEL_SIZE: usize = 24;

fn filler((source, number): Label, size: usize) -> &'static [u8] {
    static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| crate::cores::pattern(MIB));
    &PATTERN[((31 * source + number) % 251) as usize..][..size]
}

/// A body that follows from its label and its size, so that any damage to it shows.
pub fn seal(label: Label, size: usize) -> Vec<u8> {
    let words = [label.0, label.1, size as u64].map(u64::to_be_bytes);
    [words.as_flattened(), filler(label, size)].concat()
}

#[track_caller]
pub fn unseal(body: &[u8]) -> Label {
    let [source, number, size] = [0, 1, 2].map(|at| u64::from_be_bytes(body.as_chunks().0[at]));
    let label = (source, number);
    assert!(body[LABEL_SIZE..] == *filler(label, size as usize), "{label:?} is damaged");
    label
}
