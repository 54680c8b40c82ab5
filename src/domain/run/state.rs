//! A run's state, and the fold that makes it from events. Its size does not grow with the run.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::limits::Streaks;
use super::{Pace, Stage, Work};
use crate::domain::checks::TestReport;
use crate::domain::decision::{Decision, DecisionKind, DecisionStatus};
use crate::domain::event::{Check, Event, Requested};
use crate::domain::files::{ActChange, Place};
use crate::domain::optimize::Search;
use crate::domain::reflexion::{Learning, Signal};
use crate::domain::spec::{Spec, Stop};
use crate::domain::step::Step;
use crate::domain::text;
use crate::domain::time::{Period, Time};
use crate::domain::usage::Usage;
use crate::domain::wording::count;

words! {
    #[derive(Default)]
    pub enum Status {
        #[default]
        Queued = "queued",
        Running = "running",
        /// On a timer.
        Waiting = "waiting",
        /// On a person.
        Paused = "paused",
        Succeeded = "succeeded",
        /// By a stop condition.
        Stopped = "stopped",
        /// By an error.
        Failed = "failed",
        Cancelled = "cancelled",
    }
}

impl Status {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Stopped | Self::Failed | Self::Cancelled)
    }

    /// Whether it will not move again without a person.
    pub fn is_at_rest(self) -> bool {
        self == Self::Paused || self.has_ended()
    }
}

words! {
    /// What a person wants of a run that is being driven, weakest first.
    pub enum Intent {
        Pause = "pause",
        Cancel = "cancel",
        /// Does not wait for an approved call in flight.
        ForceCancel = "force_cancel",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub status: Status,
    /// The condition's name, or `goal_met`.
    pub stop: Option<String>,
    pub reason: String,
}

impl Ending {
    pub fn succeeded(reason: impl Into<String>) -> Self {
        Ending { status: Status::Succeeded, stop: Some("goal_met".into()), reason: reason.into() }
    }

    pub fn stopped(stop: &str, reason: String) -> Self {
        Ending { status: Status::Stopped, stop: Some(stop.into()), reason }
    }

    pub fn failed(reason: String) -> Self {
        Ending { status: Status::Failed, stop: None, reason }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub passed: bool,
    pub tests: Option<Arc<TestReport>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub status: Status,
    /// The node that drives it. Only a running run has one.
    pub owner: Option<String>,
    /// When a queued or waiting run is to be taken up.
    pub due: Option<Time>,
    /// Why it is waiting, paused or ended.
    pub reason: Option<String>,
    /// The name of the condition that ended it.
    pub stopped_by: Option<String>,
    pub ended_at: Option<Time>,
    /// When it was last resumed after it had ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revived_at: Option<Time>,
    pub requested: Option<Requested>,
    /// The limits, if a person has changed the spec's.
    pub limits: Option<Stop>,

    pub iterations: u64,
    /// Spent by finished steps and checks.
    pub usage: Usage,
    pub elapsed: Period,
    pub last_step: Option<Arc<Step>>,
    /// The detail of the last verify, and whether it passed.
    pub last_check: Option<(Arc<str>, bool)>,
    /// A line for each recent step, for the prompt.
    pub attempts: Vec<String>,
    pub guidance: Arc<Vec<String>>,
    pub warnings: Vec<String>,
    pub streaks: Streaks,
    pub pace: Pace,
    /// How often a crash has interrupted the present step.
    pub interruptions: u32,

    /// The latest decision of the present step.
    pub decision: Option<Box<Decision>>,
    pub asked: BTreeMap<DecisionKind, u64>,
    /// What a person is to be asked before the run goes on.
    pub question: Option<String>,
    /// The iteration count at the last escalation.
    pub escalated_at: u64,
    /// A person has been told that the cost budget cannot be measured.
    pub cost_questioned: bool,
    /// Something that a person approved has been started.
    pub ran_approved: bool,
    /// When a person last answered or resumed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attended_at: Option<Time>,

    pub baseline: Option<Baseline>,
    pub place: Option<Place>,
    /// What the last act did to the workspace.
    pub files: Option<Arc<ActChange>>,
    /// The checkpoint of the files as the last passing verify left them.
    pub verified: Option<String>,
    /// The commit at which its branch stood when it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,

    /// Of a run of episodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub learning: Option<Box<Learning>>,
    /// Of an episode: what its last verify said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<Signal>,
    /// Of an optimization, once its baseline is measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search: Option<Box<Search>>,

    pub work: Work,
}

impl State {
    pub const MAX_WARNINGS: usize = 20;
    const KEPT_GUIDANCE: usize = 20;
    const KEPT_ATTEMPTS: usize = 5;
    /// An optimization is told more, so that it does not try a reverted idea again.
    const KEPT_TRIALS: usize = 30;

    pub fn stop<'a>(&'a self, spec: &'a Spec) -> &'a Stop {
        self.limits.as_ref().unwrap_or(spec.limits())
    }

    /// How many decisions of this kind have opened.
    pub fn asked(&self, kind: DecisionKind) -> u64 {
        self.asked.get(&kind).copied().unwrap_or(0)
    }

    pub(super) fn apply(&mut self, spec: &Spec, event: &Event, at: Time) {
        match event {
            Event::Begin(_) => self.queue(at),
            Event::Claim(claim) => {
                self.become_idle(Status::Running, None, None);
                self.owner = Some(claim.node.clone());
            }
            Event::Release(release) => {
                // An episode counts its own.
                self.interruptions += u32::from(release.crashed && self.work.stage != Stage::Episode);
                self.queue(at);
            }
            Event::Progress(work) => self.work.clone_from(work),
            Event::Workspace(place) => self.place = Some(place.clone()),
            Event::Restore(restored) => self.apply_restore(restored),
            Event::Check(check) => self.apply_check(check),
            Event::Step(step) => self.apply_step(spec, step, at),
            // The fold of its step has already slowed the run down.
            Event::Spike(_) => {}
            Event::Gate(decision) => self.apply_gate(decision),
            Event::Answer(answered) => {
                if let Some(decision) = &mut self.decision {
                    decision.resolve(&answered.answer, &answered.by, at);
                }
                (self.attended_at, self.requested) = (Some(at), None);
                self.queue(at);
            }
            Event::GateStatus(change) => {
                if let Some(decision) = &mut self.decision {
                    (decision.status, decision.outcome) = (change.status, change.outcome.clone());
                }
                self.ran_approved |= change.status == DecisionStatus::Executing;
                if self.status == Status::Paused {
                    self.queue(at);
                }
            }
            Event::Guidance(guidance) => {
                push_bounded(Arc::make_mut(&mut self.guidance), guidance.text.clone(), Self::KEPT_GUIDANCE)
            }
            Event::Request(requested) => self.requested = Some(requested.clone()),
            Event::Pause(_) => {
                let reason = self.requested.take().map(|requested| format!("paused by {}", requested.by));
                self.become_idle(Status::Paused, None, reason);
            }
            Event::Resume(_) => self.apply_resume(at),
            Event::Limits(stop) => self.limits = Some(stop.clone()),
            Event::Wait(wait) => self.become_idle(Status::Waiting, Some(wait.until), Some(wait.reason.clone())),
            Event::Warning(warning) => self.warnings.push(warning.text.clone()),
            Event::ReflexionBegin(begin) => {
                self.learning = Some(Box::new(Learning { evaluator: begin.evaluator.clone(), ..Learning::default() }));
            }
            // The work and `episode_end` hold what follows from these.
            Event::EpisodeBegin(_) | Event::LessonDecision(_) | Event::ReflexionEnd(_) => {}
            Event::EpisodeEnd(end) => self.apply_episode_end(spec, end, at),
            Event::EpochBoundary(boundary) => self.learning.iter_mut().for_each(|learning| learning.cross(boundary)),
            Event::Inherit(heritage) => self.inherit(heritage),
            Event::Measured(baseline) => self.apply_measured(baseline),
            Event::End(end) => {
                self.become_idle(end.ending.status, None, Some(end.ending.reason.clone()));
                (self.stopped_by, self.ended_at, self.requested) = (end.ending.stop.clone(), Some(at), None);
                self.work.ending = None;
                self.commit = self.work.sealed.take().and_then(|sealed| sealed.commit.clone());
            }
        }
    }

    fn become_idle(&mut self, status: Status, due: Option<Time>, reason: Option<String>) {
        (self.status, self.due, self.reason, self.owner) = (status, due, reason, None);
    }

    fn queue(&mut self, at: Time) {
        self.become_idle(Status::Queued, Some(at), None);
    }

    fn apply_gate(&mut self, decision: &Decision) {
        *self.asked.entry(decision.kind).or_default() += 1;
        if decision.kind == DecisionKind::Escalation {
            (self.question, self.escalated_at) = (None, self.iterations);
        }
        (self.interruptions, self.requested) = (0, None);
        self.become_idle(Status::Paused, None, Some(decision.reason.clone()));
        self.decision = Some(Box::new(decision.clone()));
    }

    fn apply_resume(&mut self, at: Time) {
        if self.status.has_ended() {
            // A streak that stopped the run would stop it again before it could do anything.
            self.streaks.forgive();
            self.revived_at = Some(at);
            self.search.iter_mut().for_each(|search| search.steps_without_gain = 0);
            (self.stopped_by, self.ended_at, self.interruptions) = (None, None, 0);
        }
        (self.requested, self.pace.not_before, self.attended_at) = (None, None, Some(at));
        if self.owner.is_none() {
            self.queue(at);
        }
    }

    fn apply_check(&mut self, check: &Check) {
        if check.baseline {
            self.baseline = Some(Baseline { passed: check.goal_met, tests: check.tests.clone() });
        }
        self.last_check = Some((check.detail.clone().unwrap_or_default(), check.goal_met));
        self.question.clone_from(&check.escalate);
        self.verified.clone_from(&check.verified);
        self.close_work(check.usage, check.duration, check.goal_met && !check.baseline);
    }

    fn apply_step(&mut self, spec: &Spec, step: &Arc<Step>, at: Time) {
        let stop = self.limits.as_ref().unwrap_or(&spec.stop);
        self.streaks.count(stop, step);
        self.pace.count(step, spec.interval, at);
        self.question.clone_from(&step.escalate);
        let unmeasured = stop.cost_budget().is_some() && step.cost_usd.is_none() && !step.act_skipped;
        if unmeasured && !step.goal_met && !self.cost_questioned && self.question.is_none() {
            self.cost_questioned = true;
            self.question = Some("the cost budget cannot be measured, because this step reported no cost; give the agent `prices`, reply with `cost_usd`, or go on without it".into());
        }
        if !step.unbacked || step.detail.is_some() {
            self.last_check = Some((step.detail.clone().unwrap_or_default(), step.goal_met));
        }
        if step.files.is_some() && step.trial.as_ref().is_none_or(|trial| trial.kept) {
            self.files.clone_from(&step.files);
        }
        let remembered = if step.trial.is_some() { Self::KEPT_TRIALS } else { Self::KEPT_ATTEMPTS };
        push_bounded(&mut self.attempts, attempt_line(step), remembered);
        if let Some(signal) = self.signal.as_ref().and_then(|_| Signal::of(step)) {
            self.signal = Some(signal);
        }
        if let (Some(search), Some(trial)) = (&mut self.search, &step.trial) {
            search.count(step, trial);
        }
        self.iterations += 1;
        self.verified.clone_from(&step.verified);
        self.last_step = Some(step.clone());
        self.close_work(step.usage(), step.duration, step.goal_met && step.trial.is_none());
    }

    pub(super) fn close_work(&mut self, usage: Usage, duration: Period, passed: bool) {
        self.usage += usage;
        self.elapsed.0 += duration.0;
        (self.decision, self.interruptions) = (None, 0);
        self.work = Work::at(if passed { Stage::Passed } else { Stage::Boundary });
    }
}

pub(super) fn push_bounded<T>(window: &mut Vec<T>, item: T, max: usize) {
    window.drain(..(window.len() + 1).saturating_sub(max));
    window.push(item);
}

/// What a step tried and how it went, in one line.
fn attempt_line(step: &Step) -> String {
    let mut line = String::with_capacity(256);
    _ = write!(line, "- Attempt {}", step.iteration + 1);
    if step.failed {
        line.push_str(" (the act failed)");
    }
    if let Some(files) = &step.files {
        _ = write!(line, " changed {}", count(files.changed as u64, "file"));
    }
    let said = step.observation.get("output").unwrap_or(&step.observation);
    if !said.is_null() && said != "" {
        _ = write!(line, ": {}", text::one_line(text::tail(text::of_value(said).trim_end(), 200), 200));
    }
    if let Some(trial) = step.trial.as_ref().filter(|_| step.goal_met) {
        _ = write!(line, " → {}: {}", trial.outcome(), text::one_line(&trial.reason, 300));
        return line;
    }
    line.push_str(match (step.goal_met, &step.trial) {
        (true, _) => " → passed",
        (false, None) => " → not passed",
        (false, Some(_)) => " → reverted, not passed",
    });
    if let Some(detail) = &step.detail {
        _ = write!(line, ": {}", text::one_line(crate::domain::checks::headline(detail), 200));
    }
    line
}
