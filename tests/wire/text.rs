//! Strings and secrets, and how they print.

use std::collections::HashMap;

use amqp_sansio::method::*;
use amqp_sansio::wire::{Frame, Payload};
use amqp_sansio::{ClientConfig, Secret, Text, TextRef};

use crate::support::{decode, encode, method_frame};

#[test]
fn display_escapes_whatever_could_forge_a_log_line() {
    for (bytes, shown) in [
        ("größe 東京 \"q\"".as_bytes(), "größe 東京 \"q\""),
        (b"a\r\nb\t", r"a\r\nb\t"),
        (b"\x1b[2J\0\x7f", r"\u{1b}[2J\u{0}\u{7f}"),
        ("\u{85}\u{2028}\u{202e}\u{2066}".as_bytes(), r"\u{85}\u{2028}\u{202e}\u{2066}"),
        (b"a\xff\xe2\x82", r"a\xff\xe2\x82"),
    ] {
        assert_eq!(Text::from(bytes).to_string(), shown);
        assert_eq!(TextRef::from(bytes).to_string(), shown);
    }
}

#[test]
fn debug_tells_a_backslash_from_an_escape() {
    assert_eq!(format!("{:?}", Text::from(b"\"\\n\n")), r#""\"\\n\n""#);
}

#[test]
fn a_routing_key_that_is_not_utf8_keeps_its_bytes() {
    let bytes = encode(&method_frame(BasicDeliver::new("c", "", b"a\xff")));
    let Payload::Method(Method::BasicDeliver(deliver)) = decode(&bytes).payload else { panic!() };
    assert_eq!(deliver.routing_key.as_bytes(), b"a\xff");
    assert_eq!(deliver.routing_key.as_str(), None);
    assert_eq!(deliver.routing_key.to_string_lossy(), "a\u{fffd}");
}

#[test]
fn owned_and_borrowed_text_compare_and_hash_by_their_bytes() {
    let owned = Text::from(String::from("jobs"));
    assert_eq!(owned, "jobs");
    assert_eq!(owned, TextRef::from("jobs"));
    assert_ne!(owned, "job");
    let map = HashMap::from([(owned, 1)]);
    assert_eq!(map.get(&b"jobs"[..]), Some(&1));
    assert_eq!(map.get(&Text::from("jobs")), Some(&1));
}

#[test]
fn a_frame_prints_its_method_and_fields_on_one_line() {
    let frame = method_frame(BasicGetOk::new("logs", "a\nb").delivery_tag(7));
    assert_eq!(
        frame.to_string(),
        "channel 258 basic.get-ok delivery_tag=7 redelivered=false exchange=\"logs\" \
         routing_key=\"a\\nb\" message_count=0"
    );
}

#[test]
fn a_long_body_prints_only_its_size_and_its_start() {
    let shown = Frame { channel: 1, payload: Payload::Body(&[b'x'; 1000]) }.to_string();
    assert_eq!(shown, format!("channel 1 body size=1000 \"{}\"...", "x".repeat(48)));
}

#[test]
fn nothing_that_is_printed_depends_on_a_secret() {
    let printed = |secret: &str| {
        let start_ok = ConnectionStartOk::default().response(secret);
        let secure_ok = ConnectionSecureOk::default().response(secret);
        let update = ConnectionUpdateSecret::default().new_secret(secret);
        let config = ClientConfig::new().credentials("app", secret);
        let structs = format!("{start_ok:?} {secure_ok:#?} {update:?} {config:?}");
        let frames = [method_frame(start_ok), method_frame(secure_ok), method_frame(update)];
        (structs, frames.map(|frame| format!("{frame} {frame:?}")))
    };
    assert_eq!(printed("hunter2"), printed("something much longer"));
}

#[test]
fn secrets_are_equal_only_if_all_their_bytes_are() {
    let secret = Secret::from("hunter2").into_owned();
    assert_eq!(secret.expose(), b"hunter2");
    assert_eq!(secret, Secret::from("hunter2"));
    for other in ["hunter3", "hunter", "hunter22", ""] {
        assert_ne!(secret, Secret::from(other));
    }
}
