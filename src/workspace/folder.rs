//! The files of a workspace: taking a checkpoint of them, and making them match one.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, ensure};

use super::git::{self, Git};
use super::globs::Globs;
use super::trees::{self, Entry, Placement, Trees};
use super::{disk, exclusions};
use crate::domain::checks::protect::NEVER_IGNORED;

/// More new files than this go into one pack, rather than a file each.
const BULK: usize = 200;
const TRIES: usize = 3;

/// A workspace's files, locked against other threads and processes. Paths are relative to `root`.
pub struct Folder {
    pub trees: Trees,
    pub git: Git,
    pub root: PathBuf,
    /// The part of the root that checkpoints hold.
    pub scope: PathBuf,
    /// Files and folders that loopgate itself writes.
    pub outputs: Vec<PathBuf>,

    pub watch: Option<Globs>,
}

impl Folder {
    /// Takes a checkpoint.
    pub fn snapshot(&self) -> Result<String> {
        self.snapshot_with(&[])
    }

    /// Takes a checkpoint that holds these files too, even if they are ignored.
    pub fn snapshot_with(&self, forced: &[PathBuf]) -> Result<String> {
        ensure!(
            self.root.join(&self.scope).is_dir(),
            "the workspace {} is gone",
            self.root.join(&self.scope).display()
        );
        File::create(self.stamp())?;
        // git gives up on a file that changes while it is read, such as the log of a server that is running.
        (1..TRIES).fold(self.record(forced), |tree, _| tree.or_else(|_| self.record(forced)))
    }

    /// The files that the next checkpoint will add. It also clears what this search leaves in the index.
    pub fn new_files(&self) -> Result<Vec<PathBuf>> {
        self.without_caches(self.enter_repositories(self.untracked()?, &mut Vec::new())?)
    }

    fn record(&self, forced: &[PathBuf]) -> Result<String> {
        let mut gone = Vec::new();
        let (known, mut changed) = std::thread::scope(|threads| {
            let new = threads.spawn(|| self.untracked());
            let known = self.git.run(&[&"diff-files", &"--name-status", &"-z"]);
            anyhow::Ok((known?, new.join().map_err(|_| anyhow!("listing new files panicked"))??))
        })?;
        changed = self.without_caches(self.enter_repositories(changed, &mut gone)?)?;
        for record in git::fields(&known).collect::<Vec<_>>().chunks_exact(2) {
            if record[0] == b"D" { &mut gone } else { &mut changed }.push(git::path(record[1]));
        }
        changed.extend(self.watched_but_ignored()?);
        changed.extend_from_slice(forced);
        changed.retain(|path| !self.is_output(path) && self.can_read(path));
        changed.sort();
        changed.dedup();

        self.git.update_index(&["--force-remove"], gone)?;
        let packing: &[_] = if changed.len() > BULK { &["core.bigFileThreshold=1"] } else { &[] };
        self.git.clone().config(packing).update_index(&["--add", "--remove", "--replace"], changed)?;
        self.git.line(&[&"write-tree"])
    }

    /// When the last checkpoint began.
    pub fn last_snapshot(&self) -> Result<SystemTime> {
        Ok(fs::metadata(self.stamp())?.modified()?)
    }

    /// Builds the index anew if a power cut left it unreadable.
    pub fn repair(&self, start: &str) -> Result<()> {
        if self.git.run(&[&"write-tree"]).is_err() {
            disk::remove(&self.trees.dir.join("index"))?;
            self.git.run(&[&"read-tree", &start])?;
        }
        Ok(())
    }

    /// Takes a checkpoint, then applies the placements that `plan` makes from it. Returns that checkpoint.
    pub fn rewrite(&self, plan: impl FnOnce(&str) -> Result<Vec<Placement>>) -> Result<String> {
        wait_for_next_second();
        let mut before = self.snapshot()?;
        let mut placements = plan(&before)?;
        placements.retain(|(path, _)| !self.is_output(path));
        let in_the_way = self.ignored_in_the_way(&placements)?;
        if !in_the_way.is_empty() {
            before = self.snapshot_with(&in_the_way)?;
        }
        let after = self.trees.with(Some(&before), &placements)?;
        let written = placements.iter().map(|(path, _)| self.root.join(path));
        disk::keeping_modes(written, || self.git.run(&[&"read-tree", &"--reset", &"-u", &after]))?;
        placements.iter().for_each(|(path, _)| self.drop_bytecode(path));
        Ok(before)
    }

    /// Python trusts bytecode whose source has the same size and the same mtime in whole seconds.
    pub fn drop_bytecode(&self, source: &Path) {
        let Some(name) = source.file_name().and_then(OsStr::to_str).and_then(|name| name.strip_suffix(".py")) else {
            return;
        };
        let cached = fs::read_dir(self.root.join(source).with_file_name("__pycache__")).into_iter().flatten().flatten();
        let is_its = |file: &[u8]| file.starts_with(format!("{name}.").as_bytes()) && file.ends_with(b".pyc");
        for file in cached.filter(|file| is_its(file.file_name().as_bytes())) {
            // Bytecode that cannot be removed was written by another user, and not in the last second.
            fs::remove_file(file.path()).ok();
        }
    }

    /// Whether a file or link is at this path, and not beyond a link to a folder.
    pub fn holds(&self, path: &Path) -> bool {
        let full = self.root.join(path);
        full.symlink_metadata().is_ok_and(|about| about.is_file() || about.is_symlink()) && self.is_direct(path)
    }

    fn is_direct(&self, path: &Path) -> bool {
        path.ancestors().skip(1).all(|folder| !self.root.join(folder).is_symlink())
    }

    /// The files under these paths that are in no checkpoint, ignored or not.
    fn unrecorded(&self, under: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        for some in under.chunks(BULK) {
            let mut args: Vec<&dyn AsRef<OsStr>> = vec![&"--literal-pathspecs", &"ls-files", &"-z", &"--others", &"--"];
            args.extend(some.iter().map(|path| path as &dyn AsRef<OsStr>));
            found.extend(self.git.paths(&args)?.into_iter().filter(|path| !is_repository(path)));
        }
        Ok(found)
    }

    fn stamp(&self) -> PathBuf {
        self.trees.dir.join("stamp")
    }

    fn is_output(&self, path: &Path) -> bool {
        self.outputs.iter().any(|output| path.starts_with(output))
    }

    /// What we may not read, such as a container's files, we could not put back either.
    fn can_read(&self, path: &Path) -> bool {
        let full = self.root.join(path);
        rustix::fs::access(&full, rustix::fs::Access::READ_OK) != Err(rustix::io::Errno::ACCESS) || full.is_symlink()
    }

    fn untracked(&self) -> Result<Vec<PathBuf>> {
        let kept = NEVER_IGNORED.map(|name| format!("--exclude=!{name}"));
        let mut args: Vec<&dyn AsRef<OsStr>> =
            vec![&"--literal-pathspecs", &"ls-files", &"-z", &"--others", &"--exclude-standard"];
        args.extend(kept.iter().map(|flag| flag as &dyn AsRef<OsStr>));
        if !self.scope.as_os_str().is_empty() {
            args.extend([&"--" as &dyn AsRef<OsStr>, &self.scope]);
        }
        self.git.paths(&args)
    }

    /// git stops at a nested repository, unless its index has a file there. So it is given one, to be removed again.
    fn enter_repositories(&self, mut new: Vec<PathBuf>, gone: &mut Vec<PathBuf>) -> Result<Vec<PathBuf>> {
        let mut entered = HashSet::new();
        loop {
            let nested: Vec<_> =
                new.iter().filter(|path| is_repository(path) && entered.insert((*path).clone())).collect();
            if nested.is_empty() {
                new.retain(|path| !is_repository(path));
                return Ok(new);
            }
            let entry = Entry { mode: "100644".into(), blob: self.trees.store(b"")? };
            let marks: Vec<_> = nested.iter().map(|dir| (dir.join(".loopgate-entry"), Some(entry.clone()))).collect();
            trees::place(&self.git, &marks)?;
            gone.extend(marks.into_iter().map(|(path, _)| path));
            new = self.untracked()?;
        }
    }

    fn without_caches(&self, mut new: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
        for cache in exclusions::cache_folders(&self.root, &self.scope, &new) {
            File::options().append(true).open(self.trees.ignore_file())?.write_all(&exclusions::ignore_line(&cache))?;
            new.retain(|path| !path.starts_with(&cache));
        }
        Ok(new)
    }

    /// A `watch` that names an ignored file or folder means it. One that merely matches some, as `*.py` may, does not.
    fn watched_but_ignored(&self) -> Result<Vec<PathBuf>> {
        let Some(watch) = &self.watch else { return Ok(Vec::new()) };
        let named = watch.stems().iter().filter(|stem| stem.starts_with(&self.scope) && **stem != self.scope);
        let ignored = self.git.ignored(named.filter(|stem| self.root.join(stem).exists() && self.is_direct(stem)))?;
        Ok(self.unrecorded(&ignored)?.into_iter().filter(|path| watch.matches(path)).collect())
    }

    /// Files in no checkpoint that these placements would overwrite.
    fn ignored_in_the_way(&self, placements: &[Placement]) -> Result<Vec<PathBuf>> {
        let written = || placements.iter().filter(|(_, entry)| entry.is_some()).map(|(path, _)| path.as_path());
        let folders: BTreeSet<_> = written().flat_map(|path| path.ancestors().skip(1)).collect();
        let taken = written().filter(|path| self.root.join(path).symlink_metadata().is_ok() && self.is_direct(path));
        let taken = taken.chain(folders.into_iter().filter(|folder| self.holds(folder)));
        self.unrecorded(&taken.map(Path::to_owned).collect::<Vec<_>>())
    }
}

/// `ls-files` lists a nested repository as its folder.
pub fn is_repository(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(b"/")
}

/// Some build tools compare mtimes in whole seconds. Waiting gives a rewritten file a later one than anything built
/// from it; a date in the future would instead hide the next real edit.
pub fn wait_for_next_second() {
    const FILE_CLOCK_LAG: Duration = Duration::from_millis(15);
    let past = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos();
    std::thread::sleep(Duration::from_secs(1) - Duration::from_nanos(past.into()) + FILE_CLOCK_LAG);
}
