//! A loopback relay that delays every byte, as a distant link does.

use std::time::Duration;

use amqp_sansio::MethodKind;
use amqp_sansio::wire::{Frame, Payload};
use amqp_sansio_adapters::Uri;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

pub struct Relay {
    /// The broker's URL with the relay's address in it.
    pub url: String,
    round_trip: watch::Sender<Duration>,
    /// How many consumers clients have been told of since the last cut.
    pub consumers: watch::Receiver<usize>,
}

impl Relay {
    pub async fn to(url: &str, round_trip: Duration) -> Self {
        let Uri { host, port, .. } = url.parse().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let direct = format!("{host}:{port}");
        assert!(url.contains(&direct), "AMQP_URL must name its port");
        let url = url.replacen(&direct, &listener.local_addr().unwrap().to_string(), 1);
        let (round_trip, mut setting) = watch::channel(round_trip);
        let (counter, consumers) = watch::channel(0);
        tokio::spawn(async move {
            let mut links = JoinSet::new();
            loop {
                let client = tokio::select! {
                    accepted = listener.accept() => accepted.unwrap().0,
                    changed = setting.changed() => {
                        links.shutdown().await;
                        counter.send_replace(0);
                        if changed.is_err() { return } else { continue }
                    }
                };
                let broker = TcpStream::connect(&direct).await.unwrap();
                let [client, broker] = [client, broker].map(|end| {
                    end.set_nodelay(true).unwrap();
                    end.into_split()
                });
                let delay = *setting.borrow() / 2;
                // Over a real link, the first byte would leave only after TCP's own round trip.
                let connected = Instant::now() + 2 * delay;
                links.spawn(carry(client.0, broker.1, delay, connected, None));
                links.spawn(carry(broker.0, client.1, delay, connected, Some(counter.clone())));
            }
        });
        Self { url, round_trip, consumers }
    }

    /// Ends every link at both ends, and gives later ones this round trip.
    pub async fn cut(&mut self, round_trip: Duration) {
        self.round_trip.send_replace(round_trip);
        self.consumers.wait_for(|count| *count == 0).await.unwrap();
    }
}

async fn carry(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    delay: Duration,
    connected: Instant,
    counter: Option<watch::Sender<usize>>,
) {
    let (sender, mut on_the_way) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer).await
            && sender
                .send((Instant::now().max(connected) + delay, buffer[..count].to_vec()))
                .is_ok()
        {}
    };
    let write = async move {
        let mut unparsed = Vec::new();
        while let Some((due, bytes)) = on_the_way.recv().await {
            sleep_until(due).await;
            if to.write_all(&bytes).await.is_err() {
                return;
            }
            if let Some(counter) = &counter {
                unparsed.extend(bytes);
                counter.send_modify(|count| *count += take_consume_oks(&mut unparsed));
            }
        }
    };
    tokio::join!(read, write);
}

fn take_consume_oks(bytes: &mut Vec<u8>) -> usize {
    let (mut rest, mut count) = (&bytes[..], 0);
    while let Some(Frame { payload, .. }) = Frame::decode(&mut rest).unwrap() {
        count += usize::from(
            matches!(payload, Payload::Method(it) if it.kind() == MethodKind::BasicConsumeOk),
        );
    }
    bytes.drain(..bytes.len() - rest.len());
    count
}
