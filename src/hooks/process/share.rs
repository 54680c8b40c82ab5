//! A keeper's share of the processors. With autogroups, Linux gives each session as much as the whole server, so a few
//! hooks that print without pause would make every request wait. Elsewhere this does nothing.

use std::time::{Duration, Instant};

const FLOOD: usize = 64 << 10;
/// The kernel takes one change in this long from a user who is not root.
const BETWEEN_TRIES: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Share {
    heard: usize,
    tried_at: Option<Instant>,
    lowered: bool,
}

impl Share {
    /// Gives way to other sessions once this one's hooks have printed a lot.
    pub fn hear(&mut self, bytes: usize) {
        self.heard = self.heard.saturating_add(bytes);
        if self.heard > FLOOD && !self.lowered && self.tried_at.is_none_or(|at| at.elapsed() > BETWEEN_TRIES) {
            self.tried_at = Some(Instant::now());
            self.lowered = set_session_nice("10");
        }
    }

    /// For a session that lives on, such as a service that a deploy started.
    pub fn restore(&self) {
        for _ in 0..20 {
            if !self.lowered || set_session_nice("0") {
                return;
            }
            std::thread::sleep(BETWEEN_TRIES);
        }
    }
}

fn set_session_nice(nice: &str) -> bool {
    std::fs::write("/proc/self/autogroup", nice).is_ok()
}
