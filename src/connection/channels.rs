//! The table of channels, by number.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::assembly::Assembly;
use super::close::Phase;
use super::lane::Lane;
use super::ledger::Ledger;
use crate::{ChannelId, CloseReason, Error, Fault};

/// One life of a channel. `S` is what only the local role keeps for it.
pub struct Channel<S> {
    pub(crate) id: ChannelId,
    pub(crate) phase: Phase,
    pub(crate) ledger: Ledger,
    pub(crate) lane: Lane,
    pub(super) assembly: Option<Assembly>,
    /// The peer has asked for no more messages.
    pub(crate) paused: bool,
    /// The application has been told that the channel has ended.
    pub(super) announced: bool,
    pub(crate) own: S,
}

enum Slot<S> {
    Unused,
    Live(Box<Channel<S>>),
    /// Kept until the number is reused, so that a late call learns the reason.
    Closed(ChannelId, Box<CloseReason>),
}

pub(crate) struct Channels<S> {
    slots: Vec<Slot<S>>,
    live: usize,
    pub(crate) lives: u64,
    last_allocated: usize,
}

impl<S: Default> Channels<S> {
    /// Channel 0 is always there, to order and track the connection's own requests.
    pub(super) fn new() -> Self {
        let mut channels = Self { slots: Vec::new(), live: 0, lives: 0, last_allocated: 0 };
        channels.open(0);
        channels
    }

    /// A number whose last life has finished its close handshake, or else a new one.
    pub(crate) fn free_number(&mut self, highest: u16) -> Result<u16, Fault> {
        let count = self.slots.len();
        // Going round the table keeps each closed channel's reason for as long as possible.
        let mut round = (1..=count).map(|step| (self.last_allocated + step) % count);
        let is_free = |number: &usize| !matches!(self.slots[*number], Slot::Live(_));
        let number = if self.live < count { round.find(is_free).unwrap_or(count) } else { count };
        self.last_allocated = number;
        number.try_into().ok().filter(|n| *n <= highest).ok_or(Fault::TooManyChannels(highest))
    }

    /// `number` must not be live.
    pub(crate) fn open(&mut self, number: u16) -> ChannelId {
        let id = ChannelId::new(number, self.lives);
        self.lives += 1;
        self.open_as(id);
        id
    }

    /// The id's number must not be live.
    pub(crate) fn open_as(&mut self, id: ChannelId) {
        let (number, index) = (id.number(), usize::from(id.number()));
        self.slots.resize_with(self.slots.len().max(index + 1), || Slot::Unused);
        self.slots[index] = Slot::Live(Box::new(Channel {
            id,
            phase: Phase::Open,
            ledger: Ledger::default(),
            lane: Lane::new(number),
            assembly: None,
            paused: false,
            announced: false,
            own: S::default(),
        }));
        self.live += 1;
    }

    /// `id` must be live.
    pub(super) fn free(&mut self, id: ChannelId, reason: Box<CloseReason>) {
        self.slots[usize::from(id.number())] = Slot::Closed(id, reason);
        self.live -= 1;
    }

    #[inline]
    pub(crate) fn by_number(&mut self, number: u16) -> Option<&mut Channel<S>> {
        match self.slots.get_mut(usize::from(number)) {
            Some(Slot::Live(channel)) => Some(channel),
            _ => None,
        }
    }

    /// The channel, in whatever phase, or why it is gone.
    #[inline]
    pub(crate) fn get(&self, id: ChannelId) -> Result<&Channel<S>, Error> {
        match self.slots.get(usize::from(id.number())) {
            Some(Slot::Live(channel)) if channel.id == id => Ok(channel),
            slot => Err(why_unusable(slot, id)),
        }
    }

    #[inline]
    pub(super) fn check_usable(&self, id: ChannelId) -> Result<(), Error> {
        match self.slots.get(usize::from(id.number())) {
            Some(Slot::Live(channel))
                if channel.id == id && matches!(channel.phase, Phase::Open) =>
            {
                Ok(())
            }
            slot => Err(why_unusable(slot, id)),
        }
    }

    /// The channel if it takes commands, or why it does not.
    #[inline]
    pub(super) fn usable(&mut self, id: ChannelId) -> Result<&mut Channel<S>, Error> {
        self.check_usable(id)?;
        match &mut self.slots[usize::from(id.number())] {
            Slot::Live(channel) => Ok(channel),
            slot => Err(why_unusable(Some(slot), id)),
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Channel<S>> {
        self.slots.iter().filter_map(|slot| match slot {
            Slot::Live(channel) => Some(&**channel),
            _ => None,
        })
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Channel<S>> {
        self.slots.iter_mut().filter_map(|slot| match slot {
            Slot::Live(channel) => Some(&mut **channel),
            _ => None,
        })
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = Box<Channel<S>>> {
        self.live = 0;
        core::mem::take(&mut self.slots).into_iter().filter_map(|slot| match slot {
            Slot::Live(channel) => Some(channel),
            _ => None,
        })
    }
}

#[cold]
fn why_unusable<S>(slot: Option<&Slot<S>>, id: ChannelId) -> Error {
    let reason = match slot {
        Some(Slot::Live(channel)) if channel.id == id => channel.phase.reason(),
        Some(Slot::Closed(closed, reason)) if *closed == id => Some(&**reason),
        _ => None,
    };
    match reason {
        Some(reason) => Error::ChannelClosed(Box::new(reason.clone())),
        None => Error::local(Fault::ChannelNotOpen(id.number())),
    }
}
