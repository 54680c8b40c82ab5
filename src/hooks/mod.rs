//! Calls the user's code: shell commands, HTTP endpoints, workers and coding agents.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::domain::call::{Allowance, Continuation, Outcome, Request};
use crate::domain::spec::{Hook, Spec};
use crate::domain::usage::Usage;

pub struct Options {
    /// The data folder. Logs and scratch folders live in it, and a sandbox hides it.
    pub data: PathBuf,
    /// How many hooks may run as processes at once.
    pub max_processes: usize,
    /// This node's locked liveness file. It stays locked until the node's last hook is dead.
    pub node_lock: Option<Arc<File>>,
}

/// Where and how one run's hooks run. It is the same for every call of the run.
pub struct Site {
    pub spec: Arc<Spec>,
    /// Names the run's logs and scratch folder. It is never reused.
    pub run: i64,
    /// The workspace. Without one, processes run in a scratch folder of the run's.
    pub dir: Option<PathBuf>,
    /// Hooks inherit this process's whole environment, as under `loopgate run`.
    pub inherit_env: bool,
    /// Variables that the workspace needs set, or unset, so that hooks see its own code.
    pub env: BTreeMap<String, Option<String>>,
    /// Paths outside `dir` that a sandbox must leave writable, such as a worktree's git folder.
    pub writable: Vec<PathBuf>,
}

pub struct Call<'a> {
    pub site: &'a Site,
    /// One hook, or a verify list, which runs in order until one fails.
    pub hooks: &'a [Hook],
    pub request: &'a Request,
    /// Names the log that the output is appended to: the iteration's number, or a word such as `baseline`.
    pub log: &'a str,
    /// What an act is to be told: the rendered prompt, kept beside the log if the hook is a process.
    pub prompt: Option<&'a str>,
    /// The changes so far, for an agent that reviews them.
    pub diff: Option<&'a str>,
    /// Runs a process here instead of in the site's folder.
    pub dir: Option<&'a std::path::Path>,
    /// A person approved this call. If it exits 0 it may leave something running.
    pub approved: bool,
    pub allowance: Allowance,
    pub continuation: Option<&'a Continuation>,
    /// Ends the call early, as `Interrupted`.
    pub cancel: &'a CancellationToken,
    /// Takes what the call has spent so far, as it is spent.
    pub meter: &'a watch::Sender<Usage>,
    pub traceparent: Option<&'a str>,
}

pub struct Hooks {}

impl Hooks {
    pub fn new(_: Options) -> anyhow::Result<Hooks> {
        Ok(Hooks {})
    }

    /// Returns once the call is over and all that it started is gone.
    pub async fn call(&self, _: Call<'_>) -> Outcome {
        crate::domain::call::CallEnd::Failed { error: "this build cannot call hooks".into(), known: true }.into()
    }
}
