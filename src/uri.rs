//! `amqp://` and `amqps://` URIs, with RabbitMQ's query parameters.

use alloc::borrow::ToOwned;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::str::FromStr;
use core::time::Duration;

use fluent_uri::Iri;
use fluent_uri::pct_enc::{EStr, Encoder};

use crate::client::Auth;
use crate::{ClientConfig, Secret, Text, TextRef};

/// Where a broker is, and how to log in: `amqp[s]://user:password@host:port/vhost?name=value`.
///
/// Every part is optional. The defaults are `guest:guest`, `localhost`, port 5672 (5671 with TLS)
/// and the virtual host `/`, which a bare `/` also means. Parts are percent-decoded, and white space
/// around the whole is ignored. Neither `Display` nor `Debug` shows the password.
///
/// | Parameter | Sets |
/// |---|---|
/// | `heartbeat` | The heartbeat period, in seconds |
/// | `connection_timeout` | The handshake timeout, in milliseconds; the adapters count dialling in it |
/// | `channel_max`, `frame_max` | Those limits |
/// | `auth_mechanism` | `plain`, `amqplain`, `external` or `anonymous`; repeat it to list several |
/// | `connection_name` | The name that the server's tools show |
/// | `cacertfile`, `certfile`, `keyfile`, `password`, `verify`, `server_name_indication` | [`TlsParameters`] |
///
/// ```
/// use amqp_sansio::Uri;
///
/// let uri: Uri = "amqps://app:p%40ss@[::1]/prod?heartbeat=20".parse()?;
/// assert_eq!((uri.host.as_str(), uri.port), ("::1", 5671));
/// assert_eq!(uri.config.virtual_host, "prod");
/// assert_eq!(uri.to_string(), "amqps://app@[::1]:5671/prod");
/// # Ok::<(), amqp_sansio::UriError>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Uri {
    /// A name or an address. An IPv6 address has no brackets.
    pub host: String,
    /// The TCP port.
    pub port: u16,
    /// Present for `amqps`. The core does no TLS; this is for whoever does.
    pub tls: Option<TlsParameters>,
    /// The credentials, the virtual host and the tuning.
    pub config: ClientConfig,
    /// The names of parameters that mean nothing here, such as another client's.
    pub unknown_parameters: Vec<Text<'static>>,
}

/// The TLS parameters of an `amqps` URI.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TlsParameters {
    /// `cacertfile`: the path of the authorities to trust, in PEM.
    pub ca_file: Option<String>,
    /// `certfile`: the path of the client's certificate chain, in PEM.
    pub certificate_file: Option<String>,
    /// `keyfile`: the path of the client's private key, in PEM.
    pub key_file: Option<String>,
    /// `password`: the key's passphrase.
    pub key_password: Option<Secret<'static>>,
    /// `server_name_indication`: the name to ask for and verify, if not the host.
    pub server_name: Option<String>,
    /// `server_name_indication=disable` was given: send no name, but still verify the host's.
    pub omit_server_name: bool,
    /// `verify=verify_none` was given.
    pub skip_verification: bool,
}

/// What is wrong with a URI. It never quotes the URI, which may hold a password.
#[derive(Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UriError {
    /// The scheme is missing or is another one.
    #[error("the URI must begin with amqp:// or amqps://")]
    Scheme,
    /// A character cannot stand where it does.
    #[error(
        "the URI is malformed at byte {0}; in a username, password, virtual host or parameter, \
         percent-encode characters such as @ : / ? # % \\ and space"
    )]
    Syntax(usize),
    /// An `@` after the host, or a `#`, suggests credentials with unencoded characters.
    #[error(
        "the URI has a stray '{0}'; in a username, password or virtual host, percent-encode @ / ? and #"
    )]
    Stray(char),
    /// The port is not a number from 1 to 65535.
    #[error("the URI's port must be from 1 to 65535")]
    Port,
    /// The host is not text once it is decoded.
    #[error("the URI's host is not valid UTF-8")]
    Host,
    /// The host is a list.
    #[error("the URI names several hosts; give one URI for each, as Options::any_of takes them")]
    SeveralHosts,
    /// The path has several segments.
    #[error("the URI's virtual host has a '/'; write it as %2f")]
    VirtualHost,
    /// A parameter's value is not of the kind that it takes.
    #[error("the URI's {name} must be {expected}")]
    Parameter {
        /// The parameter.
        name: &'static str,
        /// What it takes.
        expected: &'static str,
    },
    /// The named TLS parameter is on an `amqp://` URI, whose connection would not be encrypted.
    #[error("the URI sets {0} but does not use TLS; begin it with amqps://")]
    TlsNotInUse(&'static str),
}

/// The same as `Display`, since this is what `main` and `unwrap` print.
impl fmt::Debug for UriError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Uri {
    type Err = UriError;

    fn from_str(text: &str) -> Result<Self, UriError> {
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        Self::parse(text)
            .map_err(|error| if lists_hosts(text) { UriError::SeveralHosts } else { error })
    }
}

/// Whether text that is not a URI looks like a list of hosts or of URIs, as other clients take.
fn lists_hosts(text: &str) -> bool {
    const SEPARATORS: [char; 2] = [',', ';'];
    let Some((_, rest)) = text.split_once("://") else { return false };
    let (authority, after) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let hosts = authority.rsplit('@').next().unwrap_or_default();
    let is_uri = |part: &str| {
        ["amqp://", "amqps://"].iter().any(|scheme| part.trim_start().starts_with(scheme))
    };
    // With a later `@`, the separator is more likely part of a password.
    (hosts.contains(SEPARATORS) && !after.contains('@'))
        || rest.split(SEPARATORS).skip(1).any(is_uri)
}

impl Uri {
    fn parse(text: &str) -> Result<Self, UriError> {
        let (tls, default_port) = match text.split_once("://") {
            Some((scheme, _)) if scheme.eq_ignore_ascii_case("amqp") => (None, 5672),
            Some((scheme, _)) if scheme.eq_ignore_ascii_case("amqps") => {
                (Some(TlsParameters::default()), 5671)
            }
            _ => return Err(UriError::Scheme),
        };
        let iri = Iri::parse(text).map_err(|error| UriError::Syntax(error.index()))?;
        let authority = iri.authority().ok_or(UriError::Scheme)?;
        if iri.fragment().is_some() {
            return Err(UriError::Stray('#'));
        }
        // `amqp://user:123/abc@host` is well formed, but would dial `user` and show the password.
        if text.matches('@').count() > authority.as_str().matches('@').count() {
            return Err(UriError::Stray('@'));
        }

        let mut config = ClientConfig::new();
        if let Some(userinfo) = authority.userinfo() {
            let (username, password) = userinfo.split_once(':').unzip();
            config.username = decode(username.unwrap_or(userinfo)).into();
            if let Some(password) = password {
                config.password = decode(password).into();
            }
        }
        match iri.path().split_once('/').map(|(_, name)| name) {
            Some(name) if name.as_str().contains('/') && name != "/" => {
                return Err(UriError::VirtualHost);
            }
            Some(name) if !name.is_empty() => config.virtual_host = decode(name).into(),
            _ => {}
        }
        let host = match authority.host_parsed() {
            fluent_uri::component::Host::RegName(name) if name.is_empty() => "localhost".to_owned(),
            fluent_uri::component::Host::RegName(name) => {
                String::from_utf8(decode(name)).map_err(|_| UriError::Host)?
            }
            _ => authority.host().trim_matches(['[', ']']).to_owned(),
        };
        if host.contains(',') {
            return Err(UriError::SeveralHosts);
        }
        let port = match authority.port_to_u16() {
            Ok(None) => default_port,
            Ok(Some(port @ 1..)) => port,
            _ => return Err(UriError::Port),
        };

        let mut uri = Self { host, port, tls, config, unknown_parameters: Vec::new() };
        let mut auth = Vec::new();
        for pair in iri.query().into_iter().flat_map(|query| query.split('&')) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, EStr::EMPTY));
            uri.apply(decode(name), decode(value), &mut auth)?;
        }
        if !auth.is_empty() {
            uri.config.auth = auth;
        }
        Ok(uri)
    }
}

fn decode<E: Encoder>(text: &EStr<E>) -> Vec<u8> {
    text.decode().to_bytes().into_owned()
}

impl Uri {
    fn apply(
        &mut self,
        name: Vec<u8>,
        value: Vec<u8>,
        auth: &mut Vec<Auth>,
    ) -> Result<(), UriError> {
        const NAMES: [&str; 14] = [
            "heartbeat",
            "connection_timeout",
            "channel_max",
            "frame_max",
            "auth_mechanism",
            "connection_name",
            "cacertfile",
            "certfile",
            "keyfile",
            "password",
            "server_name_indication",
            "verify",
            "ssl",
            "tls",
        ];
        let Some(name) =
            NAMES.into_iter().find(|known| known.as_bytes().eq_ignore_ascii_case(&name))
        else {
            self.unknown_parameters.extend((!name.is_empty()).then(|| name.into()));
            return Ok(());
        };
        let invalid = |expected| UriError::Parameter { name, expected };
        let value = String::from_utf8(value).map_err(|_| invalid("valid UTF-8"))?;
        let short = || value.parse::<u16>().map_err(|_| invalid("a whole number up to 65535"));
        let long = || value.parse::<u32>().map_err(|_| invalid("a whole number up to 4294967295"));
        let config = &mut self.config;
        match (name, &mut self.tls) {
            ("heartbeat", _) => config.heartbeat = Some(Duration::from_secs(short()?.into())),
            // Other clients take zero for no timeout.
            ("connection_timeout", _) if long()? == 0 => config.handshake_timeout = Duration::MAX,
            ("connection_timeout", _) => {
                config.handshake_timeout = Duration::from_millis(long()?.into())
            }
            ("channel_max", _) => config.channel_max = short()?,
            ("frame_max", _) => config.frame_max = long()?,
            ("connection_name", _) => config.properties.insert(name, value),
            ("auth_mechanism", _) => {
                let known = Auth::from_name(value.as_bytes());
                auth.push(known.ok_or(invalid("plain, amqplain, external or anonymous"))?);
            }
            // Other clients turn TLS on with these, so ignoring one would send the password in clear.
            ("ssl" | "tls", None)
                if ["false", "0", "off"].contains(&&*value.to_ascii_lowercase()) => {}
            ("ssl" | "tls", Some(_)) => {}
            (_, None) => return Err(UriError::TlsNotInUse(name)),
            ("cacertfile", Some(tls)) => tls.ca_file = Some(value),
            ("certfile", Some(tls)) => tls.certificate_file = Some(value),
            ("keyfile", Some(tls)) => tls.key_file = Some(value),
            ("password", Some(tls)) => tls.key_password = Some(value.into()),
            ("server_name_indication", Some(tls)) if value == "disable" => {
                tls.omit_server_name = true
            }
            ("server_name_indication", Some(tls)) => tls.server_name = Some(value),
            (_, Some(tls)) => {
                tls.skip_verification = match value.as_str() {
                    "verify_peer" => false,
                    "verify_none" => true,
                    _ => return Err(invalid("verify_peer or verify_none")),
                };
            }
        }
        Ok(())
    }
}

/// For logs: no password and no parameters.
impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.tls.is_some() { "amqps" } else { "amqp" };
        let (open, close) = if self.host.contains(':') { ("[", "]") } else { ("", "") };
        let (user, host) = (&self.config.username, TextRef::from(&self.host));
        write!(f, "{scheme}://{user}@{open}{host}{close}:{}/", self.port)?;
        for (index, part) in self.config.virtual_host.split(|byte| *byte == b'/').enumerate() {
            write!(f, "{}{}", if index > 0 { "%2f" } else { "" }, TextRef::from(part))?;
        }
        Ok(())
    }
}
