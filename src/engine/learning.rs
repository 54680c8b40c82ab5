//! What people read of outer loops: episodes, lessons, evaluators, memories and scores.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Engine, Error, Result};
use crate::domain::optimize::Score;
use crate::domain::reflexion::{Episode, EpochBoundary, Evaluator, Lesson, Memory, Succession};
use crate::domain::text;
use crate::store::{self, Page, StoredRun, Window};

/// A memory that runs share by naming it.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct NamedMemory {
    pub name: String,
    #[serde(flatten)]
    pub memory: Memory,
}

impl Engine {
    /// A run's finished episodes, in order.
    pub async fn episodes(&self, id: &str, window: Window) -> Result<Page<Episode>> {
        let run = self.load_run(id).await?;
        self.outer_events(&run, "episode_end", window).await
    }

    /// A run without episodes has none, and its journal may be too long to look through.
    async fn outer_events<T: DeserializeOwned>(&self, run: &StoredRun, kind: &str, window: Window) -> Result<Page<T>> {
        match run.spec.reflexion {
            Some(_) => Ok(self.store.read().await?.payloads(run.key, kind, window).await?),
            None => Ok(Page::empty()),
        }
    }

    /// What a run's next episode would be told: the lessons that its memory holds now, oldest first.
    pub async fn lessons(&self, id: &str) -> Result<Vec<Lesson>> {
        let run = self.load_run(id).await?;
        let memory = match run.spec.reflexion.as_ref().and_then(|reflexion| reflexion.memory.name.as_ref()) {
            Some(name) => self.store.read().await?.memory(name).await?,
            None => run.state().learning.as_ref().map(|learning| learning.memory.clone()),
        };
        Ok(memory.unwrap_or_default().lessons)
    }

    /// Every evaluator that has served in a run, in order.
    pub async fn evaluators(&self, id: &str) -> Result<Vec<Evaluator>> {
        let run = self.load_run(id).await?;
        let first = run.spec.reflexion.as_ref().and_then(|reflexion| reflexion.evaluator_with(&reflexion.rubric, 0));
        let all = Window::first(u32::MAX as usize);
        let boundaries: Page<EpochBoundary> = self.outer_events(&run, "epoch_boundary", all).await?;
        let promoted = boundaries.items.into_iter().filter(|boundary| boundary.outcome == Succession::Promoted);
        Ok(first.into_iter().chain(promoted.filter_map(|boundary| boundary.candidate)).collect())
    }

    /// An optimization's baseline, then its steps. The cursor is an iteration.
    pub async fn scores(&self, id: &str, window: Window) -> Result<Page<Score>> {
        let run = self.load_run(id).await?;
        if run.spec.optimize.is_none() {
            return Ok(Page::empty());
        }
        let (key, mut rows) = (run.key, Vec::new());
        let mut conn = self.store.read().await?;
        if window.after.is_none() {
            let baseline = conn.payloads(key, "optimize_baseline", Window::first(1)).await?.items;
            rows.extend(baseline.into_iter().map(|best| (-1, Score::of_baseline(best))));
        }
        for step in conn.steps(key, Window { limit: window.limit + 1, ..window }).await?.items {
            let score = step.trial.map(|trial| Score { iteration: Some(step.iteration), trial: *trial });
            rows.extend(score.map(|score| (step.iteration.cast_signed(), score)));
        }
        Ok(Page::of(rows, window.limit))
    }

    /// The named memories whose names come after `after`.
    pub async fn memories(&self, after: &str, limit: usize) -> Result<Page<NamedMemory>> {
        let mut found = self.store.read().await?.memories(after, limit + 1).await?;
        let has_more = !found.split_off(limit.min(found.len())).is_empty();
        let next = found.last().filter(|_| has_more).map(|(name, _)| name.clone());
        Ok(Page { items: found.into_iter().map(|(name, memory)| NamedMemory { name, memory }).collect(), next })
    }

    pub async fn memory(&self, name: &str) -> Result<NamedMemory> {
        let memory = self.store.read().await?.memory(name).await?;
        Ok(NamedMemory { name: name.into(), memory: memory.ok_or_else(|| no_memory(name))? })
    }

    /// No episode that begins after this is told the lesson.
    pub async fn forget_lesson(&self, name: &str, id: &str) -> Result<()> {
        let forgetting = store::retrying(|| async {
            let mut tx = self.store.begin().await?;
            let forget = |memory: &mut Memory| memory.lessons.extract_if(.., |lesson| lesson.id == id).count();
            let forgotten = tx.change_memory(name, forget).await?;
            tx.commit().await.map(|()| forgotten)
        });
        match forgetting.await?.ok_or_else(|| no_memory(name))? {
            0 => Err(Error::NotFound(format!("lesson `{}` in memory `{name}`", text::one_line(id, 200)))),
            _ => Ok(()),
        }
    }
}

fn no_memory(name: &str) -> Error {
    Error::NotFound(format!("memory `{}`; one is made when an episode that names it ends", text::one_line(name, 200)))
}
