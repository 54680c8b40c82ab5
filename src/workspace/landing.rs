//! A queue's result: a worktree and branch of its own, from which tasks are cut and onto which they land.
//!
//! The branch only ever moves to a commit whose files a task has verified. A task that finds it moved takes the news
//! into its own worktree, and verifies again.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::folder::{Folder, wait_for_next_second};
use super::repository::{Repository, SNAPSHOT_SUBJECTS};
use super::worktree::Worktree;
use super::{Layout, Workspace, disk, git};
use crate::domain::files::Place;
use crate::domain::run::Landing;
use crate::domain::spec::Spec;

impl Workspace {
    /// The workspace that holds a queue's result.
    pub fn of_queue(data: &Path, queue: i64, spec: Arc<Spec>) -> Workspace {
        Workspace::new(data, format!("queue-{queue}"), spec)
    }

    /// Where `prepare` has put it, if it has.
    pub fn place(&self) -> Result<Option<Place>> {
        Ok(disk::load::<Layout>(&self.layout_file())?.map(|layout| layout.place()))
    }

    /// Prepares a task's workspace from the queue's latest result, which is made on first use.
    pub fn prepare_from(&self, result: &Workspace, queue: &str, run_id: &str) -> Result<(Place, Vec<String>)> {
        let (source, mut warnings) = result.prepare(queue)?;
        let (worktree, folder) = result.open_result()?;
        worktree.move_to(&worktree.catch_up(self.workdir()?)?, &folder)?;
        let spec = Arc::new(Spec { workdir: Some(source.dir), ..Spec::clone(&self.spec) });
        let (place, more) = Workspace { spec, ..self.clone() }.prepare(run_id)?;
        warnings.extend(more);
        Ok((place, warnings))
    }

    /// Takes over what an earlier attempt left, as if an act had done it, unless it clashes with the queue's result.
    /// The start stays what it was, so a check that the earlier attempt weakened still counts as changed.
    pub fn take_over(&self, earlier: &Workspace, place: &Place) -> Result<()> {
        let Some(left) = earlier.place()?.filter(|left| left.dir.is_dir()) else { return Ok(()) };
        earlier.recover(&left)?;
        let theirs = {
            let (worktree, folder) = earlier.open_worktree()?;
            earlier.commit(&worktree, &folder, "Keep the work of an attempt that did not pass")?.0.commit
        };
        let (worktree, folder) = self.open_worktree()?;
        let (tree, None) = worktree.checkout.merge(&worktree.base, &theirs.context("the attempt had no worktree")?)?
        else {
            return Ok(());
        };
        worktree.switch_files(&tree)?;
        worktree.checkout.git().run(&[&"reset", &"--quiet"])?;
        drop(folder);
        disk::save(&self.taken_over_file(), &self.after_act(place, &place.start, None)?)?;
        let branch = earlier.retire()?;
        // This attempt now has the work, and the earlier one's checkpoints stay.
        worktree.checkout.shared().ask(&[&"branch", &"-D", &branch], &[]).map(drop)
    }

    /// Moves the queue's branch to this task's sealed result, whose files passed as the checkpoint `verified`.
    pub fn land(&self, result: &Workspace, place: &Place, verified: &str) -> Result<Landing> {
        let (own, folder) = self.open_worktree()?;
        if self.is_as_verified(&folder, verified)? {
            let (queue, queue_folder) = result.open_result()?;
            let (commit, tip) = (own.tip()?, queue.tip()?);
            if own.checkout.holds(&tip, &commit)? {
                return queue.move_to(&tip, &queue_folder).map(|()| Landing::Landed);
            } else if own.checkout.holds(&commit, &tip)? {
                return queue.move_to(&commit, &queue_folder).map(|()| Landing::Landed);
            }
            let (tree, conflicts) = own.checkout.merge(&tip, &commit)?;
            if let Some(files) = conflicts {
                return Ok(Landing::Conflict(files.iter().map(|path| path.display().to_string()).collect()));
            }
            let message =
                own.checkout.shared().line(&[&"log", &"-1", &"--no-show-signature", &"--format=%B", &commit])?;
            let merged = queue.checkout.commit(&tree, &message)?;
            drop(queue_folder);
            wait_for_next_second();
            // The files go first: with the branch ahead of them, the next commit would undo the other tasks' work.
            own.switch_files(&merged)?;
            own.point_at(&merged)?;
        }
        let news = folder.trees.changes(verified, &folder.snapshot()?)?;
        news.iter().for_each(|change| folder.drop_bytecode(&change.path));
        let news: Vec<_> = news.into_iter().map(|change| (change.path, change.new)).collect();
        Ok(Landing::Merged(Place { start: folder.trees.with(Some(&place.start), &news)?, ..place.clone() }))
    }

    /// A crash between a merge and its record makes the files differ once. A process that writes there does so for ever.
    fn is_as_verified(&self, folder: &Folder, verified: &str) -> Result<bool> {
        const MOST_IN_A_ROW: u32 = 3;

        let (changes, record) = (folder.trees.changes(verified, &folder.snapshot()?)?, self.dir.join("unsettled.json"));
        let earlier = disk::load(&record)?.unwrap_or(0);
        disk::remove(&record)?;
        let Some(change) = changes.first() else { return Ok(true) };
        ensure!(
            earlier < MOST_IN_A_ROW,
            "{} keeps changing after verify has passed; stop what writes it, or list it in a .gitignore",
            change.path.display()
        );
        disk::save(&record, &(earlier + 1)).map(|()| false)
    }

    /// Removes the worktree, and its branch if another has its work. The checkpoints stay. Gives the branch's name.
    pub fn retire(&self) -> Result<String> {
        // It opens no folder, since an earlier try may have removed that.
        let _lock = self.lock()?;
        let worktree = disk::load::<Layout>(&self.layout_file())?.and_then(|layout| layout.worktree);
        let worktree = worktree.context("a queue's tasks work in worktrees")?;
        worktree.remove().map(|()| worktree.branch)
    }

    /// Removes a queue's result. Its branch stays unless one of the user's has its work: a task's branch may go next.
    pub fn remove_result(&self) -> Result<()> {
        if let Some(worktree) = disk::load::<Layout>(&self.layout_file())?.and_then(|layout| layout.worktree) {
            worktree.remove_if_held_by(|branch| !branch.starts_with("refs/heads/loopgate"))?;
        }
        disk::remove(&self.dir)
    }

    /// A queue's checkout, back on its branch if a person has taken it off to look at the branch elsewhere.
    fn open_result(&self) -> Result<(Worktree, Folder)> {
        let lost = "the queue's checkout cannot be opened; if it is lost, merge the branch and remove the queue";
        let (worktree, folder) = self.open_worktree().context(lost)?;
        let (git, branch) = (worktree.checkout.git(), format!("refs/heads/{}", worktree.branch));
        if git.ask(&[&"symbolic-ref", &"--quiet", &"HEAD"], &[])?.is_none_or(|head| git::line(&head) != branch) {
            let elsewhere = git.line(&[&"for-each-ref", &"--format=%(worktreepath)", &branch])?;
            ensure!(
                elsewhere.is_empty(),
                "the queue cannot move {} while it is checked out in {elsewhere}; switch to another branch there",
                worktree.branch
            );
            git.run(&[&"symbolic-ref", &"HEAD", &branch])?;
        }
        Ok((worktree, folder))
    }

    fn open_worktree(&self) -> Result<(Worktree, Folder)> {
        let (layout, folder) = self.open()?;
        Ok((layout.worktree.context("a queue's tasks work in worktrees")?, folder))
    }
}

impl Worktree {
    pub(super) fn tip(&self) -> Result<String> {
        let found = self.checkout.commit_of(&format!("refs/heads/{}", self.branch))?;
        found.with_context(|| {
            format!("the branch {} is gone; if it was a queue's, remove the queue to start again", self.branch)
        })
    }

    /// Where a queue's branch is to be. While it holds no work that the user lacks, it follows their tracked files.
    fn catch_up(&self, workdir: &Path) -> Result<String> {
        let (tip, record) = (self.tip()?, self.support().join("followed"));
        let theirs = Repository::around(workdir)?.filter(|theirs| theirs.common_dir == self.checkout.common_dir);
        let Some(theirs) = theirs else { return Ok(tip) };
        let Some(head) = theirs.commit_of("HEAD")? else { return Ok(tip) };
        let followed = if theirs.holds(&head, &tip)? {
            theirs.commit_uncommitted(&self.support())?
        } else if tip == disk::load(&record)?.unwrap_or_else(|| self.base.clone()) {
            // The branch only goes forward, or the tasks that are under way would conflict with it.
            let tree = theirs.tree_of(&theirs.commit_uncommitted(&self.support())?)?;
            let news = (!theirs.holds(&tip, &head)?).then_some(head.as_str());
            self.checkout.commit_merging(&tree, news, SNAPSHOT_SUBJECTS[1])?
        } else {
            return Ok(tip);
        };
        disk::save(&record, &followed).map(|()| followed)
    }

    fn point_at(&self, commit: &str) -> Result<()> {
        self.checkout.shared().run(&[&"update-ref", &format!("refs/heads/{}", self.branch), &commit]).map(drop)
    }

    /// Moves a queue's branch, and then its files. It also mends a move that a crash cut short.
    fn move_to(&self, commit: &str, folder: &Folder) -> Result<()> {
        // Whatever a person has changed here can be had back.
        folder.snapshot()?;
        self.point_at(commit)?;
        disk::remove(&self.checkout.git_dir.join("index.lock"))?;
        self.switch_files(commit)
    }
}
