//! Requests and messages made from the input. Names come from short lists, so that they meet.

use std::time::Duration;

use amqp_sansio::method::*;
use amqp_sansio::{Bytes, Content, Message, Properties, Table, Value, Verdict};
use arbitrary::{Result, Unstructured};

/// A durable queue that no request declares, purges or deletes, so it may lose no message.
pub const KEPT: &str = "kept";
/// Two short queues that dead-letter into each other, which chance alone would hardly set up.
pub const DYING: [&str; 2] = ["dying", "dead"];
pub const TAGS: [&str; 3] = ["c", "d", ""];
const REPLY_TO: &str = "amq.rabbitmq.reply-to";
const QUEUES: [&str; 4] = ["a", "b", "c", ""];
const EXCHANGES: [&str; 6] = ["x", "y", "", "amq.topic", "amq.fanout", "amq.headers"];
const KEYS: [&str; 8] = ["a", "b", "c", "", "a.b", "#", "*.b", "a.#.*"];
const KINDS: [&str; 5] = ["direct", "fanout", "topic", "headers", "unknown"];
const NUMBER_ARGUMENTS: [&str; 10] = [
    "x-message-ttl",
    "x-expires",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-delivery-limit",
    "x-priority",
    "x-consumer-timeout",
    "x-stream-offset",
    "h",
];
const TEXT_ARGUMENTS: [(&str, &[&str]); 6] = [
    ("x-dead-letter-exchange", &EXCHANGES),
    ("x-dead-letter-routing-key", &KEYS),
    ("alternate-exchange", &EXCHANGES),
    ("x-overflow", &["drop-head", "reject-publish", "reject-publish-dlx"]),
    ("x-queue-type", &["classic", "quorum", "stream"]),
    ("x-match", &["all", "any", "all-with-x", "any-with-x"]),
];

pub fn pick<T: Copy>(source: &mut Unstructured<'_>, choices: &[T]) -> Result<T> {
    source.choose(choices).copied()
}

/// One of the last few, which may well have ended.
pub fn recent<T: Clone>(source: &mut Unstructured<'_>, all: &[T]) -> Result<Option<T>> {
    let back = source.choose_index(all.len().clamp(1, 4))?;
    Ok(all.iter().rev().nth(back).cloned())
}

pub fn pause(source: &mut Unstructured<'_>) -> Result<Duration> {
    pick(source, &[1, 100, 1000, 2500, 11_000, 70_000]).map(Duration::from_millis)
}

pub fn verdict(source: &mut Unstructured<'_>) -> Result<Verdict> {
    let requeue = source.arbitrary()?;
    pick(source, &[Verdict::Ack, Verdict::Nack { requeue }, Verdict::Reject { requeue }])
}

fn arguments(source: &mut Unstructured<'_>) -> Result<Table<'static>> {
    let mut table = Table::new();
    for _ in 0..source.choose_index(4)? {
        let (number, (text, values)) =
            (pick(source, &NUMBER_ARGUMENTS)?, pick(source, &TEXT_ARGUMENTS)?);
        match source.choose_index(7)? {
            0 | 1 => table.insert(number, pick(source, &[1, 0, 2, 5, 2000, -1, i64::MAX])?),
            2 | 3 => table.insert(text, pick(source, values)?),
            4 => table.insert("x-single-active-consumer", true),
            5 => table.insert(pick(source, &["CC", "BCC", "x-death"])?, [pick(source, &KEYS)?]),
            _ => table.insert(pick(source, &[number, text])?, source.arbitrary::<Value<'_>>()?),
        }
    }
    Ok(table)
}

/// Any method that a client may pass to `request` or `send`, settlements apart.
pub fn request(source: &mut Unstructured<'_>) -> Result<Method<'static>> {
    let (choice, bits) = (source.choose_index(24)?, source.arbitrary::<u8>()?);
    let [a, b, c, d] = [1, 2, 4, 8].map(|bit| bits & bit != 0);
    let (no_wait, is_rare) = (bits & 0x30 == 0x30, bits & 0xC0 == 0xC0);
    let (queue, exchange) = (pick(source, &QUEUES)?, pick(source, &EXCHANGES)?);
    let queue = if d && matches!(choice, 9..=11 | 13) { DYING[usize::from(c)] } else { queue };
    Ok(match choice {
        0..=2 => {
            let declare = QueueDeclare::new(queue).durable(!a).exclusive(b).auto_delete(c);
            declare.passive(is_rare).no_wait(no_wait).arguments(arguments(source)?).into()
        }
        3 => {
            let declare = ExchangeDeclare::default().exchange(exchange).kind(pick(source, &KINDS)?);
            let declare = declare.durable(a).auto_delete(b).internal(c && d).passive(is_rare);
            declare.no_wait(no_wait).arguments(arguments(source)?).into()
        }
        4..=8 => {
            let (other, key) = (pick(source, &EXCHANGES)?, pick(source, &KEYS)?);
            let (destination, routing_key) = (other.into(), key.into());
            let (arguments, source, queue) = (arguments(source)?, exchange.into(), queue.into());
            match choice {
                4 => ExchangeBind { destination, source, routing_key, no_wait, arguments }.into(),
                5 => ExchangeUnbind { destination, source, routing_key, no_wait, arguments }.into(),
                6 => QueueUnbind { queue, exchange: source, routing_key, arguments }.into(),
                _ => QueueBind { queue, exchange: source, routing_key, no_wait, arguments }.into(),
            }
        }
        9..=11 => {
            let queue = if is_rare {
                REPLY_TO
            } else if a {
                queue
            } else {
                KEPT
            };
            let consume = BasicConsume::new(queue).consumer_tag(pick(source, &TAGS)?);
            let consume = consume.no_ack(b && queue != KEPT).exclusive(c && d).no_wait(no_wait);
            consume.arguments(arguments(source)?).into()
        }
        12 => BasicCancel::new(pick(source, &TAGS)?).no_wait(no_wait).into(),
        13 => BasicGet { queue: if a { queue } else { KEPT }.into(), no_ack: a && b }.into(),
        14 => BasicQos::default().prefetch_count(u16::from(bits % 4)).global(is_rare).into(),
        15 => QueuePurge { queue: queue.into(), no_wait }.into(),
        16 => QueueDelete { queue: queue.into(), if_unused: a, if_empty: b, no_wait }.into(),
        17 => ExchangeDelete { exchange: exchange.into(), if_unused: a, no_wait }.into(),
        18 | 19 => ConfirmSelect { no_wait }.into(),
        20 => TxSelect {}.into(),
        21 if a => TxRollback {}.into(),
        21 => TxCommit {}.into(),
        22 if is_rare => BasicRecoverAsync { requeue: !a }.into(),
        22 => BasicRecover { requeue: !a }.into(),
        _ => ChannelFlow { active: !a }.into(),
    })
}

static PATTERN: [u8; 1 << 15] = {
    let (mut bytes, mut index) = ([0; 1 << 15], 0);
    while index < bytes.len() {
        bytes[index] = (index % 251) as u8;
        index += 1;
    }
    bytes
};

/// A message that can be recognised and checked wherever it turns up.
pub struct Letter {
    pub serial: u32,
    pub to: BasicPublish<'static>,
    properties: Properties,
    body: &'static [u8],
}

impl Letter {
    pub fn new(source: &mut Unstructured<'_>, serial: u32) -> Result<Self> {
        // Around the end of a frame, and large enough to be queued by reference. Few are, for speed.
        let sizes = [3, 0, 1, 40, 200, 4088, 4089, 17_000];
        let size = pick(source, &sizes[..if serial < 6 { 8 } else { 5 }])?;
        let mut properties = Properties::new().with_timestamp(u64::from(serial) << 32 | size);
        let mut to = BasicPublish::new("", KEPT);
        let bits = source.arbitrary::<u8>()?;
        if bits & 1 == 1 {
            to = BasicPublish::new(pick(source, &EXCHANGES)?, pick(source, &KEYS)?);
            if bits & 0x18 == 0x18 {
                to = BasicPublish::new("", DYING[0]);
            }
            properties = match bits >> 5 {
                1 => properties.with_expiration(pick(source, &["0", "50", "soon"])?),
                2 => properties.with_priority(source.arbitrary()?),
                3 => properties.with_reply_to(REPLY_TO),
                4 => properties.with_user_id(pick(source, &["guest", "other"])?),
                5 | 6 => properties.with_headers(&arguments(source)?),
                _ => properties,
            };
        }
        if bits & 3 != 3 {
            properties = properties.persistent();
        }
        Ok(Self { serial, to: to.mandatory(bits & 4 != 0), properties, body: body(serial, size) })
    }

    pub fn content(&self) -> Content<'_> {
        let content = match self.serial % 2 {
            0 => Content::new(self.body),
            _ => Content::new(Bytes::from_static(self.body)),
        };
        content.properties(&self.properties)
    }

    /// The serial of a message that was a letter, which must be intact.
    pub fn serial_of(message: &Message<'_>) -> u32 {
        let stamp = message.properties().timestamp().expect("a letter keeps its stamp");
        let serial = (stamp >> 32) as u32;
        assert!(message.body() == body(serial, stamp & 0xFFFF), "{message:?} is damaged");
        serial
    }
}

fn body(serial: u32, size: u64) -> &'static [u8] {
    &PATTERN[serial as usize % 251..][..size as usize]
}

/// Spoils bytes in transit.
pub fn damage(source: &mut Unstructured<'_>, bytes: &mut Vec<u8>) -> Result<()> {
    let at = usize::from(source.arbitrary::<u8>()?) % bytes.len().max(1);
    match (source.choose_index(4)?, bytes.get_mut(at)) {
        (0, Some(byte)) => *byte ^= source.arbitrary::<u8>()?,
        (1, _) => bytes.truncate(at),
        (2, _) => bytes.extend_from_within(..bytes.len().min(1024)),
        _ => {
            let mut frame = source.arbitrary::<amqp_sansio::wire::Frame<'_>>()?;
            frame.channel %= 4;
            frame.encode(bytes).expect("an arbitrary frame encodes");
        }
    }
    Ok(())
}
