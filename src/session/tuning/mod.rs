//! A consumer whose prefetch tunes itself. `rule` says when the prefetch widens, `patience` when it
//! narrows, and `change` how either is done.

mod change;
mod patience;
pub(super) mod rule;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

pub(super) use self::change::serial_in;
use self::change::{Change, Step};
use self::patience::Cause;
pub(super) use self::patience::{MAX_WAITING_BYTES, Patience};
use self::rule::{Held, Rule};
use super::event::Events;
use super::inbox::Inbox;
use super::source::Source;
use super::{ConsumerId, Notice};
use crate::client::Delivery;
use crate::connection::headers::STREAM_OFFSET;
use crate::method::BasicConsume;
use crate::recovery::RecoveringClient;
use crate::{ChannelId, ChannelMode, DeliveryTag, Instant, RequestId, Table, Text, Verdict};

pub(super) const SINGLE_ACTIVE: &str = "x-single-active-consumer";
/// An application that holds all it may, and waits this long for more, is warned.
const STALL: Duration = Duration::from_secs(20);

/// What a step needs from the consumer and its session.
pub(super) struct Context<'a> {
    pub(super) client: &'a mut RecoveringClient,
    pub(super) now: Instant,
    pub(super) queue: &'a Text<'static>,
    pub(super) inbox: &'a mut Inbox,
    pub(super) backlog: &'a mut usize,
    pub(super) events: &'a mut Events,
    pub(super) source: Source,
    /// The broker has answered the application's cancel.
    pub(super) has_ended: bool,
}

/// How the queue shares its messages among consumers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sharing {
    Unknown,
    InTurns,
    /// It has a single active consumer, and a rival may wait for that place.
    Contested,
}

/// One consumer as the broker knows it.
struct Subscription {
    tag: Text<'static>,
    window: u16,
    /// Its deliveries that take up the window, and some that no longer do.
    outstanding: Vec<DeliveryTag>,
    has_delivered: bool,
}

/// Giving back what waits, and going back to a window of one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Narrowing {
    None,
    Due,
    UnderWay,
    /// All is given back, but a later message may have overtaken it on the way to the new consumer.
    Checking,
}

pub(super) struct Tuning {
    channel: ChannelId,
    /// The application's request.
    consume: BasicConsume<'static>,
    /// The arguments with which recovery is to start the consumer again.
    pub(super) restored_arguments: Table<'static>,
    /// With the count of replacements, the consumer's serial makes their tags.
    serial: u64,
    replacements: u64,
    /// The window at the start, and after a recovery.
    first: u16,
    rule: Rule,
    patience: Patience,
    /// Since when the application has held all it may and waited for more.
    stalled_since: Option<Instant>,
    has_warned: bool,
    sharing: Sharing,
    current: Subscription,
    /// What the application may still hold of earlier subscriptions.
    earlier: Vec<DeliveryTag>,
    change: Option<Change>,
    /// How many deliveries the old consumer has had while its replacement stood by.
    passed_over: u32,
    withheld: BTreeMap<DeliveryTag, Verdict>,
    narrowing: Narrowing,
    /// This narrowing gives back no message that has come back before.
    spares_returned: bool,
    /// Deliveries that are to be given back. Only their tags are kept.
    unseen: Vec<DeliveryTag>,
    next_offset: Option<u64>,
    /// After a step has failed, when to try it again.
    retry_at: Option<Instant>,
    is_stopped: bool,
    /// The broker takes no replacement.
    is_fixed: bool,
    /// The requests that it has made, for its owner to bring it the answers.
    pub(super) requests: Vec<RequestId>,
}

impl Subscription {
    fn new(tag: Text<'static>, window: u16) -> Self {
        Self { tag, window, outstanding: Vec::new(), has_delivered: false }
    }

    fn count(&mut self, client: &RecoveringClient) -> usize {
        self.outstanding.retain(|tag| client.connection().is_outstanding(*tag));
        self.outstanding.len()
    }

    fn is_full(&mut self, client: &RecoveringClient) -> bool {
        self.outstanding.len() >= self.window.into() && self.count(client) >= self.window.into()
    }
}

impl Held {
    fn count(
        current: &mut Subscription,
        earlier: &mut Vec<DeliveryTag>,
        client: &RecoveringClient,
    ) -> Self {
        earlier.retain(|tag| client.connection().is_outstanding(*tag));
        let in_window = current.count(client);
        Self { in_window, in_all: in_window + earlier.len() }
    }
}

impl Tuning {
    pub(super) fn new(
        id: ConsumerId,
        consume: BasicConsume<'static>,
        first: u16,
        sharing: Sharing,
        patience: Patience,
    ) -> Self {
        Self {
            channel: id.channel,
            first,
            restored_arguments: consume.arguments.clone(),
            serial: id.serial,
            replacements: 0,
            rule: Rule::default(),
            patience,
            stalled_since: None,
            has_warned: false,
            sharing,
            current: Subscription::new(consume.consumer_tag.clone(), first),
            consume,
            earlier: Vec::new(),
            change: None,
            passed_over: 0,
            withheld: BTreeMap::new(),
            narrowing: Narrowing::None,
            spares_returned: false,
            unseen: Vec::new(),
            next_offset: None,
            retry_at: None,
            is_stopped: false,
            is_fixed: false,
            requests: Vec::new(),
        }
    }

    /// The tag by which the broker knows the consumer.
    #[inline]
    pub(super) fn tag(&self) -> &Text<'static> {
        &self.current.tag
    }

    pub(super) fn is_changing(&self) -> bool {
        !self.is_stopped && (self.change.is_some() || self.narrowing == Narrowing::Due)
    }

    fn may_change(&self, cx: &Context<'_>) -> bool {
        !self.is_stopped && !self.is_fixed && cx.source.is_known()
    }

    /// Gives up tuning. The connection is ending, and the consumer comes back with a fixed window.
    pub(super) fn fix(&mut self, cx: &mut Context<'_>) {
        self.is_fixed = true;
        self.first = rule::MAX_HELD;
        cx.client.set_recovery_prefetch(self.channel, &self.current.tag, self.first);
    }

    /// Notes a delivery, and tells whether the application is to have it.
    pub(super) fn admit(&mut self, delivery: &Delivery<'_>, cx: &mut Context<'_>) -> bool {
        if self.patience.overflows(cx.inbox, Some(delivery.size()), cx.now) {
            self.narrow(Cause::Overdue, cx);
        }
        self.stalled_since = None;
        self.has_warned = false;
        let tag = delivery.consumer_tag();
        let is_newest = *self.next_tag().unwrap_or(&self.current.tag) == tag;
        let subscription = match &mut self.change {
            _ if self.current.tag == tag => Some(&mut self.current),
            Some(change) if change.next.tag == tag => Some(&mut change.next),
            _ => None,
        };
        let outstanding = subscription.map_or(&mut self.earlier, |subscription| {
            subscription.has_delivered = true;
            &mut subscription.outstanding
        });
        outstanding.push(delivery.tag);
        if !is_newest && self.change.as_ref().is_some_and(|change| change.step == Step::Standing) {
            self.passed_over += 1;
        }

        let is_wanted = match self.narrowing {
            Narrowing::None => is_newest || !cx.source.is_stream(),
            Narrowing::Checking => {
                self.narrowing = Narrowing::None;
                delivery.redelivered
            }
            Narrowing::Due | Narrowing::UnderWay => self.spares_returned && delivery.redelivered,
        };
        if !is_wanted {
            self.unseen.push(delivery.tag);
            self.patience.on_emptied();
        } else {
            self.rule.on_delivery(delivery);
            if cx.source != Source::Queue {
                self.next_offset = delivery.stream_offset().map(|offset| offset + 1);
            }
        }
        is_wanted
    }

    /// The application has taken every delivery, and waits for another.
    pub(super) fn on_demand(&mut self, cx: &mut Context<'_>) {
        if !self.may_change(cx) || self.is_changing() || !cx.client.is_open() {
            return;
        }
        let (window, at_most) = (self.current.window, self.current.outstanding.len());
        let held = || Held::count(&mut self.current, &mut self.earlier, cx.client);
        if let Some(window) = self.rule.widen(window, at_most, held, cx.now) {
            self.begin(window, cx.now);
            self.advance(cx);
        }
    }

    /// Whether the window may be full, with something yet to come of that: a warning, or a new window
    /// once the application has settled what it holds of earlier ones.
    pub(super) fn may_be_held_back(&self) -> bool {
        let is_widest = self.current.window >= rule::MAX_HELD && !self.has_warned;
        (is_widest || !self.earlier.is_empty())
            && self.current.outstanding.len() >= self.current.window.into()
            && !self.is_stopped
    }

    /// Narrows if deliveries have waited too long, and tells whether an application that `is_waiting`
    /// should ask again.
    pub(super) fn on_round(&mut self, is_waiting: bool, cx: &mut Context<'_>) -> bool {
        // A quorum queue puts a message behind those that came back before it, and in RabbitMQ 3
        // behind all others. Order is also what a single active consumer is for.
        let may_reorder = self.sharing == Sharing::Contested
            || cx.client.connection().is_rabbitmq_3()
            || cx.inbox.iter().any(|it| it.redelivered);
        match self.patience.look(cx.inbox, cx.now) {
            Some(Cause::Slow) if may_reorder && !cx.source.is_stream() => {}
            Some(cause) => self.narrow(cause, cx),
            None => {}
        }
        let held = self.count_held(cx.client).in_all;
        let is_held_back = is_waiting && self.may_be_held_back();
        if is_held_back
            && held >= rule::MAX_HELD.into()
            && *self.stalled_since.get_or_insert(cx.now) + STALL <= cx.now
            && !core::mem::replace(&mut self.has_warned, true)
        {
            cx.events.notice(Notice::PrefetchFull { queue: cx.queue.clone(), held });
        }
        is_held_back
    }

    fn count_held(&mut self, client: &RecoveringClient) -> Held {
        Held::count(&mut self.current, &mut self.earlier, client)
    }

    /// Sets the waiting deliveries aside to be given back, if that can be done.
    fn narrow(&mut self, cause: Cause, cx: &mut Context<'_>) {
        // In a transaction, a requeue would wait for the application's commit.
        let mode = cx.client.channel_settings(self.channel).map(|settings| settings.mode);
        if !(self.may_change(cx) || cx.has_ended) || mode == Some(ChannelMode::Transactional) {
            return;
        }
        if cx.source.is_stream() {
            self.next_offset =
                cx.inbox.iter().next().and_then(|it| it.stream_offset()).or(self.next_offset);
        }
        let outstanding = self.count_held(cx.client).in_all;
        self.rule.on_narrowed(outstanding.saturating_sub(cx.inbox.len()), cx.inbox);
        self.unseen.extend(cx.inbox.iter().map(|delivery| delivery.tag));
        cx.events.notice(Notice::GivenBack { queue: cx.queue.clone(), count: cx.inbox.len() });
        cx.inbox.retain(|_| false, cx.backlog);
        self.patience.on_emptied();
        self.narrowing = Narrowing::Due;
        self.spares_returned = cause == Cause::Slow;
        if cx.has_ended {
            self.give_back(cx.source, cx.client);
        }
    }

    /// Keeps a settlement from giving the old consumer credit, and tells whether it did.
    pub(super) fn withhold(&mut self, tag: DeliveryTag, verdict: Verdict) -> bool {
        let is_wanted = self.change.as_ref().is_some_and(|change| change.withhold_until.is_some())
            && self.current.outstanding.contains(&tag);
        if is_wanted {
            self.withheld.insert(tag, verdict);
        }
        is_wanted
    }

    pub(super) fn is_withheld(&self, tag: DeliveryTag) -> bool {
        self.withheld.contains_key(&tag)
    }

    pub(super) fn release(&mut self, client: &mut RecoveringClient) {
        for (tag, verdict) in core::mem::take(&mut self.withheld) {
            // A failure means that the channel or the connection has gone.
            let _ = client.settle(tag, verdict);
        }
    }

    fn stop_withholding(&mut self, client: &mut RecoveringClient) {
        if let Some(change) = &mut self.change {
            change.withhold_until = None;
        }
        self.release(client);
    }

    /// Makes no more changes, since the consumer or its channel is ending.
    pub(super) fn stop(&mut self, client: &mut RecoveringClient) {
        self.is_stopped = true;
        self.stop_withholding(client);
    }

    pub(super) fn give_back(&mut self, source: Source, client: &mut RecoveringClient) {
        core::mem::take(&mut self.unseen).into_iter().for_each(|tag| source.give_back(tag, client));
    }

    /// The connection has gone. Recovery starts the current subscription again, at the first window.
    pub(super) fn on_loss(&mut self, cx: &mut Context<'_>) {
        self.withheld.clear();
        self.unseen.clear();
        if self.is_stopped {
            // Its tag may be another consumer's by now.
            return;
        }
        if let Some(next) = self.next_tag() {
            let _ = cx.client.cancel(self.channel, next);
        }
        if (self.change.take().is_some() || self.narrowing != Narrowing::None)
            && cx.source.is_stream()
        {
            // Recovery would resume a stream after the deliveries that were set aside.
            self.record_arguments(cx);
        }
        self.current = Subscription::new(self.current.tag.clone(), self.first);
        self.earlier.clear();
        self.rule = Rule::default();
        self.patience.on_emptied();
        self.narrowing = Narrowing::None;
        self.passed_over = 0;
        self.retry_at = None;
        if self.sharing == Sharing::Contested {
            self.sharing = Sharing::Unknown;
        }
    }

    fn record_arguments(&self, cx: &mut Context<'_>) {
        let arguments = self.resuming(&self.restored_arguments, cx.source);
        // Without recovery there is no record.
        let _ = cx.client.set_recovery_arguments(self.channel, &self.current.tag, arguments);
    }

    /// The arguments, with the offset at which a stream goes on.
    fn resuming(&self, arguments: &Table<'static>, source: Source) -> Table<'static> {
        match self.next_offset.filter(|_| source.is_stream()) {
            Some(offset) => arguments.clone().with(STREAM_OFFSET, offset),
            None => arguments.clone(),
        }
    }
}
