//! Calls the user's code: shell commands, HTTP endpoints, workers and coding agents.

pub mod agents;
pub mod client;
pub mod environment;
pub mod excerpt;
mod http;
mod limits;
mod list;
pub mod logs;
pub mod mask;
pub mod process;
mod shell;
pub mod signature;
#[cfg(test)]
mod tests;
mod worker;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};

use anyhow::Context;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::client::Clients;
use self::environment::Environments;
use self::logs::{FileLogs, LogStore, Logs};
use self::process::{Pool, Tree};
pub use self::worker::JobBoard;
use crate::domain::call::{Allowance, CallEnd, Continuation, Outcome, Reply, Request};
use crate::domain::input::Invalid;
use crate::domain::spec::{Hook, HookKind, Spec};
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

/// Runs this process as one of loopgate's helpers and exits, if its first argument says so. `main` calls it first.
pub fn run_if_helper() {
    match std::env::args_os().nth(1) {
        Some(first) if first == process::KEEPER_ARGUMENT => process::run_keeper(),
        Some(first) if first == agents::GATE_ARGUMENT => agents::run_gate(),
        _ => {}
    }
}

/// Unit tests have no `main` of ours, so their binary makes the same check as it loads.
#[cfg(test)]
#[used]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
static HELPER_CHECK: extern "C" fn() = {
    extern "C" fn check() {
        run_if_helper();
    }
    check
};

pub struct Hooks {
    data: PathBuf,
    pool: Pool,
    environments: Environments,
    logs: Logs,
    clients: Clients,
    board: OnceLock<Weak<dyn JobBoard>>,
}

impl Hooks {
    pub fn new(Options { data, max_processes, node_lock }: Options) -> anyhow::Result<Hooks> {
        let data = logs::create_private(&data)
            .and_then(|()| data.canonicalize())
            .with_context(|| format!("cannot use the data folder {}", data.display()))?;
        Ok(Hooks {
            pool: Pool::new(data.join("calls"), max_processes, node_lock),
            environments: Environments::of_this_process(),
            logs: Logs::new(Arc::new(FileLogs::in_data_folder(&data)), &data),
            clients: Clients::default(),
            board: OnceLock::new(),
            data,
        })
    }

    /// Keeps logs in `store` instead of in the data folder.
    #[must_use]
    pub fn with_log_store(self, store: Arc<dyn LogStore>) -> Hooks {
        Hooks { logs: Logs::new(store, &self.data), ..self }
    }

    /// Says where `worker` hooks post their calls. The first board stands.
    pub fn use_job_board(&self, board: Weak<dyn JobBoard>) {
        _ = self.board.set(board);
    }

    pub fn logs(&self) -> &Logs {
        &self.logs
    }

    pub fn clients(&self) -> &Clients {
        &self.clients
    }

    /// Refuses a spec whose hooks could not run on this machine.
    pub fn preflight(&self, spec: &Spec, inherit_env: bool) -> Result<(), Invalid> {
        process::sandbox::preflight(spec, &self.data)?;
        agents::preflight(self, spec, inherit_env)
    }

    /// Returns once the call is over and all that it started is gone.
    pub async fn call(&self, call: Call<'_>) -> Outcome {
        let Some((first, rest)) = call.hooks.split_first() else { return CallEnd::Replied(Arc::default()).into() };
        let mut tree = None;
        let mut outcome = self.call_one(&call, first, &mut tree).await;
        for hook in rest {
            if !list::goes_on(&outcome) {
                break;
            }
            call.meter.send_if_modified(|spent| std::mem::replace(spent, outcome.usage) != outcome.usage);
            outcome = list::join(outcome, self.call_one(&call, hook, &mut tree).await);
        }
        if let Some(tree) = tree {
            outcome.warnings.extend(Box::pin(tree.close()).await);
        }
        outcome
    }

    /// The large futures are boxed, so that a call of canned replies stays small.
    async fn call_one<'a>(&'a self, call: &'a Call<'a>, hook: &Hook, tree: &mut Option<Box<Tree<'a>>>) -> Outcome {
        match &hook.kind {
            HookKind::Replies(replies) => canned(replies, call.request).into(),
            HookKind::Http(http) => Box::pin(http::call(self, call, hook, http)).await,
            HookKind::Shell(command) => {
                let tree = match tree {
                    Some(tree) => tree,
                    None => match Box::pin(Tree::open(self, call)).await {
                        Ok(opened) => tree.insert(Box::new(opened)),
                        Err(end) => return end.into(),
                    },
                };
                Box::pin(shell::call(self, call, tree, hook, command)).await.into()
            }
            HookKind::Agent(agent) => Box::pin(agents::call(self, call, hook, agent)).await,
            HookKind::Worker(name) => Box::pin(worker::call(self, call, hook, name)).await,
        }
    }
}

/// The nth reply at iteration n, the last repeating. The hooks of an outer loop go by episode.
fn canned(replies: &[Value], request: &Request) -> CallEnd {
    let turn = request.iteration.or_else(|| request.extra.get("episode")?.as_u64()).unwrap_or(0);
    let index = usize::try_from(turn).unwrap_or(usize::MAX).min(replies.len().saturating_sub(1));
    let reply = Reply::from_value(replies.get(index).unwrap_or(&Value::Null));
    match reply.and_then(|reply| reply.check_complete(request.phase).map(|()| reply)) {
        Ok(reply) => CallEnd::Replied(Arc::new(reply)),
        Err(invalid) => CallEnd::Failed { error: format!("canned reply {index} is malformed: {invalid}"), known: true },
    }
}
