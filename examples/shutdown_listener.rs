//! Learns that a channel and a connection have closed, who closed them, and why.
//!
//! `cargo run --example shutdown_listener`

mod support;

use amqp_sansio_adapters::{Error, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let connection = amqp_sansio_adapters::tokio::connect(support::broker_url()).await?;
    let channel = connection.open_channel().await?;

    // These futures borrow nothing and keep nothing open, and there can be any number of them.
    let (channel_closed, connection_closed) = (channel.closed(), connection.closed());
    let listener = tokio::spawn(async {
        report("channel", &channel_closed.await);
        report("connection", &connection_closed.await);
    });

    // The broker refuses this by closing the channel.
    if let Err(error) = channel.publish("no such exchange", "", "lost").await?.await {
        eprintln!("{error}");
    }
    connection.close().await?;
    listener.await.expect("the listener does not panic");
    Ok(())
}

fn report(what: &str, end: &Error) {
    match end.close_reason() {
        Some(close) => println!(
            "the {what} was closed by the {:?}: {} {}",
            close.initiator, close.code, close.text
        ),
        None => println!("the {what} failed: {end}"),
    }
}
