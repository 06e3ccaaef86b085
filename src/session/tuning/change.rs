//! Changing the prefetch of a running consumer, which the protocol does not allow.
//!
//! The consumer is replaced instead, and the application sees one consumer throughout:
//!
//! 1. Acks are withheld until the old one's window is full. It then has nothing on its way, which a
//!    quorum queue would take back at the cancel, out of order.
//! 2. The new one starts before the old one ends, so that an auto-delete queue stays.
//! 3. The old one is cancelled, once it is known that this hands no single active consumer's place to
//!    a rival. Where it would, the new one is started again with a higher priority, to be next in line.
//!
//! On a stream the new one simply starts at the next offset.

use alloc::format;
use core::time::Duration;

use super::{Context, Narrowing, Sharing, Subscription, Tuning, rule};
use crate::method::MethodKind;
use crate::session::census::Census;
use crate::{Error, Instant, RequestId, Text};

/// How long a delivery may lag behind the reply to a request that was sent after it was due.
const GRACE: Duration = Duration::from_millis(50);
const LONGEST_WITHHOLDING: Duration = Duration::from_secs(2);
/// The pauses before a step that failed, or told nothing, is tried again.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(16);
/// Consumers take turns, so one that is passed over this often is waiting in line.
const MAX_PASSED_OVER: u32 = 8;
/// With no counts to go by, a stalled application is worse than a priority that is raised in vain.
const MAX_FAILED_COUNTS: u32 = 3;
const PRIORITY: &str = "x-priority";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// Waiting for the old one's window to fill.
    Filling,
    Starting,
    /// Waiting for a delivery to the new one, which shows that consumers take turns. The queue's counts
    /// may have said that it `is_in_line`, but a delivery may still be on its way.
    Listening {
        is_in_line: bool,
    },
    /// Waiting for the queue's counts.
    Counting,
    /// There are rivals, and no message to tell by. Both stay until there is one.
    Standing,
    /// The application may have released acks meanwhile, so the window must fill again.
    Refilling,
    /// The new one is current, and the old one's cancel is awaited.
    Retiring,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Wait {
    NotBegun,
    For(RequestId),
    Until(Instant),
    Over,
}

pub(super) struct Change {
    pub(super) next: Subscription,
    pub(super) step: Step,
    wait: Wait,
    /// The pause before the queue is next counted.
    recount_after: Duration,
    /// How often the counts could not be had.
    failed_counts: u32,
    /// Whether `withhold_until` rests on a recent time. A call brings none.
    is_dated: bool,
    /// `None` once acks flow again.
    pub(super) withhold_until: Option<Instant>,
}

/// The serial of the consumer whose replacement has this tag, if it is such a tag.
pub(crate) fn serial_in(tag: &[u8]) -> Option<u64> {
    let suffix = &tag[tag.iter().rposition(|byte| *byte == b'~')? + 1..];
    str::from_utf8(suffix).ok()?.split_once('.')?.0.parse().ok()
}

impl Tuning {
    /// The tag of a replacement that has been asked for, and has not taken over.
    pub(crate) fn next_tag(&self) -> Option<&Text<'static>> {
        let has_both = |change: &&Change| !matches!(change.step, Step::Filling | Step::Retiring);
        Some(&self.change.as_ref().filter(has_both)?.next.tag)
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        let change = self.change.as_ref().filter(|_| !self.is_stopped)?;
        let wait = if let Wait::Until(at) = change.wait { Some(at) } else { None };
        Instant::earliest(self.retry_at.or(wait), change.withhold_until)
    }

    /// Takes the answer to one of its requests. `census` is `None` if that was refused.
    pub(crate) fn on_answer(&mut self, request: RequestId, census: Option<Census>, now: Instant) {
        let awaits = |change: &&mut Change| change.wait == Wait::For(request);
        let Some(change) = self.change.as_mut().filter(awaits) else { return };
        change.failed_counts += u32::from(change.step == Step::Counting && census.is_none());
        (change.step, change.wait) = match (request.kind(), census) {
            (MethodKind::BasicQos, _) => (change.step, Wait::Until(now + GRACE)),
            // A quorum queue does not count those who wait in line, as the new one then does.
            (_, Some(Census { consumers: 1, .. } | Census { messages: 1.., .. })) => {
                (Step::Listening { is_in_line: true }, Wait::NotBegun)
            }
            // There is no rival, and whoever comes later waits behind the new one.
            (_, Some(Census { consumers: 2, .. })) => (Step::Refilling, Wait::NotBegun),
            _ => (change.step, Wait::Over),
        };
    }

    pub(super) fn begin(&mut self, window: u16, now: Instant) {
        self.replacements += 1;
        let suffix = format!("~{}.{}", self.serial, self.replacements);
        let own = &self.consume.consumer_tag;
        let stem = &own[..own.len().min(usize::from(u8::MAX) - suffix.len())];
        let mut tag =
            stem.utf8_chunks().next().map_or("", |chunk| chunk.valid()).as_bytes().to_vec();
        // It is never shorter than the application's tag, which so fits in its place in a delivery.
        tag.resize(stem.len(), b'~');
        tag.extend(suffix.bytes());
        self.change = Some(Change {
            next: Subscription::new(tag.into(), window),
            step: Step::Filling,
            wait: Wait::NotBegun,
            recount_after: FIRST_RETRY,
            failed_counts: 0,
            is_dated: false,
            withhold_until: Some(now + LONGEST_WITHHOLDING),
        });
    }

    /// Input has come, or a deadline.
    pub(crate) fn on_time(&mut self, cx: &mut Context<'_>) {
        if let Some(change) = self.change.as_mut().filter(|change| !change.is_dated) {
            change.is_dated = true;
            change.withhold_until = change.withhold_until.and(Some(cx.now + LONGEST_WITHHOLDING));
        }
        self.advance(cx);
    }

    /// Takes steps until one must wait.
    pub(super) fn advance(&mut self, cx: &mut Context<'_>) {
        if self.current.outstanding.len() > 2 * usize::from(self.current.window) {
            self.current.count(cx.client);
        }
        self.retry_at.take_if(|at| *at <= cx.now);
        while self.is_changing() && self.retry_at.is_none() {
            match self.take_step(cx) {
                Ok(true) => {}
                Ok(false) => break,
                // It is being recovered, or the channel has too many requests or consumers for now.
                Err(_) => self.retry_at = Some(cx.now + FIRST_RETRY),
            }
        }
        if self.change.as_ref().and_then(|it| it.withhold_until).is_none_or(|at| at <= cx.now) {
            self.stop_withholding(cx.client);
        }
        if matches!(self.narrowing, Narrowing::None | Narrowing::Checking) && !self.is_stopped {
            self.give_back(cx.source, cx.client);
        }
    }

    /// Takes one step, and tells whether the next may follow at once.
    fn take_step(&mut self, cx: &mut Context<'_>) -> Result<bool, Error> {
        let is_idle = |change: &Change| matches!(change.step, Step::Filling | Step::Standing);
        if self.narrowing == Narrowing::Due && self.change.as_ref().is_none_or(is_idle) {
            self.start_over(rule::FIRST, cx)?;
            self.narrowing = Narrowing::UnderWay;
        }
        let (is_stream, channel) = (cx.source.is_stream(), self.channel);
        let Some(change) = &mut self.change else { return Ok(false) };
        if matches!(change.wait, Wait::Until(at) if at <= cx.now) {
            change.wait = Wait::Over;
        }
        let (wait, window) = (change.wait, change.next.window);
        let is_in_doubt =
            matches!(change.step, Step::Listening { .. } | Step::Counting | Step::Standing);
        if is_in_doubt && change.next.has_delivered && self.sharing == Sharing::Unknown {
            self.sharing = Sharing::InTurns;
        }
        let is_full = !matches!(change.step, Step::Starting | Step::Retiring)
            && self.current.is_full(cx.client);
        let is_ready = is_full || is_stream;

        let (step, request) = match (change.step, wait) {
            (Step::Filling, _) if is_ready => (Step::Starting, Some(self.start_next(cx)?)),
            (Step::Filling, Wait::Over) if self.narrowing == Narrowing::UnderWay => {
                (Step::Starting, Some(self.start_next(cx)?))
            }
            // The queue has run dry, so the window is not what holds the application up.
            (Step::Filling, Wait::Over) => {
                self.change = None;
                self.rule = Default::default();
                return Ok(true);
            }
            (Step::Starting, Wait::Over) => (Step::Listening { is_in_line: false }, None),
            _ if is_in_doubt && (is_stream || self.sharing != Sharing::Unknown) => {
                (Step::Refilling, None)
            }
            (Step::Listening { is_in_line: true }, Wait::Over) => return self.contest(window, cx),
            (Step::Standing, _)
                if self.passed_over >= MAX_PASSED_OVER
                    || (is_full && change.failed_counts >= MAX_FAILED_COUNTS) =>
            {
                return self.contest(window, cx);
            }
            (Step::Listening { .. }, Wait::Over) | (Step::Standing, Wait::Over) => {
                match Census::take(cx.queue, cx.client) {
                    Ok(request) => (Step::Counting, Some(request)),
                    Err(_) => {
                        change.failed_counts += 1;
                        (Step::Counting, None)
                    }
                }
            }
            (Step::Counting, Wait::Over | Wait::NotBegun) => {
                change.withhold_until = None;
                if self.narrowing == Narrowing::UnderWay {
                    self.narrowing = Narrowing::None;
                }
                (Step::Standing, None)
            }
            // With the old window full and the new consumer in line, a message would wait at the
            // broker unannounced. So the queue is counted now and then.
            (Step::Standing, Wait::NotBegun) if is_full => {
                change.wait = Wait::Until(cx.now + change.recount_after);
                change.recount_after = (2 * change.recount_after).min(LAST_RETRY);
                return Ok(false);
            }
            (Step::Refilling, _)
                if is_ready || wait == Wait::Over || change.withhold_until.is_none() =>
            {
                (Step::Retiring, self.retire_current(cx)?)
            }
            (Step::Retiring, Wait::Over | Wait::NotBegun) => {
                self.finish(is_stream);
                return Ok(true);
            }
            (step @ (Step::Filling | Step::Listening { .. } | Step::Refilling), Wait::NotBegun) => {
                (step, Some(cx.client.prepare_prefetch(channel, window)?))
            }
            _ => return Ok(false),
        };
        self.requests.extend(request);
        if let Some(change) = &mut self.change {
            (change.step, change.wait) = (step, request.map_or(Wait::NotBegun, Wait::For));
        }
        Ok(true)
    }

    /// Begins a change in place of any that is under way.
    fn start_over(&mut self, window: u16, cx: &mut Context<'_>) -> Result<(), Error> {
        if let Some(next) = self.next_tag() {
            cx.client.cancel(self.channel, next)?;
        }
        self.begin(window, cx.now);
        Ok(())
    }

    /// The new consumer is waiting in line, perhaps behind a rival.
    fn contest(&mut self, window: u16, cx: &mut Context<'_>) -> Result<bool, Error> {
        self.start_over(window, cx)?;
        self.sharing = Sharing::Contested;
        Ok(true)
    }

    fn start_next(&mut self, cx: &mut Context<'_>) -> Result<RequestId, Error> {
        let Some(Change { next, .. }) = &self.change else { return Err(Error::Aborted) };
        let mut consume = self.consume.clone().consumer_tag(next.tag.clone()).no_wait(false);
        consume.queue = cx.queue.clone();
        consume.arguments = self.resuming(&consume.arguments, cx.source);
        if self.sharing == Sharing::Contested {
            let own = consume.arguments.get(PRIORITY).and_then(|value| value.as_i64());
            consume.arguments.insert(PRIORITY, own.unwrap_or(0).saturating_add(1));
        }
        let restored = (self.resuming(&self.restored_arguments, cx.source), self.first);
        let request = cx.client.consume_again(
            self.channel,
            &self.current.tag,
            consume,
            next.window,
            restored,
        )?;
        if cx.source.is_stream() && self.narrowing == Narrowing::UnderWay {
            self.narrowing = Narrowing::None;
        }
        Ok(request)
    }

    fn retire_current(&mut self, cx: &mut Context<'_>) -> Result<Option<RequestId>, Error> {
        let request = cx.client.cancel(self.channel, &self.current.tag)?;
        self.stop_withholding(cx.client);
        if let Some(change) = &mut self.change {
            core::mem::swap(&mut self.current, &mut change.next);
        }
        // The application may have replaced them since the new consumer was asked for.
        self.record_arguments(cx);
        Ok(request)
    }

    fn finish(&mut self, is_stream: bool) {
        self.earlier.extend(self.change.take().into_iter().flat_map(|it| it.next.outstanding));
        self.passed_over = 0;
        if self.narrowing == Narrowing::UnderWay {
            let may_be_overtaken = !is_stream && !self.current.has_delivered;
            self.narrowing = if may_be_overtaken { Narrowing::Checking } else { Narrowing::None };
        }
    }
}
