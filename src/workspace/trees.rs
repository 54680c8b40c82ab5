//! The private git directory that holds a workspace's checkpoints as trees.
//!
//! It borrows no objects and is never collected, so a tree needs no ref, and the user's `git gc` cannot reach it.

use std::collections::HashMap;
use std::io::BufRead;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::disk;
use super::git::{self, Git};
use crate::domain::text;

const SETTINGS: [&str; 7] = [
    "core.fsync=objects",
    "core.fsyncMethod=batch",
    "core.compression=1",
    "core.quotePath=false",
    "core.protectNTFS=false",
    "index.skipHash=true",
    "index.version=4",
];

/// A checkpoint holds a file's exact bytes, whatever the project's `.gitattributes` ask for.
const ATTRIBUTES: &str = "* -text -filter -ident -working-tree-encoding !eol !diff\n";

/// A file or symbolic link in a tree.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub mode: String,
    pub blob: String,
}

impl Entry {
    pub fn is_link(&self) -> bool {
        self.mode == "120000"
    }

    fn new(mode: &str, blob: &str) -> Option<Entry> {
        (mode != "000000").then(|| Entry { mode: mode.into(), blob: blob.into() })
    }
}

/// A path that differs between two trees.
#[derive(Debug, Clone)]
pub struct Change {
    pub path: PathBuf,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

/// What to put at a path; `None` removes it.
pub type Placement = (PathBuf, Option<Entry>);

pub struct Trees {
    pub dir: PathBuf,
    git: Git,
}

impl Trees {
    pub fn at(dir: PathBuf) -> Trees {
        Trees { git: Self::isolate(Git::at(&dir), &dir), dir }
    }

    /// The trees of another repository, with a folder for scratch files.
    pub fn through(git: Git, scratch: &Path) -> Trees {
        Trees { git, dir: scratch.into() }
    }

    /// Makes the directory anew. `ignore` holds the rules that are not in the project's own files.
    pub fn create(&self, ignore: &[u8]) -> Result<()> {
        disk::remove(&self.dir)?;
        disk::write(&self.dir.join("info/attributes"), ATTRIBUTES.as_bytes())?;
        disk::write(&self.ignore_file(), ignore)?;
        self.git.init()
    }

    pub fn ignore_file(&self) -> PathBuf {
        self.dir.join("info/exclude")
    }

    /// git with this directory as its repository and `root` as its working tree.
    pub fn over(&self, root: &Path) -> Git {
        Self::isolate(Git::at(root), &self.dir).env("GIT_WORK_TREE", root)
    }

    fn isolate(git: Git, dir: &Path) -> Git {
        git.env("GIT_DIR", dir).env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1").config(&SETTINGS)
    }

    pub fn has(&self, tree: &str) -> bool {
        tree.len() == 40
            && tree.bytes().all(|byte| byte.is_ascii_hexdigit())
            && self.git.line(&[&"cat-file", &"-t", &tree]).is_ok_and(|kind| kind == "tree")
    }

    pub fn files(&self, tree: &str) -> Result<Vec<(PathBuf, Entry)>> {
        let listing = self.git.run(&[&"ls-tree", &"-r", &"-z", &tree])?;
        let file = |record: &[u8]| {
            let (about, name) = record.split_at(record.iter().position(|byte| *byte == b'\t')?);
            let about: Vec<_> = str::from_utf8(about).ok()?.split(' ').collect();
            Some((git::path(&name[1..]), Entry::new(about.first()?, about.get(2)?)?))
        };
        git::fields(&listing).map(file).collect::<Option<_>>().context("git listed a tree in an unknown form")
    }

    pub fn changes(&self, from: &str, to: &str) -> Result<Vec<Change>> {
        if from == to {
            return Ok(Vec::new());
        }
        let listing = self.git.run(&[&"diff-tree", &"-r", &"-z", &from, &to])?;
        let change = |record: &[&[u8]]| {
            let about: Vec<_> = str::from_utf8(record[0]).ok()?.trim_start_matches(':').split(' ').collect();
            let [old_mode, new_mode, old, new, _] = about[..] else { return None };
            Some(Change {
                path: git::path(record.get(1)?),
                old: Entry::new(old_mode, old),
                new: Entry::new(new_mode, new),
            })
        };
        let fields: Vec<_> = git::fields(&listing).collect();
        fields.chunks(2).map(change).collect::<Option<_>>().context("git listed changes in an unknown form")
    }

    /// A unified diff of at most `max` bytes. One that was cut says so in its last line.
    pub fn diff(&self, from: &str, to: &str, max: usize) -> Result<String> {
        const CUT: &str = "[the diff is cut here]\n";
        for tree in [from, to] {
            ensure!(self.has(tree), "there is no checkpoint {}", text::one_line(tree, 64));
        }
        let bytes = self.git.head(&[&"diff-tree", &"-r", &"-p", &"-M", &from, &to], max.saturating_add(1))?;
        let diff = String::from_utf8_lossy(&bytes);
        if diff.len() <= max {
            return Ok(diff.into_owned());
        }
        let kept = text::head(&diff, max.saturating_sub(CUT.len()));
        Ok(format!("{}{CUT}", &kept[..kept.rfind('\n').map_or(0, |end| end + 1)]))
    }

    /// The text of each entry, by its blob.
    pub fn texts<'a>(&self, entries: impl Iterator<Item = &'a Entry>) -> Result<HashMap<String, String>> {
        let wanted: String = entries.map(|entry| format!("{}\n", entry.blob)).collect();
        let mut texts = HashMap::new();
        if wanted.is_empty() {
            return Ok(texts);
        }
        let output = self.git.feed(&[&"cat-file", &"--batch=%(objectname) %(objectsize)"], wanted.as_bytes())?;
        let (mut rest, mut header) = (output.as_slice(), String::new());
        while rest.read_line(&mut header)? > 0 {
            let (blob, size) = header.trim_end().split_once(' ').context("git gave a file in an unknown form")?;
            let size: usize = size.parse().with_context(|| format!("a checkpoint has lost the object {blob}"))?;
            let content = rest.split_off(..size + 1).context("git gave part of a file")?;
            texts.insert(blob.into(), String::from_utf8_lossy(&content[..size]).into_owned());
            header.clear();
        }
        Ok(texts)
    }

    pub fn content(&self, entry: &Entry) -> Result<Vec<u8>> {
        self.git.run(&[&"cat-file", &"blob", &entry.blob])
    }

    pub fn text_at(&self, tree: &str, path: &Path) -> Option<String> {
        let bytes = self.git.run(&[&"cat-file", &"blob", &format!("{tree}:{}", path.to_str()?)]).ok()?;
        String::from_utf8(bytes).ok()
    }

    pub fn store(&self, content: &[u8]) -> Result<String> {
        Ok(git::line(&self.git.feed(&[&"hash-object", &"-w", &"--stdin"], content)?))
    }

    /// `base` with these placements; with no base, a tree of just them.
    pub fn with(&self, base: Option<&str>, placements: &[Placement]) -> Result<String> {
        let scratch = tempfile::tempdir_in(&self.dir)?;
        let git = self.git.clone().env("GIT_INDEX_FILE", scratch.path().join("index"));
        if let Some(base) = base {
            git.run(&[&"read-tree", &base])?;
        }
        place(&git, placements)?;
        git.line(&[&"write-tree"])
    }
}

/// Applies placements to git's index.
pub fn place(git: &Git, placements: &[Placement]) -> Result<()> {
    let mut input = Vec::new();
    for (path, entry) in placements {
        match entry {
            Some(Entry { mode, blob }) => input.extend(format!("{mode} {blob}\t").bytes()),
            None => input.extend(format!("0 {:040}\t", 0).bytes()),
        }
        input.extend(path.as_os_str().as_bytes());
        input.push(0);
    }
    git.feed(&[&"update-index", &"-z", &"--index-info"], &input).map(drop)
}
