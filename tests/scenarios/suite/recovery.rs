//! What the scenarios about recovery share.

use super::*;

/// A connection through a relay, with a listener, a channel with confirms, and a queue that
/// outlives the connection.
pub struct Relayed {
    pub connection: Connection,
    pub channel: Channel,
    pub queue: Queue,
    pub events: Events,
    /// Last, so that the handles can close through it.
    pub relay: Relay,
}

impl Relayed {
    pub async fn start(target: &Target) -> Self {
        Self::with(target, |options| options).await
    }

    pub async fn with(target: &Target, change: impl FnOnce(Options) -> Options) -> Self {
        let relay = Relay::to(&target.url());
        let options = change(target.options_at(&relay.url).recovery(eager()));
        Self::through(relay, options).await
    }

    pub async fn through(relay: Relay, options: Options) -> Self {
        let connection = ok!(connect(options));
        let channel = ok!(connection.open_channel());
        let queue = ok!(channel.declare_queue(durable_queue()));
        Self { events: connection.events(), connection, channel, queue, relay }
    }

    /// Begins an outage, which lasts until [`come_back`](Self::come_back).
    pub async fn go_down(&mut self) {
        self.relay.admit(Admission::HangUp);
        self.relay.cut();
        lost(&mut self.events).await;
    }

    pub async fn come_back(&mut self) -> Vec<ConnectionEvent> {
        self.relay.admit(Admission::Forward);
        recovered(&mut self.events).await
    }

    pub async fn bounce(&mut self) -> Vec<ConnectionEvent> {
        self.go_down().await;
        self.come_back().await
    }

    /// Passes a message through the queue, in the end to show that all is well.
    pub async fn assert_works(&self) {
        fill(&self.channel, &self.queue, ["all is well"]).await;
        assert_eq!(drain(&self.channel, &self.queue).await, ["all is well"]);
        ok!(self.connection.close());
    }
}

/// Short pauses between attempts, which would otherwise be most of the run.
pub fn eager() -> Policy {
    Policy::new().initial_backoff(MOMENT / 10).max_backoff(MOMENT)
}

/// A channel of another connection, straight to the broker.
pub async fn outsider(target: &Target) -> Channel {
    ok!(ok!(connect(target.options())).open_channel())
}

pub async fn next_event(events: &mut Events) -> ConnectionEvent {
    ok!(events.recv_timeout(PATIENCE)).expect("the connection has ended")
}

/// The cause of the loss, which must be the connection's next event. Its channels' may come first.
pub async fn lost(events: &mut Events) -> Error {
    loop {
        match next_event(events).await {
            ConnectionEvent::Lost(cause) => return cause,
            ConnectionEvent::PublishesFailed { .. } | ConnectionEvent::ChannelClosed { .. } => {}
            other => panic!("{other:?} came in place of Lost"),
        }
    }
}

/// Waits for the recovery, and gives the events before it other than those of its attempts.
pub async fn recovered(events: &mut Events) -> Vec<ConnectionEvent> {
    let mut news = Vec::new();
    loop {
        match next_event(events).await {
            ConnectionEvent::Recovered => return news,
            ConnectionEvent::Reconnecting { .. } | ConnectionEvent::AttemptFailed { .. } => {}
            other => news.push(other),
        }
    }
}

/// Some of everything that recovery restores.
pub struct Application {
    channel: Channel,
    events: Events,
    exchanges: [String; 2],
    consumer: Consumer,
}

impl Application {
    pub async fn start(options: Options) -> Self {
        let (connection, channel, queue) = start_with(options).await;
        let exchanges = [unique("outer"), unique("inner")];
        // What a channel has declared outlives it.
        let setup = ok!(connection.open_channel());
        for name in &exchanges {
            ok!(setup
                .declare_exchange(ExchangeDeclare::new(name, ExchangeKind::Topic).durable(false)));
        }
        ok!(setup.bind_exchange(&exchanges[1], &exchanges[0], "#"));
        ok!(setup.bind_queue(&queue, &exchanges[1], "jobs.*"));
        ok!(setup.close());
        ok!(channel.set_prefetch(1));
        let consumer = ok!(channel.consume(&queue));
        Self { channel, events: connection.events(), exchanges, consumer }
    }

    /// Sees one loss through, checks that everything works as before, and gives the cause.
    pub async fn survives(self) -> Error {
        let Self { channel, mut events, exchanges, mut consumer } = self;
        let cause = lost(&mut events).await;
        assert_matches!(recovered(&mut events).await[..], [ConnectionEvent::QueueRenamed { .. }]);
        assert!(channel.is_open() && channel.connection().is_open());

        for body in ["first", "second"] {
            outcome(ok!(channel.publish_mandatory(&exchanges[0], "jobs.new", body))).await.unwrap();
        }
        let unroutable = ok!(channel.publish_mandatory(&exchanges[0], "other", ""));
        assert_matches!(outcome(unroutable).await, Err(Error::Returned(Some(_))));

        let first = receive(&mut consumer).await;
        assert_eq!(first.display_body(), "first");
        assert_idle(&mut consumer).await;
        assert_eq!(first.ack().unwrap(), Settled::Sent);
        assert_eq!(take(&mut consumer).await, "second");

        for name in &exchanges {
            ok!(channel.delete_exchange(name));
        }
        ok!(channel.connection().close());
        cause
    }
}
