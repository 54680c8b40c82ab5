//! A run as clients see it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Engine;
use crate::domain::decision::Decision;
use crate::domain::optimize::SearchSummary;
use crate::domain::run::{Intent, Run, Stage, Status, outer_id};
use crate::domain::spec::Spec;
use crate::domain::step::Step;
use crate::domain::time::{Period, Time};
use crate::domain::wording::{count, spending};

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
    /// Under `reflexion`: how many episodes have finished.
    pub episodes: Option<u64>,
    pub epochs: Option<u64>,
    /// The best score of a backed episode, or under `optimize` the best measured.
    pub best_score: Option<f64>,
    pub evaluator_version: Option<String>,
    /// The id of the episode under way.
    pub current_episode: Option<String>,
    /// For an episode, the id of its outer run.
    pub episode_of: Option<String>,
    /// Under `optimize`, once the baseline is measured.
    pub optimize: Option<SearchSummary>,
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
        let mut spec = Spec { id: Some(outer_id(id).into()), ..run.spec.masked() };
        spec.limits_mut().clone_from(run.stop());
        let learned = run.learned();
        let optimize =
            state.search.as_ref().zip(run.spec.optimize.as_ref()).map(|(search, rules)| search.summary(rules));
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
            resume_command: needs_driver.then(|| format!("loopgate resume {}", outer_id(id))),
            workspace: state.place.as_ref().map(|place| place.dir.clone()),
            branch: state.place.as_ref().and_then(|place| place.branch.clone()),
            episodes: learned.as_ref().map(|learned| learned.episodes),
            epochs: learned.as_ref().map(|learned| learned.epochs),
            best_score: learned
                .as_ref()
                .and_then(|learned| learned.best_score)
                .or(optimize.as_ref().map(|search| search.best)),
            evaluator_version: learned.and_then(|learned| learned.evaluator_version),
            current_episode: run.open_episode(),
            episode_of: run.origin.episode.as_ref().map(|_| outer_id(id).into()),
            optimize,
            url: self.url(&format!("runs/{id}")),
            warnings: state.warnings.clone(),
            labels: run.spec.labels.clone(),
            spec,
            started_by: run.origin.started_by.clone(),
            seq: run.seq(),
            created_at: run.origin.created_at,
            ended_at: state.ended_at,
        }
    }
}

impl RunView {
    pub fn totals(&self) -> String {
        let parts = [count(self.iterations, "iteration"), self.elapsed.to_string()];
        let episodes = self.episodes.map(|episodes| count(episodes, "episode"));
        episodes
            .into_iter()
            .chain(parts)
            .chain(spending(self.tokens_used, self.cost_usd))
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// A value that lets the run go on, for the limits that a resume does not start counting afresh.
    pub fn higher_limit(&self, stop: &str) -> Option<String> {
        let limits = self.spec.limits();
        Some(match stop {
            "max_iterations" => self.iterations.saturating_mul(2).to_string(),
            "max_episodes" => self.episodes?.saturating_mul(2).to_string(),
            "reflection_budget" => limits.reflection_budget()?.get().saturating_mul(2).to_string(),
            "evaluator_update_budget" => limits.evaluator_update_budget()?.get().saturating_mul(2).to_string(),
            "score_plateau" => "false".into(),
            "token_budget" => self.tokens_used.saturating_add(limits.token_budget()?.get()).to_string(),
            "cost_budget" => {
                format!("{:.2}", self.cost_usd.unwrap_or(*limits.cost_budget()?) + limits.cost_budget()?.max(0.01))
            }
            "timeout" => format!("{}s", (self.elapsed.0 + limits.timeout()?.0).as_secs() + 1),
            _ => return None,
        })
    }
}
