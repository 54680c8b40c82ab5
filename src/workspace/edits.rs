//! What acts have changed, as opposed to what verify wrote.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::folder::Folder;
use super::trees::Change;
use super::{ACTED, Workspace, disk};
use crate::domain::files::{ActChange, Place};

impl Workspace {
    /// Takes a checkpoint and says what the act did. `before` is the checkpoint that preceded it.
    pub fn after_act(&self, place: &Place, before: &str, previous: Option<&ActChange>) -> Result<ActChange> {
        let (_, folder) = self.open()?;
        let taken_over: Option<ActChange> =
            if previous.is_none() { disk::load(&self.taken_over_file())? } else { None };
        let previous = previous.or(taken_over.as_ref());
        let began = folder.last_snapshot()?;
        let after = folder.snapshot()?;
        self.put_ignored_back(&folder, &[before, &after])?;
        let changes = folder.trees.changes(before, &after)?;
        let mut change = ActChange {
            before: before.into(),
            changed: changes.len(),
            edits: previous.and_then(|previous| previous.edits.clone()),
            state: previous.and_then(|previous| previous.state.clone()),
            unwatched: false,
            after,
        };
        if !changes.is_empty() {
            self.note_acted(&changes)?;
            changes.iter().for_each(|change| force_rebuild(&folder, change, began));
            // `edits` is the start with only the acts' changes applied.
            let placements: Vec<_> = changes.into_iter().map(|change| (change.path, change.new)).collect();
            let edits = folder.trees.with(Some(change.edits.as_deref().unwrap_or(&place.start)), &placements)?;
            change.edits = (edits != place.start).then_some(edits);
            change.state = match (&folder.watch, &change.edits) {
                (Some(watch), Some(edits)) => {
                    let all = folder.trees.changes(&place.start, edits)?.into_iter();
                    let watched: BTreeMap<_, _> =
                        all.filter(|one| watch.matches(&one.path)).map(|one| (one.path, one.new)).collect();
                    (!watched.is_empty()).then(|| hex::encode(&Sha256::digest(format!("{watched:?}"))[..20]))
                }
                _ => change.edits.clone(),
            };
        }
        if let (Some(watch), None) = (&folder.watch, &change.state) {
            change.unwatched = !folder.trees.files(&change.after)?.iter().any(|(path, _)| watch.matches(path));
        }
        Ok(change)
    }

    /// Holds what a task's earlier attempts changed, which its first act builds on.
    pub(super) fn taken_over_file(&self) -> PathBuf {
        self.dir.join("taken-over.json")
    }

    /// Every path that any act has changed, in this run or in its episodes.
    pub(super) fn acted(&self) -> Result<BTreeSet<PathBuf>> {
        self.read_paths(ACTED)
    }

    fn note_acted(&self, changes: &[Change]) -> Result<()> {
        if !self.spec.worktree {
            return Ok(());
        }
        let mut acted = self.acted()?;
        acted.extend(changes.iter().map(|change| change.path.clone()));
        self.write_paths(ACTED, acted)
    }
}

/// Keeps verify from testing a stale build of a file that the act changed quickly, or moved in with its old mtime.
fn force_rebuild(folder: &Folder, change: &Change, act_began: SystemTime) {
    folder.drop_bytecode(&change.path);
    let path = folder.root.join(&change.path);
    if path.symlink_metadata().is_ok_and(|about| about.is_file() && about.modified().is_ok_and(|at| at < act_began)) {
        // Only a file's owner may date it, and another user's file is no reason to fail the step.
        File::open(path).and_then(|file| file.set_modified(SystemTime::now())).ok();
    }
}
