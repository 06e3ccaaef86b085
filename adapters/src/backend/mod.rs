//! What stands behind the client's handles: the core's session on the engine, and its connector.

mod connector;
mod listeners;
mod machine;

pub use listeners::ConnectionEvent;

pub(crate) use connector::{BoxError, Provider};
pub(crate) use machine::ClientMachine;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use amqp_sansio::recovery::Policy;
use amqp_sansio::session::{Level, Session};
use amqp_sansio::{Instant, TextRef};

use self::connector::{ClientConnector, endpoint};
use crate::engine::{BoxStream, Dialler, background};
use crate::{Driver, Options, Result, Runtime};

pub(crate) type Shared = crate::engine::Shared<ClientMachine>;

/// Makes a session and its driver. `stream` is the caller's own, to use in place of dialling.
pub(crate) fn start(
    runtime: Arc<dyn Runtime>,
    stream: Option<BoxStream>,
    options: Options,
) -> Result<(Arc<Shared>, Driver)> {
    let Options { mut endpoints, mut config, provider, tls, flushes_at_exit } = options;
    if stream.is_some() {
        config.recovery = Policy::off();
        endpoints.truncate(1);
    }
    for name in endpoints.iter().flat_map(|uri| &uri.unknown_parameters) {
        let name = TextRef::from(name);
        background::log(Level::Warn, format!("ignoring the URI's unknown parameter {name}"));
    }
    // The session's handshake deadline runs from each dial, and so covers the dialling too.
    let seed = RandomState::new().hash_one(0);
    let machine = ClientMachine {
        session: Session::new(endpoints.iter().map(endpoint), config, seed, Instant::ZERO)?,
        listeners: Default::default(),
        copies: Default::default(),
        dial_timeout: None,
        challenge: None,
        are_credentials_due: false,
        has_stopped_cleanly: false,
    };
    let shared = Shared::new(machine, runtime.clone());
    let flushes_at_exit = flushes_at_exit && stream.is_none() && runtime.allows_direct_io();
    let connector = ClientConnector {
        shared: shared.clone(),
        dialler: Dialler { runtime, tls },
        endpoints,
        stream,
        provider,
        login: Default::default(),
    };
    let driver = Driver::new(shared.clone(), connector, flushes_at_exit);
    Ok((shared, driver))
}
