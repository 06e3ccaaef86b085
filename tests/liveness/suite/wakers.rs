//! A waker is the application's code, whether it is woken, cloned or dropped.

use std::pin::pin;

use futures_lite::future::poll_once;

use super::suite::{assert_works, assert_works_or_fails, eventually, open};
use super::*;
use crate::support::*;

scenarios! {
    a_waker_may_call_a_handle_when_it_is_woken: calls_a_handle(WakerUse::Wake);
    a_waker_may_call_a_handle_when_it_is_cloned: calls_a_handle(WakerUse::Clone);
    a_waker_may_call_a_handle_when_it_is_dropped: calls_a_handle(WakerUse::Drop);
    a_waker_may_own_the_last_handle_of_a_channel: owns_a_channel();
    a_waker_that_panics_when_it_is_woken_leaves_no_call_waiting: panics_when_woken();
    a_waker_that_panics_when_it_is_cloned_leaves_the_connection_working: panics_when_cloned();
    the_exit_wakes_no_waker: exits_while_waiting(), expect_no_wake;
}

/// Waits in every kind of call, and gives some of them up.
async fn calls_a_handle(when: WakerUse) {
    let peer = Peer::start();
    let (connection, other) = open(peer.options().send_buffer(1)).await;
    let hook = Hook::new(move || other.is_open());
    let calls = async {
        let mut events = connection.events();
        let channel = ok!(connection.open_channel());
        let mut idle = ok!(channel.consume("idle"));
        wait!(idle.recv_timeout(WORK)).unwrap_err();
        for _ in 0..2 {
            assert!(poll_once(idle.next()).await.is_none());
            assert!(poll_once(events.recv()).await.is_none());
            assert!(poll_once(channel.closed()).await.is_none());
        }
        drop(idle);

        peer.set(|peer| peer.backlog = 1);
        let mut consumer = ok!(channel.consume("jobs"));
        ok!(consumer.recv()).unwrap().ack().unwrap();
        for _ in 0..3 {
            ok!(channel.publish("", "jobs", "one of several"));
        }
        outcome(ok!(channel.publish("", "jobs", "the last"))).await.unwrap();
        ok!(connection.flush());

        peer.cut();
        events.recv().await.unwrap();
        ok!(channel.declare_queue("jobs"));
        ok!(channel.close());
        ok!(connection.close());
    };
    with_hooked_waker(when, &hook, calls).await;
    assert!(hook.has_run());
}

/// On many executors a task's waker owns the task, and so the handles in it.
async fn owns_a_channel() {
    let peer = Peer::start();
    let (connection, owned) = open(peer.options()).await;
    let closed = owned.closed();
    {
        let mut waiting = pin!(connection.closed());
        let hook = Hook::new(move || owned.id());
        assert!(with_hooked_waker(WakerUse::Wake, &hook, poll_once(&mut waiting)).await.is_none());
        // The waker that the connection keeps is now the channel's only owner.
        drop(hook);
    }
    assert_eq!(closed.await.code(), Some(ReplyCode::SUCCESS));
    assert_works(&connection).await;
}

async fn panics_when_woken() {
    let peer = Peer::start();
    let (connection, channel) = open(peer.options().call_timeout(PATIENCE)).await;
    let hook = Hook::panicking();
    let mut first = pin!(channel.closed());
    assert!(with_hooked_waker(WakerUse::Wake, &hook, poll_once(&mut first)).await.is_none());
    // Another waiter takes its place behind that one.
    let second = spawn(channel.closed());
    pause(WORK).await;

    panics(channel.declare_queue(REFUSED)).await;
    eventually("the waker has panicked", || hook.has_run()).await;
    second.await;
    assert_works_or_fails(&connection).await;
}

async fn panics_when_cloned() {
    let peer = Peer::start();
    let (connection, channel) = open(peer.options()).await;
    let hook = Hook::panicking();
    assert!(panics(with_hooked_waker(WakerUse::Clone, &hook, channel.closed())).await);
    assert_works(&connection).await;
}

async fn exits_while_waiting() {
    let (connection, channel) = open(Options::new(&url(0)).unwrap()).await;
    let hook = Hook::default();
    let mut waiting = pin!(connection.closed());
    assert!(with_hooked_waker(WakerUse::Wake, &hook, poll_once(&mut waiting)).await.is_none());
    ok!(channel.publish("", "jobs", vec![0; HUGE]));

    // A driver that still runs on another thread is free to wake it.
    let exiting = std::thread::current().id();
    hook.arm(move || {
        if std::thread::current().id() == exiting {
            println!("the exit ran a waker");
        }
    });
    std::process::exit(0);
}

fn expect_no_wake(launcher: Launcher) {
    let peer = Peer::start();
    assert_eq!(launcher.start(&[peer.url()]).finish().output, "");
    block_until("the message has arrived", || peer.heard().publishes == 1);
}
