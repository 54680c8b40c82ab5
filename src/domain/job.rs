//! A job: one call of a `worker` hook, from when it is offered until it is answered.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::call::{Phase, Request};
use super::time::Period;

/// What a worker is told.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct JobBrief {
    pub request: Request,
    /// For an act, the spec's `prompt` as rendered over gather's action. Null where it is the action.
    pub prompt: Option<String>,
    /// A person approved this call.
    pub approved: bool,
    pub traceparent: Option<String>,
    /// The hook's, in seconds. No lease is longer.
    #[schema(value_type = Option<f64>)]
    pub idle_timeout: Option<Period>,
}

impl JobBrief {
    /// How long a worker that has `asked` for a lease may go without a heartbeat.
    pub fn lease(&self, asked: Duration) -> Duration {
        self.idle_timeout.map_or(asked, |idle| asked.min(idle.0))
    }
}

pub struct NewJob {
    /// The same when the call is made again after a restart, which then finds the job where it was left.
    pub id: String,
    pub run: i64,
    pub worker: String,
    /// How many workers may have it, one after another.
    pub max_claims: u64,
    pub brief: JobBrief,
}

impl NewJob {
    pub fn phase(&self) -> Phase {
        self.brief.request.phase
    }
}

/// Why a worker has no reply.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct JobFailure {
    pub error: String,
    /// It surely had no effect. Otherwise an approved call is in doubt.
    #[serde(default)]
    pub known: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobAnswer {
    Reply(Value),
    Failure(JobFailure),
}

/// How a job stood when its call ended.
#[derive(Debug)]
pub enum JobEnd {
    Answered(JobAnswer),
    /// No worker ever had it.
    Unclaimed,
    /// Holds who claimed it last.
    Unanswered(String),
    /// It stays on offer, for the process that drives the run next.
    Left,
}
