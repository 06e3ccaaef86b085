use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::backend::Shared;
use crate::engine::Ticket;
use crate::{ConnectionEvent, Result};

/// A listener for [`ConnectionEvent`]s. It is also a `Stream`.
///
/// It does not keep the connection alive, and stalls nothing if it is not read.
pub struct Events {
    pub(crate) shared: Arc<Shared>,
    key: u64,
    ticket: Ticket,
}

impl Events {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let key = shared.with(|machine| {
            machine.session.set_returns_heard(true);
            machine.listeners.add()
        });
        Self { shared, key, ticket: Ticket::default() }
    }

    /// Waits for the next event. Gives `None` once the connection has ended. Cancel-safe.
    pub async fn recv(&mut self) -> Option<ConnectionEvent> {
        self.recv_timeout(Duration::MAX).await.ok().flatten()
    }

    /// Like [`recv`](Self::recv), but fails with [`Error::Timeout`](crate::Error::Timeout) if nothing
    /// comes in time. Cancel-safe.
    pub async fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<ConnectionEvent>> {
        self.shared.wait(timeout, |machine| machine.listeners.next(self.key)).await
    }
}

impl futures_core::Stream for Events {
    type Item = ConnectionEvent;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<ConnectionEvent>> {
        let Self { shared, key, ticket } = self.get_mut();
        shared
            .poll(ticket, cx, Duration::MAX, |machine| machine.listeners.next(*key))
            .map(|next| next.ok().flatten())
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.shared.leave(&mut self.ticket);
        self.shared.with(|machine| {
            machine.session.set_returns_heard(machine.listeners.remove(self.key));
        });
    }
}

impl std::fmt::Debug for Events {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}
