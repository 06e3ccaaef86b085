//! The handles on smol.
//!
//! Drivers are spawned on smol's global executor. For an executor of your own, use
//! [`Connection::dial`](crate::Connection::dial) with [`AsyncIo`].

pub use crate::async_io::AsyncIo;

fn spawn(driver: crate::Driver) {
    smol::spawn(driver).detach();
}

crate::entry_points::entry_points!(
    AsyncIo,
    smol::net::TcpStream,
    crate::Stream,
    std::convert::identity
);
