//! What verify says of an episode.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::call::Reply;
use crate::domain::input::{Invalid, require};
use crate::domain::step::Step;

/// An episode's last verify.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Signal {
    pub score: f64,
    pub components: BTreeMap<String, f64>,
    /// False if verify never ran, or replied `backed: false`.
    pub backed: bool,
}

/// The lowest of a backed signal's score and its declared axes.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
pub struct Aggregate(f64);

impl Aggregate {
    pub fn get(self) -> f64 {
        self.0
    }
}

impl Signal {
    /// `None` for a step in which verify did not run.
    pub fn of(step: &Step) -> Option<Signal> {
        // A person's refusal is such a step's observation, where a null action leaves none.
        let refused = step.act_skipped && !step.observation.is_null();
        let score = if step.vetoed { 0.0 } else { step.score.unwrap_or(f64::from(u8::from(step.goal_met))) };
        (!refused).then(|| Signal { score, components: step.components.clone(), backed: !step.unbacked })
    }

    /// Refuses a reply of verify that cannot be a signal.
    pub fn check(reply: &Reply) -> Result<(), Invalid> {
        let (fits, why) = (|value: &f64| (0.0..=1.0).contains(value), "must be between 0 and 1 in an episode");
        require(reply.score.iter().all(fits), "score", why)?;
        let mut components = reply.components.iter().flatten();
        components
            .try_for_each(|(name, value)| require(fits(value), "", why).map_err(|e| e.under(name).under("components")))
    }

    /// `None` if it is unbacked.
    pub fn aggregate(&self, axes: &[String]) -> Option<Aggregate> {
        let on_axes = axes.iter().map(|axis| self.components.get(axis).copied().unwrap_or(0.0));
        self.backed.then(|| Aggregate(on_axes.fold(self.score, f64::min)))
    }
}
