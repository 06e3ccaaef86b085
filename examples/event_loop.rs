//! Drives many connections from one mio loop, with the core alone. Each publishes one message and
//! waits for its confirm.
//!
//! `cargo run --example event_loop [CONNECTIONS]`

mod support;

use std::error::Error;
use std::io::{ErrorKind, Read, Write};

use amqp_sansio::client::{Event, Outcome};
use amqp_sansio::method::{BasicPublish, ConfirmSelect};
use amqp_sansio::{Client, Instant, Uri};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

struct Link {
    socket: TcpStream,
    client: Client,
    confirmed: bool,
}

fn main() -> Result {
    let count: usize = std::env::args().nth(1).map_or(Ok(20), |count| count.parse())?;
    let uri: Uri = support::broker_url().parse()?;
    if uri.tls.is_some() {
        return Err("this example has no TLS; use an amqp:// URL".into());
    }
    let origin = std::time::Instant::now();
    let now = || Instant::from(origin.elapsed());

    let mut poll = Poll::new()?;
    let mut links = Vec::new();
    for index in 0..count {
        let socket = std::net::TcpStream::connect((uri.host.as_str(), uri.port))?;
        socket.set_nodelay(true).and(socket.set_nonblocking(true))?;
        let mut socket = TcpStream::from_std(socket);
        poll.registry().register(
            &mut socket,
            Token(index),
            Interest::READABLE | Interest::WRITABLE,
        )?;
        links.push(Link { socket, client: Client::new(&uri.config, now())?, confirmed: false });
    }

    // The core keeps nothing of its input, so one buffer serves every connection.
    let mut buffer = vec![0; 65536];
    let mut events = Events::with_capacity(1024);
    while links.iter().any(|link| !link.client.is_finished()) {
        let deadline = links.iter().filter_map(|link| link.client.deadline()).min();
        poll.poll(&mut events, deadline.map(|at| at - now()))?;
        for event in &events {
            links[event.token().0].read(&mut buffer, now())?;
        }
        for link in &mut links {
            link.client.handle_timeout(now())?;
            link.write()?;
        }
    }
    println!(
        "{} of {count} messages confirmed",
        links.iter().filter(|link| link.confirmed).count()
    );
    Ok(())
}

impl Link {
    fn read(&mut self, buffer: &mut [u8], now: Instant) -> Result {
        loop {
            let mut input = match self.socket.read(buffer) {
                Ok(read @ 1..) => &buffer[..read],
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                _ => return Ok(self.client.handle_eof()?),
            };
            while let Some(event) = self.client.receive(&mut input, now)? {
                self.on_event(event, now)?;
            }
        }
    }

    fn on_event(&mut self, event: Event<'_>, now: Instant) -> Result {
        match event {
            Event::Opened => {
                let channel = self.client.open_channel()?;
                self.client.request(channel, ConfirmSelect::default())?;
                self.client.publish(
                    channel,
                    &BasicPublish::new("amq.topic", "event_loop"),
                    "Hello World!",
                )?;
            }
            Event::Confirmed(confirmation) => {
                self.confirmed = confirmation.outcome == Outcome::Acked;
                self.client.close(now);
            }
            _ => {}
        }
        Ok(())
    }

    fn write(&mut self) -> Result {
        while self.client.has_output() {
            match self.socket.write(self.client.output()) {
                Ok(written) => self.client.advance_output(written),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}
