//! When a run of episodes is over. Nothing here can be given a reward.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Aggregate;
use crate::domain::input::{Invalid, require};
use crate::domain::spec::forms::OrOff::On;
use crate::domain::spec::{Condition, Stop};

/// How many of the latest scores are kept apart, and so the longest window.
const WINDOW: usize = 100;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Threshold {
    /// The score to reach. Default: 1.
    pub target: f64,
    /// In how many backed episodes in a row. Default: 1.
    pub sustain: usize,
}

impl Default for Threshold {
    fn default() -> Self {
        Threshold { target: 1.0, sustain: 1 }
    }
}

impl Threshold {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let fits = self.target > 0.0 && self.target <= 1.0;
        require(fits, "target", "must be above 0, which even a failed check scores, and at most 1")?;
        require((1..=WINDOW).contains(&self.sustain), "sustain", "must be between 1 and 100")
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Plateau {
    /// How many of the last backed episodes must have raised the best score.
    pub window: usize,
    /// A rise of this much or less is none. Default: 0.
    #[serde(default)]
    pub min_delta: f64,
}

impl Plateau {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        require((1..=WINDOW).contains(&self.window), "window", "must be between 1 and 100")?;
        require(self.min_delta >= 0.0, "min_delta", "cannot be negative")
    }
}

/// All that the conditions know of the episodes so far.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    pub episodes: u64,
    pub lessons_stored: u64,
    pub evaluator_updates: u64,
    recent: Vec<Aggregate>,
    /// The best of the scores that have left `recent`.
    best_earlier: Option<f64>,
}

impl Standing {
    /// An unbacked episode has no score, and neither extends nor breaks a streak.
    pub fn count(&mut self, score: Option<Aggregate>) {
        self.episodes += 1;
        self.recent.extend(score);
        if self.recent.len() > WINDOW {
            self.best_earlier = self.best_but_for(WINDOW);
            self.recent.remove(0);
        }
    }

    pub fn best(&self) -> Option<f64> {
        self.best_but_for(0)
    }

    fn best_but_for(&self, last: usize) -> Option<f64> {
        let earlier = &self.recent[..self.recent.len().checked_sub(last)?];
        earlier.iter().map(|score| score.get()).chain(self.best_earlier).reduce(f64::max)
    }

    /// Why the run has succeeded, if `rubric_threshold` holds.
    pub fn converged(&self, stop: &Stop) -> Option<String> {
        let Threshold { target, sustain } = stop.rubric_threshold()?;
        let streak = self.recent.iter().rev().take_while(|score| score.get() >= *target).count();
        (streak >= *sustain).then(|| match sustain {
            1 => format!("an episode reached the score {target}"),
            _ => format!("{sustain} episodes in a row reached the score {target}"),
        })
    }

    /// Why `condition` stops the run, if it does.
    pub fn fires(&self, condition: &Condition) -> Option<String> {
        let used_up = |what: &str, used: u64, limit: u64| (used >= limit).then(|| format!("{what} ({used}/{limit})"));
        match condition {
            Condition::MaxEpisodes(On(limit)) => used_up("reached max episodes", self.episodes, limit.get()),
            Condition::ReflectionBudget(On(limit)) => {
                used_up("reflection budget exhausted", self.lessons_stored, limit.get())
            }
            Condition::EvaluatorUpdateBudget(On(limit)) => {
                used_up("evaluator update budget exhausted", self.evaluator_updates, limit.get())
            }
            Condition::ScorePlateau(On(Plateau { window, min_delta })) => {
                let rise = self.best()? - self.best_but_for(*window)?;
                (rise <= *min_delta).then(|| format!("the best score rose by {rise} in the last {window} episodes"))
            }
            _ => None,
        }
    }
}
