//! A process that publishes, and returns from `main` without a close.
//!
//! Each test runs itself again as that process.

use std::process::{Command, Stdio};

use super::*;

const MESSAGES: u32 = 20_000;
const CHILD_URL: &str = "SCENARIO_CHILD_URL";
const CHILD_QUEUE: &str = "SCENARIO_CHILD_QUEUE";

#[derive(PartialEq)]
enum Confirms {
    On,
    Off,
}

#[derive(PartialEq)]
enum Handles {
    Dropped,
    HeldByATask,
}

pub async fn exit_loses_no_publish_with_confirms(target: Target) {
    loses_nothing(target, Confirms::On, Handles::Dropped).await;
}

pub async fn exit_loses_no_publish_without_confirms(target: Target) {
    loses_nothing(target, Confirms::Off, Handles::Dropped).await;
}

pub async fn exit_with_a_handle_held_loses_no_publish_with_confirms(target: Target) {
    loses_nothing(target, Confirms::On, Handles::HeldByATask).await;
}

pub async fn exit_with_a_handle_held_loses_no_publish_without_confirms(target: Target) {
    loses_nothing(target, Confirms::Off, Handles::HeldByATask).await;
}

pub async fn exit_right_after_a_confirm_does_not_hang(target: Target) {
    if let (Ok(url), Ok(queue)) = (std::env::var(CHILD_URL), std::env::var(CHILD_QUEUE)) {
        let channel = ok!(ok!(connect(target.options_at(&url))).open_channel());
        outcome(ok!(channel.publish("", queue, "the only one"))).await.unwrap();
        std::process::exit(0);
    }
    expect_from_child(&target, 1).await;
}

async fn loses_nothing(target: Target, confirms: Confirms, handles: Handles) {
    if let (Ok(url), Ok(queue)) = (std::env::var(CHILD_URL), std::env::var(CHILD_QUEUE)) {
        return publish_and_leave(target.options_at(&url), &queue, confirms, handles).await;
    }
    expect_from_child(&target, MESSAGES).await;
}

async fn expect_from_child(target: &Target, messages: u32) {
    let (_, observer, queue) = start(target).await;
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", target.test, "--include-ignored", "--nocapture"])
        .envs([(CHILD_URL, target.url()), (CHILD_QUEUE, queue.name.to_string())])
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let deadline = Instant::now() + 2 * PATIENCE;
    while child.try_wait().unwrap().is_none() && Instant::now() < deadline {
        pause(MOMENT / 10).await;
    }
    child.kill().unwrap();
    let status = child.wait().unwrap();
    assert!(status.success(), "the publisher failed or hung: {status}");
    expect_counts(&observer, &queue, messages, 0).await;
}

async fn publish_and_leave(options: Options, queue: &str, confirms: Confirms, handles: Handles) {
    let connection = ok!(connect(options));
    let channel = match confirms {
        Confirms::On => ok!(connection.open_channel()),
        Confirms::Off => ok!(connection.open_channel_without_confirms()),
    };
    if handles == Handles::HeldByATask {
        let held = channel.clone();
        // Forgetting detaches on every adapter, where dropping would cancel a task of smol's.
        std::mem::forget(spawn(async move { wait!(held.closed()) }));
    }
    for _ in 1..MESSAGES {
        ok!(channel.publish("", queue, [0; 100]));
    }
    // The last is more than a socket holds, so that output is still pending at the exit.
    ok!(channel.publish("", queue, vec![0; 8 << 20]));
}
