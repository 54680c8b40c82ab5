//! Reflexion: episodes that leave lessons for the next.
//!
//! An episode gives two signals. Verify's [`Signal`] decides convergence and whether a lesson is
//! admitted. The evaluator's [`Reward`] is read by `reflect` alone: [`Standing`] accepts only an
//! [`Aggregate`], which only a signal can make.

mod convergence;
mod evaluator;
mod lesson;
mod memory;
mod record;
mod signal;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

pub use self::convergence::{Plateau, Standing, Threshold};
pub use self::evaluator::{Contest, Evaluator, Fold, Probe, Reward, Scored, Test};
pub use self::lesson::{Draft, SignedStep};
pub use self::memory::{Deposit, Lesson, Memory, MemoryRules};
pub use self::record::*;
pub use self::signal::{Aggregate, Signal};
use super::input::{Invalid, require};
use super::spec::forms::OrOff;
use super::spec::{Condition, Hook, Stop};

/// Runs the rest of the spec as episodes, and carries lessons from one to the next.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Reflexion {
    /// Draws a lesson from an episode. Default: the act's agent, else the failing check's words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reflect: Option<Hook>,
    /// The components of verify's reply that count. The lowest of them and the score is the episode's score.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub axes: Vec<String>,
    /// The episodes' inputs, taken in turn.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<Value>,
    /// Scores an outcome against the rubric. Only `reflect` reads the score.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evaluator: Option<Hook>,
    /// Any JSON, for the evaluator.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub rubric: Value,
    /// Asked for a better rubric at each epoch's end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub propose_rubric: Option<Hook>,
    /// The probes on which a proposed rubric must beat the present one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub held_out: Vec<Probe>,
    /// Episodes in an epoch; at least 2.
    pub epoch_len: u64,
    /// By how much a candidate must agree better on the measuring fold.
    pub epsilon: f64,
    /// By how much a candidate may agree worse on any fold.
    pub delta: f64,
    pub memory: MemoryRules,
    /// Limits over all episodes. Default: `max_episodes = 5`, and success on one perfect score.
    pub stop: Stop,
}

impl Default for Reflexion {
    fn default() -> Self {
        Reflexion {
            reflect: None,
            axes: Vec::new(),
            tasks: Vec::new(),
            evaluator: None,
            rubric: Value::Null,
            propose_rubric: None,
            held_out: Vec::new(),
            epoch_len: 4,
            epsilon: 0.02,
            delta: 0.0,
            memory: MemoryRules::default(),
            stop: Stop::default(),
        }
    }
}

impl Reflexion {
    pub fn fill_defaults(&mut self) {
        self.stop.set_default(Condition::MaxEpisodes(OrOff::On(NonZeroU64::new(5).expect("5 is above 0"))));
        self.stop.set_default(Condition::RubricThreshold(OrOff::On(Threshold::default())));
    }

    pub fn hooks(&self) -> impl Iterator<Item = (&'static str, &Hook)> {
        let hooks = [
            ("reflexion.reflect", &self.reflect),
            ("reflexion.evaluator", &self.evaluator),
            ("reflexion.propose_rubric", &self.propose_rubric),
        ];
        hooks.into_iter().filter_map(|(field, hook)| Some((field, hook.as_ref()?)))
    }

    pub fn hooks_mut(&mut self) -> impl Iterator<Item = &mut Hook> {
        [&mut self.reflect, &mut self.evaluator, &mut self.propose_rubric].into_iter().flatten()
    }

    /// The input of an episode, if there are tasks.
    pub fn task(&self, episode: u64) -> Option<&Value> {
        self.tasks.get(usize::try_from(episode.checked_rem(self.tasks.len() as u64)?).ok()?)
    }

    /// The evaluator that `rubric` makes, serving from `epoch`.
    pub fn evaluator_with(&self, rubric: &Value, epoch: u64) -> Option<Evaluator> {
        self.evaluator.as_ref().map(|hook| Evaluator::new(hook, rubric, epoch))
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        require(self.epoch_len >= 2, "epoch_len", "must be at least 2, so that an evaluator stays fixed for a while")?;
        require(self.epsilon > 0.0, "epsilon", "must be above 0, so that a tie never replaces the evaluator")?;
        require(self.delta >= 0.0, "delta", "cannot be negative")?;
        require(
            self.propose_rubric.is_none() || (self.evaluator.is_some() && !self.held_out.is_empty()),
            "propose_rubric",
            "needs an `evaluator`, and `held_out` probes on which to test what it proposes",
        )?;
        require(self.held_out.len() <= 1000, "held_out", "holds at most 1,000 probes")?;
        let tasks: HashSet<_> =
            self.tasks.iter().map(|task| super::text::of_value(task.get("id").unwrap_or(task))).collect();
        let mut seen = HashSet::new();
        for (index, probe) in self.held_out.iter().enumerate() {
            let field = format!("held_out.{index}.id");
            require(seen.insert(&probe.id), &field, "is a duplicate: another probe has this id")?;
            require(!tasks.contains(probe.id.as_str()), &field, "is also a task's id, so the probe is not held out")?;
        }
        self.memory.validate().map_err(|invalid| invalid.under("memory"))?;
        Self::validate_limits(&self.stop).map_err(|invalid| invalid.under("stop"))
    }

    /// Checks limits over all episodes.
    pub fn validate_limits(stop: &Stop) -> Result<(), Invalid> {
        for condition in &stop.0 {
            let is_budget =
                matches!(condition, Condition::TokenBudget(_) | Condition::CostBudget(_) | Condition::Timeout(_));
            let why = "limits one episode, not the run of episodes, whose limits are `max_episodes`, \
                       `rubric_threshold`, `score_plateau` and the budgets";
            require(is_budget || condition.counts_episodes(), condition.key(), why)?;
        }
        let always_on = !stop.0.contains(&Condition::MaxEpisodes(OrOff::Off));
        require(always_on, "max_episodes", "cannot be turned off, because every loop must stop; raise it instead")?;
        stop.rubric_threshold().map_or(Ok(()), Threshold::validate).map_err(|e| e.under("rubric_threshold"))?;
        stop.score_plateau().map_or(Ok(()), Plateau::validate).map_err(|e| e.under("score_plateau"))?;
        stop.validate()
    }
}
