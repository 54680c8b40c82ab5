//! The user's git repository. Only a merge that they ask for writes their index or branch.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::disk;
use super::git::{self, Git};

/// The subjects of the commits that record the user's uncommitted work: at a run's start, and when a queue catches up.
pub const SNAPSHOT_SUBJECTS: [&str; 2] =
    ["Keep the work that was uncommitted when the run began", "Take in what changed before any task was done"];

/// One checkout of a repository: the user's own, or a worktree.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Repository {
    pub root: PathBuf,
    pub git_dir: PathBuf,
    /// Holds the objects and branches that all checkouts share.
    pub common_dir: PathBuf,
}

impl Repository {
    /// The checkout that `dir` is part of. A folder that it ignores is no part of it.
    pub fn around(dir: &Path) -> Result<Option<Repository>> {
        if !dir.ancestors().any(|folder| folder.join(".git").exists()) {
            return Ok(None);
        }
        let found = match Git::at(dir).line(&[&"rev-parse", &"--show-toplevel", &"--git-dir", &"--git-common-dir"]) {
            Err(error) if error.to_string().contains("not a git repository") => return Ok(None),
            other => other?,
        };
        let paths = found.lines().map(|path| dir.join(path).canonicalize()).collect::<Result<Vec<_>, _>>()?;
        let [root, git_dir, common_dir] = paths.try_into().ok().context("git named its folders in an unknown form")?;
        let repository = Repository { root, git_dir, common_dir };
        let Ok(prefix) = dir.strip_prefix(&repository.root) else { return Ok(None) };
        let apart = dir != repository.root
            && !repository.git().ignored([prefix])?.is_empty()
            && repository.tracked(prefix)?.is_empty();
        Ok((!apart).then_some(repository))
    }

    /// A new repository of our own at `git_dir`, for a plain folder.
    pub fn create(git_dir: &Path, root: &Path) -> Result<Repository> {
        fs::create_dir_all(git_dir)?;
        Git::at(git_dir).init()?;
        Ok(Repository { root: root.into(), git_dir: git_dir.into(), common_dir: git_dir.into() })
    }

    /// The folders are named outright, so that what a hook writes in a worktree cannot point git elsewhere.
    pub fn git(&self) -> Git {
        let git = Git::at(&self.root).env("GIT_DIR", &self.git_dir).env("GIT_COMMON_DIR", &self.common_dir);
        git.env("GIT_WORK_TREE", &self.root).config(&["core.splitIndex=false", "core.safecrlf=false"])
    }

    /// git for branches and worktrees, which needs no checkout.
    pub fn shared(&self) -> Git {
        Git::at(&self.common_dir).env("GIT_DIR", &self.common_dir)
    }

    /// git's own list of worktrees does not bear two writers. They take turns while this is held.
    pub fn lock_worktrees(&self) -> Result<File> {
        let dir = File::open(&self.common_dir)?;
        dir.lock()?;
        Ok(dir)
    }

    pub fn tracked(&self, under: &Path) -> Result<Vec<PathBuf>> {
        self.git().paths(&[&"--literal-pathspecs", &"ls-files", &"-z", &"--", &Path::new(".").join(under)])
    }

    /// Tracked files whose changes git was told to overlook, as in a sparse checkout.
    pub fn overlooked(&self) -> Result<Vec<PathBuf>> {
        let listing = self.git().run(&[&"ls-files", &"-z", &"-v"])?;
        let flagged = git::fields(&listing).filter(|record| record[0] == b'S' || record[0].is_ascii_lowercase());
        Ok(flagged.map(|record| git::path(&record[2..])).collect())
    }

    /// Makes the index and the files of one of our worktrees match a tree or a commit.
    pub fn switch_files(&self, to: &str) -> Result<()> {
        let (git, mut overlooked) = (self.git(), self.overlooked()?);
        // Even by force, git will not replace a file that it was told to overlook.
        if !overlooked.is_empty() {
            let changing = git.paths(&[&"diff-index", &"--cached", &"--name-only", &"-z", &to])?;
            let changing: BTreeSet<_> = changing.into_iter().collect();
            overlooked.retain(|path| changing.contains(path));
            super::hidden::unhide(&git, &overlooked)?;
        }
        git.run(&[&"read-tree", &"--reset", &"-u", &to]).map(drop)
    }

    /// The commit that a name such as `HEAD` stands for.
    pub fn commit_of(&self, name: &str) -> Result<Option<String>> {
        let git = if name == "HEAD" { self.git() } else { self.shared() };
        Ok(git.ask(&[&"rev-parse", &"--quiet", &"--verify", &name], &[])?.map(|id| git::line(&id)))
    }

    pub fn tree_of(&self, commit: &str) -> Result<String> {
        self.shared().line(&[&"rev-parse", &format!("{commit}^{{tree}}")])
    }

    /// Whether `ancestor` is `commit` or lies in its history.
    pub fn holds(&self, commit: &str, ancestor: &str) -> Result<bool> {
        Ok(self.shared().ask(&[&"merge-base", &"--is-ancestor", &ancestor, &commit], &[])?.is_some())
    }

    /// The tree that merges two commits, and unless that went cleanly the files in which they conflict. No file is touched.
    pub fn merge(&self, ours: &str, theirs: &str) -> Result<(String, Option<BTreeSet<PathBuf>>)> {
        let pair = format!("{ours} {theirs}\n");
        let output = (self.git())
            .feed(&[&"merge-tree", &"--stdin", &"--name-only", &"--no-messages"], pair.as_bytes())
            .context("git could not merge, which it can from version 2.39")?;
        let mut fields = git::fields(&output);
        let (status, tree) = fields.next().zip(fields.next()).context("git merge-tree printed nothing")?;
        Ok((git::line(tree), (status != b"1").then(|| fields.map(git::path).collect())))
    }

    /// git with a copy of the index, which is made at `copy`.
    pub fn with_index_copy(&self, copy: &Path) -> Result<Git> {
        let theirs = self.git_dir.join("index");
        if let Some(about) = disk::if_present(fs::metadata(&theirs))? {
            fs::copy(&theirs, copy)?;
            // git tells by the index's mtime which of its entries it cannot trust.
            File::open(copy)?.set_modified(about.modified()?)?;
        }
        Ok(self.git().env("GIT_INDEX_FILE", copy))
    }

    /// A commit of the tracked files as they are now, on no branch: `HEAD` itself if nothing is uncommitted.
    pub fn commit_uncommitted(&self, scratch: &Path) -> Result<String> {
        let scratch = tempfile::tempdir_in(scratch)?;
        let git = self.with_index_copy(&scratch.path().join("index"))?;
        git.run(&[&"add", &"--update"])?;
        self.commit(&git.line(&[&"write-tree"])?, SNAPSHOT_SUBJECTS[0])
    }

    /// A commit of `tree` on top of `HEAD`, which is not moved; `HEAD` itself if it has that tree.
    pub fn commit(&self, tree: &str, message: &str) -> Result<String> {
        self.commit_merging(tree, None, message)
    }

    /// The same, with `other` as one more parent.
    pub fn commit_merging(&self, tree: &str, other: Option<&str>, message: &str) -> Result<String> {
        match self.commit_of("HEAD")? {
            Some(head) if self.tree_of(&head)? == tree => Ok(head),
            head => self.commit_onto(tree, &head.as_deref().into_iter().chain(other).collect::<Vec<_>>(), message),
        }
    }

    /// A commit on no branch.
    pub fn commit_onto(&self, tree: &str, parents: &[&str], message: &str) -> Result<String> {
        let mut git = self.git();
        for [identity, name, email] in [
            ["GIT_AUTHOR_IDENT", "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL"],
            ["GIT_COMMITTER_IDENT", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"],
        ] {
            if git.clone().config(&["user.useConfigOnly=true"]).run(&[&"var", &identity]).is_err() {
                git = git.env(name, "loopgate").env(email, "loopgate@localhost");
            }
        }
        let message = format!("{}\n", message.replace('\0', "").trim());
        let mut args: Vec<&dyn AsRef<OsStr>> = vec![&"commit-tree", &tree];
        args.extend(parents.iter().flat_map(|parent| [&"-p" as &dyn AsRef<OsStr>, parent]));
        Ok(git::line(&git.feed(&args, message.as_bytes())?))
    }

    /// A branch name for this run that is valid and not taken.
    pub fn free_branch(&self, run_id: &str) -> Result<String> {
        let mut name = run_id.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "-");
        if name.contains("..") || name.starts_with('.') || name.ends_with('.') || name.ends_with(".lock") {
            name = name.replace('.', "-");
        }
        let taken = self.shared().line(&[
            &"for-each-ref",
            &"--format=%(refname:lstrip=2)",
            &"refs/heads/loopgate*",
            &"refs/heads/loopgate/",
        ])?;
        // Lower case, because two branches that differ only in case are one file on some systems.
        let taken: Vec<_> = taken.lines().map(str::to_lowercase).collect();
        let stem = format!("loopgate{}{name}", if taken.iter().any(|branch| branch == "loopgate") { '-' } else { '/' });
        let free = |branch: &String| !taken.iter().any(|other| Path::new(other).starts_with(branch.to_lowercase()));
        let numbered = (2..).map(|number| format!("{stem}-{number}"));
        std::iter::once(stem.clone()).chain(numbered).find(free).context("no branch name is free")
    }
}

/// The ignore rules that apply in `dir` but are not in its files: the user's own, and the repository's `info/exclude`.
pub fn outside_ignore_rules(dir: &Path, repository: Option<&Repository>) -> Result<Vec<u8>> {
    let global = Git::at(dir).ask(&[&"config", &"--path", &"core.excludesFile"], &[])?;
    let global = global.map(|path| dir.join(git::line(&path))).filter(|path| path.is_file());
    let mut rules = Vec::new();
    for file in global.into_iter().chain(repository.map(|repository| repository.common_dir.join("info/exclude"))) {
        rules.extend(disk::read(&file)?.unwrap_or_default());
        rules.push(b'\n');
    }
    Ok(rules)
}
