//! A run's own checkout and branch, outside the user's folder.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::disk;
use super::folder::Folder;
use super::git::Git;
use super::globs::Globs;
use super::hidden::{hide, unhide};
use super::repository::Repository;
use crate::domain::files::Sealed;

/// The folder, beside a worktree, of what belongs to it without being part of the project.
const SUPPORT: &str = ".loopgate";
/// Names the branch of a worktree that is still being cut.
const PLANNED: &str = "branch";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Worktree {
    pub checkout: Repository,
    pub branch: String,
    /// The commit that the branch starts from.
    pub base: String,
    /// The folder that it was cut from, and those that that one was cut from.
    pub sources: Vec<PathBuf>,
    /// The source is a plain folder, so the repository is our own.
    pub standalone: bool,
}

impl Worktree {
    /// Cuts a worktree in `home` from the files of `source`, which the folder's index must hold. After a crash it
    /// starts again, on the same branch.
    pub fn cut(home: &Path, source: &Folder, origin: Option<&Repository>, run_id: &str) -> Result<Worktree> {
        let (support, root) = (home.join(SUPPORT), home.join(source.root.file_name().unwrap_or("work".as_ref())));
        let (standalone, planned) = (origin.is_none(), support.join(PLANNED));
        ensure!(
            planned.exists() || !root.exists(),
            "the checkpoints of the worktree {} are gone; its branch keeps its work, and a queue must be removed to start again",
            root.display()
        );
        fs::create_dir_all(&support).with_context(|| format!("cannot make {}", support.display()))?;
        let origin = match origin {
            Some(origin) => origin.clone(),
            None => {
                disk::remove(&support.join("repository"))?;
                let own = Repository::create(&support.join("repository"), &source.root)?;
                own.git().update_index(&["--add", "--remove"], source.git.paths(&[&"ls-files", &"-z"])?)?;
                own
            }
        };
        let base = origin.commit_uncommitted(&support)?;

        let turn = origin.lock_worktrees()?;
        let branch = match disk::load(&planned)? {
            Some(branch) => branch,
            None => origin.free_branch(run_id)?,
        };
        disk::save(&planned, &branch)?;
        disk::remove(&root)?;
        disk::remove(&origin.common_dir.join(format!("refs/heads/{branch}.lock")))?;
        origin.shared().run(&[&"update-ref", &format!("refs/heads/{branch}"), &base])?;
        origin.shared().run(&[&"worktree", &"add", &"--no-checkout", &"--force", &"--force", &root, &branch])?;
        drop(turn);

        let checkout = Repository::around(&root)?.context("git did not make the worktree")?;
        source.git.clone().env("GIT_WORK_TREE", &root).run(&[&"checkout-index", &"--all", &"--force", &"--index"])?;
        let git = checkout.git();
        git.run(&[&"read-tree", &base])?;
        // A submodule that was never checked out is an empty folder, without which it would count as removed.
        for submodule in submodules(&git)? {
            fs::create_dir_all(root.join(submodule))?;
        }
        let tracked: HashSet<_> = checkout.tracked(Path::new(""))?.into_iter().collect();
        // What checkpoints leave out, such as a lessons page, was not copied and must not count as removed either.
        let missing = tracked.iter().filter(|path| root.join(path).symlink_metadata().is_err());
        git.update_index(&["--skip-worktree"], missing)?;
        // Until the index knows the files' mtimes, some git commands take them all for changed.
        git.ask(&[&"update-index", &"-q", &"--refresh"], &[])?;

        let inherited = source.root.parent().map(|home| home.join(SUPPORT).join("sources"));
        let mut sources: Vec<PathBuf> =
            inherited.map(|file| disk::load(&file)).transpose()?.flatten().unwrap_or_default();
        sources.insert(0, source.root.clone());
        disk::save(&support.join("sources"), &sources)?;

        let worktree = Worktree { checkout, branch, base, sources, standalone };
        let overlooked: Vec<_> = origin.overlooked()?.into_iter().filter(|path| tracked.contains(path)).collect();
        worktree.note_hidden_edits(&overlooked)?;
        git.update_index(&["--skip-worktree"], overlooked).map(|()| worktree)
    }

    /// From now on it holds work, and is never cut again.
    pub fn mark_as_cut(&self) -> Result<()> {
        disk::remove(&self.support().join(PLANNED))
    }

    pub fn support(&self) -> PathBuf {
        self.checkout.root.with_file_name(SUPPORT)
    }

    /// Copies the ignored files that match. Returns them.
    pub fn copy_ignored(&self, source: &Folder, globs: &Globs) -> Result<Vec<PathBuf>> {
        // Without `--exclude-standard` this lists all that is in no checkpoint, a whole folder as one entry.
        let mut pending = source.git.paths(&[&"ls-files", &"-z", &"--others", &"--directory"])?;
        let mut copied = Vec::new();
        while let Some(path) = pending.pop() {
            let path: PathBuf = path.components().collect();
            let (from, to) = (source.root.join(&path), self.checkout.root.join(&path));
            let kind = from.symlink_metadata()?.file_type();
            if source.outputs.contains(&path) {
                continue;
            } else if kind.is_dir() {
                let named =
                    |stem: &PathBuf| stem.starts_with(&path) || (path.starts_with(stem) && stem.parent().is_some());
                if globs.matches(&path) || globs.stems().iter().any(named) {
                    for entry in fs::read_dir(&from)? {
                        pending.push(path.join(entry?.file_name()));
                    }
                }
            } else if globs.matches(&path) && (kind.is_file() || kind.is_symlink()) {
                fs::create_dir_all(to.parent().unwrap_or(&to))?;
                disk::remove(&to)?;
                let done = match kind.is_symlink() {
                    true => fs::read_link(&from).and_then(|target| std::os::unix::fs::symlink(target, &to)),
                    false => fs::copy(&from, &to).map(drop),
                };
                done.with_context(|| format!("cannot copy {} into the worktree", from.display()))?;
                copied.push(path);
            }
        }
        Ok(copied)
    }

    /// Commits the tracked files, and those untracked ones among `files` that acts have changed. Also gives the files
    /// whose changes it withheld, because hidden edits would have come with them.
    pub fn seal(
        &self,
        files: &HashSet<PathBuf>,
        acted: &BTreeSet<PathBuf>,
        message: &str,
    ) -> Result<(Sealed, Vec<PathBuf>)> {
        let (git, branch) = (self.checkout.git(), format!("refs/heads/{}", self.branch));
        // No hook is running, so a lock was left by one that was killed, or by us.
        for lock in ["index.lock", "HEAD.lock"] {
            disk::remove(&self.checkout.git_dir.join(lock))?;
        }
        // An act may have deleted the branch, switched to another, or staged the user's untracked files.
        if self.checkout.commit_of(&branch)?.is_none() {
            git.run(&[&"update-ref", &branch, &self.base])?;
        }
        git.run(&[&"symbolic-ref", &"HEAD", &branch])?;
        git.run(&[&"reset", &"--quiet"])?;
        let hidden = self.hidden_edits()?;
        let mut withheld = Vec::new();
        let overlooked = self.checkout.overlooked()?;
        unhide(&git, &overlooked.into_iter().filter(|path| acted.contains(path)).collect::<Vec<_>>())?;
        for file in hidden.iter().filter(|file| file.exists()) {
            hide(&git, &self.checkout.tracked(&file.path)?)?;
            withheld.extend((!file.stage(&git, acted.contains(&file.path))?).then(|| file.path.clone()));
        }
        git.run(&[&"add", &"--update"])?;

        let untracked = git.paths(&[&"ls-files", &"-z", &"--others", &"--exclude-standard"])?;
        let (untracked, others): (Vec<_>, Vec<_>) = untracked.into_iter().partition(|path| files.contains(path));
        let (mut new, mut left_out): (Vec<_>, Vec<_>) = untracked.into_iter().partition(|path| acted.contains(path));
        new.retain(|path| !withheld.contains(path));
        withheld.extend(new.extract_if(.., |path| hidden.iter().any(|file| file.is_copied_to(path))));
        git.update_index(&["--add", "--replace"], new)?;
        let mut nested = submodules(&git)?;
        nested.extend(others.into_iter().filter(|path| super::folder::is_repository(path)));
        // A commit cannot hold what is inside another repository.
        left_out.extend(acted.iter().filter(|path| nested.iter().any(|dir| path.starts_with(dir))).cloned());

        let message = if withheld.is_empty() { message } else { "Keep the part of the work that can be committed" };
        let commit = self.checkout.commit(&git.line(&[&"write-tree"])?, message)?;
        git.run(&[&"update-ref", &branch, &commit])?;
        let left_out = left_out.iter().map(|path| path.display().to_string()).collect();
        Ok((Sealed { commit: Some(commit), left_out }, withheld))
    }

    /// Whether the branch has commits that no other branch has, of those whose full names `counts` accepts.
    fn has_own_commits(&self, tip: &str, counts: impl Fn(&str) -> bool) -> Result<bool> {
        let (git, own) = (self.checkout.shared(), format!("refs/heads/{}", self.branch));
        let holders = || git.line(&[&"for-each-ref", &"--format=%(refname)", &"--contains", &tip, &"refs/heads"]);
        Ok(tip != self.base && !holders()?.lines().any(|holder| holder != own && counts(holder)))
    }

    /// Whether it has work that is nowhere else, committed or in the `acted` files.
    pub fn is_unmerged(&self, acted: &BTreeSet<PathBuf>) -> Result<bool> {
        let Repository { root, git_dir, common_dir } = &self.checkout;
        if root.is_dir() && git_dir.is_dir() {
            let git = self.checkout.git();
            let mut changed = git.paths(&[&"diff", &"-z", &"--name-only", &"HEAD"])?;
            let untracked = git.paths(&[&"ls-files", &"-z", &"--others", &"--exclude-standard"])?;
            changed.extend(untracked.into_iter().filter(|path| acted.contains(path)));
            for file in self.hidden_edits()?.into_iter().filter(|file| file.exists() && acted.contains(&file.path)) {
                changed.extend(file.cleaned()?.is_none().then_some(file.path));
            }
            if !changed.is_empty() {
                return Ok(true);
            }
        }
        let tip = common_dir.is_dir().then(|| self.checkout.commit_of(&format!("refs/heads/{}", self.branch)));
        tip.transpose()?.flatten().map_or(Ok(false), |tip| self.has_own_commits(&tip, |_| true))
    }

    /// Removes the checkout, and the branch unless it has work that no other branch has.
    pub fn remove(&self) -> Result<()> {
        self.remove_if_held_by(|_| true)
    }

    /// The same, where only the branches whose full names `counts` accepts are other branches.
    pub fn remove_if_held_by(&self, counts: impl Fn(&str) -> bool) -> Result<()> {
        let Repository { root, git_dir, common_dir } = &self.checkout;
        let mut keep_repository = false;
        disk::remove(root)?;
        if common_dir.is_dir() {
            let _turn = self.checkout.lock_worktrees()?;
            disk::remove(git_dir)?;
            let (git, branch) = (self.checkout.shared(), format!("refs/heads/{}", self.branch));
            if let Some(tip) = self.checkout.commit_of(&branch)? {
                if !self.has_own_commits(&tip, counts)? {
                    // git refuses if the user has the branch checked out, and then it should stay.
                    git.ask(&[&"branch", &"-D", &self.branch], &[])?;
                } else {
                    keep_repository = self.standalone;
                }
            }
        }
        if keep_repository { Ok(()) } else { disk::remove(root.parent().unwrap_or(root)) }
    }

    /// What a sandbox must leave writable for git to work here: not the repository's settings, hooks or other branches.
    pub fn writable(&self) -> Result<Vec<PathBuf>> {
        let Repository { root, git_dir, common_dir } = &self.checkout;
        let mut paths = ["python", "target"].map(|name| self.support().join(name)).to_vec();
        paths.iter().try_for_each(fs::create_dir_all)?;
        paths.extend([root.clone(), git_dir.clone(), common_dir.join("objects")]);
        // Our own repository is in the data folder, of which a sandbox shows nothing else.
        paths.extend(self.standalone.then(|| common_dir.clone()));
        let own = ["refs/heads/loopgate", "logs/refs/heads/loopgate"].map(|dir| common_dir.join(dir));
        paths.extend(own.into_iter().filter(|dir| dir.is_dir()));
        Ok(paths)
    }

    /// Drops the git settings that a sandboxed hook could write. They can name commands, which our git would run
    /// outside the sandbox.
    pub fn distrust_settings(&self) -> Result<()> {
        if self.standalone {
            disk::write(
                &self.checkout.common_dir.join("config"),
                b"[core]\n\trepositoryformatversion = 0\n\tbare = true\n",
            )?;
        }
        disk::remove(&self.checkout.git_dir.join("config.worktree"))
    }
}

fn submodules(git: &Git) -> Result<Vec<PathBuf>> {
    let listing = git.run(&[&"ls-files", &"-z", &"--stage"])?;
    let links = super::git::fields(&listing).filter(|record| record.starts_with(b"160000"));
    Ok(links.filter_map(|record| record.splitn(2, |byte| *byte == b'\t').nth(1)).map(super::git::path).collect())
}
