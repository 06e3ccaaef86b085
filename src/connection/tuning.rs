//! What the two sides tell each other and agree on in the handshake.

use core::time::Duration;

use crate::{Fault, Table, Value};

/// The specification's floor. RabbitMQ 4.1 and later raise it to 8192.
const MIN_FRAME_MAX: u32 = 4096;

/// The limits of a connection. Zero means none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Tuning {
    /// The highest channel number.
    pub channel_max: u16,
    /// The largest frame, its 8 bytes of framing included.
    pub frame_max: u32,
    /// The heartbeat period, in whole seconds.
    pub heartbeat: Duration,
}

impl Tuning {
    /// RabbitMQ's offer.
    pub(crate) const DEFAULT: Self = Self::from_wire(2047, 128 * 1024, 60);

    pub(crate) const fn from_wire(channel_max: u16, frame_max: u32, heartbeat: u16) -> Self {
        Self { channel_max, frame_max, heartbeat: Duration::from_secs(heartbeat as u64) }
    }

    /// Rounds up, so that a short period does not turn heartbeats off.
    pub(crate) fn heartbeat_seconds(&self) -> u16 {
        let fraction = u64::from(self.heartbeat.subsec_nanos() > 0);
        self.heartbeat.as_secs().saturating_add(fraction).try_into().unwrap_or(u16::MAX)
    }

    pub(crate) fn check(self) -> Result<Self, Fault> {
        match self.frame_max {
            1..MIN_FRAME_MAX => Err(Fault::BadTuning("frame_max")),
            _ => Ok(self),
        }
    }

    pub(crate) fn highest_channel(&self) -> u16 {
        tighter(self.channel_max, u16::MAX)
    }
}

/// The stricter of two limits, where zero means none.
pub(crate) fn tighter<T: Ord + Default>(a: T, b: T) -> T {
    if a == T::default() || b == T::default() { a.max(b) } else { a.min(b) }
}

/// The properties with which either role introduces itself.
pub(crate) fn introduction() -> Table<'static> {
    let mut capabilities = Table::new();
    for name in [
        "publisher_confirms",
        "exchange_exchange_bindings",
        "basic.nack",
        "consumer_cancel_notify",
        "connection.blocked",
        "authentication_failure_close",
        "per_consumer_qos",
    ] {
        capabilities.insert(name, true);
    }
    Table::new()
        .with("product", env!("CARGO_PKG_NAME"))
        .with("version", env!("CARGO_PKG_VERSION"))
        .with("platform", "Rust")
        .with("capabilities", capabilities)
}

/// Whether `name` is among the words of `list`, as mechanisms are offered.
pub(crate) fn is_listed(list: &[u8], name: &[u8]) -> bool {
    !name.is_empty() && list.split(|byte| *byte == b' ').any(|word| word == name)
}

pub(crate) fn has_capability(properties: &Table<'_>, name: &str) -> bool {
    let capabilities = properties.get("capabilities").and_then(Value::as_table);
    capabilities.and_then(|table| table.get(name)?.as_bool()) == Some(true)
}

pub(crate) fn set_capability(properties: &mut Table<'_>, name: &str, supported: bool) {
    let capabilities = properties.get("capabilities").and_then(Value::as_table);
    let changed = Table::from(capabilities.unwrap_or_default()).with(name, supported).into_owned();
    properties.insert("capabilities", changed);
}
