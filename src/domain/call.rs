//! One call of a hook: what it is told, and how it can end.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::checks::TestReport;
use super::input::{self, Invalid, require};
use super::step::Step;
use super::text;
use super::time::{Period, Time};
use super::usage::{Tokens, Usage};

/// The most text that an observation or a detail keeps from a process.
pub const KEPT_OUTPUT: usize = 16 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Setup,
    Gather,
    Act,
    /// A shell call that an agent asked for and a person approved.
    ToolCall,
    Verify,
    Review,
    Finish,
    Reflect,
    Evaluator,
    ProposeRubric,
    Measure,
    Discover,
}

impl Phase {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Setup => "setup",
            Self::Gather => "gather",
            Self::Act => "act",
            Self::ToolCall => "tool_call",
            Self::Verify => "verify",
            Self::Review => "review",
            Self::Finish => "finish",
            Self::Reflect => "reflect",
            Self::Evaluator => "evaluator",
            Self::ProposeRubric => "propose_rubric",
            Self::Measure => "measure",
            Self::Discover => "discover",
        }
    }

    /// Whether a call changes the world, so that repeating it may do harm.
    pub fn has_effects(self) -> bool {
        matches!(self, Self::Act | Self::ToolCall | Self::Finish)
    }
}

/// What a hook is told. Its size does not grow with the run's length.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = HookRequest)]
pub struct Request {
    #[schema(value_type = String)]
    pub run_id: Arc<str>,
    pub phase: Phase,
    /// Null for the baseline and for `setup`.
    pub iteration: Option<u64>,
    /// The same on every repeat of this call, and new after an edit.
    pub idempotency_key: String,
    #[schema(value_type = Option<String>)]
    pub goal: Option<Arc<str>>,
    #[schema(value_type = Value)]
    pub input: Arc<Value>,
    #[schema(value_type = Value)]
    pub action: Arc<Value>,
    #[schema(value_type = Value)]
    pub observation: Arc<Value>,
    pub previous: Option<Arc<Step>>,
    #[schema(value_type = String)]
    pub lessons: Arc<str>,
    pub guidance: Arc<Vec<String>>,
    pub tokens_used: u64,
    #[schema(value_type = f64)]
    pub elapsed: Period,
    /// What an outer loop adds, such as `episode`.
    #[serde(flatten)]
    #[schema(ignore)]
    pub extra: Map<String, Value>,
}

/// What a hook answered. Which fields are required depends on the phase.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, expecting = "a JSON object")]
pub struct Reply {
    /// `Some(null)` is a null action, which skips act.
    #[serde(deserialize_with = "present")]
    pub action: Option<Arc<Value>>,
    pub irreversible: Option<bool>,
    #[serde(deserialize_with = "present")]
    pub observation: Option<Arc<Value>>,
    pub failed: Option<bool>,
    pub goal_met: Option<bool>,
    #[serde(deserialize_with = "any_as_text")]
    pub detail: Option<Arc<str>>,
    pub score: Option<f64>,
    pub components: Option<BTreeMap<String, f64>>,
    pub backed: Option<bool>,
    pub approved: Option<bool>,
    pub lesson: Option<String>,
    pub provenance: Option<String>,
    pub rubric: Option<Value>,
    pub tasks: Option<Value>,
    #[serde(deserialize_with = "whole")]
    pub tokens: Option<u64>,
    pub cost_usd: Option<f64>,
    pub escalate: Option<String>,

    /// The test summaries found in verify's output, as `loopgate worker` passes them on.
    #[serde(rename = "test_report")]
    pub tests: Option<Arc<TestReport>>,
    /// Why a verify command could not start at all, naming the command.
    pub cannot_start: Option<String>,
}

fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Arc<Value>>, D::Error> {
    Arc::deserialize(deserializer).map(Some)
}

/// Takes `1200.0` too, which is how many languages write the result of arithmetic.
fn whole<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let value = Value::deserialize(deserializer)?;
    match value.as_f64() {
        Some(number) if value.is_f64() && number.fract() == 0.0 && (0.0..1e15).contains(&number) => {
            Ok(Some(number as u64))
        }
        _ => Option::deserialize(value).map_err(serde::de::Error::custom),
    }
}

fn any_as_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Arc<str>>, D::Error> {
    Ok(Option::<Value>::deserialize(deserializer)?.map(|value| text::of_value(&value).into()))
}

impl Reply {
    /// Reads a reply from a hook's bytes. Nothing at all is an empty reply.
    pub fn from_json(bytes: &[u8]) -> Result<Reply, Invalid> {
        require(bytes.len() <= input::MAX_BYTES, "", "a reply holds at most 4 MiB")?;
        match String::from_utf8_lossy(bytes).trim() {
            "" => Ok(Reply::default()),
            text => Self::from_value(&input::Format::Json.read(text)?),
        }
    }

    pub fn from_value(value: &Value) -> Result<Reply, Invalid> {
        require(value.is_object(), "", "a reply must be a JSON object")?;
        let reply: Reply = input::from_value(value)?;
        require(reply.cost_usd.is_none_or(|usd| usd >= 0.0), "cost_usd", "cannot be negative")?;
        Ok(reply)
    }

    /// Refuses a reply that lacks what `phase` requires.
    pub fn check_complete(&self, phase: Phase) -> Result<(), Invalid> {
        let (field, given) = match phase {
            Phase::Gather => ("action", self.action.is_some()),
            Phase::Verify => ("goal_met", self.goal_met.is_some()),
            Phase::Review => ("approved", self.approved.is_some()),
            Phase::Evaluator | Phase::Measure => ("score", self.score.is_some()),
            Phase::Discover => ("tasks", self.tasks.is_some()),
            Phase::Setup | Phase::Act | Phase::ToolCall | Phase::Finish | Phase::Reflect | Phase::ProposeRubric => {
                return Ok(());
            }
        };
        require(given, field, "is required")
    }

    /// What the reply says it spent.
    pub fn usage(&self) -> Usage {
        Usage { tokens: self.tokens.unwrap_or(0), priced_usd: self.cost_usd, ..Usage::default() }
    }
}

/// What is left of the run's limits. An agent is cut when it crosses one; `time` cuts any hook.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Allowance {
    pub tokens: Option<u64>,
    pub cost_usd: Option<f64>,
    pub time: Option<Duration>,
}

/// A shell call that an agent asked for, held at the gate. It has not run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HeldCall {
    pub command: String,
    /// The folder in which the agent would have run it.
    pub dir: Option<PathBuf>,
    /// Which rule it matched.
    pub reason: String,
    /// What the agent's adapter needs to continue the conversation.
    pub session: Value,
}

/// What became of a held call. loopgate runs an approved one itself, so its outcome is on record.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallFate {
    /// `command` differs from the held one after an edit. `observation` is `{exit_code, output}`, or what a person said happened.
    Ran {
        command: String,
        observation: Arc<Value>,
    },
    Denied {
        message: String,
    },
}

/// Continues an agent's conversation after a held call.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Continuation {
    pub call: HeldCall,
    pub fate: CallFate,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Outcome {
    pub end: CallEnd,
    /// All that the call spent, however it ended.
    pub usage: Usage,
    /// An agent's own counts, by kind.
    pub tokens: Option<Tokens>,
    pub warnings: Vec<String>,
    /// It was interrupted before it began.
    pub withdrawn: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum CallEnd {
    /// A complete reply for the phase. A process that exits non-zero ends this way too.
    Replied(Arc<Reply>),
    /// It ran out of time or budget and was ended. What it had done by then is unknown.
    Cut {
        why: String,
        output: String,
    },
    /// No usable reply, after any retries. `known` says that it surely had no effect, or that its outcome is plain.
    Failed {
        error: String,
        known: bool,
    },
    Held(HeldCall),
    /// An agent's usage limit. `until` is the reset, if it named one.
    Limited {
        until: Option<Time>,
        message: String,
    },
    /// An agent's login or billing error, which only a person can mend.
    Blocked {
        message: String,
    },
    /// It was ended from outside: a pause, a cancel or a shutdown.
    Interrupted,
}

/// When to try an agent again: at the `reset` that its limit named, or else after a wait that doubles with each of `waits`.
pub fn limit_lifts_at(reset: Option<Time>, waits: u32, now: Time) -> Time {
    reset.filter(|reset| *reset > now).unwrap_or(now + Duration::from_secs(60 << waits.min(5)))
}

impl From<CallEnd> for Outcome {
    fn from(end: CallEnd) -> Self {
        let usage = if let CallEnd::Replied(reply) = &end { reply.usage() } else { Usage::default() };
        Outcome { end, usage, tokens: None, warnings: Vec::new(), withdrawn: false }
    }
}
