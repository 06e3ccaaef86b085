//! Prints each message of a durable queue on a line, acks it, and outlives whatever happens to the
//! broker. Recovery is logged to standard error.
//!
//! `AMQP_URL=amqp://node1,amqp://node2 cargo run --example worker jobs`

mod support;

use std::io::Write;
use std::time::Duration;

use amqp_sansio_adapters::method::QueueDeclare;
use amqp_sansio_adapters::{Connection, Options, ReplyCode};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Result {
    let queue = std::env::args().nth(1).ok_or("usage: worker QUEUE")?;
    tracing_subscriber::fmt().with_target(false).with_writer(std::io::stderr).init();

    let urls = support::broker_url().replace(",amqp", "\namqp");
    let connection = amqp_sansio_adapters::tokio::connect_lazy(Options::any_of(urls.lines())?)?;

    // Lost connections are recovered unseen. What ends up here is a deleted queue, a closed channel,
    // or a loss in the middle of setting up.
    loop {
        match work(&connection, &queue).await {
            Err(error) if error.is::<std::io::Error>() => return Err(error),
            Err(error) => eprintln!("starting over: {error}"),
            Ok(()) => return Ok(()),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn work(connection: &Connection, queue: &str) -> Result {
    let mut channel = connection.open_channel().await?;
    match channel.declare_queue(QueueDeclare::new(queue)).await {
        // It exists with other arguments, as a quorum queue does.
        Err(error) if error.code() == Some(ReplyCode::PRECONDITION_FAILED) => {
            channel = channel.reopen().await?
        }
        declared => drop(declared?),
    }
    let mut consumer = channel.consume(queue).await?;
    while let Some(delivery) = consumer.recv().await? {
        writeln!(std::io::stdout(), "{}", delivery.display_body())?;
        delivery.ack()?;
    }
    Ok(())
}
