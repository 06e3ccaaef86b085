//! The handles' side of recovery: dialling and fetching credentials when the core asks, and telling
//! those who wait.

use std::io;
use std::sync::Arc;

use amqp_sansio::recovery::{Credentials, Entity, Event};
use amqp_sansio::{Instant, TextRef, Uri};

use super::state::State;
use super::{ConnectionEvent, ConsumerEnd, Shared, connection};
use crate::engine::{BoxStream, Dialler, Errands, Step, Topic, endpoint_name};
use crate::{BoxFuture, Error, Result};

/// What a call that times out during an outage was waiting for.
pub(super) const RECOVERY: &str = "the connection to be recovered";

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Provider(
    pub(crate) Arc<dyn Fn() -> BoxFuture<Result<Credentials, BoxError>> + Send + Sync>,
);

impl Provider {
    async fn supply(self, shared: Arc<Shared>) -> Result<()> {
        // A lifetime counts from before the asking, or a slow provider would eat into the margin.
        let asked = shared.now();
        let credentials = self.0().await.map_err(|error| Error::Credentials(error.into()))?;
        shared.with(|state| {
            state.core.set_credentials(&credentials, asked);
            state.hub.nudge_driver();
        });
        Ok(())
    }
}

impl std::fmt::Debug for Provider {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Provider")
    }
}

pub(super) struct ClientErrands {
    pub(super) shared: Arc<Shared>,
    pub(super) dialler: Dialler,
    pub(super) endpoints: Vec<Uri>,
    /// The caller's own, to use in place of dialling.
    pub(super) stream: Option<BoxStream>,
    pub(super) provider: Option<Provider>,
    /// When the last refresh began.
    pub(super) asked: Instant,
}

impl Errands for ClientErrands {
    fn open(&mut self, endpoint: usize) -> BoxFuture<Result<BoxStream>> {
        let supply = self.provider.clone().map(|provider| provider.supply(self.shared.clone()));
        let open = self.dialler.clone().open(self.endpoints[endpoint].clone(), self.stream.take());
        let (shared, endpoint) = (self.shared.clone(), endpoint_name(&self.endpoints[endpoint]));
        Box::pin(async move {
            // If the attempt's deadline passes, the stage that it has reached is to blame.
            let blame = |error| shared.with(|state| state.transport_error = Some(error));
            let timed_out = Arc::new(io::Error::from(io::ErrorKind::TimedOut));
            if let Some(supply) = supply {
                blame(Error::Credentials(timed_out.clone()));
                supply.await?;
            }
            blame(Error::Connect { endpoint, cause: timed_out });
            open.await
        })
    }

    fn refresh(&mut self, is_under_way: bool) -> Option<BoxFuture<()>> {
        let now = self.shared.now();
        if is_under_way && now - self.asked < self.endpoints[0].config.handshake_timeout {
            return None;
        }
        self.asked = now;
        let supply = self.provider.clone()?.supply(self.shared.clone());
        Some(Box::pin(async {
            if let Err(error) = supply.await {
                tracing::warn!(%error, "cannot refresh the credentials; trying again soon");
            }
        }))
    }
}

impl connection::Handle {
    /// Runs `begin` as soon as the connection takes commands, unless the caller chose not to wait.
    pub(super) async fn when_open<T>(
        &self,
        mut begin: impl FnMut(&mut State) -> Result<T>,
    ) -> Result<T> {
        let step = |state: &mut State| match begin(state) {
            Err(Error::Recovering) if state.settings.waits_out_outages => {
                Step::Wait(Topic::Connection)
            }
            result => Step::Done(result),
        };
        self.shared.wait((self.call_timeout, RECOVERY), step).await
    }
}

impl State {
    pub(super) fn blocked(&self) -> Option<TextRef<'_>> {
        self.core.connection().blocked().filter(|_| !self.core.is_recovering())
    }

    /// Why the connection has ended for good.
    pub(super) fn explain_failure(&self, error: amqp_sansio::Error) -> Error {
        let causes =
            self.endpoints.iter().map(|(name, cause)| Some((name.clone(), cause.clone()?)));
        match causes.collect::<Option<Arc<[_]>>>() {
            Some(causes)
                if causes.len() > 1
                    && self.closing.is_none()
                    && self.core.connection().failure() != Some(&amqp_sansio::Error::Aborted) =>
            {
                Error::EndpointsFailed(causes)
            }
            _ => self.explain(error),
        }
    }

    pub(super) fn forget_failed_attempts(&mut self) {
        self.endpoints.iter_mut().for_each(|(_, cause)| *cause = None);
    }

    pub(super) fn on_recovery(&mut self, event: Event<'_>) {
        let event = match event {
            Event::Dial { endpoint: index, attempt } => {
                let endpoint = self.endpoints[index].0.clone();
                tracing::debug!(%endpoint, attempt, "connecting");
                self.transport_error = None;
                self.hub.dial = Some(index);
                self.hub.nudge_driver();
                ConnectionEvent::Reconnecting { endpoint, attempt }
            }
            Event::AttemptFailed { endpoint: index, cause } => {
                let (endpoint, cause) = (self.endpoints[index].0.clone(), self.explain(cause));
                tracing::info!(%endpoint, %cause, "attempt failed");
                self.endpoints[index].1 = Some(cause.clone());
                self.on_interruption();
                ConnectionEvent::AttemptFailed { endpoint, cause }
            }
            Event::Lost(cause) => {
                let cause = self.explain(cause);
                tracing::warn!(%cause, "connection lost; recovering");
                self.on_lost(&cause);
                ConnectionEvent::Lost(cause)
            }
            Event::QueueRenamed { old, new } => {
                tracing::info!(%old, %new, "queue renamed");
                ConnectionEvent::QueueRenamed { old, new }
            }
            Event::NotRestored { entity, cause } => {
                let cause = Error::from(cause);
                tracing::warn!(%entity, %cause, "not restored");
                if let Entity::Consumer { channel, consumer_tag } = &entity {
                    self.end_consumer(*channel, consumer_tag, ConsumerEnd::Closed(cause.clone()));
                    if self.core.is_recovering() {
                        self.inboxes.forget_unsettled(Some(*channel));
                    }
                }
                ConnectionEvent::NotRestored { entity, cause }
            }
            Event::Recovered => {
                tracing::info!("connection recovered");
                self.forget_failed_attempts();
                self.resume_closes();
                if self.listeners.were_told_of_block && self.blocked().is_none() {
                    self.listeners.publish(ConnectionEvent::Unblocked, &mut self.hub);
                }
                ConnectionEvent::Recovered
            }
            Event::GaveUp => ConnectionEvent::GaveUp,
            Event::CredentialsDue => return self.hub.refresh = true,
            _ => return,
        };
        if self.opened {
            self.listeners.publish(event, &mut self.hub);
        }
    }

    fn on_lost(&mut self, cause: &Error) {
        self.hub.losses = (self.hub.losses.0 + 1, Some(cause.clone()));
        for (id, channel) in &mut self.channels {
            channel.paused = false;
            if self.remote_calls.is_for(*id) {
                // Each call that may be lost is told so itself.
                let _ = self.core.check_interruption(*id);
                self.remote_calls.fail(*id, cause, &mut self.hub);
            }
        }
        self.on_interruption();
    }

    /// A connection has gone, perhaps one that was still being restored.
    fn on_interruption(&mut self) {
        self.inboxes.forget_unsettled(None);
        self.resume_closes();
    }

    fn resume_closes(&mut self) {
        self.resume_cancels();
        let closing =
            self.channels.iter().filter(|(_, channel)| channel.closing && self.closing.is_none());
        Vec::from_iter(closing.map(|(id, _)| *id))
            .into_iter()
            .for_each(|id| self.close_channel(id));
        self.hub.wake_all();
    }
}
