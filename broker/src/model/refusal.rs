use std::fmt;

use amqp_sansio::{ReplyCode, TextRef};

/// Why the broker will not do something: what it would close a channel with.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code} {text}")]
#[non_exhaustive]
pub struct Refusal {
    /// Such as 404.
    pub code: ReplyCode,
    /// The explanation, in RabbitMQ's words.
    pub text: String,
}

pub(super) type Outcome<T = ()> = Result<T, Refusal>;

/// `refuse!(NOT_FOUND, "no {queue}")` is an `Err`.
macro_rules! refuse {
    ($code:ident, $($text:tt)*) => {
        Err($crate::Refusal { code: amqp_sansio::ReplyCode::$code, text: format!($($text)*) })
    };
}

pub(super) use refuse;

/// A client that the core cannot answer, because it has long stopped reading.
impl From<amqp_sansio::Error> for Refusal {
    fn from(error: amqp_sansio::Error) -> Self {
        let is_full = matches!(error, amqp_sansio::Error::Full(_));
        let code = if is_full { ReplyCode::RESOURCE_ERROR } else { ReplyCode::PRECONDITION_FAILED };
        Self { code, text: error.to_string() }
    }
}

/// A queue or an exchange, as RabbitMQ's texts name it.
#[derive(Clone, Copy)]
pub(super) struct Resource<'a> {
    pub(super) kind: &'static str,
    pub(super) name: &'a [u8],
    pub(super) virtual_host: &'a str,
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}' in vhost '{}'", self.kind, TextRef::from(self.name), self.virtual_host)
    }
}

impl super::VirtualHost {
    pub(super) fn queue_named<'a>(&'a self, name: &'a [u8]) -> Resource<'a> {
        Resource { kind: "queue", name, virtual_host: &self.name }
    }

    pub(super) fn exchange_named<'a>(&'a self, name: &'a [u8]) -> Resource<'a> {
        Resource { kind: "exchange", name, virtual_host: &self.name }
    }
}

/// Refuses a redeclaration that differs in `what`.
pub(super) fn check_same<T: PartialEq + fmt::Debug>(
    resource: Resource<'_>,
    what: &str,
    received: T,
    current: T,
) -> Outcome {
    if received == current {
        return Ok(());
    }
    let show = |value: T| {
        format!("{value:?}").replace("Some(", "").replace([')', '"'], "").replace("None", "none")
    };
    let (received, current) = (show(received), show(current));
    refuse!(
        PRECONDITION_FAILED,
        "inequivalent arg '{what}' for {resource}: received '{received}' but current is '{current}'"
    )
}
