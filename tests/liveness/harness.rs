//! Runs each scenario in a child process, and judges it from outside.

use std::io::Write;
use std::pin::Pin;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use libtest_mimic::{Arguments, Trial};
use tempfile::NamedTempFile;

const TEST: &str = "LIVENESS_TEST";
const URLS: &str = "LIVENESS_URLS";
const CHECKPOINT: &str = "<checkpoint>\n";
const TESTS_AT_ONCE: usize = 24;
/// A process that takes longer than this is taken to hang.
const DEADLINE: Duration = Duration::from_secs(20);
/// A process ends itself after this long, in case the harness was killed.
const LIFETIME: Duration = Duration::from_secs(120);

pub type Main = Pin<Box<dyn Future<Output = ()>>>;

pub struct Scenario {
    pub file: &'static str,
    pub behaviour: &'static str,
    /// Runs in the child process.
    pub main: fn() -> Main,
    /// Runs in the harness.
    pub judge: fn(Launcher),
}

/// Lists a file's scenarios. `behaviour: main;` passes if the process succeeds, and
/// `behaviour: main, judge;` leaves the verdict to a function of a [`Launcher`].
macro_rules! scenarios {
    ($($(#[$meta:meta])* $behaviour:ident: $main:expr $(, $judge:expr)?;)*) => {
        pub fn scenarios() -> Vec<$crate::harness::Scenario> {
            vec![$($(#[$meta])* $crate::harness::Scenario {
                file: module_path!().rsplit("::").next().unwrap(),
                behaviour: stringify!($behaviour),
                main: || Box::pin(async { $main.await }),
                judge: scenarios!(@judge $($judge)?),
            }),*]
        }
    };
    (@judge) => { |launcher| drop(launcher.start(&[]).finish()) };
    (@judge $judge:expr) => { $judge };
}

pub struct Test {
    name: String,
    run: fn(Main),
    scenario: Scenario,
}

/// Makes tests of scenarios, for `run` to drive.
pub fn on(adapter: &str, run: fn(Main), scenarios: Vec<Scenario>) -> Vec<Test> {
    let name = |scenario: &Scenario| [scenario.file, scenario.behaviour, adapter].join("::");
    scenarios.into_iter().map(|scenario| Test { name: name(&scenario), run, scenario }).collect()
}

pub fn main(mut tests: Vec<Test>) -> ExitCode {
    if let Ok(name) = std::env::var(TEST) {
        std::thread::spawn(|| {
            sleep(LIFETIME);
            std::process::abort();
        });
        let test = tests.iter().find(|test| test.name == name).expect("no such test");
        (test.run)((test.scenario.main)());
        return ExitCode::SUCCESS;
    }
    tests.sort_by(|a, b| a.name.cmp(&b.name));
    let trials = tests.into_iter().map(|Test { name, scenario, .. }| {
        Trial::test(name.clone(), move || {
            (scenario.judge)(Launcher(name));
            Ok(())
        })
    });
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(TESTS_AT_ONCE);
    // A judge's panic is shown in the list of failures.
    std::panic::set_hook(Box::new(|_| {}));
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}

/// In a scenario, one of the URLs that its judge gave to [`Launcher::start`].
pub fn url(index: usize) -> String {
    std::env::var(URLS).unwrap().split(' ').nth(index).unwrap().to_owned()
}

/// In a scenario, waits until the judge calls [`Process::resume`].
pub async fn checkpoint() {
    print!("{CHECKPOINT}");
    smol::unblock(|| std::io::stdin().read_line(&mut String::new())).await.unwrap();
}

pub struct Launcher(String);

impl Launcher {
    pub fn start(self, urls: &[String]) -> Process {
        let output = NamedTempFile::new().unwrap();
        let child = Command::new(std::env::current_exe().unwrap())
            .envs([(TEST, self.0), (URLS, urls.join(" "))])
            // One busy task then starves these executors, however many cores there are.
            .envs([("SMOL_THREADS", "1"), ("ASYNC_STD_THREAD_COUNT", "1")])
            .stdin(Stdio::piped())
            .stdout(output.as_file().try_clone().unwrap())
            .stderr(output.as_file().try_clone().unwrap())
            .spawn()
            .unwrap();
        Process { child, output, resumed: Instant::now() }
    }
}

/// A running scenario. Dropping it kills it.
pub struct Process {
    child: Child,
    output: NamedTempFile,
    resumed: Instant,
}

/// A scenario that has ended with status 0.
pub struct Finished {
    /// The time since it was resumed.
    pub took: Duration,
    /// All that it printed.
    pub output: String,
}

impl Process {
    #[cfg(unix)]
    pub fn signal(&self, signal: fork::Signal) {
        let id = fork::ProcessId::new(self.child.id().try_into().unwrap()).unwrap();
        fork::signal_process(id, signal).unwrap();
    }

    pub fn await_checkpoint(&mut self) {
        while !self.output().contains(CHECKPOINT) {
            if let Some(status) = self.poll(DEADLINE) {
                panic!("the process ended before its checkpoint, {status}\n{}", self.output());
            }
        }
    }

    pub fn resume(&mut self) {
        self.resumed = Instant::now();
        // If the process has ended, `finish` tells why.
        let _ = self.child.stdin.as_ref().unwrap().write_all(b"\n");
    }

    pub fn finish(self) -> Finished {
        self.finish_within(DEADLINE)
    }

    pub fn finish_within(mut self, limit: Duration) -> Finished {
        loop {
            if let Some(status) = self.poll(limit) {
                let finished = Finished { took: self.resumed.elapsed(), output: self.output() };
                assert!(status.success(), "the process failed, {status}\n{}", finished.output);
                return finished;
            }
        }
    }

    fn poll(&mut self, limit: Duration) -> Option<ExitStatus> {
        let is_late = self.resumed.elapsed() > limit;
        let status = self.child.try_wait().unwrap();
        if status.is_none() {
            assert!(!is_late, "the process hangs: still there after {limit:?}\n{}", self.output());
            sleep(Duration::from_millis(10));
        }
        status
    }

    fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.output.path()).unwrap()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Finished {
    pub fn output_after_checkpoint(&self) -> &str {
        self.output.split_once(CHECKPOINT).unwrap().1
    }
}
