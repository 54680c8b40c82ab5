//! The time during which this process may own runs under one name.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;

/// A reading of two clocks. The first stands still while the machine sleeps, and the second can be set back.
#[derive(Clone, Copy)]
pub(super) struct Moment(Instant, SystemTime);

impl Moment {
    pub fn now() -> Moment {
        Moment(Instant::now(), SystemTime::now())
    }

    fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

pub struct Tenure {
    pub node: Arc<str>,
    /// Cancelled for good once the tenure is over.
    pub lost: CancellationToken,
    /// When the last renewal that succeeded was sent, and how long one lasts. `None` lasts for ever.
    term: Option<(RwLock<Moment>, Duration)>,
}

impl Tenure {
    pub(super) fn for_life(node: Arc<str>) -> Tenure {
        Tenure { node, lost: CancellationToken::new(), term: None }
    }

    pub(super) fn leased(node: Arc<str>, asked: Moment, length: Duration) -> Tenure {
        Tenure { term: Some((RwLock::new(asked), length)), ..Tenure::for_life(node) }
    }

    /// Asks only the clocks, so it is right at once after a freeze.
    pub fn holds(&self) -> bool {
        self.term.is_none() || !self.time_left().is_zero()
    }

    pub(super) fn time_left(&self) -> Duration {
        let Some((asked, length)) = &self.term else { return Duration::MAX };
        let left = length.saturating_sub(asked.read().elapsed());
        if left.is_zero() {
            self.lost.cancel();
        }
        if self.lost.is_cancelled() { Duration::ZERO } else { left }
    }

    pub(super) fn renew(&self, asked: Moment) {
        self.term.iter().for_each(|(renewed, _)| *renewed.write() = asked);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_clock_ends_it_and_a_late_renewal_does_not_bring_it_back() {
        let (length, Moment(instant, wall)) = (Duration::from_secs(3600), Moment::now());
        assert!(Tenure::leased("n".into(), Moment::now(), length).holds());
        let slept = Tenure::leased("n".into(), Moment(instant, wall - length), length);
        let set_back = Tenure::leased("n".into(), Moment(instant, wall + length), Duration::ZERO);
        for tenure in [slept, set_back] {
            assert!(!tenure.holds());
            tenure.renew(Moment::now());
            assert!(!tenure.holds() && tenure.lost.is_cancelled());
        }
    }
}
