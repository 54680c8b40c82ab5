//! Flags that stand for fields of the spec. They are merged over a file as JSON, so one set of rules checks both.

use std::convert::Infallible;
use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::exit::usage;
use super::learning::LayerFlags;
use crate::domain::input::{self, Invalid};
use crate::domain::spec::AgentName;

pub fn agents() -> Vec<&'static str> {
    AgentName::ALL.iter().map(|agent| agent.as_str()).collect()
}

/// [`input::loose`] as a clap value parser.
pub fn loose(text: &str) -> Result<Value, Infallible> {
    Ok(input::loose(text))
}

/// A clap value parser for `NAME=VALUE`.
pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).ok_or("write it as NAME=VALUE")
}

fn repetition(text: &str) -> Result<Value, Infallible> {
    loose(text).map(|value| if value.is_number() { json!({"window": value, "repeat": value}) } else { value })
}

/// One flag for each key of `stop`.
#[derive(Args, Serialize, Default)]
#[command(next_help_heading = "Limits (`false` turns a default off)")]
pub struct StopFlags {
    /// Stop after this many iterations [default: 10]
    #[arg(long, short = 'n', value_name = "N", value_parser = loose, allow_negative_numbers = true)]
    max_iterations: Option<Value>,
    /// Stop after this many failed acts in a row [default: 3]
    #[arg(long, value_name = "K", value_parser = loose, allow_negative_numbers = true)]
    act_failures: Option<Value>,
    /// Stop after this many acts in a row that bring nothing new [default: 2 with --watch, else 3 with an agent]
    #[arg(long, value_name = "K", value_parser = loose, allow_negative_numbers = true)]
    stalled: Option<Value>,
    /// Stop at this many tokens [default: 5000000 with an agent]
    #[arg(long, value_name = "N", value_parser = loose, allow_negative_numbers = true)]
    token_budget: Option<Value>,
    /// Stop at this many US dollars
    #[arg(long, value_name = "USD", value_parser = loose, allow_negative_numbers = true)]
    cost_budget: Option<Value>,
    /// Stop after this much active time, such as 90s or 1h
    #[arg(long, value_name = "DURATION", value_parser = loose, allow_negative_numbers = true)]
    timeout: Option<Value>,
    /// Stop at N equal observations in a row; or give '{window = 5, repeat = 3, key = "/detail"}'
    #[arg(long, value_name = "N", value_parser = repetition, allow_negative_numbers = true)]
    no_progress: Option<Value>,
    /// Stop once a single step uses more tokens than this
    #[arg(long, value_name = "N", value_parser = loose, allow_negative_numbers = true)]
    step_tokens: Option<Value>,
    /// Ask whether to go on, every N iterations
    #[arg(long, value_name = "N", value_parser = loose, allow_negative_numbers = true)]
    escalate_after: Option<Value>,
    /// With --measure: stop after this many steps in a row without a gain [default: 5]
    #[arg(long, value_name = "K", value_parser = loose, allow_negative_numbers = true)]
    patience: Option<Value>,
    /// Stop after this many episodes
    #[arg(long, value_name = "N", value_parser = loose, allow_negative_numbers = true)]
    max_episodes: Option<Value>,
    /// With episodes: stop once this many lessons are stored
    #[arg(long, value_name = "N", value_parser = loose, allow_negative_numbers = true)]
    reflection_budget: Option<Value>,
    /// With episodes: stop once this many rubrics have been proposed
    #[arg(long, value_name = "N", value_parser = loose, allow_negative_numbers = true)]
    evaluator_update_budget: Option<Value>,
    /// With episodes: stop when the best score stands still, as in '{window = 3, min_delta = 0.05}'
    #[arg(long, value_name = "TABLE", value_parser = loose)]
    score_plateau: Option<Value>,
}

impl StopFlags {
    /// The limits that were given, as a `stop` table.
    pub fn table(&self) -> Map<String, Value> {
        let Value::Object(mut table) = json!(self) else { unreachable!("a struct serializes as an object") };
        table.retain(|_, value| !value.is_null());
        table
    }
}

/// The flag that stands for a key of `stop`.
pub fn stop_flag(key: &str) -> String {
    format!("--{}", key.replace('_', "-"))
}

#[derive(Args, Default)]
#[command(next_help_heading = "Spec (flags override the file)")]
pub struct SpecFlags {
    /// The check; exit 0 is the only pass. Repeat it for several, run in order
    #[arg(long, value_name = "COMMAND")]
    pub verify: Vec<String>,
    /// The work, which gets the prompt on stdin. Repeat it for a ladder
    #[arg(long, visible_alias = "revise", value_name = "COMMAND", conflicts_with_all = ["agent", "model"])]
    act: Vec<String>,
    /// A coding agent does the work
    #[arg(long, value_name = "NAME", value_parser = agents())]
    agent: Option<String>,
    /// The agent's model. Repeat it for a ladder, the cheapest first
    #[arg(long, value_name = "NAME")]
    model: Vec<String>,
    /// What the agent is to achieve
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    goal: Option<String>,
    /// Proposes each action
    #[arg(long, value_name = "COMMAND")]
    gather: Option<String>,
    /// Runs after verify passes, and can veto
    #[arg(long, value_name = "COMMAND")]
    review: Option<String>,
    /// Runs once after the pass, when a person approves
    #[arg(long, value_name = "COMMAND")]
    finish: Option<String>,
    /// Runs once, before the baseline
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// A command that waits for a person, by its first words, such as "git push"
    #[arg(long, value_name = "WORDS")]
    gate: Vec<String>,
    /// The folder to work in [default: the current one]
    #[arg(long, value_name = "FOLDER")]
    workdir: Option<PathBuf>,
    /// Have no workspace: hooks run in a scratch folder, and no files are tracked
    #[arg(long, conflicts_with = "workdir")]
    pub no_workdir: bool,
    /// Work on a branch of the run's own, and leave your folder alone
    #[arg(long)]
    worktree: bool,
    /// Confine writes to the workspace
    #[arg(long)]
    sandbox: bool,
    /// The files whose content shows progress
    #[arg(long, visible_alias = "state", value_name = "GLOB")]
    watch: Vec<String>,
    /// The checks, which an act may not weaken [default: tests and their settings]
    #[arg(long, value_name = "GLOB")]
    protect: Vec<String>,
    /// A Markdown file that gains a line for each failed iteration
    #[arg(long, value_name = "FILE")]
    lessons_page: Option<PathBuf>,
    /// A label to find the run by
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    label: Vec<(String, String)>,
    /// A variable to pass on to hooks, and to mask in their output
    #[arg(long, value_name = "NAME")]
    pass_env: Vec<String>,
    /// Any other field, such as interval=30s, gate.always=true or verify_first=false
    #[arg(long, value_name = "FIELD=VALUE", value_parser = pair)]
    set: Vec<(String, String)>,
    #[command(flatten)]
    stop: StopFlags,
    #[command(flatten)]
    layers: LayerFlags,
}

/// The fields that flags have set, each with its flag.
#[derive(Default)]
pub struct Overrides(Vec<(Vec<String>, String)>);

impl Overrides {
    /// Sets the field at `path`, making tables on the way.
    pub fn set(&mut self, spec: &mut Value, flag: &str, path: &[&str], value: impl Serialize) -> anyhow::Result<()> {
        let mut place = spec;
        for (depth, key) in path.iter().enumerate() {
            if !place.is_object() && !place.is_null() {
                return Err(usage(format!("{flag}: `{}` is not a table", path[..depth].join("."))));
            }
            place = &mut place[key];
        }
        *place = serde_json::to_value(value).map_err(|error| usage(format!("{flag}: {error}")))?;
        self.0.push((path.iter().map(|key| key.to_string()).collect(), flag.into()));
        Ok(())
    }

    /// The error to report, if a flag is at fault.
    pub fn blame(&self, invalid: &Invalid) -> Option<anyhow::Error> {
        let covers = |path: &Vec<String>| {
            invalid.path.starts_with(path) || invalid.message.starts_with("unknown") && path.starts_with(&invalid.path)
        };
        let (path, flag) = self.0.iter().rfind(|(path, _)| covers(path))?;
        let within = invalid.path.iter().skip(path.len()).map(|key| format!("{key}: ")).collect::<String>();
        Some(usage(format!("{flag}: {within}{}", invalid.message)))
    }
}

impl SpecFlags {
    /// Takes out `--token-budget` and `--cost-budget`, for a command in which they cover more than one run.
    pub fn take_budgets(&mut self) -> (Option<Value>, Option<Value>) {
        (self.stop.token_budget.take(), self.stop.cost_budget.take())
    }

    /// Merges the flags into a spec that has no type yet. Paths in them start at the current folder.
    pub fn apply(&self, spec: &mut Value) -> anyhow::Result<Overrides> {
        let one_or_many = |items: &[String]| match items {
            [] => Value::Null,
            [one] => json!(one),
            many => json!(many),
        };
        let many = |items: &[String]| json!(Some(items).filter(|items| !items.is_empty()));
        let path = |path: &Option<PathBuf>| {
            let path = path.as_deref().map(std::path::absolute).transpose();
            path.map(|path| json!(path.as_deref().map(std::path::Path::to_string_lossy)))
        };
        let fields: [(_, &[_], _); _] = [
            ("--verify", &["verify"], one_or_many(&self.verify)),
            ("--act", &["act"], one_or_many(&self.act)),
            ("--agent", &["act"], self.agent_act(&spec["act"])?),
            ("--goal", &["goal"], json!(self.goal)),
            ("--gather", &["gather"], json!(self.gather)),
            ("--review", &["review"], json!(self.review)),
            ("--finish", &["finish"], json!(self.finish)),
            ("--setup", &["setup"], json!(self.setup)),
            ("--gate", &["gate", "on"], added(&spec["gate"]["on"], many(&self.gate))),
            ("--workdir", &["workdir"], path(&self.workdir)?),
            ("--worktree", &["worktree"], json!(self.worktree.then_some(true))),
            ("--sandbox", &["sandbox"], json!((self.sandbox && !spec["sandbox"].is_object()).then_some(true))),
            ("--watch", &["watch"], one_or_many(&self.watch)),
            ("--protect", &["protect"], one_or_many(&self.protect)),
            ("--lessons-page", &["lessons_page"], path(&self.lessons_page)?),
            ("--pass-env", &["pass_env"], added(&spec["pass_env"], many(&self.pass_env))),
        ];
        let mut overrides = Overrides::default();
        for (flag, path, value) in fields.into_iter().filter(|(.., value)| !value.is_null()) {
            overrides.set(spec, flag, path, value)?;
        }
        for (name, value) in &self.label {
            overrides.set(spec, "--label", &["labels", name], value)?;
        }
        self.layers.apply(spec, &mut overrides)?;
        for (key, value) in self.stop.table() {
            let path = match key.as_str() {
                "max_episodes" | "reflection_budget" | "evaluator_update_budget" | "score_plateau" => {
                    &["reflexion", "stop", &key][..]
                }
                // What a person will spend at most, they mean for the whole run.
                "token_budget" | "cost_budget" | "timeout" if spec["reflexion"].is_object() => {
                    &["reflexion", "stop", &key]
                }
                _ => &["stop", &key],
            };
            overrides.set(spec, &stop_flag(&key), path, value)?;
        }
        for (field, text) in &self.set {
            let path: Vec<&str> = field.splitn(8, '.').collect();
            let value = if matches!(path[0], "env" | "labels") && path.len() > 1 { json!(text) } else { loose(text)? };
            overrides.set(spec, &format!("--set {field}"), &path, value)?;
        }
        Ok(overrides)
    }

    /// The act that `--agent` and `--model` ask for. The file's settings for the same agent are kept.
    fn agent_act(&self, written: &Value) -> anyhow::Result<Value> {
        let written = written.get(0).unwrap_or(written);
        let hook = match &self.agent {
            Some(agent) if written["agent"] != *agent => json!({"agent": agent}),
            None if self.model.is_empty() => return Ok(Value::Null),
            None if written["agent"].is_null() => return Err(usage("--model needs an agent; add --agent")),
            _ => written.clone(),
        };
        let with_model = |model: &String| {
            let mut hook = hook.clone();
            hook["model"] = json!(model);
            hook
        };
        Ok(match &self.model[..] {
            [] => hook.clone(),
            [model] => with_model(model),
            ladder => ladder.iter().map(with_model).collect(),
        })
    }
}

/// A flag adds to the file's gate rules and masked variables, since dropping those would be unsafe.
fn added(written: &Value, given: Value) -> Value {
    match (written, given) {
        (Value::Array(written), Value::Array(given)) => written.iter().cloned().chain(given).collect(),
        (Value::String(_), Value::Array(given)) => [written.clone()].into_iter().chain(given).collect(),
        (_, given) => given,
    }
}
