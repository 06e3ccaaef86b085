//! A loopback TCP relay in front of the broker, which breaks the network for one scenario alone.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use amqp_sansio_adapters::Uri;
use amqp_sansio_adapters::socket2::{Domain, Socket, Type};

/// What becomes of a new connection.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Admission {
    #[default]
    Forward,
    HangUp,
    NeverAnswer,
}

/// Which bytes of a link pass. The rest vanish, and so does the end of input.
#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    BothWays,
    ToBrokerOnly,
    Silent,
}

struct Link {
    client: TcpStream,
    broker: Option<TcpStream>,
    flow: Flow,
}

#[derive(Default)]
struct Network {
    admission: Admission,
    links: Vec<Link>,
    /// All that clients have written.
    heard: Vec<u8>,
    is_gone: bool,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Network>>);

pub struct Relay {
    /// The broker's URL, with the relay's address in it.
    pub url: String,
    pub address: SocketAddr,
    broker: Uri,
    socket: Socket,
    shared: Shared,
}

impl Relay {
    pub fn to(url: &str) -> Self {
        let relay = Self::refusing(url);
        relay.listen();
        relay
    }

    /// It holds its port, so that no stranger is dialled, but does not [`listen`](Self::listen) yet.
    pub fn refusing(url: &str) -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        let address = socket.local_addr().unwrap().as_socket().unwrap();
        let broker: Uri = url.parse().unwrap();
        let direct = format!("{}:{}", broker.host, broker.port);
        assert!(url.contains(&direct), "the broker's URL must name its port");
        let url = url.replacen(&direct, &address.to_string(), 1);
        Self { url, address, broker, socket, shared: Shared::default() }
    }

    pub fn listen(&self) {
        self.socket.listen(128).unwrap();
        let (socket, shared) = (self.socket.try_clone().unwrap(), self.shared.clone());
        let broker = self.broker.clone();
        std::thread::spawn(move || {
            while let Ok((client, _)) = socket.accept()
                && !shared.lock().is_gone
            {
                shared.admit(client.into(), &broker);
            }
        });
    }

    pub fn admit(&self, admission: Admission) {
        self.shared.lock().admission = admission;
    }

    /// Applies to the links that there are now.
    pub fn set_flow(&self, flow: Flow) {
        self.shared.lock().links.iter_mut().for_each(|link| link.flow = flow);
    }

    /// Ends the links that there are now, at both ends.
    pub fn cut(&self) {
        self.end_links(|link| link.broker.iter().chain([&link.client]).collect());
    }

    /// Ends them for the clients only, so that the broker takes them to be alive.
    pub fn strand(&self) {
        self.end_links(|link| vec![&link.client]);
    }

    /// Lets the broker see the end of the stranded ones.
    pub fn release_stranded(&self) {
        let network = self.shared.lock();
        let stranded = network.links.iter().filter(|link| link.flow == Flow::Silent);
        stranded.flat_map(|link| &link.broker).for_each(hang_up);
    }

    fn end_links(&self, ends: impl Fn(&Link) -> Vec<&TcpStream>) {
        for link in &mut self.shared.lock().links {
            link.flow = Flow::Silent;
            ends(link).into_iter().for_each(hang_up);
        }
    }

    /// How many connections it has taken and not hung up on at once.
    pub fn links(&self) -> usize {
        self.shared.lock().links.len()
    }

    pub fn has_heard(&self, text: &str) -> bool {
        self.shared.lock().heard.windows(text.len()).any(|bytes| bytes == text.as_bytes())
    }
}

fn hang_up(end: &TcpStream) {
    let _ = end.shutdown(Shutdown::Both);
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.lock().is_gone = true;
        self.cut();
        // This wakes the thread that accepts.
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Network> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn admit(&self, client: TcpStream, broker: &Uri) {
        let mut network = self.lock();
        match network.admission {
            Admission::HangUp => {}
            Admission::NeverAnswer => {
                network.links.push(Link { client, broker: None, flow: Flow::Silent });
            }
            Admission::Forward => {
                let Ok(broker) = TcpStream::connect((&*broker.host, broker.port)) else { return };
                for (from, to, is_to_broker) in
                    [(&client, &broker, true), (&broker, &client, false)]
                {
                    to.set_nodelay(true).unwrap();
                    let ends = [from, to].map(|end| end.try_clone().unwrap());
                    let (shared, link) = (self.clone(), network.links.len());
                    std::thread::spawn(move || shared.pump(link, ends, is_to_broker));
                }
                network.links.push(Link { client, broker: Some(broker), flow: Flow::BothWays });
            }
        }
    }

    fn pump(&self, link: usize, [mut from, mut to]: [TcpStream; 2], is_to_broker: bool) {
        let mut buffer = [0; 16 << 10];
        loop {
            let count = from.read(&mut buffer).unwrap_or(0);
            let mut network = self.lock();
            if is_to_broker {
                network.heard.extend(&buffer[..count]);
            }
            let flow = network.links[link].flow;
            drop(network);
            let passes = flow == Flow::BothWays || (flow == Flow::ToBrokerOnly && is_to_broker);
            match (count, passes) {
                (0, true) => return drop(to.shutdown(Shutdown::Write)),
                (0, false) => return,
                (_, true) => drop(to.write_all(&buffer[..count])),
                (_, false) => {}
            }
        }
    }
}
