//! Frames, decoded from the input and made from it.

use amqp_sansio::wire::{Frame, Payload, ProtocolHeader};
use amqp_sansio::{Message, Method};
use arbitrary::{Result, Unstructured};

use crate::assert_one_line;

pub fn frames(data: &[u8]) -> Result<()> {
    let mut input = data;
    ProtocolHeader::decode(&mut input).into_iter().for_each(assert_one_line);
    loop {
        let before = input;
        match Frame::decode(&mut input) {
            Ok(Some(frame)) => {
                let size = before.len() - input.len();
                assert_eq!(Frame::decode(&mut &before[..size - 1]), Ok(None));
                let encoded = round_trip(&frame);
                match frame.payload {
                    // Reserved fields and spare bits are written as zero.
                    Payload::Method(_) => assert!(encoded.len() <= size),
                    _ => assert_eq!(encoded, before[..size]),
                }
            }
            other => {
                assert_eq!(input.len(), before.len(), "only a decoded frame advances the input");
                other.err().into_iter().for_each(assert_one_line);
                break;
            }
        }
    }
    round_trip(&Unstructured::new(data).arbitrary()?);
    Ok(())
}

fn round_trip(frame: &Frame<'_>) -> Vec<u8> {
    let mut encoded = Vec::new();
    frame.encode(&mut encoded).expect("the frame encodes");
    let mut input = &encoded[..];
    assert_eq!(Frame::decode(&mut input).expect("its encoding decodes").as_ref(), Some(frame));
    assert!(input.is_empty());
    assert_one_line(frame);
    if let Payload::Method(method) = &frame.payload {
        assert_eq!(method.encoded_size(), Ok(encoded.len() - 8));
        check_method(method);
    }
    encoded
}

fn check_method(method: &Method<'_>) {
    let mut copy = method.clone().into_owned();
    assert_eq!(copy, *method);
    match Message::new(method.clone(), "body") {
        Ok(message) => assert_eq!((&message.method(), message.body()), (method, &b"body"[..])),
        Err(_) => assert!(!method.kind().has_content()),
    }
    match &mut copy {
        Method::ConnectionStartOk(ok) => ok.response = "other".into(),
        Method::ConnectionSecureOk(ok) => ok.response = "other".into(),
        Method::ConnectionUpdateSecret(update) => update.new_secret = "other".into(),
        _ => return,
    }
    assert_eq!(format!("{copy} {copy:?}"), format!("{method} {method:?}"), "a secret shows");
}
