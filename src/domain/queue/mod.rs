//! Queues: a layer over the one loop. A queue starts a run for each attempt at a task, and each run reports back.
//!
//! A queue's own state is bounded. Its tasks and its ledger are rows, of which these rules see only those at hand.

mod attempts;
mod budget;
pub mod checklist;
mod ledger;
mod settings;
mod task;
mod triage;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

pub use self::attempts::Demand;
use self::budget::Share;
pub use self::ledger::{Attempt, Spend};
pub use self::settings::{Mode, Settings};
pub use self::task::{Batch, Progress, QueuedTask, Task, TaskStatus, check_distinct, slug, whole_if_possible};
pub use self::triage::{Blocked, Triage, triage};
use super::decision::{Decision, DecisionKind};
use super::run::{Ending, Lane, Status};
use super::text;
use super::time::Time;
use super::usage::Usage;
use super::wake::{Cause, NewWake};

/// How many ready and blocked tasks a proposal lists.
pub const LISTED_IN_PROPOSAL: usize = 50;

words! {
    pub enum QueueStatus {
        Running = "running",
        /// For a retry, a throttle, a proposal's answer, `discover`, or a process to drive it.
        Waiting = "waiting",
        /// Nothing is ready. A new task starts at once.
        Idle = "idle",
        /// By a person. Tasks that were running go on to their end.
        Paused = "paused",
        /// By a budget, `max_tasks` or its end time.
        Stopped = "stopped",
    }
}

/// How many tasks have each status.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = TaskCounts)]
pub struct Counts {
    pub pending: u64,
    pub running: u64,
    pub done: u64,
    pub parked: u64,
    pub cancelled: u64,
}

impl Counts {
    fn of(&mut self, status: TaskStatus) -> &mut u64 {
        match status {
            TaskStatus::Pending => &mut self.pending,
            TaskStatus::Running => &mut self.running,
            TaskStatus::Done => &mut self.done,
            TaskStatus::Parked => &mut self.parked,
            TaskStatus::Cancelled => &mut self.cancelled,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub created_at: Time,
    pub paused_by: Option<String>,
    pub ends_at: Option<Time>,
    pub counts: Counts,
    pub spent: Spend,
    /// How many runs it has started.
    pub started: u64,
    /// How many lines its ledger has.
    lines: u64,
    /// The runs that hold a slot, by their line in the ledger.
    running: BTreeMap<u64, Share>,
    /// A task could start, if there were room for it.
    pub has_ready: bool,
    /// When the next task that failed is ready again.
    pub next_retry: Option<Time>,
    throttled_until: Option<Time>,
    /// Recipients have been told that a limit has stopped it.
    has_told_of_stop: bool,

    /// The key of the pending `discovery` decision.
    pub proposal: Option<String>,
    proposals: u64,
    /// Tasks have changed since the last proposal.
    pub wants_proposal: bool,

    /// When `discover` is next called. While a call is in flight, when that call counts as lost.
    next_discovery: Time,
    is_discovering: bool,
    /// A run has ended since `discover` was last called.
    has_worked: bool,
    /// Why the last call of `discover` added nothing.
    pub discover_error: Option<String>,
}

impl State {
    pub fn new(created_at: Time) -> State {
        State { created_at, ..State::default() }
    }
}

#[derive(Debug, Clone)]
pub struct Queue {
    /// Unlike the name, it is never reused.
    pub key: i64,
    pub name: String,
    /// Who starts and drives its runs.
    pub lane: Lane,
    pub settings: Arc<Settings>,
    pub state: State,
}

impl Queue {
    /// A call of `discover` counts as lost when its process has not been heard from for this long.
    pub const DISCOVERY_LEASE: std::time::Duration = std::time::Duration::from_secs(9);

    pub fn path(&self) -> String {
        format!("queues/{}", self.name)
    }

    /// Takes new settings, and makes up its mind anew.
    pub fn configure(&mut self, settings: Arc<Settings>, lane: Lane, ends_at: Option<Time>) {
        (self.settings, self.lane, self.state.ends_at) = (settings, lane, ends_at);
        (self.state.next_discovery, self.state.is_discovering, self.state.discover_error) = (Time(0), false, None);
    }

    /// Takes in a new task.
    pub fn admit(&mut self, task: Task, source: Option<String>) -> QueuedTask {
        self.state.counts.pending += 1;
        self.state.wants_proposal = true;
        QueuedTask { task, progress: Progress { source, ..Progress::default() } }
    }

    fn new_line(&mut self, verdict: Status, now: Time) -> Attempt {
        self.state.lines += 1;
        Attempt { serial: self.state.lines, verdict, started_at: now, ..Attempt::default() }
    }

    /// How many of its runs are under way, those that are being cancelled included.
    pub fn active_runs(&self) -> usize {
        self.state.running.len()
    }

    pub fn free_slots(&self) -> usize {
        self.settings.concurrency.saturating_sub(self.active_runs())
    }

    fn is_halted(&self, now: Time) -> bool {
        self.state.paused_by.is_some() || self.limit_reached(now).is_some()
    }

    /// Why no task may start now, if none may.
    pub fn obstacle(&self, now: Time) -> Option<String> {
        if let Some(by) = &self.state.paused_by {
            Some(format!("paused by {by}"))
        } else if let Some(limit) = self.limit_reached(now) {
            Some(limit.reason)
        } else if self.free_slots() == 0 || !self.can_afford_a_start() {
            Some("its running tasks hold every slot, or all that is left of a budget".into())
        } else {
            self.state.throttled_until.filter(|until| *until > now).map(|_| "slowing down after spikes in a row".into())
        }
    }

    /// Its status, and the reason for it.
    pub fn status(&self, now: Time) -> (QueueStatus, Option<String>) {
        let state = &self.state;
        let waiting = |reason: &str| (QueueStatus::Waiting, Some(reason.into()));
        if state.paused_by.is_some() {
            (QueueStatus::Paused, self.obstacle(now))
        } else if self.active_runs() > 0 {
            (QueueStatus::Running, None)
        } else if let Some(limit) = self.limit_reached(now) {
            (QueueStatus::Stopped, Some(limit.reason))
        } else if let Some(key) = &state.proposal {
            waiting(&format!("{key} waits for an answer"))
        } else if state.has_ready && (self.settings.mode == Mode::Auto || state.wants_proposal) {
            waiting(&self.obstacle(now).unwrap_or_else(|| "tasks are ready for a process to start them".into()))
        } else if state.next_retry.is_some() {
            waiting("a task that failed will be tried again")
        } else if self.settings.discover.is_some() && (state.is_discovering || self.discovery_is_due(now)) {
            waiting("looking for tasks")
        } else {
            (QueueStatus::Idle, None)
        }
    }

    /// When it next has something to do, short of a report or a person's input.
    pub fn due(&self, now: Time) -> Option<Time> {
        let state = &self.state;
        if self.is_halted(now) {
            return None;
        }
        let wants_start = state.has_ready && (self.settings.mode == Mode::Auto || state.wants_proposal);
        let has_room = self.free_slots() > 0 && self.can_afford_a_start();
        let start = (wants_start && has_room).then(|| state.throttled_until.unwrap_or(now).max(now));
        let discovery = self
            .settings
            .discover
            .as_ref()
            .map(|_| if self.discovery_is_due(now) { now } else { state.next_discovery });
        [start, state.next_retry, discovery, state.ends_at].into_iter().flatten().min()
    }

    /// The wakes that are owed, if a limit has just brought it to rest.
    pub fn tell_of_stop(&mut self, now: Time) -> Vec<NewWake> {
        let limit = self.limit_reached(now).filter(|_| self.active_runs() == 0);
        let has_told = std::mem::replace(&mut self.state.has_told_of_stop, limit.is_some());
        let Some(Ending { stop, reason, .. }) = limit.filter(|_| !has_told) else { return Vec::new() };
        let (State { counts, spent, started, .. }, spec) = (&self.state, &self.settings.spec);
        let payload = json!({
            "queue": self.name, "stop": stop, "reason": reason, "counts": counts,
            "tokens_used": spent.tokens_used, "cost_usd": spent.cost_usd,
        });
        let (subject, labels) = (self.path(), &spec.labels);
        Cause { kind: "queue_stopped", run_id: None, subject, serial: *started, labels, payload, at: now }
            .wakes(&spec.notify.recipient)
    }

    /// Whether the pending proposal no longer holds.
    pub fn proposal_is_stale(&self, now: Time) -> bool {
        self.state.wants_proposal || self.settings.mode == Mode::Auto || self.is_halted(now)
    }

    /// Asks whether to start `best`, the task that `triage` recommends.
    pub fn propose(&mut self, best: &Task, triage: Triage, now: Time) -> Decision {
        let summary = best.summary.as_deref().map(|summary| text::clip(summary, 2000));
        let reason = format!("start task `{}`? An edit names another task that is ready", best.id);
        let action = Arc::new(best.id.as_str().into());
        let mut decision = Decision::open(DecisionKind::Discovery, self.state.proposals, action, reason, now);
        decision.queue = Some(self.name.clone());
        decision.context = Arc::new(json!({"summary": summary, "triage": triage.bounded(LISTED_IN_PROPOSAL)}));
        self.state.proposals += 1;
        (self.state.proposal, self.state.wants_proposal) = (Some(decision.key.clone()), false);
        decision
    }

    fn discovery_is_due(&self, now: Time) -> bool {
        let state = &self.state;
        let ran_dry = state.has_worked && !state.has_ready && self.active_runs() == 0 && !state.is_discovering;
        state.next_discovery <= now || ran_dry
    }

    /// Whether the caller is to call `discover` now. No other process will meanwhile.
    pub fn begin_discovery(&mut self, now: Time) -> bool {
        if self.settings.discover.is_none() || self.is_halted(now) || !self.discovery_is_due(now) {
            return false;
        }
        (self.state.is_discovering, self.state.has_worked) = (true, false);
        self.renew_discovery(now);
        true
    }

    pub fn renew_discovery(&mut self, now: Time) {
        if self.state.is_discovering {
            self.state.next_discovery = now + Self::DISCOVERY_LEASE;
        }
    }

    /// Gives the call's line in the ledger, if it cost something.
    pub fn end_discovery(&mut self, usage: Usage, error: Option<String>, now: Time) -> Option<Attempt> {
        let verdict = if error.is_some() { Status::Failed } else { Status::Succeeded };
        self.state.next_discovery = now + self.settings.discover_every.0;
        (self.state.is_discovering, self.state.discover_error) = (false, error);
        (usage != Usage::default()).then(|| {
            let mut line =
                Attempt { reason: Some("discover".into()), ended_at: Some(now), ..self.new_line(verdict, now) };
            line.charge(usage);
            self.state.spent.amend(&Attempt::default(), &line);
            line
        })
    }
}
