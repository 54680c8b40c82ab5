//! What differs from one agent to the next: how it is started, and what its output means.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::claude::Claude;
use super::codex::Codex;
use super::gate::Gate;
use super::gemini::Gemini;
use super::opencode::Opencode;
use super::report::{Report, Tokens};
use crate::domain::spec::{AgentHook, AgentName};
use crate::hooks::logs::create_private;
use crate::hooks::process::Launch;

pub trait Adapter: Send {
    /// Takes one line of the agent's output.
    fn hear(&mut self, event: &Value, report: &mut Report);

    /// Whether a line that is no event tells a reader nothing.
    fn is_noise(&self, _: &str) -> bool {
        false
    }

    /// Reads what the agent tells only its own files.
    fn poll(&mut self, _: &mut Report) {}

    /// How long the agent gets to end by itself once a call is held, so that its usage is complete.
    fn time_to_settle(&self) -> Duration {
        Duration::from_secs(10)
    }
}

/// Completes `launch`, and returns the reader of its output.
pub fn start(job: &Job, launch: &mut Launch) -> io::Result<Box<dyn Adapter>> {
    Ok(match job.agent.name {
        AgentName::Claude => Box::new(Claude::start(job, launch)?),
        AgentName::Codex => Box::new(Codex::start(job, launch)?),
        AgentName::Gemini => Box::new(Gemini::start(job, launch)?),
        AgentName::Opencode => Box::new(Opencode::start(job, launch)?),
    })
}

/// What it takes to continue a conversation.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Session {
    pub id: String,
    /// The id of a call that the agent will put to the gate again when it resumes.
    pub deferred: Option<String>,
    /// What the conversation has used so far, for an agent whose totals run on.
    #[serde(default)]
    pub used: Tokens,
}

pub struct Job<'a> {
    pub agent: &'a AgentHook,
    pub read_only: bool,
    /// It runs in loopgate's sandbox.
    pub sandboxed: bool,
    pub resumed: Option<&'a Session>,
    pub gate: &'a Gate,
    pub gate_timeout: Duration,
    pub cost_left: Option<f64>,
    /// A folder that lasts as long as the run.
    pub scratch: PathBuf,
}

impl Job<'_> {
    /// Lets a sandboxed agent write to its own `folder`, less the `settings` in it, which would act outside the sandbox.
    pub fn admit(&self, launch: &mut Launch, folder: PathBuf, settings: &[&str]) -> io::Result<()> {
        if self.sandboxed {
            create_private(&folder)?;
            launch.readable.extend(settings.iter().map(|name| folder.join(name)));
            launch.writable.push(folder);
        }
        Ok(())
    }

    /// `own`, then those `defaults` whose option the user's arguments lack, the model, and the user's arguments.
    ///
    /// A default is the spellings of one option, separated by spaces, and its value.
    pub fn arguments(&self, own: &[&str], defaults: &[(&str, &str)]) -> Vec<OsString> {
        let mut arguments: Vec<&str> = own.to_vec();
        let model = self.agent.model.as_deref().map(|model| ("--model -m", model));
        for (spellings, value) in defaults.iter().copied().chain(model) {
            if given(&self.agent.args, spellings).is_none() {
                arguments.extend(spellings.split(' ').take(1).chain([value]));
            }
        }
        arguments.into_iter().chain(self.agent.args.iter().map(String::as_str)).map(OsString::from).collect()
    }
}

/// The first of `args` that is one of the options in `spellings`, which are separated by spaces.
pub fn given<'a>(args: &'a [String], spellings: &str) -> Option<&'a String> {
    args.iter().find(|arg| spellings.split(' ').any(|option| arg.split('=').next() == Some(option)))
}

/// The folder that `variable` names in the agent's environment, else `usual` in its home folder.
pub fn own_folder(launch: &Launch, variable: &str, usual: &str) -> PathBuf {
    let value = |name: &str| launch.env.get(OsStr::new(name)).filter(|value| !value.is_empty()).map(PathBuf::from);
    value(variable).unwrap_or_else(|| value("HOME").or_else(dirs::home_dir).unwrap_or_default().join(usual))
}

/// Lays `ours` over `settings`: tables are merged, lists are joined, and anything else is replaced.
pub fn overlay(settings: &mut Value, ours: Value) {
    match (settings, ours) {
        (Value::Object(table), Value::Object(ours)) => {
            ours.into_iter().for_each(|(key, value)| overlay(table.entry(key).or_insert(Value::Null), value));
        }
        (Value::Array(list), Value::Array(ours)) => list.extend(ours),
        (setting, ours) => *setting = ours,
    }
}

/// A value's text; empty if it has none.
pub fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
