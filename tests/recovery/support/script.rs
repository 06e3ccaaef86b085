//! A server that does as a test says.

use std::collections::BTreeSet;
use std::sync::mpsc;

use amqp_sansio::{Output, Server, ServerConfig};

use super::*;

type Rule = dyn FnMut(&mut Server, &server::Event<'_>, Instant) -> bool;

/// Serves one connection at a time, and says yes to whatever its rule has not dealt with.
pub struct Script {
    pub config: ServerConfig,
    pub server: Server,
    /// Every password that a login or an update-secret has brought, each after how it came.
    pub secrets: Vec<String>,
    rule: Box<Rule>,
    now: Instant,
}

impl Script {
    pub fn new() -> Self {
        let (config, now) = (ServerConfig::new(), Instant::ZERO);
        let server = Server::new(&config, now).unwrap();
        Self { config, server, secrets: Vec::new(), rule: Box::new(|_, _, _| false), now }
    }

    pub fn named(product: &str) -> Self {
        let script = Self::new();
        Self { config: script.config.clone().property("product", product), ..script }
    }

    /// `rule` tells whether it has dealt with the event.
    pub fn set_rule(
        &mut self,
        rule: impl FnMut(&mut Server, &server::Event<'_>, Instant) -> bool + 'static,
    ) {
        self.rule = Box::new(rule);
    }

    /// Refuses every request that `is_refused` picks.
    pub fn refuse(&mut self, code: ReplyCode, is_refused: fn(&Method<'_>) -> bool) {
        self.set_rule(move |server, event, now| match event {
            server::Event::Request { id, method } if is_refused(method) => {
                server.refuse(*id, code, "no", now).is_ok()
            }
            _ => false,
        });
    }

    /// Leaves the requests that `is_held` picks unanswered, with all behind them, and gives their ids.
    pub fn hold(&mut self, is_held: fn(&Method<'_>) -> bool) -> mpsc::Receiver<RequestId> {
        let ((sender, held), mut channels) = (mpsc::channel(), BTreeSet::new());
        self.set_rule(move |_, event, _| {
            let server::Event::Request { id, method } = event else { return false };
            channels.extend(is_held(method).then_some(id.channel()));
            channels.contains(&id.channel()) && sender.send(*id).is_ok()
        });
        held
    }

    fn note_secret(&mut self, event: &server::Event<'_>) {
        let (how, secret) = match event {
            server::Event::Login(login) => {
                let credentials = login.credentials().unwrap();
                (credentials.username.to_string(), credentials.password.into_owned())
            }
            server::Event::Request { method: Method::ConnectionUpdateSecret(update), .. } => {
                ("update".into(), update.new_secret.clone().into_owned())
            }
            _ => return,
        };
        self.secrets.push(format!("{how}:{}", String::from_utf8_lossy(secret.expose())));
    }
}

impl Peer for Script {
    type Id = ();

    fn connect(&mut self, now: Instant) {
        self.server = Server::new(&self.config, now).unwrap();
    }

    fn receive(&mut self, (): (), mut input: &[u8]) {
        while let Ok(Some(event)) = self.server.receive(&mut input, self.now) {
            self.note_secret(&event);
            if (self.rule)(&mut self.server, &event, self.now) {
                continue;
            }
            match event {
                server::Event::Login(_) => self.server.accept_login(),
                server::Event::VirtualHost(_) => self.server.accept_virtual_host(),
                server::Event::Request { id, .. } => self.server.accept(id),
                server::Event::Publish(server::Publish { id: Some(id), .. }) => {
                    self.server.confirm(id)
                }
                _ => Ok(()),
            }
            .unwrap();
        }
    }

    fn write(&mut self, (): (), output: &mut Output) {
        let before = output.len();
        self.server.take_output(output);
        self.server.advance_output(output.len() - before);
    }

    fn is_finished(&self, (): ()) -> bool {
        self.server.is_finished()
    }

    fn disconnect(&mut self, (): ()) {
        let _ = self.server.handle_eof();
    }

    fn set_time(&mut self, now: Instant) {
        self.now = now;
        let _ = self.server.handle_timeout(now);
    }

    fn deadline(&self) -> Option<Instant> {
        self.server.deadline()
    }
}
