//! amq-protocol at its best: frames that are built once, written into memory that is reused.

use std::hint::black_box;

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, gen_frame, parse_frame};
use amq_protocol::protocol::AMQPClass;
use amq_protocol::protocol::basic::{AMQPMethod, AMQPProperties, Deliver, Publish};
use amq_protocol::types::{AMQPValue, FieldTable};

use crate::*;

pub struct Codec {
    frames: Vec<AMQPFrame>,
    buffer: Vec<u8>,
    vec: Vec<u8>,
}

impl Codec {
    pub fn new(shape: &Shape, flow: Flow) -> Self {
        let (exchange, routing_key) = (EXCHANGE.into(), ROUTING_KEY.into());
        let method = match flow {
            Flow::Publish => {
                AMQPMethod::Publish(Publish { exchange, routing_key, ..Default::default() })
            }
            Flow::Deliver => AMQPMethod::Deliver(Deliver {
                consumer_tag: CONSUMER.into(),
                delivery_tag: 1,
                redelivered: false,
                exchange,
                routing_key,
            }),
        };
        let header = AMQPContentHeader {
            class_id: 60,
            body_size: shape.body.len() as u64,
            properties: properties(shape),
        };
        let mut frames =
            vec![AMQPFrame::Method(1, AMQPClass::Basic(method)), AMQPFrame::Header(1, header)];
        frames.extend((!shape.body.is_empty()).then(|| AMQPFrame::Body(1, shape.body.clone())));
        Self { frames, buffer: vec![0; 1 << 18], vec: Vec::new() }
    }

    #[inline(never)]
    pub fn encode(&mut self, count: usize) -> &[u8] {
        let mut rest = &mut self.buffer[..];
        for _ in 0..count {
            for frame in black_box(&self.frames) {
                rest = gen_frame(frame)(rest.into()).unwrap().write;
            }
        }
        let unused = rest.len();
        &self.buffer[..self.buffer.len() - unused]
    }

    /// The same into a `Vec` that is reused, which amq-protocol does more slowly.
    #[inline(never)]
    pub fn encode_into_vec(&mut self, count: usize) {
        let mut vec = std::mem::take(&mut self.vec);
        vec.clear();
        for _ in 0..count {
            for frame in black_box(&self.frames) {
                vec = gen_frame(frame)(vec.into()).unwrap().write;
            }
        }
        self.vec = black_box(vec);
    }

    /// Gives the total size of the bodies and of the headers that were read.
    #[inline(never)]
    pub fn decode(mut input: &[u8]) -> usize {
        let mut total = 0;
        while !input.is_empty() {
            let (rest, frame) = parse_frame(input).unwrap();
            input = rest;
            total += match black_box(&frame) {
                AMQPFrame::Body(_, body) => body.len(),
                AMQPFrame::Header(_, header) => (header.properties.headers().as_ref())
                    .and_then(|headers| headers.inner().get(READ_HEADER)?.as_long_string())
                    .map_or(0, |text| text.as_bytes().len()),
                _ => 0,
            };
        }
        total
    }
}

pub fn properties(shape: &Shape) -> AMQPProperties {
    if !shape.has_properties {
        return AMQPProperties::default();
    }
    let mut headers = FieldTable::default();
    headers.insert("attempt".into(), AMQPValue::LongInt(1));
    headers.insert("tenant".into(), AMQPValue::LongString("acme".into()));
    headers.insert(READ_HEADER.into(), AMQPValue::LongString(TRACE.into()));
    for name in shape.extra_header_names() {
        headers.insert(name.into(), AMQPValue::LongInt(7));
    }
    AMQPProperties::default()
        .with_content_type(CONTENT_TYPE.into())
        .with_headers(headers)
        .with_delivery_mode(1)
        .with_message_id(MESSAGE_ID.into())
}
