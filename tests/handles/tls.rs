//! Our client against our server, over a pipe so narrow that nearly every write is short.

use crate::support::*;

const HOST: &str = "127.0.0.1";

/// With no heartbeats, so that nothing comes along to push held bytes out.
async fn handshake(uri: &str, options: &ServerOptions) -> (Result<Connection>, ServerConnection) {
    let (near, far) = duplex(1021);
    let server = accept_stream(far, options).unwrap();
    let connecting = connect_stream(near, options_for(uri).heartbeat(Duration::ZERO));
    (join!(connecting, admit(&server)).0, server)
}

#[test]
fn bodies_of_every_size_cross_both_ways_with_nothing_to_push_them() {
    in_real_time(async || {
        let authority = Authority::new();
        let options = authority.secure(ServerOptions::new(), false);
        let (connection, server) = handshake(&authority.uri(HOST), &options).await;
        let connection = connection.unwrap();
        let channel = connection.open_channel_without_confirms().await.unwrap();
        must_be!(server.recv().await, Ok(Some(Event::ChannelOpened(_))));
        let mut events = connection.events();
        for size in [48 * KIB, 64 * KIB - 1, 64 * KIB, 128 * KIB + 1, MIB, 9 * MIB] {
            let body = Bytes::from(Vec::from_iter(0..251).repeat(size / 251 + 1)).slice(..size);
            channel.publish("", "q", &body).await.unwrap();
            let publish = must_be!(server.recv().await, Ok(Some(Event::Publish(it))) => it);
            server.return_message(&publish).await.unwrap();
            let returned = must_be!(events.recv().await, Some(ConnectionEvent::Returned(it)) => it);
            assert!(returned.body() == body, "{size} bytes");
        }

        channel.publish("", "q", vec![0; MIB]).await.unwrap();
        let reading = async { (server.recv().await, server.recv().await, server.recv().await) };
        let (closed, (last, _channel_closed, end)) = join!(connection.close(), reading);
        must_be!((closed, last, end), (Ok(()), Ok(Some(Event::Publish(_))), Ok(None)));
    });
}

#[test]
fn a_client_certificate_from_files_with_either_line_end_serves_for_an_external_login() {
    in_real_time(async || {
        for line_end in ["\n", "\r\n"] {
            let authority = Authority::with_line_end(line_end);
            let options = authority.secure(ServerConfig::new().mechanisms("EXTERNAL").into(), true);
            let uri = format!(
                "{}&{}&{}&auth_mechanism=external",
                authority.uri(HOST),
                authority.parameter("certfile", "client.pem"),
                authority.parameter("keyfile", "client.key"),
            );
            let (connection, server) = handshake(&uri, &options).await;
            assert!(connection.unwrap().is_open());
            assert_eq!(server.peer_certificates(), [authority.client_certificate]);
        }
    });
}

#[test]
fn a_server_that_wants_a_certificate_refuses_a_client_with_none() {
    in_real_time(async || {
        let authority = Authority::new();
        let options = authority.secure(ServerOptions::new(), true);
        let (connection, server) = handshake(&authority.uri(HOST), &options).await;
        assert_says(connection, "CertificateRequired");
        assert_says(server.recv().await, "no certificates");
    });
}

#[test]
fn the_certificate_and_the_name_are_verified_unless_that_is_turned_off() {
    in_real_time(async || {
        let (authority, stranger) = (Authority::new(), Authority::new());
        let options = authority.secure(ServerOptions::new(), false);
        let misnamed = authority.uri("other.test");
        // The last has only the system's roots, which a bare machine lacks: that is refused too.
        for uri in [&misnamed, &stranger.uri(HOST), &format!("amqps://{HOST}")] {
            assert_says(handshake(uri, &options).await.0, "certificate");
        }
        let renamed = format!("{misnamed}&server_name_indication={HOST}");
        for uri in [&renamed, "amqps://other.test?verify=verify_none"] {
            handshake(uri, &options).await.0.unwrap();
        }
    });
}

#[test]
fn a_plain_client_is_told_that_the_server_speaks_tls() {
    in_real_time(async || {
        let options = Authority::new().secure(ServerOptions::new(), false);
        assert_says(handshake(&format!("amqp://{HOST}"), &options).await.0, "TLS");
    });
}

#[test]
fn a_missing_file_is_named() {
    in_real_time(async || {
        let uri =
            format!("amqps://{HOST}?{}", Authority::new().parameter("cacertfile", "gone.pem"));
        assert_says(handshake(&uri, &ServerOptions::new()).await.0, "gone.pem");
    });
}

#[test]
fn files_can_be_named_outside_the_uri() {
    in_real_time(async || {
        let authority = Authority::new();
        let options = |uri: &str, key| {
            options_for(uri)
                .tls_ca_file(authority.path("ca.pem"))
                .tls_identity_files(authority.path("client.pem"), authority.path(key))
        };
        let attempt = async |options| {
            let (near, far) = duplex(PIPE);
            let server = accept_stream(far, &authority.secure(ServerOptions::new(), true)).unwrap();
            join!(connect_stream(near, options), admit(&server)).0
        };
        attempt(options("amqps://127.0.0.1", "client.key")).await.unwrap();
        assert_says(attempt(options("amqps://127.0.0.1", "server.key")).await, "server.key");
        assert_says(attempt(options("amqp://127.0.0.1", "client.key")).await, "amqps://");
    });
}

#[test]
fn a_key_that_has_lost_its_line_breaks_is_quoted_by_no_error() {
    in_real_time(async || {
        let authority = Authority::new();
        let key = std::fs::read_to_string(authority.path("client.key")).unwrap();
        std::fs::write(authority.path("flat.pem"), key.replace('\n', " ")).unwrap();
        let named = |name, file| authority.parameter(name, file);
        for files in [
            named("cacertfile", "flat.pem"),
            named("certfile", "flat.pem") + "&" + &named("keyfile", "client.key"),
            named("certfile", "client.pem") + "&" + &named("keyfile", "flat.pem"),
        ] {
            let uri = format!("{}&{files}", authority.uri(HOST));
            let said = handshake(&uri, &ServerOptions::new()).await.0.unwrap_err().to_string();
            let rest = said.replace(authority.path("flat.pem").to_str().unwrap(), "");
            assert!(rest.contains("line breaks") && rest.len() < 120, "{said}");
        }
    });
}

#[test]
fn a_failed_handshake_says_what_to_try() {
    in_real_time(async || {
        let (authority, stranger) = (Authority::new(), Authority::new());
        let (near, far) = duplex(PIPE);
        let _plain = accept_stream(far, &ServerOptions::new()).unwrap();
        assert_says(connect_stream(near, authority.uri(HOST)).await, "amqp://");
        let secure = authority.secure(ServerOptions::new(), false);
        let unrelated =
            format!("amqps://{HOST}?{}", stranger.parameter("cacertfile", "client.pem"));
        assert_says(handshake(&unrelated, &secure).await.0, "cacertfile");
    });
}
