use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;

use crate::RequestId;
use crate::sorted_map::SortedMap;
use crate::wire::{Method, MethodKind, Text};

/// A request that awaits its reply.
pub(crate) struct Pending {
    pub(crate) id: RequestId,
    pub(crate) details: Details,
    /// For a client, the reply if that has overtaken an earlier request's.
    pub(crate) early_reply: Option<Box<Method<'static>>>,
}

/// What the reply to a request repeats or depends on.
pub(crate) enum Details {
    Declare {
        queue: Text<'static>,
    },
    Flow {
        active: bool,
    },
    Get {
        no_ack: bool,
    },
    Consume {
        /// Empty if the server is to choose it.
        tag: Text<'static>,
        no_ack: bool,
    },
    Cancel {
        tag: Text<'static>,
        successor: Option<Successor>,
    },
    Other,
}

/// The consumer of a no-wait consume that reuses a tag. It starts with the reply to the cancel
/// before it.
#[derive(Clone, Copy)]
pub(crate) struct Successor {
    pub(super) no_ack: bool,
}

impl Details {
    pub(super) fn of(method: &Method<'_>) -> Self {
        let copy = |text: &Text<'_>| text.to_vec().into();
        match method {
            Method::QueueDeclare(declare) => Self::Declare { queue: copy(&declare.queue) },
            Method::ChannelFlow(flow) => Self::Flow { active: flow.active },
            Method::BasicGet(get) => Self::Get { no_ack: get.no_ack },
            Method::BasicConsume(consume) => {
                Self::Consume { tag: copy(&consume.consumer_tag), no_ack: consume.no_ack }
            }
            Method::BasicCancel(cancel) => {
                Self::Cancel { tag: copy(&cancel.consumer_tag), successor: None }
            }
            _ => Self::Other,
        }
    }

    fn is_unnamed_consume(&self) -> bool {
        matches!(self, Self::Consume { tag, .. } if tag.is_empty())
    }
}

/// For each consumer tag, the place of the newest request that names it.
type Places = SortedMap<Vec<u8>, u64>;

/// A channel's unanswered requests, oldest first. The peer decides how many there are and how often
/// they are asked about, so no question walks them.
#[derive(Default)]
pub(crate) struct Requests {
    queue: VecDeque<Pending>,
    /// The place of the oldest, among all that the channel has had.
    first: u64,
    consumes: Places,
    cancels: Places,
    recovers: usize,
    unnamed_consumes: usize,
}

impl core::ops::Deref for Requests {
    type Target = VecDeque<Pending>;

    fn deref(&self) -> &Self::Target {
        &self.queue
    }
}

impl Requests {
    pub(super) fn push_back(&mut self, pending: Pending) {
        let place = self.end();
        if let Some((places, tag)) = self.places(&pending.details) {
            places.insert(tag.to_vec(), place);
        }
        self.recovers += usize::from(pending.id.kind == MethodKind::BasicRecover);
        self.unnamed_consumes += usize::from(pending.details.is_unnamed_consume());
        self.queue.push_back(pending);
    }

    pub(crate) fn pop_front(&mut self) -> Option<Pending> {
        let (pending, place) = (self.queue.pop_front()?, self.first);
        if let Some((places, tag)) = self.places(&pending.details)
            && places.get(tag) == Some(&place)
        {
            places.remove(tag);
        }
        self.recovers -= usize::from(pending.id.kind == MethodKind::BasicRecover);
        self.unnamed_consumes -= usize::from(pending.details.is_unnamed_consume());
        self.first += 1;
        Some(pending)
    }

    /// How many requests the channel has had answered.
    pub(crate) fn answered(&self) -> u64 {
        self.first
    }

    /// How many requests the channel has had.
    pub(crate) fn end(&self) -> u64 {
        self.first + self.queue.len() as u64
    }

    /// How many it had had after the newest unanswered consume or cancel with this tag, or else 0.
    pub(crate) fn end_of_tag(&self, tag: &[u8]) -> u64 {
        let newest = self.consumes.get(tag).max(self.cancels.get(tag));
        newest.filter(|_| !tag.is_empty()).map_or(0, |place| place + 1)
    }

    pub(crate) fn keep_reply(&mut self, index: usize, reply: Method<'static>) {
        if let Some(pending) = self.queue.get_mut(index) {
            pending.early_reply = Some(reply.into());
        }
    }

    /// The oldest request's reply, if that came early.
    pub(crate) fn take_kept_reply(&mut self) -> Option<Method<'static>> {
        Some(*self.queue.front_mut()?.early_reply.take()?)
    }

    /// The index that a consume or a cancel belongs in, and its key there.
    fn places<'d>(&mut self, details: &'d Details) -> Option<(&mut Places, &'d [u8])> {
        match details {
            Details::Consume { tag, .. } => Some((&mut self.consumes, tag)),
            Details::Cancel { tag, .. } => Some((&mut self.cancels, tag)),
            _ => None,
        }
    }

    /// Whether one of the channel's requests is among them.
    pub(crate) fn contains(&self, id: RequestId) -> bool {
        let is_not_later = |old: &Pending| id.serial.wrapping_sub(old.id.serial).cast_signed() >= 0;
        id.expects_reply && self.front().is_some_and(is_not_later)
    }

    #[inline]
    pub(super) fn has_recover(&self) -> bool {
        self.recovers > 0
    }

    /// How many consumers await a tag from the server.
    pub(super) fn unnamed_consumes(&self) -> usize {
        self.unnamed_consumes
    }

    pub(super) fn has_consume(&self, tag: &[u8]) -> bool {
        self.consumes.get(tag).is_some()
    }

    pub(super) fn has_cancel(&self, tag: &[u8]) -> bool {
        self.cancels.get(tag).is_some()
    }

    /// What is to follow the newest unanswered cancel of `tag`, if there is such a cancel.
    pub(super) fn successor_mut(&mut self, tag: &[u8]) -> Option<&mut Option<Successor>> {
        let index = (self.cancels.get(tag)? - self.first) as usize;
        match &mut self.queue.get_mut(index)?.details {
            Details::Cancel { successor, .. } => Some(successor),
            _ => None,
        }
    }
}
