//! `Arbitrary` for the wire types. The methods get theirs from the table in `method.rs`.

use arbitrary::{Arbitrary, Result, Unstructured};

use super::{
    Array, ContentHeader, Decimal, Frame, MAX_TABLE_DEPTH, MethodKind, Payload, Properties,
    PropertiesRef, ProtocolHeader, ReplyCode, Secret, Table, Text, TextRef, Value,
};

/// What fits a short string. Its length comes first, so that it does not swallow the later fields.
pub(super) fn short<'a>(source: &mut Unstructured<'a>) -> Result<&'a [u8]> {
    let length = usize::from(source.arbitrary::<u8>()?);
    source.bytes(length.min(source.len()))
}

macro_rules! arbitrary {
    ($($type:ty => |$source:ident| $make:expr;)*) => {$(
        impl<'a> Arbitrary<'a> for $type {
            fn arbitrary($source: &mut Unstructured<'a>) -> Result<Self> {
                Ok($make)
            }
        }
    )*};
}

arbitrary! {
    TextRef<'a> => |source| Self(source.arbitrary()?);
    Text<'a> => |source| source.arbitrary::<TextRef<'a>>()?.into();
    Secret<'a> => |source| source.arbitrary::<&[u8]>()?.into();
    ReplyCode => |source| Self(source.arbitrary()?);
    MethodKind => |source| *source.choose(Self::ALL)?;
    ProtocolHeader => |source| Self(source.arbitrary()?);
    Decimal => |source| Self { scale: source.arbitrary()?, mantissa: source.arbitrary()? };
    Table<'a> => |source| table(source, 1)?;
    // It will lie within a table.
    Array => |source| array(source, 2)?;
    Frame<'a> => |source| Self { channel: source.arbitrary()?, payload: source.arbitrary()? };
    // Only the input lives long enough to be borrowed. `Properties` gives more variety.
    PropertiesRef<'a> => |source| Self::decode(source.arbitrary()?).unwrap_or_default();
    ContentHeader<'a> => |source| Self {
        body_size: source.arbitrary()?,
        properties: source.arbitrary()?,
    };
    Payload<'a> => |source| match source.choose_index(4)? {
        0 => Self::Heartbeat,
        1 => Self::Method(source.arbitrary()?),
        2 => Self::Header(source.arbitrary()?),
        _ => Self::Body(source.arbitrary()?),
    };
}

/// Any value that can be written, but for a table or an array, which a `Value` could only borrow.
impl<'a> Arbitrary<'a> for Value<'a> {
    fn arbitrary(source: &mut Unstructured<'a>) -> Result<Self> {
        Ok(match source.choose_index(15)? {
            0 => Self::Void,
            1 => Self::Bool(source.arbitrary()?),
            2 => Self::I8(source.arbitrary()?),
            3 => Self::U8(source.arbitrary()?),
            4 => Self::I16(source.arbitrary()?),
            5 => Self::U16(source.arbitrary()?),
            6 => Self::I32(source.arbitrary()?),
            7 => Self::U32(source.arbitrary()?),
            8 => Self::I64(source.arbitrary()?),
            9 => Self::F32(Some(source.arbitrary()?).filter(|x| f32::is_finite(*x)).unwrap_or(0.0)),
            10 => {
                Self::F64(Some(source.arbitrary()?).filter(|x| f64::is_finite(*x)).unwrap_or(0.0))
            }
            11 => Self::Decimal(source.arbitrary()?),
            12 => Self::Timestamp(source.arbitrary()?),
            13 => Self::Text(source.arbitrary()?),
            _ => Self::Bytes(source.arbitrary()?),
        })
    }
}

impl<'a> Arbitrary<'a> for Properties {
    fn arbitrary(source: &mut Unstructured<'a>) -> Result<Self> {
        let mut properties = Self::new();
        while source.arbitrary()? {
            properties = match source.choose_index(14)? {
                0 => properties.with_content_type(short(source)?),
                1 => properties.with_content_encoding(short(source)?),
                2 => properties.with_headers(&source.arbitrary()?),
                3 => properties.with_delivery_mode(source.arbitrary()?),
                4 => properties.with_priority(source.arbitrary()?),
                5 => properties.with_correlation_id(short(source)?),
                6 => properties.with_reply_to(short(source)?),
                7 => properties.with_expiration(short(source)?),
                8 => properties.with_message_id(short(source)?),
                9 => properties.with_timestamp(source.arbitrary()?),
                10 => properties.with_message_type(short(source)?),
                11 => properties.with_user_id(short(source)?),
                12 => properties.with_app_id(short(source)?),
                _ => properties.with_cluster_id(short(source)?),
            };
        }
        Ok(properties)
    }
}

fn table(source: &mut Unstructured<'_>, depth: usize) -> Result<Table<'static>> {
    let mut table = Table::new();
    while source.arbitrary()? {
        let key = short(source)?;
        with_value(source, depth, |value| table.insert(key, value))?;
    }
    Ok(table)
}

fn array(source: &mut Unstructured<'_>, depth: usize) -> Result<Array> {
    let mut array = Array::new();
    while source.arbitrary()? {
        with_value(source, depth, |value| array.push(value))?;
    }
    Ok(array)
}

/// Gives `add` a value for a table or an array that lies at `depth`.
fn with_value(
    source: &mut Unstructured<'_>,
    depth: usize,
    add: impl FnOnce(Value<'_>),
) -> Result<()> {
    match source.choose_index(8)? {
        6 if depth < MAX_TABLE_DEPTH => add(Value::Table(table(source, depth + 1)?.view())),
        7 if depth < MAX_TABLE_DEPTH => add(Value::Array(array(source, depth + 1)?.view())),
        _ => add(source.arbitrary()?),
    }
    Ok(())
}
