//! The client's handles. Each call locks the [`Session`], calls it, and waits if it says so.

mod channel;
mod connection;
mod consumer;
mod delivery;
mod events;
mod publish;
mod rpc;

pub use channel::{Channel, Queue};
pub use connection::Connection;
pub use consumer::{Consumer, ConsumerEnd};
pub use delivery::{Delivery, SettlementProbe};
pub use events::Events;
pub use publish::Confirmation;
pub use rpc::RpcClient;

use std::time::Duration;

use amqp_sansio::session::{self, Session};

use crate::backend::Shared;

impl Shared {
    #[inline(always)]
    fn session<T>(&self, work: impl FnOnce(&mut Session) -> T) -> T {
        self.with(|machine| work(&mut machine.session))
    }

    /// Repeats a call on the session for as long as it is pending, up to `timeout`.
    #[inline]
    fn call<T>(
        &self,
        timeout: Duration,
        mut call: impl FnMut(&mut Session) -> session::Result<T>,
    ) -> impl Future<Output = crate::Result<T>> {
        self.wait(timeout, move |machine| Ok(call(&mut machine.session)?))
    }

    async fn ended(&self, channel: amqp_sansio::ChannelId) -> crate::Error {
        let ended = self.call(Duration::MAX, |session| session.poll_ended(channel)).await;
        ended.map_or_else(|error| error, Into::into)
    }

    /// Has `undo` run on the session and the value when the result is dropped.
    fn guard<T>(&self, value: T, undo: fn(&mut Session, &mut T)) -> Guard<'_, T> {
        Guard { shared: self, value, undo }
    }
}

struct Guard<'a, T> {
    shared: &'a Shared,
    value: T,
    undo: fn(&mut Session, &mut T),
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        self.shared.session(|session| (self.undo)(session, &mut self.value));
    }
}
