//! Each role fed raw bytes, once whole and once in pieces, with the same events and output.

use std::fmt::Debug;

use amqp_sansio::client::Auth;
use amqp_sansio::method::*;
use amqp_sansio::wire::{Frame, Payload, ProtocolHeader};
use amqp_sansio::{
    ChannelId, Client, ClientConfig, Connection, Error, Instant, Limits, ReplyCode, Role, Server,
    ServerConfig, Verdict, client, server,
};
use arbitrary::{Error::NotEnoughData, Result};

use crate::accounts::Accounts;
use crate::assert_one_line;
use crate::tap::{FRAME_MAX, Tap, handle_timeout};

const NOW: Instant = Instant::ZERO;

/// The first bytes of the input. The rest is the stream.
struct Setup<'a> {
    flags: u8,
    limits: Limits,
    /// The sizes of reads, less one, over and over.
    reads: [u8; 4],
    stream: &'a [u8],
}

#[derive(Clone, Copy)]
enum Flag {
    /// The handshake is done before the stream begins.
    Open,
    /// The peer goes silent at the end, instead of hanging up.
    Silence,
    /// The application closes channels, and the connection, in the middle of the stream.
    Closes,
    /// The application leaves things unanswered.
    Idle,
    /// The client uses AMQPLAIN and no `frame_max`; the server challenges, and allows legacy features.
    Unusual,
    DeferCloses,
}

impl<'a> Setup<'a> {
    fn read(data: &'a [u8]) -> Result<Self> {
        let (&[flags, tight, reads @ ..], stream) =
            data.split_first_chunk::<6>().ok_or(NotEnoughData)?;
        Ok(Self { flags, limits: crate::limits(tight), reads, stream })
    }

    fn has(&self, flag: Flag) -> bool {
        self.flags >> flag as u8 & 1 == 1
    }
}

/// A caller whose commands depend on nothing but the setup and the events.
trait Application: Sized {
    type Role: Role;
    type Event: Debug + PartialEq;
    const SIDE: Side;

    fn new(setup: &Setup<'_>) -> Self;
    /// What the peer sends to open the connection.
    fn handshake() -> Vec<u8>;
    fn connection(&mut self) -> &mut Connection<Self::Role>;
    fn poll(&mut self, setup: &Setup<'_>, input: &mut &[u8]) -> Result<Option<Self::Event>, Error>;
    fn finish(&self) {}
}

pub fn client(data: &[u8]) -> Result<()> {
    compare::<Caller>(&Setup::read(data)?)
}

pub fn server(data: &[u8]) -> Result<()> {
    compare::<Responder>(&Setup::read(data)?)
}

fn compare<A: Application>(setup: &Setup<'_>) -> Result<()> {
    let whole = transcript::<A>(setup, std::iter::repeat(usize::MAX));
    let reads = setup.reads.iter().cycle().map(|size| usize::from(*size) + 1);
    assert_eq!(whole, transcript::<A>(setup, reads), "the split made a difference");
    Ok(())
}

fn transcript<A: Application>(
    setup: &Setup<'_>,
    mut reads: impl Iterator<Item = usize>,
) -> (Vec<A::Event>, Option<Error>, Vec<u8>) {
    let (mut application, mut events) = (A::new(setup), Vec::new());
    let mut feed = |application: &mut A, mut input: &[u8]| {
        while let Ok(Some(event)) = application.poll(setup, &mut input) {
            events.push(event);
        }
        assert!(input.is_empty(), "input was left over");
    };
    if setup.has(Flag::Open) {
        feed(&mut application, &A::handshake());
    }
    let mut stream = setup.stream;
    while let Some(size) = reads.next().filter(|_| !stream.is_empty()) {
        feed(&mut application, stream.split_off(..size.min(stream.len())).unwrap_or_default());
    }

    let connection = application.connection();
    let mut tap = Tap::new(A::SIDE);
    let mut output = tap.drain(connection);
    if setup.has(Flag::Silence) {
        for step in 0..16 {
            let now = connection.deadline().unwrap_or(NOW);
            handle_timeout(connection, now);
            if step == 8 {
                connection.close(now);
            }
            output.extend(tap.drain(connection));
        }
    } else {
        _ = connection.handle_eof();
    }
    assert!(connection.is_finished(), "{connection:?} hangs");
    let failure = connection.failure().cloned();
    failure.iter().for_each(assert_one_line);
    feed(&mut application, &[]);
    application.finish();
    (events, failure, output)
}

fn encode<const N: usize>(start: &[u8], methods: [(u16, Method<'_>); N]) -> Vec<u8> {
    let mut bytes = start.to_vec();
    for (channel, method) in methods {
        Frame { channel, payload: Payload::Method(method) }.encode(&mut bytes).unwrap();
    }
    bytes
}

struct Caller {
    client: Client,
    accounts: Accounts,
    deliveries: usize,
}

impl Caller {
    /// Asks for the replies that the stream holds, or hardly any would get past the first check.
    fn anticipate(&mut self, mut stream: &[u8]) {
        let channels = Vec::from_iter((0..3).filter_map(|_| self.client.open_channel().ok()));
        channels.iter().for_each(|channel| self.accounts.opened(*channel));
        while let Ok(Some(Frame { channel, payload })) = Frame::decode(&mut stream) {
            let Payload::Method(reply) = payload else { continue };
            let channel = channels.iter().find(|id| id.number() == channel);
            let channel = *channel.unwrap_or(&ChannelId::CONNECTION);
            let asks = |kind: &&MethodKind| kind.replies().contains(&reply.kind());
            let request = match (&reply, MethodKind::ALL.iter().find(asks)) {
                (Method::BasicConsumeOk(ok), _) => {
                    BasicConsume::default().no_ack(ok.consumer_tag.len() % 2 == 1).into()
                }
                (Method::BasicCancelOk(ok), _) => BasicCancel::new(ok.consumer_tag.view()).into(),
                (Method::ChannelCloseOk(_), _) => {
                    _ = self.client.close_channel(channel);
                    continue;
                }
                (_, Some(kind)) => kind.blank(),
                _ => continue,
            };
            let Ok(request) = self.client.request(channel, request) else { continue };
            self.accounts.requested(request);
            if request.kind() == MethodKind::ConfirmSelect {
                (0..6).for_each(|index| self.publish(channel, index % 3 > 0));
            }
        }
    }

    fn publish(&mut self, channel: ChannelId, mandatory: bool) {
        let method = BasicPublish::default().mandatory(mandatory);
        self.accounts.published(self.client.publish(channel, &method, "").ok().flatten());
    }
}

impl Application for Caller {
    type Role = client::ClientRole;
    type Event = client::Event<'static>;
    const SIDE: Side = Side::Client;

    fn new(setup: &Setup<'_>) -> Self {
        let config = ClientConfig::new().limits(setup.limits);
        let config = match setup.has(Flag::Unusual) {
            true => config.auth([Auth::AmqPlain, Auth::External, Auth::Anonymous]).frame_max(0),
            false => config.frame_max(FRAME_MAX),
        };
        let client = Client::new(&config, NOW).unwrap();
        Self { client, accounts: Accounts::default(), deliveries: 0 }
    }

    fn handshake() -> Vec<u8> {
        let start = ConnectionStart::default().version_minor(9).mechanisms("PLAIN AMQPLAIN");
        let opened = |channel| (channel, ChannelOpenOk {}.into());
        let (tune, open) = (ConnectionTune::default().into(), ConnectionOpenOk {}.into());
        encode(&[], [(0, start.into()), (0, tune), (0, open), opened(1), opened(2), opened(3)])
    }

    fn connection(&mut self) -> &mut Client {
        &mut self.client
    }

    fn poll(&mut self, setup: &Setup<'_>, input: &mut &[u8]) -> Result<Option<Self::Event>, Error> {
        use client::Event;
        let Some(event) = self.client.receive(input, NOW)? else { return Ok(None) };
        self.accounts.note(&event);
        match &event {
            Event::Opened => self.anticipate(setup.stream),
            Event::Delivery(delivery) | Event::Fetched { delivery, .. } => {
                assert!(delivery.body().len() <= setup.limits.max_body_size);
                assert!(
                    self.client.unsettled(delivery.tag.channel) <= setup.limits.max_outstanding
                );
                self.deliveries += 1;
                if delivery.needs_ack && !setup.has(Flag::Idle) {
                    let refusal = Verdict::Nack { requeue: true };
                    let verdict = if delivery.redelivered { refusal } else { Verdict::Ack };
                    let settled = self.client.settle(delivery.tag, verdict);
                    assert!(
                        !matches!(settled, Err(Error::Misuse(_) | Error::TryLater(_))),
                        "{settled:?}"
                    );
                }
                if setup.has(Flag::Closes) && self.deliveries == 2 {
                    _ = self.client.close_channel(delivery.tag.channel);
                }
            }
            Event::Flow { channel, .. } => self.publish(*channel, true),
            Event::Cancelled { .. } | Event::Unblocked if setup.has(Flag::Closes) => {
                self.client.close(NOW);
            }
            _ => {}
        }
        Ok(Some(event.into_owned()))
    }

    fn finish(&self) {
        self.accounts.assert_settled();
    }
}

struct Responder(Server);

impl Responder {
    fn respond(&mut self, setup: &Setup<'_>, event: &server::Event<'_>) -> Result<(), Error> {
        use server::Event;
        let server = &mut self.0;
        match event {
            Event::Login(login) if login.mechanism == "AMQPLAIN" && setup.has(Flag::Unusual) => {
                server.challenge("more")
            }
            Event::Login(login) if login.credentials().is_none() => server.refuse_login("no", NOW),
            Event::Login(_) | Event::ChallengeResponse(_) => server.accept_login(),
            Event::VirtualHost(name) if *name == "/" => server.accept_virtual_host(),
            Event::VirtualHost(_) => server.refuse_virtual_host("not found", NOW),
            _ if setup.has(Flag::Idle) => Ok(()),
            Event::Request { id, method } => match method {
                Method::QueueDeclare(_) => server.reply(*id, QueueDeclareOk::new("q")),
                Method::BasicGet(_) => {
                    server.reply_with_message(*id, BasicGetOk::default(), "got").map(drop)
                }
                Method::QueueDelete(_) if setup.has(Flag::Closes) => {
                    server.refuse(*id, ReplyCode::NOT_FOUND, "no", NOW)
                }
                Method::ExchangeDelete(_) if setup.has(Flag::Closes) => {
                    server.refuse(*id, ReplyCode::NOT_ALLOWED, "no", NOW)
                }
                Method::BasicQos(_) => {
                    server.accept(*id)?;
                    server.send(id.channel(), ChannelFlow { active: true })
                }
                Method::BasicConsume(consume) => {
                    server.accept(*id)?;
                    let deliver = BasicDeliver::default().consumer_tag(consume.consumer_tag.view());
                    (0..4).try_for_each(|_| {
                        server.deliver(id.channel(), deliver.clone(), "body").map(drop)
                    })
                }
                _ => server.accept(*id),
            },
            Event::Publish(publish) => {
                assert!(publish.body().len() <= setup.limits.max_body_size);
                if publish.mandatory && publish.body().len() < 1024 {
                    server.return_message(publish)?;
                }
                publish.id.map_or(Ok(()), |id| server.confirm(id))
            }
            _ => Ok(()),
        }
    }
}

impl Application for Responder {
    type Role = server::ServerRole;
    type Event = server::Event<'static>;
    const SIDE: Side = Side::Server;

    fn new(setup: &Setup<'_>) -> Self {
        let config = ServerConfig::new()
            .limits(setup.limits)
            .legacy_features(setup.has(Flag::Unusual))
            .defer_closes(setup.has(Flag::DeferCloses));
        Self(Server::new(&config, NOW).unwrap())
    }

    fn handshake() -> Vec<u8> {
        let login = ConnectionStartOk::default().mechanism("PLAIN").response("\0guest\0guest");
        let tune = ConnectionTuneOk { channel_max: 8, frame_max: FRAME_MAX, heartbeat: 5 };
        let open = ConnectionOpen::default().virtual_host("/");
        let methods = [(0, login.into()), (0, tune.into()), (0, open.into())];
        encode(&ProtocolHeader::AMQP_0_9_1.0, methods)
    }

    fn connection(&mut self) -> &mut Server {
        &mut self.0
    }

    fn poll(&mut self, setup: &Setup<'_>, input: &mut &[u8]) -> Result<Option<Self::Event>, Error> {
        let Some(event) = self.0.receive(input, NOW)? else { return Ok(None) };
        let answered = self.respond(setup, &event);
        // The core must not hand over what it then refuses to have answered.
        if let Err(Error::Misuse(fault) | Error::TryLater(fault)) = answered {
            let is_excused = self.0.buffered() >= setup.limits.max_output;
            assert!(is_excused || fault == amqp_sansio::Fault::Paused, "{event:?}: {fault}");
        }
        Ok(Some(event.into_owned()))
    }
}
