use amqp_sansio::method::*;
use amqp_sansio::wire::{DecodeError, EncodeError, Frame, Payload, ProtocolHeader};
use amqp_sansio::{ReplyCode, Side};

use crate::arbitrary::{AnyProperties, check};
use crate::methods::EveryMethod;
use crate::support::{captures, decode, encode, header, method_frame, raw_frame, try_encode};

/// One frame of each method, and a content header.
fn samples(EveryMethod(methods): EveryMethod, properties: AnyProperties) -> Vec<Vec<u8>> {
    let methods = methods.into_iter().map(|(method, _)| encode(&method_frame(method)));
    methods.chain(try_encode(1, header(9, &properties.0))).collect()
}

/// Whatever decodes must also print and survive a round trip, and whatever does not takes no input.
fn assert_handled(bytes: &[u8]) {
    let mut input = bytes;
    match Frame::decode(&mut input) {
        Ok(Some(frame)) => {
            assert!(!frame.to_string().contains(char::is_control), "{frame}");
            assert_eq!(decode(&encode(&frame)), frame);
        }
        Ok(None) | Err(_) => assert_eq!(input, bytes),
    }
}

#[test]
fn mutated_frames_are_refused_or_stay_usable() {
    fn property(methods: EveryMethod, properties: AnyProperties, changes: Vec<(usize, u8)>) {
        for mut bytes in samples(methods, properties) {
            for (place, value) in changes.iter().take(4) {
                let place = place % bytes.len();
                bytes[place] = *value;
                assert_handled(&bytes);
            }
        }
    }
    check(100, property as fn(_, _, _));
}

#[test]
fn recorded_headers_with_any_byte_changed_are_refused_or_stay_usable() {
    for record in captures().iter().flat_map(|capture| &capture.records) {
        for place in (0..record.bytes.len()).filter(|_| record.json["type"] == "header") {
            for value in [0, 0xFF, b'F', record.bytes[place].wrapping_add(1)] {
                let mut bytes = record.bytes.clone();
                bytes[place] = value;
                assert_handled(&bytes);
            }
        }
    }
}

#[test]
fn a_partial_frame_waits_and_a_payload_of_the_wrong_length_is_an_error() {
    fn property(methods: EveryMethod, properties: AnyProperties) {
        for bytes in samples(methods, properties) {
            let reframed =
                |payload: &[u8]| Frame::decode(&mut &raw_frame(bytes[0], payload)[..]).err();
            for end in 0..bytes.len() {
                let mut input = &bytes[..end];
                assert_eq!((Frame::decode(&mut input), input.len()), (Ok(None), end));
            }
            let payload = &bytes[7..bytes.len() - 1];
            for end in 0..payload.len() {
                assert_eq!(reframed(&payload[..end]), Some(DecodeError::Truncated));
            }
            assert_eq!(reframed(&[payload, &[0]].concat()), Some(DecodeError::TrailingBytes));
        }
    }
    check(5, property as fn(_, _));
}

#[test]
fn each_malformation_has_its_own_error() {
    use DecodeError::*;
    let content = |class: &[u8], flags: &[u8]| raw_frame(2, &[class, &[0; 8], flags].concat());
    for (bytes, error) in [
        (raw_frame(4, b""), UnknownFrameType(4)),
        (b"\x08\0\0\0\0\0\0\xcd".to_vec(), BadFrameEnd(0xCD)),
        (raw_frame(8, b"x"), TrailingBytes),
        // exchange.unbind-ok is 51.
        (raw_frame(1, &[0, 40, 0, 41]), UnknownMethod(MethodId { class: 40, method: 41 })),
        (raw_frame(1, b"\0\x0a\0\x14\xff\xff\xff\xff"), Truncated),
        (content(&[0, 50, 0, 0], &[0, 0]), BadContentClass),
        (content(&[0, 60, 0, 1], &[0, 0]), BadContentClass),
        (content(&[0, 60, 0, 0], &[0, 1, 0, 0]), ExtraPropertyFlags),
    ] {
        assert_eq!(Frame::decode(&mut &bytes[..]), Err(error));
    }
}

#[test]
fn reserved_fields_and_spare_bits_may_hold_anything() {
    let open = ConnectionOpen { virtual_host: "/".into() };
    for (payload, method) in [
        (&b"\0\x0a\0\x28\x01/\x03old\x01"[..], Method::from(open)),
        (b"\0\x14\0\x0b\0\0\0\x02id", ChannelOpenOk {}.into()),
        (b"\0\x3c\0\x46\xff\xff\x01q\xfe", BasicGet::new("q").into()),
    ] {
        assert_eq!(Method::decode(payload), Ok(method));
    }
}

#[test]
fn prefetch_size_comes_before_the_count() {
    let qos =
        method_frame(BasicQos { prefetch_size: 0x0102_0304, prefetch_count: 5, global: true });
    let bytes = encode(&qos);
    assert_eq!(bytes[11..], [1, 2, 3, 4, 0, 5, 1, 0xCE]);
    assert_eq!(decode(&bytes), qos);
}

#[test]
fn a_name_is_limited_to_255_bytes_rather_than_characters() {
    let publish = |exchange: &str, key: &str| {
        try_encode(1, Payload::Method(BasicPublish::new(exchange, key).into())).map(drop)
    };
    let (fits, too_long) = ("€".repeat(85), "é".repeat(128));
    assert_eq!(publish(&fits, &fits), Ok(()));
    assert_eq!(publish(&too_long, ""), Err(EncodeError::TooLong("exchange")));
    assert_eq!(publish("", &too_long), Err(EncodeError::TooLong("routing_key")));
}

#[test]
fn an_owned_method_equals_the_borrowed_one() {
    fn property(EveryMethod(methods): EveryMethod) {
        for (method, _) in methods {
            let bytes = encode(&method_frame(method.clone()));
            let owned = Method::decode(&bytes[7..bytes.len() - 1]).unwrap().into_owned();
            drop(bytes);
            assert_eq!(owned, method);
        }
    }
    check(10, property as fn(_));
}

#[test]
fn a_request_is_answered_by_its_ok_from_the_other_side() {
    for kind in MethodKind::ALL {
        let ok = MethodKind::ALL.iter().find(|ok| ok.name() == format!("{kind}-ok"));
        assert_eq!(kind.replies().first(), ok, "{kind}");
        for reply in kind.replies() {
            assert_eq!(reply.is_sent_by(Side::Server), kind.is_sent_by(Side::Client), "{reply}");
            assert_eq!(reply.is_sent_by(Side::Client), kind.is_sent_by(Side::Server), "{reply}");
        }
    }
    assert!(Method::from(QueuePurge::new("q")).expects_reply());
    assert!(!Method::from(QueuePurge::new("q").no_wait(true)).expects_reply());
}

#[test]
fn a_protocol_header_names_what_the_peer_speaks() {
    for (bytes, name, supported) in [
        (b"AMQP\0\0\x09\x01", "AMQP 0 0 9 1", true),
        (b"AMQP\x01\x01\0\x09", "AMQP 1 1 0 9", true),
        (b"AMQP\x03\x01\0\0", "AMQP 3 1 0 0", false),
        (b"\x16\x03\x01\x02\0\x01\0\x01", "TLS", false),
        (b"HTTP/1.1", "HTTP", false),
    ] {
        let header = ProtocolHeader(*bytes);
        assert_eq!((header.to_string().as_str(), header.is_supported()), (name, supported));
        assert_eq!(ProtocolHeader::decode(&mut &bytes[..]).is_some(), name.starts_with("AMQP"));
    }
}

#[test]
fn reply_codes_are_hard_or_soft_as_in_the_specification() {
    let known = (0..1000).map(ReplyCode).filter(|code| code.name().is_some());
    let (hard, soft): (Vec<_>, Vec<_>) = known.partition(|code| code.is_hard());
    assert_eq!(hard, [320, 402, 501, 502, 503, 504, 505, 506, 530, 540, 541]);
    assert_eq!(soft, [200, 311, 312, 313, 403, 404, 405, 406]);
}
