//! A client that reads and writes only when it is told to.

use std::io::{Read, Write};
use std::net::TcpStream;

use amqp_sansio::client::Event;
use amqp_sansio::{ChannelId, Client, ClientConfig, Instant, Method};

pub struct Raw {
    pub socket: TcpStream,
    pub core: Client,
    pub channel: ChannelId,
}

impl Raw {
    /// Opens a connection and a channel.
    pub fn open(address: &str, config: &ClientConfig) -> Self {
        let core = Client::new(config, Instant::ZERO).unwrap();
        let socket = TcpStream::connect(address).unwrap();
        let mut raw = Self { socket, core, channel: ChannelId::CONNECTION };
        raw.until(|event| matches!(event, Event::Opened));
        raw.channel = raw.core.open_channel().unwrap();
        raw
    }

    pub fn call<'m>(&mut self, method: impl Into<Method<'m>>) {
        let request = self.core.request(self.channel, method).unwrap();
        self.until(|event| matches!(event, Event::Reply { request: r, .. } if *r == request));
    }

    /// Fails if the socket's write timeout passes.
    pub fn flush(&mut self) -> std::io::Result<()> {
        while self.core.has_output() {
            let written = self.socket.write(self.core.output())?;
            self.core.advance_output(written);
        }
        Ok(())
    }

    /// Events that came in the same read as the wanted one are shown to `is_wanted` too.
    pub fn until(&mut self, mut is_wanted: impl FnMut(&Event<'_>) -> bool) {
        let (mut buffer, mut has_come) = (vec![0; 64 << 10], false);
        while !has_come {
            self.flush().unwrap();
            let count = self.socket.read(&mut buffer).unwrap();
            assert!(count > 0, "the socket was closed");
            let mut input = &buffer[..count];
            while let Some(event) = self.core.receive(&mut input, Instant::ZERO).unwrap() {
                has_come |= is_wanted(&event);
            }
        }
    }
}
