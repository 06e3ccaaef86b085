//! What the session asks for and only the outside world has: streams, credentials, SASL responses.

use std::io;
use std::sync::Arc;
use std::task::Context;

use amqp_sansio::client::{Auth, AuthError, Mechanism};
use amqp_sansio::recovery::Credentials;
use amqp_sansio::session::{Endpoint, Level};
use amqp_sansio::{Instant, Secret, Uri};

use super::Shared;
use crate::engine::sync::{Mutex, lock};
use crate::engine::{BoxStream, Connector, Dialler, Transport, background, unblock};
use crate::{BoxFuture, Error, Result};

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
        shared.with_driver(|machine, _| machine.session.set_credentials(&credentials, asked));
        Ok(())
    }
}

impl std::fmt::Debug for Provider {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Provider")
    }
}

/// The session's form of an endpoint. It leaves the application's SASL mechanisms to the connector,
/// since the session runs under the lock.
pub(super) fn endpoint(uri: &Uri) -> Endpoint {
    let mut endpoint = Endpoint::from(uri);
    for auth in &mut endpoint.config.auth {
        if let Auth::Custom(mechanism) = auth {
            *auth = Auth::Deferred(mechanism.name().into());
        }
    }
    endpoint
}

pub(super) struct ClientConnector {
    pub(super) shared: Arc<Shared>,
    pub(super) dialler: Dialler,
    pub(super) endpoints: Vec<Uri>,
    /// The caller's own, to use in place of dialling.
    pub(super) stream: Option<BoxStream>,
    pub(super) provider: Option<Provider>,
    pub(super) login: Login,
}

type Mechanisms = Vec<Box<dyn Mechanism>>;

/// What belongs to one connection's login.
#[derive(Default)]
pub(super) struct Login {
    /// This connection's clones of the application's mechanisms, if it has any.
    mechanisms: Option<Arc<Mutex<Mechanisms>>>,
    answer: Option<BoxFuture<()>>,
    /// The call to the provider that is under way, and when to give it up for another.
    refresh: Option<(BoxFuture<()>, Instant)>,
}

impl Connector for ClientConnector {
    fn open(&mut self, endpoint: usize) -> BoxFuture<Result<Transport>> {
        let uri = self.endpoints[endpoint].clone();
        let custom = Vec::from_iter(uri.config.auth.iter().filter_map(|auth| match auth {
            Auth::Custom(mechanism) => Some(mechanism.clone()),
            _ => None,
        }));
        let mechanisms = (!custom.is_empty()).then(|| Mutex::new(custom).into());
        self.login = Login { mechanisms, ..Login::default() };

        let (shared, name) = (self.shared.clone(), Arc::<str>::from(Endpoint::from(&uri).name));
        let supply = self.provider.clone().map(|provider| provider.supply(shared.clone()));
        let open = self.dialler.clone().open(uri, name.clone(), self.stream.take());
        Box::pin(async move {
            let on_timeout = |error| shared.with(|machine| machine.dial_timeout = error);
            let timed_out = Arc::new(io::Error::from(io::ErrorKind::TimedOut));
            if let Some(supply) = supply {
                on_timeout(Some(Error::Credentials(timed_out.clone())));
                supply.await?;
            }
            on_timeout(Some(Error::Connect { endpoint: name, cause: timed_out }));
            open.await.inspect(|_| on_timeout(None))
        })
    }

    fn poll_login(&mut self, cx: &mut Context<'_>) {
        if self.provider.is_none() && self.login.mechanisms.is_none() {
            return;
        }
        let (challenge, is_due) = self.shared.with(|machine| {
            (machine.challenge.take(), std::mem::take(&mut machine.are_credentials_due))
        });
        if let Some((mechanism, challenge)) = challenge {
            self.answer(mechanism, challenge);
        }
        if is_due {
            self.refresh();
        }
        self.login.answer.take_if(|answer| answer.as_mut().poll(cx).is_ready());
        self.login.refresh.take_if(|(refresh, _)| refresh.as_mut().poll(cx).is_ready());
    }
}

impl ClientConnector {
    fn answer(&mut self, name: String, challenge: Option<Secret<'static>>) {
        let (shared, place) =
            (self.shared.clone(), self.login.mechanisms.clone().unwrap_or_default());
        let respond = move || {
            let mut mechanisms = std::mem::take(&mut *lock(&place));
            let mechanism = mechanisms.iter_mut().find(|mechanism| mechanism.name() == name);
            let response = mechanism.ok_or(AuthError::UnexpectedChallenge).and_then(|mechanism| {
                mechanism.respond(challenge.as_ref().map(Secret::expose)).map(Secret::into_owned)
            });
            *lock(&place) = mechanisms;
            response
        };
        self.login.answer = Some(Box::pin(async move {
            let failed =
                |error| Err(AuthError::Mechanism(format!("the mechanism failed: {error}")));
            let response = unblock(respond).await.unwrap_or_else(failed);
            shared.with_driver(|machine, _| machine.session.answer_challenge(response));
        }));
    }

    fn refresh(&mut self) {
        let now = self.shared.now();
        let is_under_way = self.login.refresh.as_ref().is_some_and(|(_, until)| now < *until);
        let Some(provider) = self.provider.clone().filter(|_| !is_under_way) else { return };
        let supply = provider.supply(self.shared.clone());
        let refresh = async {
            if let Err(error) = supply.await {
                let line = format!("cannot refresh the credentials; trying again soon: {error}");
                background::log(Level::Warn, line);
            }
        };
        let until = now + self.endpoints[0].config.handshake_timeout;
        self.login.refresh = Some((Box::pin(refresh), until));
    }
}
