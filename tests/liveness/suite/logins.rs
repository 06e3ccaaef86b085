//! A SASL mechanism and a credentials provider are the application's code, and run again at each
//! reconnect, when there are handles for them to call.

use amqp_sansio::client::{AuthError, Mechanism};
use amqp_sansio_adapters::{Auth, Credentials, Secret};

use super::*;
use crate::peer::CHALLENGE_ME;

scenarios! {
    a_mechanism_may_call_a_handle_in_its_response: calls_a_handle(Use::Respond);
    a_mechanism_may_call_a_handle_when_it_is_challenged: calls_a_handle(Use::Challenge);
    a_mechanism_may_call_a_handle_when_it_is_named: calls_a_handle(Use::Name);
    a_mechanism_may_call_a_handle_when_it_is_cloned_or_dropped: calls_a_handle(Use::CloneOrDrop);
    a_mechanism_that_panics_fails_the_first_connect: panics_at_first();
    a_mechanism_that_panics_in_a_reconnect_leaves_no_call_waiting: panics_in_a_reconnect();
    a_credentials_provider_may_call_a_handle: provider_calls_a_handle();
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Respond,
    Challenge,
    Name,
    CloneOrDrop,
}

/// Runs its hook at each use of one kind.
struct Hooked(Use, Hook);

impl Hooked {
    fn note(&self, what: Use) {
        if what == self.0 {
            self.1.run();
        }
    }
}

impl Mechanism for Hooked {
    fn name(&self) -> &str {
        self.note(Use::Name);
        "PLAIN"
    }

    fn respond(&mut self, challenge: Option<&[u8]>) -> Result<Secret<'_>, AuthError> {
        self.note(if challenge.is_some() { Use::Challenge } else { Use::Respond });
        Ok(CHALLENGE_ME.into())
    }
}

impl Clone for Hooked {
    fn clone(&self) -> Self {
        self.note(Use::CloneOrDrop);
        Self(self.0, self.1.clone())
    }
}

impl Drop for Hooked {
    fn drop(&mut self) {
        self.note(Use::CloneOrDrop);
    }
}

fn options(peer: &Peer, when: Use, hook: &Hook) -> Options {
    let auth = || Auth::custom(Hooked(when, hook.clone()));
    peer.options().call_timeout(PATIENCE).configure(|config| config.auth([auth()]))
}

async fn calls_a_handle(when: Use) {
    let (peer, hook) = (Peer::start(), Hook::default());
    let connection = ok!(connect(options(&peer, when, &hook)));
    let handle = connection.clone();
    hook.arm(move || handle.is_open());

    cut_and_recover(&peer, &connection).await;
    // A name need not be asked for twice.
    assert!(hook.has_run() || when == Use::Name);
    assert_works(&connection).await;
    ok!(connection.close());
}

async fn panics_at_first() {
    let (peer, hook) = (Peer::start(), Hook::panicking());
    let options = options(&peer, Use::Respond, &hook);
    let mut has_connected = false;
    let began = Instant::now();
    // The panic may come back as an error, or unwind through the call.
    panics(async { has_connected = wait!(connect(options)).is_ok() }).await;
    assert!(hook.has_run() && !has_connected);
    assert!(began.elapsed() < PATIENCE, "the connect was left waiting");
}

async fn panics_in_a_reconnect() {
    static HAS_PANICKED: AtomicBool = AtomicBool::new(false);
    let (peer, hook) = (Peer::start(), Hook::default());
    let connection = ok!(connect(options(&peer, Use::Respond, &hook)));
    hook.arm(|| {
        if !HAS_PANICKED.swap(true, SeqCst) {
            planned_panic();
        }
    });

    peer.cut();
    eventually("the mechanism has panicked", || hook.has_run()).await;
    assert_works_or_fails(&connection).await;
    let began = Instant::now();
    let closed = wait!(connection.close());
    assert!(began.elapsed() < PATIENCE, "the close was left waiting: {closed:?}");
}

async fn provider_calls_a_handle() {
    let (peer, hook) = (Peer::start(), Hook::default());
    let in_provider = hook.clone();
    let options = peer.options().async_credentials_provider(move || {
        in_provider.run();
        let in_future = in_provider.clone();
        async move {
            in_future.run();
            Ok(Credentials::new("a token"))
        }
    });
    let connection = ok!(connect(options));
    let handle = connection.clone();
    hook.arm(move || handle.is_open());

    cut_and_recover(&peer, &connection).await;
    assert!(hook.has_run());
    assert_works(&connection).await;
}
