//! The table of channels, by number.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::assembly::Assembly;
use super::close::Phase;
use super::ledger::Ledger;
use super::send_queue::SendQueue;
use crate::{ChannelId, CloseReason, Error, Fault};

/// A channel, from its open to its close. `S` is what only the local role keeps for it.
pub(crate) struct Channel<S> {
    pub(crate) id: ChannelId,
    pub(crate) phase: Phase,
    pub(crate) ledger: Ledger,
    pub(crate) send_queue: SendQueue,
    pub(super) assembly: Option<Assembly>,
    /// The peer has asked for no more messages.
    pub(crate) paused: bool,
    /// The application has been told that the channel has ended.
    pub(super) announced: bool,
    /// The number has been used before, and open-ok has yet to come. Until it does, what a client
    /// reads is the earlier channel's.
    pub(crate) follows_another: bool,
    pub(crate) own: S,
}

/// What a channel number is in use for.
enum NumberState<S> {
    Unused,
    Live(Box<Channel<S>>),
    /// Kept until the number is reused, so that a late call learns the reason.
    Closed(ChannelId, Box<CloseReason>),
}

pub(crate) struct Channels<S> {
    numbers: Vec<NumberState<S>>,
    live: usize,
    /// The generation of the next id. Each id has its own, whatever its number.
    pub(crate) next_generation: u64,
    last_allocated: usize,
}

impl<S: Default> Channels<S> {
    /// Channel 0 is always there, to order and track the connection's own requests.
    pub(crate) fn new() -> Self {
        let mut channels =
            Self { numbers: Vec::new(), live: 0, next_generation: 0, last_allocated: 0 };
        channels.open(0);
        channels
    }

    /// A number whose last channel has finished its close handshake, or else a new one.
    pub(crate) fn free_number(&mut self, highest: u16) -> Result<u16, Fault> {
        let count = self.numbers.len();
        // Going round the table keeps each closed channel's reason for as long as possible.
        let mut round = (1..=count).map(|step| (self.last_allocated + step) % count);
        let is_free = |number: &usize| !matches!(self.numbers[*number], NumberState::Live(_));
        let number = if self.live < count { round.find(is_free).unwrap_or(count) } else { count };
        self.last_allocated = number;
        number.try_into().ok().filter(|n| *n <= highest).ok_or(Fault::TooManyChannels(highest))
    }

    /// `number` must not be live.
    pub(crate) fn open(&mut self, number: u16) -> ChannelId {
        let id = ChannelId::new(number, self.next_generation);
        self.next_generation += 1;
        self.open_as(id);
        id
    }

    /// The id's number must not be live.
    pub(crate) fn open_as(&mut self, id: ChannelId) {
        let (number, index) = (id.number(), usize::from(id.number()));
        self.numbers.resize_with(self.numbers.len().max(index + 1), || NumberState::Unused);
        let follows_another = matches!(self.numbers[index], NumberState::Closed(..));
        self.numbers[index] = NumberState::Live(Box::new(Channel {
            id,
            phase: Phase::Open,
            ledger: Ledger::default(),
            send_queue: SendQueue::new(number),
            assembly: None,
            paused: false,
            announced: false,
            follows_another,
            own: S::default(),
        }));
        self.live += 1;
    }

    /// `id` must be live.
    pub(super) fn free(&mut self, id: ChannelId, reason: Box<CloseReason>) {
        self.numbers[usize::from(id.number())] = NumberState::Closed(id, reason);
        self.live -= 1;
    }

    #[inline]
    pub(crate) fn by_number(&mut self, number: u16) -> Option<&mut Channel<S>> {
        match self.numbers.get_mut(usize::from(number)) {
            Some(NumberState::Live(channel)) => Some(channel),
            _ => None,
        }
    }

    /// Whether the number's last channel has closed, and no later one has had its open-ok.
    pub(super) fn is_between_channels(&self, number: u16) -> bool {
        match self.numbers.get(usize::from(number)) {
            Some(NumberState::Live(channel)) => channel.follows_another,
            Some(NumberState::Closed(..)) => true,
            Some(NumberState::Unused) | None => false,
        }
    }

    /// The channel, in whatever phase, or why it is gone.
    #[inline]
    pub(crate) fn get(&self, id: ChannelId) -> Result<&Channel<S>, Error> {
        match self.numbers.get(usize::from(id.number())) {
            Some(NumberState::Live(channel)) if channel.id == id => Ok(channel),
            state => Err(why_unusable(state, id)),
        }
    }

    #[inline]
    pub(super) fn check_usable(&self, id: ChannelId) -> Result<(), Error> {
        match self.numbers.get(usize::from(id.number())) {
            Some(NumberState::Live(channel))
                if channel.id == id && matches!(channel.phase, Phase::Open) =>
            {
                Ok(())
            }
            state => Err(why_unusable(state, id)),
        }
    }

    /// The channel if it takes commands, or why it does not.
    #[inline]
    pub(super) fn usable(&mut self, id: ChannelId) -> Result<&mut Channel<S>, Error> {
        self.check_usable(id)?;
        match &mut self.numbers[usize::from(id.number())] {
            NumberState::Live(channel) => Ok(channel),
            state => Err(why_unusable(Some(state), id)),
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Channel<S>> {
        self.numbers.iter().filter_map(|state| match state {
            NumberState::Live(channel) => Some(&**channel),
            _ => None,
        })
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Channel<S>> {
        self.numbers.iter_mut().filter_map(|state| match state {
            NumberState::Live(channel) => Some(&mut **channel),
            _ => None,
        })
    }

    pub(crate) fn drain(&mut self) -> impl Iterator<Item = Box<Channel<S>>> {
        self.live = 0;
        core::mem::take(&mut self.numbers).into_iter().filter_map(|state| match state {
            NumberState::Live(channel) => Some(channel),
            _ => None,
        })
    }
}

#[cold]
fn why_unusable<S>(state: Option<&NumberState<S>>, id: ChannelId) -> Error {
    let reason = match state {
        Some(NumberState::Live(channel)) if channel.id == id => channel.phase.reason(),
        Some(NumberState::Closed(closed, reason)) if *closed == id => Some(&**reason),
        _ => None,
    };
    match reason {
        Some(reason) => Error::ChannelClosed(Box::new(reason.clone())),
        None => Error::local(Fault::ChannelNotOpen(id.number())),
    }
}
