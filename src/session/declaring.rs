//! Declaring a whole topology in one flight.

use alloc::collections::VecDeque;

use super::{Error, Result, Session};
use crate::method::{Method, QueueBind, QueueDeclare};
use crate::recovery::Entity;
use crate::{ChannelId, Fault, Limit, RequestId, Topology};

/// A topology that is being declared, for [`Session::poll_declaration`].
#[derive(Debug)]
pub struct Declaration(VecDeque<(RequestId, Entity)>);

impl Declaration {
    /// How many of its entities have yet to be found declared.
    pub fn remaining(&self) -> usize {
        self.0.len()
    }
}

impl Session {
    /// Sends all of a topology's requests, or on an error none. They go on a channel of their own,
    /// so that a refusal closes none of the application's. Give the result to
    /// [`abandon_declaration`](Self::abandon_declaration) unless it is seen to succeed.
    pub fn declare(&mut self, topology: &Topology) -> Result<Declaration> {
        self.command(ChannelId::CONNECTION, |client| client.check_open())?;
        let limit = self.connection().limits.max_requests;
        // The channel's open is a request too.
        Limit::Requests.admit(topology.requests().count(), limit)?;
        for request in topology.requests() {
            let is_unnamed = matches!(&request,
                Method::QueueDeclare(QueueDeclare { queue, .. })
                | Method::QueueBind(QueueBind { queue, .. }) if queue.is_empty());
            let checked = match is_unnamed {
                true => Err(crate::Error::local(Fault::QueueNameRequired)),
                false => self.connection().check_fits(&request),
            };
            checked.map_err(|cause| not_declared(entity_of(request), cause))?;
        }

        let channel = self.client.open_channel()?;
        let mut declaration = Declaration(VecDeque::new());
        let sent = topology.requests().try_for_each(|request| {
            let id = self.client.request(channel, request.clone())?;
            self.calls.insert(id, Default::default());
            declaration.0.push_back((id, entity_of(request)));
            Ok(())
        });
        // A failure means that the connection is closing.
        let _ = self.client.close_channel(channel);
        self.collect();
        if sent.is_err() {
            self.abandon_declaration(&mut declaration);
        }
        sent.map(|()| declaration)
    }

    /// Succeeds once all is declared. At a refusal it fails with [`Error::NotDeclared`]: what comes
    /// before that entity is declared, and what comes after it is not.
    pub fn poll_declaration(&mut self, declaration: &mut Declaration) -> Result<()> {
        while let Some((request, entity)) = declaration.0.front() {
            match self.poll_reply(*request) {
                Ok(_) => drop(declaration.0.pop_front()),
                Err(Error::Client(cause))
                    if cause.is_over(request.kind())
                        || matches!(cause, crate::Error::ChannelClosed(_)) =>
                {
                    return Err(not_declared(entity.clone(), cause));
                }
                Err(other) => return Err(other),
            }
        }
        Ok(())
    }

    /// Has the remaining replies discarded. The requests may still take effect.
    pub fn abandon_declaration(&mut self, declaration: &mut Declaration) {
        declaration.0.drain(..).for_each(|(request, _)| self.abandon_request(request));
    }
}

fn not_declared(entity: Entity, cause: crate::Error) -> Error {
    Error::NotDeclared { entity: entity.into(), cause }
}

fn entity_of(request: Method<'static>) -> Entity {
    let binding =
        |source, destination, routing_key| Entity::Binding { source, destination, routing_key };
    match request {
        Method::QueueDeclare(it) => Entity::Queue(it.queue),
        Method::QueueBind(it) => binding(it.exchange, it.queue, it.routing_key),
        Method::ExchangeBind(it) => binding(it.source, it.destination, it.routing_key),
        Method::ExchangeDeclare(it) => Entity::Exchange(it.exchange),
        _ => Entity::Exchange(Default::default()),
    }
}
