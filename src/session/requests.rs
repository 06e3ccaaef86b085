//! Requests, and the answers that wait for their callers.

use super::source::Source;
use super::{Error, Result, Session, Topic};
use crate::client::Delivery;
use crate::method::{BasicGet, Method, MethodKind, QueueDelete};
use crate::{ChannelId, Fault, RequestId, Text, Verdict};

/// A request that the application has not abandoned.
#[derive(Default)]
pub(super) struct Call {
    answer: Option<Result<Answer>>,
    /// It is a no-ack get, whose message is acked when it is handed over.
    acks: bool,
    /// It declares a queue that only its reply names.
    is_nameless: bool,
    is_abandoned: bool,
}

pub(super) enum Answer {
    Reply(Method<'static>),
    Fetched(Delivery<'static>, u32),
}

impl Session {
    /// Sends a request other than a consume or a get. Its reply is kept for
    /// [`poll_reply`](Self::poll_reply), unless it is [abandoned](Self::abandon_request).
    pub fn request<'m>(
        &mut self,
        id: ChannelId,
        method: impl Into<Method<'m>>,
    ) -> Result<RequestId> {
        let method = refuse_if_it_delivers(method.into())?;
        let request = self.command(id, |client| client.request(id, method.clone()))?;
        self.on_sent(id, &method, Some(request));
        let is_nameless =
            matches!(method, Method::QueueDeclare(it) if it.queue.is_empty() && !it.passive);
        self.calls.insert(request, Call { is_nameless, ..Call::default() });
        Ok(request)
    }

    /// Sends a method with no regard for its reply: a no-wait request, or an ack or nack with
    /// `multiple`. If the broker refuses it, the channel closes.
    pub fn send<'m>(&mut self, id: ChannelId, method: impl Into<Method<'m>>) -> Result<()> {
        let mut method = refuse_if_it_delivers(method.into())?;
        // Only the reply parts a consumer's last delivery from the first of the tag's next consumer.
        if let Method::BasicCancel(cancel) = &mut method {
            cancel.no_wait = false;
        }
        if method.expects_reply() {
            // Later methods can name a nameless queue by an empty name, so this undoes nothing.
            return self.request(id, method).map(|request| drop(self.calls.remove(&request)));
        }
        self.command(id, |client| client.send(id, method.clone()))?;
        self.on_sent(id, &method, None);
        self.has_unanswered = true;
        Ok(())
    }

    fn on_sent(&mut self, id: ChannelId, method: &Method<'_>, request: Option<RequestId>) {
        if let (Method::QueueDeclare(declare), Some(channel)) = (method, self.channels.get_mut(&id))
            && !(declare.passive && declare.queue.is_empty())
        {
            channel.last_queue = declare.queue.clone().into_owned();
        }
        self.consumers.on_sent(id, method, request, &mut self.client, &mut self.events);
    }

    /// Gives a request's reply, once.
    pub fn poll_reply(&mut self, request: RequestId) -> Result<Method<'static>> {
        match self.take_answer(request)?.0 {
            Answer::Reply(reply) => Ok(reply),
            Answer::Fetched(delivery, _) => {
                Source::Queue.give_back(delivery.tag, &mut self.client);
                Err(Fault::UnexpectedMethod(MethodKind::BasicGetOk).into())
            }
        }
    }

    /// Asks for one message, which is kept for [`poll_get`](Self::poll_get).
    pub fn get<'m>(&mut self, id: ChannelId, queue: impl Into<BasicGet<'m>>) -> Result<RequestId> {
        // With no_ack on the wire, an abandoned get would lose its message.
        let get = queue.into();
        let acks = get.no_ack;
        let request = self.command(id, |client| client.request(id, get.no_ack(false)))?;
        self.calls.insert(request, Call { acks, ..Call::default() });
        Ok(request)
    }

    /// Gives a get's message, if the queue had one, and how many more it had ready.
    pub fn poll_get(&mut self, request: RequestId) -> Result<Option<(Delivery<'static>, u32)>> {
        let (Answer::Fetched(mut delivery, remaining), acks) = self.take_answer(request)? else {
            return Ok(None);
        };
        if acks && core::mem::take(&mut delivery.needs_ack) {
            self.settle(delivery.tag, Verdict::Ack)?;
        }
        Ok(Some((delivery, remaining)))
    }

    /// Has a request's reply discarded. The request may still take effect, but a get's message is
    /// requeued, and a queue that only the reply would have named is deleted.
    pub fn abandon_request(&mut self, request: RequestId) {
        let Some(call) = self.calls.get_mut(&request) else { return };
        call.is_abandoned = true;
        if let Some(answer) = call.answer.take() {
            self.on_answer(request, answer);
            self.delete_nameless_queues();
        }
    }

    /// They go on a channel of their own, since the one that declared them may be gone.
    pub(super) fn delete_nameless_queues(&mut self) {
        if !self.nameless_queues.is_empty()
            && let Ok(channel) = self.client.open_channel()
        {
            let mut delete = |name: &Text<'_>| self.client.request(channel, QueueDelete::new(name));
            self.nameless_queues.retain(|name| delete(name).is_err());
            // A failure means that the connection is closing.
            let _ = self.client.close_channel(channel);
            self.collect();
        }
    }

    fn take_answer(&mut self, request: RequestId) -> Result<(Answer, bool)> {
        let call = self.calls.get_mut(&request).ok_or(Fault::NothingToAnswer)?;
        let acks = call.acks;
        let Some(answer) = call.answer.take() else { return Err(self.wait(Topic::Reply(request))) };
        self.calls.remove(&request);
        Ok((answer?, acks))
    }

    pub(super) fn on_answer(&mut self, request: RequestId, answer: Result<Answer>) {
        self.events.ready(Topic::Reply(request));
        if let Some(call) = self.calls.get_mut(&request).filter(|call| !call.is_abandoned) {
            return call.answer = Some(answer);
        }
        let is_nameless = self.calls.remove(&request).is_some_and(|call| call.is_nameless);
        match answer {
            Ok(Answer::Fetched(delivery, _)) => {
                Source::Queue.give_back(delivery.tag, &mut self.client)
            }
            Ok(Answer::Reply(Method::QueueDeclareOk(ok))) if is_nameless => {
                self.nameless_queues.push(ok.queue);
            }
            _ => {}
        }
    }
}

/// Nobody would take the messages that these bring.
fn refuse_if_it_delivers(method: Method<'_>) -> Result<Method<'_>> {
    match method.kind() {
        kind @ (MethodKind::BasicConsume | MethodKind::BasicGet) => {
            Err(Error::from(Fault::UnexpectedMethod(kind)))
        }
        _ => Ok(method),
    }
}
