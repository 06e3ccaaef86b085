//! From a URI to a stream: the name lookup, each address in turn, then TLS.

use std::future::poll_fn;
use std::io::{self, IoSlice, Read, Write};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use amqp_sansio::Uri;
use amqp_sansio::session::Level;
use futures_io::{AsyncRead, AsyncWrite};
use socket2::SockRef;

use super::close_watch::SocketId;
use super::{BoxStream, Runtime, Socket, Transport, background, unblock};
use crate::tls::ClientSettings;
use crate::{Error, Result};

/// The most that an address gets while others are still to be tried.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Dialler {
    pub(crate) runtime: Arc<dyn Runtime>,
    pub(crate) tls: ClientSettings,
}

/// Sets the options of a TCP socket that is to carry a connection.
pub(crate) fn configure(socket: SockRef<'_>) -> io::Result<()> {
    if cfg!(shuttle) {
        // The checker's sockets are not TCP.
        return Ok(());
    }
    socket.set_tcp_nodelay(true)
}

impl Dialler {
    /// Wraps `stream` in TLS if the URI asks for it. Without a stream, it dials one. `name` is the
    /// endpoint's, for errors.
    pub(crate) async fn open(
        self,
        uri: Uri,
        name: Arc<str>,
        stream: Option<BoxStream>,
    ) -> Result<Transport> {
        let connector = self.tls.connector(&uri).await?;
        let bypass = Arc::<AtomicBool>::default();
        let can_bypass = stream.is_none() && self.runtime.allows_direct_io();
        let mut id = None;
        let opened = async {
            let stream = match stream {
                Some(stream) => stream,
                None => {
                    let socket = self.dial(&uri).await?;
                    id = Some(SocketId::of(&socket.system()));
                    Box::pin(Dialled { socket, bypass: bypass.clone() })
                }
            };
            connector.secure(stream).await
        };
        match opened.await {
            Ok(stream) => {
                Ok(Transport { stream, bypass: can_bypass.then_some(bypass), socket: id })
            }
            Err(cause) => Err(Error::Connect { endpoint: name, cause: cause.into() }),
        }
    }

    async fn dial(&self, uri: &Uri) -> io::Result<Box<dyn Socket>> {
        let target = (uri.host.clone(), uri.port);
        let addresses: Vec<SocketAddr> = match uri.host.parse::<IpAddr>() {
            Ok(address) => vec![(address, uri.port).into()],
            Err(_) => unblock(move || target.to_socket_addrs().map(Vec::from_iter)).await??,
        };
        let Some((last, others)) = addresses.split_last() else {
            return Err(io::Error::new(io::ErrorKind::NotFound, "the host has no address"));
        };
        // An address that never answers must leave time for the rest.
        let share =
            uri.config.handshake_timeout / u32::try_from(addresses.len()).unwrap_or(u32::MAX);
        for address in others {
            let mut timer =
                self.runtime.sleep_until(self.runtime.now() + share.min(ADDRESS_TIMEOUT));
            let mut attempt = std::pin::pin!(self.connect(*address));
            let attempt = poll_fn(|cx| match attempt.as_mut().poll(cx) {
                Poll::Pending => {
                    timer.as_mut().poll(cx).map(|()| Err(io::ErrorKind::TimedOut.into()))
                }
                done => done,
            });
            match attempt.await {
                Ok(socket) => return Ok(socket),
                Err(error) => {
                    background::log(Level::Debug, format!("cannot reach {address}: {error}"))
                }
            }
        }
        self.connect(*last).await
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<Box<dyn Socket>> {
        let socket = self.runtime.connect(address).await?;
        configure(socket.system())?;
        Ok(socket)
    }
}

/// A runtime's socket, which is used with plain system calls while `bypass` is set.
struct Dialled {
    socket: Box<dyn Socket>,
    bypass: Arc<AtomicBool>,
}

fn directly<T>(result: io::Result<T>) -> Poll<io::Result<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
        result => Poll::Ready(result),
    }
}

impl AsyncRead for Dialled {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if self.bypass.load(Ordering::Relaxed) {
            return directly((&*self.socket.system()).read(buffer));
        }
        Pin::new(&mut *self.socket).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Dialled {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match slices {
            _ if self.bypass.load(Ordering::Relaxed) => {
                directly((&*self.socket.system()).write_vectored(slices))
            }
            [only] => Pin::new(&mut *self.socket).poll_write(cx, only),
            _ => Pin::new(&mut *self.socket).poll_write_vectored(cx, slices),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.socket.system().shutdown(std::net::Shutdown::Write))
    }
}
