//! Tells a slow link from a dead one while a connection closes.
//!
//! The core sees only what is written to the socket, but the kernel may take megabytes at once and
//! send them for minutes. So a close that lasts is watched: for as long as the other end takes bytes,
//! it gets more time.

use std::time::Duration;

use amqp_sansio::Instant;
use socket2::SockRef;

/// How often the link is looked at in each close timeout.
const LOOKS: u32 = 4;
/// Fewer bytes than this may be heartbeats, which are no progress.
const MIN_WAITING: u64 = 1 << 10;
/// What the other end may have taken and not yet read. A proxy's buffers hold about this much.
const UNSEEN: f64 = (256 << 10) as f64;
/// The time for those bytes is at most this many times what the close has taken so far, so that a
/// peer that took a little and stopped is not waited for long.
const MAX_STRETCH: f64 = 4.0;

/// A socket's file descriptor, on Linux. Other kernels buffer far less, which `UNSEEN` allows for.
#[derive(Clone, Copy)]
pub(crate) struct SocketId(#[cfg(all(target_os = "linux", not(shuttle)))] std::os::fd::RawFd);

#[cfg(all(target_os = "linux", not(shuttle)))]
impl SocketId {
    pub(super) fn of(socket: &SockRef<'_>) -> Self {
        Self(std::os::fd::AsRawFd::as_raw_fd(&**socket))
    }

    /// The written bytes that the other end has not acknowledged. The `SIOCOUTQ` call gives the
    /// same, but only to unsafe code.
    fn unacknowledged(self) -> Option<u64> {
        let file = std::fs::metadata(format!("/proc/self/fd/{}", self.0)).ok()?;
        let inode = std::os::unix::fs::MetadataExt::ino(&file).to_string();
        ["/proc/self/net/tcp", "/proc/self/net/tcp6"].into_iter().find_map(|path| {
            let table = std::fs::read_to_string(path).ok()?;
            let row = table.lines().find(|row| row.split_whitespace().nth(9) == Some(&inode))?;
            let (sending, _receiving) = row.split_whitespace().nth(4)?.split_once(':')?;
            u64::from_str_radix(sending, 16).ok()
        })
    }
}

#[cfg(not(all(target_os = "linux", not(shuttle))))]
impl SocketId {
    pub(super) fn of(_: &SockRef<'_>) -> Self {
        Self()
    }

    fn unacknowledged(self) -> Option<u64> {
        None
    }
}

#[derive(Clone, Copy)]
struct Look {
    at: Instant,
    /// The bytes that the other end has taken on this link.
    taken: u64,
    waiting: u64,
}

pub(super) struct CloseWatch {
    began: Instant,
    timeout: Duration,
    /// The first look and the latest.
    looks: Option<(Look, Look)>,
    /// Until when the close should go on, if the link has been seen to move.
    pub(super) patience: Option<Instant>,
}

impl CloseWatch {
    pub(super) fn new(now: Instant, timeout: Duration) -> Self {
        Self { began: now, timeout, looks: None, patience: None }
    }

    pub(super) fn next_look(&self) -> Instant {
        let pause = (self.timeout / LOOKS).max(Duration::from_millis(10));
        self.looks.map_or(self.began, |(_, latest)| latest.at) + pause
    }

    /// The link has `written` so many bytes in all, and has yet to write the `unwritten`.
    pub(super) fn look(
        &mut self,
        socket: Option<SocketId>,
        written: u64,
        unwritten: usize,
        now: Instant,
    ) {
        let in_kernel = socket.and_then(SocketId::unacknowledged).unwrap_or(0);
        let (taken, waiting) = (written.saturating_sub(in_kernel), in_kernel + unwritten as u64);
        let look = Look { at: now, taken, waiting };
        let (first, previous) = self.looks.unwrap_or((look, look));
        // A look that failed has counted all as taken.
        let first = if taken < first.taken { look } else { first };
        self.looks = Some((first, look));
        if previous.waiting >= MIN_WAITING && taken > previous.taken.max(first.taken) {
            let rate = (taken - first.taken) as f64 / (now - first.at).as_secs_f64();
            let rest = (UNSEEN / rate).min(MAX_STRETCH * (now - self.began).as_secs_f64());
            self.patience = Some(now + self.timeout + Duration::from_secs_f64(rest));
        }
    }
}
