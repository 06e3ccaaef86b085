//! Makes a schedule's sockets. Whatever address is dialled, the test's peer answers.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use socket2::SockRef;

use super::socket::{Readiness, Socket};

#[derive(Default)]
struct Network {
    is_narrow: bool,
    open: Vec<Arc<Readiness>>,
    incoming: VecDeque<Socket>,
    acceptor: Option<Waker>,
    /// The sockets that [`pair`] has given out as plain descriptors.
    lent: BTreeMap<RawFd, Socket>,
}

thread_local! {
    /// The wakers that a failed schedule leaves must not be dropped outside it.
    static NETWORK: RefCell<ManuallyDrop<Network>> = RefCell::default();
}

pub(super) fn reset(is_narrow: bool) {
    NETWORK.set(ManuallyDrop::new(Network { is_narrow, ..Network::default() }));
}

/// Connects to the peer.
pub fn dial() -> Socket {
    let (near, far) = UnixStream::pair().expect("a pair of sockets");
    let (own, peer) = <(Arc<Readiness>, Arc<Readiness>)>::default();
    let acceptor = NETWORK.with_borrow_mut(|network| {
        for stream in [&near, &far] {
            stream.set_nonblocking(true).expect("a non-blocking socket");
            // The kernel raises a size to its minimum.
            let size = if network.is_narrow { 1 } else { 128 << 10 };
            SockRef::from(stream).set_send_buffer_size(size).expect("a send buffer");
        }
        network.open.extend([own.clone(), peer.clone()]);
        network.incoming.push_back(Socket { stream: far, own: peer.clone(), peer: own.clone() });
        network.acceptor.take()
    });
    acceptor.into_iter().for_each(Waker::wake);
    Socket { stream: near, own, peer }
}

/// Like [`dial`], for [`connect_stream`](crate::blocking::connect_stream).
pub fn pair() -> UnixStream {
    let socket = dial();
    let stream = socket.stream.try_clone().expect("a second descriptor");
    NETWORK.with_borrow_mut(|network| network.lent.insert(stream.as_raw_fd(), socket));
    stream
}

pub(super) fn take_back(stream: OwnedFd) -> Socket {
    let socket = NETWORK.with_borrow_mut(|network| network.lent.remove(&stream.as_raw_fd()));
    socket.expect("a stream from `pair`")
}

/// Gives the peer's end of the next connection.
pub fn poll_accept(cx: &Context<'_>) -> Poll<Socket> {
    NETWORK.with_borrow_mut(|network| {
        network.acceptor = Some(cx.waker().clone());
        network.incoming.pop_front().map_or(Poll::Pending, Poll::Ready)
    })
}

/// How many sockets have not been dropped, at either end.
pub fn open_sockets() -> usize {
    NETWORK.with_borrow(|network| network.open.len())
}

pub(super) fn on_closed(socket: &Arc<Readiness>) {
    NETWORK.with_borrow_mut(|network| network.open.retain(|other| !Arc::ptr_eq(other, socket)));
}

pub(super) fn disturb_all() {
    let open = NETWORK.with_borrow(|network| network.open.clone());
    open.iter().for_each(|socket| socket.disturb());
}
