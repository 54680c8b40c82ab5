//! The iteration in flight.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Ending;
use super::optimize::TrialWork;
use super::reflexion::EpisodeWork;
use crate::domain::call::{CallFate, HeldCall};
use crate::domain::checks::TestReport;
use crate::domain::files::{ActChange, Audit, Sealed};
use crate::domain::time::Period;
use crate::domain::usage::Usage;

words! {
    /// What is to be done next, in the order in which it usually comes.
    #[derive(Default)]
    pub enum Stage {
        #[default]
        Prepare = "prepare",
        Setup = "setup",
        /// Between iterations, where the stop conditions are tested.
        Boundary = "boundary",
        Gather = "gather",
        Gate = "gate",
        Act = "act",
        /// A shell call that the agent asked for was approved.
        ToolCall = "tool_call",
        AfterAct = "after_act",
        Verify = "verify",
        /// Between two polls of verify.
        Poll = "poll",
        /// Compare the checks with what they were at the start.
        Audit = "audit",
        /// Run verify with the checks as they were at the start.
        Recheck = "recheck",
        /// A person accepted changed checks; see that the files are still those they saw.
        ConfirmTamper = "confirm_tamper",
        PutBack = "put_back",
        Review = "review",
        /// See that the review left the files as they passed.
        ConfirmReview = "confirm_review",
        /// Under `optimize`: compare the step with the best state.
        Measure = "measure",
        Record = "record",
        /// Under `reflexion`: an episode is under way.
        Episode = "episode",
        /// Under `reflexion`: evaluate the episode, draw its lesson, and close an epoch.
        Reflect = "reflect",
        Passed = "passed",
        /// A person approved finish; see that the files are still those that passed.
        ConfirmFinish = "confirm_finish",
        Finish = "finish",
    }
}

/// Why verify is being run. Only an iteration becomes a step.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    #[default]
    Iteration,
    Baseline,
    /// Files changed after the pass.
    Again,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Verdict {
    pub passed: bool,
    pub detail: Option<Arc<str>>,
    pub score: Option<f64>,
    pub components: BTreeMap<String, f64>,
    pub unbacked: bool,
    /// Verify passed, but the pass does not count.
    pub vetoed: bool,
    pub tests: Option<Arc<TestReport>>,
}

/// Keeps saved work short: most fields are unset most of the time.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

macro_rules! sparse {
    ($(#[$meta:meta])* pub struct $name:ident { $($(#[$doc:meta])* pub $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct $name {
            $($(#[$doc])* #[serde(skip_serializing_if = "is_default")] pub $field: $type,)*
        }
    };
}

sparse! {
    /// What an iteration has found so far. Large values are shared, so that a copy is cheap.
    pub struct Work {
        pub stage: Stage,
        pub purpose: Purpose,
        /// Spent by calls that have ended.
        pub spent: Usage,
        /// Spent so far by the call in flight.
        pub in_flight: Usage,
        pub active: Period,
        /// Goes into the idempotency key, and rises whenever a phase's next call is a new one, not a repeat.
        pub round: u32,

        /// What gather proposed or a person approved. Without it, the action is the rendered prompt.
        pub action: Option<Arc<Value>>,
        pub irreversible: bool,
        /// The shell command that a person approved in place of the hook's own.
        pub command: Option<String>,
        /// The next act, tool call or finish is covered by the latest decision.
        pub approved: bool,
        /// Why the outcome of the approved call is unknown.
        pub doubt: Option<String>,
        /// The checkpoint before the act.
        pub before: Option<String>,
        pub held: Option<Arc<HeldCall>>,
        pub fate: Option<CallFate>,
        /// How many usage limits in a row this call has waited out.
        pub limit_waits: u32,
        pub observation: Arc<Value>,
        pub failed: bool,
        pub act_skipped: bool,
        pub files: Option<Arc<ActChange>>,

        /// The active time at which verify was first polled.
        pub polling_since: Option<Period>,
        pub verdict: Option<Verdict>,
        pub audit: Option<Arc<Audit>>,
        pub failed_rechecks: u32,
        pub reviewed: bool,
        /// A hook's question for a person.
        pub question: Option<String>,
        /// The lessons page has this step's line.
        pub noted: bool,
        pub episode: Option<Box<EpisodeWork>>,
        pub trial: Option<Box<TrialWork>>,
        /// A person has asked for this iteration after a pass.
        pub sent_back: bool,
        pub sealed: Option<Arc<Sealed>>,
        /// The branch of its task's queue holds the result.
        pub landed: bool,
        /// How the run ends, once its result is committed on its branch.
        pub ending: Option<Ending>,
    }
}

impl Work {
    /// Whether an iteration has begun that is not yet a step.
    pub fn is_in_iteration(&self) -> bool {
        self.purpose == Purpose::Iteration && (Stage::Gather..=Stage::Record).contains(&self.stage)
    }

    pub fn at(stage: Stage) -> Work {
        Work { stage, ..Work::default() }
    }

    pub fn usage(&self) -> Usage {
        let own = self.spent + self.in_flight;
        self.episode.as_ref().and_then(|episode| episode.report.as_ref()).map_or(own, |report| own + report.usage)
    }

    /// Starts a verify that is no step, keeping what was spent.
    pub fn check_for(&mut self, purpose: Purpose) {
        *self = Work { purpose, ..self.restarted_at(Stage::Verify) };
    }

    /// Fresh work that keeps what was spent, for the next step to account for.
    pub fn restarted_at(&self, stage: Stage) -> Work {
        Work { spent: self.usage(), active: self.active, ..Work::at(stage) }
    }

    pub fn passed(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.passed)
    }

    /// Takes back a pass, and goes on to record the step.
    pub fn veto(&mut self, why: &str) {
        let verdict = self.verdict.get_or_insert_default();
        (verdict.passed, verdict.vetoed, verdict.detail) = (false, true, Some(why.into()));
        self.stage = Stage::Record;
    }
}
