//! The events of a run of episodes, and their fold.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Aggregate, Evaluator, Lesson, Memory, MemoryRules, Reward, Signal, Standing, Test};
use crate::domain::files::ActChange;
use crate::domain::run::{Ending, Status};
use crate::domain::step::Step;
use crate::domain::time::Period;
use crate::domain::usage::Usage;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReflexionBegin {
    pub evaluator: Option<Evaluator>,
    pub memory: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EpisodeBegin {
    pub episode: u64,
    pub run_id: String,
    pub epoch: u64,
    pub evaluator_version: Option<String>,
}

/// A finished episode.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Episode {
    pub episode: u64,
    /// The child run, which has the steps.
    pub run_id: String,
    pub epoch: u64,
    pub evaluator_version: Option<String>,
    pub status: Status,
    pub stop: Option<String>,
    pub reason: String,
    pub iterations: u64,
    pub signal: Signal,
    /// The signal's aggregate. Null if the episode is unbacked.
    pub score: Option<Aggregate>,
    pub reward: Option<Reward>,
    /// The lesson that was stored.
    pub lesson: Option<Lesson>,
    /// With evaluating and reflecting, as are the cost and the duration.
    pub tokens: u64,
    pub cost_usd: Option<f64>,
    pub duration: Period,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EpisodeEnd {
    #[serde(flatten)]
    pub episode: Episode,
    /// `rubric_threshold` holds now.
    pub converged: bool,
    pub usage: Usage,
    /// A hook's question for a person.
    pub escalate: Option<String>,
    pub legacy: Legacy,
}

/// What the outer run takes over from an episode.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Legacy {
    pub last_step: Option<Arc<Step>>,
    pub last_check: Option<(Arc<str>, bool)>,
    pub attempts: Vec<String>,
    pub files: Option<Arc<ActChange>>,
    /// The checkpoint of the files as the episode left them.
    pub checkpoint: Option<String>,
    pub ran_approved: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LessonDecision {
    pub episode: u64,
    pub stored: bool,
    pub reason: String,
    pub lesson: Option<String>,
    pub provenance: Option<String>,
}

words! {
    pub enum Succession {
        Promoted = "promoted",
        Rejected = "rejected",
        Unchanged = "unchanged",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EpochBoundary {
    /// The new epoch.
    pub epoch: u64,
    pub outcome: Succession,
    pub reason: String,
    /// The test that a rejected candidate failed. Null if it could not be scored.
    pub test: Option<Test>,
    pub candidate: Option<Evaluator>,
    pub incumbent_agreement: Option<f64>,
    pub candidate_agreement: Option<f64>,
    /// The version that serves in the new epoch.
    pub evaluator_version: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReflexionEnd {
    #[serde(flatten)]
    pub ending: Ending,
    #[serde(flatten)]
    pub summary: LearningSummary,
}

/// What a run of episodes adds to a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LearningSummary {
    /// How many have finished.
    pub episodes: u64,
    pub epochs: u64,
    /// Null until an episode is backed.
    pub best_score: Option<f64>,
    pub evaluator_version: Option<String>,
    pub lessons_stored: u64,
}

/// The state of a run of episodes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Learning {
    pub standing: Standing,
    pub epochs: u64,
    pub evaluator: Option<Evaluator>,
    /// Empty if the memory has a name, and so lives in the store.
    pub memory: Memory,
}

impl Learning {
    pub fn close_episode(&mut self, episode: &Episode, rules: &MemoryRules) {
        self.standing.count(episode.score);
        self.standing.lessons_stored += u64::from(episode.lesson.is_some());
        if rules.name.is_none() {
            self.memory.close_episode(episode.lesson.as_ref(), rules.max_lessons);
        }
    }

    pub fn cross(&mut self, boundary: &EpochBoundary) {
        self.epochs = boundary.epoch;
        self.standing.evaluator_updates += u64::from(boundary.candidate.is_some());
        if boundary.outcome == Succession::Promoted {
            self.evaluator.clone_from(&boundary.candidate);
        }
    }

    pub fn evaluator_version(&self) -> Option<String> {
        self.evaluator.as_ref().map(|evaluator| evaluator.version.clone())
    }

    pub fn summary(&self) -> LearningSummary {
        LearningSummary {
            episodes: self.standing.episodes,
            epochs: self.epochs,
            best_score: self.standing.best(),
            evaluator_version: self.evaluator_version(),
            lessons_stored: self.standing.lessons_stored,
        }
    }
}
