//! A process that forks after its first connect. The child's exit flushes the child's own
//! connection, and leaves the one that it inherited alone.
//!
//! The fork is made while every other thread sleeps, so the child finds no lock taken. smol and
//! async-std have no part here: their reactor is global, and does not survive a fork.

use amqp_sansio_adapters::{blocking, tokio::connect};
use fork::{ProcessFork, Signal};
use tokio::runtime::{Builder, Runtime};

use crate::support::*;

scenarios! {
    a_blocking_child_flushes_its_own_connection:
        async { blocking_parent(blocking_child) }, expect_both;
    a_tokio_child_flushes_its_own_connection: async { tokio_parent(tokio_child) }, expect_both;
    a_childs_exit_leaves_a_blocking_parents_connection_alone:
        async { blocking_parent(idle_child) }, expect_the_parents;
    a_childs_exit_leaves_a_tokio_parents_connection_alone:
        async { tokio_parent(idle_child) }, expect_the_parents;
}

const PARENT: usize = 0;
const CHILD: usize = 1;

fn options(peer: usize) -> Options {
    Options::new(&url(peer)).unwrap().recovery(Policy::off()).call_timeout(PATIENCE)
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Runs `child` in a forked process, and waits for it to succeed.
fn fork(child: fn() -> !) {
    // Any helper thread gets time to finish what the last call gave it.
    sleep(10 * WORK);
    let ProcessFork::Parent(id) = fork::fork_process().unwrap() else { child() };
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        if let Some(status) = fork::waitpid_nohang(id.get()).unwrap() {
            return assert_eq!(status, 0, "the forked child failed");
        }
        sleep(TICK);
    }
    fork::signal_process(id, Signal::KILL).unwrap();
    fork::waitpid(id.get()).unwrap();
    panic!("the forked child hangs");
}

fn blocking_parent(child: fn() -> !) {
    let connection = blocking::connect(options(PARENT)).unwrap();
    let channel = connection.open_channel().unwrap();
    channel.publish("", "jobs", "before the fork").unwrap();
    fork(child);
    channel.publish("", "jobs", "after the fork").unwrap();
    connection.close().unwrap();
}

/// Its runtime stands still at the fork, so the child may inherit a publish that is unwritten.
fn tokio_parent(child: fn() -> !) {
    let runtime = runtime();
    let (connection, channel) = runtime.block_on(async {
        let connection = connect(options(PARENT)).await.unwrap();
        let channel = connection.open_channel().await.unwrap();
        channel.publish("", "jobs", "before the fork").await.unwrap();
        (connection, channel)
    });
    fork(child);
    runtime.block_on(async {
        channel.publish("", "jobs", "after the fork").await.unwrap();
        connection.close().await.unwrap();
    });
}

fn blocking_child() -> ! {
    let channel = blocking::connect(options(CHILD)).unwrap().open_channel().unwrap();
    channel.publish("", "jobs", vec![0; HUGE]).unwrap();
    std::process::exit(0);
}

fn tokio_child() -> ! {
    runtime().block_on(async {
        let channel = connect(options(CHILD)).await.unwrap().open_channel().await.unwrap();
        channel.publish("", "jobs", vec![0; HUGE]).await.unwrap();
        std::process::exit(0)
    })
}

fn idle_child() -> ! {
    std::process::exit(0);
}

/// Checks the parent's connection, and gives the peer of the child's.
fn run(launcher: Launcher) -> Peer {
    let (parents, childs) = (Peer::start(), Peer::start());
    // The message cannot then get through before the exit by luck.
    childs.set(|peer| peer.latency = TICK);
    assert_eq!(launcher.start(&[parents.url(), childs.url()]).finish().output, "");
    let heard = parents.heard();
    assert_eq!((heard.opened, heard.lost, heard.publishes), (1, 0, 2), "{heard:?}");
    childs
}

fn expect_the_parents(launcher: Launcher) {
    run(launcher);
}

fn expect_both(launcher: Launcher) {
    let childs = run(launcher);
    block_until("the child's message has arrived", || childs.heard().publishes == 1);
}
