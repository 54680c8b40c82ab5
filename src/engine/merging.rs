//! Bringing the verified result of a run or a queue into its `workdir`.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Engine, Error, Result, blocking, episodes};
use crate::domain::decision::DecisionKind;
use crate::domain::files::Merged;
use crate::domain::refusal::Refusal;
use crate::domain::run::Status;
use crate::store::StoredRun;
use crate::workspace::{self, Workspace};

impl Engine {
    pub async fn merge_run(self: &Arc<Self>, id: &str) -> Result<Merged> {
        let run = self.load_run(id).await?;
        episodes::refuse_episode(&run)?;
        self.require_files_here(&run)?;
        let upto = self.verified_commit(&run).await?;
        self.merge(self.workspace_of(&run), run.spec.workdir.clone().unwrap_or_default(), upto).await
    }

    pub async fn merge_queue(self: &Arc<Self>, name: &str) -> Result<Merged> {
        let queue = self.load_queue(name).await?;
        let result = self.result_of(&queue);
        match &queue.settings.spec.workdir {
            Some(workdir) if result.place()?.is_some() => self.merge(result, workdir.clone(), None).await,
            _ => Err(no_result(format!("queue `{name}` has no branch in this data folder"))),
        }
    }

    /// The branch may have moved on since, by a restore or by what an optimization's act is trying.
    async fn verified_commit(&self, run: &StoredRun) -> Result<Option<String>> {
        let id = run.id();
        if let Some(task) = &run.origin.task {
            return Err(no_result(format!("run `{id}` is an attempt at a task; merge `queues/{}`", task.queue)));
        } else if !run.spec.worktree {
            return Err(no_result(format!("run `{id}` has no worktree, so whatever it changed is in place already")));
        }
        if run.spec.optimize.is_some() {
            let best = run.state().search.as_ref().and_then(|search| search.best.iteration);
            let best = best.ok_or_else(|| no_result(format!("run `{id}` has kept no step")))?;
            return Ok(self.step_of(run, best).await?.trial.and_then(|trial| trial.commit.clone()));
        }
        let awaits_finish = run.pending().is_some_and(|decision| decision.kind == DecisionKind::Finish);
        if awaits_finish {
            return Ok(run.state().work.sealed.as_ref().and_then(|sealed| sealed.commit.clone()));
        } else if run.status() == Status::Succeeded {
            return Ok(run.state().commit.clone());
        }
        Err(no_result(format!("run `{id}` is {}, with no verified result; its diff has what it tried", run.status())))
    }

    async fn merge(self: &Arc<Self>, workspace: Workspace, workdir: PathBuf, upto: Option<String>) -> Result<Merged> {
        let (engine, data) = (self.clone(), self.config.data.clone());
        self.see_through(async move {
            let _alone = blocking(move || workspace::begin_restore(&data)).await?;
            engine.require_idle(Some(&workdir), None).await?;
            match blocking(move || workspace.merge(upto.as_deref())).await {
                Err(Error::Other(error)) => Err(error.downcast::<Refusal>().map_or_else(Error::Other, Error::Refused)),
                merged => merged,
            }
        })
        .await
    }
}

fn no_result(why: String) -> Error {
    Refusal::conflict("no_result", why).into()
}
