//! A lesson before it is stored: the steps that it may cite, and whether it does.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Signal;
use crate::domain::step::Step;
use crate::domain::{checks, text};

/// The most of any one field of a step that `reflect` is shown.
const SHOWN_BYTES: usize = 4 << 10;

/// A step as `reflect` sees it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SignedStep {
    pub signature: String,
    pub iteration: u64,
    pub action: Value,
    pub observation: Value,
    pub failed: bool,
    pub goal_met: bool,
    pub detail: Option<String>,
    pub score: Option<f64>,
}

impl SignedStep {
    /// How many of an episode's last steps are shown.
    pub const SHOWN: u64 = 32;

    pub fn new(episode: u64, step: &Step) -> SignedStep {
        let Step { iteration, action, observation, failed, goal_met, detail, score, .. } = step;
        SignedStep {
            signature: text::fingerprint(&json!([episode, iteration, goal_met, detail, observation])),
            iteration: *iteration,
            action: bounded(action),
            observation: bounded(observation),
            failed: *failed,
            goal_met: *goal_met,
            detail: detail.as_deref().map(|detail| text::clip(detail, SHOWN_BYTES).into()),
            score: *score,
        }
    }
}

fn bounded(value: &Value) -> Value {
    let whole = text::of_value(value);
    if whole.len() <= SHOWN_BYTES { value.clone() } else { text::clip(&whole, SHOWN_BYTES).into() }
}

/// What `reflect` offers.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Draft {
    pub lesson: Option<String>,
    pub provenance: Option<String>,
}

impl Draft {
    /// The lesson that needs no hook: what the last failing check said.
    pub fn from_checks(steps: &[SignedStep]) -> Draft {
        let failing = steps.iter().rev().filter(|step| !step.goal_met);
        let mut said = failing.filter_map(|step| Some((step, step.detail.as_deref()?.trim())));
        let Some((step, detail)) = said.find(|(_, detail)| !detail.is_empty()) else { return Draft::default() };
        let gist = if detail.len() <= 400 { detail } else { checks::headline(detail) };
        let lesson = format!("An earlier attempt failed the check with: {}", text::one_line(gist, 400));
        Draft { lesson: Some(lesson), provenance: Some(step.signature.clone()) }
    }

    /// The step that supports the lesson, or why none does. The hook's own word for it counts for nothing.
    pub fn support<'a>(&self, steps: &'a [SignedStep], signal: &Signal) -> Result<&'a SignedStep, &'static str> {
        if self.lesson.as_deref().is_none_or(|lesson| lesson.trim().is_empty()) {
            return Err("the lesson is blank");
        }
        if !signal.backed {
            return Err("the episode is unbacked: no verify stands behind it");
        }
        let cited = steps.iter().find(|step| Some(&step.signature) == self.provenance.as_ref());
        cited.ok_or("its provenance is not the signature of any step of this episode")
    }
}
