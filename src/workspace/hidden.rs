//! Edits that the user hides from git, as with `--skip-worktree`. They are often passwords, so no commit carries them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::disk;
use super::git::{self, Git};
use super::trees::{self, Entry};
use super::worktree::Worktree;

impl Worktree {
    /// Keeps a copy of each of the `overlooked` files that differs from the index, which must not overlook them yet.
    pub(super) fn note_hidden_edits(&self, overlooked: &[PathBuf]) -> Result<()> {
        let mut edited = Vec::new();
        if !overlooked.is_empty() {
            edited = self.checkout.git().paths(&[&"diff-files", &"-z", &"--name-only"])?;
            edited.retain(|path| self.is_plain_file(path) && overlooked.contains(path));
        }
        for path in &edited {
            disk::write(&self.original_of(path), &fs::read(self.checkout.root.join(path))?)?;
        }
        if edited.is_empty() {
            disk::remove(&self.hidden_list())
        } else {
            disk::write(&self.hidden_list(), &git::joined(edited))
        }
    }

    /// The files that began with hidden edits, and are still tracked files.
    pub(super) fn with_hidden_edits(&self) -> Result<Vec<PathBuf>> {
        let listed = disk::read(&self.hidden_list())?.unwrap_or_default();
        let mut files = Vec::new();
        for path in git::fields(&listed).map(git::path).filter(|path| self.is_plain_file(path)) {
            files.extend(self.checkout.tracked(&path)?);
        }
        Ok(files)
    }

    /// Stages each file less its hidden edits. Gives those in which they cannot be told from what acts changed.
    pub(super) fn stage_without_hidden_edits(&self, git: &Git, files: &[PathBuf]) -> Result<Vec<String>> {
        let mut inseparable = Vec::new();
        for path in files {
            let (file, mut in_base) =
                (self.checkout.root.join(path), std::ffi::OsString::from(format!("{}:", self.base)));
            in_base.push(path);
            let (original, tracked) = (self.original_of(path), self.support().join("hidden/tracked"));
            disk::write(&tracked, &git.run(&[&"cat-file", &"--filters", &in_base])?)?;
            let content = match fs::read(&file)? {
                same if same == fs::read(&original)? => Ok(fs::read(&tracked)?),
                // It fails on a conflict, and on a binary file.
                _ => git.run(&[&"merge-file", &"--stdout", &file, &original, &tracked]),
            };
            let Ok(content) = content else {
                inseparable.push(path.display().to_string());
                continue;
            };
            let blob = git::line(&git.feed(&[&"hash-object", &"-w", &"--stdin", &"--path", path], &content)?);
            let mode = if file.metadata()?.permissions().mode() & 0o100 == 0 { "100644" } else { "100755" };
            trees::place(git, &[(path.clone(), Some(Entry { mode: mode.into(), blob }))])?;
        }
        git.update_index(&["--skip-worktree"], files).map(|()| inseparable)
    }

    fn is_plain_file(&self, path: &Path) -> bool {
        self.checkout.root.join(path).symlink_metadata().is_ok_and(|about| about.is_file())
    }

    fn hidden_list(&self) -> PathBuf {
        self.support().join("hidden/paths")
    }

    fn original_of(&self, path: &Path) -> PathBuf {
        self.support().join("hidden/originals").join(path)
    }
}
