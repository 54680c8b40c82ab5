//! What changes when several machines share the database: where a run may be driven, and where its files and output are.

use std::io;
use std::path::Path;
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;

use super::{Engine, Result, Role};
use crate::domain::refusal::Refusal;
use crate::domain::run::{Lane, Origin};
use crate::domain::spec::Spec;
use crate::domain::time::Time;
use crate::hooks::logs::LogStore;
use crate::store::{Chunks, DueRun, RunKey, StoredRun};

/// How long a due run is left to the server that it was dealt to.
const FIRST_REFUSAL: Duration = Duration::from_secs(1);

impl Engine {
    /// Who may drive the runs of a spec that is submitted here. `subject` is a path such as `runs/ID`.
    pub fn lane_for(&self, spec: &Spec, subject: &str) -> Lane {
        // An agent's work and sessions are local files, even without a workspace.
        let needs_folder = spec.workdir.is_some() || spec.agents().next().is_some();
        match self.store.host() {
            _ if self.config.role == Role::Foreground => Lane::shell(subject),
            Some(host) if needs_folder => Lane::host(host),
            _ => Lane::ANY,
        }
    }

    /// The name that this machine had when the data folder was first used. Its other data folders share it.
    pub(super) fn machine(&self) -> Option<&str> {
        self.store.host().map(|host| host.rsplit_once('-').map_or(host, |(machine, _)| machine))
    }

    /// The origin of a run that is started here.
    pub(super) fn origin(&self, id: String, started_by: String, lane: Lane, created_at: Time) -> Origin {
        let machine = self.machine().map(String::from);
        Origin { id: id.into(), created_at, started_by, lane, machine, ..Origin::default() }
    }

    /// Whether the run has checkpoints, and another host has them.
    pub(super) fn has_files_elsewhere(&self, run: &StoredRun) -> bool {
        let Some(host) = self.store.host() else { return false };
        match run.origin.lane.0.strip_prefix("host:") {
            Some(theirs) => theirs != host && run.spec.workdir.is_some(),
            None => {
                let checkpoints = format!("checkpoints/{}", run.origin.workspace_key(run.key));
                run.state().place.is_some() && !self.config.data.join(checkpoints).exists()
            }
        }
    }

    /// Refuses what needs the run's files, if another host has them.
    pub fn require_files_here(&self, run: &StoredRun) -> Result<()> {
        if !self.has_files_elsewhere(run) {
            return Ok(());
        }
        let host = run
            .origin
            .lane
            .0
            .strip_prefix("host:")
            .map_or("the host that started it".into(), |host| format!("host {host}"));
        Err(Refusal::conflict("files_elsewhere", format!("the run's files and checkpoints are on {host}; ask there"))
            .into())
    }

    /// Puts off the runs that fall to other servers, so that this one takes them only if those do not.
    /// Runs that take turns are left in their order.
    pub(super) fn defer_to_peers(&self, runs: &mut [DueRun]) {
        for run in runs.iter_mut().filter(|run| run.turns == [None, None] && !self.store.is_dealt(run.key)) {
            run.due_at = run.due_at + FIRST_REFUSAL;
        }
    }
}

/// The keys of the runs that have one of these folders in the data folder.
pub(super) fn local_keys(data: &Path, folders: &[&str]) -> Vec<RunKey> {
    let entries = folders.iter().flat_map(|folder| std::fs::read_dir(data.join(folder))).flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub(super) struct SharedLogs(pub Chunks);

impl LogStore for SharedLogs {
    fn append<'a>(&'a self, run: i64, name: &'a str, bytes: Vec<u8>) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async move { self.0.append(run, name, &bytes).await.map_err(io::Error::other) })
    }

    fn read<'a>(&'a self, run: i64, name: &'a str, offset: u64, limit: usize) -> BoxFuture<'a, io::Result<Vec<u8>>> {
        Box::pin(self.0.read(run, name, offset, limit).map_err(io::Error::other))
    }

    fn put_prompt<'a>(&'a self, run: i64, name: &'a str, prompt: String) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async move { self.0.put_prompt(run, name, &prompt).await.map_err(io::Error::other) })
    }

    fn prompt<'a>(&'a self, run: i64, name: &'a str) -> BoxFuture<'a, io::Result<Option<String>>> {
        Box::pin(self.0.prompt(run, name).map_err(io::Error::other))
    }

    fn delete_run(&self, run: i64) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(self.0.delete_run(run).map_err(io::Error::other))
    }
}
