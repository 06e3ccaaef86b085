//! A server in a process of its own.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

/// Dropping it ends the process.
pub struct Program {
    pub child: Child,
    pub first_line: String,
    pub address: String,
}

impl Program {
    /// Waits for it to print `listening on ADDRESS`.
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut lines, (sender, printed)) =
            (BufReader::new(child.stdout.take().unwrap()).lines(), channel());
        std::thread::spawn(move || sender.send(lines.next().and_then(Result::ok)));
        let first_line = printed.recv_timeout(PATIENCE).ok().flatten().unwrap_or_default();
        let address = first_line.split(' ').nth(2).unwrap_or_default().to_owned();
        let mut program = Self { child, first_line, address };
        assert!(program.first_line.starts_with("listening on "), "{}", program.kill());
        program
    }

    /// Ends it, and gives what it wrote to its standard error.
    pub fn kill(&mut self) -> String {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let mut log = String::new();
        let _ = self.child.stderr.take().map(|mut stderr| stderr.read_to_string(&mut log));
        log
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let log = self.kill();
        assert!(std::thread::panicking() || !log.contains("panicked"), "{log}");
    }
}

const PATIENCE: Duration = Duration::from_secs(20);

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came true");
        std::thread::sleep(Duration::from_millis(10));
    }
}
