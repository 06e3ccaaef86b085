//! One end of a connection, as a test drives it.

use std::ops::{Deref, DerefMut, RangeInclusive};

use super::*;

pub trait Owning: Role {
    type Owned: Debug + PartialEq;
    fn own(event: Self::Event<'_>) -> Self::Owned;
}

impl Owning for ClientRole {
    type Owned = ClientEvent<'static>;
    fn own(event: ClientEvent<'_>) -> Self::Owned {
        event.into_owned()
    }
}

impl Owning for ServerRole {
    type Owned = ServerEvent<'static>;
    fn own(event: ServerEvent<'_>) -> Self::Owned {
        event.into_owned()
    }
}

/// A connection, its clock, and the events that the test has yet to look at.
pub struct End<R: Owning> {
    core: Connection<R>,
    pub now: Instant,
    unseen: Vec<R::Owned>,
}

pub type ClientEnd = End<ClientRole>;
pub type ServerEnd = End<ServerRole>;

impl<R: Owning> Deref for End<R> {
    type Target = Connection<R>;
    fn deref(&self) -> &Connection<R> {
        &self.core
    }
}

impl<R: Owning> DerefMut for End<R> {
    fn deref_mut(&mut self) -> &mut Connection<R> {
        &mut self.core
    }
}

impl<R: Owning> End<R> {
    /// Reads `bytes` as one batch of input.
    pub fn feed(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let mut input = bytes.as_ref();
        while let Ok(Some(event)) = self.core.receive(&mut input, self.now) {
            self.unseen.push(R::own(event));
        }
        assert!(input.is_empty(), "receive stopped short of the end of its input");
        self
    }

    pub fn hear<'m>(&mut self, channel: u16, method: impl Into<Method<'m>>) -> &mut Self {
        self.feed(script().method(channel, method))
    }

    pub fn events(&mut self) -> Vec<R::Owned> {
        std::mem::take(&mut self.feed([]).unseen)
    }

    #[track_caller]
    pub fn event(&mut self) -> R::Owned {
        only(self.events())
    }

    pub fn failure(&mut self) -> Option<Error> {
        self.feed([]).core.receive(&mut &[][..], T0).err()
    }

    /// Writes all the output.
    pub fn written(&mut self) -> Vec<u8> {
        let bytes = self.output_chunks().collect::<Vec<_>>().concat();
        self.advance_output(bytes.len());
        bytes
    }

    /// Writes all the output, and gives the methods in it.
    pub fn methods(&mut self) -> Vec<Method<'static>> {
        let method = |frame: Frame<'_>| match frame.payload {
            Payload::Method(method) => Some(method.into_owned()),
            _ => None,
        };
        frames(&self.written()).into_iter().filter_map(method).collect()
    }

    /// Like `methods`, as names between commas. A close is followed by its code.
    pub fn said(&mut self) -> String {
        let name = |method: Method<'_>| match &method {
            Method::ConnectionClose(ConnectionClose { reply_code, .. })
            | Method::ChannelClose(ChannelClose { reply_code, .. }) => {
                format!("{} {reply_code}", method.kind())
            }
            _ => method.kind().to_string(),
        };
        self.methods().into_iter().map(name).collect::<Vec<_>>().join(", ")
    }

    /// Drops the events and the output so far.
    pub fn forget(&mut self) -> &mut Self {
        self.events();
        self.written();
        self
    }

    /// Lets time pass, waking only when the core asks for it.
    pub fn run_until(&mut self, end: Instant) -> &mut Self {
        while let Some(deadline) = self.deadline().filter(|deadline| *deadline <= end) {
            self.now = deadline;
            let _ = self.core.handle_timeout(deadline);
            assert!(self.deadline().is_none_or(|next| next > deadline), "a loop would spin");
        }
        self.now = end;
        self
    }
}

impl ClientEnd {
    pub fn new(config: &ClientConfig) -> Self {
        Self { core: Client::new(config, T0).unwrap(), now: T0, unseen: Vec::new() }
    }

    /// Has all later commands on the channel wait for a `basic.consume-ok`.
    pub fn hold_back(&mut self, channel: ChannelId) {
        self.request(channel, consume("held")).unwrap();
        self.request(channel, cancel("held")).unwrap();
    }

    /// Makes a request and has the scripted server give `reply`.
    #[track_caller]
    pub fn call<'m>(
        &mut self,
        channel: ChannelId,
        request: impl Into<Method<'m>>,
        reply: impl Into<Method<'m>>,
    ) {
        let id = self.request(channel, request).unwrap();
        self.written();
        let event = self.hear(channel.number(), reply).event();
        must_match!(event, ClientEvent::Reply { request, .. } if request == id);
    }

    #[track_caller]
    pub fn start_consumer(&mut self, channel: ChannelId, request: BasicConsume<'_>) {
        let reply = BasicConsumeOk { consumer_tag: request.consumer_tag.clone() };
        self.call(channel, request, reply);
    }

    /// Has the scripted server deliver a message on channel 1.
    #[track_caller]
    pub fn delivery(&mut self, consumer: &str, tag: u64) -> Delivery<'static> {
        let event = self.feed(script().message(1, deliver(consumer, tag), "m")).event();
        must_match!(event, ClientEvent::Delivery(delivery) => delivery)
    }

    /// The outcomes among the events, one for each publish, in the order of their reports.
    pub fn outcomes(&mut self) -> Vec<(u64, Outcome)> {
        let mut outcomes = Vec::new();
        for event in self.events() {
            if let ClientEvent::Confirmed(run) = event {
                outcomes.extend(run.publishes().map(|id| (id.number, run.outcome.clone())));
            }
        }
        outcomes
    }
}

impl ServerEnd {
    pub fn new(config: &ServerConfig) -> Self {
        Self { core: Server::new(config, T0).unwrap(), now: T0, unseen: Vec::new() }
    }

    /// The one event, which must be a request.
    #[track_caller]
    pub fn asked(&mut self) -> RequestId {
        must_match!(self.event(), ServerEvent::Request { id, .. } => id)
    }

    /// The one event, which must be a publish.
    #[track_caller]
    pub fn published(&mut self) -> Publish<'static> {
        must_match!(self.event(), ServerEvent::Publish(publish) => publish)
    }

    /// Has the scripted client make a request on channel 1, and accepts it.
    #[track_caller]
    pub fn grant<'m>(&mut self, request: impl Into<Method<'m>>) {
        let id = self.hear(1, request).asked();
        self.accept(id).unwrap();
        self.written();
    }

    pub fn settlements(&mut self) -> Vec<(RangeInclusive<u64>, Verdict)> {
        let run =
            |event| must_match!(event, ServerEvent::Settled(run) => (run.numbers, run.verdict));
        self.events().into_iter().map(run).collect()
    }

    /// Reads `bytes` as an application that agrees to everything at once.
    pub fn serve(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let mut input = bytes.as_ref();
        while let Ok(Some(event)) = self.core.receive(&mut input, self.now) {
            match &event {
                ServerEvent::Login(_) => self.accept_login(),
                ServerEvent::VirtualHost(_) => self.accept_virtual_host(),
                ServerEvent::Request { id, method: Method::QueueDeclare(declare) }
                    if declare.queue.is_empty() =>
                {
                    self.reply(*id, QueueDeclareOk::new("generated"))
                }
                ServerEvent::Request { id, .. } => self.accept(*id),
                ServerEvent::Publish(Publish { id: Some(id), .. }) => self.confirm(*id),
                _ => Ok(()),
            }
            .unwrap();
            self.unseen.push(event.into_owned());
        }
        self
    }
}
