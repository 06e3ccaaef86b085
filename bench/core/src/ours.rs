//! A client and a server with one channel, in confirm mode and with manual acks, so that the state
//! machine does all its bookkeeping.

use std::hint::black_box;

use amqp_sansio::method::*;
use amqp_sansio::{
    ChannelId, Client, ClientConfig, Connection, Content, Instant, Message, Properties, Role,
    Server, ServerConfig, client, server,
};

use crate::{CONSUMER, EXCHANGE, Flow, READ_HEADER, ROUTING_KEY, Shape};

const NOW: Instant = Instant::ZERO;

pub struct Pair {
    client: Client,
    server: Server,
    client_channel: ChannelId,
    server_channel: ChannelId,
    properties: Properties,
}

impl Pair {
    pub fn new(shape: &Shape) -> Self {
        let mut pair = Self {
            client: Client::new(&ClientConfig::new(), NOW).unwrap(),
            server: Server::new(&ServerConfig::new(), NOW).unwrap(),
            client_channel: ChannelId::CONNECTION,
            server_channel: ChannelId::CONNECTION,
            properties: shape.properties(),
        };
        pair.exchange();
        let channel = pair.client.open_channel().unwrap();
        pair.client_channel = channel;
        pair.client.request(channel, ConfirmSelect::default()).unwrap();
        pair.client.request(channel, BasicConsume::new("queue").consumer_tag(CONSUMER)).unwrap();
        pair.exchange();
        pair
    }

    #[inline(never)]
    pub fn encode(&mut self, flow: Flow, body: &[u8], count: usize) {
        let message = || {
            let (body, properties) = black_box((body, &self.properties));
            (black_box(EXCHANGE), black_box(ROUTING_KEY), Content::new(body).properties(properties))
        };
        if flow == Flow::Publish {
            for (exchange, routing_key, content) in (0..count).map(|_| message()) {
                let method = BasicPublish::new(exchange, routing_key);
                self.client.publish(self.client_channel, &method, content).unwrap();
            }
        } else {
            for (exchange, routing_key, content) in (0..count).map(|_| message()) {
                let method = BasicDeliver::new(black_box(CONSUMER), exchange, routing_key);
                self.server.deliver(self.server_channel, method, content).unwrap();
            }
        }
    }

    /// Moves what `encode` wrote into `wire`, as a socket would.
    pub fn transmit(&mut self, flow: Flow, wire: &mut Vec<u8>) {
        match flow {
            Flow::Publish => drain(&mut self.client, wire),
            Flow::Deliver => drain(&mut self.server, wire),
        }
    }

    /// Gives the total size of the bodies and of the headers that were read.
    #[inline(never)]
    pub fn decode(&mut self, flow: Flow, mut input: &[u8]) -> usize {
        let mut total = 0;
        if flow == Flow::Publish {
            while let Some(server::Event::Publish(publish)) =
                self.server.receive(&mut input, NOW).unwrap()
            {
                black_box(publish.id);
                total += read(&publish);
            }
        } else {
            while let Some(client::Event::Delivery(delivery)) =
                self.client.receive(&mut input, NOW).unwrap()
            {
                black_box(delivery.tag);
                total += read(&delivery);
            }
        }
        total
    }

    /// Confirms or acks all that is outstanding.
    pub fn settle(&mut self, flow: Flow, wire: &mut Vec<u8>) {
        let all = BasicAck { delivery_tag: 0, multiple: true };
        match flow {
            Flow::Publish => self.server.send(self.server_channel, all).unwrap(),
            Flow::Deliver => self.client.send(self.client_channel, all).unwrap(),
        }
        self.exchange_through(wire);
    }

    fn exchange(&mut self) {
        self.exchange_through(&mut Vec::new());
    }

    fn exchange_through(&mut self, wire: &mut Vec<u8>) {
        while self.client.has_output() || self.server.has_output() {
            drain(&mut self.client, wire);
            let mut input = &wire[..];
            while let Some(event) = self.server.receive(&mut input, NOW).unwrap() {
                match event {
                    server::Event::Login(_) => self.server.accept_login().unwrap(),
                    server::Event::VirtualHost(_) => self.server.accept_virtual_host().unwrap(),
                    server::Event::ChannelOpened(channel) => self.server_channel = channel,
                    server::Event::Request { id, .. } => self.server.accept(id).unwrap(),
                    _ => {}
                }
            }
            drain(&mut self.server, wire);
            let mut input = &wire[..];
            while self.client.receive(&mut input, NOW).unwrap().is_some() {}
        }
    }
}

#[inline(always)]
fn read(message: &Message<'_>) -> usize {
    black_box(message.routing_key());
    let header = message.header(READ_HEADER).and_then(|value| value.as_bytes());
    black_box(message.body()).len() + header.map_or(0, <[u8]>::len)
}

fn drain<R: Role>(connection: &mut Connection<R>, wire: &mut Vec<u8>) {
    wire.clear();
    connection.output_chunks().for_each(|chunk| wire.extend_from_slice(chunk));
    connection.advance_output(wire.len());
}
