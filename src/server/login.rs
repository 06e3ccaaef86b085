use crate::{Secret, TableRef, Text, TextRef};

/// A client's first SASL response.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Login<'a> {
    /// One of the mechanisms that the server offered.
    pub mechanism: Text<'a>,
    /// The response, in the mechanism's own format.
    pub response: Secret<'a>,
}

/// A username and a password.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Credentials<'a> {
    /// Who the client says it is.
    pub username: TextRef<'a>,
    /// Its proof.
    pub password: Secret<'a>,
}

impl Login<'_> {
    /// What a well-formed PLAIN or AMQPLAIN response holds.
    pub fn credentials(&self) -> Option<Credentials<'_>> {
        let response = self.response.expose();
        let (username, password) = match &self.mechanism[..] {
            name if name.eq_ignore_ascii_case(b"PLAIN") => {
                let mut parts = response.split(|byte| *byte == 0);
                let (acting_as, username, password) = (parts.next()?, parts.next()?, parts.next()?);
                // Acting as someone else is not supported, and must not be mistaken for granted.
                let is_self = acting_as.is_empty() || acting_as == username;
                (is_self && parts.next().is_none()).then_some((username, password))?
            }
            name if name.eq_ignore_ascii_case(b"AMQPLAIN") => {
                let table = TableRef::decode(response).ok()?;
                (table.get("LOGIN")?.as_bytes()?, table.get("PASSWORD")?.as_bytes()?)
            }
            _ => return None,
        };
        Some(Credentials { username: username.into(), password: password.into() })
    }

    /// Whether the login holds these credentials. The password is compared in constant time.
    pub fn is(&self, username: impl AsRef<[u8]>, password: impl AsRef<[u8]>) -> bool {
        let expected = Credentials { username: (&username).into(), password: (&password).into() };
        self.credentials() == Some(expected)
    }

    /// Copies whatever is borrowed from the input.
    pub fn into_owned(self) -> Login<'static> {
        Login { mechanism: self.mechanism.into_owned(), response: self.response.into_owned() }
    }
}
