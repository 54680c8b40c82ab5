//! `loopgate merge`.

use std::path::Path;
use std::process::ExitCode;

use clap::Args;
use serde_json::json;

use super::client::{has_code, name};
use super::global::refuse_in_hook;
use super::queue::name_for;
use super::signals::Signals;
use super::wording::count;
use super::{Global, term};
use crate::domain::files::Merged;

#[derive(Args)]
pub struct Merge {
    /// A run's id, queues/NAME, or the file that `queue run` was given
    #[arg(value_name = "ID", value_parser = path_of)]
    subject: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// `queues/NAME`, or else the bare name.
fn path_of(argument: &str) -> Result<String, String> {
    let queue = argument.strip_prefix("queues/").map(name);
    match name_for(Path::new(argument)).map(Ok).or(queue) {
        Some(queue) => Ok(format!("queues/{}", queue?)),
        None => name(argument),
    }
}

impl Merge {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        refuse_in_hook("merge")?;
        let client = global.client().await?;
        // A Ctrl-C must not leave the merge half done.
        let _signals = client.engine().map(|_| Signals::catch()).transpose()?;
        let merge = async |path: String| client.post::<Merged>(&format!("/{path}/merge"), &json!({})).await;
        let is_missing =
            |result: &anyhow::Result<Merged>| result.as_ref().is_err_and(|error| has_code(error, &["not_found"]));
        let is_queue = self.subject.contains('/');
        let mut merged = merge(if is_queue { self.subject.clone() } else { format!("runs/{}", self.subject) }).await;
        if !is_queue && is_missing(&merged) {
            merged = Some(merge(format!("queues/{}", self.subject)).await)
                .filter(|queue| !is_missing(queue))
                .unwrap_or(merged);
        }
        let merged = merged?;
        if self.json {
            term::json(&merged)?
        } else {
            tell_of(&merged)
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn tell_of(Merged { branch, folder, files, commit, commits_your_edits }: &Merged) {
    if commit.is_none() && files.is_empty() {
        return say!("{} already has all that is verified on {branch}.", folder.display());
    }
    say!("Merged {branch} into {}: {} changed.", folder.display(), count(files.len() as u64, "file"));
    files.iter().for_each(|file| say!("  {file}"));
    if *commits_your_edits {
        say!("It was built on your uncommitted edits, so those are now a commit of their own. `git log` shows it.");
    }
}
