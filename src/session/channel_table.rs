//! The session's channels by their ids. Each publish and each confirm looks one up, so the latest with
//! each number is found by that number, and only those that it has succeeded take a search.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::channels::Channel;
use crate::ChannelId;

#[derive(Default)]
pub(super) struct ChannelTable {
    latest: Vec<Option<(ChannelId, Box<Channel>)>>,
    /// They have ended, and the application has yet to release them.
    earlier: BTreeMap<ChannelId, Box<Channel>>,
}

impl ChannelTable {
    pub(super) fn insert(&mut self, id: ChannelId, channel: Channel) {
        let index = usize::from(id.number());
        self.latest.resize_with(self.latest.len().max(index + 1), || None);
        self.earlier.extend(self.latest[index].replace((id, channel.into())));
    }

    pub(super) fn get(&self, id: &ChannelId) -> Option<&Channel> {
        match self.latest.get(usize::from(id.number()))? {
            Some((latest, channel)) if latest == id => Some(channel),
            _ => self.earlier.get(id).map(Box::as_ref),
        }
    }

    #[inline]
    pub(super) fn get_mut(&mut self, id: &ChannelId) -> Option<&mut Channel> {
        match self.latest.get_mut(usize::from(id.number()))? {
            Some((latest, channel)) if latest == id => Some(channel),
            _ => self.earlier.get_mut(id).map(Box::as_mut),
        }
    }

    pub(super) fn remove(&mut self, id: &ChannelId) -> Option<Box<Channel>> {
        let latest = self.latest.get_mut(usize::from(id.number()))?.take_if(|(it, _)| it == id);
        latest.map(|(_, channel)| channel).or_else(|| self.earlier.remove(id))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&ChannelId, &Channel)> {
        let latest = self.latest.iter().flatten().map(|(id, channel)| (id, channel));
        self.earlier.iter().chain(latest).map(|(id, channel)| (id, &**channel))
    }

    pub(super) fn ids(&self) -> Vec<ChannelId> {
        self.iter().map(|(id, _)| *id).collect()
    }
}
