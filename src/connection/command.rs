//! What a proxy passes from one role to the other.

use alloc::borrow::Cow;

use super::outbox::SendMode;
use crate::{Content, Message, Method};

/// What one role received, in the form in which the other role sends it on.
///
/// Each role's `Event::into_command` makes one, and its `relay` takes one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Command<'a> {
    /// A method with no content.
    Method(Method<'a>),
    /// A method with its content.
    Message(Message<'a>),
    /// A method with its properties, whose body follows in pieces.
    Begin {
        /// The method and the properties. Any body that it has is ignored.
        head: Message<'a>,
        /// The size of all the pieces.
        body_size: u64,
    },
    /// A piece of that body.
    Body(Cow<'a, [u8]>),
}

/// A [`Command`] as either role sends it.
pub(crate) enum Relayed<'a> {
    Method(&'a Method<'a>),
    Message(Method<'a>, Content<'a>, SendMode),
    Body(&'a [u8]),
}

impl Command<'_> {
    pub(crate) fn relayed(&self) -> Relayed<'_> {
        let mode = |streamed| SendMode { streamed, is_relayed: true };
        match self {
            Self::Method(method) => Relayed::Method(method),
            Self::Message(message) => Relayed::Message(message.method(), message.into(), mode(0)),
            Self::Begin { head, body_size } => {
                let content = Content::default().properties(head.properties());
                Relayed::Message(head.method(), content, mode(*body_size))
            }
            Self::Body(piece) => Relayed::Body(piece),
        }
    }
}
