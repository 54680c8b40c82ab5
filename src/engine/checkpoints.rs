//! What people do with a run's checkpoints: read diffs, and restore.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;

use super::{Engine, Error, Result, Which, blocking};
use crate::domain::files::{Place, Restored};
use crate::domain::input::Invalid;
use crate::domain::refusal::Refusal;
use crate::domain::run::{Run, outer_id};
use crate::domain::step::Step;
use crate::domain::text;
use crate::store::{RunKey, StoredRun};
use crate::workspace::{self, Workspace};

const MAX_DIFF_BYTES: usize = 4 << 20;

impl Engine {
    /// From the start to the result, or to the files as they are now if the run has none yet.
    pub async fn run_diff(&self, id: &str) -> Result<String> {
        let run = self.load_run(id).await?;
        if run.spec.workdir.is_some() && run.state().place.is_none() {
            return Ok(String::new());
        }
        let result = run.result().map(String::from);
        self.with_files(&run, move |workspace, place| {
            let to = result.map_or_else(|| workspace.as_acts_left_it(), Ok)?;
            workspace.diff(&place.start, &to, MAX_DIFF_BYTES)
        })
        .await
    }

    /// What one step's act changed. It is empty if no act ran.
    pub async fn step_diff(&self, id: &str, iteration: u64) -> Result<String> {
        let run = self.load_run(id).await?;
        let files = self.step_of(&run, iteration).await?.files;
        self.with_files(&run, move |workspace, _| {
            files.map_or(Ok(String::new()), |files| workspace.diff(&files.before, &files.after, MAX_DIFF_BYTES))
        })
        .await
    }

    /// `to` is `start`, an iteration or a checkpoint.
    pub async fn restore_run(self: &Arc<Self>, id: &str, to: &str, by: &str) -> Result<Restored> {
        let run = self.load_run(id).await?;
        let to = self.checkpoint_named(&run, to).await?;
        let (engine, by, data) = (self.clone(), by.to_owned(), self.config.data.clone());
        self.see_through(async move {
            // A run that is claimed after the check below waits for this before it touches its files.
            let _alone = blocking(move || workspace::begin_restore(&data)).await?;
            let shared = (!run.spec.worktree).then_some(&*place_of(&run)?.dir);
            engine.require_idle(shared, Some(&run)).await?;
            let (tree, message) = (to.clone(), format!("Restore a checkpoint of loopgate run {}", run.id()));
            let undo = engine.with_files(&run, move |workspace, _| {
                let undo = workspace.restore(&tree)?;
                let kept = || format!("the files were restored, and the checkpoint {undo} undoes that");
                workspace.seal(&message).with_context(kept)?;
                Ok(undo)
            });
            let restored = Restored { to, undo: undo.await?, by };
            let record = restored.clone();
            let record = move |run: &mut Run, now| {
                run.restored(record.clone(), now);
                Ok(())
            };
            engine.amend(Which::Key(run.key), record).await.map(|_| restored)
        })
        .await
    }

    /// Brings the act's checks back if the run's owner died in a recheck. The run may never be driven again.
    pub(super) async fn mend_files(&self, key: RunKey, former_owner: &str) {
        let mending = async {
            let run = self.store.read().await?.run_by_key(key).await?;
            match run.filter(|run| run.state().owner.as_deref() == Some(former_owner)) {
                Some(run) if self.workspace_of(&run).is_swapped() => self.with_files(&run, Workspace::recover).await,
                _ => Ok(()),
            }
        };
        mending.await.unwrap_or_else(|error| tracing::warn!("cannot undo an interrupted recheck: {error}"));
    }

    async fn checkpoint_named(&self, run: &StoredRun, name: &str) -> Result<String> {
        if name == "start" {
            return Ok(place_of(run)?.start.clone());
        }
        if let Ok(iteration) = name.parse() {
            place_of(run)?;
            let files = self.step_of(run, iteration).await?.files;
            let none = || Error::NotFound(format!("checkpoint for step {iteration}, in which no act ran"));
            return files.map(|files| files.after.clone()).ok_or_else(none);
        }
        let tree = name.to_owned();
        let known =
            self.with_files(run, move |workspace, _| Ok(workspace.has_checkpoint(&tree).then_some(tree))).await?;
        known.ok_or_else(|| {
            let name = text::one_line(name, 64);
            Invalid::new("to", format!("`{name}` is not `start`, an iteration or a checkpoint of this run")).into()
        })
    }

    /// Refuses while any run works in place in `folder`, or while `run` is being driven.
    pub(super) async fn require_idle(&self, folder: Option<&Path>, run: Option<&StoredRun>) -> Result<()> {
        let key = run.map_or(0, |run| run.origin.workspace_key(run.key));
        let working = self.store.read().await?.working_runs(key).await?;
        for key in working {
            let Some(other) = self.store.read().await?.run_by_key(key).await? else { continue };
            let overlaps = |(ours, theirs): (&Path, &Path)| ours.starts_with(theirs) || theirs.starts_with(ours);
            let is_here = other.origin.machine.as_deref().is_none_or(|machine| Some(machine) == self.machine());
            if run.is_some_and(|run| outer_id(run.id()) == other.id())
                || (is_here && folder.zip(other.folder_in_place()).is_some_and(overlaps))
            {
                let message = format!("run `{}` is working on these files; pause or cancel it first", other.id());
                return Err(Refusal::conflict("workspace_busy", message).into());
            }
        }
        Ok(())
    }

    pub(super) async fn step_of(&self, run: &StoredRun, iteration: u64) -> Result<Step> {
        let step = self.store.read().await?.step(run.key, iteration).await?;
        step.ok_or_else(|| Error::NotFound(format!("step {iteration} in run `{}`", run.id())))
    }

    pub(super) fn workspace_of(&self, run: &StoredRun) -> Workspace {
        Workspace::new(&self.config.data, run.origin.workspace_key(run.key), run.spec.clone())
    }

    pub(super) async fn with_files<T: Send + 'static>(
        &self,
        run: &StoredRun,
        task: impl FnOnce(&Workspace, &Place) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.require_files_here(run)?;
        let (workspace, place) = (self.workspace_of(run), place_of(run)?.clone());
        blocking(move || task(&workspace, &place)).await
    }
}

fn place_of(run: &StoredRun) -> Result<&Place, Refusal> {
    run.state().place.as_ref().ok_or_else(|| {
        let why = if run.spec.workdir.is_some() { "has not begun" } else { "has no `workdir`" };
        Refusal::conflict("no_workspace", format!("run `{}` {why}, so it has no checkpoints", run.id()))
    })
}
