//! Which broker the peer is, where that changes what may be sent.

use crate::TableRef;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Brand {
    RabbitMq,
    LavinMq,
    /// This project's broker for tests.
    TestBroker,
    #[default]
    Other,
}

impl Brand {
    pub(super) fn of(server_properties: TableRef<'_>) -> Self {
        match server_properties.get("product").and_then(|it| it.as_str()) {
            Some("RabbitMQ") => Self::RabbitMq,
            Some("LavinMQ") => Self::LavinMq,
            Some("amqp-sansio-broker") => Self::TestBroker,
            _ => Self::Other,
        }
    }

    /// Whether it reads what follows `connection.open` only once it has answered that. The
    /// specification lets a server take such frames for a violation.
    pub(super) fn takes_early_commands(self) -> bool {
        self != Self::Other
    }
}
