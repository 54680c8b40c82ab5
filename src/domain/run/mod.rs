//! The state machine of one run.
//!
//! [`Run::advance`] says what is to be done next, [`Run::absorb`] takes in what came of it, and
//! people's inputs are the methods of `answer` and `control`. Each records events, which the caller
//! takes with [`Run::take_changes`] and commits before it acts.
//!
//! An iteration in flight lives in [`Work`], in memory, so that an ordinary step is one event. Any
//! commit that leaves it unfinished saves it whole. After a commit, the state is thus exactly the
//! fold of the journal.

mod absorb;
mod advance;
mod answer;
mod calls;
mod control;
mod episode;
mod judge;
mod layers;
mod limits;
mod optimize;
mod pace;
mod reflection;
mod reflexion;
mod restore;
mod state;
mod task;
mod work;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::absorb::Done;
pub use self::advance::{FilesTask, Next, WORTH_SAVING};
pub use self::calls::{CallPlan, Callee};
pub use self::control::Resume;
pub use self::episode::{EpisodeReport, Heritage, Parentage, episode_id, outer_id};
pub use self::layers::{LayerDone, LayerTask, Readiness};
pub use self::pace::{Pace, Spike};
pub use self::state::{Baseline, Ending, Intent, State, Status};
pub use self::task::{Assignment, CONFLICT, Landing, Report, UNTIL};
pub use self::work::{Purpose, Stage, Verdict, Work};
use super::decision::{Decision, DecisionKind, DecisionStatus};
use super::event::{By, End, Entry, Event, GateStatus, Warning};
use super::reflexion::Deposit;
use super::spec::{Spec, Stop};
use super::time::{Period, Time};
use super::usage::Usage;
use super::wake::{self, Cause, NewWake};

/// Which nodes may drive a run. A node serves a set of lanes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Lane(pub String);

impl Lane {
    /// Any server.
    pub const ANY: Lane = Lane(String::new());

    /// Servers that share the folders of `host`.
    pub fn host(host: &str) -> Lane {
        Lane(format!("host:{host}"))
    }

    /// Only a command in a person's shell, whose environment the hooks inherit.
    pub fn shell(subject: &str) -> Lane {
        Lane(format!("shell:{subject}"))
    }

    pub fn is_shell(&self) -> bool {
        self.0.starts_with("shell:")
    }
}

/// What is fixed about a run besides its spec.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    pub id: Arc<str>,
    pub created_at: Time,
    pub started_by: String,
    pub lane: Lane,
    /// Where its `workdir` is, if several machines share the store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
    /// Set when it is an attempt at a queue's task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<Assignment>,
    /// Set when it is an episode of another run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub episode: Option<Parentage>,
}

/// All that one commit must write for one run.
#[derive(Debug, Default)]
pub struct Changes {
    pub entries: Vec<Entry>,
    /// Each decision that changed, as it now stands.
    pub decisions: Vec<Decision>,
    pub wakes: Vec<NewWake>,
    /// The paths of decisions that no longer need anyone's attention.
    pub settled: Vec<String>,
    pub deposit: Option<Deposit>,
}

#[derive(Debug)]
pub struct Run {
    pub origin: Arc<Origin>,
    pub spec: Arc<Spec>,
    state: State,
    /// The `seq` of the last event applied.
    seq: u64,
    changes: Changes,
    /// How long the work has differed from what the journal holds; `None` if it does not.
    unsaved: Option<Duration>,
    cache: calls::Cache,
    /// Set by whoever has loaded the open episode too: nobody knows yet how its approved call ends.
    episode_is_in_doubt: bool,
}

/// The unfinished iteration, set aside while the journal is read again.
#[derive(Clone)]
pub struct HeldWork(Work, Option<Duration>);

impl Run {
    /// `spec` is frozen.
    pub fn begin(origin: Origin, spec: Arc<Spec>) -> Run {
        let (by, now) = (origin.started_by.clone(), origin.created_at);
        let mut run = Run::restore(Arc::new(origin), spec, State::default(), 0);
        run.record(Event::Begin(By { by }), now);
        run
    }

    /// A run as it stood at event `seq`.
    pub fn restore(origin: Arc<Origin>, spec: Arc<Spec>, state: State, seq: u64) -> Run {
        Run {
            origin,
            spec,
            state,
            seq,
            changes: Changes::default(),
            unsaved: None,
            cache: calls::Cache::default(),
            episode_is_in_doubt: false,
        }
    }

    /// Folds in an event that is already in the journal.
    pub fn replay(&mut self, entry: &Entry) {
        self.state.apply(&self.spec, &entry.event, entry.at);
        self.seq = entry.seq;
    }

    pub fn id(&self) -> &str {
        &self.origin.id
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn seq(&self) -> u64 {
        self.seq
    }

    pub fn status(&self) -> Status {
        self.state.status
    }

    /// The limits in force.
    pub fn stop(&self) -> &Stop {
        self.state.stop(&self.spec)
    }

    /// All that was spent, the unfinished iteration included.
    pub fn usage(&self) -> Usage {
        self.state.usage + self.state.work.usage()
    }

    pub fn elapsed(&self) -> Period {
        Period(self.state.elapsed.0 + self.state.work.active.0)
    }

    pub fn pending(&self) -> Option<&Decision> {
        self.state.decision.as_deref().filter(|decision| decision.is_pending())
    }

    /// Whether an approved call may be in flight.
    pub fn is_executing(&self) -> bool {
        self.state.decision.as_ref().is_some_and(|decision| decision.status == DecisionStatus::Executing)
    }

    /// What it cannot share with another running run: its concurrency key, and the folder it works in.
    pub fn turns(&self) -> [Option<String>; 2] {
        if self.origin.episode.is_some() {
            // Its outer run holds them.
            return [None, None];
        }
        let machine = self.origin.machine.as_deref().unwrap_or_default();
        [
            self.spec.concurrency_key.clone(),
            self.folder_in_place().map(|folder| format!("{machine}{}", folder.display())),
        ]
    }

    /// Its `workdir`, unless it works in a worktree.
    pub fn folder_in_place(&self) -> Option<&std::path::Path> {
        self.spec.workdir.as_deref().filter(|_| !self.spec.worktree)
    }

    pub fn takes_turns(&self) -> bool {
        self.turns().iter().any(Option::is_some)
    }

    /// Counts time in which the run was working.
    pub fn spend(&mut self, active: Duration) {
        self.spend_committing(active);
        self.unsaved = self.unsaved.map(|unsaved| unsaved + active);
    }

    /// Counts time that a crash would not make it spend again. Saving that would add commits just when they are slow.
    pub fn spend_committing(&mut self, active: Duration) {
        if !active.is_zero() {
            self.work_mut().active.0 += active;
        }
    }

    /// Notes what the call in flight has spent so far.
    pub fn meter(&mut self, usage: Usage) {
        self.work_mut().in_flight = usage;
    }

    pub fn has_unsaved_work(&self) -> bool {
        self.unsaved.is_some()
    }

    /// Records the unfinished iteration, if the journal lacks any of it.
    pub fn save_work(&mut self, now: Time) {
        if self.unsaved.is_some() {
            self.record(Event::Progress(Box::new(self.state.work.clone())), now);
        }
    }

    pub fn hold_work(&self) -> HeldWork {
        HeldWork(self.state.work.clone(), self.unsaved)
    }

    /// Others' inputs never touch the work of a run that has an owner, so the owner's copy stays good.
    pub fn restore_work(&mut self, HeldWork(work, unsaved): HeldWork) {
        self.state.work = work;
        self.unsaved = unsaved;
    }

    /// What must be committed before anything else happens, if anything.
    pub fn take_changes(&mut self, now: Time) -> Option<Changes> {
        if self.changes.entries.is_empty() {
            return None;
        }
        self.save_work(now);
        Some(std::mem::take(&mut self.changes))
    }

    pub fn warn(&mut self, text: String, now: Time) {
        if self.state.warnings.len() < State::MAX_WARNINGS && !self.state.warnings.contains(&text) {
            self.record(Event::Warning(Warning { text }), now);
        }
    }

    fn work_mut(&mut self) -> &mut Work {
        self.unsaved.get_or_insert_default();
        &mut self.state.work
    }

    fn go_to(&mut self, stage: Stage) {
        self.work_mut().stage = stage;
    }

    fn record(&mut self, event: Event, now: Time) {
        let was_pending = self.pending().is_some();
        let entry = Entry { seq: self.seq + 1, at: now, iteration: self.state.iterations, event };
        self.replay(&entry);
        match entry.event {
            Event::Progress(_) => self.unsaved = None,
            Event::Step(_) | Event::Check(_) | Event::EpisodeEnd(_) => (self.unsaved, self.cache.prompt) = (None, None),
            Event::Gate(_) | Event::Answer(_) | Event::GateStatus(_) => self.project_decision(was_pending),
            _ => {}
        }
        self.changes.entries.push(entry);
    }

    fn project_decision(&mut self, was_pending: bool) {
        let Some(decision) = self.state.decision.as_deref() else { return };
        if decision.is_pending() && self.origin.episode.is_some() {
            // Its outer run will ask.
            return;
        }
        if decision.is_pending() {
            self.changes.wakes.extend(wake::decision_request(decision, &self.spec));
        } else if was_pending {
            self.changes.settled.push(decision.path());
        }
        self.changes.decisions.retain(|earlier| earlier.key != decision.key);
        self.changes.decisions.push(decision.clone());
    }

    /// Pauses the run on a new decision, unless it was cancelled while the call that raised it ran.
    fn ask(&mut self, kind: DecisionKind, action: Arc<Value>, reason: String, mut context: Value, now: Time) {
        if let Some(cancel) = self.state.requested.clone().filter(|requested| requested.intent >= Intent::Cancel) {
            return self.cancel_for(&cancel.by, now);
        }
        let earlier = self.origin.episode.as_ref().map_or(0, |parentage| parentage.iterations_before);
        let n = if kind == DecisionKind::Action { earlier + self.state.iterations } else { self.state.asked(kind) };
        let mut decision = Decision::open(kind, n, action, reason, now);
        decision.run_id = Some(outer_id(self.id()).into());
        if let Some(parentage) = &self.origin.episode {
            context["episode"] = json!(parentage.episode);
        }
        decision.context = Arc::new(context);
        if matches!(kind, DecisionKind::Action | DecisionKind::ToolCall) {
            decision.expires_at = self.spec.gate.expires.map(|period| now + period.0);
        }
        self.save_work(now);
        self.record(Event::Gate(Box::new(decision)), now);
    }

    fn escalate(&mut self, question: String, now: Time) {
        self.ask(DecisionKind::Escalation, Arc::default(), question, Value::Null, now);
    }

    /// Moves the latest decision on.
    fn mark(&mut self, status: DecisionStatus, outcome: Arc<Value>, now: Time) {
        if let Some(decision) = &self.state.decision {
            self.record(Event::GateStatus(GateStatus { key: decision.key.clone(), status, outcome }), now);
        }
    }

    fn end(&mut self, ending: Ending, now: Time) {
        self.save_work(now);
        self.end_reflexion(&ending, now);
        let (iterations, usage) = (self.state.iterations, self.usage());
        let end = End { ending, iterations, tokens_used: usage.tokens, cost_usd: usage.cost_usd() };
        if self.origin.episode.is_some() {
            return self.record(Event::End(end), now);
        }
        let (spec, id, serial) = (&self.spec, &*self.origin.id, self.seq + 1);
        let cause = |kind, payload| Cause {
            kind,
            run_id: Some(id),
            subject: format!("runs/{id}"),
            serial,
            labels: &spec.labels,
            payload,
            at: now,
        };
        self.changes.wakes.extend(cause("loop_done", json!(end)).wakes(&spec.notify.recipient));
        if let Some(recipients) = &spec.notify.next_recipient {
            self.changes
                .wakes
                .extend(cause("next_iteration", json!({"after_iteration": iterations})).wakes(recipients));
        }
        self.record(Event::End(end), now);
    }
}

#[cfg(test)]
mod tests;
