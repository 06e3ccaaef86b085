//! A broker on a TCP port: the embedded one, or RabbitMQ.

use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;

use super::*;

/// A name that no other test or run uses.
pub fn fresh() -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros();
    format!("t{time}-{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

pub struct Site {
    uri: Uri,
    broker: Option<Broker>,
}

impl Site {
    pub fn embedded() -> Self {
        Self::with_config(Config::new())
    }

    pub fn with_config(config: Config) -> Self {
        let broker = Broker::with_config(config).unwrap();
        Self { uri: broker.url().parse().unwrap(), broker: Some(broker) }
    }

    pub fn rabbitmq() -> Self {
        let url = std::env::var("AMQP_URL");
        let url = url.expect("AMQP_URL must name a RabbitMQ; see scripts/with-rabbitmq");
        Self { uri: url.parse().unwrap(), broker: None }
    }

    pub fn broker(&self) -> &Broker {
        self.broker.as_ref().unwrap()
    }

    pub fn is_rabbitmq(&self) -> bool {
        self.broker.is_none()
    }

    pub fn is_rabbitmq_3(&self) -> bool {
        let properties = self.dial().greet().server_properties;
        self.is_rabbitmq() && properties.get("version").unwrap().as_str().unwrap().starts_with("3.")
    }

    /// How a mistake ends that RabbitMQ answers only by dropping the socket.
    pub fn dropped_or(&self, code: u16) -> Ending {
        if self.is_rabbitmq() { Dropped } else { Hard(code) }
    }

    /// A socket on which nothing has been said.
    pub fn dial(&self) -> Peer {
        let socket = TcpStream::connect((self.uri.host.as_str(), self.uri.port)).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Peer::new(socket, self.uri.config.clone())
    }

    /// A connection with channel 1 open.
    pub fn connect(&self) -> Peer {
        self.dial().open().unwrap()
    }
}
