//! The record of one iteration.

use std::collections::BTreeMap;
use std::ops::Not;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::checks::TestCounts;
use super::files::ActChange;
use super::optimize::Trial;
use super::time::Period;
use super::usage::Usage;

/// One pass of gather, gate, act and verify.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Step {
    pub iteration: u64,
    /// Null for an ungated prompt, which is kept with the output.
    #[schema(value_type = Value)]
    pub action: Arc<Value>,
    #[schema(value_type = Value)]
    pub observation: Arc<Value>,
    /// The act failed.
    pub failed: bool,
    pub goal_met: bool,
    /// What verify found.
    pub detail: Option<Arc<str>>,
    pub score: Option<f64>,
    pub tokens: u64,
    /// Null when unknown.
    pub cost_usd: Option<f64>,
    /// Active seconds.
    pub duration: Period,

    #[serde(skip_serializing_if = "is_zero")]
    pub cache_read_tokens: u64,
    /// The part of the cost that is known, when the whole is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priced_usd: Option<f64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub components: BTreeMap<String, f64>,
    /// No act ran: the action was null, or a person did not approve it.
    #[serde(skip_serializing_if = "Not::not")]
    pub act_skipped: bool,
    /// Verify did not run, or replied `backed: false`.
    #[serde(skip_serializing_if = "Not::not")]
    pub unbacked: bool,
    /// Verify passed, but the pass did not count; `detail` says why.
    #[serde(skip_serializing_if = "Not::not")]
    pub vetoed: bool,
    /// A hook's question for a person.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub escalate: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tests: Option<TestCounts>,
    /// What the act did to the workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<Arc<ActChange>>,
    /// The checkpoint of the files as a passing verify left them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verified: Option<String>,
    /// Under `optimize`: whether it was kept, and how it measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial: Option<Box<Trial>>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Step {
    pub fn usage(&self) -> Usage {
        Usage {
            tokens: self.tokens,
            cache_read_tokens: self.cache_read_tokens,
            priced_usd: self.cost_usd.or(self.priced_usd),
            unpriced: self.cost_usd.is_none() && (self.tokens > 0 || self.priced_usd.is_some()),
        }
    }
}
