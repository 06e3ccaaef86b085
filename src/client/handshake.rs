//! The client's side of negotiation: start, secure, tune, open.

use alloc::boxed::Box;

use super::{Auth, AuthError, Client, ClientConfig, ClientRole, Event};
use crate::connection::Setup;
use crate::connection::tuning::{Tuning, is_listed, tighter};
use crate::method::*;
use crate::wire::ProtocolHeader;
use crate::{Error, Fault, Instant, Stage};

pub(super) struct Handshake {
    config: ClientConfig,
    /// The mechanism in use, once the server has made its offer.
    auth: Auth,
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
        let handshake = Some(Box::new(Handshake { config: config.clone(), auth: Auth::Plain }));
        let setup = Setup { tuning, limits, handshake_timeout, close_timeout };
        let mut client = Self::start(ClientRole { handshake, blocked: None }, setup, now)?;

        client.outbox.measure_method(&open(config))?;
        config.properties.check().map_err(|error| Error::local(Fault::Encode(error.into())))?;
        client.outbox.write_raw(&ProtocolHeader::AMQP_0_9_1.0);
        Ok(client)
    }

    /// A new connection whose channel ids do not clash with this one's.
    pub(crate) fn successor(&self, config: &ClientConfig, now: Instant) -> Result<Self, Error> {
        let mut successor = Self::new(config, now)?;
        successor.channels.lives = self.channels.lives;
        Ok(successor)
    }

    /// The configuration, while the credentials in it have yet to be sent.
    pub(crate) fn unsent_login(&mut self) -> Option<&mut ClientConfig> {
        let handshake = self.role.handshake.as_mut().filter(|_| self.stage == Stage::Greeting)?;
        Some(&mut handshake.config)
    }

    pub(super) fn negotiate(
        &mut self,
        method: Method<'_>,
        now: Instant,
    ) -> Result<Option<Event<'static>>, Fault> {
        let unexpected = Fault::UnexpectedMethod(method.kind());
        let mut handshake = self.role.handshake.take().ok_or(unexpected)?;
        let answered = match (self.stage, method) {
            (Stage::Greeting, Method::ConnectionStart(start)) => self.log_in(&mut handshake, start),
            (Stage::Login, Method::ConnectionSecure(secure)) => {
                self.answer(&mut handshake, &secure)
            }
            (Stage::Login, Method::ConnectionTune(offer)) => {
                self.agree(&handshake.config, &offer, now)?;
                Ok(())
            }
            (Stage::VirtualHost, Method::ConnectionOpenOk(_)) => {
                self.end_handshake();
                return Ok(Some(Event::Opened));
            }
            _ => return Err(unexpected),
        };
        match answered {
            Ok(()) => self.role.handshake = Some(handshake),
            Err(error) => self.abort(error),
        }
        Ok(None)
    }

    fn log_in(
        &mut self,
        handshake: &mut Handshake,
        start: ConnectionStart<'_>,
    ) -> Result<(), Error> {
        let Handshake { config, auth } = handshake;
        if (start.version_major, start.version_minor) != (0, 9) {
            let [a, m, q, p, ..] = ProtocolHeader::AMQP_0_9_1.0;
            let spoken = [a, m, q, p, 0, start.version_major, start.version_minor, 0];
            return Err(Error::WrongProtocol(ProtocolHeader(spoken)));
        }
        let is_offered = |auth: &&Auth| is_listed(&start.mechanisms, auth.name().as_bytes());
        let Some(chosen) = config.auth.iter().find(is_offered) else {
            return Err(Error::Auth(AuthError::NotOffered(start.mechanisms.into_owned()).into()));
        };
        *auth = chosen.clone();
        let response = auth.respond(&config.username, config.password.expose(), None);
        let start_ok = ConnectionStartOk {
            client_properties: config.properties.view().into(),
            mechanism: chosen.name().into(),
            response: response.map_err(|error| Error::Auth(error.into()))?,
            locale: "en_US".into(),
        };
        self.peer_properties = start.server_properties.into_owned();
        self.stage = Stage::Login;
        self.outbox.write_checked(&start_ok.into())
    }

    fn answer(
        &mut self,
        handshake: &mut Handshake,
        secure: &ConnectionSecure<'_>,
    ) -> Result<(), Error> {
        let response = handshake.auth.respond(&[], &[], Some(&secure.challenge));
        let response = response.map_err(|error| Error::Auth(error.into()))?;
        self.outbox.write_checked(&ConnectionSecureOk { response }.into())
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
