//! Another program at the same broker. It connects for each job, so no fault reaches it.

use amqp_sansio::client::Event;
use amqp_sansio::method::*;
use amqp_sansio::{ChannelId, Client, ClientConfig, Content, Instant, Output, Properties};
use amqp_sansio_broker::Model;

use super::SERVICE;
use super::network::Peer;

pub fn delete_queue(broker: &mut Model, now: Instant, queue: &str) {
    visit(broker, now, QueueDelete::new(queue).into(), |_, _, _| {});
}

/// Answers each waiting remote call with its own body, and tells whether there was any. The broker
/// must not be blocking publishers.
pub fn answer_calls(broker: &mut Model, now: Instant) -> bool {
    if broker.queue(SERVICE).unwrap().ready == 0 {
        return false;
    }
    visit(broker, now, BasicConsume::new(SERVICE).no_ack(true).into(), |client, channel, event| {
        if let Event::Delivery(call) = event {
            let asked = call.properties();
            let reply = Properties::new().with_correlation_id(asked.correlation_id().unwrap());
            let to = BasicPublish::new("", asked.reply_to().unwrap());
            client.publish(channel, &to, Content::new(call.body()).properties(&reply)).unwrap();
        }
    });
    true
}

/// Makes one request, and leaves when nothing more comes of it.
fn visit(
    broker: &mut Model,
    now: Instant,
    request: Method<'_>,
    on_event: impl Fn(&mut Client, ChannelId, Event<'_>),
) {
    let mut client = Client::new(&ClientConfig::new(), now).unwrap();
    let (id, mut channel) = (broker.connect(None), ChannelId::CONNECTION);
    let mut answer = Output::default();
    while client.has_output() || !answer.is_empty() {
        let count = client.output().len();
        broker.receive(id, client.output());
        client.advance_output(count);
        broker.write(id, &mut answer);
        let mut input = answer.chunk();
        while let Some(event) = client.receive(&mut input, now).unwrap() {
            if event == Event::Opened {
                channel = client.open_channel().unwrap();
                client.request(channel, request.clone()).unwrap();
            }
            on_event(&mut client, channel, event);
        }
        answer.advance(answer.chunk().len());
    }
    broker.disconnect(id);
}
