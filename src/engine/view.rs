//! A run as clients see it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Engine;
use crate::domain::decision::Decision;
use crate::domain::run::{Intent, Run, Stage, Status};
use crate::domain::spec::Spec;
use crate::domain::step::Step;
use crate::domain::time::{Period, Time};

/// One execution of a spec.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Run)]
pub struct RunView {
    pub id: String,
    pub status: Status,
    /// The name of the condition that ended it; `goal_met` on a pass.
    pub stop: Option<String>,
    /// Why it is waiting, paused or ended.
    pub reason: Option<String>,
    pub iterations: u64,
    /// Uncached input, cache writes and output.
    pub tokens_used: u64,
    pub cache_read_tokens: u64,
    /// Null when any part of it is unknown.
    pub cost_usd: Option<f64>,
    /// Active seconds.
    pub elapsed: Period,
    /// The open decision.
    pub pending: Option<Decision>,
    pub last_step: Option<Arc<Step>>,
    /// Whether verify passed before the first act. Null if it was not tried.
    pub baseline_passed: Option<bool>,
    /// What a running run was doing when it last saved its work.
    pub stage: Option<Stage>,
    /// A pause or cancel that its owner has yet to carry out.
    pub requested: Option<Intent>,
    /// When a waiting run goes on.
    pub waiting_until: Option<Time>,
    /// Set while a run that needs a person's shell has nothing to drive it: the command that will.
    pub resume_command: Option<String>,
    /// Where its hooks work.
    #[schema(value_type = Option<String>)]
    pub workspace: Option<PathBuf>,
    /// The branch that holds a worktree's result.
    pub branch: Option<String>,
    pub url: String,
    pub warnings: Vec<String>,
    pub labels: BTreeMap<String, String>,
    /// With defaults filled in, the limits now in force, and secrets masked.
    pub spec: Spec,
    pub started_by: String,
    /// The `seq` of its last event.
    pub seq: u64,
    pub created_at: Time,
    pub ended_at: Option<Time>,
}

impl Engine {
    pub fn view(&self, run: &Run) -> RunView {
        let (state, usage, id) = (run.state(), run.usage(), run.id());
        let needs_driver = run.origin.lane.is_shell() && matches!(state.status, Status::Queued | Status::Waiting);
        RunView {
            id: id.into(),
            status: state.status,
            stop: state.stopped_by.clone(),
            reason: state.reason.clone(),
            iterations: state.iterations,
            tokens_used: usage.tokens,
            cache_read_tokens: usage.cache_read_tokens,
            cost_usd: usage.cost_usd(),
            elapsed: run.elapsed(),
            pending: run.pending().cloned(),
            last_step: state.last_step.clone(),
            baseline_passed: state.baseline.as_ref().map(|baseline| baseline.passed),
            stage: (state.status == Status::Running).then_some(state.work.stage),
            requested: state.requested.as_ref().map(|requested| requested.intent),
            waiting_until: state.due.filter(|_| state.status == Status::Waiting),
            resume_command: needs_driver.then(|| format!("loopgate resume {id}")),
            workspace: state.place.as_ref().map(|place| place.dir.clone()),
            branch: state.place.as_ref().and_then(|place| place.branch.clone()),
            url: self.url(&format!("runs/{id}")),
            warnings: state.warnings.clone(),
            labels: run.spec.labels.clone(),
            spec: Spec { id: Some(id.into()), stop: run.stop().clone(), ..run.spec.masked() },
            started_by: run.origin.started_by.clone(),
            seq: run.seq(),
            created_at: run.origin.created_at,
            ended_at: state.ended_at,
        }
    }
}
