//! The scenarios for every adapter. `wakers.rs` is compiled by the async ones alone.

use std::net::{Ipv4Addr, TcpListener};
use std::thread::JoinHandle;

use amqp_sansio_adapters::server::Event;
use amqp_sansio_adapters::{ServerOptions, blocking};

use super::*;
use crate::support::*;

mod arguments;
mod bodies;
mod busy_client;
mod closing;
mod exit;
mod logging;
mod logins;
mod serving;
mod standstill;

pub fn scenarios() -> Vec<crate::harness::Scenario> {
    let files = [
        arguments::scenarios(),
        bodies::scenarios(),
        busy_client::scenarios(),
        closing::scenarios(),
        exit::scenarios(),
        logging::scenarios(),
        logins::scenarios(),
        serving::scenarios(),
        standstill::scenarios(),
    ];
    files.into_iter().flatten().collect()
}

/// Waits for a condition, and lets other tasks run meanwhile.
pub async fn eventually(what: &str, mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_done() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        pause(TICK).await;
    }
}

pub async fn open(options: Options) -> (Connection, Channel) {
    let connection = ok!(connect(options));
    let channel = ok!(connection.open_channel());
    (connection, channel)
}

/// Asserts that a message can be published and is confirmed.
pub async fn assert_works(connection: &Connection) {
    let channel = ok!(connection.open_channel());
    outcome(ok!(channel.publish("", "jobs", "still working"))).await.unwrap();
}

/// Asserts that a call gets an answer or an error, and does not just run into its timeout.
pub async fn assert_works_or_fails(connection: &Connection) {
    let began = Instant::now();
    let result = wait!(connection.open_channel());
    assert!(began.elapsed() < PATIENCE, "the call was left waiting: {result:?}");
}

async fn cut_and_recover(peer: &Peer, connection: &Connection) {
    let opened = peer.heard().opened;
    peer.cut();
    eventually("the client has reconnected", || peer.heard().opened > opened).await;
    eventually("the connection is recovered", || connection.is_open()).await;
}

/// Runs `client` on a thread of its own, and gives the server's end of the connection that it makes.
fn accept_from<T: Send + 'static>(
    client: impl FnOnce(Options) -> T + Send + 'static,
) -> (ServerConnection, JoinHandle<T>) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let options = Options::new(&format!("amqp://{}", listener.local_addr().unwrap())).unwrap();
    let client = std::thread::spawn(move || client(options.recovery(Policy::off())));
    let socket = adopt(listener.accept().unwrap().0);
    (accept(socket, &ServerOptions::new()).unwrap(), client)
}

async fn admit(server: &ServerConnection) {
    ok!(server.authenticate(|_| true));
    server.accept_virtual_host().unwrap();
}

async fn next_request(
    server: &ServerConnection,
) -> (amqp_sansio::RequestId, amqp_sansio::Method<'static>) {
    loop {
        if let Event::Request { id, method } = ok!(server.recv()).expect("the client has closed") {
            return (id, method);
        }
    }
}

/// Accepts requests up to a consume, and gives what is needed to deliver to that consumer.
async fn accept_consumer(
    server: &ServerConnection,
) -> (amqp_sansio::ChannelId, BasicDeliver<'static>) {
    loop {
        let (id, method) = next_request(server).await;
        ok!(server.accept(id));
        if let amqp_sansio::Method::BasicConsume(consume) = method {
            return (id.channel(), BasicDeliver::new(consume.consumer_tag, "", "jobs"));
        }
    }
}

async fn join<T>(client: JoinHandle<T>) -> T {
    while !client.is_finished() {
        pause(TICK).await;
    }
    client.join().unwrap()
}
