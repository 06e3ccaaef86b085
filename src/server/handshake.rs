//! The server's side of negotiation: header, start, secure, tune, open.

use core::fmt::Display;

use super::{Event, Login, Server, ServerConfig, ServerRole};
use crate::connection::Setup;
use crate::connection::tuning::{Tuning, is_listed, tighter};
use crate::method::*;
use crate::wire::ProtocolHeader;
use crate::{CloseReason, Error, Fault, Instant, ReplyCode, Stage, TextRef};

/// What the handshake waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum HandshakeState {
    Header,
    Client(MethodKind),
    /// The application's verdict on the client's start-ok, secure-ok or open.
    Verdict(MethodKind),
    Done,
}

impl Server {
    /// Awaits a client's protocol header.
    ///
    /// It fails if a setting cannot be sent, such as a `frame_max` below 4096.
    pub fn new(config: &ServerConfig, now: Instant) -> Result<Self, Error> {
        let ServerConfig { channel_max, frame_max, heartbeat, limits, .. } = *config;
        let ServerConfig {
            handshake_timeout, close_timeout, defer_closes, legacy_features, ..
        } = *config;
        let role = ServerRole {
            handshake: HandshakeState::Header,
            properties: config.properties.clone(),
            mechanisms: config.mechanisms.clone(),
            virtual_host: Default::default(),
            defer_closes,
            legacy_features,
            last_consumer_tag: 0,
        };
        let tuning = Tuning { channel_max, frame_max, heartbeat };
        let server =
            Self::start(role, Setup { tuning, limits, handshake_timeout, close_timeout }, now)?;
        server.outbox.measure_method(&server.role.greeting())?;
        Ok(server)
    }

    /// Accepts the [`Login`](Event::Login) or [`ChallengeResponse`](Event::ChallengeResponse).
    pub fn accept_login(&mut self) -> Result<(), Error> {
        self.awaits_login_verdict()?;
        let Tuning { channel_max, frame_max, .. } = self.tuning;
        let offer =
            ConnectionTune { channel_max, frame_max, heartbeat: self.tuning.heartbeat_seconds() };
        self.outbox.write(0, &offer.into());
        self.stage = Stage::Tuning;
        self.role.handshake = HandshakeState::Client(MethodKind::ConnectionTuneOk);
        Ok(())
    }

    /// Asks the client for more. Its answer is a [`ChallengeResponse`](Event::ChallengeResponse).
    pub fn challenge(&mut self, challenge: impl AsRef<[u8]>) -> Result<(), Error> {
        self.awaits_login_verdict()?;
        self.outbox.write_checked(&ConnectionSecure { challenge: (&challenge).into() }.into())?;
        self.role.handshake = HandshakeState::Client(MethodKind::ConnectionSecureOk);
        Ok(())
    }

    /// Refuses the login with 403, or in silence if the client has not announced
    /// `authentication_failure_close`.
    pub fn refuse_login(&mut self, text: impl Display, now: Instant) -> Result<(), Error> {
        self.awaits_login_verdict()?;
        let reason = CloseReason::refusal(
            Side::Server,
            ReplyCode::ACCESS_REFUSED,
            &text,
            MethodId::default(),
        );
        if self.peer_supports("authentication_failure_close") {
            self.close_for(reason, now);
        } else {
            self.begin_closing(now);
            self.conclude(reason);
        }
        Ok(())
    }

    /// Accepts the [`VirtualHost`](Event::VirtualHost), which opens the connection.
    pub fn accept_virtual_host(&mut self) -> Result<(), Error> {
        self.awaits_verdict(&[MethodKind::ConnectionOpen])?;
        self.outbox.write(0, &ConnectionOpenOk {}.into());
        self.role.handshake = HandshakeState::Done;
        self.end_handshake();
        Ok(())
    }

    /// Refuses the virtual host with 530. The text follows its name, as in `vhost 'x' not found`.
    pub fn refuse_virtual_host(&mut self, text: impl Display, now: Instant) -> Result<(), Error> {
        self.awaits_verdict(&[MethodKind::ConnectionOpen])?;
        let text = format_args!("vhost '{}' {text}", self.role.virtual_host);
        let open = MethodKind::ConnectionOpen.id();
        let reason = CloseReason::refusal(Side::Server, ReplyCode::NOT_ALLOWED, &text, open);
        self.close_for(reason, now);
        Ok(())
    }

    /// The virtual host that the client asked for. Empty until it has.
    pub fn virtual_host(&self) -> TextRef<'_> {
        self.role.virtual_host.view()
    }

    fn awaits_login_verdict(&self) -> Result<(), Error> {
        self.awaits_verdict(&[MethodKind::ConnectionStartOk, MethodKind::ConnectionSecureOk])
    }

    fn awaits_verdict(&self, on: &[MethodKind]) -> Result<(), Error> {
        self.check_not_closing()?;
        match self.role.handshake {
            HandshakeState::Verdict(kind) if on.contains(&kind) => Ok(()),
            _ => Err(Error::local(Fault::NothingToAnswer)),
        }
    }

    pub(super) fn greet(&mut self, header: ProtocolHeader) {
        if !header.is_supported() {
            self.abort(Error::WrongProtocol(header));
            return self.outbox.write_raw(&ProtocolHeader::AMQP_0_9_1.0);
        }
        self.outbox.write(0, &self.role.greeting());
        self.role.properties = Default::default();
        self.role.handshake = HandshakeState::Client(MethodKind::ConnectionStartOk);
        self.greeted = true;
        self.stage = Stage::Login;
    }

    pub(super) fn negotiate<'a>(
        &mut self,
        method: Method<'a>,
        now: Instant,
    ) -> Result<Option<Event<'a>>, Fault> {
        let kind = method.kind();
        if self.role.handshake != HandshakeState::Client(kind) {
            return Err(Fault::UnexpectedMethod(kind));
        }
        self.role.handshake = HandshakeState::Verdict(kind);
        match method {
            Method::ConnectionStartOk(ConnectionStartOk {
                client_properties,
                mechanism,
                response,
                ..
            }) => {
                if !is_listed(&self.role.mechanisms, &mechanism) {
                    return Err(Fault::MechanismNotOffered);
                }
                self.peer_properties = client_properties.into_owned();
                Ok(Some(Event::Login(Login { mechanism, response })))
            }
            Method::ConnectionSecureOk(ok) => Ok(Some(Event::ChallengeResponse(ok.response))),
            Method::ConnectionTuneOk(ConnectionTuneOk { channel_max, frame_max, heartbeat }) => {
                if tighter(channel_max, self.tuning.channel_max) != channel_max {
                    return Err(Fault::BadTuning("channel_max"));
                }
                if tighter(frame_max, self.tuning.frame_max) != frame_max {
                    return Err(Fault::BadTuning("frame_max"));
                }
                self.tune(Tuning::from_wire(channel_max, frame_max, heartbeat).check()?, now);
                self.role.handshake = HandshakeState::Client(MethodKind::ConnectionOpen);
                Ok(None)
            }
            Method::ConnectionOpen(open) => {
                self.role.virtual_host = open.virtual_host.clone().into_owned();
                Ok(Some(Event::VirtualHost(open.virtual_host)))
            }
            _ => Err(Fault::UnexpectedMethod(kind)),
        }
    }
}

impl ServerRole {
    fn greeting(&self) -> Method<'_> {
        Method::from(ConnectionStart {
            version_major: 0,
            version_minor: 9,
            server_properties: self.properties.view().into(),
            mechanisms: self.mechanisms.view().into(),
            locales: "en_US".into(),
        })
    }
}
