//! The client's side of SASL.

use alloc::boxed::Box;
use alloc::string::String;
use core::fmt;

use crate::{Secret, Table, Text};

/// A SASL mechanism for a client to log in with.
#[derive(Clone)]
#[non_exhaustive]
pub enum Auth {
    /// The username and the password.
    Plain,
    /// The username and the password, in a field table.
    AmqPlain,
    /// Whoever the transport has shown the client to be, usually by a TLS certificate.
    External,
    /// Nobody in particular.
    Anonymous,
    /// Any other. [`Auth::custom`] makes one.
    Custom(Box<dyn Mechanism>),
    /// The mechanism of this name, which the application runs outside the core. Each round is an
    /// [`Event::Challenge`](super::Event::Challenge), and waits for
    /// [`answer_challenge`](crate::Connection::answer_challenge).
    Deferred(String),
}

/// A SASL mechanism of the caller's own. Each connection works on its own clone.
///
/// ```
/// use amqp_sansio::client::{Auth, AuthError, Mechanism};
/// use amqp_sansio::{ClientConfig, Secret};
///
/// #[derive(Clone)]
/// struct Demo;
///
/// impl Mechanism for Demo {
///     fn name(&self) -> &str {
///         "RABBIT-CR-DEMO"
///     }
///
///     fn respond(&mut self, challenge: Option<&[u8]>) -> Result<Secret<'_>, AuthError> {
///         Ok(if challenge.is_none() { "guest" } else { "My password is guest" }.into())
///     }
/// }
///
/// let config = ClientConfig::new().auth([Auth::custom(Demo)]);
/// ```
pub trait Mechanism: CloneMechanism + Send + Sync {
    /// The name under which servers offer it.
    fn name(&self) -> &str;

    /// The first response if `challenge` is `None`, and else the answer to it.
    fn respond(&mut self, challenge: Option<&[u8]>) -> Result<Secret<'_>, AuthError>;
}

/// Lets a boxed mechanism be cloned. Every `Clone` mechanism has it.
pub trait CloneMechanism {
    fn clone_boxed(&self) -> Box<dyn Mechanism>;
}

impl<M: Mechanism + Clone + 'static> CloneMechanism for M {
    fn clone_boxed(&self) -> Box<dyn Mechanism> {
        Box::new(self.clone())
    }
}

impl Clone for Box<dyn Mechanism> {
    fn clone(&self) -> Self {
        (**self).clone_boxed()
    }
}

/// Why a client could not offer credentials. A server's refusal is a close with code 403 instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AuthError {
    /// The server offers none of the configured mechanisms. This is what it does offer.
    #[error("the server offers only these SASL mechanisms: {0}")]
    NotOffered(Text<'static>),
    /// The server sent a challenge to a mechanism that has none.
    #[error("the server sent a challenge that the mechanism cannot answer")]
    UnexpectedChallenge,
    /// PLAIN separates its parts with NUL, so they cannot hold one.
    #[error("the username or password holds a NUL, which PLAIN cannot carry")]
    NulInCredentials,
    /// A custom or deferred mechanism gave up, for this reason.
    #[error("{0}")]
    Mechanism(String),
}

impl Auth {
    /// Wraps a mechanism of the caller's own.
    pub fn custom(mechanism: impl Mechanism + 'static) -> Self {
        Self::Custom(Box::new(mechanism))
    }

    /// The name under which servers offer it.
    pub fn name(&self) -> &str {
        match self {
            Self::Plain => "PLAIN",
            Self::AmqPlain => "AMQPLAIN",
            Self::External => "EXTERNAL",
            Self::Anonymous => "ANONYMOUS",
            Self::Custom(mechanism) => mechanism.name(),
            Self::Deferred(name) => name,
        }
    }

    /// The built-in mechanism with this name, in any case.
    pub fn from_name(name: &[u8]) -> Option<Self> {
        [Self::Plain, Self::AmqPlain, Self::External, Self::Anonymous]
            .into_iter()
            .find(|auth| auth.name().as_bytes().eq_ignore_ascii_case(name))
    }

    /// The first response, or the answer to `challenge`. `None` if the application is to give it.
    pub(super) fn respond(
        &mut self,
        username: &[u8],
        password: &[u8],
        challenge: Option<&[u8]>,
    ) -> Result<Option<Secret<'_>>, AuthError> {
        Ok(Some(match self {
            Self::Deferred(_) => return Ok(None),
            Self::Custom(mechanism) => mechanism.respond(challenge)?,
            _ if challenge.is_some() => return Err(AuthError::UnexpectedChallenge),
            Self::Plain if username.contains(&0) || password.contains(&0) => {
                return Err(AuthError::NulInCredentials);
            }
            Self::Plain => [&[0][..], username, &[0], password].concat().into(),
            // AMQPLAIN sends a table's entries without the table's length.
            Self::AmqPlain => {
                let login = Table::new().with("LOGIN", Text::from(username));
                login.with("PASSWORD", Text::from(password)).into_bytes().into()
            }
            Self::External | Self::Anonymous => Secret::default(),
        }))
    }
}

impl fmt::Debug for Auth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
