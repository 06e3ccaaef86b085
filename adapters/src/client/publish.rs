use std::num::NonZeroU64;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use amqp_sansio::method::BasicPublish;
use amqp_sansio::{Content, Message, Properties, PublishId};

use super::Channel;
use crate::engine::Ticket;
use crate::engine::background::guard_body;
use crate::{Error, Result};

impl Channel {
    /// Waits for room, takes the whole message, and gives its [`Confirmation`].
    ///
    /// ```no_run
    /// # use amqp_sansio_adapters::{Channel, Content, Properties, Result};
    /// # async fn example(channel: Channel) -> Result<()> {
    /// // One at a time: the second await is the broker's confirm.
    /// channel.publish("", "jobs", "a bare body").await?.await?;
    ///
    /// // Many at once.
    /// let text = Properties::new().with_content_type("text/plain");
    /// for job in ["a", "b", "c"] {
    ///     channel.publish("", "jobs", Content::new(job).properties(&text)).await?;
    /// }
    /// channel.wait_for_confirms().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// With confirms or in a transaction, a message that sets no delivery mode is sent as persistent.
    /// On the default exchange, one that reaches no queue fails with [`Error::Returned`]. Other
    /// exchanges may have no subscriber, so there that takes
    /// [`publish_mandatory`](Self::publish_mandatory). Cancel-safe: if the future is dropped or
    /// fails, nothing was sent.
    #[inline]
    pub fn publish<'c>(
        &self,
        exchange: impl AsRef<[u8]>,
        routing_key: impl AsRef<[u8]>,
        content: impl Into<Content<'c>>,
    ) -> impl Future<Output = Result<Confirmation>> {
        self.publishing::<false, _, _>(
            (exchange, routing_key),
            |to| BasicPublish::new(&to.0, &to.1),
            content.into(),
        )
    }

    /// Like [`publish`](Self::publish), but a message that reaches no queue is returned, and its
    /// confirmation fails with [`Error::Returned`]. Cancel-safe.
    #[inline]
    pub fn publish_mandatory<'c>(
        &self,
        exchange: impl AsRef<[u8]>,
        routing_key: impl AsRef<[u8]>,
        content: impl Into<Content<'c>>,
    ) -> impl Future<Output = Result<Confirmation>> {
        let route = (exchange, routing_key);
        self.publishing::<true, _, _>(
            route,
            |to| BasicPublish::new(&to.0, &to.1).mandatory(true),
            content.into(),
        )
    }

    /// Like [`publish`](Self::publish), but the method goes exactly as it is given. Cancel-safe.
    #[inline]
    pub fn publish_with<'c>(
        &self,
        method: &BasicPublish<'_>,
        content: impl Into<Content<'c>>,
    ) -> impl Future<Output = Result<Confirmation>> {
        self.publishing::<true, _, _>(method, |method| BasicPublish::clone(method), content.into())
    }

    #[inline(always)]
    fn publishing<'c, const IS_EXACT: bool, R, M: Fn(&R) -> BasicPublish<'_>>(
        &self,
        route: R,
        method: M,
        content: Content<'c>,
    ) -> Publishing<'_, 'c, IS_EXACT, R, M> {
        let content = guard_body(content);
        Publishing { channel: self, route: Some(route), method, content, ticket: Ticket::default() }
    }

    fn poll_publish<const IS_EXACT: bool>(
        &self,
        cx: &mut Context<'_>,
        ticket: &mut Ticket,
        method: &BasicPublish<'_>,
        content: &Content<'_>,
    ) -> Poll<Result<Option<NonZeroU64>>> {
        self.shared().poll(
            ticket,
            cx,
            self.connection().call_timeout(),
            #[inline(always)]
            |machine| {
                let publish = match IS_EXACT {
                    true => machine.session.publish_exactly(self.id(), method, content)?,
                    false => machine.session.publish(self.id(), method, content)?,
                };
                Ok(publish.and_then(|publish| NonZeroU64::new(publish.number)))
            },
        )
    }

    /// Answers a message that has a `reply_to`, with its correlation id. Cancel-safe.
    pub async fn reply<'c>(
        &self,
        request: &Message<'_>,
        content: impl Into<Content<'c>>,
    ) -> Result<Confirmation> {
        let (asked, content) = (request.properties(), content.into());
        let reply_to = asked.reply_to().ok_or(Error::NoReplyTo)?;
        let own = content.as_properties().into_owned();
        let properties =
            asked.correlation_id().into_iter().fold(own, Properties::with_correlation_id);
        // A caller that has gone, with its reply queue, is no failure of the service.
        self.publish_with(&BasicPublish::new("", reply_to), content.properties(properties)).await
    }

    /// Waits until every publish so far has its outcome. It fails with
    /// [`Error::PublishesFailed`] if any failed that no confirmation and no earlier call has
    /// reported, and with its reason if the channel has failed. Cancel-safe.
    pub async fn wait_for_confirms(&self) -> Result<()> {
        let last = self.shared().session(|session| session.last_publish(self.id()));
        self.connection().call(|session| session.poll_confirms(last)).await
    }
}

/// Written by hand, since each `async fn` would copy its state for every message.
struct Publishing<'a, 'c, const IS_EXACT: bool, R, M> {
    channel: &'a Channel,
    /// Taken when it is done.
    route: Option<R>,
    method: M,
    content: Content<'c>,
    ticket: Ticket,
}

impl<const IS_EXACT: bool, R, M> Unpin for Publishing<'_, '_, IS_EXACT, R, M> {}

impl<const IS_EXACT: bool, R, M: Fn(&R) -> BasicPublish<'_>> Future
    for Publishing<'_, '_, IS_EXACT, R, M>
{
    type Output = Result<Confirmation>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { channel, route, method, content, ticket } = self.get_mut();
        let method = method(route.as_ref().expect("a publish was polled after it had completed"));
        let published = ready!(channel.poll_publish::<IS_EXACT>(cx, ticket, &method, content));
        drop(method);
        *route = None;
        Poll::Ready(match published {
            Ok(number) => Ok(Confirmation {
                pending: number.map(|number| (channel.clone(), number.get())),
                ticket: Ticket::default(),
            }),
            Err(error) => Err(error),
        })
    }
}

impl<const IS_EXACT: bool, R, M> Drop for Publishing<'_, '_, IS_EXACT, R, M> {
    #[inline]
    fn drop(&mut self) {
        self.channel.shared().leave(&mut self.ticket);
    }
}

/// The outcome of a publish, to await or to drop.
///
/// It gives `Ok` for the broker's ack, or else [`Error::Nacked`], [`Error::Returned`] or
/// [`Error::Unconfirmed`]. On a channel without confirms it gives `Ok` at once.
///
/// If it is dropped, a failure is logged and is an event at once, and [`Channel::wait_for_confirms`]
/// or a `close` reports it too. Cancel-safe.
pub struct Confirmation {
    pub(crate) pending: Option<(Channel, u64)>,
    ticket: Ticket,
}

impl Future for Confirmation {
    type Output = Result<()>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { pending, ticket } = self.get_mut();
        let Some((channel, number)) = pending else { return Poll::Ready(Ok(())) };
        let publish = PublishId { channel: channel.id(), number: *number };
        let (timeout, mut is_claimed) = (channel.connection().call_timeout(), false);
        let outcome = ready!(channel.shared().poll(ticket, cx, timeout, |machine| {
            let outcome = machine.session.poll_confirm(publish)?;
            is_claimed = true;
            Ok(outcome.map_err(Error::from)?)
        }));
        if is_claimed {
            *pending = None;
        }
        Poll::Ready(outcome)
    }
}

impl Drop for Confirmation {
    #[inline]
    fn drop(&mut self) {
        if let Some((channel, number)) = self.pending.take() {
            let publish = PublishId { channel: channel.id(), number };
            channel.shared().leave(&mut self.ticket);
            channel.shared().session(|session| session.abandon_confirm(publish));
        }
    }
}

impl std::fmt::Debug for Confirmation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Confirmation").field(&self.pending).finish()
    }
}
