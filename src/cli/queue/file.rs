//! A file of tasks: a Markdown checklist, TOML or JSON.

use std::path::Path;

use crate::cli::client;
use crate::cli::document::{Document, read_text};
use crate::cli::exit::usage;
use crate::domain::input::{self, Invalid};
use crate::domain::queue::{Batch, checklist, slug};
use crate::domain::spec::Spec;
use crate::domain::text;

pub struct TaskFile {
    pub batch: Batch,
    name: String,
    /// Set for TOML and JSON.
    document: Option<Document>,
    /// It is the list itself, with no `tasks` around it.
    is_bare: bool,
}

impl TaskFile {
    pub fn open(path: &Path) -> anyhow::Result<TaskFile> {
        let name = path.display().to_string();
        let mut file = TaskFile { batch: Batch::default(), name, document: None, is_bare: false };
        let read = if matches!(suffix(path).as_str(), "toml" | "json" | "yaml" | "yml") {
            let value = file.document.insert(Document::open(path)?).value()?;
            file.is_bare = value.is_array();
            input::from_value(if file.is_bare { serde_json::json!({"tasks": value}) } else { value })
        } else {
            checklist::read(&read_text(path)?)
        };
        file.batch = read.map_err(|fault| file.blame(fault))?;
        if file.batch.tasks.is_empty() && file.document.is_none() {
            let advice = "write each as `- [ ] what to do`, or give a .toml or .json file";
            return Err(usage(format!("{} lists no tasks; {advice}", file.name)));
        }
        file.batch.source = path.canonicalize().ok().map(|path| path.display().to_string());
        Ok(file)
    }

    /// Refuses tasks that could not run as `spec`.
    pub fn check(&self, spec: &Spec) -> anyhow::Result<()> {
        self.batch.validate(spec).map_err(|fault| self.blame(fault))
    }

    fn blame(&self, mut fault: Invalid) -> anyhow::Error {
        fault.path.drain(..usize::from(self.is_bare).min(fault.path.len()));
        match &self.document {
            Some(document) => document.blame(&fault),
            None => usage(format!("{}: {fault}", self.name)),
        }
    }
}

fn suffix(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// Whether an argument names a file of tasks, even one that is missing.
pub fn is_meant(argument: &str) -> bool {
    let path = Path::new(argument);
    let looks_like_one = !argument.contains(' ') && ["md", "txt", "toml", "json"].contains(&suffix(path).as_str());
    argument == "-" || path.is_file() || looks_like_one
}

/// The queue that `queue run` makes for a file. Two projects' `TODO.md` get two queues.
pub fn name_for(file: &Path) -> Option<String> {
    let whole = file.canonicalize().ok().filter(|path| path.is_file())?;
    let stem = slug(&whole.file_stem()?.to_string_lossy(), |c| c.is_ascii_alphanumeric());
    let hash = text::fingerprint(&whole.to_string_lossy().into());
    Some(format!("{}-{}", if stem.is_empty() { "tasks" } else { text::head(&stem, 40) }, &hash[..6]))
}

/// A clap value parser for a queue's name, or the file that stands for it.
pub fn queue_name(argument: &str) -> Result<String, String> {
    name_for(Path::new(argument)).map_or_else(|| client::name(argument), Ok)
}
