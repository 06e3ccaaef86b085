//! The application's channels, from their opening until they are released.

use super::confirms::Confirms;
use super::{Error, Event, Result, Session, Topic};
use crate::method::{BasicQos, ConfirmSelect, Method, MethodKind, TxSelect};
use crate::recovery::ChannelSettings;
use crate::{ChannelId, ChannelMode, Fault, RequestId, Text};

/// Opening a channel takes no time, so a loop that drops each at once would use up their numbers.
const MAX_CLOSED_UNOPENED: usize = 8;

#[derive(Default)]
pub(super) struct Channel {
    pub(super) is_opened: bool,
    /// The last of the requests that set the channel up, until it is answered.
    pub(super) setup: Option<RequestId>,
    pub(super) confirms: Confirms,
    /// The queue that an empty name means. It is empty itself if the broker chose the name.
    pub(super) last_queue: Text<'static>,
    /// It carries remote calls, each of which reports its own failure.
    pub(super) is_rpc: bool,
    /// It has published without confirms, so only the answer to its close shows that none was refused.
    pub(super) has_published_plainly: bool,
    /// It is closed as soon as its publishes have their outcomes.
    pub(super) is_closing: bool,
    /// The application no longer asks about it, so it is forgotten once it has ended.
    is_released: bool,
    /// Why it has ended, and its settings at that moment.
    pub(super) end: Option<(Error, ChannelSettings)>,
}

impl Channel {
    pub(super) fn end_reason(&self) -> Option<&Error> {
        self.end.as_ref().map(|(reason, _)| reason)
    }
}

impl Session {
    /// Opens a channel whose publishes the broker confirms. It takes calls at once, so it costs no round trip. Give it to
    /// [`release_channel`](Self::release_channel) when it is no longer needed.
    pub fn open_channel(&mut self) -> Result<ChannelId> {
        self.open_channel_with(ChannelSettings { mode: ChannelMode::Confirm, ..Default::default() })
    }

    /// Like [`open_channel`](Self::open_channel), with these settings.
    pub fn open_channel_with(&mut self, settings: ChannelSettings) -> Result<ChannelId> {
        let closing = if self.client.is_open() { self.closed_unopened.len() } else { 0 };
        if closing >= MAX_CLOSED_UNOPENED {
            return Err(self.wait(Topic::Connection));
        }
        let id = match self.command(ChannelId::CONNECTION, |client| client.open_channel()) {
            Err(Error::Client(crate::Error::Misuse(Fault::TooManyChannels(_)))) if closing > 0 => {
                return Err(self.wait(Topic::Connection));
            }
            opened => opened?,
        };
        let channel = Channel { is_closing: self.closing.is_some(), ..Channel::default() };
        self.channels.insert(id, channel);
        let select: Option<Method<'_>> = match settings.mode {
            ChannelMode::Plain => None,
            ChannelMode::Confirm => Some(ConfirmSelect::default().into()),
            ChannelMode::Transactional => Some(TxSelect {}.into()),
        };
        let own = settings.prefetch.map(|count| BasicQos::new(count).into());
        let global = settings.global_prefetch.map(|count| BasicQos::new(count).global(true).into());
        for method in [select, own, global].into_iter().flatten() {
            match self.command(id, |client| client.request(id, method)) {
                Ok(request) => self.channel(id)?.setup = Some(request),
                Err(error) => {
                    self.release_channel(id);
                    return Err(error);
                }
            }
        }
        Ok(id)
    }

    /// Succeeds once the broker has opened the channel and accepted its settings.
    pub fn poll_channel_opened(&mut self, id: ChannelId) -> Result<()> {
        let channel = self.channel(id)?;
        match channel.end_reason() {
            _ if channel.is_opened && channel.setup.is_none() => Ok(()),
            Some(reason) => Err(reason.clone()),
            None => Err(self.wait(Topic::Opened(id))),
        }
    }

    /// The channel's mode and prefetch, also after it has closed.
    pub fn channel_settings(&self, id: ChannelId) -> ChannelSettings {
        let last = || Some(self.channels.get(&id)?.end.as_ref()?.1);
        self.client.channel_settings(id).or_else(last).unwrap_or_default()
    }

    /// Whether the channel has neither ended nor begun to close.
    pub fn is_channel_open(&self, id: ChannelId) -> bool {
        self.channels.get(&id).is_some_and(|channel| !channel.is_closing && channel.end.is_none())
    }

    /// Closes the channel once its publishes have their outcomes.
    pub fn close_channel(&mut self, id: ChannelId) {
        self.mark_closing(id);
        self.close_channel_if_confirmed(id);
        self.collect();
    }

    pub(super) fn mark_closing(&mut self, id: ChannelId) {
        if let Some(channel) = self.channels.get_mut(&id) {
            channel.is_closing = true;
            if !channel.is_opened && channel.end.is_none() {
                self.closed_unopened.insert(id);
            }
            self.stop_tuning(id);
        }
    }

    /// Succeeds once the channel has closed. It fails if publishes failed that the application has
    /// not been told of, or if the channel had failed.
    pub fn poll_channel_closed(&mut self, id: ChannelId) -> Result<()> {
        let channel = self.channel(id)?;
        if channel.end.is_none() {
            return Err(self.wait(Topic::Closed(id)));
        }
        channel.confirms.take_failures().into_result()?;
        Error::unless_own_close(channel.end_reason())
    }

    /// Gives the reason once the channel has ended, or for [`ChannelId::CONNECTION`] the session.
    pub fn poll_ended(&mut self, id: ChannelId) -> Result<Error> {
        let end = match id {
            ChannelId::CONNECTION => self.end.clone(),
            _ => self.channel(id)?.end_reason().cloned(),
        };
        end.ok_or_else(|| self.wait(Topic::Ended(id)))
    }

    /// Closes the channel and forgets it. Failed publishes are left to the session's close.
    pub fn release_channel(&mut self, id: ChannelId) {
        self.close_channel(id);
        if let Some(channel) = self.channels.get_mut(&id) {
            channel.is_released = true;
            self.forget_channel_if_done(id);
        }
    }

    #[inline]
    pub(super) fn channel(&mut self, id: ChannelId) -> Result<&mut Channel> {
        self.channels.get_mut(&id).ok_or_else(|| Fault::ChannelNotOpen(id.number()).into())
    }

    pub(super) fn close_channel_if_confirmed(&mut self, id: ChannelId) {
        let Some(channel) = self.channels.get_mut(&id) else { return };
        if channel.is_closing && channel.confirms.is_settled() && self.closing.is_none() {
            // Any other failure means that a close has begun already, or is made after the recovery.
            while let Err(lost @ crate::Error::MessagesMayBeLost) = self.client.close_channel(id) {
                channel.confirms.report(lost.into());
            }
            self.warn_of_failures(id);
        }
    }

    pub(super) fn end_channel(&mut self, id: ChannelId, reason: &Error, settings: ChannelSettings) {
        let Some(channel) = self.channels.get_mut(&id).filter(|c| c.end.is_none()) else { return };
        channel.end = Some((reason.clone(), settings));
        self.closed_unopened.remove(&id);
        // With no confirm to carry it, only a close can tell that a publish was refused.
        if let Error::Client(error) = reason
            && error.close_reason().and_then(|why| why.method)
                == Some(MethodKind::BasicPublish.id())
            && channel.confirms.last() == 0
            && !channel.is_rpc
        {
            channel.confirms.report(reason.clone());
        }
        if channel.is_rpc {
            self.remote_calls.fail(id, reason, &mut self.events);
        }
        self.consumers.end_channel(id, reason, &mut self.client, &mut self.events);
        let own = [Topic::Ended, Topic::Opened, Topic::Closed, Topic::Window, Topic::Confirms];
        for topic in
            own.map(|topic| topic(id)).into_iter().chain([Topic::Written, Topic::Connection])
        {
            self.events.ready(topic);
        }
        // A loop may serve those who wait for room a few at a time, so some may still be waiting.
        self.events.queue.push_back(Event::Ready(Topic::Room));
        self.warn_of_failures(id);
        self.forget_channel_if_done(id);
    }

    fn forget_channel_if_done(&mut self, id: ChannelId) {
        if self.channels.get(&id).is_some_and(|c| c.is_released && c.end.is_some())
            && let Some(mut channel) = self.channels.remove(&id)
        {
            self.failures.merge(channel.confirms.take_failures());
        }
    }
}
