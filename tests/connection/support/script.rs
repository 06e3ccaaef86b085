//! Raw frames, and the methods that tests keep needing.

use super::*;

/// What a raw peer sends, right or wrong.
#[derive(Clone, Debug, Default)]
pub struct Script(pub Vec<u8>);

pub fn script() -> Script {
    Script::default()
}

impl Script {
    pub fn raw(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.0.extend(bytes.as_ref());
        self
    }

    /// A frame's head alone, which may announce any size.
    pub fn head(self, kind: u8, channel: u16, size: u32) -> Self {
        self.raw([kind]).raw(channel.to_be_bytes()).raw(size.to_be_bytes())
    }

    /// A sound frame around any payload.
    pub fn framed(self, kind: u8, channel: u16, payload: &[u8]) -> Self {
        self.head(kind, channel, payload.len() as u32).raw(payload).raw([0xCE])
    }

    pub fn frame(mut self, channel: u16, payload: Payload<'_>) -> Self {
        Frame { channel, payload }.encode(&mut self.0).unwrap();
        self
    }

    pub fn method<'m>(self, channel: u16, method: impl Into<Method<'m>>) -> Self {
        self.frame(channel, Payload::Method(method.into()))
    }

    pub fn header(self, channel: u16, body_size: u64) -> Self {
        self.header_with(channel, body_size, &Properties::new())
    }

    pub fn header_with(self, channel: u16, body_size: u64, properties: &Properties) -> Self {
        let header = ContentHeader { body_size, properties: properties.view() };
        self.frame(channel, Payload::Header(header))
    }

    pub fn body(self, channel: u16, body: impl AsRef<[u8]>) -> Self {
        self.frame(channel, Payload::Body(body.as_ref()))
    }

    pub fn heartbeat(self, channel: u16) -> Self {
        self.frame(channel, Payload::Heartbeat)
    }

    pub fn message<'m>(
        self,
        channel: u16,
        method: impl Into<Method<'m>>,
        body: impl AsRef<[u8]>,
    ) -> Self {
        let body = body.as_ref();
        let start = self.method(channel, method).header(channel, body.len() as u64);
        if body.is_empty() { start } else { start.body(channel, body) }
    }
}

impl AsRef<[u8]> for Script {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub fn frames(mut bytes: &[u8]) -> Vec<Frame<'_>> {
    let frames = std::iter::from_fn(|| Frame::decode(&mut bytes).unwrap()).collect();
    assert!(bytes.is_empty(), "the output ends within a frame");
    frames
}

pub fn to_queue() -> BasicPublish<'static> {
    BasicPublish::new("", "q")
}

pub fn consume(tag: &str) -> BasicConsume<'_> {
    BasicConsume::new("q").consumer_tag(tag)
}

pub fn cancel(tag: &str) -> BasicCancel<'_> {
    BasicCancel { consumer_tag: tag.into(), no_wait: false }
}

pub fn deliver(consumer: &str, tag: u64) -> BasicDeliver<'_> {
    BasicDeliver::new(consumer, "", "q").delivery_tag(tag)
}

pub fn qos() -> BasicQos {
    BasicQos::default()
}

pub fn ack(delivery_tag: u64, multiple: bool) -> Method<'static> {
    BasicAck { delivery_tag, multiple }.into()
}

pub fn nack(delivery_tag: u64, multiple: bool) -> Method<'static> {
    BasicNack { delivery_tag, multiple, requeue: false }.into()
}

pub fn channel_close(code: u16) -> ChannelClose<'static> {
    ChannelClose::default().reply_code(ReplyCode(code)).reply_text("because")
}

pub fn connection_close(code: u16) -> ConnectionClose<'static> {
    ConnectionClose::default().reply_code(ReplyCode(code)).reply_text("because")
}

pub fn start() -> ConnectionStart<'static> {
    ConnectionStart::default().version_minor(9).mechanisms("PLAIN").locales("en_US")
}

pub fn start_ok() -> ConnectionStartOk<'static> {
    ConnectionStartOk::default().mechanism("PLAIN").response("\0guest\0guest")
}

pub fn tune(channel_max: u16, frame_max: u32, heartbeat: u16) -> ConnectionTune {
    ConnectionTune { channel_max, frame_max, heartbeat }
}

pub fn tune_ok(channel_max: u16, frame_max: u32, heartbeat: u16) -> ConnectionTuneOk {
    ConnectionTuneOk { channel_max, frame_max, heartbeat }
}

/// A client's handshake, as far as its start-ok.
pub fn logging_in() -> Script {
    script().raw(HEADER).method(0, start_ok())
}

/// A client's whole handshake.
pub fn opening(tuning: ConnectionTuneOk) -> Script {
    logging_in().method(0, tuning).method(0, ConnectionOpen::default().virtual_host("/"))
}

/// Every request of an open channel that needs no other before it.
pub fn plain_requests() -> Vec<Method<'static>> {
    vec![
        ExchangeDeclare::new("x", ExchangeKind::Topic).alternate_exchange("y").into(),
        ExchangeBind::new("y", "x", "k").into(),
        ExchangeUnbind::new("y", "x", "k").into(),
        QueueDeclare::new("q").max_length(5).into(),
        QueueBind::new("q", "x", "k").into(),
        QueueUnbind::new("q", "x", "k").into(),
        QueuePurge::new("q").into(),
        BasicQos::new(7).into(),
        consume("c").into(),
        cancel("c").into(),
        BasicGet::new("q").into(),
        BasicRecover { requeue: true }.into(),
        ChannelFlow { active: true }.into(),
        QueueDelete::new("q").into(),
        ExchangeDelete::new("x").into(),
        TxSelect {}.into(),
        TxCommit {}.into(),
        TxRollback {}.into(),
    ]
}

/// Every request that has a no-wait form, in that form.
pub fn no_wait_requests() -> Vec<Method<'static>> {
    vec![
        ExchangeDeclare::new("x", ExchangeKind::Topic).no_wait(true).into(),
        ExchangeBind::new("y", "x", "k").no_wait(true).into(),
        ExchangeUnbind::new("y", "x", "k").no_wait(true).into(),
        QueueDeclare::new("q").no_wait(true).into(),
        QueueBind::new("q", "x", "k").no_wait(true).into(),
        QueuePurge::new("q").no_wait(true).into(),
        consume("c").no_wait(true).into(),
        cancel("c").no_wait(true).into(),
        BasicRecoverAsync { requeue: true }.into(),
        QueueDelete::new("q").no_wait(true).into(),
        ExchangeDelete::new("x").no_wait(true).into(),
        ConfirmSelect { no_wait: true }.into(),
    ]
}
