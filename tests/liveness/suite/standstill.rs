//! After a standstill of its own, a client reads the heartbeats that wait in its socket before it
//! judges the peer.

use super::*;

scenarios! {
    #[cfg(unix)]
    a_stopped_process_goes_on: is_stopped(Caller::Idle), stop_twice;
    #[cfg(unix)]
    a_process_stopped_in_a_call_goes_on: is_stopped(Caller::Waiting), stop_twice;
    a_connection_outlasts_a_task_that_holds_its_thread: spawn(holds_the_thread());
}

/// More than the two periods after which a silent peer is lost.
const STANDSTILL: Duration = Duration::from_millis(2300);

#[cfg(unix)]
#[derive(PartialEq)]
enum Caller {
    Idle,
    Waiting,
}

#[cfg(unix)]
async fn is_stopped(caller: Caller) {
    let (connection, _channel) = open(strict(Options::new(&url(0)).unwrap())).await;
    let handle = connection.clone();
    let _waiting =
        (caller == Caller::Waiting).then(|| spawn(async move { wait!(handle.closed()) }));
    checkpoint().await;
    assert_works(&connection).await;
    ok!(connection.close());
}

/// Whether the timer or the socket is seen first is partly chance, so there are two chances.
#[cfg(unix)]
fn stop_twice(launcher: Launcher) {
    let peer = Peer::start();
    let mut process = launcher.start(&[peer.url()]);
    process.await_checkpoint();
    for _ in 0..2 {
        sleep(2 * WORK);
        process.signal(fork::Signal::STOP);
        sleep(STANDSTILL);
        process.signal(fork::Signal::CONT);
    }
    sleep(2 * WORK);
    process.resume();
    process.finish();
    assert_eq!(peer.heard().publishes, 1);
}

async fn holds_the_thread() {
    let peer = Peer::start();
    let (connection, _channel) = open(strict(peer.options())).await;
    sleep(STANDSTILL);
    pause(WORK).await;
    assert_works(&connection).await;
    // This time a call, and not a timer, is the first thing that the driver hears of.
    sleep(STANDSTILL);
    assert_works(&connection).await;
}
