//! Drives many connections from one mio loop, with the core alone. Each session publishes one
//! message and closes, which waits for the confirm.
//!
//! `cargo run --example event_loop [CONNECTIONS]`

mod support;

use std::error::Error;
use std::io::{ErrorKind, Read, Write};

use amqp_sansio::method::BasicPublish;
use amqp_sansio::recovery::Policy;
use amqp_sansio::session::{Config, Event, Notice, Session};
use amqp_sansio::{Instant, Uri};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result {
    let count: usize = std::env::args().nth(1).map_or(Ok(20), |count| count.parse())?;
    let uri: Uri = support::broker_url().parse()?;
    if uri.tls.is_some() {
        return Err("this example has no TLS; use an amqp:// URL".into());
    }
    let origin = std::time::Instant::now();
    let now = || Instant::from(origin.elapsed());
    let config = Config::new().recovery(Policy::off());

    let mut poll = Poll::new()?;
    let mut links = Vec::new();
    for index in 0..count {
        let socket = std::net::TcpStream::connect((uri.host.as_str(), uri.port))?;
        socket.set_nodelay(true).and(socket.set_nonblocking(true))?;
        let (mut socket, interest) =
            (TcpStream::from_std(socket), Interest::READABLE | Interest::WRITABLE);
        poll.registry().register(&mut socket, Token(index), interest)?;
        links.push((socket, Session::new([&uri], config, 0, now())?));
    }

    // The core keeps nothing of its input, so one buffer serves every connection.
    let mut buffer = vec![0; 65536];
    let mut events = Events::with_capacity(1024);
    while links.iter().any(|(_, session)| !session.is_finished()) {
        let deadline = links.iter().filter_map(|(_, session)| session.deadline()).min();
        poll.poll(&mut events, deadline.map(|at| at - now()))?;
        for (socket, session) in &mut links {
            drive(socket, session, &mut buffer, now())?;
        }
    }
    // A close fails unless the broker has confirmed every message.
    links.iter_mut().try_for_each(|(_, session)| session.poll_closed())?;
    println!("{count} of {count} messages confirmed");
    Ok(())
}

fn drive(socket: &mut TcpStream, session: &mut Session, buffer: &mut [u8], now: Instant) -> Result {
    while !session.is_finished() {
        match socket.read(buffer) {
            Ok(read @ 1..) => session.handle_input(&buffer[..read], now),
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            _ => session.handle_eof(None, now),
        }
    }
    session.handle_timeout(now);
    while let Some(event) = session.poll_event() {
        if matches!(event, Event::Notice(notice) if *notice == Notice::Opened) {
            let channel = session.open_channel()?;
            session.publish(
                channel,
                &BasicPublish::new("amq.topic", "event_loop"),
                "Hello World!",
            )?;
            session.close(now);
        }
    }
    while !session.output().is_empty() {
        match socket.write(session.output()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            written => session.advance_output(written?),
        }
    }
    Ok(())
}
