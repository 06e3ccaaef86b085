use std::process::{Command, Output};
use std::sync::LazyLock;

use serde_json::Value as Json;

/// Cargo's report on the examples. They are built here, since `cargo test --test` does not.
static BUILT: LazyLock<String> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--examples", "--message-format=json"]);
    stdout(cargo.current_dir(env!("CARGO_MANIFEST_DIR")))
});

pub fn example(name: &str) -> Command {
    let mut messages = BUILT.lines().map(|line| serde_json::from_str::<Json>(line).unwrap());
    let artifact = messages.find(|m| m["target"]["name"] == name && m["executable"].is_string());
    Command::new(artifact.expect("no such example")["executable"].as_str().unwrap())
}

/// What a command prints, which must succeed.
#[track_caller]
pub fn stdout(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = run(command);
    assert!(status.success(), "{status}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

/// The output and the error of a command, which must fail and not by a panic.
#[track_caller]
pub fn failure(command: &mut Command) -> (String, String) {
    let Output { status, stdout, stderr } = run(command);
    assert_eq!(status.code(), Some(1), "{}", String::from_utf8_lossy(&stderr));
    (String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

fn run(command: &mut Command) -> Output {
    command.output().unwrap_or_else(|e| panic!("cannot run {:?}: {e}", command.get_program()))
}
