//! A task: what is asked for, and how far it has come.

use std::collections::HashSet;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use utoipa::ToSchema;

use super::Spend;
use crate::domain::input::{Invalid, require};
use crate::domain::run::Baseline;
use crate::domain::spec::forms::{FlagOr, OneOrMany};
use crate::domain::spec::{Hook, Spec};
use crate::domain::text;
use crate::domain::time::Time;

/// One piece of work. It runs as its queue's spec.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Task {
    /// Up to 128 bytes of text.
    pub id: String,
    /// The run's goal. Default: the id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    /// The run's input.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub payload: Value,
    /// Higher goes first. Default: 0.
    #[serde(default, serialize_with = "whole_if_possible")]
    pub priority: f64,
    /// At one priority, lower goes first. Default: 1.
    #[serde(default = "one", serialize_with = "whole_if_possible")]
    pub effort: f64,
    /// The ids of the tasks that must be done first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<String>,
    /// Runs after the queue's own check.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(inline)]
    pub verify: Option<OneOrMany<Hook>>,
    /// Replaces the queue's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(inline)]
    pub protect: Option<FlagOr<OneOrMany<String>>>,
}

fn one() -> f64 {
    1.0
}

/// A client that sent `2` may not be able to read `2.0`.
pub fn whole_if_possible<S: Serializer>(number: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    match *number as i64 {
        whole if whole as f64 == *number => whole.serialize(serializer),
        _ => number.serialize(serializer),
    }
}

impl Task {
    pub fn named(id: impl Into<String>) -> Task {
        Task {
            id: id.into(),
            summary: None,
            payload: Value::Null,
            priority: 0.0,
            effort: one(),
            depends_on: Vec::new(),
            verify: None,
            protect: None,
        }
    }

    /// Its dependencies in declared order, without repeats.
    pub fn needs(&self) -> impl Iterator<Item = &String> {
        let mut seen = HashSet::new();
        self.depends_on.iter().filter(move |id| seen.insert(*id))
    }

    /// The spec of a run that attempts it.
    pub(super) fn spec(&self, queue: &Spec) -> Spec {
        let mut spec = queue.clone();
        spec.goal = Some(self.summary.clone().filter(|text| !text.trim().is_empty()).unwrap_or(self.id.clone()));
        if !self.payload.is_null() {
            spec.input = self.payload.clone();
        }
        if let Some(own) = &self.verify {
            spec.verify = OneOrMany::Many([&queue.verify[..], own].concat());
        }
        spec.protect = self.protect.clone().or(spec.protect);
        spec
    }

    fn validate(&self, queue: &Spec) -> Result<(), Invalid> {
        check_id("id", &self.id)?;
        for (index, id) in self.depends_on.iter().enumerate() {
            check_id("", id).map_err(|fault| fault.under(index).under("depends_on"))?;
        }
        if self.verify.is_some() || self.protect.is_some() {
            let verify = self.verify.clone().unwrap_or_else(|| queue.verify.clone());
            Spec { verify, ..self.spec(queue) }.freeze()?;
        }
        Ok(())
    }
}

fn check_id(field: &str, id: &str) -> Result<(), Invalid> {
    // Clients fold `.` and `..` out of a URL's path.
    let fits = id.len() <= 128 && !["", ".", ".."].contains(&id.trim()) && !id.contains(char::is_control);
    require(fits, field, "must be 1 to 128 bytes of text on one line")
}

/// Refuses the second of two tasks with one id. Its path starts at the list.
pub fn check_distinct(tasks: &[Task]) -> Result<(), Invalid> {
    let mut seen = HashSet::with_capacity(tasks.len());
    match tasks.iter().enumerate().find(|(_, task)| !seen.insert(&task.id)) {
        Some((index, task)) => {
            Err(Invalid::new("id", format!("duplicate id `{}`", text::one_line(&task.id, 128))).under(index))
        }
        None => Ok(()),
    }
}

/// Tasks to add: all of them, or none.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    pub tasks: Vec<Task>,
    /// The ids of tasks that were done some other way, whether or not they are among `tasks`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub done: Vec<String>,
    /// A task that the queue holds with other fields takes these, for its next attempt. Otherwise it gets 409.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replace: bool,
    /// Where they came from, such as a file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

impl Batch {
    /// `queue` is the spec that the tasks are to run as.
    pub fn validate(&self, queue: &Spec) -> Result<(), Invalid> {
        for (index, task) in self.tasks.iter().enumerate() {
            task.validate(queue).map_err(|mut fault| {
                fault.message = format!("{} (in task `{}`)", fault.message, text::one_line(&task.id, 128));
                fault.under(index).under("tasks")
            })?;
        }
        for (index, id) in self.done.iter().enumerate() {
            check_id("", id).map_err(|fault| fault.under(index).under("done"))?;
        }
        require(self.source.as_ref().is_none_or(|source| source.len() <= 4096), "source", "holds at most 4 KiB")?;
        check_distinct(&self.tasks).map_err(|fault| fault.under("tasks"))
    }
}

words! {
    #[derive(Default)]
    pub enum TaskStatus {
        #[default]
        Pending = "pending",
        Running = "running",
        Done = "done",
        /// It waits for a person, and holds no slot.
        Parked = "parked",
        Cancelled = "cancelled",
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub status: TaskStatus,
    /// Why it is parked, cancelled or pending again.
    pub reason: Option<String>,
    pub attempts: u32,
    /// Since a person last retried it. Tasks with fewer go first, so that none starves the rest.
    pub failures: u32,
    pub has_conflicted: bool,
    pub retry_at: Option<Time>,
    /// Its latest run.
    pub run_id: Option<String>,
    /// The ledger line of the run whose outcome decides its own. A retry or a cancel lets go of that run.
    pub follows: Option<u64>,
    /// A paragraph for each of the last attempts that failed.
    pub lessons: Vec<String>,
    pub baseline: Option<Baseline>,
    /// The next attempt leaves the last one's work behind.
    pub starts_afresh: bool,
    pub spent: Spend,
    pub source: Option<String>,
}

/// A task in a queue.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct QueuedTask {
    pub task: Task,
    pub progress: Progress,
}

/// Lower-case words joined by `-`, of the characters that `keep` accepts.
pub fn slug(text: &str, keep: impl Fn(char) -> bool) -> String {
    let lower = text.to_lowercase();
    lower.split(|c| !keep(c)).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-")
}
