//! For optimize: the second worktree, in which the best state stays built, and going back to that state.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::Result;

use super::{ACTED, Workspace, disk};
use crate::domain::files::{Place, Sealed};
use crate::domain::run::Readiness;
use crate::domain::spec::Spec;

/// Ends the key of a second worktree.
const SUFFIX: &str = "-best";

/// The keys of the runs that have a worktree in the data folder, each with whether that is a second one.
pub fn worktree_keys<Key: FromStr>(data: &Path) -> Result<Vec<(Key, bool)>> {
    let folder = data.join("worktrees");
    let mut keys = Vec::new();
    for entry in folder.is_dir().then(|| folder.read_dir()).transpose()?.into_iter().flatten() {
        let name = entry?.file_name().to_string_lossy().into_owned();
        keys.extend(name.trim_end_matches(SUFFIX).parse().ok().map(|key| (key, name.ends_with(SUFFIX))));
    }
    Ok(keys)
}

impl Workspace {
    /// The second worktree, which is cut from this one.
    pub fn mirror(&self, place: &Place) -> Workspace {
        let spec = Spec { workdir: Some(place.dir.clone()), lessons_page: None, ..Spec::clone(&self.spec) };
        Workspace::new(&self.data, format!("{}{SUFFIX}", self.key), Arc::new(spec))
    }

    /// The second worktree and its place. It is cut if need be.
    pub fn open_mirror(&self, place: &Place, run_id: &str) -> Result<(Workspace, Place)> {
        let mirror = self.mirror(place);
        mirror.prepare(&format!("{run_id}-best")).map(|(its_place, _)| (mirror, its_place))
    }

    /// Makes the second worktree hold one of this one's checkpoints.
    pub fn update_mirror(&self, place: &Place, run_id: &str, checkpoint: &str) -> Result<Readiness> {
        let old = self.mirror(place);
        if old.place()?.is_some_and(|its_place| !its_place.dir.is_dir()) {
            old.remove(None)?;
        }
        let (mirror, its_place) = self.open_mirror(place, run_id)?;
        let readiness = match disk::load::<String>(&mirror.built_file())? {
            Some(built) if built == checkpoint => return Ok(Readiness::Built),
            Some(_) => Readiness::NeedsBuild,
            None => Readiness::NeedsSetup,
        };
        let ours = self.trees().dir.join("objects");
        disk::write(&mirror.trees().dir.join("objects/info/alternates"), ours.as_os_str().as_bytes())?;
        mirror.recover(&its_place)?;
        mirror.match_checkpoint(checkpoint)?;
        Ok(readiness)
    }

    /// Notes the checkpoint from which this, a second worktree, has been built.
    pub fn mark_built(&self, checkpoint: &str) -> Result<()> {
        disk::save(&self.built_file(), &checkpoint)
    }

    /// Makes the files match a checkpoint, and the branch the files.
    pub fn settle(&self, place: &Place, checkpoint: &str, message: &str) -> Result<Sealed> {
        self.match_checkpoint(checkpoint)?;
        // An untracked file of the user's must not be committed because a reverted act once touched it.
        let differs: Vec<_> =
            self.trees().changes(&place.start, checkpoint)?.into_iter().map(|change| change.path).collect();
        let mut acted = self.acted()?;
        acted.retain(|path| differs.contains(path));
        self.write_paths(ACTED, acted)?;
        self.seal(message)
    }

    fn match_checkpoint(&self, checkpoint: &str) -> Result<()> {
        let now = self.open()?.1.snapshot()?;
        if now != checkpoint {
            self.restore(checkpoint)?;
        }
        Ok(())
    }

    fn built_file(&self) -> PathBuf {
        self.dir.join("built.json")
    }
}
