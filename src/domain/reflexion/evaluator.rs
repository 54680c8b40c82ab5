//! Evaluators, and the three tests that one must pass to replace another.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::domain::spec::Hook;
use crate::domain::text;

/// The evaluator's score for an episode. It can be passed on, but not read.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
pub struct Reward(f64);

impl From<f64> for Reward {
    fn from(score: f64) -> Self {
        Reward(score)
    }
}

/// The evaluator hook with one rubric.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Evaluator {
    /// A hash of the hook and the rubric.
    pub version: String,
    /// The epoch in which it began to serve.
    pub epoch: u64,
    pub rubric: Value,
}

impl Evaluator {
    pub(super) fn new(hook: &Hook, rubric: &Value, epoch: u64) -> Evaluator {
        // The version is shown, so it must not be a hash of a secret.
        let mut hook = hook.clone();
        hook.mask();
        Evaluator { version: text::fingerprint(&json!([hook, rubric])), epoch, rubric: rubric.clone() }
    }
}

/// An outcome whose right score is known.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Probe {
    pub id: String,
    /// What the evaluator is shown.
    pub outcome: Value,
    /// The right score. It reaches no hook.
    pub gold: f64,
    #[serde(default)]
    pub fold: Fold,
    /// A candidate may not do worse on this one.
    #[serde(default)]
    pub critical: bool,
}

/// The label of a group of probes. Default: 0.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "a whole number or text")]
pub enum Fold {
    Number(i64),
    Name(String),
}

impl Default for Fold {
    fn default() -> Self {
        Fold::Number(0)
    }
}

/// A probe, as both evaluators scored it.
pub struct Scored<'a> {
    pub probe: &'a Probe,
    pub incumbent: f64,
    pub candidate: f64,
}

words! {
    pub enum Test {
        /// It must agree better by more than `epsilon` on the measuring fold.
        Margin = "margin",
        /// It must not agree worse by more than `delta` on any fold.
        Folds = "folds",
        /// It must not be further off on any critical probe.
        Critical = "critical",
    }
}

/// How a candidate fared against the incumbent.
#[derive(Debug, Clone, PartialEq)]
pub struct Contest {
    /// On the measuring fold.
    pub incumbent_agreement: f64,
    pub candidate_agreement: f64,
    /// The first test that the candidate failed, and how.
    pub failure: Option<(Test, String)>,
}

impl Contest {
    /// `epoch` picks the measuring fold; without one, all probes measure.
    pub fn hold(probes: &[Scored], epoch: Option<u64>, epsilon: f64, delta: f64) -> Contest {
        let folds: Vec<&Fold> = probes.iter().map(|one| &one.probe.fold).collect::<BTreeSet<_>>().into_iter().collect();
        let measuring =
            epoch.and_then(|epoch| folds.get(usize::try_from(epoch.checked_rem(folds.len() as u64)?).ok()?));
        let on = |fold: Option<&Fold>| {
            agreements(probes.iter().filter(|one| fold.is_none_or(|fold| one.probe.fold == *fold)))
        };
        let (incumbent, candidate) = on(measuring.copied());

        let margin = || {
            let wins = candidate > incumbent + epsilon;
            (!wins)
                .then(|| format!("its agreement of {candidate:.4} does not beat {incumbent:.4} by more than {epsilon}"))
        };
        let worse_fold = || {
            let (fold, (incumbent, candidate)) =
                folds.iter().map(|fold| (fold, on(Some(fold)))).find(|(_, (old, new))| *new < old - delta)?;
            Some(format!("on fold {} its agreement falls from {incumbent:.4} to {candidate:.4}", json!(fold)))
        };
        let worse_probe = || {
            let worse = |one: &&Scored| one.probe.critical && error(one, one.candidate) > error(one, one.incumbent);
            Some(format!("it is further off on the critical probe `{}`", probes.iter().find(worse)?.probe.id))
        };
        let failure = margin()
            .map(|why| (Test::Margin, why))
            .or_else(|| Some((Test::Folds, worse_fold()?)))
            .or_else(|| Some((Test::Critical, worse_probe()?)));
        Contest { incumbent_agreement: incumbent, candidate_agreement: candidate, failure }
    }
}

fn error(scored: &Scored, score: f64) -> f64 {
    (score - scored.probe.gold).powi(2)
}

/// The incumbent's and the candidate's. They stay finite, as the journal needs, whatever was scored.
fn agreements<'a>(probes: impl Iterator<Item = &'a Scored<'a>>) -> (f64, f64) {
    let (count, incumbent, candidate) = probes.fold((0.0, 0.0, 0.0), |(count, incumbent, candidate), one| {
        (count + 1.0, incumbent + error(one, one.incumbent), candidate + error(one, one.candidate))
    });
    let agreement = |sum: f64| (-sum / count).max(f64::MIN);
    (agreement(incumbent), agreement(candidate))
}
