//! For optimize: undoing what an act does to ignored files.
//!
//! They are in no checkpoint and no commit, so a revert would miss them, and a gain that rested on one would not be on
//! the branch. A copy is kept up to date before each act, and put back after it.
//!
//! What `setup` or verify has made is left to the build: with only part of that put back, it would test stale code.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::folder::Folder;
use super::globs::Globs;
use super::{COPIED, Workspace, disk, exclusions};

/// The list of ignored files and folders that were there before the act, and that `copy` did not bring.
const BUILT: &str = "built-paths";

impl Workspace {
    /// `checkpoint` is of the files as they are.
    pub(super) fn copy_ignored_aside(&self, folder: &Folder, checkpoint: &str) -> Result<()> {
        let copied = self.read_paths(COPIED)?;
        let holds_copies =
            |path: &PathBuf| copied.range(path.clone()..).next().is_some_and(|first| first.starts_with(path));
        let unrecorded = folder.git.paths(&[&"ls-files", &"-z", &"--others", &"--directory"])?;
        let built = unrecorded.iter().map(|path| path.components().collect()).filter(|path| !holds_copies(path));
        self.write_paths(BUILT, built)?;
        fs::create_dir_all(self.ignored_copy())?;
        self.ignored(folder, &[checkpoint])?.sync(&folder.root, &self.ignored_copy())
    }

    /// The checkpoints are those before and after the act.
    pub(super) fn put_ignored_back(&self, folder: &Folder, checkpoints: &[&str]) -> Result<()> {
        if !self.ignored_copy().is_dir() {
            return Ok(());
        }
        self.ignored(folder, checkpoints)?.sync(&self.ignored_copy(), &folder.root)
    }

    fn ignored<'a>(&self, folder: &'a Folder, checkpoints: &[&str]) -> Result<Ignored<'a>> {
        let mut left_alone = self.read_paths(BUILT)?;
        for checkpoint in checkpoints {
            left_alone.extend(folder.trees.files(checkpoint)?.into_iter().map(|(path, _)| path));
        }
        let caches: Vec<_> = exclusions::CACHES.lines().chain(["/.git"]).map(String::from).collect();
        Ok(Ignored { folder, left_alone, caches: Globs::new(&caches, &folder.root, Path::new(""))? })
    }

    fn ignored_copy(&self) -> PathBuf {
        self.dir.join("ignored")
    }
}

/// A folder's ignored files, less its caches: those are large, and their tools know when they are stale.
struct Ignored<'a> {
    folder: &'a Folder,
    /// The recorded files, and the built ones.
    left_alone: BTreeSet<PathBuf>,
    caches: Globs,
}

impl Ignored<'_> {
    /// Makes the ignored files under `to` as they are under `from`.
    fn sync(&self, from: &Path, to: &Path) -> Result<()> {
        self.sync_folder(Some(from), to, Path::new("")).context("cannot keep the ignored files as they were")
    }

    /// With no `from`, they are all removed.
    fn sync_folder(&self, from: Option<&Path>, to: &Path, folder: &Path) -> io::Result<()> {
        let mut paths = BTreeSet::new();
        for side in from.into_iter().chain([to]) {
            for entry in disk::if_present(fs::read_dir(side.join(folder)))?.into_iter().flatten() {
                paths.insert(folder.join(entry?.file_name()));
            }
        }
        for path in paths.into_iter().filter(|path| self.holds(path)) {
            match self.sync_entry(from, to, &path) {
                // Another user's files, such as a container's, are left out as they are from checkpoints.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
                result => result?,
            }
        }
        Ok(())
    }

    fn holds(&self, path: &Path) -> bool {
        !self.left_alone.contains(path)
            && !self.caches.matches(path)
            && !self.folder.outputs.iter().any(|output| output == path)
            && !exclusions::is_marked_as_cache(&self.folder.root.join(path))
    }

    fn sync_entry(&self, from: Option<&Path>, to: &Path, path: &Path) -> io::Result<()> {
        let (source, target) = (from.map(|from| from.join(path)).unwrap_or_default(), to.join(path));
        let (wanted, found) =
            (disk::if_present(source.symlink_metadata())?, disk::if_present(target.symlink_metadata())?);
        let is_folder = |about: &Option<Metadata>| about.as_ref().is_some_and(Metadata::is_dir);
        if is_folder(&found) {
            self.sync_folder(from.filter(|_| is_folder(&wanted)), to, path)?;
            // A folder that still has recorded files or caches stays.
            if is_folder(&wanted) || fs::remove_dir(&target).is_err() {
                return Ok(());
            }
        } else if let Some(found) = found {
            if wanted.as_ref().is_some_and(|wanted| is_unchanged(wanted, &found)) {
                return Ok(());
            }
            fs::remove_file(&target)?;
        }
        match wanted {
            Some(about) if about.is_dir() => fs::create_dir(&target).and_then(|()| self.sync_folder(from, to, path)),
            Some(about) if about.is_symlink() => std::os::unix::fs::symlink(fs::read_link(&source)?, &target),
            // With its old mtime, a build tool sees that it is older than what the act has edited.
            Some(about) if about.is_file() => {
                fs::copy(&source, &target).and_then(|_| File::open(&target)?.set_modified(about.modified()?))
            }
            _ => Ok(()),
        }
    }
}

fn is_unchanged(one: &Metadata, other: &Metadata) -> bool {
    let stamp = |about: &Metadata| (about.permissions(), about.len(), about.modified().ok());
    stamp(one) == stamp(other) && one.is_file()
}
