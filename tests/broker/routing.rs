//! Exchanges, their bindings, and where a message goes.

use amqp_sansio::ExchangeKind::*;

use crate::support::*;

/// Binds a queue with each pattern, publishes each key as its own body, and gives what each got.
fn topic_matches<const N: usize>(site: &Site, patterns: [&str; N], keys: &[&str]) -> [String; N] {
    let mut peer = site.connect();
    let exchange = peer.exchange(passing(Topic));
    let queues = patterns.map(|pattern| peer.bound(&exchange, pattern));
    keys.iter()
        .for_each(|key| peer.publish(&exchange, key, if key.is_empty() { "-" } else { key }));
    queues.map(|queue| peer.drain(&queue))
}

/// Likewise for headers. The bodies count from 1.
fn header_matches<const N: usize>(
    site: &Site,
    bindings: [Table<'_>; N],
    messages: &[Table<'_>],
) -> [String; N] {
    let mut peer = site.connect();
    let exchange = peer.exchange(passing(Headers));
    let queues = bindings.map(|arguments| {
        let queue = peer.queue_of("");
        peer.call(QueueBind::new(&queue, &exchange, "").arguments(arguments));
        queue
    });
    for (number, headers) in (1..).zip(messages) {
        peer.publish(
            &exchange,
            "",
            with(&format!("{number}"), &Properties::new().with_headers(headers)),
        );
    }
    queues.map(|queue| peer.drain(&queue))
}

fn matching(mode: &str) -> Table<'static> {
    Table::new().with("x-match", mode)
}

on_both!(
    fn the_standard_exchanges_exist_and_stay(site: &Site) {
        let mut peer = site.connect();
        for (name, kind) in [
            ("amq.direct", Direct),
            ("amq.fanout", Fanout),
            ("amq.topic", Topic),
            ("amq.headers", Headers),
            ("amq.match", Headers),
        ] {
            peer.call(ExchangeDeclare::new(name, kind));
            assert_eq!(peer.refused(ExchangeDelete::new(name)), Soft(403));
        }
        assert_eq!(peer.refused(ExchangeDeclare::new("amq.mine", Direct)), Soft(403));
    }

    fn the_default_exchange_allows_only_publishing(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("");
        assert_eq!(peer.refused(QueueBind::new(&queue, "", "k")), Soft(403));
        assert_eq!(peer.refused(ExchangeBind::new("", "amq.direct", "k")), Soft(403));
        assert_eq!(peer.refused(ExchangeDeclare::new("", Direct)), Soft(403));
        assert_eq!(peer.refused(passive_exchange("")), Soft(403));
        assert_eq!(peer.refused(ExchangeDelete::new("")), Soft(403));
    }

    fn no_wait_does_not_hide_a_missing_exchange(site: &Site) {
        assert_eq!(site.connect().refused(passive_exchange(&fresh()).no_wait(true)), Soft(404));
    }

    fn an_unknown_type_of_exchange_is_refused(site: &Site) {
        let expected = if site.is_rabbitmq_3() { Hard(503) } else { Soft(406) };
        assert_eq!(site.connect().refused(ExchangeDeclare::new(fresh(), "no-such")), expected);
    }

    fn a_redeclared_exchange_must_be_equivalent(site: &Site) {
        let (mut peer, declare) = (site.connect(), passing(Direct));
        peer.call(declare.clone());
        for other in [
            declare.clone().kind(Fanout),
            declare.clone().durable(true),
            declare.clone().auto_delete(false),
            declare.clone().internal(true),
            declare.clone().alternate_exchange("other"),
        ] {
            assert_eq!(peer.ask(other.clone()), Err(Soft(406)), "{other:?}");
        }
        peer.call(declare.argument("x-colour", "red"));
    }

    fn removing_what_is_missing_succeeds(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("");
        assert_eq!(peer.call(QueueUnbind::new(&queue, "amq.direct", "")), QueueUnbindOk {}.into());
        peer.call(ExchangeUnbind::new("amq.topic", "amq.direct", fresh()));
        peer.call(ExchangeDelete::new(fresh()));
    }

    fn deleting_an_exchange_removes_its_bindings_unless_if_unused(site: &Site) {
        let (mut peer, declare) = (site.connect(), passing(Fanout));
        let exchange = peer.exchange(declare.clone());
        let queue = peer.bound(&exchange, "");
        assert_eq!(peer.refused(ExchangeDelete::new(&exchange).if_unused(true)), Soft(406));
        peer.call(ExchangeDelete::new(&exchange));
        peer.call(declare);
        peer.publish(&exchange, "", "a");
        assert_eq!(peer.drain(&queue), "");
    }

    fn an_auto_delete_exchange_goes_with_its_last_binding(site: &Site) {
        let mut peer = site.connect();
        let [outer, inner] = [(); 2].map(|()| peer.exchange(passing(Fanout)));
        peer.call(ExchangeBind::new(&inner, &outer, ""));
        let queue = peer.bound(&inner, "");
        peer.call(QueueUnbind::new(&queue, &inner, ""));
        for exchange in [inner, outer] {
            eventually(|| peer.ask(passive_exchange(&exchange)) == Err(Soft(404)));
        }
    }

    fn a_repeated_binding_is_one_binding(site: &Site) {
        let mut peer = site.connect();
        let exchange = peer.exchange(passing(Direct));
        let (queue, _keeps_the_exchange) = (peer.bound(&exchange, "k"), peer.bound(&exchange, ""));
        peer.call(QueueBind::new(&queue, &exchange, "k"));
        peer.publish(&exchange, "k", "a");
        peer.call(QueueUnbind::new(&queue, &exchange, "k"));
        peer.publish(&exchange, "k", "b");
        assert_eq!(peer.drain(&queue), "a");
    }

    fn a_cycle_of_exchanges_delivers_once(site: &Site) {
        let mut peer = site.connect();
        let [x, y] = [(); 2].map(|()| peer.exchange(passing(Fanout)));
        peer.call(ExchangeBind::new(&x, &y, ""));
        peer.call(ExchangeBind::new(&y, &x, ""));
        let queue = peer.bound(&x, "");
        peer.call(QueueBind::new(&queue, &y, ""));
        peer.publish(&x, "", "a");
        assert_eq!(peer.drain(&queue), "a");
    }

    fn only_other_exchanges_reach_an_internal_one(site: &Site) {
        let mut peer = site.connect();
        let (outer, inner) =
            (peer.exchange(passing(Direct)), peer.exchange(passing(Fanout).internal(true)));
        peer.call(ExchangeBind::new(&inner, &outer, "k"));
        let queue = peer.bound(&inner, "");
        peer.publish(&inner, "k", "a");
        assert_eq!(peer.probe(), Err(Soft(403)));
        peer.publish(&outer, "k", "b");
        assert_eq!(peer.get(&queue).exchange(), outer);
    }

    fn an_alternate_exchange_takes_what_is_unroutable_and_satisfies_mandatory(site: &Site) {
        let mut peer = site.connect();
        let spare = peer.exchange(passing(Fanout));
        let main = peer.exchange(passing(Direct).alternate_exchange(&spare));
        let (wanted, rest) = (peer.bound(&main, "k"), peer.bound(&spare, ""));
        for key in ["k", "other"] {
            peer.send_message(BasicPublish::new(&main, key).mandatory(true), key);
        }
        assert_eq!([peer.drain(&wanted), peer.drain(&rest)], ["k", "other"]);
        assert_eq!(peer.inbox, []);
    }

    fn the_default_exchange_routes_nothing_as_an_alternate(site: &Site) {
        let mut peer = site.connect();
        let (exchange, queue) =
            (peer.exchange(passing(Direct).alternate_exchange("")), peer.queue_of(""));
        peer.publish(&exchange, &queue, "a");
        assert_eq!(peer.drain(&queue), "");
    }

    fn a_hash_matches_any_number_of_words(site: &Site) {
        let keys = ["a", "b", "ab", "a.b", "a.x.y.b"];
        assert_eq!(
            topic_matches(site, ["a.#", "#.b", "a.#.b", "#.*.#", "a*"], &keys),
            ["a a.b a.x.y.b", "b a.b a.x.y.b", "a.b a.x.y.b", "a b ab a.b a.x.y.b", ""]
        );
    }

    fn the_empty_key_has_no_words_but_empty_words_count(site: &Site) {
        assert_eq!(
            topic_matches(
                site,
                ["", "#", "*", "*.*", "a.*.c.#"],
                &["", ".", "a", "a..c", "a.b.c.d"]
            ),
            ["-", "- . a a..c a.b.c.d", "a", ".", "a..c a.b.c.d"]
        );
    }

    fn headers_match_all_or_any(site: &Site) {
        let both = |table: Table<'static>| table.with("a", 1).with("b", 2);
        let bindings =
            [both(Table::new()), both(matching("any")), matching("all"), matching("any")];
        let messages = [
            Table::new().with("a", 1),
            both(Table::new()).with("c", 3),
            Table::new().with("a", "1"),
        ];
        assert_eq!(header_matches(site, bindings, &messages), ["2", "1 2", "1 2 3", ""]);
    }

    fn headers_match_by_presence_across_widths_and_on_x_only_if_asked(site: &Site) {
        let bindings = [
            Table::new().with("a", ()),
            Table::new().with("a", 1i8),
            matching("all").with("x-k", 1),
            matching("all-with-x").with("x-k", 1),
            matching("any-with-x").with("x-k", 1).with("a", 2),
        ];
        let messages =
            [Table::new().with("a", 1i64), Table::new().with("a", 2), Table::new().with("x-k", 1)];
        assert_eq!(header_matches(site, bindings, &messages), ["1 2", "1", "1 2 3", "3", "2 3"]);
    }

    fn an_unknown_x_match_is_refused(site: &Site) {
        let mut peer = site.connect();
        let bind = QueueBind::new(peer.queue_of(""), "amq.headers", "").arguments(matching("some"));
        assert_eq!(peer.refused(bind), Soft(406));
    }

    fn cc_and_bcc_add_keys_and_bcc_is_removed(site: &Site) {
        let mut peer = site.connect();
        let [to, cc, bcc] = [(); 3].map(|()| peer.queue_of(""));
        let properties = Properties::new().with_header("CC", [&cc]).with_header("BCC", [&bcc]);
        peer.publish("", &to, with("a", &properties));
        for queue in [to, cc, bcc] {
            assert_eq!(header_names(&peer.get(&queue)), ["CC"]);
        }
    }
);
