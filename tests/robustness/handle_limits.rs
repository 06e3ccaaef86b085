//! What the adapters hold for huge messages and hostile peers. All runs on the measuring thread.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::handles::*;
use crate::support::within;

/// Sends a message of sevens without ever holding it whole.
async fn send_huge(peer: &mut Peer, method: Method<'_>, size: usize) {
    let properties = Properties::new();
    peer.write(&encode(1, &[Payload::Method(method), header(size as u64, &properties)])).await;
    let frame = encode(1, &[Payload::Body(&[7; 64 * KIB])]);
    for _ in 0..size / (64 * KIB) {
        peer.write(&frame).await;
    }
}

/// Reads such a message back, likewise.
async fn expect_huge(peer: &mut Peer, mut size: usize) {
    let (mut frame, sevens) = (vec![0; 128 * KIB], vec![7; 128 * KIB]);
    while size > 0 {
        peer.stream.read_exact(&mut frame[..7]).await.unwrap();
        let end = 8 + u32::from_be_bytes(frame[3..7].try_into().unwrap()) as usize;
        peer.stream.read_exact(&mut frame[7..end]).await.unwrap();
        if let Payload::Body(piece) = Frame::decode(&mut &frame[..end]).unwrap().unwrap().payload {
            assert!(piece == &sevens[..piece.len()]);
            size -= piece.len();
        }
    }
    settle().await;
}

#[test]
fn the_largest_body_passes_a_client_both_ways_by_default_and_its_memory_is_given_back() {
    const SIZE: usize = 128 * MIB;
    bounded(|| {
        let runtime = runtime(true);
        let (_connection, channel, mut peer) = runtime.block_on(open(options()));
        let mut consumer = runtime
            .block_on(peer.serving(channel.consume(BasicConsume::new("q").consumer_tag("q"))))
            .unwrap();
        let echo = async {
            send_huge(&mut peer, BasicDeliver::new("q", "", "q").delivery_tag(1).into(), SIZE)
                .await;
            let delivery = consumer.recv().await.unwrap().unwrap();
            channel.publish("", "q", delivery.body()).await.unwrap();
            expect_huge(&mut peer, SIZE).await;
        };
        let kept = within(2 * SIZE + MIB, || runtime.block_on(echo));
        assert!(kept < MIB as i64, "{kept}");
    });
}

#[test]
fn a_server_gives_back_what_one_huge_message_took() {
    const SIZE: usize = 16 * MIB;
    bounded(|| {
        let runtime = runtime(true);
        let (server, _, mut peer) = runtime.block_on(accepted(&ServerOptions::new()));
        let echo = async {
            send_huge(&mut peer, BasicPublish::new("", "q").into(), SIZE).await;
            let publish = must_be!(server.recv().await, Ok(Some(Event::Publish(it))) => it);
            server.return_message(&publish).await.unwrap();
            expect_huge(&mut peer, SIZE).await;
        };
        let kept = within(2 * SIZE + MIB, || runtime.block_on(echo));
        assert!(kept < MIB as i64, "{kept}");
    });
}

/// Writes `bytes` until they are no longer read, and gives how many were.
async fn push(peer: &mut Peer, bytes: &[u8], most: usize) -> usize {
    for sent in (0..most).step_by(bytes.len()) {
        if !matches!(tokio::time::timeout(secs(1), peer.stream.write_all(bytes)).await, Ok(Ok(())))
        {
            return sent;
        }
    }
    panic!("reading never stops");
}

#[test]
fn a_server_stops_reading_even_empty_messages_that_its_application_does_not_take() {
    bounded(|| {
        let runtime = runtime(true);
        let (server, _, mut peer) = runtime.block_on(accepted(&ServerOptions::new()));
        let method = Payload::Method(BasicPublish::new("", "").into());
        let empty = encode(1, &[method, header(0, &Properties::new())]).repeat(100);
        within(4 * MIB, || _ = runtime.block_on(push(&mut peer, &empty, 8 * MIB)));
        assert!(server.is_open());
    });
}

#[test]
fn a_client_holds_the_receive_buffer_and_for_a_call_no_more_than_the_backlog() {
    bounded(|| {
        let runtime = runtime(true);
        let (_connection, channel, mut peer) = runtime.block_on(open(options()));
        let consume = channel.consume(BasicConsume::new("q").consumer_tag("q").no_ack(true));
        let _consumer = runtime.block_on(peer.serving(consume)).unwrap();
        let method = Payload::Method(BasicDeliver::new("q", "", "q").delivery_tag(1).into());
        let (body, properties) = (vec![0; 100 * KIB], Properties::new());
        let message = encode(1, &[method, header(100 << 10, &properties), Payload::Body(&body)]);
        // One writer for both stages, since a write that is given up would cut a frame short.
        let _writer =
            runtime.spawn(async move { while peer.stream.write_all(&message).await.is_ok() {} });
        let kept = within(2 * MIB, || runtime.block_on(async { sleep(secs(1)).await }));
        assert!(kept > MIB as i64, "{kept}");
        let call = || must_be!(runtime.block_on(channel.declare_queue("q")), Err(Error::Backlog));
        let kept = within(258 * MIB, call);
        assert!(kept > 250 * MIB as i64, "{kept}");
    });
}

#[test]
fn a_client_that_asks_and_never_reads_is_hung_up_on() {
    bounded(|| {
        let runtime = runtime(true);
        let limits = amqp_sansio::Limits::new().max_output(MIB);
        let options = ServerConfig::new().limits(limits).into();
        let (server, _, mut peer) = runtime.block_on(accepted(&options));
        let name = "q".repeat(255);
        let declare = Payload::Method(QueueDeclare::new(&name).into());
        let requests = encode(1, &[declare]).repeat(100);
        let serve = async {
            while let Ok(Some(event)) = server.recv().await {
                if let Event::Request { id, .. } = event {
                    let _ = server.accept(id).await;
                }
            }
        };
        let ask = async {
            for _ in 0..2000 {
                if peer.stream.write_all(&requests).await.is_err() {
                    return;
                }
            }
            sleep(secs(60)).await;
        };
        within(20 * MIB, || _ = runtime.block_on(async { join!(serve, ask) }));
        assert_says::<()>(Err(runtime.block_on(server.closed())), "max_output");
        runtime.block_on(peer.stream.read_to_end(&mut Vec::new())).unwrap();
    });
}
