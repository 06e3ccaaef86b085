//! Hands each of the core's events to whoever waits for it.

use std::sync::Arc;

use amqp_sansio::client::{self, Event, Returned};
use amqp_sansio::{ChannelId, Instant, Method, RequestId, Side, Verdict, recovery};

use super::inbox::Slot;
use super::state::{Answer, State};
use super::{ConnectionEvent, ConsumerEnd};
use crate::engine::Topic;
use crate::{Error, Result};

pub(super) fn is_from_stream(delivery: &client::Delivery<'_>) -> bool {
    delivery.header("x-stream-offset").is_some()
}

impl State {
    pub(super) fn dispatch_all(&mut self, mut input: &[u8], now: Instant) {
        // Deliveries come in runs for one consumer, whose inbox is looked up once.
        let mut run: Option<Slot<'_>> = None;
        loop {
            match self.core.receive(&mut input, now) {
                Ok(Some(recovery::Event::Client(Event::Delivery(delivery)))) => {
                    if !run.as_ref().is_some_and(|slot| slot.is_for(&delivery)) {
                        let channel = self.channels.get(&delivery.tag.channel);
                        let key =
                            channel.and_then(|c| c.consumers.get(&delivery.consumer_tag()[..]));
                        run = key.and_then(|key| self.inboxes.slot(*key));
                    }
                    match &mut run {
                        Some(slot) => slot.push(delivery, &mut self.hub),
                        None => {
                            run = None;
                            self.on_stray_delivery(delivery.into_owned());
                        }
                    }
                }
                Ok(Some(event)) => {
                    run = None;
                    match event {
                        recovery::Event::Client(event) => self.dispatch(event),
                        recovery::Event::ChannelClosed { channel, reason, .. } => {
                            self.dispatch(Event::ChannelClosed { channel, reason })
                        }
                        event => self.on_recovery(event),
                    }
                }
                Ok(None) => return,
                Err(error) => return self.end(self.explain_failure(error)),
            }
        }
    }

    #[inline(never)]
    fn dispatch(&mut self, event: Event<'_>) {
        match event {
            Event::Confirmed(confirmation) => self.on_confirmed(confirmation),
            Event::Opened => {
                tracing::debug!(tuning = ?self.core.connection().tuning(), "connection opened");
                self.opened = true;
                self.forget_failed_attempts();
                self.hub.wake(Topic::Connection);
            }
            Event::ChannelOpened(id) => self.change_channel(id, |channel| channel.opened = true),
            Event::Flow { channel, active } => {
                self.change_channel(channel, |channel| channel.paused = !active)
            }
            Event::Reply { request, method } => {
                self.on_answer(request, Ok(Answer::Reply(method.into_owned())))
            }
            Event::Fetched { request, delivery, message_count } => {
                self.on_answer(request, Ok(Answer::Fetched(delivery.into_owned(), message_count)));
            }
            Event::Failed { request, error } => self.on_answer(request, Err(self.explain(error))),
            Event::Returned(returned) => self.on_returned(Arc::new(returned.into_owned())),
            Event::Cancelled { channel, consumer_tag } => {
                tracing::info!(%channel, %consumer_tag, "the broker cancelled a consumer");
                self.end_consumer(channel, &consumer_tag, ConsumerEnd::CancelledByBroker);
            }
            Event::Blocked(reason) => {
                tracing::warn!(%reason, "the broker blocks publishing");
                self.listeners
                    .publish(ConnectionEvent::Blocked(reason.into_owned()), &mut self.hub);
            }
            Event::Unblocked => {
                tracing::info!("the broker allows publishing again");
                self.listeners.publish(ConnectionEvent::Unblocked, &mut self.hub);
                self.hub.wake(Topic::Connection);
            }
            Event::ChannelClosed { channel, reason } => {
                if reason.initiator == Side::Server || !reason.is_normal() {
                    tracing::info!(%channel, %reason, "channel closed");
                }
                self.end_channel(channel, &Error::ChannelClosed(reason.into()));
            }
            Event::Closed(reason) => self.end(Error::ConnectionClosed(reason.into())),
            _ => {}
        }
    }

    fn change_channel(
        &mut self,
        id: ChannelId,
        change: impl FnOnce(&mut super::state::ChannelState),
    ) {
        self.channels.get_mut(&id).map(change);
        self.hub.wake(Topic::Channel(id));
    }

    #[inline(never)]
    fn on_stray_delivery(&mut self, delivery: client::Delivery<'static>) {
        if self.remote_calls.is_for(delivery.tag.channel) {
            return self.remote_calls.on_reply(delivery.message, &mut self.hub);
        }
        // RabbitMQ lets a stream's first deliveries overtake their consume-ok.
        match self.starting_inbox(delivery.tag.channel).and_then(|key| self.inboxes.slot(key)) {
            Some(mut slot) => slot.push(delivery, &mut self.hub),
            None => self.give_back(&delivery),
        }
    }

    /// The inbox of the channel's oldest unanswered consume.
    #[cold]
    fn starting_inbox(&self, channel: ChannelId) -> Option<u64> {
        let calls = self.calls.iter();
        let open = calls.filter(|(id, call)| id.channel() == channel && call.answer.is_none());
        open.filter_map(|(_, call)| call.inbox).min()
    }

    /// Requeues a delivery that the application will never see.
    pub(super) fn give_back(&mut self, delivery: &client::Delivery<'_>) {
        if !delivery.needs_ack {
            tracing::warn!(channel = %delivery.tag.channel, "dropped a no-ack delivery whose consumer is gone");
        } else if !is_from_stream(delivery) {
            // A stream keeps its messages anyway, and RabbitMQ 3 closes the connection over a nack.
            // If this fails the channel is closing, which requeues too.
            let _ = self.core.settle(delivery.tag, Verdict::Nack { requeue: true });
        }
    }

    fn on_confirmed(
        &mut self,
        client::Confirmation { channel: id, numbers, outcome, .. }: client::Confirmation,
    ) {
        let failure = match outcome {
            client::Outcome::Acked => None,
            client::Outcome::Nacked => Some(Error::Nacked),
            client::Outcome::Returned => Some(Error::Returned(None)),
            client::Outcome::Unknown(cause) => Some(Error::Unconfirmed(self.explain(cause).into())),
        };
        let Some(channel) = self.channels.get_mut(&id) else { return };
        channel.confirms.resolve(numbers.clone(), failure);
        self.hub
            .wake_range(Topic::Confirm(id, *numbers.start())..=Topic::Confirm(id, *numbers.end()));
        self.hub.wake(Topic::Channel(id));
        if channel.closing && self.closing.is_none() {
            self.close_channel(id);
        }
    }

    fn on_returned(&mut self, returned: Arc<Returned<'static>>) {
        if self.remote_calls.is_for(returned.channel) {
            return self.remote_calls.on_return(returned, &mut self.hub);
        }
        let is_heard =
            self.listeners.publish(ConnectionEvent::Returned(returned.clone()), &mut self.hub);
        if let Some(channel) = self.channels.get_mut(&returned.channel) {
            channel.confirms.on_return(returned, is_heard);
        }
    }

    fn on_answer(&mut self, request: RequestId, answer: Result<Answer>) {
        let inbox = self.calls.get(&request).and_then(|call| call.inbox);
        match (&answer, inbox) {
            (Ok(Answer::Reply(Method::BasicConsumeOk(ok))), Some(inbox)) => {
                self.start_consumer(request.channel(), &ok.consumer_tag, inbox);
            }
            (Ok(Answer::Reply(Method::BasicCancelOk(ok))), _) => {
                self.end_consumer(request.channel(), &ok.consumer_tag, ConsumerEnd::Cancelled);
            }
            (Err(_), Some(inbox)) => self.inboxes.remove_if_dropped(inbox),
            _ => {}
        }
        match self.calls.get_mut(&request).filter(|call| call.is_awaited) {
            Some(call) => {
                call.answer = Some(answer);
                self.hub.wake(Topic::Reply(request));
            }
            None => {
                self.calls.remove(&request);
                self.discard(answer);
            }
        }
    }

    /// The caller has stopped waiting for a request.
    pub(super) fn abandon_call(&mut self, request: RequestId) {
        let Some(call) = self.calls.get_mut(&request) else { return };
        call.is_awaited = false;
        if let Some(answer) = call.answer.take() {
            self.calls.remove(&request);
            self.discard(answer);
        }
    }

    fn discard(&mut self, answer: Result<Answer>) {
        if let Ok(Answer::Fetched(delivery, _)) = answer {
            self.give_back(&delivery);
        }
    }
}
