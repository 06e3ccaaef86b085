//! An application that gives a client, plain or recovering, the commands that the input asks for.

use std::collections::{BTreeMap, BTreeSet};

use amqp_sansio::client::{Event, Outcome};
use amqp_sansio::method::*;
use amqp_sansio::recovery;
use amqp_sansio::{ChannelId, DeliveryTag, Error, Instant, PublishId, Verdict};
use arbitrary::{Result, Unstructured};

use crate::accounts::Accounts;
use crate::commands::Commands;
use crate::script::{self, KEPT, Letter, recent};

/// A command that was taken.
pub enum Done {
    Request(Method<'static>),
    Publish(ChannelId, u32),
    /// The serials that the verdict covers.
    Settle(Vec<u32>, Verdict),
    Other,
}

pub struct User<C> {
    pub client: C,
    pub accounts: Accounts,
    /// Bytes were damaged in transit, so only the promises that hold against any peer are checked.
    pub is_damaged: bool,
    /// The serials of publishes in confirm mode.
    pub serials: BTreeMap<PublishId, u32>,
    /// Letters for [`KEPT`] that the server has acked.
    pub safe: BTreeSet<u32>,
    /// Letters that the server was told to forget.
    pub consumed: BTreeSet<u32>,
    for_kept: BTreeSet<u32>,
    max_output: usize,
    channels: Vec<ChannelId>,
    deliveries: Vec<DeliveryTag>,
    unsettled: BTreeMap<DeliveryTag, u32>,
    /// For each transactional channel, what a rollback makes unsettled again.
    transactions: BTreeMap<ChannelId, Vec<(DeliveryTag, u32)>>,
}

impl<C: Commands> User<C> {
    pub fn new(client: C, max_output: usize) -> Self {
        Self {
            client,
            accounts: Accounts::default(),
            is_damaged: false,
            serials: BTreeMap::new(),
            safe: BTreeSet::new(),
            consumed: BTreeSet::new(),
            for_kept: BTreeSet::new(),
            max_output,
            channels: Vec::new(),
            deliveries: Vec::new(),
            unsettled: BTreeMap::new(),
            transactions: BTreeMap::new(),
        }
    }

    /// Gives one command. `serial` numbers the letters.
    pub fn act(&mut self, source: &mut Unstructured<'_>, serial: &mut u32) -> Result<Done> {
        let before = self.client.plain().buffered();
        let done = match (source.choose_index(16)?, recent(source, &self.channels)?) {
            (_, None) | (14, _) => self.client.open_channel().map(|channel| {
                self.accounts.opened(channel);
                self.channels.push(channel);
                Done::Other
            }),
            (0..=6, Some(channel)) => self.request(channel, script::request(source)?),
            (7..=10, Some(channel)) => {
                *serial += 1;
                let done = self.publish(channel, &Letter::new(source, *serial)?);
                assert!(done.is_err() || before < self.max_output, "max_output was passed");
                done
            }
            (11..=13, _) => match recent(source, &self.deliveries)? {
                Some(tag) => self.settle(tag, script::verdict(source)?, source.choose_index(4)?),
                None => Ok(Done::Other),
            },
            (_, Some(channel)) => self.client.close_channel(channel).map(|()| Done::Other),
        };
        crate::trace(format_args!("  -> {:?}", done.as_ref().err()));
        // A recovering client answers a lost transaction's commit with a rollback of its own.
        if done.as_ref().is_err_and(|error| *error != Error::TransactionAborted) {
            assert_eq!(self.client.plain().buffered(), before, "a refused command was sent");
        }
        Ok(done.unwrap_or(Done::Other))
    }

    pub fn request(&mut self, channel: ChannelId, method: Method<'static>) -> Result<Done, Error> {
        crate::trace(format_args!("user: {channel:?} {method}"));
        if method.expects_reply() {
            let sent = self.client.request(channel, method.clone());
            if method.kind() == MethodKind::TxCommit && sent == Err(Error::TransactionAborted) {
                self.roll_back(channel);
            }
            self.accounts.requested(sent?);
        } else {
            self.client.send(channel, method.clone())?;
        }
        match (method.kind(), self.transactions.get_mut(&channel)) {
            (MethodKind::TxSelect, None) => _ = self.transactions.insert(channel, Vec::new()),
            (MethodKind::TxCommit, Some(settled)) => settled.clear(),
            (MethodKind::TxRollback, _) => self.roll_back(channel),
            (MethodKind::BasicRecover | MethodKind::BasicRecoverAsync, _) => {
                self.unsettled.retain(|tag, _| tag.channel != channel);
            }
            _ => {}
        }
        Ok(Done::Request(method))
    }

    fn roll_back(&mut self, channel: ChannelId) {
        self.unsettled
            .extend(self.transactions.get_mut(&channel).into_iter().flat_map(std::mem::take));
    }

    fn publish(&mut self, channel: ChannelId, letter: &Letter) -> Result<Done, Error> {
        crate::trace(format_args!("user: {channel:?} {:?} {:?}", letter.to, letter.content()));
        let id = self.client.publish(channel, &letter.to, letter.content())?;
        self.accounts.published(id);
        self.serials.extend(id.map(|id| (id, letter.serial)));
        self.for_kept.extend((letter.to.routing_key == KEPT).then_some(letter.serial));
        Ok(Done::Publish(channel, letter.serial))
    }

    fn settle(&mut self, tag: DeliveryTag, verdict: Verdict, reach: usize) -> Result<Done, Error> {
        crate::trace(format_args!("user: {tag:?} {verdict:?} reach {reach}"));
        let DeliveryTag { channel, number } = tag;
        let (numbers, sent) = match reach {
            2 => (0..=number, self.client.send(channel, verdict.to_method(number, true))),
            3 => (0..=u64::MAX, self.client.send(channel, verdict.to_method(0, true))),
            _ => (number..=number, self.client.settle(tag, verdict)),
        };
        if !self.is_damaged
            && reach != 3
            && matches!(sent, Ok(()) | Err(Error::Misuse(_) | Error::TryLater(_)))
        {
            let is_open = self.client.plain().check_channel(channel).is_ok();
            let is_due = is_open && self.unsettled.contains_key(&tag);
            assert_eq!(sent.is_ok(), is_due, "settling {tag:?} gave {sent:?}");
        }
        sent?;
        let is_covered =
            |tag: &DeliveryTag| tag.channel == channel && numbers.contains(&tag.number);
        let covered = Vec::from_iter(self.unsettled.extract_if(.., |tag, _| is_covered(tag)));
        let serials = Vec::from_iter(covered.iter().map(|(_, serial)| *serial));
        self.consumed.extend(serials.iter().filter(|_| !verdict.requeues()));
        self.transactions.entry(channel).and_modify(|settled| settled.extend(covered));
        Ok(Done::Settle(serials, verdict))
    }

    /// Feeds the client, and gives its events once they have been checked.
    pub fn receive(&mut self, mut input: &[u8], now: Instant) -> Vec<recovery::Event<'static>> {
        let mut events = Vec::new();
        loop {
            match self.client.receive(&mut input, now) {
                Ok(Some(event)) => {
                    crate::trace(format_args!("user got {event:?}"));
                    self.note(&event);
                    events.push(event.into_owned());
                }
                Ok(None) => return events,
                Err(error) => {
                    crate::trace(format_args!("user failed: {error}"));
                    self.check_cause(&error);
                    self.accounts.assert_settled();
                    return events;
                }
            }
        }
    }

    fn note(&mut self, event: &recovery::Event<'_>) {
        match event {
            recovery::Event::Client(event) => self.note_from_client(event),
            recovery::Event::ChannelClosed { channel, .. } => self.accounts.closed(*channel),
            recovery::Event::Lost(cause) | recovery::Event::AttemptFailed { cause, .. } => {
                self.accounts.assert_not_closed(event);
                self.check_cause(cause);
                self.unsettled.clear();
                self.transactions.values_mut().for_each(Vec::clear);
            }
            _ => self.accounts.assert_not_closed(event),
        }
    }

    fn note_from_client(&mut self, event: &Event<'_>) {
        self.accounts.note(event);
        match event {
            Event::Delivery(delivery) | Event::Fetched { delivery, .. } => {
                let serial = if self.is_damaged { 0 } else { Letter::serial_of(delivery) };
                self.deliveries.push(delivery.tag);
                self.unsettled.extend(delivery.needs_ack.then_some((delivery.tag, serial)));
            }
            Event::Confirmed(confirmation) if confirmation.outcome == Outcome::Acked => {
                let serials = confirmation.publishes().map(|id| self.serials[&id]);
                self.safe.extend(serials.filter(|serial| self.for_kept.contains(serial)));
            }
            // A consumer that is refused makes recovery open its channel yet again.
            Event::ChannelOpened(channel) => {
                self.unsettled.retain(|tag, _| tag.channel != *channel);
            }
            Event::Closed(_) => self.accounts.assert_settled(),
            _ => {}
        }
    }

    /// Neither role may send what the other takes for a broken protocol.
    fn check_cause(&self, cause: &Error) {
        let is_framing = cause.code().is_some_and(|code| matches!(code.0, 501 | 502 | 504 | 505));
        let is_broken = is_framing || matches!(cause, Error::Violation(_));
        assert!(self.is_damaged || !is_broken, "{cause}");
    }
}
