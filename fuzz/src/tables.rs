//! Tables and properties: decoding against a second parser, and edits against a plain list.

use amqp_sansio::wire::{MAX_TABLE_DEPTH, Property};
use amqp_sansio::{Array, Properties, PropertiesRef, Table, TableRef, Value};
use arbitrary::{Result, Unstructured};

use crate::assert_one_line;

/// Keys with encoded values, since a NaN does not equal itself.
type Entries = Vec<(Vec<u8>, Array)>;

pub fn tables(data: &[u8]) -> Result<()> {
    // The edits come from the input's end, so that a capture's table is a seed as it is.
    let edits = Vec::from_iter(data.iter().rev().take(128).copied());
    let table = TableRef::decode(data);
    assert_eq!(table.is_ok(), is_well_formed(data, true, 1).is_some(), "{table:?}");
    if let Ok(table) = table {
        check(Properties::new().with_headers(&table.into()), &edits)?;
    }
    if let Ok(properties) = PropertiesRef::decode(data) {
        assert_eq!(properties.as_bytes(), data);
        if properties.headers_error().is_none() {
            check(properties.into_owned(), &edits)?;
        } else {
            assert_eq!(properties.headers(), None);
            let edited = properties.into_owned().without_header("k").with_header("k", 1);
            assert!(edited.view().check().is_err() || edited.header("k") == Some(Value::I32(1)));
            assert_one_line(format_args!("{properties:?} {:?}", properties.header("")));
        }
    }
    check(Unstructured::new(data).arbitrary()?, &edits)
}

/// The grammar, written apart from the library's parser.
fn is_well_formed(mut bytes: &[u8], keyed: bool, depth: usize) -> Option<()> {
    while !bytes.is_empty() {
        if keyed {
            bytes = bytes.get(1 + usize::from(bytes[0])..)?;
        }
        let tag = *bytes.split_off_first()?;
        let size = match tag {
            b'V' => 0,
            b't' | b'b' | b'B' => 1,
            b's' | b'u' => 2,
            b'I' | b'i' | b'f' => 4,
            b'D' => 5,
            b'l' | b'L' | b'd' | b'T' => 8,
            b'S' | b'x' | b'A' | b'F' => {
                u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?) as usize
            }
            _ => return None,
        };
        let value = bytes.split_off(..size)?;
        if matches!(tag, b'A' | b'F') {
            (depth < MAX_TABLE_DEPTH).then(|| is_well_formed(value, tag == b'F', depth + 1))??;
        }
    }
    Some(())
}

fn entries(table: TableRef<'_>) -> Entries {
    table.iter().map(|(key, value)| (key.to_vec(), Array::new().with(value))).collect()
}

/// The first entry keeps its place, and later duplicates go.
fn set(model: &mut Entries, key: &[u8], value: Option<Array>) {
    let place = model.iter().position(|(name, _)| name == key).unwrap_or(model.len());
    model.retain(|(name, _)| name != key);
    model.splice(place..place, value.map(|value| (key.to_vec(), value)));
}

fn check(mut properties: Properties, edits: &[u8]) -> Result<()> {
    assert_one_line(format_args!("{properties:?}"));
    let mut table = Table::from(properties.headers().unwrap_or_default()).into_owned();
    let mut model = entries(table.view());

    let mut collected = Entries::new();
    model.iter().for_each(|(key, value)| set(&mut collected, key, Some(value.clone())));
    let rebuilt = Table::from_iter(&table);
    assert_eq!(rebuilt.check().is_ok(), table.iter().all(|(_, value)| is_writable(value)));
    assert!(rebuilt.check().is_err() || entries(rebuilt.view()) == collected);
    table.iter().map(|(_, value)| value).filter(|value| is_writable(*value)).for_each(check_value);

    let others = properties.clone().without(Property::Headers);
    let mut source = Unstructured::new(edits);
    for _ in 0..source.int_in_range(0..=4)? {
        let key = match model.get(usize::from(source.arbitrary::<u8>()? % 8)) {
            Some((key, _)) => key.clone(),
            None => vec![source.arbitrary()?],
        };
        let value = source.arbitrary::<Option<Value<'_>>>()?;
        let old = model.iter().find(|(name, _)| *name == key).map(|(_, value)| value.clone());
        assert_eq!(properties.header(&key).map(|value| Array::new().with(value)), old);
        if let Some(value) = value {
            table.insert(&key, value);
            properties = properties.with_header(&key, value);
        } else {
            assert_eq!(table.remove(&key), old.is_some());
            properties = properties.without_header(&key);
        }
        set(&mut model, &key, value.map(|value| Array::new().with(value)));
    }
    assert_eq!(entries(table.view()), model);
    assert_eq!(TableRef::decode(table.view().as_bytes()), Ok(table.view()));
    assert_eq!(properties.headers().unwrap_or_default(), table.view());
    assert_eq!(PropertiesRef::decode(properties.view().as_bytes()), Ok(properties.view()));
    assert_eq!(properties.without(Property::Headers), others, "an edit touched another property");

    let text = vec![b'x'; source.int_in_range(0..=260)?];
    let changed = others.clone().with_reply_to(&text);
    assert_eq!(changed.view().check().is_ok(), text.len() <= 255);
    if text.len() <= 255 {
        assert_eq!(changed.reply_to().as_deref(), Some(&text[..]));
        assert_eq!(changed.without(Property::ReplyTo), others.without(Property::ReplyTo));
    }
    Ok(())
}

/// NaN and the infinities are read, but not written.
fn is_writable(value: Value<'_>) -> bool {
    value.as_f64().is_none_or(f64::is_finite)
}

/// A value reads back as it was written.
fn check_value(value: Value<'_>) {
    let written = Array::new().with(value);
    assert_eq!(written.view().iter().next(), Some(value));
    if let Some(wide) = value.as_i64() {
        assert_eq!(wide.to_string(), value.to_string());
    }
}
