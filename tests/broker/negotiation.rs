//! The handshake, heartbeats and closes.

use crate::support::*;

fn open_after(site: &Site, choose: fn(ConnectionTuneOk) -> ConnectionTuneOk) -> Option<Ending> {
    site.dial().open_tuned(choose).err()
}

on_both!(
    fn another_version_is_told_ours(site: &Site) {
        let mut peer = site.dial();
        peer.write(b"AMQP\0\0\x09\x02");
        assert_eq!(peer.rest(), HEADER);
    }

    fn http_is_answered_with_a_protocol_header(site: &Site) {
        let mut peer = site.dial();
        peer.write("GET / HT");
        let speaks_amqp_1 = site.is_rabbitmq() && !site.is_rabbitmq_3();
        assert_eq!(peer.rest(), if speaks_amqp_1 { b"AMQP\x03\x01\0\0" } else { HEADER });
    }

    fn the_old_spelling_of_the_header_is_accepted(site: &Site) {
        let mut peer = site.dial();
        peer.write(b"AMQP\x01\x01\0\x09");
        assert_eq!(peer.reply_kind(), Ok(MethodKind::ConnectionStart));
    }

    fn the_greeting_lists_the_capabilities(site: &Site) {
        let start = site.dial().greet();
        assert_eq!((start.version_major, start.version_minor), (0, 9));
        let listed = start.server_properties.get("capabilities").unwrap().as_table().unwrap();
        for name in [
            "publisher_confirms",
            "exchange_exchange_bindings",
            "basic.nack",
            "consumer_cancel_notify",
            "connection.blocked",
            "consumer_priorities",
            "authentication_failure_close",
            "per_consumer_qos",
            "direct_reply_to",
        ] {
            assert_eq!(listed.get(name), Some(Value::Bool(true)), "{name}");
        }
    }

    fn the_usual_limits_are_offered(site: &Site) {
        let mut peer = site.dial();
        assert_eq!(peer.log_in(peer.plain()), Ok(tune(2047, 131_072, 60)));
    }

    fn open_in_place_of_start_ok_ends_the_connection(site: &Site) {
        let mut peer = site.dial();
        peer.greet();
        assert_eq!(peer.refused(ConnectionOpen::default().virtual_host("/")), site.dropped_or(503));
    }

    fn an_unknown_mechanism_ends_the_connection(site: &Site) {
        let mut peer = site.dial();
        assert_eq!(peer.log_in(peer.plain().mechanism("NO-SUCH")), Err(site.dropped_or(503)));
    }

    fn a_wrong_password_is_refused(site: &Site) {
        let mut peer = site.dial();
        assert_eq!(peer.log_in(peer.plain().response("\0guest\0wrong")), Err(Hard(403)));
    }

    fn a_wrong_password_is_dropped_if_the_client_cannot_be_told(site: &Site) {
        let mut peer = site.dial();
        let properties = Table::new().with("capabilities", Table::new());
        let login = peer.plain().response("\0guest\0wrong").client_properties(properties);
        assert_eq!(peer.log_in(login), Err(Dropped));
    }

    fn amqplain_logs_in(site: &Site) {
        let mut peer = site.dial();
        let password = TextRef::from(peer.login.password.expose());
        let entries = Table::new().with("LOGIN", &peer.login.username).with("PASSWORD", password);
        let login = peer.plain().mechanism("AMQPLAIN").response(entries.view().as_bytes());
        assert!(peer.log_in(login).is_ok());
    }

    fn a_frame_max_above_the_offer_is_refused(site: &Site) {
        let ending = open_after(site, |offer| tune_ok(offer.channel_max, offer.frame_max + 1, 0));
        assert_eq!(ending, Some(site.dropped_or(530)));
    }

    fn a_tiny_frame_max_is_refused(site: &Site) {
        assert_eq!(open_after(site, |offer| offer.frame_max(1024)), Some(site.dropped_or(530)));
    }

    fn unlimited_channels_against_an_offer_are_refused(site: &Site) {
        assert_eq!(open_after(site, |offer| offer.channel_max(0)), Some(site.dropped_or(530)));
    }

    fn an_unknown_virtual_host_is_refused(site: &Site) {
        let mut peer = site.dial();
        peer.login.virtual_host = fresh().into();
        assert_eq!(peer.open().err(), Some(Hard(530)));
    }

    fn a_channel_before_the_connection_is_open_is_refused(site: &Site) {
        let mut peer = site.dial();
        peer.tune(|offer| offer).unwrap();
        assert_eq!(peer.on(1).refused(ChannelOpen {}), Hard(505));
    }

    fn a_silent_client_gets_heartbeats_and_is_then_dropped(site: &Site) {
        let mut peer = site.dial().open_tuned(|offer| offer.heartbeat(1)).unwrap();
        assert_eq!(peer.hear(), Err(Dropped));
        assert!(peer.heartbeats > 0);
    }

    fn any_secret_updates_a_password_login(site: &Site) {
        let update = ConnectionUpdateSecret::default().new_secret("other").reason("test");
        assert_eq!(site.connect().on(0).call(update), ConnectionUpdateSecretOk {}.into());
    }

    fn crossing_channel_closes_leave_the_number_usable(site: &Site) {
        let mut peer = site.connect();
        peer.send(passive(&fresh()));
        assert_eq!(peer.reply(), Err(Soft(404)));
        peer.call(channel_close(200));
        peer.send(ChannelCloseOk {});
        peer.open_channel(1);
        assert_eq!(peer.probe(), Ok(()));
    }

    fn a_closing_channel_discards_what_it_is_sent(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("");
        let doomed = script().method(1, passive(&fresh()));
        peer.write(doomed.message(1, BasicPublish::new("", &queue), "a").method(1, qos()));
        assert_eq!(peer.reply(), Err(Soft(404)));
        peer.send(ChannelCloseOk {});
        peer.open_channel(1);
        assert_eq!(peer.drain(&queue), "");
    }

    fn crossing_connection_closes_are_answered(site: &Site) {
        let mut peer = site.connect();
        assert_eq!(peer.refused(ChannelOpen {}), Hard(504));
        assert_eq!(peer.on(0).call(connection_close(200)), ConnectionCloseOk {}.into());
    }

    fn frames_after_a_connection_close_are_ignored(site: &Site) {
        let mut peer = site.connect();
        peer.write(script().method(0, connection_close(200)).method(2, ChannelOpen {}));
        assert_eq!(peer.reply_kind(), Ok(MethodKind::ConnectionCloseOk));
    }

    fn publishes_before_a_connection_close_arrive(site: &Site) {
        let (mut owner, mut leaver) = (site.connect(), site.connect());
        let queue = owner.queue_of("");
        let publish = script().message(1, BasicPublish::new("", &queue), "a");
        leaver.write(publish.method(0, connection_close(200)));
        assert_eq!(owner.get(&queue).display_body(), "a");
    }

    fn a_soft_error_names_its_method_and_spares_other_channels(site: &Site) {
        let (mut peer, name) = (site.connect(), "no".repeat(120));
        peer.open_channel(2);
        assert_eq!(peer.refused(passive("nowhere")), Soft(404));
        assert_eq!(peer.close.reply_text, "NOT_FOUND - no queue 'nowhere' in vhost '/'");
        assert_eq!((peer.close.class_id, peer.close.method_id), (50, 10));
        // This text has to be cut to fit.
        assert_eq!(peer.refused(passive(&name)), Soft(404));
        assert_eq!(peer.on(1).probe(), Ok(()));
    }
);

#[test]
fn a_client_that_closes_has_the_close_timeout_to_hang_up_first() {
    let mut simulation = Simulation::new();
    let mut peer = simulation.connect();
    peer.write(script().method(0, connection_close(200)));
    assert_eq!(peer.reply_kind(), Ok(MethodKind::ConnectionCloseOk));
    simulation.pass(Duration::from_secs(9));
    assert_eq!(peer.reply_kind(), Err(Silence));
    simulation.pass(Duration::from_secs(1));
    assert_eq!(peer.reply_kind(), Err(Dropped));
}
