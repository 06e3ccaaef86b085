//! The rules of an open channel, written once for both roles.
//!
//! The ledger sees what the client sends and what the server sends, and does not know which side is
//! local. Each entry is checked before it is made, so a refused one changes nothing.

use alloc::vec::Vec;
use core::ops::RangeInclusive;

use super::consumers::Consumers;
use super::gaps::Gaps;
use super::requests::{Details, Pending, Requests, Successor};
use super::tag_set::TagSet;
use crate::wire::{Method, MethodKind};
use crate::{ChannelId, Fault, Limit, Limits, RequestId};

/// How a channel vouches for what is sent on it. A channel leaves `Plain` at most once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ChannelMode {
    /// Publishes get no answer.
    #[default]
    Plain,
    /// After `confirm.select`: each publish is acked or nacked.
    Confirm,
    /// After `tx.select`: publishes and settlements take effect at a commit.
    Transactional,
}

#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) requests: Requests,
    pub(crate) last_request: u32,
    pub(crate) consumers: Consumers,
    pub(crate) mode: ChannelMode,
    /// The request that began confirm mode.
    first_select: Option<RequestId>,
    pub(crate) unconfirmed: TagSet,
    pub(crate) last_publish: u64,
    pub(crate) unsettled: TagSet,
    pub(crate) last_delivery: u64,
    gaps: Gaps,
    /// What a rollback makes unsettled again.
    settled_in_transaction: Vec<RangeInclusive<u64>>,
    /// The sides may disagree on what is unsettled, so a `multiple` ack might cover too much.
    in_doubt: bool,
    /// A message whose body is being received in pieces. It is not outstanding until the last one,
    /// so no ack or confirm can cover it, alone, with `multiple` or by folding.
    arriving: Option<Entry>,
}

/// A message by its number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Entry {
    Delivery(u64),
    Publish(u64),
}

impl Ledger {
    /// Enters a client's method that is neither a publish nor a settlement.
    pub(crate) fn request(
        &mut self,
        channel: ChannelId,
        method: &Method<'_>,
        limits: &Limits,
    ) -> Result<RequestId, Fault> {
        let expects_reply = method.expects_reply();
        if expects_reply {
            Limit::Requests.admit(self.requests.len(), limits.max_requests)?;
        }
        match method {
            Method::BasicConsume(consume) => {
                let tag = &consume.consumer_tag;
                if consume.no_wait && tag.is_empty() {
                    return Err(Fault::ConsumerTagRequired);
                }
                let room = limits.max_consumers.saturating_sub(self.requests.unnamed_consumes());
                self.consumers.claim(tag, room)?;
                if consume.no_wait {
                    match self.requests.successor_mut(tag) {
                        Some(successor) => *successor = Some(Successor { no_ack: consume.no_ack }),
                        None => self.consumers.start(tag, consume.no_ack),
                    }
                }
            }
            Method::BasicCancel(cancel) if cancel.no_wait => {
                self.abort_consumer(&cancel.consumer_tag)
            }
            Method::BasicCancel(cancel) => self.consumers.release(&cancel.consumer_tag),
            Method::BasicRecover(_) | Method::BasicRecoverAsync(_) => {
                self.unsettled = TagSet::default();
                self.in_doubt = true;
                self.arriving = None;
            }
            Method::ConfirmSelect(_) => self.select(ChannelMode::Confirm)?,
            Method::TxSelect(_) => self.select(ChannelMode::Transactional)?,
            Method::TxCommit(_) => drop(self.end_transaction()?),
            Method::TxRollback(_) => {
                self.end_transaction()?
                    .into_iter()
                    .flatten()
                    .for_each(|t| self.unsettled.insert(t));
            }
            _ => {}
        }
        let id = self.next_request(channel, method.kind(), expects_reply);
        if id.kind == MethodKind::ConfirmSelect {
            self.first_select.get_or_insert(id);
        }
        if expects_reply {
            self.requests.push_back(Pending {
                id,
                details: Details::of(method),
                early_reply: None,
            });
        }
        Ok(id)
    }

    pub(crate) fn next_request(
        &mut self,
        channel: ChannelId,
        kind: MethodKind,
        expects_reply: bool,
    ) -> RequestId {
        self.last_request = self.last_request.wrapping_add(1);
        RequestId { channel, serial: self.last_request, kind, expects_reply }
    }

    /// A consume that is still unanswered must not bring the consumer back.
    fn abort_consumer(&mut self, tag: &[u8]) {
        if self.requests.has_consume(tag) {
            self.consumers.release(tag);
        } else {
            self.consumers.abort(tag);
        }
    }

    /// Enters a server's cancel, which is for the consumer that it has accepted, and not for one
    /// that is waiting to reuse the tag.
    pub(crate) fn revoke_consumer(&mut self, tag: &[u8]) {
        if self.is_consumer_changing(tag) {
            self.consumers.stop(tag);
        } else {
            self.consumers.abort(tag);
        }
    }

    /// Whether a consume or a cancel with this tag awaits its reply.
    pub(crate) fn is_consumer_changing(&self, tag: &[u8]) -> bool {
        self.requests.has_consume(tag) || self.requests.has_cancel(tag)
    }

    /// Until recover-ok, whatever is delivered is taken back with the rest.
    #[inline]
    pub(crate) fn is_recovering(&self) -> bool {
        self.requests.has_recover()
    }

    /// Until select-ok, a return can only be for a publish from before confirm mode.
    pub(crate) fn is_selecting(&self) -> bool {
        self.first_select.is_some_and(|id| self.requests.contains(id))
    }

    /// The request that a server's method of this kind would answer.
    pub(crate) fn awaiting(&self, reply: MethodKind) -> Result<&Pending, Fault> {
        let oldest = self.requests.front();
        let answered = oldest.filter(|pending| pending.id.kind.replies().contains(&reply));
        answered.ok_or(Fault::UnexpectedMethod(reply))
    }

    /// Enters a server's reply that has no content.
    pub(crate) fn reply(&mut self, method: &Method<'_>) -> Result<RequestId, Fault> {
        let id = self.awaiting(method.kind())?.id;
        match (self.requests.pop_front().map(|pending| pending.details), method) {
            (Some(Details::Consume { tag, no_ack }), Method::BasicConsumeOk(ok)) => {
                let tag = if tag.is_empty() { &ok.consumer_tag } else { &tag };
                self.consumers.start(tag, no_ack);
                if !self.consumers.is_claimed(tag) && !self.requests.has_cancel(tag) {
                    self.consumers.abort(tag);
                }
            }
            (Some(Details::Cancel { tag, successor }), _) => match successor {
                Some(Successor { no_ack }) => self.consumers.start(&tag, no_ack),
                None => self.consumers.stop(&tag),
            },
            _ => {}
        }
        Ok(id)
    }

    /// Enters a get-ok, and tells whether its message needs an ack.
    pub(crate) fn fetch(&mut self, tag: u64, limits: &Limits) -> Result<(RequestId, bool), Fault> {
        let Pending { id, details, .. } = self.awaiting(MethodKind::BasicGetOk)?;
        let id = *id;
        let needs_ack = matches!(details, Details::Get { no_ack: false });
        self.deliver(tag, needs_ack, limits)?;
        self.requests.pop_front();
        Ok((id, needs_ack))
    }

    #[inline(always)]
    pub(crate) fn deliver(
        &mut self,
        tag: u64,
        needs_ack: bool,
        limits: &Limits,
    ) -> Result<(), Fault> {
        if needs_ack {
            Limit::Outstanding.admit(self.unsettled.len(), limits.max_outstanding)?;
            self.unsettled.insert(tag);
        }
        if tag.checked_sub(1) == Some(self.last_delivery) {
            self.last_delivery = tag;
        } else {
            self.deliver_out_of_order(tag);
        }
        Ok(())
    }

    #[cold]
    fn deliver_out_of_order(&mut self, tag: u64) {
        if tag > self.last_delivery {
            self.gaps.open(self.last_delivery + 1..tag);
            self.last_delivery = tag;
        } else if !self.gaps.fill(tag) {
            self.in_doubt = true;
        }
    }

    /// The lowest tag that the server may have given out, and whose message is not all here. No
    /// `multiple` may reach it.
    #[inline]
    fn first_unseen(&self) -> u64 {
        let skipped = self.gaps.first().unwrap_or(u64::MAX);
        match self.arriving {
            Some(Entry::Delivery(tag)) => skipped.min(tag),
            _ => skipped,
        }
    }

    /// Enters a `multiple` settlement if it would also cover a delivery that is still on its way,
    /// and gives the tags to send one by one in its place.
    pub(crate) fn settle_across_gap(&mut self, tag: u64) -> Option<Vec<RangeInclusive<u64>>> {
        let last = if tag == 0 { self.unsettled.last()? } else { tag };
        if last <= self.first_unseen() {
            return None;
        }
        let mut runs = Vec::new();
        self.settle(last, true, |run| runs.push(run)).ok().map(|()| runs)
    }

    /// Enters an ack, nack or reject, and gives `each` the runs of tags that it settles.
    #[inline]
    pub(crate) fn settle(
        &mut self,
        tag: u64,
        multiple: bool,
        mut each: impl FnMut(RangeInclusive<u64>),
    ) -> Result<(), Fault> {
        let known = take(&mut self.unsettled, tag, multiple, |run| {
            if self.mode == ChannelMode::Transactional {
                remember(&mut self.settled_in_transaction, run.clone());
            }
            each(run);
        });
        if known { Ok(()) } else { Err(self.not_outstanding(Entry::Delivery(tag))) }
    }

    /// Whether the server still counts a delivery against the prefetch.
    pub(crate) fn is_outstanding(&self, tag: u64) -> bool {
        self.unsettled.contains(tag)
            || self.settled_in_transaction.iter().any(|run| run.contains(&tag))
    }

    /// Sets aside a message that has just been entered, until [`end_arrival`](Self::end_arrival).
    pub(crate) fn begin_arrival(&mut self, message: Entry) {
        let (outstanding, number) = self.place_of(message);
        self.arriving = outstanding.remove(number).then_some(message);
    }

    pub(super) fn end_arrival(&mut self) {
        if let Some(message) = self.arriving.take() {
            let (outstanding, number) = self.place_of(message);
            outstanding.insert(number);
        }
    }

    fn place_of(&mut self, message: Entry) -> (&mut TagSet, u64) {
        match message {
            Entry::Delivery(tag) => (&mut self.unsettled, tag),
            Entry::Publish(number) => (&mut self.unconfirmed, number),
        }
    }

    /// Why a message cannot be settled or confirmed.
    #[cold]
    pub(crate) fn not_outstanding(&self, message: Entry) -> Fault {
        match message {
            _ if self.arriving == Some(message) => Fault::BodyUnfinished,
            Entry::Delivery(tag) => Fault::UnknownDeliveryTag(tag),
            Entry::Publish(number) => Fault::UnknownPublish(number),
        }
    }

    /// Enters a settlement that is about to be sent, and gives the tag to send, if any.
    ///
    /// "All" becomes the last known tag, or it would also settle deliveries that are still in flight.
    #[inline]
    pub(crate) fn settle_known(&mut self, tag: u64, multiple: bool) -> Result<Option<u64>, Fault> {
        let tag = if multiple && tag == 0 { self.unsettled.last() } else { Some(tag) };
        tag.map(|tag| self.settle(tag, multiple, drop).map(|()| tag)).transpose()
    }

    /// Acks of the tags below this may be merged into a `multiple` one.
    #[inline]
    pub(crate) fn fold_limit(&self) -> u64 {
        if self.mode == ChannelMode::Transactional || self.in_doubt {
            return 0;
        }
        self.unsettled.first().unwrap_or(u64::MAX).min(self.first_unseen())
    }

    /// Enters a publish, and gives its number in confirm mode.
    #[inline(always)]
    pub(crate) fn publish(&mut self, limits: &Limits) -> Result<Option<u64>, Fault> {
        if self.mode != ChannelMode::Confirm {
            return Ok(None);
        }
        Limit::Outstanding.admit(self.unconfirmed.len(), limits.max_outstanding)?;
        self.last_publish += 1;
        self.unconfirmed.insert(self.last_publish);
        Ok(Some(self.last_publish))
    }

    fn select(&mut self, mode: ChannelMode) -> Result<(), Fault> {
        if self.mode != ChannelMode::Plain && self.mode != mode {
            return Err(Fault::ModeConflict);
        }
        self.mode = mode;
        Ok(())
    }

    fn end_transaction(&mut self) -> Result<Vec<RangeInclusive<u64>>, Fault> {
        if self.mode != ChannelMode::Transactional {
            return Err(Fault::NotTransactional);
        }
        Ok(core::mem::take(&mut self.settled_in_transaction))
    }
}

fn remember(runs: &mut Vec<RangeInclusive<u64>>, run: RangeInclusive<u64>) {
    match runs.last_mut() {
        Some(last) if last.end().checked_add(1) == Some(*run.start()) => {
            *last = *last.start()..=*run.end();
        }
        _ => runs.push(run),
    }
}

/// Removes what an ack or a nack names, unless its tag is not outstanding. Zero with `multiple`
/// names everything.
#[inline]
pub(crate) fn take(
    outstanding: &mut TagSet,
    tag: u64,
    multiple: bool,
    mut each: impl FnMut(RangeInclusive<u64>),
) -> bool {
    if !multiple {
        let is_outstanding = outstanding.remove(tag);
        if is_outstanding {
            each(tag..=tag);
        }
        return is_outstanding;
    }
    if tag != 0 && !outstanding.contains(tag) {
        return false;
    }
    while let Some(run) = outstanding.pop_run(if tag == 0 { u64::MAX } else { tag }) {
        each(run);
    }
    true
}
