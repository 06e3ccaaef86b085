//! Frames and methods that are malformed, misplaced or not implemented, and content on the wire.

use crate::support::*;

const QOS: &[u8] = &[0, 60, 0, 10, 0, 0, 0, 0, 0, 0, 0];

fn ending_of(site: &Site, script: Script) -> Ending {
    let mut peer = site.connect();
    peer.write(script);
    peer.reply().unwrap_err()
}

fn publishing() -> Script {
    script().method(1, BasicPublish::new("", "nowhere"))
}

fn small_frames(site: &Site) -> Peer {
    site.dial().open_tuned(|offer| offer.frame_max(8192)).unwrap()
}

fn round_trip(site: &Site, properties: &Properties) -> Message<'static> {
    let mut peer = site.connect();
    let queue = peer.queue_of("");
    peer.publish("", &queue, with("a", properties));
    peer.get(&queue)
}

on_both!(
    fn a_heartbeat_on_a_channel_is_unexpected(site: &Site) {
        assert_eq!(ending_of(site, script().heartbeat(1)), Hard(505));
    }

    fn headers_of_any_depth_are_relayed(site: &Site) {
        let sized = |bytes: Vec<u8>| [(bytes.len() as u32).to_be_bytes().to_vec(), bytes].concat();
        let nest = |inner, _| [b"\x01kF".to_vec(), sized(inner)].concat();
        let bytes = [vec![0x20, 0], sized((0..70).fold(Vec::new(), nest))].concat();
        let properties = amqp_sansio::PropertiesRef::decode(&bytes).unwrap().into_owned();
        assert_eq!(round_trip(site, &properties).properties().as_bytes(), bytes);
    }

    fn a_bad_end_octet_is_a_frame_error(site: &Site) {
        assert_eq!(ending_of(site, script().head(1, 1, 11).raw(QOS).raw([0])), Hard(501));
    }

    fn an_unknown_frame_type_is_a_frame_error(site: &Site) {
        assert_eq!(ending_of(site, script().framed(9, 1, QOS)), Hard(501));
    }

    fn an_oversize_frame_is_a_frame_error(site: &Site) {
        let mut peer = small_frames(site);
        peer.write(publishing().header(1, 9000).body(1, [0; 9000]));
        assert_eq!(peer.probe(), Err(Hard(501)));
    }

    fn an_unknown_class_ends_the_connection(site: &Site) {
        assert_eq!(ending_of(site, script().framed(1, 1, &[0, 99, 0, 10])), site.dropped_or(540));
    }

    fn a_truncated_method_is_a_frame_error(site: &Site) {
        assert_eq!(ending_of(site, script().framed(1, 1, &QOS[..8])), Hard(501));
    }

    fn an_unknown_table_tag_ends_the_connection(site: &Site) {
        let declare = [0, 50, 0, 10, 0, 0, 0, 4, 0, 0, 0, 3, 1, b'k', b'Z'];
        assert_eq!(ending_of(site, script().framed(1, 1, &declare)), site.dropped_or(502));
    }

    fn a_body_on_channel_zero_is_unexpected(site: &Site) {
        assert_eq!(ending_of(site, script().body(0, "a")), Hard(505));
    }

    fn channel_zero_cannot_be_opened(site: &Site) {
        assert_eq!(site.connect().on(0).refused(ChannelOpen {}), Hard(504));
    }

    fn a_method_of_servers_is_invalid(site: &Site) {
        assert_eq!(site.connect().refused(QueueDeclareOk::new("q")), Hard(503));
    }

    fn an_unopened_channel_is_a_channel_error(site: &Site) {
        assert_eq!(site.connect().on(5).refused(qos()), Hard(504));
    }

    fn a_channel_beyond_channel_max_is_refused(site: &Site) {
        let mut peer = site.dial().open_tuned(|offer| offer.channel_max(2)).unwrap();
        peer.open_channel(2);
        assert_eq!(peer.on(3).refused(ChannelOpen {}), Hard(530));
    }

    fn pausing_a_channel_is_not_implemented(site: &Site) {
        assert_eq!(site.connect().refused(ChannelFlow { active: false }), Hard(540));
    }

    fn a_prefetch_size_is_not_implemented(site: &Site) {
        assert_eq!(site.connect().refused(qos().prefetch_size(1)), Hard(540));
    }

    fn a_body_without_a_header_is_unexpected(site: &Site) {
        assert_eq!(ending_of(site, publishing().body(1, "a")), Hard(505));
    }

    fn a_method_inside_content_is_unexpected(site: &Site) {
        let script = publishing().header(1, 2).body(1, "a").method(1, qos());
        assert_eq!(ending_of(site, script), Hard(505));
    }

    fn a_body_longer_than_announced_ends_the_connection(site: &Site) {
        let script = publishing().header(1, 2).body(1, "abcde").method(1, qos());
        assert!(matches!(ending_of(site, script), Hard(501 | 505)));
    }

    fn a_name_that_is_not_utf8_is_a_frame_error(site: &Site) {
        assert_eq!(site.connect().refused(private().queue(b"\xff")), Hard(501));
        let mut peer = site.connect();
        let queue = peer.queue_of("");
        assert_eq!(peer.refused(BasicConsume::new(&queue).consumer_tag(b"\xff")), Hard(501));
    }

    fn an_empty_body_has_no_body_frame(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("");
        peer.publish("", &queue, "");
        assert_eq!(peer.get(&queue).body(), b"");
        assert_eq!(peer.probe(), Ok(()));
    }

    fn content_may_be_interleaved_with_other_channels_and_heartbeats(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("");
        let start = script().method(1, BasicPublish::new("", &queue)).header(1, 2).body(1, "a");
        peer.write(start.heartbeat(0).body(1, ""));
        peer.open_channel(2);
        peer.write(script().body(1, "b"));
        assert_eq!(peer.on(1).drain(&queue), "ab");
    }

    fn a_body_is_split_to_fit_the_receivers_frames(site: &Site) {
        let (mut peer, body) =
            (small_frames(site), Vec::from_iter((0..30_000).map(|n| (n % 251) as u8)));
        let queue = peer.queue_of("");
        peer.publish("", &queue, &body[..]);
        assert_eq!(peer.get(&queue).body(), body);
        assert!(peer.largest_frame <= 8192);
    }

    fn a_header_beyond_the_receivers_frames_is_delivered(site: &Site) {
        let (mut small, mut large) = (small_frames(site), site.connect());
        let (queue, properties) =
            (small.queue_of(""), Properties::new().with_header("h", "x".repeat(20_000)));
        small.consume(&queue, "c");
        large.publish("", &queue, with("a", &properties));
        assert_eq!(small.message().properties(), properties.view());
    }

    fn every_type_of_value_comes_back(site: &Site) {
        let (array, table) = (Array::new().with(1).with("a"), Table::new().with("k", true));
        let values = [
            ("t", Value::Bool(true)),
            ("b", Value::I8(-1)),
            ("B", Value::U8(200)),
            ("s", Value::I16(-300)),
            ("u", Value::U16(60_000)),
            ("I", Value::I32(-70_000)),
            ("i", Value::U32(4_000_000_000)),
            ("l", Value::I64(-1 << 40)),
            ("f", Value::F32(-1.5)),
            ("d", Value::F64(-2.25)),
            ("T", Value::Timestamp(1_700_000_000)),
            ("S", Value::Text("text".into())),
            ("x", Value::Bytes(b"\xff\0")),
            ("D", Value::Decimal(Decimal { scale: 2, mantissa: 314 })),
            ("A", Value::Array(array.view())),
            ("F", Value::Table(table.view())),
            ("V", Value::Void),
        ];
        let message = round_trip(site, &Properties::new().with_headers(&Table::from_iter(values)));
        values
            .iter()
            .for_each(|(key, value)| assert_eq!(message.header(key), Some(*value), "{key}"));
    }

    fn properties_come_back_as_sent(site: &Site) {
        let properties = Properties::new()
            .with_content_type("a/b")
            .with_content_encoding("gzip")
            .with_header(b"\xff", 1)
            .persistent()
            .with_priority(3)
            .with_correlation_id(b"\xfe")
            .with_reply_to("r")
            .with_expiration("600000")
            .with_message_id("m")
            .with_timestamp(7)
            .with_app_id("app");
        assert_eq!(round_trip(site, &properties).properties(), properties.view());
    }

    fn headers_are_sorted_and_the_first_duplicate_wins(site: &Site) {
        let headers = TableRef::decode(b"\x01bb\x01\x01ab\x02\x01bb\x03").unwrap();
        let message = round_trip(site, &Properties::new().with_headers(&headers.into()));
        let expected: &[_] = if site.is_rabbitmq_3() { &["b", "a", "b"] } else { &["a", "b"] };
        assert_eq!(header_names(&message), expected);
        assert_eq!(message.header("b"), Some(Value::I8(1)));
    }
);

/// RabbitMQ fails on these with 541, an internal error.
#[test]
fn malformed_properties_end_the_connection() {
    let start = [0, 60, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let (truncated, unknown_tag) = (&[0x80, 0, 5][..], &[0x20, 0, 0, 0, 0, 3, 1, b'k', b'Z'][..]);
    for (properties, code) in [(truncated, 501), (unknown_tag, 541)] {
        let script = publishing().framed(2, 1, &[&start, properties].concat());
        assert_eq!(ending_of(&Site::embedded(), script), Hard(code));
    }
}
