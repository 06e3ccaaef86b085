//! Two ends joined, which is also the quick way to an open end.

use super::*;

/// A client and a server joined in memory.
pub struct Pair {
    pub client: ClientEnd,
    pub server: ServerEnd,
}

impl Pair {
    /// Nothing has been sent yet.
    pub fn new(client: &ClientConfig, server: &ServerConfig) -> Self {
        Self { client: ClientEnd::new(client), server: ServerEnd::new(server) }
    }

    /// The handshake is done.
    #[track_caller]
    pub fn open(client: &ClientConfig, server: &ServerConfig) -> Self {
        let mut pair = Self::new(client, server);
        assert_eq!(pair.serve().client.event(), ClientEvent::Opened);
        pair.server.forget();
        pair
    }

    /// Opens a channel, and gives the client's and the server's id for it.
    #[track_caller]
    pub fn channel(&mut self) -> (ChannelId, ChannelId) {
        let id = self.client.open_channel().unwrap();
        assert_eq!(self.exchange().client.event(), ClientEvent::ChannelOpened(id));
        (id, must_match!(self.server.event(), ServerEvent::ChannelOpened(served) => served))
    }

    /// Moves bytes until both are silent. The server's application answers nothing.
    pub fn exchange(&mut self) -> &mut Self {
        self.pump(|server, bytes| server.feed(bytes))
    }

    /// Like `exchange`, with an application that agrees to everything.
    pub fn serve(&mut self) -> &mut Self {
        self.pump(|server, bytes| server.serve(bytes))
    }

    fn pump(&mut self, read: fn(&mut ServerEnd, Vec<u8>) -> &mut ServerEnd) -> &mut Self {
        while self.client.has_output() || self.server.has_output() {
            // Both write before either reads, so that what is sent at one time crosses.
            let (up, down) = (self.client.written(), self.server.written());
            read(&mut self.server, up);
            self.client.feed(down);
        }
        self
    }

    pub fn run_until(&mut self, end: Instant) -> &mut Self {
        while self.client.now < end {
            let deadlines = [self.client.deadline(), self.server.deadline()];
            let next = deadlines.into_iter().flatten().fold(end, Instant::min);
            self.client.run_until(next);
            self.server.run_until(next);
            self.exchange();
        }
        self
    }
}

/// An open pair with channel 1, by the client's and the server's id.
pub fn pair_with(client: ClientConfig, server: ServerConfig) -> (Pair, ChannelId, ChannelId) {
    let mut pair = Pair::open(&client, &server);
    let (channel, served) = pair.channel();
    (pair, channel, served)
}

pub fn pair() -> (Pair, ChannelId, ChannelId) {
    pair_with(ClientConfig::new(), ServerConfig::new())
}

/// An open client with channel 1, whose server the test scripts.
pub fn client_with(config: ClientConfig) -> (ClientEnd, ChannelId) {
    let (pair, channel, _) = pair_with(config, ServerConfig::new());
    (pair.client, channel)
}

pub fn client() -> (ClientEnd, ChannelId) {
    client_with(ClientConfig::new())
}

/// An open server with channel 1, whose client the test scripts.
pub fn server_with(config: ServerConfig) -> (ServerEnd, ChannelId) {
    let (pair, _, served) = pair_with(ClientConfig::new(), config);
    (pair.server, served)
}

pub fn server() -> (ServerEnd, ChannelId) {
    server_with(ServerConfig::new())
}
