//! A proxy made of both roles, to stand between a client and the broker.

use amqp_sansio::{
    ChannelId, Client, Error, Fault, Instant, Limits, Server, ServerConfig, Side, client, server,
};

use crate::site::client_config;
use crate::tap::{FRAME_MAX, Tap, handle_timeout};

pub struct Proxy {
    server: Server,
    client: Client,
    /// Each channel's id in the server, and in the client.
    links: Vec<(ChannelId, ChannelId)>,
    taps: [Tap; 2],
    /// How many of the two handshakes are ready for the virtual host to be accepted.
    ready: u8,
}

impl Proxy {
    pub fn new(now: Instant) -> Self {
        // Most letters are shorter than this, and the rest go through in pieces.
        let limits = Limits::new().stream_bodies_over(100);
        let config = ServerConfig::new().frame_max(FRAME_MAX).defer_closes(true).limits(limits);
        Self {
            server: Server::new(&config, now).unwrap(),
            client: Client::new(&client_config().limits(limits), now).unwrap(),
            links: vec![(ChannelId::CONNECTION, ChannelId::CONNECTION)],
            taps: [Tap::new(Side::Client), Tap::new(Side::Server)],
            ready: 0,
        }
    }

    /// Takes bytes from the application, and gives what there is for the broker.
    pub fn upward(&mut self, mut input: &[u8], now: Instant, is_damaged: bool) -> Vec<u8> {
        while let Some(event) = next(self.server.receive(&mut input, now), is_damaged) {
            match event {
                server::Event::Login(_) => self.server.accept_login().unwrap(),
                server::Event::VirtualHost(_) => self.note_ready(),
                server::Event::ChannelOpened(channel) => {
                    self.links.extend(self.client.open_channel().map(|opened| (channel, opened)));
                }
                event => {
                    if let Some((from, command)) = event.into_command()
                        && let Some((_, to)) = self.links.iter().find(|link| link.0 == from)
                    {
                        check(self.client.relay(*to, &command, now), is_damaged);
                    }
                }
            }
        }
        self.taps[0].drain(&mut self.client)
    }

    /// Takes bytes from the broker, and gives what there is for the application.
    pub fn downward(&mut self, mut input: &[u8], now: Instant, is_damaged: bool) -> Vec<u8> {
        while let Some(event) = next(self.client.receive(&mut input, now), is_damaged) {
            if let client::Event::Opened = event {
                self.note_ready();
            } else if let Some((from, command)) = event.into_command()
                && let Some((to, _)) = self.links.iter().find(|link| link.1 == from)
            {
                check(self.server.relay(*to, &command, now), is_damaged);
            }
        }
        self.taps[1].drain(&mut self.server)
    }

    pub fn tick(&mut self, now: Instant) {
        handle_timeout(&mut self.server, now);
        handle_timeout(&mut self.client, now);
    }

    pub fn is_over(&self) -> bool {
        self.server.is_finished() || self.server.failure().or(self.client.failure()).is_some()
    }

    fn note_ready(&mut self) {
        self.ready += 1;
        if self.ready == 2 {
            _ = self.server.accept_virtual_host();
        }
    }
}

fn next<E: std::fmt::Debug>(received: Result<Option<E>, Error>, is_damaged: bool) -> Option<E> {
    let is_excused =
        is_damaged || matches!(received, Err(Error::Violation(Fault::NotImplemented(_))));
    assert!(is_excused || !matches!(received, Err(Error::Violation(_))), "{received:?}");
    received.ok()?.inspect(|event| crate::trace(format_args!("proxy got {event:?}")))
}

/// What crosses a close has nowhere to go. Anything else must be passed on.
fn check(relayed: Result<(), Error>, is_damaged: bool) {
    match relayed {
        Err(Error::Misuse(Fault::ChannelNotOpen(_))) => {}
        Err(error @ (Error::Misuse(_) | Error::TryLater(_) | Error::Full(_))) => {
            assert!(is_damaged, "{error}")
        }
        _ => {}
    }
}
