//! When the next iteration may start: `interval`, and the throttle that follows spikes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::state::push_bounded;
use crate::domain::median::median;
use crate::domain::step::Step;
use crate::domain::time::{Period, Time};

/// A step shorter than this is no spike, however quick the others were.
const DURATION_FLOOR: Duration = Duration::from_secs(1);

/// A step that took over three times the usual. Each field is set if that measure spiked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spike {
    pub iteration: u64,
    pub tokens: Option<Excess>,
    /// In seconds.
    pub duration: Option<Excess>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Excess {
    pub value: f64,
    pub median: f64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pace {
    /// The tokens and seconds of the last few steps.
    recent: Vec<(f64, f64)>,
    pub spikes_in_a_row: u32,
    pub not_before: Option<Time>,
}

impl Pace {
    /// How many steps set the usual pace.
    pub const WINDOW: usize = 5;

    /// Whether `step`, which is not counted yet, is a spike.
    pub fn spike(&self, step: &Step) -> Option<Spike> {
        let tokens = excess(step.tokens as f64, self.recent.iter().map(|recent| recent.0));
        let long = step.duration.0 >= DURATION_FLOOR;
        let duration =
            long.then(|| excess(step.duration.0.as_secs_f64(), self.recent.iter().map(|recent| recent.1))).flatten();
        (tokens.is_some() || duration.is_some()).then_some(Spike { iteration: step.iteration, tokens, duration })
    }

    /// One spike costs nothing; the second in a row 1 s, doubling to at most 60 s.
    pub fn throttle(&self) -> Duration {
        self.spikes_in_a_row
            .checked_sub(2)
            .map_or(Duration::ZERO, |doublings| Duration::from_secs((1 << doublings.min(6)).min(60)))
    }

    pub fn count(&mut self, step: &Step, interval: Option<Period>, at: Time) {
        self.spikes_in_a_row = if self.spike(step).is_some() { self.spikes_in_a_row + 1 } else { 0 };
        push_bounded(&mut self.recent, (step.tokens as f64, step.duration.0.as_secs_f64()), Self::WINDOW);
        let delay = self.throttle().max(interval.unwrap_or_default().0);
        self.not_before = (!delay.is_zero()).then(|| at + delay);
    }
}

fn excess(value: f64, recent: impl Iterator<Item = f64>) -> Option<Excess> {
    let positive: Vec<f64> = recent.filter(|earlier| *earlier > 0.0).collect();
    let median = (positive.len() >= 3).then(|| median(&positive))?;
    (value > 3.0 * median).then_some(Excess { value, median })
}
