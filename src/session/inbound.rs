//! Hands each of the client's events to the part of the session that it concerns.

use alloc::vec::Vec;

use super::consumers::Recipient;
use super::requests::Answer;
use super::rpc::RemoteCalls;
use super::source::Source;
use super::tuning;
use super::{ConsumerEnd, Error, Event, Notice, Session, Topic};
use crate::client::{self, Delivery, Returned};
use crate::recovery::{self, Entity};
use crate::{ChannelId, ChannelMode, Method, ReplyCode, RequestId, Side, Text};

impl Session {
    /// Handles the events that a command has caused.
    pub(super) fn collect(&mut self) {
        self.dispatch_all(&[]);
    }

    pub(super) fn dispatch_all(&mut self, mut input: &[u8]) {
        // Deliveries come in runs for one consumer, which is looked up once.
        let mut run: Option<Recipient<'_>> = None;
        loop {
            match self.client.receive(&mut input, self.now) {
                Ok(Some(recovery::Event::Client(client::Event::Delivery(delivery)))) => {
                    if !run.as_ref().is_some_and(|recipient| recipient.is_for(&delivery)) {
                        run = self.consumers.recipient(&delivery, &mut self.client);
                    }
                    match &mut run {
                        Some(recipient) => {
                            recipient.push(delivery, &mut self.client, &mut self.events, self.now)
                        }
                        None => {
                            run = None;
                            self.on_stray(delivery);
                        }
                    }
                }
                Ok(Some(event)) => {
                    run = None;
                    self.on_recovery_event(event);
                }
                Ok(None) => return,
                Err(error) => return self.on_ended(self.explain_failure(error)),
            }
        }
    }

    #[inline(never)]
    fn on_recovery_event(&mut self, event: recovery::Event<'_>) {
        let notice = match event {
            recovery::Event::Client(event) => return self.on_client_event(event),
            recovery::Event::CredentialsDue => {
                return self.events.queue.push_back(Event::CredentialsDue);
            }
            recovery::Event::ChannelClosed { channel, reason, settings } => {
                // Recovery gives this reason if a loss cuts off a close while messages are at risk.
                if (reason.initiator, reason.code) == (Side::Client, ReplyCode::CONNECTION_FORCED)
                    && settings.mode != ChannelMode::Transactional
                    && let Some(closed) = self.channels.get_mut(&channel).filter(|c| !c.is_rpc)
                {
                    closed.confirms.report(crate::Error::MessagesMayBeLost.into());
                }
                let error = crate::Error::ChannelClosed(reason.clone().into()).into();
                if self.channels.get(&channel).is_some() {
                    self.events.notice(Notice::ChannelClosed { channel, reason });
                }
                return self.end_channel(channel, &error, settings);
            }
            recovery::Event::Dial { endpoint, attempt } => {
                self.events.queue.push_back(Event::Dial(endpoint));
                Notice::Connecting { endpoint: self.endpoint_names[endpoint].clone(), attempt }
            }
            recovery::Event::AttemptFailed { endpoint, cause } => {
                self.failed_attempts[endpoint] = Some(cause.clone());
                if !self.client.has_unsent() {
                    // Publishes are taken before a connection is open, or is fully restored.
                    if core::mem::take(&mut self.has_unanswered) {
                        self.note_loss(&cause);
                    }
                    self.on_interruption(None, &cause);
                }
                Notice::AttemptFailed { endpoint: self.endpoint_names[endpoint].clone(), cause }
            }
            recovery::Event::Lost(cause) => {
                self.has_unanswered = false;
                self.note_loss(&cause);
                self.on_interruption(None, &cause);
                Notice::Lost(cause)
            }
            recovery::Event::QueueRenamed { old, new } => {
                self.consumers.rename_queue(&old, &new);
                Notice::QueueRenamed { old, new }
            }
            recovery::Event::NotRestored { mut entity, cause } => {
                if let Entity::Consumer { channel, consumer_tag } = &mut entity {
                    let end = ConsumerEnd::Closed(cause.clone().into());
                    if let Some(own) = self.end_consumer(*channel, consumer_tag, end) {
                        *consumer_tag = own;
                    }
                }
                Notice::NotRestored { entity, cause }
            }
            recovery::Event::Waiting { mut entity, cause } => {
                self.consumers.use_own_tag(&mut entity);
                Notice::Waiting { entity, cause }
            }
            recovery::Event::Restored(mut entity) => {
                self.consumers.use_own_tag(&mut entity);
                Notice::Restored(entity)
            }
            recovery::Event::ChannelRestarted { channel, cause } => {
                self.on_interruption(Some(channel), &cause);
                Notice::ChannelRestarted { channel, cause }
            }
            recovery::Event::Recovered => {
                self.failed_attempts.fill(None);
                self.resume_closes();
                if self.blocked().is_none() && core::mem::take(&mut self.has_reported_block) {
                    self.events.notice(Notice::Unblocked);
                }
                Notice::Recovered
            }
            recovery::Event::GaveUp => Notice::GaveUp,
        };
        self.events.notice(notice);
    }

    fn on_client_event(&mut self, event: client::Event<'_>) {
        match event {
            client::Event::Confirmed(confirmation) => self.on_confirmed(confirmation),
            client::Event::Reply { request, method } => self.on_reply(request, Ok(method)),
            client::Event::Failed { request, error } => self.on_reply(request, Err(error)),
            client::Event::Fetched { request, delivery, message_count } => {
                self.on_answer(request, Ok(Answer::Fetched(delivery.into_owned(), message_count)));
            }
            client::Event::Returned(returned) => self.on_returned(returned.into_owned()),
            client::Event::Opened => {
                self.failed_attempts.fill(None);
                self.has_opened = true;
                self.events.notice(Notice::Opened);
                self.resume_closes();
            }
            client::Event::ChannelOpened(id) => {
                if let Ok(channel) = self.channel(id) {
                    channel.is_opened = true;
                    self.events.ready(Topic::Opened(id));
                }
            }
            client::Event::Flow { channel, .. } => self.events.ready(Topic::Window(channel)),
            client::Event::Cancelled { channel, consumer_tag } => {
                let own = self.end_consumer(channel, &consumer_tag, ConsumerEnd::CancelledByBroker);
                // One that was being replaced is cancelled under both tags.
                let is_repeat = tuning::serial_in(&consumer_tag).is_some();
                if let Some(consumer_tag) = own.or((!is_repeat).then(|| consumer_tag.into_owned()))
                {
                    self.events.notice(Notice::ConsumerCancelled { channel, consumer_tag });
                }
            }
            client::Event::Blocked(reason) => {
                self.has_reported_block = true;
                self.events.notice(Notice::Blocked(reason.into_owned()));
            }
            client::Event::Unblocked => {
                self.has_reported_block = false;
                self.events.notice(Notice::Unblocked);
                self.events.ready(Topic::Connection);
            }
            client::Event::Challenge { mechanism, challenge } => {
                self.events.queue.push_back(Event::Challenge { mechanism, challenge });
            }
            client::Event::Closed(reason) => {
                self.on_ended(crate::Error::ConnectionClosed(reason.into()).into());
            }
            _ => {}
        }
    }

    fn on_reply(&mut self, request: RequestId, reply: Result<Method<'_>, crate::Error>) {
        if let Ok(channel) = self.channel(request.channel())
            && channel.setup.take_if(|setup| *setup == request).is_some()
        {
            // After a failure, the channel either ends or is opened again by recovery.
            channel.is_opened = reply.is_ok();
            self.events.ready(Topic::Opened(request.channel()));
        }
        self.queue_kinds.on_answer(request, reply.as_ref().err());
        self.on_own_answer(request, reply.as_ref());
        self.on_stream_answer(request, reply.as_ref());
        self.consumers.on_answer(request, reply.as_ref(), &mut self.client, &mut self.events);
        let answer = reply.map(|method| Answer::Reply(method.into_owned()));
        self.on_answer(request, answer.map_err(Error::Client));
    }

    /// A delivery that is for none of the application's consumers.
    #[inline(never)]
    fn on_stray(&mut self, delivery: Delivery<'_>) {
        let channel = delivery.tag.channel;
        if self.channel(channel).is_ok_and(|channel| channel.is_rpc) {
            let call = RemoteCalls::find(channel, &delivery);
            self.remote_calls.resolve(call, Ok(delivery.message.into_owned()), &mut self.events);
        } else if delivery.needs_ack {
            Source::guess(&delivery).give_back(delivery.tag, &mut self.client);
        } else {
            self.events.notice(Notice::DeliveriesDropped { channel, count: 1 });
        }
    }

    fn on_returned(&mut self, returned: Returned<'static>) {
        let Some(channel) = self.channels.get_mut(&returned.channel) else { return };
        if channel.is_rpc {
            let call = RemoteCalls::find(returned.channel, &returned);
            let error = Error::Returned(Some(returned.into()));
            return self.remote_calls.resolve(call, Err(error), &mut self.events);
        }
        channel.confirms.on_return(&returned, self.are_returns_heard);
        let id = returned.channel;
        self.events.notice(Notice::Returned(returned));
        self.warn_of_failures(id);
    }

    fn end_consumer(
        &mut self,
        channel: ChannelId,
        tag: &[u8],
        end: ConsumerEnd,
    ) -> Option<Text<'static>> {
        self.consumers.end_by_tag(channel, tag, end, &mut self.client, &mut self.events)
    }

    fn note_loss(&mut self, cause: &crate::Error) {
        self.losses += 1;
        self.last_loss = Some(cause.clone());
    }

    /// The broker has dropped one channel or all, perhaps while they were still being restored.
    fn on_interruption(&mut self, channel: Option<ChannelId>, cause: &crate::Error) {
        for (id, each) in self.channels.iter() {
            if each.is_rpc && channel.is_none_or(|channel| channel == *id) {
                // Each remote call that may be lost reports that itself.
                let _ = self.client.check_interruption(*id);
                self.remote_calls.fail(*id, &cause.clone().into(), &mut self.events);
            }
        }
        self.consumers.void(channel);
        self.interrupt_tuning(channel);
        self.consumers.end_cut_off_cancels(channel, &mut self.client, &mut self.events);
        self.resume_closes();
    }

    /// Goes on with the cancels and the closes that a loss or a recovery has held up.
    fn resume_closes(&mut self) {
        self.consumers.resume_cancels(&mut self.client, &mut self.events);
        for id in self.channels.ids() {
            self.close_channel_if_confirmed(id);
        }
        self.events.ready_in(..);
    }

    /// If several endpoints were tried, the last one's error is only part of the reason.
    fn explain_failure(&self, error: crate::Error) -> Error {
        let attempts = self.endpoint_names.iter().zip(&self.failed_attempts);
        let causes = attempts.map(|(name, cause)| Some((name.clone(), cause.clone()?)));
        match causes.collect::<Option<Vec<_>>>() {
            Some(causes) if causes.len() > 1 && self.closing.is_none() => {
                Error::EndpointsFailed(causes)
            }
            _ => self.explain_end(error),
        }
    }
}
