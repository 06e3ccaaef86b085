use amqp_sansio::method::QueueDeclare;
use amqp_sansio::wire::{DecodeError, EncodeError, MAX_TABLE_DEPTH, Payload, TableError};
use amqp_sansio::{Array, Decimal, Table, TableRef, Text, ToField, Value};

use crate::support::{length_prefixed, try_encode};

/// The tag and the bytes that a value is written as.
fn written(value: impl ToField) -> Vec<u8> {
    let table = Table::new().with("", value);
    table.check().unwrap();
    table.view().as_bytes()[1..].to_vec()
}

fn send(table: &Table<'_>) -> Result<(), EncodeError> {
    try_encode(1, Payload::Method(QueueDeclare::new("q").arguments(table).into())).map(drop)
}

#[test]
fn rust_values_take_the_documented_types() {
    assert_eq!(written(7), b"I\0\0\0\x07");
    assert_eq!(written(-2i16), b"s\xff\xfe");
    for wide in [written(7u64), written(7usize), written(7isize), written(7u128)] {
        assert_eq!(wide, b"l\0\0\0\0\0\0\0\x07");
    }
    for text in [written("hi"), written(String::from("hi")), written(Text::from("hi"))] {
        assert_eq!(text, b"S\0\0\0\x02hi");
    }
    for bytes in [written(b"hi"), written(&b"hi"[..]), written(b"hi".to_vec())] {
        assert_eq!(bytes, b"x\0\0\0\x02hi");
    }
    for array in [written([1i8, 2]), written(vec![1i8, 2]), written(Array::from_iter([1i8, 2]))] {
        assert_eq!(array, b"A\0\0\0\x04b\x01b\x02");
    }
    assert_eq!(written(Array::new().with(true).with(())), b"A\0\0\0\x03t\x01V");
    assert_eq!(written([None::<i32>]), b"A\0\0\0\x01V");
    assert_eq!(written(Some(true)), b"t\x01");
    assert_eq!(written(Decimal { scale: 2, mantissa: -105 }), b"D\x02\xff\xff\xff\x97");
}

#[test]
fn an_integer_of_any_width_reads_as_any_type_that_holds_it() {
    use Value::*;
    for value in [I8(100), U8(100), I16(100), U16(100), I32(100), U32(100), I64(100)] {
        assert_eq!((value.as_int(), value.as_int()), (Some(100i8), Some(100usize)));
    }
    assert_eq!(U8(255).as_i64(), Some(255));
    assert_eq!(I8(-1).as_i64(), Some(-1));
    assert_eq!(U32(u32::MAX).as_i64(), Some(4_294_967_295));
    assert_eq!(U32(u32::MAX).as_int::<i32>(), None);
    assert_eq!(I16(256).as_int::<u8>(), None);
    assert_eq!(I8(-1).as_int::<u64>(), None);
}

#[test]
fn a_getter_reads_only_its_own_kind_of_value() {
    let table = Table::new()
        .with("bool", true)
        .with("int", 1)
        .with("float", 1f32)
        .with("float ", 1f64)
        .with("timestamp", Value::Timestamp(1))
        .with("str", "1")
        .with("str ", b"1")
        .with("array", [1])
        .with("table", Table::new())
        .with("", ())
        .with(" ", Decimal { scale: 0, mantissa: 1 });
    assert_eq!(table.iter().count(), 11);
    for (key, value) in &table {
        let readers = [
            value.as_bool().map(|_| "bool"),
            value.as_i64().map(|_| "int"),
            value.as_f64().map(|_| "float"),
            value.as_timestamp().map(|_| "timestamp"),
            value.as_str().map(|_| "str"),
            value.as_array().map(|_| "array"),
            value.as_table().map(|_| "table"),
        ];
        assert_eq!(String::from_iter(readers.into_iter().flatten()), key.to_string().trim());
    }
}

#[test]
fn other_spellings_of_a_value_are_read_and_kept_through_an_edit() {
    let bytes = b"\x01aL\xff\xff\xff\xff\xff\xff\xff\xfe\x01bt\x07\x01cf\x7f\x80\0\0";
    let table = Table::from(TableRef::decode(bytes).unwrap()).with("d", ());
    let values = Vec::from_iter(table.iter().map(|(_, value)| value));
    assert_eq!(values, [Value::I64(-2), Value::Bool(true), Value::F32(f32::INFINITY), Value::Void]);
    assert_eq!(table.view().as_bytes(), [&bytes[..], b"\x01dV"].concat());
}

#[test]
fn only_the_tags_that_rabbitmq_reads_are_known() {
    let is_known =
        |tag: &u8| TableRef::decode(&[0, *tag]) != Err(DecodeError::UnknownFieldType(*tag));
    assert_eq!(Vec::from_iter((0..=255).filter(is_known)), b"ABDFILSTVbdfilstux");
}

#[test]
fn the_first_of_duplicate_keys_counts_and_an_edit_leaves_no_other() {
    let received = TableRef::decode(b"\x01kb\x01\x01zV\x01kb\x02").unwrap();
    assert_eq!(received.get("k"), Some(Value::I8(1)));
    assert_eq!(received.iter().count(), 3);
    assert_eq!(Table::from(received).with("k", 3i8).view().as_bytes(), b"\x01kb\x03\x01zV");

    let mut table = Table::from(received);
    assert!(table.remove("k"));
    assert_eq!(table.view().as_bytes(), b"\x01zV");
}

#[test]
fn a_nested_value_may_not_run_past_its_parent() {
    // The array holds 2 bytes of an `I`; the rest of the table would fill it.
    assert_eq!(TableRef::decode(b"\0A\0\0\0\x02I\0\x01kV"), Err(DecodeError::Truncated));
}

/// The entries of a table that is `depth` deep, with tables or arrays inside.
fn nested(tag: u8, depth: usize) -> Vec<u8> {
    let key: &[u8] = if tag == b'F' { b"\0" } else { b"" };
    let inner =
        (2..depth).fold(vec![], |inner, _| [key, &[tag], &length_prefixed(&inner)].concat());
    [&[0, tag][..], &length_prefixed(&inner)].concat()
}

#[test]
fn decoding_stops_past_64_levels() {
    assert_eq!(MAX_TABLE_DEPTH, 64);
    for tag in *b"FA" {
        assert!(TableRef::decode(&nested(tag, 64)).is_ok());
        assert_eq!(TableRef::decode(&nested(tag, 65)), Err(DecodeError::TooDeep));
        assert_eq!(TableRef::decode(&nested(tag, 20_000)), Err(DecodeError::TooDeep));
    }
}

#[test]
fn building_stops_at_the_same_depth_as_decoding() {
    let tables = |depth| (1..depth).fold(Table::new(), |inner, _| Table::new().with("", inner));
    let arrays = |depth| {
        Table::new().with("", (2..depth).fold(Array::new(), |inner, _| Array::new().with(inner)))
    };
    assert_eq!(tables(64).view(), TableRef::decode(&nested(b'F', 64)).unwrap());
    assert_eq!(arrays(64).view(), TableRef::decode(&nested(b'A', 64)).unwrap());
    for depth in [65, 66, 200] {
        assert_eq!(tables(depth).check(), Err(TableError::TooDeep));
        assert_eq!(arrays(depth).check(), Err(TableError::TooDeep));
    }
}

#[test]
fn what_a_table_cannot_hold_fails_the_send_and_spares_the_other_entries() {
    use TableError::*;
    let base = || Table::new().with("kept", 1);
    let bad = || Table::new().with("k", f32::NAN);
    for (table, error) in [
        (base().with("é".repeat(128), 1), KeyTooLong),
        (base().with("kept", f64::NAN), NotFinite),
        (base().with("k", f32::NEG_INFINITY), NotFinite),
        (base().with("k", 1u64 << 63), IntegerOutOfRange),
        (base().with("k", [1, u64::MAX]), IntegerOutOfRange),
        (base().with("k", bad()), NotFinite),
        (base().with("k", Array::new().with(bad()).with(1)), NotFinite),
        (Table::from_iter([("kept", Value::I32(1)), ("k", Value::F64(f64::NAN))]), NotFinite),
        (base().with("k", u64::MAX).with("k", f64::NAN), IntegerOutOfRange),
    ] {
        assert_eq!(table.view().as_bytes(), base().view().as_bytes());
        let later = Table::from(&table).into_owned().with("good", 2);
        assert!(matches!(send(&later), Err(EncodeError::Entry { cause, .. }) if cause == error));
    }
}

#[test]
fn the_longest_key_and_the_largest_integer_fit() {
    let (key, largest) = ([0xFF; 255], i64::MAX as u64);
    let table = Table::new().with(key, largest);
    assert_eq!(send(&table), Ok(()));
    assert_eq!(table.get(key).unwrap().as_int(), Some(largest));
}

#[test]
fn a_table_prints_like_a_literal() {
    let inner = Array::new().with(1.0).with(()).with(b"\xff").with(Value::Timestamp(5));
    let table = Table::new().with("a\n", "\"").with("t", Table::new().with("list", inner));
    assert_eq!(format!("{table:?}"), r#"{"a\n": "\"", "t": {"list": [1.0, void, b"\xff", @5]}}"#);
}

#[test]
fn a_decimal_prints_as_many_places_as_its_scale() {
    let shown = |scale, mantissa| Decimal { scale, mantissa }.to_string();
    assert_eq!(shown(0, 12), "12");
    assert_eq!(shown(3, -5), "-0.005");
    assert_eq!(shown(2, 100), "1.00");
    assert_eq!(shown(1, i32::MIN), "-214748364.8");
    assert_eq!(shown(255, 7), format!("0.{}7", "0".repeat(254)));
}
