//! Every future is dropped at each of its wait points, both before and after what it waits for.

use std::pin::Pin;

use crate::support::*;

/// Takes turns polling `future` and letting the peer make one `step`, and drops it after `turns`.
/// Gives its output if it got that far.
async fn interrupt<T>(
    future: impl Future<Output = T>,
    turns: usize,
    mut step: impl AsyncFnMut(),
) -> Option<T> {
    assert!(turns < 40, "the future never completes");
    let mut future = pin!(future);
    for turn in 0..turns {
        if turn % 2 == 1 {
            step().await;
        } else if let Some(output) = poll_once(&mut future).await {
            assert!(turn > 0, "the future never waits");
            return Some(output);
        }
        settle().await;
    }
    None
}

async fn answer_one(peer: &mut Peer) {
    if let Some(heard) = peer.try_next().await {
        peer.answer(heard).await;
    }
}

async fn assert_goes_on(channel: &Channel, peer: &mut Peer) {
    assert_eq!(peer.serving(channel.declare_queue("next")).await.unwrap().name, "next");
}

type Call<'a> = (&'static str, Pin<Box<dyn Future<Output = Result<()>> + 'a>>);

macro_rules! calls {
    ($($call:expr),* $(,)?) => {
        vec![$((stringify!($call), Box::pin(async move { $call.await.map(drop) }))),*]
    };
}

fn requests<'a>(channel: &'a Channel, plain: &'a Channel) -> Vec<Call<'a>> {
    let connection = channel.connection();
    calls![
        opened(connection.open_channel()),
        opened(connection.open_channel_without_confirms()),
        connection.rpc_client(),
        connection.update_secret("token", "expiry"),
        channel.call(QueueDeclare::new("dropped")),
        channel.declare_exchange(ExchangeDeclare::new("x", "topic")),
        channel.delete_exchange("x"),
        channel.bind_exchange("x", "y", "k"),
        channel.unbind_exchange("x", "y", "k"),
        channel.declare_queue("dropped"),
        channel.bind_queue("q", "x", "k"),
        channel.unbind_queue("q", "x", "k"),
        channel.purge_queue("q"),
        channel.delete_queue("q"),
        channel.set_prefetch(1),
        channel.recover(),
        channel.consume(FULL),
        channel.consume(BasicConsume::new("q").no_ack(true)),
        channel.get("empty"),
        async { channel.get(FULL).await?.unwrap().ack() },
        channel.get(BasicGet::new(FULL).no_ack(true)),
        plain.begin_transaction(),
        plain.commit(),
        plain.rollback(),
    ]
}

#[test]
fn a_dropped_request_leaves_no_channel_consumer_message_or_reply_behind() {
    paused(async || {
        for index in 0.. {
            for turns in 0.. {
                let (connection, channel, mut peer) = open(options()).await;
                let plain =
                    peer.serving(opened(connection.open_channel_without_confirms())).await.unwrap();
                peer.serving(plain.begin_transaction()).await.unwrap();
                let before = peer.census();
                let Some((name, call)) = requests(&channel, &plain).into_iter().nth(index) else {
                    return;
                };
                let output = interrupt(call, turns, async || answer_one(&mut peer).await).await;
                assert_goes_on(&channel, &mut peer).await;
                assert_goes_on(&plain, &mut peer).await;
                peer.serve().await;
                assert_eq!(peer.census(), before, "{name} after {turns} turns");
                if output.map(|output| output.expect(name)).is_some() {
                    break;
                }
            }
        }
    });
}

#[test]
fn the_message_of_a_dropped_no_ack_get_is_requeued() {
    paused(async || {
        for turns in [1, 2] {
            let (_connection, channel, mut peer) = open(options()).await;
            let get = channel.get(BasicGet::new(FULL).no_ack(true));
            assert!(interrupt(get, turns, async || answer_one(&mut peer).await).await.is_none());
            if turns == 1 {
                answer_one(&mut peer).await;
            }
            let requeue = peer.next().await.unwrap().method;
            must_be!(requeue, Method::BasicNack(BasicNack { delivery_tag: 1, requeue: true, .. }));
        }
    });
}

fn publishes<'a>(channel: &'a Channel, request: &'a Delivery) -> Vec<Call<'a>> {
    calls![
        channel.publish("", "q", "maybe"),
        channel.publish_mandatory("", "q", "maybe"),
        channel.publish_with(&BasicPublish::new("", "q"), "maybe"),
        channel.reply(request, "maybe"),
    ]
}

#[test]
fn a_dropped_publish_sends_nothing_and_takes_no_number() {
    paused(async || {
        let asking = Properties::new().with_reply_to("q");
        let request =
            Delivery::fake(to_consumer(), Content::new("").properties(&asking)).unwrap().0;
        // Each wait in turn: for the block to end, for the confirm window, and for the socket.
        for (index, options) in
            (0..4).flat_map(|i| [(i, options()), (i, options().confirm_window(1))])
        {
            for turns in 0.. {
                let (_connection, channel, mut peer) = open(options.clone()).await;
                channel.publish("", "q", vec![0; MIB]).await.unwrap();
                peer.send(0, ConnectionBlocked::default()).await;
                settle().await;
                let (name, call) = publishes(&channel, &request).remove(index);
                let mut is_blocked = true;
                let step = async || match std::mem::take(&mut is_blocked) {
                    true => peer.send(0, ConnectionUnblocked {}).await,
                    false => answer_one(&mut peer).await,
                };
                let output = interrupt(call, turns, step).await;
                let expected = usize::from(turns < 4) + usize::from(output.is_some());
                peer.send(0, ConnectionUnblocked {}).await;
                assert_eq!(peer.serve().await.len(), expected, "{name} after {turns} turns");
                peer.serving(async { channel.publish("", "q", "").await?.await }).await.unwrap();
                if output.map(|output| output.expect(name)).is_some() {
                    break;
                }
            }
        }
    });
}

#[test]
fn a_dropped_wait_for_a_confirm_or_a_flush_leaves_the_failure_to_be_reported() {
    paused(async || {
        for index in 0..4 {
            for turns in 0..3 {
                let (connection, channel, mut peer) = open(options()).await;
                let confirmation = channel.publish("", "q", vec![0; MIB]).await.unwrap();
                let (connection, channel) = (&connection, &channel);
                let mut calls: Vec<Call> = calls![
                    confirmation,
                    channel.wait_for_confirms(),
                    channel.flush(),
                    connection.flush()
                ];
                let (name, call) = calls.remove(index);
                let mut step = async || {
                    peer.drain().await;
                    peer.send(1, nack(1, false)).await;
                };
                assert!(interrupt(call, turns, &mut step).await.is_none(), "{name}");
                drop(calls);
                step().await;
                let report = channel.wait_for_confirms().await;
                must_be!(report, Err(Error::PublishesFailed { count: 1, .. }));
            }
        }
    });
}

#[test]
fn a_dropped_receive_loses_no_delivery_and_no_event() {
    paused(async || {
        let (connection, channel, mut peer) = open(options()).await;
        let mut consumer = peer.serving(channel.consume("q")).await.unwrap();
        let mut events = connection.events();
        for turns in [1, 2] {
            let mut step = async || peer.deliver(1, "kept").await;
            interrupt(consumer.recv(), turns, &mut step).await;
            assert_eq!(waits(&mut pin!(consumer.recv())).await, turns == 1);
            interrupt(consumer.recv_timeout(secs(1)), turns, &mut step).await;
            assert_eq!(waits(&mut pin!(consumer.recv())).await, turns == 1);

            let mut step = async || peer.give_back(1, "kept").await;
            interrupt(events.recv(), turns, &mut step).await;
            assert_eq!(waits(&mut pin!(events.recv())).await, turns == 1);
            interrupt(events.recv_timeout(secs(1)), turns, &mut step).await;
            assert_eq!(waits(&mut pin!(events.recv())).await, turns == 1);
        }
    });
}

#[test]
fn a_dropped_cancel_or_close_goes_on() {
    paused(async || {
        for (index, channels) in [1, 0, 0].into_iter().enumerate() {
            for turns in 1.. {
                let (connection, channel, mut peer) = open(options()).await;
                let mut consumer = peer.serving(channel.consume("q")).await.unwrap();
                channel.publish("", "q", "to be confirmed first").await.unwrap();
                let (name, call) = {
                    let (connection, channel, consumer) = (&connection, &channel, &consumer);
                    let mut calls: Vec<Call> =
                        calls![consumer.cancel(), channel.close(), connection.close()];
                    calls.remove(index)
                };
                let output = interrupt(call, turns, async || answer_one(&mut peer).await).await;
                peer.serve().await;
                assert_eq!(
                    peer.census(),
                    Census { channels, consumers: 0, unsettled: 0 },
                    "{name}"
                );
                must_be!(consumer.recv().await, Ok(None));
                assert_eq!(connection.is_open(), index < 2);
                peer.serving(connection.close()).await.unwrap();
                if output.map(|output| output.expect(name)).is_some() {
                    break;
                }
            }
        }
    });
}

#[test]
fn a_dropped_listener_leaves_the_others_listening() {
    paused(async || {
        let (connection, channel, mut peer) = open(options()).await;
        let others = [spawn(connection.closed()), spawn(channel.closed())];
        interrupt(connection.closed(), 2, settle).await;
        interrupt(channel.closed(), 2, settle).await;
        peer.send(0, forced_close()).await;
        for other in others {
            assert_code::<()>(Err(other.await.unwrap()), 320);
        }
    });
}

#[test]
fn the_reply_to_a_dropped_remote_call_reaches_no_other() {
    paused(async || {
        let (connection, _channel, mut peer) = open(options()).await;
        let rpc = peer.serving(connection.rpc_client()).await.unwrap();
        for turns in 0..3 {
            let dropped = rpc.call("", "q", "dropped");
            assert!(
                interrupt(dropped, turns, async || answer_one(&mut peer).await).await.is_none()
            );
            assert_eq!(peer.serving(rpc.call("", "q", "next")).await.unwrap().body(), b"next");
        }
    });
}

#[test]
fn a_dropped_connect_hangs_up_at_any_stage() {
    paused(async || {
        for stage in 0..4 {
            let (near, far) = duplex(PIPE);
            let server = accept_stream(far, &ServerOptions::new()).unwrap();
            let mut connecting = Box::pin(connect_stream(near, options()));
            poll_once(&mut connecting).await;
            for _ in 0..stage {
                match server.recv_timeout(Duration::from_millis(5)).await {
                    Ok(Some(Event::Login(_))) => server.accept_login().unwrap(),
                    Ok(Some(_)) => server.accept_virtual_host().unwrap(),
                    _ => {}
                }
            }
            drop(connecting);
            let reading = async { while let Ok(Some(_)) = server.recv().await {} };
            assert_eq!(timed(reading).await.1, 0, "stage {stage}");
        }
    });
}

#[test]
fn a_dropped_wait_for_the_handshake_does_not_disturb_it() {
    paused(async || {
        let (near, far) = duplex(PIPE);
        let (connection, driver) = Connection::over(Tokio, Compat(near), options()).unwrap();
        let (_driver, mut peer) = (spawn(driver), Peer::new(far));
        interrupt(connection.opened(), 1, settle).await;
        interrupt(connection.open_channel(), 2, async || peer.greet().await).await;
        connection.opened().await.unwrap();
        assert!(peer.drain().await.is_empty());
    });
}

#[test]
fn a_dropped_authentication_can_be_taken_up_again() {
    paused(async || {
        for turns in 0..5 {
            let (near, far) = duplex(PIPE);
            let server = accept_stream(far, &ServerOptions::new()).unwrap();
            let client = spawn(async move {
                sleep(Duration::from_micros(1500)).await;
                connect_stream(near, options()).await
            });
            let step = async || sleep(Duration::from_millis(5)).await;
            assert!(interrupt(server.authenticate(|_| true), turns, step).await.is_none());
            admit(&server).await.unwrap();
            assert!(client.await.unwrap().unwrap().is_open());
        }
    });
}

#[test]
fn a_dropped_receive_of_a_server_loses_no_event() {
    paused(async || {
        let (server, _channel, mut client) = accepted(&ServerOptions::new()).await;
        for turns in [1, 2] {
            let mut step = async || client.send(1, BasicQos::new(1)).await;
            interrupt(server.recv(), turns, &mut step).await;
            assert_eq!(waits(&mut pin!(server.recv())).await, turns == 1);
            interrupt(server.recv_timeout(secs(1)), turns, &mut step).await;
            assert_eq!(waits(&mut pin!(server.recv())).await, turns == 1);
        }
    });
}

#[test]
fn a_dropped_answer_leaves_its_request_unanswered() {
    paused(async || {
        for (index, turns) in (0..3).flat_map(|index| (0..3).map(move |turns| (index, turns))) {
            let (server, _channel, mut client) = accepted(&ServerOptions::new()).await;
            let first = ask(&server, &mut client, BasicQos::new(1)).await;
            let get = ask(&server, &mut client, BasicGet::new("q")).await;
            let server = &server;
            let mut calls: Vec<Call> = calls![
                server.accept(get),
                server.reply(get, BasicGetEmpty {}),
                server.reply_with_message(get, BasicGetOk::new("", "q"), "dropped"),
            ];
            let (name, call) = calls.remove(index);
            interrupt(call, turns, async || server.accept(first).await.unwrap()).await;
            if turns < 2 {
                server.accept(first).await.unwrap();
            }
            assert_eq!(client.drain().await, ["basic.qos-ok"], "{name}");
            let tag = server.reply_with_message(get, BasicGetOk::new("", "q"), "").await.unwrap();
            assert_eq!((tag.number, client.drain().await), (1, vec!["basic.get-ok"]));
        }
    });
}

#[test]
fn a_dropped_send_of_a_server_sends_nothing() {
    paused(async || {
        let message = &amqp_sansio::Message::new(BasicReturn::default(), "dropped").unwrap();
        let command = &amqp_sansio::Command::Message(message.clone());
        for (index, turns) in (0..6).flat_map(|index| (0..3).map(move |turns| (index, turns))) {
            let (server, channel, mut client) = accepted(&ServerOptions::new()).await;
            client
                .send_message(1, BasicPublish::new("", "q"), &Properties::new(), b"dropped")
                .await;
            let publish = must_be!(server.recv().await, Ok(Some(Event::Publish(it))) => it);
            let sent = congest(&server, &mut client).await;
            let get = ask(&server, &mut client, BasicGet::new("q")).await;
            let server = &server;
            let mut calls: Vec<Call> = calls![
                server.deliver(channel, to_consumer(), "dropped"),
                server.reply_with_message(get, BasicGetOk::new("", "q"), "dropped"),
                server.return_message(&publish),
                server.send_return(channel, &BasicReturn::default(), "dropped"),
                server.relay(channel, command),
                server.flush(),
            ];
            let ((name, call), mut heard) = (calls.remove(index), Vec::new());
            interrupt(call, turns, async || heard = client.drain().await).await;
            heard.extend(client.drain().await);
            assert_eq!(heard, vec!["basic.deliver"; sent], "{name}");
            let next = server.deliver(channel, to_consumer(), "").await.unwrap();
            assert_eq!(next.number, sent as u64 + 1);
        }
    });
}

#[test]
fn a_dropped_close_of_a_server_goes_on() {
    paused(async || {
        for turns in [1, 2] {
            let (server, _channel, mut client) = accepted(&ServerOptions::new()).await;
            interrupt(server.closed(), 2, settle).await;
            let close = server.close_with(ReplyCode(320), "maintenance");
            interrupt(close, turns, async || answer_one(&mut client).await).await;
            client.serve().await;
            assert!(client.hung_up);
            assert_code::<()>(Err(server.closed().await), 320);
        }
    });
}
