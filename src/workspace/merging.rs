//! Bringing a result into the user's folder, when they ask for it.
//!
//! The branch may begin with a snapshot of their uncommitted work. `git merge` takes that for someone else's change, and
//! so conflicts wherever an act built on it. Here it is the common ancestor of the result and their files as they are now.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::git::{self, Git};
use super::hidden::unhide;
use super::repository::{Repository, SNAPSHOT_SUBJECTS};
use super::trees::{Change, Entry, Trees};
use super::worktree::Worktree;
use super::{Workspace, disk};
use crate::domain::files::Merged;
use crate::domain::refusal::Refusal;

/// What git keeps while a merge, a rebase or the like waits for the user.
const UNFINISHED: [&str; 5] = ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply"];
const MOST_FILES_NAMED: usize = 50;

type Paths = BTreeSet<PathBuf>;

impl Workspace {
    /// Merges the branch, or only as far as the commit `upto`. An error that is a [`Refusal`] has changed nothing.
    pub fn merge(&self, upto: Option<&str>) -> Result<Merged> {
        let (layout, folder) = self.open()?;
        let worktree = layout.worktree.context("the result is on no branch")?;
        let (theirs, tip) = (self.users_repository(&worktree)?, worktree.tip()?);
        let result = match upto {
            Some(commit) if theirs.tree_of(commit)? != theirs.tree_of(&tip)? => commit.into(),
            _ => tip,
        };
        let _lock = lock_index(&theirs)?;
        let scratch = tempfile::Builder::new().prefix("loopgate-").tempdir_in(&theirs.git_dir)?;
        let merge = Merge {
            trees: Trees::through(theirs.git(), scratch.path()),
            working: theirs.with_index_copy(&scratch.path().join("working"))?,
            head: theirs.commit_of("HEAD")?,
            theirs,
            branch: worktree.branch,
            result,
        };
        let mut merged =
            Merged { branch: merge.branch.clone(), folder: merge.theirs.root.clone(), ..Merged::default() };
        if !merge.is_news()? {
            return Ok(merged);
        }
        let snapshot = merge.snapshot()?;
        if snapshot.as_ref() == Some(&merge.result) {
            return Ok(merged);
        }
        let plan = merge.plan(snapshot.as_deref(), (&folder.trees, &layout.start))?;
        merge.carry_out(&plan)?;
        let written = merge.trees.changes(&plan.files_before, &plan.files_after)?;
        merged.files = written.iter().map(|change| change.path.display().to_string()).collect();
        merged.commit = (!worktree.standalone).then_some(plan.commit);
        merged.commits_your_edits = snapshot.is_some() && !worktree.standalone;
        Ok(merged)
    }

    /// For a plain folder it is our own, whose `HEAD` then remembers what has been merged.
    fn users_repository(&self, worktree: &Worktree) -> Result<Repository> {
        let (workdir, common_dir) = (self.workdir()?, &worktree.checkout.common_dir);
        if worktree.standalone {
            return Ok(Repository {
                root: workdir.into(),
                git_dir: common_dir.clone(),
                common_dir: common_dir.clone(),
            });
        }
        let found = Repository::around(workdir)?.filter(|theirs| theirs.common_dir == *common_dir);
        found.with_context(|| format!("{} is no longer in the repository that has the result", workdir.display()))
    }
}

/// Keeps git from changing the index, and another merge from starting, until it is dropped.
fn lock_index(theirs: &Repository) -> Result<NamedTempFile> {
    let busy = |why: String| Refusal::conflict("checkout_busy", format!("nothing was merged: {why}"));
    let has_conflicts = !theirs.git().run(&[&"ls-files", &"--unmerged"])?.is_empty();
    ensure!(
        !has_conflicts && !UNFINISHED.iter().any(|name| theirs.git_dir.join(name).exists()),
        busy(format!("a merge, rebase or the like is unfinished in {}; see `git status`", theirs.root.display()))
    );
    match tempfile::Builder::new().prefix("index.lock").rand_bytes(0).tempfile_in(&theirs.git_dir) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Err(busy(format!("git is at work, or has left {} behind", theirs.git_dir.join("index.lock").display()))
                .into())
        }
        lock => Ok(lock?),
    }
}

struct Merge {
    theirs: Repository,
    /// Their objects, and a scratch folder.
    trees: Trees,
    /// git with an index of their files as they are.
    working: Git,
    /// `None` before their first commit.
    head: Option<String>,
    branch: String,
    result: String,
}

/// All that a merge will do. Making it changes nothing of the user's.
struct Plan {
    files_before: String,
    files_after: String,
    commit: String,
    /// Where the index is to match `commit`. Elsewhere, what is staged stays so.
    touched: Paths,
}

impl Merge {
    fn is_news(&self) -> Result<bool> {
        self.head.as_ref().map_or(Ok(true), |head| Ok(!self.theirs.holds(head, &self.result)?))
    }

    /// The newest snapshot of their uncommitted work that the result builds on. If they have left the commits below it,
    /// it says nothing about their files, and merging would bring back whatever they have undone.
    fn snapshot(&self) -> Result<Option<String>> {
        let newest = |from: &str, flags: &[&str]| -> Result<Option<String>> {
            let mut args = ["rev-list", "-1", "--topo-order", "--fixed-strings", from].map(String::from).to_vec();
            args.extend(flags.iter().map(ToString::to_string).chain(self.head.iter().map(|head| format!("^{head}"))));
            args.extend(SNAPSHOT_SUBJECTS.map(|subject| format!("--grep={subject}")));
            let args: Vec<_> = args.iter().map(|arg| arg as &dyn AsRef<OsStr>).collect();
            Ok(Some(self.theirs.shared().line(&args)?).filter(|commit| !commit.is_empty()))
        };
        let Some(snapshot) = newest(&self.result, &[])? else { return Ok(None) };
        let Some(left) = newest(&snapshot, &["--invert-grep"])? else { return Ok(Some(snapshot)) };
        let why = format!(
            "nothing was merged, because the result builds on uncommitted edits to the commit {left}, which is no longer \
             in your branch. Switch back to it, or take only the later commits with `git cherry-pick {snapshot}..{}`.",
            self.result
        );
        Err(Refusal::conflict("branch_left", why).into())
    }

    /// `start` is the checkpoint of their files when the worktree was cut.
    fn plan(&self, snapshot: Option<&str>, start: (&Trees, &str)) -> Result<Plan> {
        let staged = self.working.line(&[&"write-tree"])?;
        let files_before = self.record_files()?;
        let head = self.head.clone().map_or_else(|| self.working.line(&[&"mktree"]), Ok)?;
        let fork = self.head.iter().map(|head| self.working.ask(&[&"merge-base", head, &self.result], &[])).next();
        let fork = fork.transpose()?.flatten().map(|commit| git::line(&commit));
        let known = snapshot.or(fork.as_deref()).context("the checked-out branch shares no history with the result")?;

        // Commits that no branch will hold tell git which ancestor to use.
        let ancestor = self.with_untracked_originals(known, &files_before, start)?;
        let parents: Vec<_> = self.head.as_deref().into_iter().chain([&*ancestor]).collect();
        let result = self.theirs.tree_of(&self.result)?;
        let result = self.theirs.commit_onto(&result, &[&self.result, &ancestor], "The result")?;
        let with_acts_changes =
            |tree: &str| self.theirs.merge(&self.theirs.commit_onto(tree, &parents, "Their side")?, &result);
        let (files_after, conflicts) = with_acts_changes(&files_before)?;
        if let Some(files) = conflicts {
            let advice =
                format!("Undo your changes there, or commit them and settle it with `git merge {}`", self.branch);
            let why = "you and the result have changed the same lines or paths";
            return Err(refusal("merge_conflict", why, &files.into_iter().map(without_side).collect(), &advice));
        }

        let head = self.theirs.tree_of(&head)?;
        let commit = self.commit_for(&head, &files_after, with_acts_changes(&head)?)?;
        self.refuse_to_track_ignored(&head, &commit)?;
        let touched = &self.differing(&head, &commit)? | &self.differing(&files_before, &files_after)?;
        self.refuse_to_touch_hidden(&touched)?;
        let mut only_staged = touched.clone();
        for copy in [&*head, known, &files_before] {
            only_staged = &only_staged & &self.differing(&staged, copy)?;
        }
        if !only_staged.is_empty() {
            let advice = "`git add` them, or commit what is staged, and merge again";
            return Err(refusal("partly_staged", "it would lose the staged version of", &only_staged, advice));
        }
        Ok(Plan { files_before, files_after, commit, touched })
    }

    /// A tree of their tracked files, and of all others, ignored or not, that lie where the result has a file.
    fn record_files(&self) -> Result<String> {
        self.working.run(&[&"add", &"--update"])?;
        let root = &self.theirs.root;
        let is_folder = |path: &Path| root.join(path).symlink_metadata().is_ok_and(|about| about.is_dir());
        let mut in_the_way = Paths::new();
        for path in self.added(&self.working.line(&[&"write-tree"])?, &self.result)? {
            match path.ancestors().filter(|part| !is_folder(part)).last() {
                Some(file) => in_the_way.extend(root.join(file).symlink_metadata().is_ok().then(|| file.to_owned())),
                None => in_the_way.extend(self.working.paths(&[
                    &"--literal-pathspecs",
                    &"ls-files",
                    &"-z",
                    &"--others",
                    &"--",
                    &path,
                ])?),
            }
        }
        self.working.update_index(&["--add"], in_the_way)?;
        self.working.line(&[&"write-tree"])
    }

    /// A commit on top of `known` that adds, as they were at the start, the untracked files that acts have changed.
    fn with_untracked_originals(
        &self,
        known: &str,
        files: &str,
        (checkpoints, start): (&Trees, &str),
    ) -> Result<String> {
        let on_both_sides = &self.added(known, &self.result)? & &self.added(known, files)?;
        let mut originals = Vec::new();
        for (path, entry) in checkpoints.files(start)?.into_iter().filter(|(path, _)| on_both_sides.contains(path)) {
            let filters: &[&dyn AsRef<OsStr>] = if entry.is_link() { &[] } else { &[&"--path", &path] };
            let store = [&[&"hash-object" as &dyn AsRef<OsStr>, &"-w", &"--stdin"], filters].concat();
            let blob = git::line(&self.working.feed(&store, &checkpoints.content(&entry)?)?);
            originals.push((path, Some(Entry { blob, ..entry })));
        }
        self.theirs.commit_onto(&self.trees.with(Some(known), &originals)?, &[known], "The untracked files")
    }

    /// The new `HEAD`. It has the edits that the result was built on, but neither those made since nor those undone.
    ///
    /// `head` is the old one's tree, `files` the merged files, and `acts_only` that tree with just the acts' changes.
    fn commit_for(&self, head: &str, files: &str, acts_only: (String, Option<Paths>)) -> Result<String> {
        let (plain, conflicts) = match &self.head {
            Some(head) => self.theirs.merge(head, &self.result)?,
            None => (self.theirs.tree_of(&self.result)?, None),
        };
        // Where merging it into the files would change them, it has something that they have dropped.
        let base = self.theirs.commit_onto(head, &[], "The base")?;
        let on_base = |tree| self.theirs.commit_onto(tree, &[&base], "One side");
        let (with_dropped, clashes) = self.theirs.merge(&on_base(files)?, &on_base(&plain)?)?;
        let mut unsound = self.differing(files, &with_dropped)?;
        unsound.extend(conflicts.into_iter().chain(clashes).flatten());

        // There the acts' changes go in alone, or else the file as it is.
        let (acts_only, inseparable) = (acts_only.0, acts_only.1.unwrap_or_default());
        let mut placements = Vec::new();
        for (source, paths) in [(&*acts_only, &unsound - &inseparable), (files, &unsound & &inseparable)] {
            let changes = self.trees.changes(&plain, source)?.into_iter().filter(|change| paths.contains(&change.path));
            // Mode 0 removes a path. git wants an id beside it, of the length that this repository uses.
            placements.extend(
                changes
                    .map(|Change { path, old, new }| (path, new.or(old.map(|old| Entry { mode: "0".into(), ..old })))),
            );
        }
        let tree = self.trees.with(Some(&plain), &placements)?;
        let is_ahead = self.head.as_ref().map_or(Ok(true), |head| self.theirs.holds(&self.result, head))?;
        if is_ahead && tree == self.theirs.tree_of(&self.result)? {
            return Ok(self.result.clone());
        }
        let parents: Vec<_> = self.head.as_deref().into_iter().chain([&*self.result]).collect();
        self.theirs.commit_onto(&tree, &parents, &format!("Merge branch '{}'", self.branch))
    }

    /// Such a file may have been staged by mistake when the run began.
    fn refuse_to_track_ignored(&self, head: &str, commit: &str) -> Result<()> {
        let (added, root) = (self.added(head, commit)?, &self.theirs.root);
        let present = added.iter().filter(|path| root.join(path).is_file());
        let ignored: Paths = self.theirs.git().ignored(present)?.into_iter().collect();
        let tracked: Paths = self.theirs.tracked(Path::new(""))?.into_iter().collect();
        let private = &ignored - &tracked;
        let advice =
            format!("To have them tracked, `git add --force` them. They are in the history of {} already", self.branch);
        ensure!(private.is_empty(), refusal("ignored_file", "it would commit these ignored files", &private, &advice));
        Ok(())
    }

    /// git would not write such a file either.
    fn refuse_to_touch_hidden(&self, touched: &Paths) -> Result<()> {
        let mut overlooked = self.theirs.overlooked()?;
        overlooked.retain(|path| touched.contains(path) && self.theirs.root.join(path).exists());
        if overlooked.is_empty() {
            return Ok(());
        }
        let git = self.theirs.with_index_copy(&self.trees.dir.join("unhidden"))?;
        unhide(&git, &overlooked)?;
        git.ask(&[&"update-index", &"-q", &"--refresh"], &[])?;
        let edited = git.paths(&[&"diff-files", &"-z", &"--name-only"])?.into_iter();
        let edited: Paths = edited.filter(|path| overlooked.contains(path)).collect();
        let advice = "Undo `git update-index --skip-worktree` or `--assume-unchanged` for them, and merge again";
        ensure!(edited.is_empty(), refusal("hidden_edits", "you have edits that git overlooks in", &edited, advice));
        Ok(())
    }

    /// The files go first, so that after a crash the same command finishes the job.
    fn carry_out(&self, Plan { files_before, files_after, commit, touched }: &Plan) -> Result<()> {
        let next_index = self.trees.dir.join("next");
        let next = self.theirs.with_index_copy(&next_index)?;
        if !touched.is_empty() {
            next.feed(
                &[&"--literal-pathspecs", &"reset", &"-q", commit, &"--pathspec-from-file=-", &"--pathspec-file-nul"],
                &git::joined(touched),
            )?;
        }
        // Before it writes anything, git checks that no file has changed since it was recorded.
        let switch = |from, to| {
            let written = touched.iter().map(|path| self.theirs.root.join(path));
            disk::keeping_modes(written, || {
                self.working.run(&[&"read-tree", &"-m", &"-u", &"--no-recurse-submodules", from, to])
            })
        };
        switch(files_before, files_after)?;
        let (why, head) = (format!("loopgate merge {}", self.branch), self.head.as_deref().unwrap_or_default());
        let moved = next
            .ask(&[&"update-index", &"-q", &"--refresh"], &[])
            .and_then(|_| next.run(&[&"update-ref", &"-m", &why, &"HEAD", commit, &head]));
        if let Err(error) = moved {
            return switch(files_after, files_before).and(Err(error));
        }
        if !touched.is_empty() {
            fs::rename(next_index, self.theirs.git_dir.join("index"))?;
        }
        Ok(())
    }

    fn differing(&self, from: &str, to: &str) -> Result<Paths> {
        Ok(self.trees.changes(from, to)?.into_iter().map(|change| change.path).collect())
    }

    fn added(&self, from: &str, to: &str) -> Result<Paths> {
        let changes = self.trees.changes(from, to)?.into_iter();
        Ok(changes.filter(|change| change.old.is_none()).map(|change| change.path).collect())
    }
}

/// Where a file and a folder clash, git names the file `PATH~COMMIT`.
fn without_side(path: PathBuf) -> PathBuf {
    let is_commit = |side: &str| side.len() >= 40 && side.bytes().all(|byte| byte.is_ascii_hexdigit());
    let own = path.to_str().and_then(|path| path.rsplit_once('~')).filter(|(_, side)| is_commit(side));
    own.map_or_else(|| path.clone(), |(own, _)| own.into())
}

fn refusal(code: &'static str, why: &str, files: &Paths, advice: &str) -> anyhow::Error {
    let mut named: Vec<_> = files.iter().take(MOST_FILES_NAMED).map(|path| path.display().to_string()).collect();
    named.extend((files.len() > MOST_FILES_NAMED).then(|| format!("and {} more", files.len() - MOST_FILES_NAMED)));
    Refusal::conflict(code, format!("nothing was merged, because {why}:\n  {}\n{advice}.", named.join("\n  "))).into()
}
