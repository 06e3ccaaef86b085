//! What the engine needs of a role.

use std::task::Context;

use amqp_sansio::{Connection, Instant, Output, Role};

use super::{BoxFuture, Effects, Transport};
use crate::{Error, Result};

/// What a waiter needs to hear of. `T` is what only its role knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Topic<T> {
    /// The send buffer has room.
    Room,
    /// There is an event for the application.
    Event,
    /// The driver has stopped, and the socket is closed.
    Stopped,
    Role(T),
}

/// Why an attempt at a call gave no value.
pub(crate) enum NotDone<T> {
    Wait(Topic<T>),
    Failed(Error),
}

impl<T> From<Error> for NotDone<T> {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// A role's pure state, as the engine sees it. All of this runs under the lock, so it must not log,
/// wake or call anything of the application's.
pub(crate) trait Machine: Send + 'static {
    type Role: Role;
    type Topic: Copy + Ord + Send;

    /// The present connection.
    fn connection(&self) -> &Connection<Self::Role>;
    fn handle_input(&mut self, input: &[u8], now: Instant);
    /// `cause` is `None` if the peer has simply gone.
    fn handle_eof(&mut self, cause: Option<Error>, now: Instant);
    fn deadline(&self) -> Option<Instant>;
    fn handle_timeout(&mut self, now: Instant);
    fn take_output(&mut self, batch: &mut Output);
    fn advance_output(&mut self, count: usize);
    /// Whether the send buffer takes another message.
    fn has_room(&self) -> bool;
    fn wants_input(&self) -> bool;
    fn pause_input(&mut self, paused: bool, now: Instant);
    /// Whether a call waits for the peer's answer.
    fn is_input_awaited(&self) -> bool;

    /// Whether [`report`](Self::report) has anything.
    fn has_news(&self) -> bool;
    /// Says who is to be woken, what is to be logged, and what the driver is to do.
    fn report(&mut self, effects: &mut Effects<Self::Topic>);
    fn timeout_error(&self, topic: Self::Topic) -> Error;
    /// The topic under which a wait for [`Topic::Room`] is explained.
    const ROOM: Self::Topic;

    /// Whether messages could be lost if the socket were dropped with no close.
    fn has_messages_at_risk(&self) -> bool;
    /// Begins a graceful close.
    fn close(&mut self, now: Instant);
    fn is_closing(&self) -> bool;
    /// Keeps a close from timing out before `until`.
    fn extend_close(&mut self, until: Instant);
    /// Ends for good and at once.
    fn abort(&mut self, cause: Error);
    /// Whether it has ended for good, and not only its present connection.
    fn is_finished(&self) -> bool;
}

/// The driver's work that takes the application's code or the network, and so runs outside the lock.
pub(crate) trait Connector: Send + 'static {
    fn open(&mut self, endpoint: usize) -> BoxFuture<Result<Transport>>;

    /// Goes on with fetching credentials and answering challenges.
    fn poll_login(&mut self, _: &mut Context<'_>) {}
}

/// A stream that is opened once.
impl Connector for Option<BoxFuture<Result<Transport>>> {
    fn open(&mut self, _: usize) -> BoxFuture<Result<Transport>> {
        self.take().unwrap_or_else(|| Box::pin(async { Err(Error::DriverStopped) }))
    }
}
