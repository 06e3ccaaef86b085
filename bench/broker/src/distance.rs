//! A loopback relay that delays every byte, as a distant link does.

use std::time::Duration;

use amqp_sansio_adapters::Uri;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

/// Gives the broker's URL with the relay's address in it.
pub async fn relay(url: &str, round_trip: Duration) -> String {
    let Uri { host, port, .. } = url.parse().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let direct = format!("{host}:{port}");
    assert!(url.contains(&direct), "AMQP_URL must name its port");
    let relayed = url.replacen(&direct, &listener.local_addr().unwrap().to_string(), 1);
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let broker = TcpStream::connect(&direct).await.unwrap();
            let [client, broker] = [client, broker].map(|end| {
                end.set_nodelay(true).unwrap();
                end.into_split()
            });
            carry(client.0, broker.1, round_trip / 2);
            carry(broker.0, client.1, round_trip / 2);
        }
    });
    relayed
}

fn carry(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) {
    let (sender, mut on_the_way) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer).await
            && sender.send((Instant::now() + delay, buffer[..count].to_vec())).is_ok()
        {}
    });
    tokio::spawn(async move {
        while let Some((due, bytes)) = on_the_way.recv().await {
            sleep_until(due).await;
            if to.write_all(&bytes).await.is_err() {
                return;
            }
        }
    });
}
