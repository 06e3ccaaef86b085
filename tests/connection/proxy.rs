//! A proxy made of both roles, which names no method.

use crate::support::*;

/// An application's client, the proxy's two roles, and a broker's server.
struct Chain {
    front: Pair,
    back: Pair,
    /// The proxy's ids for each channel: its server's, and its client's.
    links: Vec<(ChannelId, ChannelId)>,
    /// The application's id for channel 1.
    channel: ChannelId,
    /// The broker's id for it.
    served: ChannelId,
}

/// What crosses a close has nowhere to go, but any other refusal is the proxy's failure.
#[track_caller]
fn relayed(result: Result<(), Error>) {
    must_match!(result, Ok(()) | Err(Error::ChannelClosed(_) | Error::ConnectionClosed(_)));
}

impl Chain {
    fn new() -> Self {
        // Different frame sizes make the proxy split bodies anew.
        let deferring = ServerConfig::new().defer_closes(true);
        let (front, channel, inner) = pair_with(ClientConfig::new().frame_max(4096), deferring);
        let (back, outer, served) = pair();
        let links = vec![(ChannelId::CONNECTION, ChannelId::CONNECTION), (inner, outer)];
        Self { front, back, links, channel, served }
    }

    /// Runs until all is quiet. The broker answers nothing.
    fn exchange(&mut self) -> &mut Self {
        self.run(Pair::exchange)
    }

    /// Runs until all is quiet. The broker agrees to everything.
    fn serve(&mut self) -> &mut Self {
        self.run(Pair::serve)
    }

    fn run(&mut self, broker: fn(&mut Pair) -> &mut Pair) -> &mut Self {
        loop {
            let up = self.front.exchange().server.events();
            let down = broker(&mut self.back).client.events();
            if up.is_empty() && down.is_empty() {
                return self;
            }
            for (from, command) in up.into_iter().filter_map(ServerEvent::into_command) {
                let (_, to) = self.links.iter().find(|link| link.0 == from).unwrap();
                relayed(self.back.client.relay(*to, &command, T0));
            }
            for (from, command) in down.into_iter().filter_map(ClientEvent::into_command) {
                let (to, _) = self.links.iter().find(|link| link.1 == from).unwrap();
                relayed(self.front.server.relay(*to, &command, T0));
            }
        }
    }

    fn client(&mut self) -> &mut ClientEnd {
        &mut self.front.client
    }

    fn broker(&mut self) -> &mut ServerEnd {
        &mut self.back.server
    }

    fn grant<'m>(&mut self, request: impl Into<Method<'m>>) {
        self.front.client.request(self.channel, request).unwrap();
        must_match!(self.serve().client().event(), ClientEvent::Reply { .. });
        self.broker().forget();
    }

    fn deliver(&mut self, consumer: &str) -> Delivery<'static> {
        self.back.server.deliver(self.served, deliver(consumer, 0), "m").unwrap();
        must_match!(self.exchange().client().event(), ClientEvent::Delivery(delivery) => delivery)
    }
}

#[test]
fn every_request_and_reply_passes_through() {
    for mut sent in [plain_requests(), no_wait_requests()] {
        let mut chain = Chain::new();
        let channel = chain.channel;
        sent.iter().for_each(|method| chain.client().send(channel, method.clone()).unwrap());
        chain.serve();
        let method = |event| must_match!(event, ServerEvent::Request { method, .. } => method);
        assert_eq!(chain.broker().events().into_iter().map(method).collect::<Vec<_>>(), sent);

        let kind = |event| must_match!(event, ClientEvent::Reply { request, .. } => request.kind());
        sent.retain(Method::expects_reply);
        let answered: Vec<_> = chain.client().events().into_iter().map(kind).collect();
        assert_eq!(answered, sent.iter().map(Method::kind).collect::<Vec<_>>());
    }
}

#[test]
fn content_passes_through_unchanged_in_both_directions() {
    let mut chain = Chain::new();
    let (channel, served) = (chain.channel, chain.served);
    let (body, properties) = (pattern(200_000), padding(100).persistent());
    let method = BasicPublish::new("x", "k").mandatory(true);
    let content = Content::new(&body).properties(&properties);
    chain.client().publish(channel, &method, content.clone()).unwrap();
    let publish = chain.exchange().broker().published();
    assert_eq!(publish.message, Message::new(method, content.clone()).unwrap());

    chain.grant(consume("c"));
    chain.client().request(channel, BasicGet::new("q")).unwrap();
    let id = chain.exchange().broker().asked();
    let found = BasicGetOk::default().message_count(5);
    chain.broker().reply_with_message(id, found, &publish).unwrap();
    chain.broker().deliver(served, deliver("c", 0).redelivered(true), &publish).unwrap();
    chain.broker().return_message(&publish).unwrap();
    let events = chain.exchange().client().events();
    let messages = must_match!(&events[..], [
        ClientEvent::Fetched { delivery: fetched, message_count: 5, .. },
        ClientEvent::Delivery(delivered @ Delivery { redelivered: true, .. }),
        ClientEvent::Returned(returned),
    ] => [&fetched.message, &delivered.message, &returned.message]);
    assert!(messages.iter().all(|m| m.body() == body && m.properties() == properties.view()));
}

#[test]
fn confirms_and_returns_keep_their_meaning() {
    use Outcome::*;
    let mut chain = Chain::new();
    let (channel, served) = (chain.channel, chain.served);
    chain.grant(ConfirmSelect::default());
    let publishes = ["a", "b", "c", "d", "e", "f"].map(|body| {
        chain.client().publish(channel, &to_queue().mandatory(true), body).unwrap();
        chain.exchange().broker().published()
    });
    chain.broker().return_message(&publishes[3]).unwrap();
    for confirm in [ack(3, false), nack(2, true), ack(6, true)] {
        chain.broker().send(served, confirm).unwrap();
    }
    assert_eq!(
        chain.exchange().client().outcomes(),
        [(3, Acked), (1, Nacked), (2, Nacked), (4, Returned), (5, Acked), (6, Acked)]
    );
}

#[test]
fn settlements_keep_their_meaning() {
    let mut chain = Chain::new();
    let channel = chain.channel;
    chain.grant(consume("c"));
    chain.grant(consume("auto").no_ack(true));
    let tags = ["c", "c", "auto", "c", "c", "c"].map(|consumer| chain.deliver(consumer).tag);
    chain.client().reject(tags[1]).unwrap();
    chain.client().send(channel, nack(5, true)).unwrap();
    chain.client().ack(tags[5]).unwrap();
    let (rejected, nacked) = (Verdict::Reject { requeue: false }, Verdict::Nack { requeue: false });
    assert_eq!(
        chain.exchange().broker().settlements(),
        [(2..=2, rejected), (1..=1, nacked), (4..=5, nacked), (6..=6, Verdict::Ack)]
    );
}

#[test]
fn a_delivery_that_crosses_a_recover_does_not_spoil_later_acks() {
    let mut chain = Chain::new();
    let (channel, served) = (chain.channel, chain.served);
    chain.grant(consume("c"));
    chain.grant(consume("auto").no_ack(true));
    chain.client().request(channel, BasicRecover { requeue: true }).unwrap();
    chain.broker().deliver(served, deliver("c", 0), "crossing").unwrap();
    chain.serve().client().forget();
    chain.broker().forget();
    chain.deliver("auto");
    chain.deliver("c");
    chain.client().send(channel, ack(3, true)).unwrap();
    assert_eq!(chain.exchange().broker().settlements(), [(3..=3, Verdict::Ack)]);
}

#[test]
fn notices_and_a_new_secret_pass_through() {
    let mut chain = Chain::new();
    let (channel, served) = (chain.channel, chain.served);
    chain.grant(consume("c"));
    chain.broker().block("disk").unwrap();
    chain.broker().unblock().unwrap();
    chain.broker().send(served, ChannelFlow { active: false }).unwrap();
    chain.broker().cancel(served, "c").unwrap();
    let request = chain.client().update_secret("token", "expiry").unwrap();
    assert_eq!(
        chain.serve().client().events(),
        [
            ClientEvent::Blocked("disk".into()),
            ClientEvent::Unblocked,
            ClientEvent::Flow { channel, active: false },
            ClientEvent::Cancelled { channel, consumer_tag: "c".into() },
            ClientEvent::Reply { request, method: ConnectionUpdateSecretOk {}.into() },
        ]
    );
}

#[test]
fn what_crosses_a_no_wait_cancel_does_no_harm() {
    let mut chain = Chain::new();
    let (channel, served) = (chain.channel, chain.served);
    chain.grant(consume("c"));
    chain.client().send(channel, cancel("c").no_wait(true)).unwrap();
    chain.broker().deliver(served, deliver("c", 0), "m").unwrap();
    chain.broker().cancel(served, "c").unwrap();
    must_match!(chain.exchange().client().event(), ClientEvent::Delivery(d) if d.needs_ack);
}

#[test]
fn a_brokers_refusal_arrives_with_its_code_text_and_method() {
    let mut chain = Chain::new();
    let channel = chain.channel;
    chain.client().request(channel, QueuePurge::new("q")).unwrap();
    let id = chain.exchange().broker().asked();
    chain.broker().refuse(id, ReplyCode::NOT_FOUND, "no queue", T0).unwrap();
    assert_eq!(
        chain.exchange().client().request(channel, qos()).unwrap_err().to_string(),
        "channel closed by the server: 404 NOT_FOUND - no queue (on queue.purge)"
    );
}

#[test]
fn a_channel_close_passes_through_and_still_learns_of_a_crossing_error() {
    for code in [200, 404] {
        let mut chain = Chain::new();
        let (channel, served) = (chain.channel, chain.served);
        chain.client().close_channel(channel).unwrap();
        if code != 200 {
            chain.broker().close_channel_with(served, ReplyCode(code), "").unwrap();
        }
        let event = chain.exchange().client().event();
        must_match!(event, ClientEvent::ChannelClosed { reason, .. } if reason.code == code);
        must_match!(chain.broker().event(), ServerEvent::ChannelClosed { .. });
        assert_eq!((chain.front.channel().0.number(), chain.back.channel().0.number()), (1, 1));
    }
}

#[test]
fn a_connection_close_passes_through_behind_the_last_publish() {
    let mut chain = Chain::new();
    let channel = chain.channel;
    chain.client().publish(channel, &to_queue(), "last").unwrap();
    chain.client().close(T0);
    must_match!(chain.exchange().client().event(), ClientEvent::Closed(reason) if reason.is_normal());
    must_match!(&chain.broker().events()[..], [ServerEvent::Publish(_), ServerEvent::Closed(_)]);
    assert!(chain.front.client.is_finished() && chain.back.client.is_finished());
    assert_eq!(chain.front.server.handle_eof(), Ok(()));
}

#[test]
fn a_brokers_close_can_be_passed_on() {
    let mut chain = Chain::new();
    chain.broker().close(T0);
    must_match!(chain.exchange().client().event(), ClientEvent::Closed(_));

    let mut chain = Chain::new();
    chain.broker().close_with(ReplyCode::CONNECTION_FORCED, "stopping", T0);
    let error = chain.exchange().back.client.failure().unwrap();
    let reason = error.close_reason().unwrap();
    chain.front.server.close_with(reason.code, &reason.text, T0);
    assert_eq!(chain.exchange().client().failure(), Some(error));
}
