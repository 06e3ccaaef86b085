//! The handles on async-std, which is discontinued upstream but supported here.

pub use crate::async_io::AsyncIo;

fn spawn(driver: crate::Driver) {
    async_std::task::spawn(driver);
}

crate::entry_points::entry_points!(
    AsyncIo,
    async_std::net::TcpStream,
    crate::Stream,
    std::convert::identity
);
