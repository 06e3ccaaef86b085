//! One adapter's share of the soak: a publisher and a consumer, each on its own connection.

use std::sync::Arc;
use std::time::Duration;

use amqp_sansio_adapters::{Content, Error, Properties};

use super::*;
use crate::soak::Flow;
use crate::support::*;

const BATCH: u64 = 1000;

pub fn carry(flow: Arc<Flow>, options: Options) {
    run(async {
        let [sending, receiving] =
            [wait!(connect(&options)).unwrap(), wait!(connect(&options)).unwrap()];
        wait!(wait!(sending.open_channel()).unwrap().declare_queue(flow.name)).unwrap();
        flow.start.wait();
        let publisher = task(publish(flow.clone(), sending));
        task(consume(flow, receiving)).await;
        publisher.await;
    });
}

async fn publish(flow: Arc<Flow>, connection: Connection) {
    let (mut dice, mut generation) = (Dice(1), 0);
    while !flow.has_sent_all() {
        generation += 1;
        let Ok(channel) = wait!(connection.open_channel()) else { continue };
        flow.count(|tally| tally.channels += 1);
        for _ in 0..=dice.below(20) {
            // After a failure the channel may have been reopened, so a new one is taken.
            if flow.has_sent_all() || !publish_batch(&flow, &channel, generation, &mut dice).await {
                break;
            }
        }
    }
}

/// Tells whether all of it was confirmed.
async fn publish_batch(flow: &Flow, channel: &Channel, generation: u64, dice: &mut Dice) -> bool {
    let persistent = Properties::new().persistent();
    let mut sent = Vec::new();
    for number in flow.reserve(BATCH).await {
        let most = if dice.below(20_000) == 0 { 300 * KIB } else { 100 };
        let content =
            Content::new(seal((generation, number), dice.below(most))).properties(&persistent);
        sent.push((number, wait!(channel.publish("", flow.name, content))));
    }
    let mut failed = Vec::new();
    for (number, confirmation) in sent {
        if async { outcome(confirmation?).await }.await.is_err() {
            failed.push(number);
        }
    }
    flow.conclude(BATCH, &failed);
    failed.is_empty()
}

async fn consume(flow: Arc<Flow>, connection: Connection) {
    let mut dice = Dice(2);
    while !flow.is_done() {
        let Ok(channel) = wait!(connection.open_channel()) else { continue };
        flow.count(|tally| tally.channels += 1);
        for _ in 0..=dice.below(4) {
            // A fault may fail any call. What that loses, if anything, shows in the flow.
            let _ = consume_some(&flow, &channel, &mut dice).await;
        }
    }
}

async fn consume_some(flow: &Flow, channel: &Channel, dice: &mut Dice) -> Result<()> {
    let mut consumer = wait!(channel.consume(flow.name))?;
    flow.count(|tally| tally.consumers += 1);
    for _ in 0..dice.below(20_000) {
        match wait!(consumer.recv_timeout(Duration::from_millis(20))) {
            Ok(Some(delivery)) => {
                flow.arrive(unseal(delivery.body()), delivery.redelivered());
                delivery.ack()?;
            }
            Err(Error::Timeout(_)) if !flow.is_done() => {}
            other => return other.map(drop),
        }
    }
    if dice.below(2) == 0 { wait!(consumer.cancel()) } else { Ok(()) }
}
