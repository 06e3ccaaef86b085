//! The server role: whatever a client publishes is delivered to that client's consumer.
//!
//! `cargo run --example echo_server 127.0.0.1:5673`, and log in as guest/guest.

use std::collections::VecDeque;
use std::error::Error;
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use amqp_sansio::method::*;
use amqp_sansio::server::Event;
use amqp_sansio::{ChannelId, Instant, Message, ReplyCode, Server, ServerConfig, Text};

/// How many bytes of messages may wait for a consumer.
const MAX_WAITING: usize = 64 << 20;

fn main() -> Result<(), Box<dyn Error>> {
    let address = std::env::args().nth(1).ok_or("usage: echo_server ADDR")?;
    let listener = TcpListener::bind(address)?;
    println!("listening on {}", listener.local_addr()?);
    for socket in listener.incoming().flatten() {
        std::thread::spawn(|| serve(socket).inspect_err(|error| eprintln!("{error}")).is_ok());
    }
    Ok(())
}

fn serve(mut socket: TcpStream) -> Result<(), Box<dyn Error>> {
    socket.set_nodelay(true)?;
    socket.set_write_timeout(Some(Duration::from_secs(60)))?;
    let origin = std::time::Instant::now();
    let now = || Instant::from(origin.elapsed());
    let mut server = Server::new(&ServerConfig::new(), now())?;
    let mut echo = Echo::default();
    let mut buffer = vec![0; 65536];

    // A failed connection may still have a close to send, so errors wait for the end of the loop.
    while !server.is_finished() {
        let wait = server.deadline().map(|at| (at - now()).max(Duration::from_millis(1)));
        socket.set_read_timeout(wait)?;
        let mut input = match socket.read(&mut buffer) {
            Ok(read @ 1..) => &buffer[..read],
            Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => &[],
            Err(e) if e.kind() == ErrorKind::Interrupted => &[],
            _ => break,
        };
        while let Ok(Some(event)) = server.receive(&mut input, now()) {
            echo.on_event(&mut server, event, now())?;
        }
        let _ = server.handle_timeout(now());
        echo.deliver(&mut server);
        while server.has_output() {
            let written = socket.write(server.output())?;
            server.advance_output(written);
            echo.deliver(&mut server);
        }
    }
    Ok(server.handle_eof()?)
}

#[derive(Default)]
struct Echo {
    /// The newest gets the messages.
    consumers: Vec<(ChannelId, Text<'static>)>,
    waiting: VecDeque<Message<'static>>,
    waiting_bytes: usize,
}

impl Echo {
    fn on_event(
        &mut self,
        server: &mut Server,
        event: Event<'_>,
        now: Instant,
    ) -> Result<(), amqp_sansio::Error> {
        match event {
            Event::Login(login) if login.is("guest", "guest") => server.accept_login()?,
            Event::Login(_) => server.refuse_login("log in as guest/guest", now)?,
            Event::VirtualHost(_) => server.accept_virtual_host()?,
            Event::Request { id, method } => match method {
                Method::QueueDeclare(declare) if declare.queue.is_empty() => {
                    server.reply(id, QueueDeclareOk::new("echo"))?;
                }
                Method::BasicConsume(consume) => {
                    self.consumers.push((id.channel(), consume.consumer_tag.into_owned()));
                    server.accept(id)?;
                }
                Method::BasicCancel(cancel) => {
                    self.consumers.retain(|(channel, tag)| {
                        (*channel, tag) != (id.channel(), &cancel.consumer_tag)
                    });
                    server.accept(id)?;
                }
                Method::BasicGet(_) | Method::TxSelect(_) => {
                    server.refuse(
                        id,
                        ReplyCode::NOT_IMPLEMENTED,
                        "this server only echoes to consumers",
                        now,
                    )?;
                }
                _ => server.accept(id)?,
            },
            Event::Publish(publish) if self.waiting_bytes > MAX_WAITING => {
                let (method, code) = (MethodKind::BasicPublish, ReplyCode::CONTENT_TOO_LARGE);
                server.refuse_method(
                    publish.channel,
                    method,
                    code,
                    "too many messages await a consumer",
                    now,
                )?;
            }
            Event::Publish(publish) => {
                publish.id.map_or(Ok(()), |id| server.confirm(id))?;
                self.waiting_bytes += publish.size();
                self.waiting.push_back(publish.message.into_owned());
            }
            Event::ChannelClosed { channel, .. } => {
                self.consumers.retain(|consumer| consumer.0 != channel)
            }
            _ => {}
        }
        self.deliver(server);
        Ok(())
    }

    fn deliver(&mut self, server: &mut Server) {
        while let (Some((channel, tag)), Some(message)) =
            (self.consumers.last(), self.waiting.front())
        {
            let method = BasicDeliver::new(tag, message.exchange(), message.routing_key());
            match server.deliver(*channel, method, message) {
                Ok(_) => {
                    self.waiting_bytes -= self.waiting.pop_front().map_or(0, |sent| sent.size())
                }
                // The output is full or the consumer is closing, so the message keeps waiting.
                Err(_) => break,
            }
        }
    }
}
