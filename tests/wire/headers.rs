//! The broker's own headers, as a publisher may have left them.

use amqp_sansio::method::BasicPublish;
use amqp_sansio::{Array, Content, DeathReason, Message, Properties, Table, ToField};

fn with_header(key: &str, value: impl ToField) -> Message<'static> {
    let content = Content::new("").properties(Properties::new().with_header(key, value));
    Message::new(BasicPublish::default(), content).unwrap()
}

#[test]
fn what_is_no_death_does_not_hide_the_deaths_behind_it() {
    let uncounted = Table::new().with("queue", "jobs").with("reason", "bored");
    let entries = Array::new()
        .with("text")
        .with(&uncounted)
        .with(uncounted.clone().with("count", -1))
        .with(uncounted.clone().with("count", 2u8).with("time", 1_700_000_000));
    let message = with_header("x-death", &entries);
    let [death] = Vec::from_iter(message.deaths())[..] else { panic!("not one death") };
    assert_eq!(death.reason, DeathReason::Other("bored".into()));
    assert_eq!((death.count, death.time), (2, 1_700_000_000));
    assert_eq!(with_header("x-death", "text").deaths().count(), 0);
}

#[test]
fn a_count_or_offset_is_a_number_of_any_width_that_is_not_negative() {
    assert_eq!(with_header("x-delivery-count", 3u8).delivery_count(), Some(3));
    assert_eq!(with_header("x-delivery-count", 0).delivery_count(), None);
    assert_eq!(with_header("x-delivery-count", "3").delivery_count(), None);
    assert_eq!(with_header("x-stream-offset", 0).stream_offset(), Some(0));
    assert_eq!(with_header("x-stream-offset", 1i64 << 40).stream_offset(), Some(1 << 40));
    assert_eq!(with_header("x-stream-offset", -1).stream_offset(), None);
}
