//! Real traffic, against pamqp's reading of it.

use std::collections::BTreeSet;

use amqp_sansio::wire::{Payload, ProtocolHeader};
use amqp_sansio::{
    MethodKind, PropertiesRef, ReplyCode, Secret, Table, TableRef, Text, TextRef, Value,
};
use serde_json::{Map, Value as Json, json};

use crate::methods::as_pamqp;
use crate::support::{captures, encode};

const RESERVED: [&str; 7] =
    ["ticket", "capabilities", "insist", "known_hosts", "out_of_band", "channel_id", "cluster_id"];

/// A value as the captures spell it.
pub trait ToJson {
    fn to_json(&self) -> Json;
}

macro_rules! to_json {
    ($($($type:ty),* => |$value:ident| $json:expr;)*) => {$($(
        impl ToJson for $type {
            fn to_json(&self) -> Json {
                let $value = self;
                $json
            }
        }
    )*)*};
}

to_json! {
    bool, u8, u16, u32, u64 => |value| json!(value);
    ReplyCode => |code| json!(code.0);
    Text<'_>, TextRef<'_> => |text| text.as_str().map_or_else(|| as_hex(text), Json::from);
    Secret<'_> => |secret| Text::from(secret.expose()).to_json();
    Table<'_>, TableRef<'_> => |table| table.iter().map(|(key, value)| {
        let (tag, value) = tagged(value);
        json!([key.to_json(), tag, value])
    }).collect();
}

fn as_hex(bytes: &[u8]) -> Json {
    json!({ "hex": hex::encode(bytes) })
}

/// serde_json can miss the last bit when it parses a float, so ours go through its parser too.
fn as_float(value: f64) -> Json {
    let text = format!("{value:?}");
    text.parse().unwrap_or(text.into())
}

fn tagged(value: Value<'_>) -> (char, Json) {
    match value {
        Value::Bool(value) => ('t', json!(value)),
        Value::I8(value) => ('b', json!(value)),
        Value::U8(value) => ('B', json!(value)),
        Value::I16(value) => ('s', json!(value)),
        Value::U16(value) => ('u', json!(value)),
        Value::I32(value) => ('I', json!(value)),
        Value::U32(value) => ('i', json!(value)),
        Value::I64(value) => ('l', json!(value)),
        Value::F32(value) => ('f', as_float(value.into())),
        Value::F64(value) => ('d', as_float(value)),
        Value::Decimal(value) => ('D', json!(value.to_string())),
        Value::Timestamp(value) => ('T', json!(value)),
        Value::Text(text) => ('S', text.to_json()),
        Value::Bytes(bytes) => ('x', as_hex(bytes)),
        Value::Array(array) => ('A', array.iter().map(|value| json!(tagged(value))).collect()),
        Value::Table(table) => ('F', table.to_json()),
        Value::Void => ('V', Json::Null),
    }
}

/// Respells the tag `L` as `l`, since both are read as `Value::I64`.
fn with_one_i64_tag(mut json: Json) -> Json {
    if let Some([.., tag, _]) = json.as_array_mut().map(Vec::as_mut_slice)
        && *tag == "L"
    {
        *tag = json!("l");
    }
    match json {
        Json::Array(items) => items.into_iter().map(with_one_i64_tag).collect(),
        Json::Object(map) => map.into_iter().map(|(k, v)| (k, with_one_i64_tag(v))).collect(),
        scalar => scalar,
    }
}

/// What each getter gives, under the getter's name.
pub fn present_properties(properties: PropertiesRef<'_>) -> Map<String, Json> {
    macro_rules! present {
        ($($name:ident)*) => {
            [$(properties.$name().map(|value| (stringify!($name).into(), value.to_json()))),*]
        };
    }
    let all = present!(
        content_type content_encoding headers delivery_mode priority correlation_id reply_to
        expiration message_id timestamp message_type user_id app_id cluster_id
    );
    all.into_iter().flatten().collect()
}

fn describe(payload: &Payload<'_>) -> Json {
    match payload {
        Payload::Method(method) => {
            let ((name, fields), id) = (as_pamqp(method), method.kind().id());
            json!({
                "type": "method", "method": name, "class_id": id.class, "method_id": id.method,
                "fields": fields,
            })
        }
        Payload::Header(header) => json!({
            "type": "header", "class_id": 60, "body_size": header.body_size,
            "flags": u16::from_be_bytes(*header.properties.as_bytes().first_chunk().unwrap()),
            "properties": present_properties(header.properties),
        }),
        Payload::Body(body) => json!({ "type": "body", "hex": hex::encode(body) }),
        Payload::Heartbeat => json!({ "type": "heartbeat" }),
    }
}

#[test]
fn every_frame_decodes_to_the_recorded_fields() {
    for capture in captures() {
        for record in &capture.records {
            let mut expected = with_one_i64_tag(record.json.clone());
            let keys = expected.as_object_mut().unwrap();
            keys.retain(|key, _| !["dir", "offset", "len"].contains(&key.as_str()));
            if let Some(Json::Object(fields)) = keys.get_mut("fields") {
                fields.retain(|name, _| !RESERVED.contains(&name.as_str()));
            }

            let actual = if let Some(frame) = record.frame() {
                let mut json = describe(&frame.payload);
                json["channel"] = frame.channel.into();
                json
            } else {
                let header = ProtocolHeader::decode(&mut &record.bytes[..]).unwrap();
                json!({ "type": "protocol-header", "hex": hex::encode(header.0) })
            };
            assert_eq!(actual, expected, "{} at {}", capture.name, record.json["offset"]);
        }
    }
}

#[test]
fn every_frame_encodes_to_the_recorded_bytes_with_reserved_fields_zeroed() {
    for capture in captures() {
        for record in &capture.records {
            let Some(frame) = record.frame() else { continue };
            let mut expected = record.bytes.clone();
            // The one reserved field that these clients set is the last octet of connection.open.
            if record.json["fields"]["insist"] == true {
                expected[record.bytes.len() - 2] = 0;
            }
            assert_eq!(encode(&frame), expected, "{}: {frame}", capture.name);
        }
    }
}

#[test]
fn all_64_methods_are_seen_from_a_side_that_may_send_them_and_named_as_in_the_specification() {
    let mut seen = BTreeSet::new();
    for record in captures().iter().flat_map(|capture| &capture.records) {
        let Some(Payload::Method(method)) = record.frame().map(|f| f.payload) else { continue };
        let kind = method.kind();
        assert!(kind.is_sent_by(record.sender), "{kind} from {:?}", record.sender);

        // `Basic.GetOk` becomes `basic.get-ok`.
        let mut name = String::new();
        for c in record.json["method"].as_str().unwrap().chars() {
            if c.is_uppercase() && name.ends_with(char::is_alphabetic) {
                name.push('-');
            }
            name.push(c.to_ascii_lowercase());
        }
        assert_eq!(kind.name(), name);
        seen.insert(kind);
    }
    assert_eq!(seen.len(), 64);
    assert_eq!(Vec::from_iter(seen), MethodKind::ALL);
}
