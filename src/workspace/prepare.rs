//! Setting a workspace up: the start checkpoint, and the worktree if there is to be one.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};

use super::folder::Folder;
use super::repository::{self, Repository};
use super::worktree::Worktree;
use super::{COPIED, Layout, Workspace, disk, exclusions};
use crate::domain::files::Place;
use crate::domain::spec::Hook;
use crate::domain::spec::forms::FlagOr;

/// Past these, the workdir is surely not the project, or holds data that it should ignore.
const MAX_UNTRACKED_FILES: usize = 250_000;
const MAX_UNTRACKED_GIB: u64 = 2;

impl Workspace {
    /// Returns where hooks are to work, and warnings for the user. Called again, it gives the same answer.
    pub fn prepare(&self, run_id: &str) -> Result<(Place, Vec<String>)> {
        self.wait_for_restores()?;
        self.set_aside_if_anothers(run_id)?;
        disk::make_private(&self.dir)?;
        let lock = self.lock()?;
        let layout = match disk::load(&self.layout_file())? {
            Some(layout) => layout,
            None => {
                let layout = self.lay_out(lock.clone(), run_id)?;
                disk::save(&self.layout_file(), &layout)?;
                layout.worktree.iter().try_for_each(Worktree::mark_as_cut)?;
                layout
            }
        };
        Ok((layout.place(), layout.warnings))
    }

    /// A database that was replaced, as from a backup, gives out keys again. What the forgotten run left is kept.
    fn set_aside_if_anothers(&self, run_id: &str) -> Result<()> {
        let Some(layout) = disk::load::<Layout>(&self.layout_file())?.filter(|layout| layout.owner != run_id) else {
            return Ok(());
        };
        let home = layout.worktree.as_ref().and(layout.root.parent());
        for dir in home.into_iter().chain([self.dir.as_path()]) {
            let aside = dir.with_added_extension(format!("forgotten-{}", jiff::Timestamp::now().as_millisecond()));
            disk::if_present(fs::rename(dir, aside)).with_context(|| format!("cannot set {} aside", dir.display()))?;
        }
        Ok(())
    }

    fn lay_out(&self, lock: Arc<File>, run_id: &str) -> Result<Layout> {
        let workdir = self.workdir()?;
        let dir = workdir.canonicalize().with_context(|| format!("cannot open the workdir {}", workdir.display()))?;
        ensure!(dir.is_dir(), "the workdir {} is not a folder", dir.display());
        ensure!(
            dir != exclusions::resolved(&self.data),
            "the workdir {} is loopgate's data folder; choose another with --data",
            dir.display()
        );
        let origin = match Repository::around(&dir) {
            // In place nothing is written to the repository, so one that git distrusts can count as a plain folder.
            Err(_) if !self.spec.worktree => None,
            found => found?,
        };
        let root = origin.as_ref().map_or(&dir, |origin| &origin.root).clone();
        let prefix = dir.strip_prefix(&root)?.to_owned();
        let source = self.folder(lock, &root, &prefix)?;
        let start = first_checkpoint(&source, origin.as_ref())?;
        let mut layout = Layout { owner: run_id.into(), root, prefix, start, worktree: None, warnings: Vec::new() };

        if self.spec.worktree {
            self.refuse_checks_of_the_source(&source, &layout.start)?;
            let worktree = Worktree::cut(&self.home_outside(&layout.root)?, &source, origin.as_ref(), run_id)?;
            fs::create_dir_all(worktree.checkout.root.join(&layout.prefix))?;
            let mut copied = Vec::new();
            for glob in self.spec.copy.as_deref().unwrap_or_default().iter().filter(|glob| !glob.starts_with('!')) {
                let exceptions = self.spec.copy.iter().flat_map(|all| all.iter()).filter(|glob| glob.starts_with('!'));
                let globs: Vec<_> = exceptions.chain([glob]).cloned().collect();
                let matched = worktree.copy_ignored(&source, &self.globs(&globs, &layout.prefix)?)?;
                if matched.is_empty() {
                    layout.warnings.push(format!("`copy` matches no ignored file: {glob}"));
                }
                copied.extend(matched);
            }
            if !copied.is_empty() {
                self.write_paths(COPIED, copied)?;
            }
            layout.warnings.extend(self.worktree_warnings(&worktree, &layout.root));
            layout.root.clone_from(&worktree.checkout.root);
            layout.worktree = Some(worktree);
        }
        if let Some(FlagOr::Value(globs)) = &self.spec.protect
            && self.globs_that_protect(globs, &layout, &layout.start)?.is_none()
        {
            layout.warnings.push("`protect` matches no file, so the default checks are protected instead".into());
        }
        Ok(layout)
    }

    /// Below the source, a worktree would find the source's packages and settings in its parent folders.
    fn home_outside(&self, source: &Path) -> Result<PathBuf> {
        let usual = self.worktree_home();
        let name =
            hex::encode(&Sha256::digest(format!("{}{:?}", usual.display(), self.dir.metadata()?.created().ok()))[..8]);
        let spare = dirs::data_local_dir().map(|dir| exclusions::resolved(&dir).join("loopgate-worktrees").join(name));
        let home = std::iter::once(usual).chain(spare).find(|home| !home.starts_with(source)).with_context(|| {
            format!("a worktree must be outside {}; choose a data folder elsewhere with --data", source.display())
        })?;
        disk::make_private(&home).map(|()| home)
    }

    /// The absolute paths within `source` that the commands of verify and `measure` spell out.
    fn paths_named_by_checks(&self, source: &Path) -> Vec<PathBuf> {
        let measure = self.spec.optimize.as_ref().map(|optimize| &optimize.measure);
        let commands = self.spec.verify.iter().chain(measure).filter_map(Hook::command);
        let words = commands.flat_map(|text| text.split(|c: char| c.is_whitespace() || "=:;&|()\"'".contains(c)));
        let expanded = |word: &str| {
            let below_home = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|home| word.strip_prefix(home));
            below_home.zip(dirs::home_dir()).map_or(word.into(), |(rest, home)| exclusions::resolved(&home.join(rest)))
        };
        words.map(expanded).filter(|path| path.starts_with(source)).collect()
    }

    /// A check such as `cd /home/me/app && make test` would judge the user's files, whatever acts did in the worktree.
    fn refuse_checks_of_the_source(&self, source: &Folder, start: &str) -> Result<()> {
        for folder in self.paths_named_by_checks(&source.root).iter().filter(|path| path.is_dir()) {
            ensure!(
                !source.trees.files(start)?.iter().any(|(path, _)| source.root.join(path).starts_with(folder)),
                "a check names {}, so it would judge your files and not the worktree's; write the path relative to `workdir`",
                folder.display()
            );
        }
        Ok(())
    }

    fn worktree_warnings(&self, worktree: &Worktree, source: &Path) -> Vec<String> {
        let mut warnings = Vec::new();
        if worktree.standalone {
            let (source, root) = (source.display(), worktree.checkout.root.display());
            warnings.push(format!("{source} is not a git repository, so the result will be in {root}"));
        }
        let is_tool = |path: &Path| path.parent().is_some_and(|dir| dir.ends_with("bin") || dir.ends_with(".bin"));
        if self.paths_named_by_checks(source).iter().any(|path| !is_tool(path)) {
            warnings.push(format!("a check names a file in {}, which acts will not change", source.display()));
        }
        warnings
    }
}

/// Makes the private git directory, and records what git would not ignore.
fn first_checkpoint(folder: &Folder, origin: Option<&Repository>) -> Result<String> {
    let mut rules = repository::outside_ignore_rules(&folder.root, origin)?;
    rules.extend(exclusions::CACHES.bytes());
    rules.extend(folder.outputs.iter().flat_map(|output| exclusions::ignore_line(output)));
    folder.trees.create(&rules)?;
    let mut tracked: HashSet<_> =
        origin.map(|origin| origin.tracked(&folder.scope)).transpose()?.into_iter().flatten().collect();
    let files = folder.new_files()?;
    check_size(folder, files.iter().filter(|path| !tracked.remove(*path)))?;
    // What is left of the tracked files matches an ignore rule, which git does not apply to them.
    folder.snapshot_with(&tracked.into_iter().filter(|path| folder.holds(path)).collect::<Vec<_>>())
}

fn check_size<'a>(folder: &Folder, untracked: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
    let (mut total, mut by_part) = (0, HashMap::<_, u64>::new());
    for (index, path) in untracked.enumerate() {
        let size = folder.root.join(path).symlink_metadata().map_or(0, |about| about.len());
        total += size;
        *by_part.entry(path.iter().nth(folder.scope.iter().count()).unwrap_or_default()).or_default() += size;
        if index >= MAX_UNTRACKED_FILES || total > MAX_UNTRACKED_GIB << 30 {
            let largest = by_part.into_iter().max_by_key(|(_, size)| *size).unwrap_or_default().0;
            bail!(
                "{} has more than {MAX_UNTRACKED_GIB} GiB or {MAX_UNTRACKED_FILES} files that git does not track, which is too much for a checkpoint; \
                 list what is not source, such as `{}`, in a .gitignore, or choose another workdir",
                folder.root.iter().chain(&folder.scope).collect::<PathBuf>().display(),
                largest.display(),
            );
        }
    }
    Ok(())
}
