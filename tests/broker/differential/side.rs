//! One broker's connections, and what a step shows on them, in a form that can be compared.

use std::fmt;

use crate::support::*;

/// Channels go by an index below this. Even ones are on the first connection, and odd ones on the
/// second.
pub const CHANNELS: usize = 4;
/// The first connection's channel for counting messages.
const CENSUS: u16 = 9;

pub struct ChannelCommand {
    pub channel: usize,
    pub command: Command<'static>,
}

#[derive(PartialEq)]
pub struct Observation {
    /// A refusal comes with the class and the method that it names.
    pub reply: Result<Heard, (Ending, u16, u16)>,
    /// What came unasked, by channel.
    pub events: Vec<(usize, Heard)>,
    pub counts: Vec<(String, Counts)>,
}

pub struct Side<'a> {
    connect: &'a dyn Fn() -> Peer,
    peers: [Peer; 2],
    is_old: bool,
}

fn number_of(channel: usize) -> u16 {
    channel as u16 / 2 + 1
}

fn open_channels(connect: &dyn Fn() -> Peer) -> Peer {
    let mut peer = connect();
    (2..=number_of(CHANNELS - 1)).chain([CENSUS]).for_each(|number| peer.open_channel(number));
    peer
}

impl<'a> Side<'a> {
    /// `is_old` leaves out of the comparison what RabbitMQ 3 writes differently.
    pub fn new(connect: &'a dyn Fn() -> Peer, is_old: bool) -> Self {
        Self { connect, peers: [(); 2].map(|()| open_channels(connect)), is_old }
    }

    /// Whatever the step closes is opened again.
    pub fn take(&mut self, ChannelCommand { channel, command }: &ChannelCommand) -> Observation {
        let peer = self.peers[channel % 2].on(number_of(*channel));
        let reply = match command {
            Command::Message(message) => {
                peer.send_message(message.method().try_into().unwrap(), message);
                peer.ask(ChannelFlow { active: true })
            }
            Command::Method(close @ Method::ConnectionClose(_)) => peer.on(0).ask(close.clone()),
            Command::Method(method) => peer.ask(method.clone()),
            other => unreachable!("{other:?}: bodies are whole here"),
        };
        let refusal = (peer.close.class_id, peer.close.method_id);
        match reply.as_ref().map(kind_of) {
            Ok(MethodKind::ChannelCloseOk) => drop(peer.call(ChannelOpen {})),
            // A failed commit's deliveries race with its close.
            Err(Soft(_)) => peer.inbox.retain(|(number, _)| *number != number_of(*channel)),
            Ok(MethodKind::ConnectionCloseOk) | Err(_) => *peer = open_channels(self.connect),
            Ok(_) => {}
        }
        let reply = reply.map(|heard| normalize(heard, self.is_old));
        let reply = reply.map_err(|ending| (ending, refusal.0, refusal.1));
        Observation { reply, events: Vec::new(), counts: Vec::new() }
    }

    /// Counts the queues again, and adds the events that have come.
    pub fn observe(&mut self, observation: &mut Observation, queues: &[String]) {
        let census = self.peers[0].on(CENSUS);
        observation.counts =
            queues.iter().map(|queue| (queue.clone(), census.counts(queue))).collect();
        for channel in 0..CHANNELS {
            let peer = self.peers[channel % 2].on(number_of(channel));
            peer.probe().unwrap();
            observation.events.extend(peer.inbox.drain(..).map(|(number, heard)| {
                (usize::from(number - 1) * 2 + channel % 2, normalize(heard, self.is_old))
            }));
        }
        // Only the order of one channel's deliveries, and of its returns, is defined.
        observation.events.sort_by_key(|(channel, heard)| match heard {
            Command::Method(method) => (*channel, method.kind(), method.to_string()),
            _ => (*channel, kind_of(heard), String::new()),
        });
    }
}

fn normalize(heard: Heard, is_old: bool) -> Heard {
    let message = match heard {
        // Only one publish is ever unconfirmed, so `multiple` means nothing.
        Command::Method(Method::BasicAck(confirm)) => {
            return Command::Method(confirm.multiple(false).into());
        }
        Command::Method(Method::BasicNack(confirm)) => {
            return Command::Method(nack(confirm.delivery_tag, false));
        }
        Command::Message(message) => message,
        _ => return heard,
    };
    let mut properties = message.properties().into_owned();
    if message.header("x-death").is_some() {
        properties = properties.with_header("x-death", history(&message, is_old));
    }
    if let Some(headers) = properties.headers().filter(|_| is_old) {
        // RabbitMQ 3 keeps the order, has no `x-last-death-*`, and may take CC off a dead letter.
        let has_died = message.header("x-death").is_some();
        let differs = |key: &[u8]| key.starts_with(b"x-last-death-") || (has_died && key == b"CC");
        let headers = sorted(headers.iter().filter(|(key, _)| !differs(key)));
        properties = properties.with_headers(&headers);
    }
    let content = Content::new(message.body()).properties(&properties);
    Command::Message(Message::new(message.method(), content).unwrap())
}

/// `x-death` without its times. RabbitMQ 3 shuffles the older records, and does not always note the
/// expiration.
fn history(message: &Message<'_>, is_old: bool) -> Array {
    let mut records = Vec::from_iter(death_records(message).map(|record| {
        let differs = |key| key == "time" || (is_old && key == "original-expiration");
        sorted(record.iter().filter(|(key, _)| !differs(*key)))
    }));
    if is_old {
        records[1..].sort_by_key(|record| record.view().as_bytes().to_vec());
    }
    Array::from_iter(records)
}

fn sorted<'a>(entries: impl Iterator<Item = (TextRef<'a>, Value<'a>)>) -> Table<'static> {
    Table::from_iter(std::collections::BTreeMap::from_iter(entries))
}

fn describe(heard: &Heard) -> String {
    match heard {
        Command::Method(method) => method.to_string(),
        Command::Message(message) => {
            format!("{} {:?} {}", message.method(), message.properties(), message.display_body())
        }
        other => format!("{other:?}"),
    }
}

impl fmt::Debug for ChannelCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "channel {} {}", self.channel, describe(&self.command))
    }
}

impl fmt::Display for Observation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.reply {
            Ok(heard) => f.write_str(&describe(heard))?,
            Err(refusal) => write!(f, "{refusal:?}")?,
        }
        self.counts.iter().try_for_each(|(queue, counts)| write!(f, " {queue}={counts:?}"))?;
        self.events.iter().try_for_each(|(channel, heard)| {
            write!(f, "\n    channel {channel} {}", describe(heard))
        })
    }
}
