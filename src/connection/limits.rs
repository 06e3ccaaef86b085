use core::fmt;

use crate::settings::settings;

const MIB: usize = 1 << 20;

settings! {
    /// Bounds on what one connection may hold. Nothing is reserved in advance.
    ///
    /// ```
    /// use amqp_sansio::{ClientConfig, Limits};
    ///
    /// let small = Limits::new().max_body_size(4096).max_output(8192);
    /// let config = ClientConfig::new().frame_max(8192).limits(small);
    /// ```
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Limits {
        /// The largest body received. A larger one closes its channel with 406. Default: 128 MiB.
        pub max_body_size: usize = 128 * MIB,
        /// A larger body than this is given in pieces as it arrives, and `max_body_size` does not
        /// apply to it. Only a plain [`Client`](crate::Client) or [`Server`](crate::Server) takes
        /// this setting. Default: `None`, so every message is given whole.
        pub stream_bodies_over: Option<usize> | into = None,
        /// The largest content header that a server may send beyond `frame_max`, as RabbitMQ does
        /// when it relays one. It also bounds methods if `frame_max` is unlimited. Default: 1 MiB.
        pub max_header_size: usize = MIB,
        /// The bytes of partly received messages on all channels, beyond `max_body_size`. More
        /// close the connection with 506. Default: 128 MiB.
        pub max_assembly: usize = 128 * MIB,
        /// The unwritten bytes at which messages are refused with [`Error::Full`]. Below it, a
        /// message of any size is taken. Default: 64 MiB.
        ///
        /// [`Error::Full`]: crate::Error::Full
        pub max_output: usize = 64 * MIB,
        /// The requests on one channel that await their replies. Default: 65,536.
        pub max_requests: usize = 1 << 16,
        /// The consumers on one channel. Default: 65,536.
        pub max_consumers: usize = 1 << 16,
        /// The unconfirmed publishes on one channel, and likewise its unsettled deliveries.
        /// Default: 16,777,216.
        pub max_outstanding: usize = 1 << 24,
    }
}

impl Limits {
    /// Fails if bodies may come in pieces, for a layer above the core that takes only whole ones.
    pub fn check_whole_bodies(&self) -> Result<(), crate::Error> {
        match self.stream_bodies_over {
            None => Ok(()),
            Some(_) => Err(crate::Error::local(crate::Fault::WholeBodiesOnly)),
        }
    }

    pub(super) fn max_whole_body(&self) -> usize {
        self.max_body_size.min(self.stream_bodies_over.unwrap_or(usize::MAX))
    }
}

/// Names one of the [`Limits`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Limit {
    /// `max_assembly`
    Assembly,
    /// `max_output`
    Output,
    /// `max_requests`
    Requests,
    /// `max_consumers`
    Consumers,
    /// `max_outstanding`
    Outstanding,
}

impl Limit {
    /// Fails if `count` leaves no room for one more under `max`.
    #[inline]
    pub(crate) fn admit(self, count: usize, max: usize) -> Result<(), crate::Fault> {
        if count < max { Ok(()) } else { Err(crate::Fault::Exceeded(self)) }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Assembly => "max_assembly",
            Self::Output => "max_output",
            Self::Requests => "max_requests",
            Self::Consumers => "max_consumers",
            Self::Outstanding => "max_outstanding",
        })
    }
}
