//! The journal's vocabulary. A run's state is a fold over these.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::checks::TestReport;
use super::decision::{Answer, Decision, DecisionStatus};
use super::files::{Place, Restored};
use super::input::from_stored;
use super::optimize::Best;
use super::reflexion::{EpisodeBegin, EpisodeEnd, EpochBoundary, LessonDecision, ReflexionBegin, ReflexionEnd};
use super::run::{Ending, Heritage, Intent, Spike, Work};
use super::spec::Stop;
use super::step::Step;
use super::time::{Period, Time};
use super::usage::Usage;

/// Ties each variant to its kind, the name under which it is stored and served.
macro_rules! events {
    ($($(#[$doc:meta])* $variant:ident($payload:ty) = $kind:literal,)*) => {
        /// Serializes as its payload alone.
        #[derive(Debug, Clone, PartialEq, Serialize)]
        #[serde(untagged)]
        pub enum Event {
            $($(#[$doc])* $variant($payload),)*
        }

        impl Event {
            pub fn kind(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => $kind,)*
                }
            }

            pub fn decode(kind: &str, payload: &str) -> serde_json::Result<Event> {
                match kind {
                    $($kind => from_stored(payload).map(Self::$variant),)*
                    _ => Err(serde::de::Error::unknown_variant(kind, &[$($kind),*])),
                }
            }
        }
    };
}

events! {
    Begin(By) = "loop_begin",
    /// A node takes the run.
    Claim(Claim) = "loop_claim",
    /// Its node stopped or died, and the run waits for another.
    Release(Release) = "loop_release",
    /// The unfinished iteration, saved because repeating it would cost something.
    Progress(Box<Work>) = "loop_progress",
    Workspace(Place) = "loop_workspace",
    /// A person put the files back. It may follow `loop_end`.
    Restore(Restored) = "loop_restore",
    /// A verify that is no step: the baseline, or a repeat after files changed.
    Check(Box<Check>) = "loop_check",
    Step(Arc<Step>) = "loop_step",
    Spike(Spike) = "loop_spike",
    /// A decision opens.
    Gate(Box<Decision>) = "loop_gate",
    Answer(Answered) = "loop_answer",
    GateStatus(GateStatus) = "loop_gate_status",
    Guidance(Guidance) = "loop_guidance",
    /// A person wants a pause or a cancel, which the run's owner carries out.
    Request(Requested) = "loop_request",
    Pause(Empty) = "loop_pause",
    Resume(By) = "loop_resume",
    /// The limits from here on.
    Limits(Stop) = "loop_limits",
    Wait(Wait) = "loop_wait",
    Warning(Warning) = "loop_warning",
    End(End) = "loop_end",

    ReflexionBegin(Box<ReflexionBegin>) = "reflexion_begin",
    EpisodeBegin(EpisodeBegin) = "episode_begin",
    LessonDecision(Box<LessonDecision>) = "lesson_decision",
    EpisodeEnd(Box<EpisodeEnd>) = "episode_end",
    EpochBoundary(Box<EpochBoundary>) = "epoch_boundary",
    ReflexionEnd(Box<ReflexionEnd>) = "reflexion_end",
    /// What an episode takes over from its outer run.
    Inherit(Box<Heritage>) = "loop_inherit",
    /// The score before any change.
    Measured(Box<Best>) = "optimize_baseline",
}

/// An event in its place in the journal.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    /// From 1, with no gaps.
    pub seq: u64,
    pub at: Time,
    /// How many steps came before it.
    pub iteration: u64,
    pub event: Event,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Empty {}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct By {
    pub by: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub node: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Release {
    pub crashed: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub baseline: bool,
    pub goal_met: bool,
    pub detail: Option<Arc<str>>,
    pub score: Option<f64>,
    /// For the baseline, the floor that later passes are held to.
    pub tests: Option<Arc<TestReport>>,
    /// The checkpoint of the files as a passing verify left them.
    pub verified: Option<String>,
    pub escalate: Option<String>,
    pub usage: Usage,
    pub duration: Period,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Answered {
    pub key: String,
    pub answer: Answer,
    pub by: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GateStatus {
    pub key: String,
    pub status: DecisionStatus,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub outcome: Arc<Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Guidance {
    pub text: String,
    pub by: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Requested {
    pub intent: Intent,
    pub by: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    pub until: Time,
    pub reason: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    pub text: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct End {
    #[serde(flatten)]
    pub ending: Ending,
    pub iterations: u64,
    pub tokens_used: u64,
    pub cost_usd: Option<f64>,
}
