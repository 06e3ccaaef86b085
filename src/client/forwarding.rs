//! What is left of a delivery's properties when it is published again.

use super::Delivery;
use crate::connection::headers::{DELIVERY_COUNT, STREAM_OFFSET};
use crate::wire::Property;
use crate::{Content, Properties};

/// The headers that the broker adds on the way, or would route by once more.
const BROKERS_HEADERS: [&str; 4] = ["CC", "BCC", DELIVERY_COUNT, STREAM_OFFSET];

/// The message as it is passed on, without what the broker added or would act on again: `user_id`,
/// `expiration`, and the headers `CC`, `BCC`, `x-delivery-count` and `x-stream-offset`. `x-death` stays,
/// since it tells why a message was parked. For an exact copy, convert its `message`.
impl<'a> From<&'a Delivery<'_>> for Content<'a> {
    fn from(delivery: &'a Delivery<'_>) -> Self {
        let (exact, properties) = (Self::from(&delivery.message), delivery.properties());
        let mut headers = properties.headers().unwrap_or_default().iter();
        if properties.user_id().is_none()
            && properties.expiration().is_none()
            && !headers.any(|(key, _)| BROKERS_HEADERS.iter().any(|name| key == *name))
        {
            return exact;
        }
        let kept = properties.into_owned().without(Property::UserId).without(Property::Expiration);
        exact.properties(BROKERS_HEADERS.into_iter().fold(kept, Properties::without_header))
    }
}
