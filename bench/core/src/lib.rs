//! The in-memory workloads: our two roles joined by a buffer, and amq-protocol on the same bytes.

pub mod ours;
pub mod peer;

use amqp_sansio::Properties;

pub const EXCHANGE: &str = "events";
pub const ROUTING_KEY: &str = "orders.created";
pub const CONSUMER: &str = "amq.ctag-u6VjULS6pttXuoczuLlLFQ";
pub const CONTENT_TYPE: &str = "application/json";
pub const MESSAGE_ID: &str = "6f1c2a9e-3b7d-4c58-9a10-5e8f7d2b4c61";
pub const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
/// The header that consumers read. It is the last of the three.
pub const READ_HEADER: &str = "trace";

/// A kind of message.
pub struct Shape {
    pub name: &'static str,
    pub body: Vec<u8>,
    pub has_properties: bool,
    /// Further headers, beyond the usual three.
    pub extra_headers: usize,
}

impl Shape {
    /// The two that the targets name, then others that nothing was tuned to.
    pub fn all() -> Vec<Self> {
        let shape = |name, size, has_properties, extra_headers| Self {
            name,
            body: (0..size).map(|index: usize| index as u8).collect(),
            has_properties,
            extra_headers,
        };
        vec![
            shape("16 B", 16, false, 0),
            shape("1 KiB + props", 1024, true, 0),
            shape("empty", 0, false, 0),
            shape("200 B + 50 headers", 200, true, 47),
            shape("16 KiB + props", 16 * 1024, true, 0),
        ]
    }

    /// About as many messages as one 64 KiB read holds.
    pub fn batch(&self) -> usize {
        (64 * 1024 / (self.body.len() + self.properties().view().as_bytes().len() + 100)).max(4)
    }

    pub fn extra_header_names(&self) -> impl Iterator<Item = String> {
        (0..self.extra_headers).map(|index| format!("field-{index:02}"))
    }

    /// Headers are in the order of their names, which is how amq-protocol writes them.
    pub fn properties(&self) -> Properties {
        if !self.has_properties {
            return Properties::new();
        }
        let first = Properties::new().with_content_type(CONTENT_TYPE).with_header("attempt", 1);
        (self.extra_header_names().fold(first, |properties, name| properties.with_header(name, 7)))
            .with_header("tenant", "acme")
            .with_header(READ_HEADER, TRACE)
            .with_delivery_mode(1)
            .with_message_id(MESSAGE_ID)
    }
}

/// Which way messages go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Publish,
    Deliver,
}

impl Flow {
    pub const BOTH: [Self; 2] = [Self::Publish, Self::Deliver];
}
