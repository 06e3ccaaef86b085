use core::time::Duration;

use crate::settings::settings;

/// A login that has never worked is probably wrong.
const FIRST_REFUSALS: u32 = 5;

settings! {
    /// When and how a lost connection is recovered.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Policy {
        /// Whether to recover at all. If not, nothing is recorded. Default: on.
        pub enabled: bool = true,
        /// The pause before the first round of attempts, in which each endpoint is tried once. It
        /// doubles with each round, and a random part of up to half is taken off. Default: 100 ms.
        pub initial_backoff: Duration = Duration::from_millis(100),
        /// The longest pause. Default: 10 s.
        pub max_backoff: Duration = Duration::from_secs(10),
        /// How many attempts one outage gets. Default: `None`, no limit.
        pub max_attempts: Option<u32> | into = None,
        /// How many attempts in one outage may end in a refused login or virtual host. Default:
        /// `None`, which is no limit once a login has worked, and 5 before that.
        pub max_refusals: Option<u32> | into = None,
        /// Treats a first connect that fails as an outage. Default: off, and each endpoint gets one
        /// attempt.
        pub retry_first_connect: bool = false,
        /// How long to keep trying what the broker refuses to restore, such as a queue that the lost
        /// connection still locks. It is then forgotten, and a consumer ends with the cause. Default:
        /// `None`, no limit.
        pub lock_timeout: Option<Duration> | into = None,
        /// Keeps a copy of each publish until it is confirmed, and after a loss sends the
        /// unconfirmed ones again, in order. Some may arrive twice. Nothing is sent again if the
        /// broker closed the connection over a publish. Default: off, and their outcome
        /// is unknown.
        pub republish: bool = false,
    }
}

impl Policy {
    /// No recovery: the first loss is final.
    pub fn off() -> Self {
        Self::new().enabled(false)
    }

    /// The same for a service that may start before its broker: a first connect is tried for as long
    /// as an outage would be, even if the login is refused.
    #[must_use]
    pub fn lazy(self) -> Self {
        self.retry_first_connect(true).max_refusals(self.max_refusals.unwrap_or(u32::MAX))
    }

    pub(super) fn allows_refusals(&self, count: u32, has_opened: bool) -> bool {
        let limit = self.max_refusals.or((!has_opened).then_some(FIRST_REFUSALS));
        limit.is_none_or(|limit| count < limit.max(1))
    }

    /// The pause before a round, counted from 0.
    pub(super) fn backoff(&self, round: u32, random: &mut Random) -> Duration {
        let full = self.initial_backoff.saturating_mul(1 << round.min(31)).min(self.max_backoff);
        full - full / 2048 * (random.next() % 1024) as u32
    }
}

/// SplitMix64, in which every bit of the seed counts, however alike two seeds are.
pub(super) struct Random(pub(super) u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ (mixed >> 31)
    }
}
