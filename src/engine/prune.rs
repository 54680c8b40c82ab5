//! Deleting what ended long ago, when a person asks or has set a retention period.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::hosts::local_keys;
use super::{Engine, Error, Result, blocking, now};
use crate::domain::queue::{QueuedTask, TaskStatus};
use crate::domain::time::Time;
use crate::store::{self, RunKey, StoredRun};
use crate::workspace::Workspace;

#[derive(Debug, Default, Serialize)]
pub struct Pruned {
    /// The ids of the runs that were deleted, or would be.
    pub runs: Vec<String>,
    /// How many wakes that nobody waits for.
    pub wakes: u64,
    /// How many audit entries of deleted runs and queues.
    pub audit_entries: u64,
    /// Runs that are old enough, and stay.
    pub spared: Vec<Spared>,
}

#[derive(Debug, Serialize)]
pub struct Spared {
    pub id: String,
    pub reason: String,
}

fn ago(age: Duration) -> Time {
    Time(now().0.saturating_sub(i64::try_from(age.as_millis()).unwrap_or(i64::MAX)))
}

impl Engine {
    /// Deletes the runs that ended, and the wakes that were spent, more than `age` ago. The audit loses nothing unless
    /// it is given an age of its own.
    pub async fn prune(self: &Arc<Self>, age: Duration, audit_age: Option<Duration>, dry_run: bool) -> Result<Pruned> {
        let (cutoff, audit_cutoff) = (ago(age), audit_age.map_or(Time(0), ago));
        let (mut pruned, mut after) = (Pruned::default(), (Time(0), 0));
        loop {
            let ended = self.store.read().await?.runs_ended_before(cutoff, after).await?;
            let Some(last) = ended.last() else { break };
            after = *last;
            for (_, key) in ended {
                self.prune_run(key, cutoff, dry_run, &mut pruned).await?;
            }
        }
        let newer_wakes = self.store.read().await?.first_wake_since(cutoff, now()).await?;
        if dry_run {
            let mut conn = self.store.read().await?;
            pruned.wakes = conn.count_spent_wakes(cutoff, newer_wakes).await?;
            pruned.audit_entries = conn.count_kept_decisions(audit_cutoff, &pruned.runs).await?;
            return Ok(pruned);
        }
        let delete_some = || async {
            let mut tx = self.store.begin().await?;
            let deleted =
                (tx.delete_spent_wakes(cutoff, newer_wakes).await?, tx.delete_kept_decisions(audit_cutoff).await?);
            tx.commit().await.map(|()| deleted)
        };
        while let (wakes, entries) = store::retrying(delete_some).await?
            && wakes + entries > 0
        {
            pruned.wakes += wakes;
            pruned.audit_entries += entries;
        }
        // A crash during a delete leaves these, and so does a run that moved to another host.
        let folders = local_keys(&self.config.data, &["logs", "scratch"]);
        let leftovers = self.store.read().await?.deleted_runs(&folders).await?;
        for key in leftovers {
            self.hooks.logs().delete_run(key).await.map_err(anyhow::Error::from)?;
        }
        self.store.shrink().await?;
        Ok(pruned)
    }

    async fn prune_run(self: &Arc<Self>, key: RunKey, cutoff: Time, dry_run: bool, pruned: &mut Pruned) -> Result<()> {
        let run = self.store.read().await?.run_by_key(key).await?;
        // An episode goes with its outer run.
        let run = run.filter(|run| run.origin.episode.is_none());
        let Some(run) = run.filter(|run| run.state().ended_at.is_some_and(|ended| ended < cutoff)) else {
            return Ok(());
        };
        let id = run.id().to_owned();
        let reason = match self.reason_to_spare(&run).await {
            Ok(None) if dry_run => None,
            Ok(None) => {
                let engine = self.clone();
                match self.see_through(async move { engine.delete_loaded(run).await }).await {
                    Ok(()) => None,
                    // It was resumed, or another process has deleted it.
                    Err(Error::Store(store::Error::Conflict)) => return Ok(()),
                    Err(error @ Error::Store(_)) => return Err(error),
                    Err(error) => Some(error.to_string()),
                }
            }
            Ok(reason) => reason,
            Err(error) => Some(error.to_string()),
        };
        match reason {
            Some(reason) => pruned.spared.push(Spared { id, reason }),
            None => pruned.runs.push(id),
        }
        Ok(())
    }

    async fn reason_to_spare(&self, run: &StoredRun) -> Result<Option<String>> {
        self.require_files_here(run)?;
        if let Some(attempt) = &run.origin.task {
            let task = self.store.read().await?.tasks_named(attempt.queue_key, &[&attempt.task]).await?.pop();
            let is_needed = task.is_some_and(|QueuedTask { progress, .. }| {
                progress.run_id.as_deref() == Some(run.id())
                    && !matches!(progress.status, TaskStatus::Done | TaskStatus::Cancelled)
            });
            if is_needed {
                return Ok(Some(format!("its task in the queue {} is not done", attempt.queue)));
            }
        }
        if !run.spec.worktree {
            return Ok(None);
        }
        let workspace = Workspace::new(&self.config.data, run.key, run.spec.clone());
        let branch = blocking(move || workspace.unmerged_branch()).await?;
        Ok(branch.map(|branch| format!("its work on the branch {branch} is not merged")))
    }

    /// Prunes from now on, once an hour or as often as `age` calls for.
    pub fn retain_for(self: &Arc<Self>, age: Duration) {
        let engine = self.clone();
        self.background(async move {
            loop {
                match engine.prune(age, None, false).await {
                    Ok(Pruned { runs, wakes: 0, .. }) if runs.is_empty() => {}
                    Ok(Pruned { runs, wakes, spared, .. }) => {
                        tracing::info!(runs = runs.len(), wakes, spared = spared.len(), "pruned");
                    }
                    Err(error) => tracing::warn!("cannot prune: {error}"),
                }
                tokio::time::sleep(age.clamp(Duration::from_secs(1), Duration::from_secs(3600))).await;
            }
        });
    }
}
