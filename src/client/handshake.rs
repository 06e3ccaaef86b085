//! The client's side of negotiation: start, secure, tune, open.

use alloc::boxed::Box;

use super::brand::Brand;
use super::{Auth, AuthError, Client, ClientConfig, ClientRole, Event};
use crate::connection::Setup;
use crate::connection::tuning::{Tuning, is_listed, tighter};
use crate::method::*;
use crate::wire::ProtocolHeader;
use crate::{Error, Fault, Instant, Secret, Stage};

pub(super) struct Handshake {
    pub(super) config: ClientConfig,
    /// The mechanism in use, once the server has made its offer.
    auth: Auth,
    /// The round for which the application has been given a challenge, and has yet to answer.
    unanswered: Option<Round>,
}

/// A round of SASL, by the method that carries the client's response.
#[derive(Clone, Copy)]
enum Round {
    StartOk,
    SecureOk,
}

impl Handshake {
    pub(super) fn awaits_application(&self) -> bool {
        self.unanswered.is_some()
    }

    /// Leaves a round to the application.
    fn defer(&mut self, round: Round, challenge: Option<Secret<'static>>) -> Event<'static> {
        self.unanswered = Some(round);
        Event::Challenge { mechanism: self.auth.name().into(), challenge }
    }
}

impl Client {
    /// Begins a connection. Its protocol header is the first output, and [`Event::Opened`] tells
    /// when the handshake is done.
    ///
    /// It fails if a setting cannot be sent, such as a virtual host of more than 255 bytes.
    pub fn new(config: &ClientConfig, now: Instant) -> Result<Self, Error> {
        let ClientConfig {
            channel_max, frame_max, limits, handshake_timeout, close_timeout, ..
        } = *config;
        let tuning =
            Tuning { channel_max, frame_max, heartbeat: config.heartbeat.unwrap_or_default() };
        let handshake = Some(Box::new(Handshake {
            config: config.clone(),
            auth: Auth::Plain,
            unanswered: None,
        }));
        let setup = Setup { tuning, limits, handshake_timeout, close_timeout };
        let role = ClientRole { handshake, blocked: None, brand: Brand::Other, kept: None };
        let mut client = Self::start(role, setup, now)?;

        client.outbox.measure_method(&open(config))?;
        config.properties.view().check_entries().map_err(Error::local)?;
        client.outbox.write_raw(&ProtocolHeader::AMQP_0_9_1.0);
        Ok(client)
    }

    /// Answers an [`Event::Challenge`]. It does nothing if no challenge is open.
    ///
    /// An `Err`, or a response that does not fit a frame, ends the connection. The failure comes
    /// out of [`receive`](Self::receive).
    pub fn answer_challenge(&mut self, response: Result<Secret<'_>, AuthError>) {
        if self.check_not_closing().is_err() {
            return;
        }
        let Some(handshake) = &mut self.role.handshake else { return };
        let Some(round) = handshake.unanswered.take() else { return };
        let sent = response.map_err(auth_failure).and_then(|response| {
            self.outbox.write_checked(&match round {
                Round::StartOk => start_ok(&handshake.config, handshake.auth.name(), response),
                Round::SecureOk => ConnectionSecureOk { response }.into(),
            })
        });
        if let Err(error) = sent {
            self.role.handshake = None;
            self.abort(error);
        }
    }

    pub(super) fn negotiate(
        &mut self,
        method: Method<'_>,
        now: Instant,
    ) -> Result<Option<Event<'static>>, Fault> {
        let unexpected = Fault::UnexpectedMethod(method.kind());
        let mut handshake = self.role.handshake.take().ok_or(unexpected)?;
        let answered = match (self.stage, method) {
            // The server has nothing to say until it has the response.
            _ if handshake.awaits_application() => return Err(unexpected),
            (Stage::Greeting, Method::ConnectionStart(start)) => self.log_in(&mut handshake, start),
            (Stage::Login, Method::ConnectionSecure(secure)) => {
                self.answer(&mut handshake, &secure)
            }
            (Stage::Login, Method::ConnectionTune(offer)) => {
                self.agree(&handshake.config, &offer, now)?;
                Ok(None)
            }
            (Stage::VirtualHost, Method::ConnectionOpenOk(_)) => {
                self.end_handshake();
                self.role.kept = None;
                return Ok(Some(Event::Opened));
            }
            _ => return Err(unexpected),
        };
        match answered {
            Ok(challenge) => {
                self.role.handshake = Some(handshake);
                Ok(challenge)
            }
            Err(error) => {
                self.abort(error);
                Ok(None)
            }
        }
    }

    /// Chooses a mechanism, and sends its first response or gives the event that asks for it.
    fn log_in(
        &mut self,
        handshake: &mut Handshake,
        start: ConnectionStart<'_>,
    ) -> Result<Option<Event<'static>>, Error> {
        let Handshake { config, auth, .. } = handshake;
        if (start.version_major, start.version_minor) != (0, 9) {
            let [a, m, q, p, ..] = ProtocolHeader::AMQP_0_9_1.0;
            let spoken = [a, m, q, p, 0, start.version_major, start.version_minor, 0];
            return Err(Error::WrongProtocol(ProtocolHeader(spoken)));
        }
        let is_offered = |auth: &&Auth| is_listed(&start.mechanisms, auth.name().as_bytes());
        let Some(chosen) = config.auth.iter().find(is_offered) else {
            return Err(auth_failure(AuthError::NotOffered(start.mechanisms.into_owned())));
        };
        *auth = chosen.clone();
        self.role.brand = Brand::of(start.server_properties.view());
        self.peer_properties = start.server_properties.into_owned();
        self.stage = Stage::Login;
        let password = config.password.expose();
        if let Some(response) =
            auth.respond(&config.username, password, None).map_err(auth_failure)?
        {
            self.outbox.write_checked(&start_ok(config, chosen.name(), response))?;
            return Ok(None);
        }
        Ok(Some(handshake.defer(Round::StartOk, None)))
    }

    /// Sends the mechanism's answer to a challenge, or gives the event that asks for it.
    fn answer(
        &mut self,
        handshake: &mut Handshake,
        secure: &ConnectionSecure<'_>,
    ) -> Result<Option<Event<'static>>, Error> {
        let challenge = &secure.challenge[..];
        if let Some(response) =
            handshake.auth.respond(&[], &[], Some(challenge)).map_err(auth_failure)?
        {
            self.outbox.write_checked(&ConnectionSecureOk { response }.into())?;
            return Ok(None);
        }
        Ok(Some(handshake.defer(Round::SecureOk, Some(challenge.to_vec().into()))))
    }

    fn agree(
        &mut self,
        config: &ClientConfig,
        offer: &ConnectionTune,
        now: Instant,
    ) -> Result<(), Fault> {
        let channel_max = tighter(config.channel_max, offer.channel_max);
        let frame_max = tighter(config.frame_max, offer.frame_max);
        let heartbeat = match config.heartbeat {
            Some(_) => self.tuning.heartbeat_seconds(),
            None => tighter(Tuning::DEFAULT.heartbeat_seconds(), offer.heartbeat),
        };
        self.tune(Tuning::from_wire(channel_max, frame_max, heartbeat).check()?, now);
        self.outbox.write(0, &ConnectionTuneOk { channel_max, frame_max, heartbeat }.into());
        self.outbox.write(0, &open(config));
        Ok(())
    }
}

fn open(config: &ClientConfig) -> Method<'_> {
    ConnectionOpen { virtual_host: config.virtual_host.view().into() }.into()
}

fn start_ok<'a>(config: &'a ClientConfig, mechanism: &'a str, response: Secret<'a>) -> Method<'a> {
    Method::from(ConnectionStartOk {
        client_properties: config.properties.view().into(),
        mechanism: mechanism.into(),
        response,
        locale: "en_US".into(),
    })
}

fn auth_failure(cause: AuthError) -> Error {
    Error::Auth(cause.into())
}
