//! Each call as a handle would make it, and what a handle does when the call is dropped.

use amqp_sansio::client::Delivery;
use amqp_sansio::method::*;
use amqp_sansio::recovery::ChannelSettings;
use amqp_sansio::session::{Config, ConsumerId, Error, Flush, RemoteCallId, Result};
use amqp_sansio::{ChannelId, ChannelMode, Content, Fault, Properties, PublishId, RequestId};

use super::application::{Channel, Consumer, Held};
use super::messages::{Fate, index_of};
use super::{Application, FEED, JOBS, MISSING, SCRATCH, settings};

/// The session's calls that can be pending. Most lead on to the next in the list.
#[derive(Debug)]
pub enum Call {
    Open(ChannelSettings),
    Opened(ChannelId),
    /// It is mandatory. With no queue, it goes to an exchange that does not exist.
    Publish {
        channel: ChannelId,
        queue: Option<&'static str>,
        size: usize,
    },
    Confirm(PublishId),
    Confirms(PublishId),
    Request(ChannelId, Method<'static>),
    Reply(RequestId),
    Send(ChannelId, Method<'static>),
    Get(ChannelId, BasicGet<'static>),
    Fetched(RequestId),
    Consume(ChannelId, BasicConsume<'static>),
    Started(ConsumerId),
    Receive(ConsumerId),
    Cancel(ConsumerId),
    OpenRpc,
    StartRpc(ChannelId),
    Remote(ChannelId, &'static str),
    /// With the body that the reply must have.
    RemoteReply(ChannelId, RemoteCallId, String),
    Flush(ChannelId),
    Flushed(Flush),
    CloseChannel(ChannelId),
    Ended(ChannelId),
    Close,
}

impl Call {
    /// The channel whose handle it needs.
    pub fn channel(&self) -> Option<ChannelId> {
        match self {
            Self::Opened(id)
            | Self::Publish { channel: id, .. }
            | Self::Request(id, _)
            | Self::Send(id, _)
            | Self::Get(id, _)
            | Self::Consume(id, _)
            | Self::StartRpc(id)
            | Self::Remote(id, _)
            | Self::RemoteReply(id, ..)
            | Self::Flush(id)
            | Self::CloseChannel(id)
            | Self::Ended(id) => Some(*id),
            Self::Confirm(publish) | Self::Confirms(publish) => Some(publish.channel),
            Self::Reply(request) | Self::Fetched(request) => Some(request.channel()),
            _ => None,
        }
    }

    pub fn consumer(&self) -> Option<ConsumerId> {
        match self {
            Self::Started(id) | Self::Receive(id) | Self::Cancel(id) => Some(*id),
            _ => None,
        }
    }
}

fn queue_named(name: &[u8]) -> &'static str {
    [JOBS, FEED, SCRATCH].into_iter().find(|queue| queue.as_bytes() == name).unwrap_or(MISSING)
}

impl Application {
    /// Makes the call once, and gives the one that follows.
    pub(super) fn attempt(&mut self, call: &mut Call) -> Result<Option<Call>> {
        let session = &mut self.world.client;
        let next = match call {
            Call::Open(settings) => {
                let id = session.open_channel_with(*settings)?;
                self.channels.insert(id, Channel { mode: settings.mode, ..Channel::default() });
                Some(Call::Opened(id))
            }
            Call::Opened(id) => session.poll_channel_opened(*id).map(|()| None)?,
            Call::Publish { channel, queue, size } => {
                self.publish(*channel, *queue, *size)?.map(Call::Confirm)
            }
            Call::Confirm(id) => {
                self.messages.check_confirm(*id, &session.poll_confirm(*id)?);
                None
            }
            Call::Confirms(last) => {
                let report = once_reported(session.poll_confirms(*last))?;
                self.messages.check_settled_through(*last);
                self.messages.check_report(Some(last.channel), &report);
                report.map(|()| None)?
            }
            Call::Request(id, method) => {
                let request = session.request(*id, method.clone())?;
                self.on_requested(request);
                Some(Call::Reply(request))
            }
            Call::Reply(request) => {
                let reply = session.poll_reply(*request)?;
                assert!(request.kind().replies().contains(&reply.kind()), "{reply:?}");
                self.on_replied(*request);
                None
            }
            Call::Send(id, method) => session.send(*id, method.clone()).map(|()| None)?,
            Call::Get(id, get) => Some(Call::Fetched(session.get(*id, get.clone())?)),
            Call::Fetched(request) => {
                if let Some((delivery, _)) = session.poll_get(*request)? {
                    // A loss may have come between the answer and this call.
                    self.on_delivery(&delivery, false);
                }
                None
            }
            Call::Consume(channel, consume) => {
                let id = session.consume(*channel, consume.clone())?;
                let (channel, queue) = (*channel, queue_named(&consume.queue));
                let consumer = Consumer { channel, queue, batch: [].into(), is_done: false };
                self.consumers.insert(id, consumer);
                Some(Call::Started(id))
            }
            Call::Started(id) => session.poll_started(*id).map(|_| None)?,
            Call::Receive(id) => self.receive(*id).map(|()| None)?,
            Call::Cancel(id) => session.cancel(*id).map(|()| None)?,
            Call::OpenRpc => {
                let id = session.open_channel_with(settings(ChannelMode::Plain))?;
                self.channels.insert(id, Channel { is_rpc: true, ..Channel::default() });
                Some(Call::StartRpc(id))
            }
            Call::StartRpc(id) => Some(Call::Reply(session.start_rpc(*id)?)),
            Call::Remote(channel, queue) => {
                self.remote_calls += 1;
                let body = format!("call {}", self.remote_calls);
                let id = session.call_remote(*channel, b"", queue.as_bytes(), &body)?;
                Some(Call::RemoteReply(*channel, id, body))
            }
            Call::RemoteReply(_, id, body) => {
                assert_eq!(session.poll_remote(*id)?.body(), body.as_bytes());
                None
            }
            Call::Flush(id) => Some(Call::Flushed(session.begin_flush(*id)?)),
            Call::Flushed(flush) => session.poll_flush(flush).map(|()| None)?,
            Call::CloseChannel(id) => {
                session.close_channel(*id);
                self.take_events();
                let report = once_reported(self.world.client.poll_channel_closed(*id))?;
                self.messages.check_report(Some(*id), &report);
                report.map(|()| None)?
            }
            Call::Ended(id) => session.poll_ended(*id).map(|_| None)?,
            Call::Close => {
                session.close(self.world.now);
                self.take_events();
                let report = once_reported(self.world.client.poll_closed())?;
                self.messages.check_report(None, &report);
                report.map(|()| None)?
            }
        };
        Ok(next)
    }

    /// Undoes a call that was dropped or has failed.
    pub(super) fn abandon(&mut self, call: Call) {
        let session = &mut self.world.client;
        match call {
            Call::Opened(id) | Call::StartRpc(id) => self.drop_channel(id),
            Call::Confirm(id) => session.abandon_confirm(id),
            Call::Reply(request) if request.kind() == MethodKind::BasicConsume => {
                session.abandon_request(request);
                self.drop_channel(request.channel());
            }
            Call::Reply(request) | Call::Fetched(request) => session.abandon_request(request),
            Call::Started(id) => self.drop_consumer(id),
            Call::RemoteReply(_, id, _) => session.abandon_remote(id),
            _ => {}
        }
        self.take_events();
    }

    pub(super) fn on_error(&mut self, call: &Call, error: &Error) {
        assert!(*error != Error::Backlog || self.config.max_backlog < Config::new().max_backlog);
        let Error::Client(cause) = error else { return };
        match cause {
            amqp_sansio::Error::MessagesMayBeLost => {
                self.messages.change(call.channel(), Fate::Unwarned, Fate::Excused);
            }
            amqp_sansio::Error::TransactionAborted => {
                if let Call::Request(id, Method::TxCommit(_)) = call {
                    self.on_rollback(*id);
                }
            }
            amqp_sansio::Error::Recovering => assert!(self.config.fail_during_outage),
            amqp_sansio::Error::Misuse(Fault::DuplicateConsumer) => {}
            amqp_sansio::Error::Misuse(_)
            | amqp_sansio::Error::TryLater(_)
            | amqp_sansio::Error::Full(_) => panic!("{call:?} is sound, but gave {error:?}"),
            _ => {}
        }
    }

    fn publish(
        &mut self,
        channel: ChannelId,
        queue: Option<&'static str>,
        size: usize,
    ) -> Result<Option<PublishId>> {
        let mode = self.channels[&channel].mode;
        let exchange = if queue.is_some() { "" } else { MISSING };
        let queue = queue.unwrap_or(MISSING);
        let to = BasicPublish::new(exchange, queue).mandatory(true);
        // In the other modes it is for the session to make a message outlast a restart.
        let properties = match mode {
            ChannelMode::Plain => Properties::new().persistent(),
            _ => Properties::new(),
        };
        let body = self.messages.next_body(size);
        let content = Content::new(&body).properties(&properties);
        let id = self.world.client.publish(channel, &to, content)?;
        self.messages.on_published(channel, mode, queue, id);
        Ok(id)
    }

    fn on_requested(&mut self, request: RequestId) {
        let id = request.channel();
        match request.kind() {
            MethodKind::TxCommit => {
                self.messages.change(Some(id), Fate::Uncommitted, Fate::Committing(request));
            }
            MethodKind::TxRollback => self.on_rollback(id),
            MethodKind::BasicRecover => self.on_taken_back(Some(id)),
            _ => {}
        }
    }

    fn on_replied(&mut self, request: RequestId) {
        let channel = self.channels.get_mut(&request.channel()).unwrap();
        channel.takes_remote_calls |= request.kind() == MethodKind::BasicConsume;
        self.messages.change(None, Fate::Committing(request), Fate::Confirmed);
    }

    fn on_rollback(&mut self, id: ChannelId) {
        self.channels.get_mut(&id).unwrap().has_rolled_back = true;
        self.messages.change(Some(id), Fate::Uncommitted, Fate::Excused);
    }

    fn receive(&mut self, id: ConsumerId) -> Result<()> {
        let consumer = self.consumers.get_mut(&id).unwrap();
        if consumer.batch.is_empty() {
            self.world.client.take_deliveries(id, &mut consumer.batch)?;
        }
        let Some(delivery) = consumer.batch.pop_front() else {
            consumer.is_done = true;
            return Ok(());
        };
        assert_eq!(delivery.routing_key(), consumer.queue, "{id:?} has another's delivery");
        self.on_delivery(&delivery, true);
        Ok(())
    }

    fn on_delivery(&mut self, delivery: &Delivery<'_>, is_valid: bool) {
        self.progress += 1;
        let (index, queue) =
            (index_of(delivery.body()).unwrap(), queue_named(&delivery.routing_key()));
        if delivery.needs_ack {
            self.held.push(Held { tag: delivery.tag, index, queue, is_valid });
        } else {
            self.messages.handled.insert(index);
        }
    }
}

/// Tells the result of a wait for all confirms, or of a close, from its having none yet.
fn once_reported(result: Result<()>) -> Result<Result<()>> {
    match result {
        Err(error @ (Error::Pending(_) | Error::Backlog)) => Err(error),
        report => Ok(report),
    }
}
