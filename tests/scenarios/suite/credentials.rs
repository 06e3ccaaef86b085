//! Credentials providers. A broker that checks passwords takes any later secret for a connection.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use amqp_sansio_adapters::{Credentials, Uri};

use super::*;

type Answer = Result<Credentials, Box<dyn std::error::Error + Send + Sync>>;

const SECOND: Duration = Duration::from_secs(1);

/// A provider whose answer depends on how often it has been asked before.
#[derive(Clone, Default)]
struct Provider(Arc<AtomicUsize>);

impl Provider {
    /// `answer` is given the right credentials, which the options then lack.
    fn answering(
        &self,
        target: &Target,
        answer: impl Fn(usize, Credentials) -> Answer + Send + Sync + 'static,
    ) -> impl FnOnce(Options) -> Options {
        let (asked, login) = (self.0.clone(), target.url().parse::<Uri>().unwrap().config);
        let right = Credentials::new(login.password.expose()).username(&login.username);
        let provide = move || answer(asked.fetch_add(1, Ordering::SeqCst), right.clone());
        |options| options.credentials("nobody", "unused").credentials_provider(provide)
    }

    fn asked(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }
}

pub async fn the_provider_is_asked_at_each_connect(target: Target) {
    let provider = Provider::default();
    let change = provider.answering(&target, |before, right| match before {
        1 => Err("the vault is sealed".into()),
        _ => Ok(right),
    });
    let mut client = Relayed::with(&target, change).await;
    client.relay.cut();
    lost(&mut client.events).await;
    next_event(&mut client.events).await;
    assert_matches!(&next_event(&mut client.events).await, ConnectionEvent::AttemptFailed { cause: Error::Credentials(cause), .. } if cause.to_string() == "the vault is sealed");
    recovered(&mut client.events).await;
    assert_eq!(provider.asked(), 3);
    client.assert_works().await;
}

pub async fn a_failing_provider_fails_the_first_connect(target: Target) {
    let sealed = target.options().credentials_provider(|| Err("the vault is sealed".into()));
    assert_matches!(&err!(connect(sealed)), Error::Credentials(cause) if cause.to_string() == "the vault is sealed");

    let mute = target.options().async_credentials_provider(std::future::pending);
    let error = err!(connect(mute.connect_timeout(MOMENT)));
    assert_matches!(&error, Error::Credentials(cause) if cause.to_string().contains("timed out"));
}

pub async fn refused_credentials_are_not_retried_for_ever(target: Target) {
    let provider = Provider::default();
    let change = provider.answering(&target, |before, right| {
        Ok(if before == 0 { right } else { Credentials::new("revoked") })
    });
    let policy = eager().max_refusals(2);
    let client = Relayed::with(&target, |options| change(options).recovery(policy)).await;
    client.relay.cut();
    assert_closed_by_broker(&wait!(client.connection.closed()), 403, "ACCESS_REFUSED");
    assert_eq!(provider.asked(), 3);
}

pub async fn a_new_secret_is_sent_before_the_old_one_expires(target: Target) {
    let provider = Provider::default();
    let change = provider.answering(&target, |before, right| match before {
        0 => Ok(right.expires_in(SECOND)),
        1 => Err("try again".into()),
        _ => Ok(Credentials::new("the next token")),
    });
    let client = Relayed::with(&target, change).await;
    until("the secret is sent", || client.relay.has_heard("the next token")).await;
    client.assert_works().await;
    assert_eq!((provider.asked(), client.relay.links()), (3, 1));
}

pub async fn a_slow_provider_stalls_no_heartbeat(target: Target) {
    let (provider, (release, released)) = (Provider::default(), std::sync::mpsc::channel());
    let released = Mutex::new(released);
    let change = provider.answering(&target, move |before, right| match before {
        0 => Ok(right.expires_in(SECOND)),
        _ => Ok(released.lock().unwrap().recv()?),
    });
    let client = Relayed::with(&target, |options| change(options).heartbeat(SECOND)).await;
    until("the provider is asked again", || provider.asked() == 2).await;
    // RabbitMQ drops a peer that is silent for up to three periods.
    pause(33 * MOMENT).await;
    release.send(Credentials::new("the late token")).unwrap();
    until("the secret is sent", || client.relay.has_heard("the late token")).await;
    client.assert_works().await;
    assert_eq!((provider.asked(), client.relay.links()), (2, 1));
}
