//! The server's handle against a scripted client, which does what ours never would.

use crate::support::*;

async fn publish(client: &mut Peer, channel: u16, body: &[u8]) {
    client.send_message(channel, BasicPublish::new("", "q"), &Properties::new(), body).await;
}

#[test]
fn answers_to_pipelined_requests_go_out_in_order_whoever_is_ready_first() {
    paused(async || {
        let (server, _channel, mut client) = accepted(&ServerOptions::new()).await;
        let mut requests = Vec::new();
        for queue in ["a", "b", "c", "d"] {
            requests.push(ask(&server, &mut client, QueueDeclare::new(queue)).await);
        }
        for id in requests.into_iter().rev() {
            let server = server.clone();
            spawn(async move { server.accept(id).await });
            settle().await;
        }
        for queue in ["a", "b", "c", "d"] {
            assert_eq!(client.try_next().await.unwrap().method, QueueDeclareOk::new(queue).into());
        }
    });
}

#[test]
fn an_answer_gets_its_turn_however_the_earlier_request_is_dealt_with() {
    paused(async || {
        for way in ["refuse", "send", "relay"] {
            let (server, channel, mut client) = accepted(&ServerOptions::new()).await;
            let first = ask(&server, &mut client, BasicQos::new(1)).await;
            let second = ask(&server, &mut client, QueuePurge::new("q")).await;
            let waiter = server.clone();
            let waiter = spawn(timed(async move { waiter.accept(second).await }));
            settle().await;
            let relayed = amqp_sansio::Command::Method(BasicQosOk {}.into());
            match way {
                "refuse" => server.refuse(first, ReplyCode(406), "no").unwrap(),
                "send" => server.send(channel, BasicQosOk {}).unwrap(),
                _ => server.relay(channel, &relayed).await.unwrap(),
            }
            let (answered, waited) = waiter.await.unwrap();
            assert_eq!((answered.is_ok(), waited), (true, 0), "{way}");
        }
    });
}

#[test]
fn a_close_in_the_middle_of_a_message_drops_it_and_ends_that_channel_only() {
    paused(async || {
        let (server, first, mut client) = accepted(&ServerOptions::new()).await;
        let (method, properties) = (BasicPublish::new("", "q").into(), Properties::new());
        let start = [Payload::Method(method), header(100, &properties), Payload::Body(b"part")];
        client.write(&encode(1, &start)).await;
        client.send(1, ChannelClose::default().reply_code(ReplyCode::SUCCESS)).await;
        must_be!(server.recv().await, Ok(Some(Event::ChannelClosed { channel, .. })) if channel == first);
        client.expect("channel.close-ok").await;

        client.send(2, ChannelOpen {}).await;
        publish(&mut client, 2, b"whole").await;
        must_be!(server.recv().await, Ok(Some(Event::ChannelOpened(_))));
        must_be!(server.recv().await, Ok(Some(Event::Publish(it))) if it.body() == b"whole");
    });
}

#[test]
fn a_server_closes_with_a_chosen_code_and_text_even_while_output_is_stuck() {
    paused(async || {
        let (server, channel, mut client) = accepted(&ServerOptions::new()).await;
        let sent = congest(&server, &mut client).await;
        let waiter = server.clone();
        let waiter = spawn(timed(async move { waiter.deliver(channel, to_consumer(), "").await }));
        settle().await;
        server.close_channel_with(channel, ReplyCode(404), "upstream lost").unwrap();
        must_be!(waiter.await.unwrap(), (Err(Error::ChannelClosed(_)), 0));

        let reading = async {
            for _ in 0..sent {
                client.expect("basic.deliver").await;
            }
            let close = ChannelClose::default().reply_code(ReplyCode(404));
            assert_eq!(
                client.next().await.unwrap().method,
                close.reply_text("upstream lost").into()
            );
            assert_eq!(client.next().await.unwrap().method, forced_close().into());
            client.send(0, ConnectionCloseOk {}).await;
        };
        join!(server.close_with(ReplyCode(320), "maintenance"), reading).0.unwrap();
    });
}

#[test]
fn a_waiting_delivery_learns_at_once_that_the_client_is_closing() {
    paused(async || {
        let (server, channel, mut client) = accepted(&ServerOptions::new()).await;
        congest(&server, &mut client).await;
        let waiter = server.clone();
        let waiter = spawn(timed(async move { waiter.deliver(channel, to_consumer(), "").await }));
        settle().await;
        client.send(0, ConnectionClose::default().reply_code(ReplyCode::SUCCESS)).await;
        must_be!(waiter.await.unwrap(), (Err(Error::ConnectionClosed(_)), 0));
    });
}

#[test]
fn a_delivery_to_a_client_that_never_reads_has_a_default_deadline() {
    paused(async || {
        let (server, channel, mut client) = accepted(&ServerOptions::new()).await;
        assert!(congest(&server, &mut client).await * 16 * KIB <= 256 * KIB + 2 * PIPE);
        let delivered = timed(server.deliver(channel, to_consumer(), "")).await;
        must_be!(delivered, (Err(Error::Timeout(_)), 60));
    });
}

#[test]
fn a_channel_max_above_the_offer_ends_the_connection() {
    paused(async || {
        let (near, far) = duplex(PIPE);
        let server = accept_stream(near, &ServerConfig::new().channel_max(5).into()).unwrap();
        let mut client = Peer::new(far);
        let asking = async {
            client.introduce().await;
            client.tune(6).await;
        };
        assert_says(join!(admit(&server), asking).0, "channel_max");
        assert_eq!((client.serve().await, client.hung_up), (vec!["connection.close"], true));
    });
}

#[test]
fn a_channel_number_above_the_agreed_limit_is_refused() {
    paused(async || {
        let (server, _channel, mut client) = accepted(&ServerOptions::new()).await;
        client.send(11, ChannelOpen {}).await;
        assert_says(server.recv().await, "channel_max");
        let close = client.next().await.unwrap().method;
        must_be!(
            close,
            Method::ConnectionClose(ConnectionClose { reply_code: ReplyCode(530), .. })
        );
    });
}

#[test]
fn a_client_that_says_nothing_is_dropped_at_the_default_deadline() {
    paused(async || {
        let (near, far) = duplex(PIPE);
        let server = accept_stream(near, &ServerOptions::new()).unwrap();
        must_be!(timed(Peer::new(far).next()).await, (None, 10));
        assert_says(server.authenticate(|_| true).await, "timed out");
    });
}

#[test]
fn a_close_is_answered_only_after_the_publishes_before_it_are_read() {
    paused(async || {
        let (server, _channel, mut client) = accepted(&ServerOptions::new()).await;
        publish(&mut client, 1, b"last words").await;
        client.send(0, ConnectionClose::default().reply_code(ReplyCode::SUCCESS)).await;
        assert!(client.drain().await.is_empty());
        must_be!(server.recv().await, Ok(Some(Event::Publish(_))));
        must_be!(server.recv().await, Ok(None));
        assert_eq!(client.drain().await, ["connection.close-ok"]);
    });
}

#[test]
fn what_a_vanished_client_sent_is_read_before_the_error_even_if_reading_was_paused() {
    paused(async || {
        let (server, channel, mut client) = accepted(&ServerOptions::new().receive_buffer(1)).await;
        for number in 0..10 {
            publish(&mut client, 1, &numbered(number, 8)).await;
            settle().await;
        }
        drop(client);
        // This write fails, which must not cut the reading short.
        server.send(channel, ChannelFlow { active: true }).unwrap();
        settle().await;
        for number in 0..10 {
            must_be!(server.recv().await, Ok(Some(Event::Publish(it))) if it.body() == numbered(number, 8));
        }
        assert_says(server.recv().await, "dropped the connection");
    });
}

#[test]
fn dropping_the_last_handle_of_a_server_closes_the_connection() {
    paused(async || {
        let (server, _channel, mut client) = accepted(&ServerOptions::new()).await;
        let clone = server.clone();
        drop(server);
        assert!(client.drain().await.is_empty());
        drop(clone);
        assert_eq!((client.serve().await, client.hung_up), (vec!["connection.close"], true));
    });
}

#[test]
fn bodies_in_pieces_are_refused_as_a_setting_and_in_relay() {
    paused(async || {
        let (server, channel, _client) = accepted(&ServerOptions::new()).await;
        let head = amqp_sansio::Message::new(BasicReturn::default(), "").unwrap();
        let begin = amqp_sansio::Command::Begin { head, body_size: 1 };
        let relayed = server.relay(channel, &begin).await;

        let limits = amqp_sansio::Limits::new().stream_bodies_over(100);
        let options = ServerOptions::from(amqp_sansio::ServerConfig::new().limits(limits));
        let made = accept_stream(duplex(PIPE).0, &options).map(drop);
        for error in [relayed.unwrap_err(), made.unwrap_err()] {
            assert!(error.to_string().contains("only whole messages"), "{error}");
        }
    });
}

#[test]
fn a_panic_in_the_text_of_a_refusal_unwinds_and_leaves_the_connection_working() {
    paused(async || {
        let (server, _, mut client) = accepted(&ServerOptions::new()).await;
        let id = ask(&server, &mut client, QueueDeclare::new("q")).await;
        let text = std::fmt::from_fn(|_| panic!("no text"));
        let refuse = std::panic::AssertUnwindSafe(|| server.refuse(id, ReplyCode(404), text));
        assert!(std::panic::catch_unwind(refuse).is_err());
        server.accept(id).await.unwrap();
        client.expect("queue.declare-ok").await;
    });
}

#[test]
fn the_socket_outlasts_close_ok_until_the_close_timeout_even_with_no_handle_left() {
    paused(async || {
        let (server, _, mut client) = accepted(&ServerOptions::new()).await;
        client.send(0, ConnectionClose::default().reply_code(ReplyCode::SUCCESS)).await;
        must_be!(timed(server.recv()).await, (Ok(None), 0));
        drop(server);
        client.expect("connection.close-ok").await;
        let (heard, waited) = timed(client.next()).await;
        assert_eq!((heard.is_none(), waited), (true, 10));
    });
}

#[test]
fn a_server_is_done_as_soon_as_the_client_that_closed_hangs_up() {
    paused(async || {
        let (server, _, mut client) = accepted(&ServerOptions::new()).await;
        client.send(0, ConnectionClose::default().reply_code(ReplyCode::SUCCESS)).await;
        must_be!(server.recv().await, Ok(None));
        client.expect("connection.close-ok").await;
        drop(client);
        must_be!(timed(server.close()).await, (Ok(()), 0));
    });
}
