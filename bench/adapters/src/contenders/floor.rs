use std::io::Write;
use std::net::TcpStream;

use amqp_sansio::Uri;
use amqp_sansio::method::*;
use amqp_sansio::wire::ProtocolHeader;

use crate::job::{Job, QUEUE, Stopwatch, WINDOW, Work};
use crate::raw::{self, FRAME_MAX, Seen, Wire};

pub fn run(job: &Job) {
    let uri: Uri = job.url.parse().unwrap();
    let mut wire = Wire::new(TcpStream::connect((uri.host.as_str(), uri.port)).unwrap()).unwrap();
    wire.socket.write_all(&ProtocolHeader::AMQP_0_9_1.0).unwrap();
    await_method(&mut wire, MethodKind::ConnectionStart);
    let response = [b"\0", &uri.config.username[..], b"\0", uri.config.password.expose()].concat();
    wire.send(
        0,
        ConnectionStartOk::default().mechanism("PLAIN").response(response).locale("en_US"),
    )
    .unwrap();
    await_method(&mut wire, MethodKind::ConnectionTune);
    wire.send(0, ConnectionTuneOk { channel_max: 2047, frame_max: FRAME_MAX, heartbeat: 0 })
        .unwrap();
    call(&mut wire, 0, ConnectionOpen { virtual_host: uri.config.virtual_host }.into());
    call(&mut wire, 1, ChannelOpen {}.into());
    call(&mut wire, 1, BasicQos::new(WINDOW as u16).into());
    if job.work.window().is_some() {
        call(&mut wire, 1, ConfirmSelect::default().into());
    }

    let stopwatch = Stopwatch::start();
    if job.work.consumes() {
        consume(&mut wire, job)
    } else {
        publish(&mut wire, job)
    }
    call(&mut wire, 1, BasicQos::new(1).into());
    stopwatch.report(if job.work.consumes() { job.bytes_to_read() } else { 0 });
    call(&mut wire, 0, ConnectionClose::default().into());
}

fn publish(wire: &mut Wire, job: &Job) {
    let (batch, size) = raw::prepare(1, BasicPublish::new("", QUEUE).into(), &job.shape());
    let (mut sent, mut confirmed) = (0, 0);
    while sent < job.count || job.work.window().is_some_and(|_| confirmed < job.count) {
        let allowed =
            job.work.window().map_or(job.count, |window| job.count.min(confirmed + window));
        let count = (allowed - sent).min(batch.len() / size);
        wire.socket.write_all(&batch[..count * size]).unwrap();
        sent += count;
        if count == 0 {
            assert!(
                wire.read(|seen| if let Seen::Method(_, Method::BasicAck(ack)) = seen {
                    confirmed = confirmed.max(ack.delivery_tag as usize);
                })
                .unwrap()
            );
        }
    }
}

fn consume(wire: &mut Wire, job: &Job) {
    wire.send(1, BasicConsume::new(QUEUE).no_ack(job.work == Work::Consume)).unwrap();
    let (mut seen_all, mut bytes, mut acked, mut acks) = (0, 0, 0, Vec::new());
    while seen_all < job.count || bytes < job.count * job.size {
        assert!(
            wire.read(|seen| match seen {
                Seen::Message => seen_all += 1,
                Seen::Body(size) => bytes += size,
                Seen::Method(..) => {}
            })
            .unwrap()
        );
        if job.work == Work::Ack {
            acks.clear();
            (acked + 1..=seen_all).for_each(|tag| {
                raw::encode(1, BasicAck::default().delivery_tag(tag as u64), &mut acks)
            });
            wire.socket.write_all(&acks).unwrap();
            acked = seen_all;
        }
    }
}

fn call(wire: &mut Wire, channel: u16, method: Method<'_>) {
    let reply = method.kind().replies()[0];
    wire.send(channel, method).unwrap();
    await_method(wire, reply);
}

fn await_method(wire: &mut Wire, kind: MethodKind) {
    let mut found = false;
    while !found {
        assert!(
            wire.read(
                |seen| found |= matches!(seen, Seen::Method(_, method) if method.kind() == kind)
            )
            .unwrap()
        );
    }
}
