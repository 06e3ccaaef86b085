//! Random values. amq-protocol's owned types serve as the model of what ours should hold.

use amq_protocol::protocol::BasicProperties;
use amq_protocol::types::{AMQPValue, DecimalValue, FieldTable, LongString, ShortString};
use amqp_sansio::{Array, Decimal, Properties, ReplyCode, Secret, Table, TableRef, Text, Value};
use quickcheck::{Arbitrary, Gen, QuickCheck, Testable};

/// Runs a property on the same cases every time.
pub fn check(cases: u64, property: impl Testable) {
    QuickCheck::new().rng(Gen::from_size_and_seed(24, 0x0091)).tests(cases).quickcheck(property);
}

pub fn below(g: &mut Gen, bound: usize) -> usize {
    // Generated integers favour the extremes, which would skew a remainder.
    *g.choose(&Vec::from_iter(0..bound)).unwrap()
}

/// One random value, both as our type and as amq-protocol's.
pub trait Twin<Theirs>: Sized {
    fn twin(g: &mut Gen) -> (Self, Theirs);
}

macro_rules! same_on_both_sides {
    ($($type:ty),*) => {$(
        impl Twin<$type> for $type {
            fn twin(g: &mut Gen) -> (Self, Self) {
                let value = Self::arbitrary(g);
                (value, value)
            }
        }
    )*};
}

same_on_both_sides!(bool, u8, u16, u32, u64);

impl Twin<u16> for ReplyCode {
    fn twin(g: &mut Gen) -> (Self, u16) {
        let code = u16::arbitrary(g);
        (Self(code), code)
    }
}

impl Twin<ShortString> for Text<'static> {
    fn twin(g: &mut Gen) -> (Self, ShortString) {
        let text = if below(g, 16) == 0 { "n".repeat(255) } else { String::arbitrary(g) };
        // amq-protocol will not send a NUL in a short string.
        let text = text.replace('\0', "0");
        (text.clone().into(), text.into())
    }
}

impl<Ours: From<Vec<u8>>> Twin<LongString> for Ours {
    fn twin(g: &mut Gen) -> (Self, LongString) {
        let bytes = Vec::<u8>::arbitrary(g).repeat(1 + below(g, 20));
        (bytes.clone().into(), bytes.into())
    }
}

impl Twin<FieldTable> for Table<'static> {
    fn twin(g: &mut Gen) -> (Self, FieldTable) {
        let theirs = any_table(g, 2);
        (our_table(&theirs), theirs)
    }
}

fn any_table(g: &mut Gen, depth: usize) -> FieldTable {
    let mut table = FieldTable::default();
    for _ in 0..below(g, 6) {
        table.insert(Text::twin(g).1, any_value(g, depth));
    }
    table
}

pub fn any_value(g: &mut Gen, depth: usize) -> AMQPValue {
    match below(g, if depth == 0 { 15 } else { 17 }) {
        0 => AMQPValue::Boolean(Arbitrary::arbitrary(g)),
        1 => AMQPValue::ShortShortInt(Arbitrary::arbitrary(g)),
        2 => AMQPValue::ShortShortUInt(Arbitrary::arbitrary(g)),
        3 => AMQPValue::ShortInt(Arbitrary::arbitrary(g)),
        4 => AMQPValue::ShortUInt(Arbitrary::arbitrary(g)),
        5 => AMQPValue::LongInt(Arbitrary::arbitrary(g)),
        6 => AMQPValue::LongUInt(Arbitrary::arbitrary(g)),
        7 => AMQPValue::LongLongInt(Arbitrary::arbitrary(g)),
        8 => AMQPValue::Float(Some(f32::arbitrary(g)).filter(|f| f.is_finite()).unwrap_or(0.5)),
        9 => AMQPValue::Double(Some(f64::arbitrary(g)).filter(|f| f.is_finite()).unwrap_or(0.5)),
        10 => AMQPValue::DecimalValue(DecimalValue {
            scale: u8::arbitrary(g),
            value: u32::arbitrary(g),
        }),
        11 => AMQPValue::Timestamp(Arbitrary::arbitrary(g)),
        12 => AMQPValue::LongString(Secret::twin(g).1),
        13 => AMQPValue::ByteArray(Vec::<u8>::arbitrary(g).into()),
        14 => AMQPValue::Void,
        15 => AMQPValue::FieldTable(any_table(g, depth - 1)),
        _ => {
            let values = Vec::from_iter((0..below(g, 4)).map(|_| any_value(g, depth - 1)));
            AMQPValue::FieldArray(values.into())
        }
    }
}

pub fn our_table(table: &FieldTable) -> Table<'static> {
    let entries = table.inner().iter();
    entries
        .fold(Table::new(), |table, (key, value)| table.with(key.as_str(), Held::new(value).get()))
}

/// Owns one of our values, which only borrow.
pub struct Held(Array);

impl Held {
    pub fn new(value: &AMQPValue) -> Self {
        let array = Array::new();
        Self(match value {
            AMQPValue::Boolean(value) => array.with(value),
            AMQPValue::ShortShortInt(value) => array.with(value),
            AMQPValue::ShortShortUInt(value) => array.with(value),
            AMQPValue::ShortInt(value) => array.with(value),
            AMQPValue::ShortUInt(value) => array.with(value),
            AMQPValue::LongInt(value) => array.with(value),
            AMQPValue::LongUInt(value) => array.with(value),
            AMQPValue::LongLongInt(value) => array.with(value),
            AMQPValue::Float(value) => array.with(value),
            AMQPValue::Double(value) => array.with(value),
            // amq-protocol holds the mantissa's bits unsigned.
            AMQPValue::DecimalValue(DecimalValue { scale, value }) => {
                array.with(Decimal { scale: *scale, mantissa: value.cast_signed() })
            }
            AMQPValue::Timestamp(seconds) => array.with(Value::Timestamp(*seconds)),
            AMQPValue::LongString(text) => array.with(Text::from(text.as_bytes())),
            AMQPValue::ByteArray(bytes) => array.with(bytes.as_slice()),
            AMQPValue::Void => array.with(()),
            AMQPValue::FieldTable(table) => array.with(our_table(table)),
            AMQPValue::FieldArray(values) => {
                let held = Vec::from_iter(values.as_slice().iter().map(Self::new));
                array.with(Array::from_iter(held.iter().map(Self::get)))
            }
            AMQPValue::ShortString(_) => unreachable!("RabbitMQ has no such field type"),
        })
    }

    pub fn get(&self) -> Value<'_> {
        self.0.view().iter().next().unwrap()
    }
}

pub fn their_table(table: TableRef<'_>) -> FieldTable {
    let mut theirs = FieldTable::default();
    for (key, value) in table {
        theirs.insert(key.as_str().unwrap().into(), their_value(value));
    }
    theirs
}

pub fn their_value(value: Value<'_>) -> AMQPValue {
    match value {
        Value::Bool(value) => AMQPValue::Boolean(value),
        Value::I8(value) => AMQPValue::ShortShortInt(value),
        Value::U8(value) => AMQPValue::ShortShortUInt(value),
        Value::I16(value) => AMQPValue::ShortInt(value),
        Value::U16(value) => AMQPValue::ShortUInt(value),
        Value::I32(value) => AMQPValue::LongInt(value),
        Value::U32(value) => AMQPValue::LongUInt(value),
        Value::I64(value) => AMQPValue::LongLongInt(value),
        Value::F32(value) => AMQPValue::Float(value),
        Value::F64(value) => AMQPValue::Double(value),
        Value::Decimal(Decimal { scale, mantissa }) => {
            AMQPValue::DecimalValue(DecimalValue { scale, value: mantissa.cast_unsigned() })
        }
        Value::Timestamp(seconds) => AMQPValue::Timestamp(seconds),
        Value::Text(text) => AMQPValue::LongString(text.to_vec().into()),
        Value::Bytes(bytes) => AMQPValue::ByteArray(bytes.into()),
        Value::Array(array) => {
            AMQPValue::FieldArray(Vec::from_iter(array.iter().map(their_value)).into())
        }
        Value::Table(table) => AMQPValue::FieldTable(their_table(table)),
        Value::Void => AMQPValue::Void,
    }
}

#[derive(Clone, Debug)]
pub struct AnyTable(pub Table<'static>, pub FieldTable);

impl Arbitrary for AnyTable {
    fn arbitrary(g: &mut Gen) -> Self {
        let (ours, theirs) = Table::twin(g);
        Self(ours, theirs)
    }
}

#[derive(Clone, Debug)]
pub struct AnyProperties(pub Properties, pub BasicProperties);

impl Arbitrary for AnyProperties {
    fn arbitrary(g: &mut Gen) -> Self {
        let (mut ours, mut theirs) = (Properties::new(), BasicProperties::default());
        macro_rules! maybe {
            ($($type:ident: $our:ident $their:ident,)*) => {$(
                if bool::arbitrary(g) {
                    let (our, their) = $type::twin(g);
                    (ours, theirs) = (ours.$our(our), theirs.$their(their));
                }
            )*};
        }
        maybe! {
            Text: with_content_type with_content_type,
            Text: with_content_encoding with_content_encoding,
            u8: with_delivery_mode with_delivery_mode,
            u8: with_priority with_priority,
            Text: with_correlation_id with_correlation_id,
            Text: with_reply_to with_reply_to,
            Text: with_expiration with_expiration,
            Text: with_message_id with_message_id,
            u64: with_timestamp with_timestamp,
            Text: with_message_type with_type,
            Text: with_user_id with_user_id,
            Text: with_app_id with_app_id,
            Text: with_cluster_id with_cluster_id,
        }
        if let Some(AnyTable(our, their)) = Option::arbitrary(g) {
            (ours, theirs) = (ours.with_headers(&our), theirs.with_headers(their));
        }
        Self(ours, theirs)
    }
}
