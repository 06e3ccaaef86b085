//! From the protocol header to an open connection, and every way of not getting there.

use amqp_sansio::client::{Auth, AuthError, Mechanism};
use amqp_sansio::server::Login;

use crate::support::*;

/// A pair whose server has just been given the login.
fn login_with(client: ClientConfig, offered: &str) -> (Pair, Login<'static>) {
    let mut pair = Pair::new(&client, &ServerConfig::new().mechanisms(offered));
    let login = must_match!(pair.exchange().server.event(), ServerEvent::Login(login) => login);
    (pair, login)
}

fn greeted_client(config: &ClientConfig) -> ClientEnd {
    let mut client = ClientEnd::new(config);
    client.hear(0, start()).forget();
    client
}

/// Answers each challenge with the round's number and the challenge, and gives up at "stop".
#[derive(Clone, Default)]
struct Rounds(u8);

impl Mechanism for Rounds {
    fn name(&self) -> &str {
        "ROUNDS"
    }

    fn respond(&mut self, challenge: Option<&[u8]>) -> Result<Secret<'_>, AuthError> {
        self.0 += 1;
        match challenge {
            Some(b"stop") => Err(AuthError::Mechanism("gave up".into())),
            _ => Ok([&[b'0' + self.0], challenge.unwrap_or_default()].concat().into()),
        }
    }
}

fn rounds() -> ClientConfig {
    ClientConfig::new().auth([Auth::custom(Rounds::default())])
}

#[test]
fn the_application_judges_the_login_and_then_the_virtual_host() {
    let config = ClientConfig::new().credentials("ann", "p@ss").virtual_host("shop");
    let (mut pair, login) = login_with(config, "PLAIN");
    assert!(login.is("ann", "p@ss") && !login.is("ann", "p@s") && !login.is("guest", "p@ss"));
    assert!(!pair.server.has_output());
    assert_eq!(misuse(pair.server.accept_virtual_host()), Fault::NothingToAnswer);

    pair.server.accept_login().unwrap();
    assert_eq!(pair.exchange().server.event(), ServerEvent::VirtualHost("shop".into()));
    assert_eq!(misuse(pair.server.accept_login()), Fault::NothingToAnswer);
    assert_eq!(too_early(pair.client.open_channel()), Fault::NotOpenYet);
    assert!(!pair.client.is_open() && !pair.server.is_open());

    pair.server.accept_virtual_host().unwrap();
    assert_eq!(pair.exchange().client.event(), ClientEvent::Opened);
    assert!(pair.client.is_open() && pair.server.is_open());
    assert_eq!(pair.server.virtual_host(), "shop");
}

#[test]
fn each_mechanism_sends_its_own_form_of_response() {
    let cases: [(Auth, &str, &[u8], bool); 4] = [
        (Auth::Plain, "PLAIN", b"\0u\0p", true),
        (Auth::AmqPlain, "AMQPLAIN", b"\x05LOGINS\0\0\0\x01u\x08PASSWORDS\0\0\0\x01p", true),
        (Auth::External, "EXTERNAL", b"", false),
        (Auth::Anonymous, "ANONYMOUS", b"", false),
    ];
    for (auth, name, response, has_credentials) in cases {
        let config = ClientConfig::new().credentials("u", "p").auth([auth]);
        let (mut pair, login) = login_with(config, "ANONYMOUS AMQPLAIN EXTERNAL PLAIN");
        assert_eq!(login.mechanism, name);
        assert_eq!(login.response.expose(), response);
        assert_eq!(login.is("u", "p"), has_credentials);
        pair.server.accept_login().unwrap();
        assert!(pair.serve().client.is_open());
    }
}

#[test]
fn the_client_takes_its_first_choice_among_whole_words() {
    assert_eq!(login_with(ClientConfig::new(), "AMQPLAIN PLAIN").1.mechanism, "PLAIN");
    assert_eq!(login_with(ClientConfig::new(), "AMQPLAIN").1.mechanism, "AMQPLAIN");
}

#[test]
fn a_malformed_response_holds_no_credentials() {
    let responses = ["", "guest", "\0guest", "admin\0guest\0guest", "\0guest\0guest\0"];
    for (mechanism, response) in responses.iter().flat_map(|r| [("PLAIN", r), ("AMQPLAIN", r)]) {
        let mut server = ServerEnd::new(&ServerConfig::new());
        server.feed(HEADER).hear(0, start_ok().mechanism(mechanism).response(*response));
        let login = must_match!(server.event(), ServerEvent::Login(login) => login);
        assert_eq!(login.credentials(), None, "{mechanism} {response:?}");
    }
}

#[test]
fn a_custom_mechanism_keeps_its_state_over_challenge_rounds() {
    let (mut pair, login) = login_with(rounds(), "PLAIN ROUNDS");
    assert_eq!(login.response.expose(), b"1");
    for (challenge, response) in [("a", "2a"), ("b", "3b")] {
        pair.server.challenge(challenge).unwrap();
        assert_eq!(misuse(pair.server.accept_login()), Fault::NothingToAnswer);
        assert_eq!(pair.exchange().server.event(), ServerEvent::ChallengeResponse(response.into()));
    }
    pair.server.accept_login().unwrap();
    assert_eq!(pair.serve().client.event(), ClientEvent::Opened);
}

#[test]
fn a_client_that_cannot_log_in_says_why_and_sends_nothing_more() {
    let greeting = || script().method(0, start().mechanisms("PLAIN ROUNDS"));
    let challenged = greeting().method(0, ConnectionSecure::default().challenge("stop"));
    let external = ClientConfig::new().auth([Auth::External]);
    for (config, input, cause) in [
        (external, greeting(), AuthError::NotOffered("PLAIN ROUNDS".into())),
        (ClientConfig::new().password("a\0b"), greeting(), AuthError::NulInCredentials),
        (ClientConfig::new(), challenged.clone(), AuthError::UnexpectedChallenge),
        (rounds(), challenged, AuthError::Mechanism("gave up".into())),
    ] {
        let mut client = ClientEnd::new(&config);
        assert_eq!(client.feed(input).failure(), Some(Error::Auth(cause.into())));
        assert!(client.is_finished());
    }
}

/// A pair whose client has just asked its application for the first response.
fn deferring() -> Pair {
    let config = ClientConfig::new().auth([Auth::Deferred("ROUNDS".into())]);
    let mut pair = Pair::new(&config, &ServerConfig::new().mechanisms("PLAIN ROUNDS"));
    assert_eq!(pair.exchange().client.event(), challenge(None));
    pair
}

fn challenge(text: Option<&'static str>) -> ClientEvent<'static> {
    ClientEvent::Challenge { mechanism: "ROUNDS".into(), challenge: text.map(Secret::from) }
}

#[test]
fn the_application_answers_each_round_of_a_deferred_mechanism() {
    let mut pair = deferring();
    pair.client.answer_challenge(Ok("first".into()));
    let login = must_match!(pair.exchange().server.event(), ServerEvent::Login(login) => login);
    assert_eq!((login.mechanism, login.response), ("ROUNDS".into(), "first".into()));
    for (asked, response) in [("nonce", "second"), ("", "third")] {
        pair.server.challenge(asked).unwrap();
        let event = pair.exchange().client.event();
        assert!(!format!("{event:?}").contains("nonce"));
        assert_eq!(event, challenge(Some(asked)));
        pair.client.answer_challenge(Ok(response.into()));
        assert_eq!(pair.exchange().server.event(), ServerEvent::ChallengeResponse(response.into()));
    }
    pair.server.accept_login().unwrap();
    assert_eq!(pair.serve().client.event(), ClientEvent::Opened);
}

#[test]
fn an_answer_with_no_open_challenge_does_nothing() {
    let mut answered = deferring().client;
    answered.answer_challenge(Ok("first".into()));
    let mut closed = deferring().client;
    closed.close(T0);
    for mut client in [answered, closed, ClientEnd::new(&ClientConfig::new()), client().0] {
        client.written();
        client.answer_challenge(Ok("spare".into()));
        client.answer_challenge(Err(AuthError::UnexpectedChallenge));
        assert!(!client.has_output());
        assert_eq!(client.failure(), None);
    }
}

#[test]
fn a_deferred_mechanism_that_fails_ends_the_connection() {
    let mut client = deferring().client;
    let cause = AuthError::Mechanism("no ticket".into());
    client.answer_challenge(Err(cause.clone()));
    assert_eq!(client.receive(&mut &[][..], T0), Err(Error::Auth(cause.into())));
    assert!(client.is_finished());

    let mut client = deferring().client;
    client.answer_challenge(Ok(vec![0; 1 << 20].into()));
    assert!(matches!(misuse(client.receive(&mut &[][..], T0)), Fault::FrameTooLarge { .. }));
    assert!(client.is_finished());
}

#[test]
fn the_handshake_deadline_runs_while_a_challenge_is_open() {
    let mut client = deferring().client;
    assert_eq!(client.handle_timeout(at(30)), Err(Error::Timeout(Stage::Login)));
    client.answer_challenge(Ok("late".into()));
    assert!(client.is_finished());
}

#[test]
fn a_server_may_not_go_on_while_a_challenge_is_open() {
    let mut client = deferring().client;
    let early = Fault::UnexpectedMethod(MethodKind::ConnectionTune);
    assert_eq!(client.hear(0, tune(0, 0, 0)).failure(), Some(Error::Violation(early)));
}

#[test]
fn each_side_sees_the_properties_and_capabilities_of_the_other() {
    let client = ClientConfig::new().connection_name("worker").capability("basic.nack", false);
    let server = ServerConfig::new().property("cluster_name", "a").capability("extra", true);
    let Pair { client, server } = Pair::open(&client, &server);
    assert_eq!(server.peer_properties().get("connection_name").unwrap().as_str(), Some("worker"));
    assert!(server.peer_supports("consumer_cancel_notify") && !server.peer_supports("basic.nack"));
    assert_eq!(client.peer_properties().get("cluster_name").unwrap().as_str(), Some("a"));
    assert!(client.peer_supports("extra") && !client.peer_supports("unheard_of"));
}

#[test]
fn the_client_tunes_to_the_smaller_limit_that_is_not_zero() {
    let wanting = |channels, frame| ClientConfig::new().channel_max(channels).frame_max(frame);
    let beating = |period: Duration| wanting(0, 0).heartbeat(period);
    for (config, offer, agreed) in [
        (wanting(0, 0), tune(2047, 131_072, 60), tune_ok(2047, 131_072, 60)),
        (wanting(9, 8192), tune(0, 0, 5), tune_ok(9, 8192, 5)),
        (wanting(9, 8192), tune(10, 4096, 600), tune_ok(9, 4096, 60)),
        (wanting(0, 0), tune(0, 0, 0), tune_ok(0, 0, 60)),
        (beating(secs(0)), tune(0, 0, 60), tune_ok(0, 0, 0)),
        (beating(secs(90)), tune(0, 0, 60), tune_ok(0, 0, 90)),
        (beating(Duration::from_millis(1)), tune(0, 0, 60), tune_ok(0, 0, 1)),
        (beating(Duration::MAX), tune(0, 0, 60), tune_ok(0, 0, u16::MAX)),
    ] {
        let mut client = greeted_client(&config);
        assert_eq!(client.hear(0, offer).methods()[0], agreed.clone().into());
        let Tuning { channel_max, frame_max, heartbeat, .. } = client.tuning();
        assert_eq!(tune_ok(channel_max, frame_max, heartbeat.as_secs() as u16), agreed);
    }
}

#[test]
fn the_clients_heartbeat_is_final() {
    for period in [secs(0), secs(5), secs(600)] {
        let pair = Pair::open(&ClientConfig::new().heartbeat(period), &ServerConfig::new());
        assert_eq!(pair.server.tuning().heartbeat, period);
        assert_eq!(pair.server.tuning(), pair.client.tuning());
    }
}

#[test]
fn an_offer_below_the_smallest_frame_is_a_violation() {
    let mut client = greeted_client(&ClientConfig::new());
    assert_eq!(client.hear(0, tune(0, 4095, 0)).said(), "connection.close 530");
    assert_eq!(client.failure(), Some(Error::Violation(Fault::BadTuning("frame_max"))));
}

#[test]
fn a_refused_login_is_a_close_403_for_a_client_that_can_take_one() {
    let (mut pair, _) = login_with(ClientConfig::new(), "PLAIN");
    pair.server.refuse_login("wrong password", T0).unwrap();
    let error = pair.exchange().client.failure().unwrap();
    assert_eq!(error.code(), Some(ReplyCode(403)));
    assert_eq!(error.close_reason().unwrap().text, "ACCESS_REFUSED - wrong password");
    assert!(pair.client.is_finished() && pair.server.is_finished());
}

#[test]
fn a_refused_login_is_a_silent_drop_for_any_other_client() {
    let config = ClientConfig::new().capability("authentication_failure_close", false);
    let (mut pair, _) = login_with(config, "PLAIN");
    pair.server.refuse_login("wrong password", T0).unwrap();
    assert!(pair.server.is_finished());
    assert!(pair.client.handle_eof().unwrap_err().to_string().contains("refused the credentials"));
}

#[test]
fn a_refused_virtual_host_is_named_in_the_error() {
    let (mut pair, _) = login_with(ClientConfig::new().virtual_host("shop"), "PLAIN");
    pair.server.accept_login().unwrap();
    pair.exchange().server.refuse_virtual_host("not found", T0).unwrap();
    assert_eq!(
        pair.exchange().client.failure().unwrap().to_string(),
        "connection closed by the server: 530 NOT_ALLOWED - vhost 'shop' not found \
         (on connection.open)"
    );
}

#[test]
fn the_server_answers_another_protocol_with_its_own_header() {
    for greeting in [b"AMQP\0\0\x09\x02", b"AMQP\0\x01\0\0", b"GET / HT"] {
        let mut server = ServerEnd::new(&ServerConfig::new());
        assert!(!server.feed(greeting).feed("more").is_finished());
        assert_eq!(server.written(), HEADER);
        assert!(server.is_finished());
        assert_eq!(server.failure(), Some(Error::WrongProtocol(ProtocolHeader(*greeting))));
    }
}

#[test]
fn the_server_takes_the_old_spelling_of_the_header() {
    let mut server = ServerEnd::new(&ServerConfig::new());
    assert_eq!(server.feed(b"AMQP\x01\x01\0\x09").said(), "connection.start");
}

#[test]
fn the_client_names_the_protocol_that_the_peer_speaks_instead() {
    for (input, name) in [
        (script().raw("HTTP/1.1 400 Bad Request"), "speaks HTTP"),
        (script().raw(b"AMQP\x03\x01\0\0"), "speaks AMQP 3 1 0 0"),
        // An alert is shorter than a protocol header, so only the end of input completes it.
        (script().raw([0x15, 3, 3, 0, 2, 2, 10]), "speaks TLS"),
        (script().method(0, start().version_major(8).version_minor(0)), "speaks AMQP 0 8 0 0"),
    ] {
        let error = ClientEnd::new(&ClientConfig::new()).feed(input).handle_eof().unwrap_err();
        assert!(error.to_string().contains(name), "{error}");
    }
}

/// Clients that have come as far as each stage of the handshake.
fn clients_midway() -> [(ClientEnd, Stage); 3] {
    let mut tuned = greeted_client(&ClientConfig::new());
    tuned.hear(0, tune(0, 0, 0)).forget();
    [
        (ClientEnd::new(&ClientConfig::new()), Stage::Greeting),
        (greeted_client(&ClientConfig::new()), Stage::Login),
        (tuned, Stage::VirtualHost),
    ]
}

fn servers_midway() -> [(ServerEnd, Stage); 4] {
    [
        (script(), Stage::Greeting),
        (script().raw(HEADER), Stage::Login),
        (logging_in(), Stage::Tuning),
        (logging_in().method(0, tune_ok(1, 4096, 0)), Stage::VirtualHost),
    ]
    .map(|(input, stage)| {
        let mut server = ServerEnd::new(&ServerConfig::new());
        server.serve(input).forget();
        (server, stage)
    })
}

#[test]
fn the_end_of_input_tells_the_stage_and_the_likely_cause() {
    let causes = ["TLS", "credentials", "virtual host, frame_max"];
    for ((mut client, stage), cause) in clients_midway().into_iter().zip(causes) {
        let error = client.handle_eof().unwrap_err();
        assert_eq!(error, Error::Disconnected { peer: Side::Server, stage });
        assert!(error.to_string().contains(cause) && client.is_finished());
    }
    for (mut server, stage) in servers_midway() {
        assert_eq!(server.handle_eof(), Err(Error::Disconnected { peer: Side::Client, stage }));
    }
}

#[test]
fn one_deadline_covers_every_stage_of_the_handshake() {
    for (mut client, stage) in clients_midway() {
        assert_eq!(client.run_until(at(29)).failure(), None);
        assert_eq!(client.run_until(at(30)).failure(), Some(Error::Timeout(stage)));
        assert!(client.is_finished());
    }
    for (mut server, stage) in servers_midway() {
        assert_eq!(server.run_until(at(9)).failure(), None);
        assert_eq!(server.run_until(at(10)).failure(), Some(Error::Timeout(stage)));
    }
}

#[test]
fn a_verdict_after_the_deadline_is_refused() {
    let (mut pair, _) = login_with(ClientConfig::new(), "PLAIN");
    assert_eq!(pair.server.run_until(at(10)).accept_login(), Err(Error::Timeout(Stage::Login)));
}

#[test]
fn a_client_can_give_up_during_the_handshake_without_waiting() {
    for (mut client, _) in clients_midway() {
        client.forget().close(T0);
        must_match!(client.event(), ClientEvent::Closed(reason) if reason.is_normal());
        assert!(client.is_finished());
    }
}

#[test]
fn a_server_can_close_during_the_handshake() {
    for (mut server, stage) in servers_midway() {
        server.close_with(ReplyCode::CONNECTION_FORCED, "stopping", T0);
        let close = if stage == Stage::Greeting { "" } else { "connection.close 320" };
        assert_eq!(server.said(), close);
        must_match!(server.hear(0, ConnectionCloseOk {}).event(), ServerEvent::Closed(_));
    }
}

#[test]
fn the_client_refuses_a_handshake_out_of_order() {
    for (mut client, _) in clients_midway().into_iter().take(2) {
        assert_eq!(client.forget().hear(0, ConnectionOpenOk {}).said(), "connection.close 503");
        assert_eq!(client.events(), []);
    }
}

#[test]
fn a_client_cannot_skip_the_verdict_on_its_login() {
    let mut server = ServerEnd::new(&ServerConfig::new());
    assert_eq!(
        server.feed(opening(tune_ok(1, 4096, 0))).said(),
        "connection.start, connection.close 503"
    );
    must_match!(server.event(), ServerEvent::Login(_));
    must_match!(server.accept_login(), Err(Error::Violation(_)));
}

#[test]
fn secrets_are_absent_from_debug_output() {
    const SECRET: &str = "hunter2";
    let config = ClientConfig::new().password(SECRET);
    let (mut pair, login) = login_with(config.clone(), "PLAIN");
    let mut shown = format!("{config:?} {login:?} {:?} {:?}", login.credentials(), *pair.client);
    pair.server.challenge("again").unwrap();
    let response = ConnectionSecureOk::default().response(SECRET);
    shown += &format!("{:?} {:?}", pair.server.hear(0, response).event(), *pair.server);

    let (mut pair, ..) = self::pair();
    pair.client.update_secret(SECRET, "expiry").unwrap();
    let mut batch = Output::default();
    pair.client.take_output(&mut batch);
    let event = pair.server.feed(batch.chunk()).event();
    shown += &format!("{batch:?} {event:?} {:?}", event.clone().into_command());

    let as_numbers = format!("{:?}", SECRET.as_bytes());
    assert!(shown.contains("expiry"));
    assert!(!shown.contains(SECRET) && !shown.contains(as_numbers.trim_matches(['[', ']'])));
}
