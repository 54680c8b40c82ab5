//! The file that `--log` keeps: the run and its `steps`, as JSON.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;
use serde::Serialize;

use super::client::Client;
use super::exit::usage;
use super::learning;
use crate::domain::step::Step;
use crate::engine::RunView;
use crate::workspace::mark_own_output;

const EVERY: Duration = Duration::from_secs(1);

#[derive(Serialize)]
pub struct Record<'a> {
    #[serde(flatten)]
    pub run: &'a RunView,
    pub steps: &'a [Step],
}

pub struct LogFile {
    path: PathBuf,
    /// Written first and then renamed, so that the log is always whole. A device or a pipe has none.
    draft: Option<PathBuf>,
    steps: Vec<Step>,
    /// The run's `seq` when it was last written, and when that was.
    written: Option<(u64, Instant)>,
}

impl LogFile {
    /// Fails now, before anything is spent, if the file cannot be written.
    pub fn open(path: &Path) -> anyhow::Result<LogFile> {
        let unwritable = |error| usage(format!("--log: cannot write {}: {error}", path.display()));
        if path.is_dir() {
            return Err(unwritable(std::io::ErrorKind::IsADirectory.into()));
        }
        let is_stream = path.starts_with("/dev") || path.exists() && !path.is_file();
        let path = path.canonicalize().ok().filter(|_| !is_stream).unwrap_or_else(|| path.into());
        let draft = (!is_stream).then(|| path.with_added_extension("loopgate-draft"));
        if let Some(draft) = &draft {
            fs::write(draft, "").and_then(|()| fs::remove_file(draft)).map_err(unwritable)?;
            mark_own_output(draft);
            mark_own_output(&path);
        }
        Ok(LogFile { path, draft, steps: Vec::new(), written: None })
    }

    /// Writes it if the run has moved on, and it was not written a moment ago.
    pub async fn refresh(&mut self, client: &Client, run: &RunView) -> anyhow::Result<()> {
        let is_stale = self.written.is_none_or(|(seq, at)| seq < run.seq && at.elapsed() >= EVERY);
        if is_stale && self.draft.is_some() { self.write(client, run).await } else { Ok(()) }
    }

    pub async fn write(&mut self, client: &Client, run: &RunView) -> anyhow::Result<()> {
        self.written = Some((run.seq, Instant::now()));
        if run.episodes.is_some() {
            self.steps = learning::steps_of_episodes(client, run).await?;
        } else {
            let (after, missing) =
                (self.steps.last().map(|step| step.iteration.to_string()), run.iterations as usize - self.steps.len());
            self.steps.extend(client.list_after(&format!("/runs/{}/steps", run.id), after, missing).await?);
        }
        let json = serde_json::to_string_pretty(&Record { run, steps: &self.steps })? + "\n";
        let written = match &self.draft {
            Some(draft) => fs::write(draft, json).and_then(|()| fs::rename(draft, &self.path)),
            None => fs::OpenOptions::new()
                .append(true)
                .open(&self.path)
                .and_then(|mut file| std::io::Write::write_all(&mut file, json.as_bytes())),
        };
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}
