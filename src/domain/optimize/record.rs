//! What the journal holds of an optimization, and its fold.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Optimize;
use crate::domain::step::Step;

/// Whether a step was kept, and on what evidence.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Trial {
    pub kept: bool,
    pub reason: String,
    /// The median of `samples`. Null if the step was not measured.
    pub score: Option<f64>,
    /// The median of `best_samples`.
    pub against: Option<f64>,
    /// As a share of `against`; negative if the step made it worse.
    pub gain: Option<f64>,
    pub samples: Vec<f64>,
    /// Of the best state until then, taken in alternation with `samples`.
    pub best_samples: Vec<f64>,
    /// The commit of a kept step.
    pub commit: Option<String>,
    /// Names the changes to the checks that a person accepted with a kept step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted_checks: Option<String>,
}

impl Trial {
    pub fn unmeasured(reason: impl Into<String>) -> Trial {
        Trial { reason: reason.into(), ..Trial::default() }
    }

    pub fn outcome(&self) -> &'static str {
        if self.kept { "kept" } else { "reverted" }
    }
}

/// The best state of the files so far. The first is the baseline.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Best {
    pub score: f64,
    pub samples: Vec<f64>,
    pub checkpoint: String,
    /// Null for the baseline.
    pub iteration: Option<u64>,
}

/// The state of an optimization whose baseline is measured.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Search {
    pub baseline: f64,
    pub best: Best,
    pub kept: u64,
    pub steps_without_gain: u32,
    pub accepted_checks: Option<String>,
}

impl Search {
    pub fn from_baseline(best: &Best) -> Search {
        Search { baseline: best.score, best: best.clone(), kept: 0, steps_without_gain: 0, accepted_checks: None }
    }

    pub fn count(&mut self, step: &Step, trial: &Trial) {
        let (true, Some(score), Some(checkpoint)) = (trial.kept, trial.score, step.verified.clone()) else {
            self.steps_without_gain += 1;
            return;
        };
        self.best = Best { score, samples: trial.samples.clone(), checkpoint, iteration: Some(step.iteration) };
        (self.kept, self.steps_without_gain) = (self.kept + 1, 0);
        self.accepted_checks.clone_from(&trial.accepted_checks);
    }

    /// It has reached the target or, with none, beaten the baseline.
    pub fn has_succeeded(&self, rules: &Optimize) -> bool {
        if rules.target.is_some() { rules.reaches_target(self.best.score) } else { self.kept > 0 }
    }

    pub fn summary(&self, rules: &Optimize) -> SearchSummary {
        SearchSummary {
            baseline: self.baseline,
            best: self.best.score,
            best_iteration: self.best.iteration,
            gain: rules.gain(self.best.score, self.baseline),
            kept: self.kept,
        }
    }
}

/// How far an optimization has come.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SearchSummary {
    pub baseline: f64,
    pub best: f64,
    /// Null while the baseline is the best.
    pub best_iteration: Option<u64>,
    /// Of the best over the baseline, as a share of the baseline.
    pub gain: Option<f64>,
    /// How many steps were kept.
    pub kept: u64,
}

impl std::fmt::Display for SearchSummary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (baseline, best) = (figure(self.baseline), figure(self.best));
        match (self.kept, self.gain) {
            (0, _) => write!(f, "the baseline of {baseline} is still the best"),
            (_, Some(gain)) if gain > 0.0 => write!(f, "from {baseline} to {best}, {:.1}% better", gain * 100.0),
            _ => write!(f, "from {baseline} to {best}"),
        }
    }
}

/// A row of the table of scores.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Score {
    /// Null for the baseline.
    pub iteration: Option<u64>,
    #[serde(flatten)]
    pub trial: Trial,
}

impl Score {
    pub const COLUMNS: [&str; 9] =
        ["iteration", "outcome", "score", "against", "gain", "samples", "best_samples", "commit", "reason"];

    pub fn outcome(&self) -> &'static str {
        if self.iteration.is_some() { self.trial.outcome() } else { "baseline" }
    }

    /// At full precision, under [`Score::COLUMNS`].
    pub fn cells(&self) -> [String; 9] {
        let Trial { reason, score, against, gain, samples, best_samples, commit, .. } = &self.trial;
        let numbers = |numbers: &[f64]| numbers.iter().map(f64::to_string).collect::<Vec<_>>().join(" ");
        [
            self.iteration.map(|iteration| iteration.to_string()).unwrap_or_default(),
            self.outcome().into(),
            numbers(score.as_slice()),
            numbers(against.as_slice()),
            numbers(gain.as_slice()),
            numbers(samples),
            numbers(best_samples),
            commit.clone().unwrap_or_default(),
            reason.clone(),
        ]
    }

    pub fn of_baseline(best: Best) -> Score {
        let trial =
            Trial { kept: true, score: Some(best.score), samples: best.samples, ..Trial::unmeasured("the baseline") };
        Score { iteration: None, trial }
    }
}

/// A score for people: five significant digits, and never an exponent.
pub fn figure(score: f64) -> String {
    if score.abs() >= 1e4 {
        return format!("{score:.0}");
    }
    format!("{score:.4e}").parse().unwrap_or(score).to_string()
}
