//! Calls that are made, or are under way, while the connection is lost.
//!
//! An outage here never ends by itself, so a call that completes in one has not waited for it.

use super::*;

pub async fn calls_in_an_outage_wait_for_the_recovery(target: Target) {
    let mut client = Relayed::start(&target).await;
    client.go_down().await;
    let handles = || (client.channel.clone(), client.queue.clone());
    let (channel, queue) = handles();
    let publisher = spawn(async move { fill(&channel, &queue, ["patient"]).await });
    let (channel, queue) = handles();
    let consumer = spawn(async move { take(&mut ok!(channel.consume(&queue))).await });
    let (channel, queue) = handles();
    let opener = spawn(async move { inspect(&ok!(channel.reopen()), &queue).await });
    pause(MOMENT).await;

    client.come_back().await;
    publisher.await;
    assert_eq!(consumer.await, "patient");
    assert_eq!(opener.await.name, client.queue.name);
}

/// The errors of one call of each kind.
async fn failures(client: &Relayed) -> [Error; 4] {
    let Relayed { connection, channel, queue, .. } = client;
    let (publisher, caller, consumer) = (channel.clone(), channel.clone(), channel.clone());
    let [one, two, three] = [(); 3].map(|()| queue.clone());
    let publish = spawn(async move { err!(publisher.publish("", &one, "never sent")) });
    let call = spawn(async move { err!(caller.delete_queue(&two)) });
    let consume = spawn(async move { err!(consumer.consume(&three)) });
    [err!(connection.open_channel()), publish.await, call.await, consume.await]
}

pub async fn calls_in_an_outage_time_out(target: Target) {
    let change = |options: Options| options.call_timeout(20 * MOMENT);
    let mut client = Relayed::with(&target, change).await;
    client.go_down().await;
    for error in failures(&client).await {
        assert_matches!(error, Error::Timeout(what) if what.contains("recovered"));
    }
    client.come_back().await;
    client.assert_works().await;
}

pub async fn calls_in_an_outage_fail_at_once_if_asked(target: Target) {
    let mut client = Relayed::with(&target, |options| options.fail_during_outage(true)).await;
    client.go_down().await;
    for error in failures(&client).await {
        assert_matches!(error, Error::Recovering);
    }
    client.come_back().await;
    client.assert_works().await;
}

pub async fn a_call_that_a_loss_cuts_off_fails_and_is_not_repeated(target: Target) {
    let mut client = Relayed::start(&target).await;
    // Or the consume would be held back behind the default prefetch.
    ok!(client.channel.set_prefetch(1));
    client.relay.set_flow(Flow::Silent);
    let consume = BasicConsume::new(client.queue.name.to_string()).consumer_tag("cut off");
    let channel = client.channel.clone();
    let call = spawn(async move { err!(channel.consume(consume)) });
    until("the consume is sent", || client.relay.has_heard("cut off")).await;
    client.bounce().await;
    assert_matches!(call.await, Error::Protocol(amqp_sansio::Error::Disconnected { .. }));
    client.assert_works().await;
}

pub async fn a_cancel_that_a_loss_cuts_off_ends_its_consumer(target: Target) {
    let mut client = Relayed::start(&target).await;
    let mut consumer = ok!(client.channel.consume(&client.queue));
    client.relay.set_flow(Flow::Silent);
    let (channel, tag) = (client.channel.clone(), consumer.tag().into_owned());
    let call = spawn(async move { err!(channel.call(BasicCancel::new(&tag))) });
    // The class and the method of `basic.cancel`.
    until("the cancel is sent", || client.relay.has_heard("\0\x3c\0\x1e")).await;
    client.go_down().await;
    call.await;
    assert!(ok!(consumer.recv_timeout(PATIENCE)).is_none());
    client.come_back().await;
    expect_counts(&client.channel, &client.queue, 0, 0).await;
}

pub async fn consumers_and_channels_end_in_an_outage_and_stay_ended(target: Target) {
    let mut client = Relayed::start(&target).await;
    let channel = ok!(client.connection.open_channel());
    let mut cancelled = ok!(client.channel.consume(&client.queue));
    let dropped = ok!(client.channel.consume(&client.queue));
    let mut closed = ok!(channel.consume(&client.queue));
    client.go_down().await;

    ok!(cancelled.cancel());
    drop(dropped);
    ok!(channel.close());
    assert!(ok!(cancelled.recv()).is_none() && ok!(closed.recv()).is_none());
    assert_closed_here(&err!(channel.get(&client.queue)));

    assert_matches!(client.come_back().await[..], []);
    expect_counts(&client.channel, &client.queue, 0, 0).await;
    client.assert_works().await;
}

/// None of these would pass within the test's time.
fn without_deadlines(options: Options) -> Options {
    let never = 100 * PATIENCE;
    options.connect_timeout(never).close_timeout(never).call_timeout(never)
}

pub async fn a_close_between_attempts_is_final(target: Target) {
    let policy = Policy::new().initial_backoff(100 * PATIENCE).max_backoff(100 * PATIENCE);
    let change = |options| without_deadlines(options).recovery(policy);
    let mut client = Relayed::with(&target, change).await;
    let mut consumer = ok!(client.channel.consume(&client.queue));
    client.go_down().await;
    let channel = client.channel.clone();
    let waiting = spawn(async move { err!(channel.get("any")) });
    pause(MOMENT).await;

    ok!(client.connection.close());
    assert_closed_here(&waiting.await);
    assert!(ok!(consumer.recv()).is_none());
    assert_matches!(wait!(client.events.recv()), None);
}

pub async fn a_close_abandons_an_attempt_that_hangs(target: Target) {
    // With TLS it is the dial that hangs, and without it the handshake.
    for url in [target.url(), target.tls_url()] {
        let relay = Relay::to(&url);
        let options = without_deadlines(target.options_at(&relay.url));
        let client = Relayed::through(relay, options).await;
        client.relay.admit(Admission::NeverAnswer);
        client.relay.cut();
        until("it dials again", || client.relay.links() == 2).await;
        ok!(client.channel.close());
        ok!(client.connection.close());
        assert_closed_here(&wait!(client.connection.closed()));
    }
}

pub async fn a_close_gives_up_on_publishes_that_await_republishing(target: Target) {
    let change =
        |options: Options| options.recovery(eager().republish(true)).close_timeout(5 * MOMENT);
    let mut client = Relayed::with(&target, change).await;
    client.relay.set_flow(Flow::Silent);
    ok!(client.channel.publish("", &client.queue, "vanished"));
    client.go_down().await;
    assert_matches!(&err!(client.connection.close()), Error::PublishesFailed { count: 1, first } if matches!(**first, Error::Unconfirmed(_)));
}

pub async fn a_close_waits_for_republishing(target: Target) {
    let change = |options| without_deadlines(options).recovery(eager().republish(true));
    let mut client = Relayed::with(&target, change).await;
    client.relay.set_flow(Flow::Silent);
    ok!(client.channel.publish("", &client.queue, "saved"));
    client.go_down().await;
    let connection = client.connection.clone();
    let close = spawn(async move { ok!(connection.close()) });
    until("the close has begun", || !client.channel.is_open()).await;
    client.come_back().await;
    close.await;
    assert_eq!(drain(&outsider(&target).await, &client.queue).await, ["saved"]);
}
