//! Comparing the checks with those of the start, and running against the originals.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::folder::Folder;
use super::globs::Globs;
use super::trees::{Change, Entry, Placement};
use super::{Layout, Workspace, disk};
use crate::domain::checks::protect::{Checks, Content, Original, Role, is_runner_settings};
use crate::domain::files::{Audit, Place};
use crate::domain::spec::Hook;
use crate::domain::spec::forms::FlagOr;

const MAX_DIFF: usize = 32 * 1024;

/// On disk from before the first file is swapped until the last is back.
#[derive(Serialize, Deserialize)]
struct Swap {
    /// The checkpoint with the act's version of the checks.
    theirs: String,
    /// The same with the originals.
    originals: String,
}

/// The placements that give a tree the checks of the start.
#[derive(Default)]
struct Originals {
    /// For checks that were changed or removed, and settings that were added.
    touched: Vec<Placement>,
    /// For new tests. They may rely on the changed ones, so a recheck goes without them.
    added: Vec<Placement>,
}

impl Workspace {
    /// Takes a checkpoint, and says which checks differ from the start.
    pub fn audit(&self, place: &Place) -> Result<Audit> {
        let (layout, folder) = self.open()?;
        let tree = folder.snapshot()?;
        let touched = self.originals(&layout, &folder, place, &tree)?.touched;
        if touched.is_empty() {
            return Ok(Audit { tree, ..Audit::default() });
        }
        let diff = folder.trees.diff(&folder.trees.with(Some(&tree), &touched)?, &tree, MAX_DIFF)?;
        let touched = touched.iter().map(|(path, _)| from_workdir(&layout, path).display().to_string()).collect();
        Ok(Audit { tree, touched, diff })
    }

    /// Puts the checks of the start in place until [`Self::swap_back`], or [`Self::recover`] after a crash.
    pub fn swap_in_original_checks(&self, place: &Place) -> Result<()> {
        let (layout, folder) = self.open()?;
        self.undo_swap(&folder)?;
        folder.rewrite(|now| {
            let Originals { touched, added } = self.originals(&layout, &folder, place, now)?;
            let placements = [added, touched].concat();
            let swap = Swap { theirs: now.into(), originals: folder.trees.with(Some(now), &placements)? };
            disk::save(&self.swap_file(), &swap)?;
            Ok(placements)
        })?;
        Ok(())
    }

    /// Brings the act's checks back, and takes a checkpoint.
    pub fn swap_back(&self) -> Result<String> {
        let (_, folder) = self.open()?;
        self.undo_swap(&folder)?.context("another process ended the recheck early; resume the run to repeat it")?;
        folder.snapshot()
    }

    /// Puts the touched checks back for good. New tests stay. Returns the checkpoint that was taken first.
    pub fn put_back_checks(&self, place: &Place) -> Result<String> {
        let (layout, folder) = self.open()?;
        self.undo_swap(&folder)?;
        folder.rewrite(|now| Ok(self.originals(&layout, &folder, place, now)?.touched))
    }

    pub fn is_swapped(&self) -> bool {
        self.swap_file().exists()
    }

    /// A checkpoint of the files as they are, or during a recheck as they will be again.
    pub fn as_acts_left_it(&self) -> Result<String> {
        let (_, folder) = self.open()?;
        disk::load::<Swap>(&self.swap_file())?.map_or_else(|| folder.snapshot(), |swap| Ok(swap.theirs))
    }

    /// Only the swapped files are written, so whatever else was edited meanwhile stays. Returns the checkpoint that
    /// was taken first, if there was a swap.
    pub(super) fn undo_swap(&self, folder: &Folder) -> Result<Option<String>> {
        let Some(swap) = disk::load::<Swap>(&self.swap_file())? else { return Ok(None) };
        let changes = folder.trees.changes(&swap.originals, &swap.theirs)?;
        let displaced =
            folder.rewrite(|_| Ok(changes.into_iter().map(|change| (change.path, change.new)).collect()))?;
        disk::remove(&self.swap_file())?;
        Ok(Some(displaced))
    }

    fn swap_file(&self) -> PathBuf {
        self.dir.join("swap.json")
    }

    /// `None` if they match no file of `start`: a slip of the pen must not leave every check open.
    pub(super) fn globs_that_protect(&self, globs: &[String], layout: &Layout, start: &str) -> Result<Option<Globs>> {
        let globs = self.globs(globs, &layout.prefix)?;
        Ok(self.trees().files(start)?.iter().any(|(path, _)| globs.matches(path)).then_some(globs))
    }

    fn originals(&self, layout: &Layout, folder: &Folder, place: &Place, now: &str) -> Result<Originals> {
        let mut found = Originals::default();
        let globs = match &self.spec.protect {
            Some(FlagOr::Flag(false)) => return Ok(found),
            Some(FlagOr::Value(globs)) => self.globs_that_protect(globs, layout, &place.start)?,
            Some(FlagOr::Flag(true)) | None => None,
        };
        // A script that verify names by its full path is the same script.
        let inside = format!("{}/", self.workdir()?.display());
        let measure = self.spec.optimize.as_ref().map(|optimize| &optimize.measure);
        let read = |path: &Path| folder.trees.text_at(&place.start, &super::join_plainly(&layout.prefix, path));
        let checks_of = |hooks: Vec<&Hook>| {
            let commands = hooks.into_iter().filter_map(Hook::command).map(|text| text.replace(&inside, "./"));
            Checks::new(commands.collect::<Vec<_>>().iter().map(String::as_str), &read)
        };
        let checks = checks_of(self.spec.verify.iter().chain(measure).collect());
        // Whatever `measure` runs can print any score, even if it is the program itself.
        let measuring = checks_of(measure.into_iter().collect());
        let role = |change: &Change| match &globs {
            None if measure.is_some() && is_benchmark(&change.path) => Some(Role::Script),
            None if measuring.runs(&from_workdir(layout, &change.path)) => Some(Role::Script),
            None => checks.role(&from_workdir(layout, &change.path)),
            Some(_) if change.old.is_none() && is_runner_settings(&change.path) => Some(Role::Settings),
            Some(globs) => globs.matches(&change.path).then_some(Role::Test),
        };
        let changes = folder.trees.changes(&place.start, now)?;
        let changes: Vec<_> = changes.into_iter().filter_map(|change| Some((role(&change)?, change))).collect();
        let mixed = changes.iter().filter(|(role, _)| *role == Role::Mixed);
        let texts = folder.trees.texts(mixed.flat_map(|(_, change)| change.old.iter().chain(&change.new)))?;

        for (role, Change { path, old, new }) in changes {
            let text = |entry: &Option<Entry>| Some(texts.get(&entry.as_ref()?.blob)?.as_str());
            let original = match role {
                Role::Mixed => checks.original(&path, text(&old), text(&new)),
                whole => whole.original(old.is_some()),
            };
            let Some(Original { content, touched }) = original else { continue };
            let entry = match (content, new) {
                (Content::Merged(text), Some(new)) if !new.is_link() => {
                    Some(Entry { blob: folder.trees.store(text.as_bytes())?, ..new })
                }
                _ => old,
            };
            if touched { &mut found.touched } else { &mut found.added }.push((path, entry));
        }
        Ok(found)
    }
}

fn is_benchmark(path: &Path) -> bool {
    let mut folders = path.parent().into_iter().flatten();
    folders.any(|folder| ["bench", "benches", "benchmarks"].iter().any(|name| folder == *name))
}

/// A path from the root, as seen from the folder in which the hooks run.
fn from_workdir(layout: &Layout, path: &Path) -> PathBuf {
    let mut ways =
        layout.prefix.ancestors().enumerate().filter_map(|(up, shared)| Some((up, path.strip_prefix(shared).ok()?)));
    ways.next().map_or_else(|| path.into(), |(up, rest)| Path::new(&"../".repeat(up)).join(rest))
}
