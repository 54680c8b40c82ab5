//! Removes the worktrees that ended runs no longer need. Nothing depends on it, so a failure is only a warning.

use std::sync::Arc;

use super::{Engine, Result};
use crate::domain::run::Status;
use crate::store::{RunKey, StoredRun};
use crate::workspace;

impl Engine {
    /// Removes the worktree of a task that is done, unless its `finish` may have left something running there.
    pub(super) async fn retire_if_done(&self, run: &StoredRun) {
        let is_done = run.origin.task.is_some() && run.status() == Status::Succeeded && run.spec.finish.is_none();
        if is_done && run.state().place.is_some() && !self.has_files_elsewhere(run) {
            warn_of(run, self.with_files(run, |workspace, _| workspace.retire().map(drop)).await);
        }
    }

    /// Leaves an optimization that was cancelled while it had no driver as a driver would have: at its best state.
    pub(super) async fn settle_if_cancelled(&self, run: &StoredRun) {
        let is_ours = run.status() == Status::Cancelled && !self.has_files_elsewhere(run);
        let Some((checkpoint, message)) = run.way_back().filter(|_| is_ours) else { return };
        let settling = self.with_files(run, move |workspace, place| {
            workspace.settle(place, &checkpoint, &message)?;
            workspace.mirror(place).remove(None)
        });
        warn_of(run, settling.await);
    }

    /// Makes up for a process that died between a run's end and its clearing up.
    pub(super) async fn sweep_worktrees(self: Arc<Self>) {
        let sweeping = async {
            for (key, is_mirror) in workspace::worktree_keys::<RunKey>(&self.config.data)? {
                let run = self.store.read().await?.run_by_key(key).await;
                match run {
                    Ok(Some(run)) if is_mirror => self.settle_if_cancelled(&run).await,
                    Ok(Some(run)) => self.retire_if_done(&run).await,
                    Ok(None) | Err(_) => {}
                }
            }
            anyhow::Ok(())
        };
        sweeping.await.unwrap_or_else(|error| tracing::warn!("cannot look for leftover worktrees: {error:#}"));
    }
}

fn warn_of(run: &StoredRun, cleared: Result<()>) {
    cleared.unwrap_or_else(|error| tracing::warn!(run = run.id(), "cannot clear up the worktree: {error}"));
}
