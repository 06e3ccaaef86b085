use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use amqp_sansio::method::{BasicDeliver, BasicGetOk, BasicReturn};
use amqp_sansio::server::Publish;
use amqp_sansio::{
    ChannelId, Command, Content, DeliveryTag, Fault, Instant, Method, MethodKind, PublishId,
    ReplyCode, RequestId, Server, Table, Text,
};

use super::machine::{ServerMachine, ServerTopic};
use super::{Event, Login, ServerOptions, Shared};
use crate::engine::background::guard_body;
use crate::engine::{Machine, NotDone, Topic, Transport};
use crate::{Driver, Error, Result, Runtime, Stream};

type Outcome<T> = Result<T, amqp_sansio::Error>;

/// The server's end of one connection. Clones share it, so that one task can read and others send.
///
/// Reading from the client pauses while events go unread, and sending a message waits while the
/// client does not read. Answering on a channel or a connection that has closed meanwhile succeeds
/// and sends nothing, since the close is among the events. The last handle's drop closes it.
///
/// The calls are those of [`amqp_sansio::Server`], which says more about each.
#[derive(Clone)]
pub struct ServerConnection(Arc<OpenConnection>);

struct OpenConnection {
    shared: Arc<Shared>,
    call_timeout: Duration,
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.shared.with_driver(ServerMachine::close);
    }
}

impl ServerConnection {
    /// Makes a connection and its driver, for the caller to run on any executor. Each runtime's
    /// `accept` does this and spawns the driver.
    pub fn over(
        runtime: impl Runtime,
        stream: impl Stream,
        options: &ServerOptions,
    ) -> Result<(Self, Driver)> {
        let ServerOptions { config, tls, settings } = options.clone();
        let shared = Shared::new(ServerMachine::new(config, settings)?, Arc::new(runtime));
        let secured = shared.clone();
        let open = async move {
            let (stream, certificates) = tls.secure(Box::pin(stream)).await?;
            secured.with(|machine| machine.peer_certificates = certificates);
            Ok(Transport { stream, bypass: None, socket: None })
        };
        let driver =
            Driver::new(shared.clone(), Some(Box::pin(open) as crate::BoxFuture<_>), false);
        Ok((Self(Arc::new(OpenConnection { shared, call_timeout: settings.call_timeout })), driver))
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    /// Waits for the client's next event. Gives `None` after a clean close, and an error after any
    /// other end; either comes after all that the client sent. Cancel-safe.
    pub async fn recv(&self) -> Result<Option<Event<'static>>> {
        self.recv_timeout(Duration::MAX).await
    }

    /// Like [`recv`](Self::recv), but fails with [`Error::Timeout`] if nothing comes in time.
    /// Cancel-safe.
    pub async fn recv_timeout(&self, timeout: Duration) -> Result<Option<Event<'static>>> {
        self.shared().wait(timeout, ServerMachine::next_event).await
    }

    /// Runs a login that has no challenges, and gives the virtual host that the client then asks
    /// for, to be accepted or refused. It fails if `is_valid` says no.
    ///
    /// Cancel-safe: the handshake stays where it was, for [`recv`](Self::recv) or another call.
    pub async fn authenticate(
        &self,
        mut is_valid: impl FnMut(&Login<'_>) -> bool,
    ) -> Result<Text<'static>> {
        loop {
            match self.recv().await? {
                Some(Event::Login(login)) if is_valid(&login) => self.accept_login()?,
                Some(Event::VirtualHost(name)) => return Ok(name),
                Some(_) => self.refuse_login("login was refused")?,
                None => return Err(self.closed().await),
            }
        }
    }

    /// Accepts the login.
    pub fn accept_login(&self) -> Result<()> {
        self.tell(Server::accept_login)
    }

    /// Asks the client for more. Its answer is an [`Event::ChallengeResponse`].
    pub fn challenge(&self, challenge: impl AsRef<[u8]>) -> Result<()> {
        let challenge = challenge.as_ref();
        self.tell(|core| core.challenge(challenge))
    }

    /// Refuses the login with 403.
    pub fn refuse_login(&self, text: impl Display) -> Result<()> {
        let text = text.to_string();
        self.tell_and_close(|core, now| core.refuse_login(text, now))
    }

    /// Accepts the virtual host, which opens the connection.
    pub fn accept_virtual_host(&self) -> Result<()> {
        self.tell(Server::accept_virtual_host)
    }

    /// Refuses the virtual host with 530.
    pub fn refuse_virtual_host(&self, text: impl Display) -> Result<()> {
        let text = text.to_string();
        self.tell_and_close(|core, now| core.refuse_virtual_host(text, now))
    }

    /// Answers a request with its plain reply, once the channel's earlier requests are answered.
    /// Cancel-safe: if the future is dropped, the request is still unanswered.
    pub async fn accept(&self, request: RequestId) -> Result<()> {
        unless_closed(self.in_turn(request.channel(), |core| core.accept(request)).await)
    }

    /// Like [`accept`](Self::accept), with this reply. Cancel-safe.
    pub async fn reply<'m>(&self, request: RequestId, reply: impl Into<Method<'m>>) -> Result<()> {
        let reply = reply.into();
        unless_closed(
            self.in_turn(request.channel(), |core| core.reply(request, reply.clone())).await,
        )
    }

    /// Answers a get with a message, once there is room. If it fails, the client does not have the
    /// message. Cancel-safe.
    pub async fn reply_with_message<'c>(
        &self,
        request: RequestId,
        method: BasicGetOk<'_>,
        content: impl Into<Content<'c>>,
    ) -> Result<DeliveryTag> {
        let content = guard_body(content.into());
        self.with_room(request.channel(), |_| Ok(())).await?;
        self.in_turn(request.channel(), |core| {
            core.reply_with_message(request, method.clone(), &content)
        })
        .await
    }

    /// Refuses a request by closing its channel, or the connection if the code is a hard one.
    pub fn refuse(&self, request: RequestId, code: ReplyCode, text: impl Display) -> Result<()> {
        self.refuse_method(request.channel(), request.kind(), code, text)
    }

    /// Like [`refuse`](Self::refuse), for a method that is no request, such as a publish.
    pub fn refuse_method(
        &self,
        channel: ChannelId,
        method: MethodKind,
        code: ReplyCode,
        text: impl Display,
    ) -> Result<()> {
        let text = text.to_string();
        self.tell_and_close(|core, now| core.refuse_method(channel, method, code, text, now))
    }

    /// Delivers a message to a consumer, once there is room. Cancel-safe: if the future is dropped
    /// or fails, nothing was sent.
    #[inline]
    pub async fn deliver<'c>(
        &self,
        channel: ChannelId,
        method: BasicDeliver<'_>,
        content: impl Into<Content<'c>>,
    ) -> Result<DeliveryTag> {
        let content = guard_body(content.into());
        self.with_room(channel, |core| core.deliver(channel, method.clone(), &content)).await
    }

    /// Gives a mandatory message back with 312, once there is room. Do it before confirming the
    /// publish. Cancel-safe.
    pub async fn return_message(&self, publish: &Publish<'_>) -> Result<()> {
        unless_closed(self.with_room(publish.channel, |core| core.return_message(publish)).await)
    }

    /// Gives a message back for any reason, once there is room. Cancel-safe.
    pub async fn send_return<'c>(
        &self,
        channel: ChannelId,
        method: &BasicReturn<'_>,
        content: impl Into<Content<'c>>,
    ) -> Result<()> {
        let content = guard_body(content.into());
        unless_closed(
            self.with_room(channel, |core| core.send_return(channel, method, &content)).await,
        )
    }

    /// Passes on what a proxy's client role received, once there is room. Cancel-safe. A body in
    /// pieces is refused.
    pub async fn relay(&self, channel: ChannelId, command: &Command<'_>) -> Result<()> {
        if matches!(command, Command::Begin { .. } | Command::Body(_)) {
            return Err(Error::Misuse(Fault::WholeBodiesOnly));
        }
        self.with_room(channel, |_| Ok(())).await?;
        self.tell_and_pass_turn(channel, |core, now| core.relay(channel, command, now))
    }

    /// Tells the client that the server has taken charge of a publish.
    #[inline]
    pub fn confirm(&self, publish: PublishId) -> Result<()> {
        self.tell(|core| core.confirm(publish))
    }

    /// Tells the client that the server could not take a publish.
    pub fn nack(&self, publish: PublishId) -> Result<()> {
        self.tell(|core| core.nack(publish))
    }

    /// Ends a consumer.
    pub fn cancel(&self, channel: ChannelId, consumer_tag: impl AsRef<[u8]>) -> Result<()> {
        let consumer_tag = consumer_tag.as_ref();
        self.tell(|core| core.cancel(channel, consumer_tag))
    }

    /// Tells the client to hold its publishes back. To enforce that, stop calling
    /// [`recv`](Self::recv).
    pub fn block(&self, reason: &str) -> Result<()> {
        self.tell(|core| core.block(reason))
    }

    /// Tells the client that it may publish again.
    pub fn unblock(&self) -> Result<()> {
        self.tell(Server::unblock)
    }

    /// Sends a method that has no content, such as a `channel.flow`.
    pub fn send<'m>(&self, channel: ChannelId, method: impl Into<Method<'m>>) -> Result<()> {
        let method = method.into();
        self.tell_and_pass_turn(channel, |core, _| core.send(channel, method))
    }

    /// Closes a channel with a code and a text.
    pub fn close_channel_with(
        &self,
        channel: ChannelId,
        code: ReplyCode,
        text: &str,
    ) -> Result<()> {
        self.tell_and_close(|core, _| core.close_channel_with(channel, code, text))
    }

    /// Closes the connection, and waits for the client's answer. Cancel-safe: once begun, the close
    /// goes on.
    pub async fn close(&self) -> Result<()> {
        self.close_with(ReplyCode::SUCCESS, "OK").await
    }

    /// Like [`close`](Self::close), with a code and a text. Cancel-safe.
    pub async fn close_with(&self, code: ReplyCode, text: &str) -> Result<()> {
        self.tell_and_close(|core, now| {
            core.close_with(code, text, now);
            Ok(())
        })?;
        self.shared().stopped().await?;
        self.shared().with(|machine| machine.failure().map_or(Ok(()), Err))
    }

    /// Drops the socket with no close, as a crash would.
    pub fn abort(&self) {
        self.shared().with_driver(|machine, _| machine.abort_with(amqp_sansio::Error::Aborted));
    }

    /// Waits until everything accepted so far has been handed to the operating system. Cancel-safe.
    pub async fn flush(&self) -> Result<()> {
        let goal = self.shared().with(|machine| machine.begin_flush())?;
        self.shared().wait(self.0.call_timeout, |machine| machine.poll_flush(goal)).await
    }

    /// Completes when the connection has ended, with the reason. It does not keep the connection
    /// alive. Cancel-safe.
    pub fn closed(&self) -> impl Future<Output = Error> + Send + use<> {
        let shared = self.shared().clone();
        async move {
            shared
                .wait(Duration::MAX, ServerMachine::poll_ended)
                .await
                .unwrap_or_else(|error| error)
        }
    }

    /// Whether the handshake is done and no close has begun.
    pub fn is_open(&self) -> bool {
        self.shared().with(|machine| machine.core.is_open())
    }

    /// The limits that were agreed.
    pub fn tuning(&self) -> amqp_sansio::Tuning {
        self.shared().with(|machine| machine.core.tuning())
    }

    /// How the client introduced itself, once it has logged in.
    pub fn client_properties(&self) -> Table<'static> {
        self.shared().with(|machine| Table::from(machine.core.peer_properties()).into_owned())
    }

    /// The client's verified TLS certificates in DER, its own first. They are what an EXTERNAL login
    /// rests on.
    pub fn peer_certificates(&self) -> Vec<Vec<u8>> {
        self.shared().with(|machine| machine.peer_certificates.clone())
    }

    #[inline]
    fn tell(&self, command: impl FnOnce(&mut Server) -> Outcome<()>) -> Result<()> {
        unless_closed(
            self.shared().command(|machine| command(&mut machine.core)).map_err(Into::into),
        )
    }

    /// For a command that may end a channel or the connection, and so cause events.
    fn tell_and_close(
        &self,
        command: impl FnOnce(&mut Server, Instant) -> Outcome<()>,
    ) -> Result<()> {
        self.tell_and_pass_turn(ChannelId::CONNECTION, command)
    }

    /// For a command that may also answer a request, and so give the channel's next one its turn.
    fn tell_and_pass_turn(
        &self,
        channel: ChannelId,
        command: impl FnOnce(&mut Server, Instant) -> Outcome<()>,
    ) -> Result<()> {
        unless_closed(self.shared().with_driver(|machine, now| {
            let result = command(&mut machine.core, now);
            machine.pass_turn(channel);
            Ok(result?)
        }))
    }

    async fn in_turn<T>(
        &self,
        channel: ChannelId,
        mut answer: impl FnMut(&mut Server) -> Outcome<T>,
    ) -> Result<T> {
        let attempt = |machine: &mut ServerMachine| match answer(&mut machine.core) {
            Err(amqp_sansio::Error::TryLater(Fault::OutOfTurn)) => {
                Err(NotDone::Wait(Topic::Role(ServerTopic::Turn(channel))))
            }
            result => {
                machine.pass_turn(channel);
                Ok(result.map_err(Error::from)?)
            }
        };
        self.shared().wait(self.0.call_timeout, attempt).await
    }

    #[inline]
    async fn with_room<T>(
        &self,
        channel: ChannelId,
        mut send: impl FnMut(&mut Server) -> Outcome<T>,
    ) -> Result<T> {
        let attempt = |machine: &mut ServerMachine| {
            if !machine.has_room() && machine.core.check_channel(channel).is_ok() {
                return Err(NotDone::Wait(Topic::Room));
            }
            send(&mut machine.core).map_err(|error| match error {
                // The client has paused the channel, or a recover is still unanswered.
                amqp_sansio::Error::TryLater(Fault::Paused | Fault::OutOfTurn) => {
                    NotDone::Wait(Topic::Role(ServerTopic::Turn(channel)))
                }
                error => NotDone::Failed(error.into()),
            })
        };
        self.shared().wait(self.0.call_timeout, attempt).await
    }
}

/// Keeps only the errors that are the caller's to mend.
#[inline]
fn unless_closed(result: Result<()>) -> Result<()> {
    use amqp_sansio::Error::{Full, TryLater};
    match result {
        Err(Error::Misuse(Fault::ChannelNotOpen(_))) => Ok(()),
        Err(Error::Misuse(_) | Error::Protocol(TryLater(_) | Full(_)) | Error::Timeout(_)) => {
            result
        }
        _ => Ok(()),
    }
}

impl fmt::Debug for ServerConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerConnection").finish_non_exhaustive()
    }
}
