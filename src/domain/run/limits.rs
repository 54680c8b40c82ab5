//! The stop conditions.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::state::push_bounded;
use super::{Ending, Run};
use crate::domain::call::Allowance;
use crate::domain::spec::forms::OrOff::{Off, On};
use crate::domain::spec::{Condition, Stop};
use crate::domain::step::Step;
use crate::domain::{checks, text};

/// How many of the workspace's states `stalled` remembers, besides the first.
const REMEMBERED_STATES: usize = 32;

/// What the conditions need to know of recent steps.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Streaks {
    pub act_failures: u32,
    pub stalls: u32,
    states: Vec<String>,
    /// The fingerprints that `no_progress` counts; `None` where a step lacks the value.
    values: Vec<Option<String>>,
    last_step_tokens: u64,
}

impl Streaks {
    pub(super) fn count(&mut self, stop: &Stop, step: &Step) {
        self.last_step_tokens = step.tokens;
        if !step.act_skipped {
            self.act_failures = if step.failed { self.act_failures + 1 } else { 0 };
        }
        if let Some(files) = step.files.as_ref().filter(|files| !files.unwatched) {
            let seen = files.state.as_ref().is_none_or(|state| self.states.contains(state));
            self.stalls = if seen { self.stalls + 1 } else { 0 };
            push_bounded(&mut self.states, files.state.clone().unwrap_or_default(), REMEMBERED_STATES);
        }
        if let Some(rule) = stop.no_progress() {
            push_bounded(&mut self.values, fingerprint_at(step, &rule.key), rule.window);
        }
    }

    pub(super) fn forgive(&mut self) {
        *self = Streaks { states: std::mem::take(&mut self.states), ..Streaks::default() };
    }

    fn most_repeats(&self, window: usize) -> usize {
        let mut counts = HashMap::new();
        for value in self.values.iter().rev().take(window).flatten() {
            *counts.entry(value).or_insert(0) += 1;
        }
        counts.into_values().max().unwrap_or(0)
    }
}

fn fingerprint_at(step: &Step, pointer: &str) -> Option<String> {
    match (pointer, &step.detail) {
        ("/observation", _) => Some(text::fingerprint(&step.observation)),
        ("/detail", Some(detail)) => Some(text::fingerprint(&checks::without_noise(detail).into())),
        _ => serde_json::json!(step).pointer(pointer).map(text::fingerprint),
    }
}

impl Run {
    /// The first condition that fires.
    pub(super) fn limit_reached(&self) -> Option<Ending> {
        self.stop().0.iter().find_map(|condition| Some(Ending::stopped(condition.key(), self.fires(condition)?)))
    }

    fn fires(&self, condition: &Condition) -> Option<String> {
        let (iterations, streaks) = (self.state.iterations, &self.state.streaks);
        match condition {
            Condition::MaxIterations(On(limit)) => {
                (iterations >= limit.get()).then(|| format!("reached max iterations ({iterations}/{limit})"))
            }
            Condition::ActFailures(On(limit)) => (streaks.act_failures >= limit.get())
                .then(|| format!("too many failed acts in a row ({}/{limit})", streaks.act_failures)),
            Condition::Stalled(On(limit)) => (streaks.stalls >= limit.get()).then(|| {
                format!("stalled: acts keep leaving the files in a state they had been in ({}/{limit})", streaks.stalls)
            }),
            Condition::TokenBudget(On(limit)) => {
                let used = self.usage().tokens;
                (used >= limit.get()).then(|| format!("token budget exhausted ({used}/{limit})"))
            }
            Condition::CostBudget(On(limit)) => {
                let used = self.usage().priced_usd?;
                (used >= *limit).then(|| format!("cost budget exhausted (${used}/${limit})"))
            }
            Condition::Timeout(On(limit)) => {
                (self.elapsed() >= *limit).then(|| format!("timed out ({}/{limit})", self.elapsed()))
            }
            Condition::NoProgress(On(rule)) => {
                let repeats = streaks.most_repeats(rule.window);
                (repeats >= rule.repeat).then(|| {
                    format!(
                        "no progress: the same {} {repeats} times in the last {} steps",
                        &rule.key[1..],
                        rule.window
                    )
                })
            }
            Condition::StepTokens(On(limit)) => (streaks.last_step_tokens > limit.get())
                .then(|| format!("one step used too many tokens ({}/{limit})", streaks.last_step_tokens)),
            // It pauses instead of stopping, and only if nothing else fires.
            Condition::EscalateAfter(_) => None,
            Condition::Patience(On(limit)) => {
                let steps = self.state.search.as_ref().filter(|_| !self.state.work.sent_back)?.steps_without_gain;
                (steps >= limit.get()).then(|| format!("no gain in {steps} steps in a row"))
            }
            Condition::MaxEpisodes(_)
            | Condition::RubricThreshold(_)
            | Condition::ScorePlateau(_)
            | Condition::ReflectionBudget(_)
            | Condition::EvaluatorUpdateBudget(_) => self.state.learning.as_ref()?.standing.fires(condition),
            Condition::MaxIterations(Off)
            | Condition::ActFailures(Off)
            | Condition::Stalled(Off)
            | Condition::TokenBudget(Off)
            | Condition::CostBudget(Off)
            | Condition::Timeout(Off)
            | Condition::NoProgress(Off)
            | Condition::Patience(Off)
            | Condition::StepTokens(Off) => None,
        }
    }

    /// Whether `escalate_after` wants a person now.
    pub(super) fn escalation_is_due(&self) -> bool {
        let iterations = self.state.iterations;
        self.stop()
            .escalate_after()
            .is_some_and(|every| iterations.is_multiple_of(every.get()) && self.state.escalated_at != iterations)
    }

    /// What a call may still spend.
    pub(super) fn allowance(&self) -> Allowance {
        let (stop, used) = (self.stop(), self.usage());
        let in_run = stop.token_budget().map(|limit| limit.get().saturating_sub(used.tokens));
        let in_step = stop
            .step_tokens()
            .map(|limit| limit.get().saturating_add(1).saturating_sub(self.state.work.usage().tokens));
        Allowance {
            tokens: in_run.into_iter().chain(in_step).min(),
            cost_usd: stop.cost_budget().map(|limit| (limit - used.priced_usd.unwrap_or(0.0)).max(0.0)),
            time: stop.timeout().map(|limit| limit.0.saturating_sub(self.elapsed().0)),
        }
    }
}
