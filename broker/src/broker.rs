use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use amqp_sansio::method::QueueDeclare;
use amqp_sansio::{Content, Message, ReplyCode};
use async_executor::Executor;
use async_io::Async;
use futures_lite::FutureExt;

use crate::listener::{self, Shared};
use crate::{Config, Model, Pipe, QueueInfo, QueueName, Refusal};

/// A running broker. Dropping it closes its connections and frees its port.
pub struct Broker {
    shared: Arc<Shared>,
    executor: Arc<Executor<'static>>,
    address: SocketAddr,
    scheme: &'static str,
    thread: Option<JoinHandle<()>>,
}

impl Broker {
    /// Starts a broker on a free loopback port, where guest/guest may use the virtual host `/`.
    pub fn start() -> io::Result<Self> {
        Self::with_config(Config::new())
    }

    /// Starts a broker with this configuration.
    pub fn with_config(config: Config) -> io::Result<Self> {
        let mut model = Model::new(config.clone())
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
        model.set_epoch(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let socket = Async::<TcpListener>::bind(config.address)?;
        let address = socket.get_ref().local_addr()?;
        #[cfg(feature = "tls")]
        let scheme = if config.tls.is_some() { "amqps" } else { "amqp" };
        #[cfg(not(feature = "tls"))]
        let scheme = "amqp";

        let (shared, executor) = (Shared::new(model), Arc::new(Executor::new()));
        let run = {
            let (shared, executor) = (shared.clone(), executor.clone());
            move || {
                let accept = listener::accept(socket, config, shared.clone(), &executor);
                async_io::block_on(executor.run(shared.keep_time().or(accept)));
            }
        };
        let thread = Some(std::thread::Builder::new().name("amqp-broker".into()).spawn(run)?);
        tracing::info!(%address, "listening; everything is held in memory, and lost when the broker stops");
        Ok(Self { shared, executor, address, scheme, thread })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL with which guest connects to `/` from this machine.
    pub fn url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        format!("{}://guest:guest@{address}/%2f", self.scheme)
    }

    /// A connection in memory, for a runtime's `connect_stream`. The blocking one takes it in a
    /// `Transport::new`.
    pub fn pipe(&self) -> Pipe {
        let (client, server) = Pipe::pair();
        self.executor.spawn(listener::serve(server, None, self.shared.clone())).detach();
        client
    }
}

macro_rules! from_model {
    ($(fn $name:ident $(<$($lifetime:lifetime),*>)? ($($arg:ident: $type:ty),*) $(-> $output:ty)?;)*) => {
        impl Broker {$(
            #[doc = concat!("See [`Model::", stringify!($name), "`].")]
            pub fn $name$(<$($lifetime),*>)?(&self, $($arg: $type),*) $(-> $output)? {
                self.shared.with(|model| model.$name($($arg),*))
            }
        )*}
    };
}

from_model! {
    fn queues() -> Vec<QueueInfo>;
    fn queue<'n>(name: impl Into<QueueName<'n>>) -> Option<QueueInfo>;
    fn messages<'n>(queue: impl Into<QueueName<'n>>) -> Result<Vec<Message<'static>>, Refusal>;
    fn declare_queue(virtual_host: &str, declare: QueueDeclare<'_>) -> Result<(), Refusal>;
    fn seed<'n, 'c>(queue: impl Into<QueueName<'n>>, content: impl Into<Content<'c>>) -> Result<(), Refusal>;
    fn connection_count() -> usize;
    fn memory_used() -> usize;
    fn advance_clock(by: Duration);
    fn nack_publishes(count: u64);
    fn block(reason: &str);
    fn unblock();
    fn close_connections(code: ReplyCode, text: &str);
    fn cut_connections();
    fn go_silent(is_silent: bool);
    fn restart();
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.shared.stop();
        if let Some(Err(panic)) = self.thread.take().map(JoinHandle::join)
            && !std::thread::panicking()
        {
            std::panic::resume_unwind(panic);
        }
    }
}

impl std::fmt::Debug for Broker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Broker").field("address", &self.address).finish_non_exhaustive()
    }
}
