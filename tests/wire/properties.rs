use std::time::Duration;

use amqp_sansio::wire::{DecodeError, Property};
use amqp_sansio::{Properties, PropertiesRef, Table, Value};

use crate::support::{header, try_encode};

#[test]
fn no_properties_are_two_zero_bytes_however_they_came_about() {
    let emptied = Properties::new().with_app_id("a").without(Property::AppId);
    for properties in [Properties::new(), Properties::new().without_header("k"), emptied] {
        assert_eq!(properties.view().as_bytes(), [0, 0]);
        assert_eq!(properties, Properties::new());
    }
}

#[test]
fn an_empty_value_differs_from_an_absent_one() {
    let properties = Properties::new().with_reply_to("").with_headers(&Table::new());
    assert_eq!(properties.reply_to().unwrap(), "");
    assert!(properties.headers().unwrap().is_empty());
    assert_eq!(properties.message_id(), None);
}

#[test]
fn only_delivery_mode_2_is_persistent() {
    assert_eq!(Properties::new().persistent().delivery_mode(), Some(2));
    assert!(Properties::new().with_delivery_mode(2).view().is_persistent());
    assert!(!Properties::new().with_delivery_mode(1).view().is_persistent());
    assert!(!Properties::new().view().is_persistent());
}

#[test]
fn a_ttl_is_rounded_up_to_milliseconds() {
    for (micros, text) in [(0, "0"), (1, "1"), (1000, "1"), (60_000_001, "60001")] {
        let properties = Properties::new().with_ttl(Duration::from_micros(micros));
        assert_eq!(properties.expiration().unwrap(), text);
    }
}

#[test]
fn changing_one_header_keeps_every_other_byte() {
    let with = |length: u8, value: &[u8]| {
        // Unsorted, with a tag and a boolean that this crate would spell otherwise.
        let before = b"\x01zL\0\0\0\0\0\0\0\x01\x01n";
        [b"\xa8\0\x01c\0\0\0", &[length][..], before, value, b"\x01at\x07\x09"].concat()
    };
    let received = with(19, b"b\x01");
    let changed = PropertiesRef::decode(&received).unwrap().into_owned().with_header("n", 2);
    assert_eq!(changed.view().as_bytes(), with(22, b"I\0\0\0\x02"));
}

#[test]
fn strings_that_are_not_utf8_arrive_intact() {
    let bytes = b"\x24\0\0\0\0\x09\x01\xfeS\0\0\0\x02\xff\0\x01\x80";
    let properties = PropertiesRef::decode(bytes).unwrap();
    let value = properties.header(b"\xfe").unwrap();
    assert_eq!(value, Value::Text(b"\xff\0".into()));
    assert_eq!((value.as_bytes(), value.as_str()), (Some(&b"\xff\0"[..]), None));
    assert_eq!(properties.correlation_id().unwrap().as_bytes(), b"\x80");
}

#[test]
fn the_unused_flag_is_ignored_as_in_rabbitmq() {
    let properties = PropertiesRef::decode(b"\x08\x02\x05").unwrap().into_owned();
    assert_eq!(format!("{:?}", properties.with_app_id("a")), r#"{priority: 5, app_id: "a"}"#);
}

#[test]
fn headers_are_checked_when_read() {
    let decoded = PropertiesRef::decode(b"\x20\0\0\0\0\x03\x01k?").unwrap();
    assert_eq!(decoded.headers_error(), Some(DecodeError::UnknownFieldType(b'?')));
    assert_eq!(format!("{decoded:?}"), "{headers: <unreadable: unknown field type 0x3f>}");
}

#[test]
fn a_value_that_does_not_fit_fails_the_send_and_spares_the_others() {
    let base = || Properties::new().with_message_id("m".repeat(255)).with_header("kept", 1);
    let long = "é".repeat(128);
    assert!(try_encode(1, header(0, &base())).is_ok());
    for (properties, error) in [
        (base().with_message_id(&long), "message_id is longer than 255 bytes"),
        (base().with_content_type(&long).with_app_id(&long), "content_type is longer"),
        (base().with_header(&long, 1), "...': a table key is longer than 255 bytes"),
        (base().with_header("kept", f64::NAN), "'kept': a table float is NaN"),
        (base().with_headers(&Table::new().with("k", u64::MAX)), "'k': a table integer"),
    ] {
        assert_eq!(properties.view().as_bytes(), base().view().as_bytes());
        let later = properties.view().into_owned().persistent();
        let said = try_encode(1, header(0, &later)).unwrap_err().to_string();
        assert!(said.contains(error), "{said}");
    }
}
