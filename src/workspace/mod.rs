//! Workspaces: checkpoints, protected checks and worktrees, on the git command line. Every function blocks.

mod disk;
mod edits;
mod environment;
mod exclusions;
mod folder;
pub mod git;
mod globs;
mod hidden;
mod ignored;
mod landing;
mod lessons;
mod merging;
mod mirror;
mod prepare;
mod protection;
mod reports;
pub mod repository;
#[cfg(test)]
mod tests;
mod trees;
mod worktree;

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use self::environment::{Environment, Variables};
pub use self::exclusions::mark_own_output;
use self::folder::Folder;
use self::globs::Globs;
pub use self::lessons::append_lesson;
pub use self::mirror::worktree_keys;
use self::trees::Trees;
use self::worktree::Worktree;
use crate::domain::checks::protect::join_plainly;
use crate::domain::files::{Place, Sealed};
use crate::domain::spec::Spec;
use crate::domain::text;

/// Lists of paths that a workspace keeps: what acts have changed, and the ignored files that `copy` brought.
const ACTED: &str = "acted";
const COPIED: &str = "copied";

const RESTORE_LOCK: &str = "restore.lock";

/// One run's workspace. All its state is on disk, so any process may make another of these.
#[derive(Clone)]
pub struct Workspace {
    data: PathBuf,
    key: String,
    /// Holds the checkpoints and the layout.
    dir: PathBuf,
    spec: Arc<Spec>,
}

/// Where the files are. Fixed by `prepare`.
#[derive(Serialize, Deserialize)]
struct Layout {
    /// The id of the run.
    owner: String,
    /// The top of the repository, worktree or plain folder. Paths in checkpoints start here.
    root: PathBuf,
    /// The folder in which hooks run, from the root.
    prefix: PathBuf,
    start: String,
    worktree: Option<Worktree>,
    warnings: Vec<String>,
}

impl Layout {
    fn place(&self) -> Place {
        let branch = self.worktree.as_ref().map(|worktree| worktree.branch.clone());
        Place { dir: self.root.iter().chain(&self.prefix).collect(), start: self.start.clone(), branch }
    }
}

/// Holds back runs that are about to take up their files, until the returned lock is dropped.
pub fn begin_restore(data: &Path) -> Result<File> {
    let lock = disk::lock_file(&data.join(RESTORE_LOCK))?;
    lock.lock()?;
    Ok(lock)
}

/// No checkpoint is taken in this run's folder of checkpoints while the result is held.
pub fn hold_still(checkpoints: &Path) -> std::io::Result<File> {
    let lock = File::open(checkpoints.join("lock"))?;
    lock.lock().map(|()| lock)
}

impl Workspace {
    /// `key` is the never-reused id of the run that owns the workspace.
    pub fn new(data: &Path, key: impl ToString, spec: Arc<Spec>) -> Workspace {
        let key = key.to_string();
        let data = std::path::absolute(data).unwrap_or_else(|_| data.into());
        Workspace { dir: data.join("checkpoints").join(&key), data, key, spec }
    }

    /// Undoes what a crash left half done. Call it before driving the run.
    pub fn recover(&self, place: &Place) -> Result<()> {
        self.wait_for_restores()?;
        let (_, folder) = self.open()?;
        folder.repair(&place.start)?;
        if let Some(displaced) = self.undo_swap(&folder)? {
            tracing::warn!(
                "brought the act's checks back after an interrupted recheck; checkpoint {displaced} has what was there"
            );
        }
        Ok(())
    }

    /// The variables that make hooks test the workspace's own code, and the paths that a sandbox must leave writable.
    pub fn hook_env(&self, place: &Place, inherit_env: bool) -> Result<(Variables, Vec<PathBuf>)> {
        let (layout, folder) = self.open()?;
        let Some(worktree) = &layout.worktree else { return Ok(Default::default()) };
        let environment = Environment { spec: &self.spec, inherit: inherit_env, worktree, dir: &place.dir };
        environment.check_links(&folder.trees.files(&folder.snapshot()?)?)?;
        Ok((environment.variables()?, worktree.writable()?))
    }

    /// Records the files as they are, and returns the checkpoint's id.
    pub fn checkpoint(&self) -> Result<String> {
        let (_, folder) = self.open()?;
        let checkpoint = folder.snapshot()?;
        if self.spec.optimize.is_some() {
            self.copy_ignored_aside(&folder, &checkpoint)?;
        }
        Ok(checkpoint)
    }

    pub fn has_checkpoint(&self, tree: &str) -> bool {
        self.trees().has(tree)
    }

    /// A unified diff between two checkpoints.
    pub fn diff(&self, from: &str, to: &str, max_bytes: usize) -> Result<String> {
        self.trees().diff(from, to, max_bytes)
    }

    /// Makes the files match a checkpoint. Returns the checkpoint that was taken first, which undoes this.
    pub fn restore(&self, tree: &str) -> Result<String> {
        let (_, folder) = self.open()?;
        ensure!(folder.trees.has(tree), "there is no checkpoint {}", text::one_line(tree, 64));
        self.undo_swap(&folder)?;
        let is_rules = |path: &Path| path.ends_with(".gitignore");
        let differences = |now: &str| -> Result<Vec<_>> {
            Ok(folder.trees.changes(now, tree)?.into_iter().map(|change| (change.path, change.new)).collect())
        };
        // The ignore rules go first. A file that they ignore, such as `.env`, is not new just because an act dropped
        // its rule, and must stay.
        let mut rest = Vec::new();
        let before = folder.rewrite(|now| {
            let all = differences(now)?;
            if !all.iter().any(|(path, _)| is_rules(path)) {
                return Ok(all);
            }
            let now;
            (now, rest) = all.into_iter().partition(|(path, entry)| is_rules(path) || entry.is_some());
            Ok(now)
        })?;
        if !rest.is_empty() {
            let ignored = folder.git.ignored(rest.iter().map(|(path, _)| path).filter(|path| folder.holds(path)))?;
            folder.git.update_index(&["--force-remove"], &ignored)?;
            let ignored: HashSet<_> = ignored.into_iter().collect();
            folder.rewrite(|_| Ok(rest.into_iter().filter(|(path, _)| !ignored.contains(path)).collect()))?;
        }
        Ok(before)
    }

    /// Commits the result on the worktree's branch. A run in place commits nothing.
    pub fn seal(&self, message: &str) -> Result<Sealed> {
        let (layout, folder) = self.open()?;
        let Some(worktree) = layout.worktree else { return Ok(Sealed::default()) };
        let (sealed, withheld) = self.commit(&worktree, &folder, message)?;
        ensure!(
            withheld.is_empty(),
            "the branch lacks the changes to {}, because edits that you hide from git would come with them; \
             `loopgate diff` shows them",
            withheld.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ")
        );
        Ok(sealed)
    }

    /// The worktree's branch, if it or the worktree has work that no other branch has.
    pub fn unmerged_branch(&self) -> Result<Option<String>> {
        let Some(worktree) = disk::load::<Layout>(&self.layout_file())?.and_then(|layout| layout.worktree) else {
            return Ok(None);
        };
        Ok(worktree.is_unmerged(&self.acted()?)?.then_some(worktree.branch))
    }

    /// Removes the checkpoints and the worktree. What acts left uncommitted there is committed first, and a branch with
    /// work of its own is kept.
    pub fn remove(&self, place: Option<&Place>) -> Result<()> {
        if let Some(place) = place.filter(|_| self.spec.optimize.is_some()) {
            self.mirror(place).remove(None)?;
        }
        match disk::load::<Layout>(&self.layout_file())? {
            Some(Layout { root, worktree, .. }) if root.is_dir() => {
                let (_, folder) = self.open()?;
                self.undo_swap(&folder)?;
                if let Some(worktree) = worktree {
                    if worktree.checkout.git_dir.is_dir() && self.spec.optimize.is_none() && !self.acted()?.is_empty() {
                        self.commit(&worktree, &folder, "Keep the work that the run left uncommitted")?;
                    }
                    worktree.remove()?;
                }
            }
            Some(layout) => layout.worktree.iter().try_for_each(Worktree::remove)?,
            None => disk::remove(&self.worktree_home())?,
        }
        disk::remove(&self.dir)
    }

    fn commit(&self, worktree: &Worktree, folder: &Folder, message: &str) -> Result<(Sealed, Vec<PathBuf>)> {
        let files = folder.trees.files(&folder.snapshot()?)?.into_iter().map(|(path, _)| path).collect();
        // What `copy` brought stays out, even if an act has dropped the rule that ignores it.
        worktree.seal(&files, &(&self.acted()? - &self.read_paths(COPIED)?), message)
    }

    fn read_paths(&self, list: &str) -> Result<BTreeSet<PathBuf>> {
        Ok(git::fields(&disk::read(&self.dir.join(list))?.unwrap_or_default()).map(git::path).collect())
    }

    fn write_paths(&self, list: &str, paths: impl IntoIterator<Item = PathBuf>) -> Result<()> {
        disk::write(&self.dir.join(list), &git::joined(paths))
    }

    fn trees(&self) -> Trees {
        Trees::at(self.dir.join("git"))
    }

    fn layout_file(&self) -> PathBuf {
        self.dir.join("layout.json")
    }

    fn worktree_home(&self) -> PathBuf {
        exclusions::resolved(&self.data).join("worktrees").join(&self.key)
    }

    fn workdir(&self) -> Result<&Path> {
        self.spec.workdir.as_deref().context("the run has no `workdir`")
    }

    fn globs(&self, globs: &[String], prefix: &Path) -> Result<Globs> {
        Globs::new(globs, self.workdir()?, prefix)
    }

    /// Waits for the workspace's lock. While it is held no git of ours is running, so git's own lock is a stale one.
    fn lock(&self) -> Result<Arc<File>> {
        let lock = disk::lock_file(&self.dir.join("lock"))?;
        lock.lock()?;
        disk::remove(&self.trees().dir.join("index.lock"))?;
        Ok(Arc::new(lock))
    }

    fn wait_for_restores(&self) -> Result<()> {
        Ok(disk::lock_file(&self.data.join(RESTORE_LOCK))?.lock_shared()?)
    }

    fn open(&self) -> Result<(Layout, Folder)> {
        let layout: Layout = disk::load(&self.layout_file())?
            .with_context(|| format!("the run's checkpoints are no longer in {}", self.dir.display()))?;
        let folder = self.folder(self.lock()?, &layout.root, &layout.prefix)?;
        if self.spec.sandbox_writable().is_some() {
            layout.worktree.iter().try_for_each(Worktree::distrust_settings)?;
        }
        Ok((layout, folder))
    }

    fn folder(&self, lock: Arc<File>, root: &Path, prefix: &Path) -> Result<Folder> {
        // In place, the rest of the repository is not the run's: another run may be working there.
        let scope = if self.spec.worktree { PathBuf::new() } else { prefix.into() };
        let (mut ours, workdir) = (self.reports(&root.join(prefix))?, self.workdir()?);
        ours.extend(self.spec.lessons_page.iter().map(|page| workdir.join(page)).chain([self.data.clone()]));
        let ours = ours.iter().map(|path| exclusions::resolved(path)).chain(exclusions::own_outputs());
        let outputs = ours.filter_map(|path| Some(path.strip_prefix(root).ok()?.to_owned()));
        let outputs = outputs.filter(|output| !prefix.starts_with(output)).collect();
        let watch = self.spec.watch.as_ref().map(|globs| self.globs(globs, prefix)).transpose()?;
        let trees = self.trees();
        Ok(Folder { git: trees.over(root).holding(lock), trees, root: root.into(), scope, outputs, watch })
    }
}
