//! Which requests may be in flight together on a channel, and whose each reply or refusal is.
//!
//! RabbitMQ carries a channel's requests out in order, and stops at the first that it refuses. But
//! its replies to a consume and a cancel come by way of the queue, and so are *late*: those of later
//! requests overtake them, and a refusal drops them. An overtaking reply is kept until its turn, so
//! the application gets all replies in the order of its requests.

use alloc::collections::VecDeque;

use super::REPLY_TO;
use super::brand::Brand;
use crate::connection::requests::{Details, Pending, Requests};
use crate::connection::send_queue::After;
use crate::method::*;
use crate::{CloseReason, Fault};

/// A request's place is its index among all that the channel has had. An end is the place after the
/// newest request of some kind, or 0 if there was none.
#[derive(Default)]
pub(super) struct Pipeline {
    late_end: u64,
    delete_end: u64,
    refusable_end: u64,
    /// The end of the newest consume, unless a request with a prompt reply has followed it.
    consume_end: u64,
    /// The places of the consumes that follow a marker whose reply has yet to come.
    marked: VecDeque<u64>,
    /// Prompt replies have shown every request before this place to be carried out.
    carried_out: u64,
}

/// How a request is to be sent.
pub(super) struct Plan {
    pub(super) after: After,
    /// A refusal names only its method, and drops the late replies before it. So a consume that
    /// directly follows another gets a [`MARKER`] ahead of it, whose reply tells the two apart.
    pub(super) is_marked: bool,
}

/// A request that changes nothing at RabbitMQ, and is never refused.
pub(super) const MARKER: ChannelFlow = ChannelFlow { active: true };

/// What a reply has answered.
pub(super) enum Arrival {
    Oldest,
    /// The unanswered request at this index, ahead of its turn.
    Early(usize),
    Marker,
}

fn is_late(kind: MethodKind) -> bool {
    matches!(kind, MethodKind::BasicConsume | MethodKind::BasicCancel)
}

/// Whether the reply changes nothing about the messages around it, so that it can wait for its turn.
fn may_overtake(kind: MethodKind) -> bool {
    use MethodKind::*;
    !matches!(kind, BasicGet | BasicRecover | ConfirmSelect | TxSelect | TxCommit | TxRollback)
}

impl Pipeline {
    /// Decides on a request that has yet to be entered in `requests`.
    pub(super) fn plan(&self, method: &Method<'_>, requests: &Requests, brand: Brand) -> Plan {
        let mut after = match method {
            // Its reply is prompt, and must precede its deliveries, which need no ack.
            Method::BasicConsume(it) if it.queue == REPLY_TO => self.late_end,
            Method::BasicConsume(it) => requests.end_of_tag(&it.consumer_tag),
            // RabbitMQ closes the connection with 541 over a cancel right behind the consume, or
            // right behind the deletion of a quorum queue.
            Method::BasicCancel(it) => requests.end_of_tag(&it.consumer_tag).max(self.delete_end),
            _ if may_overtake(method.kind()) => 0,
            _ => self.late_end,
        };
        // LavinMQ carries out the declarations and deletions that follow a refusal, and over other
        // requests there some versions close the connection.
        if brand == Brand::LavinMq {
            after = after.max(self.refusable_end);
        }
        let is_marked = brand == Brand::RabbitMq
            && method.kind() == MethodKind::BasicConsume
            && method.expects_reply()
            && self.consume_end > requests.answered().max(after);
        Plan { after: After(after), is_marked }
    }

    /// Notes the request that has just been entered in `requests`, and expects a reply.
    pub(super) fn on_sent(&mut self, kind: MethodKind, plan: &Plan, requests: &Requests) {
        use MethodKind::*;
        let end = requests.end();
        if plan.is_marked {
            self.marked.push_back(end - 1);
        }
        match kind {
            BasicConsume => (self.late_end, self.consume_end) = (end, end),
            BasicCancel => self.late_end = end,
            _ => self.consume_end = 0,
        }
        if kind == QueueDelete {
            self.delete_end = end;
        }
        if !matches!(kind, ChannelOpen | ConfirmSelect | TxSelect | BasicQos) {
            self.refusable_end = end;
        }
    }

    /// Finds the request that a reply with no content answers.
    pub(super) fn on_reply(
        &mut self,
        reply: &Method<'_>,
        requests: &Requests,
    ) -> Result<Arrival, Fault> {
        let unexpected = Fault::UnexpectedMethod(reply.kind());
        let index = match reply {
            Method::BasicConsumeOk(_) => {
                find_late(requests, |it| matches!(it, Details::Consume { .. }))
            }
            // RabbitMQ is prompt about a tag that it does not know, so these overtake each other.
            Method::BasicCancelOk(ok) => {
                let is_meant =
                    |it: &_| matches!(it, Details::Cancel { tag, .. } if *tag == ok.consumer_tag);
                find_late(requests, is_meant).or(Some(0))
            }
            _ => {
                let index = self.next_prompt(requests).ok_or(unexpected)?;
                let place = requests.answered() + index as u64;
                if self.marked.front() == Some(&place) && reply.kind() == MethodKind::ChannelFlowOk
                {
                    self.marked.pop_front();
                    self.carried_out = place;
                    return Ok(Arrival::Marker);
                }
                self.carried_out = place + 1;
                Some(index)
            }
        };
        match index.and_then(|index| Some((index, requests.get(index)?.id.kind))) {
            Some((_, kind)) if !kind.replies().contains(&reply.kind()) => Err(unexpected),
            Some((0, _)) if self.marked.front() != Some(&requests.answered()) => {
                Ok(Arrival::Oldest)
            }
            Some((index @ 1.., kind)) if may_overtake(kind) => Ok(Arrival::Early(index)),
            _ => Err(unexpected),
        }
    }

    /// The index of the first request that has not been shown to be carried out.
    fn first_open(&self, requests: &Requests) -> usize {
        self.carried_out.saturating_sub(requests.answered()) as usize
    }

    /// The index of the request whose own reply, or whose marker's, is the next prompt one.
    fn next_prompt(&self, requests: &Requests) -> Option<usize> {
        let marked = self.marked.front().map(|place| place.saturating_sub(requests.answered()));
        (self.first_open(requests)..requests.len())
            .find(|index| marked == Some(*index as u64) || !is_late(requests[*index].id.kind))
    }

    /// How many of the unanswered requests were carried out, and whether the next was refused.
    pub(super) fn judge(&self, requests: &Requests, close: Option<&CloseReason>) -> (usize, bool) {
        let first = self.first_open(requests).min(requests.len());
        let last = self.next_prompt(requests).unwrap_or(usize::MAX);
        let failed = close.and_then(|reason| reason.method);
        let mut suspects = (first..requests.len()).take_while(|index| *index <= last);
        match suspects.find(|index| Some(requests[*index].id.kind.id()) == failed) {
            Some(refused) => (refused, true),
            None => (first, false),
        }
    }
}

/// The index of the first late request that `is_meant` picks, unless a prompt reply is due before.
fn find_late(requests: &Requests, is_meant: impl Fn(&Details) -> bool) -> Option<usize> {
    let is_open = |(_, pending): &(usize, &Pending)| pending.early_reply.is_none();
    let open = requests.iter().enumerate().filter(is_open);
    let mut late = open.take_while(|(_, pending)| is_late(pending.id.kind));
    Some(late.find(|(_, pending)| is_meant(&pending.details))?.0)
}
