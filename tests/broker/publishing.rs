//! Publishing: refusals, returns, confirms, transactions and direct replies.

use crate::support::*;

const REPLY_TO: &str = "amq.rabbitmq.reply-to";

fn fate_of(site: &Site, publish: BasicPublish<'_>, properties: Properties) -> Result<(), Ending> {
    let mut peer = site.connect();
    peer.send_message(publish, with("", &properties));
    peer.probe()
}

fn unroutable() -> BasicPublish<'static> {
    BasicPublish::new("", "nowhere")
}

fn awaiting_replies() -> BasicConsume<'static> {
    BasicConsume::new(REPLY_TO).consumer_tag("replies").no_ack(true)
}

on_both!(
    fn immediate_is_not_implemented(site: &Site) {
        assert_eq!(fate_of(site, unroutable().immediate(true), Properties::new()), Err(Hard(540)));
    }

    fn a_missing_exchange_is_not_found(site: &Site) {
        assert_eq!(
            fate_of(site, BasicPublish::new(fresh(), ""), Properties::new()),
            Err(Soft(404))
        );
    }

    fn user_id_must_be_the_login(site: &Site) {
        let claiming =
            |user: &[u8]| fate_of(site, unroutable(), Properties::new().with_user_id(user));
        assert_eq!(claiming(b"someone"), Err(Soft(406)));
        assert_eq!(claiming(&site.dial().login.username), Ok(()));
    }

    fn expiration_must_be_a_number_of_milliseconds(site: &Site) {
        for text in ["-1", "soon", "1.5", "", "315360000001"] {
            let properties = Properties::new().with_expiration(text);
            assert_eq!(fate_of(site, unroutable(), properties), Err(Soft(406)), "{text:?}");
        }
    }

    fn cc_and_bcc_must_be_arrays(site: &Site) {
        for name in ["CC", "BCC"] {
            let properties = Properties::new().with_header(name, "q");
            assert_eq!(fate_of(site, unroutable(), properties), Err(Soft(406)));
        }
    }

    fn confirms_count_from_the_select(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("a b");
        peer.call(ConfirmSelect::default());
        peer.put(&queue, "c");
        assert_eq!(peer.confirm(), (1, true));
    }

    fn selecting_confirms_again_keeps_the_count(site: &Site) {
        let mut peer = site.connect();
        for number in [1, 2] {
            peer.call(ConfirmSelect::default());
            peer.send_message(unroutable(), "a");
            assert_eq!(peer.confirm(), (number, true));
        }
    }

    fn a_mandatory_message_is_returned_before_its_ack(site: &Site) {
        let mut peer = site.connect();
        peer.call(ConfirmSelect::default());
        peer.send_message(unroutable().mandatory(true), "a");
        let returned = peer.message();
        let method = BasicReturn::default().reply_code(ReplyCode(312)).reply_text("NO_ROUTE");
        assert_eq!(
            (returned.method(), returned.body()),
            (method.routing_key("nowhere").into(), &b"a"[..])
        );
        assert_eq!(peer.confirm(), (1, true));
    }

    fn confirms_and_transactions_exclude_each_other(site: &Site) {
        let mut peer = site.connect();
        peer.call(TxSelect {});
        assert_eq!(peer.refused(ConfirmSelect::default()), Soft(406));
        peer.call(ConfirmSelect::default());
        assert_eq!(peer.refused(TxSelect {}), Soft(406));
    }

    fn commit_and_rollback_need_a_select(site: &Site) {
        let mut peer = site.connect();
        assert_eq!(peer.refused(TxCommit {}), Soft(406));
        assert_eq!(peer.refused(TxRollback {}), Soft(406));
    }

    fn publishes_and_returns_wait_for_the_commit(site: &Site) {
        let mut peer = site.connect();
        peer.call(TxSelect {});
        let queue = peer.queue_of("a b");
        peer.send_message(unroutable().mandatory(true), "lost");
        assert_eq!((peer.drain(&queue), peer.inbox.len()), (String::new(), 0));
        peer.call(TxCommit {});
        assert_eq!(peer.inbox.len(), 1);
        assert_eq!((peer.take(1), peer.drain(&queue)), ("lost".into(), "a b".into()));
    }

    fn a_missing_exchange_fails_before_the_commit(site: &Site) {
        let mut peer = site.connect();
        peer.call(TxSelect {});
        peer.publish(&fresh(), "", "a");
        assert_eq!(peer.probe(), Err(Soft(404)));
    }

    fn rollback_drops_publishes_and_leaves_deliveries_unsettled(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("a");
        peer.get(&queue);
        peer.call(TxSelect {});
        peer.put(&queue, "b");
        peer.call(ack(1, false));
        peer.call(TxRollback {});
        assert_eq!(peer.drain(&queue), "");
        peer.call(reject(1, true));
        assert_eq!(peer.drain(&queue), "");
        peer.call(TxCommit {});
        assert_eq!(peer.drain(&queue), "a*");
    }

    fn an_ack_that_is_never_committed_does_not_count(site: &Site) {
        let mut peer = site.connect();
        let queue = peer.queue_of("a");
        peer.get(&queue);
        peer.call(TxSelect {});
        peer.call(ack(1, false));
        peer.reopen_channel();
        assert_eq!(label(&peer.get(&queue)), "a*");
    }

    fn a_direct_reply_reaches_the_caller_from_any_connection(site: &Site) {
        let (mut caller, mut worker) = (site.connect(), site.connect());
        let queue = worker.queue_of("");
        caller.call(awaiting_replies());
        caller.publish("", &queue, with("ping", &Properties::new().with_reply_to(REPLY_TO)));
        let address = worker.get(&queue).properties().reply_to().unwrap().to_string();
        assert!(address.starts_with("amq.rabbitmq.reply-to."));
        assert_eq!(worker.counts(&address), Ok((0, 1)));
        worker.put(&address, "pong");
        assert_eq!(caller.take(1), "replies:pong");

        caller.call(cancel("replies"));
        assert_eq!(worker.counts(&address), Err(Soft(404)));
        assert_eq!(worker.refused(QueueDeclare::new(&address)), Soft(404));
    }

    fn direct_replies_need_one_no_ack_consumer_on_the_channel(site: &Site) {
        let mut peer = site.connect();
        assert_eq!(peer.refused(awaiting_replies().no_ack(false)), Soft(406));
        peer.call(awaiting_replies());
        peer.open_channel(2);
        peer.send_message(unroutable(), with("", &Properties::new().with_reply_to(REPLY_TO)));
        assert_eq!(peer.probe(), Err(Soft(406)));
        assert_eq!(peer.on(1).refused(awaiting_replies().consumer_tag("second")), Soft(406));
    }
);
