use std::fs;
use std::path::Path;

use amqp_sansio::wire::{ContentHeader, EncodeError, Frame, Payload};
use amqp_sansio::{Method, Properties, Side};
use serde_json::Value as Json;

pub fn try_encode(channel: u16, payload: Payload<'_>) -> Result<Vec<u8>, EncodeError> {
    let mut bytes = Vec::new();
    let result = Frame { channel, payload }.encode(&mut bytes);
    assert!(result.is_ok() || bytes.is_empty(), "a failed encode left output");
    result.map(|()| bytes)
}

pub fn encode(frame: &Frame<'_>) -> Vec<u8> {
    try_encode(frame.channel, frame.payload.clone()).unwrap()
}

/// Decodes bytes that hold exactly one frame.
pub fn decode(mut bytes: &[u8]) -> Frame<'_> {
    let frame = Frame::decode(&mut bytes).unwrap().expect("a whole frame");
    assert_eq!(bytes, b"");
    frame
}

/// The method on a channel that can carry it.
pub fn method_frame<'a>(method: impl Into<Method<'a>>) -> Frame<'a> {
    let method = method.into();
    let channel = if method.kind().is_connection_class() { 0 } else { 0x0102 };
    Frame { channel, payload: Payload::Method(method) }
}

pub fn header(body_size: u64, properties: &Properties) -> Payload<'_> {
    Payload::Header(ContentHeader { body_size, properties: properties.view() })
}

pub fn length_prefixed(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// Frames any payload, on channel 1.
pub fn raw_frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    [&[kind, 0, 1][..], &length_prefixed(payload), &[0xCE]].concat()
}

pub struct Capture {
    pub name: String,
    pub records: Vec<Record>,
}

/// A frame or a protocol header, and what pamqp made of it.
pub struct Record {
    pub sender: Side,
    pub bytes: Vec<u8>,
    pub json: Json,
}

impl Record {
    pub fn frame(&self) -> Option<Frame<'_>> {
        (self.json["type"] != "protocol-header").then(|| decode(&self.bytes))
    }
}

pub fn captures() -> Vec<Capture> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/captures");
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|e| e.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
    paths.sort();
    assert!(!paths.is_empty());
    paths.iter().map(|path| load(path)).collect()
}

fn load(path: &Path) -> Capture {
    let [mut c2s, mut s2c] = ["c2s", "s2c"].map(|dir| fs::read(path.with_extension(dir)).unwrap());
    let mut records = Vec::new();
    for line in fs::read_to_string(path).unwrap().lines() {
        let json: Json = serde_json::from_str(line).unwrap();
        let (sender, stream) =
            if json["dir"] == "c2s" { (Side::Client, &mut c2s) } else { (Side::Server, &mut s2c) };
        let bytes = stream.drain(..json["len"].as_u64().unwrap() as usize).collect();
        records.push(Record { sender, bytes, json });
    }
    assert!(c2s.is_empty() && s2c.is_empty(), "{path:?} leaves bytes undescribed");
    Capture { name: path.file_stem().unwrap().to_str().unwrap().into(), records }
}
