use core::fmt;

/// The status that a close or a return carries.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReplyCode(pub u16);

macro_rules! reply_codes {
    ($($(#[$doc:meta])* $name:ident = $code:literal,)*) => {
        impl ReplyCode {
            $($(#[$doc])* pub const $name: Self = Self($code);)*

            /// The name that RabbitMQ puts before a reply text, such as `NOT_FOUND`.
            pub fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($code => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }
    };
}

reply_codes! {
    /// An ordinary close.
    SUCCESS = 200,
    /// Soft: the message is too large to take just now.
    CONTENT_TOO_LARGE = 311,
    /// A mandatory message reached no queue.
    NO_ROUTE = 312,
    /// An immediate message reached no consumer.
    NO_CONSUMERS = 313,
    /// Hard: an operator closed the connection, or the server is stopping.
    CONNECTION_FORCED = 320,
    /// Hard: the virtual host's name is malformed.
    INVALID_PATH = 402,
    /// Soft, except at login: the user may not do this.
    ACCESS_REFUSED = 403,
    /// Soft: no such queue or exchange.
    NOT_FOUND = 404,
    /// Soft: another connection has the queue exclusively.
    RESOURCE_LOCKED = 405,
    /// Soft: the request conflicts with what exists, or an argument is invalid.
    PRECONDITION_FAILED = 406,
    /// Hard: a frame cannot be decoded.
    FRAME_ERROR = 501,
    /// Hard: a field holds an illegal value.
    SYNTAX_ERROR = 502,
    /// Hard: the method may not be sent here or now.
    COMMAND_INVALID = 503,
    /// Hard: the channel is not open, or was opened twice.
    CHANNEL_ERROR = 504,
    /// Hard: a frame is out of sequence.
    UNEXPECTED_FRAME = 505,
    /// Hard: a limit on resources was reached.
    RESOURCE_ERROR = 506,
    /// Hard: the server's rules forbid this.
    NOT_ALLOWED = 530,
    /// Hard: the peer lacks the feature.
    NOT_IMPLEMENTED = 540,
    /// Hard: the peer has a fault of its own.
    INTERNAL_ERROR = 541,
}

impl ReplyCode {
    /// Whether an error with this code ends the connection rather than one channel.
    pub fn is_hard(self) -> bool {
        matches!(self.0, 320 | 402 | 500..)
    }

    /// Whether the code reports no error. py-amqp closes with 0 where others use 200.
    pub fn is_success(self) -> bool {
        matches!(self.0, 0 | 200)
    }
}

impl From<u16> for ReplyCode {
    fn from(code: u16) -> Self {
        Self(code)
    }
}

impl PartialEq<u16> for ReplyCode {
    fn eq(&self, other: &u16) -> bool {
        self.0 == *other
    }
}

impl fmt::Display for ReplyCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for ReplyCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
