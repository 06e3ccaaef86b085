//! Random values against amq-protocol, lapin's codec.
//!
//! It differs from RabbitMQ, and from this crate, in ways that the generators keep clear of: its
//! short strings are UTF-8 with no NUL, its tables are maps and so lose order and duplicates, it
//! has no `prefetch_size`, and it reads the tag `U`.

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, WriteContext, gen_frame, parse_frame};
use amqp_sansio::wire::{DecodeError, Frame, Payload};
use amqp_sansio::{MethodKind, TableRef};

use crate::arbitrary::{AnyProperties, AnyTable, check, their_table};
use crate::methods::EveryMethod;
use crate::support::{decode, encode, header, method_frame, raw_frame};

/// Both write the same bytes, and each reads them back to its own value.
fn assert_agree(ours: Frame<'_>, theirs: AMQPFrame) {
    let bytes = gen_frame(&theirs)(WriteContext::from(Vec::new())).unwrap().write;
    assert_eq!(encode(&ours), bytes, "{ours}");
    assert_eq!(decode(&bytes), ours);
    assert_eq!(parse_frame(&bytes[..]).unwrap(), (&[][..], theirs));
}

#[test]
fn every_method_round_trips_through_the_same_bytes() {
    fn property(EveryMethod(methods): EveryMethod) {
        assert_eq!(Vec::from_iter(methods.iter().map(|(ours, _)| ours.kind())), MethodKind::ALL);
        for (ours, theirs) in methods {
            let ours = method_frame(ours);
            let theirs = AMQPFrame::Method(ours.channel, theirs);
            assert_agree(ours, theirs);
        }
    }
    check(100, property as fn(_));
}

#[test]
fn properties_round_trip_through_the_same_bytes() {
    fn property(AnyProperties(ours, properties): AnyProperties, channel: u16, body_size: u64) {
        let channel = channel.max(1);
        let theirs = AMQPContentHeader { class_id: 60, body_size, properties };
        let ours = Frame { channel, payload: header(body_size, &ours) };
        assert_agree(ours, AMQPFrame::Header(channel, theirs));
    }
    check(500, property as fn(_, _, _));
}

#[test]
fn a_table_reads_back_as_the_values_that_it_was_built_from() {
    fn property(AnyTable(ours, theirs): AnyTable) {
        assert_eq!(their_table(TableRef::decode(ours.view().as_bytes()).unwrap()), theirs);
    }
    check(500, property as fn(_));
}

#[test]
fn bodies_and_heartbeats_round_trip_through_the_same_bytes() {
    fn property(body: Vec<u8>) {
        let ours = Frame { channel: 7, payload: Payload::Body(&body) };
        assert_agree(ours, AMQPFrame::Body(7, body.clone()));
    }
    check(100, property as fn(_));
    assert_agree(Frame { channel: 0, payload: Payload::Heartbeat }, AMQPFrame::Heartbeat);
}

#[test]
fn the_tag_u_is_unknown_as_in_rabbitmq_though_amq_protocol_reads_it() {
    let bytes = raw_frame(2, b"\0\x3c\0\0\0\0\0\0\0\0\0\0\x20\0\0\0\0\x05\x01kU\0\x01");
    assert!(parse_frame(&bytes[..]).is_ok());
    let payload = Frame::decode(&mut &bytes[..]).unwrap().unwrap().payload;
    let Payload::Header(header) = payload else { panic!("{payload:?}") };
    assert_eq!(header.properties.headers_error(), Some(DecodeError::UnknownFieldType(b'U')));
}
