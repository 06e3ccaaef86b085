//! What is left of a delivery's properties when it is published again.

use super::Delivery;
use crate::wire::Property;
use crate::{Content, Table, TextRef};

/// Whether the broker added the header on the way, or would route by it once more.
fn is_the_brokers(key: TextRef<'_>) -> bool {
    const NAMES: [&str; 5] = ["CC", "BCC", "x-death", "x-delivery-count", "x-stream-offset"];
    NAMES.iter().any(|name| key == *name)
        || key.starts_with(b"x-first-death-")
        || key.starts_with(b"x-last-death-")
}

/// The message as it is passed on, without what the broker added or would act on again: `user_id`,
/// `expiration`, and the headers `CC`, `BCC`, `x-death`, `x-first-death-*`, `x-last-death-*`,
/// `x-delivery-count` and `x-stream-offset`. For an exact copy, convert its `message`.
impl<'a> From<&'a Delivery<'_>> for Content<'a> {
    fn from(delivery: &'a Delivery<'_>) -> Self {
        let (exact, properties) = (Self::from(&delivery.message), delivery.properties());
        let headers = properties.headers().unwrap_or_default();
        let has_headers = headers.iter().any(|(key, _)| is_the_brokers(key));
        if !has_headers && properties.user_id().is_none() && properties.expiration().is_none() {
            return exact;
        }
        let mut kept =
            properties.into_owned().without(Property::UserId).without(Property::Expiration);
        if has_headers {
            let own = headers.iter().filter(|(key, _)| !is_the_brokers(*key));
            kept = kept.with_headers(&Table::from_iter(own));
        }
        exact.properties(kept)
    }
}
