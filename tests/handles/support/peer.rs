//! The far end of a pipe, frame by frame. It shares no state machine with the handles.

use std::collections::{BTreeMap, BTreeSet};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};

use super::*;

/// A queue from which [`Peer::answer`] delivers two messages to a consumer, or one to a get.
pub const FULL: &str = "full";

/// A method from the handles, with its content if it has any.
#[derive(Debug)]
pub struct Heard {
    pub channel: u16,
    pub method: Method<'static>,
    pub properties: Properties,
    pub body: Vec<u8>,
}

/// What a broker would hold for a channel.
#[derive(Default)]
struct Held {
    publishes: Option<u64>,
    last_delivery: u64,
    consumers: BTreeSet<String>,
    unsettled: BTreeSet<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Census {
    pub channels: usize,
    pub consumers: usize,
    pub unsettled: usize,
}

pub struct Peer<S = DuplexStream> {
    pub stream: S,
    pub heartbeats: usize,
    pub hung_up: bool,
    input: Vec<u8>,
    /// Kept here so that `next` can be cancelled in the middle of a message.
    partial: Option<(Heard, u64)>,
    channels: BTreeMap<u16, Held>,
}

pub fn encode(channel: u16, payloads: &[Payload<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for payload in payloads.iter().cloned() {
        Frame { channel, payload }.encode(&mut bytes).unwrap();
    }
    bytes
}

pub fn header(body_size: u64, properties: &Properties) -> Payload<'_> {
    Payload::Header(ContentHeader { body_size, properties: properties.view() })
}

pub fn forced_close() -> ConnectionClose<'static> {
    ConnectionClose::default().reply_code(ReplyCode(320)).reply_text("maintenance")
}

pub fn not_found() -> ChannelClose<'static> {
    let close = ChannelClose::default().reply_code(ReplyCode(404)).reply_text("no exchange");
    close.class_id(60).method_id(40)
}

pub fn ack(delivery_tag: u64, multiple: bool) -> Method<'static> {
    BasicAck { delivery_tag, multiple }.into()
}

pub fn nack(delivery_tag: u64, multiple: bool) -> Method<'static> {
    BasicNack { delivery_tag, multiple, requeue: false }.into()
}

/// A client with channel 1 open, and its broker.
pub async fn open(options: Options) -> (Connection, Channel, Peer) {
    let (near, far) = duplex(PIPE);
    let mut peer = Peer::new(far);
    let connection = join!(connect_stream(near, options), peer.greet()).0.unwrap();
    let channel = peer.serving(opened(connection.open_channel())).await.unwrap();
    (connection, channel, peer)
}

/// A server whose client has opened channel 1, and that client.
pub async fn accepted(options: &ServerOptions) -> (ServerConnection, ChannelId, Peer) {
    let (near, far) = duplex(PIPE);
    let (server, mut peer) = (accept_stream(near, options).unwrap(), Peer::new(far));
    join!(admit(&server), peer.log_in()).0.unwrap();
    peer.send(1, ChannelOpen {}).await;
    peer.expect("channel.open-ok").await;
    let channel = must_be!(server.recv().await, Ok(Some(Event::ChannelOpened(id))) => id);
    (server, channel, peer)
}

impl<S: AsyncRead + AsyncWrite + Unpin> Peer<S> {
    pub fn new(stream: S) -> Self {
        let (input, channels) = Default::default();
        Self { stream, heartbeats: 0, hung_up: false, input, partial: None, channels }
    }

    pub async fn write(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).await.unwrap();
    }

    pub async fn send<'m>(&mut self, channel: u16, method: impl Into<Method<'m>>) {
        self.write(&encode(channel, &[Payload::Method(method.into())])).await;
    }

    pub async fn send_message<'m>(
        &mut self,
        channel: u16,
        method: impl Into<Method<'m>>,
        properties: &Properties,
        body: &[u8],
    ) {
        let mut frames =
            vec![Payload::Method(method.into()), header(body.len() as u64, properties)];
        frames.extend(body.chunks(64 * KIB).map(Payload::Body));
        self.write(&encode(channel, &frames)).await;
    }

    /// Delivers to the channel's first consumer.
    pub async fn deliver(&mut self, channel: u16, body: impl AsRef<[u8]>) {
        self.deliver_with(channel, &Properties::new(), body.as_ref()).await;
    }

    pub async fn deliver_with(&mut self, channel: u16, properties: &Properties, body: &[u8]) {
        let consumer = self.held(channel).consumers.first().unwrap().clone();
        let method = BasicDeliver::new(&consumer, "", "q").delivery_tag(self.next_tag(channel));
        self.send_message(channel, method, properties, body).await;
    }

    /// Returns a message that was published to the queue `q`.
    pub async fn give_back(&mut self, channel: u16, body: impl AsRef<[u8]>) {
        let method = BasicReturn::default().reply_code(ReplyCode::NO_ROUTE).routing_key("q");
        self.send_message(channel, method, &Properties::new(), body.as_ref()).await;
    }

    fn held(&mut self, channel: u16) -> &mut Held {
        self.channels.get_mut(&channel).expect("the channel is not open")
    }

    fn next_tag(&mut self, channel: u16) -> u64 {
        let held = self.held(channel);
        held.last_delivery += 1;
        held.unsettled.insert(held.last_delivery);
        held.last_delivery
    }

    pub fn census(&self) -> Census {
        Census {
            channels: self.channels.len(),
            consumers: self.channels.values().map(|held| held.consumers.len()).sum(),
            unsettled: self.channels.values().map(|held| held.unsettled.len()).sum(),
        }
    }

    /// Gives `None` once the other end has hung up.
    pub async fn next(&mut self) -> Option<Heard> {
        loop {
            if let Some((heard, _)) = self.partial.take_if(|(_, missing)| *missing == 0) {
                return Some(heard);
            }
            let mut rest = &self.input[..];
            let Some(Frame { channel, payload }) = Frame::decode(&mut rest).unwrap() else {
                self.input.reserve(PIPE);
                self.hung_up = self.stream.read_buf(&mut self.input).await.unwrap() == 0;
                if self.hung_up {
                    return None;
                }
                continue;
            };
            match (payload, &mut self.partial) {
                (Payload::Heartbeat, _) => self.heartbeats += 1,
                (Payload::Method(method), partial @ None) => {
                    let (missing, method) = (method.kind().has_content(), method.into_owned());
                    let heard =
                        Heard { channel, method, properties: Properties::new(), body: vec![] };
                    *partial = Some((heard, missing.into()));
                }
                (Payload::Header(header), Some((heard, missing))) => {
                    (heard.properties, *missing) =
                        (header.properties.into_owned(), header.body_size);
                }
                (Payload::Body(body), Some((heard, missing))) => {
                    heard.body.extend_from_slice(body);
                    *missing -= body.len() as u64;
                }
                (other, _) => panic!("{other:?} is out of sequence"),
            }
            self.input.drain(..self.input.len() - rest.len());
        }
    }

    /// Gives `None` if nothing is on its way. It needs a paused clock.
    pub async fn try_next(&mut self) -> Option<Heard> {
        tokio::time::timeout(Duration::from_millis(2), self.next()).await.ok()?
    }

    pub async fn expect(&mut self, name: &str) -> Heard {
        let heard = self.next().await.unwrap_or_else(|| panic!("hung up before {name}"));
        assert_eq!(heard.method.kind().name(), name);
        heard
    }

    /// The names of all the methods on their way, which go unanswered.
    pub async fn drain(&mut self) -> Vec<&'static str> {
        let mut names = Vec::new();
        while let Some(heard) = self.try_next().await {
            names.push(heard.method.kind().name());
        }
        names
    }

    /// Answers until nothing more comes, and gives the names of the methods.
    pub async fn serve(&mut self) -> Vec<&'static str> {
        let mut names = Vec::new();
        while let Some(heard) = self.try_next().await {
            names.push(heard.method.kind().name());
            self.answer(heard).await;
        }
        names
    }

    /// Answers for as long as `work` takes.
    pub async fn serving<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                output = &mut work => return output,
                Some(heard) = self.next() => self.answer(heard).await,
            }
        }
    }

    /// Does what a broker that grants everything would. A request for a reply gets its own body.
    pub async fn answer(&mut self, Heard { channel, method, properties, body }: Heard) {
        let mut reply = method.kind().replies().last().map(|kind| kind.blank());
        match &method {
            Method::ChannelOpen(_) => {
                assert!(self.channels.insert(channel, Held::default()).is_none());
            }
            Method::ChannelClose(_) | Method::ChannelCloseOk(_) => {
                assert!(self.channels.remove(&channel).is_some());
            }
            Method::ConnectionClose(_) => self.channels.clear(),
            Method::ConfirmSelect(_) => self.held(channel).publishes = Some(0),
            Method::QueueDeclare(declare) => {
                reply = Some(QueueDeclareOk::new(&declare.queue).into())
            }
            Method::BasicConsume(consume) => {
                let tag = consume.consumer_tag.to_string();
                self.send(channel, BasicConsumeOk::default().consumer_tag(&tag)).await;
                assert!(self.held(channel).consumers.insert(tag));
                if consume.queue == FULL {
                    self.deliver(channel, "first").await;
                    self.deliver(channel, "second").await;
                }
                return;
            }
            Method::BasicCancel(BasicCancel { consumer_tag, .. }) => {
                assert!(self.held(channel).consumers.remove(&consumer_tag.to_string()));
                reply = Some(BasicCancelOk::default().consumer_tag(consumer_tag).into());
            }
            Method::BasicGet(get) if get.queue == FULL => {
                assert!(!get.no_ack, "a dropped get would lose this message");
                let ok = BasicGetOk::new("", FULL).delivery_tag(self.next_tag(channel));
                return self.send_message(channel, ok, &properties, b"fetched").await;
            }
            Method::BasicPublish(_) => {
                if let Some(count) = &mut self.held(channel).publishes {
                    *count += 1;
                    reply = Some(ack(*count, false));
                } else if properties.reply_to().is_some() {
                    self.deliver_with(channel, &properties, &body).await;
                    self.held(channel).unsettled.clear();
                }
            }
            &Method::BasicAck(BasicAck { delivery_tag, multiple })
            | &Method::BasicNack(BasicNack { delivery_tag, multiple, .. }) => {
                let unsettled = &mut self.held(channel).unsettled;
                assert!(unsettled.remove(&delivery_tag));
                unsettled.retain(|tag| !multiple || *tag > delivery_tag);
            }
            _ => {}
        }
        if let Some(reply) = reply {
            self.send(channel, reply).await;
        }
    }

    /// A broker's handshake, as far as its `connection.start`.
    pub async fn start(&mut self) {
        self.stream.read_exact(&mut [0; 8]).await.unwrap();
        self.send(0, ConnectionStart::default().version_minor(9).mechanisms("PLAIN")).await;
    }

    /// A broker's whole handshake.
    pub async fn greet(&mut self) {
        self.start().await;
        self.expect("connection.start-ok").await;
        self.send(0, ConnectionTune { channel_max: 2047, frame_max: 1 << 17, heartbeat: 60 }).await;
        self.expect("connection.tune-ok").await;
        self.expect("connection.open").await;
        self.send(0, ConnectionOpenOk {}).await;
    }

    /// A client's handshake, as far as its credentials.
    pub async fn introduce(&mut self) {
        self.write(&ProtocolHeader::AMQP_0_9_1.0).await;
        self.expect("connection.start").await;
        self.send(0, ConnectionStartOk::default().mechanism("PLAIN").response("\0me\0hunter2"))
            .await;
    }

    /// The rest of a client's handshake, but for the last reply.
    pub async fn tune(&mut self, channel_max: u16) {
        self.expect("connection.tune").await;
        self.send(0, ConnectionTuneOk { channel_max, frame_max: 1 << 17, heartbeat: 0 }).await;
        self.send(0, ConnectionOpen::default().virtual_host("/")).await;
    }

    /// A client's whole handshake, for ten channels.
    pub async fn log_in(&mut self) {
        self.introduce().await;
        self.tune(10).await;
        self.expect("connection.open-ok").await;
    }
}

/// Has the client ask for something, and gives the id under which the server sees it.
pub async fn ask<'m>(
    server: &ServerConnection,
    client: &mut Peer,
    method: impl Into<Method<'m>>,
) -> amqp_sansio::RequestId {
    client.send(1, method).await;
    must_be!(server.recv().await, Ok(Some(Event::Request { id, .. })) => id)
}

/// Starts the consumer `c`, and delivers to it until the server has no room. Gives the count.
pub async fn congest(server: &ServerConnection, client: &mut Peer) -> usize {
    let id = ask(server, client, BasicConsume::new("q").consumer_tag("c")).await;
    server.accept(id).await.unwrap();
    client.expect("basic.consume-ok").await;
    for count in 0..1000 {
        let body = numbered(count, 16 * KIB);
        if waits(&mut pin!(server.deliver(id.channel(), to_consumer(), body))).await {
            return count;
        }
    }
    panic!("deliveries never wait");
}

pub fn to_consumer() -> BasicDeliver<'static> {
    BasicDeliver::new("c", "", "q")
}
