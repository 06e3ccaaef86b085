//! Bounds what the kernel holds of a socket's output.
//!
//! Left alone, Linux takes megabytes and sends them unseen. A close could then not tell a slow link
//! from a dead one, and a heartbeat or an ack would queue behind them.

use std::time::{Duration, Instant};

use socket2::SockRef;

const LIMIT: u32 = 128 << 10;
/// The limit costs writes of this size a quarter of their rate, as the benchmark's rows of 1 MiB and
/// 16 MiB show. So it is lifted while such writes move `FAST` bytes in each `WINDOW`, which is all that
/// the kernel would hold.
const LARGE_WRITE: usize = 512 << 10;
const FAST: usize = 4 << 20;
const WINDOW: Duration = Duration::from_secs(1);

pub(super) fn limit(socket: &SockRef<'_>) {
    set(socket, LIMIT);
}

/// Zero means the system's default. A kernel that lacks the option only makes closes less patient.
fn set(_socket: &SockRef<'_>, _bytes: u32) {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let _ = _socket.set_tcp_notsent_lowat(_bytes);
}

/// Lifts the limit of a socket that has shown itself to be fast, and puts it back.
#[derive(Default)]
pub(super) struct UnsentLimit {
    /// When the present window began, and what large writes have moved in it.
    window: Option<(Instant, usize)>,
    is_lifted: bool,
}

impl UnsentLimit {
    /// Call it before each write.
    pub(super) fn adjust(&mut self, socket: &SockRef<'_>) {
        let Some((began, moved)) = self.window else { return };
        let age = began.elapsed();
        let is_fast = match moved >= FAST {
            true => age < 2 * WINDOW,
            false => self.is_lifted && age < WINDOW,
        };
        if std::mem::replace(&mut self.is_lifted, is_fast) != is_fast {
            set(socket, if is_fast { 0 } else { LIMIT });
        }
        if age >= WINDOW {
            self.window = is_fast.then(|| (Instant::now(), 0));
        }
    }

    pub(super) fn on_write(&mut self, offered: usize, written: usize) {
        if offered >= LARGE_WRITE {
            self.window.get_or_insert_with(|| (Instant::now(), 0)).1 += written;
        }
    }
}
