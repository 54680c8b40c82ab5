//! Makes the hooks in a worktree test its code, and not that of the folder it was cut from.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::git::REPOSITORY_VARIABLES;
use super::trees::Entry;
use super::worktree::Worktree;
use super::{disk, exclusions};
use crate::domain::spec::Spec;

/// Variables to set, or with `None` to unset.
pub type Variables = BTreeMap<String, Option<String>>;

pub struct Environment<'a> {
    pub spec: &'a Spec,
    pub inherit: bool,
    pub worktree: &'a Worktree,
    /// Where the hooks run.
    pub dir: &'a Path,
}

impl Environment<'_> {
    pub fn variables(&self) -> Result<Variables> {
        let mut variables: Variables = REPOSITORY_VARIABLES.iter().map(|name| (name.to_string(), None)).collect();
        let mut set = |name: &str, value: String| variables.insert(name.into(), Some(value));
        let support = self.worktree.support();

        // Done inside Python, this holds for whichever interpreter a hook turns out to start.
        let python = support.join("python");
        disk::write(&python.join("sitecustomize.py"), include_bytes!("sitecustomize.py"))?;
        let theirs = self.value("PYTHONPATH").filter(|paths| !paths.is_empty());
        set("PYTHONPATH", joined(std::iter::once(python).chain(theirs.iter().flat_map(env::split_paths)))?);
        let paths: Vec<_> = std::iter::once(&self.worktree.checkout.root).chain(&self.worktree.sources).collect();
        set("LOOPGATE_WORKTREE_PATHS", serde_json::to_string(&paths)?);

        for name in ["PATH", "NODE_PATH"] {
            let Some(theirs) = self.value(name) else { continue };
            let ours = joined(env::split_paths(&theirs).map(|dir| self.search_path_entry(dir)))?;
            if ours != theirs {
                set(name, ours);
            }
        }
        // cargo would take what was built from another checkout, at a later time, as fresh.
        if self.shares_cargo_target() {
            for name in ["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"] {
                set(name, support.join("target").display().to_string());
            }
        }
        Ok(variables)
    }

    /// Refuses a link that leads to the source's code. `files` are the worktree's.
    pub fn check_links(&self, files: &[(PathBuf, Entry)]) -> Result<()> {
        let root = &self.worktree.checkout.root;
        let packages = files.iter().filter(|(path, _)| path.ends_with("package.json"));
        let mut installed: BTreeSet<_> =
            packages.map(|(path, _)| root.join(path).with_file_name("node_modules")).collect();
        installed.insert(self.dir.join("node_modules"));
        let modules = installed.iter().flat_map(|dir| children(dir)).flat_map(|module| {
            let is_scope = module.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"@"));
            if is_scope { children(&module) } else { vec![module] }
        });
        let links = files.iter().filter(|(_, entry)| entry.is_link()).map(|(path, _)| root.join(path));
        for link in links.chain(modules) {
            let Ok(target) = link.canonicalize() else { continue };
            let Some(inner) = self.in_source(&target) else { continue };
            if files.iter().any(|(path, _)| path.starts_with(inner)) {
                bail!(
                    "{} leads to {}, so verify would test that code and not the worktree's; make the link relative, or \
                     install packages with `setup` (such as `npm ci`) instead of linking them",
                    link.strip_prefix(root).unwrap_or(&link).display(),
                    target.display(),
                );
            }
        }
        Ok(())
    }

    /// A variable as hooks would get it.
    fn value(&self, name: &str) -> Option<String> {
        let passed =
            self.inherit || matches!(name, "PATH" | "HOME") || self.spec.pass_env.iter().any(|one| one == name);
        self.spec.env.get(name).cloned().or_else(|| env::var(name).ok().filter(|_| passed))
    }

    fn in_source<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        self.worktree.sources.iter().find_map(|source| path.strip_prefix(source).ok())
    }

    /// The project's own programs come from the worktree. Tools that are merely installed in the source stay.
    fn search_path_entry(&self, dir: PathBuf) -> PathBuf {
        let real = exclusions::resolved(&dir);
        let Some(inner) = self.in_source(&real).filter(|_| dir.is_absolute()) else { return dir };
        let ours = self.worktree.checkout.root.join(inner);
        let is_environment = real.with_file_name("pyvenv.cfg").exists();
        let is_build = inner.iter().any(|part| ["target", "build", "dist"].iter().any(|name| part == *name));
        if !is_environment && (is_build || ours.exists()) { ours } else { dir }
    }

    fn shares_cargo_target(&self) -> bool {
        let home = self.value("HOME").map(|home| Path::new(&home).join(".cargo"));
        let home = self.value("CARGO_HOME").map(PathBuf::from).or(home);
        let folders = self.dir.ancestors().map(|dir| dir.join(".cargo")).chain(home);
        let configured = folders.flat_map(|dir| [dir.join("config.toml"), dir.join("config")]).flat_map(|file| {
            let config: Option<toml::Value> =
                fs::read_to_string(&file).ok().and_then(|text| toml::from_str(&text).ok());
            ["target-dir", "build-dir"].map(|key| {
                let dir = config.as_ref()?.get("build")?.get(key)?.as_str()?;
                Some(file.parent()?.parent()?.join(dir))
            })
        });
        let variables = ["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"];
        let named = variables.map(|name| self.value(name).map(|dir| self.dir.join(dir)));
        let mut targets = named.into_iter().chain(configured).flatten().chain([self.dir.join("target")]);
        targets.any(|dir| !exclusions::resolved(&dir).starts_with(&self.worktree.checkout.root))
    }
}

fn children(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn joined(paths: impl Iterator<Item = PathBuf>) -> Result<String> {
    Ok(env::join_paths(paths)?.to_string_lossy().into_owned())
}
