use std::time::Duration;

use amqp_sansio::{ClientConfig, TlsParameters, Uri, UriError, Value};

use crate::arbitrary::check;

#[track_caller]
fn parse(text: &str) -> Uri {
    text.parse().unwrap()
}

#[track_caller]
fn error(text: &str) -> UriError {
    text.parse::<Uri>().unwrap_err()
}

/// User, password, host, port and virtual host, between bars.
#[track_caller]
fn parts(text: &str) -> String {
    let Uri { host, port, config, .. } = parse(text);
    let password = String::from_utf8_lossy(config.password.expose());
    format!("{}|{password}|{host}|{port}|{}", config.username, config.virtual_host)
}

#[test]
fn every_part_is_optional() {
    assert_eq!(parts("amqp://u:p@h:1/v"), "u|p|h|1|v");
    assert_eq!(parts("amqp://"), "guest|guest|localhost|5672|/");
    assert_eq!(parts("amqps://"), "guest|guest|localhost|5671|/");
    assert_eq!(parts("amqp://u@"), "u|guest|localhost|5672|/");
    assert_eq!(parts("amqp://:10"), "guest|guest|localhost|10|/");
    assert_eq!(parts("amqp://h:"), "guest|guest|h|5672|/");
    assert_eq!(parts("amqp:///v"), "guest|guest|localhost|5672|v");
}

#[test]
fn empty_credentials_are_not_the_default_ones() {
    assert_eq!(parts("amqp://:@h"), "||h|5672|/");
}

#[test]
fn no_path_and_a_bare_slash_both_mean_the_default_virtual_host() {
    for path in ["", "/", "//", "/%2f", "/%2F", "?heartbeat=1", "/?heartbeat=1"] {
        assert_eq!(parse(&format!("amqp://h{path}")).config.virtual_host, "/", "{path}");
    }
}

#[test]
fn parts_are_percent_decoded_once() {
    assert_eq!(parts("amqp://a%40b:p%3a%2f%40@h%6fst/x%2fy%20z"), "a@b|p:/@|host|5672|x/y z");
    assert_eq!(parts("amqp://u:%2540+@h/%252f"), "u|%40+|h|5672|%2f");
    assert_eq!(parse("amqp://u:%ff%00@h").config.password.expose(), b"\xff\0");
}

#[test]
fn the_builder_takes_parts_unescaped() {
    let config = ClientConfig::new().credentials("a%40", "p%2f").virtual_host("%2f");
    assert_eq!(config.username, "a%40");
    assert_eq!(config.password.expose(), b"p%2f");
    assert_eq!(config.virtual_host, "%2f");
}

#[test]
fn a_password_may_hold_colons_and_letters_of_any_script() {
    assert_eq!(parts("amqp://jürgen:a:密@h/büro"), "jürgen|a:密|h|5672|büro");
}

#[test]
fn an_ipv6_host_loses_its_brackets() {
    assert_eq!(parts("amqp://[::1]"), "guest|guest|::1|5672|/");
    assert_eq!(parts("amqp://u:p@[2001:db8::7]:99/v"), "u|p|2001:db8::7|99|v");
    assert!(matches!(error("amqp://::1"), UriError::Syntax(_)));
}

#[test]
fn capitals_and_white_space_from_a_file_or_a_terminal_are_taken() {
    for text in
        ["AMQP://U:P@h/V", "amqp://U:P@h/V\n", " amqp://U:P@h/V\r\n", "\u{feff}amqp://U:P@h/V"]
    {
        assert_eq!(parts(text), "U|P|h|5672|V");
    }
    let uri = parse("Amqps://h?HeartBeat=5&auth_mechanism=EXTERNAL\n");
    assert!(uri.tls.is_some());
    assert_eq!(uri.config.heartbeat, Some(Duration::from_secs(5)));
    assert_eq!(uri.config.auth[0].name(), "EXTERNAL");
}

#[test]
fn parameters_set_the_tuning() {
    let query = "heartbeat=5&connection_timeout=10000&channel_max=7&frame_max=8192";
    let config = parse(&format!("amqp://h?{query}&connection_name=a%20b%26c")).config;
    assert_eq!(config.heartbeat, Some(Duration::from_secs(5)));
    assert_eq!(config.handshake_timeout, Duration::from_secs(10));
    assert_eq!((config.channel_max, config.frame_max), (7, 8192));
    assert_eq!(config.properties.get("connection_name").and_then(Value::as_str), Some("a b&c"));
    assert!(config.properties.get("capabilities").is_some());
}

#[test]
fn zero_turns_off_heartbeats_and_the_timeout() {
    let config = parse("amqp://h?heartbeat=0&connection_timeout=0").config;
    assert_eq!((config.heartbeat, config.handshake_timeout), (Some(Duration::ZERO), Duration::MAX));
    assert_eq!(parse("amqp://h").config.heartbeat, None);
}

#[test]
fn listed_mechanisms_replace_the_default_ones_in_order() {
    let auth = |query| format!("{:?}", parse(&format!("amqp://h?{query}")).config.auth);
    assert_eq!(auth(""), "[PLAIN, AMQPLAIN]");
    assert_eq!(auth("auth_mechanism=anonymous"), "[ANONYMOUS]");
    assert_eq!(auth("auth_mechanism=amqplain&auth_mechanism=plain"), "[AMQPLAIN, PLAIN]");
}

#[test]
fn tls_parameters_are_handed_over() {
    let uri = parse(
        "amqps://u:login@h?cacertfile=/tls/ca.pem&certfile=/tls/my%20cert.pem&keyfile=key.pem\
         &password=phrase&verify=verify_peer&server_name_indication=broker",
    );
    let mut expected = TlsParameters::default();
    expected.ca_file = Some("/tls/ca.pem".into());
    expected.certificate_file = Some("/tls/my cert.pem".into());
    expected.key_file = Some("key.pem".into());
    expected.key_password = Some("phrase".into());
    expected.server_name = Some("broker".into());
    assert_eq!(uri.tls, Some(expected));
    assert_eq!(uri.config.password.expose(), b"login");
    assert_eq!(parse("amqp://h:5671").tls, None);
}

#[test]
fn verification_is_skipped_only_when_asked() {
    assert!(!parse("amqps://h").tls.unwrap().skip_verification);
    assert!(parse("amqps://h?verify=verify_none").tls.unwrap().skip_verification);
}

/// RabbitMQ's own client takes `disable` as a switch, and shovel URIs often carry it.
#[test]
fn disable_is_not_taken_for_a_server_name() {
    let parsed = "amqps://h?server_name_indication=disable".parse::<Uri>();
    assert_ne!(parsed.ok().and_then(|uri| uri.tls?.server_name).as_deref(), Some("disable"));
}

#[test]
fn a_tls_parameter_on_a_plain_uri_is_refused() {
    for name in
        ["cacertfile", "certfile", "keyfile", "password", "verify", "server_name_indication"]
    {
        assert_eq!(error(&format!("amqp://h?{name}=x")), UriError::TlsNotInUse(name));
    }
}

#[test]
fn unknown_parameters_are_listed_without_their_values() {
    let uri = parse("amqp://h?retry_delay=2&&heartbeat=1&flag&");
    assert_eq!(uri.unknown_parameters, ["retry_delay", "flag"]);
}

#[test]
fn a_bad_value_is_refused_with_the_parameters_name() {
    for (name, value) in [
        ("heartbeat", "65536"),
        ("heartbeat", "-1"),
        ("heartbeat", "10s"),
        ("heartbeat", ""),
        ("connection_timeout", "1.5"),
        ("channel_max", "65536"),
        ("frame_max", "4294967296"),
        ("auth_mechanism", "kerberos"),
        ("connection_name", "%ff"),
        ("verify", "false"),
    ] {
        let shown = error(&format!("amqps://h?{name}={value}")).to_string();
        assert!(shown.starts_with(&format!("the URI's {name} must be ")), "{shown}");
    }
}

#[test]
fn each_mistake_has_its_own_error() {
    for (text, expected) in [
        ("", UriError::Scheme),
        ("localhost:5672", UriError::Scheme),
        ("http://h", UriError::Scheme),
        ("amqp:h", UriError::Scheme),
        ("amqp://h:0", UriError::Port),
        ("amqp://h:65536", UriError::Port),
        ("amqp://%ff", UriError::Host),
        ("amqp://h/a/b", UriError::VirtualHost),
        ("amqp://h/a#b", UriError::Stray('#')),
        ("amqp://u:123/abc@h", UriError::Stray('@')),
        ("amqp://h/a b", UriError::Syntax(10)),
        ("amqp://h/%2", UriError::Syntax(9)),
    ] {
        assert_eq!(error(text), expected, "{text}");
    }
}

#[test]
fn display_shows_where_and_who_and_nothing_secret() {
    let uri = parse("amqps://app:hunter2@[::1]/a%2fb?password=hunter2&token=hunter2");
    assert_eq!(uri.to_string(), "amqps://app@[::1]:5671/a%2fb");
    assert_eq!(parse("amqp://").to_string(), "amqp://guest@localhost:5672/%2f");
    assert_eq!(parse("amqp://a%0a@b%0a/c%0a").to_string(), r"amqp://a\n@b\n:5672/c\n");

    let other = parse("amqps://app:other@[::1]/a%2fb?password=other&token=other");
    assert_eq!(format!("{uri:?}"), format!("{other:?}"));
}

#[track_caller]
fn assert_password_hidden(password: &str) {
    for rest in ["h", "h:5672/v", "h:0", "h/a/b", "h?heartbeat=x"] {
        let shown = match format!("amqp://user:{password}@{rest}").parse::<Uri>() {
            Ok(uri) => format!("{uri} {uri:?}"),
            Err(error) => format!("{error} {error:?}"),
        };
        assert!(!shown.contains("hunter"), "{password}: {shown}");
    }
}

#[test]
fn a_password_with_an_unescaped_character_is_never_shown() {
    for c in (' '..='~').chain(['\n', 'é']) {
        for start in ["", "123", "hunter"] {
            assert_password_hidden(&format!("{start}{c}hunter"));
        }
    }
}

/// The `@` ends the credentials early, and the rest reads as a host and a path or a query.
#[test]
fn a_password_with_an_unescaped_at_sign_and_a_later_delimiter_is_never_shown() {
    for delimiter in ['/', '?', '#'] {
        assert_password_hidden(&format!("p@hunter{delimiter}hunter"));
    }
}

#[test]
fn any_credentials_and_virtual_host_survive_percent_encoding() {
    fn property(username: Vec<u8>, password: Vec<u8>, mut virtual_host: Vec<u8>) {
        virtual_host.push(b'v');
        let [u, p, v] = [&username, &password, &virtual_host]
            .map(|bytes| String::from_iter(bytes.iter().map(|byte| format!("%{byte:02x}"))));
        let config = parse(&format!("amqp://{u}:{p}@h/{v}")).config;
        assert_eq!(config.username.as_bytes(), username);
        assert_eq!(config.password.expose(), password);
        assert_eq!(config.virtual_host.as_bytes(), virtual_host);
    }
    check(200, property as fn(_, _, _));
}

#[test]
fn any_text_is_refused_or_gives_an_address() {
    fn property(picks: Vec<u8>) {
        const PIECES: [&str; 13] =
            ["@", ":", "/", "?", "&", "=", "%", "[::1]", "[", "0", "é", "h", "heartbeat="];
        let rest = picks.iter().take(6).map(|pick| PIECES[usize::from(*pick) % PIECES.len()]);
        if let Ok(uri) = format!("amqp://{}", String::from_iter(rest)).parse::<Uri>() {
            assert!(!uri.host.is_empty() && uri.port > 0, "{uri}");
        }
    }
    check(3000, property as fn(_));
}

#[test]
fn another_clients_way_to_ask_for_tls_or_for_several_hosts_is_not_ignored() {
    assert_eq!(error("amqp://h?ssl=true"), UriError::TlsNotInUse("ssl"));
    assert_eq!(error("amqp://h?TLS=1"), UriError::TlsNotInUse("tls"));
    assert!(parse("amqp://h?ssl=False").tls.is_none() && parse("amqps://h?ssl=true").tls.is_some());
    assert_eq!(error("amqp://a,b/v"), UriError::SeveralHosts);
}

#[test]
fn a_list_of_hosts_is_named_as_one_however_it_is_written() {
    for text in [
        "amqp://u:p@h1:5672,h2:5672/v",
        "amqps://h1:5671,h2",
        "amqp://h1:5672, h2:5672?heartbeat=5",
        "amqp://[::1]:5672,[::2]:5672",
        "amqp://h1:5672;h2:5672",
        "amqp://u:p@h1/v,amqp://u:p@h2/v",
    ] {
        assert_eq!(text.parse::<Uri>().unwrap_err(), UriError::SeveralHosts, "{text}");
    }
}

#[test]
fn a_comma_in_a_password_or_a_virtual_host_is_no_list_of_hosts() {
    assert_eq!(parts("amqp://u:a,b@h/c,d"), "u|a,b|h|5672|c,d");
    for text in ["amqp://u:a,b/c@h", "amqp://u:a,b c@h", "amqp://h:x/a,b"] {
        assert_ne!(text.parse::<Uri>().unwrap_err(), UriError::SeveralHosts, "{text}");
    }
}
