//! Edits that the user hides from git, as with `--skip-worktree`. They are often passwords, so no commit carries them.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::disk;
use super::git::{self, Git};
use super::trees::{self, Entry};
use super::worktree::Worktree;

/// A tracked file that had hidden edits when the worktree was cut.
pub(super) struct Hidden<'a> {
    worktree: &'a Worktree,
    pub path: PathBuf,
    /// As the user had it.
    edited: Vec<u8>,
    /// As git had it, with the line endings of `edited`.
    tracked: Vec<u8>,
}

impl Worktree {
    /// Keeps a copy of each of the `overlooked` files that differs from the index, which must not overlook them yet.
    pub(super) fn note_hidden_edits(&self, overlooked: &[PathBuf]) -> Result<()> {
        disk::remove(&self.hidden_folder())?;
        if overlooked.is_empty() {
            return Ok(());
        }
        let mut edited = self.checkout.git().paths(&[&"diff-files", &"-z", &"--name-only"])?;
        edited.retain(|path| self.read_plain(path).is_some() && overlooked.contains(path));
        for path in &edited {
            disk::write(&self.hidden_folder().join("edited").join(path), &fs::read(self.checkout.root.join(path))?)?;
        }
        disk::write(&self.hidden_folder().join("paths"), &git::joined(&edited))?;
        hide(&self.checkout.git(), &edited)
    }

    pub(super) fn hidden_edits(&self) -> Result<Vec<Hidden<'_>>> {
        let listed = disk::read(&self.hidden_folder().join("paths"))?.unwrap_or_default();
        git::fields(&listed).map(|path| Hidden::load(self, git::path(path))).collect()
    }

    /// Makes the index and the files match a tree or a commit, and keeps the hidden edits where they still apply.
    pub(super) fn switch_files(&self, to: &str) -> Result<()> {
        let hidden = self.hidden_edits()?;
        self.checkout.switch_files(to)?;
        for file in hidden {
            let Some(content) = self.read_plain(&file.path) else { continue };
            if let Some(edited) = file.carry(&content, &file.tracked, &file.edited)?.filter(|new| *new != content) {
                fs::write(self.checkout.root.join(&file.path), edited)?;
            }
            hide(&self.checkout.git(), &self.checkout.tracked(&file.path)?)?;
        }
        Ok(())
    }

    fn read_plain(&self, path: &Path) -> Option<Vec<u8>> {
        let file = self.checkout.root.join(path);
        file.symlink_metadata().is_ok_and(|about| about.is_file()).then(|| fs::read(file).ok())?
    }

    fn hidden_folder(&self) -> PathBuf {
        self.support().join("hidden")
    }
}

impl<'a> Hidden<'a> {
    fn load(worktree: &'a Worktree, path: PathBuf) -> Result<Self> {
        let edited = fs::read(worktree.hidden_folder().join("edited").join(&path))?;
        let mut in_base = OsString::from(format!("{}:", worktree.base));
        in_base.push(&path);
        let smudged = worktree.checkout.git().run(&[&"cat-file", &"--filters", &in_base])?;
        // What git would check out need not have the line endings that the user's file has.
        let ended_by = |end: &[u8]| {
            let lines = smudged.split(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
            lines.collect::<Vec<_>>().join(end)
        };
        let wanted: HashSet<_> = edited.split(|byte| *byte == b'\n').collect();
        let in_common = |text: &Vec<u8>| text.split(|byte| *byte == b'\n').filter(|line| wanted.contains(line)).count();
        let tracked = [ended_by(b"\n"), ended_by(b"\r\n"), smudged].into_iter().max_by_key(in_common);
        Ok(Hidden { worktree, path, tracked: tracked.unwrap_or_default(), edited })
    }

    /// Whether it is still a file, as opposed to removed or replaced.
    pub fn exists(&self) -> bool {
        self.worktree.read_plain(&self.path).is_some()
    }

    /// The file less its hidden edits, unless they cannot be told from what acts have changed.
    pub fn cleaned(&self) -> Result<Option<Vec<u8>>> {
        let content = self.worktree.read_plain(&self.path).unwrap_or_default();
        // A line that an act has moved merges cleanly, and stays.
        let has_lost = |cleaned: &[u8], line| {
            let count = |text| lines(text).filter(|other| *other == line).count();
            count(cleaned) <= count(&content).saturating_sub(count(&self.edited))
        };
        let cleaned = self.carry(&content, &self.edited, &self.tracked)?;
        Ok(cleaned.filter(|cleaned| self.hidden_lines().all(|line| has_lost(cleaned, line))))
    }

    /// Stages [`Hidden::cleaned`], and says whether there was such a thing.
    pub fn stage(&self, git: &Git, acted_on: bool) -> Result<bool> {
        if !acted_on {
            // An earlier commit may have a change that has been reverted since.
            if self.worktree.read_plain(&self.path).as_ref() == Some(&self.edited) {
                let base = &self.worktree.base;
                git.run(&[&"--literal-pathspecs", &"reset", &"--quiet", &"--no-refresh", base, &"--", &self.path])?;
            }
            return hide(git, &self.worktree.checkout.tracked(&self.path)?).map(|()| true);
        }
        let Some(content) = self.cleaned()? else { return Ok(false) };
        let blob = git::line(&git.feed(&[&"hash-object", &"-w", &"--stdin", &"--path", &self.path], &content)?);
        let is_program = self.worktree.checkout.root.join(&self.path).metadata()?.permissions().mode() & 0o100 != 0;
        let entry = Entry { mode: if is_program { "100755" } else { "100644" }.into(), blob };
        trees::place(git, &[(self.path.clone(), Some(entry))])?;
        hide(git, std::slice::from_ref(&self.path)).map(|()| true)
    }

    /// Whether another file, such as `config.bak`, shares most of its lines with this one, and a hidden one among them.
    pub fn is_copied_to(&self, other: &Path) -> bool {
        let Some(content) = self.worktree.read_plain(other) else { return false };
        let (theirs, ours): (HashSet<_>, HashSet<_>) = (lines(&content).collect(), lines(&self.edited).collect());
        2 * ours.intersection(&theirs).count() > ours.len().max(theirs.len())
            && self.hidden_lines().any(|line| theirs.contains(line))
    }

    fn hidden_lines(&self) -> impl Iterator<Item = &[u8]> {
        let tracked: HashSet<_> = lines(&self.tracked).collect();
        lines(&self.edited).filter(move |line| !tracked.contains(line))
    }

    /// `content` with the change that leads from `from` to `to`. There is none after a conflict, or for a binary file.
    fn carry(&self, content: &[u8], from: &[u8], to: &[u8]) -> Result<Option<Vec<u8>>> {
        if content == from || content == to {
            return Ok(Some(to.into()));
        }
        let scratch = tempfile::tempdir_in(self.worktree.hidden_folder())?;
        for (name, bytes) in [("content", content), ("from", from), ("to", to)] {
            fs::write(scratch.path().join(name), bytes)?;
        }
        Ok(Git::at(scratch.path()).run(&[&"merge-file", &"--stdout", &"content", &"from", &"to"]).ok())
    }
}

/// In a sparse checkout, git takes the first flag off any file that exists.
pub(super) fn hide(git: &Git, paths: &[PathBuf]) -> Result<()> {
    git.update_index(&["--skip-worktree"], paths)?;
    git.update_index(&["--assume-unchanged"], paths)
}

pub(super) fn unhide(git: &Git, paths: &[PathBuf]) -> Result<()> {
    git.update_index(&["--no-skip-worktree"], paths)?;
    git.update_index(&["--no-assume-unchanged"], paths)
}

/// Those that say something, unlike a lone `}`.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.iter().all(u8::is_ascii_punctuation))
}
