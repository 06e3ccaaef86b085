//! Getting out what has been accepted: flushing, and closing after the confirms.

use super::{Error, Notice, Result, Session, Topic};
use crate::{ChannelId, Instant, Stage};

/// A close that is under way. Its deadline starts anew whenever there is progress.
pub(super) struct Closing {
    pub(super) deadline: Instant,
    /// The count of bytes written at which all that preceded the close is out. Later bytes are
    /// heartbeats, which are no progress.
    goal: u64,
    /// The bytes short of the goal, and the confirms missing, when the deadline was set.
    progress: Option<(u64, usize)>,
    is_sent: bool,
}

/// The output that was accepted up to some moment, for [`Session::poll_flush`].
#[derive(Clone, Debug)]
pub struct Flush {
    losses: u64,
    /// Where the commands end that waited for a reply on their channel at that moment.
    held_end: u64,
    goal: Option<u64>,
}

impl Session {
    /// Marks all that has been accepted so far. For a channel, rather than
    /// [`ChannelId::CONNECTION`], it fails if a lost connection has taken messages of it along.
    pub fn begin_flush(&mut self, channel: ChannelId) -> Result<Flush> {
        self.client.check_interruption(channel)?;
        self.end.clone().map_or(Ok(()), Err)?;
        self.release_withheld(None);
        let held_end = self.connection().held_commands().end;
        Ok(Flush { losses: self.losses, held_end, goal: None })
    }

    /// Succeeds once what was marked has been written.
    pub fn poll_flush(&mut self, flush: &mut Flush) -> Result<()> {
        if let Some(cause) = self.last_loss.as_ref().filter(|_| self.losses > flush.losses) {
            return Err(cause.clone().into());
        }
        if self.end.is_none() && !self.has_opened && self.has_unanswered {
            // If the open is refused, what was written is written again.
            return Err(self.wait(Topic::Connection));
        }
        let buffered = self.connection().buffered() as u64;
        // Other channels' bytes overtake held commands, so counting begins once those are out.
        if self.end.is_none() && self.connection().held_commands().start >= flush.held_end {
            flush.goal.get_or_insert(self.written + buffered);
        }
        match &self.end {
            _ if flush.goal.is_some_and(|goal| self.written >= goal) => Ok(()),
            Some(reason) => Err(reason.clone()),
            // A channel that closes takes with it what it was holding back.
            None if buffered == 0 => Ok(()),
            None => Err(self.wait(Topic::Written)),
        }
    }

    /// Whether messages or acks could be lost if the socket were dropped now, with no close.
    pub fn has_messages_at_risk(&self) -> bool {
        self.end.is_none() && (self.has_unanswered || self.unconfirmed() > 0)
    }

    /// Closes the connection once its publishes have their outcomes. It gives up after a close
    /// timeout with no progress.
    pub fn close(&mut self, now: Instant) {
        if self.closing.is_none() && self.end.is_none() {
            for id in self.channels.ids() {
                self.mark_closing(id);
            }
            let goal = self.written + self.connection().buffered() as u64;
            self.closing = Some(Closing { deadline: now, goal, progress: None, is_sent: false });
            self.events.ready_in(..);
            self.handle_input(&[], now);
        }
    }

    /// Whether [`close`](Self::close) has been called.
    pub fn is_closing(&self) -> bool {
        self.closing.is_some()
    }

    /// See [`Connection::extend_close`](crate::Connection::extend_close).
    pub fn extend_close(&mut self, until: Instant) {
        if let Some(closing) = &mut self.closing {
            closing.deadline = closing.deadline.max(until);
            self.client.extend_close(until);
        }
    }

    /// Ends at once with no close. What was outstanding fails with `error`.
    pub fn abort(&mut self, error: crate::Error) {
        self.collect();
        self.failed_attempts.fill(None);
        self.client.abort(error);
        self.collect();
    }

    /// Succeeds once the session has closed. It fails if publishes failed that the application has
    /// not been told of, or if the connection had failed.
    pub fn poll_closed(&mut self) -> Result<()> {
        let end = self.poll_ended(ChannelId::CONNECTION)?;
        let mut failures = core::mem::take(&mut self.failures);
        for id in self.channels.ids() {
            failures.merge(self.channel(id)?.confirms.take_failures());
        }
        failures.into_result()?;
        Error::unless_own_close(Some(&end))
    }

    fn unconfirmed(&self) -> usize {
        self.channels.iter().map(|(id, _)| self.client.unconfirmed(*id)).sum()
    }

    /// Notes progress, and sends the close once no confirm is missing.
    pub(super) fn go_on_closing(&mut self) {
        let (unconfirmed, timeout) = (self.unconfirmed(), self.connection().close_timeout());
        let Some(closing) = &mut self.closing else { return };
        let progress = (closing.goal.saturating_sub(self.written), unconfirmed);
        if closing.progress.replace(progress) != Some(progress) {
            closing.deadline = closing.deadline.max(self.now + timeout);
        }
        // Until the open is answered, a close would drop what has gone out with the handshake.
        let awaits_open = !self.has_opened && (self.has_unanswered || self.client.is_open());
        if unconfirmed > 0 || closing.is_sent || awaits_open {
            return;
        }
        self.note_interruptions();
        if !self.close_plain_channels() {
            self.closing.iter_mut().for_each(|closing| closing.is_sent = true);
            self.client.close(self.now);
            self.collect();
        }
    }

    /// A connection's close would cut off the refusal of a publish that has no confirm, where a
    /// channel's close crosses it. Tells whether any such close is awaited.
    fn close_plain_channels(&mut self) -> bool {
        let mut is_awaited = false;
        for (id, channel) in self.channels.iter() {
            if channel.has_published_plainly && channel.end.is_none() && self.client.is_open() {
                // A failure means that its close has begun already.
                let _ = self.client.close_channel(*id);
                is_awaited = true;
            }
        }
        is_awaited
    }

    pub(super) fn give_up_closing(&mut self) {
        self.note_interruptions();
        self.abort(crate::Error::Timeout(Stage::Closing));
    }

    /// No later call will report that a loss has hit messages without confirms, so the close must.
    fn note_interruptions(&mut self) {
        for id in &self.channels.ids() {
            if let Err(lost @ crate::Error::MessagesMayBeLost) = self.client.check_interruption(*id)
            {
                self.failures.add(lost.into());
            }
        }
    }

    /// The error for what the connection's end has cut off. It names an alarm that stalled a close.
    pub(super) fn explain_end(&self, cause: crate::Error) -> Error {
        match (cause, self.connection().blocked()) {
            (crate::Error::Timeout(Stage::Closing), Some(why)) => {
                Error::Blocked(why.into_owned().into())
            }
            (cause, _) => cause.into(),
        }
    }

    pub(super) fn on_ended(&mut self, reason: Error) {
        if self.end.is_none() {
            self.end = Some(reason.clone());
            for id in self.channels.ids() {
                self.end_channel(id, &reason, self.channel_settings(id));
            }
            self.announce_failures();
            self.warnings.pause_check = None;
            self.events.notice(Notice::Ended(reason));
            self.events.ready_in(..);
        }
    }
}
