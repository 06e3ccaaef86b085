//! Headers that a broker relays and this library cannot read.

use amqp_sansio::wire::DecodeError;

use crate::support::*;

fn sized(bytes: &[u8]) -> Script {
    script().raw((bytes.len() as u32).to_be_bytes()).raw(bytes)
}

/// A header `odd` that is `depth` tables deep.
fn deep(depth: usize) -> Vec<u8> {
    (0..depth).fold(Vec::new(), |inner, _| script().raw(b"\x03oddF").raw(sized(&inner)).0)
}

/// A content type, the header `first` and then `entries`, and a priority.
fn with_entries(entries: &[u8]) -> Properties {
    let headers = sized(&[b"\x05firstt\x01", entries].concat());
    let bytes = script().raw(b"\xa8\0\x04text").raw(headers).raw([7]).0;
    PropertiesRef::decode(&bytes).unwrap().into_owned()
}

fn cases() -> [(Properties, DecodeError); 6] {
    [
        (with_entries(&deep(70)), DecodeError::TooDeep),
        (with_entries(&deep(5000)), DecodeError::TooDeep),
        (with_entries(b"\x03oddkx"), DecodeError::UnknownFieldType(b'k')),
        (with_entries(b"\x03oddc\0\0\0\x01x"), DecodeError::UnknownFieldType(b'c')),
        (with_entries(b"\x03oddA\0\0\0\x05C\0\0\0\0"), DecodeError::UnknownFieldType(b'C')),
        (with_entries(b"\x03oddI\0"), DecodeError::Truncated),
    ]
}

#[test]
fn the_message_is_delivered_and_can_be_settled_and_the_next_one_comes() {
    for (properties, cause) in cases() {
        for size in [usize::MAX, 7] {
            let (mut client, _) = client();
            let input = script().method(1, deliver("c", 1)).header_with(1, 1, &properties);
            for piece in input.body(1, "m").0.chunks(size) {
                client.feed(piece);
            }
            let delivery = must_match!(client.event(), ClientEvent::Delivery(it) => it);
            let read = delivery.properties();
            assert_eq!((delivery.headers_error(), read.headers()), (Some(cause), None));
            assert_eq!((read.header("first"), read.header("odd")), (Some(Value::Bool(true)), None));
            assert_eq!((read.content_type(), read.priority()), (Some("text".into()), Some(7)));
            assert!(format!("{delivery:?}").contains("unreadable"));
            client.reject(delivery.tag).unwrap();
            assert_eq!(client.delivery("c", 2).headers_error(), None);
        }
    }
}

#[test]
fn they_are_forwarded_and_returned_exactly() {
    for (properties, cause) in cases() {
        let (mut pair, channel, _) = pair();
        let message = Message::new(to_queue(), Content::new("m").properties(&properties)).unwrap();
        pair.client.publish(channel, &to_queue().mandatory(true), &message).unwrap();
        let publish = pair.exchange().server.published();
        assert_eq!(publish.headers_error(), Some(cause));
        pair.server.return_message(&publish).unwrap();
        let returned = must_match!(pair.exchange().client.event(), ClientEvent::Returned(it) => it);
        assert_eq!(returned.properties(), properties.view());
    }
}

#[test]
fn a_header_that_is_too_deep_can_be_kept_or_removed_beside_new_ones() {
    let edited = with_entries(&deep(70)).with_header("attempt", 2);
    assert_eq!(edited.header("attempt"), Some(Value::I32(2)));
    assert_eq!(edited.headers_error(), Some(DecodeError::TooDeep));
    assert_eq!(edited.without_header("odd").headers().unwrap().iter().count(), 2);
}

#[test]
fn a_header_is_not_added_where_it_could_not_be_found_again() {
    let odd = with_entries(b"\x03oddkx");
    let error = odd.clone().with_header("attempt", 2).view().check().unwrap_err();
    assert!(error.to_string().contains("unreadable"), "{error}");
    assert_eq!(odd.with_headers(&Table::new().with("attempt", 2)).headers_error(), None);
}
